"""Operators that rearrange, select or repeat elements."""

import math
from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
from onnx import TensorProto

from workbench.core.errors import InputError, UnsupportedError
from workbench.ir import Tensor
from workbench.ir.constants import MAX_KNOWN_ELEMENTS, check_known, fixed_values, known_values, scalar
from workbench.ir.emitter import Emitter, positive_axis
from workbench.ir.sizes import ceil_divide, maximum, sample, varies
from workbench.ir.views import Expand, Overwrite, Tile, Triangle, Varying
from workbench.model.operators.table import Node, family

operator = family("Data movement")


@operator("Identity", note="Free.")
def _identity(e: Emitter, node: Node) -> Tensor:
    return node[0]


@operator("Dropout", note="Free. Not in training mode.")
def _dropout(e: Emitter, node: Node) -> list[Tensor]:
    node.ignore("ratio", "seed", 1)
    if node.known(2, "training mode") and node.known(1, "ratio") != 0:
        raise UnsupportedError("training mode, which is random; export the model in evaluation mode")
    node.output_types[1:] = [TensorProto.BOOL]
    return [node[0], e.expand(e.constant(1), node[0].shape)]


@operator("Reshape")
def _reshape(e: Emitter, node: Node) -> Tensor:
    x, shape = node[0], node.integers("shape", 1)
    if not node.attribute("allowzero", 0):
        shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
    return e.reshape(x, shape)


@operator("Flatten")
def _flatten(e: Emitter, node: Node) -> Tensor:
    x, axis = node[0], node.attribute("axis", 1)
    return e.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze")
def _squeeze(e: Emitter, node: Node) -> Tensor:
    x = node[0]
    if not (axes := [positive_axis(axis, x) for axis in node.integers("axes", 1) or ()]):
        axes = [axis for axis, size in enumerate(x.shape) if sample(size) == 1]
        for axis, size in enumerate(x.shape):
            e.at_least(1 - size if axis in axes else size - 2, 0, "the rank changes")
    return e.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@operator("Unsqueeze")
def _unsqueeze(e: Emitter, node: Node) -> Tensor:
    shape, axes = list(node[0].shape), node.integers("axes", 1)
    for axis in sorted(axis % (len(node[0].shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return e.reshape(node[0], shape)


@operator("Transpose")
def _transpose(e: Emitter, node: Node) -> Tensor:
    return e.transpose(node[0], node.attribute("perm", range(len(node[0].shape))[::-1]))


@operator("Concat")
def _concat(e: Emitter, node: Node) -> Tensor:
    return e.concat(node.all_inputs(), node.required("axis"))


@operator("Split")
def _split(e: Emitter, node: Node) -> list[Tensor]:
    node.ignore("num_outputs")
    x = node[0]
    axis = positive_axis(node.attribute("axis", 0), x)
    length = x.shape[axis]
    sizes = node.integers("split", 1)
    if sizes and not e.equal(sum(sizes), length):
        raise InputError(f"parts of {sizes} do not add up to the {length} elements of axis {axis}")
    sizes = sizes or [ceil_divide(length, node.output_count)] * node.output_count
    return [e.slice(x, axis, start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]


@operator("Slice")
def _slice(e: Emitter, node: Node) -> Tensor:
    x, starts, ends = node[0], node.integers("starts", 1), node.integers("ends", 2)
    axes, steps = node.integers("axes", 3, range(len(starts))), node.integers("steps", 4, [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        x = e.slice(x, axis, maximum(start, -x.shape[axis]), end, step)
    return x


@operator("Expand")
def _expand(e: Emitter, node: Node) -> Tensor:
    return e.expand(node[0], node.integers("shape", 1))


@operator("Tile")
def _tile(e: Emitter, node: Node) -> Tensor:
    x, repeats = node[0], node.integers("repeats", 1)
    shape = tuple(size * count for size, count in zip(x.shape, repeats, strict=True))
    return x if shape == x.shape else e.move([x], shape, Tile(tuple(repeats)))


@operator("Pad", note="Constant, edge, reflect and wrap. Zeros in front of a convolution become its padding.")
def _pad(e: Emitter, node: Node) -> Tensor:
    x, pads = node[0], node.integers("pads", 1)
    axes = [positive_axis(axis, x) for axis in node.integers("axes", 3, range(len(x.shape)))]
    given = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    widths = [given.get(axis, (0, 0)) for axis in range(len(x.shape))]
    if any(-min(map(sample, pair)) > sample(size) for pair, size in zip(widths, x.shape, strict=True)):
        raise UnsupportedError("cropping more than the whole of an axis")
    mode = node.choice("mode", "constant", "edge", "reflect", "wrap")
    value = e.reshape(e.constant(node.setting(2) or node.attribute("value", 0.0)), ())
    if (mode == "constant" and scalar(value) == 0) or varies(x.size, *pads):  # What fills it changes no count.
        return e.pad(x, widths)
    x = e.pad(x, [(min(before, 0), min(after, 0)) for before, after in widths])
    for axis, pair in enumerate(widths):
        added = [max(width, 0) for width in pair]
        if mode == "constant":
            before, after = (e.expand(value, (*x.shape[:axis], width, *x.shape[axis + 1 :])) for width in added)
            x = e.concat([before, x, after], axis)
        elif any(added):
            check_known(x.shape[axis] + sum(added), "positions along an axis")
            x = e.take(x, axis, np.pad(np.arange(x.shape[axis]), added, mode))
    return x


@operator("CenterCropPad")
def _centre_crop_pad(e: Emitter, node: Node) -> Tensor:
    x = node[0]
    axes = [positive_axis(axis, x) for axis in node.attribute("axes", range(len(x.shape)))]
    widths = [(0, 0)] * len(x.shape)
    for axis, size in zip(axes, node.integers("shape", 1), strict=True):
        added = size - x.shape[axis]
        before = maximum(added, 0) // 2 - maximum(-added, 0) // 2
        widths[axis] = before, added - before
    return e.pad(x, widths)


@operator("Gather", note="Indices known only at run time make an embedding lookup.")
def _gather(e: Emitter, node: Node) -> Tensor:
    return gather(e, node[0], node[1], positive_axis(node.attribute("axis", 0), node[0]))


def gather(e: Emitter, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    if (known := _known(indices)) is not None:
        return e.take(x, axis, known)
    if indices.below:
        e.at_least(x.shape[axis], indices.below, "an index is outside the table")
    others = [other for other in range(len(x.shape)) if other != axis]
    rows = e.lookup(e.reshape(e.transpose(x, [axis, *others]), (x.shape[axis], -1)), indices)
    rows = e.reshape(rows, (*indices.shape, *(x.shape[other] for other in others)))
    rank = len(indices.shape)
    return e.transpose(rows, [*range(rank, rank + axis), *range(rank), *range(rank + axis, len(rows.shape))])


def _known(indices: Tensor) -> np.ndarray | None:
    if indices.is_constant:
        check_known(indices.size, "indices")
    return None if (values := fixed_values(indices)) is None else values.astype(np.int64)


def _indices(node: Node) -> np.ndarray:
    return np.asarray(node.known(1, "indices"), np.int64)


def _is_fixed(node: Node) -> bool:
    """Whether the elements that the node picks can be worked out now."""
    return _known(node[1]) is not None and not varies(node[0].size)


def _check_within(x: Tensor, coordinates: list[np.ndarray]) -> None:
    if any(((index < -size) | (index >= size)).any() for index, size in zip(coordinates, x.shape, strict=False)):
        raise InputError(f"an index is outside shape {x.shape}")


def _take_flat(e: Emitter, x: Tensor, coordinates: list[np.ndarray]) -> Tensor:
    """x[coordinates], which index its first axes."""
    sizes = x.shape[: len(coordinates)]
    _check_within(x, coordinates)
    flat = np.asarray(np.ravel_multi_index(tuple(coordinates), sizes, mode="wrap"))
    return e.take(e.reshape(x, (-1, *x.shape[len(sizes) :])), 0, flat)


def _look_up(e: Emitter, x: Tensor, indices: Tensor, batch_rank: int) -> Tensor:
    """As GatherND, for indices known only at run time: each tuple of coordinates becomes the number of a row."""
    rank = batch_rank + indices.shape[-1]
    entries, stride = math.prod(x.shape[:rank]), 1
    if sample(entries) > MAX_KNOWN_ELEMENTS:  # Programs compute the row's number in float32.
        raise UnsupportedError(f"indices known only at run time, into more than {MAX_KNOWN_ELEMENTS:,} entries")
    row = None
    for axis in reversed(range(batch_rank, rank)):
        index = e.slice(indices, -1, axis - batch_rank, axis - batch_rank + 1)
        index = e.mul(e.add(index, e.mul(e.binary("less", index, 0), x.shape[axis])), stride)
        row, stride = e.add(row, index) if row else index, stride * x.shape[axis]
    assert row
    shape = (*x.shape[:batch_rank], *[1] * (len(row.shape) - batch_rank))
    firsts = e.derive(shape, lambda: np.arange(0, entries, stride).reshape(shape))
    rows = e.lookup(e.reshape(x, (entries, -1)), e.reshape(e.add(row, firsts), indices.shape[:-1]))
    return e.reshape(rows, (*indices.shape[:-1], *x.shape[rank:]))


@operator("GatherElements", flops=0)
def _gather_elements(e: Emitter, node: Node) -> Tensor:
    x, axis = node[0], positive_axis(node.attribute("axis", 0), node[0])
    if _is_fixed(node):
        return _take_flat(e, x, _coordinates(node, axis))
    others = [other for other in range(len(x.shape)) if other != axis]
    for other in others:
        x = e.slice(x, other, 0, node[1].shape[other])
    x, indices = (e.transpose(tensor, [*others, axis]) for tensor in (x, node[1]))
    found = _look_up(e, x, e.reshape(indices, (*indices.shape, 1)), len(others))
    return e.transpose(found, [*range(axis), len(others), *range(axis, len(others))])


@operator("ReverseSequence", flops=0)
def _reverse_sequence(e: Emitter, node: Node) -> Tensor:
    x, time_axis = node[0], node.choice("time_axis", 0, 1)
    node.choice("batch_axis", 1 - time_axis)
    order = [1 - time_axis, time_axis, *range(2, len(x.shape))]
    x = e.transpose(x, order)
    (batch, steps), times = x.shape[:2], e.positions(x.shape[1])
    lengths = e.binary("min", e.reshape(node[1], (batch, 1)), float(sample(steps)))
    sources = e.where(e.binary("less", times, lengths), e.sub(e.sub(lengths, 1.0), times), times)
    check_known(batch * steps, "steps in all sequences")
    rows = e.add(sources, e.mul(e.positions(batch, 1), float(sample(steps))))
    return e.transpose(gather(e, e.reshape(x, (-1, *x.shape[2:])), rows, 0), order)


@operator("GatherND", flops=0)
def _gather_nd(e: Emitter, node: Node) -> Tensor:
    batch_rank = node.attribute("batch_dims", 0)
    if not _is_fixed(node):
        return _look_up(e, node[0], node[1], batch_rank)
    indices = _indices(node)
    leading = np.indices(indices.shape[:-1], sparse=True)[:batch_rank]
    return _take_flat(e, node[0], [*leading, *np.moveaxis(indices, -1, 0)])


def _coordinates(node: Node, axis: int) -> list[np.ndarray]:
    """The elements that GatherElements reads and ScatterElements writes."""
    indices = _indices(node)
    coordinates: list[np.ndarray] = list(np.indices(indices.shape, sparse=True))
    coordinates[axis] = indices
    return coordinates


def _overwrite(e: Emitter, node: Node, coordinates: Callable[[], list[np.ndarray]]) -> Tensor:
    x, updates = node[0], node[2]
    if node[1].is_constant and not _is_fixed(node):
        return e.move([x, updates], x.shape, Varying())
    _check_within(x, places := coordinates())
    return e.move([x, updates], x.shape, Overwrite(tuple(places)))


@operator("ScatterND", note="Constant indices, no reduction.")
def _scatter_nd(e: Emitter, node: Node) -> Tensor:
    node.choice("reduction", "none")
    return _overwrite(e, node, lambda: list(np.moveaxis(_indices(node), -1, 0)))


@operator("ScatterElements", note="Constant indices and no reduction, or the addition of whole rows to a matrix.")
def _scatter_elements(e: Emitter, node: Node) -> Tensor:
    table, indices, rows = node[0], node[1], node[2]
    if node.choice("reduction", "none", "add") == "none":
        return _overwrite(e, node, partial(_coordinates, node, positive_axis(node.attribute("axis", 0), table)))
    if node.attribute("axis", 0) or not e.equal(table.shape[1:], rows.shape[1:2]):
        raise UnsupportedError("adding anything but whole rows to a matrix")
    if isinstance(e.view_of(indices), Expand):
        indices = e.producers[indices].inputs[0]
    elif indices.is_constant and not np.ptp(known_values(indices, "indices"), axis=1).any():
        indices = e.slice(indices, 1, 0, 1)
    if not e.equal(indices.shape, (rows.shape[0], 1)):
        raise UnsupportedError("an index for each element")
    return e.add(table, e.matmul(_hot(e, e.reshape(indices, (1, -1)), table.shape[0], 1), rows))


def _hot(e: Emitter, indices: Tensor, count: int, trailing_axes: int) -> Tensor:
    """1 where an index, from either end, is that of the place along a new axis."""
    places = e.positions(count, trailing_axes)
    return e.add(e.binary("equal", indices, places), e.binary("equal", indices, e.sub(places, count)))


@operator("OneHot", flops=0)
def _one_hot(e: Emitter, node: Node) -> Tensor:
    indices, depth, rank = node[0], node.integers("depth", 1)[0], len(node[0].shape) + 1
    axis = node.attribute("axis", -1) % rank
    node.output_types = [node.input_types[2]]
    indices = indices if node.is_integer else e.sub(indices, e.binary("fmod", indices, 1.0))
    indices = e.reshape(indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    values = node.setting(2) or node[2]
    return e.where(_hot(e, indices, depth, rank - axis - 1), e.slice(values, 0, 1, 2), e.slice(values, 0, 0, 1))


@operator("Trilu")
def _trilu(e: Emitter, node: Node) -> Tensor:
    return e.move([node[0]], node[0].shape, Triangle(bool(node.attribute("upper", 1)), node.integers("k", 1, [0])[0]))


@operator("DepthToSpace")
def _depth_to_space(e: Emitter, node: Node) -> Tensor:
    block, (batch, _, height, width) = node.required("blocksize"), node[0].shape
    if node.choice("mode", "DCR", "CRD") == "DCR":
        y = e.transpose(e.reshape(node[0], (batch, block, block, -1, height, width)), (0, 3, 4, 1, 5, 2))
    else:
        y = e.transpose(e.reshape(node[0], (batch, -1, block, block, height, width)), (0, 1, 4, 2, 5, 3))
    return e.reshape(y, (batch, -1, height * block, width * block))


@operator("SpaceToDepth")
def _space_to_depth(e: Emitter, node: Node) -> Tensor:
    block, (batch, channels, height, width) = node.required("blocksize"), node[0].shape
    blocks = e.reshape(node[0], (batch, channels, height // block, block, width // block, block))
    order = (0, 3, 5, 1, 2, 4) if node.choice("mode", "DCR", "CRD") == "DCR" else (0, 1, 3, 5, 2, 4)
    return e.reshape(e.transpose(blocks, order), (batch, -1, height // block, width // block))
