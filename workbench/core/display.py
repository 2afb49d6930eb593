"""Labels and escaped HTML, with which results, models and hardware show themselves in a notebook."""

import contextlib
import html
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from workbench.core.errors import WorkbenchWarning
from workbench.core.layer_bits import WIDTHS
from workbench.core.options import FIDELITIES
from workbench.core.units import counted, is_missing, number, quantity, unit, unit_suffix

_HEADLINE = (
    "latency_ms",
    "throughput_samples_s",
    "energy_pj",
    "power_mw",
    "area_mm2",
    "used_local_memory_bytes",
    "tops_per_w",
)
_GENERATION_HEADLINE = (
    "first_token_ms",
    "token_ms",
    "tokens_s",
    "token_energy_pj",
    "power_mw",
    "area_mm2",
    "cache_bytes",
)

_LABELS = {
    "macs": "MACs",
    "flops": "FLOPs",
    "io_bytes": "inputs",
    "tops_per_w": "efficiency",
    "used_local_memory_bytes": "local memory used",
    "used_global_memory_bytes": "global memory used",
    "global_memory_gb_s": "global bandwidth",
    "used_core_count": "cores used",
    "used_crossbar_count": "crossbars used",
    "instruction_count": "instructions",
    "compile_time_s": "compile time",
    "token_ms": "time per token",
    "tokens_s": "token rate",
    "token_energy_pj": "energy per token",
}
# Columns are named after a crossbar chip's parts. These are what other kinds of hardware call them.
_KIND_LABELS = {
    "systolic": {"core": "array", "used_local_memory_bytes": "buffers used", "used_global_memory_bytes": "DRAM used"},
    "cluster": {"core": "device", "used_local_memory_bytes": "device memory used", "used_core_count": "devices used"}
    | {"local_memory_bytes": "device memory", "local_memory": "device memory"},
}
_ACRONYMS = {"adc", "dac", "dma", "dram", "rob", "simd", "snr", "sram"}
_CARD_STYLE = "display:inline-block;vertical-align:top;margin:0 2em .5em 0"


def headline(mode: str | None) -> tuple[str, ...]:
    """The columns that say most about a result."""
    return _GENERATION_HEADLINE if mode == "generation" else _HEADLINE


def label(column: str, kind: str | None = None, own: Collection[str] = ()) -> str:
    """`peak_power_mw` as "Peak power", in the words of a `kind` of hardware if one is given.

    The user's `own` columns keep their spelling, unless they end in a unit.
    """
    if column in own and not unit_suffix(column):
        return column
    glob, _, width = column.rpartition(":")
    if glob and width in WIDTHS:  # the user's own glob, in which case and underscores count
        return f"{label(width)} of {glob}"
    fidelity, _, measured = column.partition("_")
    if fidelity in FIDELITIES and measured in _LABELS:  # a refined column
        return f"{fidelity.capitalize()} {_LABELS[measured]}"
    name = _KIND_LABELS.get(kind or "", {}).get(column) or _LABELS.get(column)
    name = name or column.removesuffix(unit_suffix(column)) or column
    text = " ".join(word.upper() if word in _ACRONYMS else word for word in name.split("_"))
    return text[:1].upper() + text[1:]


def setting(name: str, value: Any) -> str:
    """A varied field's value. None is a choice there, and no gap."""
    return "none" if is_missing(value) else quantity(name, value)


def rate(samples_s: float) -> str:
    return f"{samples_s:,.10g} sample{'s' * (samples_s != 1)} a second"


def rate_sentence(result: Any) -> str:
    """What a result's rate means, or nothing if it has none."""
    if not (samples_s := result._rate_samples_s):
        return ""
    share = quantity("utilization", samples_s / result.to_dict()["throughput_samples_s"])
    return f"Energy, power and efficiency are at {rate(samples_s)}, {share} of the throughput, idle time included."


def band(column: str, low: float, high: float) -> str:
    """Such as "0.52–2.3 mJ". A known error is itself worth no more than two digits."""
    symbol, size = unit(column, high)
    ends = (number(float(f"{end / size:.2g}")) for end in (low, high))
    return f"{'–'.join(ends)} {symbol}"


def known_errors(result: Any) -> Iterator[tuple[str, float, float, float]]:
    """The rows of a result's `bands`, and the same for the energy of a token."""
    token_pj = result.to_dict()["token_energy_pj"]
    for column, low, value, high in result.bands.itertuples():
        yield column, low, value, high
        if column == "energy_pj" and token_pj:
            yield "token_energy_pj", token_pj * low / value, token_pj, token_pj * high / value


def band_meaning(kind: str | None) -> str:
    measured = "measured chips" if kind == "crossbar" else "measured in-memory chips"
    borrowed = "" if kind == "crossbar" else f" Too few {kind} chips were measured for a band of their own."
    return f"The ranges are the known error: two in every three {measured} lie within such a band.{borrowed}"


def hardware_sentence(chip: Any) -> str:
    """The figures of a crossbar chip's `macro`, or what a cluster's name does not tell. Otherwise nothing."""
    if hasattr(chip, "precision"):
        return f"The cluster has {counted(chip.device_count, 'device')}, and computes in {chip.precision}."
    if not hasattr(chip, "macro"):
        return ""
    with not_warning_of(chip.caveats()):
        figures = chip.macro().dropna().to_dict()
    words = (quantity(name, value) + " a multiply" * (name == "multiply_ns") for name, value in figures.items())
    return f"One macro (a crossbar and its periphery) at full use: {', '.join(words)}."


@contextlib.contextmanager
def not_warning_of(sentences: Sequence[str]) -> Iterator[None]:
    """For a caller that shows these itself.

    `catch_warnings` is not safe among threads, and would make Python repeat every other warning that it has shown.
    """
    filters: Any = warnings.filters
    ours = [("ignore", re.compile(re.escape(sentence)), WorkbenchWarning, None, 0) for sentence in sentences]
    filters[:0] = ours
    try:
        yield
    finally:
        for each in ours:
            with contextlib.suppress(ValueError):  # someone has reset the filters since
                filters.remove(each)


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
