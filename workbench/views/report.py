"""One HTML file with numbers, figures and plotly itself in it, so that it opens offline."""

import os
from collections.abc import Iterator, Mapping
from importlib.resources import files

import pandas as pd
import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from workbench import __version__
from workbench.core import display
from workbench.core.display import escape
from workbench.core.errors import InputError
from workbench.core.result import Result
from workbench.hardware import Hardware, load_hardware
from workbench.search import Study
from workbench.search.goals import usual_objectives
from workbench.search.reading.summary import counts, empty_front, outside_tables, requirements, sureness, title
from workbench.storage.files import save_as
from workbench.views import compare, cores, layers, summary, sweeps
from workbench.views.generation import is_generation


def write_report(
    path: str | os.PathLike[str],
    result: Result | None = None,
    *,
    hardware: Hardware | str | None = None,
    study: Study | None = None,
    comparison: compare.Entries | None = None,
) -> None:
    """Write one HTML file that opens offline, on a result, a sweep, a comparison, or several of them.

    Args:
        path: the file.
        result: a `Result`.
        hardware: its design, whose fields are then listed.
        study: a `Study`.
        comparison: named results and sweeps, as for `comparison_table`.
    """
    if not isinstance(comparison, Mapping | None):
        raise InputError(f"`comparison` must map names to results or sweeps, not be a {type(comparison).__name__}.")
    if result is None and study is None and not comparison:
        raise InputError("A report needs a result, a study or a comparison.")
    if not isinstance(result, Result | None):
        raise InputError(f"`result` must be a Result, not {type(result).__name__}. Give a sweep as `study=`.")
    if not isinstance(study, Study | None):
        raise InputError(f"`study` must be a Study, not {type(study).__name__}. `load_sweep` opens a folder.")
    chip = None if hardware is None else load_hardware(hardware)
    save_as(path, report_html(result, chip, study, comparison).encode())


def report_html(
    result: Result | None,
    hardware: Hardware | None,
    study: Study | None,
    comparison: compare.Entries | None,
    code: str = "",
    table: pd.DataFrame | None = None,
) -> str:
    """`table` takes the place of the comparison's usual one."""
    parts = [
        *(_design(result, hardware) if result else ()),
        *(_sweep(study) if study else ()),
        *(_comparison(comparison, table) if comparison else ()),
        f"<h2>To reproduce</h2><pre>{escape(code)}</pre>" if code else "",
    ]
    styles = "".join((files(__package__) / name).read_text("utf-8") for name in ("summary.css", "report.css"))
    return (
        '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>Workbench report</title><style>{styles}</style><script>{get_plotlyjs()}</script></head>"
        f'<body class="wb">{"".join(parts)}<footer>Made with workbench {__version__}.</footer></body></html>'
    )


def _design(result: Result, hardware: Hardware | None) -> Iterator[str]:
    values = result.to_dict()
    yield f"<h1>{escape(values['model'])} on {escape(values['hardware'])}</h1>"
    yield f"<p>Mode: {escape(values['mode'])}. Fidelity: {escape(values['fidelity'])}.</p>"
    yield f"{summary.headline_html(result)}<p>{escape(summary.verdict(result))}</p>"
    yield f'<div class="wb-notes">{summary.notes_html(result)}</div>'
    if not result.layers.empty:
        yield _figure("Time and energy by layer", layers.plot_layers(result))
    if not result.components.empty:
        yield _figure("Components", layers.plot_components(result))
    if is_generation(result):
        yield _figure("Memory", cores.plot_memory(result, getattr(hardware, "local_memory_bytes", None)))
    elif len(result.cores) > 1:
        yield _figure(f"{display.label('core', summary.kind_of(result))}s, by layer", cores.plot_mesh(result))
        yield _figure("Memory", cores.plot_memory(result, getattr(hardware, "local_memory_bytes", None)))
    if not result.timeline.empty:
        yield _figure("Timeline", cores.plot_timeline(result))
    yield display.folded("All columns", display.values_html(values))
    if hardware:
        yield display.folded("Hardware file", f"<pre>{escape(hardware.to_yaml())}</pre>")


def _sweep(study: Study) -> Iterator[str]:
    yield f"<h1>{escape(title(study))}</h1>"
    yield f"<p>{counts(study)}. Mode: {escape(study.mode)}. Fidelity: {escape(study.fidelity)}.</p>"
    if asked := requirements(study):
        yield f"<p>Limits: {escape(asked)}</p>"
    if study.front.empty:
        yield f"<p>{escape(empty_front(study))}</p>"
    yield summary.caveats_html(outside_tables(study, study.bases))
    yield _figure("Pareto front", sweeps.plot_front(study))
    if (sure := study._robustness_at_hand()) is not None:
        yield f"<p>{escape(sureness(sure))}</p>"
    yield _figure("Parallel coordinates", sweeps.plot_parallel(study))
    yield _figure("Importance", sweeps.plot_importance(study))
    if len(study.varied) > 1:
        yield _figure("Heat map", sweeps.plot_heat_map(study))
    yield f'<h2>Trials</h2><div class="wb-table">{summary.trials_html(study)}</div>'


def _comparison(entries: compare.Entries, table: pd.DataFrame | None) -> Iterator[str]:
    speed, energy, _ = usual_objectives(*compare.modes_of(entries))
    table = compare.comparison_table(entries, speed) if table is None else table
    yield "<h1>Comparison</h1>"
    yield f'<div class="wb-table wb-whole">{compare.side_by_side_html(table)}</div>'
    yield _figure(f"{display.label(speed)} and energy", compare.plot_comparison(entries, speed, energy))


def _figure(heading: str, figure: go.Figure) -> str:
    config = {"displaylogo": False, "responsive": True}
    plot = figure.to_html(full_html=False, include_plotlyjs=False, config=config, default_height=440)
    return f"<h2>{heading}</h2>{plot}"
