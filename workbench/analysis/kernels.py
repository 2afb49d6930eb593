"""What is counted: kernels, each of which reads some buffers and writes others."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal, NamedTuple

from workbench.ir import counts
from workbench.ir.sizes import Dim, total

PEAK = "peak_footprint_bytes"  # The one column that does not add up.


@dataclass(frozen=True, eq=False)
class Buffer:
    """A tensor's memory.

    A `resident` one is there throughout. A `derived` one is another view of resident weights, such as their transpose,
    so it is read but takes no room of its own. Nor does a `cache`, which is its past and its new tokens together.
    """

    elements: Dim
    bits: int
    kind: Literal["input", "activation", "resident", "derived", "cache"] = "activation"
    learnt: bool = False

    @property
    def size_bytes(self) -> Dim:
        return counts.size_bytes(self.elements, self.bits)


def size_bytes(buffers: Sequence[Buffer]) -> Dim:
    return total(buffer.size_bytes for buffer in buffers)


@dataclass(eq=False)
class Kernel:
    """`traffic_bytes` replaces the sum of what is read and written. `scratch_bytes` is held only while it runs.

    `brings` lists the inputs and resident buffers that are booked to this kernel, the first to need them.
    In a loop it runs so many `times`, and its other fields are those of one turn.
    """

    layer: str
    phase: str
    operator: str
    reads: Sequence[Buffer] = ()
    writes: Sequence[Buffer] = ()
    flops: Dim = 0
    macs: Dim = 0
    traffic_bytes: Dim | None = None
    scratch_bytes: Dim = 0
    brings: list[Buffer] = field(default_factory=list)
    times: Dim = 1

    def counts(self) -> dict[str, Dim]:
        """The columns that add up."""
        written = size_bytes(self.writes)
        traffic = size_bytes(self.reads) + written if self.traffic_bytes is None else self.traffic_bytes
        return {
            "parameters": total(buffer.elements for buffer in self.brings if buffer.learnt),
            "macs": self.macs * self.times,
            "flops": self.flops * self.times,
            "bytes_accessed": traffic * self.times,
            "footprint_bytes": (written + self.scratch_bytes) * self.times + size_bytes(self.brings),
            "io_bytes": size_bytes([buffer for buffer in self.brings if buffer.kind == "input"]),
        }


class Row(NamedTuple):
    """Every column of a kernel, or of several that are alike."""

    layer: str
    phase: str
    operator: str
    counts: dict[str, Dim]


def rows_of(kernels: Sequence[Kernel], results: Sequence[Buffer]) -> list[Row]:
    levels = zip(kernels, _live_bytes(kernels, results), strict=True)
    return [Row(x.layer, x.phase, x.operator, x.counts() | {PEAK: level}) for x, level in levels]


def _live_bytes(kernels: Sequence[Kernel], results: Sequence[Buffer]) -> list[Dim]:
    """The memory in use while each kernel runs.

    Inputs are there from the start. A buffer is freed after its last reader, unless it is resident or a result.
    What a loop reads from outside lasts until its end, and what it makes for the gradients is kept for every turn.
    """
    brought = [buffer for kernel in kernels for buffer in kernel.brings]
    last = {buffer: at for at, kernel in enumerate(kernels) for buffer in (*kernel.brings, *kernel.writes)}
    writers = {buffer: kernel for kernel in kernels for buffer in kernel.writes}
    copies: dict[Buffer, Dim] = {}
    for in_loop, run in groupby(enumerate(kernels), lambda each: each[1].times != 1):
        for at, kernel in (steps := list(run)):
            for buffer in filter(last.__contains__, kernel.reads):
                writer = writers.get(buffer)
                last[buffer] = steps[-1][0] if in_loop and (not writer or writer.times == 1) else at
                if writer and writer.times != 1 and (writer.phase, kernel.phase) == ("forward", "backward"):
                    copies[buffer] = writer.times

    def held_bytes(buffers: Sequence[Buffer]) -> Dim:
        return total(x.size_bytes * copies[x] if x in copies else x.size_bytes for x in buffers)

    freed: list[list[Buffer]] = [[] for _ in kernels]
    kept = set(results)
    for buffer, at in last.items():
        if buffer.kind in ("input", "activation") and buffer not in kept:
            freed[at].append(buffer)
    level, levels = size_bytes(brought), []
    for kernel, dead in zip(kernels, freed, strict=True):
        level += held_bytes(kernel.writes)
        levels.append(level + kernel.scratch_bytes)
        level -= held_bytes(dead)
    return levels
