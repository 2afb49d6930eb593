"""One rule for each TensorFlow operator that computes or reshapes. A rule returns its ONNX value, or a list."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from workbench.core.errors import UnsupportedError
from workbench.model.importers.tensorflow.conversion import Converter

_NHWC_AXES = (0, 2, 3, 1)  # Where each axis of an NHWC image is once its channels come first.
_SAME_NAME = (
    "Relu",
    "Elu",
    "Selu",
    "Sigmoid",
    "Tanh",
    "Softplus",
    "Softsign",
    "Sqrt",
    "Exp",
    "Log",
    "Neg",
    "Abs",
    "Erf",
)
_ELEMENTWISE = {name: name for name in (*_SAME_NAME, "Add", "Sub", "Mul", "Div", "Pow", "Reciprocal")}
_ELEMENTWISE |= {"AddV2": "Add", "AddN": "Sum", "RealDiv": "Div", "Maximum": "Max", "Minimum": "Min"}
_ELEMENTWISE |= {name: name for name in ("Less", "Greater", "Equal", "Floor", "Ceil", "Sign", "Sin", "Cos")}
_ELEMENTWISE |= {"LessEqual": "LessOrEqual", "GreaterEqual": "GreaterOrEqual"}
_ELEMENTWISE |= {f"Logical{name}": name for name in ("And", "Or", "Not")}


def _aligned(c: Converter, names: tuple[str, ...]) -> tuple[list[str], bool]:
    """Operands in one layout, and whether that is the swapped one."""
    swapped = any(map(c.is_swapped, names))
    if swapped and all(c.is_swapped(name) or c.stored_shape(name) is not None for name in names):
        return list(map(c.swapped, names)), True
    return list(map(c.plain, names)), False


def _elementwise(operator: str, c: Converter, *names: str, **attributes: Any) -> str:
    inputs, swapped = _aligned(c, names)
    return c.add(operator, inputs, swapped=swapped, **attributes)


def _with_constants(operator: str, constants: tuple[float, ...], c: Converter, x: str) -> str:
    return c.add(operator, [c.value(x), *(c.literal(k, np.float32) for k in constants)], swapped=c.is_swapped(x))


def _squared_difference(c: Converter, *names: str) -> str:
    inputs, swapped = _aligned(c, names)
    return c.add("Mul", [c.add("Sub", inputs, "difference")] * 2, swapped=swapped)


def _window(c: Converter, last: bool) -> dict[str, Any]:
    sides = slice(1, 3) if last else slice(2, 4)
    given = {
        "strides": c.attribute("strides"),
        "kernel_shape": c.attribute("ksize"),
        "dilations": c.attribute("dilations"),
    }
    if any(sizes and sizes[0] * sizes[3 if last else 1] != 1 for sizes in given.values()):
        raise UnsupportedError("a window across samples or channels")
    window = {name: sizes[sides] for name, sizes in given.items() if sizes}
    if (padding := c.attribute("padding")) == "EXPLICIT":
        return window | {"pads": np.reshape(c.attribute("explicit_paddings"), (4, 2))[sides].T.ravel().tolist()}
    return window | {"auto_pad": {"SAME": "SAME_UPPER", "VALID": "VALID"}[padding]}


def _conv(c: Converter, x: str, kernel: str) -> str:
    image, last = c.image(x)
    if c.stored_shape(kernel) is None:  # As `conv1d` makes it from a variable.
        weight = c.add("Transpose", [c.plain(kernel)], "kernel", perm=(3, 2, 0, 1))
    else:
        weight = c.weight(kernel, (3, 2, 0, 1))
    return c.add("Conv", [image, weight], swapped=last, **_window(c, last))


def _depthwise(c: Converter, x: str, kernel: str) -> str:
    image, last = c.image(x)
    height, width, channels, multiplier = c.stored_shape(kernel) or (1, 1, 1, 1)
    weight = c.weight(kernel, (2, 3, 0, 1), (channels * multiplier, 1, height, width))
    return c.add("Conv", [image, weight], swapped=last, group=channels, **_window(c, last))


def _pool(operator: str, c: Converter, x: str) -> str:
    image, last = c.image(x)
    return c.add(operator, [image], swapped=last, **_window(c, last))


def _bias_add(c: Converter, x: str, bias: str) -> str:
    if c.attribute("data_format") == "NCHW":
        return c.add("Add", [c.plain(x), c.per_channel(bias)])
    return _elementwise("Add", c, x, bias)


def _batch_norm(c: Converter, x: str, scale: str, bias: str, mean: str, variance: str) -> str:
    image, last = c.image(x)
    # In training mode the stored statistics are not inputs.
    given = {"mean": mean, "variance": variance}
    statistics = [
        c.absent(part, scale) if c.stored_shape(name) == (0,) else c.weight(name, [0]) for part, name in given.items()
    ]
    inputs = [image, c.value(scale), c.value(bias), *statistics]
    return c.add("BatchNormalization", inputs, swapped=last, epsilon=c.attribute("epsilon", 1e-4))


def _local_response_norm(c: Converter, x: str) -> str:
    size = 2 * c.attribute("depth_radius", 5) + 1
    settings = {
        "alpha": c.attribute("alpha", 1.0) * size,
        "beta": c.attribute("beta", 0.5),
        "bias": c.attribute("bias", 1.0),
    }
    return c.add("LRN", [c.swapped(x)], swapped=True, size=size, **settings)


def _matmul(c: Converter, a: str, b: str) -> str:
    flags: dict[str, Any] = {"transA": int(c.attribute("transpose_a", 0)), "transB": int(c.attribute("transpose_b", 0))}
    return c.add("Gemm", [c.plain(a), c.plain(b)], **flags)


def _reduce(operator: str, c: Converter, x: str, indices: str) -> str:
    axes, keep = c.known(indices).ravel().tolist(), int(c.attribute("keep_dims", 0))
    # Dropping both sides leaves the other axes in TensorFlow's order.
    if c.is_swapped(x) and (keep or {axis % 4 for axis in axes} >= {1, 2}):
        inputs = [c.value(x), c.literal([_NHWC_AXES[axis] for axis in axes])]
        return c.add(operator, inputs, swapped=bool(keep), keepdims=keep, noop_with_empty_axes=1)
    return c.add(operator, [c.plain(x), c.literal(axes)], keepdims=keep, noop_with_empty_axes=1)


def _concat(c: Converter, *names: str) -> str:
    axis, parts = int(c.known(names[-1])), names[:-1]
    if all(map(c.is_swapped, parts)):
        return c.add("Concat", list(map(c.value, parts)), swapped=True, axis=_NHWC_AXES[axis])
    return c.add("Concat", list(map(c.plain, parts)), axis=axis)


def _pad(c: Converter, x: str, widths: str) -> str:
    pads = c.known(widths)[[0, 3, 1, 2]] if c.is_swapped(x) else c.known(widths)
    return c.add("Pad", [c.value(x), c.literal(pads.T.ravel())], swapped=c.is_swapped(x))


def _squeeze(c: Converter, x: str) -> str:
    axes = c.attribute("squeeze_dims")
    if c.is_swapped(x) and axes and sorted(axes) == [1, 2]:
        return c.add("Squeeze", [c.value(x), c.literal([2, 3])])
    if not axes:
        raise UnsupportedError("no axes given, so the result depends on the batch size")
    return c.add("Squeeze", [c.plain(x), c.literal(axes)])


def _shape(c: Converter, x: str) -> str:
    if c.is_swapped(x):
        return c.add("Gather", [c.add("Shape", [c.value(x)], "nchw"), c.literal(_NHWC_AXES)])
    return c.add("Shape", [c.value(x)])


def _pack(c: Converter, *names: str) -> str:
    axis = c.attribute("axis", 0)
    parts = [c.add("Unsqueeze", [c.plain(name), c.literal([axis])], f"part{at}") for at, name in enumerate(names)]
    return c.add("Concat", parts, axis=axis)


def _split(c: Converter, axis: str, x: str) -> list[str]:
    count = c.attribute("num_split", 0)
    return c.add_many("Split", [c.plain(x)], count, c.node.name, axis=int(c.known(axis)), num_outputs=count)


def _split_by_sizes(c: Converter, x: str, sizes: str, axis: str) -> list[str]:
    lengths, along = c.known(sizes), int(c.known(axis))
    whole = c.add("Gather", [c.add("Shape", [c.plain(x)], "shape"), c.literal(along)], "length")
    rest = c.add("Sub", [whole, c.literal(lengths.sum())], "rest")  # One more than the part that is given as -1.
    given = c.add("Add", [c.literal(lengths), c.add("Mul", [rest, c.literal(lengths < 0)], "extra")], "sizes")
    return c.add_many("Split", [c.plain(x), given], len(lengths), c.node.name, axis=along)


def _unpack(c: Converter, x: str) -> list[str]:
    axis, count = c.attribute("axis", 0), c.attribute("num", 0)
    parts = c.add_many("Split", [c.plain(x)], count, c.node.name, axis=axis, num_outputs=count)
    return [c.add("Squeeze", [part, c.literal([axis])], "part") for part in parts]


def _select(c: Converter, *names: str) -> str:
    """A condition with fewer axes than the values has their first axes, where ONNX would take it for the last."""
    condition, *values = map(c.plain, names)
    own, wanted = (c.add("Shape", [x], "shape") for x in (condition, values[0]))
    missing = c.add("Sub", [c.add("Shape", [shape], "rank") for shape in (wanted, own)], "missing")
    shape = c.add("Concat", [own, c.add("Expand", [c.literal([1]), missing], "ones")], "aligned", axis=0)
    return c.add("Where", [c.add("Reshape", [condition, shape], "condition"), *values])


def _filled(number: int, c: Converter, x: str) -> str:
    value = helper.make_tensor("value", c.element_type("T"), [1], [number])
    return c.add("ConstantOfShape", [c.add("Shape", [c.plain(x)], "shape")], value=value)


def _floor_divide(c: Converter, *names: str) -> str:
    x, y = map(c.plain, names)
    if c.element_type("T") != TensorProto.INT64:
        return c.add("Floor", [c.add("Div", [x, y], "quotient")])
    return c.add("Div", [c.add("Sub", [x, c.add("Mod", [x, y], "rest")], "multiple"), y])


def _one_hot(c: Converter, indices: str, depth: str, on: str, off: str) -> str:
    values = c.literal([c.known(off), c.known(on)], None)
    return c.add("OneHot", [c.plain(indices), c.plain(depth), values], axis=c.attribute("axis", -1))


def _batch_matmul(c: Converter, *names: str) -> str:
    if not (c.attribute("adj_x") or c.attribute("adj_y")):
        return c.add("MatMul", list(map(c.plain, names)))
    first, second = "ji" if c.attribute("adj_x") else "ij", "kj" if c.attribute("adj_y") else "jk"
    return c.add("Einsum", list(map(c.plain, names)), equation=f"...{first},...{second}->...ik")


def _arg_max(c: Converter, x: str, axis: str) -> str:
    return c.add("ArgMax", [c.plain(x)], axis=int(c.known(axis)), keepdims=0)


def _candidates(c: Converter, labels: str) -> list[str]:
    """The first classes, all as likely, stand for a sampled loss's random ones. They cost the same."""
    ids = c.add("Range", list(map(c.literal, (0, c.attribute("num_sampled"), 1))), "ids")
    shapes = (c.add("Shape", [x], "shape") for x in (c.plain(labels), ids))
    return [ids, *(c.add("Expand", [c.literal(1, np.float32), shape], "likelihoods") for shape in shapes)]


def _plain(operator: str, c: Converter, *names: str) -> str:
    return c.add(operator, list(map(c.plain, names)))


RULES: dict[str, Callable[..., str | list[str]]] = {
    **{name: partial(_elementwise, operator) for name, operator in _ELEMENTWISE.items()},
    **{name: partial(_reduce, f"Reduce{name}") for name in ("Mean", "Sum", "Max", "Min", "Prod")},
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"), _batch_norm),
    "Conv2D": _conv,
    "DepthwiseConv2dNative": _depthwise,
    "MaxPool": partial(_pool, "MaxPool"),
    "AvgPool": partial(_pool, "AveragePool"),
    "BiasAdd": _bias_add,
    "LRN": _local_response_norm,
    "MatMul": _matmul,
    "Relu6": partial(_with_constants, "Clip", (0, 6)),
    "Rsqrt": partial(_with_constants, "Pow", (-0.5,)),
    "Square": partial(_with_constants, "Pow", (2,)),
    "SquaredDifference": _squared_difference,
    "LeakyRelu": lambda c, x: _elementwise("LeakyRelu", c, x, alpha=c.attribute("alpha", 0.2)),
    "Cast": lambda c, x: _elementwise("Cast", c, x, to=c.element_type("DstT")),
    "Softmax": lambda c, x: c.add("Softmax", [c.plain(x)]),
    "LogSoftmax": lambda c, x: c.add("LogSoftmax", [c.plain(x)]),
    "Reshape": lambda c, x, shape: c.add("Reshape", [c.plain(x), c.plain(shape)]),
    "Transpose": lambda c, x, order: c.add("Transpose", [c.plain(x)], perm=c.known(order).tolist()),
    "ExpandDims": lambda c, x, axis: c.add("Unsqueeze", [c.plain(x), c.literal(c.known(axis).ravel())]),
    "Squeeze": _squeeze,
    "ConcatV2": _concat,
    "Pad": _pad,
    "Shape": _shape,
    "Pack": _pack,
    "Unpack": _unpack,
    "Split": _split,
    "SplitV": _split_by_sizes,
    "Select": _select,
    "SelectV2": partial(_plain, "Where"),
    "Range": partial(_plain, "Range"),
    "Tile": partial(_plain, "Tile"),
    "Size": partial(_plain, "Size"),
    "Rank": lambda c, x: c.add("Size", [c.add("Shape", [c.value(x)], "shape")]),
    "Fill": lambda c, shape, value: _plain("Expand", c, value, shape),
    "ZerosLike": partial(_filled, 0),
    "OnesLike": partial(_filled, 1),
    "FloorDiv": _floor_divide,
    "NotEqual": lambda c, *names: c.add("Not", [c.add("Equal", list(map(c.plain, names)), "equal")]),
    "RandomUniformInt": lambda c, shape, least, _: _plain("Expand", c, least, shape),
    **{f"{kind}CandidateSampler": _candidates for kind in ("Uniform", "LogUniform", "FixedUnigram", "LearnedUnigram")},
    "OneHot": _one_hot,
    "ArgMax": _arg_max,
    **dict.fromkeys(("BatchMatMul", "BatchMatMulV2"), _batch_matmul),
}
