"""Run by a Python that has `transformers`: exports a pretrained model, or counts its multiply-accumulates."""

import contextlib
import json
import sys

import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

Shapes = dict[str, list[int]]


class _Part(torch.nn.Module):
    """A model or its encoder, with tensors for results. Given the encoder's states, a model is its decoder."""

    def __init__(self, repository: str, kind: str, is_encoder: bool, attention: str | None = None) -> None:
        super().__init__()
        model = getattr(transformers, kind).from_pretrained(repository, attn_implementation=attention)
        self.model = model.get_encoder() if is_encoder else model
        self.eval()

    def outputs(self, **inputs: object) -> dict:
        if "encoder_hidden_states" in inputs:
            inputs = {"encoder_outputs": (inputs.pop("encoder_hidden_states"),), "use_cache": False} | inputs
        return self.model(**inputs)

    def forward(self, **inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = self.outputs(**inputs)
        return tuple(outputs[name] for name in ("logits", "pred_boxes") if name in outputs) or (outputs[0],)


def _inputs(shapes: Shapes) -> dict[str, torch.Tensor]:
    return {
        name: torch.ones(shape, dtype=torch.int64 if name.endswith(("ids", "mask")) else torch.float32)
        for name, shape in shapes.items()
    }


def count(repository: str, kind: str, is_encoder: bool, shapes: Shapes, is_step: bool) -> int:
    """Of a pass over these inputs, or of one more token after it. The counter misses fused attention on a CPU."""
    part, inputs = _Part(repository, kind, is_encoder, "eager").requires_grad_(False), _inputs(shapes)
    if is_step:
        inputs["use_cache"] = True
        cache = part.outputs(**inputs).past_key_values
        inputs |= {"past_key_values": cache, "decoder_input_ids": inputs["decoder_input_ids"][:, :1]}
    with FlopCounterMode(display=False) as counter:
        part.outputs(**inputs)
    return counter.get_total_flops() // 2


def by_torch(repository: str, kind: str, is_encoder: bool, shapes: Shapes, path: str) -> None:
    # The exporter fails on T5's fused attention.
    part = _Part(repository, kind, is_encoder, "eager" if "t5" in repository else None)
    torch.onnx.export(part, (), path, kwargs=_inputs(shapes), verbose=False)


def by_optimum(repository: str, task: str, folder: str) -> None:
    from optimum.exporters.onnx import main_export

    main_export(repository, folder, task, do_validation=False)


if __name__ == "__main__":
    for line in sys.stdin:
        function, *arguments = json.loads(line)
        with contextlib.redirect_stdout(sys.stderr):
            answer = {"count": count, "by_torch": by_torch, "by_optimum": by_optimum}[function](*arguments)
        print(json.dumps(answer), flush=True)
