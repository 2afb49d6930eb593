"""Reading a docstring: paragraphs, examples after `>>>`, and sections such as `Args:` with an entry for each name."""

import inspect
import re
from typing import NamedTuple

from docs.generator._markdown import table

_SECTION = re.compile(r"([A-Z]\w+):\n(    .*)", re.DOTALL)


class Docstring(NamedTuple):
    paragraphs: list[str]  # as Markdown
    sections: dict[str, dict[str, str]]  # by title, the text of each entry. An entry may be several names, as `a, b`.


def read(owner: object) -> Docstring:
    paragraphs, sections = [], {}
    for block in inspect.cleandoc(owner.__doc__ or "").split("\n\n"):
        if section := _SECTION.fullmatch(block):
            lines = re.sub(r"\n {8}", " ", section[2]).splitlines()
            sections[section[1]] = {names: text for names, _, text in (x.strip().partition(": ") for x in lines)}
        elif block.startswith(">>>"):
            paragraphs.append(f"```pycon\n{block}\n```")
        else:
            paragraphs.append(block)
    return Docstring(paragraphs, sections)


def entry_table(heading: str, entries: dict[str, str]) -> str:
    return table(
        [heading, "Meaning"], [[as_code(names), text[0].upper() + text[1:]] for names, text in entries.items()]
    )


def as_code(names: str) -> str:
    return ", ".join(f"`{name}`" for name in names.split(", "))
