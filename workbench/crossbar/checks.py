"""What makes a program well formed, and fit to run on a given chip. The simulators index by what is checked here."""

import warnings

import numpy as np

from workbench.core.errors import InputError, WorkbenchWarning
from workbench.core.jit import kernel
from workbench.crossbar.executable import Executable
from workbench.crossbar.isa import (
    DRIVEN_BITS,
    FUNCTIONS,
    INSTRUCTION,
    MAX_BITS,
    MAX_KERNEL,
    OPERANDS,
    REGISTER_COUNT,
    Op,
)
from workbench.hardware.costs import Costs

_FIELDS = ("rd", "rs1", "flags", "a", "b", "c", "d")
_WIDTHS = ("weight_bits", "activation_bits", "partial_sum_bits")
_INT32 = (-(2**31), 2**31 - 1)
_RANGES = {
    **dict.fromkeys(("rd", "rs1", "rs2", "event_register"), (0, REGISTER_COUNT - 1)),
    **dict.fromkeys(("len", "size", "wait_value", "entries", "group", "core"), (0, _INT32[1])),
    **dict.fromkeys(("ibiw", "obiw", DRIVEN_BITS), (0, MAX_BITS)),
    **dict.fromkeys(("count", "depth", "columns", "stride", "channels", "pixels"), (1, _INT32[1])),
    "mbiw": (1, MAX_BITS),
    "kernel": (1, MAX_KERNEL),
    "by_rows": (0, 1),
}
# What `_first_fault` returns in place of a field's number.
_OPCODE, _GROUP, _CORE = -1, -2, -3


def _limits() -> np.ndarray:
    """[opcode, field, (least, most)]. No value passes for an unknown opcode."""
    limits = np.tile(np.array([1, 0]), (256, len(_FIELDS), 1))
    for opcode, operands in OPERANDS.items():
        limits[opcode] = [_RANGES["rd"]] * 2 + [_INT32] * 5
        for name, field in operands.items():
            bounds = (0, len(FUNCTIONS[opcode]) - 1) if name == "function" else _RANGES.get(name, _INT32)
            limits[opcode, _FIELDS.index(field)] = bounds
        if Op.VVADD <= opcode <= Op.VRSL or opcode in FUNCTIONS:
            limits[opcode, _FIELDS.index("a")] = _RANGES["rs2"]
    return limits


_LIMITS = _limits()


def check_program(program: Executable) -> np.ndarray:
    """Raise an InputError that names the first malformed instruction. Returns how often each opcode occurs."""
    exists = np.zeros(program.core_count, bool)
    exists[program.core_ids] = True
    group_counts = np.diff(program._group_starts())[program.core_ids]
    counts = np.zeros(256, np.int64)
    instructions = np.require(program.instructions, INSTRUCTION, ["C", "W"])
    starts = np.require(program.starts, np.int64, ["C", "W"])
    if len(starts) != len(program.core_ids) + 1 or starts[-1] != len(instructions):
        raise InputError(f"The program has {len(instructions):,} instructions, but its cores list {starts[-1]:,}.")
    position, fault = _first_fault(instructions, starts, group_counts, exists, _LIMITS, counts)
    if position < 0:
        return counts
    instruction, where = instructions[position], program._locate(position)
    if fault == _OPCODE:
        raise InputError(f"{where}: unknown opcode {instruction['opcode']}.")
    opcode = Op(instruction["opcode"])
    where += f" ({opcode.name.lower()})"
    if fault == _GROUP:
        count = group_counts[np.searchsorted(starts, position, "right") - 1]
        raise InputError(f"{where}: there is no array group {instruction['c']}; this core has {count}.")
    if fault == _CORE:
        raise InputError(f"{where} is unmatched: core {instruction['a']} is not part of the program.")
    field = _FIELDS[fault]
    name = next((name for name, held in OPERANDS[opcode].items() if held == field), "rs2" if field == "a" else field)
    least, most = _LIMITS[opcode, fault]
    raise InputError(f"{where}: {name} is {instruction[field]}, out of the range {least} to {most}.")


@kernel
def _first_fault(
    instructions: np.ndarray,
    starts: np.ndarray,
    group_counts: np.ndarray,
    exists: np.ndarray,
    limits: np.ndarray,
    counts: np.ndarray,
) -> tuple[int, int]:
    for index in range(len(group_counts)):
        for position in range(starts[index], starts[index + 1]):
            it = instructions[position]
            opcode = it.opcode
            counts[opcode] += 1
            if limits[opcode, 0, 0] > limits[opcode, 0, 1]:
                return position, _OPCODE
            values = (np.int32(it.rd), np.int32(it.rs1), np.int32(it.flags), it.a, it.b, it.c, it.d)
            for field in range(7):
                if not limits[opcode, field, 0] <= values[field] <= limits[opcode, field, 1]:
                    return position, field
            if opcode in (Op.MVMUL, Op.WLD) and it.c >= group_counts[index]:
                return position, _GROUP
            if opcode in (Op.SEND, Op.RECV, Op.SYNC) and (it.a >= len(exists) or not exists[it.a]):
                return position, _CORE
    return -1, 0


def check_fit(program: Executable, costs: Costs) -> None:
    """Raise an InputError, with what is needed and what there is, unless the chip can hold the program."""
    groups, matrix = program.groups, costs.matrix
    _need(program.core_count, costs.core_count, "cores")
    if not costs.matrix_unit_macs and program.instructions["opcode"].max(initial=0) >= Op.VMMUL:
        position = int(np.argmax(program.instructions["opcode"] >= Op.VMMUL))
        raise InputError(
            f"The program does not fit this chip: it needs a matrix unit ({program._locate(position)}), and the chip "
            "has none. Set matrix_unit_macs, or compile the model for this chip."
        )
    if len(groups):
        ends = groups["first_crossbar"].astype(np.int64) + groups["crossbars"]
        slots = "weight sets of crossbars" if matrix.weight_sets > 1 else "crossbars"
        _need(ends.max(), matrix.slot_count, f"{slots} on core {groups['core'][ends.argmax()]}")
        _need(groups["rows"].max(), matrix.rows, "rows in a crossbar")
        if program.weight_bits:
            per_crossbar = -(-groups["columns"] // groups["crossbars"])
            widths = np.full(len(groups), program.weight_bits)
            for layer in program.narrow_layers:
                widths[groups["layer"] == layer.number] = layer.weight_bits
            for bits in np.unique(widths).tolist():
                held = costs.weights_per_row(bits)
                _need(per_crossbar[widths == bits].max(), held, f"{bits}-bit weights in a crossbar's row")
    if program.local_memory_bytes is not None and len(program.core_ids):
        fullest = program.core_ids[program.local_memory_bytes.argmax()]
        _need(program.local_memory_bytes.max(), costs.local_memory.size_bytes, f"bytes of memory on core {fullest}")
    _need(program.global_memory_bytes or 0, costs.global_memory.size_bytes, "bytes of global memory")


def warn_of_other_widths(program: Executable, costs: Costs) -> None:
    """Instructions carry their own widths, so a chip with others gives figures of a design that does not exist."""
    if program.hardware:
        theirs = {name: getattr(program.hardware.costs(), name) for name in _WIDTHS}
    else:  # another compiler's program may use fewer bits than the chip has, but not more
        opcodes = program.instructions["opcode"]
        weights, inputs = (
            program.instructions[field][opcodes == op] for op, field in ((Op.MVMUL, "a"), (Op.SETBW, "b"))
        )
        used = {"weight_bits": weights.max(initial=0), "activation_bits": inputs.min() if len(inputs) else 0}
        theirs = {name: bits for name, bits in used.items() if bits > getattr(costs, name)}
    if unequal := [name for name, bits in theirs.items() if bits != getattr(costs, name)]:
        listed = "; ".join(f"{name} {theirs[name]}, but the chip has {getattr(costs, name)}" for name in unequal)
        warnings.warn(
            f"The program was compiled for {listed}. It runs at its own widths, while the area is the chip's. "
            "Compile it for this chip, or set these fields.",
            WorkbenchWarning,
            stacklevel=4,
        )


def _need(needed: int, available: int, what: str) -> None:
    if needed > available:
        raise InputError(f"The program does not fit this chip: it needs {needed} {what}, and the chip has {available}.")
