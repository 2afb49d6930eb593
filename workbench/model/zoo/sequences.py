"""The sequence models of Catamount (github.com/baidu-research/catamount), at the sizes of its tests."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from workbench.core.errors import InputError
from workbench.ir.sizes import sample
from workbench.model.builder import Value
from workbench.model.dimensions import MAX_DIMENSION
from workbench.model.zoo.sized import SizedBuilder

_SEQ = 128
_WINDOW = 8
_NEIGHBOURS = (-8, -4, -2, -1, 1, 2, 4, 8)  # Fixed distances stand for the original's random ones.
# Limit: Decoder steps of a built-in sequence model. Refused: Use a shorter sequence.
_MAX_DECODER_STEPS = 1000

_Cell = Callable[[str, list[Value], tuple[Value, Value]], tuple[Value, Value]]


def _slice(net: SizedBuilder, name: str, x: Value, axis: int, start: int, end: int, step: int = 1) -> Value:
    limits = (start, end or MAX_DIMENSION, axis, step)
    return net._node("Slice", name, [x, *(net._literal([limit]) for limit in limits)])


def _matrix(net: SizedBuilder, name: str, shape: tuple[int, ...], inputs: int) -> Value:
    return net._weight(name, shape, 0.0, sample(inputs) ** -0.5)


def word2vec(net: SizedBuilder) -> Value:
    """Skip-gram, with 8 fixed neighbours and the most frequent words as its sample.

    For each pair of a word and a neighbour, it gives the neighbour's logit and then those of the sampled words.
    """
    vocab, hidden = net.size("vocab", 40004), net.size("hidden", 400)
    tokens = net.tokens(net.size("seq", _SEQ, least=2 * _WINDOW + 1), name="input_ids")
    centre = _slice(net, "centre", tokens, 1, _WINDOW, -_WINDOW)
    around = [_slice(net, f"neighbour{gap:+}", tokens, 1, _WINDOW + gap, gap - _WINDOW) for gap in _NEIGHBOURS]
    words = net.embedding(net.concat([centre] * len(around), name="centres"), vocab, hidden, name="words")
    table, biases = (
        _matrix(net, "output.weight", (vocab, hidden), hidden),
        net._weight("output.bias", (vocab,), 0, 0.05),
    )
    neighbours = net.concat(around, name="neighbours")
    rows = net._node("Gather", "true.rows", [table, neighbours])
    dots = net._node(
        "ReduceSum", "true.dot", [net.multiply(words, rows, name="true.product"), net._literal([2])], keepdims=0
    )
    true = net.add(dots, net._node("Gather", "true.bias", [biases, neighbours]), name="true")
    # The most frequent words stand for the original's random sample.
    sampled = net._node("Range", "sampled.ids", [*map(net._literal, (0, net.size("samples", 64), 1))])
    columns = net.transpose(net._node("Gather", "sampled.rows", [table, sampled]), (1, 0), name="sampled.columns")
    noise = net._node("MatMul", "sampled.product", [words, columns])
    noise = net.add(noise, net._node("Gather", "sampled.bias", [biases, sampled]), name="sampled")
    return net.concat([net.reshape(true, (0, 1), name="true.column"), noise], axis=2, name="logits")


def _lstm(net: SizedBuilder, name: str, x: Value, width: int, directions: int) -> Value:
    """On (steps, batch, features). It learns one bias, as TensorFlow's does, so ONNX's second is zero."""
    inputs = x.shape[2]
    weight = _matrix(net, f"{name}.weight", (directions, 4 * width, inputs), inputs)
    recurrent = _matrix(net, f"{name}.recurrent_weight", (directions, 4 * width, width), width)
    bias = net._weight(f"{name}.bias", (directions, 4 * width), 0.0, 0.05)
    zeros = net._node("ConstantOfShape", f"{name}.zeros", [net._literal([directions, 4 * width])])
    operands = [x, weight, recurrent, net.concat([bias, zeros], name=f"{name}.biases")]
    y = net._node(
        "LSTM", name, operands, hidden_size=width, direction="forward" if directions == 1 else "bidirectional"
    )
    if directions == 1:
        return net._node("Squeeze", f"{name}.steps", [y, net._literal([1])])
    return net.reshape(net.transpose(y, (0, 2, 1, 3), name=f"{name}.directions"), (0, -1), name=f"{name}.steps")


def _logits(net: SizedBuilder, x: Value, vocab: int) -> Value:
    return net._node("Identity", "logits", [net.dense(x, vocab, name="output")])


def word_lm(net: SizedBuilder) -> Value:
    """Two LSTM layers between an embedding and logits for every word."""
    vocab, hidden = net.size("vocab", 10004), net.size("hidden", 2004)
    x = net.embedding(net.tokens(_SEQ, name="input_ids"), vocab, hidden, name="words")
    x = net.transpose(x, (1, 0, 2), name="steps_first")
    for name in ("lstm1", "lstm2"):
        x = _lstm(net, name, x, hidden, 1)
    return _logits(net, net.transpose(x, (1, 0, 2), name="batch_first"), vocab)


def _cell(net: SizedBuilder, part: str, inputs: int, width: int) -> _Cell:
    """An LSTM cell whose weights every step shares. Its state is the output and the memory."""
    weights = net._weight_and_bias(part, (4 * width, inputs + width), True, 1.0)

    def step(prefix: str, x: list[Value], state: tuple[Value, Value]) -> tuple[Value, Value]:
        name = f"{prefix}.{part}"
        sums = net._node("Gemm", name, [net.concat([*x, state[0]], name=f"{name}.input"), *weights], transB=1)
        parts = net.split(sums, 4, name=f"{name}.gates")
        opened, kept, shown, fresh = map(net._activated, parts, ("sigmoid", "sigmoid", "sigmoid", "tanh"))
        old, new = net.multiply(kept, state[1], name=f"{name}.old"), net.multiply(opened, fresh, name=f"{name}.new")
        memory = net.add(old, new, name=f"{name}.memory")
        return net.multiply(shown, net._activated(memory, "tanh"), name=f"{name}.output"), memory

    return step


def _encoder(net: SizedBuilder, features: int) -> Value:
    audio = net._input("audio", ["seq", features], [net._dims.setdefault("seq", 96), features], TensorProto.FLOAT)
    # Constant nodes, since these statistics are not learnt.
    mean, deviation = (
        net._node("Constant", name, [], value=onnx.numpy_helper.from_array(np.linspace(*span, features, dtype="f")))
        for name, span in (("audio.mean", (-0.1, 0.1)), ("audio.deviation", (0.9, 1.1)))
    )
    x = net._node("Div", "normalize", [net._node("Sub", "centre", [audio, mean]), deviation])
    x, hidden = net.transpose(x, (1, 0, 2), name="steps_first"), net.size("hidden", 1024)
    for number in (1, 2, 3):
        x = _lstm(net, f"encoder{number}", x, hidden, 2)
        x = _slice(net, f"subsample{number}", x, 0, 0, 0, 2) if number < 3 else x
    return net.transpose(x, (1, 0, 2), name="encoded")


def speech_attention(net: SizedBuilder) -> Value:
    """A pyramid of bidirectional LSTMs, and a decoder with location-aware attention that is given each previous token.

    The decoder is written out step by step.
    """
    encoded, depth, filters, taps = _encoder(net, 40), 128, 4, 50
    vocab, width = net.size("vocab", 31), net.size("decoder_hidden", 512)
    steps, context_width = net.size("decoder_steps", 24, structural=True), encoded.shape[2]
    if steps > _MAX_DECODER_STEPS:
        raise InputError(f"its decoder is written out, for at most {_MAX_DECODER_STEPS:,} steps.")
    tokens = net._input("previous_tokens", [steps], [steps], TensorProto.INT64)
    hot = net._node(
        "OneHot", "one_hot", [tokens, net._literal(vocab), net._node("Constant", "off_on", [], value_floats=[0.0, 1.0])]
    )
    hot_steps = net.split(net.flatten(hot, name="one_hot.flat"), steps, name="one_hot.steps")
    keys = net.transpose(net.dense(encoded, depth, name="keys"), (0, 2, 1), name="keys.channels")
    attend, decode = (
        _cell(net, "attention", vocab + context_width, width),
        _cell(net, "decoder", width + context_width, width),
    )
    query_weights = net._weight_and_bias("query", (depth, 2 * width), True, 1.0)
    kernels = {
        part: net._weight_and_bias(part, shape, False, 1.0)
        for part, shape in (
            ("location", (filters, 1, taps)),
            ("location.mix", (depth, filters, 1)),
            ("score", (1, depth, 1)),
        )
    }

    def conv(prefix: str, part: str, x: Value, **attributes: Any) -> Value:
        return net._node("Conv", f"{prefix}.{part}", [x, *kernels[part]], **attributes)

    def zeros(name: str, *sizes: Value) -> Value:
        return net._node("ConstantOfShape", name, [net.concat([batch, *sizes], axis=0, name=f"{name}.shape")])

    batch, frames = (net._node("Shape", f"encoded.axis{axis}", [encoded], start=axis, end=axis + 1) for axis in (0, 1))
    context, alignment = (
        zeros("no_context", net._literal([context_width])),
        zeros("no_alignment", net._literal([1]), frames),
    )
    rest = zeros("no_state", net._literal([width]))
    attention = decoder = (rest, rest)
    outputs = []
    for number, token in enumerate(hot_steps):
        name = f"step{number}"
        attention = attend(name, [token, context], attention)
        state = net.concat(attention, name=f"{name}.query.input")
        query = net._node("Gemm", f"{name}.query", [state, *query_weights], transB=1)
        location = conv(name, "location.mix", conv(name, "location", alignment, pads=[(taps - 1) // 2, taps // 2]))
        energy = net.add(keys, location, name=f"{name}.located")
        energy = net.add(
            energy, net.reshape(query, (0, 1), name=f"{name}.query.column"), activation="tanh", name=f"{name}.energy"
        )
        alignment = net.activation(conv(name, "score", energy), "softmax", name=f"{name}.alignment")
        context = net.flatten(net._node("MatMul", f"{name}.context", [alignment, encoded]), name=f"{name}.context.flat")
        decoder = decode(name, [attention[0], context], decoder)
        outputs.append(decoder[0])
    return _logits(net, net.reshape(net.concat(outputs, name="decoded"), (steps, -1), name="decoded.steps"), vocab)
