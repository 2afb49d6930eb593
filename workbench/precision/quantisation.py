"""Real weights and inputs as integers. A tensor's scale is the magnitude that its top integer stands for."""

import numpy as np

# Scaled to its largest value, an operand this narrow would round nearly all the others to zero.
FITTED_BITS = 2
_SCALE_SHARES = 2.0 ** (-np.arange(12) / 2)


def top_integer(bits: int, signed: bool) -> int:
    return max(2 ** (bits - signed) - 1, 1)


def quantised(values: np.ndarray, scale: np.ndarray | float, bits: int, signed: bool) -> np.ndarray:
    """The nearest integers. One signed bit is a sign, and an exact zero, as in padding, drives no row."""
    if signed and bits == 1:
        return np.sign(values).astype(np.int64)
    top = top_integer(bits, signed)
    factor = top / np.where(scale, scale, np.inf)
    return np.rint(values.astype(float) * factor).clip(-top if signed else 0, top).astype(np.int64)


def quantised_weights(weights: np.ndarray, scales: np.ndarray | float, bits: int) -> np.ndarray:
    """A cell of one bit has no level for zero."""
    return np.where(weights < 0, -1, 1) if bits == 1 else quantised(weights, scales, bits, True)


def largest_weights(weights: np.ndarray) -> np.ndarray:
    """Each column's largest magnitude."""
    return np.abs(weights).max(-2, keepdims=True).astype(float)


def weight_scales(weights: np.ndarray, bits: int) -> np.ndarray:
    """One for each column."""
    if bits == 1:
        return np.abs(weights).mean(-2, keepdims=True, dtype=float)
    return _scales(weights, largest_weights(weights), bits, True)


def input_scale(sample: np.ndarray, largest: float, bits: int, signed: bool) -> float:
    """One for the layer, from a sample of its inputs and the largest of them all."""
    return _scales(sample.reshape(-1, 1), np.full((1, 1), largest), bits, signed).item()


def _scales(values: np.ndarray, largest: np.ndarray, bits: int, signed: bool) -> np.ndarray:
    """For each column of a narrow operand: of a few roundings, each with its least-squares scale, the best."""
    if bits > FITTED_BITS:
        return largest
    best, most_explained = largest, np.zeros_like(largest)
    for share in _SCALE_SHARES:
        integers = quantised(values, share * largest, bits, signed)
        overlap = (values * integers).sum(-2, keepdims=True)
        step = overlap / np.maximum(np.square(integers).sum(-2, keepdims=True), 1)
        best = np.where(step * overlap > most_explained, step * top_integer(bits, signed), best)
        most_explained = np.maximum(step * overlap, most_explained)
    return best
