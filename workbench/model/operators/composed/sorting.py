"""The largest or smallest elements along an axis, in order. Of equals, the first comes first."""

import math
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from onnx import TensorProto

from workbench.core.errors import InputError
from workbench.ir import Tensor
from workbench.ir.constants import positions
from workbench.ir.emitter import Emitter, positive_axis
from workbench.model.operators.normalization import first_hit, places_along, reduction
from workbench.model.operators.table import Node

_MOST_SEARCHES = 16  # Beyond it, merging takes fewer steps.

Best = Literal["max", "min"]
_WORST = {"max": -math.inf, "min": math.inf}


@reduction("TopK", note=f"A constant `k`. Up to {_MOST_SEARCHES}, a search for each; beyond, a bitonic merge network.")
def _top_k(e: Emitter, node: Node) -> list[Tensor]:
    node.ignore("sorted")
    x, count = node[0], int(np.ravel(node.integers("k", 1))[0])
    axis = positive_axis(node.attribute("axis", -1), x)
    best: Best = "max" if node.attribute("largest", 1) else "min"
    if count < 0 or not e.at_least(x.shape[axis], count, "there are too few elements to pick from"):
        raise InputError(f"an axis of {x.shape[axis]} has no {count} elements to pick")
    node.output_types[1:] = [TensorProto.INT64]
    if count == 0:
        return [e.slice(x, axis, 0, 0)] * 2
    if count <= _MOST_SEARCHES:
        node.flops = x.size * count
        return _searched(e, x, axis, count, best)
    levels = (count - 1).bit_length()
    node.flops = x.size * (levels + 1) * (levels + 2) // 2  # The comparisons that an element meets.
    last = len(x.shape) - 1
    found = _merged(e, e.transpose(x, [*range(axis), *range(axis + 1, last + 1), axis]), count, best)
    return [e.transpose(y, [*range(axis), last, *range(axis, last)]) for y in found]


def _searched(e: Emitter, x: Tensor, axis: int, count: int, best: Best) -> list[Tensor]:
    values, indices, taken = list[Tensor](), list[Tensor](), e.constant(0.0)
    for _ in range(count):
        rest = e.where(taken, _WORST[best], x) if values else x
        values.append(e.reduce(best, rest, [axis]))
        # Less those that are taken, which an infinite element would equal.
        indices.append(first_hit(e, e.mul(e.binary("equal", rest, values[-1]), e.sub(1.0, taken)), axis))
        taken = e.add(taken, e.binary("equal", indices[-1], places_along(e, x, axis)))
    return [e.concat(values, axis), e.concat(indices, axis)]


class _Runs(NamedTuple):
    """Each is (rows, places in a run, runs)."""

    values: Tensor
    indices: Tensor

    def moved(self, move: Callable[[Tensor], Tensor]) -> "_Runs":
        return _Runs(*map(move, self))


def _merged(e: Emitter, x: Tensor, count: int, best: Best) -> list[Tensor]:
    """Along the last axis. Sorted runs are merged in pairs, and once they hold `count`, lose their worse half."""
    size = len(places := positions(x.shape[-1]))
    x = e.take(x, -1, places, places.shape)  # Of a free dimension, its traced size.
    runs = _Runs(x, e.positions(size)).moved(partial(e.reshape, shape=(-1, 1, size)))
    while (number := runs.values.shape[2]) > 1:
        if number % 2:
            fills = (
                e.expand(e.constant(fill), (*y.shape[:2], 1))
                for y, fill in zip(runs, (_WORST[best], float(size)), strict=True)
            )
            runs = _Runs(*(e.concat(pair, 2) for pair in zip(runs, fills, strict=True)))
        length, half = runs.values.shape[1], (number + 1) // 2
        first, second = _halves(e, runs)
        halves = _exchanged(e, first, second.moved(partial(e.slice, axis=1, start=None, stop=None, step=-1)), best)
        runs = halves[0] if length >= count else _joined(e, halves, 1)
        kept = runs.values.shape[1]
        for level in range(1, length.bit_length()):
            block = 2 * (length >> level) * half
            blocks = runs.moved(partial(e.reshape, shape=(-1, kept * half // block, block)))
            first, second = _halves(e, blocks)
            runs = _joined(e, _exchanged(e, first, second, best), 2)
        runs = runs.moved(partial(e.reshape, shape=(-1, kept, half)))
    return [e.reshape(e.slice(y, 1, 0, count), (*x.shape[:-1], count)) for y in runs]


def _halves(e: Emitter, runs: _Runs) -> list[_Runs]:
    half = runs.values.shape[2] // 2
    return [runs.moved(partial(e.slice, axis=2, start=start, stop=start + half)) for start in (0, half)]


def _joined(e: Emitter, parts: list[_Runs], axis: int) -> _Runs:
    return _Runs(*(e.concat(tensors, axis) for tensors in zip(*parts, strict=True)))


def _exchanged(e: Emitter, a: _Runs, b: _Runs, best: Best) -> list[_Runs]:
    """The better of each pair, and the worse."""
    better, worse = (e.binary(function, a.values, b.values) for function in (best, "min" if best == "max" else "max"))
    distance = e.sub(b.indices, a.indices)
    wins = e.binary("less", *((a.values, b.values) if best == "max" else (b.values, a.values)))
    tie = e.binary("mask", e.binary("min", distance, 0.0), e.binary("equal", a.values, b.values))
    change = e.add(e.binary("mask", distance, wins), tie)
    return [_Runs(better, e.add(a.indices, change)), _Runs(worse, e.sub(b.indices, change))]
