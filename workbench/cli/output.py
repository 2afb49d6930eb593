"""What commands print: tables for people, or one JSON object."""

from __future__ import annotations

import contextlib
import json
import math
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from workbench.core.display import band, label
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.result import COLUMNS, GENERATION_COLUMNS
from workbench.core.units import is_missing, quantity
from workbench.provenance.commands import flag_of

if TYPE_CHECKING:
    import pandas as pd

_MEASURED = COLUMNS[COLUMNS.index("latency_ms") :]
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
# Where the library's messages name one of Python's keywords.
_KEYWORD = re.compile(
    r"`(mapping|snr|accuracy|strategy|layer_bits|rate_samples_s|where|tied|derived|limits|floors)`"
    r"|(?:(?<=so )|(?<=needs ))`(data)`"
    r"|(?<=, )(rate_samples_s|sim_time_ms|time_limit_s|timeout_s)(?=, (?:must|is at))"
    r"|^(outputs|weight_inputs)(?= (?:has|needs|cuts|applies) )"
)


def in_flags(message: str) -> str:
    """For a reader at a shell. A `reason` in JSON or in a table stays as Python has it."""
    return _KEYWORD.sub(lambda match: flag_of(match[match.lastindex or 0]), message)


def say(text: str = "") -> None:
    print(_inert(text))


def note(text: str) -> None:
    print(_inert(text), file=sys.stderr)


def only_ours_on_stdout() -> contextlib.AbstractContextManager[Any]:
    """Inside this, whatever a library prints goes to standard error."""
    return contextlib.redirect_stdout(sys.stderr)


def say_json(document: Mapping[str, Any]) -> None:
    print(json.dumps(_strict(document), allow_nan=False))


@contextlib.contextmanager
def failure_as_json(heading: Mapping[str, Any], as_json: bool) -> Iterator[None]:
    """With --json, an error that is a result and not bad input still prints an object."""
    try:
        yield
    except WorkbenchError as error:
        if as_json and not isinstance(error, InputError):
            say_json({**heading, "status": error.status, "reason": str(error)})
        raise


def say_table(rows: Iterable[Sequence[str]], right_aligned: Iterable[int] = ()) -> None:
    for line in table_lines(rows, right_aligned):
        say(line)


def table_lines(rows: Iterable[Sequence[str]], right_aligned: Iterable[int] = ()) -> Iterator[str]:
    rows, right = list(rows), set(right_aligned)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.rjust(widths[at]) if at in right else cell.ljust(widths[at]) for at, cell in enumerate(row))
        yield ("  " + "  ".join(cells)).rstrip()


def say_frame(frame: pd.DataFrame, columns: Iterable[str]) -> None:
    """The columns that hold anything, with scaled units."""
    shown = [name for name in dict.fromkeys(columns) if name in frame and frame[name].notna().any()]
    rows = [[quantity(name, record[name]) for name in shown] for record in frame[shown].to_dict("records")]
    numeric = [at for at, name in enumerate(shown) if frame[name].dtype.kind in "if"]
    say_table([[label(name) for name in shown], *rows], numeric)


def finish(
    values: Mapping[str, Any],
    as_json: bool,
    *paragraphs: str,
    bands: Iterable[tuple[str, float, float, float]] = (),
    kind: str | None = None,
) -> NoReturn:
    """Print one result, and exit with its status."""
    if as_json:
        say_json(values)
    else:
        how = ", ".join(filter(None, (values["mode"] and f"{values['mode']} mode", values["fidelity"])))
        say(f"{values['model'] or 'The program'} on {values['hardware']} ({how}): {values['status']}")
        if values["reason"]:
            say(f"  {in_flags(values['reason'])}")
        ordered = (*GENERATION_COLUMNS, *_MEASURED)  # where they apply, they say most
        texts = {name: quantity(name, values[name]) for name in ordered if not is_missing(values[name])}
        for name, low, _, high in bands:
            texts[name] += f"  ({band(name, low, high)})"
        say_table([label(name, kind), text] for name, text in texts.items())
        for paragraph in filter(None, paragraphs):
            say(f"\n{paragraph}")
    raise typer.Exit(0 if values["status"] == "ok" else 1)


def _inert(text: str) -> str:
    """Names come from users' files, and must not drive the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def _strict(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    value = value.item() if hasattr(value, "item") else value
    return None if is_missing(value) or (isinstance(value, float) and math.isinf(value)) else value
