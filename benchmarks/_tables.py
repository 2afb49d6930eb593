"""Markdown tables, and their places in the docs.

A benchmark is a module whose `TABLES` lists functions that return Markdown. What `module.function` returns stands on a
page between the lines `<!-- module.function -->` and `<!-- end -->`.
"""

from __future__ import annotations

import re
from pathlib import Path

from docs.generator._markdown import table as table

ROOT = Path(__file__).resolve().parents[1]
# Only the tables of this page differ from run to run.
PERFORMANCE = ROOT / "docs/reference/performance.md"
# The tables of these pages are made from those of the other two.
DERIVED = (*ROOT.glob("docs/trust.md"), ROOT / "README.md")
PAGES = (ROOT / "docs/reference/validation.md", PERFORMANCE, *DERIVED)
_PLACE = re.compile(r"^<!-- (?P<name>\w+\.\w+) -->\n(?P<text>.*?)^<!-- end -->$", re.MULTILINE | re.DOTALL)


def places() -> list[tuple[str, Path]]:
    """Each table's name and page, in the pages' order."""
    return [(place["name"], page) for page in PAGES for place in _PLACE.finditer(page.read_text("utf-8"))]


def _find(name: str) -> tuple[Path, re.Match[str]]:
    page = dict(places())[name]
    return page, next(place for place in _PLACE.finditer(page.read_text("utf-8")) if place["name"] == name)


def read(name: str) -> str:
    return _find(name)[1]["text"].strip()


def write(name: str, text: str) -> None:
    page, place = _find(name)
    start, end = place.span("text")
    # Without the empty line, Markdown would take the closing comment for a row.
    page.write_text(f"{place.string[:start]}{text}\n\n{place.string[end:]}", "utf-8", newline="\n")


def cell(name: str, row: str, column: str) -> str:
    """From a table as its page has it. `row` and `column` are how the row and the column's title start."""
    header, _, *rows = (line[1:-1].lstrip(" ") for line in read(name).splitlines() if line.startswith("|"))
    (line,) = (line for line in rows if line.startswith(row))
    cells = zip(header.split("|"), line.split("|"), strict=True)
    (found,) = (text.strip() for title, text in cells if title.strip().startswith(column))
    return found
