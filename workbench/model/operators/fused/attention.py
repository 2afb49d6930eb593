"""onnxruntime's own attention and rotary embedding, which its optimiser and onnxruntime-genai write.

`GroupQueryAttention` puts new tokens at the end of the cache. Where `seqlens_k` says that a sequence is shorter, its
padding is hidden, but the `present` outputs differ from those of onnxruntime, which writes over the padding. Padding in
a first prompt, or beside a full window, is not hidden.
"""

from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from workbench.core.errors import InputError, UnsupportedError
from workbench.ir import Tensor
from workbench.ir.compounds import attention
from workbench.ir.constants import check_known, fixed_values
from workbench.ir.emitter import Emitter
from workbench.ir.operations import Causal
from workbench.ir.sizes import maximum, sample
from workbench.model.operators.attention import appended, hiding, join_heads, operator, rotated, split_heads
from workbench.model.operators.fused.steps import Steps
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


def _attend(e: Emitter, node: Node, parts: list[Tensor], past: int, kept: Tensor | None, bias: Tensor | None) -> Tensor:
    """`parts` are the query, and the keys and values with the past ones, by heads."""
    query, key, value = parts
    (batch, _, tokens, width), keys = query.shape, key.shape[2]
    masks, hiding_score = list(filter(None, [bias])), node.attribute("mask_filter_value", -10000.0)
    if kept:
        masks.append(e.mul(_hidden(e, kept, batch, tokens, keys), hiding_score))
    causal = Causal(tokens, past) if node.attribute("unidirectional", 0) else None
    if causal and not e.equal(causal.past + tokens, keys):
        raise UnsupportedError("causal attention to another sequence")
    y = attention(e, query, key, value, node.attribute("scale") or sample(width) ** -0.5, causal, *masks)
    node.flops = (node.flops or 0) + query.size + query.size // width * keys * (3 + bool(masks or causal))
    return join_heads(e, y)


def _hidden(e: Emitter, kept: Tensor, batch: int, tokens: int, keys: int) -> Tensor:
    """1 for each key that is padding. `kept` marks the others, or has each sequence's end and perhaps its start."""
    if len(kept.shape) == 4:  # For the longest sequence that there may be.
        kept = e.slice(e.slice(kept, 2, keys - tokens, keys), 3, 0, keys)
    elif len(kept.shape) == 1:
        if sample(kept.size) not in map(sample, (batch, 2 * batch, 3 * batch + 2)):
            raise InputError(f"a mask of {kept.size} numbers does not suit {batch} sequences")
        places, limits = e.positions(keys), e.reshape(kept, (-1, 1))
        ends = limits if sample(kept.size) == sample(batch) else e.slice(limits, 0, 0, batch)
        kept = e.binary("less", places, ends)
        if sample(limits.size) == 2 * sample(batch):
            kept = e.binary("less", e.binary("less", places, e.slice(limits, 0, batch, None)), kept)
    return e.binary("less", e.reshape(kept, (kept.shape[0], 1, -1, kept.shape[-1])), 1.0)


@operator("com.microsoft.MultiHeadAttention", note="Separate or packed inputs, a bias, every mask, and a cache.")
def _multi_head_attention(e: Emitter, node: Node) -> list[Tensor]:
    heads, parts, start = node.required("num_heads"), [], 0
    for x in (part for index in range(3) if node.optional(index) for part in _unpacked(e, node[index])):
        if len(x.shape) == 3 and (bias := node.optional(3)):
            x, start = e.add(x, e.slice(bias, 0, start, start + x.shape[2])), start + x.shape[2]
        parts.append(split_heads(e, x, heads) if len(x.shape) == 3 else x)
    if len(parts) != 3:
        raise InputError("its inputs are not a query, a key and a value")
    if past_key := node.optional(6):
        parts[1:] = appended(e, past_key, parts[1]), appended(e, node[7], parts[2])
    y = _attend(e, node, parts, past_key.shape[2] if past_key else 0, node.optional(4), node.optional(5))
    return [y, *parts[1:]]


def _unpacked(e: Emitter, x: Tensor) -> list[Tensor]:
    """A packed input is (batch, tokens, heads, parts, width)."""
    if len(x.shape) != 5:
        return [x]
    return [e.reshape(e.slice(x, 3, part, part + 1), (*x.shape[:2], -1)) for part in range(x.shape[3])]


def projection_spans(e: Emitter, node: Node) -> list[tuple[int, int]]:
    """The columns of the weights that make the query, the key and the value."""
    columns = node[1].shape[1]
    sizes = node.attribute("qkv_hidden_sizes") or [columns // 3] * 3
    if len(sizes) != 3 or not e.equal(sum(sizes), columns):
        raise InputError(f"weights of shape {node[1].shape} do not make a query, a key and a value of {sizes}")
    return list(pairwise(accumulate(sizes, initial=0)))


def attend_to_self(
    e: Emitter, node: Node, projected: list[Tensor], kept: Tensor | None, past: Tensor | None, bias: Tensor | None
) -> list[Tensor]:
    """The result and the cache, which like `past` has the keys and the values along its first axis."""
    node.choice("past_present_share_buffer", 0)
    node.choice("do_rotary", 0)
    node.ignore("rotary_embedding_dim")
    parts = [split_heads(e, x, node.required("num_heads")) for x in projected]
    if past:
        parts[1:] = (e.concat([e.take(past, 0, np.array(at)), new], 2) for at, new in enumerate(parts[1:]))
    y = _attend(e, node, parts, past.shape[3] if past else 0, kept, bias)
    if node.output_count == 1 or parts[1].shape != parts[2].shape:
        return [y]
    return [y, e.concat([e.with_rank(x, 5) for x in parts[1:]], 0)]


@operator("com.microsoft.Attention", note="With its projections. Every mask, and a cache. No rotary positions.")
def _attention(e: Emitter, node: Node) -> list[Tensor]:
    steps, bias = Steps(e, node), node.optional(2)
    projected = [
        steps.plus(steps("MatMul", node[0], e.slice(node[1], 1, *span)), bias and e.slice(bias, 0, *span))
        for span in projection_spans(e, node)
    ]
    return attend_to_self(e, node, projected, node.optional(3), node.optional(4), node.optional(5))


@operator("com.microsoft.RelativePositionBias", note="T5's. onnxruntime needs a GPU for it, so it is not verified.")
def _relative_position_bias(e: Emitter, node: Node) -> Tensor:
    """Near distances have a bucket each, and far ones share buckets that widen with the logarithm."""
    (buckets, heads), farthest = node[0].shape, node.required("max_distance")
    (queries,), (keys,) = node.integers("query_length", 1), node.integers("key_length", 2)
    each_way = buckets // 2 if (both_ways := node.attribute("is_bidirectional", 0)) else buckets
    if not 0 < (near := each_way // 2) < farthest:
        raise InputError(f"{buckets} buckets do not suit distances of up to {farthest}")
    check_known(sample(queries * keys), "pairs of positions")
    ahead = np.arange(sample(keys)) - np.arange(sample(queries))[:, None]
    distances = abs(ahead) if both_ways else np.maximum(-ahead, 0)
    starts = np.geomspace(near, farthest, each_way - near, endpoint=False).round(6)
    chosen = np.searchsorted([*range(near), *starts], distances, "right") - 1 + both_ways * each_way * (ahead > 0)
    # The table is stored by heads, whatever its shape says.
    return e.take(e.reshape(node[0], (1, heads, buckets)), 2, chosen, (queries, keys))
