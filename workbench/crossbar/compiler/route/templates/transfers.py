"""Templates that move data: between cores, to and from global memory, and within a core."""

import numpy as np

from workbench.core.jit import kernel
from workbench.crossbar.compiler.template import (
    BITS,
    COLUMNS,
    FIRST_OPERAND_SLOT,
    OPERATION,
    OUTPUT,
    SIGNAL_SLOT,
    SLOT,
    STAGING_SLOT,
    Row,
    Template,
)
from workbench.crossbar.isa import Op

# A stream that moves data has its source in its first slot, and its target in the next.
_SOURCE, _TARGET = OUTPUT, OUTPUT + SLOT
_STAGING, _SIGNAL = STAGING_SLOT * SLOT, SIGNAL_SLOT * SLOT


def _copy(row: Row, opcode: Op, d: int, a: int, count: int, length: int, d_stride: int, a_stride: int) -> None:
    if length == d_stride == a_stride:
        count, length = 1, count * length
    row.add(opcode, length * row.size, d, a, count=count, steps=(d_stride, a_stride, 0))


def copy(
    size: int, opcode: Op, count: int, length: int, source_stride: int, target_stride: int, tile: int = 1
) -> Template:
    """`count` runs of `length` elements by `lmv`, `ld` or `st`. The target is then repeated up to `tile` times."""
    row = Row(size)
    _copy(row, opcode, _TARGET, _SOURCE, count, length, target_stride, source_stride)
    done = 1
    while done < tile:
        more = min(done, tile - done)
        row.add(Op.LMV, more * length * size, _TARGET + done * length * size, _TARGET)
        done += more
    return row.template()


def message(size: int, opcode: Op, count: int, length: int, stride: int) -> Template:
    """One side of a transfer. Runs that do not lie side by side pass through the staging area."""
    row, address = Row(size), _SOURCE if opcode == Op.SEND else _TARGET
    if count == 1 or length == stride:
        row.add(opcode, count * length * size, address)
        return row.template()
    row.staging_bytes = count * length * size
    if opcode == Op.SEND:
        _copy(row, Op.LMV, _STAGING, address, count, length, length, stride)
    row.add(opcode, row.staging_bytes, _STAGING)
    if opcode == Op.RECV:
        _copy(row, Op.LMV, address, _STAGING, count, length, stride, length)
    return row.template()


def signal(size: int, opcode: Op) -> Template:
    """A byte that tells another core that rows are in global memory. Unlike a counter, it cannot be mistaken for
    another core's.
    """
    row = Row(size)
    row.add(opcode, 1, _SIGNAL + (opcode == Op.RECV) * 8)
    return row.template()


def clear_padding(size: int, rows: int, stride: int, row_size: int, before: int, after: int) -> Template:
    """Zeroes `before` elements at the start of each row of a ring, and `after` at its end."""
    row = Row(size)
    for start, length in ((0, before), (row_size - after, after)):
        if length:
            row.add(Op.LLDI, length * size, OUTPUT + start * size, count=rows, steps=(stride, 0, 0))
    return row.template()


def write_weights(size: int, weight_bits: int, rows: int, columns: int) -> Template:
    row = Row(size)
    row.add(Op.WLD, rows * columns, 0, extra=rows, function=weight_bits * BITS)
    return row.template()


def lookup(size: int, width: int, entries: int) -> Template:
    row = Row(size)
    row.add(Op.LDX, width * size, OUTPUT, (FIRST_OPERAND_SLOT + 1) * SLOT, FIRST_OPERAND_SLOT * SLOT, extra=entries)
    return row.template()


def gather(size: int, places: np.ndarray, in_memory: np.ndarray) -> Template:
    """Assembles a row whose elements come from `places`. `in_memory` tells which slots are in global memory."""
    rows = np.zeros((places.size, COLUMNS), np.int64)
    count = _gather(np.ascontiguousarray(places).ravel(), in_memory, size, rows.view(OPERATION).ravel())
    return Template(rows[:count].copy())


@kernel
def _gather(places: np.ndarray, in_memory: np.ndarray, size: int, operations: np.ndarray) -> int:
    count = first = 0
    while first < len(places):
        place, end = places[first], first + 1
        slot = place // SLOT
        stride = 0 if place < 0 else 1
        if place >= 0 and not in_memory[slot] and end < len(places) and places[end] // SLOT == slot:
            # A lone element before a run is no reason to break that run up.
            starts_run = end + 1 < len(places) and places[end + 1] == places[end] + 1
            stride = 1 if starts_run else places[end] - place
        while end < len(places) and places[end] == places[end - 1] + stride and places[end] // SLOT == slot:
            end += 1
        operation = operations[count]
        operation.opcode = Op.LLDI if place < 0 else Op.LD if in_memory[slot] else Op.LMV if stride == 1 else Op.VMV
        operation.length = (end - first) * (1 if operation.opcode == Op.VMV else size)
        operation.d, operation.extra = OUTPUT + first * size, stride
        operation.a = 0 if place < 0 else slot * SLOT + place % SLOT * size
        first, count = end, count + 1
    return count
