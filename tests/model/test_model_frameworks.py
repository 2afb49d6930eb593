import importlib
import os
from collections import OrderedDict

import numpy as np
import pytest

import workbench as wb
from workbench.core.errors import InputError, WorkbenchWarning
from workbench.ir import interpreter
from workbench.model import load_model
from workbench.model.widths import narrowed

pytestmark = pytest.mark.filterwarnings("ignore")


def framework(name):
    os.environ.setdefault("KERAS_BACKEND", "torch")
    return importlib.import_module(name) if os.environ.get("CI", "").lower() == "true" else pytest.importorskip(name)


@pytest.fixture
def torch():
    torch = framework("torch")
    torch.manual_seed(0)
    return torch


@pytest.fixture
def keras(torch):
    return framework("keras")


@pytest.fixture
def cnn(torch):
    nn = torch.nn
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU6(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout()
    return nn.Sequential(*layers, nn.Linear(4, 2))


def outputs_and_inputs(model):
    inputs = model.random_inputs()
    return *interpreter.run(model.primitives(), inputs).values(), *inputs.values()


def test_a_module_is_exported_for_inference_and_left_as_it_was(torch, cnn):
    with pytest.raises(InputError, match="needs example_inputs"):
        load_model(cnn)
    y, x = outputs_and_inputs(load_model(cnn, example_inputs=torch.zeros(1, 3, 8, 6)))
    assert cnn.training
    np.testing.assert_allclose(y, cnn.eval()(torch.tensor(x)).detach(), atol=1e-5)


def test_a_transformer_at_another_batch_than_its_example(torch):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    y, x = outputs_and_inputs(load_model(layer, example_inputs=(torch.zeros(1, 5, 8),), batch=3))
    np.testing.assert_allclose(y, layer(torch.tensor(x)).detach(), atol=1e-5)


def test_what_the_exporter_folds_counts_only_if_it_came_from_a_parameter(torch, tmp_path):
    class Warp(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.randn(6))

        def forward(self, x):
            theta = x.mean() * self.gain.exp().view(1, 2, 3)
            return torch.nn.functional.affine_grid(theta, x.shape, align_corners=False), torch.fft.fft2(x).abs()

    torch.onnx.export(Warp().eval(), (torch.zeros(1, 2, 4, 4),), tmp_path / "net.onnx")
    assert load_model(tmp_path / "net.onnx").summary()["parameters"].sum() == 6


@pytest.mark.parametrize("exporter", ["dynamo", "legacy", "legacy in training mode"])
def test_an_export_without_weights(torch, cnn, tmp_path, exporter):
    options = {"training": torch.onnx.TrainingMode.TRAINING} if "training" in exporter else {}
    example, path = (torch.zeros(1, 3, 8, 6),), tmp_path / "net.onnx"
    torch.onnx.export(cnn.eval(), example, path, export_params=False, dynamo=exporter == "dynamo", **options)
    model = load_model(path)
    kinds = [getattr(step, "function", type(step).__name__) for step in model.primitives().operations]
    assert (model.has_weights, len(model.primitives().inputs), model.macs) == (False, 1, 4 * 24 * 27 + 8)
    assert kinds == ["Conv", "relu", "min", "mean", "Move", "MatMul"]


def test_the_transposes_and_batch_norms_of_keras_fold_away(keras, check):
    layers = keras.layers
    blocks = [[layers.Conv2D(4, 3, 2, "same"), layers.BatchNormalization(), layers.ReLU()] for _ in range(2)]
    network = keras.Sequential([keras.Input((8, 6, 3)), *blocks[0], *blocks[1], layers.Flatten(), layers.Dense(2)])
    generator = np.random.default_rng(0)
    network.set_weights([generator.uniform(0.1, 1, weight.shape) for weight in network.get_weights()])
    model = load_model(network, batch=2)
    assert check(model) == ["Move", "Conv", "relu", "Conv", "relu", "Move", "Move", "MatMul"]
    y, x = outputs_and_inputs(model)
    np.testing.assert_allclose(y, network.predict(x, verbose=0), rtol=1e-4)


def test_a_functional_keras_model_with_two_inputs(keras):
    a, b = keras.Input((3,), name="a"), keras.Input((4,), name="b")
    network = keras.Model([a, b], keras.layers.Dense(2)(keras.layers.Concatenate()([a, b])))
    y, *inputs = outputs_and_inputs(load_model(network))
    np.testing.assert_allclose(y, network.predict(inputs, verbose=0), atol=1e-5)


def test_the_steps_of_a_keras_layer_share_a_bias_that_other_layers_do_not(keras):
    layers = keras.layers
    stack = [layers.TimeDistributed(layers.Dense(6)), layers.Dense(6), layers.Dense(6), layers.LayerNormalization()]
    network = keras.Sequential([keras.Input((3, 4)), *stack])
    assert load_model(network).summary()["parameters"].sum() == network.count_params()


def test_a_module_that_only_tracing_can_export(torch):
    class Branching(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = torch.nn.LayerNorm(4), torch.nn.LayerNorm(4)

        def forward(self, tokens):
            return self.second(self.first(tokens)) if tokens.isfinite().all() else tokens

    module = Branching()
    with pytest.warns(WorkbenchWarning, match="traced"):
        model = load_model(module, example_inputs={"tokens": torch.zeros(1, 4)})
    assert (list(model.random_inputs()), model.summary()["parameters"].sum()) == (["tokens"], 16)
    y, x = outputs_and_inputs(model)
    np.testing.assert_allclose(y, module(torch.tensor(x)).detach(), atol=1e-5)


def test_widths_find_a_layer_by_its_module(torch):
    parts = {"first": torch.nn.Conv2d(3, 8, 1), "flat": torch.nn.Flatten(2), "head": torch.nn.Linear(16, 4)}
    model = load_model(torch.nn.Sequential(OrderedDict(parts)), example_inputs=torch.zeros(1, 3, 4, 4))
    first, head = model.summary().query("macs > 0")["layer"]
    chip = wb.load_hardware("analog-cim")
    for module, layer in ("fir*", first), ("head", head):
        assert list(narrowed(model, {module: {"weight_bits": 4}}, chip)) == [layer]


def test_a_recurrence_that_keras_writes_out_is_pointed_out_on_crossbars(keras):
    model = load_model(keras.Sequential([keras.Input((6, 2)), keras.layers.GRU(8)]))
    with pytest.warns(WorkbenchWarning, match="6 layers share the weight .* one LSTM, GRU or Loop node"):
        assert wb.evaluate(model, "digital-cim").status == "ok"
