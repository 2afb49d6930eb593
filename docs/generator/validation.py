"""Each comparison with another tool or with a measurement: its method, its figures and its caveats."""

from benchmarks._pages import benchmarks, sections
from benchmarks._references import PEERS
from docs.generator._markdown import table

_LAYOUT = {
    "## ONNX and onnxruntime": "onnx_agreement onnx_agreement.node_tests onnx_agreement.exported_models "
    "onnx_agreement.minilm",
    "## Pretrained models": "real_models real_models.exports",
    "## TVM": "tvm_agreement tvm_agreement.exports tvm_agreement.imported",
    "## Decoders and `transformers`": "transformers_agreement transformers_agreement.families "
    "transformers_agreement.smollm2",
    "## pimsim-nn": "pimsim_agreement pimsim_agreement.cases pimsim_agreement.pimcomp_programs",
    "## Compiled programs": "compiler_quality compiler_quality.resnet18 compiler_quality.cifar_cnn "
    "compiler_quality.in_pimsim",
    "## Rankings": "mapping_quality mapping_quality.promises compiler_quality.more_hardware",
    "## Estimate against simulation": "estimate_error estimate_error.random_designs estimate_error.clocks_alone",
    "## Explanations": "explanations explanations.promise",
    "## ISAAC and PUMA": "silicon.presets",
    "## Fabricated macros": "macro_calibration macro_calibration.errors macro_calibration.spreads silicon.fabricated "
    "silicon.metis_networks",
    "## Accuracy estimate": "accuracy_estimate accuracy_estimate.ranking accuracy_estimate.outliers",
    "## Search": "search_quality search_quality.fronts sweep_kills.kills",
    "## Catamount": "catamount_agreement catamount_agreement.totals catamount_agreement.resnets "
    "catamount_agreement.sequence_models catamount_agreement.sequence_files",
    "## Systolic chips": "systolic_silicon systolic_silicon.chips systolic_silicon.tpu systolic_quality.promises",
    "## SCALE-Sim": "scalesim_agreement scalesim_agreement.cycles",
    "## SimDIT": "simdit_agreement simdit_agreement.counts simdit_agreement.published simdit_agreement.exports",
    "## Inference on GPUs": "inference_calibration inference_calibration.left_out inference_calibration.errors "
    "inference_calibration.power",
    "## Cluster measurements": "cluster_calibration cluster_calibration.errors cluster_calibration.scaling",
    "### What was chosen after seeing the measurements": "cluster_calibration.calibrated",
    "### Every row": "cluster_calibration.predictions",
}


def page() -> str:
    return f"""# Validation

This page shows how far our results are from other tools and from measurements, and how each figure was obtained.
[Trust](../trust.md) sums it up, and [Performance](performance.md) has time and memory.

{benchmarks(_LAYOUT)}

## Reproducing the figures

Run the benchmarks in a checkout, with `.venv`'s Python. Allow at least half an hour for all of them.

```sh
python -m benchmarks           # measures every table of both pages
python -m benchmarks --write   # and puts them on the pages, on the trust page and in the README
python -m benchmarks --check   # only this page's, which are the same on every run
python -m benchmarks silicon simulator_speed --pimsim ~/pimsim-nn/build/ChipTest
```

The command exits with 1 if a benchmark fails, or if a table here is out of date.

Some tables need other projects' models, programs and results, in a folder `shared` beside the checkout. These are not
ours to distribute. Others need Chromium, the `tensorboard` extra, or models that are downloaded from the Hugging Face
hub. Without them, the summary lists the table as not reproduced and says what is missing and where it comes from. The
page then keeps its last figures.

A *peer* is another tool that a benchmark runs, and an option gives its path. Without the option, the peer's answers
come from `benchmarks/recorded.json`, provided that it was fed the same files. `--write` renews that record.

{table(["Option", "The path of"], ([f"`--{peer}`", meaning] for peer, meaning in PEERS.items()))}

{sections(_LAYOUT)}"""
