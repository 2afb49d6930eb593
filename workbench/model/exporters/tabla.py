"""Writes a small model as the scalar dataflow graph that the TABLA accelerator's compiler reads.

The graph is a JSON file. It holds arithmetic, reductions and matrix products, with sums as binary trees. Convolution,
pooling and table lookups are refused. An input from which a `Sub` makes an output is `state`. Such a model holds its
own update rule, and is written as it is in either mode.

Leaves are named like `x(3,)`, and a value that is written carries its output's name in `dfg_node_name`. A stored number
is in its leaf's `value`, which is a field of ours, and also in `computed` if it is whole.
"""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from workbench.core.errors import InputError, UnsupportedError
from workbench.ir import Conv, Elementwise, MatMul, Move, Operation, Reduce, Repeat, Tensor, counts
from workbench.ir.constants import values_of
from workbench.ir.passes.pipeline import to_primitives
from workbench.model import parameters
from workbench.model.lowering import Lowering
from workbench.model.model import Model, TrainingGraph
from workbench.model.operators.table import Node
from workbench.model.training.step import UPDATED
from workbench.storage.files import save_as

# Limit: Scalar nodes in a TABLA export. Refused: Use a smaller model or batch, or export ONNX.
MAX_NODES = 250_000

_SOURCE, _SINK = 0, 1
_SYMBOLS = {"add": "+", "sum": "+", "mean": "+", "sub": "-", "mul": "*", "div": "/", "less": "<", "greater": ">"}


def write_tabla(model: Model, path: Path) -> list[str]:
    nodes = dataflow(model)
    save_as(path, ("[\n" + ",\n".join(map(json.dumps, nodes)) + "\n]\n").encode())
    return []


def updated_inputs(model: Model) -> dict[str, str]:
    """For each output that is the next value of something in the model, the name of that."""
    graph, tensors = model._source.proto.graph, model._lowering.tensors
    outputs = {value.name for value in graph.output}
    if isinstance(model, TrainingGraph):
        return {name: name.removeprefix(UPDATED) for name in outputs if name.startswith(UPDATED)}
    given = {*model._input_shapes, *model._source.weights}
    steps = [node for node in graph.node if node.op_type == "Sub" and node.output[0] in outputs]
    pairs = [(node.output[0], node.input[0]) for node in steps if node.input[0] in given]
    return {new: old for new, old in pairs if tensors[new].shape == tensors[old].shape}


def dataflow(model: Model) -> list[dict[str, Any]]:
    """The nodes, each after its parents but for the sink."""
    model.primitives()
    source, updates = model._source, updated_inputs(model)
    stored = {*updates.values(), *parameters.learnt_weights(source, model._lowering), *_operands(model)}
    _check_size(model, sum(map(_node_count, model.primitives().operations)))  # Before any layer is unrolled.
    lowering = _Literal.start(source, model._input_shapes)
    variables = {name: Tensor(name, weight.shape) for name, weight in source.weights.items() if name in stored}
    lowering.tensors |= variables
    lowering.emitter.unrolls = True
    lowering.add_graph(source.proto.graph)
    graph = to_primitives(lowering.spelt(value.name for value in source.proto.graph.output))
    operations, outputs = graph.operations, graph.outputs
    leaves = {**lowering.inputs, **variables}
    _check_size(model, sum(tensor.size for tensor in leaves.values()) + sum(map(_node_count, operations)))
    flow = _ScalarGraph()
    for name, tensor in leaves.items():
        kind = "state" if name in updates.values() else "param" if name in variables else "input"
        flow.add_leaves(tensor, kind, source.weights[name].load() if name in variables and model.has_weights else None)
    for operation in operations:
        flow.add_operation(operation)
    for name, tensor in outputs.items():
        flow.add_output(name, tensor, "state" if name in updates else "output")
    return flow.nodes


def _check_size(model: Model, count: int) -> None:
    if count > MAX_NODES:
        raise InputError(
            f"{model.name} would take {count:,} scalar nodes or more, and the tabla format takes {MAX_NODES:,}. "
            "Use a smaller model or batch, or the format onnx."
        )


def _operands(model: Model) -> set[str]:
    """The stored numbers that plain arithmetic reads. They stay settable, so even a rate of 1 is multiplied by."""
    layers = [layer for layer in model._lowering.layers if layer.operator in ("Add", "Sub", "Mul", "Greater", "Less")]
    names = {name for layer in layers for name in layer.inputs if model._lowering.is_float(name)}
    return {name for name in names if not name.startswith("constant/")}


class _Literal(Lowering):
    """Keeps two operators that TABLA has and the primitives do without."""

    def _apply_rule(self, node: Node, operator: str) -> list[Tensor]:
        (y, *others), is_test = super()._apply_rule(node, operator), node.input_types[:1] == [onnx.TensorProto.BOOL]
        if not y.is_constant and (operator == "Greater" or operator == "Cast" and is_test):
            y = self.emitter.emit(Elementwise, node.all_inputs(), y.shape, operator.lower())
        return [y, *others]


def _node_count(step: Operation | Repeat) -> int:
    if isinstance(step, Repeat):
        return sum(map(_node_count, step.body))
    if isinstance(step, MatMul | Conv):
        return 2 * counts.macs(step)
    return 0 if isinstance(step, Move) else max(step.output.size, step.inputs[0].size)


class _ScalarGraph:
    """Runs primitives on arrays of node ids. A move's zero is then the source's id, and is replaced when read."""

    def __init__(self) -> None:
        self.nodes: list[dict[str, Any]] = []
        self._ids: dict[Tensor, np.ndarray] = {}
        self._constants: dict[float, int] = {}
        self._layer = ""
        self._add("source", [], name="source")
        self._add("sink", [], name="sink")

    def add_leaves(self, tensor: Tensor, kind: str, values: np.ndarray | None) -> None:
        ids = self._ids[tensor] = np.zeros(tensor.shape, np.int64)
        for index in np.ndindex(tensor.shape):
            name = f"{tensor.name}{index or ''}"
            ids[index] = self._leaf(name, kind, None if values is None else float(values[index]))

    def add_operation(self, step: Operation | Repeat) -> None:
        if not isinstance(step, Move | Elementwise | Reduce | MatMul):
            raise UnsupportedError(f"The tabla format has no {type(step).__name__}, which layer {step.layer} needs.")
        self._layer, inputs = step.layer, [self._read(tensor) for tensor in step.inputs]
        if isinstance(step, Move):
            ids = step.apply(inputs)
        elif isinstance(step, Elementwise):
            ids = self._map(step.function, *inputs)
        elif isinstance(step, MatMul):
            ids = self._tree("add", self._map("mul", inputs[0][..., None], inputs[1][..., None, :, :]), [-2])
            ids = self._map("add", ids, inputs[2]) if inputs[2:] else ids
        else:
            ids = self._tree(step.function, inputs[0], step.axes)
            if step.function == "mean":
                ids = self._map("mul", ids, np.array(self._constant(ids.size / inputs[0].size)))
        self._ids[step.output] = np.reshape(ids, step.output.shape)

    def add_output(self, name: str, tensor: Tensor, kind: str) -> None:
        for index, number in np.ndenumerate(self._read(tensor)):
            if number == _SOURCE or self.nodes[number]["dataType"]:  # A leaf, or written already.
                number = self._operation("add", number, _SOURCE)
            node = self.nodes[number]
            node["dataType"], node["dfg_node_name"] = kind, f"{name}{index or ''}"
            node["children"].append(_SINK)
            self.nodes[_SINK]["parents"].append(int(number))

    def _add(self, operation: str, parents: list[int], kind: str | None = None, name: str = "") -> int:
        number = len(self.nodes)
        for parent in dict.fromkeys(parents):
            self.nodes[parent]["children"].append(number)
        details = {"dataType": kind, "dfg_node_name": name or f"{self._layer}/{number}"}
        self.nodes.append({"id": number, "operation": operation, "parents": parents, "children": [], **details})
        return number

    def _leaf(self, name: str, kind: str, value: float | None) -> int:
        number = self._add(name, [_SOURCE], kind, name)
        if value is not None and np.isfinite(value):
            self.nodes[number] |= {"value": value} | ({"computed": int(value)} if value.is_integer() else {})
        return number

    def _constant(self, value: float) -> int:
        if value not in self._constants:
            self._constants[value] = self._leaf(repr(float(value)).removesuffix(".0"), "constant", float(value))
        return self._constants[value]

    def _read(self, tensor: Tensor) -> np.ndarray:
        if tensor.is_constant:
            return np.vectorize(self._constant, [np.int64])(values_of(tensor))
        return self._ids[tensor]

    def _operation(self, function: str, *parents: int) -> int:
        return self._add(_SYMBOLS.get(function, function), [int(parent) or self._constant(0.0) for parent in parents])

    def _map(self, function: str, *operands: np.ndarray) -> np.ndarray:
        return np.vectorize(partial(self._operation, function), [np.int64])(*operands)

    def _tree(self, function: str, ids: np.ndarray, axes: Sequence[int]) -> np.ndarray:
        """Combines neighbours, level by level."""
        ids = np.moveaxis(ids, axes, range(len(axes)))
        ids = ids.reshape(-1, *ids.shape[len(axes) :])
        while len(ids) > 1:
            even = len(ids) // 2 * 2
            ids = np.concatenate([self._map(function, ids[0:even:2], ids[1:even:2]), ids[even:]])
        return np.asarray(ids[0])
