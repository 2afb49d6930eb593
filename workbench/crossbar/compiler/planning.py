"""Runs the stages in order, and chooses among the mappings that it has scheduled."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from workbench.core.collector import paused_collector
from workbench.core.errors import InfeasibleError, UnsupportedError
from workbench.core.layer_bits import Narrowed
from workbench.crossbar.compiler.emit import emit
from workbench.crossbar.compiler.estimate import local_memory_bytes, measure, usage
from workbench.crossbar.compiler.lower import lower
from workbench.crossbar.compiler.lower.network import RowNetwork
from workbench.crossbar.compiler.map import map_layers
from workbench.crossbar.compiler.map.styles import OBJECTIVES, STYLES, Style, own_first
from workbench.crossbar.compiler.route import Dataflow, route
from workbench.crossbar.compiler.route.writer import OutOfMemoryError
from workbench.crossbar.compiler.schedule import schedule
from workbench.crossbar.compiler.schedule.ordering import Schedule
from workbench.crossbar.leakage import by_core, static_mw
from workbench.crossbar.program import Program
from workbench.hardware.costs import Costs
from workbench.ir import Operation
from workbench.model import Model

_PATIENCE = 0.12
_OTHER_PATIENCES = (0.03, 0.3)
# The search is the more thorough, the smaller the network. Its work is counted in firings that are scheduled.
_SMALL_ROWS, _MIDDLING_ROWS = 400, 2500  # of all layers together
_FIRINGS_PER_STREAM = 80  # for the time that routing it takes
_SMALL_WORK, _MIDDLING_WORK = 300_000, 700_000
_LARGE_STYLES = {"latency": 1, "throughput": 2, "energy": 3}  # a quicker mapping may well leak less
_GAIN, _STYLES_WITHOUT_GAIN = 0.99, 5
_AS_EXPECTED = 1.05  # times the mapper's score
_NOISE = 1.03  # by which the search's results differ by chance


class _Tried(NamedTuple):
    order: Schedule
    patience: float


class Plan:
    """A model mapped and scheduled on a chip. `measurement` and `usage` are the estimate."""

    @paused_collector()
    def __init__(
        self,
        model: Model,
        costs: Costs,
        mode: str = "latency",
        mapping: str | None = None,
        will_emit: bool = False,
        narrowed: Narrowed | None = None,
    ) -> None:
        """`mapping` is the goal, by default the mode's own. `will_emit` refuses too long a program early."""
        self._model, self.costs, self._mode, self._will_emit = model, costs, mode, will_emit
        self._times_s: dict[str, float] = defaultdict(float)
        with self._watch("lower"):
            network = lower(model.primitives(), costs, narrowed)
        self.schedule, self._patience = self._search(network, mapping or mode)
        if mode == "throughput" and self.schedule.interval_ns is None:
            with self._watch("schedule"):
                self.schedule = schedule(self.schedule.dataflow, costs, self._patience, repeats=True)
        self.measurement = measure(self.schedule, costs, mode == "throughput")
        self.usage = usage(self.schedule, self.measurement, model, costs)

    def bands(self) -> dict[Operation, list[np.ndarray]]:
        """For each operation on crossbars, the sets of its unfolded rows that are summed in one crossbar's column."""
        return self.schedule.dataflow.arrays.bands()

    def emit(self) -> Program:
        order, used = self.schedule, self.usage
        if order.dataflow.mapping.repeats:
            with self._watch("schedule"):
                dataflow = route(replace(order.dataflow.mapping, repeats=()), self.costs)
                dataflow.streams.check_length(dataflow.prices["operations"])
                order = schedule(dataflow, self.costs, self._patience)
                used = usage(order, self.measurement, self._model, self.costs)  # the blocks are numbered anew
        with self._watch("emit"):
            program = emit(order, self.costs, self._model, used, self._mode)
        return replace(program, pass_times_s=dict(self._times_s))

    def dump(self, stage: str) -> str:
        """What a stage made on the way to the chosen schedule."""
        if stage == "emit":
            program = self.emit()
            return "\n".join(map(program.listing, program.core_ids.tolist())).rstrip()
        dataflow = self.schedule.dataflow
        return str({"map": dataflow.mapping, "route": dataflow, "schedule": self.schedule}[stage])

    @contextmanager
    def _watch(self, name: str) -> Iterator[None]:
        start_s = time.perf_counter()
        try:
            yield
        finally:  # a mapping that proves too large has taken time too
            self._times_s[name] += time.perf_counter() - start_s

    def _search(self, network: RowNetwork, goal: str) -> _Tried:
        """The mapper's model misranks close mappings, so several are scheduled: the more, the smaller the network."""
        rows, memory_share = sum(layer.firings for layer in network.layers), 1.0
        # The mapper reckons memory in closed form. Where that proves too little, it plans for a smaller memory.
        while not (tried := self._try_styles(network, goal, rows, memory_share)):
            memory_share *= 0.85
        if len(tried) == 1:
            return tried[0]
        with self._watch("schedule"):
            best = min(tried, key=lambda each: self._rank(each.order, goal))
            if rows > _MIDDLING_ROWS:
                return best
            others = (self._scheduled(best.order.dataflow, patience, goal) for patience in _OTHER_PATIENCES)
            return min(best, *others, key=lambda each: self._rank(each.order, goal))

    def _try_styles(self, network: RowNetwork, goal: str, rows: int, memory_share: float) -> list[_Tried]:
        styles, least_styles, most_work = _effort(rows, goal)
        candidates = map_layers(network, self.costs, styles, memory_share)
        tried: list[_Tried] = []
        work, best_ns, improved_at = 0, math.inf, 0
        for count in range(1, len(styles) + 1):
            with self._watch("map"):
                mappings = next(candidates)
            for mapping in mappings:
                # The released `schedule_time_s` includes routing.
                with self._watch("schedule"), suppress(OutOfMemoryError):
                    dataflow = route(mapping, self.costs)
                    if self._will_emit:  # before the schedule, which takes most of the time
                        dataflow.streams.check_length(dataflow.prices["operations"])
                    tried.append(self._scheduled(dataflow, _PATIENCE, goal))
                    work += len(tried[-1].order.firings) + _FIRINGS_PER_STREAM * len(dataflow.streams.streams)
                    if tried[-1].order.latency_ns < _GAIN * best_ns:
                        best_ns, improved_at = tried[-1].order.latency_ns, count
                    if rows > _MIDDLING_ROWS:
                        break
            may_stop = rows > _SMALL_ROWS and goal == "latency" and len(tried) == 1 and _is_as_expected(tried[0].order)
            if may_stop and (rows > _MIDDLING_ROWS or not self._loses_to_full_widths(network, tried[0].order)):
                break
            if tried and count >= least_styles and (work > most_work or count - improved_at >= _STYLES_WITHOUT_GAIN):
                break
        return tried

    def _loses_to_full_widths(self, network: RowNetwork, order: Schedule) -> bool:
        """Fewer bits need not be slower, so then the mapper has erred. Always searching on would flatter them."""
        if (full := lower(self._model.primitives(), self.costs)) is network:
            return False
        try:
            return order.latency_ns > _NOISE * self._search(full, "latency").order.latency_ns
        except (InfeasibleError, UnsupportedError):
            return False

    def _scheduled(self, dataflow: Dataflow, patience: float, goal: str) -> _Tried:
        repeats = goal == "throughput" or (goal == "energy" and self._mode == "throughput")
        return _Tried(schedule(dataflow, self.costs, patience, repeats), patience)

    def _rank(self, order: Schedule, goal: str) -> float:
        if goal != "energy" and not (order.dataflow.mapping.repeats or self.costs.chain):
            return order.latency_ns if goal == "latency" else order.interval_ns or 0
        costs, measurement = self.costs, measure(order, self.costs, order.interval_ns is not None)
        if goal != "energy":
            return measurement.interval_ns or measurement.latency_ns
        local_bytes = by_core(local_memory_bytes(order), order.cores, costs)
        leakage_mw = static_mw(measurement, order.dataflow.arrays.groups(), len(order.cores), local_bytes, costs).sum()
        return float(measurement.dynamic_pj.sum() + leakage_mw * (measurement.interval_ns or measurement.latency_ns))


def _effort(rows: int, goal: str) -> tuple[Sequence[Style], int, int]:
    """The styles to try, how many of them whatever they cost, and the work after which no other is begun."""
    if rows <= _SMALL_ROWS:  # The same for every goal, so that no goal can beat another at its own aim.
        return STYLES, len(OBJECTIVES), _SMALL_WORK
    if rows <= _MIDDLING_ROWS:
        return own_first(OBJECTIVES[goal]), len(OBJECTIVES), _MIDDLING_WORK
    return own_first(OBJECTIVES[goal]), _LARGE_STYLES[goal], 0


def _is_as_expected(order: Schedule) -> bool:
    mapping = order.dataflow.mapping
    return order.latency_ns < _AS_EXPECTED * mapping.score and not mapping.is_crowded
