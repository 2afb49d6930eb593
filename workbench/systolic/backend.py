"""The systolic back end: from a model to kernels, which the chip's rules then cost."""

import time
from functools import partial

from workbench.core.errors import UnsupportedError
from workbench.core.options import Options
from workbench.core.result import Result
from workbench.generation import as_decoder, generate
from workbench.hardware.systolic import SystolicHardware
from workbench.model import Model
from workbench.model.importers.simdit import Spec
from workbench.systolic import physical, simdit
from workbench.systolic.from_graph import workload_of
from workbench.systolic.generation import SystolicMachine

MODES = ("latency", "throughput", "training", "generation")
FIDELITIES = ("estimate",)
OPTIONS = ("mapping", "rate_samples_s")


def evaluate(model: Model, chip: SystolicHardware, options: Options) -> Result:
    chip._check()
    if options.mode == "generation":
        decoder, start_s = as_decoder(model), time.perf_counter()
        result = generate(decoder, chip, partial(SystolicMachine, decoder, options.mapping == "energy"))
        return result._set(compile_time_s=time.perf_counter() - start_s)
    if isinstance(model, Spec):
        if chip.rules == "physical":
            raise UnsupportedError(
                f"{model.name} is a SimDIT spec, which does not say what could stay on the chip. "
                "Use rules: simdit, or the model itself."
            )
        if (options.mode == "training") != model._is_training_step:
            lacks = "Its only mode is training" if model._is_training_step else "It has no backward pass"
            raise UnsupportedError(f"{model.name} is a SimDIT spec for {model.mode}. {lacks}.")
    elif options.mode == "training" and not model._is_training_step:
        model = model.training_graph()
    workload = workload_of(model, chip.rules)
    workload = workload.without_zeros if chip.skip_stride_zeros else workload
    if not workload.steps:
        raise UnsupportedError(f"{model.name} computes nothing: it only reshapes its inputs.")
    start_s, rules = time.perf_counter(), physical if chip.rules == "physical" else simdit
    result = rules.evaluate(workload, chip, options)
    chip._check_global_memory(result.to_dict()["used_global_memory_bytes"] or 0, "for the model's tensors")
    return result._set(compile_time_s=time.perf_counter() - start_s)
