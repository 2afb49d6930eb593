"""Result tables as CSV and Parquet, and cut down for a reader as LaTeX and Markdown."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.core.errors import InputError
from workbench.core.options import FIDELITIES
from workbench.core.result import COLUMNS
from workbench.storage.typesetting import SUFFIXES, typeset

if TYPE_CHECKING:
    import pandas as pd


def to_csv(frame: pd.DataFrame) -> str:
    """CSV in which text that a spreadsheet would take for a formula starts with an apostrophe."""
    safe = frame.rename(columns=_as_text)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].map(_as_text)
    # With this line end, text that holds either of its characters is quoted and so cannot start a row.
    return safe.to_csv(index=False, lineterminator="\r\n")


def table_file(frame: pd.DataFrame, path: str | os.PathLike[str]) -> bytes:
    """A table in the format that the file's suffix names."""
    if (suffix := Path(path).suffix.lower()) in SUFFIXES:
        return (sweep_text if is_sweep(frame) else typeset)(frame, SUFFIXES[suffix]).encode()
    if suffix not in (".csv", ".parquet"):
        raise InputError(f"Cannot tell the format of {path}: end its name in .csv, .parquet, .tex or .md.")
    return to_csv(frame).encode() if suffix == ".csv" else frame.to_parquet(index=False)


def is_for_reading(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def is_sweep(frame: pd.DataFrame) -> bool:
    """Whether it is some of a sweep's rows, with all their columns."""
    return list(frame)[:1] == ["trial"] and set(COLUMNS) <= set(frame)


def sweep_text(frame: pd.DataFrame, language: str, columns: Sequence[str] | None = None) -> str:
    """By default with the columns that lead the table, and with a verdict only if some row fails it."""
    names = list(frame)
    varied, asked = names[1 : names.index("model")], names[names.index("model") + 1 : names.index("status")]
    if columns is None:
        refined = [f"{fidelity}_{name}" for fidelity in FIDELITIES for name in asked[:1]]
        passes = {"status": "ok", "within_limits": True, "on_front": True}
        columns = [
            "trial",
            *varied,
            *(name for name in ("model", "fidelity") if frame[name].nunique() > 1),
            *asked,
            *(name for name in refined if name in frame),
            *(name for name, good in passes.items() if name in frame and frame[name].ne(good).any()),
        ]
    # Beside another kind of chip, a gap is a field that this kind lacks.
    settings = () if "hardware" in varied else varied
    return typeset(frame[list(columns)].reset_index(drop=True), language, settings=settings)


def _as_text(value: Any) -> Any:
    if isinstance(value, str) and (value.startswith(("\t", "\r")) or value.lstrip().startswith(("=", "+", "-", "@"))):
        return "'" + value
    return value
