"""The template that multiplies a strip of pixels by a run of bands."""

from typing import NamedTuple

import numpy as np

from workbench.core.jit import allocating_helper, helper, kernel
from workbench.crossbar.compiler.map.options import BAND
from workbench.crossbar.compiler.route.library import Figures
from workbench.crossbar.compiler.template import (
    ACTIVATIONS,
    BITS,
    COLUMNS,
    FIRST_OPERAND_SLOT,
    OUTPUT,
    SLOT,
    SUMS,
    WIDENING,
    Template,
)
from workbench.crossbar.isa import Op

_FUNCTION = 1  # its column in an operation


class MatrixWork(NamedTuple):
    """The shape of a shard's work, apart from its bands."""

    width: int
    channels: int
    pixels: int
    replicas: int
    doubled: int
    segment_rows: int  # of the matrix, that lie side by side in the input
    segments_per_tap: int
    segment_step: int  # elements between the segments of one tap
    pixel_step: int  # elements between the windows of adjacent pixels
    first_tap: int
    weights_per_row: int
    weight_bits: int  # 0 for the chip's own
    input_bits: int


def multiply(work: MatrixWork, bands: bytes, present: tuple[bool, ...], chip: Figures) -> Template:
    """`bands` are `BAND` records, and `present` tells which taps are not padding."""
    sizes = (chip.rows, chip.element_bytes, chip.sum_bytes, chip.rob_size)
    return Template(*_multiply(work, np.frombuffer(bands, BAND), np.array(present), *sizes))


@helper
def _put(
    operations: np.ndarray, at: int, opcode: int, widths: int, length: int, extra: int, d: int, a: int, b: int
) -> int:
    for column, value in enumerate((opcode, 0, widths, length, extra, d, a, b)):
        operations[at, column] = value
    return at + 1


@allocating_helper
def _gather_first(operations: np.ndarray) -> None:
    """Copies between the products would use up a small reorder buffer, and so keep the products from overlapping."""
    before, at = operations.copy(), 0
    for wanted in (False, True):
        for operation in before:
            if (operation[0] == Op.MVMUL.value) == wanted:
                for column in range(COLUMNS):
                    operations[at, column] = operation[column]
                at += 1


@kernel
def _multiply(
    p: MatrixWork,
    bands: np.ndarray,
    present: np.ndarray,
    rows: int,
    size: int,
    sum_size: int,
    rob_size: int,
) -> tuple[np.ndarray, int]:
    count, groups, weights_per_row = len(bands), (p.width + p.pixels - 1) // p.pixels, p.weights_per_row
    crossbars, live = np.empty(count, np.int64), np.zeros(count, np.bool_)
    results, gathered = np.empty(count, np.int64), np.full(count, -1)  # in one replica's scratch
    first_slots = np.empty(count, np.int64)
    replica_bytes = pieces = slots = 0
    is_covered = False
    for band in range(count):
        first = bands[band].first_row // p.segment_rows
        last = (bands[band].first_row + bands[band].rows - 1) // p.segment_rows
        for segment in range(first, last + 1):
            live[band] |= present[segment // p.segments_per_tap - p.first_tap]
        crossbars[band] = (bands[band].pixels * p.channels + weights_per_row - 1) // weights_per_row
        results[band], first_slots[band] = replica_bytes, slots
        slots += crossbars[band]
        replica_bytes += crossbars[band] * weights_per_row * sum_size
        if last > first:
            gathered[band] = replica_bytes
            replica_bytes += rows * size
            pieces += last - first + 1
        is_covered |= live[band] and bands[band].pixels == p.pixels

    operations = np.empty((groups * (2 * count + pieces) + 1, COLUMNS), np.int64)
    pixel_bytes, at = p.channels * sum_size, 0
    if not is_covered:
        at = _put(operations, at, Op.LLDI.value, ACTIVATIONS, p.width * pixel_bytes, 0, OUTPUT, 0, 0)
    rounds = (groups + p.replicas - 1) // p.replicas
    for turn in range(rounds + p.doubled):
        first_of_round = at
        for group in range(turn * p.replicas, min(groups, (turn + 1) * p.replicas)):
            replica = group % p.replicas
            scratch = (replica + (turn & p.doubled) * p.replicas) * replica_bytes
            for band in range(count):
                if not live[band] or group * p.pixels + bands[band].first_pixel >= p.width:
                    continue
                start, end = bands[band].first_row, bands[band].first_row + bands[band].rows
                source = scratch + gathered[band]
                while start < end:
                    segment, within = divmod(start, p.segment_rows)
                    tap, nth = divmod(segment, p.segments_per_tap)
                    length = min(end - start, p.segment_rows - within)
                    address = (FIRST_OPERAND_SLOT + tap - p.first_tap) * SLOT
                    address += (group * p.pixels * p.pixel_step + nth * p.segment_step + within) * size
                    if gathered[band] < 0:
                        source = address
                    else:
                        opcode = Op.LMV.value if present[tap - p.first_tap] else Op.LLDI.value
                        target = source + (start - bands[band].first_row) * size
                        at = _put(operations, at, opcode, ACTIVATIONS, length * size, 0, target, address, 0)
                    start += length
                number, slot = replica * count + band, replica * slots + first_slots[band]
                result = scratch + results[band]
                at = _put(operations, at, Op.MVMUL.value, WIDENING, crossbars[band], number, result, source, slot)
                operations[at - 1, _FUNCTION] = p.weight_bits * BITS + p.input_bits
        if 1 < rob_size < at - first_of_round:
            _gather_first(operations[first_of_round:at])

        added = turn - p.doubled
        for group in range(max(0, added * p.replicas), min(groups, (added + 1) * p.replicas)):
            scratch = (group % p.replicas + (added & p.doubled) * p.replicas) * replica_bytes
            total, pixels = OUTPUT + group * p.pixels * pixel_bytes, min(p.pixels, p.width - group * p.pixels)
            # Bands that feed every pixel come first, so that the first sum needs no zeros to start from.
            so_far = -1 if is_covered else total
            for band in range(count):
                if live[band] and bands[band].pixels == p.pixels:
                    result = scratch + results[band]
                    if so_far >= 0:
                        at = _put(operations, at, Op.VVADD.value, SUMS, pixels * p.channels, 0, total, so_far, result)
                    so_far = total if so_far >= 0 else result
            if so_far != total and rob_size == 1:
                at = _put(operations, at, Op.LMV.value, SUMS, pixels * pixel_bytes, 0, total, so_far, 0)
            elif so_far != total:  # the transfer unit may be waiting for another core
                at = _put(operations, at, Op.VMV.value, SUMS, pixels * p.channels, 1, total, so_far, 0)
            for band in range(count):
                fed = min(bands[band].pixels, pixels - bands[band].first_pixel)
                if live[band] and bands[band].pixels < p.pixels and fed > 0:
                    target, result = total + bands[band].first_pixel * pixel_bytes, scratch + results[band]
                    at = _put(operations, at, Op.VVADD.value, SUMS, fed * p.channels, 0, target, target, result)
    return operations[:at], replica_bytes * p.replicas * (1 + p.doubled)
