"""What a body works out from the number of its turn alone: its counters, and with them when it stops."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from workbench.ir import Elementwise, Move, Operation, Repeat, Tensor
from workbench.ir.constants import MAX_KNOWN_ELEMENTS, scalar, values_of
from workbench.ir.interpreter import compute_operation
from workbench.ir.passes.folding import needed
from workbench.ir.sizes import Dim, NoFormulaError, minimum, sample, varies

# Limit: Trips of a loop that only a counter ends. Unsupported: Give its `trips` in `dims`.
MAX_COUNTED_TRIPS = MAX_KNOWN_ELEMENTS


class Counter(NamedTuple):
    start: Dim
    step: int


def step_of(previous: Tensor, following: Tensor, producers: Mapping[Tensor, Operation]) -> int | None:
    """The whole number that each turn adds to a single number, if that is all that it does."""
    step = 0.0
    while following is not previous:
        operation = producers.get(following)
        if not operation or following.size != 1:
            return None
        if isinstance(operation, Elementwise) and operation.function in ("add", "sub"):
            if (number := scalar(operation.inputs[1])) is None or number % 1:
                return None
            step += number if operation.function == "add" else -number
        elif not (isinstance(operation, Move) and operation.keeps_order):
            return None
        following = operation.inputs[0]
    return int(step)


def sources(x: Tensor, body: Sequence[Operation | Repeat]) -> set[Tensor]:
    """What it is made from, besides constants, that the body does not make."""
    steps = needed(body, [x])
    made = {y for each in steps for y in each.outputs}
    return {y for y in (x, *(y for each in steps for y in each.inputs)) if not y.is_constant and y not in made}


class Formula:
    """One number in each turn, as a function of the counters."""

    def __init__(self, x: Tensor, body: Sequence[Operation | Repeat], counters: Mapping[Tensor, Counter]) -> None:
        self._x, self._steps, self._counters = x, needed(body, [x]), counters
        tensors = [x, *(y for each in self._steps for y in each.inputs)]
        self.is_known = sources(x, body) <= counters.keys() and all(y.size == 1 for y in tensors)
        self.is_known &= all(isinstance(each, Elementwise | Move) for each in self._steps)
        self._constants = {y: values_of(y).item() for y in tensors if y.is_constant} if self.is_known else {}

    def values(self, turns: int, shift: int = 0) -> np.ndarray:
        """In the first turns. `shift` is added to whatever follows a free dimension."""

        def number(size: Dim) -> float:
            return float(sample(size) + shift if varies(size) else size)

        found = {x: np.array(number(value)) for x, value in self._constants.items()}
        found |= {x: number(start) + step * np.arange(turns) for x, (start, step) in self._counters.items()}
        for each in self._steps:
            assert isinstance(each, Operation)
            arrays = [found[x] for x in each.inputs]
            found[each.output] = arrays[0] if isinstance(each, Move) else compute_operation(each, arrays).astype(float)
        return np.broadcast_to(found[self._x], turns)

    def trips(self, most: Dim | None) -> Dim | None:
        """Of a loop that goes on while this is not 0, for `most` trips at most. None if it does not stop."""
        if not self._steps and self.values(1).all() and self._x.is_constant:
            return most
        count = self._first_stop(None if most is None else sample(most))
        if count is None and most is not None and sample(most) > MAX_COUNTED_TRIPS:
            return None  # It may yet stop before that.
        numbers = (*self._constants.values(), *(each.start for each in self._counters.values()))
        if count is None or not (sizes := {size for size in numbers if varies(size)}):
            return most if count is None else count if most is None else minimum(count, most)
        if len(sizes) > 1 or any(self._first_stop(None, shift) != count + shift for shift in (1, 7)):
            raise NoFormulaError()
        trips = (size := sizes.pop()) + count - sample(size)
        return trips if most is None else minimum(trips, most)

    def _first_stop(self, most: int | None, shift: int = 0) -> int | None:
        turns = 64
        while True:
            if (stops := np.flatnonzero(self.values(turns if most is None else min(turns, most), shift) == 0)).size:
                return int(stops[0]) + 1
            if turns >= min(MAX_COUNTED_TRIPS, MAX_COUNTED_TRIPS if most is None else most):
                return None
            turns *= 8
