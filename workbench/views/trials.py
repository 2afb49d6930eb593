"""A sweep's rows reduced to what its figures draw: one record per trial."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from workbench.core import display
from workbench.core.errors import InputError
from workbench.core.options import check_choice
from workbench.core.result import COLUMNS
from workbench.search import OBJECTIVES, Study
from workbench.search.front import non_dominated
from workbench.search.goals import MEASURED, mean_over_models, signs, usual_objectives
from workbench.views import style

_MOST_LEVELS = 12


@dataclass(frozen=True)
class TrialTable:
    """`table` has the trials in which every model is `ok`, by number, with the results' mean over the models."""

    table: pd.DataFrame
    knobs: tuple[str, ...]
    objectives: Mapping[str, str]  # each with its direction
    on_front: np.ndarray
    within_limits: np.ndarray
    model_count: int
    tried: pd.DataFrame  # the knobs of every trial, ok or not
    usual: tuple[str, ...]  # the objectives of its mode
    derived: tuple[str, ...]

    def label(self, column: str) -> str:
        return display.label(column, own=self.derived)

    def checked(self, column: str | None, position: int = 0) -> str:
        """The result column that was asked for, or else one of the objectives."""
        if column is None:
            return list(dict.fromkeys([*self.objectives, *self.usual]))[position]
        check_choice("column", column, self.table.columns)
        if any(isinstance(value, str) for value in self.table[column]):
            raise InputError(f"{column} is text, and this needs numbers. It can be a side of a heat map.")
        return column

    def hovers(self, rows: pd.DataFrame, columns: Sequence[str]) -> list[str]:
        shown = list(dict.fromkeys([*self.knobs, *self.objectives, *columns]))
        settings = () if "hardware" in self.knobs else self.knobs  # a gap is then a field of another kind of chip
        return [
            style.hover(f"Trial {number}", row | {x: display.setting(x, row[x]) for x in settings}, self.derived)
            for number, row in rows[shown].to_dict("index").items()
        ]


def gather(sweep: Study | pd.DataFrame) -> TrialTable:
    if isinstance(sweep, Study):
        rows, knobs = sweep.results, sweep.varied
    elif isinstance(sweep, pd.DataFrame) and "status" in sweep:
        rows = sweep if "trial" in sweep else sweep.assign(trial=range(len(sweep)))
        knobs = _varied(rows)
        _check_one_sweep(rows, knobs)
    else:
        raise InputError(f"This figure needs a sweep or a table of its results, not {type(sweep).__name__}.")
    objectives = directions(rows)
    rows = rows.astype(dict.fromkeys(measured_columns(rows), float))
    ok = rows[~rows["trial"].isin(rows.loc[rows["status"] != "ok", "trial"])]
    tied = sweep._setup.tied if isinstance(sweep, Study) else ()
    table = _per_trial(ok, [*knobs, *tied], _signed(rows))
    within_limits = ok.drop_duplicates("trial").get("within_limits", np.ones(len(table)))
    within_limits = np.asarray(within_limits, dtype=bool)
    if isinstance(sweep, Study):
        front = sweep.front["trial"]
    elif "trial" in sweep and _has_marked_front(rows):
        front = rows.loc[rows["on_front"].eq(True), "trial"]
    else:
        front = _front(table[within_limits], objectives)
    return TrialTable(
        table,
        tuple(knobs),
        objectives,
        on_front=table.index.isin(front),
        within_limits=within_limits,
        model_count=int(rows["trial"].value_counts().max()) if len(rows) else 1,
        tried=rows.drop_duplicates("trial").set_index("trial")[list(knobs)],
        usual=_usual(rows),
        derived=tuple(name for name in measured_columns(rows) if name not in MEASURED),
    )


def directions(rows: pd.DataFrame) -> dict[str, str]:
    """The objectives of the sweep that a table came from, or else the usual ones that it has."""
    own = {name: direction for name, direction in rows.attrs.get("directions", {}).items() if name in rows}
    return own or {name: OBJECTIVES[name] for name in _usual(rows) if name in rows and rows[name].notna().any()}


def measured_columns(rows: pd.DataFrame) -> list[str]:
    """The numeric result columns, and the derived ones, which a sweep's table lists between `model` and `status`."""
    names = list(rows.columns)
    own = names[names.index("model") + 1 : names.index("status")] if _is_of_sweep(names) else []
    own = [name for name in own if name not in COLUMNS and pd.api.types.is_numeric_dtype(rows[name])]
    return list(dict.fromkeys([*own, *(name for name in MEASURED if name in rows)]))


def best_first(values: pd.Series, objectives: Mapping[str, str]) -> pd.Series:
    """A result column sorted in the sweep's direction for it, or else in its usual one."""
    return values.sort_values(ascending={**MEASURED, **objectives}.get(values.name) != "maximize", kind="stable")


def levels(values: pd.Series, most: int = _MOST_LEVELS) -> pd.Series:
    """A knob as ordered categories: its own values if they are few, or else ranges with as many trials each."""
    known = values.dropna().infer_objects()
    if is_number(known) and known.nunique() > most:
        ranked = pd.qcut(known, most, duplicates="drop").cat.remove_unused_categories()
    else:  # beside a gap, pandas has made floats of counts
        ranked = (known.astype(int) if is_number(known) and (known % 1 == 0).all() else known).astype("category")
    ranked = ranked.reindex(values.index)
    return ranked.cat.add_categories("none").fillna("none") if len(known) < len(values) else ranked


def is_number(values: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values) and values.notna().all()


def importance(trials: TrialTable, column: str) -> pd.Series:
    """Each knob's share of the variance that the knobs explain in an additive fit to the column's logarithm.

    Fitting all knobs at once keeps one from taking credit for another that the sampler moved with it.
    """
    table = trials.table.dropna(subset=column)
    target = table[column].to_numpy(float)
    target = np.log(target) if column != "snr_db" and (target > 0).all() else target
    blocks = [pd.get_dummies(levels(table[knob], most=6 if len(table) < 200 else 12)) for knob in trials.knobs]
    centred = [block.to_numpy(float) - block.to_numpy(float).mean(axis=0) for block in blocks]
    if np.ptp(target) < 1e-12:
        return pd.Series(0.0, trials.knobs)
    weights = np.linalg.lstsq(np.hstack(centred), target - target.mean(), rcond=None)[0]
    parts = np.split(weights, np.cumsum([block.shape[1] for block in centred])[:-1])
    variances = pd.Series([np.var(block @ part) for block, part in zip(centred, parts, strict=True)], trials.knobs)
    return variances / (variances.sum() or 1)


def _is_of_sweep(names: list[str]) -> bool:
    return names[0] == "trial" and "model" in names[2:] and "status" in names


def _signed(rows: pd.DataFrame) -> Collection[str]:
    """A file does not say which columns could be negative, so there it is those that are."""
    return rows.attrs.get("signed") or ["snr_db", *(name for name in measured_columns(rows) if (rows[name] < 0).any())]


def _usual(rows: pd.DataFrame) -> tuple[str, ...]:
    return usual_objectives(*rows.get("mode", ()))


def _has_marked_front(rows: pd.DataFrame) -> bool:
    """A CSV file marks the front, but not what made it. A selection from its trials may have another."""
    if "on_front" not in rows or "directions" in rows.attrs:
        return False
    marked = rows["on_front"].eq(True)
    return marked.all() or (marked.any() and set(rows["trial"]) == set(range(rows["trial"].nunique())))


def _front(table: pd.DataFrame, objectives: Mapping[str, str]) -> Sequence[Any]:
    known = table[list(objectives)].dropna()
    return known.index[non_dominated(known.to_numpy(float) * signs(objectives))] if objectives else []


def _per_trial(rows: pd.DataFrame, knobs: Sequence[str], signed: Collection[str]) -> pd.DataFrame:
    measured = measured_columns(rows)
    table = rows.drop_duplicates("trial").set_index("trial")[[*knobs, *measured]]
    if len(table) < len(rows):
        groups = list(rows.groupby("trial", sort=False).indices.values())
        for name in measured:
            values = rows[name].to_numpy()
            known = ~np.isnan(values)
            plain = name in signed
            table[name] = [mean_over_models(values[at].tolist(), plain) if known[at].all() else np.nan for at in groups]
    return table


def _varied(rows: pd.DataFrame) -> tuple[str, ...]:
    """A sweep's table lists the varied names between `trial` and `model`. In any other, take what changes."""
    names = list(rows.columns)
    if _is_of_sweep(names):
        return tuple(names[1 : names.index("model")])
    return tuple(
        name
        for name in names
        if name not in ("trial", "within_limits", "on_front", *COLUMNS) and rows[name].nunique(dropna=False) > 1
    )


def _check_one_sweep(rows: pd.DataFrame, knobs: Sequence[str]) -> None:
    """Rows that share a number are taken for one design's models, and averaged."""
    designs = rows.drop_duplicates(["trial", *knobs])
    repeated = [*designs["trial"][designs.duplicated("trial")]]
    repeated += [*rows["trial"][rows.filter(["trial", "model"]).duplicated()]]
    if repeated:
        raise InputError(
            f"This table has several designs or runs as trial {repeated[0]}. "
            "Give one sweep's rows at a time, or drop the column `trial` to take each row as a design."
        )
