"""Physical rules: layers are fused, tensors stay on the chip where they fit, and transfers overlap the work."""

import weakref
from functools import partial

from workbench.core.options import Options
from workbench.core.result import Result
from workbench.hardware.pricing.systolic_physical import physical_costs
from workbench.hardware.systolic import SystolicHardware
from workbench.systolic.kernels import Workload
from workbench.systolic.physical.planning import Aim, best_plan
from workbench.systolic.physical.report import Run, result_of
from workbench.systolic.physical.stages import Stages, stages_of

_STAGES: weakref.WeakKeyDictionary[Workload, Stages] = weakref.WeakKeyDictionary()


def evaluate(workload: Workload, chip: SystolicHardware, options: Options) -> Result:
    goal = options.mapping or options.mode
    aim = Aim(goal == "energy", options.mode == "throughput" and goal != "latency")
    return result_of(run(workload, aim, chip), partial(run, workload, aim))


def leading_layers(workload: Workload) -> set[str]:
    """Those that start a stage. What is fused to one has its widths."""
    return {own[0].layer for own in _stages(workload).launches}


def _stages(workload: Workload) -> Stages:
    if workload not in _STAGES:
        _STAGES[workload] = stages_of(workload)
    return _STAGES[workload]


def run(workload: Workload, aim: Aim, chip: SystolicHardware) -> Run:
    costs = physical_costs(chip)
    # The search knows the leakage only roughly, so the quickest plan may prove the more frugal.
    aims = dict.fromkeys([aim._replace(saves_energy=False), aim])
    runs = (Run(best_plan(_stages(workload), chip, costs, each), chip, costs) for each in aims)
    return min(runs, key=lambda each: each.batch_pj)
