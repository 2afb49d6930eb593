"""Convolution and pooling."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np

from workbench.core.errors import InputError, UnsupportedError
from workbench.ir import Shape, Tensor, Window
from workbench.ir.constants import check_known, positions
from workbench.ir.emitter import Emitter
from workbench.ir.sizes import ceil_divide, maximum, minimum, sample
from workbench.model.operators.table import Node, family

operator = family("Convolution and pooling")


@dataclass(frozen=True)
class Axis:
    """How a window slides along one spatial axis."""

    size: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    positions: int = 1

    def covered(self, with_padding: bool) -> np.ndarray:
        """How many elements the window holds at each position."""
        size, before, after = map(sample, (self.size, self.before, self.after))
        starts = positions(self.positions) * self.stride - before
        low, high = (-before, size + after) if with_padding else (0, size)
        first, stop = (np.clip(-((starts - edge) // self.dilation), 0, self.kernel) for edge in (low, high))
        return stop - first


def _settings(node: Node, x: Tensor, kernel: Shape) -> tuple[list[int], list[int], list[int], str]:
    rank = len(kernel)
    if len(x.shape) != rank + 2:
        raise InputError(f"a kernel of {tuple(kernel)} does not suit an input of shape {x.shape}")
    strides, dilations = node.attribute("strides") or [1] * rank, node.attribute("dilations") or [1] * rank
    pads = node.attribute("pads") or [0] * 2 * rank
    if (len(strides), len(dilations), len(pads)) != (rank, rank, 2 * rank) or min(*strides, *dilations, *kernel) < 1:
        raise InputError(f"kernel {kernel}, strides {strides}, dilations {dilations} and pads {pads} are not valid")
    if min(pads) < 0:
        raise UnsupportedError(f"pads={pads}")
    return strides, dilations, pads, node.choice("auto_pad", "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")


def window_axes(e: Emitter, node: Node, x: Tensor, kernel: Shape, round_up: bool = False) -> list[Axis]:
    strides, dilations, pads, auto_pad = _settings(node, x, kernel)
    axes = []
    for index, (size, stride) in enumerate(zip(x.shape[2:], strides, strict=True)):
        reach = (kernel[index] - 1) * dilations[index] + 1
        before, after = (0, 0) if auto_pad == "VALID" else pads[index :: len(kernel)]
        if auto_pad.startswith("SAME"):
            total = max(0, (ceil_divide(sample(size), stride) - 1) * stride + reach - sample(size))
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            after = total - before
            count = ceil_divide(size, stride)
        else:
            count = (size + before + after - reach + (stride - 1 if round_up else 0)) // stride + 1
            if round_up and reach - after < stride:  # A last window that starts in the padding is dropped.
                count = maximum(count - 1, minimum(count, ceil_divide(size + before, stride)))
        if not e.at_least(count, 1, "the kernel does not fit the input"):
            raise InputError(f"a kernel of {tuple(kernel)} does not fit an input of shape {x.shape}")
        axes.append(Axis(size, kernel[index], stride, dilations[index], before, after, count))
    return axes


def _window(axes: list[Axis]) -> tuple[Window, Shape]:
    a, b = [*axes, Axis(1)][:2]
    window = Window((a.kernel, b.kernel), (a.stride, b.stride), (a.dilation, b.dilation), (a.before, b.before))
    return window, (a.positions, b.positions)


def channels_first(e: Emitter, x: Tensor) -> Tensor:
    return e.transpose(x, (0, len(x.shape) - 1, *range(1, len(x.shape) - 1)))


def channels_last(e: Emitter, x: Tensor) -> Tensor:
    return e.transpose(x, (0, *range(2, len(x.shape)), 1))


def _planar(e: Emitter, x: Tensor) -> Tensor:
    return e.reshape(x, (*x.shape, 1)[:4])


def _slide(
    e: Emitter, x: Tensor, weight: Tensor, bias: Tensor | None, axes: list[Axis], groups: int, macs: int | None = None
) -> Tensor:
    shape = (x.shape[0], weight.shape[0], *(axis.positions for axis in axes))
    if len(axes) <= 2:
        return e.reshape(e.conv(_planar(e, x), _planar(e, weight), bias, *_window(axes), groups, macs), shape)
    # The first spatial axis joins the batch, and the kernel's extent along it joins the channels.
    first, rest = axes[0], range(4, len(x.shape) + 1)
    x = e.pad(x, [(0, 0), (0, 0), (first.before, first.after), *[(0, 0)] * (len(axes) - 1)])
    check_known(first.positions * first.kernel, "taps along an axis")
    taps = positions(first.positions)[:, None] * first.stride + np.arange(first.kernel) * first.dilation
    x = e.transpose(e.take(x, 2, taps, (first.positions, first.kernel)), (0, 2, 1, 3, *rest))
    x = e.reshape(x, (shape[0] * first.positions, -1, *x.shape[4:]))
    y = _slide(e, x, e.reshape(weight, (shape[1], -1, *weight.shape[3:])), bias, axes[1:], groups, macs)
    y = e.reshape(y, (shape[0], first.positions, *y.shape[1:]))
    return e.transpose(y, (0, 2, 1, *range(3, len(shape))))


def convolve(e: Emitter, node: Node, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    node.ignore("kernel_shape")
    groups = node.attribute("group", 1)
    axes = window_axes(e, node, x, weight.shape[2:])
    # The zoo's groups follow its free width, which an attribute cannot say.
    if sample(x.shape[1]) != sample(weight.shape[1]) * groups or sample(weight.shape[0]) % groups:
        raise InputError(f"weights of shape {weight.shape} in {groups} group(s) do not suit an input of {x.shape}")
    if bias and not e.equal(bias.shape, weight.shape[:1]):
        raise InputError(f"a bias of shape {bias.shape} does not suit weights of shape {weight.shape}")
    if bias and not bias.is_constant:
        return e.add(_slide(e, x, weight, None, axes, groups), e.reshape(bias, (-1, *[1] * len(axes))))
    return _slide(e, x, weight, bias, axes, groups)


@operator("Conv", note="Any rank, groups, strides, dilations and padding.")
def _conv(e: Emitter, node: Node) -> Tensor:
    return convolve(e, node, node[0], node[1], node.optional(2))


@operator("ConvTranspose", note="A convolution with an output channel for each phase of the stride, then interleaving.")
def _conv_transpose(e: Emitter, node: Node) -> Tensor:
    node.ignore("kernel_shape")
    x, weight, groups = node[0], node[1], node.attribute("group", 1)
    kernel, rank = weight.shape[2:], len(weight.shape) - 2
    strides, dilations, pads, auto_pad = _settings(node, x, kernel)
    if not (e.equal(x.shape[1], weight.shape[0]) and e.equal(x.shape[1] % groups, 0)):
        raise InputError(f"weights of shape {weight.shape} in {groups} group(s) do not suit an input of {x.shape}")
    extra, wanted = node.attribute("output_padding") or [0] * rank, node.attribute("output_shape")
    channels = weight.shape[1] * groups
    # Output q * stride + phase is the sum over j of x[q - j] * w[(j * stride + phase) / dilation].
    phased = e.reshape(weight, (groups, -1, *weight.shape[1:]))
    axes, crops = [], []
    for i, (size, stride) in enumerate(zip(x.shape[2:], strides, strict=True)):
        reach = (kernel[i] - 1) * dilations[i] + 1
        full = (size - 1) * stride + reach + extra[i]
        before, after = (0, 0) if auto_pad == "VALID" else pads[i::rank]
        if wanted or auto_pad.startswith("SAME"):
            total = full - (wanted[i - rank] if wanted else size * stride)
            before = maximum(0, total // 2 if auto_pad == "SAME_UPPER" else total - total // 2)
            after = total - before
        taps = math.ceil(reach / stride)
        first = minimum(before // stride, taps - 1)
        axes.append(Axis(size, taps, 1, 1, taps - 1 - first, taps, ceil_divide(full - after, stride) - first))
        crops.append((before - first * stride, full - after - first * stride))
        check_known(stride * taps, "taps along an axis")
        offsets = np.arange(stride)[:, None] + np.arange(taps)[::-1] * stride
        sources = np.where((offsets % dilations[i] == 0) & (offsets < reach), offsets // dilations[i], kernel[i])
        widths = [(0, int(axis == 3 + 2 * i)) for axis in range(len(phased.shape))]
        phased = e.take(e.pad(phased, widths), 3 + 2 * i, sources)
    phases, spans = range(3, 3 + 2 * rank, 2), range(4, 3 + 2 * rank, 2)
    phased = e.transpose(phased, (0, *phases, 2, 1, *spans))
    phased = e.reshape(phased, (channels * math.prod(strides), -1, *(axis.kernel for axis in axes)))
    y = _slide(e, x, phased, None, axes, groups, x.size * math.prod(weight.shape[1:]))
    y = e.reshape(y, (x.shape[0], groups, *strides, weight.shape[1], *y.shape[2:]))
    y = e.transpose(y, (0, 1, 2 + rank, *(axis for i in range(rank) for axis in (3 + rank + i, 2 + i))))
    y = e.reshape(y, (x.shape[0], channels, *(axis.positions * s for axis, s in zip(axes, strides, strict=True))))
    for i, (start, stop) in enumerate(crops):
        y = e.pad(y, [(-start, stop - size) if axis == 2 + i else (0, 0) for axis, size in enumerate(y.shape)])
    return e.add(y, e.reshape(bias, (channels, *[1] * rank))) if (bias := node.optional(2)) else y


def _pool(e: Emitter, function: Literal["sum", "max"], x: Tensor, axes: list[Axis]) -> Tensor:
    shape = (*x.shape[:2], *(axis.positions for axis in axes))
    if len(axes) <= 2:
        return e.reshape(e.pool(function, _planar(e, x), *_window(axes)), shape)
    inner = _pool(e, function, e.reshape(x, (x.shape[0], -1, *x.shape[3:])), axes[1:])
    rest = Axis(math.prod(shape[3:]), positions=math.prod(shape[3:]))
    return e.reshape(_pool(e, function, e.reshape(inner, (*x.shape[:3], -1)), [axes[0], rest]), shape)


def _pool_axes(e: Emitter, node: Node, x: Tensor) -> list[Axis]:
    axes = window_axes(e, node, x, tuple(node.required("kernel_shape")), bool(node.attribute("ceil_mode", 0)))
    node.flops = math.prod(x.shape[:2]) * math.prod(axis.positions * axis.kernel for axis in axes)
    return axes


@operator("MaxPool", note="Without the indices output.")
def _max_pool(e: Emitter, node: Node) -> Tensor:
    node.ignore("storage_order")
    return _pool(e, "max", node[0], _pool_axes(e, node, node[0]))


def average_pool(e: Emitter, node: Node, x: Tensor) -> Tensor:
    axes, with_padding = _pool_axes(e, node, x), bool(node.attribute("count_include_pad", 0))
    if all(axis.kernel == axis.size and axis.dilation == 1 and axis.before == axis.after == 0 for axis in axes):
        return e.reduce("mean", x, range(2, len(x.shape)))
    if with_padding and any(axis.dilation > 1 and axis.covered(True).min() < axis.kernel for axis in axes):
        raise UnsupportedError("dilations with ceil_mode and count_include_pad, which runtimes disagree on")
    total, counts = _pool(e, "sum", x, axes), [np.maximum(axis.covered(with_padding), 1) for axis in axes]
    if not any(map(np.ptp, counts)):
        return e.mul(total, 1 / math.prod(int(count[0]) for count in counts))
    return e.mul(total, e.derive(total.shape[2:], lambda: (1 / reduce(np.multiply.outer, counts)).astype(np.float32)))


@operator("AveragePool")
def _average_pool(e: Emitter, node: Node) -> Tensor:
    return average_pool(e, node, node[0])


@operator("LpPool")
def _lp_pool(e: Emitter, node: Node) -> Tensor:
    power = float(node.attribute("p", 2))
    total = _pool(e, "sum", e.binary("pow", e.unary("abs", node[0]), power), _pool_axes(e, node, node[0]))
    return e.binary("pow", total, 1 / power)


def global_average(e: Emitter, node: Node, x: Tensor) -> Tensor:
    node.flops = x.size
    return e.reduce("mean", x, range(2, len(x.shape)))


@operator("GlobalAveragePool")
def _global_average_pool(e: Emitter, node: Node) -> Tensor:
    return global_average(e, node, node[0])


@operator("GlobalMaxPool")
def _global_max_pool(e: Emitter, node: Node) -> Tensor:
    return e.reduce("max", node[0], range(2, len(node[0].shape)))


@operator("GlobalLpPool")
def _global_lp_pool(e: Emitter, node: Node) -> Tensor:
    x, power, node.flops = node[0], float(node.attribute("p", 2)), 2 * node[0].size
    total = e.reduce("sum", e.binary("pow", e.unary("abs", x), power), range(2, len(x.shape)))
    return e.binary("pow", total, 1 / power)


@operator("Col2Im")
def _columns_to_image(e: Emitter, node: Node) -> Tensor:
    x, sizes, kernel = node[0], node.integers("image_shape", 1), node.integers("block_shape", 2)
    axes, node.flops = window_axes(e, node, e.tensor((1, 1, *sizes)), kernel), x.size
    if not e.equal(x.shape[2], math.prod(axis.positions for axis in axes)):
        raise InputError(f"an image of {sizes} does not have {x.shape[2]} blocks of {kernel}")
    y = e.reshape(x, (x.shape[0], -1, *kernel, *(axis.positions for axis in axes)))
    pairs = (first + at for at in range(len(axes)) for first in (2, 2 + len(axes)))
    y = e.transpose(y, (0, 1, *pairs))
    for at, axis in enumerate(axes, 2):
        y = e.reshape(y, (*y.shape[:at], -1, *y.shape[at + 2 :]))
        y = e.pad(y, [(0, int(other == at)) for other in range(len(y.shape))])
        y = reduce(e.add, [e.take(y, at, sources) for sources in _overlaps(axis)])
    return y


def _overlaps(axis: Axis) -> np.ndarray:
    """For each element, down a column, the taps of windows that cover it. One past the last fills the column up."""
    check_known(axis.size * axis.kernel, "taps along an axis")
    taps = np.arange(axis.kernel)[:, None]
    window, rest = np.divmod(np.arange(axis.size) + axis.before - taps * axis.dilation, axis.stride)
    covers = (rest == 0) & (window >= 0) & (window < axis.positions)
    sources = np.where(covers, taps * axis.positions + window, axis.kernel * axis.positions)
    return np.sort(sources, axis=0)[: max(1, covers.sum(axis=0).max())]
