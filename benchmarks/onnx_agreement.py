"""Compiled programs are run in the functional simulator, and their outputs are compared with ONNX's and
onnxruntime's.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import onnx

import workbench as wb
from benchmarks._references import minilm_file, reference
from benchmarks._tables import table
from tests.model.conftest import run_cases
from workbench.crossbar import functional
from workbench.validation import validate


def node_tests() -> str:
    """ONNX's own *node tests* each hold one operator, its inputs and its expected outputs. We take the float32 tests of
    every supported operator, bind their weight and shape inputs as constants, and compile them for `isaac` with 16
    cores.

    Those that are `unsupported` are mostly scatters, empty outputs, training modes, bit shifts and rare resizes.
    """
    chip = wb.load_hardware("isaac", core_count=16)
    outcomes = run_cases(lambda model, x: functional.run(wb.compile(model, chip), chip.costs(), [x])[0])
    counts = [len(outcomes[outcome]) for outcome in ("passed", "unsupported", "wrong")]
    row = [f"onnx {onnx.__version__}", sum(counts), f"{counts[0]} ({counts[0] / sum(counts):.0%})", *counts[1:]]
    return table(["Node tests of", "Tests", "Give the stored outputs", "`unsupported`", "Wrong"], [row])


def _row(title: str, sources: Sequence[str | Path], chip: wb.Hardware, dims: dict[str, int] | None = None) -> list[str]:
    runs = validate(list(sources), chip, dims=dims, progress=False)
    # Rounded up, as the last digits depend on the processor's kernels in onnxruntime.
    bound = 10.0 ** math.ceil(math.log10(max(runs.max_error.max(), 1e-5)))
    return [title, str(len(sources)), f"{runs.passed.sum()} of {len(runs)}", f"{bound:.0e}".replace("e-0", "e-")]


def _table(rows: list[list[str]]) -> str:
    return table(["Against onnxruntime", "Models", "Runs that pass", "Errors below"], rows)


def exported_models() -> str:
    """Whole networks run on `isaac` in latency and in throughput mode, and [pass](../programs.md#what-passes) by
    `max_error`. The exported ones are small ResNets, a MobileNet, a U-Net, a ViT, a GPT, a Llama, an LSTM, and plain
    CNNs and MLPs.
    """
    files = sorted([*reference("models").glob("*.onnx"), *reference("pimcomp/models").rglob("*.onnx")])
    narrow = {kind: [path for path in files if kind in path.name] for kind in ("fp16", "int8")}
    wide = [path for path in files if not any(kind in path.name for kind in narrow)]
    chip = wb.load_hardware("isaac")
    rows = [_row("Exported, float32", wide, chip, {"seq": 16})]
    rows += [_row(f"Exported, {kind}", paths, chip) for kind, paths in narrow.items()]
    return _table([_row("`resnet18`", ["resnet18"], chip), *rows])


def minilm() -> str:
    """MiniLM is the pretrained sentence encoder `Xenova/all-MiniLM-L6-v2`, here on 32 tokens.

    Training has no table here. The tests hold gradients, optimizers and their exports to PyTorch's results and to
    finite differences.
    """
    files = {"float32": minilm_file("onnx/model.onnx"), "dynamic int8": minilm_file("onnx/model_quantized.onnx")}
    chip = wb.load_hardware("isaac")
    return _table([_row(f"MiniLM, {kind}", [path], chip, {"sequence_length": 32}) for kind, path in files.items()])


TABLES = (node_tests, exported_models, minilm)
