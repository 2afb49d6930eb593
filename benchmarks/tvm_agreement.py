"""TVM compiles our ONNX [exports](../training.md#export) for a CPU. The error is the largest in any output, as a share
of onnxruntime's largest value. Where TVM refuses a file, the cell has its message.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import workbench as wb
from benchmarks._references import ask, converse, digest, reference
from benchmarks._tables import table
from workbench.model.exporters.basic_onnx import write_basic_onnx

OPTIMIZERS = ("sgd", "momentum", "adam")


def _cnn(net: wb.Builder) -> wb.Model:
    x = net.max_pool(net.conv(net.input((3, 14, 12)), 4, 3, padding=1, activation="relu"), 3, stride=2, padding=1)
    x = net.average_pool(net.conv(x, 6, 3, dilation=2, padding=1, activation="leaky_relu"), 2)
    return net.build(net.dense(net.flatten(x), 5))


def _residual(net: wb.Builder) -> wb.Model:
    x = net.conv(net.input((3, 8, 8)), 4, 3, padding=1, activation="relu")
    y = net.batch_norm(net.conv(x, 8, 3, stride=2, padding=1, bias=False), activation="relu")
    y = net.add(net.batch_norm(net.conv(y, 8, 3, padding=1, bias=False)), net.conv(x, 8, 1, stride=2))
    return net.build(net.dense(net.global_average_pool(net.activation(y, "relu")), 5))


def _depthwise(net: wb.Builder) -> wb.Model:
    x = net.conv(net.input((3, 8, 8)), 8, 1, activation="relu6")
    x = net.conv(x, 8, 3, stride=2, padding=1, groups=8, activation="hard_swish")
    return net.build(net.dense(net.global_average_pool(net.conv(x, 4, 1, groups=2)), 5))


def _transformer(net: wb.Builder) -> wb.Model:
    x = net.embedding(net.tokens(6), 5, 8)
    x = net.add(x, net.attention(net.layer_norm(x), 2, causal=True))
    x = net.add(x, net.dense(net.dense(net.layer_norm(x), 16, activation="gelu"), 8))
    return net.build(net.dense(net.activation(x, "gelu_tanh"), 5))


def _lstm(_: wb.Builder) -> wb.Model:
    return wb.load_model("word_lm", dims={"seq": 3, "hidden": 4, "vocab": 5})


NETWORKS = {
    "CNN with pools": _cnn,
    "Residual block with batch norm": _residual,
    "Depthwise block": _depthwise,
    "Transformer block": _transformer,
    "Two LSTM layers": _lstm,
}
FILES = {
    "ResNet, int8": ("resnet8_int8_qdq", {}),
    "U-Net": ("unet_dynamo", {}),
    "ViT": ("vit_legacy", {}),
    "GPT": ("gpt_dynamo", {"seq": 4}),
    "Llama": ("llama_opset23_dynamo", {"seq": 4}),
}


def _feeds(model: wb.Model, proto: onnx.ModelProto) -> dict[str, np.ndarray]:
    """A step's weights and state are fed too. They are not the stored ones, so that TVM must read them."""
    feeds, generator = model.random_inputs(), np.random.default_rng(0)
    for tensor in proto.graph.initializer:
        if any(value.name == tensor.name for value in proto.graph.input):
            stored = onnx.numpy_helper.to_array(tensor)
            feeds[tensor.name] = np.asarray(stored + generator.uniform(0.01, 0.1, stored.shape), stored.dtype)
    return feeds


def compared(
    about: str, model: wb.Model, write: Callable[[wb.Model, Path], object] = wb.Model.save, is_fed: bool = False
) -> str:
    """The largest error of any output as a share of its largest value, or why TVM refused."""
    with tempfile.TemporaryDirectory() as name:
        write(model, path := Path(name, "model.onnx"))

        def run(python: Path) -> str:
            proto = onnx.load(path)
            feeds = _feeds(model, proto) if is_fed else model.random_inputs()
            np.savez(Path(name, "inputs.npz"), **feeds)
            if fault := converse(python, "_tvm.py", name):
                return fault
            options = onnxruntime.SessionOptions()
            options.log_severity_level = 3  # It warns of each weight that can be fed.
            expected = onnxruntime.InferenceSession(model.to_onnx().SerializeToString(), options).run(None, feeds)
            theirs = np.load(Path(name, "outputs.npz"))
            pairs = [(theirs[value.name], y) for value, y in zip(proto.graph.output, expected, strict=True)]
            if any(x.shape != y.shape for x, y in pairs):
                return "other shapes"
            error = np.max([np.abs(x - y).max() / np.abs(y).max() for x, y in pairs])
            return "under 0.0001" if error < 1e-4 else f"{error:.2g}"

        return ask("tvm", about, run, digest([path.read_bytes()]))


def exports() -> str:
    """Small networks are exported in two formats for inference, and as a training step with each optimizer."""
    rows = []
    for title, build in NETWORKS.items():
        model = build(wb.Builder("net", seed=0)).with_batch(2)
        cells = [compared(title, model), compared(f"{title}, basic", model, write_basic_onnx)]
        for name in OPTIMIZERS:
            # At a rate of 1, a wrong gradient shows in the updated weight.
            step = model.training_graph(optimizer=name, learning_rate=1.0)
            cells.append(compared(f"{title}, {name}", step, is_fed=name != "sgd"))
        rows.append([title, *cells])
    return table(["Error in TVM", *(f"`{name}`" for name in ("onnx", "onnx-basic", *OPTIMIZERS))], rows)


def imported() -> str:
    """For an imported model, `onnx` keeps the model's own operators, and `onnx-basic` spells them out in plain ones.
    Give TVM a recurrent or quantised model as `onnx-basic`, and any other on which it fails.
    """
    rows = []
    for title, (name, dims) in FILES.items():
        model = wb.load_model(reference(f"models/{name}.onnx"), dims=dims)
        rows.append([title, compared(name, model), compared(f"{name}, basic", model, write_basic_onnx)])
    return table(["From PyTorch", "`onnx`", "`onnx-basic`"], rows)


TABLES = [exports, imported]
