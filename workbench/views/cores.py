"""What each core or device does: its place on the chip, its work over time and its memory."""

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.core import display, units
from workbench.core.options import check_choice
from workbench.core.result import Result
from workbench.views import style
from workbench.views.generation import is_generation, plot_phases, plot_traffic
from workbench.views.layers import plot_shared_memory
from workbench.views.summary import kind_of

_NO_CORES = "This result has no figures by core."
_TIME_STEPS = 600  # about one a pixel: shorter pauses cannot be seen, so they are not sent to the browser
_MOST_NUMBERED_CORES = 300


def plot_mesh(result: Result, color: str = "layer") -> go.Figure:
    """The chip's cores in place. `color` is `"layer"`, for the one that keeps each busiest, or `"load"`."""
    check_choice("color", color, ("layer", "load"))
    cores = result.cores
    if cores.empty:
        return style.notice(_NO_CORES)
    columns = ("layer", "busy_ms", "used_local_memory_bytes")
    hovers = [_hover(result, row, columns) for row in cores.to_dict("records")]
    tiles = {"xgap": 2, "ygap": 2, "hoverinfo": "text", "hoverongaps": False, "hovertext": _grid(cores, hovers, "")}
    floor = go.Heatmap(z=_grid(cores, 0), colorscale=[style.GRID, style.GRID], showscale=False, **tiles)
    traces = _layer_tiles(result, tiles) if color == "layer" else [_load_tiles(result, tiles)]
    return style.figure(
        [floor, *traces],
        xaxis={"visible": False, "constrain": "domain"},
        yaxis={"visible": False, "autorange": "reversed", "scaleanchor": "x", "constrain": "domain"},
        legend={"itemclick": False, "itemdoubleclick": False},
    )


def plot_timeline(result: Result, color: str = "layer") -> go.Figure:
    """Each core's work over time. `color` is `"layer"` or `"activity"`."""
    check_choice("color", color, ("layer", "activity"))
    if result.timeline.empty:
        return style.notice("This result has no timeline.")
    if is_generation(result):
        return plot_phases(result, color)
    spans = _merged_spans(result.timeline, color)
    size, title = style.scaled("time_ms", spans["end_ms"])
    first, last = spans["core"].min(), spans["core"].max()
    part = _part(result)
    order = _layer_numbers(result) if color == "layer" else {}
    for name in sorted(spans[color].unique()):
        order.setdefault(name, len(order))
    traces = []
    for name, group in sorted(spans.groupby(color), key=lambda item: order[item[0]]):
        # One broken line per colour draws many thousands of spans far faster than bars do.
        gaps = np.full(len(group), np.nan)
        traces.append(
            go.Scatter(
                x=np.column_stack([group["start_ms"] / size, group["end_ms"] / size, gaps]).ravel(),
                y=np.column_stack([group["core"], group["core"], gaps]).ravel().astype("f4"),
                mode="lines",
                name=style.short(name),
                line={"color": style.color(order[name]), "width": np.clip(280 / (last - first + 1), 1, 24)},
                hovertemplate=f"{part} %{{y}}",
                hoverlabel={"namelength": -1},
            )
        )
    yaxis = {"title": part, "range": [last + 0.7, first - 0.7], "showgrid": False, **_whole_ticks(last - first)}
    return style.figure(traces, showlegend=True, xaxis={"title": title, "rangemode": "tozero"}, yaxis=yaxis)


def plot_memory(result: Result, capacity_bytes: int | None = None) -> go.Figure:
    """The peak local memory of each core, with a line at `capacity_bytes`. If the cores share one memory, it is what
    that holds during each layer. In generation, it is each layer's traffic beside what is held.
    """
    if is_generation(result):
        return plot_traffic(result, capacity_bytes)
    if "tile_bytes" in result.layers:
        return plot_shared_memory(result, capacity_bytes or getattr(result._chip, "shared_memory_bytes", None))
    cores = result.cores
    used_bytes = style.numbers(cores["used_local_memory_bytes"])
    if not np.isfinite(used_bytes).any():
        return style.notice(_NO_CORES)
    column = "used_local_memory_bytes"
    size, title = style.scaled(column, [*used_bytes, capacity_bytes or 0], display.label(column, kind_of(result)))
    layer_numbers = _layer_numbers(result)
    colors = [style.color(layer_numbers.get(name, 0)) for name in cores["layer"]]
    hovers = [_hover(result, row, ("layer", column)) for row in cores.to_dict("records")]
    bars = style.bars(colors, hovers, orientation=None, x=cores["core"].tolist(), y=used_bytes / size)
    xaxis = {"title": f"{_part(result)}, coloured by its busiest layer", **_whole_ticks(len(cores))}
    figure = style.figure([bars], bargap=0.1, xaxis=xaxis, yaxis={"title": title})
    if capacity_bytes:
        words = f"Capacity {units.quantity('_bytes', capacity_bytes)}"
        figure.add_hline(capacity_bytes / size, line={"dash": "dash", "color": style.INK}, annotation_text=words)
    return figure


def _part(result: Result) -> str:
    return display.label("core", kind_of(result))


def _hover(result: Result, row: dict[str, Any], columns: tuple[str, ...]) -> str:
    values = {display.label(name, kind_of(result)): units.quantity(name, row[name]) for name in columns}
    return style.hover(f"{_part(result)} {row['core']}", values)


def _layer_tiles(result: Result, tiles: dict[str, Any]) -> list[Any]:
    cores, layer_numbers = result.cores, _layer_numbers(result)
    numbers = style.numbers(cores["layer"].map(layer_numbers))
    count = len(style.COLORS)
    numbered = len(cores) <= _MOST_NUMBERED_CORES
    heatmap = go.Heatmap(
        z=_grid(cores, numbers % count),
        zmin=0,
        zmax=count - 1,
        colorscale=style.COLORS,
        showscale=False,
        text=_grid(cores, ["" if np.isnan(number) else f"{number:.0f}" for number in numbers], ""),
        texttemplate="%{text}" if numbered else None,
        textfont={"color": "white", "size": 10},
        **tiles,
    )
    legend = [
        style.legend_entry(f"{n} {style.short(name)}", {"symbol": "square", "color": style.color(n)}, showlegend=True)
        for name, n in layer_numbers.items()
        if n in numbers
    ]
    return [heatmap, *legend]


def _load_tiles(result: Result, tiles: dict[str, Any]) -> go.Heatmap:
    busy_ms = style.numbers(result.cores["busy_ms"])
    size, title = style.scaled("busy_ms", busy_ms, "Busy time")
    return go.Heatmap(
        z=_grid(result.cores, np.where(busy_ms > 0, busy_ms / size, np.nan)),
        zmin=0,
        zmax=np.nanmax(busy_ms, initial=0) / size,
        colorscale=style.SCALE,
        colorbar=style.colorbar(title),
        **tiles,
    )


def _merged_spans(timeline: pd.DataFrame, key: str) -> pd.DataFrame:
    """Spans of one core and `key`, joined wherever the pause between them is too short to see."""
    spans = timeline.dropna(subset=key).sort_values(["core", key, "start_ms"])
    reached_ms = spans.groupby(["core", key], observed=True)["end_ms"].cummax()
    pause_ms = spans["start_ms"] - reached_ms.groupby([spans["core"], spans[key]], observed=True).shift()
    run = (~(pause_ms <= spans["end_ms"].max() / _TIME_STEPS)).cumsum()
    return spans.groupby(run).agg({"core": "first", key: "first", "start_ms": "min", "end_ms": "max"})


def _grid(cores: pd.DataFrame, values: Any, empty: Any = np.nan) -> np.ndarray:
    rows, columns = cores["row"].to_numpy(int), cores["column"].to_numpy(int)
    grid = np.full((rows.max() + 1, columns.max() + 1), empty, dtype=object if empty == "" else float)
    grid[rows, columns] = values
    return grid


def _layer_numbers(result: Result) -> dict[Any, int]:
    return {name: number for number, name in enumerate(result.layers["layer"])}


def _whole_ticks(extent: int) -> dict[str, int]:
    return {"dtick": 1} if extent < 12 else {}
