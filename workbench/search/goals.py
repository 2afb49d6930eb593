"""What a sweep aims for: objectives, limits, floors and columns of the user's own, and how a trial scores on them."""

from __future__ import annotations

import math
import statistics
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from workbench.core.errors import InputError
from workbench.core.options import check_choice
from workbench.core.result import COLUMNS
from workbench.search.asking.formula import Formula
from workbench.search.asking.scopes import by_model
from workbench.storage.keys import as_number, shown

if TYPE_CHECKING:
    from workbench.hardware import Hardware

Row = dict[str, Any]
Objectives = Iterable[str] | Mapping[str, str]
Bounds = Mapping[str, float | dict[str, float]]  # for each column one number, or one for each of some models

TEXT_COLUMNS = ("model", "hardware", "mode", "fidelity", "status", "reason", "bottleneck")
_MAXIMISED = ("throughput_samples_s", "tops_per_w", "utilization", "snr_db", "tokens_s")
OBJECTIVES = {c: "maximize" if c in _MAXIMISED else "minimize" for c in COLUMNS if c not in TEXT_COLUMNS}
ACCURACY_COLUMNS = ("accuracy", "top1_agreement")  # of the full simulation, which runs if a sweep names one
MEASURED = OBJECTIVES | dict.fromkeys(ACCURACY_COLUMNS, "maximize")
_DIRECTIONS = {"min": "minimize", "max": "maximize", "minimize": "minimize", "maximize": "maximize"}

# Violations rank trials that cannot be on the front: past a limit, then too small, then broken.
TOO_SMALL = 1e3
BROKEN = 1e6


class Bound(NamedTuple):
    column: str
    model: int  # its place among the sweep's
    value: float
    sign: int  # 1 for a limit, and -1 for a floor

    def excess(self, value: Any) -> Any:
        """Above 0 for a value past the bound, as a share of it."""
        return self.sign * (value - self.value) / (abs(self.value) or 1)


@dataclass(frozen=True)
class Goals:
    objectives: Mapping[str, str]  # "minimize" or "maximize" for each, the first objective first
    limits: Bounds
    floors: Bounds
    models: Sequence[str]
    derived: Mapping[str, Formula] = field(default_factory=dict)  # each may use those before it

    @classmethod
    def checked(
        cls, objectives: Objectives, limits: Any, floors: Any, models: Sequence[str], derived: Mapping[str, Formula]
    ) -> Goals:
        usual = MEASURED | dict.fromkeys(derived, "minimize")
        most, least = _bounds("limit", limits, usual, models), _bounds("floor", floors, usual, models)
        goals = cls(_directions(objectives, usual), most, least, models, derived)
        highest = {bound[:2]: bound.value for bound in goals.bounds if bound.sign > 0}
        for name, model, floor, _ in goals.bounds:
            if floor > (limit := highest.get((name, model), math.inf)):
                raise InputError(f"The floor of {name}, {floor:g}, is above its limit, {limit:g}.")
        return goals

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.objectives, *self.limits, *self.floors]))

    @cached_property
    def measured(self) -> tuple[str, ...]:
        """The result columns that the goals and the derived columns need."""
        named = [*self.columns, *(name for formula in self.derived.values() for name in formula.names)]
        return tuple(name for name in dict.fromkeys(named) if name in MEASURED)

    @cached_property
    def bounds(self) -> list[Bound]:
        return [
            Bound(column, index, value, sign)
            for given, sign in ((self.limits, 1), (self.floors, -1))
            for column, each in given.items()
            for index, model in enumerate(self.models)
            if (value := each.get(model) if isinstance(each, dict) else each) is not None
        ]

    @cached_property
    def needed(self) -> list[tuple[str, int]]:
        """The columns, each with a model, without which a trial cannot be on the front."""
        aims = [(name, index) for name in self.objectives for index in range(len(self.models))]
        return list(dict.fromkeys([*aims, *(bound[:2] for bound in self.bounds)]))

    @cached_property
    def signed(self) -> tuple[str, ...]:
        """The columns that can be negative, and so have neither a logarithm nor a geometric mean."""
        names = ["snr_db"]
        for name, formula in self.derived.items():
            names += [name] * formula.can_be_negative(names)
        return tuple(names)

    def derive(self, known: Mapping[str, Any]) -> dict[str, Any]:
        """The derived columns of one row, or of arrays of rows. NaN is no value."""
        values = dict(known)
        for name, formula in self.derived.items():
            values[name] = formula.number(values)
        return {name: values[name] for name in self.derived}

    def values(self, rows: Sequence[Row]) -> list[float] | None:
        """The objectives of one trial over its models, or None unless every model has all that is asked of it."""
        if any(row["status"] != "ok" for row in rows) or any(rows[at].get(name) is None for name, at in self.needed):
            return None
        return [self.mean(name, rows) for name in self.objectives]

    def mean(self, column: str, rows: Sequence[Row]) -> float:
        return mean_over_models([row[column] for row in rows], column in self.signed)

    def violation(self, rows: Sequence[Row], shortfall: float | None = None) -> float:
        """0 for a trial that may be on the front. Otherwise it grows with the distance, to steer the search."""
        if self.values(rows) is None:
            too_small = shortfall is not None and all(row["status"] in ("ok", "infeasible") for row in rows)
            return TOO_SMALL + math.log(min(max(shortfall or 1, 1), 1e30)) if too_small else BROKEN
        return self.excess(rows)

    def excess(self, rows: Sequence[Row]) -> float:
        """The violation of those bounds whose columns the rows have."""
        worst: dict[tuple[str, int], float] = {}
        for bound in self.bounds:
            if (value := rows[bound.model].get(bound.column)) is not None:
                key = bound.column, bound.sign
                worst[key] = max(worst.get(key, 0), bound.excess(value))
        return min(math.log1p(sum(worst.values())), TOO_SMALL - 1)

    def scores(self, values: Sequence[float]) -> list[float]:
        return [self.score(name, value) for name, value in zip(self.objectives, values, strict=True)]

    def score(self, objective: str, value: float) -> float:
        """As the sampler sees it: to be minimised, and in logarithms, as designs differ by decades."""
        score = value if objective in self.signed else math.log(max(value, 1e-30))
        return -score if self.objectives[objective] == "maximize" else score


def usual_objectives(*modes: str | None) -> tuple[str, str, str]:
    """Of speed, energy and area, for results in these modes."""
    if set(modes) == {"generation"}:
        return "tokens_s", "token_energy_pj", "area_mm2"
    return "latency_ms", "energy_pj", "area_mm2"


def default_objectives(chip: Hardware, mode: str | None) -> list[str]:
    return [name for name in usual_objectives(mode) if chip.has_area or name != "area_mm2"]


def signs(directions: Mapping[str, str]) -> list[int]:
    """The factors that make every objective one to minimise."""
    return [-1 if direction == "maximize" else 1 for direction in directions.values()]


def mean_over_models(values: Sequence[float], signed: bool) -> float:
    """The geometric mean, or for a column that can be negative, such as decibels, the plain mean."""
    if min(values) == max(values):
        return float(values[0])
    if signed:
        return statistics.fmean(values)
    return statistics.geometric_mean(values) if min(values) > 0 else 0.0


def _directions(objectives: Objectives, usual: Mapping[str, str]) -> dict[str, str]:
    """From a mapping, or from `NAME` and `NAME:max`. A name alone has its column's usual direction."""
    if isinstance(objectives, Mapping):
        objectives = [f"{name}:{direction}" for name, direction in objectives.items()]
    listed = list(objectives) if isinstance(objectives, Iterable) and not isinstance(objectives, str) else [objectives]
    if not all(isinstance(text, str) for text in listed):
        raise InputError(f"objectives must be a list of columns, or map each to min or max, not {shown(objectives)}.")
    if not listed:
        raise InputError("A sweep needs at least one objective.")
    directions: dict[str, str] = {}
    for text in listed:
        name, colon, word = (part.strip() for part in text.partition(":"))
        _check_column("objective", name, usual)
        if (direction := _DIRECTIONS.get(word.lower()) if colon else usual[name]) is None:
            raise InputError(f"The direction of the objective {name} must be min or max, not {word!r}.")
        if directions.setdefault(name, direction) != direction:
            raise InputError(f"The objective {name} is both minimised and maximised. Leave one of them out.")
    return directions


def _bounds(what: str, given: Any, columns: Collection[str], models: Sequence[str]) -> Bounds:
    """A key is a column or `MODEL:COLUMN`. A model's own bound takes the place of one for all."""
    if given is None or (isinstance(given, list | tuple) and not given):
        return {}
    if not isinstance(given, Mapping):
        raise InputError(f"{what}s must map columns to numbers, as in {{'area_mm2': 80}}, not {shown(given)}.")
    entries: dict[str, list[tuple[Any, float]]] = {}
    for key, values in given.items():
        scope, _, name = (part.strip() for part in str(key).rpartition(":"))
        _check_column(f"{what} column", name, columns)
        for model, value in values.items() if isinstance(values, Mapping) and not scope else [(scope or None, values)]:
            if not math.isfinite(as_number(value)):
                raise InputError(f"The {what} of {name} must be a finite number in the column's unit, not {value!r}.")
            entries.setdefault(name, []).append((model, as_number(value)))
    return {name: by_model(f"{what} of {name}", each, models) for name, each in entries.items()}


def _check_column(what: str, name: str, columns: Collection[str]) -> None:
    try:
        check_choice(what, name, columns)
    except InputError as error:
        raise InputError(f"{error} A field or a formula needs a column of its own: name it in `derived`.") from None
