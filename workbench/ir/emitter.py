"""Array functions that record primitives instead of computing.

An operation on constants alone becomes a constant that is computed when it is loaded, and equal operations are made
once. Shapes are worked out here and nowhere else, for bound sizes and for free ones alike.
"""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, Literal

import numpy as np

from workbench.core.errors import InputError, UnsupportedError
from workbench.ir.batch import batch_after
from workbench.ir.conditions import Checker
from workbench.ir.constants import computed, positions, scalar
from workbench.ir.interpreter import compute_operation
from workbench.ir.operations import Conv, Elementwise, Lookup, MatMul, Move, Operation, Pool, Reduce, Repeat, Window
from workbench.ir.sizes import sample, varies
from workbench.ir.types import BOOL, FLOAT32, INT64, Role, Shape, Tensor
from workbench.ir.views import Concat, Expand, Pad, Reshape, Slice, Take, Transpose, Varying, View

Operand = Tensor | np.ndarray | float

CHANNELS_LAST = (0, 2, 3, 1)
_NEUTRAL = {"add": 0.0, "sub": 0.0, "mul": 1.0, "div": 1.0, "pow": 1.0, "max": -math.inf, "min": math.inf}
_ROLES: tuple[Role, ...] = ("gradient", "activation", "cache", "index", "weight", "constant")  # The first is passed on.


class Emitter(Checker):
    """Collects operations under the name in `layer`."""

    unrolls = False  # Whether a recurrent layer is written step by step, not as a `Repeat`.

    def __init__(self) -> None:
        super().__init__()
        self.inputs: list[Tensor] = []  # The model's.
        self.operations: list[Operation | Repeat] = []
        self.spelt: list[Operation | Repeat] = []  # With those that were folded, or made before.
        self.producers: dict[Tensor, Operation] = {}
        self.sequences: dict[Tensor, Sequence[Tensor]] = {}
        self.step: int | None = None  # Within an unrolled layer.
        self.turns: list[Tensor] = []  # The number of the turn in each loop that it is within.
        self._known: dict[tuple[Any, ...], tuple[Operation, Tensor]] = {}
        self._count = 0

    def tensor(self, shape: Sequence[int]) -> Tensor:
        """A new activation, for the caller to produce."""
        return Tensor(self._name(), tuple(shape))

    def constant(self, value: Operand, shape: Shape | None = None) -> Tensor:
        """`shape` is for an array that was worked out at the traced sizes of free dimensions."""
        if isinstance(value, Tensor):
            return value
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        if shape and varies(*shape):
            return self.derive(shape, lambda: array)
        return Tensor(
            self._name(), array.shape, lambda: array, FLOAT32 if array.dtype.kind == "f" else INT64, "constant"
        )

    def derive(self, shape: Sequence[int], function: Callable[..., np.ndarray], *constants: Tensor) -> Tensor:
        """A constant that is any function of other constants."""
        return computed(self._name(), shape, function, *constants)

    def positions(self, count: int, trailing_axes: int = 0) -> Tensor:
        """0, 1, 2... along an axis that has so many after it."""
        ones = (1,) * trailing_axes
        return self.constant(positions(count).astype(np.float32).reshape(-1, *ones), (count, *ones))

    def emit(self, kind: type[Operation], inputs: Sequence[Tensor], shape: Sequence[int], *fields: Any) -> Tensor:
        key = (kind, tuple(inputs), tuple(shape), fields)
        if (known := self._known.get(key)) is None:
            operation = kind(self.layer, key[1], self.tensor(shape), *fields)
            known = self._known[key] = operation, self._place(operation)
        self.spelt.append(known[0])
        return known[1]

    def forget(self) -> None:
        """From here on, an operation is made again even if an equal one has been."""
        self._known.clear()

    def checkpoint(self) -> Callable[[], None]:
        """A function that takes back all that is emitted after this."""
        operations, known, conditions = len(self.operations), len(self._known), len(self.conditions)

        def undo() -> None:
            del self.operations[operations:]
            for entries, count in (self._known, known), (self.conditions, conditions):
                while len(entries) > count:
                    entries.popitem()

        return undo

    def _place(self, operation: Operation) -> Tensor:
        inputs, y = operation.inputs, operation.output
        if y.size == 0:
            return self.derive(y.shape, lambda: np.zeros(y.shape, np.float32))
        if all(tensor.is_constant for tensor in inputs):
            y = self.derive(y.shape, lambda *arrays: compute_operation(operation, arrays), *inputs)
            y.below = inputs[0].below if isinstance(operation, Move) and len(inputs) == 1 else None
            return y
        self.operations.append(operation)
        self.producers[y] = operation
        return self._typed(operation)

    def _typed(self, operation: Operation) -> Tensor:
        """The model's own type for a layer's result replaces this one, which is for the steps within it."""
        inputs, y = operation.inputs, operation.output
        y.element, y.batch = inputs[0].element, batch_after(operation)
        if getattr(operation, "function", None) in ("equal", "less"):
            y.element = BOOL
        elif not (y.element.is_float or isinstance(operation, Move | Lookup)):
            y.element = next((x.element for x in inputs if x.element.is_float), INT64)
        y.role = min((x.role for x in inputs), key=_ROLES.index)
        if y.role == "cache" and not isinstance(operation, Move) or y.role == "index" and y.element.is_float:
            y.role = "activation"
        return y

    def _name(self) -> str:
        self._count += 1
        return f"{self.layer}:{self._count}"

    # Element by element

    def unary(self, function: str, x: Tensor) -> Tensor:
        return self._elementwise(function, [x], x.shape)

    def binary(self, function: str, left: Operand, right: Operand) -> Tensor:
        a, b = self.constant(left), self.constant(right)
        shape = self.broadcast(a.shape, b.shape)
        if a.is_constant and b.is_constant:
            return self.emit(Elementwise, [a, b], shape, function)
        if function in ("add", "mul", "max", "min", "equal") and _order(a) > _order(b):
            a, b = b, a
        number = scalar(b) if shape == a.shape else None
        if number is not None and number == _NEUTRAL.get(function):
            return a
        if function == "max" and number == 0:
            return self.unary("relu", a)
        if function == "pow" and number in (2, 3, 0.5, -0.5, -1):
            return self._power(a, number)
        if function == "div" and b.is_constant:
            return self.mul(a, self.binary("div", 1.0, b))
        if function == "div" and (radicand := self.argument(b, "sqrt")):
            return self.mul(a, self.unary("rsqrt", radicand))
        return self._elementwise(function, [a, b], shape)

    def add(self, a: Operand, b: Operand) -> Tensor:
        return self.binary("add", a, b)

    def sub(self, a: Operand, b: Operand) -> Tensor:
        return self.binary("sub", a, b)

    def mul(self, a: Operand, b: Operand) -> Tensor:
        return self.binary("mul", a, b)

    def div(self, a: Operand, b: Operand) -> Tensor:
        return self.binary("div", a, b)

    def exact_div(self, a: Tensor, b: Operand) -> Tensor:
        """A true division even by a constant, for a result that is then rounded."""
        divisor = self.constant(b)
        return self.emit(Elementwise, [a, divisor], self.broadcast(a.shape, divisor.shape), "div")

    def clip(self, x: Tensor, low: Operand, high: Operand) -> Tensor:
        return self.binary("min", self.binary("max", x, low), high)

    def where(self, condition: Tensor, if_true: Operand, if_false: Operand) -> Tensor:
        a, b = self.constant(if_true), self.constant(if_false)
        shape = self.broadcast(condition.shape, a.shape, b.shape)
        if condition.is_constant and a.is_constant and b.is_constant:
            return self.derive(shape, np.where, condition, a, b)
        branches = [(a, condition), (b, self.sub(1, condition))]
        parts = [self.binary("mask", value, keep) for value, keep in branches if scalar(value) != 0]
        return self.expand(self.add(*parts) if len(parts) == 2 else parts[0] if parts else a, shape)

    def argument(self, y: Tensor, function: str) -> Tensor | None:
        """x, if y is function(x)."""
        producer = self.producers.get(y)
        return producer.inputs[0] if isinstance(producer, Elementwise) and producer.function == function else None

    def _power(self, x: Tensor, exponent: float) -> Tensor:
        if exponent in (2, 3):
            return self.mul(x, x) if exponent == 2 else self.mul(self.mul(x, x), x)
        return self.div(1.0, x) if exponent == -1 else self.unary("sqrt" if exponent > 0 else "rsqrt", x)

    def _elementwise(self, function: str, inputs: list[Tensor], shape: Shape) -> Tensor:
        # Working before a channels-last transpose lets it meet, and cancel, the one before the next convolution.
        moves = {self.view_of(tensor) for tensor in inputs if not tensor.is_constant}
        move = moves.pop() if len(moves) == 1 else None
        if isinstance(move, Transpose) and move.axes == CHANNELS_LAST and len(shape) == 4:
            inner = [self.transpose(self.with_rank(tensor, 4), (0, 3, 1, 2)) for tensor in inputs]
            inner_shape = self.broadcast(*(tensor.shape for tensor in inner))
            return self.transpose(self.emit(Elementwise, inner, inner_shape, function), move.axes)
        return self.emit(Elementwise, inputs, shape, function)

    # Products, windows and reductions

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """NumPy's matmul, with a constant operand on the right and as one matrix wherever it can be."""
        if not a.shape or not b.shape or not self.equal(a.shape[-1], b.shape[max(-2, -len(b.shape))]):
            raise InputError(f"shapes {a.shape} and {b.shape} cannot be multiplied")
        if len(a.shape) == 1:
            product = self.matmul(self.reshape(a, (1, a.size)), b)
            return self.reshape(product, b.shape[:-2] + b.shape[-1:] if len(b.shape) > 1 else ())
        if len(b.shape) == 1:
            return self.reshape(self.matmul(a, self.reshape(b, (b.size, 1))), a.shape[:-1])
        if a.is_constant and not b.is_constant:
            return self.swap_last(self.matmul(self.swap_last(b), self.swap_last(a)))
        shape = (*self.broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        if a.shape[-1] == 0:
            return self.expand(self.constant(0.0), shape)
        if b.is_constant and math.prod(b.shape[:-2]) == 1:
            a, b = self.with_rank(a, len(shape)), self.reshape(b, b.shape[-2:])
        return self.emit(MatMul, [a, b], shape)

    def conv(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        window: Window,
        positions: Shape,
        groups: int,
        useful_macs: int | None = None,
    ) -> Tensor:
        shape = (x.shape[0], weight.shape[0], *positions)
        if isinstance(pad := self.view_of(x), Pad) and pad.widths[:2] == ((0, 0), (0, 0)):
            before = (window.pads_before[0] + pad.widths[2][0], window.pads_before[1] + pad.widths[3][0])
            x, window = self.producers[x].inputs[0], Window(window.kernel, window.strides, window.dilations, before)
        return self.emit(Conv, [x, weight, bias] if bias else [x, weight], shape, window, groups, useful_macs)

    def pool(self, function: Literal["sum", "max"], x: Tensor, window: Window, positions: Shape) -> Tensor:
        return self.emit(Pool, [x], (*x.shape[:2], *positions), function, window)

    def reduce(self, function: Literal["sum", "mean", "max", "min"], x: Tensor, axes: Sequence[int]) -> Tensor:
        if x.size == 0:
            raise UnsupportedError("a reduction over an empty tensor")
        reduced = tuple(sorted({axis for axis in (positive_axis(axis, x) for axis in axes) if x.shape[axis] != 1}))
        if not reduced:
            if axes:  # It counts as at any other size.
                self.spelt.append(Reduce(self.layer, (x,), x, function, ()))
            return x
        if isinstance(move := self.view_of(x), Transpose) and move.axes == CHANNELS_LAST and 3 not in reduced:
            inner = self.reduce(function, self.producers[x].inputs[0], [move.axes[axis] for axis in reduced])
            return self.transpose(inner, move.axes)
        shape = [1 if axis in reduced else size for axis, size in enumerate(x.shape)]
        return self.emit(Reduce, [x], shape, function, reduced)

    def lookup(self, table: Tensor, indices: Tensor) -> Tensor:
        return self.emit(Lookup, [table, indices], (*indices.shape, table.shape[1]))

    # Data movement

    def move(self, inputs: Sequence[Tensor], shape: Sequence[int], view: View) -> Tensor:
        return self.emit(Move, inputs, shape, view)

    def view_of(self, x: Tensor) -> View | None:
        """That of the move that made x, if one did."""
        producer = self.producers.get(x)
        return producer.view if isinstance(producer, Move) else None

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        known = math.prod(size for size in shape if size != -1)
        target = tuple(x.size // (known or 1) if size == -1 else size for size in shape)
        fills = self.equal(math.prod(target), x.size, "the elements do not fill the new shape")
        if not fills or min(map(sample, target), default=0) < 0:
            raise InputError(f"shape {x.shape} cannot be reshaped to {tuple(shape)}")
        if isinstance(self.view_of(x), Reshape):
            x = self.producers[x].inputs[0]
        return x if target == x.shape else self.move([x], target, Reshape(target))

    def with_rank(self, x: Tensor, rank: int) -> Tensor:
        return self.reshape(x, (1,) * (rank - len(x.shape)) + x.shape)

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        if sorted(axes) != list(range(len(x.shape))):
            raise InputError(f"{list(axes)} is not an order of the axes of shape {x.shape}")
        if isinstance(earlier := self.view_of(x), Transpose):
            x, axes = self.producers[x].inputs[0], [earlier.axes[axis] for axis in axes]
        if list(axes) == sorted(axes):
            return x
        return self.move([x], [x.shape[axis] for axis in axes], Transpose(tuple(axes)))

    def swap_last(self, x: Tensor) -> Tensor:
        rank = len(x.shape)
        return self.transpose(x, [*range(rank - 2), rank - 1, rank - 2])

    def expand(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        target = self.broadcast(x.shape, tuple(shape))
        if math.prod(target) == x.size:
            return self.reshape(x, target)
        return self.move([x], target, Expand(target))

    def slice(self, x: Tensor, axis: int, start: int | None, stop: int | None, step: int = 1) -> Tensor:
        axis = positive_axis(axis, x)
        view: View
        if varies(size := x.shape[axis], start, stop):
            length, view = self.slice_length(size, start, stop, step), Varying()
        elif (kept := range(size)[start:stop:step]) == range(size):
            return x
        else:
            length, view = len(kept), Slice(axis, kept)
        return self.move([x], (*x.shape[:axis], length, *x.shape[axis + 1 :]), view)

    def take(self, x: Tensor, axis: int, indices: np.ndarray, shape: Shape | None = None) -> Tensor:
        """NumPy's take, for indices that are known now. `shape` is theirs, if they follow a free dimension."""
        axis = positive_axis(axis, x)
        size = x.shape[axis]
        if not shape and indices.size:
            low, high = int(indices.min()), int(indices.max())
            if not self.at_least(size, max(high + 1, -low), "an index is outside the axis"):
                raise InputError(f"index {high if high >= sample(size) else low} is outside an axis of {size} entries")
        target = (*x.shape[:axis], *(shape or indices.shape), *x.shape[axis + 1 :])
        if math.prod(shape or indices.shape) == size and np.array_equal(indices.ravel(), np.arange(indices.size)):
            return self.reshape(x, target)
        return self.move([x], target, Take(axis, indices))

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        axis = positive_axis(axis, parts[0])
        parts = [part for part in parts if part.size] or parts[:1]
        first, *others = ((*part.shape[:axis], len(part.shape), *part.shape[axis + 1 :]) for part in parts)
        if not all(self.equal(first, other) for other in others):
            raise InputError(f"shapes {', '.join(str(part.shape) for part in parts)} cannot be joined on axis {axis}")
        if len(parts) == 1:
            return parts[0]
        if {self.view_of(part) for part in parts} == {Transpose(order := CHANNELS_LAST)}:
            return self.transpose(self.concat([self.producers[part].inputs[0] for part in parts], order[axis]), order)
        starts = tuple(accumulate((part.shape[axis] for part in parts), initial=0))
        return self.move(parts, (*parts[0].shape[:axis], starts[-1], *parts[0].shape[axis + 1 :]), Concat(axis, starts))

    def pad(self, x: Tensor, widths: Sequence[tuple[int, int]]) -> Tensor:
        """Zeros before and after each axis. A negative width crops."""
        shape = [size + sum(pair) for size, pair in zip(x.shape, widths, strict=True)]
        if varies(*shape, *(width for pair in widths for width in pair)):
            for size in shape:
                self.at_least(size, 0, "more is cropped than there is")
            return self.move([x], shape, Varying())
        for axis, (before, after) in enumerate(widths):
            x = self.slice(x, axis, max(0, -before), x.shape[axis] - max(0, -after))
        added = tuple((max(0, before), max(0, after)) for before, after in widths)
        if not any(map(any, added)):
            return x
        if self.view_of(x) == Transpose(order := CHANNELS_LAST):
            return self.transpose(self.pad(self.producers[x].inputs[0], [added[i] for i in (0, 3, 1, 2)]), order)
        return self.move([x], shape, Pad(added))


def _order(x: Tensor) -> tuple[bool, int]:
    """Of the operands of a function that commutes: constants last, and otherwise the larger first."""
    return x.is_constant, -sample(x.size)


def positive_axis(axis: int, x: Tensor) -> int:
    if not -len(x.shape) <= axis < len(x.shape):
        raise InputError(f"shape {x.shape} has no axis {axis}")
    return axis % len(x.shape)
