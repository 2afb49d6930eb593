import numpy as np
import pytest

import workbench as wb
from benchmarks.accuracy_estimate import random_chips
from workbench.model import Builder
from workbench.precision import matrices

QUIET = {"programming_noise": 0, "read_noise": 0, "core_count": 8}


@pytest.fixture(scope="module")
def model():
    net = Builder("small")
    x = net.conv(net.input((6, 8, 8)), 24, 3, padding=1, activation="relu", name="first")
    x = net.conv(x, 24, 3, padding=1, groups=24, name="depthwise")
    x = net.conv(x, 16, 3, stride=2, padding=1, groups=2, activation="relu", name="grouped")
    return net.build(net.dense(net.flatten(x), 10, name="last"))


@pytest.fixture(scope="module")
def data(model):
    images = np.random.default_rng(0).standard_normal((7, 6, 8, 8), np.float32)
    scores = np.concatenate([next(iter(model.reference({"input": image[None]}).values())) for image in images])
    return {"input": images, "labels": scores.argmax(1)}


def test_unfolded_products_give_onnxruntimes_outputs(model):
    inputs = model.random_inputs(1)
    outputs = matrices.run(model.primitives(), inputs, lambda _, x, weights: x @ weights)
    for name, expected in model.reference(inputs).items():
        np.testing.assert_allclose(outputs[name], expected, atol=1e-4)


def test_a_wide_quiet_chip_loses_next_to_nothing(model, data):
    chip = wb.load_hardware("isaac", adc_bits=10, partial_sum_bits=24, **QUIET)
    report = wb.accuracy(model, chip, data=data)
    assert report.snr_db > 75
    assert report.top1_agreement == report.accuracy == report.float_accuracy == 1
    assert list(report.layers.layer) == ["first", "grouped", "last"]
    assert report.inputs == "7 samples from the given arrays"


def test_quantisation_costs_six_decibels_a_bit(model):
    for field in ("weight_bits", "activation_bits", "partial_sum_bits"):
        for options in {"snr": True}, {"accuracy": True}:
            chips = (wb.load_hardware("isaac", adc_bits=10, **{field: bits}, **QUIET) for bits in (6, 10))
            low, high = (wb.evaluate(model, chip, **options).metrics.snr_db for chip in chips)
            assert high - low == pytest.approx(24.3, abs=3), (field, options)


@pytest.mark.parametrize(
    ("effect", "fields"),
    [
        ("weight_quantisation", {"weight_bits": 5}),
        ("activation_quantisation", {"activation_bits": 5}),
        ("partial_sums", {"partial_sum_bits": 6}),
        ("adc", {"adc_bits": 5}),
        ("programming_noise", {"programming_noise": 0.03}),
        ("read_noise", {"read_noise": 0.05}),
        ("drift", {"drift_spread": 0.005}),
        ("stuck_cells", {"stuck_high_rate": 0.002}),
    ],
)
def test_a_loss_explains_itself(model, effect, fields):
    report = wb.accuracy(model, wb.load_hardware("isaac", **(QUIET | {"adc_bits": 10} | fields)))
    worst = report.effects.iloc[0]
    assert worst.effect == effect and worst.share > 0.95
    assert worst.snr_db == pytest.approx(report.snr_db, abs=4)
    assert report.layers.nsmallest(1, "snr_db").worst_effect.item() == effect
    assert "random" in str(report) and effect in report._repr_html_()


def test_a_seed_fixes_the_result(model, data):
    chip = wb.load_hardware("edge-rram", core_count=8)
    first, again, other = (wb.accuracy(model, chip, data=data, seed=seed).snr_db for seed in (3, 3, 4))
    assert first == again != other
    result = wb.evaluate(model, chip, accuracy=True, data=data, seed=3)
    assert result.metrics.snr_db == result.accuracy.snr_db == first
    assert wb.evaluate(model, chip).metrics.snr_db is None


@pytest.mark.thorough
def test_the_cheap_estimate_ranks_as_the_full_simulation_does(model):
    figures = [
        [wb.evaluate(model, chip, **{option: True}).metrics.snr_db for option in ("snr", "accuracy")]
        for chip in random_chips(30, seed=5)
    ]
    assert np.corrcoef(np.argsort(np.argsort(figures, 0), 0).T)[0, 1] >= 0.9


def test_more_adc_bits_never_lower_the_estimate(model):
    for chip in random_chips(4, seed=6):
        series = [wb.evaluate(model, chip.replace(adc_bits=bits), snr=True).metrics.snr_db for bits in range(2, 17, 2)]
        assert min(np.diff(series)) >= 0, series


def test_data_in_a_file_and_in_other_forms(model, data, tmp_path):
    chip = wb.load_hardware("isaac", adc_bits=10, **QUIET)
    labels = data["labels"].copy()
    labels[-1] = (labels[-1] + 1) % 10
    np.savez(tmp_path / "set.npz", X=data["input"].astype(float), Y=np.eye(10)[labels])
    # Seven samples leave the second batch of four one short.
    report = wb.accuracy(model.with_batch(4), chip, data=tmp_path / "set.npz")
    assert report.accuracy == report.float_accuracy == 6 / 7
    assert report.inputs == "7 samples from set.npz"
    assert wb.accuracy(model, chip, data={"input": data["input"][0]}).accuracy is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"input": np.zeros((7, 8, 8, 6))}, r"shape \(7, 8, 8, 6\), but the model needs \(samples, 6, 8, 8\)"),
        ({"input": np.full((7, 6, 8, 8), np.nan)}, "finite numbers"),
        ({"labels": np.arange(5)}, r"labels have shape \(5,\)"),
        ({"labels": np.arange(4, 11)}, "class numbers from 0 to 9"),
        ({"lables": np.arange(7)}, "Did you mean 'labels'"),
    ],
)
def test_bad_data_is_named(model, data, changes, message):
    with pytest.raises(wb.InputError, match=message):
        wb.accuracy(model, wb.load_hardware("isaac", core_count=8), data=data | changes)


def test_doubtful_samples_behind_a_run_of_sure_ones_count_in_the_estimate():
    net = Builder("classifier")
    model = net.build(net.dense(net.input((32,)), 4, activation="softmax"))
    x = np.random.default_rng(0).standard_normal((400, 32), np.float32) * 8
    surest_first = x[np.argsort(-model.predict(x).max(1))]
    data = {"input": np.concatenate([surest_first[:20], surest_first[-80:]])}
    chip = wb.load_hardware("sram-cim", weight_bits=6, core_count=2)
    cheap_db = wb.evaluate(model, chip, snr=True, data=data).metrics["snr_db"]
    assert cheap_db == pytest.approx(wb.accuracy(model, chip, data=data).snr_db, abs=4)


def test_fractions_are_refused_as_tokens():
    net = Builder("text")
    model = net.build(net.dense(net.embedding(net.tokens(3), 10, 8), 4))
    assert wb.accuracy(model, "sram-cim", data={"x": np.ones((2, 3))}).snr_db > 10
    with pytest.raises(wb.InputError, match="whole numbers"):
        wb.accuracy(model, "sram-cim", data={"x": np.full((2, 3), 0.5)})
