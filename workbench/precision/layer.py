"""One layer's product of real numbers, as the chip computes it."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from workbench.precision.analog import AnalogMatrix
from workbench.precision.calibration import LayerValues
from workbench.precision.circuit import EXACT_ADC_BITS, Circuit
from workbench.precision.digital import DigitalMatrix
from workbench.precision.quantisation import input_scale, quantised, quantised_weights, top_integer, weight_scales

# Each analog effect, and the fields of the circuit that cause it.
_ANALOG_EFFECTS = {
    "adc": ("adc_bits",),
    "programming_noise": ("programming_noise",),
    "read_noise": ("read_noise",),
    "drift": ("drift_spread",),
    "stuck_cells": ("stuck_low_rate", "stuck_high_rate"),
}
_IDEAL: dict[str, Any] = {name: 0.0 for names in _ANALOG_EFFECTS.values() for name in names} | {
    "adc_bits": EXACT_ADC_BITS
}
EFFECTS = ("weight_quantisation", "activation_quantisation", *_ANALOG_EFFECTS, "partial_sums")
_SAMPLE_COLUMNS = 32


def _representative_columns(scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some columns, and the share of the layer that each stands for.

    In a transformer one column of very large weights can carry nearly all the error, so such columns are sure to be in.
    """
    power = np.square(scales).sum((0, 1)) + 1e-300
    if len(power) <= _SAMPLE_COLUMNS:
        return np.arange(len(power)), np.full(len(power), 1 / len(power))
    odds = (power / power.sum() + 1 / len(power)) / 2
    drawn = np.searchsorted(np.cumsum(odds), (np.arange(_SAMPLE_COLUMNS) + 0.5) / _SAMPLE_COLUMNS)
    columns, counts = np.unique(drawn, return_counts=True)
    return columns, counts / (_SAMPLE_COLUMNS * len(power) * odds[columns])


class ChipLayer:
    """Weights have a scale for each column, and inputs and partial sums one for the layer."""

    def __init__(
        self,
        values: LayerValues,
        bands: Sequence[np.ndarray],
        circuit: Circuit,
        seed: Sequence[int],
        column_shares: np.ndarray | None = None,
    ) -> None:
        """`column_shares` is given when the weights are already a sample of a layer's columns."""
        self._values, self._bands, self._circuit, self._seed = values, bands, circuit, seed
        self._input_scale = input_scale(values.vectors, values.largest_input, circuit.activation_bits, values.signed)
        self._input_step = self._input_scale / top_integer(circuit.activation_bits, values.signed)
        top_weight, scales = top_integer(circuit.weight_bits, True), weight_scales(values.weights, circuit.weight_bits)
        integers = quantised_weights(values.weights, scales, circuit.weight_bits)
        self._integers = integers.astype(np.min_scalar_type(-top_weight))
        self._weight_steps = scales / top_weight
        if column_shares is None:
            self._columns, self._shares = _representative_columns(scales)
        else:
            self._columns, self._shares = np.arange(len(column_shares)), column_shares
        self._matrices = self._programmed(circuit)

    def multiply(self, x: np.ndarray, chip_number: int = 0) -> np.ndarray:
        """[group, vector, row] to [group, vector, column]."""
        for matrix in self._matrices:
            matrix.use_chip(chip_number)
        groups = zip(self._matrices, self._quantised(x), self._input_step * self._weight_steps, strict=True)
        return np.stack([
            self._partial_sum(product * step for product in matrix.band_products(inputs))
            for matrix, inputs, step in groups
        ]).astype(np.float32)  # fmt: skip

    def errors(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The error in some of the layer's outputs, on its sample of inputs: in all, and from each effect alone."""
        sample = dataclasses.replace(self._values, weights=self._values.weights[:, :, self._columns])
        real = ChipLayer(sample, self._bands, self._circuit, self._seed, self._shares)
        ideal = ChipLayer(sample, self._bands, dataclasses.replace(self._circuit, **_IDEAL), self._seed, self._shares)
        # Scaled so that a plain mean square stands for the whole layer's.
        scale = np.sqrt(self._shares * len(self._shares))
        together = real.multiply(sample.vectors) - sample.vectors @ sample.weights
        return together * scale, {effect: error * scale for effect, error in ideal._errors(self._circuit).items()}

    def _errors(self, circuit: Circuit) -> dict[str, np.ndarray]:
        x, weights = self._values.vectors.astype(float), self._values.weights.astype(float)
        inputs = self._quantised(x)
        errors = {
            "weight_quantisation": x @ (self._integers * self._weight_steps - weights),
            "activation_quantisation": (inputs * self._input_step - x) @ weights,
            "partial_sums": self._partial_sum(x[..., band] @ weights[:, band] for band in self._bands) - x @ weights,
        }
        exact = inputs.astype(float) @ self._integers.astype(float)
        for effect, names in _ANALOG_EFFECTS.items():
            causes = {name: getattr(circuit, name) for name in names}
            if any(causes.values()):
                groups = zip(self._programmed(dataclasses.replace(self._circuit, **causes)), inputs, strict=True)
                products = np.stack([sum(matrix.band_products(vectors)) for matrix, vectors in groups])
                errors[effect] = (products - exact) * self._input_step * self._weight_steps
        return errors

    def _programmed(self, circuit: Circuit) -> Sequence[AnalogMatrix | DigitalMatrix]:
        if circuit.digital:
            groups = enumerate(self._integers)
            return [DigitalMatrix(weights, self._bands, circuit, [*self._seed, group]) for group, weights in groups]
        programmed = []
        for group, sample in enumerate(self._quantised(self._values.vectors)):
            matrix = AnalogMatrix(
                self._integers[group], self._bands, circuit, self._values.signed, [*self._seed, group]
            )
            matrix.calibrate(sample, self._columns, self._shares * self._weight_steps[group, 0, self._columns] ** 2)
            programmed.append(matrix)
        return programmed

    def _quantised(self, x: np.ndarray) -> np.ndarray:
        return quantised(np.nan_to_num(x), self._input_scale, self._circuit.activation_bits, self._values.signed)

    def _partial_sum(self, products: Iterable[np.ndarray]) -> np.ndarray:
        """Each band's result is rounded, and only the total saturates: two's complement undoes overflows on the way."""
        largest = self._values.largest_output
        step = largest / top_integer(self._circuit.partial_sum_bits, True) or 1.0
        return np.clip(step * np.asarray(sum(np.rint(product / step) for product in products)), -largest, largest)
