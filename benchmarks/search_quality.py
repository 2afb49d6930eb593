"""We evaluate every design of four spaces to find their true fronts, and then search each with 3% of the
evaluations.
"""

import math
import os
import statistics
from unittest import mock

import numpy as np

import workbench as wb
from benchmarks._tables import table
from workbench import evaluation

KIB, MIB = 2**10, 2**20
# The settings of `bayes` were chosen on the first two, with other seeds. Keep the others out of any tuning.
CASES = {
    "ResNet-18 on `edge-npu`": {
        "models": "resnet18",
        "hardware": "edge-npu",
        "space": {
            "core_count": [1, 2, 4, 8, 16],
            "array_rows": [16, 32, 64, 128],
            "array_columns": [16, 32, 64, 128],
            "shared_memory_bytes": [MIB * n for n in (1, 2, 4, 8, 16)],
            "global_memory_gb_s": [4, 8, 16, 32],
            "weight_buffer_bytes": [KIB * n for n in (32, 128, 512, 2048)],
        },
    },
    "LeNet on `analog-cim`, with limits": {
        "models": "lenet",
        "hardware": "analog-cim",
        "space": {
            "core_count": [1, 2, 4, 8, 16, 32],
            "crossbar_count": [1, 2, 4, 8],
            "crossbar_size": [32, 64, 128, 256],
            "compute": ["charge", "current", "digital"],
            "weight_sets": [1, 2, 8],
            "transistor_threshold": ["high", "standard", "low"],
            "local_memory_type": ["sram", "edram"],
        },
        "limits": {"area_mm2": 12, "power_mw": 200},
    },
    "LeNet on `isaac`": {
        "models": "lenet",
        "hardware": "isaac",
        "space": {
            "core_count": range(1, 16),
            "crossbar_size": [64, 128, 256, 512],
            "crossbar_count": [2, 4, 6, 8, 12, 16, 24],
            "adc_count": [1, 2, 4, 8],
            "cell_bits": [1, 2, 4],
        },
    },
    "MobileNetV2 on `nvdla`": {
        "models": "mobilenet_v2",
        "hardware": "nvdla",
        "space": {
            "array_rows": [8, 16, 32, 64, 128],
            "array_columns": [8, 16, 32, 64, 128],
            "core_count": [1, 2, 4],
            "input_buffer_bytes": [KIB * n for n in (16, 64, 256, 1024)],
            "global_memory_type": ["lpddr4", "ddr4", "hbm2"],
            "global_memory_gb_s": [5, 10, 20, 40],
            "fusion": [False, True],
        },
    },
}
OBJECTIVES = ["latency_ms", "energy_pj", "area_mm2"]
SAMPLERS = "bayes", "nsga2", "tpe", "random"
SEEDS = range(10)


def hypervolume(points, reference):
    """The volume that the points dominate below the reference, summed over slices along the last axis."""
    points = points[(points < reference).all(axis=1)]
    if not len(points):
        return 0.0
    if points.shape[1] == 1:
        return reference[0] - points.min()
    points = points[points[:, -1].argsort()]
    depths = np.diff([*points[:, -1], reference[-1]])
    if points.shape[1] == 2:
        return float(depths @ (reference[0] - np.minimum.accumulate(points[:, 0])))
    return sum(depth * hypervolume(points[: n + 1, :-1], reference[:-1]) for n, depth in enumerate(depths))


def enumerated(case, size):
    """The result of each design."""
    whole = wb.sweep(**case, trials=size, jobs=os.cpu_count() or 1)
    return {
        whole.design(number): wb.Result(outcome.rows[0], shortfall=outcome.shortfall)
        for number, outcome in whole._trials.outcomes.items()
    }


def front_logs(case, known, **options):
    """The search looks up what the enumeration found, so that it costs no more estimates."""
    with mock.patch.object(evaluation, "evaluate_with", lambda model, chip, options: known[chip]):
        return np.log(wb.sweep(**case, **options, progress=False).front[OBJECTIVES].to_numpy(dtype=float))


def fronts():
    """A front's *hypervolume* is the volume that it beats, here on the logarithms of latency, energy and area, up to a
    point 10% past the true front's worst values. Each figure is a share of the true front's: the median of 10 seeds,
    with the least in brackets.

    The settings of `bayes` were chosen on the first two spaces, with other seeds. The last two had no part in that. In
    the second, many designs do not fit, and few keep the limits.
    """
    rows = []
    for name, given in CASES.items():
        case, size = given | {"models": wb.load_model(given["models"])}, math.prod(map(len, given["space"].values()))
        known, trials = enumerated(case, size), size * 3 // 100
        best = front_logs(case, known, trials=size)
        reference = best.max(axis=0) + 0.1 * np.ptp(best, axis=0)
        whole = hypervolume(best, reference)
        rows.append([name, f"{trials} of {size:,}"])
        for sampler in SAMPLERS:
            found = [front_logs(case, known, trials=trials, sampler=sampler, seed=seed) for seed in SEEDS]
            shares = [hypervolume(front, reference) / whole for front in found]
            rows[-1].append(f"{statistics.median(shares):.1%} ({min(shares):.1%})")
    return table(["Space", "Designs tried", *(f"`{sampler}`" for sampler in SAMPLERS)], rows)


TABLES = (fronts,)
