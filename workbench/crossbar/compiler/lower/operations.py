"""From a model's primitives to layers: one for each operation, and one wherever data must really be shuffled."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from workbench import ir
from workbench.core.errors import UnsupportedError
from workbench.crossbar.compiler.limits import check_limit
from workbench.crossbar.compiler.lower.addresses import (
    SHORTEST_MEAN_RUN,
    Addresses,
    Layout,
    Located,
    from_memory,
    line,
    whole,
)
from workbench.crossbar.compiler.lower.gathers import gather, is_scattered, shuffle, tiles, with_sorted_channels
from workbench.crossbar.compiler.lower.network import (
    Access,
    Cut,
    GatherHead,
    LookupHead,
    MatrixHead,
    Operand,
    OperandPart,
    ProductHead,
    RowLayer,
    RowNetwork,
    RowTensor,
    Slide,
    VectorStep,
    WindowHead,
)
from workbench.crossbar.compiler.lower.ports import empty_port, input_layout, output_port, port
from workbench.crossbar.compiler.lower.quantisation import fold_scales
from workbench.ir.views import Reshape

_IMAGE = Layout((0, 2), (3,), (1,))
# A scalar constant is stored once per channel, up to this many, which saves spreading it at every firing.
_WIDEST_SPREAD_SCALAR = 1024


def make_layers(graph: ir.Graph, local_limit: int) -> RowNetwork:
    """`local_limit` is how many elements one operand of one layer may need in local memory, at the least."""
    check_limit("primitive operations", len(graph.operations))
    moved = (operation.output for operation in graph.operations if isinstance(operation, ir.Move))
    largest = max((tensor.size for tensor in (*graph.inputs.values(), *moved)), default=0)
    check_limit("elements in one input or rearranged tensor", largest)
    graph, originals = fold_scales(graph)
    return _LayerMaker(local_limit, originals).run(graph)


class _LayerMaker:
    def __init__(self, local_limit: int, originals: dict[ir.Operation, ir.Operation]) -> None:
        self.local_limit, self.originals = local_limit, originals
        self.addresses = Addresses()
        self.views: dict[ir.Tensor, Located] = {}
        self.layers: list[RowLayer] = []
        self.gathered: dict[Hashable, RowTensor] = {}
        self.input_sizes: dict[RowTensor, tuple[int, int, int]] = {}  # of the rows in which it would be copied
        self.unshuffled: dict[Hashable, ir.Tensor] = {}
        self.block_taps = cache(_block_taps)  # equal blocks share them
        self.name = ""
        self.cycle = self.row_count = 0

    def run(self, graph: ir.Graph) -> RowNetwork:
        inputs = []
        for name, tensor in graph.inputs.items():
            value, layout = RowTensor(tensor.size, 1, 1, stored=True), input_layout(graph, tensor)
            self.views[tensor] = Located(tensor.shape, value, layout)
            sizes = self.addresses.layout(self.views[tensor]).sizes(tensor.shape) if tensor.size else (0, 0, 0)
            if SHORTEST_MEAN_RUN <= sizes[1] * sizes[2] <= 4 * self.local_limit:
                self.input_sizes[value] = sizes
            inputs.append((port(name, tensor.shape, tensor.shape, layout), value))
        last_use = {t: op for op in graph.operations if isinstance(op, ir.Operation) for t in op.inputs}
        kept = {*graph.outputs.values(), *(t for op in graph.operations for t in _read_by_recurrence(op))}
        for operation in graph.operations:
            if isinstance(operation, ir.Repeat):
                self.recurrence(operation)
                continue
            self.operation(operation)
            for tensor in operation.inputs:
                if last_use[tensor] is operation and tensor not in kept and self.views.get(tensor):
                    del self.views[tensor]
        if not any(tensor.size for tensor in graph.outputs.values()):
            raise UnsupportedError("no output has any elements, so there is nothing to compute")
        outputs = []
        for name, tensor in graph.outputs.items():
            if not tensor.size:
                outputs.append(empty_port(name, tensor.shape))
                continue
            self.name, view = name, self.view(tensor)
            found = output_port(self.addresses, name, view)
            if found is None:
                layout = self.addresses.layout(view)
                value = self.gather(layout.arrange(self.addresses.numbers(view)))
                found = port(name, tensor.shape, tensor.shape, layout), value
            outputs.append(found)
        return RowNetwork(tuple(self.layers), tuple(inputs), tuple(outputs))

    def operation(self, operation: ir.Operation) -> None:
        self.name = operation.layer
        if operation.output.size == 0 or (not isinstance(operation, ir.Move) and not operation.inputs[0].size):
            raise UnsupportedError(f"node '{self.name}' works on a tensor with no elements")
        match operation:
            case ir.Move():
                views = [self.view(tensor) for tensor in operation.inputs]
                self.views[operation.output] = self.addresses.moved(operation.view, views, operation.output.shape)
            case ir.Conv() | ir.Pool():
                self.window(operation)
            case ir.MatMul() if operation.inputs[1].is_constant and len(operation.inputs[1].shape) == 2:
                self.dense(operation)
            case ir.MatMul():
                self.product(operation)
            case ir.Elementwise():
                self.elementwise(operation.function, operation.inputs, operation.output)
            case ir.Reduce():
                self.reduce(operation.function, operation.inputs[0], operation.axes, operation.output)
            case ir.Lookup():
                self.lookup(operation)
            case _:
                raise UnsupportedError(f"node '{self.name}' ({type(operation).__name__}) has no crossbar lowering")

    def view(self, tensor: ir.Tensor) -> Located:
        if tensor not in self.views:
            value = RowTensor(tensor.size, 1, 1, stored=True, load=tensor.load)
            self.views[tensor] = Located(tensor.shape, value, Layout(tuple(range(len(tensor.shape))), (), ()))
        return self.views[tensor]

    def natural(self, tensor: ir.Tensor) -> Layout:
        return _in_time(tensor.shape) if self.cycle else self.addresses.layout(self.view(tensor))

    def add(self, tensor: ir.Tensor, layout: Layout, operands: list[Operand], **details: Any) -> None:
        layout = layout.within(tensor.shape)
        value = RowTensor(*layout.sizes(tensor.shape))
        self.count_rows(value.rows)
        self.views[tensor] = Located(tensor.shape, value, layout)
        self.layers.append(RowLayer(self.name, value, tuple(operands), cycle=self.cycle, **details))

    def count_rows(self, rows: int) -> None:
        self.row_count += rows
        check_limit("rows in all layers", self.row_count)

    def gather(self, numbers: np.ndarray) -> RowTensor:
        head, operands = gather(self.addresses, numbers, self.local_limit)
        if not self.cycle and is_scattered(numbers):
            order = np.argsort(numbers[0, 0], kind="stable")
            if numbers.shape[2] <= self.local_limit and not is_scattered(in_order := numbers[:, :, order]):
                parts = self.addresses.parts(in_order) or whole(self.gather(in_order))
                head, operands = shuffle(parts, numbers.shape, np.argsort(order))
            elif (staged := self.staged(numbers, operands)) is not None:
                return self.gather(staged)
        return self.add_copy(numbers.shape, head, operands)

    def add_copy(self, shape: tuple[int, ...], head: GatherHead, operands: Sequence[Operand]) -> RowTensor:
        self.count_rows(shape[0])
        rows, width, channels = shape
        output = RowTensor(rows, width, channels)
        self.layers.append(RowLayer(self.name, output, tuple(operands), head, cycle=self.cycle))
        return self.layers[-1].output

    def staged(self, numbers: np.ndarray, operands: Sequence[Operand]) -> np.ndarray | None:
        """The same elements in a copy, from which they need not be loaded one by one; or None."""
        for value in (operand.parts[0].value for operand in operands if operand.access == Access.MEMORY):
            elements = numbers - (base := self.addresses.base(value))
            mine = (elements >= 0) & (elements < value.size)
            if value in self.input_sizes and np.count_nonzero(mine) * SHORTEST_MEAN_RUN >= value.size:
                if value not in self.gathered:
                    self.gathered[value] = self.gather(base + np.arange(value.size).reshape(self.input_sizes[value]))
                return np.where(mine, self.addresses.base(self.gathered[value]) + elements, numbers)
            if value.stored or not mine.all():
                continue
            if value.channels <= self.local_limit and (found := with_sorted_channels(elements, value)):
                shape = value.rows, value.width, value.channels
                return self.addresses.base(self.add_copy(shape, *shuffle(whole(value), shape, found[0]))) + found[1]
            if found := tiles(elements, value, self.local_limit):
                return self.addresses.base(self.gather(np.where(found[0] < 0, 0, base + found[0]))) + found[1]
        return None

    def arranged(self, tensor: ir.Tensor, layout: Layout, shape: Sequence[int]) -> np.ndarray:
        return self.addresses.arranged(self.view(tensor), layout, shape)

    def parts(self, tensor: ir.Tensor, layout: Layout, shape: tuple[int, ...]) -> tuple[OperandPart, ...] | None:
        """The tensor, broadcast to `shape`, as rows of that layout, if they exist already."""
        layout = layout.within(shape)
        rows, width, channels = layout.sizes(shape)
        if load := tensor.load:
            value = RowTensor(math.prod(shape), 1, 1, True, lambda: layout.arrange(np.broadcast_to(load(), shape)))
            return (OperandPart(value, np.arange(rows) * width * channels, 0, channels, 0, channels),)
        return self.addresses.parts_of(self.view(tensor), layout, shape)

    def operand(self, tensor: ir.Tensor, layout: Layout, shape: tuple[int, ...] | None = None) -> Operand:
        """The tensor in that layout, a row for each firing."""
        shape = tensor.shape if shape is None else shape
        parts = self.parts(tensor, layout, shape)
        if parts is None:
            if (key := (tensor, layout.within(shape), shape, self.cycle)) not in self.gathered:
                self.gathered[key] = self.gather(self.arranged(tensor, layout, shape))
            parts = whole(self.gathered[key])
        rows, width, channels = layout.sizes(shape)
        return Operand(width, channels, parts, np.arange(rows)[:, None])

    def broadcast(self, tensor: ir.Tensor, layout: Layout, full: tuple[int, ...]) -> Operand:
        """An operand of an element-wise step whose result has the shape `full`."""
        shape = [1] * (len(full) - len(tensor.shape)) + list(tensor.shape)
        spread = tensor.is_constant and tensor.size == 1 and layout.sizes(full)[2] <= _WIDEST_SPREAD_SCALAR
        for group in (layout.pixels, layout.channels):
            if any(shape[axis] != 1 for axis in group) or (spread and group is layout.channels):
                for axis in group:
                    shape[axis] = full[axis]
        operand = self.operand(tensor, layout, tuple(shape))
        own_rows = operand.taps.reshape([shape[axis] for axis in layout.rows])
        rows = np.broadcast_to(own_rows, [full[axis] for axis in layout.rows]).ravel()
        if (np.diff(rows) >= 0).all():
            return replace(operand, taps=rows[:, None])
        # Rows that come round again are fetched again.
        parts = tuple(part.picked(rows) for part in operand.parts)
        return replace(operand, parts=parts, taps=np.arange(len(rows))[:, None])

    def add_bias(self, bias: Sequence[ir.Tensor]) -> None:
        """To the last layer."""
        index, layer = len(self.layers) - 1, self.layers[-1]
        for tensor in bias:
            operand = self.operand(tensor, Layout((), (), (0,)), (layer.output.channels,))
            operands = (*layer.operands, replace(operand, taps=np.zeros((layer.firings, 1), np.int64)))
            step = VectorStep("add", (0, -len(operands)), layer.output.channels)
            self.layers[index] = replace(layer, operands=operands, steps=(step,))

    def window(self, operation: ir.Conv | ir.Pool) -> None:
        x, window, order = operation.inputs[0], operation.window, None
        if isinstance(operation, ir.Conv):
            x, order = self.in_source_order(x, _IMAGE, operation.groups)
        images, channels, height, _ = x.shape
        rows = np.arange(operation.output.shape[2])[:, None] * window.strides[0] - window.pads_before[0]
        rows = rows + np.arange(window.kernel[0]) * window.dilations[0]
        taps = np.where((rows >= 0) & (rows < height), np.arange(images)[:, None, None] * height + rows, -1)
        source = replace(self.operand(x, _IMAGE), taps=taps.reshape(-1, window.kernel[0]), column_cut=Cut.HEAD)
        slide = Slide(window.kernel[1], window.strides[1], window.dilations[1], window.pads_before[1])
        if isinstance(operation, ir.Pool):
            self.add(operation.output, _IMAGE, [source], head=WindowHead(operation.function), slide=slide)
            return
        weight = operation.inputs[1]
        if 1 < operation.groups == channels == weight.shape[0]:
            # A crossbar would use one cell in a hundred on a depthwise kernel, so the vector unit does it.
            weights = self.operand(weight, Layout((), (2, 3), (0,)))
            weights = replace(weights, taps=np.zeros((len(source.taps), 1), np.int64), column_cut=Cut.WHOLE)
            self.add(operation.output, _IMAGE, [source, weights], head=WindowHead("sum", True), slide=slide)
        elif load := weight.load:
            head = _kernel_head(self.originals.get(operation, operation), load, operation.groups, order)
            self.add(operation.output, _IMAGE, [replace(source, channel_cut=Cut.HEAD)], head=head, slide=slide)
        else:
            raise UnsupportedError(
                f"node '{self.name}' (Conv) has weights that are known only at run time, which crossbars cannot hold"
            )
        self.add_bias(operation.inputs[2:])

    def dense(self, operation: ir.MatMul) -> None:
        x, weight = operation.inputs[:2]
        last, natural = len(x.shape) - 1, self.natural(x)
        if natural.channels == (last,) or x.shape[last] == 1 and not natural.channels:
            layout = Layout(natural.rows, natural.pixels, (last,))
        else:
            layout = Layout(tuple(axis for group in natural for axis in group if axis != last), (), (last,))
        source, order = self.flattened(x, layout)
        kernel = (1, 1) if source is None else (source.taps.shape[1], source.width)
        if source is None:
            x, order = self.in_source_order(x, layout)
            source = self.operand(x, layout)
        head = MatrixHead(self.originals.get(operation, operation), _reordered(weight, order, kernel), row_order=order)
        source = replace(source, column_cut=Cut.HEAD, channel_cut=Cut.HEAD)
        self.add(operation.output, layout, [source], head=head, slide=Slide(kernel[1]))
        self.add_bias(operation.inputs[2:])

    def flattened(self, x: ir.Tensor, layout: Layout) -> tuple[Operand, np.ndarray] | tuple[None, None]:
        """A dense layer's input, if it is whole rows in any order. Those are read as they are, by reordered weights."""
        if not (layout.pixels or self.cycle) and self.parts(x, layout, x.shape) is None:
            numbers = self.arranged(x, layout, x.shape)[:, 0]
            order = np.argsort(numbers[0])
            value = self.addresses.is_whole_value(numbers[:, order])
            if value and not value.stored and value.rows % len(numbers) == 0:
                taps = np.arange(value.rows).reshape(len(numbers), -1)
                return Operand(value.width, value.channels, whole(value), taps), order
        return None, None

    def in_source_order(self, x: ir.Tensor, layout: Layout, groups: int = 1) -> tuple[ir.Tensor, np.ndarray | None]:
        """If its channels are shuffled, x with each group's in the order in which they lie, and that order. The
        reader's weights can be shuffled instead, at no cost.
        """
        if self.cycle or self.parts(x, layout, x.shape) is not None:
            return x, None
        (axis,), numbers = layout.channels, self.addresses.numbers(self.view(x))
        pixel = line(numbers, axis).reshape(groups, -1)
        order = (np.argsort(pixel, kind="stable") + np.arange(groups)[:, None] * pixel.shape[1]).ravel()
        if np.count_nonzero(np.diff(pixel.ravel()[order]) == 1) <= np.count_nonzero(np.diff(pixel.ravel()) == 1):
            return x, None
        if (key := (x, axis, groups)) not in self.unshuffled:
            self.unshuffled[key] = replace(x)
            self.views[self.unshuffled[key]] = Located(x.shape, numbers=np.take(numbers, order, axis))
        return self.unshuffled[key], order

    def product(self, operation: ir.MatMul) -> None:
        a, b = operation.inputs[:2]
        leading, (m, n) = operation.output.shape[:-2], operation.output.shape[-2:]
        rank, k = len(leading), a.shape[-1]
        # Leading axes that already lie within a row, such as attention's heads, become pixels.
        natural = self.natural(a)
        shift = rank + 2 - len(a.shape)
        heads = tuple(axis + shift for axis in natural.pixels if axis + shift < rank)
        batches = tuple(axis for axis in range(rank) if axis not in heads)
        layout = Layout((*batches, rank), heads, (rank + 1,))
        by_columns, b_shape = Layout((*batches, rank + 1), heads, (rank,)), (*leading, k, n)
        by_rows = self.parts(b, by_columns, b_shape) is None and self.parts(b, layout, b_shape) is not None
        vectors = replace(self.operand(a, layout, (*leading, m, k)), channel_cut=Cut.WHOLE)
        matrices = self.operand(b, layout if by_rows else by_columns, b_shape)
        matrices = replace(
            matrices,
            taps=self.block_taps(len(matrices.taps), k if by_rows else n, m),
            channel_cut=Cut.PIECE if by_rows else Cut.WHOLE,
            access=Access.BLOCK,
            tap_per_channel=not by_rows,
        )
        self.add(operation.output, layout, [vectors, matrices], head=ProductHead(by_rows))
        self.add_bias(operation.inputs[2:])

    def elementwise(self, function: str, inputs: Sequence[ir.Tensor], output: ir.Tensor) -> None:
        shape = output.shape
        if moved := self.moved_alike(inputs):
            # Before the moves, the step joins the layer that makes the rows, and needs none shuffled.
            before = {t: ir.Tensor(t.name, () if t.load else moved.origin.shape, _as_scalar(t)) for t in inputs}
            self.views |= {before[t]: self.view(t).origin for t in inputs if not t.is_constant}
            result = ir.Tensor(self.name, moved.origin.shape)
            self.elementwise(function, [before[t] for t in inputs], result)
            self.views[output] = self.addresses.moved(Reshape(shape), [moved.over(self.views[result])], shape)
            return
        lead = self.view(max((t for t in inputs if not t.is_constant), key=lambda t: (t.size, self.is_laid_out(t))))
        if lead.shape != shape:
            lead = Located(shape, numbers=np.broadcast_to(self.addresses.numbers(lead), shape))
        layout = _in_time(shape) if self.cycle else self.addresses.layout(lead)
        operands = [self.broadcast(tensor, layout, shape) for tensor in inputs]
        step = VectorStep(function, tuple(~index for index in range(len(inputs))), layout.sizes(shape)[2])
        self.add(output, layout, operands, steps=(step,))

    def moved_alike(self, inputs: Sequence[ir.Tensor]) -> Located | None:
        """One of the inputs, if all but scalar constants are whole values that were rearranged in the same way."""
        if self.cycle or any(t.is_constant and t.size > 1 for t in inputs):
            return None
        first, *others = (self.view(t) for t in inputs if not t.is_constant)
        value = first.origin.value
        is_whole = first.source and value and not value.stored and value.size == math.prod(first.shape)
        return first if is_whole and all(other.key == first.key for other in others) else None

    def is_laid_out(self, tensor: ir.Tensor) -> bool:
        value = self.view(tensor).value
        return value is not None and not value.stored

    def reduce(self, function: str, x: ir.Tensor, axes: Sequence[int], output: ir.Tensor) -> None:
        """Reduces over rows and pixels with a window, or else over channels with a step."""
        axes = [axis for axis in axes if x.shape[axis] != 1]
        if not axes:
            self.views[output] = self.view(x)
            return
        layout = _unmixed(self.natural(x), axes)
        done = [axis for axis in axes if axis not in layout.channels] or axes
        count = math.prod(x.shape[axis] for axis in done)
        partial = ir.Tensor(self.name, tuple(1 if axis in done else size for axis, size in enumerate(x.shape)))
        factor = 1 / count if function == "mean" else 1
        if done[0] not in layout.channels:
            rows = tuple(sorted(layout.rows, key=lambda axis: axis in axes))
            source = replace(self.operand(x, layout._replace(rows=rows)), column_cut=Cut.HEAD)
            kernel = source.width if set(layout.pixels) & set(axes) else 1
            head = WindowHead("sum" if function == "mean" else function, firings_per_row=count // kernel)
            self.add(partial, layout, [source], head=head, slide=Slide(kernel))
        elif count > self.local_limit:
            self.reduce_in_chunks("sum" if function == "mean" else function, x, layout, partial)
        else:
            step = VectorStep("reduce_mean" if function == "sum" else f"reduce_{function}", (~0,), 1)
            self.add(partial, layout, [self.operand(x, layout)], steps=(step,))
            factor = count if function == "sum" else 1
        if factor != 1:
            unscaled, partial = partial, replace(partial)
            self.elementwise("mul", [unscaled, ir.Tensor(self.name, (), lambda: np.asarray(factor))], partial)
        self.reduce(function, partial, axes, output)

    def reduce_in_chunks(self, function: str, x: ir.Tensor, layout: Layout, output: ir.Tensor) -> None:
        """Folds channels that do not fit in local memory into several rows, and reduces those."""
        numbers = self.arranged(x, layout, x.shape)
        numbers = numbers.reshape(-1, numbers.shape[2])
        spare = -numbers.shape[1] % self.local_limit
        numbers = np.pad(numbers, ((0, 0), (0, spare)), "constant" if function == "sum" else "edge")
        value = self.gather(numbers.reshape(-1, 1, self.local_limit))
        shape = (len(numbers), value.rows // len(numbers), self.local_limit)
        chunks, reduced = ir.Tensor(self.name, shape), ir.Tensor(self.name, (len(numbers), 1, 1))
        self.views[chunks] = Located(shape, value, Layout((0, 1), (), (2,)).within(shape))
        self.reduce(function, chunks, (1, 2), reduced)
        kept = Layout(layout.rows + layout.pixels, (), ())
        self.views[output] = Located(output.shape, self.views[reduced].value, kept)

    def lookup(self, operation: ir.Lookup) -> None:
        table, indices = operation.inputs
        if table.load:
            value = RowTensor(table.size, 1, 1, stored=True, load=table.load)
        else:
            numbers = self.arranged(table, Layout((0,), (), (1,)), table.shape)
            value = self.addresses.is_whole_value(numbers) or self.gather(numbers)
        rows = tuple(range(len(indices.shape)))
        source = self.operand(indices, Layout(rows, (), ()))
        entries = from_memory(value, np.zeros(indices.size, np.int64), np.full(indices.size, value.rows - 1))
        self.add(operation.output, Layout(rows, (), (len(rows),)), [source, entries], head=LookupHead(table.shape[0]))

    def recurrence(self, recurrence: ir.Repeat) -> None:
        """Lowers the body once, for all steps, with each state read back from a value that a later layer writes."""
        self.cycle, layout = len(self.layers) + 1, Layout((0, 1), (), (2,))
        carried = []
        for state in recurrence.states:
            shape = state.previous.shape
            carried.append(RowTensor(*layout.sizes(shape)))
            following = self.addresses.numbers(Located(shape, carried[-1], layout))
            initial = np.broadcast_to(self.addresses.numbers(self.view(state.initial)), shape[1:])
            self.name = recurrence.layer
            value = self.gather(layout.arrange(np.concatenate([initial[None], following[:-1]])))
            self.views[state.previous] = Located(shape, value, layout.within(shape))
        for operation in recurrence.body:
            self.operation(operation)
        for state, value in zip(recurrence.states, carried, strict=True):
            source, copy = self.operand(state.following, layout), VectorStep("copy", (~0,), value.channels)
            self.layers.append(RowLayer(self.name, value, (source,), steps=(copy,), cycle=self.cycle))
            self.views[state.following] = Located(state.following.shape, value, layout.within(state.following.shape))
        self.cycle = 0


def _in_time(shape: Sequence[int]) -> Layout:
    """Within a recurrence, rows must follow each other in time, which is the first axis."""
    axes = tuple(range(len(shape)))
    return Layout(axes[:-1] or axes, (), axes[1:][-1:]).within(shape)


def _block_taps(rows: int, block_rows: int, firings: int) -> np.ndarray:
    """Each block of rows is read by so many firings. A single block is not written out for each."""
    blocks = np.arange(rows).reshape(-1, 1, block_rows)
    return np.broadcast_to(blocks, (len(blocks), firings, block_rows)).reshape(-1, block_rows)


def _read_by_recurrence(operation: ir.Operation | ir.Repeat) -> list[ir.Tensor]:
    if not isinstance(operation, ir.Repeat):
        return []
    return [state.initial for state in operation.states] + [t for step in operation.body for t in step.inputs]


def _as_scalar(tensor: ir.Tensor) -> Callable[[], np.ndarray] | None:
    load = tensor.load
    return load and (lambda: load().reshape(()))


def _kernel_head(
    operation: ir.Operation, load: Callable[[], np.ndarray], groups: int, order: np.ndarray | None
) -> MatrixHead:
    """Of a convolution that reads its input channels in that order."""
    if order is None:
        return MatrixHead(operation, lambda: load().transpose(2, 3, 1, 0), groups)
    outputs, inputs, height, width = operation.inputs[1].shape
    own = order.reshape(groups, inputs) % inputs
    picks = np.repeat(own, outputs // groups, axis=0)[:, :, None, None]
    rows = (np.arange(height * width)[:, None] * inputs + own[0]).ravel()
    return MatrixHead(operation, lambda: np.take_along_axis(load(), picks, 1).transpose(2, 3, 1, 0), groups, rows)


def _reordered(weight: ir.Tensor, order: np.ndarray | None, kernel: tuple[int, int]) -> Callable[[], np.ndarray]:
    def weights() -> np.ndarray:
        assert weight.load
        matrix = weight.load() if order is None else weight.load()[order]
        return matrix.reshape(*kernel, -1, weight.shape[1])

    return weights


def _unmixed(layout: Layout, axes: Sequence[int]) -> Layout:
    """The same order of axes, regrouped so that pixels and channels are each reduced wholly or not at all."""

    def split(group: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        cut = len(group)
        while cut and (group[cut - 1] in axes) == (group[-1] in axes):
            cut -= 1
        return group[:cut], group[cut:]

    to_pixels, channels = split(layout.channels)
    to_rows, pixels = split(layout.pixels + to_pixels)
    return Layout(layout.rows + to_rows, pixels, channels)
