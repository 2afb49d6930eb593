"""The instruction set: pimsim-nn's, and some general extensions.

A core has 32 registers and 32 event counters, which start at 0, and it has no branches. `rd` names the register of an
instruction's target, and `rs1` and `rs2` those of its sources. Except in scalar instructions, they hold addresses. An
address in global memory is a pair of registers, with the high half first. Bits 0, 1 and 2 of `offset_select` add
`offset_value` to the address in `rd`, `rs1` and `rs2`. That offset and `len` count elements in vector instructions,
and bytes in all others.

In our own programs, constants start at address 0 of global memory. After them each sample has a *frame*, which holds
its inputs, outputs and spilled activations. A throughput program moves on by one frame in each round.
"""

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
    """Does nothing."""
    SLDI = 1
    """Sets `rd` to `imm`."""
    SLD = 2
    """Loads `rd` from global memory. The timing simulator moves no data, so it loads 0."""
    SADD = 3
    """Sets `rd` to `rs1` plus `rs2`."""
    SSUB = 4
    """Sets `rd` to `rs1` minus `rs2`."""
    SMUL = 5
    """Sets `rd` to `rs1` times `rs2`."""
    SADDI = 6
    """Sets `rd` to `rs1` plus `imm`."""
    SMULI = 7
    """Sets `rd` to `rs1` times `imm`."""
    SETBW = 8
    """Sets the bits of an input element, `ibiw`, and of an output element, `obiw`."""
    MVMUL = 9
    """Multiplies a vector by array group `group`, whose weights have `mbiw` bits, and applies ReLU if `relu`. Columns
    without weights give 0. `dbiw` is an extension: only so many leading bits of each input drive the rows, in whole
    passes."""
    VVADD = 10
    """Adds two vectors, at the input width."""
    VVSUB = 11
    """Subtracts the second vector from the first, at the input width."""
    VVMUL = 12
    """Multiplies two vectors element by element."""
    VVDMUL = 13
    """The dot product of two vectors. `rd` takes no offset."""
    VVMAX = 14
    """The larger of each two elements, at the input width."""
    VVSLL = 15
    """Shifts each element left, which on real numbers multiplies it by a power of 2."""
    VVSRA = 16
    """Shifts each element right, which on real numbers divides it by a power of 2."""
    VAVG = 17
    """The mean of elements at the stride in `rs2`. The offset always applies, and only to `rs1`."""
    VRELU = 18
    """ReLU, at the input width."""
    VTANH = 19
    """The hyperbolic tangent."""
    VSIGM = 20
    """The sigmoid."""
    VMV = 22
    """Gathers elements at the stride in `rs2`, which may be 0 or negative. It takes no offset."""
    VRSU = 23
    """Changes the width, clamping from above at the value in `rs2`. A bound of 2³¹ − 1 is none."""
    VRSL = 24
    """Changes the width, clamping from below at the value in `rs2`."""
    LD = 25
    """Copies `size` bytes from global memory."""
    ST = 26
    """Copies `size` bytes to global memory."""
    LLDI = 27
    """Fills `len` local bytes with `imm`."""
    LMV = 28
    """Copies `len` local bytes."""
    SEND = 29
    """Sends the `size` bytes at `rd` to `core`."""
    RECV = 30
    """Receives `size` bytes from `core`, at `rd`."""
    WAIT = 31
    """Waits until the counter `event_register` reaches `wait_value`, and then subtracts that."""
    SYNC = 32
    """Adds 1 to the counter `event_register` of `core`."""
    # Extensions, which pimsim-nn does not run.
    VFUNC = 64
    """Applies `function` to each element, at the cost of `vtanh`. `round` takes a half to the even number."""
    VVFUNC = 65
    """Applies `function` to each two elements, at the cost of `vvmul`, or with the steps of `vtanh` for `div`, `pow`
    and `fmod`. `mask` gives the first where the second is not 0, and else 0. `saturateN` rounds the first to the
    nearest of the integers of N bits that start at the second."""
    LDX = 66
    """Loads an entry of `size` bytes from a table of `entries`, which lies at the pair `rs1` plus `offset_value`. The
    index is the element at `rs2`, and a negative one counts from the end. It costs a local read and an `ld`."""
    WLD = 67
    """Writes the weights of `group`, of `mbiw` bits each, from global memory into its crossbars. Groups that shared
    those lose their weights. It waits for earlier multiplications on them, and later ones wait for it. It costs an `ld`
    without the local write, and then a time for each row and an energy for each cell."""
    # Those of the matrix unit. They come last.
    VMMUL = 68
    """On the matrix unit, multiplies each of `count` vectors of `depth` elements at `rs1` by its own matrix of
    `columns` columns. The matrices at `rs2` lie as [column, vector, row] or, with `by_rows`, as [row, vector, column].
    It reads them once, and the vectors once for every `matrix_unit_macs` columns."""
    VWMUL = 69
    """On the matrix unit, slides a window of `kernel` pixels along those at `rs1`, by `stride`, and gives `pixels`
    weighted sums for each of `channels`. The weights at `rs2` lie as [position, channel]. It reads them once, and each
    pixel under a window once for every `matrix_unit_macs` positions."""
    VWMAC = 70
    """As `vwmul`, but also reads the sums at `rd`, and adds to them."""


# A function's position is its code in stored programs, so these only ever grow at the end.
UNARY = ("exp", "log", "sqrt", "rsqrt", "erf", "gelu", "gelu_tanh", "softplus", "abs", "sign", "round", "floor",
         "sin", "cos")  # fmt: skip
SATURATIONS = {"saturate4": 4, "saturate8": 8, "saturate16": 16}
BINARY = ("min", "div", "pow", "fmod", "equal", "less", "mask", *SATURATIONS)

MAX_BITS = 64  # of an element or a weight
MAX_KERNEL = 255  # pixels in a window of `vwmul`
DRIVEN_BITS = "dbiw"  # 0, which is not written, means all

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
