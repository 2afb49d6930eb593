"""The time and memory that each job takes."""

from benchmarks._pages import sections

_LAYOUT = {
    "## Beside the last release": "compiler_speed.beside_release",
    "## One design": "compiler_speed.one_design compiler_speed.first_run",
    "## Simulator": "simulator_speed simulator_speed.pimcomp_program simulator_speed.own_program",
    "## Explorer": "explorer explorer.first_figure explorer.slider",
    "## Sweeps": "sweep_speed.driver sweep_speed.workers robustness_speed.seconds",
    "## Accuracy": "accuracy_estimate.speed",
    "## Analysis": "analysis_speed.formulas",
    "## Systolic arrays": "systolic_quality.speed simdit_agreement.speed",
    "## Generation": "cluster_speed.generation",
    "## Clusters": "cluster_speed.strategies",
    "## Scaling": "scaling scaling.growth scaling.refusals",
}


def page() -> str:
    return f"""# Performance

This page gives the time and memory that each job takes. [Validation](validation.md) says how right the results are, and
how [`python -m benchmarks`](validation.md#reproducing-the-figures) reproduces both pages. Run it on an idle machine.

Unless a table says otherwise, a time is CPU time on one core, with imports done and Numba's code cached. Another tool's
figure is from the same run, unless it is marked as recorded.

{sections(_LAYOUT)}"""
