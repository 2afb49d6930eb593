"""Puts stages on a chip: how many samples go through the network together, and the plan for each such round."""

import math
import weakref
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench.core.errors import does_not_fit
from workbench.hardware.components.technology import GATED_LOGIC, RETAINED_SRAM
from workbench.hardware.pricing.systolic_physical import IN_CORES, PhysicalCosts
from workbench.hardware.systolic import DATAFLOWS, SystolicHardware
from workbench.systolic.physical.demands import Demands, Widths, demands_of
from workbench.systolic.physical.stages import Stages
from workbench.systolic.physical.tiling import Arrays, list_tilings, meeting_cycles
from workbench.systolic.physical.timeline import WORK, Memory, plan
from workbench.systolic.tiles import halvings

_PIPELINE_STAGES = 4  # of a SIMD lane
_TIE = 0.01  # Of the time, the most that a plan for speed gives up to save energy.
_WORTH_JOINING = 0.004  # of the time, for each doubling of the latency
_LEAST_ROOM = 1 / 1024  # of the memory. Leaving less to the tiles would gain next to nothing
_ROOMY_TILES = 64  # A memory that holds so many tiles of the array's size has no use for smaller ones.
_KEPT_DEMANDS = 32
_CORE_COUNTS = np.unique(np.ceil(1.25 ** np.arange(40)))  # that may share the work of the SIMD units
_demands: weakref.WeakKeyDictionary[Stages, dict[tuple[int, Widths, int], Demands]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Plan:
    """`rounds` of `stages` make a batch, and the last may not be full. Less than one means several batches at once."""

    stages: Stages
    batch: int
    rounds: float
    work: np.ndarray  # of each stage
    tiles: np.ndarray  # likewise
    lane_cycles: np.ndarray  # likewise, for one turn
    tensors: np.ndarray
    transfers: np.ndarray  # one for each access

    @property
    def cycles(self) -> float:
        """The time for which a batch has the chip."""
        return float(self.rounds * self.work["end"][-1])


class Aim(NamedTuple):
    saves_energy: bool = False
    joins_batches: bool = False
    copies: int = 1  # of the stages, which run in turn and share the room for what stays
    taken_bits: float = 0.0  # by what other stages keep in the memory


def best_plan(stages: Stages, chip: SystolicHardware, costs: PhysicalCosts, aim: Aim) -> Plan:
    """A part of the batch at a time may keep its activations on the chip. With `joins_batches`, each core may also
    take a batch of its own.
    """
    batch, memory = stages.batch, _memory(chip, costs, aim)
    rounds: dict[int, float] = {
        size: -(-batch // size) for size in halvings(batch) if size == batch or stages.is_divisible
    }
    for shift in range(1, chip.core_count.bit_length() if aim.joins_batches and stages.is_divisible else 0):
        rounds[batch << shift] = 1 / 2**shift
    weights = {size: count * (1 - _WORTH_JOINING * min(0, math.log2(count))) for size, count in rounds.items()}
    demands = {size: _demands_of(stages, size, chip, aim.copies) for size in weights}
    bit_score = memory.bit_cycles + memory.dram_weight
    bounds = {size: weights[size] * demands[size].least_traffic_bits(memory.size_bits) * bit_score for size in weights}
    best, least = None, math.inf
    for size in sorted(bounds, key=lambda size: (size == 1, bounds[size])):
        # Single samples win also if they are only quicker, so that no batch is slower than they are.
        bound = least * (1 + _TIE) if size == 1 and not aim.saves_energy else least
        if bounds[size] >= bound:
            continue
        own = demands[size]
        work, tilings, lane_cycles = _work(own, chip, memory)
        tensors, transfers = own.tensors.copy(), own.transfers.copy()
        score = plan(memory, work, tensors, transfers, tilings, own.keep_order, own.pin_order, bound / weights[size])
        is_quicker = score < math.inf and best is not None and weights[size] * work["end"][-1] < best.cycles
        if weights[size] * score < least or (size == 1 and is_quicker and not aim.saves_energy):
            best = Plan(own.stages, batch, rounds[size], work, tilings[work["tiling"]], lane_cycles, tensors, transfers)
            work["pinned_bits"] += aim.taken_bits
            least = weights[size] * score
    if best:
        return best
    rooms = tilings["sum_room"] + tilings["input_room"] + tilings["held_room"]
    needs = [rooms[first:end].min() for first, end in work[["first_tiling", "end_tiling"]].tolist()]
    what = f"shared_memory_bytes for the smallest tile of {stages.launches[int(np.argmax(needs))][0].name}"
    raise does_not_fit(math.ceil(max(needs) / 8), what, "the chip", chip._shared_memory_bytes)


def _demands_of(stages: Stages, size: int, chip: SystolicHardware, copies: int) -> Demands:
    """Neighbouring designs share them."""
    known = _demands.setdefault(stages, {})
    key = size, Widths(chip.activation_bits, chip.weight_bits, chip.bias_bits, chip.partial_sum_bits), copies
    if (found := known.get(key)) is None:
        if len(known) >= _KEPT_DEMANDS:
            known.clear()
        found = known[key] = demands_of(stages.with_batch(size), key[1], stages.batch, copies)
    return found


def _memory(chip: SystolicHardware, costs: PhysicalCosts, aim: Aim) -> Memory:
    period_ns, gates, size_bits = chip.clock_period_ns, chip.power_gating, 8.0 * chip._shared_memory_bytes
    cores_pj = sum(costs.static_mw[name] for name in IN_CORES) * period_ns
    clocks_pj = chip.core_count * costs.core_clock_pj
    sleeping_pj = ((1 - GATED_LOGIC) * cores_pj + clocks_pj) * gates
    retained_pj = (1 - RETAINED_SRAM) * costs.static_mw["shared_memory"] * period_ns * gates
    cycle_pj = sum(costs.static_mw.values()) * period_ns + clocks_pj + costs.chip_clock_pj - sleeping_pj - retained_pj
    per_pj = 1 / cycle_pj if aim.saves_energy else _TIE / (costs.peak_power_mw * period_ns)
    return Memory(
        size_bits=size_bits - aim.taken_bits,
        least_room=max(_LEAST_ROOM * size_bits, 8.0 * chip.tile_buffer_bytes),
        bit_cycles=1 / (8 * chip._global_memory_gb_s * period_ns),
        latency_cycles=costs.dram_latency_ns / period_ns,
        overlaps=chip.overlap_transfers,
        core_weight=per_pj * sleeping_pj / chip.core_count,
        fed_weight=per_pj * (costs.memory_bit_pj + costs.network_bit_pj),
        sum_weight=per_pj * costs.sum_bit_pj,
        dram_weight=per_pj * (costs.memory_bit_pj + costs.dram_bit_pj + costs.link_bit_pj),
    )


def _work(demands: Demands, chip: SystolicHardware, memory: Memory) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each stage's record, the tilings that those point to, and the cycles of all SIMD lanes together."""
    table, count = demands.stages.table, len(demands.stages.table)
    work = np.zeros(count, WORK)
    bounds = np.searchsorted(demands.stages.accesses["stage"], np.arange(count + 1))
    work["first_transfer"], work["end_transfer"], work["turns"] = bounds[:-1], bounds[1:], table["turns"]

    slow_cycles = table["divisions"] * (chip._division_cycles() - 1) + table["functions"] * (chip.function_cycles - 1)
    lane_cycles = table["lane_steps"] + slow_cycles
    cores = np.append(_CORE_COUNTS[: np.searchsorted(_CORE_COUNTS, chip.core_count)], chip.core_count)
    cycles = np.ceil(lane_cycles[:, None] / (chip.array_columns * cores)) + _PIPELINE_STAGES + meeting_cycles(cores)
    best = (cycles * (1 + cores * memory.core_weight)).argmin(axis=1)
    work["vector_cycles"] = cycles[np.arange(count), best] * (lane_cycles > 0)
    work["vector_core_cycles"] = work["vector_cycles"] * cores[best]

    rows, columns, sum_bits = chip.array_rows, chip.array_columns, chip.partial_sum_bits
    dataflows = sum(1 << bit for bit, name in enumerate(DATAFLOWS) if chip.dataflow in (name, "best"))
    arrays = Arrays(
        rows, columns, chip.core_count, dataflows, chip.overlap_passes,
        memory.size_bits < _ROOMY_TILES * max(rows, columns) ** 2 * sum_bits, sum_bits,
        memory.core_weight, memory.fed_weight, memory.sum_weight,
    )  # fmt: skip
    is_simd = table["passes"] > 0
    simd_end = 2 * int(is_simd.sum())
    tilings, starts = list_tilings(demands.products, arrays, 1 + chip.overlap_transfers, simd_end)
    _set_simd_tilings(tilings[:simd_end], table[is_simd], chip)
    for name, offset in ("first_tiling", 0), ("end_tiling", 1):
        work[name][~is_simd] = starts[demands.places + offset]
        work[name][is_simd] = np.arange(0, simd_end, 2) + 2 * offset
    return work, tilings, lane_cycles


def _set_simd_tilings(tilings: np.ndarray, table: np.ndarray, chip: SystolicHardware) -> None:
    """Two for each stage: its inputs stream by for each pass, or a whole row waits in the memory for the later ones."""
    tilings[:] = 0
    tilings["dataflow"], tilings["sum_room"] = -1, chip.array_columns * chip.partial_sum_bits
    bits = np.minimum(table["most_activation_bits"], chip.activation_bits)
    tilings["input_slice"] = tilings["input_room"] = chip.array_columns * np.repeat(bits, 2)
    streams, waits = tilings[::2], tilings[1::2]
    streams["input_fetches"], waits["input_fetches"] = table["passes"], np.where(table["span"] > 1, 1, table["passes"])
    waits["input_room"] += table["span"] * bits
