"""The finished trials of a search, and the bounded part of them that each proposal learns from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from workbench.search.space import Place

MEMORY = 192  # trials that a model is fitted to
KEPT_FRONT = 512  # past this, half stay
_NEAREST = 8


class Told(NamedTuple):
    place: Place
    scores: np.ndarray | None
    violation: float


class History:
    def __init__(self, objectives: int) -> None:
        self.trials: list[Told] = []
        self.front = np.zeros((0, objectives))  # its scores
        self._on_front = np.zeros(0, dtype=int)
        self._nearest: list[int] = []  # to being on it, of those that may not be

    def add(self, place: Place, scores: Sequence[float] | None, violation: float) -> bool:
        """Whether the trial joins the front."""
        index, own = len(self.trials), finite(scores) if scores else None
        self.trials.append(Told(place, own, violation))
        if own is None or violation > 0:
            self._nearest = sorted([index, *self._nearest], key=lambda n: self.trials[n].violation)[:_NEAREST]
            return False
        if (self.front <= own).all(axis=1).any():
            return False
        kept = ~(own <= self.front).all(axis=1)
        self.front, self._on_front = np.vstack([self.front[kept], own]), np.append(self._on_front[kept], index)
        if len(self.front) > KEPT_FRONT:
            kept = _spread_out(self.front, KEPT_FRONT // 2)
            self.front, self._on_front = self.front[kept], self._on_front[kept]
        return True

    def best(self) -> list[Place]:
        return [self.trials[index].place for index in self._on_front.tolist() or self._nearest]

    def sample(self, rng: np.random.Generator) -> list[Told]:
        """All trials while they are few. Later the latest, some of the best, and some of all."""
        count = len(self.trials)
        if count <= MEMORY:
            return self.trials
        latest, best = range(count - MEMORY // 4, count), rng.permutation(self._on_front)[: MEMORY // 3]
        indices = dict.fromkeys([*latest, *self._nearest, *best, *rng.choice(count, MEMORY, replace=False)])
        return [self.trials[index] for index in list(indices)[:MEMORY]]


def finite(scores: Sequence[float] | np.ndarray) -> np.ndarray:
    """An exact design has an infinite `snr_db`, which no model can fit."""
    return np.nan_to_num(scores, nan=np.nan, posinf=300, neginf=-300)


def _spread_out(front: np.ndarray, count: int) -> np.ndarray:
    """The best row of each column, and then always the one that is furthest from those chosen."""
    scaled = front / (np.ptp(front, axis=0) + 1e-30)
    ends, distances, chosen = front.argmin(axis=0), np.full(len(front), np.inf), np.zeros(len(front), dtype=bool)
    for turn in range(count):
        row = ends[turn] if turn < len(ends) else distances.argmax()
        chosen[row] = True
        distances = np.minimum(distances, ((scaled - scaled[row]) ** 2).sum(axis=1))
    return chosen
