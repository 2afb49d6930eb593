import gzip

import numpy as np
import pytest

import workbench as wb
from tests.model.tensorflow_files import Meta
from workbench.model.importers import tensorflow


def windows(x, size, stride, fill):
    """TensorFlow's SAME windows over NHWC, as (batch, rows, columns, channels, size, size)."""
    totals = [max(0, (-(-side // stride) - 1) * stride + size - side) for side in x.shape[1:3]]
    padded = np.pad(x, [(0, 0), *((t // 2, t - t // 2) for t in totals), (0, 0)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]


def test_a_channels_last_network_computes_what_tensorflow_defines(tmp_path):
    generator, g = np.random.default_rng(0), Meta()
    shapes = {"k": (3, 3, 3, 4), "b": (4,), "d": (3, 3, 4, 2), "w": (3 * 2 * 12, 5), "s": (8,), "m": (8,)}
    v = {name: generator.normal(size=shape).astype("f") for name, shape in shapes.items()}
    for name, values in (v | {"var": v["s"] ** 2}).items():
        g.constant(name, values)
    g.node("x", "Placeholder", shape=(-1, 10, 7, 3), dtype=1)
    g.node("conv", "Conv2D", "x", "k", strides=[1, 2, 2, 1], padding="SAME")
    g.node("relu", "Relu6", g.node("bias", "BiasAdd", "conv", "b"))
    g.node("depth", "DepthwiseConv2dNative", "relu", "d", strides=[1, 1, 1, 1], padding="SAME")
    g.node("norm", "FusedBatchNorm", "depth", "s", "m", "m", "var", epsilon=0.5, is_training=False)
    g.node("both", "ConcatV2", "relu", "norm", g.constant("axis", 3))
    g.node("pool", "MaxPool", "both", ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="SAME")
    limits = (g.constant("zero", [0]), g.constant("one", [1]), "one")
    g.node("batch", "StridedSlice", g.node("shape", "Shape", "pool"), *limits, shrink_axis_mask=1)
    g.node("flat", "Reshape", "pool", g.node("target", "Pack", "batch", g.constant("rest", -1)))
    g.node("best", "ArgMax", g.node("y", "MatMul", "flat", "w"), "axis")
    model = wb.load_model(g.save(tmp_path / "net.ckpt.meta"), batch=2)

    x = generator.normal(size=(2, 10, 7, 3)).astype("f")
    relu = (np.einsum("nhwcij,ijco->nhwo", windows(x, 3, 2, 0), v["k"]) + v["b"]).clip(0, 6)
    depth = np.einsum("nhwcij,ijcm->nhwcm", windows(relu, 3, 1, 0), v["d"]).reshape(2, 5, 4, 8)
    norm = (depth - v["m"]) / np.sqrt(v["s"] ** 2 + 0.5) * v["s"] + v["m"]
    pooled = windows(np.concatenate([relu, norm], 3), 2, 2, -np.inf).max((4, 5))
    np.testing.assert_allclose(model.reference({"x": x})["y"], pooled.reshape(2, -1) @ v["w"], rtol=1e-3, atol=1e-3)
    assert model.summary()["operator"].tolist().count("Transpose") == 2


def classifier(activation="Relu"):
    g = Meta()
    g.node("x", "Placeholder", shape=(-1, 784), dtype=1)
    g.node("labels", "Placeholder", shape=(-1, 10), dtype=1)
    g.node("keep", "Placeholder", dtype=1)
    g.node("image", "Reshape", "x", g.constant("square", [-1, 28, 28, 1]))
    g.node("conv", "Conv2D", "image", g.variable("k", 5, 5, 1, 8), strides=[1, 1, 1, 1], padding="VALID")
    g.node("relu", activation, g.node("add", "Add", "conv", g.variable("b", 8)))
    g.node("training", "Placeholder", shape=(), dtype=10)
    g.node("cond/Switch", "Switch", "relu", "training")
    g.node("cond/Merge", "Merge", g.node("cond/noise", "RandomShuffle", "cond/Switch:1"), "cond/Switch")
    g.node("mean", "Mean", "cond/Merge", g.constant("sides", [1, 2]))
    g.node("dropout/random", "RandomUniform", g.node("dropout/Shape", "Shape", "mean"))
    g.node("dropout/Floor", "Floor", g.node("dropout/add", "Add", "keep", "dropout/random"))
    g.node("dropout/mul", "Mul", g.node("dropout/div", "RealDiv", "mean", "keep"), "dropout/Floor")
    g.node("logits", "MatMul", "dropout/mul", g.variable("w", 8, 10))
    g.node("xent/Reshape", "Reshape", "logits", g.node("xent/Shape", "Shape", "logits"))
    g.node("xent", "SoftmaxCrossEntropyWithLogits", "xent/Reshape", "labels")
    g.node("gradients/logits_grad", "MatMul", "dropout/mul", "xent:1")
    g.node("train", "NoOp", "^gradients/logits_grad")
    g.proto.collection_def["train_op"].node_list.value.append("train")
    return g


@pytest.mark.parametrize("packed", [False, True])
def test_only_the_network_is_read_from_a_training_graph(tmp_path, packed):
    path = tmp_path / ("Digits.META.gz" if packed else "Digits.meta")
    path.write_bytes((gzip.compress if packed else bytes)(classifier().proto.SerializeToString()))
    model = wb.load_model(path)
    assert (model.name, model.has_weights, list(model.primitives().outputs)) == ("Digits", False, ["logits"])
    assert (wb.analyze(model)["parameters"], model.macs) == (208 + 80, 24 * 24 * 200 + 80)
    assert model.training_graph().macs == wb.analyze(model, "training")["macs"] == 2 * model.macs + 80


def test_an_unknown_operator_is_named(tmp_path):
    with pytest.raises(wb.UnsupportedError, match=r"relu \(Lgamma\)"):
        wb.load_model(classifier("Lgamma").save(tmp_path / "odd.meta"))


def test_a_graph_without_layers_is_refused(tmp_path):
    g = Meta()
    g.op("Relu", g.node("x", "Placeholder", shape=(-1, 4), dtype=1))
    with pytest.raises(wb.UnsupportedError, match="no convolution, matrix product or embedding"):
        wb.load_model(g.save(tmp_path / "bare.meta"))


def test_slices_splits_and_selects_are_numpys(tmp_path):
    g, generator = Meta(), np.random.default_rng(0)
    x, w = generator.normal(size=(3, 4, 5)).astype("f"), generator.normal(size=(3, 6, 5)).astype("f")
    y, z = g.op("BatchMatMul", g.node("x", "Placeholder", shape=x.shape, dtype=1), w, adj_y=True), x @ w.swapaxes(1, 2)
    masks = {"ellipsis_mask": 2, "new_axis_mask": 4, "shrink_axis_mask": 8, "end_mask": 1}
    signs = g.op("Greater", g.op("Sum", y, [1, 2]), 0.0)
    expected = {
        g.op("StridedSlice", y, [1, 0, 0, -1], [0] * 4, [1] * 4, **masks): z[1:, ..., None, -1],
        g.op("Slice", y, [0, 1, 2], [-1, 2, -1]): z[:, 1:3, 2:],
        g.op("Neg", g.op("SplitV", y, [1, -1, 2], 2) + ":1"): -z[..., 1:4],
        g.op("Neg", g.op("Unpack", y, axis=1, num=4) + ":2"): -z[:, 2],
        g.op("ReverseV2", y, [1]): z[:, ::-1],
        g.op("Select", signs, y, g.op("OnesLike", y, T=1)): np.where(z.sum((1, 2), keepdims=True) > 0, z, 1),
    }
    outputs = wb.load_model(g.save(tmp_path / "parts.meta")).reference({"x": x})
    for found, wanted in zip(outputs.values(), expected.values(), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5, strict=True)


def test_resnet34_is_the_zoos_at_any_image_size(shared):
    path, free = shared / "catamount" / "data" / "resnet34.meta.gz", ["batch", "image_height", "image_width"]
    ours, theirs = (wb.analyze(source, "training", free=free) for source in ("resnet34", path))
    assert (theirs["parameters"], theirs["macs"]) == (ours["parameters"], ours["macs"])


def test_broken_files_are_bad_input(tmp_path, monkeypatch):
    whole = classifier().proto.SerializeToString()
    monkeypatch.setattr(tensorflow, "MAX_FILE_BYTES", 2 * len(whole))
    cases = {b"": "no TensorFlow graph", whole[:200]: "truncated", gzip.compress(whole)[:99]: "damaged gzip"}
    for data, message in (cases | {gzip.compress(bytes(10**6)): "more than"}).items():
        (tmp_path / "bad.meta").write_bytes(data)
        with pytest.raises(wb.InputError, match=message):
            wb.load_model(tmp_path / "bad.meta")
