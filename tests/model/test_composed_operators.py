"""The operators of detection, audio and generative models, beyond ONNX's own small cases."""

import numpy as np
import pytest

import workbench as wb
from workbench.crossbar import functional
from workbench.ir import counts, interpreter


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize("name", ["Atan", "Asin", "Acos", "Asinh", "Acosh", "Atanh"])
def test_inverse_functions_keep_their_digits_at_every_scale(make_proto, name):
    sizes = np.concatenate([np.logspace(-20, 30, 101), np.linspace(0, 3, 301), [0.99999, np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    model = wb.load_model(make_proto(f"g (float[1,{x.size}] x) => (float[] y) {{ y = {name}(x) }}"))
    with np.errstate(all="ignore"):
        expected = getattr(np, f"arc{name[1:]}")(x.astype(float))
    np.testing.assert_allclose(interpreter.run(model.primitives(), {"x": x[None]})["y"][0], expected, rtol=2e-6)


@pytest.mark.parametrize(("size", "count"), [(17, 17), (33, 32), (100, 20), (257, 100), (64, 64), (5, 0)])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_with_ties_and_infinities(agrees, make_proto, size, count, largest):
    x = np.round(3 * normal(2, size, 3))
    x[:, ::5], x[:, 1::7] = np.inf, -np.inf
    text = f"g (float[2,{size},3] x) => (float[] y, int64[] i) {{ y, i = TopK<axis = 1, largest = {largest}>(x, k) }}"
    agrees(make_proto(text, k=[count]), 0, inputs={"x": x})


def test_top_k_costs_far_less_than_a_search_for_each(make_proto):
    text = "g (float[1,1000] x) => (float[] y, int64[] i) { y, i = TopK(x, k) }"
    few, many = (wb.load_model(make_proto(text, k=[count])).primitives() for count in (10, 300))
    work = [sum(map(counts.flops, graph.operations)) for graph in (few, many)]
    assert work[0] < work[1] < 4 * work[0]


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [0, 1])
def test_a_grid_that_comes_at_run_time(agrees, make_proto, mode, padding, corners):
    call = f'GridSample<mode = "{mode}", padding_mode = "{padding}", align_corners = {corners}>(x, grid)'
    model = agrees(make_proto(f"g (float[2,3,5,4] x, float[2,6,7,2] grid) => (float[] y) {{ y = {call} }}"))
    assert model.random_inputs()["grid"].min() < -1


@pytest.mark.parametrize("length", [1, 2, 7, 12, 45, 64])
@pytest.mark.parametrize(("parts", "inverse", "onesided"), [(1, 0, 1), (2, 0, 0), (2, 1, 0), (1, 1, 0)])
def test_transforms_of_any_length(make_proto, length, parts, inverse, onesided):
    call = f"DFT<inverse = {inverse}, onesided = {onesided}, axis = 1>(x, n)"
    model = wb.load_model(make_proto(f"g (float[2,20,3,{parts}] x) => (float[] y) {{ y = {call} }}", 17, n=length))
    x, transform = normal(2, 20, 3, parts), np.fft.ifft if inverse else np.fft.fft
    expected = transform(x @ [1, 1j][:parts], length, 1)[:, : length // 2 + 1 if onesided else None]
    np.testing.assert_allclose(interpreter.run(model.primitives(), {"x": x})["y"] @ [1, 1j], expected, atol=1e-5)
    assert model.macs == 0


@pytest.mark.parametrize("window", ["HannWindow", "BlackmanWindow"])
def test_a_mel_spectrogram(agrees, make_proto, window):
    body = f"""w = {window}(n) s = STFT(x, hop, w, n) p = ReduceSumSquare<axes = [3], keepdims = 0>(s)
        m = MelWeightMatrix(bands, n, rate, low, high) y = MatMul(p, m)"""
    settings = {"n": 40, "hop": 16, "bands": 6, "rate": 8000, "low": 0.0, "high": 4000.0}
    proto = make_proto(f"g (float[batch,samples,1] x) => (float[] y) {{ {body} }}", 17, **settings)
    model = agrees(proto, 1e-4, dims={"samples": 200})
    assert model.macs == 11 * 21 * 6
    longer = wb.analyze(model, free=["batch", "samples"]).grid(batch=2, samples=500)
    assert longer["flops"][0] == wb.analyze(proto, batch=2, dims={"samples": 500})["flops"]


@pytest.mark.parametrize(
    ("call", "mean", "deviation"),
    [
        ("RandomNormalLike<mean = 1.0, scale = 2.0>(x)", 1, 2),
        ("RandomNormal<shape = [100, 200]>()", 0, 1),
        ("RandomUniformLike<low = 2.0, high = 8.0>(x)", 5, 3**0.5),
        ("RandomUniform<shape = [20000]>()", 0.5, 12**-0.5),
        ("Bernoulli(x)", 0.2, 0.4),
        ("Multinomial<sample_size = 3>(x)", 99.5, 200 / 12**0.5),
    ],
)
def test_random_numbers_have_their_distribution(make_proto, call, mean, deviation):
    model = wb.load_model(make_proto(f"g (float[100,200] x) => (y) {{ y = {call} }}"))
    y = interpreter.run(model.primitives(), {"x": np.full((100, 200), 0.2)})["y"]
    assert (y.mean(), y.std()) == pytest.approx((mean, deviation), abs=4 * deviation / y.size**0.5)


@pytest.mark.parametrize("noise", ["RandomNormal<shape = [1, 8]>()", "RandomNormalLike(zeros)"])
def test_layers_that_read_only_noise_are_costed_and_not_verified(make_proto, noise):
    text = f"g (float[1,4] x) => (float[] y) {{ [draw] z = {noise} h = MatMul(z, w) y = Add(h, x) }}"
    model = wb.load_model(make_proto(text, w=normal(8, 4), zeros=np.zeros((1, 8))))
    assert model.macs == wb.analyze(model)["macs"] == wb.compile(model, "isaac").macs == 32
    assert wb.analyze(model)["parameters"] == 32
    result = wb.evaluate(model, "isaac", fidelity="verify")
    assert result.status == "unsupported" and "draw (RandomNormal" in result.metrics["reason"]


@pytest.mark.parametrize("carried", ["Add(p, h)", "Concat<axis = 0>(p, h)"], ids=["alike turns", "written out"])
def test_each_turn_of_a_loop_draws_and_pays_for_its_own_noise(make_proto, carried):
    text = f"""g (float[1,4] x) => (float[] y, float[] hs) {{ y, hs = Loop<body =
        b (int64 i, bool c, float[] p) => (bool d, float[] q, float[] h) {{
            d = Identity(c) z = RandomNormal<shape = [1, 8]>() h = MatMul(z, w) q = {carried} }}>(trips, "", x) }}"""
    model = wb.load_model(make_proto(text, w=normal(8, 4), trips=5))
    assert model.macs == wb.compile(model, "isaac").macs == 5 * 32
    assert len(np.unique(interpreter.run(model.primitives(), model.random_inputs())["hs"])) == 5 * 4


def test_a_program_with_an_empty_output_is_stored_and_run(make_proto, tmp_path):
    text = "g (float[1,4] x) => (float[] y, float[] none) { y = MatMul(x, w) none = Slice(y, one, one, one) }"
    model, chip = wb.load_model(make_proto(text, w=normal(4, 4), one=[1])), wb.load_hardware("isaac")
    wb.compile(model, chip).save(tmp_path / "program")
    inputs = model.random_inputs()
    (outputs,) = functional.run(wb.load_program(tmp_path / "program"), chip.costs(), [inputs])
    assert outputs["none"].shape == (1, 0)
    np.testing.assert_allclose(outputs["y"], inputs["x"] @ normal(4, 4), rtol=1e-5)
