"""The times in a run's tables, under either set of rules.

`layers` has a row for each kernel: a product or an operation of the SIMD unit, with the work that is fused to it.
Further rows of one layer are named `LAYER (2)` and so on, there and in `bottleneck`. Counts are for one batch.
`explain` chooses a field by planning the model again with the field doubled.

Layers:
    operation: SimDIT's name for the kernel, or else the model's.
    tile: the tile that was chosen.
    cycles: the sum of the next four columns. SIMD work that is hidden behind the array's does not count.
    array_compute_cycles, array_stall_cycles: those in which the array works, and waits for data.
    simd_compute_cycles, simd_stall_cycles: those in which the SIMD unit works, and waits for data.
    dram_bits: all traffic to and from DRAM, which is the sum of the next seven columns.
    dram_input_bits, dram_weight_bits, dram_partial_sum_bits, dram_output_bits, dram_bias_bits: the array's.
    dram_simd_read_bits, dram_simd_write_bits: the SIMD unit's.
    macs, simd_operations: the work of the array and of the SIMD unit, without padding.

Components:
    array: the multipliers, with their registers.
    vector: the SIMD units.
    control: fetching and decoding instructions.
    global_memory: the DRAM.
    off_chip_link: the interface to it.

Activities:
    array, SIMD unit: that unit at work.
    array stall, SIMD stall: it waits for data. A layer's stalls are gathered after its computation, and so are the
        parts of a batch.

Resources:
    array, SIMD unit: that unit at work.
"""

from typing import Any

import numpy as np

from workbench.core.report import Columns, Tables
from workbench.hardware.systolic import SystolicHardware
from workbench.systolic.kernels import ACTIVITIES


class Timeline(Tables):
    """Of layers that run one after another."""

    chip: SystolicHardware
    cycles: np.ndarray  # by layer

    def _time_columns(self) -> Columns:
        end_ms = self._ms(self.cycles.cumsum())
        return {"start_ms": np.append(0.0, end_ms[:-1]), "end_ms": end_ms, "busy_ms": self._ms(self.cycles)}

    def _spans(self, parts: np.ndarray, cores: np.ndarray, least_cycles: float = 0.0) -> Columns:
        """`parts` is cycles by [layer, activity]. Each above `least_cycles` is a span on each of its layer's cores."""
        ends = parts.cumsum().reshape(parts.shape)
        layers, activities = np.nonzero(parts > least_cycles)
        counts = cores[layers].astype(int)
        spans = np.repeat(layers, counts), np.repeat(activities, counts)
        return {
            "core": np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts),
            "layer": spans[0],
            "activity": np.array(ACTIVITIES, object)[spans[1]],
            "start_ms": self._ms((ends - parts)[spans]),
            "end_ms": self._ms(ends[spans]),
        }

    def _ms(self, cycles: Any) -> Any:
        return cycles * self.chip.clock_period_ns / 1e6
