"""Settings that hold for some of a sweep's models, or for some of its base chips."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from workbench.core.errors import InputError
from workbench.core.layer_bits import WIDTHS
from workbench.core.options import check_choice

if TYPE_CHECKING:
    from workbench.hardware import Hardware

Chips = Mapping[str, "Hardware"]  # the base chips, by their names in the sweep


def by_model(what: str, entries: Iterable[tuple[Any, float]], models: Sequence[str]) -> float | dict[str, float]:
    """From pairs of a model, or None for all, and a number. A model's own number takes the place of one for all."""
    given: dict[str | None, float] = {}
    for model, value in entries:
        name = None if model is None else _model_named(what, model, models)
        if given.setdefault(name, value) != value:
            raise InputError(f"The {what} is given twice, as {given[name]:g} and as {value:g}.")
    if list(given) == [None]:
        return given[None]
    return {name: given[name if name in given else None] for name in models if name in given or None in given}


def by_chip(what: str, given: Mapping[Any, Any], chips: Chips) -> list[dict[str, Any]]:
    """The entries for each chip. Those under a chip's name or kind, nested or as `CHIP:NAME`, are its alone.

    Any other goes to the chips that have such a field, or to all if none has.
    """
    chosen: dict[str, dict[str, Any]] = {name: {} for name in chips}
    own: dict[str, dict[str, Any]] = {name: {} for name in chips}
    for key, value in given.items():
        scope, _, rest = (part.strip() for part in str(key).partition(":"))
        named = [name for name, chip in chips.items() if scope.lower() in (name.lower(), chip.kind)]
        if named and (rest or isinstance(value, Mapping)):
            for name in named:
                for inner, values in ({rest: value} if rest else value).items():
                    if inner in own[name]:
                        raise InputError(f"{what} gives {inner} twice for {name}.")
                    own[name][inner] = chosen[name][inner] = values
            continue
        takers = [name for name, chip in chips.items() if key in chip._knobs()]
        meant_a_chip = (rest in _knob_names(chips) and rest not in WIDTHS) or isinstance(value, Mapping)
        if meant_a_chip and not takers:
            check_choice(f"field or base chip in {what},", scope, chips)
        for name in takers or chips:
            chosen[name].setdefault(key, value)
    return list(chosen.values())


def numbered(names: Iterable[str]) -> list[str]:
    """Equal names told apart, as for two files called model.onnx."""
    unique: list[str] = []
    for name in names:
        candidates = (name if copy == 1 else f"{name} ({copy})" for copy in range(1, len(unique) + 2))
        unique.append(next(each for each in candidates if each not in unique))
    return unique


def _knob_names(chips: Chips) -> set[str]:
    return {name for chip in chips.values() for name in chip._knobs()}


def _model_named(what: str, model: Any, models: Sequence[str]) -> str:
    """By its name in any letter case, by its file, or as the model itself."""
    given = str(getattr(model, "name", model)).strip()
    for spelling in given.lower(), PurePath(given).stem.lower():
        if given not in models and len(found := [name for name in models if name.lower() == spelling]) == 1:
            return found[0]
    check_choice(f"model in the {what},", given, models)
    return given
