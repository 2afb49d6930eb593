"""The instruction set: pimsim-nn's, and some general extensions."""

from enum import IntEnum

import numpy as np

# The record of a binary `.pim` file. Which operand sits in a, b, c and d depends on the opcode.
INSTRUCTION = np.dtype(
    [("opcode", "u1"), ("rd", "u1"), ("rs1", "u1"), ("flags", "u1")] + [(name, "<i4") for name in "abcd"]
)
REGISTER_COUNT = 32
# `vrsu` with this bound only changes the width.
NO_BOUND = 2**31 - 1


class Op(IntEnum):
    NOP = 0
    SLDI = 1
    SLD = 2
    SADD = 3
    SSUB = 4
    SMUL = 5
    SADDI = 6
    SMULI = 7
    SETBW = 8
    MVMUL = 9
    VVADD = 10
    VVSUB = 11
    VVMUL = 12
    VVDMUL = 13
    VVMAX = 14
    VVSLL = 15
    VVSRA = 16
    VAVG = 17
    VRELU = 18
    VTANH = 19
    VSIGM = 20
    VMV = 22
    VRSU = 23
    VRSL = 24
    LD = 25
    ST = 26
    LLDI = 27
    LMV = 28
    SEND = 29
    RECV = 30
    WAIT = 31
    SYNC = 32
    # Extensions, which pimsim-nn does not run.
    VFUNC = 64  # as `vtanh`, for the function UNARY[flags]
    VVFUNC = 65  # as `vvmul`, for the function BINARY[flags]
    LDX = 66  # as `ld`, from entry L[register a] of a table of b entries of d bytes at G[pair(rs1) + c]
    WLD = 67  # writes the weights of array group c, of a bits each, from global memory into its crossbars
    # Those of the matrix unit. They come last.
    VMMUL = 68  # b vectors of c elements, each times its own matrix of c rows and d columns
    VWMUL = 69  # for each of c channels, d weighted sums over windows of `flags` pixels that start b pixels apart
    VWMAC = 70  # as `vwmul`, onto what the target holds


# A function's position is its code in stored programs, so these only ever grow at the end.
UNARY = ("exp", "log", "sqrt", "rsqrt", "erf", "gelu", "gelu_tanh", "softplus", "abs", "sign", "round", "floor",
         "sin", "cos")  # fmt: skip
# A saturation rounds its first operand to one of the integers of so many bits, which start at its second.
SATURATIONS = {"saturate4": 4, "saturate8": 8, "saturate16": 16}
BINARY = ("min", "div", "pow", "fmod", "equal", "less", "mask", *SATURATIONS)

MAX_BITS = 64  # of an element or a weight
MAX_KERNEL = 255  # pixels in a window of `vwmul`
# An extension of `mvmul`: how many leading bits of each input drive the rows. 0, which is not written, means all.
DRIVEN_BITS = "dbiw"

_TARGET = {"rd": "rd"}
_REGISTERS = {"rd": "rd", "rs1": "rs1"}
_OFFSET = {"offset_select": "b", "offset_value": "c"}
_ONE_SOURCE = _REGISTERS | {"len": "d"} | _OFFSET
_TWO_SOURCES = _REGISTERS | {"rs2": "a", "len": "d"} | _OFFSET

# For each opcode, the names of its operands in JSON and in listings, and the field that holds each.
OPERANDS: dict[Op, dict[str, str]] = {
    Op.NOP: {},
    Op.SLDI: _TARGET | {"imm": "a"},
    Op.SLD: _REGISTERS | {"offset_value": "c"},
    **dict.fromkeys((Op.SADD, Op.SSUB, Op.SMUL), _REGISTERS | {"rs2": "a"}),
    **dict.fromkeys((Op.SADDI, Op.SMULI), _REGISTERS | {"imm": "a"}),
    Op.SETBW: {"ibiw": "b", "obiw": "c"},
    Op.MVMUL: _REGISTERS | {"group": "c", "mbiw": "a", "relu": "b", DRIVEN_BITS: "flags"},
    **dict.fromkeys((Op.VVADD, Op.VVSUB, Op.VVMUL, Op.VVDMUL, Op.VVMAX, Op.VVSLL, Op.VVSRA), _TWO_SOURCES),
    **dict.fromkeys((Op.VAVG, Op.VMV, Op.VRSU, Op.VRSL), _TWO_SOURCES),
    **dict.fromkeys((Op.VRELU, Op.VTANH, Op.VSIGM, Op.LMV), _ONE_SOURCE),
    **dict.fromkeys((Op.LD, Op.ST), _REGISTERS | {"size": "d"} | _OFFSET),
    Op.LLDI: _TARGET | {"imm": "a", "len": "d"} | _OFFSET,
    **dict.fromkeys((Op.SEND, Op.RECV), _TARGET | {"core": "a", "size": "d"} | _OFFSET),
    Op.WAIT: {"event_register": "b", "wait_value": "c"},
    Op.SYNC: {"core": "a", "event_register": "b"},
    Op.VFUNC: {"function": "flags"} | _ONE_SOURCE,
    Op.VVFUNC: {"function": "flags"} | _TWO_SOURCES,
    Op.LDX: _REGISTERS | {"rs2": "a", "entries": "b", "size": "d", "offset_value": "c"},
    Op.WLD: {"group": "c", "mbiw": "a"},
    Op.VMMUL: _REGISTERS | {"rs2": "a", "count": "b", "depth": "c", "columns": "d", "by_rows": "flags"},
    **dict.fromkeys(
        (Op.VWMUL, Op.VWMAC),
        _REGISTERS | {"rs2": "a", "kernel": "flags", "stride": "b", "channels": "c", "pixels": "d"},
    ),
}
FUNCTIONS = {Op.VFUNC: UNARY, Op.VVFUNC: BINARY}


def operands(instruction: tuple[int, ...]) -> dict[str, int | str]:
    """The operands of one `INSTRUCTION` record, by name."""
    fields = dict(zip(INSTRUCTION.names or (), instruction, strict=True))
    opcode = Op(fields["opcode"])
    values: dict[str, int | str] = {name: fields[field] for name, field in OPERANDS[opcode].items()}
    if values.get(DRIVEN_BITS) == 0:
        del values[DRIVEN_BITS]
    if opcode in FUNCTIONS:
        values["function"] = FUNCTIONS[opcode][fields["flags"]]
    return values


def disassemble(instruction: tuple[int, ...]) -> str:
    """One instruction as text, such as `vvadd  r1, r2, r3, len=64`."""
    values = operands(instruction)
    registers = [f"r{values.pop(name)}" for name in ("rd", "rs1", "rs2") if name in values]
    rest = [f"{name}={value}" for name, value in values.items() if value or name not in _OFFSET]
    return f"{Op(instruction[0]).name.lower():<6} {', '.join(registers + rest)}".rstrip()
