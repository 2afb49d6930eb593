"""Markdown that several pages need."""

import re
from collections.abc import Iterable, Sequence

_NUMBER = re.compile(r"$|[-+]?\d(?!.*[a-z] [A-Za-z])")  # or nothing, but no phrase that starts with one


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Columns of numbers are aligned right."""
    body = [[str(cell).replace("|", r"\|") for cell in row] for row in rows]
    columns = list(zip(header, *body, strict=True))
    rule = ["--:" if all(_NUMBER.match(cell) for cell in column[1:]) else "---" for column in columns]
    head, *lines = (re.sub(" +", " ", f"| {' | '.join(row)} |") for row in (header, *body))
    return "\n".join([head, f"|{'|'.join(['---', *rule[1:]])}|", *lines])
