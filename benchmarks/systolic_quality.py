"""Systolic chips under physical rules: whether rankings can be trusted, on seeded random designs, and speed."""

from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import numpy as np

import workbench as wb
from benchmarks._designs import pick, random_systolic_design
from benchmarks._release import RELEASE, estimate_cost, released_source
from benchmarks._tables import ROOT, table

PAIR_COUNT, DESIGN_COUNT = 1500, 500
FIELDS = ("shared_memory_bytes", "global_memory_gb_s", "core_count")
AIMS = {"latency": "latency_ms", "throughput": "throughput_samples_s", "energy": "energy_pj"}


def _cost(model: wb.Model, chip: Any, mode: str, aim: str = "throughput", mapping: str | None = None) -> float:
    """Lower is better, and what does not fit is worst."""
    value = wb.evaluate(model, chip, mode=mode, mapping=mapping).to_dict()[AIMS[aim]]
    return np.inf if value is None else 1 / value if aim == "throughput" else value


def _designs(first_seed: int) -> Iterator[tuple[np.random.Generator, wb.Model, Any, str]]:
    """Those that fit, each with a mode."""
    for seed in count(first_seed):
        rng, (model, chip) = np.random.default_rng([seed, 1]), random_systolic_design(seed)
        if np.isfinite(_cost(model, chip, mode := pick(rng, ("latency", "latency", "throughput", "training")))):
            yield rng, model, chip, mode


def more_hardware_ratios(first_seed: int = 0) -> Iterator[float]:
    """The time with a little more of one thing, or much more, over the time before."""
    for rng, model, chip, mode in _designs(first_seed):
        for field in FIELDS:
            more = int(np.ceil(getattr(chip, field) * pick(rng, (1.01, 1.1, 1.5, 2, 4))))
            yield _cost(model, chip.replace(**{field: more}), mode) / _cost(model, chip, mode)


def aim_ratios(first_seed: int = 10_000) -> Iterator[float]:
    """A mapping's figure at its own aim, over the best of any mapping's."""
    for rng, model, chip, mode in _designs(first_seed):
        aim = pick(rng, list(AIMS))
        costs = {mapping: _cost(model, chip, mode, aim, mapping) for mapping in AIMS}
        yield costs[aim] / min(costs.values())


def batch_ratios(first_seed: int = 20_000) -> Iterator[float]:
    """The latency of a batch in inference, over that of so many single samples."""
    for rng, model, chip, _ in _designs(first_seed):
        batch = pick(rng, (2, 3, 4, 8, 30))
        one, several = (_cost(model.with_batch(size), chip, "latency", "latency") for size in (1, batch))
        yield several / one / batch


def promises() -> str:
    """Rankings are checked on seeded random models and chips, in inference and training. Each figure is a ratio of
    times or energies, and one above 1 is a wrong ranking.
    """
    rows = []
    for title, ratios in {
        "More memory, bandwidth or cores, over less": islice(more_hardware_ratios(), PAIR_COUNT),
        "A mapping at its own aim, over the best of the three": islice(aim_ratios(), DESIGN_COUNT),
        "A batch of N, over N single samples": islice(batch_ratios(), DESIGN_COUNT),
    }.items():
        found = np.array(list(ratios))
        rows.append([title, f"{len(found):,}", f"{np.median(found):.3f}", f"{found.max():.3f}"])
    return table(["Ratio", "Cases", "Median", "Worst"], rows)


def speed() -> str:
    """This is an estimate of ResNet-50 in inference, at the median of a sweep over the array's rows."""
    chips = [{"array_rows": rows} for rows in range(57, 72)]
    rows = []
    with released_source() as release:
        for batch in 1, 32:
            runs = (ROOT, "edge-npu"), (ROOT, "systolic-64"), (release, "systolic-64")
            times_s = (estimate_cost(source, ("resnet50", {"batch": batch}, name, chips))[0] for source, name in runs)
            rows.append([batch, *(f"{1e3 * seconds:.1f}" for seconds in times_s)])
    return table(["Batch", "`edge-npu`, CPU ms", "`systolic-64`", f"`systolic-64` at {RELEASE}"], rows)


TABLES = (promises, speed)
