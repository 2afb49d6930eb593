"""Choosing the next point: never one that was tried, nor one that `where` rules out.

The choice depends only on the seed, the trial's number and what was told and taken before, so a resumed sweep goes on
exactly as an unbroken one would have.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.core.errors import InputError
from workbench.search.space import Place, Point, Space

# Limit: Points that are tested against `where` to find one more. Refused: Narrow the space, or loosen the condition.
MAX_SCANNED = 2_000_000

_NEIGHBOUR_TRIES = 40
_RANDOM_TRIES = 20


class Foresight(NamedTuple):
    """What is known of a design before it is compiled."""

    scores: list[float | None]  # for each objective, as `Goals.scores` gives it, or None if it takes a trial
    violation: float  # above 0 if the design is past a limit, or its fields contradict each other


class Sampler:
    """Proposes at random or in order. Its subclasses learn."""

    learns = False

    def __init__(self, space: Space, seed: int, where: Callable[[Point], Any] | None, in_order: bool = False) -> None:
        self.space = space
        self.seed = seed
        self._where = where
        self._in_order = in_order
        self._taken: set[Place] = set()
        self._scan = self._all_places()

    def take(self, point: Point) -> None:
        """Note that a stored trial has this point."""
        self._taken.add(self.space.place(point))

    def ask(self, number: int) -> Point | None:
        """A new point for this trial, or None if the space has no more."""
        place = self._propose(number)
        if place is None:
            return None
        self._taken.add(place)
        return self.space.point(place)

    def replay(self, number: int, point: Point) -> None:
        """In place of `ask`, for a stored trial."""

    def tell(self, number: int, scores: Sequence[float] | None, violation: float) -> None:
        """Learn from a finished trial."""

    def _propose(self, number: int) -> Place | None:
        return self._anywhere(self._rng(number))

    def _rng(self, number: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, number])

    def _is_open(self, place: Place) -> bool:
        return place not in self._taken and (self._where is None or bool(self._where(self.space.point(place))))

    def _near(self, place: Place, rng: np.random.Generator) -> Place | None:
        for _ in range(_NEIGHBOUR_TRIES):
            if self._is_open(place):
                return place
            place = self.space.step(place, rng)
        return self._anywhere(rng)

    def _anywhere(self, rng: np.random.Generator) -> Place | None:
        size = self.space.size
        scannable = size is not None and size <= MAX_SCANNED
        if not self._in_order:
            for _ in range(_RANDOM_TRIES if scannable else MAX_SCANNED // 10):
                if self._is_open(place := self.space.draw(rng)):
                    return place
        if scannable or self._in_order:
            for tested, place in enumerate(self._scan):
                if self._is_open(place):
                    return place
                if tested > MAX_SCANNED:
                    break
            else:
                return None
        raise InputError(
            "`where` rules out nearly all of this space, which is too large to go through. "
            f"Narrow it to at most {MAX_SCANNED:,} points, or loosen the condition."
        )

    def _all_places(self) -> Iterator[Place]:
        # One pass serves the whole sweep: a place that is taken or ruled out never opens again.
        size = self.space.size or 0
        order = range(size) if self._in_order else np.random.default_rng(self.seed).permutation(size)
        for index in order:
            yield self.space.nth(int(index))
