"""Fills templates in and encodes them as instructions: for route, which prices them, and for emit."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from workbench.core.jit import helper, kernel
from workbench.crossbar.compiler.streams import FRAME, Streams
from workbench.crossbar.compiler.template import (
    ACTIVATIONS,
    BITS,
    NARROWING,
    OUTPUT_SLOT,
    SCRATCH_SLOT,
    SLOT,
    STAGING_SLOT,
    SUMS,
    WIDENING,
)
from workbench.crossbar.isa import INSTRUCTION, NO_BOUND, REGISTER_COUNT, Op
from workbench.hardware.costs import Costs

# At most a `setbw` and three `sldi` come before an operation.
MOST_INSTRUCTIONS_PER_OPERATION = 5
# In a program, a firing mostly finds four values in registers: its input's address, as that has just been written, the
# scratch area's, and two constants. So a template that is priced alone starts with these `sldi`, which are not timed.
PRELOADS = 4
# Registers 0 and 1 stay zero, the base of the constants. Registers 2 and 3 hold the base of the sample's frame.
_CONSTANTS_PAIR, _FRAME_PAIR, _FIRST_FREE = 0, 2, 4
_ARRIVED, _RELEASED = range(2)  # event counters of the barrier
_TARGET_OFFSET, _SOURCE_OFFSET = 1, 2
_UNKNOWN = 2**40
_STATE = np.dtype([("at", "i8"), ("widths", "i8"), ("values", "i8", REGISTER_COUNT), ("used_at", "i8", REGISTER_COUNT)])


class Widths(NamedTuple):
    activation_bits: int
    sum_bits: int
    weight_bits: int

    @classmethod
    def of(cls, costs: Costs) -> Widths:
        return cls(costs.activation_bits, costs.partial_sum_bits, costs.weight_bits)


def new_state() -> np.void:
    """Made outside the kernels, since Numba frees an array while a record of it is still in use."""
    return np.zeros(1, _STATE)[0]


@helper
def _put(out: np.ndarray, state: Any, opcode: int, rd: int, rs1: int, a: int, b: int, c: int, d: int) -> None:
    if state.at < len(out):
        it = out[state.at]
        it.opcode, it.rd, it.rs1, it.flags, it.a, it.b, it.c, it.d = opcode, rd, rs1, 0, a, b, c, d
    state.at += 1


@helper
def _reset(state: Any) -> None:
    # When a list repeats, its registers start as the last round left them.
    state.widths = ACTIVATIONS
    for register in range(REGISTER_COUNT):
        state.values[register], state.used_at[register] = _UNKNOWN, -1


@helper
def _register(out: np.ndarray, state: Any, value: int) -> int:
    """A register that holds the value, loading the one least recently used if none does."""
    oldest = _FIRST_FREE
    for register in range(_FIRST_FREE, REGISTER_COUNT):
        if state.values[register] == value:
            state.used_at[register] = state.at
            return register
        if state.used_at[register] < state.used_at[oldest]:
            oldest = register
    state.values[oldest], state.used_at[oldest] = value, state.at
    _put(out, state, Op.SLDI.value, oldest, 0, value, 0, 0, 0)
    return oldest


@helper
def _encode(
    out: np.ndarray, state: Any, operations: np.ndarray, first: int, end: int, slots: np.ndarray, pairs: np.ndarray,
    peer: int, group: int, firing: int, widths: Widths,
) -> None:  # fmt: skip
    for at in range(first, end):
        operation = operations[at]
        opcode, length, extra = operation.opcode, operation.length, operation.extra
        d_slot, a_slot, b_slot = operation.d // SLOT, operation.a // SLOT, operation.b // SLOT
        d, a = slots[d_slot] + operation.d % SLOT, slots[a_slot] + operation.a % SLOT
        b, wanted = slots[b_slot] + operation.b % SLOT, operation.widths
        is_sized = opcode < Op.LD.value or (opcode >= Op.VFUNC.value and opcode != Op.WLD.value)
        if is_sized and wanted != state.widths and widths.sum_bits != widths.activation_bits:
            state.widths = wanted
            inputs = widths.sum_bits if wanted in (SUMS, NARROWING) else widths.activation_bits
            outputs = widths.sum_bits if wanted in (SUMS, WIDENING) else widths.activation_bits
            _put(out, state, Op.SETBW.value, 0, 0, 0, inputs, outputs, 0)
        weight_bits = operation.function // BITS or widths.weight_bits
        if opcode == Op.WLD.value:
            _put(out, state, opcode, 0, 0, weight_bits, 0, group + firing, 0)
            continue
        is_store = opcode == Op.ST.value
        rd = rs1 = _register(out, state, a if is_store else d)
        first_field = second_field = third_field = 0
        if is_store:
            rd, second_field, third_field = pairs[d_slot], _TARGET_OFFSET, d
        elif opcode in (Op.LD.value, Op.LDX.value):
            rs1, second_field, third_field = pairs[a_slot], _SOURCE_OFFSET, a
            if opcode == Op.LDX.value:
                first_field, second_field = _register(out, state, b), extra
        elif opcode in (Op.SEND.value, Op.RECV.value):
            first_field = peer
        elif opcode != Op.LLDI.value:
            rs1 = _register(out, state, a)
            if opcode == Op.MVMUL.value:
                first_field, third_field, length = weight_bits, group + extra, 0
            elif opcode >= Op.VMMUL.value:
                first_field, second_field, third_field = _register(out, state, b), extra // SLOT, extra % SLOT
            elif opcode <= Op.VVSRA.value or opcode == Op.VVFUNC.value:
                first_field = _register(out, state, b)
            elif opcode in (Op.VMV.value, Op.VAVG.value, Op.VRSU.value):
                first_field = _register(out, state, NO_BOUND if opcode == Op.VRSU.value else extra)
        _put(out, state, opcode, rd, rs1, first_field, second_field, third_field, length)
        if state.at <= len(out):
            out[state.at - 1].flags = operation.function % BITS


def encode_alone(operations: np.ndarray, starts: np.ndarray, widths: Widths) -> tuple[np.ndarray, np.ndarray]:
    """Each template as a list of instructions of its own, with slots that do not overlap."""
    out = np.empty(len(operations) * MOST_INSTRUCTIONS_PER_OPERATION + len(starts) * PRELOADS, INSTRUCTION)
    ends, count = np.zeros(len(starts), np.int64), max(operations[name].max(initial=0) for name in "dab") // SLOT + 1
    _encode_alone(out, new_state(), operations, starts, np.arange(count) * (2**31 // count), widths, ends)
    return out[: ends[-1]], ends


@kernel
def _encode_alone(
    out: np.ndarray, state: Any, operations: np.ndarray, starts: np.ndarray, slots: np.ndarray, widths: Widths,
    ends: np.ndarray,
) -> None:  # fmt: skip
    for template in range(len(starts) - 1):
        _reset(state)
        if starts[template] < starts[template + 1]:
            source = operations[starts[template]].a
            for nth, value in enumerate((slots[source // SLOT] + source % SLOT, slots[SCRATCH_SLOT], 1, NO_BOUND)):
                state.values[_FIRST_FREE + nth], state.used_at[_FIRST_FREE + nth] = value, state.at
                _put(out, state, Op.SLDI.value, _FIRST_FREE + nth, 0, value, 0, 0, 0)
        _encode(out, state, operations, starts[template], starts[template + 1], slots, slots, 0, 0, 0, widths)
        ends[template + 1] = state.at


@helper
def _barrier(out: np.ndarray, state: Any, core: int, cores: np.ndarray) -> None:
    """Every core reports to the first, which then releases them."""
    if core != cores[0]:
        _put(out, state, Op.SYNC.value, 0, 0, cores[0], _ARRIVED, 0, 0)
        _put(out, state, Op.WAIT.value, 0, 0, 0, _RELEASED, 1, 0)
    elif len(cores) > 1:
        _put(out, state, Op.WAIT.value, 0, 0, 0, _ARRIVED, len(cores) - 1, 0)
        for index in range(1, len(cores)):
            _put(out, state, Op.SYNC.value, 0, 0, cores[index], _RELEASED, 0, 0)


@kernel
def encode_program(
    state: Any, flow: Streams, operations: np.ndarray, starts: np.ndarray, cores: np.ndarray, turn_starts: np.ndarray,
    turns: np.ndarray, barriers: int, frame_address: int, frame_bytes: int, widths: Widths, out: np.ndarray,
    layers: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """Core c fires the streams `turns[turn_starts[c]:turn_starts[c + 1]]`. Returns where each core's list starts.

    With an empty `out`, it only counts.
    """
    most_uses = 0
    for stream in flow.streams:
        most_uses = max(most_uses, stream.end_use - stream.first_use)
    slots, pairs = np.zeros(OUTPUT_SLOT + most_uses, np.int64), np.zeros(OUTPUT_SLOT + most_uses, np.int64)
    ends = np.zeros(len(cores) + 1, np.int64)
    fired = np.zeros((len(flow.streams), 2), np.int64)
    for index, core in enumerate(cores):
        _reset(state)
        booked, phase, layer = state.at, 0, 0
        # Each round moves on to the next sample's frame.
        _put(out, state, Op.SADDI.value, _FRAME_PAIR + 1, _FRAME_PAIR + 1, frame_bytes, 0, 0, 0)
        _put(out, state, Op.SETBW.value, 0, 0, 0, widths.activation_bits, widths.activation_bits, 0)
        for number in turns[turn_starts[core] : turn_starts[core + 1]]:
            stream = flow.streams[number]
            side, layer = int(stream.core != core), stream.layer
            firing = fired[number, side]
            fired[number, side] += 1
            while phase < stream.phase:
                _barrier(out, state, core, cores)
                phase += 1
            slots[SCRATCH_SLOT], slots[STAGING_SLOT] = flow.areas[phase, core].scratch, flow.areas[phase, core].staging
            for nth in range(stream.end_use - stream.first_use):
                use = flow.uses[stream.first_use + nth]
                buffer = flow.buffers[use.buffer]
                address = buffer.address + flow.tables[use.row + firing] % buffer.depth * buffer.row_bytes + use.offset
                slots[OUTPUT_SLOT + nth] = address + (frame_address - frame_bytes if buffer.region == FRAME else 0)
                pairs[OUTPUT_SLOT + nth] = _FRAME_PAIR if buffer.region == FRAME else _CONSTANTS_PAIR
            own = flow.choices[stream.first_choice + flow.tables[stream.pattern + firing]]
            template, peer = (stream.peer_template, stream.core) if side else (own, stream.peer)
            first, end = starts[template], starts[template + 1]
            _encode(out, state, operations, first, end, slots, pairs, peer, stream.group, firing, widths)
            layers[booked : state.at], booked = layer, state.at
        for _ in range(phase, barriers):
            _barrier(out, state, core, cores)
        layers[booked : state.at] = layer
        ends[index + 1] = state.at
    return ends
