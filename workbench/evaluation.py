"""From a model, hardware and options to a result, through the back end of that kind of hardware."""

from __future__ import annotations

import functools
import importlib
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from workbench.core.errors import DeadlockError, InfeasibleError, InputError, UnsupportedError, WorkbenchWarning
from workbench.core.layer_bits import LayerBits, flattened
from workbench.core.options import OPTIONAL, Options, check_arrays, check_choice, check_positive
from workbench.core.result import Result, failure

if TYPE_CHECKING:
    import numpy as np

    from workbench.cluster.strategy import Strategy
    from workbench.crossbar.program import Program
    from workbench.hardware import CrossbarHardware, Hardware
    from workbench.model import Model
    from workbench.precision import AccuracyReport

STAGES = ("graph", "lower", "map", "route", "schedule", "emit")
# Each format's writer takes a model, which for training is its `TrainingGraph`, and a path. It returns warnings.
EXPORT_FORMATS = {
    "onnx": "workbench.model.model:Model._write_onnx",
    "onnx-basic": "workbench.model.exporters.basic_onnx:write_basic_onnx",
    "simdit": "workbench.systolic.export:write_simdit",
    "tabla": "workbench.model.exporters.tabla:write_tabla",
}
Kind = TypeVar("Kind", bound="Hardware")


class Backend(Protocol):
    """The module that costs one kind of hardware. It is never asked for anything that it does not list."""

    @property
    def MODES(self) -> tuple[str, ...]:
        """The default first."""

    @property
    def FIDELITIES(self) -> tuple[str, ...]: ...

    @property
    def OPTIONS(self) -> tuple[str, ...]:
        """Those of `options.OPTIONAL` that it honours."""

    def evaluate(self, model: Model, chip: Any, options: Options) -> Result:
        """Return what `report.report` builds, or raise `does_not_fit(...)` or an `UnsupportedError`."""


BACKENDS = {
    "crossbar": "workbench.crossbar.backend",
    "cluster": "workbench.cluster.backend",
    "systolic": "workbench.systolic.backend",
}
if TYPE_CHECKING:  # so that mypy holds each to the protocol
    from workbench.cluster import backend as _cluster
    from workbench.crossbar import backend as _crossbar
    from workbench.systolic import backend as _systolic

    _CHECKED: tuple[Backend, ...] = (_crossbar, _cluster, _systolic)

# Raise this with any change that moves a result. A sweep refuses to mix rows of two versions.
COST_MODEL_VERSION = 4


def evaluate(
    model: Any,
    hardware: Any,
    *,
    mode: str | None = None,
    fidelity: str = "estimate",
    mapping: str | None = None,
    seed: int = 0,
    snr: bool = False,
    accuracy: bool = False,
    data: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    strategy: str | os.PathLike[str] | Strategy | None = None,
    layer_bits: LayerBits | None = None,
    rate_samples_s: float | None = None,
) -> Result:
    """Evaluate one model on one design. A design that does not fit is a result with a reason, not an error.

    Args:
        model: a model, or anything that `load_model` takes.
        hardware: a description, or anything that `load_hardware` takes.
        mode: `latency`, `throughput`, `training` or `generation`. The default is `generation` for a decoder's
            configuration, `training` for a training step or a cluster, and otherwise `latency`.
        fidelity: `estimate` predicts from a plan. On a crossbar chip, `simulate` writes the program and times it, and
            `verify` also runs it and checks its outputs.
        mapping: what the compiler aims for: `latency`, `throughput` or `energy`. By default the mode's own aim.
        seed: of random inputs, noise and the strategy search.
        snr: fill `snr_db` from the cheap estimate.
        accuracy: fill `snr_db` and `result.accuracy` from the full simulation of quantisation and noise.
        data: inputs, and optionally labels, for either of the two: an `.npz` file or arrays by name. Implies `snr`.
        strategy: how a cluster splits the model: `data` (the default), `search`, a file or a result's `strategy`.
        layer_bits: widths for the layers that match a glob, such as `{"layer1*": {"weight_bits": 4}}`.
            Of two globs that match a layer, the later wins. A width above the chip's own is `infeasible`.
        rate_samples_s: give power and energy at this rate, idle time included. Above its own, a chip is `infeasible`.

    The result is `unsupported` if the hardware lacks the mode, the fidelity or another option that is given.
    """
    chip, model = as_hardware(hardware), as_model(model)
    mode = default_mode(chip, model) if mode is None else mode
    options = Options(mode, fidelity, mapping, seed, snr, accuracy, data, strategy, layer_bits, rate_samples_s)
    return evaluate_with(model, chip, options)


def evaluate_with(model: Model, chip: Hardware, options: Options) -> Result:
    from workbench.core.report import at_rate
    from workbench.provenance.models import Noted

    def run() -> Result:
        check_supported(chip, options)
        result = backend(chip).evaluate(model, chip, options)
        return at_rate(result, options.rate_samples_s, options.mode) if options.rate_samples_s else result

    result = _outcome(run, model.name, chip, options)
    result._provenance = functools.partial(_provenance, Noted(model), chip, options)
    return result


def accuracy(
    model: Any,
    hardware: Any,
    *,
    data: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    seed: int = 0,
    mode: str = "latency",
    mapping: str | None = None,
    layer_bits: LayerBits | None = None,
) -> AccuracyReport:
    """Simulate a chip's quantisation and any noise in full. Raises InfeasibleError if the model does not fit.

    Args:
        model, hardware, layer_bits: as for `evaluate`.
        data: an `.npz` file or arrays by name: the model's inputs, and optionally `labels`. Without it the inputs are
            random.
        seed: of random inputs and noise.
        mode, mapping: as for `evaluate`. They choose the mapping, and so the split into crossbars.
    """
    chip = as_hardware(hardware)
    module: Any = backend(chip)
    if "accuracy" not in module.OPTIONS:
        raise InputError(f"Only a chip has a simulation of accuracy, and {chip.name} is of kind {chip.kind!r}.")
    options = Options(mode=mode, mapping=mapping, seed=seed, accuracy=True, data=data, layer_bits=layer_bits)
    check_supported(chip, options)
    return module.accuracy(as_model(model), chip, options)


def compile(
    model: Any, hardware: Any, *, mode: str = "latency", mapping: str | None = None, layer_bits: LayerBits | None = None
) -> Program:
    """Compile a model into a `Program` for a crossbar chip. Raises InfeasibleError if it does not fit.

    Args:
        model, hardware, mapping, layer_bits: as for `evaluate`.
        mode: `latency` for one batch, or `throughput` for a program that repeats.
    """
    from workbench.crossbar import backend as crossbar

    chip, options = as_crossbar(hardware), Options(mode=mode, mapping=mapping, layer_bits=layer_bits)
    check_supported(chip, options)
    return crossbar.compile(as_model(model), chip, options)


def dump_stage(
    model: Any,
    hardware: Any,
    stage: str,
    *,
    mode: str = "latency",
    mapping: str | None = None,
    layer_bits: LayerBits | None = None,
) -> str:
    """As text, what one stage of `compile` makes.

    Args:
        stage: `lower`, `map`, `route`, `schedule` or `emit`; or `graph` for what the compiler starts from, which
            takes hardware of any kind, or None.
        model, hardware, mode, mapping, layer_bits: as for `compile`.
    """
    from workbench.crossbar import backend as crossbar

    check_stage(stage)
    if stage == "graph" and (hardware is None or as_hardware(hardware).kind != "crossbar"):
        if mode != "latency" or mapping or layer_bits:
            raise InputError("The graph is the model's own. A mode, a mapping and widths need a crossbar chip.")
        return str(as_model(model).graph())
    chip, options = as_crossbar(hardware), Options(mode=mode, mapping=mapping, layer_bits=layer_bits)
    check_supported(chip, options)
    return crossbar.dump_stage(as_model(model), chip, options, stage)


def check_stage(stage: str) -> None:
    if stage not in STAGES:
        raise InputError(f"Unknown stage {stage!r:.200}. Choose from {', '.join(STAGES)}.")


def simulate(
    program: Program | str | os.PathLike[str],
    hardware: Any,
    *,
    mode: str | None = None,
    sim_time_ms: float | None = None,
) -> Result:
    """Time a program, ours or another compiler's, and return a `Result`.

    Args:
        program: a `Program`, or a path that `load_program` takes.
        hardware: a crossbar chip, or anything that `load_hardware` takes.
        mode: `latency` or `throughput`. By default that of a pimsim-nn configuration file, or else the program's own.
        sim_time_ms: replaces such a file's `sim_time`.
    """
    from workbench.crossbar import backend as crossbar

    chip = as_crossbar(hardware)
    if sim_time_ms is not None:
        check_positive("The simulated time, sim_time_ms,", sim_time_ms, "milliseconds")
    loaded = crossbar.as_program(program)
    options = Options(crossbar.default_mode(loaded, chip) if mode is None else mode, "simulate")

    def run() -> Result:
        check_supported(chip, options)
        return crossbar.simulate(loaded, chip, options.mode, sim_time_ms)

    return _outcome(run, loaded.name, chip, options)


def execute(
    program: Program | str | os.PathLike[str], hardware: Any, inputs: str | os.PathLike[str] | Mapping[str, Any]
) -> dict[str, np.ndarray]:
    """Run a program that was compiled from a model with weights, and return its outputs by name.

    Args:
        program, hardware: as for `simulate`.
        inputs: an `.npz` file or a dict, with an array of the compiled shape under each of the model's input names.
    """
    from workbench.crossbar import backend as crossbar
    from workbench.storage.arrays import load_arrays

    check_arrays("inputs", inputs)
    return crossbar.execute(crossbar.as_program(program), as_crossbar(hardware), load_arrays(inputs))


def calibrate(model: Any, hardware: Any, samples_s: float | Sequence[float]) -> Hardware:
    """The cluster with its launch overhead and efficiencies fitted to training rates that you measured on it.

    Args:
        model: what you trained, with the global batch of that data-parallel run. Or a list, for several runs.
        hardware: the cluster, or anything that `load_hardware` takes.
        samples_s: the run's rate on all devices together, or a list of them.
    """
    from workbench.cluster import backend as cluster
    from workbench.hardware.cluster import ClusterHardware

    chip = _of_kind(ClusterHardware, hardware, "a calibration")
    models, rates = (list(each) if isinstance(each, list | tuple) else [each] for each in (model, samples_s))
    return cluster.calibrate([as_model(each) for each in models], chip, rates)


def export(model: Any, path: str | os.PathLike[str], *, format: str = "onnx") -> None:
    """Write a model to the file `path`, for another tool. The `format` is `onnx`, `onnx-basic`, `simdit` or `tabla`.

    For one step of training, give the model's `training_graph()`. What the other tool will misread is a warning.
    """
    for message in write_model(model, path, format):
        warnings.warn(message, WorkbenchWarning, stacklevel=2)


def write_model(model: Any, path: str | os.PathLike[str], format: str) -> list[str]:
    """`export`, with its warnings returned."""
    from workbench.storage.files import user_path, would_replace

    check_choice("format", format := str(format).lower(), EXPORT_FORMATS)
    model, file = as_model(model), user_path(path)
    source = user_path((model._file or {}).get("source", file.parent))
    if file.is_file() and would_replace(file, source):
        raise InputError(f"{file} is the model's own file, and would be overwritten. Choose another.")
    return resolve_name(EXPORT_FORMATS[format])(model, file)


def layer_names(model: Any) -> list[str]:
    """The names that a glob of `layer_bits` can match."""
    from workbench.model.widths import names_of

    model = as_model(model)
    try:
        return names_of(model)
    except UnsupportedError:  # Its results will say which node has no cost.
        return [layer.name for layer in model._lowering.layers]


def as_model(source: Any) -> Model:
    from workbench.model import Model, load_model

    return source if isinstance(source, Model) else load_model(source)


def as_hardware(source: Any) -> Hardware:
    from workbench.hardware import Hardware, load_hardware

    return source if isinstance(source, Hardware) else load_hardware(source)


def as_crossbar(source: Any, needed: str = "programs") -> CrossbarHardware:
    from workbench.hardware import CrossbarHardware

    return _of_kind(CrossbarHardware, source, needed)


def backend(chip: Hardware) -> Backend:
    return importlib.import_module(BACKENDS[chip.kind])


def default_mode(chip: Hardware, *models: Model) -> str:
    if models and all(model._generates for model in models):
        return "generation"
    return "training" if any(model._is_training_step for model in models) else backend(chip).MODES[0]


def check_supported(chip: Hardware, options: Options) -> None:
    """Raise an UnsupportedError if the hardware's back end would have to ignore something in `options`."""
    module = backend(chip)
    for what, value, offered in ("mode", options.mode, module.MODES), ("fidelity", options.fidelity, module.FIDELITIES):
        if value not in offered:
            raise UnsupportedError(f"{chip.kind} hardware has no {what} {value!r}; it has {', '.join(offered)}.")
    for name in options.asked():
        if name not in module.OPTIONS:
            raise UnsupportedError(f"{chip.kind} hardware has no {OPTIONAL[name]}, so `{name}` does not apply.")


def _provenance(model: Any, chip: Hardware, options: Options, **hardware_flags: Any) -> Any:
    from workbench.provenance.results import of_result

    return of_result(model, chip, options, COST_MODEL_VERSION, hardware_flags)


def _of_kind(kind: type[Kind], source: Any, needed: str) -> Kind:
    chip = as_hardware(source)
    if not isinstance(chip, kind):
        name = kind.model_fields["kind"].default
        raise InputError(f"Only {name} hardware has {needed}, and {chip.name} is of kind {chip.kind!r}.")
    return chip


def _outcome(run: Callable[[], Result], model: str, chip: Hardware, options: Options) -> Result:
    try:
        result = run()
    except (InfeasibleError, UnsupportedError, DeadlockError, MemoryError) as error:
        result = failure(error)
    result._chip = chip
    result._widths = flattened(options.layer_bits or {})
    return result._set(model=model, hardware=chip.name, mode=options.mode, fidelity=options.fidelity)
