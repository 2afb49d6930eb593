"""The README's figures, taken from the other pages' tables."""

from __future__ import annotations

from functools import partial

from benchmarks._tables import cell


def figures() -> str:
    macros = partial(cell, "trust.crossbar")
    systolic = partial(cell, "trust.systolic", "`throughput_samples_s`")
    serving = partial(cell, "trust.cluster", "`latency_ms`")
    design = partial(cell, "compiler_speed.one_design", column="CPU time")
    lines = [
        f"- Against fabricated in-memory macros, energy is off by a median {macros('`energy_pj` of', 'Median')} "
        f"({macros('`energy_pj` of', 'Worst')} at worst), and area by a {macros('`area_mm2`', 'Median')} "
        f"({macros('`area_mm2`', 'Worst')}).",
        f"- A systolic chip comes out {systolic('Median').split()[-1]} times as fast as published ones at the median "
        f"({systolic('Worst')} at worst).",
        f"- A language model's time on GPUs is {serving('Median')} off at the median ({serving('Worst')} at worst).",
        f"- An estimate of ResNet-18 [takes](docs/reference/performance.md#one-design) {design('On `digital-cim`')} on "
        f"`digital-cim` and {design('An estimate')} on `pimcomp`, where compiling and simulating take "
        f"{design('Compiling')}.",
    ]
    return "\n".join(lines)


TABLES = (figures,)
