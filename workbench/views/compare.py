"""Designs and sweeps side by side. They share only the result columns, so any models and kinds of hardware mix."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from workbench.core import display, units
from workbench.core.errors import InputError
from workbench.core.options import FIDELITIES, check_choice, check_switch
from workbench.core.result import COLUMNS, GENERATION_COLUMNS, Result
from workbench.search import OBJECTIVES, Study
from workbench.search.designs import is_width
from workbench.search.reading.summary import why_no_front
from workbench.search.reading.tables import own_columns
from workbench.views import style
from workbench.views.arrangement import Arrangement
from workbench.views.trials import best_first, directions, gather, measured_columns

Entries = Mapping[str, Result | Study | pd.DataFrame]

_REFINED = [f"{fidelity}_{column}" for fidelity in FIDELITIES for column in COLUMNS]
_NOT_FIELDS = {"trial", "within_limits", "on_front", *COLUMNS, *_REFINED}


def plot_comparison(entries: Entries, x: str = "latency_ms", y: str = "energy_pj") -> go.Figure:
    """Named results as diamonds, and the fronts of named sweeps as dots, one series for each model.

    Args:
        entries: as for `comparison_table`.
        x, y: the columns on the axes.
    """
    for column in x, y:
        check_choice("column", column, _columns(entries))
    everything = {name: rows.reindex(columns=[*rows, *({x, y} - {*rows})]) for name, rows in _series(entries).items()}
    series = {name: known for name, rows in everything.items() if len(known := rows.dropna(subset=[x, y]))}
    if not series:
        return style.notice(f"Nothing here has both {display.label(x).lower()} and {display.label(y).lower()}.")
    (x_size, xaxis), (y_size, yaxis) = (
        style.axis(column, [value for rows in series.values() for value in rows[column]]) for column in (x, y)
    )
    traces, shown = [], ("trial", "model", "hardware", "mode", "fidelity", x, y)
    for name, rows in sorted(series.items(), key=lambda item: "trial" not in item[1]):
        across, up = style.numbers(rows[x]) / x_size, style.numbers(rows[y]) / y_size
        hovers = [style.hover(name, {c: row.get(c) for c in shown}) for row in rows.to_dict("records")]
        marker = {"size": 8, "opacity": 0.8} if "trial" in rows else {"size": 13, "symbol": "diamond"}
        traces.append(style.points(across, up, hovers, name=style.text(name), marker=marker))
    for name, rows in everything.items():
        if name not in series:  # it stays in the legend, with why it has no point
            status = rows["status"].iloc[0]
            why = f"no {display.label(x if rows[x].isna().all() else y).lower()}" if status == "ok" else status
            traces.append(style.legend_entry(style.text(f"{name}: {why}"), style.CROSS))
    return style.figure(traces, xaxis=xaxis, yaxis=yaxis, showlegend=True, legend=style.LEGEND_ON_TOP)


def comparison_table(entries: Entries, best: str = "latency_ms", *, per_model: bool = False) -> pd.DataFrame:
    """Results and sweeps side by side. A row is one model on one design.

    It has the result columns, `trial`, and the design's fields, first those that differ. A sweep with no design within
    its limits has a row that says why.

    Args:
        entries: a dict from a name to a result, a sweep, or a table of one sweep's rows. To join several sweeps in a
            table, drop the column `trial`, and each row counts as a design. A CSV file lacks the objectives, so a
            selection from its trials has the front of the default ones.
        best: a sweep is shown by the one design of its front that is best in this column, as a mean over its models.
        per_model: show each model's own best design instead, among all trials in which it keeps the limits.
    """
    check_choice("column", best, _columns(entries))
    check_switch("per_model", per_model)
    chosen = {}
    for name, entry in _checked(entries).items():
        if isinstance(entry, Result):
            chosen[name] = entry.to_dict() | _rate(entry._rate_samples_s) | entry._design()
            continue
        check_choice(f"column of {name},", best, _columns({name: entry}))
        rows = (_best_of_each_model if per_model else _best_design)(entry, best)
        if rows.empty:
            chosen[name] = _without_front(entry)
        several = len(entry.models if isinstance(entry, Study) else entry["model"].unique()) > 1
        for row in rows.to_dict("records"):
            label = f"{name} ({row['model']})" if several else name
            chosen[f"{label}, trial {row['trial']}"] = _rate(None) | row
    results = pd.DataFrame(list(chosen.values()), index=list(chosen), columns=list(COLUMNS))
    return pd.concat([results, _designs(chosen)], axis=1)


def side_by_side_html(table: pd.DataFrame, arrangement: Arrangement | None = None, kind: str | None = None) -> str:
    """A `comparison_table` with one column for each design. With an `arrangement`, a row's heading sorts them."""
    rows = []
    for name in table.dropna(axis=1, how="all"):
        words = display.label(name, kind)
        heading = arrangement.heading_html(name, words) if arrangement else f"<th>{display.escape(words)}</th>"
        texts = (units.scaled_reason(units.quantity(name, value)) for value in table[name].tolist())
        rows.append(f"<tr>{heading}{''.join(f'<td>{display.escape(text)}</td>' for text in texts)}</tr>")
    head = "".join(f"<th>{display.escape(name)}</th>" for name in ["", *table.index])
    return f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody></table>"


def modes_of(entries: Entries) -> set[str]:
    modes: set[str] = set()
    for entry in _checked(entries).values():
        if isinstance(entry, pd.DataFrame):
            modes.update(entry.get("mode", [""]))
        else:
            modes.add(entry.mode if isinstance(entry, Study) else entry.to_dict()["mode"])
    return modes


def _checked(entries: Entries) -> Entries:
    if not isinstance(entries, Mapping):
        raise InputError("Give what is to be compared by name, as in {'before': result, 'swept': study}.")
    for name, entry in entries.items():
        if not isinstance(entry, Result | Study | pd.DataFrame):
            raise InputError(f"{name} is a {type(entry).__name__}. Compare results, sweeps or tables of results.")
        if isinstance(entry, pd.DataFrame) and not {"model", "status"} <= set(entry):
            raise InputError(f"{name} is not a table of results: it needs the columns `model` and `status`.")
    return entries


def _rate(rate_samples_s: float | None) -> dict[str, float | None]:
    """It stands among the fields, since power and energy at different rates do not compare."""
    return {"rate_samples_s": rate_samples_s}


def _columns(entries: Entries) -> list[str]:
    """The result columns, and the derived ones of any sweep."""
    names = list(OBJECTIVES)
    for entry in _checked(entries).values():
        if not isinstance(entry, Result):
            names += own_columns(entry._setup) if isinstance(entry, Study) else measured_columns(entry)
    return names


def _series(entries: Entries) -> dict[str, pd.DataFrame]:
    series = {}
    for name, entry in _checked(entries).items():
        if isinstance(entry, Result):
            series[name] = pd.DataFrame([entry.to_dict()])
            continue
        front = _front(entry)
        if front.empty:
            series[name] = pd.DataFrame([_without_front(entry)], columns=list(COLUMNS))
        for model, rows in front.groupby("model", sort=False):
            series[f"{name} ({model})" if front["model"].nunique() > 1 else name] = rows
    return series


def _best_design(sweep: Study | pd.DataFrame, column: str) -> pd.DataFrame:
    front = _front(sweep)
    means = gather(front).table
    return front[front["trial"].isin(_ranked(means, column, directions(front))[:1])]


def _best_of_each_model(sweep: Study | pd.DataFrame, column: str) -> pd.DataFrame:
    """From all trials: the front is that of the models' mean, and may lack a design that suits only one."""
    rows = _rows(sweep).reset_index(drop=True)
    eligible = rows["status"] == "ok"
    if isinstance(sweep, Study):
        for bound in sweep._setup.goals.bounds:
            eligible &= (rows["model"] != sweep.models[bound.model]) | (bound.excess(rows[bound.column]) <= 0)
    else:
        eligible &= rows.get("within_limits", True)
    objectives = directions(rows)
    models = (rows[eligible & (rows["model"] == model)] for model in rows["model"].unique())
    return rows.loc[[index for own in models for index in _ranked(own, column, objectives)[:1]]]


def _ranked(rows: pd.DataFrame, column: str, objectives: Mapping[str, str]) -> pd.Index:
    """Best `column` first. The objectives break ties, so that the first is not a design that another beats."""
    for name in reversed([column, *objectives]):
        if name in rows:
            rows = rows.loc[best_first(rows[name], objectives).index]
    return rows.index


def _designs(rows: Mapping[str, Mapping[str, Any]]) -> pd.DataFrame:
    known = [{name: value for name, value in row.items() if not units.is_missing(value)} for row in rows.values()]
    fields = [name for name in dict.fromkeys(name for row in known for name in row) if name not in _NOT_FIELDS]
    # None differs from a value, but a field that another kind of hardware lacks does not.
    pairs = list(zip(known, rows.values(), strict=True))
    fields.sort(key=lambda x: len({str(values.get(x)) for values, row in pairs if x in row or is_width(x)}) == 1)
    columns = {name: [row.get(name) for row in known] for name in ["trial", *fields]}
    # Beside a gap, pandas would turn counts into real numbers.
    series = {name: pd.Series(v, list(rows), dtype=object if None in v else None) for name, v in columns.items()}
    return pd.DataFrame(series)


def _without_front(sweep: Study | pd.DataFrame) -> dict[str, Any]:
    if not isinstance(sweep, Study):
        return {"status": "infeasible", "reason": "no design is ok and within the limits"}
    status, reason = why_no_front(sweep)
    run = {"model": ", ".join(sweep.models), "hardware": ", ".join(sweep.bases), "mode": sweep.mode}
    return run | {"fidelity": sweep.fidelity, "status": status, "reason": reason}


def _rows(sweep: Study | pd.DataFrame) -> pd.DataFrame:
    if isinstance(sweep, Study):
        return sweep.results
    sweep = sweep.assign(**{name: math.nan for name in GENERATION_COLUMNS if name not in sweep})  # an older table
    return sweep if "trial" in sweep else sweep.assign(trial=range(len(sweep)))


def _front(sweep: Study | pd.DataFrame) -> pd.DataFrame:
    if isinstance(sweep, Study):
        return sweep.front
    trials = gather(rows := _rows(sweep))
    return rows[rows["trial"].isin(trials.table.index[trials.on_front])]
