"""`If`, `Loop` and `Scan`, against onnxruntime and counts worked out on paper."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest

import workbench as wb
from workbench.cluster.layers import workload_of
from workbench.core.errors import InputError, UnsupportedError
from workbench.ir import interpreter, verifier

WEIGHTS = {"W": (4, 6), "U": (6, 6), "V": (6, 3), "K": (2, 2, 3, 3), "gain": (6,), "table": (9, 4), "stack": (5, 6, 6)}
NUMBERS = """zero = Constant<value = int64 {0}>() one = Constant<value = int64 {1}>()
    first = Constant<value_ints = [0]>() second = Constant<value_ints = [1]>() yes = Constant<value = bool {1}>()
    forever = Constant<value = int64 {9223372036854775807}>()"""
CELL = "a = MatMul(xt, W) b = MatMul(h, U) c = Add(a, b) g = Tanh(c)"
SEQUENCE = "float[batch, T, 4] x, float[batch, 6] h0"
LENGTH = "shape = Shape(x) n = Gather(shape, one)"
STEP = 4 * 6 + 6 * 6

# The inputs, the nodes, and the multiply-accumulates of a turn for one sample.
CASES = {
    "for": (
        SEQUENCE,
        f"""{LENGTH} last, y = Loop(n, yes, h0) <body = b (int64 i, bool go, h) => (bool on, g, o) {{
            on = Identity(go) xt = Gather<axis = 1>(x, i) {CELL} o = MatMul(g, V) }}>""",
        STEP + 18,
    ),
    "while on a counter, with a weight passed as a state": (
        SEQUENCE,
        f"""{LENGTH} start = Less(zero, n) end, last, same, y = Loop(forever, start, zero, h0, V)
            <body = b (int64 i, bool go, int64 t, h, v) => (bool on, u, g, w, o) {{
            xt = Gather<axis = 1>(x, t) {CELL} o = MatMul(g, v) w = Identity(v) u = Add(t, one) on = Less(u, n) }}>""",
        STEP + 18,
    ),
    "scan backwards along other axes": (
        SEQUENCE,
        f"""last, y = Scan(h0, x) <num_scan_inputs = 1, scan_input_axes = [-2], scan_input_directions = [1],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = b (h, xt) => (g, o) {{ {CELL} o = Relu(g) }}>""",
        STEP,
    ),
    "sequences": (
        SEQUENCE,
        f"""parts = SplitToSequence<axis = 1, keepdims = 0>(x) n = SequenceLength(parts) none = SequenceEmpty()
            last, all = Loop(n, yes, h0, none) <body = b (int64 i, bool go, h, s) => (bool on, g, more) {{
            on = Identity(go) xt = SequenceAt(parts, i) {CELL} more = SequenceInsert(s, g) }}>
            y = ConcatFromSequence<axis = 1>(all)""",
        STEP,
    ),
    "two layers, a norm and a delay": (
        SEQUENCE,
        f"""p, last, q, y = Scan(h0, h0, h0, x) <num_scan_inputs = 1, scan_input_axes = [1],
            body = b (h, k, old, xt) => (g, m, new, o) {{ {CELL} d = MatMul(k, U) e = Add(d, g)
            m = LayerNormalization(e, gain) new = Relu(m) o = Add(old, m) }}>""",
        STEP + 36,
    ),
    "attention": (
        f"{SEQUENCE}, float[batch, 7, 6] memory",
        f"""last, y = Scan(h0, x) <num_scan_inputs = 1, scan_input_axes = [1], body = b (s, xt) => (g, o) {{
            keys = Transpose<perm = [0, 2, 1]>(memory) q = Unsqueeze(s, second) scores = MatMul(q, keys)
            p = Softmax(scores) mixed = MatMul(p, memory) h = Squeeze(mixed, second) {CELL} o = Identity(p) }}>""",
        STEP + 2 * 7 * 6,
    ),
    "convolutions": (
        "float[batch, T, 2, 4, 4] x, float[batch, 2, 4, 4] h0",
        """last, y = Scan(h0, x) <num_scan_inputs = 1, scan_input_axes = [1], body = b (h, xt) => (g, o) {
            a = Conv<pads = [1, 1, 1, 1]>(xt, K) b = Conv<pads = [1, 1, 1, 1]>(h, K) c = Add(a, b) g = Tanh(c)
            o = GlobalAveragePool(g) }>""",
        2 * 32 * 18,
    ),
    "nested": (
        SEQUENCE,
        f"""three = Constant<value = int64 {{3}}>() last, y = Scan(h0, x) <num_scan_inputs = 1, scan_input_axes = [1],
            body = b (h, xt) => (float[batch, 6] r, float[batch, 6] o) {{ {CELL}
            r = Loop(three, yes, g) <body = c (int64 i, bool go, k) => (on, m) {{
            on = Identity(go) d = MatMul(k, U) m = Tanh(d) }}> o = Relu(r) }}>""",
        STEP + 3 * 36,
    ),
}
UNLIKE = {
    "slices by the turn": (
        SEQUENCE,
        f"""{LENGTH} last, y = Loop(n, yes, h0) <body = b (int64 i, bool go, h) => (bool on, g, o) {{
            on = Identity(go) from = Unsqueeze(i, first) to = Add(from, one) cut = Slice(x, from, to, second)
            xt = Squeeze(cut, second) {CELL} o = Relu(g) }}>""",
        STEP,
    ),
    "a state that grows": (
        SEQUENCE,
        f"""{LENGTH} y0 = Unsqueeze(h0, second) last, y = Loop(n, yes, h0, y0)
            <body = b (int64 i, bool go, h, past) => (bool on, g, all) {{ on = Identity(go) xt = Gather<axis = 1>(x, i)
            {CELL} new = Unsqueeze(g, second) all = Concat<axis = 1>(past, new) }}>""",
        STEP,
    ),
    "a branch on the turn": (
        SEQUENCE,
        f"""{LENGTH} last, y = Loop(n, yes, h0) <body = b (int64 i, bool go, h) => (bool on, g, o) {{ on = Identity(go)
            xt = Gather<axis = 1>(x, i) {CELL} starts = Equal(i, zero)
            o = If(starts) <then_branch = t () => (r) {{ r = Relu(g) }},
            else_branch = e () => (r) {{ r = Neg(g) }}> }}>""",
        STEP,
    ),
    "weights for each turn": (
        "float[batch, 6] h0, float[T] unused",
        """last, y = Scan(h0, stack) <num_scan_inputs = 1, body = b (h, w) => (g, o) {
            b = MatMul(h, w) g = Tanh(b) o = Relu(g) }>""",
        36,
    ),
}
COUNTED = f"""last, y = Loop(n, yes, h0) <body = b (int64 i, bool go, h) => (bool on, g, o) {{
    on = Identity(go) xt = Gather<axis = 1>(x, i) {CELL} o = Relu(g) }}>"""
BRANCHES = """y = Relu(x) last = If(flag) <
    then_branch = t () => (r) <float[6, 1] own = {1, 2, 3, 4, 5, 6}> { r = MatMul(x, own) },
    else_branch = e () => (r) <float[3, 1] own = {1, 2, 3}> { a = MatMul(x, V) r = MatMul(a, own) }>"""


def network(inputs: str, nodes: str) -> onnx.ModelProto:
    text = f'<ir_version: 8, opset_import: ["": 17]> net ({inputs}) => (last, y) {{ {NUMBERS} {nodes} }}'
    proto, generator = onnx.parser.parse_model(text), np.random.default_rng(0)
    for name in set(re.findall(r"\w+", nodes)) & set(WEIGHTS):
        values = generator.normal(0, 0.4, WEIGHTS[name]).astype(np.float32)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return proto


def assert_runs_as(model: wb.Model, proto: onnx.ModelProto) -> None:
    options, inputs = onnxruntime.SessionOptions(), model.random_inputs()
    options.log_severity_level = 3
    expected = onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, inputs)
    assert not verifier.faults(model.primitives())
    for ours, theirs in zip(interpreter.run(model.primitives(), inputs).values(), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, strict=True)


@pytest.mark.parametrize("case", [*CASES, *UNLIKE])
def test_a_loop_computes_and_counts_what_its_turns_do(case):
    inputs, nodes, macs = (CASES | UNLIKE)[case]
    model = wb.load_model(proto := network(inputs, nodes), dims={"T": 5}, batch=2)
    assert_runs_as(model, proto)
    summary, analysis = model.summary(), wb.analyze(model)
    assert model.macs == summary["macs"].sum() == analysis["macs"] == 2 * 5 * macs
    stored = sum(np.prod(tensor.dims) for tensor in proto.graph.initializer)
    assert summary["parameters"].sum() == analysis["parameters"] == stored
    assert summary["layer"].is_unique


@pytest.mark.parametrize("case", CASES)
def test_more_trips_make_no_more_operations(case):
    inputs, nodes, macs = CASES[case]
    short, long = (wb.load_model(network(inputs, nodes), dims={"T": trips}) for trips in (300, 10_000))
    assert long.macs == 10_000 * macs
    assert len(repr(long.graph()).splitlines()) == len(repr(short.graph()).splitlines())
    formulas = wb.analyze(short, "training", loss="mse", free="T").grid(T=10_000)
    assert formulas["flops"][0] == wb.analyze(long, "training", loss="mse")["flops"]


@pytest.mark.parametrize("case", ["for", "attention", "convolutions", "nested"])
def test_a_loop_verifies_on_a_crossbar(case):
    model = wb.load_model(network(*CASES[case][:2]), dims={"T": 5}, batch=2)
    assert wb.evaluate(model, "isaac", fidelity="verify").status == "ok"


def test_a_cluster_trains_a_loop_as_one_layer():
    model = wb.load_model(network(*CASES["nested"][:2]), dims={"T": 5}, batch=8)
    loop, *losses = workload_of(model, "sgd").layers
    assert all(layer.is_loss or layer.edges for layer in losses)
    assert sum(kernel.macs for kernel in loop.forward) == model.macs
    assert wb.evaluate(model, "dgx-a100").status == "ok"


@pytest.mark.parametrize("condition", ["Identity(go)", "Identity(yes)", "Cast<to = 9>(one)"])
def test_too_many_unlike_turns_are_refused_after_the_first(condition):
    inputs, nodes, _ = UNLIKE["slices by the turn"]
    model = wb.load_model(network(inputs, nodes.replace("Identity(go)", condition)), dims={"T": 100_000})
    assert "limit of 100,000 nodes" in wb.evaluate(model, "edge-npu").to_dict()["reason"]
    assert len(model._lowering.nodes) < 100


def test_training_counts_the_gradients_of_every_turn():
    model = wb.load_model(network(*CASES["for"][:2]), dims={"T": 5})
    # The input needs no gradient, and written out, nor does the first state.
    assert wb.analyze(model, "training", loss="mse")["macs"] == 5 * (2 * 24 + 3 * 36 + 3 * 18)
    assert model.training_graph(loss="mse").macs == 5 * (2 * 24 + 3 * 36 + 3 * 18) - 36


@pytest.mark.parametrize("trips", [0, 1, 3])
def test_an_input_gives_the_count(trips):
    proto = network(f"{SEQUENCE}, int64 n", COUNTED)
    model = wb.load_model(proto, dims={"T": 5, "n": trips})
    assert model.macs == trips * STEP
    assert model.random_inputs()["n"] == trips
    assert model.primitives().outputs["y"].shape == (trips, 1, 6)
    if trips:
        assert_runs_as(model, proto)
    with pytest.raises(UnsupportedError, match="--dim n=16"):
        wb.load_model(proto, dims={"T": 5}).graph()


BREAK = """stop = Less(low, top) on = If(stop) <then_branch = t () => (r) { r = Not(yes) },
    else_branch = e () => (r) { r = Identity(yes) }>"""


@pytest.mark.parametrize("condition", ["on = Less(top, low)", BREAK], ids=["while", "break"])
def test_a_loop_that_ends_on_its_data_is_given_its_trips(condition):
    nodes = COUNTED.replace("on = Identity(go)", "").replace(
        "o = Relu(g)", f"o = Relu(g) top = ReduceMax<keepdims = 0>(g) low = Neg(top) {condition}"
    )
    proto = network(SEQUENCE, f"{LENGTH} {nodes}")
    with pytest.raises(UnsupportedError, match="--dim trips=16"):
        wb.load_model(proto, dims={"T": 5}).graph()
    model = wb.load_model(proto, dims={"T": 5, "trips": 4})
    assert model.macs == 4 * STEP
    assert_runs_as(model, model.to_onnx())


def test_a_counter_that_runs_past_the_limit_is_not_taken_for_endless(monkeypatch):
    monkeypatch.setattr("workbench.model.control.counters.MAX_COUNTED_TRIPS", 64)
    nodes = COUNTED.replace("Identity(go)", "Less(i, end)")
    proto = network(SEQUENCE, f"{LENGTH} end = Constant<value = int64 {{100}}>() {nodes}")
    with pytest.raises(UnsupportedError, match="does not end within .* --dim trips"):
        wb.load_model(proto, dims={"T": 200}).graph()


@pytest.mark.parametrize(("flag", "weights"), [(1, 6), (0, 18 + 3)])
def test_a_flag_chooses_the_branch(flag, weights, tmp_path):
    proto = network("bool[1] flag, float[1, 6] x", BRANCHES)
    model = wb.load_model(proto, dims={"flag": flag})
    assert_runs_as(model, proto)
    assert model.summary()["parameters"].sum() == model.macs == weights
    assert model.with_batch(3).macs == 3 * weights
    assert model.digest != wb.load_model(model, dims={"flag": not flag}).digest
    model.save(tmp_path / "saved.onnx")
    assert wb.load_model(tmp_path / "saved.onnx").macs == weights
    with pytest.raises(InputError, match=f"loaded with flag={flag}"):
        model.reference(model.random_inputs() | {"flag": np.array([not flag])})


def test_a_flag_needs_a_value_that_it_can_have():
    proto = network("bool[1] flag, float[1, 6] x", BRANCHES)
    with pytest.raises(UnsupportedError, match="--dim flag=1"):
        wb.load_model(proto).graph()
    with pytest.raises(InputError, match="from 0 to 1"):
        wb.load_model(proto, dims={"flag": 2})
