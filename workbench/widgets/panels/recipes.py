"""The Python and the command line that give the numbers on the page."""

from __future__ import annotations

import functools
import json
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from workbench import evaluation
from workbench.hardware import preset_names
from workbench.model import Model, load_model, zoo
from workbench.model.dimensions import Dimensions
from workbench.provenance.commands import DESIGN_FILE, command, located
from workbench.search import Study
from workbench.search.asking.scopes import numbered
from workbench.search.files.folder import Folder
from workbench.search.samplers import DEFAULT_SAMPLER
from workbench.search.space import parse_values
from workbench.storage.shipped import shipped_folder
from workbench.widgets.panels.sweep_plan import SweepPlan, given
from workbench.widgets.state.design import Design, Evaluated


def design_python(shown: Evaluated) -> str:
    design = shown.design
    model = f"model = {_model_python(design, design.model_source, design.dims)}"
    return "\n".join(
        [*_loading([design], model), f"result = {_call('wb.evaluate', 'model', 'chip', **_run_options(shown))}"]
    )


def design_command(shown: Evaluated) -> str | None:
    if not isinstance(shown.design.model_source, str):  # the record knows its file, or whether one would do
        return shown.result.provenance().command
    return _command("run", shown.design, (), _run_options(shown))


def sweep_python(plan: SweepPlan, trials: int, jobs: int) -> str:
    design, *_ = bases = _stored_bases(plan)
    models = [
        _model_python(design, source, _dims_to_load(plan, model))
        for source, model in zip([design.model_source, *plan.more_models], plan.models, strict=True)
    ]
    keywords = {**plan.spaces(), **plan.keywords(), **_sweep_options(plan.out, trials, jobs)}
    arguments = [
        "models, chips" if plan.more_chips else "models, chip",
        *(f"{name}={value!r}" for name, value in keywords.items()),
    ]
    call = "".join(f"    {argument},\n" for argument in arguments)
    return "\n".join([*_loading(bases, f"models = [{', '.join(models)}]"), f"study = wb.sweep(\n{call})"])


def sweep_command(plan: SweepPlan, trials: int, jobs: int) -> str:
    options, bases = plan.keywords(), _stored_bases(plan)
    goals = {name: options.pop(name, None) for name in ("objectives", "limits", "floors")}
    of_chips = {
        "hardware": [_hardware(base) for base in bases],
        "changes": _by_chip(plan, [dict(base.changes) for base in bases]),
        "space": _by_chip(plan, [{name: _tidy(text) for name, text in x.space.items()} for x in plan.chips]),
        "tied": _by_chip(plan, [dict(each.tied) for each in plan.chips]),
    }
    options = {**of_chips, **goals, **options, **_sweep_options(plan.out, trials, jobs)}
    return _command("sweep", bases[0], plan.more_models, options)


def sweep_papermill(plan: SweepPlan, trials: int, jobs: int) -> str | None:
    """None if the sweep has a setting for which `sweep.ipynb` has no parameter."""
    design, models = plan.bases[0], plan.models
    usual = {"sampler": DEFAULT_SAMPLER, "fidelity": "estimate", "mode": evaluation.default_mode(design.chip, *models)}
    keywords = {name: value for name, value in plan.keywords().items() if usual.get(name) != value}
    if not isinstance(design.model_source, str) or keywords.keys() & {"fidelity", "mapping"}:
        return None
    sources = [located(source, zoo.names()) for source in (design.model_source, *plan.more_models)]
    if design.weight_inputs is not None or design.outputs:
        return None
    if design.sizes and not all(model.source and model.source == load_model(model.name).source for model in models):
        return None
    files = [str(Folder(plan.out).hardware_file(index)) for index in range(len(plan.chips))]
    parameters = {"models": sources, "hardware": files if plan.more_chips else files[0], **plan.spaces()}
    text = json.dumps(parameters | keywords | _sweep_options(plan.out, trials, jobs), ensure_ascii=False)
    return shlex.join(["papermill", str(shipped_folder("notebooks") / "sweep.ipynb"), "done.ipynb", "-y", text])


def stored_python(study: Study) -> str:
    return f"import workbench as wb\n\nstudy = wb.load_sweep({str(study.out)!r})"


@functools.lru_cache(maxsize=1)
def stored_command(study: Study, trial_count: int) -> str | None:
    """It makes the sweep afresh from the folder's copies of its models, which takes reading them."""
    return study.provenance().command


def _stored_bases(plan: SweepPlan) -> list[Design]:
    """Hardware that has no file of its own has one in the sweep's folder."""
    file = Folder(plan.out).hardware_file
    return [
        base if base.hardware_source else replace(base, hardware_source=str(file(index)), changes={})
        for index, base in enumerate(plan.bases)
    ]


def _by_chip(plan: SweepPlan, settings: list[dict[str, Any]]) -> dict[str, Any]:
    """One for each base, as a command takes them: under the bases' names, if there are several."""
    names = numbered(base.chip.name for base in plan.bases)
    return dict(zip(names, settings, strict=True)) if plan.more_chips else settings[0]


def _dims_to_load(plan: SweepPlan, model: Model) -> dict[str, int]:
    """A file may need a size even for a dimension that varies."""
    needed = {} if model._generates else {name: size for name, size in model.dims.items() if name in plan.moved}
    return {name: size for name, size in plan.bases[0].dims.items() if _has(model, name)} | needed


def _has(model: Model, name: str) -> bool:
    """`dims` lacks a file's own name for the batch."""
    return name in model.dims or (not model._generates and name in Dimensions(model._unbound).batch_names)


def _model_python(design: Design, source: str | Model, dims: Mapping[str, int]) -> str:
    model = repr(located(source, zoo.names())) if isinstance(source, str) else "model"
    weights = None if source in zoo.names() else design.weight_inputs
    declared = {} if weights is None else {"weight_inputs": list(weights)}
    declared |= {"outputs": list(design.outputs)} if design.outputs and source == design.model_source else {}
    return _call("wb.load_model", model, **given({"dims": dict(dims), "batch": design.batch}), **declared)


def _loading(designs: list[Design], models: str) -> list[str]:
    chips = [_call("wb.load_hardware", repr(_hardware(design)), **_changes(design)) for design in designs]
    listed = "".join(f"    {chip},\n" for chip in chips)
    return [
        "import workbench as wb\n",
        models + ("" if isinstance(designs[0].model_source, str) else "  # the one that you gave the explorer"),
        (f"chips = [\n{listed}]" if chips[1:] else f"chip = {chips[0]}")
        + ("" if designs[0].hardware_source else "  # download it here first"),
    ]


def _command(name: str, design: Design, more_models: tuple[str, ...], options: Mapping[str, Any]) -> str:
    assert isinstance(design.model_source, str)
    models = [located(each, zoo.names()) for each in (design.model_source, *more_models)]
    keywords = {
        "weight_inputs": design.weight_inputs,
        "outputs": design.outputs,
        "hardware": _hardware(design),
        "changes": _changes(design),
    }
    first = [f"download {DESIGN_FILE}"] * (not design.hardware_source)
    return command(name, models, {**keywords, "dims": design.dims, "batch": design.batch, **options}, first)


def _hardware(design: Design) -> str:
    return located(design.hardware_source, preset_names()) if design.hardware_source else DESIGN_FILE


def _changes(design: Design) -> Mapping[str, Any]:
    """The download holds them already."""
    return design.changes if design.hardware_source else {}


def _run_options(shown: Evaluated) -> dict[str, Any]:
    fidelity = shown.result.to_dict()["fidelity"]
    options = {**shown.design.options, **shown.options, **shown.design.snr_options}
    return given(options | {"fidelity": fidelity != "estimate" and fidelity})


def _sweep_options(out: Path, trials: int, jobs: int) -> dict[str, Any]:
    return given({"trials": trials, "jobs": jobs > 1 and jobs, "out": str(out.absolute())})


def _tidy(text: str) -> str:
    values = parse_values(text)
    return ",".join(values) if isinstance(values, list) else str(values)


def _call(function: str, *positional: str, **keywords: Any) -> str:
    return f"{function}({', '.join([*positional, *(f'{name}={value!r}' for name, value in keywords.items())])})"
