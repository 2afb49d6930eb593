"""Products, convolutions and norms, each with the element-wise steps around it."""

from collections.abc import Sequence
from functools import partial

from workbench.core.errors import InputError, UnsupportedError
from workbench.ir import Tensor
from workbench.ir.emitter import Emitter, positive_axis
from workbench.model.operators.fused.steps import WINDOW, Steps
from workbench.model.operators.table import OPERATORS, Node, family
from workbench.model.operators.windows import channels_first, channels_last

_FAMILY = "Fused by onnxruntime"
operator = family(_FAMILY)

# Each activation that can be fused, with the attributes that its parameters stand for.
_PARAMETERS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish", "Gelu"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}


def is_fused(name: str) -> bool:
    return name in OPERATORS and OPERATORS[name].family == _FAMILY


def _activated(steps: Steps, x: Tensor, listed: Sequence[float] | None = None) -> Tensor:
    """The parameters are `listed`, or else attributes of their own."""
    if not (name := steps.node.attribute("activation")):
        return x
    if name not in _PARAMETERS:
        raise UnsupportedError(f"activation {name}")
    if listed is None:
        listed = [steps.node.attribute(f"activation_{key}") for key in _PARAMETERS[name]]
    return steps(name, x, **dict(zip(_PARAMETERS[name], listed, strict=False)))


def _convolved(steps: Steps, x: Tensor, weight: Tensor, addend: Tensor | None) -> Tensor:
    y = steps("Conv", x, weight, steps.node.optional(2), **steps.attributes("group", *WINDOW))
    return _activated(steps, steps.plus(y, addend), steps.node.attribute("activation_params", []))


@operator("com.microsoft.FusedConv")
def _fused_conv(e: Emitter, node: Node) -> Tensor:
    return _convolved(Steps(e, node), node[0], node[1], node.optional(3))


@operator("com.microsoft.NhwcFusedConv")
def _nhwc_fused_conv(e: Emitter, node: Node) -> Tensor:
    addend = channels_first(e, node[3]) if node.optional(3) else None
    return channels_last(e, _convolved(Steps(e, node), channels_first(e, node[0]), node[1], addend))


@operator("com.microsoft.NhwcConv")
def _nhwc_conv(e: Emitter, node: Node) -> Tensor:
    return channels_last(e, _convolved(Steps(e, node), channels_first(e, node[0]), channels_first(e, node[1]), None))


@operator("com.microsoft.NhwcMaxPool")
def _nhwc_max_pool(e: Emitter, node: Node) -> Tensor:
    steps = Steps(e, node)
    return channels_last(e, steps("MaxPool", channels_first(e, node[0]), **steps.attributes("ceil_mode", *WINDOW)))


@operator("com.microsoft.FusedGemm")
def _fused_gemm(e: Emitter, node: Node) -> Tensor:
    steps = Steps(e, node)
    settings = steps.attributes("alpha", "beta", "transA", "transB")
    return _activated(steps, steps("Gemm", node[0], node[1], node.optional(2), **settings))


@operator("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul", "com.microsoft.FusedMatMulActivation")
def _fused_matmul(e: Emitter, node: Node) -> Tensor:
    steps, factors = Steps(e, node), []
    for x, side in (node[0], "A"), (node[1], "B"):
        rank = len(x.shape)
        if node.attribute(f"transBatch{side}", 0):
            x = e.transpose(x, (*range(1, rank - 1), 0, rank - 1))
        factors.append(e.swap_last(x) if node.attribute(f"trans{side}", 0) and rank > 1 else x)
    y = steps("MatMul", *factors)
    if (alpha := node.attribute("alpha", 1.0)) != 1:
        y = steps("Mul", y, e.constant(alpha))
    if node.attribute("activation") == "Softmax":
        return steps("Softmax", y, axis=node.attribute("activation_axis"))
    return _activated(steps, y)


@operator("com.microsoft.GemmFastGelu")
def _gemm_fast_gelu(e: Emitter, node: Node) -> Tensor:
    steps = Steps(e, node)
    return steps("com.microsoft.FastGelu", steps("MatMul", node[0], node[1]), node.optional(2))


@operator("com.microsoft.BiasAdd")
def _bias_add(e: Emitter, node: Node) -> Tensor:
    return Steps(e, node).plus(node[0], node[1], node[2])


@operator("com.microsoft.BiasSplitGelu")
def _bias_split_gelu(e: Emitter, node: Node) -> Tensor:
    steps, half = Steps(e, node), node[0].shape[-1] // 2
    x = steps.plus(node[0], node[1])
    return steps("Mul", e.slice(x, -1, 0, half), steps("Gelu", e.slice(x, -1, half, None)))


@operator("com.microsoft.BiasSoftmax")
def _bias_softmax(e: Emitter, node: Node) -> Tensor:
    """Softmax spans all axes from `axis` on. Each row of the bias serves adjacent rows, or rows in turn."""
    steps, x, bias = Steps(e, node), node[0], node[1]
    axis, is_inner = positive_axis(node.attribute("axis", 1), x), node.required("is_inner_broadcast")
    rows = e.reshape(x, (*x.shape[:axis], -1))
    width = rows.shape[-1]
    if len(bias.shape) <= len(x.shape) and axis == len(x.shape) - 1:
        return steps("Softmax", steps.plus(x, bias))
    count = bias.size // width
    rows = e.reshape(rows, (count, -1, width) if is_inner else (-1, count, width))
    bias = e.reshape(bias, (count, 1, width) if is_inner else (count, width))
    return e.reshape(steps("Softmax", steps.plus(rows, bias)), x.shape)


@operator("com.microsoft.GroupNorm", "com.microsoft.SkipGroupNorm")
def _group_norm(e: Emitter, node: Node) -> list[Tensor]:
    steps, is_last = Steps(e, node), node.attribute("channels_last", 1)
    if len(node[0].shape) != 4:
        raise InputError(f"shape {node[0].shape} is not that of images")

    def as_image(x: Tensor) -> Tensor:
        if len(x.shape) < 4:
            return e.reshape(x, (*x.shape, 1, 1))
        return channels_first(e, x) if is_last else x

    total = steps.plus(*(as_image(node[index]) for index in (0, 4, 3) if node.optional(index)))
    settings = {"num_groups": node.required("groups"), "epsilon": node.attribute("epsilon")}
    y = steps("GroupNormalization", total, node[1], node[2], **settings)
    if node.choice("activation", 0, 1):
        y = steps("Swish", y)
    return list(map(partial(channels_last, e), (y, total))) if is_last else [y, total]
