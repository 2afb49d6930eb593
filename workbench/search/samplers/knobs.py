"""Many places of a space at once: drawn, varied, and turned into a model's inputs."""

import math
from collections.abc import Sequence
from itertools import compress

import numpy as np

from workbench.search.space import Choices, Interval, Place, Space


class _Listed:
    """Numbers among the choices share one input. Every other choice, such as a name or None, has its own."""

    def __init__(self, axis: Choices) -> None:
        self._size, self._ordered = axis.size, axis.ordered
        is_number = np.array([isinstance(v, int | float) and not isinstance(v, bool) for v in axis.values])
        columns = [(np.arange(axis.size) == index) * math.sqrt(0.5) for index in np.flatnonzero(~is_number)]
        if is_number.sum() > 1:
            numbers = np.array(list(compress(axis.values, is_number)), dtype=float)
            low, second = np.partition(numbers, 1)[:2]
            column = np.full(axis.size, 0.5)
            column[is_number] = _Scale(low, numbers.max(), second - low).share(numbers)
            columns.append(column - 0.5)
        self._inputs = np.column_stack(columns) if axis.size > 1 else np.zeros((1, 0))
        self.width = self._inputs.shape[1]

    def inputs(self, at: np.ndarray) -> np.ndarray:
        return self._inputs[at.astype(int)]

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(self._size, size=count)

    def step(self, at: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if not self._ordered:
            return self.draw(len(at), rng)
        strides = np.floor(self._size ** (rng.random(len(at)) ** 2)) * rng.choice([-1, 1], len(at))
        return np.clip(at + strides, 0, self._size - 1)


class _Ranged:
    width = 1

    def __init__(self, axis: Interval) -> None:
        self._axis = axis
        self._scale = _Scale(axis.low, axis.high, 1 if axis.whole else (axis.high - axis.low) / 10)

    def inputs(self, at: np.ndarray) -> np.ndarray:
        return self._scale.share(at)[:, None] - 0.5

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        evenly = rng.uniform(self._axis.low, self._axis.high, count)
        by_decades = self._axis.log | (rng.random(count) < 0.5)
        return self._clip(np.where(by_decades, self._scale.value(rng.random(count)), evenly))

    def step(self, at: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        strides = rng.normal(size=len(at)) * 10 ** rng.uniform(-2, 0, len(at))
        moved = self._scale.value(np.clip(self._scale.share(at) + strides, -0.01, 1.01))
        return self._clip(moved + self._axis.whole * np.sign(strides) / 2)

    def _clip(self, values: np.ndarray) -> np.ndarray:
        return np.clip(values.round() if self._axis.whole else values, self._axis.low, self._axis.high)


class _Scale:
    """Logarithmic, from 0 at `low` to 1 at `high`. A `low` that has no logarithm is moved to `least`."""

    def __init__(self, low: float, high: float, least: float) -> None:
        self._low = low
        self._unit = low if low > 0 else least
        self._span = math.log1p((high - low) / self._unit)

    def share(self, values: np.ndarray) -> np.ndarray:
        return np.log1p((values - self._low) / self._unit) / self._span

    def value(self, shares: np.ndarray) -> np.ndarray:
        return self._low + self._unit * np.expm1(shares * self._span)


class Knobs:
    def __init__(self, space: Space) -> None:
        self._axes = [_Listed(a) if isinstance(a, Choices) else _Ranged(a) for a in space.axes.values()]
        self._varied = [index for index, axis in enumerate(self._axes) if axis.width]
        self.count = len(self._varied)
        self.width = sum(axis.width for axis in self._axes)  # of the inputs

    def inputs(self, places: Sequence[Place]) -> np.ndarray:
        """Each knob spans about 1 around 0, in logarithms, since costs go much as powers of the knobs."""
        return np.hstack([axis.inputs(at) for axis, at in zip(self._axes, np.array(places).T, strict=True)])

    def draw(self, count: int, rng: np.random.Generator) -> list[Place]:
        return list(zip(*(axis.draw(count, rng).tolist() for axis in self._axes), strict=True))

    def vary(self, parents: Sequence[Place], count: int, rng: np.random.Generator) -> list[Place]:
        """Places that differ from a parent in a knob or a few. Some first take knobs from a second parent."""
        if not parents:
            return []
        places, others = np.array(parents, dtype=float)[rng.integers(len(parents), size=(2, count))]
        crossed = (rng.random((count, 1)) < 0.25) & (rng.random(places.shape) < 0.5)
        places[crossed] = others[crossed]
        moved = rng.random(places.shape) < 0.8 / self.count
        moved[np.arange(count), rng.choice(self._varied, count)] |= ~crossed.any(axis=1)
        for index in self._varied:
            rows = moved[:, index]
            places[rows, index] = self._axes[index].step(places[rows, index], rng)
        return list(map(tuple, places.tolist()))
