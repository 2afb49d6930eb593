"""Pretrained models are exported as their users would export them, counted, and verified on a crossbar chip.

The exports take about 3 GB. To keep them between runs, name a folder in the environment variable `EXPORTS`.
"""

import json
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import workbench as wb
from benchmarks._references import PEERS, Missing, ask, converse, digest, minilm_file, peer_path
from benchmarks._tables import table

TOKENS, DECODED, FRAMES = 16, 8, 1500
# The class in `transformers` that loads each, and its task in optimum.
_MODELS = {
    "openai/whisper-tiny": ("AutoModelForSpeechSeq2Seq", "automatic-speech-recognition-with-past"),
    "google-t5/t5-small": ("AutoModelForSeq2SeqLM", "text2text-generation-with-past"),
    "facebook/detr-resnet-50": ("AutoModelForObjectDetection", "object-detection"),
    "facebook/dinov2-small": ("AutoModel", "feature-extraction"),
}
WHISPER, T5, DETR, DINO = _MODELS


@dataclass(frozen=True)
class Case:
    """`shapes` are the module's inputs, and `dims` say the same of optimum's files. A step follows such a pass."""

    repository: str
    part: str
    size: str
    shapes: dict[str, list[int]]
    dims: dict[str, int]
    matrix_unit_macs: int = 0

    @property
    def name(self) -> str:
        return self.repository.partition("/")[2]

    @property
    def title(self) -> str:
        return f"`{self.name}` {self.part}".strip()

    @property
    def module(self) -> list[object]:
        return [self.repository, _MODELS[self.repository][0], self.part == "encoder", self.shapes]


def _decoder(repository: str, states: list[int], dims: dict[str, int], **masks: list[int]) -> list[Case]:
    shapes = {"decoder_input_ids": [1, DECODED], "encoder_hidden_states": states, **masks}
    return [
        Case(
            repository,
            "decoder",
            f"{DECODED} tokens on {states[1]:,}",
            shapes,
            dims | {"decoder_sequence_length": DECODED},
        ),
        Case(
            repository,
            "step",
            f"1 token on {states[1]:,}",
            shapes,
            dims | {"decoder_sequence_length": 1, "past_decoder_sequence_length": DECODED},
        ),
    ]


_TEXT, _IMAGE = {"encoder_sequence_length": TOKENS}, {"num_channels": 3, "height": 112, "width": 140}
CASES = [
    Case(WHISPER, "encoder", "30 s of sound", {"input_features": [1, 80, 2 * FRAMES]}, {}, matrix_unit_macs=1024),
    *_decoder(WHISPER, [1, FRAMES, 384], {"encoder_sequence_length": FRAMES}),
    Case(T5, "encoder", f"{TOKENS} tokens", {"input_ids": [1, TOKENS], "attention_mask": [1, TOKENS]}, _TEXT),
    *_decoder(T5, [1, TOKENS, 512], _TEXT, attention_mask=[1, TOKENS]),
    Case(DETR, "", "112×140 pixels", {"pixel_values": [1, 3, 112, 140], "pixel_mask": [1, 112, 140]}, _IMAGE),
    Case(DINO, "", "112×140 pixels", {"pixel_values": [1, 3, 112, 140]}, _IMAGE),
]


def _export(peer: str, path: Path, *question: object) -> None:
    if not path.exists():
        if not (python := peer_path(peer)):
            raise Missing(f"--{peer} PATH, {PEERS[peer]}, to export {path.name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        converse(python, "_exports.py", question)


def loaded(case: Case, folder: Path) -> Iterator[tuple[str, wb.Model]]:
    """Each export of the case, after its exporter's name."""
    if case.part != "step":
        path = folder / "torch" / f"{case.name}-{case.part or 'whole'}.onnx"
        _export("transformers", path, "by_torch", *case.module, str(path))
        yield "PyTorch", wb.load_model(path)
    stem = {"encoder": "encoder_model", "decoder": "decoder_model", "step": "decoder_with_past_model", "": "model"}
    path = folder / "optimum" / case.name / f"{stem[case.part]}.onnx"
    _export("optimum", path, "by_optimum", case.repository, _MODELS[case.repository][1], str(path.parent))
    yield "optimum", wb.load_model(path, dims=case.dims)
    if case.part in ("decoder", "step"):
        dims = {"past_decoder_sequence_length": 0, "use_cache_branch": int(case.part == "step")} | case.dims
        yield "optimum, merged", wb.load_model(path.with_name("decoder_model_merged.onnx"), dims=dims)


def counted(case: Case) -> int:
    question = ["count", *case.module, case.part == "step"]
    inputs = digest([json.dumps(question).encode()])
    return ask("transformers", f"MACs of {case.title}", lambda path: converse(path, "_exports.py", question), inputs)


def _minilm_macs() -> int:
    config = json.loads(minilm_file("config.json").read_bytes())
    width = config["hidden_size"]
    return config["num_hidden_layers"] * TOKENS * width * (4 * width + 2 * config["intermediate_size"] + 2 * TOKENS)


def row(title: str, size: str, exporter: str, model: wb.Model, macs: int, matrix_unit_macs: int = 0) -> list[str]:
    chip = wb.load_hardware("isaac", core_count=1024, matrix_unit_macs=matrix_unit_macs)
    result = wb.evaluate(model, chip, fidelity="verify")
    outcome = "verifies" if result.status == "ok" else f"{result.status}: {result.metrics['reason']}"
    if matrix_unit_macs:
        outcome += f" with `matrix_unit_macs={matrix_unit_macs}`"
    return [title, size, exporter, f"{model.macs:,}", f"{model.macs - macs:,}", outcome]


def exports() -> str:
    """The chip is `isaac` with 1,024 cores. The other count of MACs is that of PyTorch's `FlopCounterMode`, or for
    MiniLM arithmetic on its configuration. A *step* makes one more token after the decoder's eight.

    DETR's difference is the part of its first decoder layer that no input reaches, which we compute once, when loading.
    Without a matrix unit, Whisper's encoder exceeds the [limit](limits.md) on instructions.
    """
    rows = []
    for kind, name in {"float32": "model", "int8": "model_quantized"}.items():
        model = wb.load_model(minilm_file(f"onnx/{name}.onnx"), dims={"sequence_length": TOKENS})
        rows.append(row(f"`all-MiniLM-L6-v2` {kind}", f"{TOKENS} tokens", "The hub's", model, _minilm_macs()))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(os.environ.get("EXPORTS", scratch)).absolute()
        for case in CASES:
            macs = counted(case)
            for exporter, model in loaded(case, folder):
                rows.append(row(case.title, case.size, exporter, model, macs, case.matrix_unit_macs))
    return table(["Model", "Input", "Export", "MACs", "Minus the other count", "On `isaac`"], rows)


TABLES = [exports]
