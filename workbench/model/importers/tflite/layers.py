"""Convolutions, matrix products, pooling and resizing."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from workbench.core.errors import InputError, UnsupportedError
from workbench.model.importers.tflite.step import RULES, Step, rule
from workbench.model.importers.tflite.values import same_grid

_VALID = 1


def _per_side(s: Step, option: str, count: int) -> list[int]:
    """Such as the strides, for the option `Stride{}`."""
    numbers = [s.option(option.format(side), 1) for side in "DHW"[-count:]]
    if min(numbers) < 1:
        raise InputError(f"its strides or dilations are {numbers}")
    return numbers


def _window(s: Step, kernel: Sequence[int], dilations: Sequence[int]) -> dict[str, Any]:
    """Padding that holds for any size of image, wherever onnxruntime takes it in that form."""
    strides = _per_side(s, "Stride{}", len(kernel))
    window: dict[str, Any] = {"kernel_shape": kernel, "strides": strides}
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    if s.option("Padding") == _VALID or max(spans) == 1:
        return window
    if max(strides) > 1 and max(dilations) == 1 and min(np.subtract(spans, strides)) >= -1:
        return window | {"auto_pad": "SAME_UPPER"}
    if max(strides) > 1 and min(s[0].tensor.signature[1:-1]) < 0:
        raise UnsupportedError("such strides over an image of any size")
    sides = zip(spans, strides, s[0].shape[1:-1], strict=True)
    totals = [max(span - (size % stride or stride), 0) for span, stride, size in sides]
    return window | {"pads": [total // 2 for total in totals] + [total - total // 2 for total in totals]}


def _convolution(order: Sequence[int], s: Step) -> None:
    """`order` takes the filter's axes to ONNX's."""
    _, per_group, *kernel = (s[1].shape[axis] for axis in order)
    dilations = _per_side(s, "Dilation{}Factor", len(kernel))
    window = _window(s, kernel, dilations)
    window.update(dilations=dilations, group=max(s[0].shape[-1] // per_group, 1))
    if _sums_integers(s):
        _integer_convolution(s, order, window)
    else:
        bias = [s.read(2)] if s.optional(2) else []
        s.give(s.add("Conv", s.read(0, True), s.arranged(1, order), *bias, **window), True)


def _sums_integers(s: Step) -> bool:
    x, weight, bias, y = s[0], s[1], s.optional(2), s.outputs[0]
    is_bias_whole = not bias or (bias.is_constant and bias.tensor.element_type == TensorProto.INT32)
    is_per_tensor = all(each.is_bytes and len(each.grid.scales) == 1 for each in (x, y))
    is_stored = weight.is_constant and weight.is_bytes and is_bias_whole
    return is_per_tensor and is_stored and x.tensor.element_type == y.tensor.element_type and s.only_saturates


def _integer_convolution(s: Step, order: Sequence[int], window: dict[str, Any]) -> None:
    """Sums of integers are exact. Sums of floats now and then round the other way, which a deep network magnifies."""
    writer, x, y = s.writer, s[0], s.outputs[0]
    if x.unpadded and not window.keys() & {"pads", "auto_pad"}:
        x, pads = x.unpadded
        window = window | {"pads": pads}
    before, own, after = (writer.grid(each.grid, each.tensor.element_type) for each in (x, s[1], y))
    inputs = [writer.read(x, True, real=False), *before, writer.weight(s[1], order, real=False), *own, *after]
    bias = [writer.weight(s[2], [0], real=False)] if s.optional(2) else []
    y.forms[True, False] = s.add("QLinearConv", *inputs, *bias, **window)


RULES["CONV_2D"] = partial(_convolution, (0, 3, 1, 2))
RULES["DEPTHWISE_CONV_2D"] = partial(_convolution, (3, 0, 1, 2))
RULES["CONV_3D"] = partial(_convolution, (4, 3, 0, 1, 2))


@rule("TRANSPOSE_CONV")
def _transposed_convolution(s: Step) -> None:
    kernel, strides = np.array(s[1].shape[1:3]), np.array(_per_side(s, "Stride{}", 2))
    is_valid, sides = s.option("Padding") == _VALID, np.array(s[2].shape[1:3])
    # What the result has beyond (input - 1) × stride. A computed shape is taken to be Keras's.
    beyond = np.maximum(kernel, strides) if is_valid else strides
    if s[0].is_constant:
        beyond = np.array(s[0].integers()[1:3]) - (sides - 1) * strides
    cropped = np.maximum(kernel - beyond, 0)
    pads, extra = (
        [*(cropped // 2).tolist(), *(cropped - cropped // 2).tolist()],
        np.maximum(beyond - kernel, 0).tolist(),
    )
    inputs = [s.read(2, True), s.arranged(1, (3, 0, 1, 2)), *([s.read(3)] if s.optional(3) else [])]
    s.give(s.add("ConvTranspose", *inputs, strides=strides.tolist(), pads=pads, output_padding=extra), True)


@rule("FULLY_CONNECTED")
def _fully_connected(s: Step) -> None:
    if s.option("WeightsFormat"):
        raise UnsupportedError("shuffled weights")
    x, (_, width), keeps = s.read(0), s[1].shape, s.option("KeepNumDims")
    if not keeps and (s[0].rank != 2 or s[0].shape[1] != width):
        x = s.add("Reshape", x, s.ints([-1, width]), part="rows")
    if keeps and s[0].rank != 2:
        y = s.add("MatMul", x, s.arranged(1, (1, 0)))
        s.give(s.add("Add", y, s.read(2), part="bias") if s.optional(2) else y)
    else:
        s.give(s.add("Gemm", x, s.read(1), *([s.read(2)] if s.optional(2) else []), transB=1))


@rule("BATCH_MATMUL")
def _batch_matmul(s: Step) -> None:
    def operand(index: int, is_turned: bool) -> str:
        rank = s[index].rank
        return s.arranged(index, [*range(rank - 2), rank - 1, rank - 2]) if is_turned else s.read(index)

    s.give(s.add("MatMul", operand(0, s.option("AdjX")), operand(1, s.option("AdjY"))))


def _pooled(operator: str, s: Step, x: str) -> str:
    return s.add(operator, x, **_window(s, [s.option("FilterHeight"), s.option("FilterWidth")], [1, 1]))


RULES["MAX_POOL_2D"] = lambda s: s.move(_pooled("MaxPool", s, s.read(0, True)), True)
RULES["AVERAGE_POOL_2D"] = lambda s: s.give(_pooled("AveragePool", s, s.read(0, True)), True)


@rule("L2_POOL_2D")
def _l2_pool(s: Step) -> None:
    squares = s.add("Mul", s.read(0, True), s.read(0, True), part="square")
    s.give(s.add("Sqrt", _pooled("AveragePool", s, squares), part="root"), True)


@rule("LOCAL_RESPONSE_NORMALIZATION")
def _local_response(s: Step) -> None:
    size = 2 * s.option("Radius") + 1
    settings = {"alpha": s.option("Alpha") * size, "beta": s.option("Beta"), "bias": s.option("Bias")}
    s.give(s.add("LRN", s.read(0, True), size=size, **settings), True)


def _resize(mode: str, s: Step) -> None:
    x, corners, centres = s.read(0, True), s.option("AlignCorners"), s.option("HalfPixelCenters")
    how = {"coordinate_transformation_mode": "align_corners" if corners else "half_pixel" if centres else "asymmetric"}
    if mode == "nearest":
        how["nearest_mode"] = "round_prefer_ceil" if corners or centres else "floor"
    sizes = s.add("Concat", s.add("Shape", x, part="shape", end=2), s.read(1), part="sizes", axis=0)
    (s.move if mode == "nearest" else s.give)(s.add("Resize", x, "", "", sizes, mode=mode, **how), True)


RULES["RESIZE_BILINEAR"] = partial(_resize, "linear")
RULES["RESIZE_NEAREST_NEIGHBOR"] = partial(_resize, "nearest")


@rule("FAKE_QUANT")
def _fake_quant(s: Step) -> None:
    if s.option("NumBits") != 8 or s.option("NarrowRange"):
        raise UnsupportedError("another range than that of 8 bits")
    (x, swapped, _), scale = s.as_it_is(), (s.option("Max") - s.option("Min")) / 255
    grid = s.number(scale), s.writer.literal(min(max(round(-s.option("Min") / scale), 0), 255), np.uint8)
    s.give(s.add("DequantizeLinear", s.add("QuantizeLinear", x, *grid), *grid, part="dequantize"), swapped)


@rule("QUANTIZE", "DEQUANTIZE", "DENSIFY")
def _same_numbers(s: Step) -> None:
    x, y = s[0], s.outputs[0]
    if x.is_constant and (not y.tensor.quantization or same_grid(x, y)):
        y.tensor = x.tensor  # It stays a weight, which each reader stores in its own order.
    else:
        s.move(*s.as_it_is()[:2])
