"""A chip as a preset and the changes that make it, where there is such a preset."""

import hashlib
import json
from typing import Any

from workbench.core.errors import InputError
from workbench.hardware import Hardware, load_hardware, preset_names

_MOST_TRIED = 3  # presets, the nearest first


def described(chip: Hardware) -> dict[str, Any]:
    """With a `preset` and its `changes`, or else with what differs from the nearest one."""
    digest = hashlib.sha256(json.dumps(_fields(chip), sort_keys=True).encode()).hexdigest()
    entry = {"name": chip.name, "kind": chip.kind, "digest": digest}
    presets = [preset for preset in map(load_hardware, preset_names()) if preset.kind == chip.kind]
    presets.sort(key=lambda preset: (preset.name != chip.name, len(_differing(preset, chip))))
    for preset in presets[:_MOST_TRIED]:
        if (changes := _changes(preset, chip)) is not None:
            return entry | {"preset": preset.name, "changes": changes}
    fields = _fields(chip)
    shown = {name: fields.get(name) for name in _differing(presets[0], chip)}
    # A network's table has an entry for each pair of cores. One's own components are few, and are what a reader needs.
    shown |= {name: "(a table)" for name, x in shown.items() if isinstance(x, list | dict) and name != "components"}
    return entry | {"preset": None, "nearest_preset": presets[0].name, "differences": shown}


def settings(entry: dict[str, Any]) -> dict[str, Any]:
    """What `--set` must give a described chip's preset. Its name is a column of the result."""
    return entry["changes"] | ({} if entry["name"] == entry["preset"] else {"name": entry["name"]})


def _changes(preset: Hardware, chip: Hardware) -> dict[str, Any] | None:
    """Fields follow one another, as the mesh does the cores, so each choice is made and compared."""
    values = chip.settings()

    def left(names: list[str]) -> list[str] | None:
        try:  # as text, which is how the command gives them
            return _differing(preset.replace(**{name: str(values[name]) for name in names}), chip)
        except InputError:
            return None

    names: list[str] = []
    while (remaining := left(names)) != []:
        # None is a choice that is refused without another field, such as a mesh without its cores.
        more = (name for name in remaining or _differing(preset, chip) if name in values and name not in names)
        if (name := next(more, None)) is None:
            return None
        names.append(name)
    for name in names[::-1]:
        if left(fewer := [other for other in names if other != name]) == []:
            names = fewer
    return {name: values[name] for name in names}


def _differing(one: Hardware, other: Hardware) -> list[str]:
    ours, theirs = (_fields(chip) | chip.settings() for chip in (one, other))
    stated = _fields(one).keys() ^ _fields(other).keys()  # in one, it follows other fields
    return [name for name in theirs | ours if ours.get(name) != theirs.get(name) or name in stated]


def _fields(chip: Hardware) -> dict[str, Any]:
    return {key: value for key, value in chip.to_dict().items() if key not in ("name", "description", "format_version")}
