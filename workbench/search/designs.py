"""What the names of a space mean: hardware fields, the models' sizes, the widths of layers and the mapping."""

from __future__ import annotations

import hashlib
import itertools
import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from workbench.core.errors import InputError
from workbench.core.layer_bits import checked_width, matches
from workbench.core.options import MAPPINGS, check_choice, check_count
from workbench.search import sizes
from workbench.search.space import Point, Space

if TYPE_CHECKING:
    from workbench.hardware import Hardware

NOT_HARDWARE = ("batch", "mapping")
Loaded = TypeVar("Loaded")


def convert(chip: Hardware, name: str, value: Any, dimensions: Collection[str] = ()) -> Any:
    """One value of a space, which may be text, checked and in the type of its field."""
    if name == "mapping":
        value = str(value).strip().lower()
        check_choice("mapping", value, MAPPINGS)
        return value
    if name == "batch":
        value = int(value) if isinstance(value, str) and value.strip().isdecimal() else value
        check_count("batch", value, 1)
        return value
    check_name(chip, name, dimensions)
    if is_width(name):
        return checked_width(name.rpartition(":")[2].strip(), value)
    knobs = chip._knobs()
    return knobs[name].read(value) if name in knobs else sizes.checked(name, value)


def check_name(chip: Hardware, name: str, dimensions: Collection[str]) -> None:
    if not is_width(name) and name not in (knobs := chip._knobs()):
        what = f"field of {chip.kind} hardware{' or dimension' * bool(dimensions)}"
        check_choice(what, name, [*dimensions, *knobs, *NOT_HARDWARE])


def is_width(name: object) -> bool:
    """Such as `layer1*:weight_bits`. A dimension that TensorFlow named may have a colon too, but before a number."""
    _, colon, field = str(name).rpartition(":")
    return bool(colon) and field.strip().isidentifier()


def widths_at(point: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in point.items() if is_width(name)}


def overridden_widths(fixed: Sequence[str], moved: Sequence[str], layers: Collection[str]) -> Iterator[str]:
    """A sentence for each width that changes nothing, since later ones of the space set it for all of its layers."""

    def settings(name: str) -> set[tuple[str, str]]:
        glob, _, field = (part.strip() for part in name.rpartition(":"))
        return {(layer, field) for layer in layers if matches(glob, layer)}

    sets = {name: settings(name) for name in (*fixed, *moved)}
    for index, name in enumerate([*fixed, *moved], 1 - len(fixed)):
        later = [other for other in moved[max(index, 0) :] if sets[other] & sets[name]]
        if later and sets[name] <= set().union(*(sets[other] for other in later)):
            yield (
                f"{name.lstrip('/')} changes nothing: the later width wins, and {' and '.join(later)} sets all of its "
                f"layers. Put it in the space after {later[-1]}, with one value if it is fixed."
            )


def conflicts(chip: Hardware, fixed: Collection[str], varied: Collection[str]) -> dict[str, str]:
    """The fixed names that a space would override, each with the varied name that does so."""
    return {name: other for name in fixed for other in varied if chip._overwrites(other, name)}


def check_not_varied(chip: Hardware, fixed: Collection[str], varied: Collection[str]) -> None:
    for name, other in conflicts(chip, fixed, varied).items():
        how = "" if other == name else f": varying {other} changes it"
        raise InputError(f"{name} is both fixed and varied{how}. Leave one of them out.")


def check_independent(chip: Hardware, varied: Collection[str]) -> None:
    for first, second in itertools.combinations(varied, 2):
        if shared := chip._set_by(first) & chip._set_by(second):
            raise InputError(f"{first} and {second} both set {min(shared)}, so only one of them can vary.")


def chip_at(chip: Hardware, point: Point) -> Hardware:
    knobs = chip._knobs()
    return chip.replace(**{name: value for name, value in point.items() if name in knobs})


def dims_at(chip: Hardware, point: Mapping[str, Any]) -> dict[str, Any]:
    """What a point, or a space, says of the models' dimensions."""
    others = {*chip._knobs(), *NOT_HARDWARE, "hardware"}
    return {name: value for name, value in point.items() if name not in others and not is_width(name)}


def loaded_for(chip: Hardware, space: Any, load: Callable[[dict[str, int]], Loaded]) -> Loaded:
    """`load` with no more dimensions. If a file has no size for one that varies, it gets the largest of `space`."""
    try:
        return load({})
    except InputError as error:
        named = dims_at(chip, space) if isinstance(space, Mapping) else {}
        if not (needed := {name: values for name, values in named.items() if repr(name) in str(error)}):
            raise
        axes = Space.checked(needed, sizes.checked)
        return load(axes.point(axes.nth((axes.size or 1) - 1)))


def fields_of(chip: Hardware, without: Collection[str] = ()) -> dict[str, Any]:
    """The fields that are set. Figures left to the component models would only be empty columns."""
    return {name: value for name, value in chip.settings().items() if value is not None and name not in without}


def added_since(stored: Collection[str], chip: Hardware) -> list[str]:
    """The fields that a later release added. At their defaults they leave the chip as it was."""
    fields = type(chip).model_fields
    return [name for name, value in fields_of(chip).items() if name not in stored and value == fields[name].default]


def digest(chip: Hardware, without: Collection[str] = ()) -> str:
    """Covers what `fields_of` does not: tables, and which fields follow others."""
    document = {key: value for key, value in chip.to_dict().items() if key not in ("name", "description", *without)}
    document["format_version"] = 1  # as in the first digests: a newer file format does not make it another chip
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()
