"""Gaussian process regression: a plane through the data, and a smooth departure from it (Matérn 5/2)."""

import math

import numpy as np

from workbench.search.samplers.gains import LOGISTIC_SCALE

_PLANE_VARIANCE = 4.0  # of each slope, for inputs that span 1 and values whose variance is 1
_USUAL_LOG_NOISE, _LEAST_NOISE = -6.0, 1e-6
_FIRST_STEPS, _STRIDE = 20, 0.15
_MARGIN = 0.1  # by which a design is taken to pass or fail a test, at least, if nothing says by how much


def spread_of(values: np.ndarray) -> np.ndarray:
    """The standard deviation of each column, but never 0, whatever its unit."""
    return values.std(axis=0) + 1e-9 * np.abs(values).max(axis=0) + 1e-30


class Process:
    """Its settings are the logarithms of how fast each input acts, of the departure's variance and of the noise's."""

    def __init__(self, width: int) -> None:
        self._usual = np.array([*[0.0] * (width + 1), _USUAL_LOG_NOISE])
        self._pull = np.array([*[0.5] * (width + 1), 0.1])  # towards the usual: the precision of a normal prior
        self._settings = self._next = self._usual
        self._squares = np.zeros(width + 2)
        self._steps = 0

    def fit(self, inputs: np.ndarray, values: np.ndarray) -> None:
        """Take the data, and move the settings towards those that make it likeliest. Each fit goes on from the last."""
        self._inputs = inputs
        self._centre, self._spread = values.mean(), spread_of(values)
        for _ in range(1 if self._steps else _FIRST_STEPS):
            self._settings = self._next
            covariance, departure, slope = self._covariance(inputs, inputs)
            self._inverse = np.linalg.inv(covariance + self._noise * np.eye(len(inputs)))
            self._weights = self._inverse @ ((values - self._centre) / self._spread)
            misfit = np.outer(self._weights, self._weights) - self._inverse
            pulls, scaled = misfit * slope, self._scaled(inputs)
            by_rates = (scaled * (pulls @ scaled)).sum(axis=0) - pulls.sum(axis=1) @ scaled**2
            self._climb(np.array([*by_rates / 3, np.vdot(misfit, departure) / 2, self._noise * misfit.trace() / 2]))

    def predict(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation at each row."""
        across = self._covariance(inputs, self._inputs)[0]
        prior = math.exp(self._settings[-2]) + self._noise + 1 + _PLANE_VARIANCE * (inputs**2).sum(axis=1)
        variance = prior - np.einsum("ij,ij->i", across @ self._inverse, across)
        return self._centre + self._spread * (across @ self._weights), self._spread * np.sqrt(variance.clip(1e-8))

    def completed(self, inputs: np.ndarray, bounds: np.ndarray, exact: np.ndarray) -> np.ndarray:
        """Likely values, where those that are not `exact` are only known to be further from 0 than their bounds."""
        covariance = self._covariance(inputs, inputs)[0] + (self._noise + 1e-4) * np.eye(len(inputs))
        held = np.ones(len(inputs), dtype=bool)
        for _ in range(4):  # a value is held at its bound only while the others pull it across
            weights = np.zeros(len(inputs))
            weights[held] = np.linalg.solve(covariance[np.ix_(held, held)], bounds[held])
            values = covariance @ weights
            crosses = exact | (values / bounds < 1)
            held = exact | np.where(held, weights * bounds > 0, crosses)
        return np.where(crosses, bounds, values)

    @property
    def _noise(self) -> float:
        return math.exp(self._settings[-1]) + _LEAST_NOISE

    def _scaled(self, inputs: np.ndarray) -> np.ndarray:
        return inputs * (math.sqrt(5) * np.exp(self._settings[:-2]))

    def _covariance(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """All of it, the departure's part, and six times how fast that falls with the squared distance."""
        left, right = self._scaled(rows), self._scaled(columns)
        squared = left @ (-2 * right.T) + (left**2).sum(axis=1)[:, None] + (right**2).sum(axis=1)
        distance = np.sqrt(np.abs(squared))
        decay = np.exp(self._settings[-2] - distance)
        slope = (1 + distance) * decay
        departure = slope + squared * decay / 3
        return departure + (_PLANE_VARIANCE * rows) @ columns.T + 1, departure, slope

    def _climb(self, gradient: np.ndarray) -> None:
        gradient = gradient - self._pull * (self._settings - self._usual)
        self._steps += 1
        self._squares += (gradient**2 - self._squares) / min(self._steps, 8)
        self._next = self._settings + _STRIDE * gradient / np.sqrt(self._squares + 1)


class Boundary:
    """Where designs pass a test, learnt from which did, and from how far the others missed."""

    def __init__(self, width: int) -> None:
        self._process = Process(width)

    def log_chances(self, known: np.ndarray, passed: np.ndarray, misses: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Of passing, for each row of `inputs`. A known design's miss is 0 if it passed, or is not measured."""
        if passed.all():
            return np.zeros(len(inputs))
        exact = ~passed & (misses > 0)
        bounds = np.where(exact, misses, np.where(passed, -_MARGIN, _MARGIN))
        self._process.fit(known, self._process.completed(known, bounds, exact))
        mean, deviation = self._process.predict(inputs)
        return -np.logaddexp(0, mean / (LOGISTIC_SCALE * deviation))
