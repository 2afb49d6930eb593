"""The inverse trigonometric and hyperbolic functions, to float32's precision, from those that a vector unit has."""

import math

from workbench.ir import Tensor
from workbench.ir.emitter import Emitter, Operand
from workbench.model.operators.arithmetic import operator
from workbench.model.operators.table import Node

_FAR_ABOVE_ONE = 1e9  # Its square is still finite.


def _angle(e: Emitter, rise: Tensor, run: Operand) -> Tensor:
    """The arc tangent of `rise / run`, of which neither is negative."""
    slope = e.div(e.binary("min", rise, run), e.binary("max", rise, run))
    guess = e.div(slope, e.add(e.mul(e.mul(slope, slope), 0.28), 1.0))  # Within 0.005.
    sine, cosine = e.unary("sin", guess), e.unary("cos", guess)
    # Adding the tangent of what is missing leaves a third of that error's cube.
    angle = e.add(guess, e.div(e.sub(e.mul(slope, cosine), sine), e.add(e.mul(slope, sine), cosine)))
    return e.add(angle, e.binary("mask", e.sub(math.pi / 2, e.mul(angle, 2.0)), e.binary("less", run, rise)))


def _log_of_one_plus(e: Emitter, x: Tensor) -> Tensor:
    """With the digits of a small x that the sum loses."""
    small = e.clip(x, -0.5, 1.0)
    rounded = e.add(small, 1.0)
    return e.add(e.unary("log", e.add(x, 1.0)), e.div(e.sub(small, e.sub(rounded, 1.0)), rounded))


@operator("Atan", flops=1)
def _atan(e: Emitter, node: Node) -> Tensor:
    return e.mul(_angle(e, e.unary("abs", node[0]), 1.0), e.unary("sign", node[0]))


@operator("Asin", flops=1)
def _asin(e: Emitter, node: Node) -> Tensor:
    x = node[0]
    cosine = e.unary("sqrt", e.mul(e.sub(1.0, x), e.add(x, 1.0)))
    return e.mul(_angle(e, e.unary("abs", x), cosine), e.unary("sign", x))


@operator("Acos", flops=1)
def _acos(e: Emitter, node: Node) -> Tensor:
    return e.mul(_angle(e, e.unary("sqrt", e.sub(1.0, node[0])), e.unary("sqrt", e.add(node[0], 1.0))), 2.0)


@operator("Asinh", flops=1)
def _asinh(e: Emitter, node: Node) -> Tensor:
    size = e.unary("abs", node[0])
    held = e.binary("min", size, _FAR_ABOVE_ONE)
    share = e.div(held, e.add(e.unary("sqrt", e.add(e.mul(held, held), 1.0)), 1.0))
    return e.mul(_log_of_one_plus(e, e.mul(size, e.add(share, 1.0))), e.unary("sign", node[0]))


@operator("Acosh", flops=1)
def _acosh(e: Emitter, node: Node) -> Tensor:
    x = node[0]
    return e.unary("log", e.add(x, e.mul(e.unary("sqrt", e.sub(x, 1.0)), e.unary("sqrt", e.add(x, 1.0)))))


@operator("Atanh", flops=1)
def _atanh(e: Emitter, node: Node) -> Tensor:
    size = e.unary("abs", node[0])
    logarithm = _log_of_one_plus(e, e.div(e.mul(size, 2.0), e.sub(1.0, size)))
    return e.mul(logarithm, e.mul(e.unary("sign", node[0]), 0.5))
