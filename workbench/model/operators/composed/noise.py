"""Random operators, as a generator that scrambles each element's place.

They cost its steps, and their numbers have the right distribution, but are no runtime's and the same in every run.
"""

import math
import zlib
from functools import partial

import numpy as np
from onnx import TensorProto

from workbench.core.errors import InputError, UnsupportedError
from workbench.ir import Shape, Tensor
from workbench.ir.constants import positions
from workbench.ir.emitter import Emitter
from workbench.ir.sizes import sample
from workbench.model.operators.normalization import first_hit
from workbench.model.operators.table import OPERATORS, Node, check_element_type, family

_FAMILY = "Random numbers"
operator = partial(family(_FAMILY), note="Costed as a generator on the vector unit. `verify` cannot check them.")

# Large enough to wrap round often, and small enough to leave float32 digits for the fraction.
_MULTIPLIERS = (19 * math.pi, 31 * math.e)


def is_random(name: str) -> bool:
    return name in OPERATORS and OPERATORS[name].family == _FAMILY


def _trigger(e: Emitter, shape: Shape, like: Tensor | None) -> Tensor:
    """Ones that are known only at run time. From constants alone, the noise and all that follows would be folded."""
    if not like or like.is_constant:
        if not (like := next((x for x in e.inputs if x.size), None)):
            raise UnsupportedError("a model with no input; make the noise one")
        rows = shape[0] if shape and like.shape[:1] == shape[:1] else 1
        like = e.reshape(e.slice(e.reshape(like, (rows, -1)), 1, 0, 1), (rows, *[1] * len(shape))[: len(shape)])
    return e.binary("equal", like, like)


def _uniform(e: Emitter, node: Node, shape: Shape, like: Tensor | None, count: int = 1) -> list[Tensor]:
    """So many draws from 0 up to 1 for each element."""
    generator = np.random.default_rng(zlib.crc32(f"{e.layer} {node.attribute('seed')}".encode()))
    state = _trigger(e, shape, like)
    for turn in e.turns:  # Else it would be drawn once for the whole loop, with all that follows from it alone.
        state = e.add(state, e.binary("fmod", e.mul(e.reshape(turn, ()), generator.uniform(0.3, 0.7)), 1.0))
    for axis, size in enumerate(shape or (1,)):
        own = (size, *[1] * len(shape))[: len(shape) - axis]
        offsets = generator.random(len(positions(size)), np.float32)
        state = e.add(state, e.constant(offsets.reshape(tuple(map(sample, own))), own))
    return [e.binary("fmod", e.mul(e.mul(state, state), factor), 1.0) for factor in _MULTIPLIERS[:count]]


def _typed(node: Node, default: int) -> None:
    node.output_types = [node.attribute("dtype", default)]
    check_element_type(node.output_types[0])


def _draws(e: Emitter, node: Node, count: int) -> list[Tensor]:
    like = node.optional(0)
    shape = like.shape if like else tuple(node.required("shape"))
    if min(map(sample, shape), default=0) < 0:
        raise InputError(f"shape {shape} has a negative size")
    _typed(node, node.output_types[0])
    return _uniform(e, node, shape, like, count)


@operator("RandomUniform", "RandomUniformLike", flops=1)
def _random_uniform(e: Emitter, node: Node) -> Tensor:
    low, high = node.attribute("low", 0.0), node.attribute("high", 1.0)
    return e.add(e.mul(_draws(e, node, 1)[0], high - low), low)


@operator("RandomNormal", "RandomNormalLike", flops=1)
def _random_normal(e: Emitter, node: Node) -> Tensor:
    """By Box and Muller's transform."""
    first, second = _draws(e, node, 2)
    radius = e.unary("sqrt", e.mul(e.unary("log", e.sub(1.0, first)), -2 * node.attribute("scale", 1.0) ** 2))
    return e.add(e.mul(radius, e.unary("cos", e.mul(second, 2 * math.pi))), node.attribute("mean", 0.0))


@operator("Bernoulli", flops=2)
def _bernoulli(e: Emitter, node: Node) -> Tensor:
    return e.binary("less", _draws(e, node, 1)[0], node[0])


@operator("Multinomial")
def _multinomial(e: Emitter, node: Node) -> Tensor:
    """The class whose logit is largest with Gumbel's noise added."""
    (batch, classes), draws = node[0].shape, node.attribute("sample_size", 1)
    _typed(node, TensorProto.INT32)
    logits, node.flops = e.reshape(node[0], (batch, 1, classes)), 3 * batch * draws * classes
    (noise,) = _uniform(e, node, (batch, draws, classes), logits)
    scores = e.sub(logits, e.unary("log", e.mul(e.unary("log", noise), -1.0)))
    return e.reshape(first_hit(e, e.binary("equal", scores, e.reduce("max", scores, [2])), 2), (batch, draws))
