"""An integer matrix on crossbars: bit slices in cells, input digits on rows, and a conversion of every column sum.

Weights are stored with an offset that makes them positive, and the offset is taken away digitally. A negative input
drives its row with the opposite polarity. Conductances are counted in cell levels and inputs in DAC steps, so an
exact column sum is a whole number.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from workbench.precision.circuit import Circuit

_CHUNK_SUMS = 2**17  # column sums worked on at once, so that they stay in the cache
_KEPT_CELLS = 2**22  # a larger matrix is programmed again, from the same seed, each time that it is used
# The ADC steps that calibration tries, as shares of the one that just covers every sum.
STEP_SHARES = 2.0 ** (-np.arange(8) / 2)


@functools.cache
def _normal_pool() -> np.ndarray:
    return np.random.default_rng(0).standard_normal(2**22, dtype=np.float32)


def _normals(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """A random stretch of a fixed pool: drawing afresh for each conversion would take most of the run."""
    pool, count = _normal_pool(), int(np.prod(shape))
    if count > len(pool) // 2:
        return random.standard_normal(shape, dtype=np.float32)
    start = random.integers(len(pool) - count)
    return pool[start : start + count].reshape(shape)


class AnalogMatrix:
    """`weights` is [rows, columns] of signed integers, and each band lists the rows that share a crossbar."""

    def __init__(
        self, weights: np.ndarray, bands: Sequence[np.ndarray], circuit: Circuit, signed: bool, seed: Sequence[int]
    ) -> None:
        self._weights, self._circuit, self._signed, self._seed = weights, circuit, signed, tuple(seed)
        # A crossbar with fewer DACs than rows converts each run of driven rows by itself.
        self._bands = [np.split(band, range(circuit.driven_rows, len(band), circuit.driven_rows)) for band in bands]
        self._top_levels = np.array([2.0**width - 1 for _, width in circuit.slices])
        self._slice_values = circuit.level_value * np.array([2.0**low for low, _ in circuit.slices])
        self._pass_values = np.array([2.0**low for low, _ in circuit.passes])
        rows = max(len(runs[0]) for runs in self._bands)
        self._highest = rows * circuit.top_digit * self._top_levels
        self._lowest = -self._highest * signed
        self._float: Any = np.float32 if (self._highest - self._lowest).max() < 2**24 else np.float64
        self._kept: dict[tuple[int, int], np.ndarray] = {}
        self._chip = 0
        self._reads = np.random.default_rng([*self._seed, 0])
        self._steps, self._lowest_codes = self._covering(self._lowest, self._highest)

    def calibrate(self, inputs: np.ndarray, columns: np.ndarray, importance: np.ndarray) -> None:
        """Give each slice the ADC range, of a few tried, with the least weighted error on these inputs and columns."""
        if not self._circuit.calibrated or (self._highest - self._lowest).max() <= self._circuit.top_code:
            return
        runs = [run for runs in self._bands for run in runs]
        # As [run, pass, vector, slice, column]. Some runs stand for all, since they share one range.
        sums = np.stack([
            np.tensordot(self._digits(inputs[:, run]), self._levels(self._weights[np.ix_(run, columns)]), 1)
            for run in runs[:: -(-len(runs) // 16)]
        ])  # fmt: skip
        lowest, highest = np.minimum(sums.min((0, 1, 2, 4)), self._lowest / 64), sums.max((0, 1, 2, 4))
        covering_steps, lowest_codes = self._covering(lowest, np.maximum(highest, self._highest / 64))
        for index in np.flatnonzero(self._highest - self._lowest > self._circuit.top_code):
            exact, low = np.ascontiguousarray(sums[:, :, :, index]), float(lowest_codes[index])
            steps = np.unique(np.maximum(covering_steps[index] * STEP_SHARES, 1)).tolist()
            errors = (np.rint(exact / step).clip(low, low + self._circuit.top_code) * step - exact for step in steps)
            losses = [(np.tensordot(self._pass_values, error.sum(0), 1) ** 2 @ importance).sum() for error in errors]
            self._steps[index], self._lowest_codes[index] = steps[np.argmin(losses)], low

    def use_chip(self, number: int) -> None:
        """Move to another chip of the same design, whose cells have errors of their own."""
        if number != self._chip:
            self._chip, self._kept = number, {}

    def band_products(self, inputs: np.ndarray) -> Iterator[np.ndarray]:
        """What each band adds to the product of integer `inputs`, which are [vectors, rows]."""
        for band, runs in enumerate(self._bands):
            product = np.zeros((len(inputs), self._weights.shape[1]))
            for index, run in enumerate(runs):
                self._accumulate(product, inputs[:, run], self._cells(band, index))
            yield product

    def _covering(self, lowest: np.ndarray, highest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The step and lowest code that span a range with a code at zero. A step below 1 would resolve only noise."""
        top_code, span = self._circuit.top_code, (highest - lowest).astype(float)
        return np.maximum(span / top_code, 1), np.rint(top_code * lowest / span)

    def _digits(self, inputs: np.ndarray) -> np.ndarray:
        """[pass, vector, row]."""
        lows = np.array([low for low, _ in self._circuit.passes], np.uint32)[:, None, None]
        digits = ((np.abs(inputs).astype(np.uint32) >> lows) & self._circuit.top_digit).astype(self._float)
        return digits * np.sign(inputs).astype(self._float) if self._signed else digits

    def _levels(self, weights: np.ndarray) -> np.ndarray:
        """[row, slice, column]."""
        stored = self._circuit.stored(weights)
        return np.stack([(stored >> low) & (2**width - 1) for low, width in self._circuit.slices], 1).astype(
            self._float
        )

    def _cells(self, band: int, index: int) -> np.ndarray:
        """The conductances of one run of rows. Each effect has its own stream, so that it is the same when alone."""
        if (cells := self._kept.get((band, index))) is not None:
            return cells
        circuit, cells = self._circuit, self._levels(self._weights[self._bands[band][index]])
        top_levels = self._top_levels.astype(self._float)[:, None]

        def random(effect: int) -> np.random.Generator:
            return np.random.default_rng([*self._seed, effect, self._chip, band, index])

        if circuit.programming_noise:
            cells += circuit.programming_noise * top_levels * random(1).standard_normal(cells.shape, np.float32)
        if spread := circuit.drift_spread:
            cells *= np.exp(spread * random(2).standard_normal(cells.shape, np.float32) - spread**2 / 2)
        if circuit.stuck_low_rate or circuit.stuck_high_rate:
            draw = random(3).random(cells.shape, np.float32)
            cells[draw < circuit.stuck_low_rate] = 0
            cells = np.where(draw >= 1 - circuit.stuck_high_rate, top_levels, cells)
        if self._weights.size * len(top_levels) <= _KEPT_CELLS:
            self._kept[band, index] = cells
        return cells

    def _accumulate(self, product: np.ndarray, inputs: np.ndarray, cells: np.ndarray) -> None:
        rows, slice_count, columns = cells.shape
        in_steps = (cells / self._steps.astype(self._float)[:, None]).reshape(rows, -1)
        # A column's read noise is taken from its cells' mean square, not from those of the driven rows alone.
        column_noise = self._circuit.read_noise * np.sqrt(np.square(in_steps).mean(0))
        lowest = np.repeat(self._lowest_codes, columns).astype(self._float)
        highest = lowest + self._float(self._circuit.top_code)
        code_values = self._slice_values * self._steps
        chunk = max(4, _CHUNK_SUMS // (len(self._pass_values) * slice_count * columns))
        for start in range(0, len(inputs), chunk):
            vectors = inputs[start : start + chunk]
            digits = self._digits(vectors).reshape(-1, rows)
            sums = digits @ in_steps
            if self._circuit.read_noise:
                noise = _normals(self._reads, sums.shape) * column_noise
                noise *= np.sqrt(np.square(digits).sum(1, keepdims=True))
                sums += noise
            np.rint(sums, out=sums)
            np.minimum(np.maximum(sums, lowest, out=sums), highest, out=sums)
            by_slice = self._pass_values @ sums.reshape(len(self._pass_values), -1)
            product[start : start + chunk] += code_values @ by_slice.reshape(len(vectors), slice_count, columns)
        product -= self._circuit.offset * inputs.sum(1, keepdims=True, dtype=float)
