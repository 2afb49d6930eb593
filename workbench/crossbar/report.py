"""From a measurement, predicted or simulated, to a result: leakage, the result columns and the tables.

The path of `explain` is the estimate's at every fidelity. Where batches overlap, it is the last interval of the
busiest core's first batch. A field is chosen by pricing that path again with the field doubled. If none helps and the
chip is nearly full, it is `core_count`.

The column `bottleneck` splits the same path more cheaply, so it may name the other of two close resources. A result of
`wb.simulate` has no schedule, so its shares come from the program's load and are rougher, and a field is chosen by
timing the program again. Both count instruction issue with the unit concerned.

Layers:
    core_count: the cores that work on it.
    crossbar_count: the crossbars that it fills.

Components:
    crossbar: the arrays of cells.
    dac, adc: the converters at their rows and columns.
    shift_add: the adders that join the results of the bits.
    buffers: the macros' input and output buffers.
    vector: the vector units.
    matrix_unit: the matrix units, on a chip that has them.
    control: fetching, decoding and issuing instructions.
    local_memory: the cores' own memories.
    network: the routers and wires between cores.
    global_memory: the memory that all cores share.
    off_chip_link: the links that leave the chip.

Activities:
    matrix: multiplying matrices. Spans that lie close together are joined, in every activity.
    vector: work on the vector unit.
    transfer: moving data within or between cores.
    global memory: loads and stores.
    weight write: writing weights into crossbars.

Resources:
    crossbars: the crossbars, with their converters.
    vector unit, matrix unit: a core's digital units.
    local memory: its port.
    instruction issue: starting instructions, of which `rob_size` can be under way.
    network: messages between cores.
    data transfers: the network and local copies together, in `bottleneck` and from `wb.simulate`.
    global memory: loads and stores, with their way to the memory.
    weight writes: loading and writing weights.
    barriers: the points at which cores wait for each other.
    chip links: the links between the chips of a chain.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from workbench.core.explanation import Path, bottleneck
from workbench.core.layer_bits import HasWidths
from workbench.core.report import Columns, Shares, Tables, report
from workbench.core.result import Result
from workbench.crossbar.leakage import by_component, by_core, static_mw, used_crossbars
from workbench.crossbar.measurement import ACTIVITIES, Measurement, Usage
from workbench.crossbar.timing.machine import driven_bits
from workbench.hardware.costs import COMPONENTS, MACRO_COMPONENTS, Costs

if TYPE_CHECKING:
    import pandas as pd

_RESOURCES = dict(
    zip(ACTIVITIES, ("crossbars", "vector unit", "data transfers", "global memory", "weight writes"), strict=True)
)
_WAY_TO_MEMORY = ("global_memory_gb_s", "global_memory_port_bytes", "flit_bytes")
# These leave the mapping valid, so their effect can be found without another.
RELIEVING_FIELDS = {
    "crossbars": ("adc_count", "dac_count", "dac_bits"),
    "vector unit": ("vector_width",),
    "matrix unit": ("matrix_unit_macs",),
    "local memory": ("local_memory_port_bytes",),
    "instruction issue": ("rob_size",),
    "network": ("flit_bytes",),
    "global memory": _WAY_TO_MEMORY,
    "weight writes": _WAY_TO_MEMORY,
    "chip links": ("chip_link_gb_s",),
}


class Why(NamedTuple):
    """What a result says of its critical path."""

    path_ns: Path
    explain: Callable[[], pd.DataFrame] | None = None


def component_names(costs: Costs) -> list[str]:
    """Those that the chip has. The matrix unit is last, so they head any array by component."""
    return [name for name in COMPONENTS if name != "matrix_unit" or costs.matrix_unit_macs]


def result_of(measurement: Measurement, usage: Usage, costs: Costs, why: Why | None = None) -> Result:
    why = why or Why(likely_path_ns(measurement))
    static_pj = _static_mw(measurement, usage, costs)
    static_pj *= measurement.interval_ns or measurement.latency_ns
    return report(
        batch=usage.batch,
        latency_ns=measurement.latency_ns,
        batch_pj=measurement.dynamic_pj.sum() + static_pj.sum(),
        interval_ns=measurement.interval_ns,
        period_ns=costs.period_ns,
        macs=usage.macs,
        at_peak_ns=_at_peak_ns(usage, costs),
        tables=_CrossbarTables(measurement, usage, costs, static_pj),
        explain=why.explain,
        area_mm2=None if costs.area_mm2 is None else float(sum(costs.area_mm2.values())),
        peak_power_mw=costs.peak_power_mw,
        used_local_memory_bytes=int(usage.local_memory_bytes.max(initial=0)),
        used_global_memory_bytes=usage.global_memory_bytes,
        used_core_count=_working_core_count(measurement, usage) if usage.macs is None else len(usage.core_ids),
        used_crossbar_count=used_crossbars(usage.groups, costs).sum(),
        bottleneck=bottleneck(why.path_ns, usage.layer_names),
    )


def _static_mw(measurement: Measurement, usage: Usage, costs: Costs, is_waiting: bool = False) -> np.ndarray:
    # Our programs reach pimsim-nn as a directory, in which every core up to the last used one exists.
    powered_cores = len(usage.core_ids) if usage.macs is None else int(usage.core_ids.max()) + 1
    local_bytes = by_core(usage.local_memory_bytes, usage.core_ids, costs)
    return static_mw(measurement, usage.groups, powered_cores, local_bytes, costs, is_waiting)


def _working_core_count(measurement: Measurement, usage: Usage) -> int:
    """Another compiler's program may list cores that it gives nothing to do."""
    return int(measurement.busy_ns[usage.core_ids].any(axis=1).sum())


def _at_peak_ns(usage: Usage, costs: Costs) -> float | None:
    """The peak is the crossbars', so what the vector and matrix units multiply does not count towards it."""
    if not (macs := usage.macs and usage.macs - usage.vector_macs):
        return None
    narrow = usage.narrow_layers
    others_ns = at_peak_ns(macs - sum(layer.macs for layer in narrow), costs, costs)
    return others_ns + sum(at_peak_ns(layer.macs, layer, costs) for layer in narrow) or None


def at_peak_ns(macs: int, widths: HasWidths, costs: Costs) -> float:
    """The time of so many multiply-adds on all crossbars together."""
    matrix, bits = costs.matrix, driven_bits(costs, widths.activation_bits, costs.activation_bits)
    weights = costs.all_core_count * matrix.crossbar_count * matrix.rows * costs.weights_per_row(widths.weight_bits)
    return macs * costs.multiply_ns(bits) / weights if weights else 0.0


def resources_ns(activity_ns: np.ndarray, measurement: Measurement) -> dict[str, np.ndarray]:
    """From [activity, layer]. A matrix unit's work is a `vector` activity, and is told apart by its energy."""
    path = {_RESOURCES[name]: times_ns for name, times_ns in zip(ACTIVITIES, activity_ns, strict=True)}
    uses_unit = measurement.dynamic_pj[:, COMPONENTS.index("matrix_unit")] > 0
    return path | {"vector unit": path["vector unit"] * ~uses_unit, "matrix unit": path["vector unit"] * uses_unit}


def with_link_path(path_ns: Path, link_ns: np.ndarray | None, interval_ns: float | None) -> Path:
    """Where the links set the interval, they are all of the path."""
    if link_ns is None:
        return path_ns
    if interval_ns:
        return {"chip links": link_ns} if link_ns.sum() >= interval_ns else path_ns
    return {**path_ns, "chip links": link_ns}


def likely_path_ns(measurement: Measurement) -> Path:
    """For a program that comes without its schedule.

    It is the most loaded of the cores and the global memory's port. Where that is idle for most of a latency, each
    instant goes to the layers that are under way.
    """
    layer_ns, activity_ns = measurement.busy_ns[measurement.busy_ns.sum(axis=1).argmax()], measurement.activity_ns.T
    port_ns = measurement.global_busy_ns
    if not measurement.interval_ns and 2 * max(layer_ns.sum(), port_ns.sum()) < measurement.latency_ns:
        starts_ns, ends_ns = measurement.layer_start_ns, measurement.layer_end_ns
        edges_ns = np.unique([starts_ns, ends_ns])
        firsts, lasts = np.searchsorted(edges_ns, starts_ns), np.searchsorted(edges_ns, ends_ns)
        counts = np.cumsum(np.bincount(firsts, minlength=len(edges_ns)) - np.bincount(lasts, minlength=len(edges_ns)))
        shares_ns = np.append(0, np.cumsum(np.diff(edges_ns) / np.maximum(counts[:-1], 1)))
        layer_ns = np.minimum(shares_ns[lasts] - shares_ns[firsts], activity_ns.sum(axis=0))
    elif port_ns.sum() >= layer_ns.sum():
        return {"global memory": port_ns}
    mix = activity_ns / np.where(activity_ns.any(axis=0), activity_ns.sum(axis=0), 1)
    return resources_ns(mix * layer_ns, measurement)


class _CrossbarTables(Tables):
    def __init__(self, measurement: Measurement, usage: Usage, costs: Costs, static_pj: np.ndarray) -> None:
        """`static_pj` is by component, for one batch."""
        self._measurement, self._usage, self._costs, self._static_pj = measurement, usage, costs, static_pj
        self.layer_names = usage.layer_names
        self.component_names = component_names(costs)

    def idle_mw(self) -> np.ndarray:
        return _static_mw(self._measurement, self._usage, self._costs, is_waiting=True)[: len(self.component_names)]

    def shares(self) -> Shares:
        """Layers share the area of the macros by the crossbars that they hold, and all else by busy time."""
        busy_ns, counts, area_mm2 = self._measurement.busy_ns.sum(axis=0), self._crossbar_counts(), None
        by_time = busy_ns / busy_ns.sum() if busy_ns.any() else np.full(len(busy_ns), 1 / len(busy_ns))
        if self._costs.area_mm2 is not None:
            by_crossbars = counts / counts.sum() if counts.any() else by_time
            fractions = np.column_stack([by_crossbars if name in MACRO_COMPONENTS else by_time for name in COMPONENTS])
            area_mm2 = fractions * by_component(self._costs.area_mm2)
        static_pj, batch = np.outer(by_time, self._static_pj), self._usage.batch
        energy_pj, listed = self._measurement.dynamic_pj + static_pj, np.isin(COMPONENTS, self.component_names)
        area_mm2 = None if area_mm2 is None else area_mm2[:, listed]
        return Shares(energy_pj[:, listed] / batch, area_mm2, static_pj[:, listed] / batch)

    def layer_columns(self) -> Columns:
        measurement = self._measurement
        return {
            "start_ms": measurement.layer_start_ns / 1e6,
            "end_ms": measurement.layer_end_ns / 1e6,
            "busy_ms": measurement.busy_ns.max(axis=0) / 1e6,
            "core_count": np.count_nonzero(measurement.busy_ns, axis=0),
            "crossbar_count": self._crossbar_counts(),
        }

    def core_columns(self) -> Columns:
        count, busy_ns = self._costs.core_count, self._measurement.busy_ns
        rows, columns = np.divmod(np.arange(count), self._costs.network.mesh_columns)
        idle = (0, count - len(busy_ns))
        return {
            "row": rows,
            "column": columns,
            "layer": np.pad(busy_ns.argmax(axis=1), idle),
            # The estimate counts each of the units that work at once.
            "busy_ms": np.pad(np.minimum(busy_ns.sum(axis=1), self._measurement.latency_ns), idle) / 1e6,
            "used_local_memory_bytes": by_core(self._usage.local_memory_bytes, self._usage.core_ids, self._costs),
        }

    def span_columns(self) -> Columns:
        spans = self._measurement.spans()
        return {
            "core": spans["core"],
            "layer": spans["layer"],
            "activity": np.array(ACTIVITIES, object)[spans["activity"]],
            "start_ms": spans["start_ns"] / 1e6,
            "end_ms": spans["end_ns"] / 1e6,
        }

    def _crossbar_counts(self) -> np.ndarray:
        groups, count = self._usage.groups, len(self.layer_names)
        # A program that was edited by hand keeps its weight map, but is reported as one layer.
        return np.bincount(groups["layer"] * (count > 1), groups["crossbars"], count).astype(np.int64)
