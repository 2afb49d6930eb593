"""The training step. Its weights, running statistics and gradients are PyTorch's to within 0.1%."""

import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest

import workbench as wb
from workbench.ir import interpreter


def residual_network():
    net = wb.Builder("residual")
    x = net.conv(net.input((3, 9, 12)), 4, 3, padding=1, bias=False, name="stem")
    x = net.max_pool(net.batch_norm(x, activation="relu", name="norm"), 3, stride=2, padding=1)
    x = net.add(x, net.conv(x, 4, 3, padding=1, groups=2, name="block"), activation="relu6")
    return net.build(net.dense(net.global_average_pool(x), 5, name="head")).with_batch(6)


def torch_residual(f, w, x):
    x = f.conv2d(x, w["stem.weight"], padding=1)
    x = f.batch_norm(x, w["norm.running_mean"], w["norm.running_var"], w["norm.weight"], w["norm.bias"], True)
    x = f.max_pool2d(f.relu(x), 3, 2, 1)
    x = f.relu6(x + f.conv2d(x, w["block.weight"], w["block.bias"], padding=1, groups=2))
    return f.linear(x.mean((2, 3)), w["head.weight"], w["head.bias"])


def text_network():
    net = wb.Builder("text")
    x = net.layer_norm(net.embedding(net.tokens(5), 7, 4, name="table"), name="norm")
    return net.build(net.dense(x, 7, bias=False, activation="softmax", name="head")).with_batch(3)


def torch_text(f, w, x):
    x = f.layer_norm(f.embedding(x, w["table.weight"]), (4,), w["norm.weight"], w["norm.bias"])
    return (x @ w["head.weight"]).transpose(1, 2)


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adam"])
@pytest.mark.parametrize(("build", "twin"), [(residual_network, torch_residual), (text_network, torch_text)])
def test_three_steps_match_pytorch(build, twin, optimizer):
    torch, onnxruntime = pytest.importorskip("torch"), pytest.importorskip("onnxruntime")
    model = build()
    graph = model.training_graph(optimizer=optimizer, learning_rate=0.05)
    proto = graph.to_onnx()
    onnx.checker.check_model(proto, full_check=True)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    weights = {
        name: torch.tensor(array, requires_grad="running" not in name)
        for arrays in model.get_weights().values()
        for name, array in arrays.items()
    }
    learnt = [weight for weight in weights.values() if weight.requires_grad]
    if optimizer == "adam":
        theirs = torch.optim.Adam(learnt, 0.05)
    else:
        theirs = torch.optim.SGD(learnt, 0.05, momentum=0.9 * (optimizer == "momentum"))
    state = {}
    for seed in range(3):
        inputs = graph.random_inputs(seed)
        outputs = dict(zip((o.name for o in proto.graph.output), session.run(None, inputs | state), strict=True))
        state = {name.removeprefix("updated/"): array for name, array in outputs.items() if "updated/" in name}
        logits = twin(torch.nn.functional, weights, torch.tensor(inputs["input"]))
        loss = torch.nn.functional.cross_entropy(logits, torch.tensor(inputs["labels"]))
        theirs.zero_grad()
        loss.backward()
        theirs.step()
        assert outputs["loss"] == pytest.approx(loss.item(), rel=1e-4)
    for name, weight in weights.items():
        np.testing.assert_allclose(state[name], weight.detach(), rtol=1e-3, atol=2e-5, err_msg=name)


def test_a_new_pytorch_module_has_the_gradients_of_autograd():
    torch = pytest.importorskip("torch")
    nn = torch.nn

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.front = nn.Sequential(nn.Conv1d(3, 4, 2, bias=False), nn.BatchNorm1d(4))
            self.block = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, batch_first=True)
            self.lstm = nn.LSTM(4, 3, batch_first=True, bidirectional=True)

        def forward(self, x):
            return self.lstm(self.block(self.front(x).transpose(1, 2)))[0].mean(1)

    torch.manual_seed(0)
    network, x, y = Network(), torch.randn(2, 3, 5), torch.tensor([1, 4])
    graph = wb.load_model(network, example_inputs=x).training_graph(optimizer=None)
    outputs = graph.reference({"x": x.numpy(), "labels": y.numpy()})
    nn.functional.cross_entropy(network(x), y).backward()
    for name, parameter in network.named_parameters():
        np.testing.assert_allclose(outputs[f"gradient/{name}"], parameter.grad, rtol=1e-3, atol=1e-6, err_msg=name)


def test_the_first_of_equal_maxima_gets_the_gradient(make_proto):
    text = "g (float[1, 1, 2, 2] x) => (float y) { h = Add(x, w) y = MaxPool<kernel_shape = [2, 2]>(h) }"
    graph = wb.load_model(make_proto(text, w=np.zeros((1, 1, 2, 2)))).training_graph(loss="output", optimizer=None)
    assert graph.reference({"x": [[[[0, 1], [1, 1]]]]})["gradient/w"].ravel().tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("build", [residual_network, text_network])
def test_it_is_an_ordinary_model(build, optimizer, tmp_path):
    graph = build().training_graph(optimizer=optimizer)
    graph.save(tmp_path / "step.onnx")
    inputs = graph.random_inputs(0)
    expected = graph.reference(inputs)
    for model in (pickle.loads(pickle.dumps(graph)), wb.load_model(tmp_path / "step.onnx")):
        outputs = interpreter.run(model.primitives(), inputs)
        for name, array in expected.items():
            np.testing.assert_allclose(outputs[name], array, rtol=1e-3, atol=1e-5, err_msg=name)
    assert graph.with_batch(2 * graph.batch).macs == 2 * graph.macs == 2 * graph.summary()["macs"].sum()
    assert graph.digest != build().training_graph().digest
    tags = [{entry.key: entry.value for entry in node.metadata_props} for node in graph.to_onnx().graph.node]
    assert list(dict.fromkeys(tag["phase"] for tag in tags)) == ["forward", "loss", "backward", "update"]
    assert {tag["layer"] for tag in tags} <= {*build().summary()["layer"], "loss", "optimizer"}


def test_resnet18_has_the_kernels_and_products_of_a_count_by_hand():
    model = wb.load_model("resnet18", batch=32)
    graph = model.training_graph()
    counts = graph.operator_counts()
    assert (counts["ConvGrad"], counts["BatchNormalizationGrad"], counts["AddN"]) == (19 + 20, 20, 8)
    assert counts["ApplyMomentum"] == 62
    assert graph.macs == 3 * model.macs - 32 * 64 * 112 * 112 * 3 * 7 * 7  # The image gets no gradient.
    assert sum(value.size for value in graph.values.values() if value.weight) == 11_689_512
    known = {name for name in graph.values if not any(name == y.name for node in graph.nodes for y in node.outputs)}
    read = {*graph.results, *(x.name for node in graph.nodes for x in node.inputs)}
    for node in graph.nodes:
        assert {x.name for x in node.inputs} <= known
        assert {y.name for y in node.outputs} <= read
        known.update(y.name for y in node.outputs)


def test_frozen_layers_get_no_gradient_and_pass_none_down():
    graph = residual_network().training_graph(frozen=["stem", "norm", "block.bias"])
    assert {value.weight for value in graph.values.values()} == {None, "block.weight", "head.weight", "head.bias"}
    assert [(node.layer, node.operand) for node in graph.nodes if node.operator == "ConvGrad"] == [("block", 1)]
    assert not any("norm" in name for name in graph.results)


def test_plain_descent_touches_only_the_rows_that_were_looked_up():
    graph = text_network().training_graph(optimizer="sgd")
    (update,) = (node for node in graph.nodes if node.phase == "update" and node.layer == "table")
    assert update.operator == "ScatterSub"
    assert [value.shape for value in update.inputs if value.weight] == [(3 * 5, 4)]


def test_a_recurrent_weight_gets_one_product_for_all_steps(shared):
    model = wb.load_model(shared / "models/lstm_legacy.onnx", dims={"seq": 6})
    nodes = model.training_graph().nodes
    assert sum(node.macs for node in nodes if node.phase == "forward") == model.macs
    assert sum(node.macs for node in nodes if node.role == "weight_gradient") == model.macs
    assert all(node.step is None for node in nodes if node.role == "weight_gradient" and node.macs)


@pytest.mark.parametrize("name", ["gpt_dynamo", "llama_opset23_dynamo"])
def test_masks_and_position_tables_are_not_learnt(shared, name):
    model = wb.load_model(shared / "models" / f"{name}.onnx", dims={"seq": 4})
    learnt = {value.weight for value in model.training_graph().values.values()} - {None}
    stored = {key for key, weight in model._source.weights.items() if weight.shape and weight.element_type == 1}
    assert stored - learnt in ({f"blocks.{block}.mask" for block in range(3)}, {"inv"})


def test_weights_that_a_file_keeps_in_nodes_are_learnt(make_proto):
    light = wb.load_model(Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx")
    assert sum(value.size for value in light.training_graph().values.values() if value.weight) == 25_557_032
    text = "g (float[1, 2] x) => (float y) { w = Constant<value = float[2, 1] {1, 2}>() y = MatMul(x, w) }"
    graph = wb.load_model(make_proto(text)).training_graph(loss="output", optimizer=None)
    assert graph.reference({"x": [[3, 4]]})["gradient/w"].tolist() == [[3], [4]]


def test_what_cannot_be_trained_is_named(shared, make_proto):
    with pytest.raises(wb.UnsupportedError, match="quantised at .*DequantizeLinear: it has no gradient"):
        wb.load_model(shared / "models/resnet8_int8_qdq.onnx").training_graph()
    with pytest.raises(wb.UnsupportedError, match="nothing to train"):
        wb.load_model(make_proto("g (float[1, 3] x) => (float y) { y = Relu(x) }")).training_graph()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "hinge"}, "cross_entropy, mse"),
        ({"optimizer": "lion"}, "sgd, momentum, adam"),
        ({"learning_rate": 0}, "positive"),
        ({"frozen": "stme"}, "Did you mean 'stem'"),
    ],
)
def test_bad_choices(options, message):
    with pytest.raises(wb.InputError, match=message):
        residual_network().training_graph(**options)


def test_a_node_whose_first_input_is_left_empty_is_trained_through():
    text = """
        <ir_version: 8, opset_import: ["" : 19]>
        optional (float[1, 2] x) => (float[1, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
            h = MatMul(x, w)
            given = OptionalHasElement("")
            y = Where(given, x, h)
        }
    """
    # The forward product and the weight's gradient.
    assert wb.load_model(onnx.parser.parse_model(text)).training_graph().macs == 2 * 4


def test_the_loss_does_not_share_the_name_of_a_layer():
    proto = wb.load_model("lenet").to_onnx()
    proto.graph.node[0].name = "loss"
    step = wb.load_model(proto).training_graph()
    assert {node.layer for node in step.nodes if node.phase == "loss"} == {"loss_"}
    assert list(wb.analyze(step).layers.set_index("layer")["operator"][["loss", "loss_"]]) == [
        "Conv",
        "SoftmaxCrossEntropy",
    ]
    assert wb.evaluate(wb.load_model(proto, batch=8), "dgx-a100").status == "ok"
