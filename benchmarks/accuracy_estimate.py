"""The [cheap estimate](../accuracy.md#in-a-sweep) of `snr_db` is compared with the full simulation, on chips with
random crossbars, cells, widths and noise. Neither is compared with a fabricated chip.
"""

from __future__ import annotations

import functools
import itertools
import json
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import workbench as wb
from benchmarks._references import minilm_file
from benchmarks._tables import table

MODELS = ("lenet", "cifar10_cnn")
CHIP_COUNT, MACRO_CHIP_COUNT = 30, 15
CHOICES: dict[str, tuple[Any, ...]] = {
    "crossbar_size": (64, 128, 256, 512),
    "cell_type": ("rram", "rram-passive", "pcm", "sram"),
    "cell_bits": (1, 2, 3, 4),
    "dac_bits": (1, 2, 4),
    "adc_bits": (4, 5, 6, 7, 8, 9, 10, 12),
    "weight_bits": (4, 6, 8, 16),
    "activation_bits": (4, 6, 8, 16),
    "partial_sum_bits": (12, 16, 24),
    "programming_noise": (0, 0.005, 0.01, 0.02, 0.05),
    "stuck_low_rate": (0, 0, 0.001),
}
PUBLISHED = "No `compute`"
# Each kind of chip, and the choices that it adds or replaces.
KINDS: dict[str, dict[str, tuple[Any, ...]]] = {
    PUBLISHED: {},
    "Analog macros": {
        "compute": ("current", "discharge", "charge"),
        "cell_type": ("sram", "sram", "mram"),
        "programming_noise": (None,),
    },
    "Digital macros": {"compute": ("digital",), "cell_type": ("sram",)},
}


def random_chips(count: int, seed: int, kind: str = PUBLISHED) -> Iterator[wb.Hardware]:
    random = np.random.default_rng(seed)
    for _ in range(count):
        fields = {name: values[random.integers(len(values))] for name, values in (CHOICES | KINDS[kind]).items()}
        yield wb.load_hardware("isaac", core_count=64, crossbar_count=256, reload_weights=True, **fields)


def _timed(model: wb.Model, chip: wb.Hardware, **options: bool) -> tuple[float | None, float]:
    start_s = time.process_time()
    return wb.evaluate(model, chip, **options).to_dict()["snr_db"], time.process_time() - start_s


@functools.cache
def _compare(name: str, kind: str) -> pd.DataFrame:
    """One row for each chip: both figures in dB, and CPU seconds without either, with the cheap one and in full."""
    model, rows = wb.load_model(name), []
    for chip in random_chips(CHIP_COUNT if kind == PUBLISHED else MACRO_CHIP_COUNT, 0, kind):
        _timed(model, chip, snr=True)  # so that each of the three below finds the same caches warm
        rows.append((_timed(model, chip)[1], *_timed(model, chip, snr=True), *_timed(model, chip, accuracy=True)))
    return pd.DataFrame(rows, columns=["plain_s", "cheap_db", "cheap_s", "full_db", "full_s"], dtype=float).dropna()


def ranking() -> str:
    """*Spearman* is the correlation of the two rankings of the chips, and is 1 where they are the same."""
    rows = []
    for kind, name in itertools.product(KINDS, MODELS):
        runs = _compare(name, kind)
        spearman, errors_db = runs.cheap_db.rank().corr(runs.full_db.rank()), (runs.cheap_db - runs.full_db).abs()
        figures = f"{spearman:.2f}", f"{errors_db.median():.1f}", f"{errors_db.max():.0f}"
        rows.append([kind, f"`{name}`", len(runs), *figures])
    return table(["Kind", "Model", "Chips", "Spearman", "Median error, dB", "Worst, dB"], rows)


def outliers() -> str:
    """The estimate misses clipping that falls on a few outliers. This is MiniLM on one sentence, with 8-bit operands
    and 1-bit cells.
    """
    vocabulary = json.loads(minilm_file("tokenizer.json").read_bytes())["model"]["vocab"]
    tokens = np.array([[vocabulary[word] for word in ("[CLS]", "each", "cell", "holds", "one", "bit", ".", "[SEP]")]])
    data = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
    model, rows = wb.load_model(minilm_file("onnx/model.onnx"), dims={"sequence_length": tokens.size}), []
    for bits in 6, 7:
        chip = wb.load_hardware("isaac", cell_bits=1, weight_bits=8, activation_bits=8, adc_bits=bits)
        results = (wb.evaluate(model, chip, data=data, **{option: True}) for option in ("snr", "accuracy"))
        rows.append([bits, *(f"{result.to_dict()['snr_db']:.0f}" for result in results)])
    return table(["`adc_bits`", "Estimated, dB", "Simulated, dB"], rows)


def speed() -> str:
    """These are medians over the [random chips](validation.md#accuracy-estimate), once the model's statistics are
    recorded.
    """
    rows = []
    for name in MODELS:
        runs = _compare(name, PUBLISHED)
        plain_ms, added_ms = 1e3 * runs.plain_s.median(), 1e3 * (runs.cheap_s - runs.plain_s).median()
        rows.append([f"`{name}`", f"{plain_ms:.0f}", f"{added_ms:.1f}", f"{runs.full_s.median():.1f}"])
    _, full_s = _timed(wb.load_model("resnet18"), wb.load_hardware("isaac"), accuracy=True)
    rows.append(["`resnet18`, one image on `isaac`", "", "", f"{full_s:.1f}"])
    return table(["Model", "An estimate, ms", "The cheap `snr_db` adds, ms", "The full simulation, s"], rows)


TABLES = (ranking, outliers, speed)
