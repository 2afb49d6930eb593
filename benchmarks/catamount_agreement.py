"""Our counts of a training step stand beside those of Catamount (commit 4591f79), a tool that counts them on
TensorFlow's graphs.
"""

from __future__ import annotations

import functools
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

import workbench as wb
from benchmarks._references import Missing, reference
from benchmarks._tables import table

# The sizes of Catamount's own tests.
SIZES = {
    "resnet18": {"batch": 32},
    "resnet50": {"batch": 32},
    "word2vec": {"batch": 1, "seq": 32},
    "word_lm": {"batch": 64, "seq": 80},
    "speech_attention": {"batch": 32},
}
RESNETS = ("resnet18", "resnet50")
# For the files of the other graphs: their free sizes, and the bindings that mark the row with their stored sizes.
_FILES = {
    "word2vec": (SIZES["word2vec"], "vocab_size=71294"),
    "word_lm": (SIZES["word_lm"], "hidden_dim=2004"),
    "speech_attention": ({"batch": 32, "input_seq_steps": 96, "output_seq_steps": 24}, "enc_hidden_dim=1051"),
}
# Our columns, and its.
_SUMMED = {"flops": "flops", "bytes_accessed": "bytes", "footprint_bytes": "footprint"}
_COLUMNS = _SUMMED | {"peak_footprint_bytes": "min_footprint"}
# What TensorFlow's graph does and training does not need, by the names of its operations.
_SURPLUS = {
    "A gradient for the input image": r"/conv0/Conv2D_grad/Conv2DBackpropInput$",
    "A sum and a reshape that change nothing, behind each residual addition": r"/block\d+/add_grad/(?:Sum|Reshape)",
    "Casting, scaling and transposing the image, which a `.meta` import keeps": r"^tower0/(?:image_prep|transpose$)",
}


@functools.cache
def _ours(name: str, file: Path | None = None) -> Any:
    return wb.analyze(file or name, "training", dims=SIZES[name])


def _theirs(name: str) -> pd.Series:
    runs = pd.read_csv(reference("catamount/data/expected.csv"))
    return runs[(runs.graph == name) & (runs.origin == "upstream_test")].iloc[0]


def _operations(name: str) -> pd.DataFrame:
    """Its counts for each operation, over all iterations of any loop."""
    rows = pd.read_csv(reference(f"catamount/data/{name}.ops.csv.gz"), index_col=["name", "type"])
    return rows[list(_SUMMED.values())].mul(rows.iterations, axis=0)


def _giga(count: float) -> str:
    return f"{count / 1e9:,.2f}" if count >= 1e9 else f"{count / 1e9:#.3g}"


def _file(name: str) -> Path:
    if not find_spec("tensorboard"):
        raise Missing("the `tensorboard` extra, to read Catamount's .meta files")
    return reference(f"catamount/data/{name}.meta.gz")


def totals() -> str:
    """The sizes are those of its own tests. Its totals are in brackets, or for parameters how many more it has.

    Catamount's extra parameters are variables that are not learnt: step counters, learning rates, and for speech an
    average loss and the input's statistics. Its peak depends on an order that changes from run to run, so it is only a
    rough check.
    """
    rows = []
    for name, sizes in SIZES.items():
        theirs, ours = _theirs(name), _ours(name)
        title = ", ".join([f"`{name}`", *(f"{dim} {size}" for dim, size in sizes.items())])
        pairs = (f"{_giga(ours[our])} ({_giga(theirs[their])})" for our, their in _COLUMNS.items())
        rows.append([title, f"{ours['parameters']:,} ({theirs.params - ours['parameters']:+})", *pairs])
        if name in RESNETS:
            imported = _ours(name, _file(name))
            rows.append(["Its `.meta` file", f"{imported['parameters']:,}", *(_giga(imported[x]) for x in _COLUMNS)])
    return table(["Model", "Parameters", "GFLOP", "GB accessed", "Footprint, GB", "Peak, GB"], rows)


def _reconciled(name: str) -> pd.DataFrame:
    operations = _operations(name).droplevel("type")
    parts = {"Ours": pd.Series({their: _ours(name)[our] for our, their in _SUMMED.items()})}
    parts |= {title: operations.filter(regex=pattern, axis=0).sum() for title, pattern in _SURPLUS.items()}
    return pd.DataFrame(parts | {"Sum": sum(parts.values()), "Catamount": operations.sum()}).T


def resnets() -> str:
    """For the ResNets, TensorFlow's graph does three things that training does not need."""
    small, large = map(_reconciled, RESNETS)
    rows = (
        [title, *(f"{small.loc[title, x] / 1e9:.3f} / {large.loc[title, x] / 1e9:.3f}" for x in small)]
        for title in small.index
    )
    return table(["ResNet-18 / ResNet-50", "GFLOP", "GB accessed", "Footprint, GB"], rows)


def sequence_models() -> str:
    """For the sequence models, the FLOPs differ like this.

    Its `word2vec` spells out a sigmoid loss and clips gradients, where we count one cross-entropy over the same logits.
    Its loops add to a weight gradient at every step, where we take that gradient in one product, and we compute no
    gradient for the audio. Bytes and footprint are not comparable for the recurrent models: its loops write a full
    weight gradient, and each gate's intermediate results, at every step, while an ONNX `LSTM` is one kernel.
    """
    rows = []
    for name in (name for name in SIZES if name not in RESNETS):
        theirs, ours = _operations(name).flops.groupby("type").sum(), _ours(name)
        surplus, products = theirs.sum() - ours["flops"], theirs["MatMul"] - 2 * ours["macs"]
        figures = (f"{flops / 1e6:,.2f}" for flops in (products, surplus - products, theirs["Add"]))
        rows.append([f"`{name}`", f"{ours['flops'] / theirs.sum() - 1:+.1%}", *figures])
    header = "Model", "Our FLOPs", "Its surplus in products, MFLOP", "In all else", "All of its `Add` operations"
    return table(header, rows)


def sequence_files() -> str:
    """Its own files of those models load at the sizes stored in them.

    `word2vec` differs in its loss and clipping, and the other two in the sums of weight gradients. We also leave out
    the noise that `speech_attention` adds to its weights at every step.
    """
    runs, rows = pd.read_csv(reference("catamount/data/expected.csv")), []
    for name, (dims, binding) in _FILES.items():
        theirs = runs[(runs.graph == name) & runs.bindings.str.contains(binding)].iloc[0]
        ours = wb.analyze(_file(name), "training", dims=dims, optimizer="sgd")
        parameters = f"{ours['parameters']:,} ({theirs.params - ours['parameters']:+})"
        flops = f"{_giga(ours['flops'])} ({_giga(theirs.flops)})", f"{ours['flops'] / theirs.flops - 1:+.2%}"
        rows.append([f"`{name}.meta`", parameters, *flops])
    return table(["File", "Parameters", "GFLOP", "Our FLOPs"], rows)


TABLES = (totals, resnets, sequence_models, sequence_files)
