import math

import numpy as np
import pytest

from workbench.precision.analog import AnalogMatrix
from workbench.precision.circuit import Circuit
from workbench.precision.quantisation import top_integer


def product(weights, inputs, circuit, signed=False, bands=None, seed=0):
    matrix = AnalogMatrix(weights, bands or [np.arange(len(weights))], circuit, signed, [seed])
    matrix.calibrate(inputs, np.arange(weights.shape[1]), np.ones(weights.shape[1]))
    return sum(matrix.band_products(inputs))


@pytest.mark.parametrize("seed", range(60))
def test_a_lossless_adc_without_noise_gives_the_integer_product(seed):
    random = np.random.default_rng(seed)
    weight_bits, input_bits = random.integers(2, 17, 2).tolist()
    cell_bits, dac_bits = random.integers(1, 10, 2).tolist()
    rows, driven_rows, signed = int(random.integers(1, 200)), int(random.integers(8, 130)), bool(seed % 2)
    # Signed inputs need one bit more than log2(rows) + DAC bits + cell bits.
    adc_bits = math.ceil(math.log2(driven_rows)) + dac_bits + cell_bits + signed
    circuit = Circuit(weight_bits, input_bits, 64, cell_bits, dac_bits, driven_rows, adc_bits, calibrated=seed % 3 > 0)
    top_weight, top_input = top_integer(weight_bits, True), top_integer(input_bits, signed)
    weights = random.integers(-top_weight, top_weight + 1, (rows, 7))
    inputs = random.integers(-top_input * signed, top_input + 1, (9, rows))
    weights[:, 0], inputs[0], inputs[1] = top_weight, top_input, -top_input * signed
    bands = [band for band in np.array_split(random.permutation(rows), 3) if len(band)]
    np.testing.assert_array_equal(product(weights, inputs, circuit, signed, bands), inputs @ weights)


def test_a_full_range_adc_rounds_as_worked_out_by_hand():
    # Weights of 1 are stored as 3, so four rows sum to at most 12, and a 2-bit ADC has codes for 0, 4, 8 and 12.
    circuit = Circuit(2, 2, 64, 2, 1, 4, 2, calibrated=False)
    inputs = np.array([[1, 0, 0, 0], [1, 1, 1, 0], [3, 3, 3, 3]])
    # The sums 3 and 9 read as 4 and 8, and the offset takes away 2 for each unit of input.
    assert product(np.ones((4, 1), int), inputs, circuit).ravel().tolist() == [4 - 2, 8 - 6, 12]


def test_a_calibrated_range_beats_the_full_one_and_clips():
    random = np.random.default_rng(0)
    weights, inputs = random.integers(-1, 2, (128, 8)), (random.random((50, 128)) < 0.04).astype(int)
    calibrated, full = (Circuit(2, 2, 64, 2, 1, 128, 5, calibrated=choice) for choice in (True, False))
    np.testing.assert_array_equal(product(weights, inputs, calibrated), inputs @ weights)
    assert np.abs(product(weights, inputs, full) - inputs @ weights).max() > 3
    matrix = AnalogMatrix(weights, [np.arange(128)], calibrated, False, [0])
    matrix.calibrate(inputs, np.arange(weights.shape[1]), np.ones(weights.shape[1]))
    assert (sum(matrix.band_products(np.ones((1, 128), int))) == 31 - 2 * 128).all()


@pytest.mark.parametrize(
    ("effect", "cell_deviation"),
    [
        ({"programming_noise": 0.05}, 0.05 * 255),
        ({"read_noise": 0.05}, 0.05 * 128),
        ({"drift_spread": 0.05}, 0.05 * 128),
        ({"stuck_low_rate": 0.01, "stuck_high_rate": 0.01}, math.sqrt(0.02) * 127.5),
    ],
)
def test_each_noise_has_its_stated_size_and_is_seeded(effect, cell_deviation):
    circuit = Circuit(8, 2, 64, 8, 2, 100, 24, **effect)
    weights, inputs = np.zeros((100, 4000), int), np.ones((2, 100), int)
    errors = product(weights, inputs, circuit)
    assert errors.std() == pytest.approx(10 * cell_deviation, rel=0.05)
    assert abs(errors.mean()) < cell_deviation
    assert np.array_equal(errors[0], errors[1]) == ("read_noise" not in effect)
    assert np.array_equal(errors, product(weights, inputs, circuit))
    assert not np.array_equal(errors, product(weights, inputs, circuit, seed=1))
