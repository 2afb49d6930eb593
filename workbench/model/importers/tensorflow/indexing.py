"""Rules for the operators that pick elements, which in a loop often pick those of the step, and for control flow."""

from collections.abc import Callable
from typing import Any

from workbench.core.errors import UnsupportedError
from workbench.model.dimensions import MAX_DIMENSION
from workbench.model.importers.tensorflow.conversion import Converter
from workbench.model.importers.tensorflow.graph import tensor
from workbench.model.importers.tensorflow.loops import Loops

Entry = int | str  # A number, or the scalar tensor that holds it.


def _entries(c: Converter, name: str) -> list[Entry] | None:
    """Those of a vector, if it is a constant or is put together from scalars."""
    if (values := c.constants.get(name)) is not None:
        return values.tolist()
    if (node := c.graph.maker(name)).op != "Pack":
        return None
    return [x if (number := c.constants.integer(x)) is None else number for x in c.graph.operands(node)]


def _vector(c: Converter, entries: list[Entry]) -> str:
    if not any(isinstance(entry, str) for entry in entries):
        return c.literal(entries)
    parts = [
        c.add("Unsqueeze", [c.plain(x), c.literal([0])], "entry") if isinstance(x, str) else c.literal([x])
        for x in entries
    ]
    return c.add("Concat", parts, "entries", axis=0)


def _varies(c: Converter, entry: Entry) -> bool:
    return isinstance(entry, str) and not c.graph.is_static(entry)


def _picked(c: Converter, loops: Loops, x: str, indices: dict[int, Any]) -> str:
    """With one element, chosen at run time, on one axis or none."""
    if len(indices) > 1:
        raise UnsupportedError("indices that vary at run time on several axes")
    if not indices:
        return c.plain(x)
    ((axis, index),) = indices.items()
    return c.add("Unsqueeze", [loops.row(x, index, axis), c.literal([axis])], "picked")


def _slice(c: Converter, loops: Loops, x: str, begin: str, size: str) -> str:
    starts, sizes = _entries(c, begin), _entries(c, size)
    if sizes is None:
        is_open = c.add("Less", [c.plain(size), c.literal(0)], "open")
        lengths = c.add("Where", [is_open, c.literal(MAX_DIMENSION), c.plain(size)], "lengths")
        return c.add("Slice", [c.plain(x), c.plain(begin), c.add("Add", [c.plain(begin), lengths], "ends")])
    picks = {axis: start for axis, start in enumerate(starts or ()) if sizes[axis] == 1 and _varies(c, start)}
    whole = _picked(c, loops, x, picks)
    if starts and all(axis in picks or (start, sizes[axis]) == (0, -1) for axis, start in enumerate(starts)):
        return whole
    first = _vector(c, [0 if axis in picks else y for axis, y in enumerate(starts)]) if starts else c.plain(begin)
    lengths = _vector(c, [MAX_DIMENSION if length == -1 else length for length in sizes])
    offsets = c.add("Mul", [first, c.literal([length != -1 for length in sizes])], "offsets")
    return c.add("Slice", [whole, first, c.add("Add", [offsets, lengths], "ends")])


def _strided_slice(c: Converter, loops: Loops, x: str, begin: str, end: str, strides: str) -> str:
    starts, ends, steps = _entries(c, begin), _entries(c, end), c.known(strides).tolist()
    if starts is None or ends is None:
        raise UnsupportedError("limits that are not given one by one")

    def marked(mask: str) -> list[int]:
        return [at for at in range(len(steps)) if c.attribute(mask, 0) >> at & 1]

    ellipsis, new, dropped = marked("ellipsis_mask"), marked("new_axis_mask"), marked("shrink_axis_mask")

    def axes_without(skipped: list[int]) -> dict[int, int]:
        """The axis of each other entry, counted from the end after an ellipsis."""
        kept = [at for at in range(len(steps)) if at not in (*skipped, *ellipsis)]
        return {at: axis - len(kept) * bool(ellipsis and at > ellipsis[0]) for axis, at in enumerate(kept)}

    axes = axes_without(new)
    picks = {axes[at]: starts[at] for at in dropped if _varies(c, starts[at])}
    for at in marked("begin_mask"):
        starts[at] = 0 if steps[at] > 0 else MAX_DIMENSION
    for at in marked("end_mask"):
        ends[at] = MAX_DIMENSION if steps[at] > 0 else -MAX_DIMENSION
    y = _picked(c, loops, x, picks)
    for at in dropped:
        if isinstance(start := starts[at], int):
            ends[at], steps[at] = start + 1 or MAX_DIMENSION, 1
    cut = [at for at in axes if axes[at] not in picks and (starts[at], ends[at], steps[at]) != (0, MAX_DIMENSION, 1)]
    if cut:
        limits = (_vector(c, [each[at] for at in cut]) for each in (starts, ends, axes, steps))
        y = c.add("Slice", [y, *limits], "slice" if dropped or new else "")
    if dropped:
        y = c.add("Squeeze", [y, c.literal([axes[at] for at in dropped])], "shrunk" if new else "")
    return c.add("Unsqueeze", [y, c.literal([axes_without(dropped)[at] for at in new])]) if new else y


def _gather(c: Converter, loops: Loops, x: str, indices: str, axis: str | None = None) -> str:
    if c.attribute("batch_dims"):
        raise UnsupportedError("batch_dims")
    return loops.row(x, indices, int(c.known(axis)) if axis else 0, "")


def _reverse(c: Converter, _: Loops, x: str, axes: str) -> str:
    along = c.known(axes).ravel()
    limits = ([-1] * len(along), [-MAX_DIMENSION] * len(along), along, [-1] * len(along))
    return c.add("Slice", [c.plain(x), *map(c.literal, limits)])


def _reverse_sequence(c: Converter, _: Loops, x: str, lengths: str) -> str:
    axes = {"time_axis": c.attribute("seq_dim"), "batch_axis": c.attribute("batch_dim", 0)}
    if set(axes.values()) != {0, 1}:
        raise UnsupportedError("steps or samples beyond the first two axes")
    return c.add("ReverseSequence", [c.plain(x), c.plain(lengths)], **axes)


def _range_end(c: Converter, indices: str) -> str | None:
    """The end of 0, 1, 2 and so on, if those are the indices."""
    if (node := c.graph.maker(indices)).op != "Range":
        return None
    start, end, step = c.graph.operands(node)
    return end if (c.constants.integer(start), c.constants.integer(step)) == (0, 1) else None


def _unstack(c: Converter, _: Loops, handle: str, indices: str, x: str, flow: str) -> str:
    if c.graph.maker(flow).op != "TensorArrayV3" or not _range_end(c, indices):
        raise UnsupportedError("an array that is not written in order")
    return c.plain(x)


def _stack(c: Converter, _: Loops, handle: str, indices: str, flow: str) -> str:
    if (end := _range_end(c, indices)) and c.graph.maker(end).op == "TensorArraySizeV3":
        return c.plain(flow)
    return c.add("Gather", [c.plain(flow), c.plain(indices)])


def _array_size(c: Converter, _: Loops, handle: str, flow: str) -> str:
    return c.add("Gather", [c.add("Shape", [c.plain(flow)], "shape"), c.literal(0)])


def _merge(c: Converter, loops: Loops, *names: str) -> str | None:
    """A conditional that only the data decide computes both branches."""
    if c.node.name in c.graph.loop_of:
        return loops.enter(tensor(c.node.name))
    return c.add("Where", list(map(c.plain, names)))


INDEXING: dict[str, Callable[..., Any]] = {
    "Slice": _slice,
    "StridedSlice": _strided_slice,
    **dict.fromkeys(("Gather", "GatherV2", "ResourceGather"), _gather),
    "GatherNd": lambda c, _, x, indices: c.add("GatherND", [c.plain(x), c.plain(indices)]),
    "ReverseV2": _reverse,
    "ReverseSequence": _reverse_sequence,
    "TensorArrayV3": lambda c, _: [None, None],
    "TensorArrayScatterV3": _unstack,
    "TensorArrayGatherV3": _stack,
    "TensorArraySizeV3": _array_size,
    "TensorArrayReadV3": lambda c, loops, handle, index, flow: loops.row(flow, index),
    "TensorArrayWriteV3": lambda c, loops, handle, *names: loops.write(c.node, *names),
    "Merge": _merge,
    "Exit": lambda c, loops, name: loops.leave(c.node, name),
}
