"""Changes the batch size of a model whose file fixes it."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import onnx

from workbench.core.collector import paused_collector
from workbench.core.errors import InputError, UnsupportedError
from workbench.ir import Reduce, Shape
from workbench.ir.batch import after_reshape
from workbench.ir.constants import check_known, values_of
from workbench.ir.operations import Norm, Softmax
from workbench.ir.types import Batch
from workbench.model.dimensions import RECURRENT, Dimensions, Shapes, names_the_batch
from workbench.model.lowering import Lowering
from workbench.model.operators import OPERATORS
from workbench.model.operators.table import FLOAT_TYPES, operator_name
from workbench.model.source import Source, attribute_of
from workbench.model.weights import StoredWeight

Arrays = dict[str, np.ndarray]

# The input of each operator that spells out its result's shape.
_SHAPE_INPUTS = {"Reshape": 1, "Expand": 1, "Resize": 3}
_TRIAL_SIZE = 32  # Most networks take it as a length, or as the side of an image.


@dataclass(frozen=True)
class Rebatched:
    """A source at batch `new`, and the way between its values and those of the file, at batch `old`."""

    source: Source
    shapes: Shapes
    old: int
    new: int
    places: Mapping[str, Batch]

    def split(self, inputs: Arrays) -> list[Arrays]:
        """As batches of the old size. The last is filled up from the first."""
        batches = np.resize(np.arange(self.new), (math.ceil(self.new / self.old), self.old))
        axes = {name: self.places[name].axis for name in inputs if name in self.places}
        return [inputs | {name: inputs[name].take(chosen, axis) for name, axis in axes.items()} for chosen in batches]

    def join(self, batches: Sequence[Arrays]) -> Arrays:
        """The outputs of the batches that `split` made, as one."""
        joined = {}
        for name, first in batches[0].items():
            axis, outer = self.places[name].axis, self.places[name].outer
            blocks = math.prod(first.shape[:axis]) * outer
            samples = np.concatenate([batch[name].reshape(blocks, self.old, -1) for batch in batches], 1)
            joined[name] = samples[:, : self.new].reshape(*first.shape[:axis], -1, *first.shape[axis + 1 :])
        return joined


@paused_collector()
def rebatch(source: Source, shapes: Shapes, axes: Mapping[str, int], old: int, new: int) -> Rebatched:
    """`axes` gives the batch axis of each input that has one."""
    if not axes or any(len(shapes[name]) < 2 or shapes[name][axis] != old for name, axis in axes.items()):
        raise InputError("its inputs have no batch axis in common")
    return _rebatched(source, shapes, axes, old, new)


def _lowered(source: Source, shapes: Shapes) -> Lowering:
    lowering = Lowering.start(source, shapes)
    lowering.add_graph(source.proto.graph)
    return lowering


def _rebatched(source: Source, shapes: Shapes, axes: Mapping[str, int], old: int, new: int) -> Rebatched:
    before = _lowered(source, shapes)
    if before.refusals:
        return Rebatched(source, shapes, old, new, {})  # The model meets the same nodes, and reports them.
    rewriter = _Rewriter(source, before, axes, old, new)
    try:
        for node in source.proto.graph.node:
            rewriter.rewrite(node)
    except UnsupportedError as error:
        raise InputError(f"it would need {error}") from None
    rewritten = Source(rewriter.proto, rewriter.weights, fixed_inputs=source.fixed_inputs, batch_axis=source.batch_axis)
    return Rebatched(rewritten, rewriter.shapes, old, new, rewriter._places)


def with_batch_found(source: Source) -> Source:
    """With what only the graph can tell of where its batch is."""
    source = _with_batch_axis(source)
    for name in Dimensions(source).possible_batches():
        if _counts_samples(source, name):
            source = replace(source, batch_aliases=source.batch_aliases | {name})
    return source


@paused_collector()
def _counts_samples(source: Source, name: str) -> bool:
    """Whether the graph keeps its entries apart, and needs as many as of any batch that it has under another name."""
    dimensions = Dimensions(source)
    names, sizes = {name, *dimensions.batch_names}, dict.fromkeys(dimensions.names, _TRIAL_SIZE)
    axes = {key: axis for key, shape in dimensions.declared.items() for axis, x in enumerate(shape) if x in names}
    try:
        _rebatched(source, dimensions.shapes(sizes | {name: 2}, 2), axes, 2, 4)
    except InputError:
        return False
    if dimensions.batch_names:
        with suppress(InputError):
            _lowered(source, dimensions.shapes(sizes | {name: 3}, 2))
            return False
    return True


def _with_batch_axis(source: Source) -> Source:
    """PyTorch's recurrent and attention layers take (steps, batch, ...) by default. Only the graph can tell: it mixes
    along the first axis, and not along the second.
    """
    dimensions, inputs = Dimensions(source), source.proto.graph.input
    if any(dimensions.batch_axes.values()) or any(names_the_batch(x.type.tensor_type.shape.dim) for x in inputs):
        return source
    operators = {node.op_type for node in source.proto.graph.node}
    if not ({"Softmax", "MatMul"} <= operators or operators & {"Attention", *RECURRENT}):
        return source
    declared = dimensions.declared
    # Features have an axis of their own, and tokens do not.
    ranks = [len(declared[x.name]) - (x.type.tensor_type.elem_type in FLOAT_TYPES) for x in inputs]
    if set(ranks[:1] if dimensions.names else ranks) != {2}:
        return source
    first, second = declared[inputs[0].name][:2]
    if not (isinstance(second, str) and first != 1 if dimensions.names else dimensions.fixed_batch != 1):
        return source
    sizes = {name: 2 if name == first else 3 for name in dimensions.names}  # Any that tell the two axes apart.
    shapes = {name: tuple(sizes[x] if isinstance(x, str) else x for x in shape) for name, shape in declared.items()}
    for axis, label in enumerate((first, second)):
        size, axes = shapes[inputs[0].name][axis], dict.fromkeys(shapes, axis)
        if isinstance(label, str):
            axes = {name: shape.index(label) for name, shape in declared.items() if label in shape}
        with suppress(InputError):
            if size:
                rebatch(source, shapes, axes, size, 2 * size)
            return replace(source, batch_axis=axis)
    return source


def _aligned_inputs(node: onnx.NodeProto, trailing_axes: int) -> list[tuple[int, bool]]:
    """The inputs that may have to follow the batch, and whether they broadcast."""
    every, operator = range(len(node.input)), OPERATORS.get(operator_name(node))
    if (operator and operator.broadcasts) or (node.op_type == "MatMul" and trailing_axes > 2):
        return [(index, True) for index in every]
    if node.op_type in RECURRENT:
        return [(index, False) for index in every[5:7]]
    is_aligned = node.op_type in ("Concat", "GatherElements") or attribute_of(node, "batch_dims")
    return [(index, False) for index in every] if is_aligned else []


class _Rewriter:
    """Lowers the graph at both sizes, follows the batch through it, and changes the sizes written into its nodes.

    A node after which the batch is not in exactly one axis would mix samples, and is refused.
    """

    def __init__(self, source: Source, before: Lowering, axes: Mapping[str, int], old: int, new: int) -> None:
        shapes = {name: tensor.shape for name, tensor in before.inputs.items()}
        self._old, self._new = old, new
        self._places = {name: Batch(axis, old) for name, axis in axes.items()}
        self.shapes = shapes | {name: self._scaled(shapes[name], axis) for name, axis in axes.items()}
        self.proto, self.weights = onnx.ModelProto(), dict(source.weights)
        self.proto.CopyFrom(source.proto)
        self.proto.graph.ClearField("node")
        self._before, self._after = before, Lowering.start(source, self.shapes)

    def rewrite(self, original: onnx.NodeProto) -> None:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        carrier = next((name for name in node.input if name in self._places), None)
        results = [name for name in node.output if name in self._before.tensors]
        if carrier and node.op_type in _SHAPE_INPUTS:
            self._rewrite_shape(node, carrier)
        elif carrier:
            if node.op_type == "GatherND":
                self._gather_within_samples(node)
            self._repeat_constants(node, carrier)
        mark = len(self._after.emitter.operations)
        self._append(node, set(results))
        if not carrier:
            return
        place, tensor = self._places[carrier], self._after.tensors[carrier]
        mixes = self._reads_across_samples(node) or any(
            isinstance(step, Reduce | Softmax | Norm) and step.inputs[0] is tensor and place.axis in step.axes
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

    def _store(self, name: str, numbers: Shape | np.ndarray) -> str:
        self.weights[name] = StoredWeight.of(np.array(numbers, np.int64))
        self._after.add_weight(name, self.weights[name])
        return name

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
            if not (place := after_reshape(self._places[carrier], shape, target)):
                return
            axis = place.axis
        node.input[index] = self._store(f"{node.output[0]}/shape", self._scaled(target, axis))

    def _gather_within_samples(self, node: onnx.NodeProto) -> None:
        """PyTorch writes `x[arange(batch), i]` with each sample's number among the indices. That becomes implicit."""
        x, indices = (self._before.tensors[name] for name in node.input)
        if (
            self._places.get(node.input[0]) != Batch(0, self._old)
            or attribute_of(node, "batch_dims")
            or self._before.opset < 12
        ):
            return
        if len(indices.shape) < 2 or indices.shape[-1] < 2 or not x.shape[0] == indices.shape[0] == self._old:
            return
        if self._old > 1 and not (indices.is_constant and (values_of(indices).T[0] == np.arange(self._old)).all()):
            return
        name = f"{node.output[0]}/indices"
        limits = {"start": 1, "end": indices.shape[-1], "axis": -1}
        inputs = [node.input[1], *(self._store(f"{name}/{key}", (value,)) for key, value in limits.items())]
        self._append(onnx.helper.make_node("Slice", inputs, [name], name))
        node.input[1] = name
        node.ClearField("attribute")
        node.attribute.append(onnx.helper.make_attribute("batch_dims", 1))

    def _reads_across_samples(self, node: onnx.NodeProto) -> bool:
        if not (place := self._places.get(node.input[0])):
            return False
        if node.op_type.startswith("Gather") and self._follows_batch(node.input[1]):
            return False
        if node.op_type == "GatherND":
            first = attribute_of(node, "batch_dims", 0)
            return first <= place.axis < first + self._after.tensors[node.input[1]].shape[-1]
        if node.op_type in ("Gather", "GatherElements"):
            return place.axis == attribute_of(node, "axis", 0) % len(self._after.tensors[node.input[0]].shape)
        return node.op_type in RECURRENT and place.axis == attribute_of(node, "layout", 0)

    def _follows_batch(self, name: str) -> bool:
        """Whether the graph itself works a constant out for each batch size, from the shape of its input."""
        before, after = self._before.tensors.get(name), self._after.tensors[name]
        return bool(before and before.is_constant and before.shape != after.shape)

    def _repeat_constants(self, node: onnx.NodeProto, carrier: str) -> None:
        """Gives each sample its own copy of a class token, an initial state, indices, or a mask for each window."""
        place, shape = self._places[carrier], self._before.tensors[carrier].shape
        length = shape[place.axis]
        for index, from_end in _aligned_inputs(node, len(shape) - place.axis):
            tensor = self._after.tensors.get(node.input[index])
            if not tensor or not tensor.is_constant or (from_end and length == 1):  # One broadcasts.
                continue
            axis = place.axis + (len(tensor.shape) - len(shape) if from_end else 0)
            if not 0 <= axis < len(tensor.shape) or tensor.shape[axis] != length:
                continue
            check_known(length // self._old * self._new, "positions along an axis")
            firsts = np.arange(length).reshape(place.outer, self._old, -1)[:, :1]
            if self._old > 1:
                values = values_of(tensor)
                if not np.array_equal(values, values.take(firsts.repeat(self._old, 1).ravel(), axis)):
                    raise InputError(f"{node.input[index]!r} differs from sample to sample")
            name = f"{node.output[0]}/batch{index}"
            copies = self._store(f"{name}/samples", firsts.repeat(self._new, 1).ravel())
            self._append(onnx.helper.make_node("Gather", [node.input[index], copies], [name], name, axis=axis))
            node.input[index] = name

    def _follow(self, node: onnx.NodeProto, carrier: str, name: str) -> Batch | None:
        """The batch's place in one of the node's results."""
        before, after = self._before.tensors[name].shape, self._after.tensors[name].shape
        changed = [axis for axis, sizes in enumerate(zip(before, after, strict=False)) if sizes[0] != sizes[1]]
        if len(changed) != 1 or after != self._scaled(before, changed[0]):
            return None
        axis, place = changed[0], self._places[carrier]
        if node.op_type in ("Reshape", "Flatten", "Squeeze", "Unsqueeze"):
            # How many blocks of the flattened tensor each hold one whole batch.
            blocks = math.prod(self._before.tensors[carrier].shape[: place.axis]) * place.outer
            outer, remainder = divmod(blocks, math.prod(before[:axis]))
            return None if remainder or before[axis] % (outer * self._old) else Batch(axis, self._old, outer)
        return place._replace(axis=axis) if before[axis] == self._before.tensors[carrier].shape[place.axis] else None
