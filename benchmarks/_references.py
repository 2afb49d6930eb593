"""Other projects' data and programs, which a clone does not have."""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks._tables import ROOT

REFERENCE_DATA = ROOT.parent / "shared"
_ORIGINS = {
    "catamount": "Catamount's example graphs and its counts for them (github.com/baidu-research/catamount, 4591f79)",
    "flexflow": "training rates from TensorFlow's performance guide of 2017 and NVIDIA's DeepLearningExamples",
    "llm": "decoders' shapes, with times from TensorRT-LLM, LLM-Inference-Bench, FasterTransformer and gpt-fast",
    "models": "small networks saved by PyTorch's two exporters and onnxruntime's quantiser",
    "pimcomp": "small models, PIMCOMP-NN's programs for them (2ed10c8), and pimsim-nn's results for those",
    "pimsim-nn": "test programs, and their results in pimsim-nn (github.com/HEAPLab/pimsim-nn, f7446df)",
    "simdit": "SimDIT's specs and designs, and its results for them (VeriGOOD-ML, 977a36e)",
}
PEERS = {
    "optimum": "a Python that has the optimum-onnx package, 0.1.0, and timm",
    "pimsim": "the ChipTest binary of pimsim-nn (github.com/HEAPLab/pimsim-nn, f7446df)",
    "scalesim": "a Python that has the scalesim package, 3.0.0, and a NumPy before 2.3",
    "simdit": "the genesys/SimDIT folder of VeriGOOD-ML (977a36e)",
    "transformers": "a Python that has the transformers package, 5.27.1, and PyTorch",
    "tvm": "a Python that has the apache-tvm package, 0.27.0, and onnx",
}
_RECORDS = Path(__file__).with_name("recorded.json")
# What the peers have answered in this process.
answers: dict[str, Any] = {}


class Missing(Exception):
    """What a table needs and this machine lacks."""


def reference(path: str) -> Path:
    """A file or folder of the reference data."""
    if not (REFERENCE_DATA / path).exists():
        raise Missing(f"{REFERENCE_DATA / path}, with {_ORIGINS[path.partition('/')[0]]}")
    return REFERENCE_DATA / path


def minilm_file(name: str) -> Path:
    """A file of a pretrained sentence encoder, which is downloaded once."""
    return hub_folder("Xenova/all-MiniLM-L6-v2", name) / name


def hub_folder(repository: str, *patterns: str) -> Path:
    """The matching files of a pretrained model, which are downloaded once."""
    try:
        from huggingface_hub import snapshot_download

        return Path(snapshot_download(repository, allow_patterns=list(patterns)))
    except (ImportError, OSError) as error:
        raise Missing(f"the `examples` extra, and {repository} from the Hugging Face hub") from error


def peer_path(peer: str) -> Path | None:
    return Path(path) if (path := os.environ.get(peer.upper())) else None


def digest(contents: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(contents)).hexdigest()[:16]


def program_digest(folder: Path) -> str:
    """Of the files of a saved program that pimsim-nn reads."""
    paths = [folder / "config.json", *sorted(folder.glob("core_*.pim")), *sorted(folder.glob("pimsim_*.json"))]
    return digest(path.read_bytes() for path in paths)


def ask(peer: str, question: str, run: Callable[[Path], Any], inputs: str = "") -> Any:
    """What `run` gets from the peer if its path is given, and otherwise what it got in the last recorded run.

    `inputs` is a digest of what the peer is fed, so that no record outlives them.
    """
    key = f"{peer}: {question}"
    if path := peer_path(peer):
        answers[key] = {"inputs": inputs, "answer": run(path)}
        return answers[key]["answer"]
    record = json.loads(_RECORDS.read_bytes()).get(key)
    if record is None or record["inputs"] != inputs:
        raise Missing(f"--{peer} PATH, {PEERS[peer]}, as no run of it on these inputs is recorded")
    return record["answer"]


@cache
def _process(python: Path, script: str) -> subprocess.Popen[str]:
    """One for all questions, as it takes seconds to start. It ends when its input closes with this process."""
    command = [python, "-P", Path(__file__).with_name(script)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def converse(python: Path, script: str, question: Any) -> Any:
    """The answer of a script of this folder that a peer's Python runs. Each is a line of JSON."""
    print(json.dumps(question), file=_process(python, script).stdin, flush=True)
    return json.loads(_process(python, script).stdout.readline())


def timed_label(name: str, peer: str) -> str:
    return name if peer_path(peer) else f"{name}, as recorded"


def record(new: dict[str, Any]) -> None:
    records = json.loads(_RECORDS.read_bytes()) | new
    lines = (f"{json.dumps(key)}: {json.dumps(records[key])}" for key in sorted(records))
    _RECORDS.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8", newline="\n")
