"""Activations, broadcasting arithmetic, comparisons and casts."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np
from numpy.typing import DTypeLike
from onnx import TensorProto
from onnx.helper import tensor_dtype_to_np_dtype

from workbench.core.errors import UnsupportedError
from workbench.ir import Tensor
from workbench.ir.emitter import Emitter
from workbench.ir.sizes import truncated_quotient
from workbench.model.operators.table import FLOAT_TYPES, INTEGER_RANGES, Node, check_element_type, family

activation = family("Activations")
operator = family("Arithmetic and logic")


def leaky_relu(e: Emitter, x: Tensor, slope: Tensor | float) -> Tensor:
    if isinstance(slope, float) and 0 <= slope <= 1:
        return e.binary("max", x, e.mul(x, slope) if slope else 0.0)
    return e.add(e.unary("relu", x), e.mul(e.binary("min", x, 0.0), slope))


def hard_sigmoid(e: Emitter, x: Tensor, slope: float, offset: float) -> Tensor:
    return e.clip(e.add(e.mul(x, slope), offset), 0.0, 1.0)


def _elu(e: Emitter, x: Tensor, alpha: float, rate: float = 1.0) -> Tensor:
    below = e.sub(e.unary("exp", e.mul(e.binary("min", x, 0.0), rate)), 1.0)
    return e.add(e.unary("relu", x), e.mul(below, alpha))


def _gelu(e: Emitter, x: Tensor, node: Node) -> Tensor:
    return e.unary("gelu" if node.choice("approximate", "none", "tanh") == "none" else "gelu_tanh", x)


def _shrink(e: Emitter, x: Tensor, node: Node) -> Tensor:
    shifted = e.sub(x, e.mul(e.unary("sign", x), node.attribute("bias", 0.0)))
    return e.binary("mask", shifted, e.binary("less", node.attribute("lambd", 0.5), e.unary("abs", x)))


def _clip(e: Emitter, x: Tensor, node: Node) -> Tensor:
    # An absent bound is left out: an infinite one would turn integers into floats, which hold fewer digits.
    for index, name, function in ((1, "min", "max"), (2, "max", "min")):
        if (bound := node.optional(index) or node.attribute(name)) is not None:
            x = e.binary(function, x, bound)
    return x


def _at_most(e: Emitter, a: Tensor, b: Tensor) -> Tensor:
    """False where either is NaN, which `not b < a` would not be."""
    return e.binary("equal", e.binary("min", a, b), a)


def _is_infinite(e: Emitter, x: Tensor, node: Node) -> Tensor:
    wanted = [
        end for name, end in (("positive", math.inf), ("negative", -math.inf)) if node.attribute(f"detect_{name}", 1)
    ]
    return reduce(e.add, [e.binary("equal", x, end) for end in wanted] or [e.binary("less", x, -math.inf)])


def _swish(e: Emitter, x: Tensor, rate: float) -> Tensor:
    return e.mul(x, e.unary("sigmoid", e.mul(x, rate)))


def _hyperbolic(e: Emitter, x: Tensor, function: str) -> Tensor:
    return e.mul(e.binary(function, e.unary("exp", x), e.unary("exp", e.mul(x, -1.0))), 0.5)


Formula = Callable[[Emitter, Tensor, Node], Tensor]

# Each one's operations for an element, if they are not those of its formula, and that formula.
_ACTIVATIONS: dict[str, tuple[int | None, Formula]] = {
    "Relu": (None, lambda e, x, n: e.unary("relu", x)),
    "Sigmoid": (None, lambda e, x, n: e.unary("sigmoid", x)),
    "Tanh": (None, lambda e, x, n: e.unary("tanh", x)),
    "Softplus": (None, lambda e, x, n: e.unary("softplus", x)),
    "Gelu": (None, _gelu),
    "com.microsoft.Gelu": (None, _gelu),
    "com.microsoft.BiasGelu": (None, lambda e, x, n: e.unary("gelu", e.add(x, n[1]))),
    "com.microsoft.FastGelu": (None, lambda e, x, n: e.unary("gelu_tanh", e.add(x, n.optional(1) or 0.0))),
    "com.microsoft.QuickGelu": (6, lambda e, x, n: _swish(e, x, n.attribute("alpha", 1.702))),
    "LeakyRelu": (2, lambda e, x, n: leaky_relu(e, x, n.attribute("alpha", 0.01))),
    "PRelu": (2, lambda e, x, n: leaky_relu(e, x, n[1])),
    "Elu": (4, lambda e, x, n: _elu(e, x, n.attribute("alpha", 1.0))),
    "Celu": (5, lambda e, x, n: _elu(e, x, n.attribute("alpha", 1.0), 1 / n.attribute("alpha", 1.0))),
    "Selu": (5, lambda e, x, n: e.mul(_elu(e, x, n.attribute("alpha", 1.67326319)), n.attribute("gamma", 1.05070102))),
    "HardSigmoid": (4, lambda e, x, n: hard_sigmoid(e, x, n.attribute("alpha", 0.2), n.attribute("beta", 0.5))),
    "HardSwish": (None, lambda e, x, n: e.mul(x, hard_sigmoid(e, x, 1 / 6, 0.5))),
    "Swish": (5, lambda e, x, n: _swish(e, x, n.attribute("alpha", 1.0))),
    "SwiGLU": (6, lambda e, x, n: e.mul(_swish(e, x, n.attribute("alpha", 1.0)), n[1])),
    "GeGLU": (None, lambda e, x, n: e.mul(_gelu(e, x, n), n[1])),
    "Mish": (None, lambda e, x, n: e.mul(x, e.unary("tanh", e.unary("softplus", x)))),
    "Softsign": (None, lambda e, x, n: e.div(x, e.add(e.unary("abs", x), 1.0))),
    "ThresholdedRelu": (1, lambda e, x, n: e.binary("mask", x, e.binary("less", n.attribute("alpha", 1.0), x))),
    "Shrink": (4, _shrink),
    "Clip": (2, _clip),
}
_FORMULAS: dict[str, tuple[int | None, Formula]] = {
    "Neg": (None, lambda e, x, n: e.mul(x, -1)),
    "Not": (None, lambda e, x, n: e.sub(1, x)),
    "Reciprocal": (1, lambda e, x, n: e.div(1.0, x)),
    "Ceil": (1, lambda e, x, n: e.mul(e.unary("floor", e.mul(x, -1)), -1)),
    "Tan": (1, lambda e, x, n: e.div(e.unary("sin", x), e.unary("cos", x))),
    "Sinh": (None, lambda e, x, n: _hyperbolic(e, x, "sub")),
    "Cosh": (None, lambda e, x, n: _hyperbolic(e, x, "add")),
    "Sub": (1, lambda e, x, n: e.sub(x, n[1])),
    "Mean": (None, lambda e, x, n: e.div(reduce(e.add, n.all_inputs()), float(len(n.all_inputs())))),
}
_PREDICATES: dict[str, tuple[int | None, Formula]] = {
    "Equal": (None, lambda e, x, n: e.binary("equal", x, n[1])),
    "Less": (None, lambda e, x, n: e.binary("less", x, n[1])),
    "Greater": (None, lambda e, x, n: e.binary("less", n[1], x)),
    "LessOrEqual": (1, lambda e, x, n: _at_most(e, x, n[1])),
    "GreaterOrEqual": (1, lambda e, x, n: _at_most(e, n[1], x)),
    "Xor": (1, lambda e, x, n: e.unary("abs", e.sub(x, n[1]))),
    "IsNaN": (1, lambda e, x, n: e.sub(1, e.binary("equal", x, x))),
    "IsInf": (1, _is_infinite),
}
_BROADCASTING = ("SwiGLU", "GeGLU", "Sub", "Mean", "Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Xor")
_UNARY = ("Abs", "Cos", "Erf", "Exp", "Floor", "Log", "Round", "Sign", "Sin", "Sqrt")
_VARIADIC = {"Add": "add", "Sum": "add", "Mul": "mul", "And": "mul", "Max": "max", "Or": "max", "Min": "min"}


def _apply(name: str, formula: Formula, e: Emitter, node: Node) -> Tensor:
    if name in _PREDICATES:
        node.output_types = [TensorProto.BOOL]
    return formula(e, node[0], node)


def _unary(function: str, e: Emitter, node: Node) -> Tensor:
    return e.unary(function, node[0])


def _variadic(function: str, e: Emitter, node: Node) -> Tensor:
    return reduce(partial(e.binary, function), node.all_inputs())


for _enter, _table in (activation, _ACTIVATIONS), (operator, _FORMULAS | _PREDICATES):
    for _name, (_flops, _formula) in _table.items():
        _enter(_name, flops=_flops, broadcasts=_name in _BROADCASTING)(partial(_apply, _name, _formula))
for _name in _UNARY:
    operator(_name)(partial(_unary, _name.lower()))
for _name, _function in _VARIADIC.items():
    operator(_name, flops=1, broadcasts=True)(partial(_variadic, _function))


def _truncate(e: Emitter, x: Tensor) -> Tensor:
    return e.sub(x, e.binary("fmod", x, 1.0))


def _whole_quotient(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Rounded towards zero, and exact for all 64 bits."""
    if object in (a.dtype, b.dtype):
        return np.frompyfunc(truncated_quotient, 2, 1)(a, b)
    with np.errstate(all="ignore"):
        return (a - np.fmod(a, b)) // b


@operator("Div", note="Division by a constant is a product.", flops=1, broadcasts=True)
def _div(e: Emitter, node: Node) -> Tensor:
    a, b = node[0], node[1]
    if not node.is_integer:
        return e.div(a, b)
    if a.is_constant and b.is_constant:
        return e.derive(e.broadcast(a.shape, b.shape), _whole_quotient, a, b)
    return e.unary("round", e.div(e.sub(a, e.binary("fmod", a, b)), b))


@operator("Pow", note="Squares, cubes and square roots become products and roots.", flops=1, broadcasts=True)
def _pow(e: Emitter, node: Node) -> Tensor:
    power = e.binary("pow", node[0], node[1])
    if not node.is_integer:
        return power
    return e.unary("round", power) if node.input_types[1] in INTEGER_RANGES else _truncate(e, power)


@operator("Mod", flops=1, broadcasts=True)
def _mod(e: Emitter, node: Node) -> Tensor:
    remainder = e.binary("fmod", node[0], node[1])
    if node.attribute("fmod", 0):
        return remainder
    if remainder.is_constant:
        return e.derive(remainder.shape, np.mod, node[0], node[1])
    signs_differ = e.binary("less", e.mul(e.unary("sign", remainder), e.unary("sign", node[1])), 0)
    return e.add(remainder, e.binary("mask", node[1], signs_differ))


@operator("BitShift", note="To the left, only of 8 bits.", flops=1, broadcasts=True)
def _bit_shift(e: Emitter, node: Node) -> Tensor:
    x, distance, (low, high) = node[0], node[1], INTEGER_RANGES[node.input_types[0]]
    is_left, bits = node.choice("direction", "RIGHT", "LEFT") == "LEFT", float((high - low).bit_length())
    if (x.is_constant and distance.is_constant) or (is_left and bits > 8):
        raise UnsupportedError("a shift that float32 cannot follow")
    distance = e.where(e.binary("less", distance, 0.0), bits, e.binary("min", distance, bits))
    factor = e.unary("round", e.binary("pow", 2.0, distance))
    if not is_left:
        return e.unary("floor", e.div(x, factor))
    y = e.mul(x, factor)
    return e.sub(y, e.mul(e.unary("floor", e.div(e.sub(y, float(low)), 2**bits)), 2**bits))


@operator("Where", broadcasts=True)
def _where(e: Emitter, node: Node) -> Tensor:
    node.output_types, node.flops = [node.input_types[1]], math.prod(e.broadcast(*(x.shape for x in node.all_inputs())))
    return e.where(node[0], node[1], node[2])


@operator(
    "Cast",
    "CastLike",
    note="Free between floats. Only constant integers wrap round. No 8-bit floats or strings.",
    flops=0,
)
def _cast(e: Emitter, node: Node) -> Tensor:
    node.ignore("saturate", "round_mode")
    x, source = node[0], node.input_types[0]
    target = node.input_types[1] if node.setting(1) else node.required("to")
    check_element_type(target)
    node.output_types = [target]
    if target == TensorProto.BOOL and source != target:
        return e.sub(1, e.binary("equal", x, 0))
    if target in (TensorProto.INT4, TensorProto.UINT4):
        raise UnsupportedError("a cast to 4-bit integers")
    if target in INTEGER_RANGES and source in FLOAT_TYPES:
        return e.derive(x.shape, np.trunc, x) if x.is_constant else _truncate(e, x)
    if target in INTEGER_RANGES and source in INTEGER_RANGES and source != target and x.is_constant:
        return e.derive(x.shape, partial(_as_type, tensor_dtype_to_np_dtype(target)), x)
    if target in FLOAT_TYPES and source not in FLOAT_TYPES and x.is_constant:
        return e.derive(x.shape, partial(_as_type, np.float32 if target != TensorProto.DOUBLE else float), x)
    return x


def _as_type(dtype: DTypeLike, values: np.ndarray) -> np.ndarray:
    return values if values.dtype == object else values.astype(dtype)  # Sizes that vary are exact in any type.
