"""Makes this folder's models with TensorFlow's converter, and records what LiteRT computes from seeded inputs.

Run it with `tensorflow-cpu`, `tf_keras` and `ai-edge-litert` installed. Names as arguments choose among the models.
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras as keras
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tf_keras import layers

HERE = Path(__file__).parent
RANDOM = np.random.default_rng(0)


def numbers(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def network(shape, function, batch=None, dtype="float32"):
    x = keras.Input(shape, batch, name="x", dtype=dtype)
    model = keras.Model(x, function(x), name="net")
    for weight in model.weights:
        if weight.shape.rank == 1:
            weight.assign_add(0.1 * numbers(*weight.shape))
    return tf.lite.TFLiteConverter.from_keras_model(model)


def traced(function, *shapes):
    specs = [tf.TensorSpec(shape, name=f"x{index}") for index, shape in enumerate(shapes)]
    return tf.lite.TFLiteConverter.from_concrete_functions([tf.function(function).get_concrete_function(*specs)])


def mobile(x):
    x = layers.ReLU(6.0)(layers.BatchNormalization()(layers.Conv2D(8, 3, 2, "same", name="stem")(x)))
    y = layers.Conv2D(32, 1, activation="relu", name="expand")(x)
    y = layers.DepthwiseConv2D(3, padding="same", activation="relu6", name="depthwise")(y)
    x = layers.MaxPool2D(3, 2, "same")(x + layers.Conv2D(8, 1, name="project")(y))
    x = layers.Conv2D(32, 3, activation="relu", name="head")(layers.ZeroPadding2D(((0, 1), (0, 1)))(x))
    return layers.Softmax()(layers.Dense(40, name="classes")(layers.GlobalAveragePooling2D()(x)))


def quantised(converter, shape, kind):
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if kind == "fp16":
        converter.target_spec.supported_types = [tf.float16]
    elif kind != "dynamic":
        converter.representative_dataset = lambda: ([numbers(1, *shape)] for _ in range(20))
        converter.inference_input_type = converter.inference_output_type = getattr(tf, kind)
        wide = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        converter.target_spec.supported_ops = [wide if kind == "int16" else tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    return converter


def windows(x):
    nn, w, wide = tf.nn, numbers(3, 2, 4, 4), numbers(3, 3, 4, 2)
    y = nn.conv2d(x, w, 1, "SAME")
    resize = tf.compat.v1.image
    corners = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
    return [
        *(nn.conv2d(x, w, stride, padding) for stride in (2, 4) for padding in ("SAME", "VALID")),
        nn.conv2d(x, w, 1, "SAME", dilations=2),
        nn.conv2d(x, numbers(1, 1, 2, 6), 2, "SAME"),
        nn.depthwise_conv2d(x, wide, [1, 2, 2, 1], "SAME"),
        nn.depthwise_conv2d(x, wide, [1, 1, 1, 1], "VALID", dilations=[2, 2]),
        nn.conv2d_transpose(x, w, [1, 14, 12, 4], 2, "SAME") + numbers(4),
        nn.conv2d_transpose(x, w, [1, 15, 12, 4], 2, "VALID"),
        nn.conv2d_transpose(x, w[:1, :1], [1, 14, 12, 4], 2, "SAME"),
        nn.conv3d(x[:, None], numbers(1, 3, 2, 4, 2), [1, 1, 2, 1, 1], "SAME"),
        nn.conv1d(nn.relu(nn.conv1d(x[:, 0], w[0], 1, "SAME")), w[1], 2, "VALID"),
        *(pool(y, 3, 2, padding) for pool in (nn.avg_pool2d, nn.max_pool2d) for padding in ("SAME", "VALID")),
        *(f(y, (10, 9), **how) for f in (resize.resize_bilinear, resize.resize_nearest_neighbor) for how in corners),
        nn.local_response_normalization(y, 1, 2.0, 0.3, 0.6),
        nn.depth_to_space(y, 2),
        nn.space_to_depth(y[:, :6], 2),
        tf.space_to_batch(y, [2, 2], [[1, 0], [0, 2]]),
        tf.batch_to_space(tf.tanh(tf.space_to_batch(y, [2, 3], [[1, 0], [0, 0]])), [2, 3], [[0, 1], [1, 0]]),
    ]


def arithmetic(x, z):
    nn, y = tf.nn, tf.nn.conv2d(x, numbers(1, 1, 4, 4), 1, "SAME")
    positive, slopes = tf.abs(y) + 0.5, numbers(4)
    unary = [tf.sin, tf.cos, tf.exp, tf.floor, tf.math.ceil, tf.round, tf.sign, tf.negative, tf.square, tf.sigmoid]
    unary += [tf.tanh, nn.elu, nn.leaky_relu, nn.softmax, nn.log_softmax, nn.relu6, nn.silu]
    binary = [tf.add, tf.subtract, tf.multiply, tf.divide, tf.maximum, tf.minimum, tf.math.squared_difference]
    binary += [tf.math.floordiv, tf.math.floormod, tf.less, tf.greater_equal, tf.not_equal]
    reductions = [tf.reduce_mean, tf.reduce_sum, tf.reduce_max, tf.reduce_min, tf.reduce_prod]
    return [
        *(f(y) for f in unary),
        *(f(positive) for f in (tf.sqrt, tf.math.rsqrt, tf.math.log)),
        *(f(y, z) for f in binary),
        *(f(y, axes, keep) for f in reductions for axes, keep in (([1, 2], False), (-1, True), (1, False))),
        positive**1.5,
        y * numbers(3, 1),
        y * nn.relu6(y + 3) * (1 / 6),
        nn.gelu(y, approximate=True),
        nn.relu(y) - slopes * nn.relu(-y),
        nn.l2_normalize(y, -1),
        tf.clip_by_value(y, -1, 1),
        tf.where(tf.logical_and(y > 0, tf.logical_not(x > 0)), y, z),
        tf.reduce_any(y > 1, 2),
        tf.reduce_all(y > -1, 3),
        tf.add_n([x, y, positive]),
        tf.argmax(y, 3),
        tf.argmin(y, 1, tf.int32),
        tf.cumsum(y, 2, exclusive=True, reverse=True),
        tf.cast(tf.cast(3 * y, tf.int32) // 2, tf.float32),
        tf.one_hot(tf.argmax(x, 3), 4),
        *nn.top_k(y, 2),
        tf.matmul(x, y, transpose_b=True),
        tf.matmul(x, y, transpose_a=True),
        tf.quantization.fake_quant_with_min_max_args(y, -1, 2),
    ]


def movement(x):
    y = tf.nn.conv2d(x, numbers(1, 1, 4, 4), 1, "SAME")
    pads = [[0, 0], [1, 2], [2, 0], [0, 1]]
    return [
        *(tf.pad(y, pads, mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")),
        tf.pad(y, pads, constant_values=2.0),
        *(tf.concat([y, x], axis) for axis in (1, -1)),
        *(tf.transpose(y, order) for order in ([0, 3, 1, 2], [0, 2, 1, 3])),
        *tf.split(y, 2, 3),
        *tf.split(y, [1, -1], 2),
        *tf.unstack(y, axis=1),
        tf.stack([x, y], 2),
        y[:, 1:, ::-1, 1:3],
        y[:, -1],
        y[..., None, 2],
        y[:, ::2, -2:0:-1],
        tf.slice(y, [0, 1, 0, 1], [-1, 2, -1, 2]),
        tf.reshape(y, [1, 12, 4]),
        tf.reshape(y, [1, -1]),
        tf.tile(y, [1, 2, 1, 3]),
        tf.reverse(y, [2]),
        tf.gather(y, [2, 0], axis=3),
        tf.gather(y, [[2, 0]], axis=1),
        tf.gather_nd(y, [[0, 1], [0, 2]]),
        tf.broadcast_to(y[:, :1], [1, 5, 4, 4]),
    ]


def transformer(tokens):
    x = layers.Embedding(20, 8)(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))
    return layers.Dense(3)(layers.GlobalAveragePooling1D()(layers.Dense(16, "gelu")(x)))


def lstm(x):
    return layers.Dense(3)(layers.LSTM(4)(layers.Bidirectional(layers.LSTM(6, return_sequences=True))(x)))


def gru(x):
    return layers.GRU(4)(layers.SimpleRNN(6, return_sequences=True)(x))


def any_size(x):
    x = layers.Conv2DTranspose(2, 3, 2, "same")(layers.Conv2D(4, 3, 2, "same")(x))
    return layers.UpSampling2D()(x)


def dilated(x):
    x = layers.Conv2D(4, 3, padding="same", dilation_rate=(2, 3), activation="relu")(x)
    x = layers.Reshape((12, 4))(layers.DepthwiseConv2D(3, dilation_rate=2)(x))
    return layers.Conv1D(2, 3, padding="causal", dilation_rate=5)(x)


def flex():
    w = numbers(3, 3, 2, 4)
    converter = traced(lambda x: tf.math.atan(tf.nn.conv2d(x, w, 1, "SAME", name="features")), (1, 5, 6, 2))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    return converter


def sparse():
    w = numbers(16, 8) * np.repeat(RANDOM.random((4, 8)) < 0.2, 4, 0)
    converter = traced(lambda x: x @ w, (1, 16))
    converter.optimizations = [tf.lite.Optimize.EXPERIMENTAL_SPARSITY]
    return converter


def streaming():
    module, w = tf.Module(), numbers(12, 2)
    module.state = tf.Variable(tf.zeros((1, 3, 4)), name="state")

    @tf.function(input_signature=[tf.TensorSpec((1, 1, 4), name="x")])
    def step(x):
        window = tf.concat([module.state[:, 1:], x], 1)
        module.state.assign(window)
        return tf.reshape(window, (1, 12)) @ w

    return tf.lite.TFLiteConverter.from_concrete_functions([step.get_concrete_function()], module)


def trainable():
    """Its weights stay variables, since a second signature updates them."""
    module = tf.Module()
    module.w, module.b = tf.Variable(numbers(4, 6), name="w"), tf.Variable(numbers(6), name="b")
    x = tf.TensorSpec((1, 4), name="x")

    @tf.function(input_signature=[x])
    def infer(x):
        return tf.tanh(x @ module.w + module.b)

    @tf.function(input_signature=[x])
    def train(x):
        module.w.assign_sub(tf.transpose(x) @ infer(x))
        return module.b.assign_sub(infer(x)[0])

    return tf.lite.TFLiteConverter.from_concrete_functions([f.get_concrete_function() for f in (infer, train)], module)


IMAGE = (12, 10, 3)
MODELS = {
    "mobile": lambda: network(IMAGE, mobile),
    **{
        f"mobile_{kind}": lambda kind=kind: quantised(network(IMAGE, mobile), IMAGE, kind)
        for kind in ("fp16", "dynamic", "int8", "uint8", "int16")
    },
    "windows": lambda: traced(windows, (1, 7, 6, 4)),
    "arithmetic": lambda: traced(arithmetic, (1, 2, 3, 4), (1, 4)),
    "movement": lambda: traced(movement, (1, 3, 4, 4)),
    "movement_int8": lambda: quantised(traced(lambda x: movement(x)[:20], (1, 3, 4, 4)), (3, 4, 4), "int8"),
    "transformer": lambda: network((6,), transformer, dtype="int32"),
    "lstm": lambda: network((5, 3), lstm, 1),
    "lstm_int8": lambda: quantised(network((5, 3), layers.LSTM(6, return_sequences=True), 1), (5, 3), "int8"),
    "gru": lambda: network((5, 3), gru, 1),
    "any_size": lambda: network((None, None, 3), any_size),
    "dilated": lambda: network((7, 8, 3), dilated),
    "flex": flex,
    "sparse": sparse,
    "streaming": streaming,
    "trainable": trainable,
}


def record(path):
    """Inputs and outputs by their tensors' names."""
    runtime = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    if path.stem == "any_size":
        runtime.resize_tensor_input(0, (2, 7, 6, 3))
    runtime.allocate_tensors()
    arrays = {}
    for entry in runtime.get_input_details():
        x, (scale, zero), dtype = numbers(*entry["shape"]), entry["quantization"], entry["dtype"]
        if scale:
            x = np.clip(np.round(x / scale) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max)
        arrays[entry["name"]] = (RANDOM.integers(0, 20, x.shape) if dtype == np.int32 else x).astype(dtype)
        runtime.set_tensor(entry["index"], arrays[entry["name"]])
    runtime.invoke()
    arrays |= {entry["name"]: runtime.get_tensor(entry["index"]) for entry in runtime.get_output_details()}
    np.savez_compressed(path.with_suffix(".npz"), **arrays)


if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        keras.utils.set_random_seed(0)
        RANDOM = np.random.default_rng(0)
        (path := HERE / f"{name}.tflite").write_bytes(MODELS[name]().convert())
        if name != "flex":  # LiteRT alone cannot run it.
            record(path)
