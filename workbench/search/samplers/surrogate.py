"""What designs are worth trying, by models of the trials so far: the expected gain, times the chance that it counts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from workbench.search.goals import BROKEN, TOO_SMALL
from workbench.search.samplers.gains import Unbeaten
from workbench.search.samplers.history import Told, finite
from workbench.search.samplers.knobs import Knobs
from workbench.search.samplers.regression import Boundary, Process, spread_of
from workbench.search.space import Place

_KEPT_BOXES, _SUMMED_BOXES = 2000, 400


class Outlook(NamedTuple):
    doubt: float  # multiplies the models' uncertainty
    reach: float  # of the reference point past the front, in extents of the front


class Forecast(NamedTuple):
    """For each of some designs. There is no region to gain until there is a front."""

    log_chances: np.ndarray
    means: np.ndarray
    deviations: np.ndarray
    region: tuple[Unbeaten, np.ndarray] | None = None  # and its reference point

    def log_worth(self) -> np.ndarray:
        if self.region is None:
            return self.log_chances
        unbeaten, reference = self.region
        return self.log_chances + np.log(unbeaten.gains(self.means, self.deviations, reference).clip(1e-300))

    def knowing(self, rows: list[int], scores: Sequence[Sequence[float | None]]) -> "Forecast":
        """For some of the designs, of which those scores that are not None are certain."""
        known = finite(np.array(scores, dtype=float))
        unknown = np.isnan(known)
        means = np.where(unknown, self.means[rows], known)
        return Forecast(self.log_chances[rows], means, self.deviations[rows] * unknown, self.region)


class Surrogate:
    def __init__(self, knobs: Knobs, front: np.ndarray) -> None:
        objectives = front.shape[1]
        self._knobs = knobs
        self._models = [Process(knobs.width) for _ in range(objectives)]
        self._fits = Boundary(knobs.width)
        self._keeps_limits = Boundary(knobs.width + objectives)
        self._unbeaten = Unbeaten.everything(objectives)
        self.newcomers = list(front[front[:, 0].argsort(kind="stable")])  # to the front; this order makes few boxes

    def forecast(
        self, trials: list[Told], front: np.ndarray, places: list[Place], running: list[Place], outlook: Outlook
    ) -> Forecast:
        """The `running` trials are taken to end as predicted."""
        count, inputs = len(places), self._knobs.inputs([*places, *running])
        means, deviations = np.zeros((2, len(inputs), len(self._models)))
        if not trials:
            return Forecast(np.zeros(count), means[:count], deviations[:count])
        known = self._knobs.inputs([trial.place for trial in trials])
        fitted = np.array([trial.scores is not None for trial in trials])
        violations = np.array([trial.violation for trial in trials])
        log_chances = self._fits.log_chances(known, fitted, misses(violations), inputs)
        if fitted.sum() < 2:
            return Forecast(log_chances[:count], means[:count], deviations[:count])

        known, violations = known[fitted], violations[fitted]
        scores = np.array([trial.scores for trial in trials if trial.scores is not None])
        for axis, model in enumerate(self._models):
            model.fit(known, scores[:, axis])
            means[:, axis], deviations[:, axis] = model.predict(inputs)
        # A limit is often on an objective, or on a ratio of two such as power, and is then a plane among the scores.
        centre, spread = scores.mean(axis=0), spread_of(scores)
        known, inputs = (np.hstack([x, (y - centre) / spread / 2]) for x, y in ((known, scores), (inputs, means)))
        log_chances += self._keeps_limits.log_chances(known, violations == 0, violations, inputs)
        likely = means[count:][log_chances[count:] > np.log(0.5)]
        region = self._region(front, outlook.reach, spread, likely) if len(front) else None
        return Forecast(log_chances[:count] / outlook.doubt, means[:count], deviations[:count] * outlook.doubt, region)

    def _region(
        self, front: np.ndarray, reach: float, spread: np.ndarray, expected: np.ndarray
    ) -> tuple[Unbeaten, np.ndarray]:
        margin = reach * np.maximum(np.ptp(front, axis=0), spread / 2)
        best, reference = front.min(axis=0) - margin, front.max(axis=0) + margin
        for scores in self.newcomers:
            self._unbeaten = self._unbeaten.without(scores).largest(best, reference, _KEPT_BOXES)
        self.newcomers.clear()
        unbeaten = self._unbeaten.largest(best, reference, _SUMMED_BOXES)
        for scores in expected:
            unbeaten = unbeaten.without(scores).largest(best, reference, _SUMMED_BOXES)
        return unbeaten, reference


def misses(violations: np.ndarray) -> np.ndarray:
    """How far designs missed, without the rank of their kind of failure. It is 0 for one that is broken."""
    return np.where(violations < BROKEN, violations % TOO_SMALL, 0.0)
