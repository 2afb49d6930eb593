"""Reading a table of sensitivities: how much each field moves, which matter and which are wasted."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from workbench.core import display
from workbench.hardware.base import Knob

RATIOS = ("latency_ms", "energy_pj", "area_mm2")
MODE_RATIOS = {"throughput": ("throughput_samples_s",), "generation": ("first_token_ms", "token_ms", "tokens_s")}
HALVED = "halved_"
NOISE = 0.01  # A ratio this near 1 counts as no change.
_MATTERS, _MOST_NAMED = 0.05, 4


def ratio_columns(table: pd.DataFrame) -> list[str]:
    """Those that hold anything, doubled or halved."""
    names = (*RATIOS, *(name for each in MODE_RATIOS.values() for name in each))
    return [name for name in names if name in table and table[[name, HALVED + name]].notna().to_numpy().any()]


def main_columns(table: pd.DataFrame) -> list[str]:
    """The mode's measure of speed, then energy and area."""
    known = ratio_columns(table)
    speed = next((name for name in ("throughput_samples_s", "tokens_s") if name in known), RATIOS[0])
    return [name for name in (speed, *RATIOS[1:]) if name in known]


def swings(table: pd.DataFrame, columns: Sequence[str] | None = None) -> pd.Series:
    """For each row, the largest factor by which a column moves either way. It is null if no ratio is known."""
    ratios = table[[prefix + name for name in columns or ratio_columns(table) for prefix in ("", HALVED)]].astype(float)
    return np.maximum(ratios, 1 / ratios).max(axis=1)


def is_wasted(knob: Knob, row: Mapping[str, Any]) -> bool:
    """Only an amount of hardware can be. Fewer bits cost accuracy, and a lower supply or figure is another design."""
    is_amount = (knob.type is int and knob.unit != "bits") or knob.unit in ("GB/s", "TFLOP/s")
    if not is_amount or knob.name.startswith("mesh_") or row[f"{HALVED}status"] != "ok":
        return False
    throughput = row.get(f"{HALVED}throughput_samples_s")
    time = 1 / throughput if throughput else row[f"{HALVED}latency_ms"]
    prices = [row[HALVED + name] for name in RATIOS[1:]]
    return bool(np.nanmax([time, *prices]) <= 1 + NOISE and any(price <= 1 - NOISE for price in prices))


def sentences(table: pd.DataFrame) -> list[str]:
    """The fields that move each column most, and those that are wasted."""
    lines = []
    for column in main_columns(table):
        most = swings(table, [column]).nlargest(_MOST_NAMED)
        names = ", ".join(table["field"][most.index[most >= 1 + _MATTERS]])
        lines.append(f"{display.label(column)} depends {f'most on {names}' if names else 'little on these fields'}.")
    for row in table[table["wasted"]].to_dict("records"):
        savings = ((1 - row[HALVED + name], display.label(name).lower()) for name in RATIOS[1:])
        saved = " and ".join(f"{share:.0%} of the {what}" for share, what in savings if share >= NOISE)
        lines.append(f"{row['field']} is wasted: half of it costs no time, and saves {saved}.")
    return lines if table["wasted"].any() else [*lines, "None is wasted: halving costs something, or saves under 1%."]
