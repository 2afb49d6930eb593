"""Every operator's gradient, run by onnxruntime, against central differences of the forward pass in float64.

They must agree to within 0.2%, along random directions.
"""

import math
import re
from collections import defaultdict
from dataclasses import replace

import numpy as np
import onnx
import pytest

import workbench as wb
from workbench.ir import interpreter
from workbench.ir.passes.pipeline import to_primitives
from workbench.model.operators import OPERATORS
from workbench.model.parameters import learnt_weights
from workbench.model.weights import StoredWeight

CASES_AN_OPERATOR = 6  # Spread over those that ONNX has, to keep the suite quick.

# Their results are constants, truth values or whole numbers, or they have a test of their own.
NO_GRADIENT = {
    *("And", "Or", "Xor", "Not", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"),
    *("ArgMax", "ArgMin", "Ceil", "Floor", "Round", "Sign", "OneHot", "BatchNormalization"),
    *("Hardmax", "BitShift", "SequenceLength"),
}


def differences(model, inputs, targets, directions, step=1e-6):
    """How fast the summed mean squared errors change as the weights move in these directions."""
    source, losses = model._source, []
    for sign in (1, -1):
        moved = {name: StoredWeight.of(source.weights[name].load() + sign * step * d) for name, d in directions.items()}
        other = wb.Model(replace(source, weights={**source.weights, **moved}), "moved", model.dims, model.batch)
        graph = to_primitives(other._lowering.spelt(targets))  # Without folding, which rounds to float32.
        results = interpreter.run(graph, inputs, dtype=np.float64)
        losses.append(sum(np.mean((results[name] - target) ** 2) for name, target in targets.items()))
    return (losses[0] - losses[1]) / (2 * step), np.mean(losses)


def assert_gradients(model, inputs=None, most=99):
    graph, generator = model.training_graph(loss="mse", optimizer=None), np.random.default_rng(0)
    feeds = graph.random_inputs(0) | (inputs or {})
    targets = {labels.output: feeds[labels.tensor.name] for labels in graph._step.labels}
    outputs = graph.reference(feeds)
    names = list(learnt_weights(model._source, model._lowering))
    for group in np.array_split(names, min(most, len(names))):
        shapes = {str(name): model._source.weights[name].shape for name in group}
        directions = {name: generator.standard_normal(shape) for name, shape in shapes.items()}
        terms = [outputs.get(f"gradient/{name}", 0) * direction for name, direction in directions.items()]
        expected, loss = differences(model, feeds, targets, directions)
        scale = np.sqrt(sum(np.sum(term**2) for term in terms))
        assert abs(sum(map(np.sum, terms)) - expected) <= 2e-3 * scale + 1e-6 * loss, group
        assert outputs["loss"] == pytest.approx(loss, rel=1e-4)


def with_learnt_inputs(case, feeds):
    """The model with a small learnt offset on each float input, which also moves it off ties and corners."""
    proto, generator = onnx.ModelProto(), np.random.default_rng(1)
    proto.CopyFrom(case)
    node = proto.graph.node.pop()
    for name, array in feeds.items():
        if array.dtype == np.float32 and array.size:
            offset = np.asarray(generator.uniform(0.01, 0.02, array.shape), np.float32)
            proto.graph.initializer.append(onnx.numpy_helper.from_array(offset, f"{name}.weight"))
            proto.graph.node.append(onnx.helper.make_node("Add", [name, f"{name}.weight"], [f"{name}.moved"]))
            node.input[:] = [f"{name}.moved" if read == name else read for read in node.input]
    proto.graph.node.append(node)
    return proto


def is_within_its_domain(model, feeds):
    return not any(np.isnan(y).any() for y in interpreter.run(model.primitives(), feeds).values())


def needs_a_gradient(operator):
    without = ("Quantisation", "Constants and shapes", "Random numbers", "Refused")
    return operator not in NO_GRADIENT and OPERATORS[operator].family not in without


@pytest.mark.thorough
def test_every_operator_in_the_node_tests_of_onnx(node_cases):
    by_operator, checked = defaultdict(list), set()
    for name, case, feeds, expected in node_cases:
        results = [array for array in expected.values() if array.dtype == np.float32 and array.size]
        # Beside large numbers the offsets are lost in float32, and at zero variance there is no derivative.
        is_tame = all(np.abs(x).max(initial=0) < 1e4 for x in (*results, *feeds.values())) and "zero_var" not in name
        if results and is_tame and any(array.dtype == np.float32 and array.size for array in feeds.values()):
            by_operator[case.graph.node[0].op_type].append((name, case, feeds))
    for operator in filter(needs_a_gradient, by_operator):
        for name, case, feeds in by_operator[operator][:: math.ceil(len(by_operator[operator]) / CASES_AN_OPERATOR)]:
            model = wb.load_model(with_learnt_inputs(case, feeds))
            if not model._lowering.refusals and is_within_its_domain(model, feeds):
                print(name)
                with np.errstate(all="ignore"):
                    assert_gradients(model, feeds)
                checked.add(operator)
    spelt_out = {operator for operator in OPERATORS if any(re.search(rf"= {operator}\b", body) for body in BODIES)}
    assert not set(filter(needs_a_gradient, OPERATORS)) - checked - spelt_out


# What ONNX's node tests leave out. Each reads h, of shape (2, 4, 4), and may read the weights v and m.
BODIES = [
    "c = Cast<to = 11>(h) y = CastLike(c, h)",
    "s = SplitToSequence<axis = 1>(h) y = ConcatFromSequence<axis = 2>(s)",
    "s = SplitToSequence<axis = 2>(h) y = SequenceAt(s, one)",
    "e = SequenceEmpty() s = SequenceInsert(e, h) t = SequenceInsert(s, h) y = ConcatFromSequence<axis = 1>(t)",
    "s = SequenceConstruct(x, h) y = SequenceAt(s, one)",
    "b = com.microsoft.RelativePositionBias<max_distance = 4, is_bidirectional = 1>(m, four, four) "
    "i = Unsqueeze(h, last) t = Transpose<perm = [0, 3, 1, 2]>(i) y = Mul(t, b)",
    "y = CumSum<exclusive = 1, reverse = 1>(h, one)",
    "y = CumProd<exclusive = 1>(h, one)",
    'y = Einsum<equation = "bij,jk,bik->bk">(h, m, h)',
    "y = ReduceLogSumExp(h)",
    "y = Trilu(h, one)",
    "y = SimplifiedLayerNormalization(h, v)",
    "y = com.microsoft.SkipLayerNormalization(h, h, v, v)",
    "y = com.microsoft.SkipSimplifiedLayerNormalization(h, h, v)",
    "y = com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = 1>(h, h, h)",
    "p = Constant<value = int64[1] {0}>() t = Constant<value = float[4, 1] {1, 0.5, -1, 2}>() "
    "y = com.microsoft.RotaryEmbedding(h, p, t, t)",
    "n = Constant<value = int32[2] {3, 3}>() t = Constant<value = int32 {4}>() "
    "y = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(h, , , , , n, t)",
    "y = com.microsoft.BiasGelu(h, v)",
    "y = com.microsoft.FastGelu(h, v)",
    "y = com.microsoft.Gelu(h)",
    "y = com.microsoft.QuickGelu(h)",
    "a = com.microsoft.FusedMatMul<transA = 1, alpha = 0.5>(h, m) b = com.microsoft.TransposeMatMul(a, m) "
    'c = com.microsoft.FusedMatMulActivation<activation = "Tanh">(b, m) d = com.microsoft.GemmFastGelu(c, m, v) '
    'r = Gather(d, one) y = com.microsoft.FusedGemm<activation = "Tanh">(r, m, v)',
    "a = com.microsoft.BiasAdd(h, v, h) b = com.microsoft.BiasSplitGelu(a, v) "
    "y = com.microsoft.BiasSoftmax<axis = 2, is_inner_broadcast = 0>(b, b)",
    "i = Unsqueeze(h, first) k = Reshape(m, kernel) a = com.microsoft.NhwcFusedConv(i, k, v, i) "
    "b = com.microsoft.GroupNorm<groups = 2, activation = 1>(a, v, v) n = Transpose<perm = [0, 2, 3, 1]>(k) "
    "c = com.microsoft.SkipGroupNorm<groups = 1, activation = 0>(b, v, v, i) d = com.microsoft.NhwcConv(c, n) "
    "p = com.microsoft.NhwcMaxPool<kernel_shape = [1, 2]>(d) t = Transpose<perm = [0, 3, 1, 2]>(p) "
    'y = com.microsoft.FusedConv<activation = "Tanh">(t, k, v)',
    "i = Unsqueeze(h, first) g = Reshape(m, grid) y = com.microsoft.GridSample(i, g)",
    "e = com.microsoft.EmbedLayerNormalization(tokens, , m, m, , v, v) a = Add(e, h) j = Concat<axis = 1>(m, w, m) "
    "y = com.microsoft.Attention<num_heads = 2>(a, j)",
    "s = Unsqueeze(h, last) y = DFT(s)",
    'r = Gather(h, one) y = ScatterElements<reduction = "add">(m, rows, r)',
    "y = Gather<axis = 1>(h, often)",
    "t = Transpose(m) a = MatMul(h, m) b = MatMul(a, t) y = MatMul(m, b)",
    "f = Floor(h) y = Add(f, h)",
]


@pytest.mark.parametrize("body", BODIES)
def test_the_other_operators(make_proto, body):
    random = np.random.default_rng(0).standard_normal
    constants = {"one": 1, "four": 4, "rows": np.repeat([[0], [2], [2], [-1]], 4, 1), "often": [0] * 40 + [2]}
    constants |= {"first": [0], "last": [3], "kernel": [4, 4, 1, 1], "grid": [1, 2, 4, 2], "tokens": [[3, 0, 1, 1]]}
    text = f"g (float[2, 4, 4] x) => (float y) {{ h = Mul(x, w) {body} }}"
    assert_gradients(wb.load_model(make_proto(text, w=random((4, 4)), v=random(4), m=random((4, 4)), **constants)))


@pytest.mark.parametrize("seed", range(30))
def test_random_windows(make_proto, seed):
    generator = np.random.default_rng(seed)
    rank, groups = (1, 2, 2, 2, 3)[seed % 5], int(generator.integers(1, 3))

    def some(low, high, count=rank):
        return generator.integers(low, high + 1, count).tolist()

    operator = ("Conv", "ConvTranspose", "MaxPool", "Conv", "AveragePool", "Conv")[seed % 6]
    kernel = some(2, 3)
    settings = (
        f"kernel_shape = {kernel}, strides = {some(1, 3)}, pads = {some(0, 1, 2 * rank)}, dilations = {some(1, 2)}"
    )
    call = f"<{settings}, group = {groups}>(h, w, b)" if "Conv" in operator else f"<{settings}, ceil_mode = 1>(h)"
    shape = [2, 4, *some(6, 9)]
    arrays = {"shift": shape, "w": (4, 4 // groups, *kernel), "b": 4}
    text = f"g (float{shape} x) => (float y) {{ h = Add(x, shift) y = {operator}{call} }}"
    assert_gradients(wb.load_model(make_proto(text, **{k: generator.standard_normal(v) for k, v in arrays.items()})))


@pytest.mark.parametrize(
    ("name", "dims"),
    [
        ("resnet8_dynamo", {}),
        ("resnet8_legacy", {}),
        ("mobilenet_dynamo", {}),
        ("unet_dynamo", {}),
        ("vit_legacy", {"batch": 2}),
        ("gpt_dynamo", {"batch": 2, "seq": 6}),
        ("lstm_legacy", {"batch": 2, "seq": 5}),
        ("llama_opset23_dynamo", {"batch": 2, "seq": 5}),
    ],
)
def test_whole_exported_models(shared, name, dims):
    assert_gradients(wb.load_model(shared / "models" / f"{name}.onnx", dims=dims), most=3)
