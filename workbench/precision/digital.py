"""An integer matrix behind multipliers and adder trees, whose products are exact unless a stored bit is stuck."""

from collections.abc import Iterator, Sequence

import numpy as np

from workbench.precision.circuit import Circuit


class DigitalMatrix:
    """`weights` is [rows, columns] of signed integers, and each band lists the rows that share a crossbar."""

    def __init__(self, weights: np.ndarray, bands: Sequence[np.ndarray], circuit: Circuit, seed: Sequence[int]) -> None:
        self._weights, self._bands, self._circuit, self._seed = weights, bands, circuit, tuple(seed)
        self._chip = 0
        self._held = self._as_held()

    def use_chip(self, number: int) -> None:
        """Move to another chip of the same design, on which other bits are stuck."""
        if number != self._chip:
            self._chip = number
            self._held = self._as_held()

    def band_products(self, inputs: np.ndarray) -> Iterator[np.ndarray]:
        """What each band adds to the product of integer `inputs`, which are [vectors, rows]."""
        for band in self._bands:
            yield inputs[:, band].astype(float) @ self._held[band].astype(float)

    def _as_held(self) -> np.ndarray:
        circuit = self._circuit
        if not (circuit.stuck_low_rate or circuit.stuck_high_rate):
            return self._weights
        random, stored = np.random.default_rng([*self._seed, self._chip]), circuit.stored(self._weights)
        for bit in range(circuit.weight_bits):
            draw = random.random(stored.shape, np.float32)
            stored[draw < circuit.stuck_low_rate] &= ~(1 << bit)
            stored[draw >= 1 - circuit.stuck_high_rate] |= 1 << bit
        return (stored * circuit.level_value - circuit.offset).astype(self._weights.dtype)
