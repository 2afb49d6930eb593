"""How sure a front is: every design priced again under draws of the component models' known error."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from workbench.search.front import non_dominated
from workbench.search.goals import Goals, signs
from workbench.search.job import Outcome
from workbench.search.space import Point

if TYPE_CHECKING:
    import pandas as pd

DRAWS = 500
# Limit: Draws of `robustness`. Refused: Use fewer. The usual 500 give a share to about 2 points.
MAX_DRAWS = 100_000
# Two designs cannot be told apart if, in every objective, this share of the draws reverses their order,
REVERSED_SHARE = 0.1
SAME_WITHIN = 0.03  # or they are this close, which is about the mapper's own noise.

_ENERGY, _AREA = 0, 1
# The columns that follow a design's energy or its area, each with the power in which it does.
_PRICED = {
    **dict.fromkeys(("energy_pj", "power_mw", "peak_power_mw", "token_energy_pj"), (_ENERGY, 1)),
    "tops_per_w": (_ENERGY, -1),
    "area_mm2": (_AREA, 1),
}
_CHUNK_VALUES = 1 << 20  # designs times draws that are priced at once
_TWIN_DRAWS = 100
_PIVOTS = 24
_QUICK_TRIALS = 2000


class Sureness(NamedTuple):
    """For each of the designs that were priced again."""

    front_share: np.ndarray
    within_limits_share: np.ndarray
    twin: list[int | None]  # for a design of the front, the nearest that cannot be told from it
    chip_share: dict[str, float]  # for each of several base chips, of the draws in which it has a design on the front


class Pricing:
    """What a sweep keeps between two questions about its robustness: the last answer, and breakdowns that it lacked."""

    def __init__(self, goals: Goals) -> None:
        self._goals = goals
        self._completed: dict[int, Outcome] = {}
        self._last: tuple[tuple[int, int, int], pd.DataFrame] | None = None

    def priced(self, outcomes: dict[int, Outcome]) -> dict[int, Outcome]:
        """The trials that have all that the goals ask."""
        return {number: each for number, each in (outcomes | self._completed).items() if self._goals.values(each.rows)}

    def bare(self, outcomes: dict[int, Outcome]) -> dict[int, Point]:
        """Those of them that were stored without breakdowns."""
        return {number: each.point for number, each in self.priced(outcomes).items() if each.parts is None}

    def add(self, outcomes: Mapping[int, Outcome], again: Iterable[tuple[int, Outcome]]) -> int:
        """Take the breakdowns of trials that were evaluated again, but not their rows. Returns how many have none."""
        new = {number: replace(outcomes[number], parts=x.parts or [], spreads=x.spreads) for number, x in again}
        self._completed |= new
        return sum(not outcome.parts for outcome in new.values())

    def is_quick(self, outcomes: dict[int, Outcome]) -> bool:
        priced = self.priced(outcomes).values()
        return 0 < len(priced) <= _QUICK_TRIALS and all(x.spreads and x.parts and all(x.parts) for x in priced)

    def last(self, outcomes: Mapping[int, Outcome]) -> pd.DataFrame | None:
        return self._last[1] if self._last and self._last[0][0] == len(outcomes) else None

    def table(self, outcomes: dict[int, Outcome], front: Sequence[int], draws: int, seed: int) -> pd.DataFrame:
        key = len(outcomes), draws, seed
        if self._last is None or self._last[0] != key:
            self._last = key, robustness(self._goals, outcomes | self._completed, front, draws, seed)
        return self._last[1]


def robustness(
    goals: Goals, outcomes: Mapping[int, Outcome], front: Sequence[int], draws: int, seed: int
) -> pd.DataFrame:
    """A row for each trial. One that lacks a value that the goals need is never on the front, nor within the limits.

    Its attribute `chip_share` is as in `Sureness`.
    """
    import pandas as pd

    trials = sorted(outcomes)
    shares = pd.DataFrame({"front_share": 0.0, "within_limits_share": 0.0}, index=pd.Index(trials, name="trial"))
    shares["on_front"] = shares.index.isin(front)
    shares["twin"] = pd.Series(pd.NA, shares.index, "Int64")
    chips = (outcomes[number].point.get("hardware") for number in trials)
    shares.attrs["chip_share"] = dict.fromkeys(filter(None, chips), 0.0)
    if numbers := [number for number in trials if goals.values(outcomes[number].rows)]:
        sure = _sureness(goals, [outcomes[number] for number in numbers], np.isin(numbers, front), draws, seed)
        shares.loc[numbers, "front_share"] = sure.front_share
        shares.loc[numbers, "within_limits_share"] = sure.within_limits_share
        shares.loc[numbers, "twin"] = pd.array([None if at is None else numbers[at] for at in sure.twin], "Int64")
        shares.attrs["chip_share"] |= sure.chip_share
    return shares.reset_index()


def _sureness(goals: Goals, outcomes: Sequence[Outcome], on_front: np.ndarray, draws: int, seed: int) -> Sureness:
    prices = _Prices(goals, outcomes)
    errors = _errors(prices.components, draws, seed)
    fronts, withins, kept = np.zeros(len(outcomes)), np.zeros(len(outcomes)), []
    chips = np.array([outcome.point.get("hardware", "") for outcome in outcomes])
    chip_counts: Counter[str] = Counter()
    step = max(_CHUNK_VALUES // len(outcomes), 1)
    for start in range(0, draws, step):
        costs, within = prices.under(errors[start : start + step])
        withins += within.sum(axis=0)
        for drawn, left in zip(costs, _not_plainly_beaten(costs, within, on_front), strict=True):
            if len(rest := np.flatnonzero(left)):
                unbeaten = rest[non_dominated(drawn[:, rest].T)]
                fronts[unbeaten] += 1
                chip_counts.update(set(chips[unbeaten].tolist()))
        kept.append(costs[: max(_TWIN_DRAWS - start, 0)].astype(np.float32))
    nominal = prices.under(np.zeros_like(errors[:1]))[0][0]
    twins = _twins(nominal, np.concatenate(kept), on_front, on_front | (fronts > 0))
    return Sureness(fronts / draws, withins / draws, twins, {x: n / draws for x, n in chip_counts.items() if x})


def _errors(components: Sequence[str], draws: int, seed: int) -> np.ndarray:
    """[draw, energy or area, component], in spreads.

    Each column holds the normal distribution's quantiles in an order of its own, which is less noisy than plain
    draws. The order follows from the component's name, so that adding a kind of chip leaves the others' draws alone.
    """
    quantiles = np.array([NormalDist().inv_cdf((index + 0.5) / draws) for index in range(draws)])
    errors = np.zeros((draws, 2, len(components)))
    for index, name in enumerate(components):
        rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        errors[:, :, index] = np.column_stack([rng.permutation(quantiles) for _ in (_ENERGY, _AREA)])
    return errors


class _Prices:
    """The designs' stored figures as arrays, from which their costs under any error follow."""

    def __init__(self, goals: Goals, outcomes: Sequence[Outcome]) -> None:
        self._goals, self._count = goals, len(outcomes)
        # A component's spread depends on the design, so one component may be several of these, with one draw.
        spreads = [{name: (name, *each) for name, each in outcome.spreads.items()} for outcome in outcomes]
        kinds = {kind: at for at, kind in enumerate(sorted({kind for each in spreads for kind in each.values()}))}
        self.components = [str(name) for name, *_ in kinds]
        self._log_spreads = np.log(np.array([factors for _, *factors in kinds]).reshape(-1, 2)).T
        self._shares = np.zeros((len(goals.models), 2, len(kinds), len(outcomes)))
        for design, (outcome, own) in enumerate(zip(outcomes, spreads, strict=True)):
            for model, parts in enumerate(outcome.parts or ()):
                totals = [sum(figures) or 1 for figures in zip(*parts.values(), strict=True)]
                for name in parts.keys() & own.keys():
                    self._shares[model, :, kinds[own[name]], design] = parts[name]
                self._shares[model, :, :, design] /= np.reshape(totals or 1, (-1, 1))
        names = {*goals.measured, *(name for formula in goals.derived.values() for name in formula.names)}
        self._stored = [
            {name: _column([_known(outcome, model).get(name) for outcome in outcomes]) for name in names}
            for model in range(len(goals.models))
        ]

    def under(self, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[draw, objective, design] to be minimised, and [draw, design] of being within the limits."""
        goals, shape = self._goals, (len(errors), self._count)
        changes = np.expm1(errors * self._log_spreads).swapaxes(0, 1)
        rows = []
        for stored, shares in zip(self._stored, self._shares, strict=True):
            ratios = 1 + changes @ shares
            row = stored | {x: stored[x] * ratios[by] ** power for x, (by, power) in _PRICED.items() if x in stored}
            rows.append(row | goals.derive(row))
        within = np.ones(shape, bool)
        for bound in goals.bounds:
            within &= bound.excess(rows[bound.model][bound.column]) <= 0
        costs = np.empty((shape[0], len(goals.objectives), shape[1]))
        for index, (name, sign) in enumerate(zip(goals.objectives, signs(goals.objectives), strict=True)):
            costs[:, index] = sign * _mean([row[name] for row in rows], name in goals.signed)
        return costs, within & ~np.isnan(costs).any(axis=1)


def _known(outcome: Outcome, model: int) -> Mapping[str, Any]:
    return outcome.rows[model] | outcome.terms[model] if outcome.terms and outcome.terms[model] else outcome.rows[model]


def _column(values: list[Any]) -> np.ndarray:
    return np.array(values, object if any(isinstance(value, str) for value in values) else float)


def _mean(values: list[np.ndarray], signed: bool) -> np.ndarray:
    """As `mean_over_models`, for arrays."""
    if len(values) == 1 or signed:
        return sum(values[1:], values[0]) / len(values)
    return np.prod([np.maximum(each, 0) ** (1 / len(values)) for each in np.broadcast_arrays(*values)], axis=0)


def _not_plainly_beaten(costs: np.ndarray, within: np.ndarray, on_front: np.ndarray) -> np.ndarray:
    """A few designs of the usual front beat most others in every draw, and all draws can be asked that at once."""
    left, front = within.copy(), np.flatnonzero(on_front)
    for pivot in front[:: max(len(front) // _PIVOTS, 1)]:
        ours = costs[:, :, pivot, None]
        left &= ~(within[:, pivot, None] & (ours <= costs).all(axis=1) & (ours < costs).any(axis=1))
    return left


def _twins(nominal: np.ndarray, costs: np.ndarray, on_front: np.ndarray, contends: np.ndarray) -> list[int | None]:
    twins: list[int | None] = [None] * len(on_front)
    moves = (costs != costs[:1]).any(axis=(0, 2))
    for design in np.flatnonzero(on_front):
        ours = nominal[:, design, None]
        gaps = np.abs(nominal - ours) / np.maximum(np.maximum(np.abs(nominal), np.abs(ours)), 1e-300)
        others = np.flatnonzero(contends & (gaps[~moves] <= SAME_WITHIN).all(axis=0))
        others = others[others != design]
        for index in np.flatnonzero(moves):
            ahead = (costs[:, index, others] < costs[:, index, design, None]).mean(axis=0)
            others = others[(np.minimum(ahead, 1 - ahead) >= REVERSED_SHARE) | (gaps[index, others] <= SAME_WITHIN)]
        if len(others):
            twins[design] = int(others[gaps[:, others].sum(axis=0).argmin()])
    return twins
