"""Compile, run, compare and time many models, each on its own so that one failure does not stop the rest."""

import functools
import math
import numbers
import os
import tempfile
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from workbench.core.errors import InputError, WorkbenchWarning
from workbench.core.options import Options, check_choice
from workbench.core.progress import progress_bar
from workbench.core.result import COLUMNS, Result, failure
from workbench.crossbar import backend
from workbench.crossbar.peer import PeerError, find_pimsim, run_pimsim
from workbench.crossbar.program import Program
from workbench.crossbar.verification import Tolerance, require_weights, verify
from workbench.evaluation import as_crossbar
from workbench.hardware import CrossbarHardware, load_hardware
from workbench.hardware.formats.pimsim_export import CONFIG_FILE, write_pimsim_config
from workbench.model import Model, zoo
from workbench.model.arguments import checked_dims, checked_names
from workbench.model.dimensions import checked_size
from workbench.model.loading import is_described, load_model, load_one_of_many
from workbench.storage.files import user_path

COMPARED = ("latency_ms", "throughput_samples_s", "energy_pj")
# How many steady intervals pimsim-nn simulates after the first sample. At a whole number, the window would close just
# as a sample ends, and a few ns between the simulators would make their counts differ by one.
_PEER_INTERVALS = 4.5


@dataclass(frozen=True)
class _Settings:
    chip: CrossbarHardware
    atol: float
    rtol: float | None
    pimsim: str | None
    timeout_s: float


def validate(
    models: Any,
    hardware: Any,
    *,
    modes: Sequence[str] = backend.PROGRAM_MODES,
    atol: float = 0.0,
    rtol: float | None = None,
    seed: int = 0,
    pimsim: str | os.PathLike[str] | None = None,
    timeout_s: float = 600,
    dims: Mapping[str, int] | None = None,
    batch: int | None = None,
    mapping: str | None = None,
    progress: bool = True,
    weight_inputs: str | Iterable[str] | None = None,
    outputs: str | Iterable[str] | None = None,
) -> pd.DataFrame:
    """One row for each model and mode: `source`, `passed`, the result columns, and the time of each compiler pass.

    Args:
        models: zoo names, files, loaded models, or folders, which are searched in depth for `.onnx` and
            `.tflite` files.
        hardware: a crossbar chip, or anything that `load_hardware` takes.
        modes: `latency`, `throughput` or both.
        atol, rtol: an output passes if it is within `atol` plus `rtol` times the largest reference magnitude.
            By default `rtol` follows from the model's precision, as for `verify`.
        seed: of the random inputs.
        pimsim: a pimsim-nn binary to run on each exported program. Its results are the `pimsim_` columns, and ours
            from the same files, and so under the same rules, are the `same_files_` columns.
        timeout_s: the limit of each such run.
        dims: symbolic dimensions, for those models that have them.
        batch: the batch size of every model.
        mapping: what the compiler aims for.
        progress: show a progress bar on standard error.
        weight_inputs: the inputs of every model that are really weights, as for `load_model`.
        outputs: the tensors at which to cut those models that have them.
    """
    chip = as_crossbar(hardware, "programs to validate")
    modes = list(dict.fromkeys(checked_names("modes", modes)))
    # A fault in these is the caller's, and not each model's.
    dims, batch = checked_dims(dims), None if batch is None else checked_size("batch", batch)
    weight_inputs = None if weight_inputs is None else checked_names("weight_inputs", weight_inputs)
    for mode in modes:
        check_choice("mode", mode, backend.PROGRAM_MODES)
    for name, value in ("atol", atol), ("rtol", rtol or 0), ("The time limit, timeout_s,", timeout_s):
        if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
            raise InputError(f"{name} must be a finite number of at least 0, not {value!r}.")
    runs = [Options(mode, "verify", mapping, seed) for mode in modes]
    settings = _Settings(chip, atol, rtol, None if pimsim is None else find_pimsim(pimsim), timeout_s)
    sources = _find_models(models if isinstance(models, list | tuple) else [models])

    ends = checked_names("outputs", outputs)
    load = functools.partial(load_one_of_many, dims=dims, batch=batch, weight_inputs=weight_inputs, outputs=ends)
    rows, bound, reached = [], set(), set[str]()
    with progress_bar(total=len(sources) * len(runs), disable=not progress, unit="run", leave=False) as bar:
        for source in sources:
            label = source.name if isinstance(source, Model) else str(source)
            model = None
            for options in runs:
                row = dict.fromkeys(COLUMNS) | {"model": label, "hardware": chip.name, "mode": options.mode}
                bar.set_description(f"{Path(label).name!r} ({options.mode})")
                try:
                    model = model or load(source)
                    row["model"] = model.name
                    bound |= set(model.dims)
                    reached.update(model._cut_at)
                    _fill(row, model, options, settings)
                except Exception as error:  # even a fault of ours must not cost the other models their rows
                    row |= _filled(failure(error))
                rows.append({"source": label, "passed": row["status"] == "ok", **row, "fidelity": "verify"})
                bar.update()
    if unused := sorted(set(dims) - bound - {"batch"}):
        warnings.warn(f"No model that loaded has the dimension {', '.join(unused)}.", WorkbenchWarning, stacklevel=2)
    if unused := [name for name in ends if name not in reached]:
        message = f"No model that loaded has the tensor or layer {', '.join(unused)}, so none was cut there."
        warnings.warn(message, WorkbenchWarning, stacklevel=2)
    counts = [name for name in COLUMNS if name.endswith(("_count", "_bytes", "cycles"))]
    return pd.DataFrame(rows).astype(dict.fromkeys(counts, "Int64"))


def _find_models(given: Iterable[Any]) -> list[Any]:
    sources: list[Any] = []
    for item in given:
        if not isinstance(item, str | os.PathLike):
            sources.append(load_model(item))
        elif (path := user_path(item)).is_dir():
            suffixes = (".onnx", ".tflite")
            found = sorted(file for file in path.rglob("*") if file.suffix.lower() in suffixes and not file.is_dir())
            is_named = item in zoo.names()  # and then the folder may be its compiled program's
            if not found and not is_named and not is_described(path):
                raise InputError(f"There is no .onnx file in or under {path}, and no .tflite file.")
            sources += found or [item if is_named else path]
        else:
            sources.append(path if path.exists() else item)
    # A mistyped name is the command's fault and not a model's, so it is reported before anything runs.
    for source in sources:
        if isinstance(source, str | os.PathLike) and not os.path.lexists(source) and source not in zoo.names():
            load_model(source)
    if not sources:
        raise InputError("Give at least one model.")
    return list(dict.fromkeys(sources))


def _fill(row: dict[str, Any], model: Model, options: Options, settings: _Settings) -> None:
    """Add to the row step by step, so that it keeps what was learnt before a failure."""
    chip, start_s = settings.chip, time.perf_counter()
    program = backend.compile(model, chip, options)
    compile_time_s = time.perf_counter() - start_s
    row |= {f"{name}_time_s": seconds for name, seconds in program.pass_times_s.items()}
    row |= _filled(backend.measure(program, chip, options.mode)) | {"compile_time_s": compile_time_s}
    if settings.pimsim:
        row |= _beside_pimsim(program, options.mode, settings.pimsim, settings)
    require_weights(model)
    tolerance = Tolerance(model.tolerance if settings.rtol is None else settings.rtol, settings.atol)
    row |= verify(model, program, backend.costs_for(program, chip), options.seed, tolerance)


def _filled(result: Result) -> dict[str, Any]:
    return {name: value for name, value in result.to_dict().items() if value is not None}


def _beside_pimsim(program: Program, mode: str, binary: str, settings: _Settings) -> dict[str, Any]:
    if program.extensions:
        return {"pimsim_reason": f"pimsim-nn has no {', '.join(program.extensions)} instruction."}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        replace(program, image=None).save(folder)
        twin = load_hardware(folder / CONFIG_FILE)
        assert isinstance(twin, CrossbarHardware) and twin.pimsim_run
        try:
            if mode == "throughput":
                steady = backend.measure(program, twin, mode).to_dict()
                time_ms = steady["latency_ms"] + _PEER_INTERVALS * 1000 * program.batch / steady["throughput_samples_s"]
                twin = twin.replace(pimsim_run=twin.pimsim_run.model_dump() | {"sim_time_ms": time_ms})
                write_pimsim_config(twin, folder, mode)
            ours = backend.simulate(program, twin, mode).to_dict()
            theirs = run_pimsim(binary, folder, folder / CONFIG_FILE, settings.timeout_s)
        except (PeerError, InputError) as error:
            return {"pimsim_reason": str(error)}
    # To pimsim-nn, a round is a sample.
    per_sample = {"latency_ms": 1, "throughput_samples_s": program.batch, "energy_pj": 1 / program.batch}
    shown = [column for column in COMPARED if column in theirs]
    return {f"pimsim_{column}": theirs[column] * per_sample[column] for column in shown} | {
        f"same_files_{column}": ours[column] for column in shown
    }
