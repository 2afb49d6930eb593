"""Generation on any hardware: a prefill, then steps over a growing cache, of which a few are costed.

A back end says what one pass costs. This adds the passes up, so that the columns mean the same on every kind.

A row of `layers` is one layer of all blocks together, in the prefill or in all steps, such as `prefill/blocks.query`
or `decode/head`. Such rows run one after another, and have none of the hardware's own columns. In `timeline`, a layer's
blocks and steps are gathered in one span, which is the same on each of the first cores that work.

Layers:
    phase: `prefill` or `decode`.
    macs, memory_bytes: the batch's multiply-accumulates, and its bytes to and from main memory.

Activities:
    prefill, decode: reading the prompt, and the steps after it.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from workbench.core.errors import UnsupportedError
from workbench.core.explanation import Path, bottleneck, explanation
from workbench.core.report import Columns, Shares, Tables, report
from workbench.core.result import Result
from workbench.model import Model
from workbench.model.decoders.decoder import Decoder

PHASES = ("prefill", "decode")
_STRAIGHT = 0.003  # A stretch of steps is interpolated if its middle is off the line by no more than this share.
MOST_HALVINGS = 4  # of a stretch
_MOST_TIMELINE_ROWS = 50_000


class Cost(NamedTuple):
    """Of a layer for the whole batch, in all blocks together. Layers run one after another."""

    times_ns: Mapping[str, float]  # by the resource that it waits on
    energy_pj: np.ndarray  # by component, with `static_pj`
    static_pj: np.ndarray
    macs: float
    memory_bytes: float  # to and from the main memory

    def times(self, count: float) -> "Cost":
        return Cost({name: count * ns for name, ns in self.times_ns.items()}, *(count * each for each in self[1:]))  # type: ignore[arg-type]

    def plus(self, other: "Cost") -> "Cost":
        times_ns = {x: self.times_ns.get(x, 0) + other.times_ns.get(x, 0) for x in {**self.times_ns, **other.times_ns}}
        return Cost(times_ns, *map(operator.add, self[1:], other[1:]))


Costs = dict[str, Cost]  # by layer, in running order


@dataclass(frozen=True)
class Facts:
    """What a machine says of itself once the passes are costed. Its cores are devices, chips or a chip's cores."""

    component_names: Sequence[str]
    peak_macs_ns: float
    cache_element_bytes: float
    core_bytes: Sequence[int]  # the local memory that each uses, and 0 if it has no work
    cores_in_a_row: int
    fields: Mapping[str, Sequence[str]]  # that may relieve each resource
    idle_mw: np.ndarray  # by component, between two batches
    area_mm2: np.ndarray | None = None  # by component
    period_ns: float | None = None
    has_leakage: bool = True
    # The share of each phase that a changed chip would save. Without it, the passes are costed again on that chip.
    savings: Callable[[Any], tuple[float, float]] | None = None
    columns: Mapping[str, Any] = field(default_factory=dict)  # any others of the result


class Machine(Protocol):
    """A decoder on some hardware. Making one, or any method, raises InfeasibleError if it does not fit."""

    def prefill(self) -> Costs: ...

    def step(self, past_tokens: int) -> Costs:
        """One token of each sequence."""

    def facts(self) -> Facts: ...


def as_decoder(model: Model) -> Decoder:
    if not isinstance(model, Decoder):
        raise UnsupportedError(
            f"{model.name} is one pass, so it cannot generate. Load a decoder's config.json, or use latency mode."
        )
    return model


def generate(
    decoder: Decoder, chip: Any, machine_on: Callable[[Any], Machine], halvings: int = MOST_HALVINGS
) -> Result:
    """`machine_on` puts the decoder on a chip, and must be picklable. `halvings` is as for `over_steps`."""
    machine = machine_on(chip)
    phases, facts = _phases(decoder, machine, halvings), machine.facts()
    tables = _GenerationTables(phases, facts, decoder.batch)
    (first_ns, later_ns), outputs = map(time_ns, phases), decoder.dims["output_tokens"]
    total_ns, tokens, batch_pj = first_ns + later_ns, decoder.batch * outputs, tables.energy_pj.sum()
    macs = sum(cost.macs for cost in tables.costs)
    saving: Callable[[Any], float] = partial(_saving, decoder, machine_on, halvings, total_ns)
    if facts.savings:
        saving = partial(_mean_saving, facts.savings, first_ns / total_ns)
    columns = {
        "area_mm2": None if facts.area_mm2 is None else facts.area_mm2.sum(),
        "used_local_memory_bytes": max(facts.core_bytes),
        "used_core_count": np.count_nonzero(facts.core_bytes),
        "bottleneck": bottleneck(tables.path_ns, tables.layer_names),
        "first_token_ms": first_ns / 1e6,
        "token_ms": later_ns / 1e6 / (outputs - 1) if outputs > 1 else None,
        "tokens_s": tokens * 1e9 / total_ns,
        "token_energy_pj": batch_pj / tokens,
        "cache_bytes": round(decoder._cache_elements * facts.cache_element_bytes),
    }
    return report(
        batch=decoder.batch,
        latency_ns=total_ns,
        batch_pj=batch_pj,
        period_ns=facts.period_ns,
        macs=macs,
        at_peak_ns=min(macs / facts.peak_macs_ns, total_ns),
        tables=tables,
        explain=partial(explanation, tables.path_ns, tables.layer_names, chip, facts.fields, saving),
        **columns | dict(facts.columns),
    )


def costs_of(tables: Tables, path_ns: Path, batch: int, macs: np.ndarray, memory_bytes: np.ndarray) -> Costs:
    """From the tables of one evaluation, whose path adds up to its latency."""
    energy_pj, _, static_pj = tables.shares()
    assert static_pj is not None
    return {
        name: Cost(
            {x: float(ns[at]) for x, ns in path_ns.items()}, batch * energy_pj[at], batch * static_pj[at], *counts
        )
        for at, (name, *counts) in enumerate(zip(tables.layer_names, macs.tolist(), memory_bytes.tolist(), strict=True))
    }


def between_ends(ends: Costs, blocks: Costs) -> Costs:
    """In running order."""
    return {name: cost for name, cost in ends.items() if name.startswith(("embedding", "positions"))} | blocks | ends


def time_ns(costs: Costs) -> float:
    return sum(ns for cost in costs.values() for ns in cost.times_ns.values())


def added(weighted: Sequence[tuple[float, Costs]]) -> Costs:
    total: Costs = {}
    for count, costs in weighted:
        for name, cost in costs.items():
            total[name] = total[name].plus(cost.times(count)) if name in total else cost.times(count)
    return total


def over_steps(cost_at: Callable[[int], Costs], count: int, bends: Sequence[int], halvings: int) -> Costs:
    """The sum of `cost_at(0)` to `cost_at(count - 1)`, from as few of them as lie on straight lines.

    The line is known to bend at `bends`. A stretch between those is halved up to `halvings` times.
    """
    known = {at: cost_at(at) for at in sorted({0, count - 1, *bends}, reverse=True) if 0 <= at < count}
    stretches = [(first, last, halvings) for first, last in pairwise(sorted(known))]
    for first, last, left in stretches:
        if not left or last - first < 2:
            continue
        middle = (first + last) // 2
        known[middle], share = cost_at(middle), (middle - first) / (last - first)
        line = added([(1 - share, known[first]), (share, known[last])])
        if any(abs(total(line) / total(known[middle]) - 1) > _STRAIGHT for total in (time_ns, _energy_pj)):
            stretches += [(first, middle, left - 1), (middle, last, left - 1)]
    # Each stands for itself and for half of the steps on either side.
    weights = dict.fromkeys(sorted(known), 1.0)
    for first, last in pairwise(sorted(known)):
        for at in first, last:
            weights[at] += (last - first - 1) / 2
    return added([(weight, known[at]) for at, weight in weights.items()])


def _energy_pj(costs: Costs) -> float:
    return sum(cost.energy_pj.sum() for cost in costs.values()) or 1.0


def _phases(decoder: Decoder, machine: Machine, halvings: int) -> tuple[Costs, Costs]:
    prompt, window = decoder.dims["prompt_tokens"], decoder._architecture.window
    # Once the window is full, every step is the same.
    full = max(prompt, window - 1) if window else decoder._last_length
    steps = over_steps(
        lambda at: machine.step(min(prompt + at, full)), decoder.dims["output_tokens"] - 1, [full - prompt], halvings
    )
    return machine.prefill(), steps


def _saving(
    decoder: Decoder, machine_on: Callable[[Any], Machine], halvings: int, total_ns: float, other: Any
) -> float:
    return 1 - sum(map(time_ns, _phases(decoder, machine_on(other), halvings))) / total_ns


def _mean_saving(savings: Callable[[Any], tuple[float, float]], prefill_share: float, other: Any) -> float:
    return float(np.dot(savings(other), (prefill_share, 1 - prefill_share)))


class _GenerationTables(Tables):
    """A row is a layer of all blocks, in the prefill or in all steps."""

    def __init__(self, phases: Sequence[Costs], facts: Facts, batch: int) -> None:
        rows = [(phase, *each) for phase, costs in zip(PHASES, phases, strict=True) for each in costs.items()]
        self._phases, self.costs = [phase for phase, _, _ in rows], [cost for _, _, cost in rows]
        self.layer_names = [f"{phase}/{name.replace('block0.', 'blocks.')}" for phase, name, _ in rows]
        self.component_names, self._facts, self._batch = facts.component_names, facts, batch
        resources = dict.fromkeys(name for cost in self.costs for name in cost.times_ns)
        self.path_ns = {name: np.array([cost.times_ns.get(name, 0.0) for cost in self.costs]) for name in resources}
        self.energy_pj = np.array([cost.energy_pj for cost in self.costs])
        self._busy_ms = np.sum([*self.path_ns.values()], axis=0) / 1e6
        self._end_ms = self._busy_ms.cumsum()

    def idle_mw(self) -> np.ndarray:
        return self._facts.idle_mw

    def shares(self) -> Shares:
        """Layers share the area by their time."""
        facts, by_time = self._facts, self._busy_ms / self._busy_ms.sum()
        static_pj = np.array([cost.static_pj for cost in self.costs]) / self._batch if facts.has_leakage else None
        area_mm2 = None if facts.area_mm2 is None else np.outer(by_time, facts.area_mm2)
        return Shares(self.energy_pj / self._batch, area_mm2, static_pj)

    def layer_columns(self) -> Columns:
        return {
            "start_ms": np.append(0.0, self._end_ms[:-1]),
            "end_ms": self._end_ms,
            "busy_ms": self._busy_ms,
            "phase": self._phases,
            **{name: np.round([getattr(cost, name) for cost in self.costs]) for name in ("macs", "memory_bytes")},
        }

    def core_columns(self) -> Columns:
        used_bytes = np.array(self._facts.core_bytes)
        row, column = np.divmod(np.arange(len(used_bytes)), self._facts.cores_in_a_row)
        return {
            "row": row,
            "column": column,
            "layer": np.full(len(used_bytes), self._busy_ms.argmax()),
            "busy_ms": self._end_ms[-1] * (used_bytes > 0),
            "used_local_memory_bytes": used_bytes,
        }

    def span_columns(self) -> Columns:
        """The same for each of the first cores that work, with a layer's blocks and steps gathered."""
        layers = np.flatnonzero(self._busy_ms)
        cores = np.flatnonzero(self._facts.core_bytes)[: _MOST_TIMELINE_ROWS // len(layers)]
        layers, cores = np.tile(layers, len(cores)), np.repeat(cores, len(layers))
        return {
            "core": cores,
            "layer": layers,
            "activity": np.array(self._phases, object)[layers],
            "start_ms": (self._end_ms - self._busy_ms)[layers],
            "end_ms": self._end_ms[layers],
        }
