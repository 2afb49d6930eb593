"""Every public function and class, with its arguments."""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import workbench as wb
from docs.generator._docstrings import as_code, entry_table, read
from workbench import views
from workbench.cluster.strategy import Strategy
from workbench.crossbar.program import Program
from workbench.hardware import CrossbarHardware
from workbench.precision import AccuracyReport
from workbench.provenance.record import Provenance

_SURFACE = Path(__file__).resolve().parents[2] / "tests/public_surface.txt"
_RETURNED = {kind.__name__: kind for kind in (Program, AccuracyReport, Strategy, Provenance, CrossbarHardware)}
_PLOTS = " ".join(f"views.{name}" for name in views.__all__ if name.startswith("plot_"))
_TASKS = {
    "Models": "load_model Model Builder operator export",
    "Hardware": "load_hardware Hardware CrossbarHardware calibrate",
    "Evaluating a design": "evaluate Result sensitivity accuracy AccuracyReport Strategy simdit_table",
    "Sweeps": "sweep Range load_sweep Study",
    "Counting a workload": "analyze Analysis",
    "Programs": "compile load_program Program simulate execute dump_stage validate",
    "Figures": _PLOTS,
    "Tables and reports": "views.comparison_table views.format_table views.save_table views.save_figure "
    "views.write_report Provenance",
    "The explorer": "Explorer",
    "Errors": "WorkbenchError InputError InfeasibleError UnsupportedError WorkbenchWarning",
}
_INTRODUCTION = """# Python

These are all the public names, after `import workbench as wb`. `help()` prints the same text. A class that is shown
without `wb.` is one that you only get from a function. Each `plot_` function returns a Plotly figure."""
_HEADINGS = {"Args": "Argument", "Attributes": "Attribute"}


def signatures() -> dict[str, str]:
    """Each public name, with its arguments in brackets if it is called."""
    return dict(re.findall(r"^([\w.]+)(\(.*\))?$", _SURFACE.read_text("utf-8"), re.MULTILINE))


def find(name: str) -> Any:
    """None for an attribute that only an instance has."""
    first, _, member = name.partition(".")
    owner = _RETURNED.get(first) or getattr(wb, first)
    return getattr(owner, member, None) if member else owner


def _description(name: str) -> Iterator[str]:
    paragraphs, sections = read(find(name))
    yield from paragraphs
    for title, entries in sections.items():
        if title == "Columns":
            yield f"[Results](results.md) defines its columns: {as_code(', '.join(entries))}."
        else:
            yield entry_table(_HEADINGS[title], entries)


def _entry(name: str, listed: dict[str, str]) -> Iterator[str]:
    shown = name if name in _RETURNED else f"wb.{name}"
    yield f"### `{shown}`"
    if listed.get(name):
        yield f"`{shown}{listed[name]}`"
    # This docstring is for those who work on the back end.
    yield from ["A crossbar chip's `Hardware` also has these."] if name == "CrossbarHardware" else _description(name)
    for member, arguments in listed.items():
        # A plain attribute is in its class's docstring.
        if member.startswith(f"{name}.") and (arguments or isinstance(find(member), property | cached_property)):
            yield f"#### `{member}{arguments}`"
            yield from _description(member)


def page() -> str:
    listed = signatures()
    parts = [_INTRODUCTION, " · ".join(f"[{task}](#{task.lower().replace(' ', '-')})" for task in _TASKS)]
    for task, names in _TASKS.items():
        parts += [f"## {task}", *(part for name in names.split() for part in _entry(name, listed))]
    return "\n\n".join(parts)
