"""The keys of a Hugging Face configuration: checked as they are read, so that those left over can be judged.

What happens to a key that is not read depends on what it could mean:

- A key about training, sampling, tokens or tools has no effect. Nor has one that is null, false or 0, and so turns
  nothing on. The hardware sets the precision, whatever `torch_dtype` or `dtype` says.
- A key that may change the network is an error that names it, as with `alibi`, `add_cross_attention` or any unknown
  number. Remove the key to cost the network without it.
- Other text, lists and objects give a warning.
- `quantization_config` gives a warning, or an error if the packed weights are beside it.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

from workbench.core.errors import InputError
from workbench.core.options import check_choice
from workbench.storage.keys import as_number, misspelt, shown, whole_number

# Of training, sampling, tokens, number formats and the tools that wrote the file.
_HARMLESS = re.compile(
    r"_.*|.*(_token_ids?|dropout|pdrop|_version|_penalty|dtype|_loss_coef)|(summary|unsloth|task_specific)_.*"
    r"|output_(attentions|hidden_states|past|router_logits|scores)"
    r"|auto_map|attn_implementation|use_cache|cache_implementation|use_flash_att\w+|initializer_range|pretraining_tp"
    r"|gradient_checkpointing|router_jitter_noise|reorder_and_upcast_attn|chunk_size_feed_forward|is_llama_config"
    r"|n_ctx|max_seq(uence)?_len(gth)?|model_max_length|predict_special_tokens|is_decoder|return_dict\w*|torchscript"
    r"|id2label|label2id|num_labels|problem_type|finetuning_task|tokenizer_\w+|transformers\.js_config|name_or_path"
    r"|(max|min)_(length|new_tokens)|do_sample|temperature|top_[kp]|typical_p|num_beam\w+|num_return_sequences"
    r"|early_stopping|\w*no_repeat_ngram_size|\w*suppress_tokens|bad_words_ids|remove_invalid_values|prefix"
    r"|use_bfloat16|tf_legacy_loss"
)
# What a key that we do not read may say, since our networks are so anyway. Any may also be null, false or 0.
_AS_BUILT = {
    **dict.fromkeys(("is_causal", "causal", "rotary", "use_rope", "scale_attn_weights"), True),
    **dict.fromkeys(("partial_rotary_factor", "rotary_pct", "interpolate_factor", "full_attn_mod"), 1),
}
_STRUCTURAL = re.compile(
    "act|alibi|att|bias|block|config|dim|embed|expert|ffn|head|layer|mlp|moe|norm|posit|rank|rope|rotary|scal|size|window"
)
_MOST_LISTED = 10


class Settings:
    """A default stands for a key that is absent or null. A size without one is required."""

    def __init__(self, given: Any, prefix: str = "") -> None:
        if not isinstance(given, Mapping):
            raise InputError(f"`{prefix[:-1]}` must be an object of keys and values, not {shown(given)}.")
        self._given, self._prefix, self._read = given, prefix, set[str]()

    def get(self, key: str, absent: Any = None) -> Any:
        self._read.add(key)
        return self._given.get(key, absent)

    def named(self, key: str) -> str:
        return f"`{self._prefix}{key:.80}`"

    def spelling(self, *keys: str) -> str:
        """Of several names for one setting, the one that the file uses."""
        used = [key for key in keys if self.get(key) is not None]
        if other := next((key for key in used if self._given[key] != self._given[used[0]]), None):
            raise InputError(f"{self.named(used[0])} and {self.named(other)} are the same setting, and they differ.")
        return (used or keys)[0]

    def size(self, key: str, most: int, default: int | None = None, least: int = 1) -> int:
        return whole_number(self._value(key, default), self.named(key), least, most)

    def number(self, key: str, default: float | None = None, above: float = 1e-30, most: float = 1e30) -> float:
        if not above < (number := as_number(given := self._value(key, default))) <= most:
            raise InputError(f"{self.named(key)} must be above {above:g} and at most {most:g}, not {shown(given)}.")
        return number

    def switch(self, key: str, default: bool) -> bool:
        if (given := self._value(key, default)) not in (False, True):
            raise InputError(f"{self.named(key)} must be true or false, not {shown(given)}.")
        return bool(given)

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        check_choice(self.named(key), given := self._value(key, default), choices)
        return str(given)

    def check_the_rest(self) -> list[str]:
        """Refuses the unread keys that may change the network, and returns the unknown ones that seem not to."""
        refused, ignored = list[str](), list[str]()
        absent = tuple(sorted(self._read - self._given.keys()))
        for key, value in self._given.items():
            if key in self._read or value is None or _HARMLESS.fullmatch(key) or _AS_BUILT.get(key) == value:
                continue
            if len(refused) + len(ignored) < _MOST_LISTED and (meant := misspelt(key, absent)):
                raise InputError(f"Unknown key {self.named(key)}. Did you mean {self.named(meant)}?")
            if not value and key not in _AS_BUILT:
                continue
            if isinstance(value, str | list | dict) and not _STRUCTURAL.search(key.lower()):
                ignored.append(self._prefix + key)
            else:
                refused.append(f"{self.named(key)} ({shown(value)})")
        if refused:
            raise InputError(
                f"{', '.join(refused[:_MOST_LISTED])} may change the architecture in a way that is not modelled. "
                "Remove a key to cost the network without it."
            )
        return ignored

    def _value(self, key: str, default: Any) -> Any:
        if (given := self.get(key)) is None and default is None:
            unread = [each for each in self._given if each not in self._read and misspelt(each, (key,))]
            hint = f" The file has {self.named(unread[0])}." if unread else ""
            raise InputError(f"{self.named(key)} is missing.{hint}")
        return default if given is None else given
