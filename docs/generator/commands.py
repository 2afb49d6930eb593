"""Every command and flag, and the keys of each command's JSON."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import typer

from docs.generator._markdown import table
from workbench import cli

_SHARED_BY = 3  # commands, for a flag to be described once for all
_INTRODUCTION = """# Commands

`workbench COMMAND --help` prints the same text, and `workbench --version` the version. [Commands](../commands.md) has
examples and the exit statuses. [Results](results.md) defines the result columns. A flag that *repeats* can be given
several times."""


def _row(parameter: Any) -> tuple[str, str]:
    is_option = parameter.param_type_name == "option"
    words = [parameter.opts[0]] * is_option + [parameter.metavar] * bool(parameter.metavar)
    has_default = parameter.default is not None and parameter.default is not False
    default = f" By default `{parameter.default}`." if has_default else ""
    return f"`{' '.join(words)}{'...' * (parameter.nargs < 0)}`", _marked(parameter.help) + default


def _marked(text: str) -> str:
    """Flags and quoted examples as code."""
    return re.sub(r"(?<![\w`])(--[a-z-]+|'\S+')", r"`\1`", text)


def _command(name: str, command: Any, shared: list[tuple[str, str]]) -> Iterator[str]:
    rows = [_row(each) for each in command.params]
    needed = [row[0].strip("`") for row, each in zip(rows, command.params, strict=True) if each.required]
    yield from (f"## {name}", f"`{' '.join(['workbench', name, *needed])}`", _marked(command.help))
    if own := [row for row in rows if row not in shared]:
        yield table(["Argument", "Meaning"], own)
    if others := [f"`{row[0].strip('`').split()[0]}`" for row in rows if row in shared]:
        yield f"Of the [shared arguments](#shared-arguments), it takes {', '.join(others)}."


def page() -> str:
    group: Any = typer.main.get_command(cli.app)
    uses = Counter(_row(each) for command in group.commands.values() for each in command.params)
    shared = [row for row, count in uses.items() if count >= _SHARED_BY]
    return "\n\n".join(
        [
            _INTRODUCTION,
            " · ".join(f"[{name}](#{name})" for name in group.commands),
            "## Shared arguments",
            table(["Argument", "Meaning"], shared),
            *(part for name, command in group.commands.items() for part in _command(name, command, shared)),
        ]
    )
