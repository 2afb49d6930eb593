"""Seeded random settings of the operators whose lowering has the most cases, against onnxruntime."""

import numpy as np
import pytest

import workbench as wb
from workbench.core.errors import UnsupportedError
from workbench.crossbar import backend
from workbench.ir import Elementwise, MatMul, Move, Repeat, interpreter
from workbench.model import load_model

SEEDS = range(40)


def attributes(**values):
    def spell(value):
        return f'"{value}"' if isinstance(value, str) else str(np.asarray(value).tolist())

    return f"<{', '.join(f'{name}={spell(value)}' for name, value in values.items())}>"


def graph(shape, body):
    return f"g (float{np.asarray(shape).tolist()} x) => (float[] y) {{ {body} }}"


@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
def test_convolutions(check, make_proto, operator):
    for seed in SEEDS:
        r = np.random.default_rng(seed)
        rank, groups = r.integers(1, 4, 2)
        kernel, strides = r.integers(1, 4, (2, rank))
        settings = {"group": groups, "strides": strides}
        if seed % 4 == 0 and (operator == "Conv" or (kernel >= strides).all()):
            settings["auto_pad"] = str(r.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))
        else:
            settings |= {"dilations": r.integers(1, 3, rank), "pads": r.integers(0, 3, 2 * rank)}
            settings |= {"output_padding": r.integers(0, strides)} if operator == "ConvTranspose" else {}
        weight = r.normal(size=(3 * groups, 2, *kernel) if operator == "Conv" else (2 * groups, 3, *kernel))
        text = graph([2, 2 * groups, *r.integers(5, 9, rank)], f"y = {operator}{attributes(**settings)}(x, w, b)")
        assert check(make_proto(text, w=weight, b=r.normal(size=3 * groups))).count("Conv") == 1


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
def test_pooling(check, make_proto, operator):
    for seed in SEEDS:
        r = np.random.default_rng(seed)
        rank = r.integers(1, 4)
        kernel, strides = r.integers(1, 4, (2, rank))
        settings = {"kernel_shape": kernel, "strides": strides, "pads": r.integers(0, np.tile(kernel, 2))}
        settings |= {"ceil_mode": seed % 2} | ({"count_include_pad": seed // 2 % 2} if operator != "MaxPool" else {})
        check(make_proto(graph([2, 3, *r.integers(3, 9, rank)], f"y = {operator}{attributes(**settings)}(x)")))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(check, make_proto, mode):
    for seed in SEEDS:
        r = np.random.default_rng(seed)
        transform = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"][seed % 4]
        rounding = str(r.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]))
        settings = attributes(mode=mode, coordinate_transformation_mode=transform, nearest_mode=rounding)
        text = graph([1, 2, *r.integers(2, 12, 2)], f'y = Resize{settings}(x, "", "", sizes)')
        check(make_proto(text, sizes=[1, 2, *r.integers(2, 24, 2)]))


@pytest.mark.parametrize(("operator", "opset"), [("Upsample", 9), ("Resize", 10)])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_resize(check, make_proto, operator, opset, mode):
    scales = [1.0, 1, 2.5, 2 if opset == 9 else 0.6]
    check(make_proto(graph([1, 2, 4, 7], f'y = {operator}<mode="{mode}">(x, s)'), opset, s=scales))


@pytest.mark.parametrize(("operator", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers(check, make_proto, operator, gates):
    for seed in range(12):
        r = np.random.default_rng(seed)
        direction = ["forward", "reverse", "bidirectional"][seed % 3]
        ways = 2 if direction == "bidirectional" else 1
        settings = {"hidden_size": 3, "direction": direction} | ({"clip": 0.7} if seed > 8 else {})
        settings |= {"linear_before_reset": seed % 2} if operator == "GRU" else {}
        shapes = {"w": (3 * gates, 4), "r": (3 * gates, 3), "b": (6 * gates,), "h": (2, 3)}
        shapes |= {"c": (2, 3), "p": (9,)} if operator == "LSTM" and seed % 2 else {}
        constants = {name: r.normal(size=(ways, *shape)) for name, shape in shapes.items()}
        constants["lengths"] = np.array([5, 5 if seed % 4 else 2], np.int32)
        node = f"y, last = {operator}{attributes(**settings)}(x, w, r, b, lengths, {', '.join(list(shapes)[3:])})"
        model = load_model(make_proto(f"g (float[5,2,4] x) => (float[] y, float[] last) {{ {node} }}", **constants))
        check(model)
        assert (model.batch, model.macs) == (2, ways * 5 * 2 * 3 * gates * (4 + 3))
        bodies = [step.body for step in model.primitives().operations if isinstance(step, Repeat)]
        assert len(bodies) == ways
        for step in bodies[0]:
            assert isinstance(step, MatMul | Elementwise | Move) and step.output.shape[:2] == (5, 2)


@pytest.mark.parametrize("equation", ["bij,kj->bik", "bij,kj", "...j,kj->k...", "bij,ij->b", "bij,kj->"])
def test_einsum(check, make_proto, equation):
    weight = np.random.default_rng(0).normal(size=(3, 4))
    check(make_proto(graph([2, 3, 4], f'y = Einsum<equation="{equation}">(x, w)'), w=weight))


@pytest.mark.parametrize(
    ("node", "shape", "sizes"),
    [
        ("GatherElements<axis=0>", (2, 4, 5), 3),
        ("GatherElements<axis=1>", (2, 6, 3), 4),
        ("GatherElements<axis=-1>", (3, 4, 2), 5),
        ("GatherND", (6, 2), (3, 4)),
        ("GatherND", (3,), (3, 4, 5)),
        ("GatherND<batch_dims=1>", (3, 2, 1), 4),
        ("GatherND<batch_dims=1>", (3, 2), (4, 5)),
    ],
)
def test_gathers_with_indices_known_only_at_run_time(make_proto, node, shape, sizes):
    model = load_model(make_proto(f"g (float[3,4,5] x, int64{list(shape)} i) => (y) {{ y = {node}(x, i) }}"))
    inputs = model.random_inputs(0) | {"i": np.random.default_rng(0).integers(np.negative(sizes), sizes, shape)}
    chip = wb.load_hardware("isaac", core_count=4)
    found = backend.execute(wb.compile(model, chip), chip, inputs)
    np.testing.assert_array_equal(found["y"], model.reference(inputs)["y"], strict=True)


def test_a_constant_on_the_left_becomes_a_weight_matrix(check, make_proto):
    model = load_model(make_proto(graph([2, 3, 4], "y = MatMul(w, x)"), w=np.arange(15.0).reshape(5, 3)))
    check(model)
    (product,) = (step for step in model.primitives().operations if isinstance(step, MatMul))
    assert product.inputs[1].is_constant and product.inputs[1].shape == (3, 5)


def test_constant_branches_sequences_and_operators_without_a_rule(check, make_proto):
    body = """
        parts = SplitToSequence<axis=1>(x, two)
        part = SequenceAt(parts, one)
        angle = Det(k)
        y = If(yes) <
            then_branch = a () => (float[] t) { t = Mul(part, angle) },
            else_branch = b () => (float[] f) { f = Det(part) }>
    """
    assert check(make_proto(graph([1, 6], body), two=2, one=1, yes=True, k=[[0.3, 2.0], [1.0, 0.5]])) == ["Move", "mul"]


def test_outputs_that_are_inputs_or_constants(check, make_proto):
    text = "g (float[1,3] x) => (float[] y, int64[] n, float[1,3] x) { y = Identity(x) n = Shape(x) }"
    assert check(make_proto(text)) == []


def test_every_unsupported_node_is_listed_but_not_a_dead_one(make_proto):
    body = """
        [first] a = Det(x)
        b = Relu(a)
        [second] c = com.microsoft.Mystery(b)
        [third] d = Relu<surprise=1>(x)
        [dead] e = Det(x)
        y = Add(c, d)
    """
    with pytest.raises(UnsupportedError) as caught:
        load_model(make_proto(graph([1, 3], body)), batch=2).primitives()
    assert str(caught.value) == (
        "3 nodes are not supported: first (Det); second (com.microsoft.Mystery); third (Relu: attribute surprise)"
        ". Write it as other operators with @wb.operator('Det'), and load the model again"
    )


@pytest.mark.parametrize("kind", ["QOperator-QUInt8", "QOperator-QInt8", "QDQ-QInt8", "dynamic"])
def test_what_the_onnxruntime_quantiser_writes(check, tmp_path, kind):
    import onnx
    from onnxruntime import quantization

    from workbench.model import Builder

    net = Builder()
    x = net.conv(net.input((3, 8, 8)), 4, 3, padding=1, activation="leaky_relu")
    x = net.concat([net.add(x, net.conv(x, 4, 1)), net.multiply(x, net.activation(x, "sigmoid"))])
    model = net.build(net.dense(net.global_average_pool(net.average_pool(x, 2)), 5, activation="softmax"))
    paths = tmp_path / "float.onnx", tmp_path / "int8.onnx"
    onnx.save(model.to_onnx(), paths[0])
    samples = map(model.random_inputs, range(3))

    class Samples(quantization.CalibrationDataReader):
        def get_next(self):
            return next(samples, None)

    if kind == "dynamic":
        quantization.quantize_dynamic(*paths)
    else:
        layout, element = kind.split("-")
        options = {"quant_format": quantization.QuantFormat[layout], "activation_type": quantization.QuantType[element]}
        quantization.quantize_static(*paths, Samples(), per_channel=True, **options)
    assert "round" in check(paths[1])
    quantized = load_model(paths[1])
    assert (quantized.macs, quantized.tolerance) == (model.macs, 0.1 if kind == "dynamic" else 0.03)


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_breaks_ties_as_onnxruntime_does(make_proto, largest):
    text = f"g (float[1,6] x) => (float[] y, int64[] i) {{ y, i = TopK<largest = {largest}>(x, k) }}"
    model = wb.load_model(make_proto(text, k=[6]))
    inputs = {"x": np.array([[2, -np.inf, 2, np.inf, -np.inf, np.inf]], np.float32)}
    found = interpreter.run(model.primitives(), inputs)
    for name, expected in model.reference(inputs).items():
        np.testing.assert_array_equal(found[name], expected)


def test_an_integer_convolution_rounds_every_sum_as_onnxruntime_does(make_proto):
    """One sum in a hundred is a tie here but for float32's rounding, so the order of the arithmetic shows."""
    generator = np.random.default_rng(0)
    text = "g (uint8[1,8,24,24] x) => (uint8[] y) { y = QLinearConv(x, xs, zero, w, ws, zero, ys, zero) }"
    weights = generator.integers(126, 131, (16, 8, 3, 3), np.uint8)
    model = wb.load_model(make_proto(text, xs=0.1, ws=0.03, ys=0.3, zero=np.uint8(128), w=weights))
    assert wb.evaluate(model, "isaac", fidelity="verify").metrics["max_error"] == 0
