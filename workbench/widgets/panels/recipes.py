"""The Python and the command line that give the numbers on the page."""

from __future__ import annotations

import copy
import json
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from workbench import evaluation
from workbench.hardware import preset_names
from workbench.model import Model, load_model, zoo
from workbench.model.dimensions import Dimensions
from workbench.model.loading import load_several
from workbench.provenance.commands import DESIGN_FILE, MODEL_FILE, command, located
from workbench.search import SAMPLERS, Range, Study
from workbench.search.designs import loaded_for
from workbench.search.files.folder import DATA, HARDWARE
from workbench.search.space import parse_values
from workbench.storage.shipped import shipped_folder
from workbench.widgets.controls.knobs import as_text
from workbench.widgets.state.design import Design, Evaluated


@dataclass(frozen=True)
class SweepPlan:
    """A sweep as the form describes it. `settings` are keywords of `Study`."""

    design: Design
    more_models: tuple[str, ...]
    space: Mapping[str, str]
    settings: Mapping[str, Any]
    out: Path
    model_names: Mapping[str, str] = field(default_factory=dict)  # as `Design.model_name`, for each of `more_models`

    @classmethod
    def of(cls, study: Study) -> SweepPlan | None:
        """The plan that goes on with a stored sweep, if a command can describe it."""
        sources = [entry["source"] for entry in study._setup.models if entry["source"] and not entry["training"]]
        if len(sources) < len(study.models) or study._setup.where or study.out is None:
            return None
        if study._setup.cost_model_version != evaluation.COST_MODEL_VERSION:
            return None
        dims = {name: size for source in reversed(sources) for name, size in source["dims"].items()}
        first, *others = (source["source"] for source in sources)
        hardware = str(study.out / HARDWARE)
        design = Design(first, hardware, study.hardware, {}, dims, sources[0]["batch"], study.mode, study.mapping)
        space = {name: values_text(values) for name, values in study.space.items()}
        settings = {name: getattr(study, name) for name in ("limits", "floors", "sampler", "fidelity", "seed")}
        settings |= {
            "objectives": [f"{name}:{way[:3]}" for name, way in study.directions.items()],
            "data": data_of(study),
        }
        plan = cls(design, tuple(others), space, settings, study.out)
        is_same = [model.digest for model in plan.models] == [entry["digest"] for entry in study._setup.models]
        return plan if is_same else None

    @cached_property
    def base(self) -> Design:
        return self.design.leaving_free(self.space)

    @cached_property
    def models(self) -> list[Model]:
        """As on the command line, the sizes hold for every model that has them."""
        base = self.base

        def load(more: dict[str, int]) -> list[Model]:
            sources, dims = [base.model_source, *self.more_models], {**base.dims, **more}
            if not self.more_models:
                return [replace(base, dims=dims).model]
            return load_several(sources, dims=dims, batch=base.batch, weight_inputs=base.weight_inputs)

        models = loaded_for(base.chip, self.space, load)
        names = [base.model_name, *map(self.model_names.get, self.more_models)]
        return [_named(model, name) for model, name in zip(models, names, strict=True)]

    def study(self) -> Study:
        return Study(self.models, self.base.chip, self.space, **self.keywords(), out=self.out)

    def keywords(self) -> dict[str, Any]:
        return _given({**self.settings, "mode": self.base.mode, "mapping": self.base.mapping})


def values_text(values: Iterable[Any] | Range, name: str = "") -> str:
    """One axis of a space as it is typed. Given its `name`, sizes are in KiB and MiB."""
    if not isinstance(values, Range):
        return ", ".join(as_text(value, name) or "none" for value in values)
    return ":".join([as_text(values.low, name), as_text(values.high, name), *str(values).split(":")[2:]])


def data_of(study: Study) -> str | None:
    return str(study.out / DATA) if study.out and study._setup.data else None


def design_python(shown: Evaluated) -> str:
    design = shown.design
    model = f"model = {_model_python(design, design.model_source, design.dims)}"
    return "\n".join(
        [*_loading(design, model), f"result = {_call('wb.evaluate', 'model', 'chip', **_run_options(shown))}"]
    )


def design_command(shown: Evaluated) -> str:
    return _command("run", shown.design, (), _run_options(shown))


def sweep_python(plan: SweepPlan, trials: int, jobs: int) -> str:
    design = _stored_base(plan)
    models = [
        _model_python(design, source, _dims_to_load(plan, model))
        for source, model in zip([design.model_source, *plan.more_models], plan.models, strict=True)
    ]
    keywords = {"space": dict(plan.space), **plan.keywords(), **_sweep_options(plan.out, trials, jobs)}
    arguments = ["models, chip", *(f"{name}={value!r}" for name, value in keywords.items())]
    call = "".join(f"    {argument},\n" for argument in arguments)
    return "\n".join([*_loading(design, f"models = [{', '.join(models)}]"), f"study = wb.sweep(\n{call})"])


def sweep_command(plan: SweepPlan, trials: int, jobs: int) -> str:
    options, design = plan.keywords(), _stored_base(plan)
    goals = {name: options.pop(name, None) for name in ("objectives", "limits", "floors")}
    vary = {name: _tidy(text) for name, text in plan.space.items()}
    # A model that was saved is another file than the sweep's own, whose folder would refuse it.
    out = plan.out if isinstance(design.model_source, str) else plan.out.with_name(f"{plan.out.name}-again")
    options = {"space": vary, **goals, **options, **_sweep_options(out, trials, jobs)}
    return _command("sweep", design, plan.more_models, options)


def sweep_papermill(plan: SweepPlan, trials: int, jobs: int) -> str | None:
    """None if the sweep has a setting for which `sweep.ipynb` has no parameter."""
    design, models = plan.base, plan.models
    usual = {"sampler": SAMPLERS[0], "fidelity": "estimate", "mode": evaluation.default_mode(design.chip, *models)}
    keywords = {name: value for name, value in plan.keywords().items() if usual.get(name) != value}
    if not isinstance(design.model_source, str) or keywords.keys() - {"objectives", "limits", "seed"}:
        return None
    sources = [located(source, zoo.names()) for source in (design.model_source, *plan.more_models)]
    if design.weight_inputs is not None:
        return None
    if design.sizes and not all(model.source and model.source == load_model(model.name).source for model in models):
        return None
    parameters = {"models": sources, "hardware": str(plan.out.absolute() / HARDWARE), "space": dict(plan.space)}
    text = json.dumps(parameters | keywords | _sweep_options(plan.out, trials, jobs), ensure_ascii=False)
    return shlex.join(["papermill", str(shipped_folder("notebooks") / "sweep.ipynb"), "done.ipynb", "-y", text])


def stored_python(study: Study) -> str:
    return f"import workbench as wb\n\nstudy = wb.load_sweep({str(study.out)!r})"


def _stored_base(plan: SweepPlan) -> Design:
    """Hardware that has no file of its own has one in the sweep's folder."""
    base = plan.base
    return base if base.hardware_source else replace(base, hardware_source=str(plan.out / HARDWARE), changes={})


def _named(model: Model, name: str | None) -> Model:
    """A stored sweep's copy of a file is called `sweep-model-0`, and a new sweep must not call it that."""
    if name is None or name == model.name or model.source:
        return model
    renamed = copy.copy(model)
    renamed.name = name
    return renamed


def _dims_to_load(plan: SweepPlan, model: Model) -> dict[str, int]:
    """A file may need a size even for a dimension that varies."""
    needed = {} if model._generates else {name: size for name, size in model.dims.items() if name in plan.space}
    return {name: size for name, size in plan.base.dims.items() if _has(model, name)} | needed


def _has(model: Model, name: str) -> bool:
    """`dims` lacks a file's own name for the batch."""
    return name in model.dims or (not model._generates and name in Dimensions(model._unbound).batch_names)


def _model_python(design: Design, source: str | Model, dims: Mapping[str, int]) -> str:
    model = repr(located(source, zoo.names())) if isinstance(source, str) else "model"
    weights = None if source in zoo.names() else design.weight_inputs
    declared = {} if weights is None else {"weight_inputs": list(weights)}
    return _call("wb.load_model", model, **_given({"dims": dict(dims), "batch": design.batch}), **declared)


def _loading(design: Design, models: str) -> list[str]:
    return [
        "import workbench as wb\n",
        models + ("" if isinstance(design.model_source, str) else "  # the one that you gave the explorer"),
        f"chip = {_call('wb.load_hardware', repr(_hardware(design)), **_changes(design))}"
        + ("" if design.hardware_source else "  # download it here first"),
    ]


def _command(name: str, design: Design, more_models: tuple[str, ...], options: Mapping[str, Any]) -> str:
    source = design.model_source
    models = [located(source, zoo.names()) if isinstance(source, str) else MODEL_FILE]
    models += [located(each, zoo.names()) for each in more_models]
    keywords = {"weight_inputs": design.weight_inputs, "hardware": _hardware(design), "changes": _changes(design)}
    first = [f"save your model as {MODEL_FILE}"] * (not isinstance(source, str))
    first += [f"download {DESIGN_FILE}"] * (not design.hardware_source)
    return command(name, models, {**keywords, "dims": design.dims, "batch": design.batch, **options}, first)


def _hardware(design: Design) -> str:
    return located(design.hardware_source, preset_names()) if design.hardware_source else DESIGN_FILE


def _changes(design: Design) -> Mapping[str, Any]:
    """The download holds them already."""
    return design.changes if design.hardware_source else {}


def _run_options(shown: Evaluated) -> dict[str, Any]:
    design, fidelity = shown.design, shown.result.to_dict()["fidelity"]
    return _given(
        {
            "mode": design.mode,
            "mapping": design.mapping,
            **shown.options,
            "fidelity": fidelity != "estimate" and fidelity,
        }
    )


def _sweep_options(out: Path, trials: int, jobs: int) -> dict[str, Any]:
    return _given({"trials": trials, "jobs": jobs > 1 and jobs, "out": str(out.absolute())})


def _tidy(text: str) -> str:
    values = parse_values(text)
    return ",".join(values) if isinstance(values, list) else str(values)


def _call(function: str, *positional: str, **keywords: Any) -> str:
    return f"{function}({', '.join([*positional, *(f'{name}={value!r}' for name, value in keywords.items())])})"


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value}
