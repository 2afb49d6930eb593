"""A pass must keep onnxruntime's outputs to within 0.01%."""

import numpy as np
import pytest

import workbench as wb
from workbench.model.exporters import onnx_file as saving

CHANNELS_LAST = (0, 2, 3, 1)


def oblong(channels=3, seed=0):
    net = wb.Builder("oblong", seed=seed)
    x = net.batch_norm(net.conv(net.input((channels, 6, 10)), 4, (3, 1), name="conv"), name="norm")
    return net.build(x, net.dense(net.flatten(net.max_pool(x, 2)), 5, name="head"))


def assert_same(outputs, expected):
    assert outputs.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(outputs[name], array, rtol=1e-4, atol=1e-5)


def channels_last(arrays):
    return {name: array.transpose(CHANNELS_LAST) if array.ndim == 4 else array for name, array in arrays.items()}


@pytest.mark.parametrize("source", [1, 3, "unet_dynamo", "resnet8_legacy", "vit_legacy"])
def test_layouts_there_and_back(source, request):
    if isinstance(source, int):
        model = oblong(source).with_batch(2)
    else:
        model = wb.load_model(request.getfixturevalue("shared") / "models" / f"{source}.onnx", batch=2)
    inputs, last = model.random_inputs(0), model.with_layout("NHWC")
    expected = model.reference(inputs)
    assert_same(last.reference(channels_last(inputs)), channels_last(expected))
    assert last.with_layout("nhwc").digest == last.digest
    assert last.with_batch(3).macs == model.with_batch(3).macs
    back = last.with_layout("nchw")
    assert_same(back.reference(inputs), expected)
    assert back.operator_counts() == model.operator_counts()


def test_a_file_that_is_channels_last_is_recognised(make_proto):
    text = """g (float[1, 5, 7, 3] x) => (float[1, 4, 6, 2] y) {
        s = Mul(x, scale) t = Transpose<perm = [0, 3, 1, 2]>(s)
        c = Conv(t, w) y = Transpose<perm = [0, 2, 3, 1]>(c) }"""
    model = wb.load_model(make_proto(text, scale=[1.0, 2, 3], w=np.random.default_rng(0).random((2, 3, 2, 2))))
    first = model.with_layout("nchw")
    inputs = first.random_inputs(0)
    assert_same(channels_last(first.reference(inputs)), model.reference(channels_last(inputs)))
    with pytest.raises(wb.InputError, match="no image"):
        wb.load_model(make_proto("g (float[1, 3] x) => (float y) { y = Relu(x) }")).with_layout("nhwc")


def test_a_fixed_batch_changes_and_each_sample_keeps_its_outputs(tmp_path):
    oblong().save(tmp_path / "fixed.onnx")
    single, model = oblong(), wb.load_model(tmp_path / "fixed.onnx").with_batch(3)
    inputs = model.random_inputs(0)
    each = [single.reference({"input": sample[None]}) for sample in inputs["input"]]
    assert_same(model.reference(inputs), {name: np.concatenate([one[name] for one in each]) for name in each[0]})


def test_weights_beyond_one_file_are_saved_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "MAX_INLINE_BYTES", 1000)
    model = wb.load_model("lenet")
    model.save(tmp_path / "big.onnx")
    assert (tmp_path / "big.onnx").stat().st_size < 10_000
    inputs = model.random_inputs(0)
    assert_same(wb.load_model(tmp_path / "big.onnx").reference(inputs), model.reference(inputs))


def test_shapes_and_operator_counts():
    assert oblong().shapes().iloc[0].tolist() == ["conv", "Conv", [(1, 3, 6, 10), (4, 3, 3, 1), (4,)], [(1, 4, 4, 10)]]
    counts = wb.load_model("resnet18").operator_counts()
    assert (counts["Conv"], counts["Relu"], counts["Add"]) == (20, 17, 8)


def test_weights_move_from_one_model_to_another():
    model, other = oblong(), oblong(seed=1)
    inputs, digest = model.random_inputs(0), model.digest
    assert_same(model.with_weights(other.get_weights()).reference(inputs), other.reference(inputs))
    bias = np.arange(5)
    changed = model.with_weights({"head": [np.zeros((5, 40)), bias]})
    bias[:] = 0
    changed.get_weights("head")["head.bias"][:] = 0
    assert changed.reference(inputs)["head"].tolist() == [[0, 1, 2, 3, 4]]
    assert changed.digest != digest == oblong().digest


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"haed": []}, "Did you mean 'head'"),
        ({"head": [np.zeros((5, 40))]}, "takes 2 arrays"),
        ({"head": {"head.weight": np.zeros((40, 5))}}, r"shape \(5, 40\)"),
        ({"head": {"bias": np.zeros(5)}}, "Did you mean 'head.bias'"),
    ],
)
def test_wrong_weights_are_explained(weights, message):
    with pytest.raises(wb.InputError, match=message):
        oblong().with_weights(weights)


@pytest.mark.parametrize(
    "body",
    [
        "r = Reshape(x, windows) s = Add(r, mask) y = Reshape(s, whole)",
        "r = Reshape(x, windows) s = MatMul(r, mask) y = Reshape(s, whole)",
        "y = GatherND(x, pairs)",
        "y = GatherElements<axis = 1>(x, picks)",
        "s = ReduceSum<keepdims = 0>(x, last) i = ArgMax<axis = 1>(s) p = Concat<axis = 1>(zero, i) y = GatherND(x, p)",
    ],
)
def test_constants_that_hold_a_fixed_batch_follow_it(make_proto, body):
    """As PyTorch exports masks for each window, attention masks, relative positions and a pooled token."""
    constants = {"windows": [3, 2, 2], "whole": [1, 6, 2], "mask": np.arange(12.0).reshape(3, 2, 2), "last": [2]}
    constants |= {"pairs": [[[0, 4], [0, 1], [0, 4]]], "picks": [[[5, 0], [1, 3]]], "zero": [[0]]}
    single = wb.load_model(make_proto(f"g (float[1,6,2] x) => (float[] y) {{ {body} }}", **constants))
    triple = single.with_batch(3)
    x = triple.random_inputs()["x"]
    expected = np.concatenate([single.reference({"x": sample[None]})["y"] for sample in x])
    np.testing.assert_allclose(triple.reference({"x": x})["y"], expected, rtol=1e-6)
    formula = wb.analyze(single, free="batch")["bytes_accessed"]
    assert formula.subs({"batch": 3}) == wb.analyze(triple)["bytes_accessed"]


def test_the_batch_is_second_where_the_graph_mixes_along_the_first_axis(make_proto):
    body = "t = Tanh(x) y = RNN<hidden_size = 2>(t, w, w)"
    steps_first = wb.load_model(make_proto(f"g (float[7,2,2] x) => (float[] y) {{ {body} }}", w=np.ones((1, 2, 2))))
    assert steps_first.batch == 2
    assert steps_first.with_batch(5).random_inputs()["x"].shape == (7, 5, 2)
    assert wb.load_model(make_proto("g (float[7,2,2] x) => (float[] y) { y = Softmax(x) }")).batch == 7
