"""Numbers and tables as people read them: scaled units, labels and escaped HTML.

This sits below everything else, so that results, models and hardware can show themselves in a notebook.
"""

from __future__ import annotations

import html
import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

MISSING = "–"
HEADLINE = (
    "latency_ms",
    "throughput_samples_s",
    "energy_pj",
    "power_mw",
    "area_mm2",
    "used_local_memory_bytes",
    "tops_per_w",
)

# A column's suffix gives its unit. Each scale is (symbol, its size in that unit), smallest first.
_BYTES = (("B", 1), ("KiB", 2**10), ("MiB", 2**20), ("GiB", 2**30), ("TiB", 2**40))
_SCALES: dict[str, tuple[tuple[str, float], ...]] = {
    "_ms": (("ns", 1e-6), ("µs", 1e-3), ("ms", 1), ("s", 1e3)),
    "_pj": (("pJ", 1), ("nJ", 1e3), ("µJ", 1e6), ("mJ", 1e9), ("J", 1e12), ("kJ", 1e15)),
    "_mw": (("µW", 1e-3), ("mW", 1), ("W", 1e3), ("kW", 1e6), ("MW", 1e9)),
    "_mm2": (("mm²", 1),),
    "_bytes": _BYTES,
    "bytes_accessed": _BYTES,
    "_samples_s": (("/s", 1), ("k/s", 1e3), ("M/s", 1e6)),
    "_time_s": (("ms", 1e-3), ("s", 1)),
    "_db": (("dB", 1),),
    "tops_per_w": (("TOPS/W", 1),),
    "utilization": (("%", 0.01),),
}
_LABELS = {
    "macs": "MACs",
    "flops": "FLOPs",
    "io_bytes": "inputs",
    "tops_per_w": "efficiency",
    "used_local_memory_bytes": "local memory used",
    "used_global_memory_bytes": "global memory used",
    "used_core_count": "cores used",
    "used_crossbar_count": "crossbars used",
    "instruction_count": "instructions",
    "compile_time_s": "compile time",
}
_ACRONYMS = {"adc", "dac", "dram", "rob", "simd", "snr", "sram"}
_CARD_STYLE = "display:inline-block;vertical-align:top;margin:0 2em .5em 0"


def is_missing(value: Any) -> bool:
    """None, or any of the ways in which pandas says so."""
    return value is None or str(value) in ("<NA>", "NaT") or (isinstance(value, float) and math.isnan(value))


def label(column: str) -> str:
    """`peak_power_mw` as "Peak power"."""
    name = _LABELS.get(column) or column.removesuffix(_suffix(column)) or column
    text = " ".join(word.upper() if word in _ACRONYMS else word for word in name.split("_"))
    return text[:1].upper() + text[1:]


def unit(column: str, magnitude: float) -> tuple[str, float]:
    """The symbol that suits values of this size, and what to divide the column by."""
    scales = _SCALES.get(_suffix(column), (("", 1),))
    return next((scale for scale in reversed(scales) if abs(magnitude) >= scale[1]), scales[0])


def quantity(column: str, value: Any) -> str:
    """A value with three significant digits and its unit, such as "1.25 mJ". Counts keep every digit."""
    if is_missing(value):
        return MISSING
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value)
    symbol, size = unit(column, float(value))
    scaled = float(value) / size
    if isinstance(value, Integral) and size == 1 or 999.5 <= abs(scaled) < 1e15:
        return f"{scaled:,.0f} {symbol}".strip()
    return f"{scaled:.3g} {symbol}".strip()


def size_text(size_bytes: int) -> str:
    return quantity("size_bytes", size_bytes)


def escape(text: Any) -> str:
    """Text that neither a browser nor MathJax will interpret."""
    return html.escape(str(text)).replace("$", "<span>$</span>")


def attribute(text: Any) -> str:
    """Text for between the quotes of an HTML attribute."""
    return html.escape(str(text))


def table_html(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """A table of escaped text, in which each row starts with its own heading."""
    head = "".join(f"<th>{escape(cell)}</th>" for cell in header)
    body = "".join(
        f'<tr><th style="text-align:left">{escape(first)}</th>{"".join(f"<td>{escape(c)}</td>" for c in rest)}</tr>'
        for first, *rest in rows
    )
    return f"<table>{f'<thead><tr>{head}</tr></thead>' if head else ''}<tbody>{body}</tbody></table>"


def values_html(values: Mapping[str, Any]) -> str:
    """A table of the values that apply, under their own names."""
    return table_html((), [(name, quantity(name, value)) for name, value in values.items() if not is_missing(value)])


def folded(title: str, inner_html: str) -> str:
    return f"<details><summary>{escape(title)}</summary>{inner_html}</details>"


def card_html(title: str, note: str, values: Mapping[str, Any], details: str = "") -> str:
    """How an object shows in a cell: a title, a line of words, values side by side, then `details` (HTML)."""
    cards = "".join(
        f'<div style="{_CARD_STYLE}"><div style="opacity:.7;font-size:.85em">{escape(label(column))}</div>'
        f'<div style="font-size:1.25em">{escape(quantity(column, value))}</div></div>'
        for column, value in values.items()
        if not is_missing(value)
    )
    words = f'<div style="opacity:.8;margin-bottom:.5em">{escape(note)}</div>'
    return f"<div><strong>{escape(title)}</strong>{words}{cards}{details}</div>"


def _suffix(column: str) -> str:
    return next((suffix for suffix in _SCALES if column.endswith(suffix)), "")
