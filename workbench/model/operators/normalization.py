"""Reductions, softmax and normalisation."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np
from onnx import TensorProto

from workbench.core.errors import UnsupportedError
from workbench.ir import Tensor
from workbench.ir.compounds import moments, norm, softmax
from workbench.ir.constants import positions
from workbench.ir.emitter import Emitter, positive_axis
from workbench.ir.sizes import sample
from workbench.model.operators.table import Node, family

reduction = family("Reductions")
operator = family("Softmax and normalisation")

_LARGEST_FLOAT = float(np.finfo(np.float32).max)

Reducer = Callable[[Emitter, Tensor, Sequence[int]], Tensor]


def _log_sum_exp(e: Emitter, x: Tensor, axes: Sequence[int]) -> Tensor:
    # Kept finite, since an infinity less itself is NaN.
    largest = e.clip(e.reduce("max", x, axes), -_LARGEST_FLOAT, _LARGEST_FLOAT)
    return e.add(e.unary("log", e.reduce("sum", e.unary("exp", e.sub(x, largest)), axes)), largest)


def _product(e: Emitter, x: Tensor, axes: Sequence[int]) -> Tensor:
    for axis in axes:
        x = e.take(x, axis, places := positions(x.shape[axis]), places.shape)  # Of a free dimension, its traced size.
        while (size := x.shape[axis]) > 1:
            half = size // 2
            pairs = e.mul(e.slice(x, axis, 0, half), e.slice(x, axis, half, 2 * half))
            x = e.concat([pairs, e.slice(x, axis, 2 * half, size)], axis)
    return x


_REDUCERS: dict[str, Reducer] = {
    "ReduceSum": lambda e, x, axes: e.reduce("sum", x, axes),
    "ReduceMean": lambda e, x, axes: e.reduce("mean", x, axes),
    "ReduceMax": lambda e, x, axes: e.reduce("max", x, axes),
    "ReduceMin": lambda e, x, axes: e.reduce("min", x, axes),
    "ReduceL1": lambda e, x, axes: e.reduce("sum", e.unary("abs", x), axes),
    "ReduceL2": lambda e, x, axes: e.unary("sqrt", e.reduce("sum", e.mul(x, x), axes)),
    "ReduceSumSquare": lambda e, x, axes: e.reduce("sum", e.mul(x, x), axes),
    "ReduceLogSum": lambda e, x, axes: e.unary("log", e.reduce("sum", x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceProd": _product,
}
_FLOPS_OF_INPUT = {"ReduceL2": 2, "ReduceLogSum": 1, "ReduceLogSumExp": 2, "ReduceProd": 1}
_FRACTIONAL = ("ReduceMean", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp")


def keep_or_drop(e: Emitter, node: Node, y: Tensor, axes: Sequence[int]) -> Tensor:
    if node.attribute("keepdims", 1):
        return y
    return e.reshape(y, [size for axis, size in enumerate(y.shape) if axis not in axes])


def _reduce(name: str, e: Emitter, node: Node) -> Tensor:
    x = node[0]
    if x.size == 0:
        raise UnsupportedError("a reduction over an empty tensor")
    if node.is_integer and name in _FRACTIONAL and not x.is_constant:
        raise UnsupportedError("integer inputs")
    by_default = [] if node.attribute("noop_with_empty_axes", 0) else range(len(x.shape))
    axes = [positive_axis(axis, x) for axis in node.integers("axes", 1) or by_default]
    node.flops = x.size * _FLOPS_OF_INPUT[name] if name in _FLOPS_OF_INPUT else None
    return keep_or_drop(e, node, _REDUCERS[name](e, x, axes), axes)


for _name in _REDUCERS:
    reduction(_name)(partial(_reduce, _name))


def places_along(e: Emitter, x: Tensor, axis: int) -> Tensor:
    return e.positions(x.shape[axis], len(x.shape) - axis - 1)


def first_hit(e: Emitter, hits: Tensor, axis: int) -> Tensor:
    last = float(sample(hits.shape[axis]) - 1)
    return e.sub(last, e.reduce("max", e.mul(hits, e.sub(last, places_along(e, hits, axis))), [axis]))


def _index_of(extreme: Reducer, e: Emitter, node: Node) -> Tensor:
    x = node[0]
    axis = positive_axis(node.attribute("axis", 0), x)
    node.output_types, node.flops = [TensorProto.INT64], x.size
    hits = e.binary("equal", x, extreme(e, x, [axis]))
    if node.attribute("select_last_index", 0):
        return keep_or_drop(e, node, e.reduce("max", e.mul(hits, places_along(e, x, axis)), [axis]), [axis])
    return keep_or_drop(e, node, first_hit(e, hits, axis), [axis])


reduction("ArgMax")(partial(_index_of, _REDUCERS["ReduceMax"]))
reduction("ArgMin")(partial(_index_of, _REDUCERS["ReduceMin"]))


@reduction("CumSum", note="Shifted additions, as many as the logarithm of the length.", flops=1)
def _cumulative_sum(e: Emitter, node: Node) -> Tensor:
    x = node[0]
    axis = positive_axis(node.integers("axis", 1)[0], x)
    direction = -1 if node.attribute("reverse", 0) else 1
    if node.attribute("exclusive", 0):
        x = _shift(e, x, axis, direction)
    for level in range((sample(x.shape[axis]) - 1).bit_length()):
        x = e.add(x, _shift(e, x, axis, direction * 2**level))
    return x


@reduction("CumProd", note="Shifted products, as many as the logarithm of the length.", flops=1)
def _cumulative_product(e: Emitter, node: Node) -> Tensor:
    x = node[0]
    axis = positive_axis(node.integers("axis", 1)[0], x)
    order, length = -1 if node.attribute("reverse", 0) else 1, sample(x.shape[axis])

    def delayed(x: Tensor, distance: int) -> Tensor:
        ones = e.expand(e.constant(1.0), (*x.shape[:axis], distance, *x.shape[axis + 1 :]))
        return e.slice(e.concat([ones, x], axis), axis, 0, x.shape[axis])

    x = e.slice(x, axis, None, None, order)
    if node.attribute("exclusive", 0):
        x = delayed(x, 1)
    for level in range((length - 1).bit_length()):
        x = e.mul(x, delayed(x, 2**level))
    return e.slice(x, axis, None, None, order)


def _shift(e: Emitter, x: Tensor, axis: int, distance: int) -> Tensor:
    return e.pad(x, [(distance, -distance) if index == axis else (0, 0) for index in range(len(x.shape))])


def softmax_axes(node: Node, x: Tensor, opset: int) -> Sequence[int]:
    if opset >= 13:
        return [node.attribute("axis", -1)]
    return range(positive_axis(node.attribute("axis", 1), x), len(x.shape))


@operator("Softmax")
def _softmax(e: Emitter, node: Node) -> Tensor:
    return softmax(e, node[0], softmax_axes(node, node[0], node.opset))


@operator("LogSoftmax", flops=3)
def _log_softmax(e: Emitter, node: Node) -> Tensor:
    axes = softmax_axes(node, node[0], node.opset)
    shifted = e.sub(node[0], e.reduce("max", node[0], axes))
    return e.sub(shifted, e.unary("log", e.reduce("sum", e.unary("exp", shifted), axes)))


@operator("Hardmax", flops=2)
def _hardmax(e: Emitter, node: Node) -> Tensor:
    x = node[0]
    axis = positive_axis(softmax_axes(node, x, node.opset)[0], x)
    rows = x if node.opset >= 13 else e.reshape(x, (*x.shape[:axis], -1))
    first = first_hit(e, e.binary("equal", rows, e.reduce("max", rows, [axis])), axis)
    return e.reshape(e.binary("equal", first, places_along(e, rows, axis)), x.shape)


def per_channel(e: Emitter, vector: Tensor, x: Tensor) -> Tensor:
    return e.reshape(vector, (-1, *[1] * (len(x.shape) - 2)))


def _trailing_axes(node: Node) -> range:
    node.ignore("stash_type")
    return range(positive_axis(node.attribute("axis", -1), node[0]), len(node[0].shape))


@operator(
    "BatchNormalization",
    note="Folded into the layer before it where that has weights. Uses stored statistics.",
    flops=2,
)
def _batch_norm(e: Emitter, node: Node) -> Tensor:
    node.ignore("momentum")
    node.choice("spatial", 1)
    x, epsilon = node[0], node.attribute("epsilon", 1e-5)
    scale, bias, mean, variance = (per_channel(e, node[index], x) for index in range(1, 5))
    if node.attribute("training_mode", 0) or node.output_count > 1:
        return norm(e, x, [0, *range(2, len(x.shape))], epsilon, scale, bias)
    gain = e.mul(scale, e.unary("rsqrt", e.add(variance, epsilon)))
    return e.add(e.mul(x, gain), e.sub(bias, e.mul(mean, gain)))


def _with_statistics(
    e: Emitter, node: Node, x: Tensor, axes: Sequence[int], epsilon: float, first: int
) -> list[Tensor]:
    """The norm by the scale at input `first`. Its mean and inverse deviation are further outputs, which few want."""
    y = norm(e, x, axes, epsilon, node[first], node.optional(first + 1) or 0.0)
    if node.output_count == 1:
        return [y]
    counted, (_, mean, _, inverse) = len(e.spelt), moments(e, x, axes, epsilon)
    del e.spelt[counted:]  # The norm has them anyway.
    return [y, mean, inverse]


@operator("LayerNormalization")
def _layer_norm(e: Emitter, node: Node) -> list[Tensor]:
    return _with_statistics(e, node, node[0], _trailing_axes(node), node.attribute("epsilon", 1e-5), 1)


@operator("RMSNormalization", "SimplifiedLayerNormalization")
def _rms_norm(e: Emitter, node: Node) -> Tensor:
    return norm(e, node[0], _trailing_axes(node), node.attribute("epsilon", 1e-5), node[1], 0.0, centred=False)


@operator("com.microsoft.SkipLayerNormalization")
def _skip_layer_norm(e: Emitter, node: Node) -> list[Tensor]:
    total = e.add(e.add(node[0], node.optional(4) or 0.0), node[1])
    return [*_with_statistics(e, node, total, [-1], node.attribute("epsilon", 1e-12), 2), total][: node.output_count]


@operator("com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_rms_norm(e: Emitter, node: Node) -> list[Tensor]:
    total, epsilon = e.add(e.add(node[0], node.optional(3) or 0.0), node[1]), node.attribute("epsilon", 1e-12)
    y = norm(e, total, [-1], epsilon, node[2], 0.0, centred=False)
    counted, inverse = len(e.spelt), e.unary("rsqrt", e.add(e.reduce("mean", e.mul(total, total), [-1]), epsilon))
    del e.spelt[counted:]  # The norm has it anyway.
    return [y, e.derive(inverse.shape, partial(np.zeros, inverse.shape, np.float32)), inverse, total]


@operator("InstanceNormalization")
def _instance_norm(e: Emitter, node: Node) -> Tensor:
    x = node[0]
    scale, bias = (per_channel(e, node[index], x) for index in (1, 2))
    return norm(e, x, range(2, len(x.shape)), node.attribute("epsilon", 1e-5), scale, bias)


@operator("GroupNormalization")
def _group_norm(e: Emitter, node: Node) -> Tensor:
    node.ignore("stash_type")
    x, groups = node[0], node.required("num_groups")
    grouped = e.reshape(x, (x.shape[0], groups, -1, *x.shape[2:]))
    # Before opset 21 there is a scale and a bias for each group, and since then for each channel.
    scale, bias = (e.reshape(node[index], (groups, -1, *[1] * (len(x.shape) - 2))) for index in (1, 2))
    y = norm(e, grouped, range(2, len(grouped.shape)), node.attribute("epsilon", 1e-5), scale, bias)
    return e.reshape(y, x.shape)


@operator("MeanVarianceNormalization", flops=5)
def _mean_variance_norm(e: Emitter, node: Node) -> Tensor:
    axes = node.attribute("axes", [0, 2, 3])
    centred = e.sub(node[0], e.reduce("mean", node[0], axes))
    deviation = e.unary("sqrt", e.reduce("mean", e.mul(centred, centred), axes))
    return e.div(centred, e.add(deviation, node.attribute("epsilon", 1e-9)))


@operator("LpNormalization", flops=3)
def _lp_norm(e: Emitter, node: Node) -> Tensor:
    length = _REDUCERS[f"ReduceL{node.choice('p', 2, 1)}"](e, node[0], [node.attribute("axis", -1)])
    return e.div(node[0], e.binary("max", length, float(np.finfo(np.float32).tiny)))


@operator("LRN")
def _local_response_norm(e: Emitter, node: Node) -> Tensor:
    x, size = node[0], node.required("size")
    squares, channels, node.flops = e.mul(x, x), sample(x.shape[1]), x.size * (size + 4)
    distances = range(-min(size // 2, channels - 1), min((size + 1) // 2, channels))
    total = reduce(e.add, [_shift(e, squares, 1, distance) for distance in distances])
    base = e.add(e.mul(total, node.attribute("alpha", 1e-4) / size), node.attribute("bias", 1.0))
    return e.mul(x, e.binary("pow", base, -node.attribute("beta", 0.75)))
