"""A model's values boiled down to the few moments from which `snr_db` can be estimated for any chip.

A digit of an input or a slice of a weight is a weighted sum of bits, so the moments of the bits give those of both,
at every width. Only the narrowest operands, which have scales of their own, need moments of their own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.precision.calibration import LayerValues
from workbench.precision.circuit import MOST_BITS, Circuit
from workbench.precision.quantisation import (
    FITTED_BITS,
    input_scale,
    quantised,
    quantised_weights,
    top_integer,
    weight_scales,
)

PLANES = 24  # bits of a value that are kept, highest first
_RUN_ROWS = 128
_WIDTHS = range(1, MOST_BITS + 1)


@dataclass(frozen=True, eq=False)
class Statistics:
    """Each field has one entry for each layer. Inputs and weights are over their scales."""

    signed: np.ndarray
    rows: np.ndarray
    output_scale: np.ndarray  # the mean square of a full-scale input times a full-scale weight
    largest_output: np.ndarray
    varying_gain: np.ndarray
    steady_gain: np.ndarray
    input_mean: np.ndarray
    input_power: np.ndarray
    steady_share: np.ndarray  # of the input's power that lies in each row's mean
    weight_power: np.ndarray
    input_rounding: np.ndarray  # [layer, width]: mean square error
    weight_rounding: np.ndarray
    input_bits: np.ndarray  # [layer, plane]: means
    input_bit_pairs: np.ndarray  # [layer, plane, plane]: mean products within a value
    input_row_pairs: np.ndarray  # the same, between two rows of a vector
    weight_bits: np.ndarray
    weight_bit_pairs: np.ndarray


def width_classes(circuit: Circuit) -> tuple[int, int]:
    """Circuits that agree in these have the same statistics."""
    return min(circuit.weight_bits, FITTED_BITS + 1), min(circuit.activation_bits, FITTED_BITS + 1)


def summarise(layers: Sequence[LayerValues], circuit: Circuit, seed: int) -> Statistics:
    random = np.random.default_rng(seed)
    entries = [_entry(layer, circuit, random) for layer in layers]
    return Statistics(**{name: np.array([entry[name] for entry in entries]) for name in entries[0]})


def _planes(fractions: np.ndarray) -> np.ndarray:
    """The leading bits of numbers from -1 to 1, each with its number's sign, on a new last axis."""
    integers = np.minimum(np.abs(fractions) * 2.0**PLANES, 2**PLANES - 1).astype(np.int32)
    bits = (integers[..., None] >> np.arange(PLANES - 1, -1, -1, dtype=np.int32)) & 1
    return bits * np.sign(fractions)[..., None]


def _pairs(bits: np.ndarray) -> np.ndarray:
    flat = bits.reshape(-1, PLANES).astype(float)
    return flat.T @ flat / len(flat)


def _rounding(values: np.ndarray, signed: bool, integers: Callable[[int], np.ndarray]) -> list[float]:
    return [np.nan] + [np.square(integers(width) / top_integer(width, signed) - values).mean() for width in _WIDTHS]


def _entry(layer: LayerValues, circuit: Circuit, random: np.random.Generator) -> dict[str, object]:
    groups, rows, columns = layer.weights.shape
    scale = input_scale(layer.vectors, layer.largest_input, circuit.activation_bits, layer.signed)
    x = layer.vectors.astype(float) / (scale or 1)
    run = min(rows, _RUN_ROWS)
    group, vector, start = random.integers((groups, x.shape[1], rows - run + 1), size=(256, 3)).T[:, :, None]
    runs = x[group, vector, start + np.arange(run)]
    if (bits := circuit.activation_bits) <= FITTED_BITS:
        input_bits = _planes(quantised(runs, 1, bits, layer.signed) / 2**bits)
    else:
        input_bits = _planes(runs / 2 if layer.signed else runs)
    input_pairs = _pairs(input_bits)

    # Columns are drawn in proportion to the power of their errors.
    scales = weight_scales(layer.weights, circuit.weight_bits).ravel()
    odds = np.square(scales) + 1e-300
    drawn = random.choice(len(scales), 4096, p=odds / odds.sum())
    weights = layer.weights[drawn // columns, random.integers(rows, size=len(drawn)), drawn % columns]
    weights = weights / np.where(scales[drawn], scales[drawn], 1)
    if (bits := circuit.weight_bits) <= FITTED_BITS:
        weight_bits = _planes(circuit.stored(quantised_weights(weights, 1, bits)) / 2**bits)
    else:
        weight_bits = _planes((weights + 1) / 2)

    power, few = np.square(x).mean(), runs[:, ::7]
    return {
        "signed": layer.signed,
        "rows": rows,
        "output_scale": scale**2 * np.square(scales).mean(),
        "largest_output": layer.largest_output,
        "varying_gain": layer.varying_gain,
        "steady_gain": layer.steady_gain,
        "input_mean": x.mean(),
        "input_power": power,
        "steady_share": np.square(x.mean(1)).mean() / (power or 1),
        "weight_power": np.square(weights).mean(),
        "input_rounding": _rounding(few, layer.signed, lambda width: quantised(few, 1, width, layer.signed)),
        "weight_rounding": _rounding(weights, True, lambda width: quantised_weights(weights, 1, width)),
        "input_bits": input_bits.mean((0, 1), dtype=float),
        "input_bit_pairs": input_pairs,
        "input_row_pairs": (_pairs(input_bits.sum(1)) - run * input_pairs) / max(run * (run - 1), 1),
        "weight_bits": weight_bits.mean(0, dtype=float),
        "weight_bit_pairs": _pairs(weight_bits),
    }
