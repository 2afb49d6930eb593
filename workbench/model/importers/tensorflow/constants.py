"""Works out the small constants that ONNX wants as attributes, such as the order of a transpose."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.errors import UnsupportedError
from workbench.ir.constants import MAX_KNOWN_ELEMENTS
from workbench.model.importers.tensorflow.graph import MetaGraph

# TensorFlow's element types, and the field in which a constant lists its numbers.
_TYPES = {1: ("f4", "float_val"), 2: ("f8", "double_val"), 3: ("i4", "int_val"), 4: ("u1", "int_val")}
_TYPES |= {6: ("i1", "int_val"), 9: ("i8", "int64_val"), 10: ("?", "bool_val")}
_MOST_AXES = 32  # What is computed here has a number for each axis at most.
_FOLDS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "AddV2": np.add,
    "Sub": np.subtract,
    "Pack": lambda *parts: np.stack(parts),
    "ConcatV2": lambda *parts: np.concatenate(parts[:-1]),
    "Range": lambda *limits: np.array(range(*map(int, limits))[: _MOST_AXES + 1], np.int64),
}


def element_type(number: int) -> np.dtype:
    if number not in _TYPES:
        raise UnsupportedError(f"element type number {number}")
    return np.dtype(_TYPES[number][0])


def widened(dtype: np.dtype) -> np.dtype:
    """Shapes are 64-bit in ONNX, so int32 becomes that."""
    return np.dtype(np.int64) if dtype == np.int32 else dtype


class Constants:
    def __init__(self, graph: MetaGraph) -> None:
        self._graph = graph
        self._folded: dict[str, np.ndarray | None] = {}

    def known(self, name: str) -> np.ndarray:
        if (values := self.get(name)) is None:
            raise UnsupportedError(f"{self._graph.maker(name).name} is not a constant")
        return values

    def integer(self, name: str) -> int | None:
        values = self.get(name)
        return int(values) if values is not None and not values.shape and values.dtype.kind == "i" else None

    def get(self, name: str) -> np.ndarray | None:
        if (node := self._graph.maker(name)).op == "Const":
            return _stored(node)
        if name not in self._folded:
            self._folded[name] = None  # Which ends a cycle.
            self._folded[name] = self._fold(node)
        return self._folded[name]

    def _fold(self, node: Any) -> np.ndarray | None:
        if node.op == "Rank":
            rank = self._graph.rank(self._graph.inputs(node)[0])
            return None if rank is None else np.array(rank)
        if node.op not in _FOLDS or not self._graph.is_static(node.name):
            return None
        parts = list(map(self.get, self._graph.operands(node)))
        if any(part is None or part.ndim > (node.op != "Pack") or part.size > _MOST_AXES for part in parts):
            return None
        values = np.asarray(_FOLDS[node.op](*parts))
        return values if values.size <= _MOST_AXES else None


def _stored(node: Any) -> np.ndarray:
    proto = node.attr["value"].tensor
    dtype, shape = element_type(proto.dtype), [dim.size for dim in proto.tensor_shape.dim]
    if proto.tensor_content:
        values = np.frombuffer(proto.tensor_content, dtype.newbyteorder("<"))
    elif math.prod(shape) > MAX_KNOWN_ELEMENTS:
        raise UnsupportedError(f"{node.name} has more than {MAX_KNOWN_ELEMENTS:,} elements")
    else:
        listed = np.array(getattr(proto, _TYPES[proto.dtype][1]) or [0]).astype(dtype)[: math.prod(shape)]
        values = np.pad(listed, (0, math.prod(shape) - len(listed)), "edge")  # The last one fills the rest.
    return values.reshape(shape).astype(widened(dtype))
