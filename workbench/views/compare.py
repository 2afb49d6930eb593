"""Designs and sweeps side by side. They share only the result columns, so any models and kinds of hardware mix."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from workbench import display
from workbench.options import check_choice
from workbench.result import COLUMNS, InputError, Result
from workbench.search import OBJECTIVES, Study
from workbench.search.summary import why_no_front
from workbench.views import style
from workbench.views.trials import gather

Entries = Mapping[str, Result | Study | pd.DataFrame]


def plot_comparison(entries: Entries, x: str = "latency_ms", y: str = "energy_pj") -> go.Figure:
    """Named results as diamonds, and the fronts of named sweeps as dots, one series for each model."""
    for column in x, y:
        check_choice("column", column, OBJECTIVES)
    everything = _series(entries)
    series = {name: known for name, rows in everything.items() if len(known := rows.dropna(subset=[x, y]))}
    if not series:
        return style.notice(f"Nothing here has both {display.label(x).lower()} and {display.label(y).lower()}.")
    (x_size, xaxis), (y_size, yaxis) = (
        style.axis(column, [value for rows in series.values() for value in rows[column]]) for column in (x, y)
    )
    traces = [
        go.Scatter(
            x=style.numbers(rows[x]) / x_size,
            y=style.numbers(rows[y]) / y_size,
            name=style.text(name),
            mode="markers",
            marker={"size": 8, "opacity": 0.8} if "trial" in rows else {"size": 13, "symbol": "diamond"},
            hoverinfo="text",
            hovertext=[
                style.hover(name, {c: row.get(c) for c in ("trial", "model", "hardware", "mode", "fidelity", x, y)})
                for row in rows.to_dict("records")
            ],
        )
        for name, rows in sorted(series.items(), key=lambda item: "trial" not in item[1])
    ]
    for name, rows in everything.items():
        if name not in series:  # it stays in the legend, with why it has no point
            status = rows["status"].iloc[0]
            why = f"no {display.label(x if rows[x].isna().all() else y).lower()}" if status == "ok" else status
            marker = {"symbol": "x-thin-open", "color": style.INK}
            traces.append(
                go.Scatter(x=[None], y=[None], name=style.text(f"{name}: {why}"), mode="markers", marker=marker)
            )
    return style.figure(traces, xaxis=xaxis, yaxis=yaxis, showlegend=True, legend=style.LEGEND_ON_TOP)


def comparison_table(entries: Entries, best: str = "latency_ms") -> pd.DataFrame:
    """One row for each result, and for each sweep and model the design of its front with the `best` column.

    A sweep with an empty front has a row that says why.
    """
    check_choice("column", best, OBJECTIVES)
    chosen = {}
    for name, rows in _series(entries).items():
        (row,) = rows.sort_values(best, ascending=OBJECTIVES[best] == "minimize", kind="stable")[:1].to_dict("records")
        chosen[f"{name}, trial {row['trial']}" if "trial" in row else name] = row
    return pd.DataFrame(list(chosen.values()), index=list(chosen), columns=list(COLUMNS))


def side_by_side_html(table: pd.DataFrame) -> str:
    """A `comparison_table` with one column for each design."""
    shown = {name: table[name].tolist() for name in table if table[name].notna().any()}
    rows = [[display.label(name), *(display.quantity(name, v) for v in values)] for name, values in shown.items()]
    return display.table_html(["", *table.index], rows)


def _series(entries: Entries) -> dict[str, pd.DataFrame]:
    if not isinstance(entries, Mapping):
        raise InputError("Give what is to be compared by name, as in {'before': result, 'swept': study}.")
    series = {}
    for name, entry in entries.items():
        if isinstance(entry, Result):
            series[name] = pd.DataFrame([entry.to_dict()])
            continue
        if not isinstance(entry, Study | pd.DataFrame):
            raise InputError(f"{name} is a {type(entry).__name__}. Compare results, sweeps or tables of results.")
        front = entry.front if isinstance(entry, Study) else _front_of(entry)
        if front.empty:
            series[name] = pd.DataFrame([_without_front(entry)], columns=list(COLUMNS))
        for model, rows in front.groupby("model", sort=False):
            series[f"{name} ({model})" if front["model"].nunique() > 1 else name] = rows
    return series


def _without_front(sweep: Study | pd.DataFrame) -> dict[str, Any]:
    if not isinstance(sweep, Study):
        return {"status": "infeasible", "reason": "no design is ok and within the limits"}
    status, reason = why_no_front(sweep)
    run = {"model": ", ".join(sweep.models), "hardware": sweep.hardware.name, "mode": sweep.mode}
    return run | {"fidelity": sweep.fidelity, "status": status, "reason": reason}


def _front_of(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows if "trial" in rows else rows.assign(trial=range(len(rows)))
    trials = gather(rows)
    return rows[rows["trial"].isin(trials.table.index[trials.on_front])]
