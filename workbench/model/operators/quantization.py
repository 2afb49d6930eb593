"""Integer models. Their rounding and saturation are part of their function, so they are executed."""

from collections.abc import Callable
from functools import partial
from statistics import NormalDist

import numpy as np
from onnx import TensorProto

from workbench.core.errors import InputError, UnsupportedError
from workbench.ir import Tensor
from workbench.ir.compounds import softmax
from workbench.ir.constants import positions
from workbench.ir.emitter import Emitter, positive_axis
from workbench.model.operators.arithmetic import leaky_relu
from workbench.model.operators.movement import gather
from workbench.model.operators.normalization import keep_or_drop, softmax_axes
from workbench.model.operators.products import transposed_product
from workbench.model.operators.table import INTEGER_RANGES, QUANTISATION, Node, check_element_type, family
from workbench.model.operators.windows import average_pool, channels_first, channels_last, convolve, global_average

operator = family(QUANTISATION)


def _along(e: Emitter, parameter: Tensor | None, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or zero point, shaped to broadcast against x."""
    if parameter is None:
        return e.constant(0)
    if parameter.size == 1:
        return e.reshape(parameter, ())
    if block_size:
        return e.take(parameter, axis, positions(x.shape[axis]) // block_size, (x.shape[axis],))
    if len(parameter.shape) > 1:
        return parameter
    return e.reshape(parameter, (-1, *[1] * (len(x.shape) - positive_axis(axis, x) - 1)))


def _saturate(e: Emitter, node: Node, steps: Tensor, zero: Tensor, element_type: int) -> Tensor:
    check_element_type(element_type)
    if element_type not in INTEGER_RANGES:
        raise UnsupportedError("quantising to floats")
    node.output_types[0] = element_type
    return e.clip(e.add(e.unary("round", steps), zero), *INTEGER_RANGES[element_type])


def _centred(e: Emitter, node: Node, index: int, zero_index: int, axis: int = 0) -> Tensor:
    return e.sub(node[index], _along(e, node.optional(zero_index), node[index], axis))


def _real(e: Emitter, node: Node, index: int, axis: int = 0) -> Tensor:
    """The input that its scale and zero point follow, dequantised."""
    return e.mul(_centred(e, node, index, index + 2, axis), _along(e, node[index + 1], node[index], axis))


def _requantize(e: Emitter, node: Node, y: Tensor, scale_index: int) -> Tensor:
    return _to_output(e, node, e.exact_div(y, _along(e, node[scale_index], y, 0)), scale_index + 1)


def _to_output(e: Emitter, node: Node, steps: Tensor, zero_index: int) -> Tensor:
    zero = node.optional(zero_index)
    return _saturate(e, node, steps, _along(e, zero, steps, 0), node.input_types[zero_index if zero else 0])


def _rescale(e: Emitter, node: Node, sums: Tensor, scale: Tensor, scale_index: int) -> Tensor:
    """Integer sums times one ratio of scales, as runtimes do it, so that every sum rounds as it does there."""
    return _to_output(e, node, e.mul(sums, e.exact_div(scale, _along(e, node[scale_index], sums, 0))), scale_index + 1)


def _parameters(e: Emitter, node: Node) -> tuple[Tensor, Tensor]:
    axis, block_size = node.attribute("axis", 1), node.attribute("block_size", 0)
    return _along(e, node[1], node[0], axis, block_size), _along(e, node.optional(2), node[0], axis, block_size)


@operator("QuantizeLinear", "com.microsoft.QuantizeLinear", note="To integers of 4 to 16 bits.", flops=5)
def _quantize(e: Emitter, node: Node) -> Tensor:
    node.ignore("saturate")
    node.choice("precision", 0, TensorProto.FLOAT)
    scale, zero = _parameters(e, node)
    element_type = node.attribute("output_dtype") or (node.input_types[2] if node.optional(2) else TensorProto.UINT8)
    return _saturate(e, node, e.exact_div(node[0], scale), zero, element_type)


@operator("DequantizeLinear", "com.microsoft.DequantizeLinear", note="Free in front of weights.", flops=2)
def _dequantize(e: Emitter, node: Node) -> Tensor:
    scale, zero = _parameters(e, node)
    node.output_types = [node.attribute("output_dtype") or node.input_types[1]]
    return e.mul(e.sub(node[0], zero), scale)


def _quantize_dynamically(e: Emitter, node: Node, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    axes = range(len(x.shape))
    low = e.binary("min", e.reshape(e.reduce("min", x, axes), ()), 0.0)
    span = e.sub(e.unary("relu", e.reshape(e.reduce("max", x, axes), ())), low)
    scale = e.add(e.exact_div(span, 255.0), e.binary("equal", span, 0.0))
    zero = e.unary("round", e.exact_div(e.mul(low, -1.0), scale))
    return _saturate(e, node, e.exact_div(x, scale), zero, TensorProto.UINT8), scale, zero


@operator("DynamicQuantizeLinear", flops=7)
def _dynamic_quantize(e: Emitter, node: Node) -> tuple[Tensor, ...]:
    node.output_types = [TensorProto.UINT8, TensorProto.FLOAT, TensorProto.UINT8]
    return _quantize_dynamically(e, node, node[0])


@operator("MatMulInteger", flops=0)
def _matmul_integer(e: Emitter, node: Node) -> Tensor:
    node.output_types = [TensorProto.INT32]
    return e.matmul(_centred(e, node, 0, 2, axis=-2), _centred(e, node, 1, 3, axis=-1))


@operator("ConvInteger", flops=0)
def _conv_integer(e: Emitter, node: Node) -> Tensor:
    node.output_types = [TensorProto.INT32]
    return convolve(e, node, _centred(e, node, 0, 2), _centred(e, node, 1, 3), None)


@operator("QLinearMatMul", flops=0)
def _qlinear_matmul(e: Emitter, node: Node) -> Tensor:
    product = e.matmul(_centred(e, node, 0, 2, axis=-2), _centred(e, node, 3, 5, axis=-1))
    scale = e.mul(_along(e, node[1], node[0], -2), _along(e, node[4], node[3], -1))
    return _rescale(e, node, product, scale, 6)


def _on_images(e: Emitter, node: Node, x: Tensor, layer: Callable[[Tensor], Tensor]) -> Tensor:
    """`layer` takes and gives them with their channels first."""
    return channels_last(e, layer(channels_first(e, x))) if node.attribute("channels_last", 0) else layer(x)


@operator("QLinearConv", "com.microsoft.QLinearConv")
def _qlinear_conv(e: Emitter, node: Node) -> Tensor:
    def layer(x: Tensor) -> Tensor:
        sums = convolve(e, node, x, _centred(e, node, 3, 5), node.optional(8))
        node.flops = sums.size * bool(node.optional(8))
        return _rescale(e, node, sums, _along(e, e.mul(node[1], node[4]), sums, 1), 6)

    return _on_images(e, node, _centred(e, node, 0, 2), layer)


@operator("com.microsoft.QGemm")
def _qgemm(e: Emitter, node: Node) -> Tensor:
    node.output_types = [TensorProto.FLOAT]
    columns = 0 if node.attribute("transB", 0) else 1
    product = transposed_product(e, node, _centred(e, node, 0, 2), _centred(e, node, 3, 5, columns))
    sums = e.add(product, node.optional(6) or 0)
    scale, node.flops = e.mul(e.mul(node[1], node.attribute("alpha", 1.0)), node[4]), sums.size * bool(node.optional(6))
    return _rescale(e, node, sums, scale, 7) if node.optional(7) else e.mul(sums, scale)


@operator("com.microsoft.MatMulIntegerToFloat")
def _matmul_integer_to_float(e: Emitter, node: Node) -> Tensor:
    node.output_types = [node.input_types[2]]
    product = e.matmul(_centred(e, node, 0, 4, axis=-2), _centred(e, node, 1, 5, axis=-1))
    node.flops = product.size * bool(node.optional(6))
    return e.add(e.mul(e.mul(product, node[3]), node[2]), node.optional(6) or 0.0)


@operator("com.microsoft.DynamicQuantizeMatMul")
def _dynamic_quantize_matmul(e: Emitter, node: Node) -> Tensor:
    quantized, scale, zero = _quantize_dynamically(e, node, node[0])
    product = e.matmul(e.sub(quantized, zero), _real(e, node, 1, -1))
    node.output_types, node.flops = [TensorProto.FLOAT], product.size * bool(node.optional(4))
    return e.add(e.mul(product, scale), node.optional(4) or 0.0)


def _unpacked(packed: np.ndarray, bits: int) -> np.ndarray:
    """Along the last axis, the lowest bits of each byte first."""
    if bits == 8:
        return packed
    parts = packed.astype(np.uint8)[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & 2**bits - 1
    return parts.reshape(*packed.shape[:-1], -1)


def _stored_operands(node: Node, *indices: int) -> list[Tensor]:
    operands = [x for index in indices if (x := node.optional(index))]
    if not all(x.is_constant for x in operands):
        raise UnsupportedError("weights known only at run time")
    return operands


@operator("com.microsoft.MatMulNBits", note="Weights of 2, 4 or 8 bits, in blocks. It computes in floats.")
def _matmul_n_bits(e: Emitter, node: Node) -> Tensor:
    node.ignore("accuracy_level")  # The least that a runtime may have.
    node.choice("weight_prepacked", 0)
    inputs, outputs, block_size = node.required("K"), node.required("N"), node.required("block_size")
    bits, blocks = node.choice("bits", 4, 2, 8), -(-inputs // block_size)
    if node[1].size * 8 != outputs * blocks * block_size * bits or node[2].size != outputs * blocks:
        raise InputError(f"its weights and scales are not those of {inputs}×{outputs} in blocks of {block_size}")

    def matrix(scales: np.ndarray, packed: np.ndarray, zeros: np.ndarray | None = None) -> np.ndarray:
        values = _unpacked(packed.reshape(outputs, -1), bits).reshape(outputs, blocks, -1).astype(np.float32)
        if zeros is not None and zeros.dtype.kind != "f":
            zeros = _unpacked(zeros.reshape(outputs, -1), bits)[:, :blocks]
        values -= 2 ** (bits - 1) if zeros is None else zeros.reshape(outputs, blocks, 1)
        values *= scales.reshape(outputs, blocks, 1)
        return values.reshape(outputs, -1)[:, :inputs].T

    product = e.matmul(node[0], e.derive((inputs, outputs), matrix, *_stored_operands(node, 2, 1, 3)))
    return e.add(product, node.optional(5) or 0.0)


def _four_bit_levels(is_normal: bool) -> np.ndarray:
    """What each code stands for in bitsandbytes' FP4, or in NF4: quantiles of a normal (QLoRA, appendix E)."""
    if not is_normal:
        sizes = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3], np.float32) / 12
        return np.concatenate([sizes, -sizes])
    last = 1 - (1 / 30 + 1 / 32) / 2
    shares = (*np.linspace(1 - last, 0.5, 7, endpoint=False), *np.linspace(0.5, last, 9))
    return np.array([NormalDist().inv_cdf(share) / NormalDist().inv_cdf(last) for share in shares], np.float32)


@operator("com.microsoft.MatMulBnb4", note="Weights in FP4 or NF4, in blocks. It computes in floats.")
def _matmul_bnb4(e: Emitter, node: Node) -> Tensor:
    node.ignore("training_mode")
    node.choice("transB", 1)
    inputs, outputs, block_size = node.required("K"), node.required("N"), node.required("block_size")
    count, levels = inputs * outputs, _four_bit_levels(node.choice("quant_type", 1, 0))
    if block_size < 1 or node[1].size != -(-count // 2) or node[2].size != -(-count // block_size):
        raise InputError(f"its weights and scales are not those of {inputs}×{outputs} in blocks of {block_size}")

    def matrix(scales: np.ndarray, packed: np.ndarray) -> np.ndarray:
        codes = _unpacked(packed.reshape(-1, 1), 4)[:, ::-1].ravel()[:count]
        return (levels[codes] * scales.ravel().repeat(min(block_size, count))[:count]).reshape(outputs, inputs).T

    return e.matmul(node[0], e.derive((inputs, outputs), matrix, *_stored_operands(node, 2, 1)))


@operator("com.microsoft.GatherBlockQuantized", flops=2)
def _gather_block_quantized(e: Emitter, node: Node) -> Tensor:
    data, block_size, bits = node[0], node.attribute("block_size", 128), node.choice("bits", 4, 2, 8)
    axis, is_bytes = positive_axis(node.attribute("quantize_axis", 1), data), node.input_types[0] == TensorProto.UINT8
    packed_bits, node.output_types = bits if is_bytes else 8, [node.input_types[2]]
    shape = (*data.shape[:-1], data.shape[-1] * 8 // packed_bits)

    def table(scales: np.ndarray, values: np.ndarray, zeros: np.ndarray | None = None) -> np.ndarray:
        spread = partial(np.take, indices=np.arange(shape[axis]) // block_size, axis=axis)
        zero = is_bytes * 2 ** (bits - 1) if zeros is None else spread(_unpacked(zeros, packed_bits))
        return (_unpacked(values, packed_bits).astype(np.float32) - np.float32(zero)) * spread(scales)

    real = e.derive(shape, table, *_stored_operands(node, 2, 0, 3))
    return gather(e, real, node[1], positive_axis(node.attribute("gather_axis", 0), data))


def _qlinear_binary(function: str, e: Emitter, node: Node) -> Tensor:
    return _requantize(e, node, e.binary(function, _real(e, node, 0), _real(e, node, 3)), 6)


def _qlinear_unary(formula: Callable[[Emitter, Node, Tensor], Tensor], e: Emitter, node: Node) -> Tensor:
    return _on_images(e, node, _real(e, node, 0), lambda x: _requantize(e, node, formula(e, node, x), 3))


def _mean(e: Emitter, node: Node, x: Tensor) -> Tensor:
    axes, node.flops = [positive_axis(axis, x) for axis in node.attribute("axes") or range(len(x.shape))], x.size
    return keep_or_drop(e, node, e.reduce("mean", x, axes), axes)


_UNARY: dict[str, Callable[[Emitter, Node, Tensor], Tensor]] = {
    "Sigmoid": lambda e, n, x: e.unary("sigmoid", x),
    "LeakyRelu": lambda e, n, x: leaky_relu(e, x, n.attribute("alpha", 0.01)),
    "AveragePool": average_pool,
    "GlobalAveragePool": global_average,
    "ReduceMean": _mean,
}
_UNARY_FLOPS = {"Sigmoid": 11, "LeakyRelu": 9}  # The function's, and 7 to leave integers and return.
for _name in ("Add", "Mul"):
    operator(f"com.microsoft.QLinear{_name}", flops=10)(partial(_qlinear_binary, _name.lower()))
for _name, _formula in _UNARY.items():
    operator(f"com.microsoft.QLinear{_name}", flops=_UNARY_FLOPS.get(_name))(partial(_qlinear_unary, _formula))


@operator("com.microsoft.QLinearSoftmax", flops=10)
def _qlinear_softmax(e: Emitter, node: Node) -> Tensor:
    """onnxruntime rounds the steps in a probability of 1 down, so that a scale of 1/255 in float32 gives 254."""
    x, steps = _real(e, node, 0), e.unary("floor", e.div(1.0, _along(e, node[3], node[0], 0)))
    return _to_output(e, node, e.mul(softmax(e, x, softmax_axes(node, x, node.required("opset"))), steps), 4)


@operator("com.microsoft.QLinearConcat", flops=7)
def _qlinear_concat(e: Emitter, node: Node) -> Tensor:
    parts = [_real(e, node, index) for index in range(2, len(node.input_types), 3)]
    return _requantize(e, node, e.concat(parts, node.required("axis")), 0)


@operator("com.microsoft.QLinearWhere", flops=10)
def _qlinear_where(e: Emitter, node: Node) -> Tensor:
    return _requantize(e, node, e.where(node[0], _real(e, node, 1), _real(e, node, 4)), 7)
