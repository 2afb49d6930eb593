"""Exports. A TABLA graph has PolyMath's counts of operations and leaves, and onnxruntime's result to within 0.01%."""

import gzip
import json
import math
import operator
from collections import Counter

import numpy as np
import onnx
import pytest

import workbench as wb
from workbench.cli import main

FUNCTIONS = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, ">": operator.gt},
    **{"sigmoid": lambda x: 1 / (1 + math.exp(-x)), "cast": float, "tanh": math.tanh},
}


def export(*arguments):
    with pytest.raises(SystemExit) as exit:
        main(["export", *map(str, arguments)])
    return exit.value.code


def elements(arrays):
    return {f"{name}{index or ''}": float(x) for name, array in arrays.items() for index, x in np.ndenumerate(array)}


def assert_evaluates_as_onnxruntime(nodes, model, seed=0):
    inputs = model.random_inputs(seed)
    given, values = elements(inputs), {}
    for node in nodes[2:]:
        assert all(node["id"] in nodes[parent]["children"] for parent in node["parents"])
        if node["parents"] == [0]:
            values[node["id"]] = node["value"] if "value" in node else given[node["operation"]]
        else:
            values[node["id"]] = FUNCTIONS[node["operation"]](*(values[parent] for parent in node["parents"]))
    written = {nodes[number]["dfg_node_name"]: values[number] for number in nodes[1]["parents"]}
    assert written == pytest.approx(elements(model.reference(inputs)), rel=1e-4, abs=1e-4)


def counts(nodes):
    found = Counter(node["dataType"] if node["parents"] == [0] else node["operation"] for node in nodes)
    return found, sum(node["dataType"] == "state" for node in nodes)


@pytest.mark.parametrize("mode", ["inference", "training"])
@pytest.mark.parametrize("name", ["linear54", "logistic54", "svm54", "recommender138_130_10"])
def test_tabla_graphs_of_the_classic_models(shared, tmp_path, name, mode):
    folder = shared / "simdit/data/classic_ml"
    assert export(folder / f"{name}.onnx", "--format", "tabla", "--mode", mode, "--out", tmp_path / "dfg.json") == 0
    nodes = json.loads((tmp_path / "dfg.json").read_text())
    assert_evaluates_as_onnxruntime(nodes, wb.load_model(folder / f"{name}.onnx"), seed=len(mode))
    if name.endswith("54"):
        assert counts(nodes) == counts(json.loads(gzip.decompress((folder / f"{name}_tabla.json.gz").read_bytes())))


def test_the_tabla_graph_of_a_derived_training_step(tmp_path):
    net = wb.Builder("mlp")
    model = net.build(net.dense(net.dense(net.input((3,)), 4, activation="tanh"), 2)).with_batch(2)
    model.save(tmp_path / "mlp.onnx")
    options = ["--format=tabla", "--mode=training", "--loss=mse", "--out", tmp_path / "dfg.json"]
    assert export(tmp_path / "mlp.onnx", *options) == 0
    nodes = json.loads((tmp_path / "dfg.json").read_text())
    assert_evaluates_as_onnxruntime(nodes, model.training_graph(loss="mse"))
    assert counts(nodes)[0]["state"] == 2 * (16 + 10)  # Each weight and its momentum.


def test_a_training_step_as_onnx(tmp_path, capsys):
    out = tmp_path / "new" / "step.onnx"
    assert export("lenet", "--format", "ONNX", "--mode", "training", "--batch", 2, "--out", out, "--json") == 0
    assert json.loads(capsys.readouterr().out)["status"] == "ok"
    graph = wb.load_model("lenet", batch=2).training_graph()
    inputs = graph.random_inputs(0)
    assert wb.load_model(out).reference(inputs)["loss"] == graph.reference(inputs)["loss"]


@pytest.mark.parametrize("name", ["models/resnet8_int8_qdq", "faults/loop_rnn", "faults/layernorm_fused"])
def test_basic_onnx_computes_the_same_without_compound_operators(shared, tmp_path, name):
    model, out = wb.load_model(shared / f"{name}.onnx"), tmp_path / "basic.onnx"
    assert export(shared / f"{name}.onnx", "--format", "onnx-basic", "--out", out) == 0
    operators = {node.op_type for node in onnx.load(out).graph.node}
    assert not operators & {"QuantizeLinear", "DequantizeLinear", "Loop", "LayerNormalization"}
    inputs = model.random_inputs(0)
    outputs = wb.load_model(out).reference(inputs)
    for key, expected in model.reference(inputs).items():
        assert np.abs(outputs[key] - expected).max() <= model.tolerance * np.abs(expected).max()


def test_basic_onnx_refuses_a_model_without_weights(shared, tmp_path, capsys):
    assert export(shared / "faults/dataless.onnx", "--format", "onnx-basic", "--out", tmp_path / "basic.onnx") == 2
    assert "without its weights" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["vgg16", "--format", "tabla"], "250,000"),
        (["lenet", "--format", "tvm"], "Choose from onnx"),
        (["lenet", "--mode", "latency"], "inference, training"),
        (["lenet", "--optimizer", "adam"], "need --mode training"),
        (["old.onnx"], "would overwrite"),
    ],
)
def test_a_refusal_leaves_the_old_file(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.onnx").write_text("old")
    assert export(*arguments, "--out", "old.onnx") == 2
    assert message in capsys.readouterr().err
    assert (tmp_path / "old.onnx").read_text() == "old"
