"""A crossbar chip's mapping comes from a search, so more hardware can come out slower. To see how often, we draw seeded
random CNNs, MLPs, recurrent networks and transformers of small and middle size, and variants of every crossbar preset
under physical rules.
"""

from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import numpy as np

import workbench as wb
from benchmarks._designs import Design, pick, random_design
from benchmarks._tables import table

PAIR_COUNT, DESIGN_COUNT = 300, 60
FIELDS = (
    "core_count", "crossbar_count", "adc_count", "dac_count", "rob_size", "global_memory_gb_s",
    "local_memory_port_bytes", "flit_bytes",
)  # fmt: skip
AIMS = {"latency": "latency_ms", "throughput": "throughput_samples_s", "energy": "energy_pj"}


def _cost(model: wb.Model, chip: Any, aim: str, mapping: str | None = None) -> float:
    """Lower is better, and what does not fit is worst."""
    mode = "throughput" if aim == "throughput" else "latency"
    value = wb.evaluate(model, chip, mode=mode, mapping=mapping or aim).to_dict()[AIMS[aim]]
    return np.inf if value is None else 1 / value if aim == "throughput" else value


def _designs(first_seed: int) -> Iterator[tuple[np.random.Generator, Design]]:
    """Those that fit."""
    for seed in count(first_seed):
        design = random_design(seed)
        if np.isfinite(_cost(design.model, design.chip(), "latency")):
            yield np.random.default_rng([seed, 1]), design


def more_hardware_ratios(first_seed: int = 10_000) -> Iterator[float]:
    """The time with two or four times as much of one thing, over the time before."""
    for rng, design in _designs(first_seed):
        chip, field, aim = design.chip(), pick(rng, FIELDS), pick(rng, ("latency", "latency", "throughput"))
        larger = chip.replace(**{field: getattr(chip, field) * pick(rng, (2, 2, 4))})
        yield _cost(design.model, larger, aim) / _cost(design.model, chip, aim)


def aim_ratios(first_seed: int = 20_000) -> Iterator[float]:
    """A mapping's figure at its own aim, over the best of any mapping's."""
    for rng, design in _designs(first_seed):
        aim = pick(rng, list(AIMS))
        costs = {mapping: _cost(design.model, design.chip(), aim, mapping) for mapping in AIMS}
        yield costs[aim] / min(costs.values())


def batch_ratios(first_seed: int = 30_000) -> Iterator[float]:
    """The latency of a batch, over that of so many single samples."""
    for rng, design in _designs(first_seed):
        batch = pick(rng, (2, 3, 4, 8))
        one, several = (_cost(design.model.with_batch(size), design.chip(), "latency") for size in (1, batch))
        if np.isfinite(several):  # a larger batch may outgrow the memory
            yield several / one / batch


def promises() -> str:
    """*More hardware* has two or four times the cores, crossbars, converters, `rob_size` or one bandwidth. Each figure
    is a ratio, and one above 1 is a wrong ranking.
    """
    rows = []
    for title, ratios in {
        "More hardware, over less": islice(more_hardware_ratios(), PAIR_COUNT),
        "A mapping at its own aim, over the best of the three": islice(aim_ratios(), DESIGN_COUNT),
        "A batch of N, over N single samples": islice(batch_ratios(), DESIGN_COUNT),
    }.items():
        found = np.array(list(ratios))
        shares = (f"{np.mean(found > limit):.1%}" for limit in (1.03, 1.1))
        rows.append([title, len(found), f"{np.median(found):.2f}", f"{found.max():.2f}", *shares])
    return table(["Time or energy", "Cases", "Median", "Worst", "Over 1.03", "Over 1.10"], rows)


TABLES = (promises,)
