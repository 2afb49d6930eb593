"""The space that a sweep searches: for each name, a list of choices or a range."""

from __future__ import annotations

import contextlib
import math
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from decimal import Decimal
from functools import cached_property
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

from workbench.core.errors import InputError, WorkbenchWarning
from workbench.core.options import check_switch
from workbench.storage.keys import as_number, shown

# Limit: Listed values of one name in a space.
# Refused: Use a larger step, or give only the ends. The space as a whole may be any size.
MAX_CHOICES = 100_000
_MOST_EXACT = 2**53  # samplers work in floats
_PADDED_GROUP = re.compile(r"\d\s*,\s*0\d")
_GROUPED = re.compile(r"(?<![\d.])\d{1,3}(?:,\d{3})+(?![\d.])")

Point = dict[str, Any]
Place = tuple[float, ...]  # a point in the sampler's coordinates, one for each axis


@dataclass(frozen=True)
class Range:
    """The values to try for one name of a space.

    Attributes:
        low, high: the ends, both included.
        step: the distance between values. Without one, they are all whole numbers for a field that counts, and all real
            numbers otherwise.
        log: sample each decade alike. A `step` is then a factor: `Range(32, 512, 2, log=True)` is the powers of two.
    """

    low: float
    high: float
    step: float | None = None
    log: bool = False

    def __post_init__(self) -> None:
        numbers = (self.low, self.high) if self.step is None else (self.low, self.high, self.step)
        if not all(isinstance(number, Real) and abs(number) <= _MOST_EXACT for number in numbers):
            raise InputError(
                f"The ends and the step of a range must be finite numbers up to 2**53, not {shown(numbers)}."
            )
        check_switch("log", self.log)
        if self.low > self.high:
            raise InputError(f"A range goes from low to high, not from {self.low:g} to {self.high:g}.")
        if self.log and self.low <= 0:
            raise InputError(f"A log range must start above 0, not at {self.low:g}.")
        if self.step is not None and self.step <= self.log:
            raise InputError(f"The step of this range must be above {int(self.log)}, not {self.step:g}.")

    def __str__(self) -> str:
        numbers = [f"{number:.15g}" for number in (self.low, self.high, self.step) if number is not None]
        return ":".join(numbers + ["log"] * self.log)


def parse_values(text: str) -> list[str] | Range:
    """Read `A,B,C` or `LOW:HIGH[:STEP][:log]`. Choices stay text until the field gives them a type."""
    if _PADDED_GROUP.search(text) or (":" in text and _GROUPED.search(text)):
        raise InputError(
            f"A comma in {shown(text)} looks like a thousands separator, but commas separate choices. "
            "Write numbers as 131072 or 0.05."
        )
    if ":" not in text:
        return [choice.strip() for choice in text.split(",") if choice.strip()]
    parts = [part.strip().lower() for part in text.split(":")]
    log = parts[-1] == "log"
    try:
        low, high, *step = (float(part) for part in (parts[:-1] if log else parts))
        (only_step,) = step or [None]  # type: ignore[list-item]
    except ValueError:
        raise InputError(f"{text!r} is not a range: write LOW:HIGH, LOW:HIGH:STEP or LOW:HIGH:log.") from None
    return Range(low, high, only_step, log)


@dataclass(frozen=True)
class Choices:
    """An axis of listed values. The coordinate is the index; numbers are sorted, so that neighbours are alike."""

    values: tuple[Any, ...]

    @property
    def size(self) -> int:
        return len(self.values)

    @cached_property
    def ordered(self) -> bool:
        return _all_numbers(self.values)

    @cached_property
    def _index(self) -> dict[Any, int]:
        return {value: index for index, value in enumerate(self.values)}

    def value(self, coordinate: float) -> Any:
        return self.values[int(coordinate)]

    def coordinate(self, value: Any) -> float:
        return self._index[value]

    def holds(self, value: Any) -> bool:
        return value in self._index

    def nth(self, index: int) -> float:
        return index

    def draw(self, rng: np.random.Generator) -> float:
        return int(rng.integers(self.size))

    def step(self, coordinate: float, rng: np.random.Generator) -> float:
        if not self.ordered:
            return self.draw(rng)
        return min(max(coordinate + (1 if rng.random() < 0.5 else -1), 0), self.size - 1)


@dataclass(frozen=True)
class Interval:
    """An axis of all whole or all real numbers between two ends. The coordinate is the value."""

    low: float
    high: float
    log: bool
    whole: bool

    @property
    def size(self) -> int | None:
        return int(self.high - self.low) + 1 if self.whole else None

    def value(self, coordinate: float) -> Any:
        return int(coordinate) if self.whole else float(coordinate)

    def coordinate(self, value: Any) -> float:
        return value

    def holds(self, value: Any) -> bool:
        return self.low <= as_number(value) <= self.high

    def nth(self, index: int) -> float:
        return self.low + index

    def draw(self, rng: np.random.Generator) -> float:
        # Whole numbers are rounded, so the ends need half a unit more to be as likely as the rest.
        low, high = self.low - self.whole / 2, self.high + self.whole / 2
        return self._clip(math.exp(rng.uniform(math.log(low), math.log(high))) if self.log else rng.uniform(low, high))

    def step(self, coordinate: float, rng: np.random.Generator) -> float:
        span = coordinate * math.log(self.high / self.low) if self.log else self.high - self.low
        return self._clip(coordinate + rng.normal() * max(span / 30, self.whole))

    def _clip(self, value: float) -> float:
        return self.value(min(max(round(value) if self.whole else value, self.low), self.high))


class Space:
    def __init__(self, axes: Mapping[str, Choices | Interval]) -> None:
        self.axes = dict(axes)
        sizes = [axis.size or 0 for axis in self.axes.values()]
        self.size: int | None = math.prod(sizes) or None  # None with a range of real numbers

    @classmethod
    def checked(cls, values: Mapping[str, Any], convert: Callable[[str, Any], Any]) -> Space:
        """From what a user gives. `convert` checks one value of one name, and returns it in the field's type."""
        if not isinstance(values, Mapping) or not values:
            raise InputError("A sweep needs a space that maps at least one name to values: {'core_count': [64, 128]}.")
        return cls({name: _axis(name, given, convert) for name, given in values.items()})

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Space:
        return cls({name: Choices(tuple(v)) if isinstance(v, list) else Interval(**v) for name, v in stored.items()})

    def to_json(self) -> dict[str, Any]:
        return {name: list(a.values) if isinstance(a, Choices) else asdict(a) for name, a in self.axes.items()}

    def point(self, place: Place) -> Point:
        return {name: axis.value(at) for (name, axis), at in zip(self.axes.items(), place, strict=True)}

    def place(self, point: Point) -> Place:
        return tuple(axis.coordinate(point[name]) for name, axis in self.axes.items())

    def holds(self, point: Point) -> bool:
        return point.keys() == self.axes.keys() and all(axis.holds(point[name]) for name, axis in self.axes.items())

    def nth(self, index: int) -> Place:
        """The places of a finite space in order, the last axis changing fastest."""
        place = []
        for axis in reversed(self.axes.values()):
            index, rest = divmod(index, axis.size or 1)
            place.append(axis.nth(rest))
        return tuple(reversed(place))

    def draw(self, rng: np.random.Generator) -> Place:
        return tuple(axis.draw(rng) for axis in self.axes.values())

    def step(self, place: Place, rng: np.random.Generator) -> Place:
        """A neighbour along one axis."""
        which = int(rng.integers(len(place)))
        return (*place[:which], list(self.axes.values())[which].step(place[which], rng), *place[which + 1 :])


def _axis(name: str, given: Any, convert: Callable[[str, Any], Any]) -> Choices | Interval:
    if isinstance(given, str):
        given = _parsed(name, given, convert)
    if isinstance(given, Range):
        low, high = convert(name, _plain(given.low)), convert(name, _plain(given.high))
        if not _all_numbers([low, high]):
            raise InputError(f"{name} is not a number, so it takes choices and not a range.")
        if given.step is None and low < high:
            return Interval(low, high, given.log, whole=isinstance(low, int))
        given = _steps(given, whole=isinstance(low, int))
    if isinstance(given, Mapping | bytes):
        kind = type(given).__name__
        raise InputError(f"The values of {name} must be a list, a Range or text such as '32:256:16', not {kind}.")
    listed = list(islice(given, MAX_CHOICES + 1)) if isinstance(given, Iterable) else [given]
    if len(listed) > MAX_CHOICES:
        raise InputError(
            f"{name} has over {MAX_CHOICES:,} choices. Use a larger step, or give only the ends: LOW:HIGH."
        )
    values = list(dict.fromkeys(convert(name, _plain(value)) for value in listed))
    if not values:
        raise InputError(f"{name} has no values to choose from.")
    if _all_numbers(values):
        values.sort()
    elif isinstance(given, set | frozenset):
        values.sort(key=str)
    return Choices(tuple(values))


def _parsed(name: str, text: str, convert: Callable[[str, Any], Any]) -> list[str] | Range:
    try:
        values = parse_values(text)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    # 262,144 has no zero to give it away. A power of two that the field could take is hardly chance.
    for grouped in _GROUPED.findall(text):
        if len(grouped) < 20 and (number := int(grouped.replace(",", ""))).bit_count() == 1:
            with contextlib.suppress(InputError):
                convert(name, number)
                message = f"{name} takes {grouped} as several choices. For one, write {number}, with no separator."
                warnings.warn(message, WorkbenchWarning, stacklevel=2)
    return values


def _steps(span: Range, whole: bool) -> Iterable[float]:
    # In decimal, so that 0.1:0.3:0.1 ends on 0.3 exactly.
    value, high, step = (Decimal(repr(float(number))) for number in (span.low, span.high, span.step or 2))
    while value <= high:
        yield round(value) if whole and span.log else float(value)
        value = value * step if span.log else value + step


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _all_numbers(values: Sequence[Any]) -> bool:
    return all(isinstance(value, Real) and not isinstance(value, bool) for value in values)
