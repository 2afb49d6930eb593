"""Adds a schedule up into the measurement that the simulator would make, and into what it takes of the chip."""

import math

import numpy as np

from workbench.core.errors import does_not_fit
from workbench.core.jit import kernel
from workbench.core.layer_bits import FULL
from workbench.core.records import record_type
from workbench.crossbar.compiler.lower.network import MatrixHead
from workbench.crossbar.compiler.route.pricing import TRANSFER
from workbench.crossbar.compiler.schedule.occupancy import occupancy_ns
from workbench.crossbar.compiler.schedule.ordering import Schedule
from workbench.crossbar.executable import NarrowLayer
from workbench.crossbar.links import with_links
from workbench.crossbar.measurement import ACTIVITIES, SPAN, Measurement, Usage
from workbench.hardware.costs import COMPONENTS, Costs
from workbench.ir import counts
from workbench.model import Model

_TOTALS = record_type("count", "own_ns peer_ns start_ns end_ns")
# Gaps shorter than this share of the whole would not show on a timeline.
_TIMELINE_RESOLUTION = 1 / 500


def measure(order: Schedule, costs: Costs, repeats: bool) -> Measurement:
    flow, prices, network = order.dataflow.streams, order.dataflow.prices, order.dataflow.mapping.network
    firings, choice_count, layer_count = order.firings, len(flow.choices), len(network.names)
    # One entry for each template of each stream, and then one for each copy of those in a run that repeats.
    streams = flow.streams[np.searchsorted(flow.streams["first_choice"], np.arange(choice_count), "right") - 1]
    totals, occupied_ns = _totals(firings, choice_count), occupancy_ns(order, streams, costs)
    origins, streams, delays_ns, skipped_ns = _with_repeats(order, streams, totals)
    totals, own = totals[origins], prices[flow.choices[origins]]
    layers, counts = network.name_numbers[streams["layer"]], totals["count"]

    energy_pj = own["energy_pj"] + prices["energy_pj"][streams["peer_template"]] * (streams["peer"] >= 0)[:, None]
    energy_pj[:, COMPONENTS.index("network")] += _network_pj(streams, own, costs)
    dynamic_pj = np.column_stack([np.bincount(layers, each * counts, layer_count) for each in energy_pj.T])

    def by_layer(rows: np.ndarray, row_count: int, times_ns: np.ndarray) -> np.ndarray:
        return np.bincount(rows * layer_count + layers, times_ns, row_count * layer_count).reshape(row_count, -1)

    busy_ns = by_layer(streams["core"], costs.core_count, occupied_ns[origins, 0])
    busy_ns += by_layer(np.maximum(streams["peer"], 0), costs.core_count, occupied_ns[origins, 1])
    activity_ns = by_layer(own["activity"], len(ACTIVITIES), totals["own_ns"] + totals["peer_ns"]).T
    beat_ns = np.where(own["stores"], costs.global_memory.write_ns, costs.global_memory.read_ns)

    start_ns, end_ns = np.full(layer_count, np.inf), np.zeros(layer_count)
    # A layer starts when it first multiplies, or else computes: its biases are loaded, and even added, long before.
    ranks, first_ranks = np.minimum(own["activity"], TRANSFER), np.full(layer_count, TRANSFER)
    np.minimum.at(first_ranks, layers, ranks)
    counted = ranks == first_ranks[layers]
    np.minimum.at(start_ns, layers[counted], (totals["start_ns"] + delays_ns)[counted])
    np.maximum.at(end_ns, layers, totals["end_ns"] + delays_ns)
    start_ns = np.minimum(start_ns, end_ns)
    global_busy_ns = np.bincount(layers, own["global_beats"] * beat_ns * counts, layer_count)
    latency_ns = order.latency_ns + skipped_ns

    def spans() -> np.ndarray:
        return _spans(firings, origins, streams, layers, own["activity"], delays_ns, latency_ns * _TIMELINE_RESOLUTION)

    measurement = Measurement(
        latency_ns=latency_ns,
        interval_ns=max((order.interval_ns or 0) + skipped_ns, float(global_busy_ns.sum())) if repeats else None,
        dynamic_pj=dynamic_pj,
        layer_start_ns=start_ns,
        layer_end_ns=end_ns,
        busy_ns=busy_ns,
        activity_ns=activity_ns,
        global_busy_ns=global_busy_ns,
        spans=spans,
    )
    sent = streams["peer"] >= 0
    flits = (own["flits"] * counts)[sent]
    return with_links(measurement, streams["core"][sent], streams["peer"][sent], flits, layers[sent], costs)


def _totals(firings: np.ndarray, choice_count: int) -> np.ndarray:
    totals = np.zeros(choice_count, _TOTALS)
    totals["start_ns"] = np.inf
    _add_up(firings, totals)
    return totals


@kernel
def _add_up(firings: np.ndarray, totals: np.ndarray) -> None:
    for firing in firings:
        total = totals[firing.choice]
        total.count += 1
        total.own_ns += firing.end - firing.start
        total.peer_ns += firing.peer_end - firing.peer_start
        total.start_ns = min(total.start_ns, firing.start)
        total.end_ns = max(total.end_ns, firing.end, firing.peer_end)


def _with_repeats(
    order: Schedule, streams: np.ndarray, totals: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Adds the runs that were not scheduled. Returns each entry's origin, stream and delay, and the time added."""
    mapping, origins, copies = order.dataflow.mapping, [np.arange(len(streams))], [streams]
    if not mapping.repeats:
        return origins[0], streams, np.zeros(len(streams)), 0.0
    shards = mapping.shards
    starts_ns, ends_ns = np.full(shards["phase"].max() + 1, np.inf), np.zeros(shards["phase"].max() + 1)
    np.minimum.at(starts_ns, streams["phase"], totals["start_ns"])
    np.maximum.at(ends_ns, streams["phase"], totals["end_ns"])
    skipped_ns, moved_ns = np.zeros((2, len(ends_ns)))
    for repeat in mapping.repeats:
        origins.append(np.flatnonzero(streams["phase"] == repeat.like_phase))
        copy, cores = streams[origins[-1]], np.full(shards["core"].max() + 2, -1)
        cores[shards["core"][shards["phase"] == repeat.like_phase]] = shards["core"][shards["phase"] == repeat.phase]
        copy["core"], copy["peer"], copy["phase"] = cores[copy["core"]], cores[copy["peer"]], repeat.phase
        copy["layer"] += repeat.layers.start - repeat.like_layers.start
        copies.append(copy)
        skipped_ns[repeat.phase] = ends_ns[repeat.like_phase] - starts_ns[repeat.like_phase]
        moved_ns[repeat.phase] = ends_ns[: repeat.phase].max() - starts_ns[repeat.like_phase]
    streams = np.concatenate(copies)
    delays_ns = np.cumsum(skipped_ns) - skipped_ns + moved_ns
    return np.concatenate(origins), streams, delays_ns[streams["phase"]], float(skipped_ns.sum())


def usage(order: Schedule, measurement: Measurement, model: Model, costs: Costs) -> Usage:
    dataflow, network = order.dataflow, order.dataflow.mapping.network
    in_flight = math.ceil(measurement.latency_ns / (measurement.interval_ns or measurement.latency_ns))
    global_bytes = dataflow.constant_bytes + in_flight * dataflow.frame_bytes
    if dataflow.mapping.reloads:
        global_bytes += -(-dataflow.arrays.stored_bits(costs.weight_bits) // 8)
    available = costs.global_memory.size_bytes
    if global_bytes > available:
        raise does_not_fit(global_bytes, "bytes of global memory", "the chip", available)
    heads = [(layer.name, layer.head) for layer in network.layers if isinstance(layer.head, MatrixHead)]
    return Usage(
        layer_names=tuple(network.names),
        core_ids=order.cores,
        groups=dataflow.arrays.groups(),
        local_memory_bytes=local_memory_bytes(order),
        global_memory_bytes=global_bytes,
        batch=model.batch,
        macs=model.macs,
        vector_macs=model.macs - sum(counts.macs(head.operation) for _, head in heads),
        narrow_layers=tuple(
            NarrowLayer(network.names[name], *head.widths.on(costs), counts.macs(head.operation))
            for name, head in heads
            if head.widths != FULL
        ),
    )


def local_memory_bytes(order: Schedule) -> np.ndarray:
    mapping, ends = order.dataflow.mapping, order.dataflow.streams.areas["end"]
    used_bytes, phases, cores = ends.max(axis=0), mapping.shards["phase"], mapping.shards["core"]
    for repeat in mapping.repeats:
        np.maximum.at(
            used_bytes, cores[phases == repeat.phase], ends[repeat.like_phase, cores[phases == repeat.like_phase]]
        )
    return used_bytes[order.cores]


def _network_pj(streams: np.ndarray, prices: np.ndarray, costs: Costs) -> np.ndarray:
    """Of one firing. A peer of -1 indexes global memory, the last node."""
    table, flits = costs.network.energy_pj, prices["flits"]
    there_pj, back_pj = table[streams["core"], streams["peer"]], table[streams["peer"], streams["core"]]
    return (
        prices["messages"] * ((flits + 1) * there_pj + back_pj)
        + (prices["stores"] > 0) * flits * there_pj
        + prices["loads"] * there_pj
        + (prices["loads"] > 0) * costs.physical * flits * back_pj
    )


def _spans(
    firings: np.ndarray, origins: np.ndarray, streams: np.ndarray, layers: np.ndarray, activities: np.ndarray,
    delays_ns: np.ndarray, gap_ns: float,
) -> np.ndarray:  # fmt: skip
    sides = []
    for core, start, end in ("core", "start", "end"), ("peer", "peer_start", "peer_end"):
        own = firings[streams[core][firings["choice"]] >= 0]
        own = own[np.argsort(own["choice"], kind="stable")]
        choices, starts_ns, ends_ns = _joined(own["choice"], own[start], own[end], gap_ns)
        # Every entry has the spans of its origin.
        firsts, counts = np.searchsorted(choices, origins), np.bincount(choices, minlength=len(origins))[origins]
        entries = np.repeat(np.arange(len(origins)), counts)
        at = np.arange(len(entries)) + np.repeat(firsts - np.cumsum(counts) + counts, counts)
        side = np.empty(len(at), SPAN)
        side["core"], side["layer"], side["activity"] = streams[core][entries], layers[entries], activities[entries]
        side["start_ns"], side["end_ns"] = starts_ns[at] + delays_ns[entries], ends_ns[at] + delays_ns[entries]
        sides.append(side)
    spans = np.concatenate(sides)
    spans = spans[np.lexsort([spans[name] for name in ("start_ns", "activity", "layer", "core")])]
    keys, starts_ns, ends_ns = _joined(spans[["core", "layer", "activity"]], spans["start_ns"], spans["end_ns"], gap_ns)
    joined = np.empty(len(keys), SPAN)
    joined[["core", "layer", "activity"]], joined["start_ns"], joined["end_ns"] = keys, starts_ns, ends_ns
    return joined


def _joined(keys: np.ndarray, starts_ns: np.ndarray, ends_ns: np.ndarray, gap_ns: float) -> tuple[np.ndarray, ...]:
    """Spans in order of key and time, with those of one key that lie close together made one."""
    begins = np.ones(len(keys), bool)
    begins[1:] = (starts_ns[1:] - ends_ns[:-1] > gap_ns) | (keys[1:] != keys[:-1])
    return keys[begins], starts_ns[begins], np.maximum.reduceat(ends_ns, np.flatnonzero(begins))
