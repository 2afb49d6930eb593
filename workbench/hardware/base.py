"""What every kind of hardware description shares: fields with a unit and a range, checking, changing and saving."""

from __future__ import annotations

import functools
import json
import os
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from workbench.core import display, units
from workbench.core.errors import InputError, UnsupportedError
from workbench.core.options import suggestion
from workbench.storage import documents
from workbench.storage.files import save_as, user_path
from workbench.storage.keys import as_number, shown

FORMAT_VERSION = 2
# What another kind of hardware calls the same thing, where the spelling would not lead there.
_COUNTERPARTS = {
    "device_count": ("devices_per_node", "core_count"),
    "core_count": ("devices_per_node",),
    "weight_bits": ("precision",),
    "activation_bits": ("precision",),
    "precision": ("weight_bits",),
    "clock_mhz": ("clock_period_ns",),
}
_NOTHING = ("none", "null", "~", "")
_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


@dataclass(frozen=True)
class Knob:
    """One field that a user may set, as widgets, sweeps and the reference page need it."""

    name: str
    type: type  # int, float, bool or str
    unit: str
    description: str
    group: str
    minimum: float | None = None
    maximum: float | None = None
    choices: tuple[Any, ...] | None = None  # for text and switches
    steps: tuple[Any, ...] = ()  # values worth a place on a slider; the range allows more
    main: bool = False
    optional: bool = False  # None is a value, and the description says what it means

    def allowed(self) -> str:
        if self.choices:
            return "one of " + ", ".join(str(choice).lower() for choice in (*self.choices, *[None] * self.optional))
        number = "a whole number" if self.type is int else "a number"
        unit = f" ({self.unit})" if self.unit else ""
        return f"{number} from {self.minimum:,.15g} to {self.maximum:,.15g}{unit}"

    def read(self, given: Any) -> Any:
        """The value that `given`, which may be text, stands for."""
        text = shown(given) if isinstance(given, list | dict) else str(given).strip().lower()
        if self.optional and text in _NOTHING:
            return None
        if self.type is bool and text.removesuffix(".0") in _BOOLEANS:
            return _BOOLEANS[text.removesuffix(".0")]
        if self.choices and text in self.choices:
            return text
        if self.minimum is not None and self.maximum is not None:
            number = as_number(text)
            if self.minimum <= number <= self.maximum and (self.type is float or number.is_integer()):
                return self.type(number)
        hint = suggestion(text, self.choices or ()) if self.type is str else ""
        if "fraction" in self.unit:
            hint = " Write 5% as 0.05."
        if self.type in (int, float) and "," in text and isinstance(given, str):
            hint = " Write it without a comma, and with a point for decimals."
        value = given if isinstance(given, str) and len(given) < 40 and given.strip() else shown(given)
        raise InputError(f"{self.name} must be {self.allowed()}, not {value}.{hint}")


def knob(
    default: Any,
    description: str,
    group: str,
    unit: str = "",
    within: tuple[float, float] | None = None,
    steps: Sequence[Any] = (),
    main: bool = False,
    choices: Sequence[str] | None = None,
) -> Any:
    """Declare a field. A number needs `within`, its range with both ends included, and a `str` its `choices`."""
    low, high = within or (None, None)
    extra: dict[str, Any] = {
        "group": group,
        "unit": unit,
        "minimum": low,
        "maximum": high,
        "steps": list(steps),
        "main": main,
        "choices": choices and list(choices),
    }
    return Field(default, description=description, json_schema_extra=extra)


def square(name: str, group: str, largest: int, steps: tuple[int, ...]) -> Knob:
    """A shorthand such as `array_size`, which is no field, and sets `array_rows` and `array_columns`."""
    text = "Sets `{}` and `{}` together.".format(*_sides(name))
    return Knob(name, int, "rows and columns", text, group, 1, largest, steps=steps, main=True)


def _sides(shorthand: str) -> list[str]:
    return [shorthand.removesuffix("size") + side for side in ("rows", "columns")]


def doublings(first: int, last: int) -> list[int]:
    return [first << shift for shift in range((last // first).bit_length())]


@functools.cache
def knobs_of(description: type[Hardware]) -> dict[str, Knob]:
    knobs = {shorthand.name: shorthand for shorthand in description._SHORTHANDS}
    for name, field in description.model_fields.items():
        if not isinstance(field.json_schema_extra, dict):
            continue
        extra: dict[str, Any] = dict(field.json_schema_extra)
        members = typing.get_args(field.annotation) or (field.annotation,)
        if typing.get_origin(field.annotation) is Literal:
            value_type, extra["choices"] = str, members
        else:
            value_type = members[0]
            extra["choices"] = (False, True) if value_type is bool else extra["choices"] and tuple(extra["choices"])
        extra["steps"] = tuple(extra["steps"])
        knobs[name] = Knob(
            name, value_type, description=field.description or "", optional=type(None) in members, **extra
        )
    return knobs


@dataclass(frozen=True)
class Roofline:
    """A whole machine's peak rates: of operations, two to a multiply-add, and of bytes from its main memory."""

    peak_flops_s: float
    memory_bytes_s: float


class Hardware(BaseModel):
    """The description of a chip or a cluster. Get one from `load_hardware`; it never changes.

    Each of its fields is an attribute too, as in `chip.core_count`.

    Attributes:
        kind: `crossbar`, `systolic` or `cluster`.
        name: what results call it.
        description: what it stands for, in words.
    """

    # A kind subclasses this, and declares its fields with `knob`.
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    kind: str
    name: str = "custom"
    description: str = ""

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**self._completed(self._read(fields, {})))
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}.".removeprefix(": ")) from None

    @classmethod
    def knobs(cls) -> tuple[Knob, ...]:
        """The fields that a user may set, with shorthands such as `crossbar_size`. Each is an attribute too."""
        return tuple(knobs_of(cls).values())

    @property
    def has_area(self) -> bool:
        """Whether results on this hardware have an `area_mm2`."""
        return False

    def caveats(self) -> list[str]:
        """Where this design lies outside the measured chips or a component's table, so its figures are less sure."""
        return []

    def _spreads(self) -> dict[str, tuple[float, float]]:
        """For each component whose error is known, the factor of its energy and that of its area."""
        return {}

    def _check(self) -> None:
        """Raise an InfeasibleError if no such hardware could be built, and warn where its figures are doubtful."""

    def roofline(self) -> Roofline:
        """The limits on arithmetic and on memory traffic."""
        raise UnsupportedError(f"{self.name} states no peak rates.")

    def settings(self) -> dict[str, Any]:
        """The value of each knob that is a field."""
        return {name: getattr(self, name) for name in knobs_of(type(self)) if name in type(self).model_fields}

    def replace(self, /, **fields: Any) -> Self:
        """A copy with some fields changed, and with whatever depends on them brought into line."""
        changes = self._read(fields, vars(self))
        if changes.get("kind", self.kind) != self.kind:
            raise InputError(f"{self.name} is {self.kind} hardware, and cannot become {changes['kind']}.")
        return self._changed(changes) if changes else self

    def to_dict(self) -> dict[str, Any]:
        """Plain data from which `load_hardware` makes an equal description: what `save` writes."""
        return {"format_version": FORMAT_VERSION} | self.model_dump(mode="json", exclude=self._implied())

    def to_yaml(self) -> str:
        """The text that `save` writes."""
        text = yaml.dump(self.to_dict(), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)
        return self._if_readable(text, documents.MAX_YAML_BYTES)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the description as YAML, or as JSON if the name ends that way."""
        if user_path(path).suffix.lower() == ".json":
            text = self._if_readable(json.dumps(self.to_dict(), indent=2) + "\n", documents.MAX_JSON_BYTES)
        else:
            text = self.to_yaml()
        save_as(path, text.encode())

    def _if_readable(self, text: str, limit_bytes: int) -> str:
        if len(text.encode()) > limit_bytes:
            raise InputError(
                f"{self.name} would be saved as more than {units.size_text(limit_bytes)}, and could not be "
                "opened again. Describe a large mesh by the network_* fields, not by a table."
            )
        return text

    def __repr_args__(self) -> Any:
        return [
            ("name", self.name),
            *((each.name, getattr(self, each.name)) for each in self._used_knobs() if each.main),
        ]

    def _repr_html_(self) -> str:
        values = [(each, getattr(self, each.name)) for each in self._used_knobs()]
        rows = [(each.name, value, each.unit) for each, value in values if value is not None]
        main = {each.name: value for each, value in values if each.main}
        fields = display.folded("All fields", display.table_html((), rows))
        return display.card_html(f"{self.name} ({self.kind})", self.description, main, fields)

    def _used_knobs(self) -> list[Knob]:
        return [each for each in self.knobs() if each.name not in self._unused_knobs()]

    @classmethod
    def _overwrites(cls, changed: str, stated: str) -> bool:
        """Whether a change of one knob can undo what was stated for another."""
        ours = cls._set_by(changed)
        return bool((ours | cls._reset_by(ours)) & cls._set_by(stated))

    # What a kind may override.

    _SHORTHANDS: ClassVar[tuple[Knob, ...]] = ()  # from `square`

    @classmethod
    def _set_by(cls, name: str) -> set[str]:
        """The fields that a knob sets outright. Two knobs that share one cannot be chosen apart."""
        shorthands = {each.name: each.minimum for each in cls._SHORTHANDS}
        return set(cls._expanded({name: shorthands[name]})) if name in shorthands else {name}

    @classmethod
    def _from_foreign(cls, document: Mapping[str, Any], path: Path) -> Self | None:
        """The description in another tool's file, or None if the file is not of a format that this kind reads."""
        return None

    @classmethod
    def _expanded(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """With each shorthand replaced by the two sides that it sets, unless one of them is given and disagrees."""
        for name in (each.name for each in cls._SHORTHANDS if each.name in fields):
            size = fields.pop(name)
            for side in _sides(name):
                if fields.setdefault(side, size) != size:
                    raise InputError(f"{name} is {size}, but {side} is {fields[side]}. Give one or the other.")
        return fields

    @classmethod
    def _reset_by(cls, fields: set[str]) -> set[str]:
        """The fields that a change of these derives anew, even if a user has set them."""
        return set()

    @classmethod
    def _completed(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """The given fields, checked against each other, with those that follow from them."""
        return fields

    def _unused_knobs(self) -> tuple[str, ...]:
        """Those that have no effect, by the choice made in another."""
        return ()

    def _implied(self) -> set[str]:
        """The fields that a saved file leaves out."""
        return set()

    def _changed(self, changes: dict[str, Any]) -> Self:
        return type(self)(**(dict(self) | changes))

    @classmethod
    def _knobs_with(cls, fields: Mapping[str, Any]) -> dict[str, Knob]:
        """The knobs of a description with these fields, which may add to their choices."""
        return knobs_of(cls)

    def _knobs(self) -> dict[str, Knob]:
        return self._knobs_with(vars(self))

    @classmethod
    def _read(cls, fields: Mapping[str, Any], present: Mapping[str, Any]) -> dict[str, Any]:
        knobs, declared = cls._knobs_with({**present, **fields}), cls.model_fields
        values = {}
        for name, value in fields.items():
            if name in knobs:
                values[name] = None if value is None and knobs[name].optional else knobs[name].read(value)
            elif name in declared:
                value = value.tolist() if hasattr(value, "tolist") else value  # such as a table from NumPy
                if not isinstance(value, str | Real | Sequence | Mapping | BaseModel | None):
                    raise InputError(f"{name} cannot be a {type(value).__name__}.")
                is_nothing = value is None or (isinstance(value, str) and value.strip().lower() in _NOTHING)
                values[name] = declared[name].default if is_nothing and not declared[name].default else value
            else:
                hint = next((f" Did you mean {x!r}?" for x in _COUNTERPARTS.get(name, ()) if x in knobs), "")
                hint = hint or suggestion(name, [*knobs, *declared]) or " The hardware reference lists the fields."
                raise InputError(f"Unknown field {name!r} for {declared['kind'].default} hardware.{hint}")
        return cls._expanded(values)


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    """Writes a row of numbers on one line, and everything else as a block."""

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=not isinstance(data[0], list | dict))


_Dumper.add_representer(list, _Dumper.represent_list)
