"""CPU time of symbolic analyses."""

from __future__ import annotations

from functools import partial

from sympy.core.cache import clear_cache

import workbench as wb
from benchmarks._measure import cpu_s
from benchmarks._tables import table

_IMAGES = ["batch", "image_height", "image_width", "width", "classes"]
FREE = {
    "resnet50": _IMAGES,
    "inception_v3": _IMAGES,
    "word_lm": ["batch", "seq", "hidden", "vocab"],
    "speech_attention": ["batch", "seq", "hidden", "decoder_hidden", "vocab"],
}


def _analyze(name: str) -> None:
    clear_cache()
    wb.analyze(name, "training", free=FREE[name]).to_dict()


def formulas() -> str:
    """This is the time to derive the [formulas](../analysis.md#formulas) of a training step.

    `inception_v3` is slow because its unpadded layers leave hundreds of candidates for the peak.
    """
    rows = [
        [f"`{name}`", ", ".join(f"`{each}`" for each in free), f"{cpu_s(partial(_analyze, name), 3):.2f}"]
        for name, free in FREE.items()
    ]
    return table(["Model", "Free dimensions", "CPU s"], rows)


TABLES = (formulas,)
