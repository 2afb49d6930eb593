"""Maps a network onto a chip: which option each layer takes, and where and when each shard runs."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from workbench.crossbar.compiler import selection
from workbench.crossbar.compiler.layers import Network
from workbench.crossbar.compiler.limits import check_limit
from workbench.crossbar.compiler.options import Limits, list_options, list_shards
from workbench.crossbar.compiler.outline import Outline
from workbench.crossbar.compiler.placement import heaviest_load_ns, place_in_phases, place_together
from workbench.crossbar.compiler.rates import rates
from workbench.crossbar.compiler.shortfall import least_crossbars, why_not
from workbench.hardware.costs import Costs

OBJECTIVES = {"latency": selection.LATENCY, "throughput": selection.THROUGHPUT, "energy": selection.ENERGY}
_MOVES, _SEEDS = 1200, 10
_BUDGET_SHARES = (1.0, 0.94, 0.85, 0.7, 0.5, 0.25, 0.0)
_ROOMY = 0.6  # a `fill` below which sharing cores is not worth looking into
_WORTH_TRYING = 1.25  # times the best score
_EVEN_LOAD = 1.1  # times the score


@dataclass(frozen=True, eq=False)
class Mapping:
    options: np.ndarray  # one for each layer
    shards: np.ndarray
    score: float  # the mapper's own guess, which only ranks
    fill: float  # the share of the chip that the smallest mapping of its family takes
    reloads: bool = False


class _Family(NamedTuple):
    """A way to price a shard. With a `time_weight` of 1 any busy shard takes a whole core; with 0 only its space."""

    time_weight: float
    limits: Limits
    least_price: float = 0.0


class Mapper:
    def __init__(
        self, network: Network, outline: Outline, costs: Costs, objective: str, memory_share: float = 1
    ) -> None:
        self.network, self.outline, self.costs, self.rates = network, outline, costs, rates(costs)
        self.rates = self.rates._replace(memory_bytes=max(1, int(self.rates.memory_bytes * memory_share)))
        self.whole = self.rates
        self.least_crossbars = least_crossbars(outline, self.rates)
        self.objective = OBJECTIVES[objective]
        self.options: dict[Limits, np.ndarray] = {}
        # Busy shards that share a core delay each other in ways that the model misses, so scores then say little.
        self.is_crowded = False
        # With room to spare, only round numbers of crossbars are planned for. A few more would gain next to nothing,
        # and could as well lead the search to a worse mapping.
        step = 1 << max(0, self.rates.crossbars.bit_length() - 3)
        rounded = self.rates.crossbars // step * step
        if 2 * self.least_crossbars < self.rates.cores * rounded:
            self.rates = self.rates._replace(crossbars=rounded)
        whole, frugal = self.rates.crossbars, objective == "energy"
        roomy = Limits(whole, frugal=frugal)
        self.exclusive = _Family(1.0, roomy, least_price=1.0)
        self.roomy = [_Family(1.0, roomy, 0.2), _Family(0.5, roomy, 0.1)]
        # Smaller shards pack more tightly.
        self.tight = [_Family(0.25, Limits(max(1, whole // 2), lean=True, frugal=frugal))]
        self.tight.append(_Family(0.0, Limits(max(1, whole // 4), lean=True, frugal=frugal)))
        self.staged = [
            _Family(0.0, Limits(max(1, whole // share), lean=True, staged=True, shared=shared, frugal=frugal))
            for share, shared in ((2, False), (4, True), (16, True), (whole, True))
        ]

    def candidates(self) -> Iterator[Mapping]:
        """Mappings worth scheduling, the likeliest first. Raises InfeasibleError if there is none."""
        fits = self.least_crossbars <= self.rates.cores * self.rates.crossbars
        others = self.resident() if fits else iter(())
        first = next(others, None)
        if not first and self.costs.reload_weights and self.rates.weights_per_row:
            self.rates, self.options = self.whole._replace(reloads=True), {}
            first = self.reloaded()
        if not first:
            raise why_not(self.network, self.outline, self.costs, self.whole, self.staged[-1].limits)
        seen = set()
        for mapping in chain([first], others):
            if (key := mapping.shards.tobytes()) not in seen:
                seen.add(key)
                yield mapping

    def resident(self) -> Iterator[Mapping]:
        """All weights on the chip at once."""
        layers = range(len(self.outline.layers))
        # A core that serves both an early and a late layer would hold each sample up until the last is through.
        families = [self.exclusive] * (self.objective == selection.THROUGHPUT) + self.roomy + self.tight
        found = self.best_of(families[:1], layers)
        if not found or found[0][0].fill >= _ROOMY:
            # As with crossbars, a step in spare cores must gain more than luck could lose.
            whole, needed = self.rates, math.ceil(self.least_crossbars / self.rates.crossbars)
            spare = max(math.isqrt(whole.cores - needed) ** 2, min(3, whole.cores - needed))
            self.rates = whole._replace(cores=max(1, needed + spare))
            rounded = self.best_of(families, layers)
            if not rounded and self.rates != whole:
                self.rates = whole
                rounded = self.best_of(families, layers)
            found = rounded
        if not found:
            self.rates, self.options = self.whole, {}
            yield from sorted(islice(self.fits(self.staged, layers), 2), key=lambda mapping: mapping.score)
            return
        self.is_crowded = found[0][1].time_weight < 1
        yield from (mapping for mapping, _ in found)
        if self.is_crowded:
            others = (self.fit(found[seed % len(found)][1], layers, _MOVES, seed) for seed in range(1, _SEEDS))
            yield from filter(None, others)
            return
        # The others are planned for slightly smaller chips, each with a seed of its own. So a chip tries most of what
        # its smaller neighbours tried, and a lucky mapping is not lost by adding a core.
        step = max(1, 1 << self.rates.cores.bit_length() >> 7)
        for cores in range(self.rates.cores // step * step, 0, -step)[:_SEEDS]:
            self.rates, self.options = self.rates._replace(cores=cores), {}
            if mapping := self.fit(found[0][1], layers, _MOVES, 1 + cores // step):
                yield mapping

    def best_of(self, families: list[_Family], layers: range) -> list[tuple[Mapping, _Family]]:
        """The promising mappings of the families, best first, up to the first family that has room to spare."""
        found = []
        for family in families:
            if mapping := self.fit(family, layers, _MOVES, 0):
                found.append((mapping, family))
                if mapping.fill < _ROOMY:
                    break
        found.sort(key=lambda pair: pair[0].score)
        return [pair for pair in found if pair[0].score < _WORTH_TRYING * found[0][0].score]

    def reloaded(self) -> Mapping | None:
        """Cuts the layers into runs that take the chip in turn."""
        check_limit("shards", self.least_crossbars / self.rates.crossbars)
        demands, cycles = self.demands(), self.outline.layers["cycle"]
        # A run may end anywhere but within a recurrence.
        cuts = np.append(np.flatnonzero((cycles[1:] == 0) | (cycles[1:] != cycles[:-1])) + 1, len(cycles))
        totals = np.concatenate([[0], np.cumsum(demands)])
        totals_at_cuts, first, shard_count = totals[cuts], 0, 0
        runs: list[Mapping] = []
        while first < len(cycles):
            passed = np.searchsorted(cuts, first, "right")
            ends = cuts[passed:]
            count = max(1, int(np.searchsorted(totals_at_cuts[passed:], totals[first] + 0.85 * self.rates.cores)))
            while (
                not (run := next(self.fits(self.roomy[1:] + self.tight, range(first, ends[count - 1])), None))
                and count > 1
            ):
                count = count * 3 // 4
            run = run or next(self.fits(self.staged, range(first, ends[0])), None)
            if run is None:
                return None
            if runs:
                for name in ("phase", "epoch"):
                    run.shards[name] += runs[-1].shards[name].max() + 1
            runs.append(run)
            shard_count += len(run.shards)
            check_limit("shards", shard_count)
            first = ends[count - 1]
        options, shards = np.concatenate([run.options for run in runs]), np.concatenate([run.shards for run in runs])
        return Mapping(options, shards, sum(run.score for run in runs), 1, reloads=True)

    def demands(self) -> np.ndarray:
        """The cores that each layer should have: between the least, and what it would take with the chip to itself."""
        options = self.listed(self.roomy[0].limits)
        least, wanted = np.full((2, len(self.outline.layers)), np.inf)
        np.minimum.at(least, options["layer"], options["space"])
        slowest_first = options[np.argsort(-options["busy_ns"] - options["write_ns"], kind="stable")]
        wanted[slowest_first["layer"]] = slowest_first["space"]
        wanted = np.where(self.outline.layers["is_matrix"], wanted, least)
        return np.minimum(np.sqrt(least * wanted), self.rates.cores)

    def listed(self, limits: Limits) -> np.ndarray:
        if limits not in self.options:
            self.options[limits] = list_options(self.outline, self.rates, limits)
        return self.options[limits]

    def fits(self, families: list[_Family], layers: range) -> Iterator[Mapping]:
        return (mapping for family in families if (mapping := self.fit(family, layers, _MOVES // 2, 0)))

    def fit(self, family: _Family, layers: range, moves: int, seed: int) -> Mapping | None:
        options, chip, limits = self.listed(family.limits), self.rates, family.limits
        # NumPy would copy the whole column to search it, once for every run of layers.
        options = options[bisect_left(options["layer"], layers.start) : bisect_left(options["layer"], layers.stop)]
        starts = np.searchsorted(options["layer"], range(layers.start, layers.stop + 1))
        if not np.diff(starts).all():
            return None
        # More shards than cores only queue, so such options count only where a layer has no other.
        fewest = np.minimum.reduceat(options["shards"], starts[:-1])[options["layer"] - layers.start]
        options = options[options["shards"] <= np.maximum(chip.cores // (1 + 3 * limits.staged), 2 * fewest)]
        starts = np.searchsorted(options["layer"], range(layers.start, layers.stop + 1))
        prices = self.prices(options, starts, family)
        kept = selection.keep_best(options, prices, np.lexsort((prices, options["layer"])), limits.frugal)
        options, prices = options[kept], prices[kept]
        starts = np.searchsorted(options["layer"], range(layers.start, layers.stop + 1))
        least = prices[starts[:-1]].sum()
        if least > chip.cores and not limits.staged:
            return None
        costs = self.costs
        static_mw = sum(costs.chip_static_mw.values()) + chip.cores * sum(costs.core_static_mw.values())
        goal = selection.Goal(
            self.objective, 0.0, chip.cores, 1 - family.time_weight, float(static_mw), chip.reloads, moves, seed,
            chip.handshake_ns + chip.write_ns, chip.read_ns + chip.write_ns + chip.instruction_ns,
        )  # fmt: skip
        # Shards that are within the budget may still not pack, or only unevenly, so less and less of it is spent.
        found = []
        for share in _BUDGET_SHARES if least < chip.cores else (0.0,):
            budget = least + share * (chip.cores - least) + 1e-9
            choice, score = selection.select(self.outline, options, starts, prices, goal._replace(budget=float(budget)))
            check_limit("shards", options["shards"][choice].sum())
            shards = list_shards(self.outline.layers, options[choice], chip, limits.shared)
            if limits.staged:
                placed = place_in_phases(shards, self.outline.layers["cycle"], chip)
            else:
                placed = place_together(shards, chip, costs.network.mesh_columns)
            if placed:
                load_ns = 0.0 if self.objective == selection.ENERGY else heaviest_load_ns(shards)
                found.append(Mapping(options[choice], shards, max(score, load_ns), least / chip.cores))
                if load_ns < _EVEN_LOAD * score:
                    break
            goal = goal._replace(moves=moves // 2)
        return min(found, key=lambda mapping: mapping.score, default=None)

    def prices(self, options: np.ndarray, starts: np.ndarray, family: _Family) -> np.ndarray:
        """In cores. A shard counts as busy from a third of what each core would do if the work were spread evenly."""
        time_weight, work_ns = family.time_weight, options["shards"] * options["busy_ns"]
        space = np.maximum(options["space"], family.least_price * options["shards"])
        busy_from_ns = np.minimum.reduceat(work_ns, starts[:-1]).sum() / self.rates.cores / 3
        busy = np.minimum(1, options["busy_ns"] / busy_from_ns) * options["shards"]
        # Two shards that are each more than half a core cannot share one.
        space = np.where((space > options["shards"] / 2) & (time_weight == 1), options["shards"], space)
        return np.maximum(space, time_weight * busy + (1 - time_weight) * space)
