"""Describes a network layer by layer, with seeded weights that are made only when something needs them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from workbench.core.errors import InputError
from workbench.core.options import check_choice
from workbench.ir.sizes import sample, varies
from workbench.model.arguments import Rules, checking
from workbench.model.lowering import Lowering
from workbench.model.model import Model
from workbench.model.source import Source, live_nodes
from workbench.model.weights import SeededWeight, StoredWeight, Weight

if TYPE_CHECKING:
    import pandas as pd

Pair = int | tuple[int, int]

_OPSET = 20
_ACTIVATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "relu": ("Relu", {}),
    "relu6": ("Clip", {}),
    "leaky_relu": ("LeakyRelu", {}),
    "sigmoid": ("Sigmoid", {}),
    "tanh": ("Tanh", {}),
    "gelu": ("Gelu", {}),
    "gelu_tanh": ("Gelu", {"approximate": "tanh"}),
    "hard_swish": ("HardSwish", {}),
    "softmax": ("Softmax", {}),
}


@dataclass(frozen=True)
class Value:
    """A tensor in a network under construction. Its shape starts with the batch, as 1."""

    name: str
    shape: tuple[int, ...]
    builder: Builder = field(repr=False)


def _is_list(given: Any, kind: type) -> bool:
    return isinstance(given, list | tuple | range | np.ndarray) and all(isinstance(item, kind) for item in given)


def _are_sizes(given: Any) -> bool:
    return isinstance(given, Integral) or _is_list(given, Integral)


_RULES: Rules = {
    **dict.fromkeys(("x", "a", "b", "tokens"), (lambda x: isinstance(x, Value), "the result of a layer")),
    **dict.fromkeys(("shape", "axes"), (lambda x: _is_list(x, Integral), "a list of whole numbers")),
    **dict.fromkeys(("axis", "seed"), (lambda x: isinstance(x, Integral), "a whole number")),
    **dict.fromkeys(("name", "activation"), (lambda x: isinstance(x, str | None), "text")),
    **dict.fromkeys(("bias", "causal", "ceil_mode"), (lambda x: isinstance(x, int | np.bool_), "True or False")),
    **dict.fromkeys(("kernel", "dilation", "sizes"), (_are_sizes, "one or several whole numbers")),
    "stride": (lambda x: x is None or _are_sizes(x), "one or several whole numbers"),
    "padding": (lambda x: isinstance(x, str) or _are_sizes(x), "whole numbers, 'same' or 'valid'"),
    "parts": (lambda x: _is_list(x, Value), "a list of results of layers"),
    "mask": (lambda x: isinstance(x, Value | None), "the result of a layer"),
    "scale": (lambda x: isinstance(x, Real), "a number"),
}


@checking(_RULES)
class Builder:
    """Builds a `Model` layer by layer, with random weights. Images are channels first.

    Each layer takes what an earlier one returned. Every layer can be given a `name`, and many an `activation`, which is
    applied to the result and is any function of `Builder.activation`.

    >>> net = Builder("tiny")
    >>> x = net.conv(net.input((3, 32, 32)), 16, 3, padding=1, activation="relu")
    >>> model = net.build(net.dense(net.global_average_pool(x), 10))

    Args:
        name: the model's name.
        seed: of the weights.
    """

    _batch = 1

    def __init__(self, name: str = "model", *, seed: int = 0) -> None:
        self._name, self._seed = name, seed
        self._graph = onnx.GraphProto(name=name)
        self._weights: dict[str, Weight] = {}
        self._dims: dict[str, int] = {}
        self._lowering = Lowering(_OPSET)
        self._counts: Counter[str] = Counter()
        self._layer_names: set[str] = set()

    def input(self, shape: Sequence[int], *, name: str | None = None) -> Value:
        """A float input. `shape` leaves out the batch."""
        _check_sizes("shape", *shape)
        return self._input(name, list(shape), shape, TensorProto.FLOAT)

    def tokens(self, length: int, *, name: str | None = None) -> Value:
        """An integer input for `embedding`. Its length is the dimension `seq`, which `load_model` can change."""
        _check_sizes("length", length)
        if self._dims.setdefault("seq", length) != length:
            raise InputError(f"Token inputs share the dimension seq, which is already {self._dims['seq']}.")
        return self._input(name, ["seq"], [length], TensorProto.INT64)

    def conv(
        self,
        x: Value,
        channels: int,
        kernel: Pair,
        *,
        stride: Pair = 1,
        padding: Pair | str = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
        activation: str | None = None,
        name: str | None = None,
    ) -> Value:
        """A convolution over one or two axes.

        Args:
            channels: of the output.
            kernel, stride, dilation: the window's size, its step and the distance between its taps. Each is a number,
                or one for each axis.
            padding: a size, one for each axis, `same` or `valid`.
            groups: into how many independent parts the channels are split.
            bias: whether it adds one.
        """
        _check_sizes("channels and groups", channels, groups)
        window = _window(x, kernel, stride, padding, dilation)
        name = self._layer_name(name, "conv")
        shape = (channels, x.shape[1] // groups, *window["kernel_shape"])
        weights = self._weight_and_bias(name, shape, bias, gain=2.0)
        return self._activated(self._node("Conv", name, [x, *weights], group=groups, **window), activation)

    def dense(
        self, x: Value, features: int, *, bias: bool = True, activation: str | None = None, name: str | None = None
    ) -> Value:
        """A fully connected layer on the last axis, with `features` outputs and by default a `bias`."""
        _check_sizes("features", features)
        name, gain = self._layer_name(name, "dense"), 2.0 if activation else 1.0
        if len(x.shape) == 2:
            weights = self._weight_and_bias(name, (features, x.shape[1]), bias, gain)
            return self._activated(self._node("Gemm", name, [x, *weights], transB=1), activation)
        weight = self._weight(f"{name}.weight", (x.shape[-1], features), 0.0, math.sqrt(gain / sample(x.shape[-1])))
        y = self._node("MatMul", name, [x, weight])
        if bias:
            y = self._node("Add", f"{name}.add", [y, self._weight(f"{name}.bias", (features,), 0.0, 0.05)])
        return self._activated(y, activation)

    def batch_norm(
        self, x: Value, *, scale: float = 1.0, activation: str | None = None, name: str | None = None
    ) -> Value:
        """Batch normalisation whose learnt scales are about `scale`. A small one keeps a residual sum from growing."""
        name = self._layer_name(name, "batch_norm")
        spreads = {"weight": (scale, scale / 10), "bias": (0, 0.05), "running_mean": (0, 0.05), "running_var": (1, 0.1)}
        weights = [self._weight(f"{name}.{part}", x.shape[1:2], *spread) for part, spread in spreads.items()]
        return self._activated(self._node("BatchNormalization", name, [x, *weights]), activation)

    def layer_norm(self, x: Value, *, name: str | None = None) -> Value:
        """Layer normalisation over the last axis."""
        name = self._layer_name(name, "layer_norm")
        scale = self._weight(f"{name}.weight", x.shape[-1:], 1.0, 0.1)
        return self._node("LayerNormalization", name, [x, scale, self._weight(f"{name}.bias", x.shape[-1:], 0.0, 0.05)])

    def activation(self, x: Value, function: str, *, name: str | None = None) -> Value:
        """Apply a `function`: relu, relu6, leaky_relu, sigmoid, tanh, gelu, gelu_tanh, hard_swish or softmax.

        Softmax is over the last axis.
        """
        check_choice("activation", function, _ACTIVATIONS)
        operator, attributes = _ACTIVATIONS[function]
        limits = [self._literal(np.float32(limit)) for limit in (0, 6)] if function == "relu6" else []
        return self._node(operator, self._layer_name(name, function), [x, *limits], **attributes)

    def max_pool(
        self,
        x: Value,
        kernel: Pair,
        *,
        stride: Pair | None = None,
        padding: Pair | str = 0,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> Value:
        """Max pooling.

        Args:
            kernel, stride, padding: as for `conv`, but the stride is the kernel's size unless given.
            ceil_mode: keep a last window that reaches past the edge.
        """
        window = _window(x, kernel, kernel if stride is None else stride, padding, 1)
        return self._node("MaxPool", self._layer_name(name, "max_pool"), [x], ceil_mode=int(ceil_mode), **window)

    def average_pool(
        self, x: Value, kernel: Pair, *, stride: Pair | None = None, padding: Pair | str = 0, name: str | None = None
    ) -> Value:
        """Average pooling, in which padding counts as zeros. `kernel`, `stride` and `padding` are as for `max_pool`."""
        window = _window(x, kernel, kernel if stride is None else stride, padding, 1)
        return self._node("AveragePool", self._layer_name(name, "average_pool"), [x], count_include_pad=1, **window)

    def global_average_pool(self, x: Value, *, name: str | None = None) -> Value:
        """The mean of each channel, as (batch, channels)."""
        pooled = self._node("GlobalAveragePool", self._layer_name(name, "global_average_pool"), [x])
        return self.flatten(pooled, name=f"{pooled.name}.flatten")

    def add(self, a: Value, b: Value, *, activation: str | None = None, name: str | None = None) -> Value:
        """The sum of `a` and `b`, element by element."""
        return self._activated(self._node("Add", self._layer_name(name, "add"), [a, b]), activation)

    def multiply(self, a: Value, b: Value, *, name: str | None = None) -> Value:
        """The product of `a` and `b`, element by element."""
        return self._node("Mul", self._layer_name(name, "multiply"), [a, b])

    def concat(self, parts: Sequence[Value], *, axis: int = 1, name: str | None = None) -> Value:
        """The `parts` joined along `axis`, where the batch is axis 0."""
        return self._node("Concat", self._layer_name(name, "concat"), parts, axis=axis)

    def split(self, x: Value, sizes: int | Sequence[int], *, axis: int = 1, name: str | None = None) -> list[Value]:
        """A list of parts along `axis`. `sizes` lists their sizes, or is the number of equal parts."""
        _check_sizes("sizes", *np.ravel(sizes))
        if not -len(x.shape) <= axis < len(x.shape):
            raise InputError(f"axis must be from {-len(x.shape)} to {len(x.shape) - 1}, not {axis}.")
        parts = [x.shape[axis] // sizes] * sizes if isinstance(sizes, int | np.integer) else list(sizes)
        name = self._layer_name(name, "split")
        outputs = [f"{name}.{index}" for index in range(len(parts))]
        return self._add(helper.make_node("Split", self._names([x, self._literal(parts)]), outputs, name, axis=axis))

    def flatten(self, x: Value, *, name: str | None = None) -> Value:
        """Each sample as one vector."""
        return self._node("Flatten", self._layer_name(name, "flatten"), [x])

    def reshape(self, x: Value, shape: Sequence[int], *, name: str | None = None) -> Value:
        """The same values in another `shape`, without the batch. One size may be -1, and 0 keeps an axis's size."""
        return self._node("Reshape", self._layer_name(name, "reshape"), [x, self._literal([0, *shape])])

    def transpose(self, x: Value, axes: Sequence[int], *, name: str | None = None) -> Value:
        """The axes in the order `axes`, with the batch as axis 0."""
        return self._node("Transpose", self._layer_name(name, "transpose"), [x], perm=list(axes))

    def embedding(self, tokens: Value, entries: int, width: int, *, name: str | None = None) -> Value:
        """For each token, a row of a learnt table that has `entries` rows of `width` numbers."""
        _check_sizes("entries and width", entries, width)
        name = self._layer_name(name, "embedding")
        return self._node(
            "Gather", name, [self._weight(f"{name}.weight", (entries, width), 0.0, sample(width) ** -0.5), tokens]
        )

    def attention(
        self, x: Value, heads: int, *, causal: bool = False, mask: Value | None = None, name: str | None = None
    ) -> Value:
        """Multi-head self-attention on (batch, length, width), with its four dense layers.

        Args:
            heads: their number, which must divide the width.
            causal: let each position see only itself and those before it.
            mask: added to the scores, which are (batch, heads, length, length).
        """
        _check_sizes("heads", heads)
        width = x.shape[-1]
        if len(x.shape) != 3 or width % heads:
            raise InputError(
                f"Attention needs (batch, length, width) with a width that {heads} divides, not {x.shape}."
            )
        name = self._layer_name(name, "attention")

        def project(part: str, axes: tuple[int, ...]) -> Value:
            y = self.reshape(self.dense(x, width, name=f"{name}.{part}"), (0, heads, -1), name=f"{name}.{part}.split")
            return self.transpose(y, axes, name=f"{name}.{part}.heads")

        scale = self._literal(np.float32((width // heads) ** -0.5))
        query = self._node("Mul", f"{name}.scale", [project("query", (0, 2, 1, 3)), scale])
        key, value = project("key", (0, 2, 3, 1)), project("value", (0, 2, 1, 3))
        scores = self._node("MatMul", f"{name}.scores", [query, key])
        if causal:
            square = self._node("Shape", f"{name}.square", [scores], start=2)
            hidden = onnx.numpy_helper.from_array(np.array([-1e9], np.float32))
            full = self._node("ConstantOfShape", f"{name}.hidden", [square], value=hidden)
            future = self._node("Trilu", f"{name}.future", [full, self._literal(1)])
            scores = self._node("Add", f"{name}.causal", [scores, future])
        if mask:
            scores = self._node("Add", f"{name}.mask", [scores, mask])
        mixed = self._node("MatMul", f"{name}.mix", [self.activation(scores, "softmax", name=f"{name}.softmax"), value])
        joined = self.reshape(self.transpose(mixed, (0, 2, 1, 3), name=f"{name}.tokens"), (0, -1), name=f"{name}.join")
        return self.dense(joined, width, name=f"{name}.output")

    def build(self, *outputs: Value) -> Model:
        """The model that computes these values."""
        if not outputs:
            raise InputError("Give build() the values that the network outputs.")
        return Model(self._source(*outputs), self._name)

    def summary(self) -> pd.DataFrame:
        """The layers so far, as `Model.summary` lists them."""
        return self.build(*(self._value(layer.outputs[0]) for layer in self._lowering.layers)).summary()

    def _source(self, *outputs: Value) -> Source:
        graph = onnx.GraphProto()
        graph.CopyFrom(self._graph)
        for name in dict.fromkeys(self._names(outputs)):
            graph.output.append(helper.make_tensor_value_info(name, self._lowering.types[name], None))
        nodes = live_nodes(graph, {*self._weights, *self._lowering.inputs})
        used = {name for node in nodes for name in node.input}
        graph = helper.make_graph(nodes, self._name, graph.input, graph.output)
        proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=9)
        return Source(proto, {name: w for name, w in self._weights.items() if name in used}, dict(self._dims))

    def _input(self, name: str | None, declared: list[Any], shape: Sequence[int], element_type: int) -> Value:
        name = self._layer_name(name or (None if self._graph.input else "input"), "input")
        self._graph.input.append(helper.make_tensor_value_info(name, element_type, ["batch", *declared]))
        self._lowering.add_input(name, (self._batch, *shape), element_type, 0)
        return self._value(name)

    def _layer_name(self, name: str | None, kind: str) -> str:
        if name in self._layer_names or name in self._lowering.tensors:
            raise InputError(f"The name {name!r} is used twice.")
        while not name or name in self._layer_names:
            self._counts[kind] += 1
            name = f"{kind}{self._counts[kind]}"
        return name

    def _value(self, name: str) -> Value:
        return Value(name, self._lowering.tensors[name].shape, self)

    def _names(self, values: Sequence[Value]) -> list[str]:
        if not all(isinstance(value, Value) and value.builder is self for value in values):
            raise InputError("A layer takes the values that this builder's inputs and layers return.")
        return [value.name for value in values]

    def _add(self, node: onnx.NodeProto) -> list[Value]:
        self._lowering.add_node(node)
        if self._lowering.refusals:
            raise InputError(f"Cannot add {self._lowering.refusals.pop()}.")
        self._graph.node.append(node)
        self._layer_names.add(node.name)
        return [self._value(name) for name in node.output]

    def _node(self, operator: str, name: str, inputs: Sequence[Value], **attributes: Any) -> Value:
        return self._add(helper.make_node(operator, self._names(inputs), [name], name, **attributes))[0]

    def _activated(self, x: Value, function: str | None) -> Value:
        return self.activation(x, function, name=f"{x.name}.{function}") if function else x

    def _store(self, name: str, weight: Weight) -> Value:
        self._weights[name] = weight
        self._lowering.add_weight(name, weight)
        return self._value(name)

    def _weight(self, name: str, shape: Sequence[int], mean: float, deviation: float) -> Value:
        sizes = tuple(size if varies(size) else int(size) for size in shape)
        return self._store(name, SeededWeight(sizes, TensorProto.FLOAT, name, self._seed, mean, deviation))

    def _weight_and_bias(self, name: str, shape: tuple[int, ...], bias: bool, gain: float) -> list[Value]:
        weight = self._weight(f"{name}.weight", shape, 0.0, math.sqrt(gain / max(1, sample(math.prod(shape[1:])))))
        return [weight, self._weight(f"{name}.bias", shape[:1], 0.0, 0.05)] if bias else [weight]

    def _literal(self, value: Any) -> Value:
        return self._store(f"constant/{value!s}/{np.asarray(value).dtype}", StoredWeight.of(np.asarray(value)))


def _check_sizes(what: str, *sizes: Any) -> None:
    if not all(isinstance(size, Integral) and sample(size) > 0 for size in sizes):
        raise InputError(f"{what} must be positive whole numbers, not {', '.join(map(repr, sizes))}.")


def _window(x: Value, kernel: Pair, stride: Pair, padding: Pair | str, dilation: Pair) -> dict[str, list[int]]:
    rank = len(x.shape) - 2
    if rank < 1:
        raise InputError(f"A sliding window needs (batch, channels, ...) and {x.name} is {x.shape}.")

    def per_axis(value: Any) -> list[int]:
        sizes = list(value) if isinstance(value, Sequence) else [value] * rank
        if len(sizes) != rank:
            raise InputError(f"{value!r} does not give one size for each of the {rank} spatial axes of {x.name}.")
        return sizes

    kernels, strides, dilations = per_axis(kernel), per_axis(stride), per_axis(dilation)
    _check_sizes("kernel, stride and dilation", *kernels, *strides, *dilations)
    if padding == "same":
        totals = [
            max(0, (size - 1) // step * step + (taps - 1) * gap + 1 - size)
            for size, taps, step, gap in zip(x.shape[2:], kernels, strides, dilations, strict=True)
        ]
        pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    elif isinstance(padding, str) and padding != "valid":
        raise InputError(f"padding must be a size, 'same' or 'valid', not {padding!r}.")
    else:
        pads = per_axis(0 if padding == "valid" else padding) * 2
    dilated = {"dilations": dilations} if max(dilations) > 1 else {}
    return {"kernel_shape": kernels, "strides": strides, "pads": pads, **dilated}
