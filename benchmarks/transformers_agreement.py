"""A decoder makes tokens in our interpreter, always taking the likeliest, and Hugging Face's `transformers` does the
same in float32 from the same files. Ours runs on the operations that the back ends cost: a prefill of the prompt, and
then steps that read the cache. The error is the largest among 16 logits of the first and the last token, as a share of
the largest logit.
"""

import json
import tempfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper

import workbench as wb
from benchmarks._references import ask, converse, digest, hub_folder
from benchmarks._tables import table
from workbench.ir import interpreter

PROMPTS, TOKEN_COUNT = [[3, 14, 1, 5, 9], [2, 7, 11, 8, 12]], 4
SMOLLM2, QUESTION = "HuggingFaceTB/SmolLM2-135M-Instruct", "Why is the sky blue?"
_TYPES = {"F32": TensorProto.FLOAT, "F16": TensorProto.FLOAT16, "BF16": TensorProto.BFLOAT16}
_TINY = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 16, "pad_token_id": 0}
_GATED = _TINY | {"intermediate_size": 24, "num_key_value_heads": 2}
_GPT = {"n_embd": 32, "n_layer": 2, "n_head": 4, "vocab_size": 16}
_CONTEXT = "original_max_position_embeddings"
_LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, _CONTEXT: 128}
_LONG = {"type": "longrope", "short_factor": [1.0, 1.5, 2.0], "long_factor": [2.0, 4.0, 8.0]}
# Each starts with its `model_type`. They leave out what they can, so that the defaults are compared too.
CASES: dict[str, dict[str, Any]] = {
    "llama": _TINY | {"intermediate_size": 24},
    "llama, Llama 3's rotation, tied": _GATED | {"rope_scaling": _LLAMA3, "tie_word_embeddings": True},
    "llama, biases, linear rotation": _GATED
    | {"attention_bias": True, "mlp_bias": True, "head_dim": 12, "rope_scaling": {"type": "linear", "factor": 2.0}},
    "llama, dynamic rotation": _GATED
    | {"max_position_embeddings": 6, "rope_theta": 100.0, "rope_scaling": {"type": "dynamic", "factor": 4.0}},
    "mistral, window": _GATED | {"sliding_window": 3},
    "mixtral": _GATED | {"num_local_experts": 3},
    "qwen2, YaRN": _GATED | {"rope_scaling": {"type": "yarn", "factor": 4.0, _CONTEXT: 512}, "sliding_window": 3},
    "qwen2, window": _GATED | {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 0},
    "gemma": _GATED | {"num_key_value_heads": 1, "head_dim": 16, "hidden_act": "gelu"},
    "phi3, partial LongRoPE": _GATED | {"partial_rotary_factor": 0.75, "rope_scaling": _LONG, _CONTEXT: 6},
    "gpt2": _GPT | {"n_positions": 256},
    "gptj": _GPT | {"rotary_dim": 4, "n_inner": 24},
    "falcon, one head of keys": _TINY,
    "falcon, grouped": _TINY | {"new_decoder_architecture": True, "num_kv_heads": 2, "ffn_hidden_size": 24},
    "falcon, serial, biases": _TINY | {"multi_query": False, "parallel_attn": False, "bias": True},
}
CASES = {name: {"model_type": name.partition(",")[0]} | config for name, config in CASES.items()}


def _asked(about: str, inputs: str, function: str, folder: Path, *arguments: Any) -> Any:
    def run(python: Path) -> Any:
        return converse(python, "_transformers.py", [function, str(folder), *arguments])

    return ask("transformers", f"{function} of {about}", run, digest([inputs.encode(), repr(arguments).encode()]))


def save_tensors(path: Path, tensors: Mapping[str, np.ndarray], dtype: str = "F32") -> None:
    header, data = {}, b""
    for name, values in tensors.items():
        start, data = len(data), data + values.astype(helper.tensor_dtype_to_np_dtype(_TYPES[dtype])).tobytes()
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def layout(case: str, folder: Path) -> dict[str, Any]:
    """Writes the case's config.json. `transformers` gives its own `config` for that, and a checkpoint's `shapes`."""
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(text := json.dumps(CASES[case]))
    return _asked(case, text, "layout", folder)


def seeded_tensors(case: str, folder: Path) -> dict[str, np.ndarray]:
    """Sixty-fourths, which are the same in every number format."""
    tensors = {}
    for name, shape in layout(case, folder)["shapes"].items():
        is_scale = len(shape) == 1 and name.endswith("weight")
        tensors[name] = np.random.RandomState(zlib.crc32(name.encode())).randint(-24, 25, shape) / 64 + is_scale
    return tensors


def tiny_decoder(case: str, folder: Path) -> Any:
    save_tensors(folder / "model.safetensors", seeded_tensors(case, folder), list(_TYPES)[list(CASES).index(case) % 3])
    return wb.load_model(folder, batch=len(PROMPTS), dims={"prompt_tokens": len(PROMPTS[0]), "output_tokens": 1})


def expected(case: str, folder: Path) -> dict[str, Any]:
    return _asked(case, json.dumps(CASES[case]), "greedy", folder, PROMPTS, TOKEN_COUNT)


def greedy(decoder: Any, prompts: list[list[int]], count: int) -> dict[str, Any]:
    """As the peer's function of this name, by our interpreter on the primitives that back ends cost."""
    ids, past, length, tokens, logits = np.array(prompts), dict[str, np.ndarray](), 0, [], []
    for _ in range(count):
        step = decoder.step(length, ids.shape[1])
        # Of a window's cache, only the end is an input.
        kept = {name: x[:, :, -step._input_shapes[name][2] :] for name, x in past.items()}
        outputs = interpreter.run(step.primitives(), {"input_ids": ids, **kept})
        for name, new in outputs.items():
            if name != "logits":
                name = name.replace("new", "past")
                past[name] = np.concatenate([past[name], new], 2) if length else new
        length, ids = length + ids.shape[1], outputs["logits"].argmax(-1)
        tokens.append(ids[:, 0].tolist())
        logits.append(outputs["logits"][:, 0, :16])
    return {"tokens": tokens, "logits": [logits[0], logits[-1]]}


def logit_error(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> float:
    """As a share of the largest logit."""
    return float(np.abs(np.subtract(ours["logits"], theirs["logits"])).max() / np.abs(theirs["logits"]).max())


def _bound(error: float) -> str:
    """The digits of a rounding error differ between processors."""
    return "under 0.0001" if error < 1e-4 else f"{error:.2g}"


def _same_tokens(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str:
    return f"{np.equal(ours['tokens'], theirs['tokens']).sum()} of {np.size(theirs['tokens'])}"


def _verified(step: wb.Model, chip: Any) -> str:
    result = wb.evaluate(step, chip, fidelity="verify")
    return "verifies" if result.status == "ok" else f"{result.status}: {result.metrics['reason']}"


def families() -> str:
    """Each tiny decoder has two blocks, seeded weights and a batch of two. The names and shapes in its checkpoint are
    those that `transformers` gives.
    """
    rows, chip = [], wb.load_hardware("isaac")
    for case in CASES:
        with tempfile.TemporaryDirectory() as name:
            decoder, theirs = tiny_decoder(case, Path(name)), expected(case, Path(name))
            ours, length = greedy(decoder, PROMPTS, TOKEN_COUNT), len(PROMPTS[0])
            checks = (_verified(step, chip) for step in (decoder.step(0, length), decoder.step(length)))
            rows.append((case, _same_tokens(ours, theirs), _bound(logit_error(ours, theirs)), *checks))
    return table(("Decoder", "Same tokens", "Error of the logits", "Prefill on `isaac`", "Step on `isaac`"), rows)


def smollm2() -> str:
    """A pretrained model is asked "Why is the sky blue?". Its step is also compiled whole, with its real weights, for
    `isaac` with 1,024 cores, and the program's outputs are compared with onnxruntime's.
    """
    folder = hub_folder(SMOLLM2, "*.json", "model.safetensors")
    decoder = wb.load_model(folder)
    theirs = _asked(SMOLLM2, decoder._design.weights.digest, "chat", folder, QUESTION, 16)
    ours, length = greedy(decoder, theirs["prompts"], 16), len(theirs["prompts"][0])
    chip = wb.load_hardware("isaac", core_count=1024)
    rows = [
        ("The answer of `transformers`", f"“{theirs['text'].strip()}”"),
        ("Same greedy tokens", _same_tokens(ours, theirs)),
        ("Error of the logits", _bound(logit_error(ours, theirs))),
        (f"The step after the prompt's {length} tokens", _verified(decoder.step(length), chip)),
    ]
    return table(("SmolLM2-135M-Instruct", ""), rows)


TABLES = [families, smollm2]
