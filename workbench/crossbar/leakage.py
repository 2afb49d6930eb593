"""A crossbar chip's static power while it runs a program, with what power gating saves."""

from collections.abc import Mapping

import numpy as np

from workbench.crossbar.measurement import Measurement
from workbench.hardware.costs import COMPONENTS, MACRO_COMPONENTS, Costs

_IN_MACRO = np.isin(COMPONENTS, MACRO_COMPONENTS)
_MATRIX_UNIT, _LOCAL_MEMORY = COMPONENTS.index("matrix_unit"), COMPONENTS.index("local_memory")


def by_component(values: Mapping[str, float]) -> np.ndarray:
    return np.array([values.get(name, 0.0) for name in COMPONENTS])


def used_crossbars(groups: np.ndarray, costs: Costs) -> np.ndarray:
    """For each core. Groups that share crossbars, as weight sets or by being written in turn, count those once."""
    starts = (groups["core"].astype(np.int64) << 32) + groups["first_crossbar"]
    order = np.argsort(starts, kind="stable")
    starts = starts[order]
    reach = np.maximum.accumulate(starts + groups["crossbars"][order])
    starts[1:] = np.maximum(starts[1:], reach[:-1])
    slots = np.bincount(groups["core"][order], reach - starts, costs.core_count)
    return np.minimum(slots, costs.matrix.crossbar_count).astype(np.int64)


def by_core(values: np.ndarray, core_ids: np.ndarray, costs: Costs) -> np.ndarray:
    """From counts for the cores in use."""
    spread = np.zeros(costs.core_count, np.int64)
    spread[core_ids] = values
    return spread


def static_mw(
    measurement: Measurement,
    groups: np.ndarray,
    powered_cores: int,
    local_bytes: np.ndarray,
    costs: Costs,
    is_waiting: bool = False,
) -> np.ndarray:
    """By component, in a run or between two. Only pimsim-nn's rules leave out the cores beyond `powered_cores`.

    `local_bytes` is what the program takes of each local memory, by core.
    """
    core_mw, chip_mw = by_component(costs.core_static_mw), by_component(costs.chip_static_mw)
    spare_mw = by_component(costs.chain.spare_static_mw if costs.chain else {})
    if not costs.gating:
        return (costs.core_count if costs.physical else powered_cores) * core_mw + chip_mw + spare_mw
    time_ns, idle = measurement.interval_ns or measurement.latency_ns, by_component(costs.gating.idle)
    busy_ns = np.outer(measurement.busy_ns.sum(axis=1), np.ones(len(COMPONENTS)))
    # The matrix unit wakes only for the layers that use it.
    busy_ns[:, _MATRIX_UNIT] = measurement.busy_ns @ (measurement.dynamic_pj[:, _MATRIX_UNIT] > 0)
    awake = np.minimum(busy_ns / time_ns, 1)
    crossbar_share = used_crossbars(groups, costs)[: len(busy_ns), None] / costs.matrix.crossbar_count
    used = np.where(_IN_MACRO, crossbar_share, awake > 0)  # [core, component]
    used[:, _LOCAL_MEMORY] *= np.minimum(local_bytes[: len(used)] / costs.local_memory.size_bytes, 1)
    waking = 0 if is_waiting else 1 - idle
    in_use = (used * (idle + awake * waking)).sum(axis=0)
    cores = in_use + (costs.core_count - used.sum(axis=0)) * by_component(costs.gating.unused)
    port_share = min(measurement.global_busy_ns.sum() / time_ns, 1)
    return cores * core_mw + (idle + port_share * waking) * chip_mw + spare_mw


def idle_mw(costs: Costs) -> np.ndarray:
    """By component, of all chips while they hold their data and wait."""
    all_mw = costs.all_core_count * by_component(costs.core_static_mw) + by_component(costs.chip_static_mw)
    return all_mw * by_component(costs.gating.idle) if costs.gating else all_mw
