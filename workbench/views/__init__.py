"""Plain functions from a result, a sweep or a table to a plotly figure, and a report that holds them all."""

from workbench.views.compare import comparison_table, plot_comparison
from workbench.views.cores import plot_memory, plot_mesh, plot_timeline
from workbench.views.curves import plot_curve
from workbench.views.layers import plot_components, plot_layers
from workbench.views.paper.figures import save_figure
from workbench.views.paper.tables import format_table, save_table
from workbench.views.report import write_report
from workbench.views.sensitivity import plot_sensitivity
from workbench.views.sweeps import plot_front, plot_heat_map, plot_importance, plot_parallel
from workbench.views.training import plot_scaling, plot_step, plot_strategy
from workbench.views.workload import plot_counts, plot_growth, plot_roofline

__all__ = [
    "comparison_table",
    "format_table",
    "plot_comparison",
    "plot_components",
    "plot_counts",
    "plot_curve",
    "plot_front",
    "plot_growth",
    "plot_heat_map",
    "plot_importance",
    "plot_layers",
    "plot_memory",
    "plot_mesh",
    "plot_parallel",
    "plot_roofline",
    "plot_scaling",
    "plot_sensitivity",
    "plot_step",
    "plot_strategy",
    "plot_timeline",
    "save_figure",
    "save_table",
    "write_report",
]
