"""Reads a Hugging Face configuration.

The width, the numbers of blocks and heads, and the vocabulary are required, as is `intermediate_size` where it is read.
A key that is left out has the default that `transformers` gives it. All blocks must be alike, so a sliding window is in
all of them or in none.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from workbench.core.errors import InputError
from workbench.ir.sizes import MAX_DIMENSION
from workbench.model.decoders.architecture import Architecture
from workbench.model.decoders.rotary import plain_rotary, read_rotary
from workbench.model.decoders.settings import Settings

# Limit: Blocks, heads or experts of a language model, and a head's width. Refused: Use fewer.
MAX_COUNT = 4096
# Limit: Width of a language model's layer or vocabulary. Refused: Use a smaller one.
MAX_WIDTH = 2**20

_ACTIVATIONS: dict[str, Any] = {
    **dict.fromkeys(("silu", "swish"), "silu"),
    **dict.fromkeys(("gelu", "gelu_python"), "gelu"),
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh", "gelu_python_tanh"), "gelu_tanh"),
    "relu": "relu",
}
_ATTENTION, _MLP = ("query", "key", "value", "output"), ("gate", "up", "down")
_SHORT_KEYS = {
    "hidden_size": "n_embd",
    "num_hidden_layers": "n_layer",
    "num_attention_heads": "n_head",
    "max_position_embeddings": "n_positions",
}


class _Family(NamedTuple):
    """What to make of the sizes that all have, and the defaults."""

    finish: Callable[[Settings, str, Architecture], Architecture]
    positions: int
    epsilon: float
    is_tied: bool = False
    cache_heads: int | None = None
    window: int | None = None


def read_architecture(config: Settings) -> tuple[str, Architecture]:
    """The family and the network. Any keys that this does not read are left for the caller to judge."""
    if not isinstance(name := config.get("model_type"), str) or name not in _FAMILIES:
        raise InputError(
            f"`model_type` is {name!r:.100}, and the families that can be read are {', '.join(_FAMILIES)}. "
            "Export any other model to ONNX."
        )
    _check_task(config)
    family = _FAMILIES[name]

    def size(key: str, most: int, default: int | None = None) -> int:
        return config.size(config.spelling(_SHORT_KEYS[key], key) if name.startswith("gpt") else key, most, default)

    width = config.size("n_embed", MAX_WIDTH) if name == "falcon" and config.get("n_embed") else 0
    width, heads = size("hidden_size", MAX_WIDTH, width or None), size("num_attention_heads", MAX_COUNT)
    common = Architecture(
        blocks=size("num_hidden_layers", MAX_COUNT),
        width=width,
        heads=heads,
        cache_heads=heads,
        head_width=_head_width(config, name, width, heads),
        hidden_width=4 * width,
        vocabulary=config.size("vocab_size", MAX_WIDTH),
        positions=size("max_position_embeddings", MAX_DIMENSION, family.positions),
        activation="gelu",
        is_gated=False,
        norm="layer",
        epsilon=config.number("rms_norm_eps" if family.finish is _llama else "layer_norm_epsilon", family.epsilon),
        rotary=None,
        is_tied=config.switch("tie_word_embeddings", family.is_tied),
    )
    return name, family.finish(config, name, common)


def _check_task(config: Settings) -> None:
    classes = config.get("architectures") or []
    for each in map(str, classes if isinstance(classes, list) else [classes]):
        if not each.endswith(("ForCausalLM", "Model")) or "DoubleHeads" in each:
            raise InputError(f"`architectures` has {each!r:.100}, whose head does not predict the next token.")


def _head_width(config: Settings, family: str, width: int, heads: int) -> int:
    if family == "gemma" or (config.get("head_dim") is not None and _FAMILIES[family].finish is _llama):
        return config.size("head_dim", MAX_COUNT, 256)
    if width % heads or width // heads > MAX_COUNT:
        raise InputError(
            f"The hidden size, {width:,}, must be the {heads:,} heads times a whole number up to {MAX_COUNT:,}."
        )
    if config.size("head_dim", MAX_COUNT, width // heads) != width // heads:
        raise InputError(f"`head_dim` must be the hidden size over the heads in this family, {width // heads}.")
    return width // heads


def _cache_heads(config: Settings, key: str, heads: int, default: int | None = None) -> int:
    # Null is not the family's default, but a head of keys for each of the query's.
    if heads % (count := config.size(key, MAX_COUNT, config.get(key, default) and default or heads)):
        raise InputError(f"{config.named(key)} is {count}, which does not divide the {heads} attention heads.")
    return count


def _llama(config: Settings, name: str, common: Architecture) -> Architecture:
    """And the families that descend from it."""
    biases: tuple[str, ...] = _ATTENTION[:3] if name == "qwen2" else ()
    if name in ("llama", "gemma") and config.switch("attention_bias", False):
        biases += _ATTENTION
    if name == "llama" and config.switch("mlp_bias", False):
        biases += _MLP
    shape = replace(
        common,
        cache_heads=_cache_heads(config, "num_key_value_heads", common.heads, _FAMILIES[name].cache_heads),
        hidden_width=config.size("intermediate_size", MAX_WIDTH),
        activation=_ACTIVATIONS[config.choice("hidden_act", _ACTIVATIONS, "gelu" if name == "gemma" else "silu")],
        is_gated=True,
        norm="rms",
        rotary=read_rotary(config, name, common.head_width, common.positions),
        biases=biases,
        window=_window(config, name, common.blocks),
    )
    if name == "gemma":
        # Its first files say "gelu" and mean the approximation. Later ones put that right in a second key.
        usual = "gelu_new" if shape.activation == "gelu" else config.get("hidden_act")
        activation = _ACTIVATIONS[config.choice("hidden_activation", _ACTIVATIONS, usual)]
        return replace(shape, activation=activation, embedding_scale=shape.width**0.5)
    if name == "mixtral":
        experts = config.size(config.spelling("num_local_experts", "num_experts"), MAX_COUNT, 8, least=2)
        return replace(shape, experts=experts, active_experts=config.size("num_experts_per_tok", experts, 2))
    return shape


def _window(config: Settings, name: str, blocks: int) -> int | None:
    window, usual = None, _FAMILIES[name].window
    if name not in ("llama", "gemma") and config.get("sliding_window", usual) is not None:
        is_used = config.switch("use_sliding_window", name != "qwen2")
        window = config.size("sliding_window", MAX_DIMENSION, usual) if is_used else None
    config.get("use_sliding_window")
    first = config.size("max_window_layers", MAX_COUNT, 28, least=0) if name == "qwen2" else 0
    key, kinds = "layer_types", config.get("layer_types")
    if kinds is None:
        key = "max_window_layers"
        kinds = ["sliding_attention" if window and block >= first else "full_attention" for block in range(blocks)]
    if kinds == ["full_attention"] * blocks:
        return None
    if window and kinds == ["sliding_attention"] * blocks:
        return window
    raise InputError(
        f"`{key}` must make all {blocks} blocks alike: with full attention, or with a `sliding_window`. "
        "A mixture is not modelled."
    )


def _gpt(config: Settings, name: str, common: Architecture) -> Architecture:
    shape = replace(
        common,
        hidden_width=config.size("n_inner", MAX_WIDTH, common.hidden_width),
        activation=_ACTIVATIONS[config.choice("activation_function", _ACTIVATIONS, "gelu_new")],
    )
    if name == "gpt2":
        return replace(shape, biases=(*_ATTENTION, "up", "down"))
    rotary = plain_rotary(config.size("rotary_dim", MAX_COUNT, 64), shape.head_width, "`rotary_dim`")
    return replace(shape, rotary=replace(rotary, interleaved=True), biases=("up", "down", "head"), parallel_norms=1)


def _falcon(config: Settings, name: str, common: Architecture) -> Architecture:
    is_new, is_parallel = config.switch("new_decoder_architecture", False), config.switch("parallel_attn", True)
    norms = config.size("num_ln_in_parallel_attn", 2, 1 + is_new)
    if is_new and not is_parallel:
        raise InputError("`new_decoder_architecture` needs `parallel_attn`.")
    if is_parallel and norms == 2 and not is_new:
        raise InputError("`num_ln_in_parallel_attn` of 2 needs `new_decoder_architecture`.")
    cache_heads = _cache_heads(config, "num_kv_heads", common.heads)
    if config.switch("multi_query", True) and not is_new:
        cache_heads = 1
    elif cache_heads != common.heads and not is_new:
        raise InputError("`num_kv_heads` below the attention heads needs `new_decoder_architecture`.")
    if config.size("num_key_value_heads", MAX_COUNT, cache_heads) != cache_heads:
        raise InputError(f"`num_key_value_heads` differs from the {cache_heads} that Falcon's own keys give.")
    hidden_width = config.size("ff_factor", MAX_WIDTH // common.width or 1, 4) * common.width
    return replace(
        common,
        cache_heads=cache_heads,
        hidden_width=config.size("ffn_hidden_size", MAX_WIDTH, hidden_width),
        activation=_ACTIVATIONS[config.choice("activation", _ACTIVATIONS, "gelu")],
        rotary=read_rotary(config, name, common.head_width, common.positions),
        biases=(*_ATTENTION, "up", "down") if config.switch("bias", False) else (),
        parallel_norms=norms * is_parallel,
    )


_FAMILIES = {
    "falcon": _Family(_falcon, 2048, 1e-5, is_tied=True),
    "gemma": _Family(_llama, 8192, 1e-6, is_tied=True, cache_heads=16),
    "gpt2": _Family(_gpt, 1024, 1e-5, is_tied=True),
    "gptj": _Family(_gpt, 2048, 1e-5),
    "llama": _Family(_llama, 2048, 1e-6),
    "mistral": _Family(_llama, 131072, 1e-6, cache_heads=8, window=4096),
    "mixtral": _Family(_llama, 131072, 1e-5, cache_heads=8),
    "phi3": _Family(_llama, 4096, 1e-5),
    "qwen2": _Family(_llama, 32768, 1e-6, cache_heads=32, window=4096),
}
