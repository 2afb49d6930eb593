"""What a systolic chip runs: kernels for its array and its SIMD unit, one after another. None depends on the chip."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from workbench.core.layer_bits import FULL, Widths

Pair = tuple[int, int]


class Product(NamedTuple):
    """A convolution on the array, with the channels of one group. A matrix product has its rows in `n`."""

    n: int
    ic: int
    oc: int
    output: Pair = (1, 1)
    kernel: Pair = (1, 1)
    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    groups: int = 1
    useful_macs: int | None = None  # Where some of the products are with inserted zeros.
    is_stored: bool = True  # False when only a fused SIMD kernel reads the output.
    is_fetched: bool = True  # False when the input is attention's scores, which never leave the chip.
    loads_bias: bool = True  # SimDIT's layers all do, whether they have one or not.

    @property
    def macs(self) -> int:
        return self.useful_macs or self.output_size * self.ic * math.prod(self.kernel)

    @property
    def output_size(self) -> int:
        return self.groups * self.n * self.oc * math.prod(self.output)


class Work(NamedTuple):
    """What the SIMD unit does for one element. A `narrow` transfer has the width of the array's inputs."""

    instructions: float = 0
    divisions: float = 0  # Those of the instructions that take longer.
    functions: float = 0
    idle_cycles: float = 0
    accesses: float = 0  # To the vector memories, by instructions.
    immediates: float = 0
    reads: float = 0  # From DRAM.
    narrow_reads: float = 0
    writes: float = 0
    narrow_writes: float = 0
    held: float = 0  # Room taken in the fuller vector memory.

    def narrowed(self) -> Work:
        """With its first result written for the array."""
        moved = min(self.writes, 1)
        return self._replace(writes=self.writes - moved, narrow_writes=self.narrow_writes + moved)


class Vector(NamedTuple):
    """A SIMD kernel over `n` × `c` × `plane` elements, with `c` across the lanes."""

    n: int
    c: int
    plane: Pair
    element: Work
    channel: Work = Work()
    covered: Work = Work()  # For each element under the windows, of which `plane` gives the positions.
    kernel: Pair = (1, 1)
    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    passes: int = 1  # Each fills the pipeline once a tile.
    span: int = 1  # The elements that a lane must hold to reduce them and use the result at once.
    spills: int = 0  # Round trips of every element to DRAM, when they do not fit.

    @property
    def size(self) -> int:
        return self.n * self.c * math.prod(self.plane)


class Launch(NamedTuple):
    """A kernel in its place. `operation` is SimDIT's name for it, or else the model's."""

    name: str
    operation: str
    kernel: Product | Vector
    repeats: int = 1  # The time steps of a recurrent layer.
    batch_axis: str | None = "n"  # The kernel's size that grows with the batch.
    held: int = 1  # Which of a product's first two reads takes the part of the weights.
    shape: tuple[int, ...] = ()  # Of the weight that an update changes.
    reads: tuple[str, ...] = ()  # Names of tensors, where they are known.
    writes: tuple[str, ...] = ()
    looked_up: tuple[tuple[int, int], ...] = ()  # Each table's place in `reads`, and the elements taken from it.
    without_zeros: Product | None = None  # The same gradient, on an array that skips a stride's zeros.
    feeds_next: bool = False  # Whether the next step could take this product's output on the chip.
    is_read_later: bool = True  # Whether anything else needs that output.
    owner: str = ""  # The layer that it is a part of, if that has another name.
    widths: Widths = FULL

    @property
    def layer(self) -> str:
        return self.owner or self.name


class Value(NamedTuple):
    """A tensor that launches read or write. A `variable` is a weight or other state that a training step changes.

    `scores` are those of a fused attention, of which only a tile exists at a time.
    """

    size: int
    kind: Literal["input", "output", "temporary", "constant", "variable", "cache", "scores"]
    is_batched: bool
    same_as: str | None = None  # The tensor whose memory it takes over.


class Span(NamedTuple):
    """A tensor lies in DRAM from step `first` to `last`, and counts in that column of `live`."""

    first: int
    last: int
    column: int
    size: float


def live_of(spans: Iterable[Span], step_count: int) -> np.ndarray:
    changes = np.zeros((step_count + 2, 3))
    for first, last, column, size in spans:
        changes[first, column] += size
        changes[last + 1, column] -= size
    return changes.cumsum(axis=0)


@dataclass(frozen=True, eq=False)
class Workload:
    """`live` has a row for each moment: the elements in DRAM at the chip's widths of activations, weights and sums.

    A narrower element counts as a part of one.
    """

    steps: Sequence[Launch]
    batch: int
    is_training: bool
    live: np.ndarray | None = field(default=None, repr=False)
    values: Mapping[str, Value] = field(default_factory=dict, repr=False)  # A spec has none.
    mixes_samples: bool = False  # Whether a part of the batch cannot be run alone.
    spans: Mapping[str, Span] = field(default_factory=dict, repr=False)

    @cached_property
    def distinct(self) -> tuple[dict[tuple[Product | Vector, Widths], str], np.ndarray]:
        """Each different kernel and widths with the name of its first step, and every step's place among them."""
        names: dict[tuple[Product | Vector, Widths], str] = {}
        for step in self.steps:
            names.setdefault((step.kernel, step.widths), step.name)
        places = {kernel: place for place, kernel in enumerate(names)}
        return names, np.array([places[step.kernel, step.widths] for step in self.steps], int)

    @cached_property
    def without_zeros(self) -> Workload:
        steps = [step._replace(kernel=step.without_zeros or step.kernel) for step in self.steps]
        return replace(self, steps=steps)

    @cached_property
    def fused(self) -> Workload:
        """With each product's output handed to the SIMD kernel after it, where that reads it element by element."""
        steps = list(self.steps)
        for index, (step, following) in enumerate(zip(self.steps, self.steps[1:], strict=False)):
            product, vector = step.kernel, following.kernel
            if step.feeds_next and isinstance(product, Product) and isinstance(vector, Vector) and vector.element.reads:
                reads = max(0, vector.element.reads - 1)
                steps[index] = step._replace(kernel=product._replace(is_stored=step.is_read_later))
                steps[index + 1] = following._replace(
                    kernel=vector._replace(element=vector.element._replace(reads=reads))
                )
        return replace(self, steps=steps)


class Counts(NamedTuple):
    """The cost of a kernel. A buffer's bits are those that the array or the SIMD unit reads and writes."""

    array_compute_cycles: int = 0
    array_stall_cycles: int = 0
    simd_compute_cycles: int = 0
    simd_stall_cycles: int = 0
    input_buffer_bits: int = 0
    weight_buffer_bits: int = 0
    output_buffer_bits: int = 0
    bias_buffer_bits: int = 0
    vector_memory_bits: int = 0
    immediate_bits: int = 0
    instruction_bits: int = 0
    dram_input_bits: int = 0
    dram_weight_bits: int = 0
    dram_partial_sum_bits: int = 0
    dram_output_bits: int = 0
    dram_bias_bits: int = 0
    dram_simd_read_bits: int = 0
    dram_simd_write_bits: int = 0
    macs: int = 0
    simd_operations: int = 0
    array_slots: int = 0  # Multiply-adds with the padding.
    lane_cycles: int = 0
    tile_bytes: int = 0  # Room taken in the buffers.

    @property
    def cycles(self) -> int:
        return sum(self[:4])


DRAM_COLUMNS = tuple(name for name in Counts._fields if name.startswith("dram_"))
CYCLE_COLUMNS = Counts._fields[:4]
ACTIVITIES = ("array", "array stall", "SIMD unit", "SIMD stall")  # one for each of those


def row_names(steps: Sequence[Launch]) -> list[str]:
    """A layer of several kernels has a row for each."""
    seen: Counter[str] = Counter()
    names = []
    for step in steps:
        seen[step.name] += 1
        names.append(step.name if seen[step.name] == 1 else f"{step.name} ({seen[step.name]})")
    return names
