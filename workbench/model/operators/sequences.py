"""Sequences of tensors, which loops fill and read. Each is known as a list of its parts."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from onnx import TensorProto

from workbench.core.errors import InputError, UnsupportedError
from workbench.ir import Tensor
from workbench.ir.emitter import Emitter, positive_axis
from workbench.ir.sizes import NoFormulaError, ceil_divide, varies
from workbench.model.operators.movement import gather
from workbench.model.operators.table import Node, family
from workbench.model.source import MAX_NODES

operator = family("Sequences")

_MAX_LISTED_PARTS = 256


class Stacked(Sequence[Tensor]):
    """Parts of one shape, along the first axis of `whole`. Each is cut out only if something asks for it."""

    def __init__(self, e: Emitter, whole: Tensor) -> None:
        self._e, self.whole = e, whole

    def __len__(self) -> int:
        if varies(self.whole.shape[0]):
            raise NoFormulaError()
        return self.whole.shape[0]

    def __getitem__(self, index: Any) -> Any:
        return self._e.take(self.whole, 0, np.array(range(len(self))[index] if index >= 0 else index))


def stack(e: Emitter, parts: Sequence[Tensor]) -> Tensor:
    """Along a new first axis."""
    return parts.whole if isinstance(parts, Stacked) else e.concat([e.reshape(x, (1, *x.shape)) for x in parts], 0)


def new_sequence(e: Emitter, parts: Sequence[Tensor]) -> Tensor:
    e.sequences[sequence := e.tensor(())] = parts
    return sequence


def _parts(e: Emitter, sequence: Tensor | None) -> Sequence[Tensor]:
    if sequence is None or sequence not in e.sequences:
        raise InputError("its input is not a sequence")
    return e.sequences[sequence]


@operator("SequenceEmpty")
def _empty(e: Emitter, node: Node) -> Tensor:
    node.output_types = [node.attribute("dtype", TensorProto.FLOAT)]
    return new_sequence(e, [])


@operator("SequenceConstruct")
def _construct(e: Emitter, node: Node) -> Tensor:
    return new_sequence(e, node.all_inputs())


@operator("SequenceInsert", note="A constant position.")
def _insert(e: Emitter, node: Node) -> Tensor:
    parts = list(_parts(e, node[0]))
    if abs(position := node.integers("position", 2, [len(parts)])[0]) > len(parts):
        raise InputError(f"position {position} is outside a sequence of {len(parts)}")
    parts.insert(position, node[1])
    return new_sequence(e, parts)


@operator("SequenceLength")
def _length(e: Emitter, node: Node) -> Tensor:
    parts, node.output_types = _parts(e, node.setting(0)), [TensorProto.INT64]
    length = parts.whole.shape[0] if isinstance(parts, Stacked) else len(parts)
    return e.constant(np.array(length, object if varies(length) else np.int64))


@operator("SplitToSequence")
def _split(e: Emitter, node: Node) -> Tensor:
    x, sizes, keep = node[0], node.integers("split", 1), node.attribute("keepdims", 1)
    axis = positive_axis(node.attribute("axis", 0), x)
    length = x.shape[axis]
    if sizes and getattr(node.setting(1), "shape", ()):
        edges = list(accumulate(sizes, initial=0))
    else:
        step = sizes[0] if sizes else 1
        if step == 1 and (varies(length) or length > _MAX_LISTED_PARTS):
            whole = e.transpose(x, [axis, *(other for other in range(len(x.shape)) if other != axis)])
            shape = (length, *x.shape[:axis], *(1,) * bool(sizes or keep), *x.shape[axis + 1 :])
            return new_sequence(e, Stacked(e, e.reshape(whole, shape)))
        if (count := ceil_divide(length, step)) > MAX_NODES:
            raise UnsupportedError(f"more than {MAX_NODES:,} parts")
        edges = [*(index * step for index in range(count)), length]
    parts = [e.slice(x, axis, start, stop) for start, stop in pairwise(edges)]
    return new_sequence(e, parts if sizes or keep else [e.take(part, axis, np.array(0)) for part in parts])


@operator("SequenceAt", note="A constant position, or parts of one shape.")
def _at(e: Emitter, node: Node) -> Tensor:
    parts, position = _parts(e, node[0]), node.setting(1)
    if position and not position.is_constant and (isinstance(parts, Stacked) or len({x.shape for x in parts}) == 1):
        return gather(e, stack(e, parts), e.reshape(node[1], ()), 0)
    return parts[node.integers("position", 1)[0]]


@operator("ConcatFromSequence")
def _concat(e: Emitter, node: Node) -> Tensor:
    parts, axis, is_new = _parts(e, node[0]), node.required("axis"), node.attribute("new_axis", 0)
    if isinstance(parts, Stacked):
        rank = len(parts.whole.shape)
        axis = range(rank if is_new else rank - 1)[axis]
        y = e.transpose(parts.whole, [*range(1, axis + 1), 0, *range(axis + 1, rank)])
        return y if is_new else e.reshape(y, (*y.shape[:axis], y.shape[axis] * y.shape[axis + 1], *y.shape[axis + 2 :]))
    if not parts:
        raise InputError("its sequence is empty")
    if is_new:
        axis %= len(parts[0].shape) + 1
        parts = [e.reshape(part, (*part.shape[:axis], 1, *part.shape[axis:])) for part in parts]
    return e.concat(parts, axis)
