"""What a sweep's driver costs for each trial, and what a second worker gains."""

import tempfile
import time
from unittest import mock

import workbench as wb
from benchmarks._tables import table
from workbench import evaluation

DRIVER_TRIALS, WORKER_TRIALS = {"bayes": 1500, "nsga2": 10_000}, 200
SPACE = {
    "core_count": range(96, 257, 4),
    "crossbar_count": range(64, 129, 8),
    "adc_count": [1, 2, 4, 8],
    "adc_bits": range(4, 12),
    "vector_width": [8, 16, 32],
}


def costless(model, chip, options):
    crossbars = chip.core_count * chip.crossbar_count
    values = {
        "latency_ms": 1e4 / (crossbars * chip.adc_count) + 1 / chip.vector_width,
        "energy_pj": chip.adc_bits * (chip.core_count + 50.0 * chip.adc_count),
        "area_mm2": crossbars * (1 + chip.adc_count * chip.adc_bits / 8) + chip.core_count * chip.vector_width,
    }
    return wb.Result({"status": "ok"} | values)


def driver_row(sampler, trials):
    with tempfile.TemporaryDirectory() as out, mock.patch.object(evaluation, "evaluate_with", costless):
        study, marks_s = wb.Study("lenet", "isaac", SPACE, sampler=sampler, out=out), []
        study.run(trials, progress=False, on_row=lambda row: marks_s.append(time.process_time()))
        start_s = time.process_time()
        assert len(wb.load_sweep(out).results) == trials
        load_s = time.process_time() - start_s
    early_ms, late_ms = (1e3 * (marks_s[end] - marks_s[end - 500]) / 500 for end in (500, -1))
    return [f"`{sampler}`", f"{trials:,}", f"{early_ms:.1f}", f"{late_ms:.1f}", f"{load_s:.1f}"]


def driver():
    """The *driver* is the process that chooses a sweep's trials and stores them in its folder. This is its own CPU
    time, with trials that cost nothing.
    """
    header = "Sampler", "Trials", "A trial of the first 500, ms", "Of the last 500, ms", "`load_sweep`, s"
    return table(header, [driver_row(sampler, trials) for sampler, trials in DRIVER_TRIALS.items()])


def workers():
    """These are simulated trials of ResNet-18 with `nsga2`, in wall time that includes the start of the workers. The
    gain needs two idle cores.
    """
    model, rates = wb.load_model("resnet18"), []
    wb.evaluate(model, "isaac", fidelity="simulate")  # Numba's cache
    for jobs in 1, 2:
        start_s = time.perf_counter()
        options = {"fidelity": "simulate", "sampler": "nsga2", "progress": False}
        wb.sweep(model, "isaac", SPACE, trials=WORKER_TRIALS, jobs=jobs, **options)
        rates.append(WORKER_TRIALS / (time.perf_counter() - start_s))
    row = [WORKER_TRIALS, *(f"{rate:.1f}" for rate in rates), f"{rates[1] / rates[0]:.2f}"]
    return table(["Trials", "A second, one worker", "Two workers", "Gain"], [row])


TABLES = (driver, workers)
