"""Numbers as people read and write them, in the unit that a column's name gives."""

import math
import re
from numbers import Integral, Real
from typing import Any

MISSING = "–"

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
    "tokens_s": (("tokens/s", 1),),
    "_time_s": (("ms", 1e-3), ("s", 1)),
    "_db": (("dB", 1),),
    "tops_per_w": (("TOPS/W", 1),),
    **dict.fromkeys(("utilization", "front_share", "within_limits_share", "top1_agreement"), (("%", 0.01),)),
    "_gb_s": (("GB/s", 1),),
    "_tflops": (("TFLOP/s", 1),),
    "_ns": (("ns", 1),),
    "_us": (("µs", 1),),
    "_nm": (("nm", 1),),
    "_v": (("V", 1),),
    "_w": (("W", 1),),
}
_SHORTFALL = re.compile(r"needs ([\d,]+) (?:bytes of ([^;]*)|(\w+)_bytes([^;]*)); ([\w ]+) has (\d+(?:,\d+)*)")
_PART = re.compile(r"\d{1,3}(?:,\d{3})+(?= for the | for weights| to work in)")  # of the bytes that are needed


def is_missing(value: Any) -> bool:
    """None, or any of the ways in which pandas says so."""
    return value is None or str(value) in ("<NA>", "NaT") or (isinstance(value, float) and math.isnan(value))


def unit(column: str, magnitude: float) -> tuple[str, float]:
    """The symbol that suits values of this size, and what to divide the column by."""
    scales = _SCALES.get(unit_suffix(column), (("", 1),))
    return next((scale for scale in reversed(scales) if abs(magnitude) >= scale[1]), scales[0])


def quantity(column: str, value: Any) -> str:
    """A value with three significant digits and its unit, such as "1.25 mJ". Counts keep every digit."""
    if is_missing(value):
        return MISSING
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value)
    symbol, size = unit(column, float(value))
    digits = f"{value:,}" if isinstance(value, Integral) and size == 1 else number(float(value) / size)
    return f"{digits} {symbol}".strip()


def number(value: float) -> str:
    """Three significant digits, and from a thousand on the whole number: "1,940", not "1.94e+03"."""
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e15 else f"{value:.3g}"


def counted(count: int, noun: str) -> str:
    """Such as "1 trial" and "1,200 trials"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def size_text(size_bytes: int) -> str:
    return quantity("size_bytes", size_bytes)


def exact_size(size_bytes: int) -> str:
    """A size that `in_bytes` reads back: in the largest unit in which two decimals lose nothing."""
    symbol, size = next((s for s in reversed(_BYTES) if size_bytes >= s[1] and size_bytes * 4 % s[1] == 0), _BYTES[0])
    return f"{size_bytes / size:.16g} {symbol}"


def in_bytes(text: str) -> str:
    """Text with each size such as "64 KiB" or "2 MB" as its number of bytes.

    "024 KiB" is the end of "1,024 KiB". It stays, to be refused, or that would read as two sizes.
    """
    sizes = {symbol.lower(): size for symbol, size in _BYTES}
    sizes |= {f"{prefix}b": 1000**power for power, prefix in enumerate("kmgt", 1)}
    pattern = rf"(?<![\w.])(?!0\d)(\d+\.?\d*|\.\d+)\s*({'|'.join(sizes)})\b"
    return re.sub(pattern, lambda m: str(round(float(m[1]) * sizes[m[2].lower()])), text, flags=re.IGNORECASE)


def scaled_reason(reason: str) -> str:
    """Why a design does not fit, in KiB and MiB. The exact counts stay where those would look equal."""

    def scaled(match: re.Match[str]) -> str:
        needed, available = (size_text(int(match[group].replace(",", ""))) for group in (1, 6))
        what = match[2] or match[3].replace("_", " ") + match[4]
        what = _PART.sub(lambda part: size_text(int(part[0].replace(",", ""))), what)
        return match[0] if needed == available else f"needs {needed} of {what}; {match[5]} has {available}"

    return _SHORTFALL.sub(scaled, reason)


def unit_suffix(column: str) -> str:
    """Nothing for a user's own column in a compound unit, such as `cost_per_mm2` or `edp_pj_ms`."""
    suffix = next((suffix for suffix in _SCALES if column.endswith(suffix)), "")
    return "" if f"_{column.removesuffix(suffix)}".endswith(("_per", "_pj", "_ms", "_mw", "_mm2", "_s")) else suffix
