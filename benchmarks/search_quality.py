"""How much of the true front a sweep finds with a tenth of the evaluations."""

import math
import os
import statistics
from unittest import mock

import numpy as np

import workbench as wb
from benchmarks._tables import table
from workbench import evaluation

SPACE = {
    "core_count": range(32, 257, 16),
    "crossbar_size": [64, 128, 256, 512],
    "crossbar_count": [16, 32, 48, 64, 96, 128, 192],
    "adc_count": [1, 2, 4, 8],
    "cell_bits": [1, 2, 4],
}
OBJECTIVES = ["latency_ms", "energy_pj", "area_mm2"]
SEEDS = range(5)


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


def logs(results):
    return np.log(results[OBJECTIVES].dropna().to_numpy())


def fronts():
    model, size = wb.load_model("resnet18"), math.prod(map(len, SPACE.values()))
    whole = wb.sweep(model, "isaac", SPACE, trials=size, jobs=os.cpu_count() or 1)
    # The searches look up what the enumeration found, so that they cost no more estimates.
    known = {
        whole.design(number): wb.Result(outcome.rows[0], shortfall=outcome.shortfall)
        for number, outcome in whole._trials.outcomes.items()
    }
    best = logs(whole.front)
    reference = best.max(axis=0) + 0.1 * np.ptp(best, axis=0)
    rows = []
    for sampler in "nsga2", "random":
        with mock.patch.object(evaluation, "evaluate_with", lambda model, chip, options: known[chip]):
            options = {"trials": size // 10, "sampler": sampler, "progress": False}
            found = [logs(wb.sweep(model, "isaac", SPACE, seed=seed, **options).front) for seed in SEEDS]
        shares = [hypervolume(front, reference) / hypervolume(best, reference) for front in found]
        trials = f"{size // 10} of {size:,}"
        rows.append([f"`{sampler}`", trials, f"{statistics.median(shares):.1%}", f"{min(shares):.1%}"])
    return table(["Sampler", "Designs tried", f"Hypervolume, median of {len(SEEDS)} seeds", "Least"], rows)


TABLES = (fronts,)
