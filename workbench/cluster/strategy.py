"""A strategy as users hold it, and FlexFlow's text format for one.

A file has the number of layers and then, for each: its name, a device type (0 for GPU), the number of dimensions, the
degree of each **from the innermost to the sample**, the number of device ids, and the ids. Any white space separates
them. With no ids, the parts go on devices 0, 1, 2 and so on. This splits `conv1` four ways by sample, and `fc1` in two
by channel:

    2
    conv1  0  4  1 1 1 4  4  0 1 2 3
    fc1    0  2  2 1      2  0 1
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from workbench.cluster.layers import PlacedLayer
from workbench.cluster.placement import Placement, allows, by_sample, completed, place
from workbench.cluster.step import Simulator
from workbench.core.errors import InputError, UnsupportedError
from workbench.core.options import check_choice
from workbench.core.units import counted
from workbench.storage.documents import read_bytes
from workbench.storage.files import save_as
from workbench.storage.keys import whole_number

# Limit: A strategy file. Refused: Write 0 device ids where they would be 0, 1, 2 and so on.
MAX_FILE_BYTES = 64 * 2**20


class LayerSplit(NamedTuple):
    name: str
    degrees: tuple[int, ...]  # the sample first
    devices: Sequence[int]


@dataclass(frozen=True, repr=False)
class Strategy:
    """How each layer is split, and on which devices. `evaluate` takes it as `strategy`, for the same layers."""

    _entries: tuple[LayerSplit, ...]

    def __repr__(self) -> str:
        return f"<Strategy for {counted(len(self._entries), 'layer')}>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it in FlexFlow's text format."""
        lines: list[object] = [len(self._entries)]
        for name, degrees, devices in self._entries:
            lines += [name, 0, len(degrees), _spaced(reversed(degrees)), len(devices), _spaced(devices)]
        save_as(path, "".join(f"{line}\n" for line in lines).encode())


def strategy_of(layers: Sequence[PlacedLayer], placements: Sequence[Placement]) -> Strategy:
    rows = zip(_file_names(layers), layers, placements, strict=True)
    return Strategy(tuple(LayerSplit(name, at.padded(len(layer.shape)), at.devices) for name, layer, at in rows))


def read_strategy(path: Path) -> Strategy:
    try:
        text = read_bytes(path, MAX_FILE_BYTES, "Write 0 device ids for 0, 1, 2...").decode()
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text. A strategy is in FlexFlow's text format, not its protobuf."
        ) from None
    words = ((number, word) for number, line in enumerate(text.splitlines(), 1) for word in line.split())
    try:
        return Strategy(tuple(_entries(words)))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _entries(words: Iterator[tuple[int, str]]) -> Iterator[LayerSplit]:
    def take(what: str) -> tuple[int, str]:
        if found := next(words, None):
            return found
        raise InputError(f"the file ends before {what}.")

    def number(what: str, least: int = 0, most: int = 10**9) -> int:
        line, word = take(what)
        return whole_number(word, f"line {line}: {what}", least, most)

    count, seen = number("the number of operators"), set()
    for position in range(1, count + 1):
        line, name = take(f"operator {position} of {count}")
        if name in seen:
            raise InputError(f"line {line}: {name} is given twice.")
        seen.add(name)
        if number(f"the device type of {name}", 0, 1):
            raise UnsupportedError(f"The strategy puts {name} on a CPU (device type 1), and only devices are modelled.")
        rank = number(f"the number of dimensions of {name}", 1, 32)
        degrees = [number(f"a degree of {name}", 1) for _ in range(rank)][::-1]
        parts, listed = math.prod(degrees), number(f"the number of device ids of {name}")
        if listed not in (0, parts):
            raise InputError(f"{name} is split into {counted(parts, 'part')}, and has {counted(listed, 'device id')}.")
        devices = tuple(number(f"a device id of {name}") for _ in range(listed))
        yield LayerSplit(name, tuple(degrees), devices or range(parts))
    if extra := next(words, None):
        raise InputError(f"line {extra[0]}: {extra[1][:40]!r} follows the {count} operators that the file announces.")


def placements_of(strategy: Strategy, simulator: Simulator, model_layers: Iterable[str]) -> list[Placement]:
    """A layer that is not named follows its input's layer if it has no product of its own, or else is data-parallel.

    `model_layers` includes those that take no part in training, which a strategy may name to no effect.
    """
    layers, batch, count = simulator.layers, simulator.micro_batch, simulator.chip.device_count
    indices = {name: index for index, name in enumerate(_file_names(layers))}
    idle = set(map(_one_word, model_layers))
    given = {}
    for name, degrees, devices in strategy._entries:
        if name not in indices:
            if name in idle:
                continue
            check_choice("layer in the strategy:", name, indices)
        _check_split(layers[indices[name]], degrees, batch)
        if (highest := devices[-1] if isinstance(devices, range) else max(devices)) >= count:
            raise InputError(
                f"The strategy puts {name} on device {highest}, and the cluster has devices 0 to {count - 1}."
            )
        given[indices[name]] = place(degrees, devices)
    return completed(layers, given, by_sample(range(count), batch), batch)


def _check_split(layer: PlacedLayer, degrees: tuple[int, ...], batch: int) -> None:
    if degrees[0] > batch:
        raise InputError(
            f"The strategy splits {layer.name} {degrees[0]} ways by sample, and a pass has a batch of {batch}. "
            "Raise the batch, which is the global one."
        )
    if math.prod(degrees[1:]) > 1 and not (len(degrees) == len(layer.shape) and allows(layer, degrees)):
        most = [size if axis in layer.splits.axes else 1 for axis, size in enumerate(layer.shape)][:0:-1]
        raise InputError(
            f"The strategy gives {layer.name} ({layer.operator}) the degrees {_spaced(reversed(degrees))}. "
            f"Its {len(layer.shape)} dimensions, innermost first, take at most {_spaced([*most, batch])}."
        )


def _file_names(layers: Sequence[PlacedLayer]) -> list[str]:
    names: dict[str, None] = {}
    for layer in layers:
        name = _one_word(layer.name)
        while name in names:
            name += "_"
        names[name] = None
    return list(names)


def _one_word(name: str) -> str:
    return re.sub(r"\s", "_", name)


def _spaced(numbers: Iterable[int]) -> str:
    return " ".join(map(str, numbers))
