"""The compiler's view of a model: layers that turn rows of pixels into rows of pixels, on any chip.

A value is a sequence of rows, each `width` pixels of `channels` elements. A layer *fires* once per row: it runs its
head (a matrix product, a sliding window, ...) and then its element-wise steps.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from workbench.core.layer_bits import FULL, Widths
from workbench.crossbar.executable import Port
from workbench.ir import Operation


@dataclass(frozen=True, eq=False)
class RowTensor:
    """Numbers that a layer produces or, if `stored`, that wait in global memory, one element to a row."""

    rows: int
    width: int
    channels: int
    stored: bool = False
    load: Callable[[], np.ndarray] | None = None  # a constant's elements

    @property
    def row_size(self) -> int:
        return self.width * self.channels

    @property
    def size(self) -> int:
        return self.rows * self.row_size

    def __str__(self) -> str:
        return f"{self.rows} x {self.width} x {self.channels}"


@dataclass(frozen=True, eq=False)
class OperandPart:
    """Some channels of an operand: element (r, x, first + c) is at `offset + x * stride + c` in row `rows[r]`.

    Where one row of the value makes several, as an image's does of tokens, row r starts `shifts[r]` further in.
    """

    value: RowTensor
    rows: np.ndarray
    offset: int
    stride: int
    first: int
    channels: int
    shifts: np.ndarray | None = None

    @cached_property
    def in_order(self) -> bool:
        """Whether the rows are wanted in the order in which they are made, so that they can go core to core."""
        return not self.value.stored and bool((self.rows[1:] >= self.rows[:-1]).all())

    def picked(self, rows: np.ndarray) -> "OperandPart":
        return replace(self, rows=self.rows[rows], shifts=None if self.shifts is None else self.shifts[rows])


class Cut(IntEnum):
    """Which of an operand's columns, or channels, a shard needs."""

    PIECE = 0  # those of its own output
    WHOLE = 1
    HEAD = 2  # the columns under its windows; the channels of its block of the matrix


class Access(IntEnum):
    """How a firing reaches an operand's rows."""

    TAPS = 0  # each from its own place in a ring in local memory
    BLOCK = 1  # all side by side in local memory
    MEMORY = 2  # with loads of its own from global memory, relative to the element `bases[firing]`


class TapReach(NamedTuple):
    """What a shard that uses some of an operand's taps must hold. Rows are numbered in order of arrival."""

    rows: np.ndarray  # the operand rows that it needs
    taps: np.ndarray  # [tap, firing]; of a block, only the first and the last
    oldest: np.ndarray  # for each firing, the oldest row that it or a later one reads
    newest: np.ndarray
    span: int  # rows held at once when they come on demand
    depth: int  # rows held at once when they come as they are made
    masks: list[tuple[bool, ...]]  # the distinct patterns of taps that are not padding
    mask_of: np.ndarray


@dataclass(frozen=True, eq=False)
class Operand:
    """What a layer reads. Firing f reads the rows `taps[f]`, where -1 is padding."""

    width: int
    channels: int
    parts: tuple[OperandPart, ...]
    taps: np.ndarray
    column_cut: Cut = Cut.PIECE
    channel_cut: Cut = Cut.PIECE
    access: Access = Access.TAPS
    tap_per_channel: bool = False  # output channel c reads tap c alone
    bases: np.ndarray | None = None
    arrived: np.ndarray | None = None  # how many rows must have found room by each firing, or the chip deadlocks
    _reaches: dict[tuple[int, ...], TapReach] = field(default_factory=dict, init=False)

    @property
    def slot_count(self) -> int:
        return self.taps.shape[1] if self.access == Access.TAPS else 1

    @property
    def outer_taps(self) -> np.ndarray:
        """Enough of the taps to tell each firing's oldest and newest row. A block's rows follow each other."""
        return self.taps[:, [0, -1]] if self.access == Access.BLOCK else self.taps

    @cached_property
    def is_constant(self) -> bool:
        return all(part.value.load for part in self.parts)

    @cached_property
    def whole_value(self) -> RowTensor | None:
        """The value that this operand is, if firing f reads just its row f."""
        part, value = self.parts[0], self.parts[0].value
        same = (
            not value.stored
            and part.shifts is None
            and self.access == Access.TAPS
            and (len(self.parts), part.offset, self.width, self.channels) == (1, 0, value.width, value.channels)
            and self.taps.shape == (value.rows, 1)
            and self.taps.min() >= 0
            and np.array_equal(part.rows[self.taps[:, 0]], np.arange(value.rows))
        )
        return value if same else None

    def reach(self, first_tap: int = 0, end_tap: int | None = None, turn: int = 0, turns: int = 1) -> TapReach:
        """Of a shard that takes every `turns`-th firing, from the firing `turn` on."""
        key = (first_tap, self.taps.shape[1] if end_tap is None else end_tap, turn, turns)
        if key not in self._reaches:
            taps, arrived = self.taps[turn::turns, key[0] : key[1]], self.arrived
            reach = _reach(taps, None if arrived is None else arrived[turn::turns], self.access == Access.BLOCK)
            # Tables are filed under a reach's identity, so of two threads' results only the first may stand.
            self._reaches.setdefault(key, reach)
        return self._reaches[key]


def _reach(taps: np.ndarray, arrived: np.ndarray | None, is_block: bool) -> TapReach:
    count, taps = taps.shape[1], taps[:, [0, -1]] if is_block else taps
    valid = taps >= 0
    if is_block:
        rows = (np.flatnonzero(np.bincount(taps[:, 0]))[:, None] + np.arange(count)).ravel()
    else:
        rows = np.flatnonzero(np.bincount(taps[valid]))
    positions = np.searchsorted(rows, taps)
    oldest = np.minimum.accumulate(np.where(valid, positions, len(rows)).min(axis=1)[::-1])[::-1]
    newest = np.where(valid, positions, -1).max(axis=1)
    span = max(1, int((newest + 1 - oldest).max()))
    depth = span if arrived is None else max(span, int((np.searchsorted(rows, arrived) - oldest).max()))
    if valid.all():
        masks, mask_of = np.ones((1, count), bool), np.zeros(len(taps), np.int64)
    else:
        masks, mask_of = np.unique(valid, axis=0, return_inverse=True)
    return TapReach(rows, positions.T, oldest, newest, span, depth, [tuple(m) for m in masks.tolist()], mask_of.ravel())


class Slide(NamedTuple):
    """How a window moves along a row."""

    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    pad: int = 0

    def columns(self, pixels: int) -> int:
        """How many input columns lie under that many adjacent outputs."""
        return (pixels - 1) * self.stride + (self.kernel - 1) * self.dilation + 1


@dataclass(frozen=True, eq=False)
class MatrixHead:
    """A convolution on crossbars."""

    operation: Operation = field(repr=False)
    weights: Callable[[], np.ndarray] = field(repr=False)  # [kernel row, kernel column, channel of the group, output]
    groups: int = 1
    row_order: np.ndarray | None = field(default=None, repr=False)  # the operation's own index of each unfolded row
    widths: Widths = field(default=FULL, repr=False)


@dataclass(frozen=True)
class WindowHead:
    """A sum, maximum or minimum over a window. With `weighted`, operand 1 holds a weight per position and channel."""

    function: str
    weighted: bool = False
    firings_per_row: int = 1  # above 1, successive firings accumulate into one output row


@dataclass(frozen=True)
class ProductHead:
    """For each pixel, operand 0's vector times a matrix whose columns, or else rows, are operand 1's rows."""

    by_rows: bool


@dataclass(frozen=True, eq=False)
class GatherHead:
    """Copies. `patterns[pattern_of[firing]]` says where each element of the row comes from, or is -1 for zero."""

    patterns: np.ndarray = field(repr=False)
    pattern_of: np.ndarray = field(repr=False)


@dataclass(frozen=True)
class LookupHead:
    """The entry of operand 1, a table in global memory, that operand 0 names."""

    entries: int


ComputeHead = MatrixHead | WindowHead | ProductHead  # the others only move data
Head = ComputeHead | GatherHead | LookupHead


class VectorStep(NamedTuple):
    """An element-wise function, `copy`, or `reduce_mean|max|min` over each pixel's channels.

    Argument 0 is the head's result, k that of step k - 1, and ~k operand k.
    """

    function: str
    arguments: tuple[int, ...]
    channels: int


@dataclass(frozen=True, eq=False)
class RowLayer:
    name: str
    output: RowTensor
    operands: tuple[Operand, ...]
    head: Head | None = None
    slide: Slide = Slide()
    steps: tuple[VectorStep, ...] = ()
    cycle: int = 0  # layers of one recurrence share a number above 0
    stage: int = 0  # how many layers on its longest path wait for a whole tensor, as attention does for its keys

    @cached_property
    def firings_per_row(self) -> int:
        return self.head.firings_per_row if isinstance(self.head, WindowHead) else 1

    @cached_property
    def firings(self) -> int:
        return self.output.rows * self.firings_per_row

    @cached_property
    def keeps_channels_together(self) -> bool:
        return isinstance(self.head, LookupHead) or any(
            step.function.startswith("reduce") or step.channels != self.output.channels for step in self.steps
        )

    @cached_property
    def addend_count(self) -> int:
        """How many leading steps only add an operand to the result so far, and so commute with partial sums."""
        for index, step in enumerate(self.steps):
            reused = any(index in later.arguments for later in self.steps[index + 1 :])
            if step.function != "add" or max(step.arguments) != index or min(step.arguments) >= 0 or reused:
                return index
        return len(self.steps)

    @cached_property
    def registers(self) -> tuple[list[int], list[int]]:
        """Where each result goes (-1 for the output row, else a scratch row), and each scratch row's channels."""
        last_use = {argument: index for index, step in enumerate(self.steps) for argument in step.arguments}
        places = [-1]
        sizes: list[int] = []
        busy_until = {-1: last_use.get(0, -1)}
        for index, step in enumerate(self.steps):
            free = [
                place
                for place, until in busy_until.items()
                if until <= index and step.channels == (self.output.channels if place < 0 else sizes[place])
            ]
            if not free:
                free.append(len(sizes))
                sizes.append(step.channels)
            places.append(free[0])
            busy_until[free[0]] = last_use.get(index + 1, index)
        return places, sizes

    def describe(self, names: dict[RowTensor, str]) -> Iterator[str]:
        place = f", recurrence {self.cycle}" * bool(self.cycle) + f", stage {self.stage}" * bool(self.stage)
        yield f"{names[self.output]} = {self.name!r}: {self.output}" + place
        for index, operand in enumerate(self.operands):
            sources = " + ".join(names.get(part.value, "constant") for part in operand.parts)
            held = "in global memory" if operand.access == Access.MEMORY else f"holds {operand.reach().depth}"
            taps = operand.taps.shape[1]
            yield f"  x{index} = {sources}: reads {taps} x {operand.width} x {operand.channels}, {held}"
        if self.head:
            widths = self.head.widths if isinstance(self.head, MatrixHead) else FULL
            own = (f", {name}={bits}" for name, bits in widths._asdict().items() if bits != getattr(FULL, name))
            yield f"  y0 = {self.head}" + f", {self.slide}" * (self.slide != Slide()) + "".join(own)
        for index, step in enumerate(self.steps, 1):
            arguments = (f"x{~argument}" if argument < 0 else f"y{argument}" for argument in step.arguments)
            yield f"  y{index} = {step.function}({', '.join(arguments)})"


@dataclass(frozen=True, eq=False)
class RowNetwork:
    """Layers in an order that can be run. A port's offset is left for the compiler to fill in."""

    layers: tuple[RowLayer, ...]
    inputs: tuple[tuple[Port, RowTensor], ...]
    outputs: tuple[tuple[Port, RowTensor], ...]

    @cached_property
    def producers(self) -> dict[RowTensor, int]:
        return {layer.output: index for index, layer in enumerate(self.layers)}

    @cached_property
    def names(self) -> dict[str, int]:
        """The number under which each of the model's layers is reported."""
        return {name: index for index, name in enumerate(dict.fromkeys(layer.name for layer in self.layers))}

    @cached_property
    def name_numbers(self) -> np.ndarray:
        return np.array([self.names[layer.name] for layer in self.layers])

    def __str__(self) -> str:
        names = {value: f"input {port.name!r}" for port, value in self.inputs}
        names |= {value: f"L{index}" for value, index in self.producers.items()}
        lines = [f"{names[value]}: {port.shape}, stored in the order {port.order}" for port, value in self.inputs]
        lines += [line for layer in self.layers for line in layer.describe(names)]
        return "\n".join(lines + [f"output {port.name!r} = {names.get(value)}" for port, value in self.outputs])
