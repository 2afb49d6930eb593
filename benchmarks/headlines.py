"""The README's figures, taken from the other pages' tables."""

from __future__ import annotations

from functools import partial

from benchmarks._tables import cell


def figures() -> str:
    macros = partial(cell, "macro_calibration.errors")
    systolic = partial(cell, "trust.systolic", "`throughput_samples_s`")
    serving = partial(cell, "trust.cluster", "`latency_ms`")
    estimate = partial(cell, "estimate_error.random_designs", "All")
    design = partial(cell, "compiler_speed.one_design", column="CPU time")
    lines = [
        f"- A crossbar's energy is off from fabricated ones by a factor of {macros('TOPS/W: All', 'Median')} at the "
        f"median ({macros('TOPS/W: All', 'Worst')} at worst), and its area by {macros('Area: All', 'Median')} "
        f"({macros('Area: All', 'Worst')}).",
        f"- A systolic chip comes out {systolic('Median').split()[-1]} times as fast as published ones "
        f"({systolic('Worst')} at worst).",
        f"- A language model's time on GPUs is {serving('Median')} off at the median ({serving('Worst')} at worst).",
        f"- An estimate for ResNet-18 on crossbars [takes](docs/reference/performance.md) {design('An estimate')}. "
        f"Estimates were at most {estimate('Time, worst')} off the time of the compiled program.",
    ]
    return "\n".join(lines)


TABLES = (figures,)
