"""The cheap `snr_db`: each layer's error in closed form, times how much that layer's errors matter."""

from __future__ import annotations

import math
import weakref
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from workbench.core.layer_bits import Narrowed
from workbench.ir import Operation
from workbench.model import Model
from workbench.precision.analog import STEP_SHARES
from workbench.precision.calibration import decibels, measure_gains, observe, whole_bands
from workbench.precision.circuit import Chip, Circuit
from workbench.precision.data import Data, data_key, load_samples
from workbench.precision.matrices import Bands
from workbench.precision.quantisation import top_integer
from workbench.precision.statistics import PLANES, Statistics, summarise, width_classes

_PROBE_MACS = 1e10
# Lower slices and passes are worth too little for their errors to count.
_TOP_SLICES = 4
_TOP_PASSES = 12
_SPAN_DEVIATIONS = 4.0  # from a column sum's mean to the largest that calibration meets

_Calibration = tuple[list[Operation], Statistics | None]
_CALIBRATIONS: weakref.WeakKeyDictionary[Model, dict[Hashable, _Calibration]] = weakref.WeakKeyDictionary()

# For a standard normal z: the mean and mean square of its excess over each value in _Z.
_Z = np.linspace(-8, 8, 641)
_TAIL = np.array([math.erfc(z / math.sqrt(2)) / 2 for z in _Z])
_DENSITY = np.exp(-(_Z**2) / 2) / math.sqrt(2 * math.pi)
_EXCESS = _DENSITY - _Z * _TAIL
_EXCESS_SQUARE = (1 + _Z**2) * _TAIL - _Z * _DENSITY


def estimate_snr_db(model: Model, chip: Chip, bands: Bands | None, narrowed: Narrowed, data: Data, seed: int) -> float:
    """The first call for a model, data and seed calibrates, which takes a few dozen runs of the float model."""
    circuit = Circuit.of(chip)
    own = {layer: circuit.narrowed(widths) for layer, widths in narrowed.items()}
    ratio = 0.0
    for each in dict.fromkeys([circuit, *own.values()]):
        ratios = _ratios(model, each, bands, data, seed)
        ratio += sum(part for operation, part in ratios.items() if own.get(operation.layer, circuit) == each)
    return decibels(ratio)


def _ratios(model: Model, circuit: Circuit, bands: Bands | None, data: Data, seed: int) -> dict[Operation, float]:
    """The noise-to-signal ratio that each product on the chip would give the outputs, if it had this circuit."""
    operations, statistics = _calibration(model, circuit, data, seed)
    if statistics is None:
        return {}
    if bands is None:
        bands = whole_bands(dict(zip(operations, statistics.rows.tolist(), strict=True)))
    band_counts, run_rows = np.zeros(len(operations)), np.ones(len(operations))
    for index, operation in enumerate(operations):
        if sizes := [len(band) for band in bands.get(operation, ())]:
            band_counts[index] = len(sizes)
            run_rows[index] = sum(size * min(size, circuit.driven_rows) for size in sizes) / sum(sizes)
    ratios = _quantisation_ratios(statistics, circuit, band_counts) + _stuck_ratios(statistics, circuit)
    if not circuit.digital:
        ratios += _analog_ratios(statistics, circuit, run_rows)
    return {operations[index]: ratios[index] for index in np.flatnonzero(band_counts)}


def _calibration(model: Model, circuit: Circuit, data: Data, seed: int) -> _Calibration:
    known, key = (
        _CALIBRATIONS.setdefault(model, {}),
        (data_key(data, model), seed, circuit.depthwise, width_classes(circuit)),
    )
    if key not in known:
        samples, graph = load_samples(model, data, seed), model.primitives()
        batches = samples.batches[: samples.leading(model)]
        layers, references = observe(graph, batches, seed, circuit.depthwise)
        block_count = int(np.clip(_PROBE_MACS / (max(model.macs, 1) * len(batches)), 8, 48))
        measure_gains(graph, layers, batches, references, block_count, seed, circuit.depthwise)
        known[key] = list(layers), summarise(list(layers.values()), circuit, seed) if layers else None
    return known[key]


def _static_gain(layers: Statistics) -> np.ndarray:
    """The gain of an error in the weights, which is as steady as the inputs are."""
    return layers.steady_share * layers.steady_gain + (1 - layers.steady_share) * layers.varying_gain


def _quantisation_ratios(layers: Statistics, circuit: Circuit, band_counts: np.ndarray) -> np.ndarray:
    weights = layers.weight_rounding[:, circuit.weight_bits] * layers.input_power * _static_gain(layers)
    inputs = layers.input_rounding[:, circuit.activation_bits] * layers.weight_power * layers.varying_gain
    sum_step = layers.largest_output / float(top_integer(circuit.partial_sum_bits, True))
    partial_sums = band_counts * sum_step**2 / 12 * layers.varying_gain
    return layers.rows * layers.output_scale * (weights + inputs) + partial_sums


def _plane_values(parts: Sequence[tuple[int, int]], bits: int) -> np.ndarray:
    """[part, plane]: what each bit is worth within its digit or slice."""
    low, width = np.array(parts).T[:, :, None]
    place = bits - 1 - np.arange(PLANES) - low
    return np.where((place >= 0) & (place < width), 2.0**place, 0.0)


class _Slices(NamedTuple):
    """The cells that hold a weight's top bits."""

    top_levels: np.ndarray  # [slice]
    values: np.ndarray  # [slice]: what a level is worth, of a full-scale weight
    mean: np.ndarray  # [layer, slice], in levels
    power: np.ndarray


def _slices(layers: Statistics, circuit: Circuit) -> _Slices:
    slices = circuit.slices[-_TOP_SLICES:]
    planes = _plane_values(slices, circuit.weight_bits)
    return _Slices(
        top_levels=np.array([2.0**width - 1 for _, width in slices]),
        values=np.array([2.0**low for low, _ in slices]) * circuit.level_value / top_integer(circuit.weight_bits, True),
        mean=layers.weight_bits @ planes.T,
        power=((planes @ layers.weight_bit_pairs) * planes).sum(2),
    )


def _stuck_ratios(layers: Statistics, circuit: Circuit) -> np.ndarray:
    """A stuck cell is wrong by whole levels, which no rounding removes."""
    low, high, cells = circuit.stuck_low_rate, circuit.stuck_high_rate, _slices(layers, circuit)
    power = (low + high) * cells.power + high * cells.top_levels * (cells.top_levels - 2 * cells.mean)
    scatter = layers.rows * layers.input_power * (power @ cells.values**2)
    bias = layers.rows * layers.input_mean * ((high * cells.top_levels - (low + high) * cells.mean) @ cells.values)
    return layers.output_scale * (scatter * _static_gain(layers) + bias**2 * layers.steady_gain)


class _Sums(NamedTuple):
    """The column sums of one run of rows, as [layer, slice, pass], in cell levels times DAC steps."""

    mean: np.ndarray
    deviation: np.ndarray
    driven: np.ndarray  # the chance that any row is driven
    static_noise: np.ndarray  # variance from errors that are written into the cells
    read_noise: np.ndarray
    cell_noise: np.ndarray  # [layer, slice]: variance of one cell's written error
    digit_pairs: np.ndarray  # [layer, pass, pass]: mean products
    pass_values: np.ndarray  # [layer, pass]: what a digit is worth, of a full-scale input


def _column_sums(layers: Statistics, circuit: Circuit, run_rows: np.ndarray, cells: _Slices) -> _Sums:
    passes = circuit.passes[-_TOP_PASSES:]
    digits = _plane_values(passes, circuit.activation_bits)
    top_inputs = np.array([top_integer(circuit.activation_bits, signed) for signed in layers.signed.tolist()])
    pass_values = np.array([2.0**low for low, _ in passes]) / top_inputs[:, None]
    digit_mean = (layers.input_bits @ digits.T)[:, None]
    digit_pairs = digits @ layers.input_bit_pairs @ digits.T
    digit_power = np.einsum("lpp->lp", digit_pairs)[:, None]
    row_pairs = ((digits @ layers.input_row_pairs) * digits).sum(2)[:, None]

    cell_noise = (circuit.programming_noise * cells.top_levels) ** 2 + cells.power * math.expm1(circuit.drift_spread**2)

    rows, level, power = run_rows[:, None, None], cells.mean[:, :, None], cells.power[:, :, None]
    mean, driven_power = rows * digit_mean * level, rows * digit_power
    variance = driven_power * power + rows * (rows - 1) * row_pairs * level**2 - mean**2
    return _Sums(
        mean=mean,
        deviation=np.sqrt(np.maximum(variance, 1e-12)),
        driven=np.maximum(-np.expm1(-driven_power), 1e-12),
        static_noise=driven_power * cell_noise[:, :, None],
        read_noise=driven_power * power * circuit.read_noise**2,
        cell_noise=cell_noise,
        digit_pairs=digit_pairs,
        pass_values=pass_values,
    )


def _rounded_noise(variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Normal noise on a whole number, rounded: the share that passes in proportion, and the variance of the rest."""
    deviation = np.sqrt(np.clip(variance, 1e-6, 0.25))
    near, far = 0.5 / deviation, 1.5 / deviation
    gain = 2 * (np.interp(near, _Z, _DENSITY) + np.interp(far, _Z, _DENSITY)) / deviation
    power = 2 * np.interp(near, _Z, _TAIL, right=0) + 6 * np.interp(far, _Z, _TAIL, right=0)
    return np.minimum(gain, 1), np.maximum(power - (gain * deviation) ** 2, 0)


def _excess(sums: _Sums, limit: np.ndarray, sign: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of what is clipped past `limit`, which is [step, layer, slice]."""
    z = (limit[..., None] - sign * sums.mean) / sums.deviation
    mean = np.interp(z, _Z, _EXCESS, right=0)
    variance = np.maximum(np.interp(z, _Z, _EXCESS_SQUARE, right=0) - mean**2, 0)
    return (mean + np.maximum(_Z[0] - z, 0)) * sums.deviation, variance * sums.deviation**2


def _analog_ratios(layers: Statistics, circuit: Circuit, run_rows: np.ndarray) -> np.ndarray:
    """Each slice takes the best of the ADC steps that calibration would try."""
    cells = _slices(layers, circuit)
    sums = _column_sums(layers, circuit, run_rows, cells)
    run_counts, pass_values = (layers.rows / run_rows)[:, None], sums.pass_values[:, None]
    varying_gain, steady_gain = layers.varying_gain[:, None], layers.steady_gain[:, None]
    static_gain = _static_gain(layers)[:, None]

    def independent(variance: np.ndarray) -> np.ndarray:
        return run_counts * (variance * pass_values**2).sum(-1) * varying_gain

    def noise(gain: np.ndarray | float, rounding: np.ndarray) -> np.ndarray:
        passed = gain * pass_values
        written = layers.rows[:, None] * sums.cell_noise * ((passed @ sums.digit_pairs) * passed).sum(-1)
        return written * static_gain + independent(gain**2 * sums.read_noise + sums.driven * rounding)

    above = circuit.top_digit * run_rows[:, None] * cells.top_levels
    below = above * layers.signed[:, None]
    lossless, shares = below + above <= circuit.top_code, np.ones(1)
    if circuit.calibrated:
        reach, shares = _SPAN_DEVIATIONS * sums.deviation, STEP_SHARES
        below = np.clip((reach - sums.mean).max(2), below / 64, below)
        above = np.clip((reach + sums.mean).max(2), above / 64, above)
    steps = np.maximum(shares[:, None, None] * (below + above) / circuit.top_code, 1)
    rounding = noise(1.0, steps[..., None] ** 2 / 12)
    # At a step of 1 every exact sum has a code of its own, and small noise is rounded away.
    on_codes = noise(*_rounded_noise((sums.static_noise + sums.read_noise) / sums.driven))
    ratios = np.where(steps == 1, np.minimum(on_codes, rounding), rounding)
    if circuit.calibrated:
        window = steps * circuit.top_code / (below + above)
        for limit, sign, possible in (window * above, 1, ~lossless), (window * below, -1, ~lossless & (below > 0)):
            if possible.any():
                bias, variance = _excess(sums, limit, sign)
                steady = (run_counts * (bias * pass_values).sum(-1)) ** 2 * steady_gain
                ratios = ratios + possible * (steady + independent(variance))
    return layers.output_scale * (ratios.min(0) @ cells.values**2)
