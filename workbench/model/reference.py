"""Inputs to try a model on, and the outputs that onnxruntime gives for them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from workbench.model.constants import values_of
from workbench.model.operators.table import FLOAT_TYPES, INTEGER_RANGES
from workbench.model.primitives import Elementwise, Graph, Lookup, Move, Tensor
from workbench.result import UnsupportedError

# For each 8-bit product: the positions of each operand and its zero point, and of the result's zero point.
_INTEGER_PRODUCTS: dict[str, tuple[list[tuple[int, int]], int | None]] = {
    "QLinearConv": ([(0, 2), (3, 5)], 7),
    "QLinearMatMul": ([(0, 2), (3, 5)], 7),
    "QGemm": ([(0, 2), (3, 5)], 8),
    "MatMulInteger": ([(0, 2), (1, 3)], None),
    "ConvInteger": ([(0, 2), (1, 3)], None),
    "MatMulIntegerToFloat": ([(0, 4), (1, 5)], None),
    "DynamicQuantizeMatMul": ([(1, 3)], None),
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
            if isinstance(step, Elementwise) and step.function in ("equal", "less"):
                continue
            if isinstance(step, Elementwise) and step.function in ("add", "mul") and step.inputs[1].is_constant:
                largest = max(int(values_of(step.inputs[1]).max()), 0)
                limit = limit - largest if step.function == "add" else limit // max(largest, 1)
            for tensor in step.inputs:
                tighten(tensor, limit)
    return limits


class Session:
    """Runs each node as written, since onnxruntime's fusions change how a quantised model rounds. Alters `proto`.

    `quick` allows those fusions, and every core.
    """

    def __init__(self, proto: onnx.ModelProto, element_types: Mapping[str, int], quick: bool = False) -> None:
        import onnxruntime

        _lower_opset(proto)
        _make_products_unsigned(proto.graph, element_types)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if not quick:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.intra_op_num_threads = 1
        self._names = [value.name for value in proto.graph.output]
        with _running():
            providers = ["CPUExecutionProvider"]
            self._session = onnxruntime.InferenceSession(proto.SerializeToString(), options, providers=providers)

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        with _running():
            return dict(zip(self._names, self._session.run(self._names, dict(inputs)), strict=True))


@contextlib.contextmanager
def _running() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors share no base class.
        raise UnsupportedError(f"onnxruntime cannot run this model on these inputs: {error}") from None


def _lower_opset(proto: onnx.ModelProto) -> None:
    """The onnx package writes its newest opset, which onnxruntime lags. Name the one before, if it means the same."""
    newest = onnx.defs.onnx_opset_version()
    operators = {node.op_type for node in proto.graph.node if not node.domain and onnx.defs.has(node.op_type)}
    if all(onnx.defs.get_schema(operator).since_version < newest for operator in operators):
        for entry in proto.opset_import:
            if not entry.domain and entry.version == newest:
                entry.version = newest - 1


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
    rewritten = onnx.GraphProto(node=nodes)
    graph.ClearField("node")
    graph.node.extend(rewritten.node)
