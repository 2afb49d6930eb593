"""The systolic back end: from a model to kernels, which the chip's rules then cost."""

import time
from functools import partial

from workbench.core.errors import UnsupportedError
from workbench.core.options import Options
from workbench.core.result import Result
from workbench.generation import as_decoder, generate
from workbench.hardware.systolic import SystolicHardware
from workbench.model import Model, widths
from workbench.model.importers.simdit import Spec
from workbench.precision import AccuracyReport, add_snr
from workbench.systolic import physical, simdit
from workbench.systolic.from_graph import workload_of
from workbench.systolic.generation import SystolicMachine
from workbench.systolic.widths import with_widths

MODES = ("latency", "throughput", "training", "generation")
FIDELITIES = ("estimate",)
OPTIONS = ("mapping", "snr", "accuracy", "data", "layer_bits", "rate_samples_s")


def evaluate(model: Model, chip: SystolicHardware, options: Options) -> Result:
    chip._check()
    if options.mode == "generation":
        return _generate(model, chip, options)
    if options.wants_snr and (options.mode == "training" or model._is_training_step):
        raise UnsupportedError("snr_db is a figure of inference, so a training step has none.")
    if isinstance(model, Spec):
        if chip.rules == "physical":
            raise UnsupportedError(
                f"{model.name} is a SimDIT spec, which does not say what could stay on the chip. "
                "Use rules: simdit, or the model itself."
            )
        if (options.mode == "training") != model._is_training_step:
            lacks = "Its only mode is training" if model._is_training_step else "It has no backward pass"
            raise UnsupportedError(f"{model.name} is a SimDIT spec for {model.mode}. {lacks}.")
        if any("activation_bits" in own for own in (options.layer_bits or {}).values()):
            raise UnsupportedError(
                f"{model.name} is a SimDIT spec, which need not say what each layer reads, so only its weight_bits "
                "can differ from layer to layer."
            )
    elif options.mode == "training" and not model._is_training_step:
        model = model.training_graph()
    workload = workload_of(model, chip.rules)
    workload = workload.without_zeros if chip.skip_stride_zeros else workload
    if not workload.steps:
        raise UnsupportedError(f"{model.name} computes nothing: it only reshapes its inputs.")
    narrowed = widths.narrowed(model, options.layer_bits, chip)
    workload = with_widths(workload, narrowed)
    start_s, rules = time.perf_counter(), physical if chip.rules == "physical" else simdit
    result = rules.evaluate(workload, chip, options)
    chip._check_global_memory(result.to_dict()["used_global_memory_bytes"] or 0, "for the model's tensors")
    result._set(compile_time_s=time.perf_counter() - start_s)
    if options.layer_bits:
        takers = physical.leading_layers(workload) if rules is physical else {step.layer for step in workload.steps}
        widths.warn_of_idle_globs(model, options.layer_bits, takers, "are fused into others, or move nothing")
    if options.wants_snr:
        add_snr(result, model, chip, None, narrowed, options)
    return result


def accuracy(model: Model, chip: SystolicHardware, options: Options) -> AccuracyReport:
    report = evaluate(model, chip, options).accuracy
    assert report
    return report


def _generate(model: Model, chip: SystolicHardware, options: Options) -> Result:
    """`snr_db` is that of the first step."""
    decoder, start_s = as_decoder(model), time.perf_counter()
    narrowed = widths.narrowed_in_generation(decoder, options.layer_bits, chip)
    result = generate(decoder, chip, partial(SystolicMachine, decoder, narrowed, options.mapping == "energy"))
    result._set(compile_time_s=time.perf_counter() - start_s)
    if options.wants_snr:
        add_snr(result, decoder.step(decoder.dims["prompt_tokens"]), chip, None, narrowed, options)
    return result
