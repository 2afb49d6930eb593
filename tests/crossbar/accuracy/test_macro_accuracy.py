import numpy as np
import pytest

import workbench as wb
from workbench.model import Builder
from workbench.precision import matrices
from workbench.precision.calibration import observe
from workbench.precision.circuit import Circuit
from workbench.precision.digital import DigitalMatrix
from workbench.precision.layer import ChipLayer

pytestmark = pytest.mark.filterwarnings("error")
ROWS = 96
LOSSLESS = {"compute": "charge", "adc_bits": 14, "programming_noise": 0}
EXACT_MACROS = pytest.mark.parametrize("macro", [{}, LOSSLESS], ids=["digital", "analog"])
EITHER_SIGN = pytest.mark.parametrize("signed", [False, True])


@pytest.fixture(scope="module")
def model():
    net = Builder("product")
    return net.build(net.dense(net.input((ROWS,)), 48))


@pytest.fixture(scope="module")
def weights(model):
    (layer,) = observe(model.primitives(), [model.random_inputs(0)], 0)[0].values()
    return layer.weights[0].astype(float)


def inputs(signed):
    x = np.random.default_rng(0).standard_normal((64, ROWS), np.float32)
    return x if signed else np.maximum(x, 0)


def chip(**fields):
    return wb.load_hardware("digital-cim", **({"core_count": 1, "crossbar_count": 32} | fields))


def both_db(model, hardware, x=None):
    data = {"input": inputs(True) if x is None else x}
    return [wb.evaluate(model, hardware, data=data, **{way: True}).metrics.snr_db for way in ("snr", "accuracy")]


def oracle_db(model, x, error):
    return 10 * np.log10(np.square(model.predict(x), dtype=float).sum() / np.square(error).sum())


def rounded(values, bits, signed, axis=None):
    step = np.abs(values).max(axis).astype(float) / (2 ** (bits - signed) - 1)
    return np.rint(values / step).astype(np.int64), step


def binarised(x, signed):
    if signed:
        return np.sign(x) * np.abs(x).mean()
    # Of every threshold, the one with the least error.
    falling = np.sort(x.ravel())[::-1].astype(float)
    count = np.argmax(np.cumsum(falling) ** 2 / np.arange(1, x.size + 1)) + 1
    return (x >= falling[count - 1]) * falling[:count].mean()


@EITHER_SIGN
@pytest.mark.parametrize(("weight_bits", "input_bits", "sum_bits"), [(8, 8, 24), (4, 12, 24), (12, 5, 24), (8, 8, 7)])
def test_a_digital_macro_does_integer_arithmetic(model, weights, signed, weight_bits, input_bits, sum_bits):
    x = inputs(signed)
    (a, a_step), (w, w_step) = rounded(x, input_bits, signed), rounded(weights, weight_bits, True, axis=0)
    top, largest = 2 ** (sum_bits - 1) - 1, np.abs(x @ weights).max()
    y = np.rint(a @ w * a_step * w_step * top / largest).clip(-top, top) * largest / top
    hardware = chip(weight_bits=weight_bits, activation_bits=input_bits, partial_sum_bits=sum_bits)
    cheap_db, full_db = both_db(model, hardware, x)
    assert full_db == pytest.approx(oracle_db(model, x, y - x @ weights), abs=0.01)
    assert cheap_db == pytest.approx(full_db, abs=1)


@pytest.mark.parametrize("stuck_rate", [0, 0.01])
def test_a_digital_macro_has_no_converters_and_no_noise(model, stuck_rate):
    plain = wb.load_hardware("isaac", compute="digital", core_count=1, stuck_low_rate=stuck_rate)
    expected = both_db(model, plain)
    assert (max(expected) < 30) if stuck_rate else (min(expected) > 75)
    for fields in (
        {"adc_bits": 1, "adc_range": "full"},
        {"dac_bits": 8, "cell_bits": 8},
        {"cell_type": "pcm", "programming_noise": 0.3, "read_noise": 0.3, "drift_exponent": 0.1, "drift_spread": 0.1},
    ):
        assert both_db(model, plain.replace(**fields)) == expected, fields


@pytest.mark.parametrize("weight_bits", [1, 2, 8])
@pytest.mark.parametrize("rate", ["stuck_low_rate", "stuck_high_rate"])
def test_stuck_bits_count_alike_in_digital_and_analog_macros(model, weight_bits, rate):
    fields, x = {"weight_bits": weight_bits, "cell_bits": 1, rate: 0.05}, inputs(False)
    figures = both_db(model, chip(**fields), x) + both_db(model, chip(**fields, **LOSSLESS), x)
    assert np.ptp(figures) < 1.5
    assert figures[1] < both_db(model, chip(weight_bits=weight_bits), x)[1] - 0.5
    assert wb.accuracy(model, chip(**fields)).effects.set_index("effect").share["stuck_cells"] > 0.1


@pytest.mark.parametrize(("bits", "lowest", "highest"), [(1, -1, 1), (8, -128, 127), (32, -(2**31), 2**31 - 1)])
def test_a_weight_whose_bits_are_all_stuck_is_at_an_end_of_its_range(bits, lowest, highest):
    for rate, expected in ("stuck_low_rate", lowest), ("stuck_high_rate", highest):
        circuit = Circuit(bits, 8, 64, 1, 1, 1, 8, **{rate: 1.0})
        matrix = DigitalMatrix(np.array([[-1, 1]], np.min_scalar_type(lowest)), [np.arange(1)], circuit, [0])
        assert sum(matrix.band_products(np.ones((1, 1), int))).tolist() == [[expected] * 2]


@EXACT_MACROS
@EITHER_SIGN
@pytest.mark.parametrize(("weight_bits", "input_bits"), [(1, 16), (16, 1), (1, 1)])
def test_one_bit_operands_are_those_of_a_binary_network(model, weights, macro, signed, weight_bits, input_bits):
    x = inputs(signed)
    w = np.sign(weights) * np.abs(weights).mean(0) if weight_bits == 1 else weights
    a = binarised(x, signed) if input_bits == 1 else x
    cheap_db, full_db = both_db(model, chip(weight_bits=weight_bits, activation_bits=input_bits, **macro), x)
    assert full_db == pytest.approx(oracle_db(model, x, a @ w - x @ weights), abs=0.15)
    assert cheap_db == pytest.approx(full_db, abs=1.5)


@EXACT_MACROS
@EITHER_SIGN
def test_a_padded_layer_that_is_already_binary_loses_nothing(macro, signed):
    net, random = Builder("binary"), np.random.default_rng(0)
    graph = net.build(net.conv(net.input((4, 5, 5)), 6, 3, padding=1)).primitives()
    image = 0.7 * random.choice([-1 if signed else 0, 1], (1, 4, 5, 5)).astype(np.float32)
    (values,) = observe(graph, [{"input": image}], 0)[0].values()
    values.weights = np.sign(values.weights) * np.arange(6, dtype=np.float32)
    values.largest_output = 200.0
    circuit = Circuit.of(chip(weight_bits=1, activation_bits=1, **macro))
    layer = ChipLayer(values, np.array_split(np.arange(36), 2), circuit, [0])
    found = matrices.run(graph, {"input": image}, lambda _, x, __: layer.multiply(x))
    expected = matrices.run(graph, {"input": image}, lambda _, x, __: x @ values.weights)
    np.testing.assert_allclose(*found.values(), *expected.values(), atol=1e-4)


@EITHER_SIGN
@pytest.mark.parametrize("preset", ["digital-cim", "analog-cim"])
@pytest.mark.parametrize("names", [["weight_bits"], ["activation_bits"], ["weight_bits", "activation_bits"]])
def test_snr_rises_from_one_bit_to_two_to_four(model, signed, preset, names):
    chips = (wb.load_hardware(preset, core_count=1, **dict.fromkeys(names, bits)) for bits in (1, 2, 4))
    figures = np.array([both_db(model, hardware, inputs(signed)) for hardware in chips])
    assert figures.min() > 0 and np.diff(figures, axis=0).min() > 1


@pytest.mark.parametrize(
    ("fields", "noise"),
    [
        ({"compute": "current"}, 0.03),
        ({"compute": "discharge"}, 0.02),
        ({"compute": "charge"}, 0.005),
        ({"compute": "current", "cell_type": "mram"}, 0.03),
        (
            {
                "compute": "current",
                "cell_type": "own",
                "components": {"own": {"kind": "cell", "like": "mram", "pj": 1}},
            },
            0.03,
        ),
        (
            {
                "compute": "charge",
                "cell_type": "own",
                "components": {"own": {"kind": "cell", "like": "sram", "programming_noise": 0.05}},
            },
            0.05,
        ),
    ],
)
def test_a_cells_noise_reaches_snr_db(model, fields, noise):
    cheap_db, full_db = figures = both_db(model, chip(adc_bits=14, **fields))
    assert figures == both_db(model, chip(**LOSSLESS | {"programming_noise": noise}))
    assert cheap_db == pytest.approx(full_db, abs=1)
    assert full_db < both_db(model, chip(**LOSSLESS))[1] - 3


@pytest.mark.parametrize("compute", ["digital", "charge"])
def test_weight_sets_do_not_change_snr_db(model, compute):
    assert both_db(model, chip(compute=compute, weight_sets=1)) == both_db(model, chip(compute=compute, weight_sets=8))
