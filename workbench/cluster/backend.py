"""The cluster back end: inference, or a training step under the default strategy, a searched one or the user's."""

import math
import os
import warnings
from collections.abc import Sequence
from functools import partial
from numbers import Real

from workbench.cluster.calibration import Measured, fit, predicted_samples_s
from workbench.cluster.inference import one_pass
from workbench.cluster.inference.generating import ClusterMachine
from workbench.cluster.layers import workload_of
from workbench.cluster.mesh import SIZE
from workbench.cluster.report import result_of
from workbench.cluster.search import default_strategy, search
from workbench.cluster.step import Simulator
from workbench.cluster.strategy import Strategy, placements_of, read_strategy
from workbench.core.errors import InputError, UnsupportedError, WorkbenchWarning
from workbench.core.options import Options, suggestion
from workbench.core.result import Result
from workbench.generation import as_decoder, generate
from workbench.hardware.cluster import ClusterHardware
from workbench.model import Model
from workbench.storage.files import user_path

MODES = ("training", "latency", "throughput", "generation")
FIDELITIES = ("estimate",)
OPTIONS = ("strategy", "rate_samples_s")
_NAMED = ("data", "search")
_CALIBRATION_TOLERANCE = 0.15


def evaluate(model: Model, chip: ClusterHardware, options: Options) -> Result:
    if chip.device_topology != "switch" and chip.devices_per_node > SIZE:
        warnings.warn(
            f"A cube mesh joins at most {SIZE} devices, so a node of {chip.devices_per_node} is priced with a switch. "
            "Raise node_count in place of devices_per_node, or set device_topology to switch.",
            WorkbenchWarning,
            stacklevel=2,
        )
    if options.mode == "training":
        return _train(model, chip, options)
    if options.strategy is not None:
        raise UnsupportedError("A `strategy` is for training. Split inference by tensor_parallel and pipeline_stages.")
    if model._is_training_step:
        raise UnsupportedError(f"{model.name} is a training step, so it runs only in training mode.")
    if options.mode == "generation":
        decoder = as_decoder(model)
        return generate(decoder, chip, partial(ClusterMachine, decoder))
    return one_pass.result_of(model, chip, overlaps=options.mode == "throughput")


def _check_trains(chip: ClusterHardware) -> None:
    if chip.precision in ("fp8", "int8", "int4"):
        raise UnsupportedError(f"The precision {chip.precision} is for inference. Train in fp32, tf32, fp16 or bf16.")
    if chip.tensor_parallel > 1:
        raise UnsupportedError(
            "tensor_parallel is for inference. In training, leave it at 1, and let a strategy split layers by channel."
        )


def _train(model: Model, chip: ClusterHardware, options: Options) -> Result:
    strategy = _resolved(options.strategy)
    _check_trains(chip)
    try:
        workload = workload_of(model, chip.optimizer)
    except UnsupportedError as error:
        if model._is_training_step:
            raise
        model.primitives()  # If no mode can cost it, this says why.
        raise UnsupportedError(f"{error} A cluster trains by default. For inference, use latency mode.") from None
    simulator = Simulator(workload, chip)
    if isinstance(strategy, Strategy):
        step = simulator.simulate(placements_of(strategy, simulator, model.summary()["layer"]))
    elif strategy == "search":
        step = search(simulator, options.seed)
    else:
        step = simulator.simulate(default_strategy(simulator))
        if simulator.micro_batch < chip.device_count // chip.pipeline_stages:
            warnings.warn(
                "The batch is too small to give every device a sample, so some stay idle. "
                "It is the global batch, which the devices and accumulation_steps divide.",
                WorkbenchWarning,
                stacklevel=3,
            )
    return result_of(simulator, step, is_default=strategy == "data")


def calibrate(models: Sequence[Model], chip: ClusterHardware, rates: Sequence[object]) -> ClusterHardware:
    if not models or len(models) != len(rates):
        raise InputError(f"Calibration needs one rate for each model, and has {len(rates)} for {len(models)}.")
    _check_trains(chip)
    runs = []
    for model, rate in zip(models, rates, strict=True):
        if isinstance(rate, bool) or not isinstance(rate, Real) or not 0 < float(rate) < math.inf:
            raise InputError(f"A measured rate is a number of samples a second above 0, not {rate!r}.")
        runs.append(Measured(model, chip, float(rate)))
    fitted = chip.replace(**fit(runs, chip))
    for model, _, measured in runs:
        if abs((predicted := predicted_samples_s(model, fitted)) / measured - 1) > _CALIBRATION_TOLERANCE:
            warnings.warn(
                f"Even after calibration, {model.name} is predicted at {predicted:,.1f} samples/s and not "
                f"{measured:,.1f}. Check the global batch, the precision and the number of devices.",
                WorkbenchWarning,
                stacklevel=3,
            )
    return fitted


def _resolved(given: object) -> Strategy | str:
    if given is None or isinstance(given, Strategy):
        return given or "data"
    if isinstance(given, str) and given.strip().lower() in _NAMED:
        return given.strip().lower()
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"A strategy is 'data', 'search', a file or a result's strategy, not {type(given).__name__}.")
    if not os.path.exists(path := user_path(given)):  # noqa: PTH110 (pathlib raises on a name that is too long)
        raise InputError(f"The strategy {str(given)!r} is not data, search or a file.{suggestion(given, _NAMED)}")
    return read_strategy(path)
