"""Reading an image between its pixels, at places that may be known only at run time. Each pixel is one lookup."""

import math
from functools import partial, reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from workbench.core.errors import InputError, UnsupportedError
from workbench.ir import Tensor, Window
from workbench.ir.constants import check_known
from workbench.ir.emitter import Emitter
from workbench.ir.sizes import sample, varies
from workbench.model.operators.movement import gather
from workbench.model.operators.table import Node, family
from workbench.model.operators.windows import channels_first, channels_last, window_axes

operator = family("Sampling")

_CUBIC = -0.75  # The slope of the cubic kernel at 1, as ONNX fixes it.


class Tap(NamedTuple):
    """Along one axis, a pixel's number and its share of each result."""

    pixel: Tensor
    weight: Tensor


def _linear(e: Emitter, at: Tensor) -> list[Tap]:
    low = e.unary("floor", at)
    beyond = e.sub(at, low)
    return [Tap(low, e.sub(1.0, beyond)), Tap(e.add(low, 1.0), beyond)]


def _cubic(e: Emitter, at: Tensor) -> list[Tap]:
    (low, rest), (high, beyond) = _linear(e, at)

    def inner(distance: Tensor) -> Tensor:
        return e.add(e.mul(e.sub(e.mul(distance, _CUBIC + 2), _CUBIC + 3), e.mul(distance, distance)), 1.0)

    outer = e.mul(e.mul(rest, beyond), _CUBIC)
    return [
        Tap(e.sub(low, 1.0), e.mul(outer, rest)),
        Tap(low, inner(beyond)),
        Tap(high, inner(rest)),
        Tap(e.add(high, 1.0), e.mul(outer, beyond)),
    ]


def _inside(e: Emitter, tap: Tap, size: int, padding: str, corners: bool = False) -> Tap:
    index, last = tap.pixel, sample(size) - 1.0
    if padding == "reflection" and last:
        margin = 0.0 if corners else 0.5
        span = last + 2 * margin
        folded = e.binary("fmod", e.unary("abs", e.add(index, margin)), 2 * span)
        index = e.sub(span - margin, e.unary("abs", e.sub(folded, span)))
    held = e.clip(index, 0.0, last)
    return Tap(held, e.binary("mask", tap.weight, e.binary("equal", held, index)) if padding == "zeros" else tap.weight)


def _weighted(e: Emitter, x: Tensor, images: Tensor, taps: list[list[Tap]]) -> list[Tensor]:
    """What each neighbouring pixel gives to the results, with the channels last. `images` says which of x they read."""
    check_known(math.prod((x.shape[0], *x.shape[2:])), "pixels to choose from")
    table = e.reshape(channels_last(e, x), (-1, x.shape[1]))
    terms = []
    for corner in product(*taps):
        row = images
        for size, tap in zip(x.shape[2:], corner, strict=True):
            row = e.add(e.mul(row, float(sample(size))), tap.pixel)
        weight = reduce(e.mul, (tap.weight for tap in corner))
        # Rows that are worked out at one size of a free dimension say nothing of the others.
        pixels = e.lookup(table, row) if varies(table.size) else gather(e, table, row, 0)
        terms.append(e.mul(pixels, e.reshape(weight, (*weight.shape, 1))))
    return terms


def _component(e: Emitter, x: Tensor, axis: int, index: int) -> Tensor:
    return e.take(x, axis, np.array(index))


@operator("GridSample", "com.microsoft.GridSample", note="Every mode and padding. The grid may come at run time.")
def _grid_sample(e: Emitter, node: Node) -> Tensor:
    x, grid, corners = node[0], node[1], node.attribute("align_corners", 0)
    mode = node.choice("mode", "linear", "bilinear", "nearest", "cubic", "bicubic").removeprefix("bi")
    padding, rank = node.choice("padding_mode", "zeros", "border", "reflection"), len(x.shape) - 2
    if not e.equal((grid.shape[0], len(grid.shape), grid.shape[-1]), (x.shape[0], rank + 2, rank)):
        raise InputError(f"a grid of shape {grid.shape} does not suit an input of {x.shape}")
    taps = []
    for axis, size in enumerate(x.shape[2:]):
        at = e.add(_component(e, grid, -1, rank - 1 - axis), 1.0)
        at = e.mul(at, (sample(size) - 1) / 2) if corners else e.sub(e.mul(at, sample(size) / 2), 0.5)
        if mode == "nearest":
            near = [Tap(e.unary("round", at), e.constant(1.0))]
        else:
            near = _linear(e, at) if mode == "linear" else _cubic(e, at)
        taps.append([_inside(e, tap, size, padding, corners) for tap in near])
    terms = _weighted(e, x, e.positions(x.shape[0], rank), taps)
    node.flops = 2 * grid.size + terms[0].size * (2 * len(terms) - 1)
    return channels_first(e, reduce(e.add, terms))


@operator("AffineGrid", note="A constant size. It has no `macs`.")
def _affine_grid(e: Emitter, node: Node) -> Tensor:
    theta, (batch, _, *sizes), corners = node[0], node.integers("size", 1), node.attribute("align_corners", 0)
    rank = len(sizes)
    if not e.equal(theta.shape, (batch, rank, rank + 1)):
        raise InputError(f"matrices of shape {theta.shape} do not suit {batch} images of {sizes}")
    columns = [e.reshape(_component(e, theta, 2, at), (batch, *[1] * rank, rank)) for at in range(rank + 1)]
    y = columns[rank]
    for axis, size in enumerate(sizes):
        step = 2 / max(sample(size) - corners, 1)
        places = e.add(e.mul(e.positions(size, rank - axis), step), -1.0 if corners else step / 2 - 1)
        y = e.add(y, e.mul(columns[rank - 1 - axis], places))
    node.flops = 2 * rank * y.size
    return y


@operator("RoiAlign", note="A fixed number of regions, and a `sampling_ratio` above 0.")
def _roi_align(e: Emitter, node: Node) -> Tensor:
    x, boxes, ratio = node[0], node[1], node.attribute("sampling_ratio", 0)
    if ratio < 1:
        raise UnsupportedError("sampling_ratio=0, with which the work depends on each region's size; export it with 2")
    transforms = ("half_pixel", "output_half_pixel")[:: 1 if node.opset >= 16 else -1]
    is_centred = node.choice("coordinate_transformation_mode", *transforms) == "half_pixel"
    bins, count = (node.attribute("output_height", 1), node.attribute("output_width", 1)), boxes.shape[0]
    boxes = e.sub(e.mul(boxes, node.attribute("spatial_scale", 1.0)), 0.5 * is_centred)
    taps = []
    for axis, size in enumerate(x.shape[2:]):
        start, end = (e.reshape(_component(e, boxes, 1, first - axis), (count, 1, 1)) for first in (1, 3))
        span = e.binary("max", e.sub(end, start), -math.inf if is_centred else 1.0)
        points = bins[axis] * ratio
        at = e.add(start, e.mul(span, e.div(e.add(e.positions(points, 1 - axis), 0.5), float(points))))
        counts = e.binary("equal", e.clip(at, -1.0, float(sample(size))), at)
        near = _linear(e, e.clip(at, 0.0, sample(size) - 1.0))
        taps.append([_inside(e, Tap(index, e.mul(weight, counts)), size, "border") for index, weight in near])
    terms = _weighted(e, x, e.reshape(node[2], (count, 1, 1)), taps)
    is_mean, node.flops = node.choice("mode", "avg", "max") == "avg", 8 * terms[0].size
    y = reduce(partial(e.binary, "add" if is_mean else "max"), terms)
    y = e.reshape(y, (count, bins[0], ratio, bins[1], ratio, x.shape[1]))
    y = e.reduce("mean" if is_mean else "max", y, [2, 4])
    return channels_first(e, e.reshape(y, (count, *bins, x.shape[1])))


@operator("DeformConv", note="Samples for each tap of the kernel, then a 1×1 convolution.")
def _deformable_conv(e: Emitter, node: Node) -> Tensor:
    node.ignore("kernel_shape")
    x, weight, mask = node[0], node[1], node.optional(4)
    kernel, groups, shifts = weight.shape[2:], node.attribute("group", 1), node.attribute("offset_group", 1)
    axes, images = window_axes(e, node, x, kernel), x.shape[0] * shifts
    if not e.equal(x.shape[1], weight.shape[1] * groups):
        raise InputError(f"weights of shape {weight.shape} in {groups} group(s) do not suit an input of {x.shape}")
    places, rank = [axis.positions for axis in axes], len(axes)
    offsets = e.reshape(node[2], (images, math.prod(kernel), rank, *places))
    taps = []
    for at, (axis, within) in enumerate(zip(axes, np.indices(kernel), strict=True)):
        reach = e.constant((within * axis.dilation - sample(axis.before)).astype(np.float32).reshape(-1, *[1] * rank))
        starts = e.mul(e.positions(axis.positions, rank - 1 - at), float(axis.stride))
        near = _linear(e, e.add(_component(e, offsets, 2, at), e.add(reach, starts)))
        taps.append([_inside(e, tap, axis.size, "zeros") for tap in near])
    if mask:
        taps[0] = [Tap(index, e.mul(share, e.reshape(mask, share.shape))) for index, share in taps[0]]
    terms = _weighted(e, e.reshape(x, (images, -1, *x.shape[2:])), e.positions(images, rank + 1), taps)
    patches = e.reshape(channels_first(e, reduce(e.add, terms)), (x.shape[0], -1, math.prod(places[:-1]), places[-1]))
    matrix = e.reshape(weight, (weight.shape[0], -1, 1, 1))
    y = e.conv(patches, matrix, None, Window((1, 1)), patches.shape[2:], groups)
    if bias := node.optional(3):
        y = e.add(y, e.reshape(bias, (-1, 1, 1)))
    node.flops = patches.size * (2 * len(terms) - 1) + y.size * bool(bias)
    return e.reshape(y, (*y.shape[:2], *places))
