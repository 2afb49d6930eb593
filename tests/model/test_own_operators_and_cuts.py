import json
import operator

import numpy as np
import onnx
import onnx.parser
import pytest

import workbench as wb
from workbench import cli
from workbench.model.loading import load_several
from workbench.model.operators.own import rules
from workbench.validation import validate

W = np.arange(24, dtype=np.float32).reshape(4, 6) / 24 - 0.4


def network(body, outputs="float[batch, 6] y", inputs="float[batch, 4] x", opset=17):
    header = f'<ir_version: 8, opset_import: ["": {opset}, "acme": 1]>'
    proto = onnx.parser.parse_model(f"{header} g ({inputs}) => ({outputs}) {{ {body} }}")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(W, "w"))
    return proto


@pytest.fixture(autouse=True)
def no_operators(monkeypatch):
    monkeypatch.setattr(rules, "_RULES", {})


@pytest.mark.parametrize("opset", [11, 17, 21])
def test_an_own_operator_is_counted_verified_and_stored(tmp_path, opset):
    proto = network("[mix] h, m = acme.Gate<beta = 2.0>(x, w)  y = Add(h, m)", opset=opset)
    assert "@wb.operator('acme::Gate')" in wb.evaluate(proto, "edge-npu").metrics["reason"]

    @wb.operator("acme::Gate")
    def gate(op, x, weight, bias=None, beta=1.0):
        h = x @ weight
        return h * op.Sigmoid(beta * h), 1 - op.ReduceMax(h, [-1])

    model = wb.load_model(proto, batch=2)
    rules._RULES.clear()  # as in a worker, or after a restart
    x = model.random_inputs()["x"]
    expected = (x @ W) / (1 + np.exp(-2 * x @ W)) + 1 - (x @ W).max(axis=1, keepdims=True)
    np.testing.assert_allclose(wb.execute(wb.compile(model, "isaac"), "isaac", {"x": x})["y"], expected, rtol=1e-5)
    assert model.macs == 2 * 24 and wb.evaluate(model, "isaac", fidelity="verify").status == "ok"
    wb.sweep(model, "edge-npu", {"batch": [1, 4]}, out=tmp_path, trials=1, progress=False)
    assert list(wb.load_sweep(tmp_path).run(progress=False).results["status"]) == ["ok", "ok"]


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (lambda op, x: op.Sigmoidd(x), "Did you mean 'Sigmoid'"),
        (lambda op, x: op.ReduceSum(x, axes=[1]), "it is an input"),
        (lambda op, x: op.Add(x), "Add takes A, B"),
        (lambda op, x: x if x > 0 else -x, "op.Where"),
        (lambda op, x: 1 / 0, "ZeroDivisionError"),
        (lambda op, x: None, "must return 1"),
        (lambda x: x, "must take `op`, 1 inputs"),
    ],
)
def test_a_mistake_in_a_rule_names_the_operator(rule, words):
    wb.operator("acme::Odd")(rule)
    with pytest.raises(wb.InputError, match=f"acme::Odd fails on the node odd: .*{words}"):
        wb.load_model(network("h = MatMul(x, w) [odd] y = acme.Odd(h)"))


DETECTOR = """
    [boxes] b = MatMul(x, w)  s = Sigmoid(b)  kept = Greater(s, limit)  at = NonZero(kept)  rows = Transpose(at)
    y = GatherND(b, rows)"""


def test_a_tail_is_dropped_only_when_asked_and_where_the_refusal_says(tmp_path, capsys):
    onnx.save(network(DETECTOR, "float[n] y", "float[batch, 4] x, float[k] limit"), path := tmp_path / "detector.onnx")
    reason = wb.evaluate(wb.load_model(path, dims={"k": 1}), "isaac").metrics["reason"]
    assert "load_model(outputs=['kept', 'b']) or --output-at kept --output-at b" in reason
    with pytest.raises(SystemExit) as ended:
        cli.main(
            [
                "run",
                str(path),
                *["--hw", "isaac", "--dim", "k=1", "--output-at", "kept", "--output-at", "b", "--json", "--provenance"],
            ]
        )
    printed = json.loads(capsys.readouterr().out)
    assert ended.value.code == 0 and "--output-at kept --output-at b" in printed["provenance"]["command"]

    model = wb.load_model(path, outputs="s", batch=3)  # `limit` goes with the tail, and so does its dimension
    inputs = model.random_inputs()
    assert list(inputs) == ["x"] and wb.evaluate(model, "isaac", fidelity="verify").status == "ok"
    np.testing.assert_allclose(model.reference(inputs)["s"], 1 / (1 + np.exp(-inputs["x"] @ W)), rtol=1e-5)
    assert list(wb.load_model(model, outputs=["boxes"]).summary()["macs"]) == [3 * 24]
    assert wb.analyze(path, outputs=["b"])["macs"] == 24
    wb.sweep(model, "edge-npu", {"batch": [1, 4]}, out=tmp_path / "sweep", trials=1, progress=False)
    assert list(wb.load_sweep(tmp_path / "sweep").run(progress=False).results["status"]) == ["ok", "ok"]
    for outputs, words in (["boxs"], "Did you mean 'boxes'"), (["x"], "is an input"), ([], "at least one"):
        with pytest.raises(wb.InputError, match=words):
            wb.load_model(path, outputs=outputs)


def test_a_zoo_model_is_cut_at_its_sizes():
    layers = wb.load_model("lenet", dims={"image": 48}).summary()
    part = wb.load_model("lenet", dims={"image": 48}, outputs=layers["layer"][3])
    assert part.macs == layers["macs"][:4].sum() and part.source is None
    assert "--output-at" in wb.evaluate(part, "edge-npu").provenance().command


@pytest.mark.parametrize("place", ["initializer", "constant", "branch"])
@pytest.mark.parametrize("is_external", [False, True])
def test_weights_without_data_are_costed_and_not_verified(tmp_path, place, is_external):
    proto = network("y = MatMul(x, w)")
    graph, bare = proto.graph, onnx.TensorProto(name="w", dims=W.shape, data_type=1, doc_string="left out")
    if is_external:
        bare.data_location = onnx.TensorProto.EXTERNAL
        bare.external_data.add(key="location", value="gone.bin")
    graph.ClearField("initializer")
    if place == "branch":
        inner = onnx.helper.make_graph(graph.node, "inner", [], graph.output, [bare])
        inner.node[0].output[0] = inner.output[0].name = "inner"
        graph.node[0].CopyFrom(onnx.helper.make_node("If", ["yes"], ["y"], then_branch=inner, else_branch=inner))
        graph.initializer.append(onnx.numpy_helper.from_array(np.array(True), "yes"))
    elif place == "constant":
        graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=bare))
    else:
        graph.initializer.append(bare)
    (path := tmp_path / "bare.onnx").write_bytes(proto.SerializeToString())
    with pytest.warns(wb.WorkbenchWarning, match="costed but not verified"):
        model = wb.load_model(path)
    assert (model.macs, model.summary()["parameters"].sum(), model.has_weights) == (24, 24, False)
    assert wb.evaluate(model, "isaac").status == "ok"
    assert "no weights" in wb.evaluate(model, "isaac", fidelity="verify").metrics["reason"]


def loop(inputs, body, carried=""):
    arguments, results = (f", int64 {carried}", f", int64 {carried}2") if carried else ("", "")
    signature = f"(int64 i, bool on, float[1, 6] v{arguments}) => (bool on2, float[1, 6] v2{results})"
    return f"h = MatMul(x, w)  y{', last' * bool(carried)} = Loop({inputs}) <body = turn {signature} {{ {body} }}>"


ONE, NINE = "one = Constant<value = int64 {1}>()", "nine = Constant<value = int64 {9}>()"
YES = "yes = Constant<value = bool {1}>()"


@pytest.mark.parametrize(
    "body",
    [
        loop('k, "", h', "on2 = Identity(on)  v2 = Tanh(v)"),
        YES + loop('"", yes, h', "on2 = Less(i, k)  v2 = Tanh(v)"),
        YES + loop('"", yes, h, k', f"{ONE} {NINE} n2 = Add(n, one)  on2 = Less(n2, nine)  v2 = Tanh(v)", "n"),
        """c = Cast<to = 9>(k)  y = If(c) <then_branch = a () => (float[] p) { p = MatMul(x, w) },
            else_branch = b () => (float[] q) { q = Relu(x) }>""",
    ],
    ids=["count", "limit", "start", "branch"],
)
def test_a_number_that_went_missing_decides_no_trip_count_and_no_branch(body):
    proto = network(body, "float[] y", "float[1, 4] x")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.array(5), "k"))
    assert wb.load_model(proto).macs == 24
    proto.graph.initializer[-1].ClearField("raw_data")
    with pytest.warns(wb.WorkbenchWarning), pytest.raises(wb.InputError, match="went missing"):
        wb.load_model(proto)


def test_an_unknown_operator_in_a_loop_points_to_the_decorator():
    proto = network(NINE + loop('nine, "", h', "on2 = Identity(on)  v2 = acme.Odd(v)"), "float[] y", "float[1, 4] x")
    assert "@wb.operator('acme::Odd')" in wb.evaluate(proto, "edge-npu").metrics["reason"]
    wb.operator("acme::Odd")(lambda op, x: op.Tanh(x))
    assert wb.evaluate(proto, "edge-npu").status == "ok"


@pytest.mark.parametrize("compare", [operator.eq, operator.ne, operator.le, operator.ge])
def test_a_rule_compares_as_numpy_does(compare):
    wb.operator("acme::Odd")(lambda op, x: op.Where(compare(x, 0), 2**x, abs(x)))
    x = np.array([[-2, 0, 3, 0]], np.float32)
    found = wb.load_model(network("y = acme.Odd(x)", "float[] y")).reference({"x": x})["y"]
    np.testing.assert_allclose(found, np.where(compare(x, 0), 2**x, abs(x)))


def test_a_zoo_model_is_the_one_that_its_name_makes_in_a_worker():
    before = wb.load_model("lenet").digest
    wb.operator("Relu")(lambda op, x: op.Sigmoid(x))
    assert wb.load_model("lenet").digest == before


def test_every_layer_in_the_summary_is_a_place_to_cut():
    body = """a = MatMul(x, w)  b = MatMul(x, w)  [twice] c = Relu(b)  [twice] d = Tanh(c)
        [drop] e, mask = Dropout(d)  y = Add(a, e)"""
    model = wb.load_model(network(body))
    assert list(model.summary()["layer"]) == ["matmul_1", "matmul_2", "twice", "twice_2", "drop", "add_1"]
    for layer, tensor in zip(model.summary()["layer"], "abcdey", strict=True):
        part = wb.load_model(model, outputs=layer)
        assert [x.name for x in part.to_onnx().graph.output] == [tensor] and list(part.summary()["layer"])[-1] == layer


def test_the_call_of_a_function_is_a_place_to_cut():
    proto = network("[block] h = acme.Block(x, w)  y = Tanh(h)")
    text = '<domain: "acme", opset_import: ["": 17]> Block (a, b) => (c) { p = MatMul(a, b)  c = Relu(p) }'
    proto.functions.append(onnx.parser.parse_function(text))
    assert wb.load_model(proto, outputs="block").operator_counts() == {"MatMul": 1, "Relu": 1}


def test_of_several_models_one_must_have_the_cut():
    model = wb.load_model(network("h = MatMul(x, w)  y = Relu(h)"))
    assert load_several([model, "lenet"], outputs="h")[0].operator_counts() == {"MatMul": 1}
    with pytest.raises(wb.InputError, match="None of the models"):
        load_several([model, "lenet"], outputs="hh")
    with pytest.warns(wb.WorkbenchWarning, match="layer hh, so none was cut"):
        validate([model], "isaac", outputs=["h", "hh"], modes="latency", progress=False)
