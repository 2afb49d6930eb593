"""Operators that rearrange numbers or work out shapes."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from workbench.core.errors import InputError, UnsupportedError
from workbench.model.importers.tflite.step import RULES, Step, axis_of, rule
from workbench.model.importers.tflite.values import order_of, same_grid

_END = 2**62


def _ordered(s: Step, index: int, order: Sequence[int]) -> str:
    """An input that has an entry for each axis."""
    if s[index].is_constant:
        return s.ints(np.array(s[index].integers()).reshape(s[index].shape)[list(order)])
    return s.add("Gather", s.read(index), s.ints(order), part="order")


@rule("RESHAPE")
def _reshape(s: Step) -> None:
    x, y, given = s[0], s.outputs[0], s.optional(1)
    if given and given.rank == 1:
        sizes = given.integers() if given.is_constant else None
    else:  # Older converters have it among the options.
        sizes = s.option("NewShapeAsNumpy")[:32].tolist() if s.option("NewShapeLength") else list(y.shape)
    # At a batch of 1, converters write the transposes around a recurrent layer so. Another batch needs them back.
    is_turn = x.rank > 2 and 1 in x.shape[:2] and y.tensor.signature == (x.shape[1], x.shape[0], *x.shape[2:])
    if is_turn and (x.rows or "transpose" in y.name.lower()):
        s.move(s.arranged(0, [1, 0, *range(2, x.rank)]))
        return
    # Such as those around a convolution along one axis.
    swapped = x.is_swapped and y.rank > 2 and (x.shape[0], x.shape[-1]) == (y.shape[0], y.shape[-1])
    swapped = swapped and min(x.tensor.signature[-1], y.tensor.signature[-1]) > 0 and (sizes is None or len(sizes) > 2)
    order = order_of(y.rank if sizes is None else len(sizes), swapped)
    if sizes is not None:
        shape = s.ints([sizes[axis] for axis in order])
    else:
        shape = _ordered(s, 1, order) if swapped else s.read(1)
    s.move(s.add("Reshape", s.read(0, swapped), shape), swapped)


@rule("EXPAND_DIMS")
def _expand_dims(s: Step) -> None:
    axis = axis_of(s[1].integers()[0], s[0].rank + 1)
    swapped = s[0].is_swapped and 0 < axis < s[0].rank
    s.move(s.add("Unsqueeze", s.read(0, swapped), s.ints([axis + swapped])), swapped)


@rule("SQUEEZE")
def _squeeze(s: Step) -> None:
    rank, ones = s[0].rank, [axis for axis, size in enumerate(s[0].tensor.signature) if size == 1]
    listed = s.option("SqueezeDimsAsNumpy")[:32].tolist() if s.option("SqueezeDimsLength") else ones
    axes = sorted({axis_of(axis, rank) for axis in listed})
    inner = s[0].is_swapped and all(0 < axis < rank - 1 for axis in axes)
    y = s.add("Squeeze", s.read(0, inner), s.ints([axis + inner for axis in axes])) if axes else s.read(0, inner)
    s.move(y, inner and rank - len(axes) > 2)


@rule("TRANSPOSE")
def _transpose(s: Step) -> None:
    """Models from PyTorch have these around their convolutions, where they cancel ours."""
    order = [axis_of(axis, s[0].rank) for axis in s[1].integers()]
    x, _, present = s.as_it_is()
    if len(order) > 2 and [order[axis] for axis in order_of(len(order), True)] == present:
        s.move(x, True)
    else:
        s.move(x if order == present else s.add("Transpose", x, perm=[*map(present.index, order)]))


@rule("CONCATENATION")
def _concatenate(s: Step) -> None:
    swapped = any(x.is_swapped for x in s.operands)
    place = order_of(s[0].rank, swapped).index(axis_of(s.option("Axis"), s[0].rank))
    s.move(
        s.add("Concat", *(s.read(index, swapped) for index in range(len(s.inputs))), axis=place), swapped, of=s.operands
    )


@rule("PACK")
def _pack(s: Step) -> None:
    axis = s.option("Axis")
    parts = [s.add("Unsqueeze", s.writer.read(x), s.ints([axis]), part="axis") for x in s.operands]
    s.move(s.add("Concat", *parts, axis=axis), of=s.operands)


@rule("UNPACK")
def _unpack(s: Step) -> None:
    for index in range(len(s.outputs)):
        s.move(s.add("Gather", s.read(0), s.ints(index), axis=s.option("Axis")), index=index)


def _split(data: int, axis_input: int, s: Step) -> None:
    (x, swapped, order), count = s.as_it_is(data), len(s.outputs)
    axis = axis_of(s[axis_input].integers()[0], len(order))
    if data:
        parts = s.several("Split", x, count=count, axis=order.index(axis), num_outputs=count)
    else:
        sizes = s[1].integers()
        sizes = [s[0].shape[axis] - sum(sizes) - 1 if size < 0 else size for size in sizes]
        parts = s.several("Split", x, s.ints(sizes), count=count, axis=order.index(axis))
    for index, part in enumerate(parts):
        s.move(part, swapped, index, of=[s[data]])


RULES["SPLIT"], RULES["SPLIT_V"] = partial(_split, 1, 0), partial(_split, 0, 2)


def _sliced(s: Step, x: str, ranges: dict[int, tuple[int, int, int]], part: str = "") -> str:
    """`ranges` has the start, the end and the step at some places."""
    if not ranges:
        return x
    starts, ends, steps = map(s.ints, zip(*ranges.values(), strict=True))
    return s.add("Slice", x, starts, ends, s.ints(list(ranges)), steps, part=part)


def _is_whole(s: Step, axis: int, start: int, end: int) -> bool:
    """Converters spell out the end of an axis that is not cut, and the batch could not change across that."""
    size = s[0].tensor.signature[axis]
    return start == 0 and (end == _END or 0 <= size <= end)


@rule("SLICE")
def _slice(s: Step) -> None:
    x, swapped, order = s.as_it_is()
    if s[1].is_constant and s[2].is_constant:
        limits = enumerate(zip(s[1].integers(), s[2].integers(), strict=True))
        ends = {axis: (start, _END if size < 0 else start + size) for axis, (start, size) in limits}
        cuts = {order.index(axis): (*pair, 1) for axis, pair in ends.items() if not _is_whole(s, axis, *pair)}
        s.move(_sliced(s, x, cuts), swapped)
        return
    is_open, ends_given = (
        s.add("Less", s.read(2), s.ints(0), part="open"),
        s.add("Add", s.read(1), s.read(2), part="end"),
    )
    last = s.add("Where", is_open, s.ints(_END), ends_given, part="ends")
    s.move(s.add("Slice", x, s.read(1), last, s.ints(np.argsort(order))), swapped)


@rule("STRIDED_SLICE")
def _strided_slice(s: Step) -> None:
    if s.option("Offset"):
        raise UnsupportedError("ends that are offsets")
    steps, (x, swapped, order) = s[3].integers(), s.as_it_is()
    opens, closes, dots, new, shrunk = (
        [s.option(f"{name}Mask") >> entry & 1 for entry in range(len(steps))]
        for name in ("Begin", "End", "Ellipsis", "NewAxis", "ShrinkAxis")
    )
    if any(new) or any(shrunk):
        x, swapped, order = s.read(0), False, sorted(order)
    known = s[1].is_constant and s[2].is_constant
    starts, ends = (s[index].integers() if known else [] for index in (1, 2))

    def computed(index: int, entry: int) -> str:
        return s.add("Gather", s.read(index), s.ints([entry]), part="limit")

    axis, cuts, dropped, added = 0, {}, list[int](), list[int]()
    for entry, step in enumerate(steps):
        if dots[entry]:
            axis += len(order) - (len(steps) - 1 - sum(new))
            continue
        if new[entry]:
            added.append(axis - len(dropped) + len(added))
            continue
        first, last = (0, _END) if step > 0 else (-1, -_END)
        if shrunk[entry]:
            dropped.append(axis)
        if known:
            start, end = first if opens[entry] else starts[entry], last if closes[entry] else ends[entry]
            if shrunk[entry]:
                cuts[axis] = (start, start + 1 or _END, 1)
            elif step != 1 or not _is_whole(s, axis, start, end):
                cuts[order.index(axis)] = (start, end, step)
        elif shrunk[entry]:
            x = s.add("Gather", x, computed(1, entry), axis=axis)
        elif step != 1 or not (opens[entry] and closes[entry]):
            begin = s.ints([first]) if opens[entry] else computed(1, entry)
            stop = s.ints([last]) if closes[entry] else computed(2, entry)
            x = s.add("Slice", x, begin, stop, s.ints([order.index(axis)]), s.ints([step]))
        axis += 1
    x = _sliced(s, x, cuts)
    x = s.add("Squeeze", x, s.ints(dropped), part="squeeze") if dropped else x
    s.move(s.add("Unsqueeze", x, s.ints(added), part="axes") if added else x, swapped)


@rule("REVERSE_V2")
def _reverse(s: Step) -> None:
    x, swapped, order = s.as_it_is()
    places = [order.index(axis_of(axis, len(order))) for axis in s[1].integers()]
    s.move(_sliced(s, x, dict.fromkeys(places, (-1, -_END, -1))), swapped)


def _widths(s: Step, pairs: str) -> str:
    """From a pair for each axis to all the beginnings and then all the ends."""
    return s.add("Reshape", s.add("Transpose", pairs, part="sides"), s.ints([-1]), part="widths")


@rule("PAD", "PADV2")
def _pad(s: Step) -> None:
    swapped = s[0].is_swapped or s[0].rank == 4  # Next to the convolution that takes it for its own padding.
    order = order_of(s[0].rank, swapped)
    widths = s.ints(s[1].known()[order].T.ravel()) if s[1].is_constant else _widths(s, _ordered(s, 1, order))
    filling = [s.number(s[2].known().item())] if s.optional(2) else []
    s.move(s.add("Pad", s.read(0, swapped), widths, *filling), swapped)
    if s[1].is_constant and not filling and same_grid(s[0], s.outputs[0]) and not s[1].known()[[0, -1]].any():
        s.outputs[0].unpadded = s[0], s[1].known()[1:-1].T.ravel().tolist()


@rule("MIRROR_PAD")
def _mirror_pad(s: Step) -> None:
    x, swapped, order = s.as_it_is()
    pairs = np.reshape(s[1].integers(), (-1, 2))[order]
    if not s.option("Mode"):
        s.move(s.add("Pad", x, s.ints(pairs.T.ravel()), mode="reflect"), swapped)
        return
    for place, (before, after) in enumerate(pairs.tolist()):  # The edge is mirrored too.
        head = [_sliced(s, x, {place: (before - 1, -_END, -1)}, "before")] if before else []
        tail = [_sliced(s, x, {place: (-1, -after - 1, -1)}, "after")] if after else []
        x = s.add("Concat", *head, x, *tail, axis=place) if head or tail else x
    s.move(x, swapped)


@rule("TILE")
def _tile(s: Step) -> None:
    x, swapped, order = s.as_it_is()
    s.move(s.add("Tile", x, _ordered(s, 1, order)), swapped)


@rule("GATHER")
def _gather(s: Step) -> None:
    axis, batch_rank = axis_of(s.option("Axis"), s[0].rank), s.option("BatchDims")
    if batch_rank:
        if axis != (batch_rank + s[1].rank if batch_rank < 0 else batch_rank):
            raise UnsupportedError("axes between the batch and the one gathered along")
        s.move(s.add("GatherND", s.read(0), s.add("Unsqueeze", s.read(1), s.ints([-1]), part="axis"), batch_dims=axis))
        return
    swapped = s[0].is_swapped and s[1].rank == 1
    s.move(s.add("Gather", s.read(0, swapped), s.read(1), axis=order_of(s[0].rank, swapped).index(axis)), swapped)


@rule("ONE_HOT")
def _one_hot(s: Step) -> None:
    numbers = s.writer.literal([s[3].known().item(), s[2].known().item()], s[2].known().dtype)
    s.give(s.add("OneHot", s.read(0), s.read(1), numbers, axis=s.option("Axis")))


@rule("SHAPE")
def _shape(s: Step) -> None:
    x, swapped, order = s.as_it_is()
    sizes = s.add("Shape", x)
    s.give(s.add("Gather", sizes, s.ints(np.argsort(order)), part="order") if swapped else sizes)


def _blocks(s: Step) -> tuple[list[int], list[int], list[int]]:
    """The sides of a block, the axes that are cut into blocks, and the widths of their margins."""
    block = s[1].integers()
    if min(block) < 1 or len(block) != s[0].rank - 2:
        raise InputError(f"its blocks are {block}")
    if min(s[0].tensor.signature[1:]) < 0:
        raise UnsupportedError("an image of any size")
    return block, list(range(1, len(block) + 1)), np.reshape(s[2].integers(), (-1, 2)).T.ravel().tolist()


@rule("SPACE_TO_BATCH_ND")
def _space_to_batch(s: Step) -> None:
    block, axes, margins = _blocks(s)
    sides = [(s[0].shape[axis] + sum(margins[axis - 1 :: len(axes)])) // block[axis - 1] for axis in axes]
    x = s.add("Pad", s.read(0), s.ints(margins), "", s.ints(axes), part="pad")
    cut = [size for pair in zip(sides, block, strict=True) for size in pair]
    x = s.add("Reshape", x, s.ints([-1, *cut, s[0].shape[-1]]), part="blocks")
    x = s.add("Transpose", x, perm=[*(2 * axis for axis in axes), 0, *(2 * axis - 1 for axis in axes), len(cut) + 1])
    s.move(s.add("Reshape", x, s.ints([-1, *sides, s[0].shape[-1]]), part="batch"))


@rule("BATCH_TO_SPACE_ND")
def _batch_to_space(s: Step) -> None:
    (block, axes, margins), (_, *sides, channels) = _blocks(s), s[0].shape
    x, count = s.add("Reshape", s.read(0), s.ints([*block, -1, *sides, channels]), part="blocks"), len(axes)
    x = s.add(
        "Transpose", x, perm=[count, *(each for axis in axes for each in (count + axis, axis - 1)), 2 * count + 1]
    )
    x = s.add("Reshape", x, s.ints([-1, *map(math.prod, zip(sides, block, strict=True)), channels]), part="image")
    crops = {axis: (margins[axis - 1], -margins[count + axis - 1] or _END, 1) for axis in axes}
    s.move(_sliced(s, x, crops, "crop"))


RULES.update(
    DEPTH_TO_SPACE=lambda s: s.move(s.add("DepthToSpace", s.read(0, True), blocksize=s.option("BlockSize")), True),
    SPACE_TO_DEPTH=lambda s: s.move(s.add("SpaceToDepth", s.read(0, True), blocksize=s.option("BlockSize")), True),
    GATHER_ND=lambda s: s.move(s.add("GatherND", s.read(0), s.read(1))),
    EMBEDDING_LOOKUP=lambda s: s.move(s.add("Gather", s.read(1), s.read(0)), of=[s[1]]),
    BROADCAST_TO=lambda s: s.move(s.add("Expand", s.read(0), s.read(1))),
    BROADCAST_ARGS=lambda s: s.give(s.add("Shape", s.add("Expand", s.add("ConstantOfShape", s.read(0)), s.read(1)))),
    FILL=lambda s: s.move(s.add("Expand", s.read(1), s.read(0)), of=[s[1]]),
    RANGE=lambda s: s.give(s.add("Range", s.read(0), s.read(1), s.read(2))),
    RANK=lambda s: s.give(s.ints(s[0].rank)),
)
