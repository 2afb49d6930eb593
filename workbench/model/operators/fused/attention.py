"""onnxruntime's own attention and rotary embedding, in which onnxruntime-genai writes a decoder."""

from functools import partial

import numpy as np

from workbench.core.errors import InputError, UnsupportedError
from workbench.ir import Tensor
from workbench.ir.compounds import attention
from workbench.ir.constants import fixed_values
from workbench.ir.emitter import Emitter
from workbench.ir.operations import Causal
from workbench.ir.sizes import maximum, sample
from workbench.model.operators.attention import appended, hiding, join_heads, operator, rotated, split_heads
from workbench.model.operators.movement import gather
from workbench.model.operators.table import Node


def _counted_from(e: Emitter, first: Tensor, tokens: int) -> Tensor:
    """Positions as (sequences, tokens)."""
    return e.add(e.reshape(first, (-1, 1)), e.positions(tokens))


@operator("com.microsoft.RotaryEmbedding", flops=3)
def _rotary_embedding(e: Emitter, node: Node) -> Tensor:
    node.choice("scale", 1.0)
    node.choice("is_packed_batching", 0)
    x, places, heads = node[0], node[1], node.attribute("num_heads", 0)
    if joined := len(x.shape) == 3:
        x = split_heads(e, x, heads or x.shape[2] // (2 * node[2].shape[1]))
    if len(places.shape) < 2:
        places = _counted_from(e, places, x.shape[2])
    cosine, sine = (gather(e, node[index], places, 0) for index in (2, 3))
    y = rotated(e, x, cosine, sine, node.attribute("rotary_embedding_dim", 0), node.attribute("interleaved", 0))
    return join_heads(e, y) if joined else y


@operator(
    "com.microsoft.GroupQueryAttention",
    note="Packed or separate inputs, rotary positions, a window and a soft cap. New tokens go at the cache's end.",
)
def _group_query_attention(e: Emitter, node: Node) -> list[Tensor]:
    node.choice("smooth_softmax", -1, 0)
    node.choice("qk_output", 0)
    query, key, value = _projections(e, node)
    batch, _, tokens, width = query.shape
    past_key, past_value = node.optional(3), node.optional(4)
    past = past_key.shape[2] if past_key else 0
    stated = fixed_values(length) if (length := node.setting(6)) else None
    if stated is not None and sample(past + tokens) != stated.item():
        raise UnsupportedError(
            f"a total length of {stated.item()} with {past} past and {tokens} new tokens; make it their sum"
        )
    # Of each sequence's past tokens, those that are no padding.
    lasts = e.reshape(node[5], (batch,))
    filled = e.sub(lasts, float(sample(tokens) - 1)) if sample(past) else e.constant(0.0)
    node.ignore(7, 8, 9, "rotary_interleaved")
    node.flops = query.size
    if node.attribute("do_rotary", 0):
        if not e.at_least(node[7].shape[0], past + tokens, "there are more tokens than rotary positions"):
            raise InputError(f"it has {node[7].shape[0]} rotary positions, too few for {past + tokens} tokens")
        places = (sample(past) and node.optional(9)) or _counted_from(e, filled, tokens)
        cosine, sine = (gather(e, node[index], places, 0) for index in (7, 8))
        turn = partial(rotated, width=2 * cosine.shape[2], interleaved=node.attribute("rotary_interleaved", 0))
        query, key = turn(e, query, cosine, sine), turn(e, key, cosine, sine)
        node.flops += 3 * (query.size + key.size)
    if past_key and past_value:
        key, value = appended(e, past_key, key), appended(e, past_value, value)
    window = size if (size := node.attribute("local_window_size", -1)) > 0 else None
    skipped = maximum(past - window + 1, 0) if window else 0
    seen = [e.slice(x, 2, skipped, None) for x in (key, value)]
    is_windowed = window and sample(past + tokens) > window
    masks = [_padding(e, filled, past, tokens)] if sample(past) and not is_windowed else []
    scale, cap = node.attribute("scale") or sample(width) ** -0.5, node.attribute("softcap", 0.0)
    y = attention(e, query, seen[0], seen[1], scale, Causal(tokens, past - skipped, window), *masks, cap=cap)
    node.flops += query.size // width * seen[0].shape[2] * (4 + 8 * bool(cap))
    return [join_heads(e, y), key, value]


def _projections(e: Emitter, node: Node) -> list[Tensor]:
    """The query, the key and the value, by heads."""
    heads, shared = node.required("num_heads"), node.required("kv_num_heads")
    if heads % shared:
        raise InputError(f"{heads} query heads cannot share {shared} key heads")
    if node.optional(1):
        return [split_heads(e, node[index], count) for index, count in enumerate((heads, shared, shared))]
    packed, ends = split_heads(e, node[0], heads + 2 * shared), (0, heads, heads + shared, None)
    return [e.slice(packed, 1, ends[index], ends[index + 1]) for index in range(3)]


def _padding(e: Emitter, filled: Tensor, past: int, tokens: int) -> Tensor:
    """Hides the past tokens of each sequence but its first so many."""
    counts = e.derive((past + tokens,), lambda: np.pad(np.arange(1, past + 1, dtype=np.float32), (0, tokens)))
    return hiding(e, e.binary("less", e.reshape(filled, (-1, 1, 1, 1)), counts))


@operator("com.microsoft.MultiHeadAttention", note="Separate inputs, a bias, masks of keys and scores, and a cache.")
def _multi_head_attention(e: Emitter, node: Node) -> list[Tensor]:
    heads, parts, start = node.required("num_heads"), [], 0
    if len(node[0].shape) != 3 or not node.optional(2):
        raise UnsupportedError("packed inputs")
    for x in node[0], node[1], node[2]:
        if len(x.shape) == 3 and (bias := node.optional(3)):
            x, start = e.add(x, e.slice(bias, 0, start, start + x.shape[2])), start + x.shape[2]
        parts.append(split_heads(e, x, heads) if len(x.shape) == 3 else x)
    query, key, value = parts
    if past_key := node.optional(6):
        key, value = appended(e, past_key, key), appended(e, node[7], value)
    (batch, _, tokens, width), keys = query.shape, key.shape[2]
    masks, hiding_score = list(filter(None, [node.optional(5)])), node.attribute("mask_filter_value", -10000.0)
    if kept := node.optional(4):
        if len(kept.shape) == 1:
            if not e.equal(kept.size, batch):
                raise UnsupportedError("a mask of starts and ends")
            kept = e.binary("less", e.positions(keys), e.reshape(kept, (batch, 1)))
        masks.append(e.mul(e.binary("less", e.reshape(kept, (batch, 1, -1, keys)), 1.0), hiding_score))
    causal = Causal(tokens, past_key.shape[2] if past_key else 0) if node.attribute("unidirectional", 0) else None
    if causal and not e.equal(causal.past + tokens, keys):
        raise UnsupportedError("causal attention to another sequence")
    y = attention(e, query, key, value, node.attribute("scale") or sample(width) ** -0.5, causal, *masks)
    node.flops = query.size + query.size // width * keys * (3 + bool(masks or causal))
    return [join_heads(e, y), key, value]
