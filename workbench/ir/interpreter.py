"""Runs primitives in NumPy. This is their meaning, and it also folds constants."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import reduce

import numpy as np
from numpy.typing import DTypeLike

from workbench.core.errors import InputError
from workbench.ir import sizes
from workbench.ir.graph import Graph
from workbench.ir.operations import Conv, Elementwise, Lookup, MatMul, Move, Operation, Pool, Reduce, Repeat, Window
from workbench.ir.types import Tensor
from workbench.ir.views import Expand, Reshape

Compute = Callable[[Operation, Sequence[np.ndarray]], np.ndarray]
Observe = Callable[[Tensor, np.ndarray], None]


def _erf(x: np.ndarray) -> np.ndarray:
    return np.fromiter(map(math.erf, x.ravel().tolist()), np.result_type(x, np.float32), x.size).reshape(x.shape)


FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": _erf,
    "gelu": lambda x: 0.5 * x * (1 + _erf(x / math.sqrt(2))),
    "gelu_tanh": lambda x: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
    "softplus": lambda x: np.logaddexp(x, 0),
    "abs": np.abs,
    "sign": np.sign,
    "round": np.rint,
    "floor": np.floor,
    "sin": np.sin,
    "cos": np.cos,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "div": np.divide,
    "pow": np.float_power,
    "fmod": np.fmod,
    "equal": np.equal,
    "less": np.less,
    "mask": lambda a, b: np.where(b != 0, a, 0),
}
# The same for shapes that hold free dimensions.
_OF_SIZES: dict[str, Callable[..., sizes.Dim]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "max": sizes.maximum,
    "min": sizes.minimum,
    "relu": lambda x: sizes.maximum(x, 0),
    "abs": lambda x: sizes.maximum(x, -x),
    "floor": lambda x: x // 1,
    "equal": lambda a, b: int(sizes.holds(a - b, operator.eq)),
    "less": lambda a, b: int(a < b),
}


def run(
    graph: Graph,
    inputs: Mapping[str, np.ndarray],
    *,
    compute: Compute | None = None,
    observe: Observe | None = None,
    dtype: DTypeLike = np.float32,
) -> dict[str, np.ndarray]:
    """The outputs of a graph of primitives by name, as `dtype`.

    `compute(operation, arrays)` replaces `compute_operation`, and may call it for the kinds that it leaves alone.
    Inside a recurrence it is called once a step, on that step's part of each array.
    `observe(tensor, array)` sees each input and each whole computed tensor.
    """
    compute = compute or compute_operation
    values: dict[Tensor, np.ndarray] = {}

    def read(tensor: Tensor) -> np.ndarray:
        return np.asarray(tensor.load(), dtype) if tensor.load else values[tensor]

    def write(tensor: Tensor, array: np.ndarray) -> None:
        values[tensor] = np.asarray(array, dtype)
        if observe:
            observe(tensor, values[tensor])

    for name, tensor in graph.inputs.items():
        if name not in inputs or np.shape(inputs[name]) != tensor.shape:
            raise InputError(f"The model needs an input {name!r} of shape {tensor.shape}.")
        write(tensor, inputs[name])
    last_reader = {tensor: step for step in graph.operations for tensor in step.inputs}
    outputs = set(graph.outputs.values())
    for step in graph.operations:
        if isinstance(step, Repeat):
            for tensor, array in _recur(step, read, compute).items():
                write(tensor, array)
        else:
            write(step.output, compute(step, [read(tensor) for tensor in step.inputs]))
        for tensor in step.inputs:
            if last_reader[tensor] is step and tensor not in outputs:
                values.pop(tensor, None)
    return {name: read(tensor) for name, tensor in graph.outputs.items()}


def compute_operation(operation: Operation, arrays: Sequence[np.ndarray]) -> np.ndarray:
    """The exact result of one operation on its inputs."""
    with np.errstate(all="ignore"):
        match operation:
            case Elementwise() if any(array.dtype == object for array in arrays):
                return _on_sizes(operation.function, arrays)
            case Elementwise():
                return FUNCTIONS[operation.function](*arrays)
            case Move():
                return operation.apply(arrays)
            case MatMul():
                product = arrays[0] @ arrays[1]
                return product + arrays[2] if len(arrays) > 2 else product
            case Conv():
                return _convolve(operation, *arrays)
            case Reduce():
                return getattr(np, operation.function)(arrays[0], axis=operation.axes, keepdims=True)
            case Pool():
                function, fill = (np.add, 0.0) if operation.function == "sum" else (np.maximum, -np.inf)
                x = arrays[0].astype(np.result_type(arrays[0], np.float32), copy=False)
                return reduce(function, window_taps(x, operation.window, operation.output.shape[2:], fill))
            case Lookup():
                table, indices = arrays[0], np.rint(arrays[1]).astype(np.int64)
                if indices.min() < -len(table) or indices.max() >= len(table):
                    raise InputError(f"{operation.layer}: an index is outside the table of {len(table)} entries.")
                return table[indices]
    raise TypeError(f"{type(operation).__name__} is not a primitive")


def _on_sizes(function: str, arrays: Sequence[np.ndarray]) -> np.ndarray:
    def exact(number: sizes.Dim) -> sizes.Dim:
        # A float is exact only as a short binary fraction: float32 makes 0.7 × 10 a whole 7.
        if not isinstance(number, float):
            return number
        if not math.isfinite(number) or (fraction := Fraction(number)).denominator > 256:
            raise sizes.NoFormulaError()
        return fraction if number % 1 else int(number)

    if function not in _OF_SIZES:
        raise sizes.NoFormulaError()
    return np.frompyfunc(lambda *numbers: _OF_SIZES[function](*map(exact, numbers)), len(arrays), 1)(*arrays)


def window_taps(x: np.ndarray, window: Window, positions: Sequence[int], fill: float = 0.0) -> Iterator[np.ndarray]:
    """For each element of the kernel in row-major order, what it covers at every position: (N, C, *positions)."""
    spans = [(count - 1) * stride + 1 for count, stride in zip(positions, window.strides, strict=True)]
    pads = [
        (before, max(0, span + (kernel - 1) * dilation - before - size))
        for before, span, kernel, dilation, size in zip(
            window.pads_before, spans, window.kernel, window.dilations, x.shape[2:], strict=True
        )
    ]
    padded = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)
    for row, column in np.ndindex(*window.kernel):
        top, left = row * window.dilations[0], column * window.dilations[1]
        yield padded[:, :, top : top + spans[0] : window.strides[0], left : left + spans[1] : window.strides[1]]


def _convolve(conv: Conv, x: np.ndarray, weight: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
    channels, height, width = conv.output.shape[1:]
    patches = np.stack(list(window_taps(x, conv.window, (height, width))), axis=2)
    matrices = weight.reshape(conv.groups, channels // conv.groups, -1)
    y = (matrices @ patches.reshape(len(x), conv.groups, -1, height * width)).reshape(len(x), channels, height, width)
    return y if bias is None else y + bias[:, None, None]


def _of_one_step(operation: Operation, count: int) -> Operation:
    if isinstance(operation, Move) and isinstance(view := operation.view, Reshape | Expand):
        return replace(operation, view=type(view)((view.shape[0] // count, *view.shape[1:])))
    return operation


def _in_step(operation: Operation, operand: np.ndarray, step: int) -> np.ndarray:
    """What one step reads of an operand from outside the recurrence."""
    is_whole = operand.ndim == len(operation.output.shape) and len(operand) > 1
    return operand[step : step + 1] if is_whole and not isinstance(operation, Conv | Lookup) else operand


def _recur(recurrence: Repeat, read: Callable[[Tensor], np.ndarray], compute: Compute) -> dict[Tensor, np.ndarray]:
    history: dict[Tensor, list[np.ndarray]] = {tensor: [] for tensor in recurrence.outputs}
    outer = {tensor: read(tensor) for tensor in recurrence.inputs if tensor not in history}
    carried = {state.previous: outer[state.initial][None] for state in recurrence.states}
    body = [_of_one_step(operation, recurrence.count) for operation in recurrence.body]
    for step in range(recurrence.count):
        now = dict(carried)
        for operation in body:
            arrays = [now[x] if x in now else _in_step(operation, outer[x], step) for x in operation.inputs]
            now[operation.output] = compute(operation, arrays)
        for tensor, steps in history.items():
            steps.append(now[tensor])
        carried = {state.previous: now[state.following] for state in recurrence.states}
    return {tensor: np.concatenate(steps) for tensor, steps in history.items()}
