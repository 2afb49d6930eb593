"""Each pass as a printed before and after. `check` also runs the result against onnxruntime, and verifies it."""

from dataclasses import replace
from textwrap import dedent

import numpy as np
import pytest

import workbench as wb
from workbench.core.result import COUNT_COLUMNS
from workbench.ir import Repeat, counts
from workbench.ir.verifier import faults

RANDOM = np.random.default_rng(0)
CONSTANTS = {
    **{name: RANDOM.normal(size=(16, 16)) / 4 for name in ("w", "w2", "w3", "w4")},
    **{name: RANDOM.normal(size=16) for name in ("g", "b")},
    **{"half": 0.5, "one": 1.0, "two": 2.0, "eps": 1e-5, "root2": 2**0.5, "share": 1 / 16, "step": 0.05},
    **{"last": [-1], "zero": np.int8(3), "mask": np.triu(np.full((8, 8), -1e4), 1)},
}
CENTRED = "u = ReduceMean(h, last) d = Sub(h, u) q = Mul(d, d) v = ReduceMean(q, last) a = Add(v, eps) r = Sqrt(a) "
NORM = "z = LayerNormalization(h, g, b)"
SPELLINGS = {
    "layer norm": (NORM, CENTRED + "n = Div(d, r) s = Mul(n, g) z = Add(s, b)"),
    "layer norm, scaled first": (NORM, CENTRED + "s = Mul(g, d) n = Div(s, r) z = Add(b, n)"),
    "TensorFlow's layer norm": (
        NORM,
        CENTRED + "i = Reciprocal(r) k = Mul(i, g) s = Mul(h, k) m = Mul(u, k) o = Sub(b, m) z = Add(s, o)",
    ),
    "layer norm by sums": (
        NORM,
        "t = ReduceSum(h, last) u = Mul(t, share) d = Sub(h, u) q = Pow(d, two) p = ReduceSum(q, last) "
        "v = Mul(p, share) a = Add(v, eps) r = Sqrt(a) n = Div(d, r) s = Mul(n, g) z = Add(s, b)",
    ),
    "RMS norm": (
        "z = RMSNormalization(h, g)",
        "c = Cast<to=1>(h) q = Pow(c, two) v = ReduceMean(q, last) a = Add(v, eps) r = Sqrt(a) i = Div(one, r) "
        "n = Mul(c, i) z = Mul(g, n)",
    ),
    "softmax": (
        "z = Softmax(h)",
        "m = ReduceMax(h, last) d = Sub(h, m) e = Exp(d) t = ReduceSum(e, last) z = Div(e, t)",
    ),
    "plain softmax": ("z = Softmax(h)", "e = Exp(h) t = ReduceSum(e, last) i = Reciprocal(t) z = Mul(i, e)"),
    "GELU": ("z = Gelu(h)", "s = Div(h, root2) e = Erf(s) p = Add(e, one) m = Mul(h, p) z = Mul(m, half)"),
}


@pytest.fixture
def load(make_proto, check):
    def load(body):
        proto = make_proto(f"g (float[2,8,16] x) => (float[] y) {{ {body} }}", 23, **CONSTANTS)
        check(proto)
        return wb.load_model(proto)

    return load


def assert_prints(graph, expected):
    assert str(graph) == dedent(expected).strip()


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_has_the_same_counts_and_the_same_price_on_every_kind_of_hardware(load, name):
    def figures(model):
        for mode in "inference", "training":
            yield from wb.analyze(model, mode).metrics[list(COUNT_COLUMNS)]
        for chip, mode in ("isaac", "latency"), ("systolic-64", "latency"), ("systolic-64", "training"):
            yield from wb.evaluate(model, chip, mode=mode).metrics[["latency_ms", "energy_pj"]]
        yield wb.evaluate(model, wb.load_hardware("dgx-a100", devices_per_node=2)).metrics["latency_ms"]

    fused, spelt = (load(f"h = MatMul(x, w) {body} y = MatMul(z, w2)") for body in SPELLINGS[name])
    assert len(spelt.graph().operations) == 3
    assert list(figures(spelt)) == list(figures(fused))


def test_a_norm_is_one_operation_and_expands_again(load):
    model = load("h = Identity(x) " + CENTRED + "y = Div(d, r)")
    assert_prints(
        model.graph(),
        """
        input x: float32[2*,8,16]
        %1: float32[2*,8,16] = norm(x, 1, 0, axes=(2,), epsilon=1e-05, centred=True)  # div_1
        output y = %1
        """,
    )
    assert_prints(
        model.primitives(),
        """
        input x: float32[2*,8,16]
        %1: float32[2*,8,1] = reduce mean(x, axes=(2,))  # div_1
        %2: float32[2*,8,16] = sub(x, %1)  # div_1
        %3: float32[2*,8,16] = mul(%2, %2)  # div_1
        %4: float32[2*,8,1] = reduce mean(%3, axes=(2,))  # div_1
        %5: float32[2*,8,1] = add(%4, 1e-05)  # div_1
        %6: float32[2*,8,1] = rsqrt(%5)  # div_1
        %7: float32[2*,8,16] = mul(%2, %6)  # div_1
        output y = %7
        """,
    )


@pytest.mark.parametrize(
    "body",
    [
        CENTRED + "n = Div(d, r) y = Add(n, v)",  # The variance is read again.
        CENTRED + "y = Div(h, r)",  # It divides what was not centred.
        "e = Exp(h) f = Exp(e) t = ReduceSum(f, last) y = Div(e, t)",
    ],
)
def test_what_only_resembles_an_idiom_is_kept(load, body):
    text = str(load("h = Identity(x) " + body).graph())
    assert "norm(" not in text and "softmax(" not in text


def test_attention_is_one_operation_whose_steps_keep_their_layers(load):
    model = load(
        "k = Transpose<perm=[0,2,1]>(x) s = MatMul(x, k) c = Div(s, two) m = Add(c, mask) "
        "p = Softmax(m) y = MatMul(p, x)"
    )
    assert_prints(
        model.graph(),
        """
        input x: float32[2*,8,16]
        %1: float32[2*,16,8] = transpose(x, axes=(0,2,1))  # transpose_1
        %2: float32[2*,8,16] = attention(x, %1, x, weight float32[8,8], scale=0.5)  # matmul_2
        output y = %2
        """,
    )
    layers = dict.fromkeys(operation.layer for operation in model.primitives().operations)
    assert list(layers) == list(model.summary()["layer"])
    attention, scores = model.graph().operations[-1], 2 * 8 * 8
    assert counts.macs(attention) == model.macs == scores * 2 * 16
    assert counts.flops(attention) == wb.analyze(model)["flops"] == scores * (2 * 2 * 16 + 1 + 1 + 3)


@pytest.mark.parametrize(
    "ending",
    [
        "p = Softmax(s) y = MatMul(p, s)",
        "p = Softmax(s) y = MatMul(p, p)",
        "u = Add(s, s) p = Softmax(u) y = MatMul(p, x)",
    ],
)
def test_attention_that_reads_its_own_steps_does_no_work_twice(load, ending):
    model = load(f"k = Transpose<perm=[0,2,1]>(x) s = MatMul(x, k) {ending}")
    assert "attention" not in str(model.graph())
    assert sum(map(counts.macs, model.primitives().operations)) == model.macs


def test_a_quantize_and_its_dequantize_are_one_rounding(load):
    model = load("q = QuantizeLinear(x, step, zero) y = DequantizeLinear(q, step, zero)")
    assert "%1: float32[2*,8,16] = rounding(x, 0.05, 3, low=-128, high=127)" in str(model.graph())
    assert "%5: int8[2*,8,16] = min(%4, 127)  # quantizelinear_1" in str(model.primitives())


BLOCKS = "a = Relu(x) b1 = MatMul(a, w) c1 = Add(a, b1) b2 = MatMul(c1, w2) c2 = Add(c1, b2) b3 = MatMul(c2, w3) "


def test_equal_blocks_are_kept_once_and_each_keeps_its_own_weights(load):
    model = load(BLOCKS + "y = Add(c2, b3)")
    assert_prints(
        model.graph(),
        """
        input x: float32[2*,8,16]
        %1: float32[2*,8,16] = relu(x)  # relu_1
        repeat 3 blocks from %2 = %1  # matmul_1
          %3: float32[2*,8,16] = matmul(%2, weight float32[16,16])  # matmul_3
          %4: float32[2*,8,16] = add(%2, %3)  # add_3
          next %4
        output y = %4
        """,
    )
    assert sum(map(counts.macs, model.graph().operations)) == 3 * 2 * 8 * 16 * 16
    assert [operation.layer for operation in model.primitives().operations] == list(model.summary()["layer"])


def test_a_block_that_is_read_from_further_on_is_not_repeated(load):
    assert "repeat 2 blocks" in str(load(BLOCKS + "c3 = Add(c2, b3) y = Mul(c3, c1)").graph())
    assert "repeat" not in str(load(BLOCKS + "c3 = Add(c2, b3) m = Mul(c3, c1) y = Mul(m, b2)").graph()).split("%3")[0]


@pytest.mark.parametrize(("name", "count"), [("vit_tiny", 12), ("gpt2", 12), ("bert_large", 24)])
def test_a_transformer_holds_one_block(name, count):
    model = wb.load_model(name)
    (repeat,) = (each for each in model.graph().operations if isinstance(each, Repeat))
    assert repeat.count == count and len(model.graph().operations) < 20
    assert sum(map(counts.macs, model.graph().operations)) == model.macs
    assert not faults(model.graph()) + faults(model.primitives())


@pytest.mark.parametrize("name", ["vit_tiny", "word_lm", "speech_attention", "cifar10_cnn_split"])
def test_the_batch_axis_is_the_one_that_grows_with_the_batch(name):
    dims = {"decoder_steps": 3} if name == "speech_attention" else {}
    two, five = (wb.load_model(name, batch=batch, dims=dims)._lowering.tensors for batch in (2, 5))
    for key, tensor in two.items():
        grown = [axis for axis, size in enumerate(tensor.shape) if size != five[key].shape[axis]]
        assert tensor.is_constant or grown == [tensor.batch.axis], key


def test_tensors_have_their_types_and_roles(load):
    model = load(
        "h = MatMul(x, w) i = ArgMax<axis=2, keepdims=0>(h) r = Gather(w2, i) l = Less(r, h) y = Where(l, r, h)"
    )
    found = {name: (x.element.name, x.role) for name, x in model.graph().values.items() if name in "xwirl"}
    assert found == {
        "x": ("float32", "activation"),
        "w": ("float32", "weight"),
        "i": ("int64", "index"),
        "r": ("float32", "activation"),
        "l": ("bool", "activation"),
    }
    step = load("y = MatMul(x, w)").training_graph()
    assert {x.output.role for node in step.nodes if node.role == "weight_gradient" for x in node.operations} == {
        "gradient"
    }


def test_the_verifier_names_what_is_wrong(load):
    graph = load("h = MatMul(x, w) y = Relu(h)").graph()
    product, relu = graph.operations
    assert faults(replace(graph, operations=(relu, product))) == [
        f"relu_1 reads {product.output.name} before it is made"
    ]
    assert faults(replace(graph, operations=(product,))) == ["nothing makes the output y"]
    narrow = replace(product, inputs=(product.inputs[0], replace(product.inputs[1], shape=(16, 4))))
    assert faults(replace(graph, operations=(narrow, relu))) == [
        "matmul_1 cannot make (2, 8, 16) from (2, 8, 16) and (16, 4)"
    ]
