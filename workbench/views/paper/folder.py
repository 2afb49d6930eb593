"""All the figures and tables of a result or a sweep, in one folder."""

import warnings
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import plotly.graph_objects as go

from workbench.core.errors import InputError, WorkbenchWarning
from workbench.core.result import TABLE_COLUMNS, Result
from workbench.hardware import Hardware
from workbench.search import Study
from workbench.search.reading.summary import why_no_front
from workbench.storage.files import save_as
from workbench.storage.typesetting import SUFFIXES
from workbench.views import cores, layers, sweeps, training
from workbench.views.paper.figures import FORMATS, figure_files
from workbench.views.paper.tables import Table, format_table
from workbench.views.report import report_html

ALL_FORMATS = (*FORMATS, *(suffix[1:] for suffix in SUFFIXES), "html", "yaml")
_RECORD = "provenance.txt"
_NAMES = ("result", "layers", "components", "timeline", "memory", "mesh", "step", "strategy")  # of a result's files
_SWEEP_NAMES = ("front", "parallel", "importance", "heat-map")


class Parts(NamedTuple):
    figures: Mapping[str, go.Figure]
    tables: Mapping[str, Table]
    page: Callable[[], str]
    chips: Callable[[], Mapping[str, Hardware]]


def result_parts(result: Result) -> Parts:
    figures = {"layers": layers.plot_layers(result), "components": layers.plot_components(result)}
    figures["timeline"] = cores.plot_timeline(result)
    if len(result.cores) > 1 or "tile_bytes" in result.layers or "phase" in result.layers:
        figures["memory"] = cores.plot_memory(result, getattr(result._chip, "local_memory_bytes", None))
    if len(result.cores) > 1:
        figures["mesh"] = cores.plot_mesh(result)
    figures |= {"step": training.plot_step(result), "strategy": training.plot_strategy(result)}
    frames = {"components": result.components, "layers": result.layers[list(TABLE_COLUMNS["layers"])]}
    tables = {"result": result, **{name: frame for name, frame in frames.items() if len(frame)}}
    page = partial(report_html, result, result._chip, None, None)
    return Parts(figures, tables, page, lambda: {"design": result._chip})


def sweep_parts(study: Study, x: str | None, y: str | None) -> Parts:
    figures = {"front": sweeps.plot_front(study, x, y), "parallel": sweeps.plot_parallel(study)}
    figures |= {"importance": sweeps.plot_importance(study), "heat-map": sweeps.plot_heat_map(study)}
    if study.front.empty:
        warnings.warn(f"The front is empty: {why_no_front(study)[1]}", WorkbenchWarning, stacklevel=2)
    page = partial(report_html, None, None, study, None)
    return Parts(figures, {"front": study}, page, lambda: {f"trial-{x}": study.design(x) for x in study.front["trial"]})


def write_parts(folder: Path, parts: Parts, record: str, formats: Collection[str], width_mm: float) -> list[Path]:
    """A figure with nothing to draw is left out. Nothing is written unless all could be made."""
    figures, tables = {name: figure for name, figure in parts.figures.items() if figure.data}, parts.tables
    contents: dict[str, bytes] = {}
    for suffix in formats:
        if suffix == "html":
            contents["report.html"] = parts.page().encode()
        elif suffix == "yaml":
            contents |= {f"{name}.yaml": chip.to_yaml().encode() for name, chip in parts.chips().items()}
        elif suffix not in FORMATS:
            contents |= {f"{name}.{suffix}": format_table(table, suffix).encode() for name, table in tables.items()}
        elif figures:
            files = figure_files(list(figures.values()), suffix, width_mm)
            contents |= {f"{name}.{suffix}": file for name, file in zip(figures, files, strict=True)}
    for name in contents:  # unlike a figure, a hardware file may be the user's own work
        if name.endswith(".yaml") and (folder / name).is_file() and (folder / name).read_bytes() != contents[name]:
            raise InputError(f"{folder / name} exists and differs. Delete it, or write to another folder.")
    contents[_RECORD] = f"{record}\n".encode()
    if (folder / _RECORD).is_file() and (folder / _RECORD).read_bytes() != contents[_RECORD]:
        stems = (*_NAMES, *_SWEEP_NAMES, "report", "design", *sorted(x.stem for x in folder.glob("trial-*.yaml")))
        ours = (f"{name}.{suffix}" for name in stems for suffix in ALL_FORMATS)
        if left := [name for name in ours if name not in contents and (folder / name).exists()]:
            message = f"{folder} still has {', '.join(left)} of an earlier report, which {_RECORD} no longer describes."
            warnings.warn(message, WorkbenchWarning, stacklevel=2)
    for name, content in contents.items():
        save_as(folder / name, content)
    return [folder / name for name in contents]
