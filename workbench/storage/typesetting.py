"""A table as LaTeX or Markdown, with units in its headings and digits for a reader."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

from workbench.core import display, units

if TYPE_CHECKING:
    import pandas as pd

SUFFIXES = {".tex": "latex", ".md": "markdown"}
_DIGITS, _SETTING_DIGITS = 3, 4
_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "[": "{[}",  # at the start of a row, either would be read as an argument of the line break before it
    "*": "{*}",
    "µ": r"$\mu$",  # the upright one is a bitmap font in a plain installation
    "²": r"\textsuperscript{2}",
    "×": r"$\times$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    units.MISSING: "--",
}


class _Cell(NamedTuple):
    text: str
    is_number: bool = False


def typeset(
    frame: pd.DataFrame, language: str, *, turned: bool = False, settings: Collection[str] = (), kind: str | None = None
) -> str:
    """`turned` makes each column a row. In the columns `settings`, None is a choice and no gap.

    `kind` is the hardware's, in whose words the headings are.
    """
    own = frame.attrs.get("derived", ())
    columns = [_column(name, values.tolist(), name in settings, kind, own) for name, values in frame.items()]
    names = frame.index
    if turned or any(names.names) or names.dtype.kind not in "iu":
        heading = _Cell(display.label(_words([name for name in names.names if name])))
        columns.insert(0, [heading, *(_Cell(_words(name)) for name in names)])
    rows = columns if turned else [list(row) for row in zip(*columns, strict=True)]
    is_right = [any(cell.is_number for cell in column) for column in zip(*rows, strict=True)]
    escape = _latex if language == "latex" else _markdown
    texts = [[escape(cell) for cell in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*texts, strict=True)]
    head, *body = (
        [text.rjust(w) if right else text.ljust(w) for text, w, right in zip(row, widths, is_right, strict=True)]
        for row in texts
    )
    if language == "latex":
        first, *others = (" & ".join(row) + r" \\" for row in (head, *body))
        start = rf"\begin{{tabular}}{{{''.join('lr'[right] for right in is_right)}}}"
        return "\n".join([start, r"\toprule", first, r"\midrule", *others, r"\bottomrule", r"\end{tabular}", ""])
    rule = ["-" * (width - 1) + "-:"[right] for width, right in zip(widths, is_right, strict=True)]
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, rule, *body))


def _column(name: Any, values: Sequence[Any], is_setting: bool, kind: str | None, own: Collection[str]) -> list[_Cell]:
    """The heading, then the values, all in the one unit that suits the middle one."""
    name = _words(name)
    numbers = [abs(value) for value in values if _is_number(value) and math.isfinite(value)]
    symbol, size = units.unit(name, statistics.median_low([value for value in numbers if value] or [1]))
    # What was chosen, such as 0.75 or 1,250, keeps its digits. What was computed has too many.
    is_short = all(math.isclose(float(f"{x / size:.{_SETTING_DIGITS}g}"), x / size, rel_tol=1e-12) for x in numbers)
    cells = [_Cell(display.label(name, kind, own) + (f" ({symbol})" if symbol and numbers else ""))]
    for value in values:
        if units.is_missing(value):
            cells.append(_Cell("none" if is_setting else units.MISSING))
        elif not _is_number(value):
            cells.append(_Cell(("no", "yes")[value] if isinstance(value, bool) else _words(value)))
        elif size == 1 and (isinstance(value, Integral) or (float(value).is_integer() and abs(value) < 1e15)):
            cells.append(_Cell(f"{int(value):,}", True))
        else:
            cells.append(_Cell(f"{value / size:,.12g}" if is_short or is_setting else _rounded(value / size), True))
    return cells


def _rounded(value: float) -> str:
    """Three significant digits, zeros among them, so that 1.20 does not look less exact than 1.23."""
    if not value or not math.isfinite(value):
        return f"{value:g}"
    power = math.floor(math.log10(abs(float(f"{value:.{_DIGITS}g}"))))
    return f"{value:,.{max(0, _DIGITS - 1 - power)}f}" if -5 < power < 9 else f"{value:.{_DIGITS - 1}e}"


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and not math.isnan(value)


def _words(value: Any) -> str:
    if isinstance(value, tuple | list):
        is_shape = isinstance(value, tuple) and all(isinstance(each, Integral) for each in value)
        return ("×" if is_shape else ", ").join(map(_words, value))
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", str(value)).strip()


def _latex(cell: _Cell) -> str:
    if cell.is_number:
        text = re.sub(r"e\+?(-?)0*(\d+)", r"$\\times10^{\1\2}$", cell.text).replace("inf", r"$\infty$")
        return re.sub("^-", "$-$", text)
    return re.sub(r"-(?=-)|[^-]", lambda match: "-{}" if match[0] == "-" else _LATEX.get(match[0], match[0]), cell.text)


def _markdown(cell: _Cell) -> str:
    # An underscore inside a word is no emphasis, and layers' names are full of them.
    return re.sub(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", cell.text)
