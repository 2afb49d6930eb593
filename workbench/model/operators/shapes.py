"""Operators that make constants: literals, and the arithmetic on shapes that exporters leave in a graph."""

import math
from fractions import Fraction

import numpy as np
import onnx
from onnx import TensorProto

from workbench.core.errors import InputError
from workbench.ir import Shape, Tensor
from workbench.ir.emitter import Emitter
from workbench.ir.sizes import maximum, sample, varies
from workbench.model.operators.table import Node, check_element_type, family, real_values

operator = family("Constants and shapes")


@operator("Constant")
def _constant(e: Emitter, node: Node) -> Tensor:
    for name, dtype in (("float", np.float32), ("floats", np.float32), ("int", np.int64), ("ints", np.int64)):
        if (value := node.attribute(f"value_{name}")) is not None:
            node.output_types = [TensorProto.FLOAT if dtype is np.float32 else TensorProto.INT64]
            return e.constant(np.array(value, dtype))
    tensor = node.attribute("value")
    node.check_all_read()
    return e.constant(_literal(node, tensor))


@operator("ConstantOfShape")
def _constant_of_shape(e: Emitter, node: Node) -> Tensor:
    shape = node.integers("shape", 0)
    if min(map(sample, shape), default=0) < 0:
        raise InputError(f"shape {shape} has a negative size")
    value = _literal(node, node.attribute("value", onnx.numpy_helper.from_array(np.zeros(1, np.float32))))
    return e.derive(shape, lambda: np.full(shape, value.item(), value.dtype))


@operator("EyeLike")
def _eye_like(e: Emitter, node: Node) -> Tensor:
    (rows, columns), diagonal = (node.setting(0) or node[0]).shape, node.attribute("k", 0)
    node.output_types = [node.attribute("dtype", node.input_types[0])]
    check_element_type(node.output_types[0])
    return e.derive((rows, columns), lambda: np.eye(rows, columns, diagonal, np.float32))


def _literal(node: Node, tensor: TensorProto) -> np.ndarray:
    check_element_type(tensor.data_type)
    node.output_types = [tensor.data_type]
    return real_values(onnx.numpy_helper.to_array(tensor))


@operator("Shape")
def _shape(e: Emitter, node: Node) -> Tensor:
    return _sizes(e, node, (node.setting(0) or node[0]).shape[node.attribute("start", 0) : node.attribute("end")])


@operator("Size")
def _size(e: Emitter, node: Node) -> Tensor:
    return _sizes(e, node, (node.setting(0) or node[0]).size)


def _sizes(e: Emitter, node: Node, sizes: Shape | int) -> Tensor:
    node.output_types = [TensorProto.INT64]
    return e.constant(np.array(sizes, object if varies(*np.ravel(sizes)) else np.int64))


@operator("Range", note="Constant limits.")
def _range(e: Emitter, node: Node) -> Tensor:
    node.ignore("stash_type")
    start, limit, step = (np.asarray(node.known(index, "a limit")).reshape(()) for index in range(3))
    span = limit.item() - start.item()
    count = maximum(0, -(-span * (1 / Fraction(step.item())) // 1) if varies(span) else math.ceil(span / step.item()))
    y = e.derive((count,), lambda: start + np.arange(count, dtype=start.dtype) * step)
    y.below = limit.item() if step == 1 else None
    return y
