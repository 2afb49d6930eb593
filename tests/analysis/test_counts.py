import csv
import json

import onnx
import pytest
import sympy

import workbench as wb
from workbench import cli
from workbench.core.result import COUNT_COLUMNS

# FLOPs, bytes and footprint of a step at batch 32, from an independent count over the layer list.
RESNETS = {
    "resnet18": (11_689_512, 342_068_621_728, 6_122_088_640, 2_311_846_880),
    "resnet50": (25_557_032, 783_034_215_840, 26_929_013_952, 9_967_840_224),
}


def mlp():
    net = wb.Builder("mlp")
    return net.build(net.dense(net.dense(net.input((10,)), 20, activation="relu"), 5))


def test_inference_as_worked_out_on_paper():
    weights = 220 + 105
    assert wb.analyze(mlp(), batch=2).to_dict().items() >= {
        "parameters": weights,
        "macs": 2 * 300,
        "flops": 2 * (2 * 300 + 20 + 20 + 5),
        "bytes_accessed": 4 * (weights + 2 * (10 + 20 + 20 + 20 + 20 + 5)),
        "footprint_bytes": 4 * (weights + 2 * (10 + 20 + 20 + 5)),
        "peak_footprint_bytes": 4 * (weights + 2 * (20 + 20)),  # The ReLU's input and output.
        "io_bytes": 4 * 2 * 10,
    }.items()  # fmt: skip


def test_training_as_worked_out_on_paper():
    counts = wb.analyze(mlp(), "training", optimizer="sgd")
    phases = counts.phases.set_index("phase")
    assert phases["macs"].to_dict() == {"forward": 300, "loss": 0, "backward": 300 + 100, "update": 0}
    assert phases["flops"].to_dict() == {"forward": 645, "loss": 15, "backward": 800 + 5 + 20 + 20, "update": 650}
    # At the last gradient, the first bias's: the weights, their gradients, that layer's output's gradient, the loss.
    assert counts["peak_footprint_bytes"] == 4 * (325 + 325 + 20 + 1)
    assert counts["io_bytes"] == 40 + 8


@pytest.mark.parametrize("name", RESNETS)
@pytest.mark.parametrize("from_file", [False, True])
def test_resnet_training_matches_the_reference(request, capsys, name, from_file):
    source = request.getfixturevalue("shared") / "catamount" / "data" / f"{name}.meta.gz" if from_file else name
    if from_file:
        pytest.importorskip("tensorboard")
    with pytest.raises(SystemExit, match="0"):
        cli.main(["analyze", str(source), "--mode", "training", "--batch", "32", "--json"])
    counts, (parameters, flops, bytes_accessed, footprint) = json.loads(capsys.readouterr().out), RESNETS[name]
    assert counts["parameters"] == parameters
    assert counts["flops"] == pytest.approx(flops, rel=0.005)
    assert counts["bytes_accessed"] == pytest.approx(bytes_accessed, rel=0.05)
    assert counts["footprint_bytes"] == pytest.approx(footprint, rel=0.05)


@pytest.mark.parametrize(
    ("name", "dims", "untrained"),
    [("word2vec", {"seq": 32}, 1), ("word_lm", {"seq": 80, "batch": 64}, 2), ("speech_attention", {"batch": 32}, 82)],
)
def test_sequence_models_match_catamount(shared, name, dims, untrained):
    with (shared / "catamount" / "data" / "expected.csv").open() as file:
        row = next(row for row in csv.DictReader(file) if (row["graph"], row["origin"]) == (name, "upstream_test"))
    counts = wb.analyze(name, "training", dims=dims)
    assert counts["parameters"] == int(row["params"]) - untrained
    assert counts["flops"] == pytest.approx(int(row["flops"]), rel=0.05)


@pytest.mark.parametrize("mode", ["inference", "training"])
def test_tables_add_up_to_the_totals(mode):
    counts = wb.analyze("squeezenet", mode)
    for table in (counts.layers, counts.phases, counts.operators):
        for column in COUNT_COLUMNS:
            assert (table[column].max() if "peak" in column else table[column].sum()) == counts[column]
    summary = wb.load_model("squeezenet").summary()
    assert counts.layers["layer"].tolist()[: len(summary)] == summary["layer"].tolist()


@pytest.mark.parametrize("options", [{}, {"optimizer": None}, {"optimizer": "adam", "frozen": ["conv1", "conv1.norm"]}])
def test_a_step_has_the_kernels_of_the_training_graph(options):
    graph = wb.load_model("resnet18", dims={"image": 64}, batch=2).training_graph(**options)
    counts = wb.analyze(graph)
    assert counts["macs"] == graph.macs
    moved = sum(
        value.size_bytes for node in graph.nodes if node.phase != "update" for value in (*node.inputs, *node.outputs)
    )
    assert counts.phases.query("phase != 'update'")["bytes_accessed"].sum() == pytest.approx(moved, rel=0.01)


@pytest.mark.parametrize("name", ["gpt_dynamo", "llama_opset23_dynamo", "lstm_legacy", "unet_dynamo", "vit_legacy"])
def test_multiply_accumulates_are_those_of_the_lowered_graphs(shared, name):
    model = wb.model.loading.load_one_of_many(shared / "models" / f"{name}.onnx", dims={"seq": 32}, batch=2)
    assert wb.analyze(model)["macs"] == model.macs
    # The training graph drops a recurrent layer's products with its zero first state.
    assert wb.analyze(model, "training")["macs"] == pytest.approx(
        model.training_graph().macs, rel=0.02 * ("lstm" in name)
    )


def test_a_quantised_model_has_its_parameters_in_fewer_bytes(shared):
    whole, small = (wb.analyze(shared / "models" / f"resnet8_{kind}.onnx") for kind in ("dynamo", "int8_qdq"))
    assert (small["parameters"], small["macs"]) == (whole["parameters"], whole["macs"])
    with pytest.raises(wb.UnsupportedError, match="quantised"):
        wb.analyze(shared / "models" / "resnet8_int8_qdq.onnx", "training")


def test_the_command_prints_formulas_tables_and_refusals(capsys, tmp_path):
    def run(*arguments, status=0):
        with pytest.raises(SystemExit, match=str(status)):
            cli.main(["analyze", *arguments])
        return capsys.readouterr().out

    document = json.loads(run("lenet", "--free", "batch", "--by", "layer", "--json"))
    assert (document["macs"], document["parameters"]) == ("416520*batch", 61706)
    assert document["layers"][0]["macs"] == "117600*batch"
    assert "backward" in run("lenet", "--mode", "training")
    assert run("lenet", "--by", "row", status=2) == ""
    text = '<ir_version: 9, opset_import: ["": 20]> g (float[1, 4] x) => (float[1, 4] y) { y = Det(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "odd.onnx")
    document = json.loads(run(str(tmp_path / "odd.onnx"), "--json", status=1))
    assert document["status"] == "unsupported" and "Det" in document["reason"] and document["flops"] is None


@pytest.mark.parametrize("name", ["seq-len", "S", "sequence length", "len", "in", "2d"])
def test_printed_formulas_read_back_whatever_a_dimension_is_called(capsys, tmp_path, name):
    text = '<ir_version: 9, opset_import: ["": 20]> g (float[1, n, 4] x) => (float[1, n, 4] y) { y = Relu(x) }'
    proto = onnx.parser.parse_model(text)
    for value in *proto.graph.input, *proto.graph.output:
        value.type.tensor_type.shape.dim[1].dim_param = name
    onnx.save(proto, tmp_path / "named.onnx")
    for more in ["--by", "layer"], ["--json"]:
        capsys.readouterr()
        with pytest.raises(SystemExit, match="0"):
            cli.main(["analyze", str(tmp_path / "named.onnx"), *more])
    assert sympy.sympify(json.loads(capsys.readouterr().out)["flops"]) == 4 * sympy.Symbol(name)
