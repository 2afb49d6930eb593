"""What is needed to make a sweep again."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from workbench import evaluation
from workbench.core.errors import InputError
from workbench.hardware import Hardware, load_hardware
from workbench.model import Model
from workbench.model.loading import load_several
from workbench.provenance import hardware, models
from workbench.provenance.commands import command
from workbench.provenance.record import PACKAGES, Provenance, versions
from workbench.search.asking.scopes import numbered
from workbench.search.designs import conflicts
from workbench.search.files.folder import DATA, Folder, forward_and_training
from workbench.search.reading.findings import Findings
from workbench.search.space import Range

_LEAST_IN_A_RANGE = 6


def of_sweep(
    study: Findings, loaded: Sequence[Model], chips: Mapping[str, Hardware], folder: Folder | None, is_reopened: bool
) -> Provenance:
    setup = study._setup
    folder = folder if folder and study.trial_count else None  # it is filled by the first run
    networks = [models.Noted(model).described() for model in loaded]
    designs = [hardware.described(chip) for chip in chips.values()]
    refined = sorted({fidelity for fidelity, _ in study._trials.refined})
    names = "tied", "where", "derived", "limits", "floors", "rate_samples_s", "layer_bits"
    space = {name: _axis_text(axis) for name, axis in study.space.items()}
    options: dict[str, Any] = {"space": space, "objectives": study.directions}
    options |= {name: getattr(study, name) for name in (*names, "mode", "fidelity", "mapping", "sampler")}
    options |= {"where": list(study.where), "trials": study._total, "refine": refined[-1] if refined else None}
    options = {name: value for name, value in options.items() if value} | {"seed": study.seed}

    to_save: dict[str, str] = {}  # each file that the command needs first, with the call that writes it
    keywords = _hardware_keywords(study, chips, designs, folder, to_save)
    sources = [network["source"] for network in networks]
    for index, name in enumerate(study.models):
        if not sources[index]:
            sources[index] = str(folder._model_file(index)) if folder else f"model-{index}.onnx"
            to_save |= {} if folder else {sources[index]: f"the save() of the model {name}"}
    if setup.data:
        keywords["data"] = str(folder.path / DATA) if folder else DATA
        to_save |= {} if folder else {DATA: "numpy.savez()"}
    notes = [
        f"A command cannot name what was made in Python. Write {file} with {how}." for file, how in to_save.items()
    ]
    try:
        sizes, renamed = _model_keywords(study, loaded, networks, sources, to_save)
    except InputError as error:
        line, notes = None, [f"No command gives this sweep: {error}. Keep the script that made it."]
    else:
        keywords |= sizes | options | _renamed(study, renamed)
        out = f"{folder.path}-again" if folder else "sweep-again"
        line = command("sweep", sources, keywords | {"out": out}, [f"save {', '.join(to_save)}"] * bool(to_save))

    if setup.cost_model_version != evaluation.COST_MODEL_VERSION:
        notes.append(
            f"The cost models have changed since. The same numbers need their version {setup.cost_model_version}."
        )
    if is_reopened:
        notes.append("A folder does not record the versions of Python and the packages. These are this computer's.")
    for network, name, entry in zip(networks, study.models, setup.models, strict=True):
        if entry["source"] and network["digest"] != entry["digest"]:
            notes.append(f"The zoo's {name} has changed since, so the command may give other numbers.")
        network |= {"name": name, "digest": entry["digest"]}  # a folder's copy has its own
    used = versions(setup.cost_model_version, (*PACKAGES, "optuna")) | {"workbench": setup.workbench_version}
    return Provenance(
        used, networks, designs, options | ({"data_digest": setup.data} if setup.data else {}), line, notes
    )


def _hardware_keywords(
    study: Findings,
    chips: Mapping[str, Hardware],
    designs: Sequence[dict[str, Any]],
    folder: Folder | None,
    to_save: dict[str, str],
) -> dict[str, Any]:
    """Presets with changes where the command takes those, and otherwise files."""
    sources, changes, first_names = [], [], []
    for index, (base, chip, design) in enumerate(zip(study._setup.bases, chips.values(), designs, strict=True)):
        if design["preset"] and not conflicts(chip, design["changes"], [*base.space, *base.tied]):
            sources.append(design["preset"])
            changes.append(hardware.settings(design))
            first_names.append(load_hardware(design["preset"]).name)
        else:
            sources.append(str(folder.hardware_file(index)) if folder else f"design-{index}.yaml")
            to_save |= {} if folder else {sources[-1]: f"study.bases[{base.name!r}].save()"}
            changes.append({})
            first_names.append(chip.name)
    scopes = [f"{name}:" * (len(chips) > 1) for name in numbered(first_names)]
    flat = {scope + name: value for scope, own in zip(scopes, changes, strict=True) for name, value in own.items()}
    return {"hardware": sources, "changes": flat}


def _model_keywords(
    study: Findings,
    loaded: Sequence[Model],
    networks: Sequence[dict[str, Any]],
    sources: Sequence[str],
    to_save: Mapping[str, str],
) -> tuple[dict[str, Any], dict[str, str]]:
    """The sizes, which a command shares among its models, and what it will call each. InputError if none will do."""
    if study._setup.where:
        raise InputError("`where` is a function")
    forwards = [forward_and_training(model)[0] for model in loaded]
    for model, forward in zip(loaded, forwards, strict=True):
        if model is not forward and not models.Noted(model).is_usual_step(study.mode):
            raise InputError(f"the training step of {model.name} was made in Python")

    def shared(values: list[Any]) -> Any:
        return values[0] if all(value == values[0] for value in values) else None

    dims = {
        name: shared([x.dims[name] for x in forwards if name in x.dims]) for model in forwards for name in model.dims
    }
    keywords = {
        "weight_inputs": next((each["weight_inputs"] for each in networks if "weight_inputs" in each), None),
        "outputs": list(dict.fromkeys(name for each in networks for name in each.get("outputs", ()))) or None,
        "dims": {name: size for name, size in dims.items() if size},
        "batch": shared([model.batch for model in forwards]),
    }
    present = [index for index, source in enumerate(sources) if source not in to_save]
    with warnings.catch_warnings(action="ignore"):  # the user saw them when the sweep was made
        again = dict(zip(present, load_several([sources[index] for index in present], **keywords), strict=True))
    for index, model in again.items():
        is_same = not networks[index]["source"] or model.digest == forwards[index].digest
        if not is_same or (model.dims, model.batch) != (forwards[index].dims, forwards[index].batch):
            raise InputError("its models need different sizes, and a command gives one to all")
    moved = {*study.varied, *study._setup.tied}
    keywords["dims"] = {name: size for name, size in keywords["dims"].items() if name not in moved}
    keywords["batch"] = None if "batch" in moved else keywords["batch"]
    names = numbered(again[index].name if index in again else Path(source).stem for index, source in enumerate(sources))
    return keywords, dict(zip(study.models, names, strict=True))


def _renamed(study: Findings, names: Mapping[str, str]) -> dict[str, Any]:
    """What is given for single models, under the names of their files."""

    def by_model(value: Any) -> Any:
        return {names[model]: each for model, each in value.items()} if isinstance(value, Mapping) else value

    bounds = {kind: {x: by_model(each) for x, each in getattr(study, kind).items()} for kind in ("limits", "floors")}
    return bounds | {"rate_samples_s": by_model(study.rate_samples_s)}


def _axis_text(axis: Sequence[Any] | Range) -> str:
    if isinstance(axis, Range):
        return ":".join([repr(axis.low), repr(axis.high), *str(axis).split(":")[2:]])
    if len(axis) >= _LEAST_IN_A_RANGE and all(type(value) is int for value in axis):
        step, *others = np.unique(np.diff(axis))
        if step > 0 and not others:
            return f"{axis[0]}:{axis[-1]}:{step}"
    return ",".join("none" if value is None else str(value) for value in axis)
