"""Widths for single layers: globs over the layers' names, each with the widths that it sets."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from numbers import Real
from typing import Any, NamedTuple, Protocol

from workbench.core.errors import InputError

WIDTHS = ("weight_bits", "activation_bits")
_MOST_BITS = 64
_EXAMPLE = '{"layer1*": {"weight_bits": 4}}'


class HasWidths(Protocol):
    @property
    def weight_bits(self) -> int: ...

    @property
    def activation_bits(self) -> int: ...


class Widths(NamedTuple):
    """The most that a layer uses. The default is no less than any chip has, and so stands for the chip's own."""

    weight_bits: int = _MOST_BITS
    activation_bits: int = _MOST_BITS

    def on(self, chip: HasWidths) -> "Widths":
        return Widths(min(self.weight_bits, chip.weight_bits), min(self.activation_bits, chip.activation_bits))


FULL = Widths()
LayerBits = Mapping[str, Mapping[str, int]]  # by glob
Narrowed = Mapping[str, Widths]  # by layer, for those that are narrower than the chip


def checked_width(field: str, value: Any) -> int:
    """A width as a number. It may come as text."""
    if field not in WIDTHS:
        raise InputError(f"A layer can have its own {' and '.join(WIDTHS)}, but no {field!r:.200}.")
    try:
        bits = float(value) if isinstance(value, str) else value
    except ValueError:
        bits = None
    if isinstance(bits, bool) or not isinstance(bits, Real) or bits not in range(1, _MOST_BITS + 1):
        raise InputError(f"A layer's {field} must be a whole number from 1 to {_MOST_BITS}, not {value!r:.200}.")
    return int(float(bits))


def checked(layer_bits: Any) -> dict[str, dict[str, int]]:
    """Widths by glob, in order. An entry may also be flat, as `{"layer1*:weight_bits": 4}`."""
    if not isinstance(layer_bits, Mapping):
        raise InputError(f"layer_bits must be a dict such as {_EXAMPLE}, not {layer_bits!r:.200}.")
    entries: dict[str, dict[str, int]] = {}
    for glob, field, value in _flat(layer_bits):
        bits, globs = checked_width(field, value), list(entries)
        # A glob that returns must still win over those in between, so it gets a second, equal spelling.
        while glob in entries and any(field in entries[later] for later in globs[globs.index(glob) + 1 :]):
            glob = f"/{glob}"
        entries.setdefault(glob, {})[field] = bits
    return entries


def flattened(layer_bits: LayerBits) -> dict[str, int]:
    """Under the names that a sweep's columns have, such as `layer1*:weight_bits`."""
    return {f"{glob}:{field}": bits for glob, field, bits in _flat(layer_bits)}


def matches(glob: str, layer_name: str) -> bool:
    """Slashes that lead either are ignored. A layer's own name matches it, even if it holds brackets."""
    glob, name = glob.lstrip("/"), layer_name.lstrip("/")
    return glob == name or fnmatchcase(name, glob) or fnmatchcase(f"/{name}", glob)


def _flat(layer_bits: Mapping[Any, Any]) -> Iterator[tuple[str, str, Any]]:
    for key, value in layer_bits.items():
        glob, widths = key, value
        if isinstance(key, str) and not isinstance(value, Mapping):
            glob, _, field = key.rpartition(":")
            widths = {field.strip(): value}
        if not (isinstance(glob, str) and glob.strip() and widths):
            raise InputError(f"layer_bits needs globs and widths, as in {_EXAMPLE}, not {key!r:.99}: {value!r:.99}.")
        yield from ((glob.strip(), field, bits) for field, bits in widths.items())
