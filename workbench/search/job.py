"""One trial: from a point of the space to a row for each model."""

from __future__ import annotations

import errno
import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from workbench import evaluation
from workbench.core import layer_bits
from workbench.core.display import not_warning_of
from workbench.core.errors import WorkbenchError
from workbench.core.options import Options
from workbench.core.result import Result
from workbench.search.asking.rules import Rules
from workbench.search.designs import chip_at, dims_at, widths_at
from workbench.search.goals import ACCURACY_COLUMNS, BROKEN, MEASURED, Goals, Row
from workbench.search.samplers.base import Foresight
from workbench.search.sizes import dimensions_of, resized
from workbench.search.space import Point

if TYPE_CHECKING:
    from workbench.hardware import Hardware
    from workbench.model import Model

Parts = dict[str, list[float]]  # for each component, a figure of its energy and one of its area


@dataclass(frozen=True)
class Outcome:
    point: Point
    fields: dict[str, Any]  # the tied values, and the hardware fields that differ from the base chip's
    rows: list[Row]  # the result columns and derived columns of each model, without the nulls
    shortfall: float | None = None  # of the model that is furthest from fitting
    # What it takes to price the design again. Earlier formats did not store it.
    parts: list[Parts] | None = None  # for each model, a sample's pJ and the mm²
    spreads: Parts = field(default_factory=dict)  # the factors of their known error
    terms: list[Row] = field(default_factory=list)  # for each model, the fields and sizes that derived columns read


@dataclass(frozen=True)
class Load:
    """A model, with what a sweep asks of it alone."""

    model: Model
    rate_samples_s: float | None
    globs: Collection[str]  # those of the sweep's that match one of its layers


@dataclass(frozen=True)
class Job:
    """All that a worker needs, since it may share no disk with the driver."""

    loads: tuple[Load, ...]
    bases: Mapping[str, Rules]
    options: Options
    goals: Goals
    evaluate: Callable[[Model, Hardware, Options], Result]
    cost_model_version: int

    @property
    def models(self) -> list[Model]:
        return [load.model for load in self.loads]

    @property
    def chips(self) -> dict[str, Hardware]:
        return {name: rules.chip for name, rules in self.bases.items()}

    def __call__(self, point: Point) -> Outcome:
        if self.cost_model_version != evaluation.COST_MODEL_VERSION:
            raise WorkbenchError("A worker has another version of the cost models than the driver.")
        try:
            values, chip = self._design(point)
        except WorkbenchError as error:
            return self.failed(point, str(error))
        return self._outcome(point, values, chip, [self._result(load, values, chip) for load in self.loads])

    def failed(self, point: Point, reason: str) -> Outcome:
        try:
            values, chip = self._design(point)
        except WorkbenchError:
            values, chip = point, self.bases[self._base(point)].chip
        return self._outcome(point, values, chip, [Result({"status": "error", "reason": reason})] * len(self.loads))

    def foresee(self, point: Point) -> Foresight:
        """From the area, the fields and the derived columns that need no more."""
        from workbench.hardware.pricing.area import area_mm2

        goals = self.goals
        try:
            values, chip = self._design(point)
            known = {"area_mm2": area_mm2(chip)} if "area_mm2" in goals.measured else {}
            rows = [known | goals.derive(known | self._terms(load, values, chip)) for load in self.loads]
        except WorkbenchError:
            return Foresight([None] * len(goals.objectives), BROKEN)
        rows = [_without_nulls({name: row.get(name) for name in self._foreseeable}) for row in rows]
        means = {name: goals.mean(name, rows) for name in goals.objectives if all(name in row for row in rows)}
        scores = [goals.score(name, means[name]) if name in means else None for name in goals.objectives]
        return Foresight(scores, goals.excess(rows))

    def warm_up(self) -> None:
        """Import and compile what trials need, so that a time limit does not count it."""
        mode = "latency" if self.options.mode == "generation" else self.options.mode
        job = replace(self, options=replace(self.options, mode=mode, data=None))
        for chip in self.chips.values():
            job._result(Load(evaluation.as_model("lenet"), None, ()), {}, chip)

    def options_for(self, load: Load, values: Point) -> Options:
        widths = layer_bits.checked({**(self.options.layer_bits or {}), **widths_at(values)})
        return replace(
            self.options,
            mapping=values.get("mapping", self.options.mapping),
            rate_samples_s=load.rate_samples_s,
            layer_bits={glob: bits for glob, bits in widths.items() if glob.lstrip("/") in load.globs} or None,
        )

    def _base(self, point: Point) -> str:
        return point.get("hardware") or next(iter(self.bases))

    def _design(self, point: Point) -> tuple[Point, Hardware]:
        rules = self.bases[self._base(point)]
        values = rules.completed(point)
        return values, chip_at(rules.chip, values)

    def _result(self, load: Load, values: Point, chip: Hardware) -> Result:
        try:
            with not_warning_of(chip.caveats()):  # the driver tells of them once, for all trials
                return self.evaluate(_sized(load, values, chip), chip, self.options_for(load, values))
        except Exception as error:
            # Neither of these is the design's doing, and a row would be kept for ever. Numba wraps a Ctrl-C.
            if _interrupted(error):
                raise KeyboardInterrupt from None
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            reason = str(error) if isinstance(error, WorkbenchError) else f"{type(error).__name__}: {error}"
            return Result({"status": "error", "reason": reason})

    def _outcome(self, point: Point, values: Point, chip: Hardware, results: list[Result]) -> Outcome:
        base = self._base_fields[self._base(point)]
        fields = {name: value for name, value in chip.settings().items() if value != base[name]}
        fields |= {name: value for name, value in values.items() if name not in point}
        shortfalls = [result.shortfall or 1.0 for result in results if result.status == "infeasible"]
        pairs = list(zip(self.loads, results, strict=True))
        terms = [self._terms(load, values, chip) if result.status == "ok" else {} for load, result in pairs]
        outcome = Outcome(point, fields, list(map(self._row, results, terms)), max(shortfalls, default=None))
        if any(result.status != "ok" for result in results):
            return outcome
        spreads = {name: list(factors) for name, factors in chip._spreads().items()}
        return replace(outcome, parts=[_parts(result) for result in results], spreads=spreads, terms=terms)

    def _row(self, result: Result, terms: Row) -> Row:
        row = result.to_dict()
        if result.accuracy:
            row |= {name: getattr(result.accuracy, name) for name in ACCURACY_COLUMNS if name in self.goals.measured}
        return _without_nulls(row | (self.goals.derive(row | terms) if result.status == "ok" else {}))

    def _terms(self, load: Load, values: Point, chip: Hardware) -> Row:
        """A name that this design or model lacks is left out, and so has no value."""
        run = {"hardware": self._base(values), "rate_samples_s": load.rate_samples_s}
        known = run | {"batch": load.model.batch} | values
        knobs, terms = chip._knobs(), {}
        for name in self._term_names:
            if name in known or name in knobs:
                terms[name] = known[name] if name in known else getattr(chip, name)
            elif name in self._dimensions[self.loads.index(load)]:
                terms[name] = self._dimensions[self.loads.index(load)][name]
        return terms

    @functools.cached_property
    def _term_names(self) -> list[str]:
        named = (name for formula in self.goals.derived.values() for name in formula.names)
        return [name for name in dict.fromkeys(named) if name not in MEASURED and name not in self.goals.derived]

    @functools.cached_property
    def _dimensions(self) -> list[dict[str, int]]:
        return [dimensions_of(model) for model in self.models]

    @functools.cached_property
    def _foreseeable(self) -> list[str]:
        names = ["area_mm2"]
        for name, formula in self.goals.derived.items():
            names += [name] * set(formula.names).issubset([*names, *self._term_names])
        return names

    @functools.cached_property
    def _base_fields(self) -> dict[str, dict[str, Any]]:
        return {name: chip.settings() for name, chip in self.chips.items()}


def _sized(load: Load, values: Point, chip: Hardware) -> Model:
    return resized(load.model, values.get("batch"), tuple(dims_at(chip, values).items()))


def _parts(result: Result) -> Parts:
    """They serve as shares of a row's own totals, for which a few digits do."""
    return {name: [float(f"{x or 0:.6g}") for x in figures] for name, figures in result._parts().items()}


def _without_nulls(row: Row) -> Row:
    return {name: value for name, value in row.items() if value is not None and value == value}


def _interrupted(error: BaseException | None) -> bool:
    return error is not None and (
        isinstance(error, KeyboardInterrupt) or _interrupted(error.__cause__ or error.__context__)
    )
