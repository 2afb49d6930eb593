"""Inputs to try a model on, and the outputs that onnxruntime or ONNX's evaluator gives for them.

Both run the file's own nodes, and onnxruntime runs them with its graph optimisations off. It departs from the
specification for dilated `SAME` pooling, linear `Resize` by 1.1 and some nearest ties, which is why there are two.
"""

from __future__ import annotations

import contextlib
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from workbench.core.errors import UnsupportedError
from workbench.ir import Elementwise, Graph, Lookup, Move, Tensor
from workbench.ir.constants import values_of
from workbench.model.operators.table import FLOAT_TYPES, INTEGER_RANGES
from workbench.model.rebatching import Arrays, Rebatched
from workbench.model.reference.isolation import Isolated, IsolatedError
from workbench.model.source import default_opset, every_node, set_nodes

RUNTIME = "onnxruntime"
_ENGINES = {
    RUNTIME: "workbench.model.reference.runtime:Runtime",
    "onnx.reference": "workbench.model.reference.evaluator:Evaluator",
}
_OLDEST_OPSET = 21  # Every onnxruntime that we support runs it.

# For each 8-bit product: the positions of each operand and its zero point, and of the result's zero point.
_INTEGER_PRODUCTS: dict[str, tuple[list[tuple[int, int]], int | None]] = {
    "QLinearConv": ([(0, 2), (3, 5)], 7),
    "QLinearMatMul": ([(0, 2), (3, 5)], 7),
    "QGemm": ([(0, 2), (3, 5)], 8),
    "MatMulInteger": ([(0, 2), (1, 3)], None),
    "ConvInteger": ([(0, 2), (1, 3)], None),
    "MatMulIntegerToFloat": ([(0, 4), (1, 5)], None),
    "DynamicQuantizeMatMul": ([(1, 3)], None),
    "QAttention": ([(1, 7)], None),
    "DynamicQuantizeLSTM": ([(1, 9), (2, 11)], None),
}


def random_inputs(graph: Graph, element_types: Mapping[str, int], seed: int) -> dict[str, np.ndarray]:
    generator = np.random.default_rng(seed)
    limits = _index_limits(graph)
    arrays = {}
    for name, tensor in graph.inputs.items():
        element_type, shape = element_types[name], tensor.shape
        values: np.ndarray
        if "mask" in name.lower() and shape:
            # Like a padded sentence: the last quarter is hidden. In a padding mask, 1 is what hides.
            values = np.broadcast_to((np.arange(shape[-1]) < shape[-1] - shape[-1] // 4) ^ ("pad" in name), shape)
        elif tensor in limits:
            values = generator.integers(0, max(1, limits[tensor]), shape)
        elif element_type in FLOAT_TYPES:
            values = generator.standard_normal(shape)
        elif element_type in (TensorProto.INT8, TensorProto.UINT8):
            values = INTEGER_RANGES[element_type][0] + generator.integers(0, 256, shape)
        else:
            values = (
                generator.integers(0, 2, shape) if element_type == TensorProto.BOOL else generator.integers(1, 8, shape)
            )
        arrays[name] = np.array(values, onnx.helper.tensor_dtype_to_np_dtype(element_type))
    return arrays


def full_lengths(graph: Graph, arrays: Arrays) -> Arrays:
    """The inputs that tell `GroupQueryAttention` the lengths, for sequences that fill their cache."""
    makers, found = {name: layer for layer in graph.layers for name in layer.outputs}, {}
    for layer in graph.layers:
        if layer.operator == "com.microsoft.GroupQueryAttention":
            past = graph.values[layer.inputs[3]].shape[2] if layer.inputs[3] else 0
            length = past + graph.values[layer.inputs[0]].shape[1]
            for name, value in zip(layer.inputs[5:7], (length - 1, length), strict=False):
                while name in makers and makers[name].inputs:
                    name = makers[name].inputs[0]
                if name in arrays and "mask" in name.lower():
                    found[name] = np.ones_like(arrays[name])
                elif name in arrays and arrays[name].ndim < 2:
                    found[name] = np.full_like(arrays[name], value)
    return found


def _index_limits(graph: Graph) -> dict[Tensor, int]:
    """For each tensor that ends up indexing a table, how many entries it may choose from."""
    limits: dict[Tensor, int] = {}

    def tighten(tensor: Tensor, limit: int) -> None:
        limits[tensor] = min(limit, limits.get(tensor, limit))

    for step in reversed(graph.operations):
        if isinstance(step, Lookup):
            tighten(step.inputs[1], step.inputs[0].shape[0])
        elif isinstance(step, Move | Elementwise) and step.output in limits:
            limit = limits[step.output]
            if isinstance(step, Elementwise) and step.function in ("equal", "less", "floor", "round"):
                continue
            if isinstance(step, Elementwise) and step.function in ("add", "mul") and step.inputs[1].is_constant:
                largest = max(int(values_of(step.inputs[1]).max()), 0)
                limit = limit - largest if step.function == "add" else limit // max(largest, 1)
            for tensor in step.inputs:
                tighten(tensor, limit)
    return limits


class Reference:
    """Runs a graph in onnxruntime and in ONNX's reference evaluator, which know nothing of how we lower it.

    With `rebatched`, the graph has the old batch size, and runs as often as the new one needs.
    """

    def __init__(self, proto: onnx.ModelProto, element_types: Mapping[str, int], rebatched: Rebatched | None = None):
        self._proto, self._element_types, self._rebatched = proto, element_types, rebatched
        self.refusals: list[str] = []  # A sentence for each that could not run it.

    def outputs(self, samples: Sequence[Arrays]) -> Iterator[tuple[str, list[Arrays]]]:
        """The name and the outputs of each that can run the graph, in turn. UnsupportedError if neither can."""
        for engine, kind in _ENGINES.items():
            try:
                with running(engine), contextlib.closing(Isolated(kind, self._serialized(engine))) as session:
                    outputs = [self._run(session, inputs) for inputs in samples]
            except UnsupportedError as error:
                self.refusals.append(str(error))
            else:
                yield engine, outputs
        if len(self.refusals) == len(_ENGINES):
            raise UnsupportedError(" ".join(self.refusals))

    def _serialized(self, engine: str) -> bytes:
        return for_runtime(self._proto, self._element_types) if engine == RUNTIME else self._proto.SerializeToString()

    def _run(self, session: Isolated, inputs: Arrays) -> Arrays:
        if not self._rebatched:
            return session.call("run", inputs)
        return self._rebatched.join([session.call("run", batch) for batch in self._rebatched.split(inputs)])


@contextlib.contextmanager
def running(engine: str) -> Iterator[None]:
    try:
        yield
    except IsolatedError as error:
        raise UnsupportedError(f"{engine} cannot run this model: {_in_words(str(error))}.") from None


def _in_words(error: str) -> str:
    """An error without its codes, source files and C++ signatures."""
    error = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", error)
    parts = (part.strip(" .") for part in re.split(r"(?<=\.)\s+|\n|Status Message:", error))
    words = [part for part in parts if part and not re.search(r"\w::\w+[(<:]|\.(cc|cpp|h):\d|was false", part)]
    return textwrap.shorten(". ".join(words), 240, placeholder="..") or "it fails one of its own checks"


def for_runtime(proto: onnx.ModelProto, element_types: Mapping[str, int]) -> bytes:
    """The same graph, in a form that avoids onnxruntime's limits."""
    copy = onnx.ModelProto()
    copy.CopyFrom(proto)
    _lower_opset(copy)
    for attribute in (x for node in every_node(copy) if node.op_type == "MatMulNBits" for x in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 0  # Others let it round the activations, each processor in its own way.
    _make_products_unsigned(copy.graph, element_types)
    return copy.SerializeToString()


def _lower_opset(proto: onnx.ModelProto) -> None:
    """The onnx package writes its newest opset, which onnxruntime lags. Name the oldest that means the same."""
    opset = default_opset(proto.opset_import)
    if opset < onnx.defs.onnx_opset_version():
        return
    operators = {node.op_type for node in every_node(proto) if not node.domain and onnx.defs.has(node.op_type)}
    oldest = max([_OLDEST_OPSET, *(onnx.defs.get_schema(operator).since_version for operator in operators)])
    for entry in (entry for owner in (proto, *proto.functions) for entry in owner.opset_import):
        if not entry.domain and entry.version == opset:
            entry.version = oldest


def _make_products_unsigned(graph: onnx.GraphProto, element_types: Mapping[str, int]) -> None:
    """Moves signed operands and their zero points up by 128, which changes no difference between them.

    On x86 processors without VNNI, onnxruntime's signed products saturate at 16 bits, and its unsigned ones are exact.
    """
    if not any(node.op_type in _INTEGER_PRODUCTS for node in graph.node):
        return
    nodes: list[onnx.NodeProto] = []

    def add(operator: str, inputs: list[str], output: str = "", **attributes: Any) -> str:
        nodes.append(onnx.helper.make_node(operator, inputs, [output or f"unsigned/{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def shifted(name: str, offset: int, element_type: int, output: str = "") -> str:
        total = add("Constant", [], value=onnx.numpy_helper.from_array(np.array(offset, np.int32)))
        total = add("Add", [add("Cast", [name], to=TensorProto.INT32), total]) if name else total
        return add("Cast", [total], output, to=element_type)

    for node in graph.node:
        operands, result_zero = _INTEGER_PRODUCTS.get(node.op_type, ([], None))
        signed = [pair for pair in operands if element_types.get(node.input[pair[0]]) == TensorProto.INT8]
        positions = [position for pair in signed for position in pair]
        result = node.output[0]
        if result_zero and element_types.get(result) == TensorProto.INT8:
            positions.append(result_zero)
            node.output[0] = f"unsigned/{result}"
        for position in positions:
            node.input.extend([""] * (position + 1 - len(node.input)))
            node.input[position] = shifted(node.input[position], 128, TensorProto.UINT8)
        nodes.append(node)
        if node.output[0] != result:
            shifted(node.output[0], -128, TensorProto.INT8, result)
    set_nodes(graph, nodes)
