"""Turns the body of a loop into operations on all its turns at once, and a `Repeat` for each recurrence in it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from workbench.ir import views
from workbench.ir.batch import after_reshape
from workbench.ir.compounds import expansion
from workbench.ir.constants import values_of
from workbench.ir.emitter import Emitter
from workbench.ir.operations import (
    Compound,
    Conv,
    Elementwise,
    Lookup,
    MatMul,
    Move,
    Operation,
    Pool,
    Reduce,
    Repeat,
    State,
)
from workbench.ir.passes.folding import needed
from workbench.ir.types import Shape, Tensor


class UnlikeTurnsError(Exception):
    """The turns of a loop differ in more than their numbers, so they must be written out."""


def all_turns(
    e: Emitter,
    body: Sequence[Operation | Repeat],
    count: int,
    given: Mapping[Tensor, Tensor],
    states: Sequence[State],
    results: Sequence[Tensor],
) -> list[Tensor]:
    """Each result with every turn along a new first axis. `given` has that form of the body's other inputs."""
    layer, turns = e.layer, _Turns(e, count, given)
    pending = turns.without_invariants(body, states)
    pending, waiting = needed(pending, results), list(states)
    while True:
        pending = turns.add_ready(pending, {state.previous for state in waiting})
        e.layer = layer
        if not waiting:
            return [turns.whole(x) for x in results]
        # The smallest recurrence first, so that what lies between two is done for all turns at once.
        group = min((_closure(state, waiting, pending) for state in waiting), key=len)
        inside = needed(pending, [state.following for state in group])
        turns.add_recurrence(group, inside)
        pending, waiting = [x for x in pending if x not in inside], [x for x in waiting if x not in group]


def _closure(state: State, states: Sequence[State], pending: Sequence[Operation]) -> list[State]:
    """It and the states that it depends on."""
    group = [state]
    for each in group:
        read = {each.following, *(x for operation in needed(pending, [each.following]) for x in operation.inputs)}
        group += [other for other in states if other.previous in read and other not in group]
    return group


class _Turns:
    def __init__(self, e: Emitter, count: int, given: Mapping[Tensor, Tensor]) -> None:
        self._e, self._count, self._wholes = e, count, dict(given)

    def whole(self, x: Tensor) -> Tensor:
        return self._wholes.get(x) or self._e.expand(self._e.reshape(x, (1, *x.shape)), (self._count, *x.shape))

    def without_invariants(self, body: Iterable[Operation | Repeat], states: Iterable[State]) -> list[Operation]:
        """What is the same in every turn is done once, before them."""
        varying, rest = {*self._wholes, *(state.previous for state in states)}, list[Operation]()
        for each in body:
            if varying.isdisjoint(each.inputs):
                self._e.operations.append(each)
            elif isinstance(each, Repeat):
                raise UnlikeTurnsError
            else:
                varying.add(each.output)
                rest += expansion(Emitter(), each) if isinstance(each, Compound) else [each]
        return rest

    def add_ready(self, pending: Iterable[Operation], unknown: set[Tensor]) -> list[Operation]:
        """Returns those that must wait for a state."""
        rest = []
        for each in pending:
            if unknown.isdisjoint(each.inputs):
                self._add(each)
            else:
                unknown.add(each.output)
                rest.append(each)
        return rest

    def add_recurrence(self, states: Sequence[State], body: Sequence[Operation]) -> None:
        e, layer, first = self._e, self._e.layer, states[0]
        if not body and len(states) == 1 and first.following is not first.previous:  # It only delays a value.
            earlier = e.slice(self.whole(first.following), 0, 0, -1)
            self._wholes[first.previous] = e.concat([e.reshape(first.initial, (1, *first.initial.shape)), earlier], 0)
            return
        mark, previous = len(e.operations), [self._placeholder(state) for state in states]
        for state, x in zip(states, previous, strict=True):
            self._wholes[state.previous] = e.reshape(x, (self._count, *state.previous.shape))
        for each in body:
            self._add(each)
        e.layer = layer
        carried = [
            State(x, e.reshape(state.initial, x.shape[1:]), e.reshape(self.whole(state.following), x.shape))
            for state, x in zip(states, previous, strict=True)
        ]
        inside, before, steps = set(previous), [], []
        for step in e.operations[mark:]:
            if isinstance(step, Operation) and not inside.isdisjoint(step.inputs):
                inside.add(step.output)
                steps.append(step)
            else:
                before.append(step)
        if len({state.following for state in carried} & (inside - set(previous))) < len(carried):
            raise UnlikeTurnsError
        e.operations[mark:] = [*before, Repeat(layer, self._count, tuple(carried), tuple(steps))]

    def _placeholder(self, state: State) -> Tensor:
        shape, batch = state.previous.shape, state.previous.batch or state.following.batch
        x = self._e.tensor((self._count, math.prod(shape[:-1]), math.prod(shape[-1:])))
        x.element, x.role = state.previous.element, state.previous.role
        x.batch = batch and after_reshape(batch._replace(axis=batch.axis + 1), (self._count, *shape), x.shape)
        return x

    def _add(self, operation: Operation) -> None:
        e, y = self._e, operation.output
        e.layer = operation.layer
        if self._wholes.keys().isdisjoint(operation.inputs):  # A step of a compound.
            e.operations.append(operation)
            return
        whole = self._wholes[y] = self._lifted(operation, (self._count, *y.shape))
        if whole.name.startswith(f"{e.layer}:"):
            whole.element = y.element

    def _lifted(self, operation: Operation, shape: Shape) -> Tensor:
        e, (x, *others) = self._e, operation.inputs
        match operation:
            case Elementwise(function=function):
                return e.emit(Elementwise, self._aligned(operation.inputs, len(shape)), shape, function)
            case MatMul():
                inputs = self._aligned(operation.inputs, len(shape))
                if any(new.is_constant and new is not old for new, old in zip(inputs, operation.inputs, strict=True)):
                    raise UnlikeTurnsError  # Each turn has weights of its own.
                return e.emit(MatMul, inputs, shape)
            case Reduce(function=function, axes=axes):
                return e.emit(Reduce, [self.whole(x)], shape, function, tuple(axis + 1 for axis in axes))
            case Conv() | Pool() if self._wholes.keys().isdisjoint(others):
                if isinstance(operation, Conv) and operation.useful_macs:
                    operation = replace(operation, useful_macs=operation.useful_macs * self._count)
                images = e.reshape(self.whole(x), (-1, *x.shape[1:]))
                merged = (images.shape[0], *shape[2:])
                return e.reshape(
                    e.emit(type(operation), [images, *others], merged, *operation.settings.values()), shape
                )
            case Lookup() if x not in self._wholes:
                if (indices := self.whole(others[0])).is_constant:
                    return e.take(x, 0, np.rint(values_of(indices)).astype(np.int64))
                return e.lookup(x, indices)
            case Move(view=view):
                return self._moved(view, [self.whole(each) for each in operation.inputs], shape)
        raise UnlikeTurnsError

    def _aligned(self, inputs: Iterable[Tensor], rank: int) -> list[Tensor]:
        """So that they broadcast as in one turn."""
        return [
            self._e.reshape(whole, (self._count, *(1,) * (rank - 1 - len(x.shape)), *x.shape))
            if (whole := self._wholes.get(x))
            else x
            for x in inputs
        ]

    def _moved(self, view: views.View, inputs: Sequence[Tensor], shape: Shape) -> Tensor:
        e, x = self._e, inputs[0]
        match view:
            case views.Reshape():
                return e.reshape(x, shape)
            case views.Transpose(axes):
                return e.transpose(x, [0, *(axis + 1 for axis in axes)])
            case views.Pad(widths):
                return e.pad(x, [(0, 0), *widths])
            case views.Expand():
                return e.expand(e.reshape(x, (self._count, *(1,) * (len(shape) - len(x.shape)), *x.shape[1:])), shape)
            case views.Slice() | views.Take() | views.Concat():
                return e.move(inputs, shape, replace(view, axis=view.axis + 1))
            case views.Tile(repeats):
                return e.move(inputs, shape, views.Tile((1, *repeats)))
            case views.Triangle():
                return e.move(inputs, shape, view)
        raise UnlikeTurnsError
