"""What the schedule predicts and the timing simulator observes, in one form."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from workbench.crossbar.executable import NarrowLayer

ACTIVITIES = ("matrix", "vector", "transfer", "global memory", "weight write")
SPAN = np.dtype([("core", "i4"), ("layer", "i4"), ("activity", "i1"), ("start_ns", "f8"), ("end_ns", "f8")])


@dataclass(frozen=True, eq=False)
class Measurement:
    """Time and dynamic energy of one batch. Leakage follows from the time, and is added by the report."""

    latency_ns: float  # in throughput mode, of the first batch through the empty pipeline
    interval_ns: float | None  # between finished batches in the steady state; throughput mode only
    dynamic_pj: np.ndarray  # [layer, component]
    layer_start_ns: np.ndarray
    layer_end_ns: np.ndarray
    busy_ns: np.ndarray  # [core, layer]: time with some unit at work, waiting left out
    activity_ns: np.ndarray  # [layer, activity], summed over cores
    global_busy_ns: np.ndarray  # [layer]: time on the global memory's port
    spans: Callable[[], np.ndarray]
    link_ns: np.ndarray | None = None  # [layer]: time on the busiest link, where several chips work


@dataclass(frozen=True, eq=False)
class Usage:
    """What a mapping or a program takes of the chip. None means unknown."""

    layer_names: tuple[str, ...]
    core_ids: np.ndarray  # cores that have a program
    groups: np.ndarray  # `executable.GROUP` records
    local_memory_bytes: np.ndarray  # for each of `core_ids`
    global_memory_bytes: int | None
    batch: int
    macs: int | None
    vector_macs: int = 0  # those of `macs` that no crossbar does
    narrow_layers: tuple[NarrowLayer, ...] = ()
