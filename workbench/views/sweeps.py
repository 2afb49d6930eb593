"""Figures of a sweep. Each takes a Study or its `results`; over several models it draws their geometric mean."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.core import display, units
from workbench.core.errors import InputError
from workbench.core.options import check_choice, check_switch
from workbench.search import OBJECTIVES, Study
from workbench.search.reading.summary import twin_pairs
from workbench.storage.keys import whole_number
from workbench.views import style
from workbench.views.trials import TrialTable, best_first, gather, importance, is_number, levels

_NOTHING_YET = "No design of this sweep fits so far."
_MOST_SVG_POINTS = 3000  # beyond this, WebGL keeps the page responsive
_LEAST_SIZE, _SIZE_OF_SURE = 6, 7  # of a dot that is never on the front, and what always being there adds
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "triangle-down", "star")  # of the base chips
_LEAST_FOR_IMPORTANCE = 8
_LETTER_PX = 7  # of a tick's label
_MOST_LEVEL_LABELS = 6  # more of them meet in a narrow window, unless they are slanted


def plot_front(
    sweep: Study | pd.DataFrame,
    x: str | None = None,
    y: str | None = None,
    selected: int | None = None,
    *,
    robustness: bool | None = None,
) -> go.Figure:
    """Every design that fits, on two columns, with the front in colour.

    Args:
        sweep: a `Study`, or rows of its `results`.
        x, y: the columns. By default the first two objectives.
        selected: the number of a trial to ring.
        robustness: make a dot grow with its `front_share`, and join designs that cannot be told apart. By default this
            is done for up to 2,000 designs, where it takes only a moment.
    """
    trials, sure = gather(sweep), _robustness(sweep, robustness)
    selected = None if selected is None else whole_number(selected, "selected", 0)
    table = trials.table
    if table.empty:
        return style.notice(_NOTHING_YET)
    x, y = trials.checked(x), trials.checked(y, 1)
    shares = [] if sure is None else ["front_share", *["within_limits_share"] * (not sure["within_limits_share"].all())]
    table = table if sure is None else table.join(sure.set_index("trial")[shares])
    bases = list(table["hardware"].unique()) if "hardware" in table else []
    (x_size, xaxis), (y_size, yaxis) = (style.axis(column, table[column], _title(trials, column)) for column in (x, y))

    def points(name: str, rows: pd.DataFrame, marker: dict[str, Any]) -> Any:
        kind = go.Scattergl if len(rows) > _MOST_SVG_POINTS else go.Scatter
        across, up, hovers = (
            rows[x].to_numpy() / x_size,
            rows[y].to_numpy() / y_size,
            trials.hovers(rows, (x, y, *shares)),
        )
        if marker.get("symbol") != "circle-open" and shares:
            # Plotly would give dots of several sizes a white edge, and fade them.
            sizes = _LEAST_SIZE + _SIZE_OF_SURE * rows["front_share"].to_numpy()
            marker = {"opacity": 1, "line": {"width": int("symbol" in marker)}} | marker | {"size": sizes}
        if bases and "symbol" not in marker:
            marker = marker | {"symbol": [_symbol(bases.index(name)) for name in rows["hardware"]]}
        return style.points(across, up, hovers, kind=kind, name=name, marker=marker, customdata=rows.index.tolist())

    front = table[trials.on_front]
    marker: dict[str, Any] = {"size": 11, "color": style.ACCENT, "line": {"width": 1, "color": style.FAINT}}
    if third := next((name for name in trials.objectives if name not in (x, y)), None):
        size, title = style.scaled(third, table[third], trials.label(third))
        marker |= {"color": front[third].to_numpy() / size, "colorscale": style.SCALE}
        marker["colorbar"] = style.colorbar(title)
    groups = (
        ("Past a limit", table[~trials.within_limits], {"size": 6, "color": style.FAINT, "symbol": "x-thin-open"}),
        ("Beaten", table[trials.within_limits & ~trials.on_front], {"size": 7, "color": style.FAINT}),
        ("Pareto front", front, marker),
    )
    traces = [points(f"{name} ({len(rows)})", rows, marker) for name, rows, marker in groups if len(rows)]
    keys = ({"symbol": f"{_symbol(index)}-open", "color": style.INK, "size": 9} for index in range(len(bases)))
    traces += [style.legend_entry(style.text(name), key) for name, key in zip(bases, keys, strict=True)]
    if selected in table.index:
        ring = {"size": 19, "symbol": "circle-open", "color": style.COLORS[3], "line": {"width": 2}}
        traces.append(points(f"Trial {selected}", table.loc[[selected]], ring))
    figure = style.figure(traces, xaxis=xaxis, yaxis=yaxis, showlegend=True, legend=style.LEGEND_ON_TOP)
    if sure is not None and len(front):
        _say_how_sure(figure, pd.concat([table[x] / x_size, table[y] / y_size], axis=1), sure)
    return figure


def _robustness(sweep: Study | pd.DataFrame, wanted: bool | None) -> pd.DataFrame | None:
    check_switch("robustness", wanted)
    if not isinstance(sweep, Study):
        if wanted:
            raise InputError("Robustness needs the sweep itself, not a table of its results.")
        return None
    if wanted is None:
        return sweep._robustness_at_hand()
    return sweep.robustness() if wanted else None


def _say_how_sure(figure: go.Figure, places: pd.DataFrame, sure: pd.DataFrame) -> None:
    ends = [places.reindex(list(pair)).to_numpy().T for pair in twin_pairs(sure)]
    line = {"type": "line", "layer": "below", "line": {"color": style.INK, "width": 1.5, "dash": "dot"}}
    words = "Larger dots stay on the front more often under the known error."
    words += "<br>Dotted lines join designs that cannot be told apart." * bool(ends)
    shapes = [line | {"x0": x0, "x1": x1, "y0": y0, "y1": y1} for (x0, x1), (y0, y1) in ends]
    figure.update_layout(shapes=shapes, xaxis_title_text=f"{figure.layout.xaxis.title.text}<br>{words}")


def _symbol(index: int) -> str:
    return _SYMBOLS[index % len(_SYMBOLS)]


def plot_parallel(sweep: Study | pd.DataFrame) -> go.Figure:
    """One line per design through its knobs and objectives, with the front in colour. Drag on an axis to filter."""
    trials = gather(sweep)
    if trials.table.empty:
        return style.notice(_NOTHING_YET)
    front_last = np.argsort(trials.on_front, kind="stable")
    table, on_front = trials.table.iloc[front_last], trials.on_front[front_last]
    dimensions = [_dimension(table[name], trials.label(name)) for name in (*trials.knobs, *trials.objectives)]
    lines = go.Parcoords(
        dimensions=dimensions,
        line={"color": on_front.astype(float), "cmin": 0, "cmax": 1, "colorscale": ["#8d939e", style.HIGHLIGHT]},
        labelfont={"size": 12},
        labelangle=-20 if len(trials.knobs) + len(trials.objectives) > _MOST_LEVEL_LABELS else 0,
        tickfont={"size": 11},
        rangefont={"color": style.CLEAR, "size": 1},
        unselected={"line": {"opacity": 0.08}},
    )
    notes = [note | {"yshift": -6} for note in _mean_note(trials, 0, "top")]  # clear of the lowest ticks
    left = max(60, 10 + _LETTER_PX * max(map(len, dimensions[0]["ticktext"])))  # plotly makes no room for these
    return style.figure([lines], margin={"l": left, "r": 50, "t": 58, "b": 28}, annotations=notes)


def plot_importance(sweep: Study | pd.DataFrame) -> go.Figure:
    """How much of each objective's variation is due to each knob. Interactions between knobs are left out."""
    trials = gather(sweep)
    columns = [name for name in trials.objectives if trials.table[name].count() >= _LEAST_FOR_IMPORTANCE]
    if not columns or not trials.knobs:
        return style.notice(f"Importance needs at least {_LEAST_FOR_IMPORTANCE} different designs that fit.")
    shares = pd.DataFrame({name: importance(trials, name) for name in columns})
    shares = shares.loc[shares.sum(axis=1).sort_values(ascending=False).index]
    bars = [
        go.Bar(
            y=[style.text(display.label(knob)) for knob in shares.index],
            x=shares[name].to_numpy(),
            name=style.text(trials.label(name)),
            orientation="h",
            marker={"line": {"width": 0}},
            texttemplate="%{x:.0%}",
            textposition="outside",
            hoverinfo="skip",
        )
        for name in columns
    ]
    return style.figure(
        bars,
        xaxis={"title": "Share of the variation, among designs that fit", "tickformat": ".0%", "range": [0, 1.08]},
        yaxis={"autorange": "reversed", "ticklabelstandoff": 6},
        bargap=0.3,
        showlegend=True,
        legend=style.LEGEND_ON_TOP,
    )


def plot_heat_map(
    sweep: Study | pd.DataFrame, x: str | None = None, y: str | None = None, value: str | None = None
) -> go.Figure:
    """The best value within the limits for each pair of two varied names. A cross marks a pair that was tried in vain.

    Args:
        sweep: a `Study`, or rows of its `results`.
        x, y: the two names. By default the first two of the space.
        value: the column to show. By default the first objective.
    """
    trials = gather(sweep)
    if len(trials.knobs) < 2:
        return style.notice("A heat map needs a sweep of at least two knobs.")
    for knob in x, y:
        if knob is not None:
            check_choice("varied knob", knob, trials.knobs)
    x = x or next(name for name in trials.knobs if name != y)
    y = y or next(name for name in trials.knobs if name != x)
    value = trials.checked(value)
    values = trials.table.loc[trials.within_limits, value].dropna()
    if values.empty:
        return style.notice(_NOTHING_YET)
    columns, rows = (levels(trials.tried[knob], most=16).cat for knob in (x, y))
    shape = (len(rows.categories), len(columns.categories))
    best, numbers, words = np.full(shape, np.nan), np.full(shape, None), np.full(shape, "", dtype=object)
    size, title = style.scaled(value, values, f"Best {style.noun(value, trials.derived)}")
    order = best_first(values, trials.objectives).index
    cells = pd.DataFrame({"row": rows.codes, "column": columns.codes}).loc[order].drop_duplicates()
    hovers = np.full(shape, "", dtype=object)
    at = cells["row"].to_numpy(), cells["column"].to_numpy()
    best[at], numbers[at] = values[cells.index] / size, cells.index.tolist()
    words[at], hovers[at] = [units.number(v) for v in best[at]], trials.hovers(trials.table.loc[cells.index], [value])
    heatmap = go.Heatmap(
        z=best,
        customdata=numbers.tolist(),
        text=words.tolist(),
        texttemplate="%{text}",
        hovertext=hovers.tolist(),
        hoverinfo="text",
        hoverongaps=False,
        xgap=2,
        ygap=2,
        colorscale=style.SCALE,
        colorbar=style.colorbar(title),
    )
    tried = np.zeros(shape, bool)
    tried[rows.codes, columns.codes] = True
    vain_rows, vain_columns = np.nonzero(tried & np.isnan(best))
    why = "Tried: does not fit, or is past a limit"
    crosses = style.points(vain_columns.tolist(), vain_rows.tolist(), why, marker=style.CROSS, showlegend=False)
    xaxis, yaxis = _level_axis(x, columns.categories), _level_axis(y, rows.categories)
    return style.figure([heatmap, crosses], xaxis=xaxis, yaxis=yaxis, annotations=_mean_note(trials, 1, "bottom"))


def _title(trials: TrialTable, column: str) -> str:
    return trials.label(column) + (f", mean of {trials.model_count} models" if trials.model_count > 1 else "")


def _mean_note(trials: TrialTable, y: int, anchor: str) -> list[dict[str, Any]]:
    note = style.note(f"Results are the mean of {trials.model_count} models", 0.5, y, yanchor=anchor)
    return [note] * (trials.model_count > 1)


def _dimension(values: pd.Series, words: str) -> dict[str, Any]:
    name, label = str(values.name), style.text(words)
    if name not in OBJECTIVES and (not is_number(values) or values.nunique() <= 12):
        ranked = levels(values).cat
        ticks = list(range(len(ranked.categories)))
        return {"label": label, "values": ranked.codes, "tickvals": ticks, "ticktext": _names(name, ranked.categories)}
    numbers = style.numbers(values)
    log = style.spans_decades(numbers)
    placed = np.log10(numbers) if log else numbers
    marks = np.unique(np.linspace(np.nanmin(placed), np.nanmax(placed), 6))
    return {"label": label, "values": placed, "tickvals": marks, "ticktext": _names(name, 10**marks if log else marks)}


def _level_axis(knob: str, categories: pd.Index) -> dict[str, Any]:
    return {
        "title": style.text(display.label(knob)),
        "tickvals": list(range(len(categories))),
        "ticktext": _names(knob, categories),
        "range": [-0.5, len(categories) - 0.5],
        "ticks": "",
        "ticklabelstandoff": 4,
        "showgrid": False,
    }


def _names(column: str, values: Any) -> list[str]:
    return [
        style.text(f"≤ {units.quantity(column, v.right)}" if isinstance(v, pd.Interval) else units.quantity(column, v))
        for v in values
    ]
