import itertools
import pickle

import numpy as np
import onnx
import pytest

import workbench as wb

BUFFERS = [
    f"{name}_bytes" for name in ("input_buffer", "weight_buffer", "output_buffer", "bias_buffer", "vector_memory")
]


def chip(**fields):
    return wb.load_hardware("systolic-16", **fields)


def one_layer(shape, layer, *arguments, **keywords):
    net = wb.Builder("one")
    return net.build(getattr(net, layer)(net.input(shape), *arguments, **keywords))


def cycles(model, hardware, **options):
    return wb.evaluate(model, hardware, **options).metrics.cycles


@pytest.fixture(scope="module")
def mixed():
    net = wb.Builder("mixed")
    x = net.batch_norm(net.conv(net.input((3, 37, 29)), 24, 3, stride=2, padding=1), activation="relu")
    x = net.add(x, net.conv(x, 24, 3, padding=1, groups=24), activation="relu")
    x = net.transpose(net.reshape(net.average_pool(net.max_pool(x, 3, stride=2), 2, stride=1), (24, 48)), (0, 2, 1))
    x = net.attention(net.layer_norm(x), heads=2)
    return net.build(net.dense(net.flatten(x), 10)).with_batch(3)


def test_a_result_can_come_back_from_another_process():
    result = wb.evaluate("lenet", "systolic-16")
    assert pickle.loads(pickle.dumps(result)).explain().equals(result.explain())


def test_a_dense_layer_worked_out_on_paper():
    # One tile: 16 x 16 bytes of weights and 16 biases in, one pass and 30 cycles to fill, 16 sums out; 32-bit ports.
    (layer,) = wb.evaluate(one_layer((16,), "dense", 16), chip()).layers.itertuples()
    assert (layer.array_compute_cycles, layer.array_stall_cycles) == (1 + 30, 64 + 16 + 16)
    assert layer.dram_bits == 8 * 16 + 8 * 256 + 32 * 16 + 32 * 16
    assert layer.weight_buffer_bits == 2 * 8 * 256  # Filled, then read.


def test_a_relu_with_no_common_divisor_worked_out_on_paper():
    elements = 16 * 38 * 51
    assert cycles(one_layer((16, 38, 51), "activation", "relu"), chip()) == elements // 16 + 2 * 20 + 2 * elements


def test_depthwise_channels_share_the_array():
    (layer,) = wb.evaluate(
        one_layer((32, 10, 10), "conv", 32, 3, groups=32), chip(weight_port_bits=128)
    ).layers.itertuples()
    assert layer.macs == 32 * 64 * 9
    assert 2 * 64 * 9 < layer.array_compute_cycles < 2 * 2 * 64 * 9


@pytest.mark.parametrize("preset", ["systolic-16", "systolic-64"])
def test_a_smaller_convolution_costs_no_more(preset):
    costs = [cycles(one_layer((64, side, side), "conv", 64, 3, padding=1), preset) for side in range(52, 68)]
    assert costs == sorted(costs)


@pytest.mark.parametrize(("field", "mode"), list(itertools.product(BUFFERS, ["latency", "training"])))
def test_a_larger_buffer_never_adds_cycles(mixed, field, mode):
    costs = [cycles(mixed, chip(**{field: int(1400 * 1.5**power)}), mode=mode) for power in range(14)]
    assert costs == sorted(costs, reverse=True)


@pytest.mark.parametrize("mode", ["latency", "training"])
def test_the_kernels_add_up(mixed, mode):
    result = wb.evaluate(mixed, chip(clock_period_ns=2), mode=mode)
    values, layers = result.metrics, result.layers
    assert layers.macs.sum() == (mixed.training_graph() if mode == "training" else mixed).macs
    assert (layers.cycles > 0).all() and values.latency_ms == pytest.approx(layers.cycles.sum() * 2e-6)
    assert values.used_local_memory_bytes <= sum(getattr(chip(), name) for name in BUFFERS)


def test_training_costs_the_loss_the_transposes_and_the_optimizer(mixed):
    operations = set(wb.evaluate(mixed, chip(), mode="training").layers.operation)
    assert operations >= {"SoftmaxCrossEntropy", "SoftmaxGrad", "tensor_transpose", "UpdateStatistics", "max_pool_grad"}
    costs = [
        cycles(mixed.training_graph(optimizer=name), chip(), mode="training") for name in ("sgd", "momentum", "adam")
    ]
    assert costs[0] < costs[1] == cycles(mixed, chip(), mode="training") < costs[2]


def test_fusion_saves_one_write_and_one_read():
    model = one_layer((16, 8, 8), "conv", 16, 1, activation="relu")
    apart, fused = (wb.evaluate(model, chip(fusion=fusion)).layers for fusion in (False, True))
    assert list(apart.dram_bits - fused.dram_bits) == [16 * 64 * 32] * 2
    assert (fused.cycles < apart.cycles).all()


def test_fusion_still_writes_what_batch_norm_reads_again(mixed):
    convolution, statistics = wb.evaluate(mixed, chip(fusion=True), mode="training").layers.iloc[:2].itertuples()
    assert convolution.dram_output_bits > 0 == statistics.dram_simd_read_bits


def test_skipping_a_strides_zeros_leaves_the_true_products():
    net = wb.Builder("patches")
    x = net.conv(net.conv(net.input((16, 16, 16)), 16, 1), 16, 4, stride=4)
    model = net.build(net.flatten(x)).with_batch(16)
    plain, skipping = (wb.evaluate(model, chip(skip_stride_zeros=skips), mode="training").layers for skips in (0, 1))
    # Every size fills the array, so each weight that it reads is one true product.
    assert (skipping.weight_buffer_bits - skipping.dram_weight_bits).sum() == 8 * skipping.macs.sum()
    # Otherwise the input's gradient takes 16 times its products, and the weights' has 13 x 13 taps for 4 x 4.
    assert (plain.weight_buffer_bits - plain.dram_weight_bits).sum() == 8 * 2**20 * (3 + 16 + 169 / 16)


def test_a_transposed_convolutions_zeros_take_time_but_are_no_work():
    text = """<ir_version: 8, opset_import: ["": 17]>
    up (float[1,16,4,4] x) => (float[1,16,9,9] y) { y = ConvTranspose<strides=[2,2]>(x, w) }"""
    proto = onnx.parser.parse_model(text)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((16, 16, 3, 3), np.float32), "w"))
    layers = wb.evaluate(proto, chip()).layers
    assert layers.macs.sum() == 16 * 16 * 9 * 16 < layers.array_compute_cycles.sum() * 16 * 16


def test_the_energy_mapping_trades_time_for_energy():
    model, small = wb.load_model("cifar10_cnn"), chip(input_buffer_bytes=4096, weight_buffer_bytes=4096)
    fast, frugal = (wb.evaluate(model, small, mapping=aim).metrics for aim in ("latency", "energy"))
    assert fast.cycles < frugal.cycles and frugal.energy_pj < fast.energy_pj


@pytest.mark.parametrize(("field", "needed"), [("weight_buffer_bytes", 512), ("vector_memory_bytes", 512)])
def test_a_buffer_that_is_too_small_is_named(field, needed):
    result = wb.evaluate("lenet", chip(**{field: needed - 1}))
    assert result.status == "infeasible" and f"needs {needed} {field}" in result.metrics.reason and result.shortfall > 1
    assert wb.evaluate("lenet", chip(**{field: needed})).status == "ok"


def test_every_exported_model_is_costed(shared):
    for path in sorted((shared / "models").glob("*.onnx")):
        model = wb.load_model(path, dims={"seq": 8} if path.stem.startswith(("gpt", "llama", "lstm")) else None)
        assert wb.evaluate(model, chip()).layers.macs.sum() == model.macs, path.name


def test_weights_on_the_left_stay_in_the_array_in_training_too():
    text = """
        <ir_version: 8, opset_import: ["" : 17]>
        left (float[5, 2, 7] x) => (float[5, 3, 7] y) <float[3, 2] w = {1, 2, 3, 4, 5, 6}> { y = MatMul(w, x) }
    """
    model = wb.load_model(onnx.parser.parse_model(text))
    inference, training = (
        wb.evaluate(each, chip()).layers.query("macs > 0").iloc[0] for each in (model, model.training_graph(loss="mse"))
    )
    assert (training.tile, training.dram_weight_bits) == (inference.tile, inference.dram_weight_bits)
