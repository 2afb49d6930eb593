"""The tornado plot: how far each field moves a design's speed, energy and area."""

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.core import display, units
from workbench.core.errors import InputError
from workbench.core.options import check_choice
from workbench.influence.findings import HALVED, NOISE, RATIOS, main_columns, ratio_columns, swings
from workbench.views import style

_WAYS = {"": ("Doubled", style.ACCENT, -0.19), HALVED: ("Halved", style.HIGHLIGHT, 0.19)}  # and the place in a row
_NEEDED = {"field", "wasted", *(way + name for way in _WAYS for name in ("value", "status", "reason", *RATIOS))}
_MOST_FIELDS, _GAP = 20, 0.05
_TICK_FACTORS = (1.1, 1.25, 1.5, 2, 4, 10, 100, 1000)


def plot_sensitivity(table: pd.DataFrame, column: str | None = None) -> go.Figure:
    """A tornado plot of `wb.sensitivity`'s table: speed, energy and area side by side, or the one `column`."""
    if not isinstance(table, pd.DataFrame) or not set(table) >= _NEEDED:
        raise InputError("plot_sensitivity takes the table that `wb.sensitivity` returns, or some of its rows.")
    table = table.reset_index(drop=True)
    if not ratio_columns(table):
        return style.notice("No changed design has a result.")
    if column is not None:
        check_choice("column with ratios", column, ratio_columns(table))
    columns = [column] if column else main_columns(table)
    moves = swings(table, columns)
    chosen = table.loc[moves[moves >= 1 + NOISE].nlargest(_MOST_FIELDS).index]
    if chosen.empty:
        return style.notice(f"No field moves the design by {NOISE:.0%}.")
    rows = chosen.loc[swings(chosen, columns[:1]).round(2).sort_values(ascending=False, kind="stable").index]

    traces, layout, width = [], {}, (1 + _GAP) / len(columns)
    for at, name in enumerate(columns):
        number = str(at + 1) if at else ""
        traces += [trace for way in _WAYS for trace in _traces(rows, name, way, f"x{number}")]
        place = {"domain": [at * width, min((at + 1) * width - _GAP, 1)], "anchor": "y"}
        layout[f"xaxis{number}"] = _axis(rows, name) | place
    if (rows[["status", f"{HALVED}status"]] != "ok").to_numpy().any():
        traces.append(style.legend_entry("No result", style.CROSS | {"size": 6}))
    labels = [style.text(row.field) + " <b>(wasted)</b>" * bool(row.wasted) for row in rows.itertuples()]
    rest = f"Not shown: {units.counted(len(table) - len(rows), 'field')} with less effect"
    # As the legend's title it has a line of its own, however narrow the figure is.
    note = {"title": {"text": rest, "side": "top", "font": {"size": 11}}} if len(rows) < len(table) else {}
    return style.figure(
        traces,
        barmode="overlay",
        showlegend=True,
        legend=style.LEGEND_ON_TOP | note,
        yaxis=style.row_axis(len(rows), list(range(len(rows))), labels, 11),
        **layout,
    )


def _traces(rows: pd.DataFrame, column: str, way: str, xaxis: str) -> list[Any]:
    """Bars that start at a ratio of 1, and crosses where the changed design has no result."""
    (name, color, shift), ratios = _WAYS[way], style.numbers(rows[way + column])
    hovers = np.array([_hover(row, column, way) for row in rows.to_dict("records")], object)
    places, known = np.arange(len(rows)) + shift, ratios > 0
    common: dict[str, Any] = {"xaxis": xaxis, "legendgroup": name, "name": name}
    bars = {"x": np.log2(ratios[known]), "y": places[known], "width": 0.38, "showlegend": xaxis == "x"}
    cross = style.CROSS | {"color": color, "size": 5}
    zeros = np.zeros((~known).sum())
    return [
        style.bars(color, hovers[known], **bars, **common),
        style.points(zeros, places[~known], hovers[~known], marker=cross, showlegend=False, **common),
    ]


def _hover(row: dict[Any, Any], column: str, way: str) -> str:
    field, ratio = row["field"], row[way + column]
    new = row[f"{HALVED}value"] if way else 2 * row["value"]
    change = f"{field}: {units.quantity(field, row['value'])} → {units.quantity(field, new)}"
    outcome = row[f"{way}reason"] if units.is_missing(ratio) else f"{display.label(column)} × {ratio:.3g}"
    return f"<b>{style.text(change)}</b><br>{style.text(outcome)}"


def _axis(rows: pd.DataFrame, column: str) -> dict[str, Any]:
    """Logarithmic, so that twice and half are equally long."""
    ratios = rows[[column, HALVED + column]].to_numpy(float)
    ends = np.log2([*ratios[ratios > 0], 0.9, 1.1])
    low, high = ends.min(), ends.max()
    step = np.log2(next((each for each in _TICK_FACTORS if 3.2 * np.log2(each) >= high - low), _TICK_FACTORS[-1]))
    ticks, margin = step * np.arange(-3, 4), 0.06 * (high - low)
    return {
        "title": f"{display.label(column)}, as a ratio",
        "range": [low - margin, high + margin],
        "tickvals": ticks,
        "ticktext": [f"{2**tick:.3g}×" for tick in ticks],
        "tickangle": 0,
        "zeroline": True,
        "zerolinecolor": style.FAINT,
    }
