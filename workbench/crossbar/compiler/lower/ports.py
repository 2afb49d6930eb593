"""How a model's inputs and outputs are laid out in global memory. The host may order axes, and nothing more."""

import numpy as np

from workbench import ir
from workbench.crossbar.compiler.lower.addresses import Addresses, Layout, Located, line
from workbench.crossbar.compiler.lower.network import RowTensor
from workbench.crossbar.executable import Port


def port(name: str, shape: tuple[int, ...], split: tuple[int, ...], layout: Layout) -> Port:
    return Port(name, shape, "float32", 0, split, layout.order(len(split)))


def empty_port(name: str, shape: tuple[int, ...]) -> tuple[Port, RowTensor]:
    """An output with no elements, which no layer writes."""
    return port(name, shape, shape, Layout(tuple(range(len(shape))), (), ())), RowTensor(0, 1, 1, stored=True)


def input_layout(graph: ir.Graph, tensor: ir.Tensor) -> Layout:
    """The input's own order of axes, but with the one that its first layer will take as channels last."""
    axes = tuple(range(len(tensor.shape)))
    channels = _channel_axis(graph, tensor) if len(axes) > 2 else None
    if channels is None:
        return Layout(axes, (), ())
    return Layout(tuple(axis for axis in axes if axis != channels), (), (channels,))


def _channel_axis(graph: ir.Graph, tensor: ir.Tensor) -> int | None:
    traced = {tensor: np.arange(tensor.size).reshape(tensor.shape)}
    for operation in graph.operations:
        if isinstance(operation, ir.Repeat) or not any(source in traced for source in operation.inputs):
            continue
        if isinstance(operation, ir.Move):
            sources = [traced.get(source, np.broadcast_to(0, source.shape)) for source in operation.inputs]
            traced[operation.output] = operation.apply(sources)
        elif isinstance(operation, ir.Elementwise):
            source = next(source for source in operation.inputs if source in traced)
            traced[operation.output] = np.broadcast_to(traced[source], operation.output.shape)
        elif isinstance(operation, ir.Conv | ir.Pool) and operation.inputs[0] in traced:
            return _fastest_axis(line(traced[operation.inputs[0]], 1), tensor.shape)
        elif isinstance(operation, ir.MatMul):
            x = traced.get(operation.inputs[0])
            return None if x is None else _fastest_axis(line(x, x.ndim - 1), tensor.shape)
    return None


def _fastest_axis(elements: np.ndarray, shape: tuple[int, ...]) -> int | None:
    """The axis on which these elements have the most positions. Of equals, the last."""
    counts = [len(np.unique(positions)) for positions in np.unravel_index(elements, shape)]
    return max(range(len(shape)), key=lambda axis: (counts[axis], axis)) if max(counts) > 1 else None


def output_port(addresses: Addresses, name: str, view: Located) -> tuple[Port, RowTensor] | None:
    """The output as a value that a layer already makes, if there is one."""
    if view.value and view.layout:
        return None if view.value.stored else (port(name, view.shape, view.shape, view.layout), view.value)
    numbers = addresses.numbers(view)
    value = addresses.owner(numbers.flat[0]) if numbers.size else None
    if value is None or value.stored or value.size != numbers.size:
        return None
    # The second split undoes the flattening of images that are held with their channels last.
    splits = [view.shape]
    if view.shape and value.rows % view.shape[0] == 0:
        splits.append((view.shape[0], value.channels, value.size // value.channels // view.shape[0]))
    for split in splits:
        strides, _ = addresses.strides(Located(split, numbers=numbers.reshape(split)))
        layout = Layout(tuple(sorted(strides, key=lambda axis: -strides[axis])), (), ())
        if addresses.is_whole_value(layout.arrange(numbers.reshape(split))):
            return port(name, view.shape, split, layout), value
    return None
