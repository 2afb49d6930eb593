"""Declares the tensors that placeholders and queues feed, and names their free sizes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from workbench.core.errors import UnsupportedError
from workbench.model.importers.tensorflow.constants import Constants, element_type
from workbench.model.importers.tensorflow.graph import MetaGraph, is_feeder

Axis = tuple[str, int]  # Of a tensor.


class Feed:
    """One output of a feeder. A free size is negative."""

    def __init__(self, node: Any, index: int) -> None:
        types = [kind for key in ("component_types", "output_types", "dtypes") for kind in node.attr[key].list.type]
        shapes = (
            [*node.attr["_output_shapes"].list.shape]
            or [*node.attr["output_shapes"].list.shape]
            or [node.attr["shape"].shape]
        )
        if index >= len(shapes) or shapes[index].unknown_rank:
            raise UnsupportedError(f"the file gives its input {node.name} no shape")
        self.name = f"{node.name}_{index}" if index else node.name
        self.dtype: np.dtype = element_type(types[index] if types else node.attr["dtype"].type)
        self.sizes = [dim.size for dim in shapes[index].dim]


def stepped_axes(graph: MetaGraph, constants: Constants, scanned: Iterable[Axis]) -> dict[str, int]:
    """Follows the axes along which loops step back to the feeders."""
    found, seen, pending = {}, set(), list(scanned)
    while pending:
        name, axis = place = pending.pop()
        if place not in seen and axis in range(4):
            seen.add(place)
            if is_feeder(node := graph.maker(name)):
                found[name] = axis
            elif node.op not in ("Exit", "Merge"):
                pending += _earlier_axes(graph, constants, node, axis)
    return found


def _earlier_axes(graph: MetaGraph, constants: Constants, node: Any, axis: int) -> Iterator[Axis]:
    """Layers and reshapes are taken to leave the steps and the batch in their order."""
    names = graph.values(node)
    if node.op == "Transpose":
        yield names[0], int(constants.known(names[1])[axis])
    elif node.op == "ExpandDims":
        yield names[0], axis - (0 <= constants.known(names[1]).item() < axis)
    elif node.op == "Squeeze":
        dropped = node.attr["squeeze_dims"].list.i
        yield names[0], [other for other in range(len(dropped) + 4) if other not in dropped][axis]
    else:
        yield from ((name, axis) for name in names)


def declared(feeds: dict[str, Feed], stepped: dict[str, int]) -> tuple[list[onnx.ValueInfoProto], int]:
    """The inputs, and the batch axis of those that hold sequences."""
    shaped = {name: feed for name, feed in feeds.items() if len(feed.sizes) > 1}
    steps = {name: stepped.get(name, 1) for name, x in shaped.items() if name in stepped or len(x.sizes) < 4}
    steps = {name: axis for name, axis in steps.items() if axis < len(feeds[name].sizes)}
    free = [name for name, axis in steps.items() if feeds[name].sizes[axis] < 0]
    short = [feeds[name].name.rpartition("/")[2] for name in free]
    stems = short if len(set(short)) == len(short) else [feeds[name].name for name in free]
    lengths = {name: f"{stem}_steps" if len(free) > 1 else "seq" for name, stem in zip(free, stems, strict=True)}
    values = []
    for name, feed in feeds.items():
        labels = _image_labels(feed.sizes) if name not in steps else {int(not steps[name]): "batch"}
        labels |= {steps[name]: lengths[name]} if name in lengths else {}
        shape = [size if size >= 0 else labels.get(axis) for axis, size in enumerate(feed.sizes)]
        values.append(helper.make_tensor_value_info(feed.name, helper.np_dtype_to_tensor_dtype(feed.dtype), shape))
    return values, int(bool(shaped) and all(steps.get(name) == 0 for name in shaped))


def _image_labels(sizes: Sequence[int]) -> dict[int, str]:
    if len(sizes) != 4:
        return {0: "batch"}
    sides = 1 if sizes[3] > 0 else 2
    return {0: "batch", sides: "image_height", sides + 1: "image_width"}
