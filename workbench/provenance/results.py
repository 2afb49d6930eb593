"""The record of one result."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from workbench.core.options import Options
from workbench.hardware import Hardware
from workbench.provenance import hardware
from workbench.provenance.commands import DESIGN_FILE, MODEL_FILE, command, located
from workbench.provenance.models import Noted
from workbench.provenance.record import Provenance, versions
from workbench.storage.files import user_path

_DATA_FILE, _STRATEGY_FILE = "data.npz", "strategy.txt"
_STRATEGIES = ("data", "search")


def of_result(
    model: Noted, chip: Hardware, options: Options, cost_model_version: int, hardware_flags: Mapping[str, Any]
) -> Provenance:
    """`hardware_flags` are the `hardware` and `changes` that a command was given, for a chip that no preset makes."""
    network, design = model.described(), hardware.described(chip)
    given = {field.name: getattr(options, field.name) for field in fields(options)}
    given = {name: value for name, value in given.items() if value is not None and value is not False}
    given = {name: value.item() if hasattr(value, "item") else value for name, value in given.items()}
    first, notes = [], []  # what to do before the command, and why

    if design["preset"]:
        keywords = {"hardware": design["preset"], "changes": hardware.settings(design)}
    elif hardware_flags:
        keywords = {**hardware_flags, "hardware": located(hardware_flags["hardware"], ())}
    else:
        keywords = {"hardware": DESIGN_FILE}
        first.append(f"save the chip as {DESIGN_FILE}")
        notes.append(f"No preset gives this chip. Write it with chip.save({DESIGN_FILE!r}), and keep that file.")
    if network["source"]:
        keywords |= {name: network.get(name) for name in ("weight_inputs", "outputs", "dims", "batch")}
    else:
        first.append(f"save the model as {MODEL_FILE}")
        how = "model.forward" if model.recipe else "model"
        notes.append(
            "The model was made or changed in Python, or its file has changed, so no command can name it. "
            f"Write it with {how}.save({MODEL_FILE!r}), and keep that file. It will have a digest of its own."
        )
    for name, file, how in (
        ("data", _DATA_FILE, f"numpy.savez({_DATA_FILE!r}, **data)"),
        ("strategy", _STRATEGY_FILE, f"strategy.save({_STRATEGY_FILE!r})"),
    ):
        if isinstance(value := given.get(name), str | os.PathLike):
            given[name] = located(os.fspath(value), _STRATEGIES if name == "strategy" else ())
        elif value is not None:
            given[name] = file
            first.append(f"save the {name} as {file}")
            notes.append(f"The {name} was given in Python. Write it with {how}, and keep that file.")
    keywords |= given | {"fidelity": options.fidelity != "estimate" and options.fidelity}
    for name in "data", "strategy":
        if isinstance(getattr(options, name), str | os.PathLike) and (path := user_path(given[name])).is_file():
            with path.open("rb") as content:
                given[f"{name}_digest"] = hashlib.file_digest(content, "sha256").hexdigest()

    line: str | None = command("run", [network["source"] or MODEL_FILE], keywords, first)
    if why := _why_no_command(model, network, options):
        line, notes = None, [why]
    return Provenance(versions(cost_model_version), [network], [design], given, line, notes)


def _why_no_command(model: Noted, network: Mapping[str, Any], options: Options) -> str | None:
    if model.recipe and not model.is_usual_step(options.mode):
        return "No command can name this training step, which was made in Python. Keep the script that made it."
    if not network["source"] and not model.is_onnx:
        return "The model's file has changed or gone since it was read, so no command can name it."
    return None
