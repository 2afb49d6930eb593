"""All the figures and tables of a result or a sweep, in one folder."""

import warnings
from collections.abc import Collection, Mapping
from pathlib import Path

import plotly.graph_objects as go

from workbench.core.errors import WorkbenchWarning
from workbench.core.result import TABLE_COLUMNS, Result
from workbench.search import Study
from workbench.storage.files import save_as
from workbench.storage.typesetting import SUFFIXES
from workbench.views import cores, layers, sweeps, training
from workbench.views.paper.figures import FORMATS, figure_files
from workbench.views.paper.tables import Table, format_table

ALL_FORMATS = (*FORMATS, *(suffix[1:] for suffix in SUFFIXES))
_RECORD = "provenance.txt"
_NAMES = ("result", "layers", "components", "timeline", "memory", "mesh", "step", "strategy")  # of a result's files
_SWEEP_NAMES = ("front", "parallel", "importance", "heat-map")
Parts = tuple[Mapping[str, go.Figure], Mapping[str, Table]]


def result_parts(result: Result) -> Parts:
    figures = {"layers": layers.plot_layers(result), "components": layers.plot_components(result)}
    figures["timeline"] = cores.plot_timeline(result)
    if len(result.cores) > 1 or "tile_bytes" in result.layers or "phase" in result.layers:
        figures["memory"] = cores.plot_memory(result, getattr(result._chip, "local_memory_bytes", None))
    if len(result.cores) > 1:
        figures["mesh"] = cores.plot_mesh(result)
    figures |= {"step": training.plot_step(result), "strategy": training.plot_strategy(result)}
    frames = {"components": result.components, "layers": result.layers[list(TABLE_COLUMNS["layers"])]}
    return figures, {"result": result, **{name: frame for name, frame in frames.items() if len(frame)}}


def sweep_parts(study: Study, x: str | None, y: str | None) -> Parts:
    figures = {"front": sweeps.plot_front(study, x, y), "parallel": sweeps.plot_parallel(study)}
    figures |= {"importance": sweeps.plot_importance(study), "heat-map": sweeps.plot_heat_map(study)}
    return figures, {"front": study}


def write_parts(folder: Path, parts: Parts, record: str, formats: Collection[str], width_mm: float) -> list[Path]:
    """A figure with nothing to draw is left out. Nothing is written unless all could be made."""
    figures, tables = {name: figure for name, figure in parts[0].items() if figure.data}, parts[1]
    contents: dict[str, bytes] = {}
    for suffix in formats:
        if suffix not in FORMATS:
            contents |= {f"{name}.{suffix}": format_table(table, suffix).encode() for name, table in tables.items()}
        elif figures:
            files = figure_files(list(figures.values()), suffix, width_mm)
            contents |= {f"{name}.{suffix}": file for name, file in zip(figures, files, strict=True)}
    contents[_RECORD] = f"{record}\n".encode()
    if (folder / _RECORD).is_file() and (folder / _RECORD).read_bytes() != contents[_RECORD]:
        ours = (f"{name}.{suffix}" for name in (*_NAMES, *_SWEEP_NAMES) for suffix in ALL_FORMATS)
        if left := [name for name in ours if name not in contents and (folder / name).exists()]:
            message = f"{folder} still has {', '.join(left)} of an earlier report, which {_RECORD} no longer describes."
            warnings.warn(message, WorkbenchWarning, stacklevel=2)
    for name, content in contents.items():
        save_as(folder / name, content)
    return [folder / name for name in contents]
