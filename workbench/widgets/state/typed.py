"""Settings as they are typed into a box, and back."""

import csv
import re
from collections.abc import Iterable, Mapping

from workbench.core import layer_bits
from workbench.core.errors import InputError
from workbench.core.options import check_positive
from workbench.storage.keys import as_number

Widths = Mapping[str, Mapping[str, int]]
WIDTHS_HINT = "conv*:weight_bits=4"
DATA_HINT = "An .npz file of inputs, and labels if any, for SNR and accuracy"


def number_text(value: float) -> str:
    """It reads back as the very same number, or a sweep's folder would take it for another."""
    return repr(float(value)).removesuffix(".0")


def parse_path(text: str) -> str:
    """A file manager copies a path with quotes around it."""
    return text.strip().strip("\"'")


def parse_rate(text: str) -> float | None:
    if text.strip().lower() in ("", "none"):
        return None
    rate = as_number(text)
    check_positive("The rate", rate if rate > 0 else text.strip(), "samples a second")
    return rate


def parse_widths(text: str) -> Widths:
    """Read "conv*:weight_bits=4, dense1:activation_bits=6"."""
    if text.strip().lower() in ("", "none"):
        return {}
    *pieces, rest = re.split(r"=\s*([^,;\s]+)[,;\s]*", text.strip())
    names = [name.strip() for name in pieces[::2]]
    if rest or not all(":" in name for name in names):
        raise InputError(f"Write widths as LAYERS:FIELD=BITS, such as {WIDTHS_HINT}, not {text.strip()!r}.")
    return layer_bits.checked(_once(names, pieces[1::2]))


def flat_widths(widths: Widths) -> dict[str, int]:
    return {f"{glob}:{field}": bits for glob, own in widths.items() for field, bits in own.items()}


def widths_text(widths: Widths) -> str:
    return ", ".join(f"{name}={bits}" for name, bits in flat_widths(widths).items())


def parse_names(text: str) -> tuple[str, ...]:
    """Commas part them. A name that has one is in double quotes."""
    cells = (cell.strip() for row in csv.reader(lines(text), skipinitialspace=True) for cell in row)
    return tuple(filter(None, cells))


def names_text(names: Iterable[str]) -> str:
    return ", ".join('"' + x.replace('"', '""') + '"' if "," in x or '"' in x else x for x in names)


def lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def parse_columns(text: str) -> dict[str, str]:
    """Read a "name = formula" from each line."""
    pairs = [line.partition("=") for line in lines(text)]
    for name, equals, _ in pairs:
        if not equals:
            raise InputError(f"Write a column as NAME = FORMULA, such as edp = energy_pj * latency_ms, not {name!r}.")
    return _once([name.strip() for name, _, _ in pairs], [formula.strip() for _, _, formula in pairs])


def column_names(text: str) -> list[str]:
    """Those of `parse_columns`, from text that may be half typed."""
    return re.findall(r"^[ \t]*([^\W\d]\w*)[ \t]*=", text, re.MULTILINE)


def _once(names: list[str], values: list[str]) -> dict[str, str]:
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"{name} is given twice.")
    return dict(zip(names, values, strict=True))
