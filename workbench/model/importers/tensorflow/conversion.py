"""Writes TensorFlow's operators as ONNX nodes.

ONNX convolves with channels first. An NHWC image stays that way from one layer to the next, and is transposed back
only where an operator needs TensorFlow's order, so that counts are not inflated by transposes.
"""

import math
from collections.abc import Callable, Sequence, Set
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from workbench.core.errors import UnsupportedError
from workbench.model.importers.tensorflow.constants import Constants, element_type, widened
from workbench.model.importers.tensorflow.graph import VARIABLES, MetaGraph, is_feeder
from workbench.model.importers.tensorflow.inputs import Feed
from workbench.model.source import MAX_NODES
from workbench.model.weights import AbsentWeight, StoredWeight, Weight

_TO_FIRST, _TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


class Converter:
    """TensorFlow's tensors go by their own names, as `node:index`, and `made` says which ONNX value holds each.

    `node` is the one that is being converted. `watchers` are told of each ONNX node that is written.
    """

    def __init__(self, graph: MetaGraph, trainable: set[str]) -> None:
        self.graph, self.constants, self._trainable = graph, Constants(graph), trainable
        self.node: Any = None
        self.nodes: list[onnx.NodeProto] = []
        self.weights: dict[str, Weight] = {}
        self.feeds: dict[str, Feed] = {}
        self.counts: list[onnx.ValueInfoProto] = []  # Inputs of which only the length matters.
        self.made: dict[str, str | None] = {}
        self.watchers: list[Callable[[onnx.NodeProto], None]] = []
        self._uses: dict[str, int] = {}  # Of each name for an ONNX value.
        self._swapped: set[str] = set()  # ONNX values that are channels first where TensorFlow's are channels last.
        self._transposes: dict[tuple[str, tuple[int, ...]], str] = {}
        self._layouts: dict[str, tuple[int, ...]] = {}  # The order in which each weight's axes are stored.

    def attribute(self, name: str, default: Any = None) -> Any:
        if name not in self.node.attr:
            return default
        value = self.node.attr[name]
        kind = value.WhichOneof("value")
        return list(value.list.i) if kind == "list" else value.s.decode() if kind == "s" else getattr(value, kind)

    def element_type(self, name: str) -> int:
        """The ONNX type for an attribute that names one."""
        return helper.np_dtype_to_tensor_dtype(widened(element_type(self.attribute(name))))

    def unused_name(self, part: str) -> str:
        name = stem = f"{self.node.name}/{part}"
        while name in self._uses or name in self.graph.nodes:
            self._uses[stem] = self._uses.get(stem, 1) + 1
            name = f"{stem}_{self._uses[stem]}"
        self._uses[name] = 1
        return name

    def add(
        self, operator: str, inputs: Sequence[str], part: str = "", swapped: bool = False, **attributes: Any
    ) -> str:
        name = self.unused_name(part) if part else self.node.name
        self._write(operator, inputs, [name], name, **attributes)
        if swapped:
            self._swapped.add(name)
        return name

    def add_many(self, operator: str, inputs: Sequence[str], count: int, name: str, **attributes: Any) -> list[str]:
        if not 0 < count <= MAX_NODES:
            raise UnsupportedError(f"{count:,} outputs")
        outputs = [f"{name}:{index}" for index in range(count)]
        self._write(operator, inputs, outputs, name, **attributes)
        return outputs

    def _write(self, operator: str, inputs: Sequence[str], outputs: list[str], name: str, **attributes: Any) -> None:
        self.nodes.append(helper.make_node(operator, inputs, outputs, name, **attributes))
        for watcher in self.watchers:
            watcher(self.nodes[-1])

    def take_nodes(self, outputs: Set[str]) -> list[onnx.NodeProto]:
        """Removes those that make these values."""
        taken = [node for node in self.nodes if node.output[0] in outputs]
        self.nodes = [node for node in self.nodes if node.output[0] not in outputs]
        return taken

    def literal(self, value: Any, dtype: Any = np.int64) -> str:
        self._uses["constant"] = self._uses.get("constant", 0) + 1
        name = f"constant/{self._uses['constant']}"
        self._write("Constant", [], [name], name, value=onnx.numpy_helper.from_array(np.asarray(value, dtype)))
        return name

    def free_size(self, name: str) -> str:
        """A number, with one axis, that the user gives in `dims`."""
        self.counts.append(helper.make_tensor_value_info(name, TensorProto.INT64, [name]))
        return self.add("Shape", [name], "count")

    def known(self, name: str) -> np.ndarray:
        return self.constants.known(name)

    def stored_shape(self, name: str) -> tuple[int, ...] | None:
        """That of a variable or a constant."""
        node = self.graph.maker(name)
        if node.op == "Const":
            return tuple(dim.size for dim in node.attr["value"].tensor.tensor_shape.dim)
        return tuple(dim.size for dim in node.attr["shape"].shape.dim) if node.op in VARIABLES else None

    def weight(self, name: str, order: Sequence[int], shape: Sequence[int] | None = None) -> str:
        """A variable or constant with its axes in another order, and perhaps then reshaped. It is stored that way."""
        node, stored = self.graph.maker(name), self.stored_shape(name)
        if stored is None:
            raise UnsupportedError("weights that are computed")
        if min(stored, default=1) < 1:
            raise ValueError(f"{node.name} has the shape {stored}")
        shape = tuple(shape or (stored[axis] for axis in order))
        if self._layouts.setdefault(node.name, (*order, *shape)) != (*order, *shape):
            raise UnsupportedError(f"{node.name} is used in two layouts")
        if node.op == "Const":
            self.weights[node.name] = StoredWeight.of(self.known(name).transpose(order).reshape(shape))
        else:
            self.weights[node.name] = AbsentWeight.like(node.name, shape, TensorProto.FLOAT)
        return node.name

    def absent(self, part: str, like: str) -> str:
        name = f"{self.node.name}/{part}"
        self.weights[name] = AbsentWeight.like(name, self.stored_shape(like) or (), TensorProto.FLOAT)
        return name

    def value(self, name: str) -> str:
        """The ONNX value, in whichever layout it is."""
        node = self.graph.maker(name)
        if name not in self.made:
            if is_feeder(node):
                self.made[name] = self._input(name)
            elif (shape := self.stored_shape(name)) is None:
                raise UnsupportedError(f"it reads {name}, which only training makes")
            elif node.op == "Const":
                self.made[name] = self.literal(self.known(name), None)
            elif self._trainable and node.name not in self._trainable and math.prod(shape[:-1]) == 1:
                # A statistic, which as a weight would pass for a parameter.
                self.made[name] = self._ones(node.name, shape)
            else:
                self.made[name] = self.weight(name, range(len(shape)))
        if (value := self.made[name]) is None:
            raise UnsupportedError(f"it reads the array {node.name} before that is full")
        return value

    def _ones(self, name: str, shape: Sequence[int]) -> str:
        one = onnx.numpy_helper.from_array(np.ones(1, np.float32))
        self._write("ConstantOfShape", [self.literal(shape)], [name], name, value=one)
        return name

    def is_swapped(self, name: str) -> bool:
        return self.made.get(name) in self._swapped

    def plain(self, name: str) -> str:
        """In TensorFlow's order."""
        return self._transposed(self.value(name), _TO_LAST) if self.is_swapped(name) else self.value(name)

    def swapped(self, name: str) -> str:
        """With channels first, for a tensor that TensorFlow has, or broadcasts, as NHWC."""
        if (shape := self.stored_shape(name)) is not None:
            if math.prod(shape[:-1]) > 1:
                whole = self.add("Reshape", [self.value(name), self.literal([1, 1, *shape][-4:])], "image")
                return self._transposed(whole, _TO_FIRST)
            return self.per_channel(name) if shape else self.value(name)
        return self.value(name) if self.is_swapped(name) else self._transposed(self.value(name), _TO_FIRST)

    def per_channel(self, name: str) -> str:
        return self.add("Reshape", [self.value(name), self.literal([-1, 1, 1])], "channels")

    def image(self, name: str) -> tuple[str, bool]:
        """The node's input with channels first, and whether TensorFlow has them last."""
        last = self.attribute("data_format", "NHWC") == "NHWC"
        return self.swapped(name) if last else self.plain(name), last

    def _transposed(self, value: str, order: tuple[int, ...]) -> str:
        if (value, order) not in self._transposes:
            name = self._transposes[value, order] = f"{value}/{'nchw' if order == _TO_FIRST else 'nhwc'}"
            self._write("Transpose", [value], [name], name, perm=order)
        return self._transposes[value, order]

    def _input(self, name: str) -> str:
        feed = self.feeds[name] = Feed(self.graph.maker(name), int(name.partition(":")[2]))
        if feed.dtype == widened(feed.dtype):
            return feed.name
        self._write("Cast", [feed.name], [f"{feed.name}/int64"], f"{feed.name}/int64", to=TensorProto.INT64)
        return f"{feed.name}/int64"
