import pickle

import numpy as np
import pytest

from workbench.core.errors import InputError
from workbench.ir import interpreter
from workbench.model import Builder, load_model, zoo
from workbench.model.weights import SeededWeight
from workbench.model.zoo import sized

# From torchvision (Inception less its auxiliary head), timm and Hugging Face; the CIFAR-10 ones from their layer lists;
# the last three from Catamount.
PARAMETERS = {
    "lenet": 61_706,
    "cifar10_cnn": 2_168_362,
    "cifar10_cnn_unpadded": 890_410,
    "cifar10_cnn_concat": 937_418,
    "cifar10_cnn_split": 2_170_154,
    "cifar10_cnn_two_inputs": 2_196_938,
    "cifar10_cnn_three_towers": 2_317_738,
    "cifar10_cnn_net2net": 2_178_474,
    "alexnet": 61_100_840,
    "vgg16": 138_357_544,
    "squeezenet": 1_235_496,
    "resnet18": 11_689_512,
    "resnet34": 21_797_672,
    "resnet50": 25_557_032,
    "resnet101": 44_549_160,
    "resnet152": 60_192_808,
    "mobilenet_v2": 3_504_872,
    "inception_v3": 23_834_568,
    "regnet_x_32gf": 107_811_560,
    "vit_tiny": 5_717_416,
    "bert_base": 109_482_240,
    "bert_large": 335_141_888,
    "gpt2": 124_439_808,
    "word2vec": 32_043_204,
    "word_lm": 104_378_324,
    "speech_attention": 71_084_647,
}
MACS = {"cifar10_cnn": 26_579_968, "cifar10_cnn_split": 28_349_440, "cifar10_cnn_two_inputs": 41_620_480}


@pytest.mark.parametrize("name", [name for name in zoo.names() if name not in zoo.decoders.CONFIGS])
def test_counts_are_the_published_ones_and_need_no_weights(name, monkeypatch):
    make = SeededWeight.load
    monkeypatch.setattr(SeededWeight, "load", lambda w: make(w) if np.prod(w.shape) <= 8 else pytest.fail(w.name))
    model = load_model(name)
    summary = model.summary()
    assert summary["parameters"].sum() == PARAMETERS[name]
    assert summary["macs"].sum() == model.macs == MACS.get(name, model.macs)
    assert summary["layer"].is_unique
    assert load_model(**model.source).digest == model.digest


@pytest.mark.parametrize("name", ["cifar10_cnn_split", "cifar10_cnn_two_inputs", "resnet18", "mobilenet_v2"])
def test_zoo_models_compute_what_onnxruntime_does(name, check):
    assert "mul" not in check(name)  # Batch norm has gone into the weights.


@pytest.mark.parametrize(
    ("name", "dims"),
    [
        ("word2vec", {"vocab": 90, "hidden": 8, "seq": 20}),
        ("word_lm", {"vocab": 50, "hidden": 8, "seq": 5}),
        ("speech_attention", {"hidden": 8, "decoder_hidden": 8, "seq": 9, "decoder_steps": 3}),
        ("vit_tiny", {"hidden": 64, "image_height": 32, "image_width": 48, "classes": 3}),
    ],
)
def test_resized_models_compute_what_onnxruntime_does(name, dims, check):
    check(name, dims=dims, batch=2)
    model = load_model(name, dims=dims)
    assert model.dims.items() >= dims.items()
    assert pickle.loads(pickle.dumps(model)).digest == load_model(**model.source).digest == model.digest


def test_activations_stay_of_order_one_through_a_deep_network():
    model, sizes = load_model("resnet50"), []
    interpreter.run(model.primitives(), model.random_inputs(), observe=lambda _, array: sizes.append(array.std()))
    assert min(sizes) > 0.05 and max(sizes) < 5


def test_a_built_transformer_takes_any_batch_and_length(check):
    net = Builder("text", seed=3)
    x = net.embedding(net.tokens(6), 50, 8)
    x = net.layer_norm(net.add(x, net.attention(x, 2, causal=True)))
    model = net.build(net.dense(x, 3, activation="gelu"))
    check(model, dims={"seq": 4}, batch=3)
    assert model.macs == 6 * (4 * 8 * 8 + 2 * 6 * 8 + 8 * 3)


def test_the_summary_lists_the_layers_so_far():
    net = Builder()
    x = net.conv(net.input((3, 9, 7)), 8, 3, stride=2, padding="same", name="stem")
    net.dense(net.flatten(x), 2)
    assert net.summary().to_numpy().tolist() == [
        ["stem", "Conv", (1, 8, 5, 4), 8 * 27 + 8, 8 * 20 * 27],
        ["flatten1", "Flatten", (1, 160), 0, 0],
        ["dense1", "Gemm", (1, 2), 322, 320],
    ]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda net, x: net.conv(x, 4, 9), "does not fit"),
        (lambda net, x: net.conv(x, 4, 3, groups=2), "group"),
        (lambda net, x: net.conv(x, 0, 3), "positive whole"),
        (lambda net, x: net.conv(x, 4, 3, activation="rleu"), "Unknown activation"),
        (lambda net, x: net.conv(x, 4, 3, name="input"), "used twice"),
        (lambda net, x: net.split(x, 2), "do not add up"),
        (lambda net, x: net.add(x, Builder().input((3, 8, 8))), "this builder"),
    ],
)
def test_a_mistake_is_reported_at_its_layer_and_the_builder_goes_on(mistake, message):
    net = Builder()
    x = net.input((3, 8, 8))
    with pytest.raises(InputError, match=message):
        mistake(net, x)
    assert net.build(net.conv(x, 4, 3)).macs == 4 * 36 * 27


def test_every_size_has_its_meaning_in_the_reference():
    sizes = {size for name in PARAMETERS for size in zoo.source(name).zoo_options}
    assert "width" in sizes and not {size for size in sizes if f"`{size}`" not in sized.__doc__}
