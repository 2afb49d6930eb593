"""Designs and sweeps side by side. They share only the result columns, so any models and kinds of hardware mix."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from workbench.core import display, units
from workbench.core.errors import InputError
from workbench.core.options import FIDELITIES, check_choice, check_switch
from workbench.core.result import COLUMNS, GENERATION_COLUMNS, Result
from workbench.hardware import Hardware, load_hardware, preset_names
from workbench.hardware.base import _sides
from workbench.hardware.loading import KINDS
from workbench.search import OBJECTIVES, Study
from workbench.search.designs import is_width
from workbench.search.goals import MEASURED
from workbench.search.reading.fields import acting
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
    own = derived_columns(entries)
    if not series:
        return style.notice(f"Nothing here has both {style.noun(x, own)} and {style.noun(y, own)}.")
    (x_size, xaxis), (y_size, yaxis) = (
        style.axis(
            column, [value for rows in series.values() for value in rows[column]], display.label(column, own=own)
        )
        for column in (x, y)
    )
    traces, shown = [], ("trial", "model", "hardware", "mode", "fidelity", x, y)
    for name, rows in sorted(series.items(), key=lambda item: "trial" not in item[1]):
        across, up = style.numbers(rows[x]) / x_size, style.numbers(rows[y]) / y_size
        hovers = [style.hover(name, {c: row.get(c) for c in shown}, own) for row in rows.to_dict("records")]
        marker = {"size": 8, "opacity": 0.8} if "trial" in rows else {"size": 13, "symbol": "diamond"}
        traces.append(style.points(across, up, hovers, name=style.text(name), marker=marker))
    for name, rows in everything.items():
        if name not in series:  # it stays in the legend, with why it has no point
            status = rows["status"].iloc[0]
            why = f"no {style.noun(x if rows[x].isna().all() else y, own)}" if status == "ok" else status
            traces.append(style.legend_entry(style.text(f"{name}: {why}"), style.CROSS))
    return style.figure(traces, xaxis=xaxis, yaxis=yaxis, showlegend=True, legend=style.LEGEND_ON_TOP)


def comparison_table(
    entries: Entries, best: str | None = "latency_ms", *, per_model: bool = False, per_chip: bool = False
) -> pd.DataFrame:
    """Results and sweeps side by side. A row is one model on one design.

    It has the result columns, `trial`, and the design's fields, first those that were chosen or differ. A sweep with no
    design within its limits has a row that says why. Results get the sweeps' derived columns too.

    Args:
        entries: a dict from a name to a result, a sweep, or a table of one sweep's rows. To join several sweeps in a
            table, drop the column `trial`, and each row counts as a design. A CSV file lacks the objectives, so a
            selection from its trials has the front of the default ones.
        best: a sweep is shown by the one design of its front that is best in this column, as a mean over its models.
            None is each sweep's first objective.
        per_model: show each model's own best design instead, among all trials in which it keeps the limits.
        per_chip: show the best of each base chip within the limits, even if it is off the front.
    """
    if best is not None:
        check_choice("column", best, _columns(entries))
    check_switch("per_model", per_model)
    check_switch("per_chip", per_chip)
    chosen = {}
    for name, entry in _checked(entries).items():
        if isinstance(entry, Result):
            chosen[name] = _with_derived(entry, entries) | _rate(entry._rate_samples_s) | entry._design()
            continue
        if best is not None:
            check_choice(f"column of {name},", best, _columns({name: entry}))
        chosen |= _best_rows(name, entry, best, per_model, per_chip)
    results = pd.DataFrame(list(chosen.values()), index=list(chosen), columns=list(COLUMNS))
    derived = derived_columns(entries)
    asked = list(dict.fromkeys([*derived, *_chosen_fields(entries)]))
    table = pd.concat([results, _designs(chosen, derived, asked)], axis=1)
    table.attrs |= {"derived": derived, "asked": asked}  # for those who show it
    return table


def side_by_side_html(table: pd.DataFrame, arrangement: Arrangement | None = None, kind: str | None = None) -> str:
    """A `comparison_table` with one column for each design. With an `arrangement`, a row's heading sorts them."""
    rows = []
    for name in (table := readable(table)).dropna(axis=1, how="all"):
        words = display.label(name, kind, table.attrs.get("derived", ()))
        heading = arrangement.heading_html(name, words) if arrangement else f"<th>{display.escape(words)}</th>"
        texts = (units.scaled_reason(units.quantity(name, value)) for value in table[name].tolist())
        rows.append(f"<tr>{heading}{''.join(f'<td>{display.escape(text)}</td>' for text in texts)}</tr>")
    head = "".join(f"<th>{display.escape(name)}</th>" for name in ["", *table.index])
    return f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody></table>"


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """A comparison without the fields that do not act, and without shorthands, which only sweeps' rows have."""
    shorthands = [each.name for kind in KINDS.values() for each in kind._SHORTHANDS]
    return acting(table).drop(columns=[x for x in shorthands if x in table and {*_sides(x)} <= {*table}])


def differs(values: Iterable[Any]) -> bool:
    """Beside a gap, pandas has made 64.0 of 64."""
    return len({value if isinstance(value, Real) else str(value) for value in values}) > 1


def derived_columns(entries: Entries) -> list[str]:
    return [name for name in dict.fromkeys(_columns(entries)) if name not in MEASURED]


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
            series[name] = pd.DataFrame([_with_derived(entry, entries)])
            continue
        front = _front(entry)
        if front.empty:
            series[name] = pd.DataFrame([_without_front(entry)], columns=list(COLUMNS))
        for model, rows in front.groupby("model", sort=False):
            series[f"{name} ({model})" if front["model"].nunique() > 1 else name] = rows
    return series


def _with_derived(result: Result, entries: Entries) -> dict[str, Any]:
    """A name to which two sweeps give different values stays empty."""
    row, chip = result.to_dict(), result._chip
    knobs = {name: getattr(chip, name) for name in chip._knobs()} if chip else {}
    known = knobs | result._widths | _rate(result._rate_samples_s) | row
    found: dict[str, set[float]] = {}
    for study in (entry for entry in entries.values() if isinstance(entry, Study) and result.status == "ok"):
        for name, value in study._setup.goals.derive(known).items():
            found.setdefault(name, set()).add(value)
    return row | {name: values.pop() for name, values in found.items() if len(values) == 1}


def _chosen_fields(entries: Entries) -> Iterator[str]:
    """Those that a sweep moved, or that differ from the chip's preset."""
    for entry in entries.values():
        if isinstance(entry, Study):
            for base, chip in zip(entry._setup.bases, entry.bases.values(), strict=True):
                yield from (field for name in (*base.space, *base.tied) for field in sorted(chip._set_by(name)))
                yield from _changed_fields(chip)
        elif isinstance(entry, Result) and entry._chip:
            yield from _changed_fields(entry._chip)


def _changed_fields(chip: Hardware) -> list[str]:
    preset = load_hardware(chip.name).settings() if chip.name in preset_names() else {}
    return [x for x, value in chip.settings().items() if value != preset.get(x, value) and x not in chip._implied()]


def _best_rows(
    name: str, sweep: Study | pd.DataFrame, best: str | None, per_model: bool, per_chip: bool
) -> dict[str, dict[str, Any]]:
    """By their labels in the table."""
    rows, chosen = _rows(sweep), {}
    column = best or next(iter(directions(rows)), "latency_ms")
    chips = list(sweep.bases if isinstance(sweep, Study) else rows.get("hardware", pd.Series()).unique())
    for chip in chips if per_chip and len(chips) > 1 else [None]:
        own = rows if chip is None else rows[rows["hardware"] == chip].drop(columns="on_front", errors="ignore")
        if per_model:
            found = _best_of_each_model(sweep, own, column)
        else:
            found = _best_design(sweep if chip is None else own, column)
        if found.empty:
            without = _without_front(sweep) if chip is None else _without_front(own) | {"hardware": chip}
            chosen[_labelled(name, chip)] = without
        for row in found.to_dict("records"):
            label = _labelled(name, chip, row["model"] if rows["model"].nunique() > 1 else None)
            chosen[f"{label}, trial {row['trial']}"] = _rate(None) | row
    return chosen


def _labelled(name: str, *details: str | None) -> str:
    return f"{name} ({', '.join(filter(None, details))})" if any(details) else name


def _best_design(sweep: Study | pd.DataFrame, column: str) -> pd.DataFrame:
    front = _front(sweep)
    means = gather(front).table
    return front[front["trial"].isin(_ranked(means, column, directions(front))[:1])]


def _best_of_each_model(sweep: Study | pd.DataFrame, rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """From all trials: the front is that of the models' mean, and may lack a design that suits only one."""
    rows = rows.reset_index(drop=True)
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


def _designs(rows: Mapping[str, Mapping[str, Any]], derived: Sequence[str], asked: Sequence[str]) -> pd.DataFrame:
    known = [{name: value for name, value in row.items() if not units.is_missing(value)} for row in rows.values()]
    fields = [name for name in dict.fromkeys(name for row in known for name in row) if name not in _NOT_FIELDS]
    # None differs from a value, but a field that another kind of hardware lacks does not.
    pairs = list(zip(known, rows.values(), strict=True))
    same = {x for x in fields if not differs(values.get(x) for values, row in pairs if x in row or is_width(x))}
    fields.sort(key=lambda x: (x not in derived, x not in asked, x in same))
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
