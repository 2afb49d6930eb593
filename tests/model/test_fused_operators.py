"""What onnxruntime's optimiser and quantiser write, against onnxruntime and against the operators that they replace."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

import workbench as wb
from workbench.ir import interpreter
from workbench.model import Builder

LEVELS = onnxruntime.GraphOptimizationLevel


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def whole(*numbers):
    return np.array(numbers, np.int32)


def steps(*shape):
    return np.random.default_rng(sum(shape)).integers(0, 256, shape).astype(np.uint8)


def small_cnn():
    net = Builder()
    x = net.conv(net.input((3, 8, 8)), 16, 3, padding=1, activation="leaky_relu")
    x = net.max_pool(net.add(x, net.conv(x, 16, 1, activation="sigmoid")), 2)
    return net.build(net.dense(net.global_average_pool(net.conv(x, 16, 3, activation="relu")), 5, activation="tanh"))


def optimised(proto, path, level):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath, options.log_severity_level = level, str(path), 4
    onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return onnx.load(path)


def test_an_optimised_model_has_the_counts_and_the_cost_of_the_plain_one(agrees, tmp_path):
    plain = small_cnn()
    proto = optimised(plain.to_onnx(), tmp_path / "fused.onnx", LEVELS.ORT_ENABLE_EXTENDED)
    assert {"FusedConv", "FusedGemm"} <= {node.op_type for node in proto.graph.node}
    fused = agrees(proto)
    for column in "macs", "flops", "parameters":
        assert wb.analyze(fused)[column] == wb.analyze(plain)[column]
    assert wb.analyze(fused, mode="training")["macs"] == wb.analyze(plain, mode="training")["macs"]
    for chip in "isaac", "systolic-64":
        assert wb.evaluate(fused, chip).metrics["latency_ms"] == pytest.approx(
            wb.evaluate(plain, chip).metrics["latency_ms"]
        )


def test_an_optimised_integer_model_has_its_channels_last(agrees, tmp_path):
    plain, paths = small_cnn(), (tmp_path / "float.onnx", tmp_path / "int8.onnx")
    onnx.save(plain.to_onnx(), paths[0])
    samples = map(plain.random_inputs, range(2))

    class Samples(quantization.CalibrationDataReader):
        def get_next(self):
            return next(samples, None)

    settings = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(*paths, Samples(), quant_format=quantization.QuantFormat.QOperator, **settings)
    proto = optimised(onnx.load(paths[1]), tmp_path / "last.onnx", LEVELS.ORT_ENABLE_ALL)
    assert "NhwcMaxPool" in {node.op_type for node in proto.graph.node}
    assert wb.analyze(agrees(proto))["parameters"] == wb.analyze(paths[1])["parameters"]
    assert wb.load_model(proto).macs == plain.macs


def test_a_model_laid_out_for_one_processor_is_refused_with_advice(make_proto):
    proto = make_proto("g (float[1,8,4,4] x) => (float[] y) { y = com.microsoft.nchwc.ReorderInput(x) }")
    proto.opset_import.add(domain="com.microsoft.nchwc", version=1)
    with pytest.raises(wb.UnsupportedError, match="ORT_ENABLE_EXTENDED"):
        wb.load_model(proto).primitives()


@pytest.mark.parametrize(
    "settings",
    [
        '"Relu"',
        '"Clip", activation_params = [-0.5, 2.0]',
        '"HardSigmoid", activation_params = [0.1, 0.3]',
        '"LeakyRelu", activation_params = [0.3]',
    ],
)
def test_a_convolution_adds_before_it_activates(agrees, make_proto, settings):
    call = f"com.microsoft.FusedConv<group = 2, pads = [1, 1, 1, 1], activation = {settings}>(x, w, b, x)"
    agrees(make_proto(f"g (float[2,4,5,5] x) => (float[] y) {{ y = {call} }}", w=normal(4, 2, 3, 3), b=normal(4)))


@pytest.mark.parametrize("side", "AB")
@pytest.mark.parametrize("turned", [0, 1])
def test_products_that_transpose(agrees, make_proto, side, turned):
    call = f"com.microsoft.FusedMatMul<alpha = 0.5, transBatch{side} = 1, trans{side} = {turned}>(a, b)"
    agrees(make_proto(f"g (float[3,3,3,3] a, float[3,3,3,3] b) => (float[] y) {{ y = {call} }}"))


MASKS = {
    "ends": whole(5, 3),
    "ends and starts": whole(5, 4, 0, 1),
    "keys": whole([1, 1, 1, 0, 1], [1, 0, 1, 1, 1]),
    "queries and keys": (normal(2, 3, 5) > -0.5).astype(np.int32) | whole(1, 0, 0, 0, 0),
}


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("mask", MASKS)
def test_attention_with_a_cache(agrees, make_proto, mask, causal):
    call = f"com.microsoft.Attention<num_heads = 2, unidirectional = {causal}>(x, w, b, kept, past)"
    text = f"g (float[2,3,6] x, float[2,2,2,2,4] past) => (float[] y, float[] present) {{ y, present = {call} }}"
    model = agrees(make_proto(text, w=normal(6, 24), b=normal(24), kept=MASKS[mask]))
    assert model.macs == 2 * 3 * 6 * 24 + 2 * (2 * 3 * 5 * 8)


def test_attention_with_narrower_values_and_a_bias_on_its_scores(agrees, make_proto):
    call = "com.microsoft.Attention<num_heads = 2, scale = 0.2, qkv_hidden_sizes = [8, 8, 4]>(x, w, b, , , scores)"
    text = f"g (float[2,3,6] x, float[1,2,3,3] scores) => (float[] y) {{ y = {call} }}"
    model = agrees(make_proto(text, w=normal(6, 20), b=normal(20)))
    projections, inner = 2 * 3 * 6 * 20, 2 * 3 * 3 * (8 + 4)
    assert wb.analyze(model, mode="training")["macs"] == 2 * projections + 3 * inner


@pytest.mark.parametrize("columns", [(), (24,)])
def test_quantised_attention(agrees, make_proto, columns):
    body = """q, step, zero = DynamicQuantizeLinear(x)
        y = com.microsoft.QAttention<num_heads = 2>(q, w, b, step, scale, kept, zero, middle)"""
    weights = {"w": steps(6, 24), "b": normal(24), "scale": abs(normal(*columns)) / 100, "middle": steps(*columns)}
    model = agrees(make_proto(f"g (float[2,5,6] x) => (float[] y) {{ {body} }}", kept=whole(5, 3), **weights), 1e-4)
    assert wb.analyze(model)["parameters"] == 6 * 24 + 24


@pytest.mark.parametrize("places", ["", "places"])
def test_embeddings(agrees, make_proto, places):
    call = f"com.microsoft.EmbedLayerNormalization(ids, kinds, words, table, segments, g, b, mask, {places})"
    inputs = "int32[batch,4] ids, int32[batch,4] kinds, int32[batch,4] mask"
    text = f"g ({inputs}) => (float[] y, int32[] n, float[] s) {{ y, n, s = {call} }}"
    tables = {"words": normal(900, 6), "table": normal(7, 6), "segments": normal(2, 6)}
    model = agrees(make_proto(text, g=normal(6), b=normal(6), places=whole([2, 3, 4, 6]), **tables), batch=2)
    assert wb.analyze(model)["bytes_accessed"] < tables["words"].nbytes / 10


def test_quantised_embeddings(agrees, make_proto):
    call = "com.microsoft.QEmbedLayerNormalization(ids, , words, table, , g, g, , s, s, , s, s, z, z, , z, z)"
    constants = {"words": steps(9, 6), "table": steps(7, 6), "g": steps(6), "s": 0.01, "z": np.uint8(120)}
    agrees(make_proto(f"g (int32[2,4] ids) => (float[] y, int32[] n) {{ y, n = {call} }}", **constants), 1e-4)


def test_a_quantised_choice(agrees, make_proto):
    call = "com.microsoft.QLinearWhere(c, a, s, z, b, t, z, t, z)"
    text = f"g (bool[2,1] c, uint8[2,5] a, uint8[2,5] b) => (uint8[] y) {{ y = {call} }}"
    agrees(make_proto(text, s=0.0137, t=0.02, z=np.uint8(120)), 0)


@pytest.mark.parametrize("columns", [(), (16,)])
def test_a_quantised_lstm(agrees, make_proto, columns):
    settings = 'hidden_size = 4, direction = "bidirectional"'
    call = f"com.microsoft.DynamicQuantizeLSTM<{settings}>(x, w, r, b, , , , , s, z, s, z)"
    scales = {"s": (1 + abs(normal(2, *columns))) / 400, "z": np.full((2, *columns), 128, np.uint8)}
    text = f"g (float[5,1,3] x) => (float[] y, float[] h) {{ y, h = {call} }}"
    model = agrees(make_proto(text, w=steps(2, 3, 16), r=steps(2, 4, 16), b=normal(2, 32), **scales), 0.01)
    assert (model.macs, wb.analyze(model)["parameters"]) == (5 * 2 * 7 * 16, 2 * 7 * 16 + 64)


TO_FIRST, TO_LAST = "Transpose<perm = [0, 3, 1, 2]>", "Transpose<perm = [0, 2, 3, 1]>"
# onnxruntime runs these only on a GPU. Each reads x, of shape (2, 3, 4, 4).
SPELLINGS = {
    "BiasAdd(x, v, x)": "a = Add(x, v) y = Add(a, x)",
    "BiasSplitGelu(x, v)": "a = Add(x, v) p, q = Split<axis = 3, num_outputs = 2>(a) g = Gelu(q) y = Mul(p, g)",
    "GemmFastGelu(x, m, v)": 'p = MatMul(x, m) a = Add(p, v) y = Gelu<approximate = "tanh">(a)',
    "BiasSoftmax<axis = 3, is_inner_broadcast = 0>(x, m)": "a = Add(x, m) y = Softmax(a)",
    "BiasSoftmax<axis = 2, is_inner_broadcast = 1>(x, each)": "a = Add(x, each) f = Flatten<axis = 2>(a) "
    "s = Softmax(f) n = Shape(x) y = Reshape(s, n)",
    "GroupNorm<groups = 2, activation = 1>(x, v, v)": f"t = {TO_FIRST}(x) "
    f"n = GroupNormalization<num_groups = 2>(t, v, v) s = Sigmoid(n) a = Mul(n, s) y = {TO_LAST}(a)",
    "SkipGroupNorm<groups = 2, activation = 0>(x, v, v, x, v)": f"a = Sum(x, v, x) t = {TO_FIRST}(a) "
    f"n = GroupNormalization<num_groups = 2>(t, v, v) y = {TO_LAST}(n)",
    "NhwcConv(x, k, v)": f"t = {TO_FIRST}(x) w = {TO_FIRST}(k) c = Conv(t, w, v) y = {TO_LAST}(c)",
    'NhwcFusedConv<activation = "Relu">(x, u, v, x)': f"t = {TO_FIRST}(x) c = Conv(t, u, v) a = Add(c, t) r = Relu(a) "
    f"y = {TO_LAST}(r)",
    "MultiHeadAttention<num_heads = 2>(packed)": "a, b, c = Split<axis = 3, num_outputs = 3>(packed) "
    "q = Reshape(a, tokens) k2 = Reshape(b, tokens) v2 = Reshape(c, tokens) "
    "y = com.microsoft.MultiHeadAttention<num_heads = 2>(q, k2, v2)",
}


@pytest.mark.parametrize("call", SPELLINGS)
def test_operators_for_a_gpu_are_what_they_replace(agrees, make_proto, call):
    constants = {"v": normal(4), "m": normal(4, 4), "k": normal(4, 2, 1, 4), "u": normal(4, 4, 1, 1)}
    constants |= {"each": normal(2, 1, 4, 4), "heads": [2, 4, 2, 3, 2], "tokens": [2, 4, 4]}
    fused, spelt = (
        make_proto(f"g (float[2,3,4,4] x) => (float[] y) {{ packed = Reshape(x, heads) {body} }}", 21, **constants)
        for body in (f"y = com.microsoft.{call}", SPELLINGS[call])
    )
    assert wb.analyze(agrees(fused, like=spelt))["flops"] == wb.analyze(spelt)["flops"]


def test_a_quantised_mean(agrees, make_proto):
    fused = "y = com.microsoft.QLinearReduceMean<axes = [1], keepdims = 0>(x, s, z, t, z)"
    spelt = "r = DequantizeLinear(x, s, z) m = ReduceMean<axes = [1], keepdims = 0>(r) y = QuantizeLinear(m, t, z)"
    fused, spelt = (
        make_proto(f"g (uint8[2,5,3] x) => (uint8[] y) {{ {body} }}", 17, s=0.0137, t=0.02, z=np.uint8(120))
        for body in (fused, spelt)
    )
    agrees(fused, 0, like=spelt)


@pytest.mark.parametrize("scale", [1 / 255, 1 / 256, 0.0013])
def test_a_quantised_softmax_rounds_as_onnxruntime_does(agrees, make_proto, scale):
    call = "com.microsoft.QLinearSoftmax<axis = -1, opset = 13>(x, s, z, t, z)"
    agrees(make_proto(f"g (uint8[9,5] x) => (uint8[] y) {{ y = {call} }}", s=0.03, t=scale, z=np.uint8(0)), 0)


@pytest.mark.parametrize("kind", [MatMulBnb4Quantizer.FP4, MatMulBnb4Quantizer.NF4])
def test_weights_in_four_bit_floats(agrees, make_proto, kind):
    plain = make_proto("g (float[2,33] x) => (float[] y) { y = MatMul(x, w) }", w=normal(33, 7))
    quantiser = MatMulBnb4Quantizer(plain, kind, 16)
    quantiser.process()
    assert [node.op_type for node in quantiser.model.model.graph.node] == ["MatMulBnb4"]
    assert wb.analyze(agrees(quantiser.model.model))["parameters"] == 33 * 7


def test_float_weights_that_the_graph_rounds_are_parameters(agrees, make_proto, tmp_path):
    body = "q = QuantizeLinear(w, s, z) r = DequantizeLinear(q, s, z) y = MatMul(x, r)"
    constants = {"w": normal(32, 8), "s": np.full(8, 0.02), "z": np.zeros(8, np.int8)}
    proto = make_proto(f"g (float[2,32] x) => (float[] y) {{ {body} }}", **constants)
    folded = optimised(proto, tmp_path / "folded.onnx", LEVELS.ORT_ENABLE_EXTENDED)
    assert wb.analyze(agrees(proto))["parameters"] == wb.analyze(folded)["parameters"] == 32 * 8


def test_eight_bit_weights_that_the_optimiser_packs(make_proto, tmp_path):
    text = "g (float[2,32] x) => (float[] y) { r = DequantizeLinear(w, s, z) y = MatMul(x, r) }"
    plain = make_proto(text, w=steps(32, 8).view(np.int8), s=0.02, z=np.int8(0))
    packed = optimised(plain, tmp_path / "packed.onnx", LEVELS.ORT_ENABLE_EXTENDED)
    assert wb.analyze(packed)["parameters"] == 32 * 8
    assert wb.evaluate(packed, "isaac", fidelity="verify").status == "ok"


@pytest.mark.parametrize("both_ways", [0, 1])
def test_t5s_buckets_of_distances(make_proto, both_ways):
    call = f"com.microsoft.RelativePositionBias<max_distance = 128, is_bidirectional = {both_ways}>(table, n, n)"
    text = f"g (float[1,2,n,n] x) => (float[] y) {{ s = Shape(x) n = Gather(s, two) b = {call} y = Add(x, b) }}"
    model = wb.load_model(make_proto(text, table=np.arange(64.0).reshape(32, 2), two=2), dims={"n": 150})
    y = interpreter.run(model.primitives(), {"x": np.zeros((1, 2, 150, 150))})["y"][0]
    # The first distance of each bucket, from T5's formula.
    starts = [*range(9), 12, 16, 23, 32, 46, 64, 91]
    if not both_ways:
        starts = [*range(17), 19, 21, 24, 27, 31, 35, 40, 46, 52, 59, 67, 77, 87, 99, 113]
    behind = np.repeat(np.arange(len(starts)), np.diff([*starts, 150]))
    np.testing.assert_array_equal(y[:, :, 0], [behind, behind + 32])
    np.testing.assert_array_equal(y[0, 0, 1:], both_ways * (behind[1:] + 16))
    assert wb.analyze(model, free=["n"]).grid(n=9)["parameters"][0] == 64


@pytest.mark.parametrize(("lowest", "learnt"), [(-1, 18), (-1e9, 0)])
def test_a_bias_on_scores_is_a_parameter_and_a_mask_is_not(agrees, make_proto, lowest, learnt):
    text = "g (float[1,3,4] x) => (float[] y) { y = com.microsoft.Attention<num_heads = 2>(x, w, b, , , scores) }"
    proto = make_proto(text, w=normal(4, 12), b=normal(12), scores=np.triu(np.full((1, 2, 3, 3), float(lowest)), 1))
    assert wb.analyze(agrees(proto))["parameters"] == 5 * 12 + learnt


def test_a_mask_that_is_stored_as_bytes_is_no_parameter(agrees, make_proto):
    text = "g (float[4,4] x) => (float[] y) { c = Cast<to = 9>(bias) h = MatMul(x, w) y = Where(c, h, x) }"
    model = agrees(make_proto(text, bias=np.tri(4, dtype=np.uint8), w=np.eye(4)))
    assert model.summary()["parameters"].sum() == 16


def test_a_token_that_is_joined_on_in_integers_is_a_parameter(agrees, make_proto):
    call = "com.microsoft.QLinearConcat<axis = 1>(s, z, token, s, z, x, s, z)"
    proto = make_proto(
        f"g (uint8[1,3,4] x) => (uint8[] y) {{ y = {call} }}", token=steps(1, 1, 4), s=0.1, z=np.uint8(9)
    )
    assert wb.analyze(agrees(proto))["parameters"] == 4


def test_a_hard_swish_that_the_optimiser_spells_out_is_one_pass(make_proto, tmp_path):
    text = "g (float[1,8,16,16] x) => (float[] y) { h = Conv(x, w) y = HardSwish(h) }"
    plain = make_proto(text, w=normal(8, 8, 1, 1))
    spelt = optimised(plain, tmp_path / "spelt.onnx", LEVELS.ORT_ENABLE_EXTENDED)
    assert "HardSigmoid" in {node.op_type for node in spelt.graph.node}
    assert len({wb.evaluate(each, "systolic-64").metrics["latency_ms"] for each in (plain, spelt)}) == 1
