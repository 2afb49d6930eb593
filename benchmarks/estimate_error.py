"""The estimate is compared with the simulator on seeded random models: CNNs with and without depthwise layers, MLPs,
LSTMs, GRUs and transformers, with up to a few million weights, in batches of 1 to 4. Each runs on a variant of a
crossbar preset, with 1 to 256 cores, a `rob_size` from 1 to hundreds, and other vector widths, memories, ports, weight
sets, gating and reloading. Time is the latency or, in throughput mode, the worse of the latency and the steady
interval.
"""

from __future__ import annotations

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

import workbench as wb
from benchmarks._designs import FAMILIES, random_design
from benchmarks._tables import table
from workbench.core.errors import InfeasibleError, UnsupportedError
from workbench.crossbar import backend
from workbench.crossbar.compiler.planning import Plan
from workbench.crossbar.compiler.schedule.reach import needs_simulator
from workbench.crossbar.leakage import by_core, static_mw
from workbench.crossbar.measurement import Measurement
from workbench.crossbar.timing import simulate

DESIGN_COUNTS = {"physical": 200, "pimsim-nn": 80}


class Errors(NamedTuple):
    rules: str
    mode: str
    has_false_hazards: bool
    is_simulated: bool  # whether the estimate is the simulator's own figure
    time: float  # of the clocks; in throughput mode, the worse of the latency and the interval
    energy: float


def _errors(model: wb.Model, chip: Any, mode: str) -> Errors:
    costs = chip.costs()
    plan = Plan(model, costs, mode, will_emit=True)
    used = plan.usage
    local_bytes = by_core(used.local_memory_bytes, used.core_ids, costs)

    def figures(measured: Measurement) -> np.ndarray:
        time_ns = measured.interval_ns or measured.latency_ns
        leakage_mw = static_mw(measured, used.groups, len(used.core_ids), local_bytes, costs).sum()
        return np.array([measured.latency_ns, time_ns, measured.dynamic_pj.sum() + leakage_mw * time_ns])

    errors = abs(figures(plan.measurement) / figures(simulate(plan.emit(), costs, mode).measurement) - 1)
    hazards = not costs.physical and costs.rob_size > 1
    return Errors(chip.rules, mode, hazards, needs_simulator(plan.schedule, costs), errors[:2].max(), errors[2])


@functools.cache
def _measured() -> list[Errors]:
    found: list[Errors] = []
    for rules, count in DESIGN_COUNTS.items():
        seeds, end = itertools.count(1000), len(found) + count
        while len(found) < end:
            seed = next(seeds)
            design, mode = random_design(seed, rules), backend.PROGRAM_MODES[seed // len(FAMILIES) % 2]
            try:
                found.append(_errors(design.model, design.chip(), mode))
            except (InfeasibleError, UnsupportedError):
                continue
    return found


def _spread(errors: list[Errors], of_clocks: bool) -> list[str]:
    columns = np.array([(each.time, each.energy) if of_clocks or not each.is_simulated else (0, 0) for each in errors])
    return [f"{reduce(column):.2%}" for column in columns.T for reduce in (np.median, np.max)]


_COLUMNS = ("Time, median", "Time, worst", "Energy, median", "Energy, worst")


def random_designs() -> str:
    """The estimate of a short program [is the simulator's own figure](../methods/compiler.md#the-estimate), so its
    error is 0. The others are timed by the schedule's *clocks*, a quicker model of the simulator.
    """
    groups = {
        (f"`{rules}`", f"`{mode}`"): [each for each in _measured() if (each.rules, each.mode) == (rules, mode)]
        for rules, mode in itertools.product(DESIGN_COUNTS, backend.PROGRAM_MODES)
    } | {("All", ""): _measured()}
    rows = [
        [*names, len(errors), sum(not each.is_simulated for each in errors), *_spread(errors, of_clocks=False)]
        for names, errors in groups.items()
    ]
    return table(["Rules", "Mode", "Designs", "By the clocks", *_COLUMNS], rows)


def clocks_alone() -> str:
    """The clocks also choose among mappings. This is their error on all of the same designs, short ones included.

    The last two rows are what to expect under those rules of a program that is too long for the estimate to simulate.
    """
    kinds = {
        "`physical`": ("physical", False),
        "`pimsim-nn`, `rob_size` 1": ("pimsim-nn", False),
        "`pimsim-nn`, `rob_size` above 1": ("pimsim-nn", True),
    }
    rows = []
    for (name, kind), mode in itertools.product(kinds.items(), backend.PROGRAM_MODES):
        errors = [each for each in _measured() if (each.rules, each.has_false_hazards, each.mode) == (*kind, mode)]
        rows.append([name, f"`{mode}`", len(errors), *_spread(errors, of_clocks=True)])
    return table(["Rules", "Mode", "Designs", *_COLUMNS], rows)


TABLES = (random_designs, clocks_alone)
