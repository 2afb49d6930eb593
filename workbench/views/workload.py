"""What a model needs: its counts by layer, against a machine's limits, and as a dimension grows."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.core import display, units
from workbench.core.errors import InputError
from workbench.core.result import COUNT_COLUMNS
from workbench.hardware import Hardware, load_hardware
from workbench.views import style
from workbench.views.generation import PHASE_COLORS, row_name

if TYPE_CHECKING:
    from workbench.analysis import Analysis

_MAIN = ("flops", "bytes_accessed", "parameters", "peak_footprint_bytes")
_MOST_TICKS = 18
_MOST_OPERATORS = 4


def plot_counts(analysis: Analysis, columns: Sequence[str] = _MAIN) -> go.Figure:
    """The counts that `columns` names, side by side, for each layer. Colour is its operator, or a decoder's phase."""
    layers = _bound_layers(analysis)
    if layers.empty:
        return style.notice("This model has no layers.")
    traces, axes = [], {}
    for index, column in enumerate(columns := _checked(columns)):
        size, title = _axis(column, layers[column])
        domain = [index / len(columns), (index + 0.88) / len(columns)]
        axes[f"xaxis{index + 1}"] = {"title": title, "domain": domain, "nticks": 4, "tickangle": 0}
        for operator, color, rows in _groups(layers):
            hovers = [style.hover(row["layer"], {column: row[column]}) for row in rows.to_dict("records")]
            bars = {"x": style.numbers(rows[column]) / size, "y": rows.index.tolist(), "xaxis": f"x{index + 1}"}
            traces.append(style.bars(color, hovers, width=0.8, **bars, **_in_legend(operator, not index)))
    yaxis = style.layer_axis(layers["layer"].map(row_name) if "phase" in layers else layers["layer"], _MOST_TICKS)
    return style.figure(traces, barmode="overlay", legend=style.LEGEND_ON_TOP, yaxis=yaxis, **axes)


def plot_roofline(analysis: Analysis, hardware: Hardware | str) -> go.Figure:
    """The rate that the peaks of `hardware` allow each layer, if all of its bytes cross the main memory's port.

    A marker's area is the layer's share of the time at those rates. Hardware that keeps weights or activations on the
    chip moves fewer bytes, and can do better than the slope. A decoder's prefill and decode are drawn apart.
    """
    hardware = load_hardware(hardware)
    layers, roof = _bound_layers(analysis), hardware.roofline()
    layers = layers[(layers["flops"] > 0) & (layers["bytes_accessed"] > 0)].copy()
    if layers.empty:
        return style.notice("This model does no arithmetic.")
    layers["intensity"] = layers["flops"] / layers["bytes_accessed"]
    ridge = roof.peak_flops_s / roof.memory_bytes_s

    def limit(intensity: Any) -> Any:
        return np.minimum(roof.peak_flops_s, intensity * roof.memory_bytes_s)

    layers["time_ms"] = 1e3 * layers["flops"] / limit(layers["intensity"])
    corners = np.array([min(layers["intensity"].min(), ridge) / 2, ridge, max(layers["intensity"].max(), ridge) * 4])
    name = f"{hardware.name}: {prefixed(roof.peak_flops_s)}FLOP/s, {prefixed(roof.memory_bytes_s)}B/s"
    line = {"color": style.INK, "width": 1.5}
    traces = [
        go.Scatter(x=corners, y=limit(corners) / 1e12, mode="lines", line=line, showlegend=False, hoverinfo="skip")
    ]
    for operator, color, rows in _groups(layers):
        sizes = 5 + 25 * np.sqrt(rows["time_ms"] / layers["time_ms"].max())
        shown = rows[["flops", "bytes_accessed", "intensity", "time_ms"]].rename(columns={"time_ms": "least_time_ms"})
        marker = {"color": color, "size": sizes, "opacity": 0.6, "line": {"width": 0}}
        x, hovers = rows["intensity"], list(map(style.hover, rows["layer"], shown.to_dict("records")))
        traces.append(style.points(x, limit(x) / 1e12, hovers, marker=marker, name=operator))
    notes, shapes = [style.note(name, 0, 1, yanchor="top")], []
    wholes = analysis.phases.set_index("phase").to_dict("index") if "phase" in layers else {"whole model": analysis}
    for index, (part, counts) in enumerate(wholes.items()):
        whole, ink = counts["flops"] / counts["bytes_accessed"], PHASE_COLORS.get(part, style.INK)
        words = f"{part}: {units.number(whole)}"
        notes.insert(index, style.note(words, math.log10(whole), index * 0.07, xref=None, yanchor="bottom"))
        dotted = {"color": ink, "dash": "dot", "width": 1}
        shapes.append({"type": "line", "x0": whole, "x1": whole, "yref": "paper", "y0": 0, "y1": 1, "line": dotted})
    return style.figure(
        traces,
        legend=style.LEGEND_ON_TOP,
        xaxis={"type": "log", "dtick": 1, "title": "FLOPs per byte accessed" + ", in float32" * ("phase" in layers)},
        yaxis={"type": "log", "dtick": 1, "title": "TFLOP/s with no reuse on the chip"},
        shapes=shapes,
        annotations=[each | {"xanchor": "left"} for each in notes],
    )


def plot_growth(table: pd.DataFrame, columns: Sequence[str] = _MAIN) -> go.Figure:
    """The counts that `columns` names, along the first dimension that varies in a table from `Analysis.grid`.

    The other dimensions have a line for each size.
    """
    dimensions = [name for name in table if name not in COUNT_COLUMNS]
    if not dimensions:
        raise InputError("plot_growth takes the table that Analysis.grid returns.")
    x, *others = [name for name in dimensions if table[name].nunique() > 1] or dimensions[:1]
    table = table.dropna().sort_values(x)
    if table.empty:
        return style.notice("The model is not valid at any of these sizes.")
    groups = list(table.groupby(others)) if others else [((), table)]
    traces, axes = [], {}
    height = 1 / math.ceil(len(columns := _checked(columns)) / 2)
    for index, column in enumerate(columns):
        size, title = _axis(column, table[column])
        row, side, number = index // 2, index % 2, index + 1
        across = [side * 0.56, side * 0.56 + 0.44] if len(columns) > 1 else [0, 1]
        down = [1 - (row + 0.8) * height, 1 - row * height]
        ticks = {"tickvals": table[x].unique().tolist()} if table[x].nunique() < 12 else {}
        axes[f"xaxis{number}"] = {
            "domain": across,
            "anchor": f"y{number}",
            "type": "log",
            "title": style.text(x) if index >= len(columns) - 2 else "",
            **ticks,
        }
        scale = (
            {"type": "log", "dtick": 1}
            if table[column].max() > 30 * max(1, table[column].min())
            else {"rangemode": "tozero"}
        )
        axes[f"yaxis{number}"] = {"title": title, "domain": down, "anchor": f"x{number}", **scale}
        for at, (key, rows) in enumerate(groups):
            name = style.text(", ".join(f"{other}={value}" for other, value in zip(others, key, strict=True)))
            hovers = [style.hover(f"{x}={r[x]}", {column: r[column]}) for r in rows.to_dict("records")]
            look = {"xaxis": f"x{number}", "yaxis": f"y{number}", "line": {"color": style.color(at)}}
            y, legend = style.numbers(rows[column]) / size, _in_legend(name, bool(others) and not index)
            traces.append(style.points(rows[x].tolist(), y, hovers, "lines+markers", **look, **legend))
    return style.figure(traces, legend=style.LEGEND_ON_TOP, **axes)


def _bound_layers(analysis: Analysis) -> pd.DataFrame:
    if analysis.free:
        raise InputError(f"A figure by layer needs numbers. Give a size for {', '.join(analysis.free)}.")
    return analysis.layers


def _checked(columns: str | Sequence[str]) -> list[str]:
    names = [columns] if isinstance(columns, str) else list(columns)
    if not names or not set(names) <= set(COUNT_COLUMNS):
        raise InputError(f"Choose columns from {', '.join(COUNT_COLUMNS)}, not {names}.")
    return names


def _axis(column: str, values: pd.Series) -> tuple[float, str]:
    """The unit has a line of its own, since in a small window two long titles would meet."""
    if "bytes" in column:
        size, title = style.scaled(column, values)
        return size, title.replace(" (", "<br>(")
    power = min(5, int(math.log10(max(1, values.max()))) // 3)
    word = ("", "thousands", "millions", "billions", "trillions", "quadrillions")[power]
    return 1000.0**power, display.label(column) + (f"<br>({word})" if word else "")


def _in_legend(name: str, is_shown: bool) -> dict[str, Any]:
    return {"name": name, "legendgroup": name, "showlegend": is_shown}


def prefixed(value: float) -> str:
    """Such as "25.6 G", for a unit to follow."""
    power = max(0, min(6, int(math.log10(value)) // 3))
    return f"{value / 1000**power:.3g} {' kMGTPE'[power].strip()}"


def _groups(layers: pd.DataFrame) -> Iterable[tuple[str, str, pd.DataFrame]]:
    """A decoder's phases, or else the operators that do the most and then the rest, each with a colour and its rows."""
    if "phase" in layers:
        yield from ((x.capitalize(), PHASE_COLORS[x], rows) for x, rows in layers.groupby("phase", sort=False))
        return
    leading = layers.groupby("operator")["flops"].sum().astype(float).nlargest(_MOST_OPERATORS)
    leading = leading.index[leading > 0]
    for index, operator in enumerate(leading):
        yield style.text(operator), style.color(index), layers[layers["operator"] == operator]
    if len(rest := layers[~layers["operator"].isin(leading)]):
        yield "Other", style.INK, rest
