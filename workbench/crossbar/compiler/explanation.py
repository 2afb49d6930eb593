"""Splits the critical path among a chip's resources, and prices it again on changed chips."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from workbench.core.explanation import Path, by_resource, explanation
from workbench.crossbar.compiler.critical_path import CriticalPath
from workbench.crossbar.compiler.route.pricing import GLOBAL_MEMORY, MATRIX, WEIGHT_WRITE, price
from workbench.crossbar.compiler.template import BITS, OPERATION, Template
from workbench.crossbar.isa import Op
from workbench.crossbar.measurement import ACTIVITIES, Measurement
from workbench.crossbar.report import RELIEVING_FIELDS, resources_ns, with_link_path
from workbench.crossbar.timing.machine import driven_bits
from workbench.hardware.costs import Costs
from workbench.hardware.design import MAX_CORE_COUNT

if TYPE_CHECKING:
    import pandas as pd

    from workbench.hardware import CrossbarHardware

# Once a path is shorter another may take over, so only this share of what it saves is counted on.
_TRUSTED = 0.6
_FULL = 0.7  # a mapping that uses this share of the cores would take more


def outline_ns(path: CriticalPath, measurement: Measurement, costs: Costs) -> Path:
    """For the `bottleneck` column, which cannot wait for templates to be priced again.

    A firing's time is its unit's, less what it spent on the local memory's port.
    """
    steps, layer_count = path.steps, len(path.layer_names)
    if not len(steps):
        return {"global memory": path.port_ns}
    prices = path.prices
    # The port works while crossbars do.
    multiplying_ns = [
        _multiplying_ns(x, costs) if kind == MATRIX else 0
        for x, kind in zip(path.templates, prices["activity"], strict=True)
    ]
    port_ns = np.minimum(prices["port_ns"], prices["work_ns"] - np.array(multiplying_ns))
    on_port = np.minimum(np.maximum(port_ns, 0)[steps["template"]] * _ratio(steps["count"], steps["whole_ns"]), 1)
    on_port_ns = steps["path_ns"] * on_port
    places = steps["activity"] * layer_count + steps["layer"]
    activity_ns = np.bincount(places, steps["path_ns"] - on_port_ns + steps["wait_ns"], len(ACTIVITIES) * layer_count)
    times_ns = resources_ns(activity_ns.reshape(len(ACTIVITIES), -1), measurement)
    return times_ns | {
        "local memory": np.bincount(steps["layer"], on_port_ns, layer_count),
        "barriers": np.bincount(steps["layer"], steps["barrier_ns"], layer_count),
    }


def _multiplying_ns(template: Template, costs: Costs) -> float:
    """Of the array group that multiplies most often."""
    operations = template.operations.view(OPERATION).ravel()
    own = operations[operations["opcode"] == Op.MVMUL.value]
    bits = driven_bits(costs, int(own["function"][0]) % BITS, costs.activation_bits)
    return int(np.bincount(own["extra"]).max()) * costs.multiply_ns(bits)


def explain(path: CriticalPath, chip: CrossbarHardware, used_chips: int) -> pd.DataFrame:
    (by_layer, saving), cores = repriced(path, chip, used_chips), used_chips * chip.core_count
    explained = explanation(by_layer, path.layer_names, chip, RELIEVING_FIELDS, saving)
    is_full = _FULL * cores <= path.core_count and 2 * chip.core_count <= MAX_CORE_COUNT
    if is_full and explained["field"].isna().all() and path.port_ns.sum() < path.time_ns / 2:
        # No single operation gets faster, so what is left is to do more of them side by side.
        explained.loc[explained["resource"] == by_resource(explained)["resource"].iloc[0], "field"] = "core_count"
    return explained


def repriced(
    path: CriticalPath, chip: CrossbarHardware, used_chips: int
) -> tuple[Path, Callable[[CrossbarHardware], float]]:
    """The path's time by resource and layer, and what gives the share of it that a changed chip would save."""
    costs, steps = chip._costs_on(used_chips), path.steps
    parts_ns = _parts_ns(path, costs)
    # What a remote operation took beyond its parts, it spent in queues, which shrink as their users do.
    spare_ns = np.maximum(steps["whole_ns"] / steps["count"] - sum(parts_ns.values()), 0)
    is_transfer = steps["peer"] >= 0
    shared = np.where(is_transfer, parts_ns["flits"], parts_ns["port"] + parts_ns["flits"])
    queueing = _ratio(spare_ns, shared)

    def firing_ns(parts: dict[str, np.ndarray]) -> np.ndarray:
        return sum(parts.values()) + queueing * np.where(is_transfer, parts["flits"], parts["port"] + parts["flits"])

    # The share of each step's time, for each ns of one of its firings.
    weights = _ratio(steps["path_ns"], firing_ns(parts_ns))
    total_ns = sum(steps[name].sum() for name in ("path_ns", "wait_ns", "barrier_ns"))

    def saving(other: CrossbarHardware) -> float:
        if path.link_ns is not None and other.chip_link_gb_s != chip.chip_link_gb_s:
            return _TRUSTED * path.link_ns.sum() * (1 - chip.chip_link_gb_s / other.chip_link_gb_s) / path.time_ns
        changed = other._costs_on(used_chips)
        saved_ns = weights @ (firing_ns(parts_ns) - firing_ns(_parts_ns(path, changed)))
        by_port = 1 - path.port_ns.sum() * _byte_ns(changed) / (_byte_ns(costs) or 1) / path.time_ns
        return _TRUSTED * min(saved_ns / total_ns if len(steps) else 1, by_port)

    times_ns = {name: weights * ns for name, ns in _units_ns(path, costs, parts_ns["work"]).items()}
    times_ns["local memory"] += weights * parts_ns["beats"]
    remote_ns = weights * (firing_ns(parts_ns) - parts_ns["work"] - parts_ns["beats"])
    times_ns["instruction issue"] += steps["wait_ns"] * ~is_transfer
    times_ns |= {
        "network": (remote_ns + steps["wait_ns"]) * is_transfer,
        "global memory": remote_ns * (steps["activity"] == GLOBAL_MEMORY),
        "weight writes": remote_ns * (steps["activity"] == WEIGHT_WRITE),
        "barriers": steps["barrier_ns"],
    }
    by_layer = {name: np.bincount(steps["layer"], ns, len(path.layer_names)) for name, ns in times_ns.items()}
    by_layer = by_layer if len(steps) else {"global memory": path.port_ns}
    return with_link_path(by_layer, path.link_ns, path.interval_ns), saving


def _prices(path: CriticalPath, costs: Costs) -> tuple[np.ndarray, np.ndarray]:
    """Of each step on its own core, and on its peer, where one that has none costs nothing."""
    prices = price(path.templates, costs)
    prices = np.append(prices, np.zeros(1, prices.dtype))
    return prices[path.steps["template"]], prices[path.steps["peer_template"]]


def _parts_ns(path: CriticalPath, costs: Costs) -> dict[str, np.ndarray]:
    """What one firing of each step takes if it meets no queue."""
    (own, peer), local, shared = _prices(path, costs), costs.local_memory, costs.global_memory
    way_ns = costs.network.latency_ns[path.steps["core"], path.steps["peer"]]
    # Under pimsim-nn's rules each flit pays the whole way, and those of a load nothing.
    flit_ns = costs.network.flit_ns if costs.physical else way_ns * (own["loads"] == 0)
    ways = 2 * own["loads"] + own["stores"] + own["messages"] if costs.physical else own["loads"]
    return {
        "work": own["work_ns"] + peer["work_ns"],
        "beats": own["read_beats"] * local.read_ns + (own["write_beats"] + peer["write_beats"]) * local.write_ns,
        "flits": own["flits"] * flit_ns,
        "port": own["global_beats"] * np.where(own["stores"], shared.write_ns, shared.read_ns),
        "cells": own["cell_rows"] * costs.matrix.write_row_ns,
        "latency": ways * way_ns + 2 * costs.period_ns * (own["loads"] + own["stores"] + own["messages"]),
    }


def _units_ns(path: CriticalPath, costs: Costs, work_ns: np.ndarray) -> dict[str, np.ndarray]:
    """A core's units work side by side, so each has the time that the work would gain if it were as slow again."""
    matrix, vector, local = costs.matrix, costs.vector, costs.local_memory
    stages = {name: 2 * getattr(matrix, name) for name in ("front_ns", "adc_ns", "post_ns", "drain_ns")}
    slower = {
        "crossbars": replace(costs, matrix=replace(matrix, **stages)),
        "vector unit": replace(costs, vector=replace(vector, step_ns=2 * vector.step_ns)),
        "local memory": replace(
            costs, local_memory=replace(local, read_ns=2 * local.read_ns, write_ns=2 * local.write_ns)
        ),
    }
    gained_ns = {name: np.maximum(_parts_ns(path, each)["work"] - work_ns, 0) for name, each in slower.items()}
    if costs.matrix_unit_macs:  # which may not halve, so it is doubled
        faster_ns = _parts_ns(path, replace(costs, matrix_unit_macs=2 * costs.matrix_unit_macs))["work"]
        gained_ns["matrix unit"] = 2 * np.maximum(work_ns - faster_ns, 0)
    all_ns = np.sum([*gained_ns.values()], axis=0)
    scale = np.minimum(_ratio(work_ns, all_ns), 1)
    return {name: ns * scale for name, ns in gained_ns.items()} | {"instruction issue": np.maximum(work_ns - all_ns, 0)}


def _byte_ns(costs: Costs) -> float:
    return costs.global_memory.read_ns / costs.global_memory.beat_bytes


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros(len(above)), where=below > 0)
