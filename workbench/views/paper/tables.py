"""Any table, result or sweep as LaTeX or Markdown."""

import os
from collections.abc import Sequence
from typing import TypeAlias

import pandas as pd

from workbench.core import display, units
from workbench.core.errors import InputError
from workbench.core.options import check_choice
from workbench.core.result import COLUMNS, Result
from workbench.influence.findings import HALVED, MODE_RATIOS, RATIOS
from workbench.search import Study
from workbench.search.designs import is_width
from workbench.search.files.export import is_sweep, sweep_text
from workbench.search.reading.fields import acting
from workbench.storage.files import save_as, user_path
from workbench.storage.typesetting import SUFFIXES, typeset
from workbench.views.compare import differs, readable

Table: TypeAlias = pd.DataFrame | pd.Series | Result | Study
_RATIOS = {*RATIOS, *(name for names in MODE_RATIOS.values() for name in names)}
_OF_ROBUSTNESS = ("front_share", "within_limits_share", "twin")
_MEASURED = [name for name in COLUMNS[COLUMNS.index("latency_ms") :] if name != "compile_time_s"]


def format_table(table: Table, format: str = "latex", *, columns: Sequence[str] | None = None) -> str:
    """A table as text, with units in its headings, three significant digits, and a dash for what is missing.

    Args:
        table: a result, a sweep, which stands for its front, or any DataFrame.
        format: `markdown`, or `latex` for a booktabs `tabular` without a caption or page breaks.
        columns: those to show. By default a sweep has what varies, the objectives, and what is limited or derived. A
            result has a row for each figure, and a comparison one for each main figure and each field that differs, was
            changed or was varied. The table of `sensitivity` has its ratios, and any other has every column that holds
            something. For a sweep, you may also name columns of its `robustness`.
    """
    language = {"tex": "latex", "md": "markdown"}.get(name := str(format).strip().lower(), name)
    check_choice("format", language, SUFFIXES.values())
    frame = _frame(table)
    if columns is not None:
        columns = [columns] if isinstance(columns, str) else list(columns)
        if isinstance(table, Study) and (shares := [name for name in _OF_ROBUSTNESS if name in columns]):
            sure = table._pricing.last(table._outcomes())
            sure = (table.robustness() if sure is None else sure).set_index("trial")
            frame = frame.assign(**{name: frame["trial"].map(sure[name]) for name in shares})
        for column in (name for name in columns if name not in frame):
            check_choice("column", column, map(str, frame))
    if not len(frame.columns if columns is None else columns):
        raise InputError("A table needs at least one column.")
    if is_results := set(COLUMNS) <= set(frame):
        shown = acting(frame) if columns or is_sweep(frame) else readable(frame)
        frame = shown.reindex(columns=frame.columns) if columns else shown
    if is_sweep(frame):
        return sweep_text(frame, language, columns)
    if {"field", "wasted"} & {*frame, *frame.index.names} and any(
        str(x).removeprefix(HALVED) in _RATIOS for x in frame
    ):
        return typeset(_as_ratios(frame, columns), language)
    if columns is None and len(frame) and all(units.unit_suffix(str(name)) for name in frame.index):
        return typeset(frame.T.rename(index=lambda name: display.label(str(name))), language, turned=True)  # as `bands`
    if columns is None:
        columns = _telling(frame) if is_results else None
        frame = frame if columns or frame.isna().all(axis=None) else frame.dropna(axis=1, how="all")
    is_turned = isinstance(table, Result | pd.Series) or (is_results and frame.index.dtype.kind not in "iu")
    kind = table._chip.kind if isinstance(table, Result) and table._chip else None
    return typeset(frame[columns] if columns else frame, language, turned=is_turned, kind=kind)


def save_table(table: Table, path: str | os.PathLike[str], *, columns: Sequence[str] | None = None) -> None:
    """Write `format_table` of `table` and `columns` to `path`, which ends in `.tex` or `.md`."""
    if (suffix := user_path(path).suffix.lower()) not in SUFFIXES:
        raise InputError(f"Cannot tell the format of {path}: end its name in .tex or .md.")
    save_as(path, format_table(table, SUFFIXES[suffix], columns=columns).encode())


def _frame(table: Table) -> pd.DataFrame:
    if isinstance(table, Study):
        return table.front
    if isinstance(table, Result):
        values = table.to_dict() | table._design()
        rate = f", at {display.rate(table._rate_samples_s)}" if table._rate_samples_s else ""
        return pd.DataFrame([values], index=[f"{values['model']} on {values['hardware']}{rate}"])
    if isinstance(table, pd.Series):
        return pd.DataFrame([table.to_dict()], index=[str(table.name or "Value")])
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"Give a DataFrame, a result or a sweep, not a {type(table).__name__}.")
    return table


def _as_ratios(frame: pd.DataFrame, columns: Sequence[str] | None) -> pd.DataFrame:
    """The table of `sensitivity`, whose ratios are named as if they had units."""
    wordy = [way + name for way in ("", HALVED) for name in ("status", "reason")] + [f"{HALVED}value"]
    frame = frame[list(columns)] if columns else frame.drop(columns=wordy, errors="ignore").dropna(axis=1, how="all")
    ways = {"": "doubled", HALVED: "halved"}
    headings = {way + name: f"{display.label(name)} ratio, {word}" for way, word in ways.items() for name in _RATIOS}
    return frame.rename(columns=headings)


def _telling(frame: pd.DataFrame) -> list[str]:
    """Of a table of results: what differs between the designs, and their main figures. Of one result, all figures."""
    fields = [name for name in frame if name not in COLUMNS and name != "trial"]
    differing = [name for name in (*COLUMNS[:4], *fields) if differs(frame[name].dropna())]
    # A layer's own width is no part of the chip that the heading names, and other results may have none.
    asked = [x for x in fields if (is_width(x) or x in frame.attrs.get("asked", ())) and frame[x].notna().any()]
    headline = {name for mode in frame["mode"] for name in ("latency_ms", *display.headline(mode), "snr_db")}
    measured = [name for name in _MEASURED if (len(frame) == 1 or name in headline) and frame[name].notna().any()]
    failed = ["status", "reason"][: 1 + (len(frame) == 1)] * bool(frame["status"].ne("ok").any())
    design = [name for name in fields if name in differing or name in asked]
    return [name for name in differing if name in COLUMNS] + failed + measured + design
