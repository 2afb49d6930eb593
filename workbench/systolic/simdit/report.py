"""From the cost of each kernel to a result: energy, the result columns and the tables.

Layers:
    input_buffer_bits, weight_buffer_bits, output_buffer_bits, bias_buffer_bits, vector_memory_bits: the traffic of each
        SRAM, with its fills and drains.
    immediate_bits, instruction_bits: the SIMD unit's constants and instruction fetches.

Components:
    input_buffer, weight_buffer, output_buffer, bias_buffer: the array's SRAMs.
    vector_memory: the SIMD unit's SRAM.

Resources:
    input port, weight port, output port, vector port: waiting for DRAM at that port.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from workbench.core.explanation import bottleneck, explanation
from workbench.core.report import Columns, Shares, report
from workbench.core.result import Result
from workbench.hardware.pricing.systolic import SystolicCosts
from workbench.hardware.systolic import BUFFERS, COMPONENTS, SystolicHardware
from workbench.systolic.kernels import CYCLE_COLUMNS, DRAM_COLUMNS, Counts, Workload, row_names
from workbench.systolic.timeline import Timeline

# The traffic with DRAM that passes through each buffer.
_FILLS = {
    "input_buffer": ("dram_input_bits",),
    "weight_buffer": ("dram_weight_bits",),
    "output_buffer": ("dram_partial_sum_bits", "dram_output_bits"),
    "bias_buffer": ("dram_bias_bits",),
    "vector_memory": ("dram_simd_read_bits", "dram_simd_write_bits"),
}
_RELIEVING_FIELDS = {
    "array": ("array_rows", "array_columns"),
    "SIMD unit": ("array_columns",),
    "vector port": ("vector_port_bits",),
    "input port": ("input_port_bits", "input_buffer_bytes"),
    "weight port": ("weight_port_bits", "array_rows"),  # the array takes at most a weight a row in a cycle
    "output port": ("output_port_bits", "weight_buffer_bytes"),
}
Tiled = Sequence[tuple[Counts, Any]]  # the cost and the tile of each distinct kernel


def result_of(run: "TiledRun", run_on: Callable[[SystolicHardware], "TiledRun"]) -> Result:
    """`run_on` runs the same work on another chip."""
    workload, chip, costs = run.workload, run.chip, run.costs
    path, saving = run.path_cycles(), partial(_saving, run_on, run.cycles.sum())
    macs, period_ns = run.counts["macs"].sum(), chip.clock_period_ns
    widths = (chip.activation_bits, chip.weight_bits, chip.partial_sum_bits)
    return report(
        batch=workload.batch,
        latency_ns=run.cycles.sum() * period_ns,
        batch_pj=run.dynamic_pj.sum() + run.static_pj.sum(),
        period_ns=period_ns,
        macs=macs,
        at_peak_ns=macs / (chip.array_rows * chip.array_columns) * period_ns,
        tables=run,
        explain=partial(explanation, path, run.layer_names, chip, _RELIEVING_FIELDS, saving),
        area_mm2=sum(costs.area_mm2.values()),
        peak_power_mw=costs.peak_power_mw,
        used_local_memory_bytes=run.used_bytes,
        used_global_memory_bytes=None if workload.live is None else math.ceil((workload.live @ widths).max() / 8),
        bottleneck=bottleneck(path, run.layer_names),
    )


def _saving(run_on: Callable[[SystolicHardware], "TiledRun"], cycles: float, other: SystolicHardware) -> float:
    return 1 - run_on(other).cycles.sum() / cycles


class TiledRun(Timeline):
    """Arrays have a row for each step, and are for one batch."""

    component_names, relieving_fields, core_count = COMPONENTS, _RELIEVING_FIELDS, 1

    def __init__(self, workload: Workload, tiled: Tiled, chip: SystolicHardware, costs: SystolicCosts) -> None:
        self.workload, self._tiled, self.chip, self.costs = workload, tiled, chip, costs
        self.layer_names = row_names(workload.steps)
        repeats = np.array([step.repeats for step in workload.steps])
        table = np.array([counts for counts, _ in tiled], float)[workload.distinct[1]] * repeats[:, None]
        self.counts = counts = dict(zip(Counts._fields, table.T, strict=True))
        self.used_bytes = max(each.tile_bytes for each, _ in tiled)
        self.cycles = sum(counts[name] for name in CYCLE_COLUMNS) + np.zeros(len(table))
        self._fills = {name: sum(counts[each] for each in flows) for name, flows in _FILLS.items()}
        self._dram_bits = counts["dram_bits"] = sum(self._fills.values())
        dynamic_pj = {
            "array": counts["macs"] * costs.mac_pj + counts["array_slots"] * costs.shift_pj,
            "vector": counts["lane_cycles"] * costs.lane_pj,
            "control": counts["instruction_bits"] / 32 * costs.instruction_pj,
            "global_memory": self._dram_bits * costs.dram_bit_pj,
            "off_chip_link": self._dram_bits * costs.link_bit_pj,
        }
        for name in BUFFERS:
            beside, fills = counts[f"{name}_bits"], self._fills[name]
            dynamic_pj[name] = beside * costs.bank_bit_pj[name] + fills * costs.fill_bit_pj[name]
        self.dynamic_pj = np.column_stack([dynamic_pj[name] for name in COMPONENTS])
        static_mw, idle = (
            np.array([each[name] for name in COMPONENTS]) for each in (costs.static_mw, costs.idle_share)
        )
        leaking_cycles = np.outer(self.cycles, idle) + self._awake_cycles() * (1 - idle)
        self.static_pj = leaking_cycles * chip.clock_period_ns * static_mw

    def _awake_cycles(self) -> np.ndarray:
        """[step, component]. A unit sleeps unless it computes, and a memory unless its unit computes or it fills."""
        counts = self.counts
        array, simd = (counts[f"{unit}_compute_cycles"] + counts[f"{unit}_stall_cycles"] for unit in ("array", "simd"))
        awake = dict.fromkeys(BUFFERS, array) | {
            "array": counts["array_compute_cycles"],
            "vector": counts["simd_compute_cycles"],
            "vector_memory": simd,
        }
        return np.column_stack([awake.get(name, self.cycles) for name in COMPONENTS])

    def passing_bytes(self) -> int:
        """The most of the activations and sums that is in DRAM at once."""
        assert self.workload.live is not None
        return math.ceil((self.workload.live @ (self.chip.activation_bits, 0, self.chip.partial_sum_bits)).max() / 8)

    def path_cycles(self) -> dict[str, np.ndarray]:
        """A stall is its busiest port's. A port that outlasts the array also has the work that it hides."""
        counts, chip = self.counts, self.chip
        weight_bits = np.array([step.widths.weight_bits for step in self.workload.steps])
        weight_port_bits = np.minimum(chip._used_weight_port_bits, chip.array_rows * weight_bits)
        loads = {
            "input port": self._fills["input_buffer"] / chip.input_port_bits,
            "weight port": (self._fills["weight_buffer"] + self._fills["bias_buffer"]) / weight_port_bits,
            "output port": self._fills["output_buffer"] / chip.output_port_bits,
        }
        compute, stall = counts["array_compute_cycles"], counts["array_stall_cycles"]
        busiest = np.argmax(list(loads.values()), axis=0)
        port = np.clip(np.max(list(loads.values()), axis=0), stall, compute + stall)
        port = np.where(port > compute, port, stall)
        return {
            "array": compute + stall - port,
            "SIMD unit": counts["simd_compute_cycles"],
            "vector port": counts["simd_stall_cycles"],
            **{name: port * (busiest == index) for index, name in enumerate(loads)},
        }

    def idle_mw(self) -> np.ndarray:
        return np.array([self.costs.static_mw[name] * self.costs.idle_share[name] for name in COMPONENTS])

    def shares(self) -> Shares:
        """Layers share the chip by their time on it."""
        area_mm2 = np.outer(self.cycles / self.cycles.sum(), [self.costs.area_mm2[name] for name in COMPONENTS])
        batch = self.workload.batch
        return Shares((self.dynamic_pj + self.static_pj) / batch, area_mm2, self.static_pj / batch)

    def layer_columns(self) -> Columns:
        counts = self.counts
        whole = {
            "cycles": self.cycles,
            **{name: counts[name] for name in CYCLE_COLUMNS},
            "dram_bits": self._dram_bits,
            **{name: counts[name] for name in DRAM_COLUMNS},
            **{f"{name}_bits": counts[f"{name}_bits"] + self._fills[name] for name in BUFFERS},
            **{name: counts[name] for name in ("immediate_bits", "instruction_bits", "macs", "simd_operations")},
        }
        tiles = [" ".join(f"{axis}={size}" for axis, size in tile._asdict().items()) for _, tile in self._tiled]
        return {
            **self._time_columns(),
            "operation": [step.operation for step in self.workload.steps],
            **{name: values.astype(np.int64) for name, values in whole.items()},
            "tile": [tiles[place] for place in self.workload.distinct[1]],
        }

    def core_columns(self) -> Columns:
        """The chip is one core."""
        return {
            "row": 0,
            "column": 0,
            "layer": [self.cycles.argmax()],
            "busy_ms": [self._ms(self.cycles.sum())],
            "used_local_memory_bytes": self.used_bytes,
        }

    def span_columns(self) -> Columns:
        """A layer's stalls are gathered after its computation."""
        cycles = np.column_stack([self.counts[name] for name in CYCLE_COLUMNS])
        return self._spans(cycles, np.ones(len(cycles)))
