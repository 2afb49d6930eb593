"""Changes the batch size of a model whose file fixes it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx

from workbench.model.constants import values_of
from workbench.model.dimensions import RECURRENT, Shapes
from workbench.model.lowering import Lowering
from workbench.model.primitives import Reduce, Shape
from workbench.model.source import Source
from workbench.model.weights import StoredWeight
from workbench.result import InputError

# The input of each operator that spells out its result's shape.
_SHAPE_INPUTS = {"Reshape": 1, "Expand": 1, "Resize": 3}


@dataclass(frozen=True)
class _Place:
    """Where the batch is in a tensor: its axis, and the size of what is merged into that axis in front of it."""

    axis: int
    outer: int = 1


def rebatch(source: Source, shapes: Shapes, axes: Mapping[str, int], old: int, new: int) -> tuple[Source, Shapes]:
    """The source and its input shapes at batch `new`. `axes` gives each input's batch axis."""
    if not shapes or any(len(shape) < 2 or shape[axes[name]] != old for name, shape in shapes.items()):
        raise InputError("its inputs have no batch axis in common")
    rewriter = _Rewriter(source, shapes, axes, old, new)
    for node in source.proto.graph.node:
        rewriter.rewrite(node)
    return Source(rewriter.proto, rewriter.weights), rewriter.shapes


class _Rewriter:
    """Lowers the graph at both sizes, follows the batch through it, and changes the sizes written into its nodes.

    A node after which the batch is not in exactly one axis would mix samples, and is refused.
    """

    def __init__(self, source: Source, shapes: Shapes, axes: Mapping[str, int], old: int, new: int) -> None:
        self._old, self._new = old, new
        self._places = {name: _Place(axes[name]) for name in shapes}
        self.shapes = {name: self._scaled(shape, axes[name]) for name, shape in shapes.items()}
        self.proto, self.weights = onnx.ModelProto(), dict(source.weights)
        self.proto.CopyFrom(source.proto)
        self.proto.graph.ClearField("node")
        self._before, self._after = Lowering.start(source, shapes), Lowering.start(source, self.shapes)
        self._before.add_graph(source.proto.graph)
        self._before.check_supported()

    def rewrite(self, original: onnx.NodeProto) -> None:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        carrier = next((name for name in node.input if name in self._places), None)
        results = [name for name in node.output if name in self._before.tensors]
        if carrier and node.op_type in _SHAPE_INPUTS:
            self._rewrite_shape(node, carrier)
        elif carrier and node.op_type in ("Concat", *RECURRENT):
            self._repeat_constants(node, carrier)
        mark = len(self._after.emitter.operations)
        self._append(node, set(results))
        if not carrier:
            return
        place, tensor = self._places[carrier], self._after.tensors[carrier]
        mixes = any(
            isinstance(step, Reduce) and step.inputs[0] is tensor and place.axis in step.axes
            for step in self._after.emitter.operations[mark:]
        )
        for name in results:
            if self._before.tensors[name].is_constant or self._before.tensors[name] in self._before.emitter.sequences:
                continue
            if mixes or not (found := self._follow(node, carrier, name)):
                raise InputError(f"node {self._after.emitter.layer} ({node.op_type}) does not keep the samples apart")
            self._places[name] = found

    def _append(self, node: onnx.NodeProto, wanted: set[str] | None = None) -> None:
        self.proto.graph.node.append(node)
        self._after.add_node(node, wanted)
        if self._after.refusals:
            raise InputError(f"it would need {self._after.refusals[0]}")

    def _scaled(self, shape: Shape, axis: int) -> Shape:
        return (*shape[:axis], shape[axis] // self._old * self._new, *shape[axis + 1 :])

    def _store(self, name: str, shape: Shape) -> str:
        self.weights[name] = StoredWeight.of(np.array(shape, np.int64))
        self._after.add_weight(name, self.weights[name])
        return name

    def _samples_apart(self, name: str) -> int:
        """How many blocks of the flattened tensor each hold one whole batch."""
        return math.prod(self._before.tensors[name].shape[: self._places[name].axis]) * self._places[name].outer

    def _rewrite_shape(self, node: onnx.NodeProto, carrier: str) -> None:
        index = _SHAPE_INPUTS[node.op_type]
        if not any(node.input[index:]):
            return
        written = [values_of(lowering.tensors[node.input[index]]) for lowering in (self._before, self._after)]
        if not np.array_equal(written[0], written[1]):
            return  # The graph works the shape out from its input's.
        shape, target = (self._before.tensors[name].shape for name in (carrier, node.output[0]))
        axis = self._places[carrier].axis + len(target) - len(shape)
        if node.op_type == "Reshape":
            blocks, fronts = self._samples_apart(carrier), [math.prod(target[:i]) for i in range(len(target) + 1)]
            fits = [i for i in range(len(target)) if blocks % fronts[i] == 0 == fronts[i + 1] % (blocks * self._old)]
            if not fits:
                return
            # A batch of 1 fits in several places. Prefer an axis of its own, then the rows of a matrix.
            own = [i for i in fits if target[i] == self._old]
            axis = own[0] if own else fits[0] if fits[-1] == len(target) - 1 else fits[-1]
        node.input[index] = self._store(f"{node.output[0]}/shape", self._scaled(target, axis))

    def _repeat_constants(self, node: onnx.NodeProto, carrier: str) -> None:
        """Gives each sample its own copy of a class token or an initial state."""
        axis = self._places[carrier].axis
        for index in range(len(node.input)) if node.op_type == "Concat" else range(5, min(7, len(node.input))):
            tensor = self._after.tensors.get(node.input[index])
            if tensor and tensor.is_constant and tensor.shape[axis] == self._old:
                name = f"{node.output[0]}/batch{index}"
                first = self._store(f"{name}/samples", (0,) * self._new)
                if self._old > 1 and np.ptp(values_of(tensor), axis).any():
                    raise InputError(f"{node.input[index]!r} differs from sample to sample")
                self._append(onnx.helper.make_node("Gather", [node.input[index], first], [name], name, axis=axis))
                node.input[index] = name

    def _follow(self, node: onnx.NodeProto, carrier: str, name: str) -> _Place | None:
        """The batch's place in one of the node's results."""
        before, after = self._before.tensors[name].shape, self._after.tensors[name].shape
        changed = [axis for axis, sizes in enumerate(zip(before, after, strict=False)) if sizes[0] != sizes[1]]
        if len(changed) != 1 or after != self._scaled(before, changed[0]):
            return None
        axis, place = changed[0], self._places[carrier]
        if node.op_type in ("Reshape", "Flatten", "Squeeze", "Unsqueeze"):
            outer, remainder = divmod(self._samples_apart(carrier), math.prod(before[:axis]))
            return None if remainder or before[axis] % (outer * self._old) else _Place(axis, outer)
        return _Place(axis, place.outer) if before[axis] == self._before.tensors[carrier].shape[place.axis] else None
