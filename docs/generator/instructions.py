"""The instruction set of a crossbar core, with its operands and encoding."""

import ast
import inspect
from collections.abc import Iterable

from docs.generator._docstrings import read
from docs.generator._markdown import table
from workbench.crossbar import isa
from workbench.crossbar.isa import FUNCTIONS, INSTRUCTION, OPERANDS, Op

_INTRODUCTION = """\
# Instructions

A [program](../programs.md) has a list of instructions for each core of a crossbar chip. The
[simulator's rules](../methods/simulator.md) say how they are timed, and the [worked example](stages.md#emit) shows a
listing."""
_ENCODING = """\
## Encoding

In a [`.pim` file](file-formats.md#programs), an instruction is a record of {size} bytes. The tables below give each
operand's field in brackets, unless that has the operand's own name."""
_EXTENSIONS = """\
## Extensions

The base set has no exponential, division or table lookup, and no way to rewrite weights or to use a matrix unit. These
instructions add them. A program that uses any does not run on pimsim-nn, and `program.extensions` lists them."""


def _descriptions() -> dict[str, str]:
    """Python does not keep the docstring of a member."""
    nodes = list(ast.walk(ast.parse(inspect.getsource(Op))))
    names = [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    docstrings = [ast.literal_eval(node.value) for node in nodes if isinstance(node, ast.Expr)]
    return {name: " ".join(text.split()) for name, text in zip(names, docstrings, strict=True)}


def _table(opcodes: Iterable[Op]) -> str:
    descriptions, rows = _descriptions(), []
    for op in opcodes:
        operands = (f"`{name}`" + f" ({field})" * (field != name) for name, field in OPERANDS[op].items())
        rows.append([op.value, f"`{op.name.lower()}`", ", ".join(operands), descriptions[op.name]])
    return table(["Code", "Name", "Operands", "Does"], rows)


def page() -> str:
    fields = [[name, offset, kind.name] for name, (kind, offset, *_) in (INSTRUCTION.fields or {}).items()]
    functions = (
        f"The `function` of `{op.name.lower()}` is one of these, stored as its position from 0: "
        + ", ".join(f"`{name}`" for name in names)
        + "."
        for op, names in FUNCTIONS.items()
    )
    return "\n\n".join(
        [
            _INTRODUCTION,
            *read(isa).paragraphs[1:],
            _ENCODING.format(size=INSTRUCTION.itemsize),
            table(["Field", "At byte", "Type"], fields),
            "## The base set",
            "These are pimsim-nn's instructions.",
            _table(op for op in Op if op < Op.VFUNC),
            _EXTENSIONS,
            _table(op for op in Op if op >= Op.VFUNC),
            *functions,
        ]
    )
