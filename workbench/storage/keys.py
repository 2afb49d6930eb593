"""The keys and numbers of a user's document, as people write them: read leniently, with each mistake named.

Keys and choices may be in any letter case, except in a Hugging Face configuration. `128.0`, `1.28e2` and `"128"` are
all the number 128, and `"true"` is true. `1,024` and `64 KiB` are errors that name the field and its unit.

An unknown key in one of our formats is an error, which suggests the nearest right key. In another tool's format it is
an error only if it resembles a key that is absent, as that one would take its default. Otherwise a warning lists it.
"""

import difflib
import functools
import math
import reprlib
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from workbench.core.errors import InputError, WorkbenchWarning
from workbench.core.options import suggestion

_MOST_EXAMINED_KEYS = 100  # unknown ones, in one object


def without_duplicates(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise InputError(f"The key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} is given twice.")
    return mapping


class _Keyed(dict[str, Any]):
    written: Mapping[Any, Any]


def keyed(given: Any, what: str) -> dict[str, Any]:
    """An object, with its keys in lower case."""
    if not isinstance(given, Mapping):
        raise InputError(f"{what} must be an object of keys and values, not {shown(given)}.")
    mapping = _Keyed(without_duplicates([(_plain(key), value) for key, value in given.items()]))
    mapping.written = getattr(given, "written", given)
    return mapping


def _plain(key: object) -> str:
    return str(key).strip().lower()


def _as_written(given: Iterable[str]) -> dict[str, str]:
    """The user's spelling of each key, which a message must have."""
    return {_plain(key): str(key) for key in getattr(given, "written", given)}


def check_keys(given: Iterable[str], known: Collection[str], prefix: str = "") -> None:
    """For our own formats, in which any other key is a mistake."""
    for key in given:
        if key not in known:
            raise InputError(f"Unknown key {prefix + _as_written(given)[_plain(key)]!r}.{suggestion(key, known)}")


def ignored_keys(
    given: Collection[str], used: Collection[str], unused: Collection[str] = (), prefix: str = ""
) -> list[str]:
    """For the formats of tools that pass over unknown keys: those keys, for `warn_ignored`.

    One that looks like an absent key of `used` is an error, since that would take its default.
    """
    unknown = [key for key in given if key not in used and key not in unused]
    if not unknown:
        return []
    written, absent = _as_written(given), tuple(sorted(key for key in used if key not in given))
    for key in unknown[:_MOST_EXAMINED_KEYS]:
        if meant := misspelt(key, absent):
            meant = meant.upper() if written[key].isupper() else meant
            raise InputError(f"Unknown key {prefix + written[key]!r}. Did you mean {meant!r}?")
    return [prefix + written[key] for key in unknown]


@functools.lru_cache(256)
def misspelt(key: str, known: tuple[str, ...]) -> str | None:
    """The known key of which this is a slip of a letter or two."""
    if swapped := [each for each in known if len(each) == len(key) and sorted(each) == sorted(key)]:
        return swapped[0]
    cutoff = min(max(0.99 - 1 / max(len(key), 1), 0.6), 0.8)
    return next(iter(difflib.get_close_matches(key[:100], known, n=1, cutoff=cutoff)), None)


def warn_ignored(path: Path, keys: Iterable[str]) -> None:
    if names := sorted(set(keys)):
        listed = ", ".join(name[:80] for name in names[:10]) + f" and {len(names) - 10:,} more" * (len(names) > 10)
        warnings.warn(f"{path}: these keys are unknown, and have no effect: {listed}.", WorkbenchWarning, stacklevel=3)


def as_number(given: Any) -> float:
    """What a number or its text stands for. Anything else gives NaN, which is within no range."""
    try:
        return math.nan if isinstance(given, bool) else float(given)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def whole_number(given: Any, what: str, least: float, most: float = math.inf) -> int:
    """`128`, `128.0`, `1.28e2` or any of them in quotes."""
    if not (least <= (number := as_number(given)) <= most and number.is_integer()):
        span = f"of at least {least:,}" if most == math.inf else f"from {least:,} to {most:,}"
        raise InputError(f"{what} must be a whole number {span}, not {shown(given)}.")
    return int(number)


def check_version(given: Any, newest: int, what: str = "format_version") -> int:
    if (version := whole_number(given, what, 1)) > newest:
        raise InputError(f"{what} is {version}, and this release reads up to {newest}. Upgrade workbench.")
    return version


def shown(given: Any) -> str:
    """A user's value, cut short for a message."""
    return reprlib.repr(given)
