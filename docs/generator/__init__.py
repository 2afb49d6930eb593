"""Writes docs/reference/ from the code: `python -m docs.generator`.

Each module here without a leading underscore is a page. It has a docstring, which is its line in the index, and a
function `page`, which returns its Markdown from the title on.
"""

import pkgutil
from importlib import import_module
from pathlib import Path
from types import ModuleType

from docs.generator._markdown import table

FOLDER = Path(__file__).resolve().parents[1] / "reference"
_NOTICE = "<!-- Written by `python -m docs.generator`. Edit the code that it reads, not this page. -->"


def modules() -> dict[str, ModuleType]:
    """By the name of the page's file."""
    names = [each.name for each in pkgutil.iter_modules(__path__) if not each.name.startswith("_")]
    return {f"{name.replace('_', '-')}.md": import_module(f"{__name__}.{name}") for name in names}


def pages() -> dict[str, str]:
    """Every page's text, by the name of its file."""
    texts = {name: module.page() for name, module in modules().items()}
    titles = {name: text.partition("\n")[0].removeprefix("# ") for name, text in texts.items()}
    rows = [[f"[{titles[name]}]({name})", module.__doc__] for name, module in modules().items()]
    texts["README.md"] = "\n\n".join(
        [
            "# Reference",
            "These pages are for looking things up. If you are new here, start with the [guide](../guide.md).",
            table(["Page", "Lists"], rows),
        ]
    )
    return {name: f"{_NOTICE}\n\n{text.rstrip()}\n" for name, text in texts.items()}
