"""The hypervolume that a design is expected to add to a front."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

# A logistic curve stands in for the normal one. It integrates in closed form, and its longer tails forgive a model.
LOGISTIC_SCALE = 3**0.5 / np.pi  # in standard deviations


class Unbeaten(NamedTuple):
    """The scores that no design found so far beats, as disjoint boxes. Lower is better."""

    lows: np.ndarray
    highs: np.ndarray

    @classmethod
    def everything(cls, objectives: int) -> Unbeaten:
        return cls(np.full((1, objectives), -np.inf), np.full((1, objectives), np.inf))

    def without(self, scores: np.ndarray) -> Unbeaten:
        """Less all that a design with these scores beats."""
        is_cut = (self.highs > scores).all(axis=1)
        if not is_cut.any():
            return self
        # Piece k of a box is better than the design in objective k, and in none before it.
        count = len(scores)
        lows, highs = self.lows[is_cut, None], self.highs[is_cut, None]
        lows = np.where(np.tri(count, k=-1, dtype=bool), np.maximum(lows, scores), lows).reshape(-1, count)
        highs = np.where(np.eye(count, dtype=bool), scores, highs).reshape(-1, count)
        real = (lows < highs).all(axis=1)
        return Unbeaten(np.vstack([self.lows[~is_cut], lows[real]]), np.vstack([self.highs[~is_cut], highs[real]]))

    def largest(self, best: np.ndarray, worst: np.ndarray, count: int) -> Unbeaten:
        """At most `count` boxes, by their volume between two corners. Many objectives would need millions."""
        if len(self.lows) <= count:
            return self
        volumes = (self.highs.clip(best, worst) - self.lows.clip(best, worst)).prod(axis=1)
        kept = np.argsort(-volumes, kind="stable")[:count]
        return Unbeaten(self.lows[kept], self.highs[kept])

    def gains(self, means: np.ndarray, deviations: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """For each row, the volume below the reference that it is expected to beat."""
        volumes = np.ones((len(self.lows), len(means)))
        for axis, end in enumerate(reference):
            edges, where = np.unique(np.minimum([self.lows[:, axis], self.highs[:, axis]], end), return_inverse=True)
            scale = LOGISTIC_SCALE * deviations[:, axis] + 1e-40
            gap = edges[:, None] - means[:, axis]
            below = np.maximum(gap, 0) + scale * np.log1p(np.exp(-np.minimum(np.abs(gap) / scale, 100)))
            starts, ends = where.reshape(2, -1)
            volumes *= below[ends] - below[starts]
        return volumes.sum(axis=0)
