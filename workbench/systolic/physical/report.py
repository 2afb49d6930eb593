"""From a plan to a result: energy, the result columns and the tables.

Layers:
    fused: the operations that take its results at once.
    dataflow: what stays in the array.
    used_core_count: the cores that share the layer.
    samples: how many go through the network together.
    kept_weight_bytes, kept_activation_bytes, tile_bytes: what the SRAM holds meanwhile.
    shared_memory_bits: all reads and writes of the SRAM.

Components:
    engines: the feeders, accumulators and pooling at the edges of each array.
    dma: the engine that moves data to and from DRAM.
    clock_tree: the clock's distribution, whose area is counted with the logic.
    shared_memory: the SRAM.
    network: the routers between cores.

Resources:
    global memory: waiting for DRAM.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from workbench.core.explanation import bottleneck, explanation
from workbench.core.report import Columns, Shares, report
from workbench.core.result import Result
from workbench.hardware.components.technology import GATED_LOGIC, RETAINED_SRAM, UNPOWERED_SRAM
from workbench.hardware.mesh import default_shape
from workbench.hardware.pricing.systolic_physical import IN_CORES, PhysicalCosts
from workbench.hardware.systolic import DATAFLOWS, PHYSICAL_COMPONENTS, SystolicHardware
from workbench.systolic.kernels import CYCLE_COLUMNS, row_names
from workbench.systolic.physical import stages as s
from workbench.systolic.physical.demands import peak
from workbench.systolic.physical.planning import Plan
from workbench.systolic.timeline import Timeline

_RELIEVING_FIELDS = {
    "array": ("core_count", "array_rows", "array_columns"),
    "SIMD unit": ("core_count", "array_columns"),
    "global memory": ("global_memory_gb_s", "shared_memory_bytes"),
}


def result_of(run: "Run", run_on: Callable[[SystolicHardware], "Run"]) -> Result:
    """`run_on` runs the same work on another chip."""
    plan, chip, costs, path = run.plan, run.chip, run.costs, run.path_cycles()
    period_ns, macs = chip.clock_period_ns, run.counts["macs"].sum()
    return report(
        batch=run.batch,
        latency_ns=run.cycles.sum() * period_ns,
        batch_pj=run.batch_pj,
        interval_ns=plan.cycles * period_ns,
        period_ns=period_ns,
        macs=macs,
        at_peak_ns=macs / (chip.core_count * chip.array_rows * chip.array_columns) * period_ns,
        tables=run,
        explain=partial(
            explanation, path, run.layer_names, chip, _RELIEVING_FIELDS, partial(_saving, run_on, plan.cycles)
        ),
        area_mm2=sum(costs.area_mm2.values()),
        peak_power_mw=costs.peak_power_mw,
        used_local_memory_bytes=run.used_bytes,
        used_global_memory_bytes=run.global_memory_bytes(),
        used_core_count=run.core_count,
        bottleneck=bottleneck(path, run.layer_names),
    )


def _saving(run_on: Callable[[SystolicHardware], "Run"], cycles: float, other: SystolicHardware) -> float:
    return 1 - run_on(other).plan.cycles / cycles


class Run(Timeline):
    """Arrays have a row for each stage. Counts and energies are those of one batch, and times add up to its latency."""

    component_names, relieving_fields = PHYSICAL_COMPONENTS, _RELIEVING_FIELDS

    def __init__(self, plan: Plan, chip: SystolicHardware, costs: PhysicalCosts) -> None:
        self.plan, self.chip, self.costs, self.batch = plan, chip, costs, plan.batch
        self.layer_names = row_names([own[0] for own in plan.stages.launches])
        work, tiles, table = plan.work, plan.tiles, plan.stages.table
        # A round that is not full takes the time of one that is, but does only its own samples' work.
        self._filled = plan.batch / plan.stages.batch
        runs, timed = self._filled * work["turns"], max(plan.rounds, 1)
        self.cycles = timed * np.diff(work["end"], prepend=0)
        self._array_cycles, self._vector_cycles = (
            timed * work["turns"] * x for x in (tiles["cycles"], work["vector_cycles"])
        )
        self.cores_used = np.maximum(
            tiles["cores"], np.round(work["vector_core_cycles"] / np.maximum(work["vector_cycles"], 1))
        )
        self.core_count = int(self.cores_used.max())
        self.used_bytes = math.ceil((work["kept_bits"] + work["pinned_bits"] + work["tile_bits"]).max() / 8)
        self._dram = self._dram_bits()
        dram_bits = sum(self._dram.values())
        # The array's operands are counted as they enter it. The SIMD unit reads or writes everything else once.
        roles, is_simd = plan.stages.accesses["role"], tiles["dataflow"] < 0
        passes = np.where(roles == s.INPUT, (table["passes"] * is_simd)[plan.stages.accesses["stage"]], roles != s.HELD)
        to_cores_bits = runs * tiles["fed_bits"] + self._by_stage(plan.transfers["bits"] * passes)
        sum_bits, lane_cycles = runs * tiles["sum_bits"], runs * plan.lane_cycles
        self.counts = {
            "dram_bits": dram_bits,
            **self._dram,
            "shared_memory_bits": to_cores_bits + sum_bits + dram_bits,
            "macs": runs * table["macs"],
            "simd_operations": runs * table["instructions"],
        }
        held_cycles = self.cycles * plan.rounds / timed
        core_cycles = (
            plan.rounds * work["turns"] * np.maximum(tiles["cores"] * tiles["cycles"], work["vector_core_cycles"])
        )
        clocked_cycles = core_cycles if chip.power_gating else held_cycles * chip.core_count
        dynamic_pj = {
            "array": self.counts["macs"] * costs.mac_pj,
            "vector": lane_cycles * costs.lane_pj,
            "control": lane_cycles / chip.array_columns * costs.instruction_pj,
            "clock_tree": clocked_cycles * costs.core_clock_pj + held_cycles * costs.chip_clock_pj,
            "shared_memory": (to_cores_bits + dram_bits) * costs.memory_bit_pj + sum_bits * costs.sum_bit_pj,
            "network": to_cores_bits * costs.network_bit_pj,
            "global_memory": dram_bits * costs.dram_bit_pj,
            "off_chip_link": dram_bits * costs.link_bit_pj,
        }
        self._dynamic_pj = np.column_stack([dynamic_pj.get(name, 0 * dram_bits) for name in PHYSICAL_COMPONENTS])
        leaking = self._gated_cycles(held_cycles, core_cycles) if chip.power_gating else {}
        self._static_pj = chip.clock_period_ns * np.column_stack(
            [leaking.get(name, held_cycles) * costs.static_mw[name] for name in PHYSICAL_COMPONENTS]
        )
        self.batch_pj = float(self._dynamic_pj.sum() + self._static_pj.sum())

    def _by_stage(self, amounts: np.ndarray) -> np.ndarray:
        """From an amount for each access in one round."""
        accesses = self.plan.stages.accesses
        rounds = np.where(accesses["is_batched"], self._filled, self.plan.rounds)
        return np.bincount(accesses["stage"], amounts * rounds, len(self.cycles))

    def _dram_bits(self) -> dict[str, np.ndarray]:
        accesses, transfers = self.plan.stages.accesses, self.plan.transfers
        roles, tiles = accesses["role"], self.plan.tiles[accesses["stage"]]
        fetches = np.select([roles == s.INPUT, roles == s.HELD], [tiles["input_fetches"], tiles["held_fetches"]], 1)
        bits, is_simd = transfers["streamed"] * fetches + transfers["once"], tiles["dataflow"] < 0
        chosen = {
            "input": (roles == s.INPUT) & ~is_simd,
            "weight": roles == s.HELD,
            "partial_sum": np.zeros(len(roles), bool),  # A tile's sums are finished on the chip.
            "output": (roles == s.WRITE) & ~is_simd,
            "bias": roles == s.BIAS,
            "simd_read": (roles == s.READ) | (roles == s.INPUT) & is_simd,
            "simd_write": (roles == s.WRITE) & is_simd,
        }
        return {f"dram_{name}_bits": self._by_stage(bits * is_chosen) for name, is_chosen in chosen.items()}

    def _gated_cycles(self, cycles: np.ndarray, core_cycles: np.ndarray) -> dict[str, np.ndarray]:
        """As many as would leak as much awake. A core sleeps while it waits. Of the SRAM the tiles' room is awake,
        what keeps tensors is retained, and the rest is off.
        """
        work, size_bits = self.plan.work, 8 * self.chip._shared_memory_bytes
        awake, kept = work["tile_bits"] / size_bits, (work["kept_bits"] + work["pinned_bits"]) / size_bits
        in_cores = GATED_LOGIC * cycles + (1 - GATED_LOGIC) * core_cycles / self.chip.core_count
        memory = awake + RETAINED_SRAM * kept + UNPOWERED_SRAM * (1 - awake - kept)
        return dict.fromkeys(IN_CORES, in_cores) | {"shared_memory": memory * cycles}

    def global_memory_bytes(self) -> int:
        tensors = self.plan.tensors
        return self.passing_bytes() + math.ceil(tensors["pin_room"] @ tensors["is_parameter"] / 8)

    def passing_bytes(self) -> int:
        """The inputs and outputs, and the most of the other activations that is in DRAM at once."""
        tensors = self.plan.tensors
        spilt = tensors["room"] * (1 - tensors["kept"]) * tensors["is_temporary"]
        ends_bits = tensors["bits"] @ (1 - tensors["is_temporary"] - tensors["is_parameter"]) * max(self._filled, 1)
        return math.ceil((peak(tensors, spilt) + ends_bits) / 8)

    def path_cycles(self) -> dict[str, np.ndarray]:
        """An interface that outlasts the cores also has the work that it hides."""
        chip, working = self.chip, np.maximum(self._array_cycles, self._vector_cycles)
        moving = (
            self.counts["dram_bits"] / min(self.plan.rounds, 1) / (8 * chip._global_memory_gb_s * chip.clock_period_ns)
        )
        stall = np.maximum(self.cycles - working, 0)
        waiting = np.where((moving > working) & chip.overlap_transfers, np.clip(moving, stall, self.cycles), stall)
        on_array = self._array_cycles >= self._vector_cycles
        rest = self.cycles - waiting
        return {"array": rest * on_array, "SIMD unit": rest * ~on_array, "global memory": waiting}

    def idle_mw(self) -> np.ndarray:
        """Without gating the clock runs on. With it all logic sleeps, and the SRAM retains the weights that stay."""
        chip, costs, idle_mw = self.chip, self.costs, dict(self.costs.static_mw)
        if chip.power_gating:
            kept = self.plan.work["pinned_bits"].min() / (8 * chip._shared_memory_bytes)
            shares = {"shared_memory": RETAINED_SRAM * kept + UNPOWERED_SRAM * (1 - kept)}
            idle_mw = {name: mw * shares.get(name, GATED_LOGIC) for name, mw in idle_mw.items()}
        else:
            idle_mw["clock_tree"] = (chip.core_count * costs.core_clock_pj + costs.chip_clock_pj) / chip.clock_period_ns
        return np.array([idle_mw[name] for name in PHYSICAL_COMPONENTS])

    def shares(self) -> Shares:
        """Layers share the chip by their time on it."""
        areas = [self.costs.area_mm2[name] for name in PHYSICAL_COMPONENTS]
        energy_pj = (self._dynamic_pj + self._static_pj) / self.batch
        return Shares(energy_pj, np.outer(self.cycles / self.cycles.sum(), areas), self._static_pj / self.batch)

    def _parts(self) -> np.ndarray:
        """[stage, activity]. The SIMD unit has only the time by which it outlasts the array."""
        array, has_array = self._array_cycles, self._array_cycles > 0
        simd = np.maximum(self._vector_cycles - array, 0)
        stall = np.maximum(self.cycles - array - simd, 0)
        return np.column_stack([array, stall * has_array, simd, stall * ~has_array])

    def layer_columns(self) -> Columns:
        plan, parts = self.plan, np.round(self._parts())
        memory = {"kept_weight": "pinned_bits", "kept_activation": "kept_bits", "tile": "tile_bits"}
        whole = {
            "cycles": parts.sum(axis=1),
            **dict(zip(CYCLE_COLUMNS, parts.T, strict=True)),
            **self.counts,
            **{f"{name}_bytes": plan.work[field] / 8 for name, field in memory.items()},
            "used_core_count": self.cores_used,
        }
        return {
            **self._time_columns(),
            "operation": [own[0].operation for own in plan.stages.launches],
            "fused": [", ".join(dict.fromkeys(step.operation for step in own[1:])) for own in plan.stages.launches],
            **{name: np.round(values).astype(np.int64) for name, values in whole.items()},
            "samples": plan.stages.batch,
            "dataflow": np.array([*DATAFLOWS, None], object)[plan.tiles["dataflow"]],
            "tile": [
                " ".join(f"{name}={tile[name]}" for name in ("positions", "channels", "groups", "folded"))
                if tile["dataflow"] >= 0
                else None
                for tile in plan.tiles
            ],
        }

    def core_columns(self) -> Columns:
        """The memory is shared, so each core has all of it."""
        cores = np.arange(self.chip.core_count)
        busy = (cores[:, None] < self.cores_used) * np.maximum(self._array_cycles, self._vector_cycles)
        row, column = np.divmod(cores, default_shape(len(cores))[1])
        return {
            "row": row,
            "column": column,
            "layer": busy.argmax(axis=1),
            "busy_ms": self._ms(busy.sum(axis=1)),
            "used_local_memory_bytes": self.used_bytes,
        }

    def span_columns(self) -> Columns:
        """A layer's rounds are gathered, and its stalls after its computation."""
        return self._spans(self._parts(), self.cores_used, 1e-9 * self.cycles.sum())
