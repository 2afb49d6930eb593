"""Writes a tape's operations, such as a training step's, as standard ONNX."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from workbench.ir import Conv, Elementwise, Lookup, MatMul, Move, Operation, Pool, Reduce, Shape, Tensor, Window, views
from workbench.ir.constants import values_of
from workbench.model.training.derivatives import untake
from workbench.model.training.nodes import ConvGradient, PoolGradient, ScatterAdd
from workbench.model.training.step import Step
from workbench.model.training.tape import Tape

_OPSET = 20
_IR_VERSION = 10  # The first with metadata on nodes.


def write_step(step: Step, name: str) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """The graph without its variables, and the constants that it reads."""
    writer = Writer(name, step.tape, step.inputs, step.types, step.variables)
    for node in step.nodes:
        writer.begin(node.name, node.operator, phase=node.phase, layer=node.layer)
        for operation in node.operations:
            value = step.values.get(operation.output)
            writer.write(operation, value.name if value else None)
    for key, tensor in step.outputs.items():
        writer.give(key, tensor)
    return writer.proto, writer.constants


class Writer:
    """Between the inputs and the outputs every tensor is float32, as primitives know only real numbers."""

    def __init__(
        self,
        name: str,
        tape: Tape,
        inputs: Mapping[str, Tensor],
        types: Mapping[str, int],
        variables: Mapping[str, Tensor],
    ) -> None:
        self.proto = onnx.ModelProto(ir_version=_IR_VERSION, opset_import=[helper.make_opsetid("", _OPSET)])
        self._graph, self._filled, self._inputs, self._types = self.proto.graph, tape.filled, inputs, types
        self._graph.name = name
        self._graph.input.extend(helper.make_tensor_value_info(key, types[key], x.shape) for key, x in inputs.items())
        self.constants: dict[str, np.ndarray] = {}
        self._literals: dict[tuple[Any, ...], str] = {}
        self._written = {tensor: key for key, tensor in variables.items()}
        self.begin(name, "")

    def begin(self, name: str, operator: str, **metadata: str) -> None:
        """Says what the nodes that follow stand for."""
        self._name, self._operator, self._metadata = name, operator, metadata

    def give(self, name: str, x: Tensor) -> None:
        """Makes an output."""
        element_type = self._types.get(name, TensorProto.FLOAT)
        if name not in self._inputs and self.read(x) != name:
            if element_type == TensorProto.FLOAT:
                self.add("Identity", self.read(x), output=name)
            else:
                self.add("Cast", self.read(x), output=name, to=element_type)
        self._graph.output.append(helper.make_tensor_value_info(name, element_type, x.shape))

    def add(self, operator: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        name = f"{self._name}/{len(self._graph.node)}"
        node = helper.make_node(operator, inputs, [output or name], name, **attributes)
        for key, value in self._metadata.items():
            node.metadata_props.add(key=key, value=value)
        self._graph.node.append(node)
        return output or name

    def literal(self, values: Any, dtype: type = np.int64) -> str:
        array: np.ndarray = np.asarray(values, dtype)
        name = self._literals.setdefault((dtype, array.shape, array.tobytes()), f"constant/{len(self._literals)}")
        self.constants[name] = array
        return name

    def read(self, x: Tensor) -> str:
        if x not in self._written:
            if x in self._filled:
                name = self.add("Expand", self.literal(self._filled[x], np.float32), self.literal(x.shape))
            elif x.is_constant:
                name = self.literal(values_of(x), np.float32)
            elif self._types[x.name] != TensorProto.FLOAT:
                name = self.add("Cast", x.name, to=TensorProto.FLOAT)
            else:
                name = x.name
            self._written[x] = name
        return self._written[x]

    def write(self, operation: Operation, output: str | None = None) -> None:
        count = len(self._graph.node)
        name = self._compute(operation)
        if len(self._graph.node) > count and self._graph.node[-1].output[0] == name:
            name = self._graph.node[-1].output[0] = output or name
        self._written[operation.output] = name

    def _compute(self, operation: Operation) -> str:
        if isinstance(operation, Lookup):
            return self.add("Gather", self.read(operation.inputs[0]), self._indices(operation.inputs[1]))
        if isinstance(operation, ScatterAdd):
            table, indices, rows = operation.inputs
            column = self._reshape(self._indices(indices), (indices.size, 1))
            spread = self.add("Expand", column, self.literal(rows.shape))
            return self.add("ScatterElements", self.read(table), spread, self.read(rows), reduction="add")
        if isinstance(operation, PoolGradient):
            return self._pool_gradient(operation)
        inputs = [self.read(tensor) for tensor in operation.inputs]
        match operation:
            case Elementwise(function=function):
                return self._elementwise(function, inputs)
            case Reduce(function=function, axes=axes):
                return self.add(f"Reduce{function.title()}", *inputs, self.literal(axes))
            case MatMul():
                product = self.add("MatMul", *inputs[:2])
                return self.add("Add", product, inputs[2]) if inputs[2:] else product
            case Conv(window=window, groups=groups):
                pads = [max(0, pad) for pad in _pads(operation)]
                return self.add("Conv", *inputs, group=groups, pads=pads, **_sliding(window))
            case Pool():
                return self._pool(operation, inputs[0])
            case ConvGradient(forward=forward, operand=0):
                return self._data_gradient(forward, *inputs)
            case ConvGradient(forward=forward):
                return self._weight_gradient(forward, *inputs)
        assert isinstance(operation, Move)
        return self._move(operation, inputs)

    def _indices(self, x: Tensor) -> str:
        if x.is_constant:
            return self.literal(values_of(x))
        is_input = self._inputs.get(x.name) is x
        return self.add("Cast", x.name if is_input else self.read(x), to=TensorProto.INT64)

    def _reshape(self, x: str, shape: Shape) -> str:
        return self.add("Reshape", x, self.literal(shape))

    def _elementwise(self, function: str, inputs: list[str]) -> str:
        match function:
            case "rsqrt":
                return self.add("Reciprocal", self.add("Sqrt", *inputs))
            case "gelu_tanh":
                return self.add("Gelu", *inputs, approximate="tanh")
            case "fmod":
                return self.add("Mod", *inputs, fmod=1)
            case "equal" | "less":
                return self.add("Cast", self.add(function.title(), *inputs), to=TensorProto.FLOAT)
            case "mask" if self._operator == "ReluGrad":  # Several times quicker, and gradients are finite.
                return self.add("Mul", inputs[0], self.add("Sign", inputs[1]))
            case "mask":
                keep = self.add("Cast", inputs[1], to=TensorProto.BOOL)
                return self.add("Where", keep, inputs[0], self.literal(0, np.float32))
        return self.add(function.title(), *inputs)

    def _move(self, move: Move, inputs: list[str]) -> str:
        match move.view:
            case views.Reshape(shape):
                return self._reshape(inputs[0], shape)
            case views.Transpose(axes):
                return self.add("Transpose", *inputs, perm=axes)
            case views.Pad(widths):
                return self.add("Pad", *inputs, self.literal(np.transpose(widths).ravel()))
            case views.Expand(shape):
                return self.add("Expand", *inputs, self.literal(shape))
            case views.Concat(axis):
                return self.add("Concat", *inputs, axis=axis)
            case views.Slice(axis, kept):
                stop = kept.stop if kept.stop >= 0 else np.iinfo(np.int64).min
                return self.add("Slice", *inputs, *(self.literal([n]) for n in (kept.start, stop, axis, kept.step)))
        assert isinstance(move.view, views.Take)
        return self.add("Gather", *inputs, self.literal(move.view.indices), axis=move.view.axis)

    def _pool(self, pool: Pool, x: str) -> str:
        pads, kernel = [max(0, pad) for pad in _pads(pool)], pool.window.kernel
        if any(pad >= size for pad, size in zip(pads, kernel * 2, strict=True)):  # More than onnxruntime allows.
            filling = self.literal(-math.inf if pool.function == "max" else 0, np.float32)
            x, pads = self.add("Pad", x, self.literal([0, 0, *pads[:2], 0, 0, *pads[2:]]), filling), [0] * 4
        if pool.function == "max":
            return self.add("MaxPool", x, pads=pads, **_sliding(pool.window))
        mean = self.add("AveragePool", x, pads=pads, count_include_pad=1, **_sliding(pool.window))
        return self.add("Mul", mean, self.literal(math.prod(kernel), np.float32))

    def _pool_gradient(self, gradient: PoolGradient) -> str:
        """Spreads each window's gradient over its taps, then adds up the taps that fall on one element."""
        e, pool, dy = Tape(), gradient.forward, gradient.inputs[0]
        window, x = pool.window, pool.inputs[0]
        rows, columns = (
            np.arange(window.kernel[i])[:, None] * window.dilations[i]
            + np.arange(dy.shape[2 + i]) * window.strides[i]
            - window.pads_before[i]
            for i in (0, 1)
        )
        rows, columns = rows[:, None, :, None], columns[:, None, :]
        inside = (rows >= 0) & (rows < x.shape[2]) & (columns >= 0) & (columns < x.shape[3])
        taps = np.where(inside, rows * x.shape[3] + columns, -1).reshape(math.prod(window.kernel), -1)
        planes = x.shape[0] * x.shape[1]
        spread = e.reshape(dy, (planes, 1, -1))
        if pool.function == "max":
            seen = e.take(e.reshape(x, (planes, -1)), 1, taps)
            # Of equal maxima the first gets the gradient, as in PyTorch.
            priority = ((taps >= 0) * np.arange(len(taps), 0, -1)[:, None]).astype(np.float32)
            ranks = e.mul(e.binary("equal", seen, e.reshape(pool.output, spread.shape)), priority)
            spread = e.mul(e.binary("equal", ranks, e.reduce("max", ranks, [1])), spread)
        dx = e.reshape(untake(e, e.expand(spread, (planes, *taps.shape)), (planes, x.size // planes), 1, taps), x.shape)
        for operation in e.recorded:
            self.write(operation)
        return self.read(dx)

    def _data_gradient(self, conv: Conv, dy: str, weight: str) -> str:
        pads = _pads(conv)
        unread = [max(0, -pad) for pad in pads[2:]]  # Rows and columns that no window reaches.
        fits = all(count < stride for count, stride in zip(unread, conv.window.strides, strict=True))
        settings: dict[str, Any] = {"pads": [max(0, pad) for pad in pads], "output_padding": unread if fits else [0, 0]}
        dx = self.add("ConvTranspose", dy, weight, group=conv.groups, **settings, **_sliding(conv.window))
        return dx if fits else self.add("Pad", dx, self.literal([0] * 6 + unread))

    def _weight_gradient(self, conv: Conv, dy: str, x: str) -> str:
        """A convolution of the input by the output's gradient, in which samples and channels swap places."""
        (batch, _, *sizes), groups, window, pads = conv.inputs[0].shape, conv.groups, conv.window, _pads(conv)
        if min(pads) < 0:
            sizes = [size + min(0, pad) for size, pad in zip(sizes, pads[2:], strict=True)]
            x = self.add("Slice", x, self.literal([0, 0]), self.literal(sizes), self.literal([2, 3]))
        x = self.add("Transpose", self._reshape(x, (batch, groups, -1, math.prod(sizes))), perm=(2, 1, 0, 3))
        swapped = self.add(
            "Conv",
            self._reshape(x, (-1, groups * batch, *sizes)),
            self.add("Transpose", dy, perm=(1, 0, 2, 3)),
            group=groups,
            strides=window.dilations,
            dilations=window.strides,
            pads=[max(0, pad) for pad in pads],
        )
        return self.add("Transpose", swapped, perm=(1, 0, 2, 3))


def _sliding(window: Window) -> dict[str, Any]:
    return {"kernel_shape": window.kernel, "strides": window.strides, "dilations": window.dilations}


def _pads(operation: Conv | Pool) -> list[int]:
    """In ONNX's order. Those after the data are negative where the last window ends before the data does."""
    window, sizes, positions = operation.window, operation.inputs[0].shape[2:], operation.output.shape[2:]
    ends = [(positions[i] - 1) * window.strides[i] + (window.kernel[i] - 1) * window.dilations[i] + 1 for i in (0, 1)]
    return [*window.pads_before, *(ends[i] - window.pads_before[i] - sizes[i] for i in (0, 1))]
