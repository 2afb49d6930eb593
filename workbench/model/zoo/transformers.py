"""ViT, BERT and GPT-2."""

import numpy as np

from workbench.ir.sizes import sample
from workbench.model.builder import Value
from workbench.model.zoo.sized import SizedBuilder

_SEQ = 128
_HEAD_WIDTH = 64


def _hidden(net: SizedBuilder, default: int) -> int:
    return net.size("hidden", default, step=_HEAD_WIDTH)


def _feed_forward(net: SizedBuilder, x: Value, name: str, activation: str) -> Value:
    width = x.shape[-1]
    return net.dense(net.dense(x, 4 * width, activation=activation, name=f"{name}.fc1"), width, name=f"{name}.fc2")


def _pre_norm_blocks(net: SizedBuilder, x: Value, depth: int, activation: str, causal: bool) -> Value:
    heads = x.shape[-1] // _HEAD_WIDTH
    for name in (f"block{index}" for index in range(depth)):
        attended = net.attention(
            net.layer_norm(x, name=f"{name}.norm1"), heads, causal=causal, name=f"{name}.attention"
        )
        x = net.add(x, attended, name=f"{name}.add1")
        fed = _feed_forward(net, net.layer_norm(x, name=f"{name}.norm2"), name, activation)
        x = net.add(x, fed, name=f"{name}.add2")
    return net.layer_norm(x, name="norm")


def _add_positions(net: SizedBuilder, x: Value, limit: int) -> Value:
    """Adds the first rows of a learnt table, so a sequence longer than the table is refused."""
    table = net._weight("positions.weight", (limit, x.shape[-1]), 0.0, sample(x.shape[-1]) ** -0.5)
    length = net._node("Squeeze", "positions.length", [net._node("Shape", "positions.shape", [x], start=1, end=2)])
    indices = net._node("Range", "positions.range", [net._literal(0), length, net._literal(1)])
    return net.add(x, net._node("Gather", "positions", [table, indices]), name="positions.add")


def _first_token(net: SizedBuilder, x: Value) -> Value:
    return net._node("Gather", "first_token", [x, net._literal(0)], axis=1)


def vit_tiny(net: SizedBuilder) -> Value:
    """ViT-Ti/16 at 224 pixels."""
    width = _hidden(net, 192)
    patches = net.conv(net.image(3, 224, step=16), width, 16, stride=16, name="patches")
    x = net.transpose(net.reshape(patches, (width, -1)), (0, 2, 1))
    batch = net._node("Shape", "batch_size", [x], end=1)
    shape = net.concat([batch, net._literal([1, width])], axis=0, name="class_token.shape")
    token = net._node("Expand", "class_token", [net._weight("class_token.weight", (1, 1, width), 0.0, 1.0), shape])
    x = _add_positions(net, net.concat([token, x]), x.shape[1] + 1)
    return net.dense(
        _first_token(net, _pre_norm_blocks(net, x, 12, "gelu", causal=False)), net.size("classes", 1000), name="head"
    )


def bert(net: SizedBuilder, depth: int, width: int) -> tuple[Value, Value]:
    """BERT's encoder and its pooler, without a task's head."""
    width, vocab = _hidden(net, width), net.size("vocab", 30522)
    words, mask, segments = (net.tokens(_SEQ, name=name) for name in ("input_ids", "attention_mask", "token_type_ids"))
    x = net.add(net.embedding(words, vocab, width, name="words"), net.embedding(segments, 2, width, name="segments"))
    x = net.layer_norm(_add_positions(net, x, 512), name="embeddings.norm")
    shown = net._node("Cast", "mask.float", [net.reshape(mask, (1, 1, -1), name="mask.shape")], to=1)
    hidden = net._node("Sub", "mask.hidden", [shown, net._literal(np.float32(1))])
    bias = net.multiply(hidden, net._literal(np.float32(10000)), name="mask")
    for index in range(depth):
        name = f"block{index}"
        attended = net.attention(x, width // _HEAD_WIDTH, mask=bias, name=f"{name}.attention")
        x = net.layer_norm(net.add(x, attended, name=f"{name}.add1"), name=f"{name}.norm1")
        x = net.add(x, _feed_forward(net, x, name, "gelu"), name=f"{name}.add2")
        x = net.layer_norm(x, name=f"{name}.norm2" if index < depth - 1 else "last_hidden_state")
    return x, net.activation(net.dense(_first_token(net, x), width, name="pooler"), "tanh", name="pooler_output")


def gpt2(net: SizedBuilder) -> Value:
    """The smallest GPT-2, with logits for every token from its own embedding table."""
    width, vocab = _hidden(net, 768), net.size("vocab", 50257)
    x = _add_positions(net, net.embedding(net.tokens(_SEQ, name="input_ids"), vocab, width, name="words"), 1024)
    x = _pre_norm_blocks(net, x, 12, "gelu_tanh", causal=True)
    return net._node("MatMul", "logits", [x, net.transpose(net._value("words.weight"), (1, 0), name="words.tied")])
