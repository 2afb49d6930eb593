"""Resize, one axis at a time: each output is a weighted sum of a few inputs."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from workbench.model.constants import check_known, positions
from workbench.model.emitter import Emitter, positive_axis
from workbench.model.operators.table import Node, family
from workbench.model.primitives import Tensor
from workbench.result import InputError, UnsupportedError

operator = family("Resizing")

_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_TRANSFORMS = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")


@operator("Resize", "Upsample", note="Nearest, linear and cubic, with constant sizes. No `tf_crop_and_resize`.")
def _resize(e: Emitter, node: Node) -> Tensor:
    node.ignore("extrapolation_value", "nearest_mode", "cubic_coeff_a", "exclude_outside", "antialias")
    x = node[0]
    mode = node.choice("mode", "nearest", "linear", "bilinear", "cubic")
    transform = "asymmetric"
    if node.opset > 10:
        node.ignore(1)
        transform = node.choice("coordinate_transformation_mode", *_TRANSFORMS, "tf_half_pixel_for_nn")
    for axis, scale, length in _targets(node):
        size = x.shape[axis]
        if length < 1:
            raise InputError(f"an axis of {size} cannot be resized to {length}")
        if length == size and scale == 1:
            continue
        if transform == "align_corners" and abs(scale * size - length) > 1e-3:
            raise UnsupportedError("align_corners with a scale that gives no whole size, which runtimes disagree on")
        coordinates = _coordinates(transform, size, np.float32(scale), length)
        if mode == "nearest":
            old_rounding = "floor" if scale >= 1 else "ceil"
            rounding = node.choice("nearest_mode", *_ROUNDINGS) if node.opset > 10 else old_rounding
            x = e.take(x, axis, _ROUNDINGS[rounding](coordinates).astype(np.int64).clip(0, size - 1))
            continue
        indices, weights = _taps(node, mode, coordinates.astype(float), size, scale)
        shape = (-1, *[1] * (len(x.shape) - axis - 1))
        terms = [
            e.mul(e.take(x, axis, index), float(weight[0]) if np.ptp(weight) == 0 else weight.reshape(shape))
            for index, weight in zip(indices.T, weights.T, strict=True)
            if weight.any()
        ]
        x = reduce(e.add, terms)
    return x


def _targets(node: Node) -> list[tuple[int, float, int]]:
    """Each axis with its scale and its new length."""
    x = node[0]
    axes = [positive_axis(axis, x) for axis in node.attribute("axes", range(len(x.shape)))]
    sizes = [x.shape[axis] for axis in axes]
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    given = node.known(2 if node.opset > 10 else 1, "scales")
    if lengths := node.integers("sizes", 3):
        scales = [length / size for length, size in zip(lengths, sizes, strict=True)]
        if policy != "stretch":
            scales = [min(scales) if policy == "not_larger" else max(scales)] * len(axes)
            lengths = [math.floor(scales[0] * size + 0.5) for size in sizes]
    else:
        scales = node.required("scales") if given is None else given.tolist()
        lengths = [int(np.float32(scale) * np.float32(size)) for scale, size in zip(scales, sizes, strict=True)]
    return list(zip(axes, scales, lengths, strict=True))


def _coordinates(transform: str, size: int, scale: np.float32, length: int) -> np.ndarray:
    """Where each output lies on the input's axis. In float32, so that ties round as they do in runtimes."""
    outputs = positions(length).astype(np.float32)
    if transform == "asymmetric":
        return outputs / scale
    if length == 1 and transform in ("align_corners", "pytorch_half_pixel"):
        return outputs
    if transform == "align_corners":
        return outputs * (size - 1) / (length - 1)
    centres = (outputs + 0.5) / scale
    if transform == "half_pixel_symmetric":
        centres += size / 2 * (1 - length / (scale * size))
    return centres if transform == "tf_half_pixel_for_nn" else centres - 0.5


def _taps(node: Node, mode: str, coordinates: np.ndarray, size: int, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """The inputs that each output reads and their weights, both as (outputs, taps)."""
    antialias = node.attribute("antialias", 0)
    stretch = max(1, 1 / scale) if antialias else 1
    radius = math.ceil(stretch * (2 if mode == "cubic" else 1))
    check_known(2 * radius * len(coordinates), "taps along an axis")
    indices = np.floor(coordinates)[:, None] + np.arange(1 - radius, radius + 1)
    distance = np.abs(indices - coordinates[:, None]) / stretch
    if mode == "cubic":
        a = node.attribute("cubic_coeff_a", -0.75)
        near, far = np.polyval([a + 2, -a - 3, 0, 1], distance), a * np.polyval([1, -5, 8, -4], distance)
        weights = np.where(distance <= 1, near, np.where(distance < 2, far, 0))
    else:
        weights = np.maximum(0, 1 - distance)
    if node.attribute("exclude_outside", 0):
        weights *= (indices >= 0) & (indices < size)
    weights /= weights.sum(axis=1, keepdims=True)
    return indices.astype(np.int64).clip(0, size - 1), weights.astype(np.float32)
