"""Markdown tables, and their places in the docs.

A benchmark is a module whose `TABLES` lists functions that return Markdown. What `module.function` returns stands on a
page between the lines `<!-- module.function -->` and `<!-- end -->`. To add a table, name it in the layout of
docs/generator/validation.py or performance.py, run `python -m docs.generator`, and fill its place with `--write`.
"""

from __future__ import annotations

import re
from pathlib import Path

from docs.generator._markdown import table as table

ROOT = Path(__file__).resolve().parents[1]
# Only the tables of this page differ from run to run.
PERFORMANCE = ROOT / "docs/reference/performance.md"
# The tables of these pages are made from those of the other two.
DERIVED = (ROOT / "docs/trust.md", ROOT / "README.md")
PAGES = (ROOT / "docs/reference/validation.md", PERFORMANCE, *DERIVED)
_PLACE = re.compile(r"^<!-- (?P<name>\w+\.\w+) -->\n(?P<text>.*?)^<!-- end -->$", re.MULTILINE | re.DOTALL)


def places() -> list[tuple[str, Path]]:
    """Each table's name and page, in the pages' order."""
    return [(found["name"], page) for page in PAGES for found in _PLACE.finditer(page.read_text("utf-8"))]


def _find(name: str) -> tuple[Path, re.Match[str]]:
    page = dict(places())[name]
    return page, next(found for found in _PLACE.finditer(page.read_text("utf-8")) if found["name"] == name)


def read(name: str) -> str:
    return _find(name)[1]["text"].strip()


def _marked(name: str, text: str) -> str:
    # Without the empty line, Markdown would take the closing comment for a row.
    return f"<!-- {name} -->\n{text}\n\n<!-- end -->"


def place(name: str) -> str:
    """The table as last measured, between its comments. A new one is empty."""
    return _marked(name, read(name) if name in dict(places()) else "")


def write(name: str, text: str) -> None:
    page, found = _find(name)
    before, after = found.string[: found.start()], found.string[found.end() :]
    page.write_text(before + _marked(name, text) + after, "utf-8", newline="\n")


def rows(name: str) -> list[list[str]]:
    """The cells of a table as its page has it, with the titles first."""
    header, _, *lines = (line[1:-1].split("|") for line in read(name).splitlines() if line.startswith("|"))
    return [[text.strip() for text in line] for line in (header, *lines)]


def cell(name: str, row: str, column: str) -> str:
    """`row` and `column` are how the row and the column's title start."""
    header, *lines = rows(name)
    (line,) = (line for line in lines if " | ".join(line).startswith(row))
    (found,) = (text for title, text in zip(header, line, strict=True) if title.startswith(column))
    return found
