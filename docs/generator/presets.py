"""Each preset's main figures, with its sources and what we assume"""

import inspect
import re
from collections.abc import Callable
from typing import Any

from docs.generator._markdown import table
from workbench.core.units import size_text
from workbench.hardware import cluster
from workbench.hardware.loading import _preset_paths, load_hardware, preset_names
from workbench.hardware.pricing.area import area_mm2

_INTRODUCTION = """# Presets

The manual says [which preset to start from](../hardware.md#choosing-a-preset). The notes below are the comments of
the files in `hw_presets/`. Areas are what the [component models](components.md) give, and no published figures.
`load_hardware(NAME).to_yaml()` shows every [field](hardware.md)."""

_Columns = dict[str, Callable[[Any], object]]
_CHIP: _Columns = {
    "Weight bits": lambda chip: chip.weight_bits,
    "Node, nm": lambda chip: chip.technology_nm,
    "Area, mm²": lambda chip: (area := area_mm2(chip)) and f"{area:.3g}",
}
_KINDS: dict[str, tuple[str, _Columns]] = {
    "crossbar": (
        "Crossbar chips",
        {
            "Cores × crossbars": lambda chip: f"{chip.core_count} × {chip.crossbar_count}",
            "Rows × columns": lambda chip: f"{chip.crossbar_rows} × {chip.crossbar_columns}",
            "Cells": lambda chip: f"{chip.cell_bits}-bit `{chip.cell_type}`",
            "`compute`": lambda chip: f"`{str(chip.compute).lower()}`",
            "Weight sets": lambda chip: chip.weight_sets,
            "`link_model`": lambda chip: f"`{chip.link_model}`",
            **_CHIP,
        },
    ),
    "systolic": (
        "Systolic arrays",
        {
            "`rules`": lambda chip: f"`{chip.rules}`",
            "Cores": lambda chip: chip.core_count,
            "Rows × columns": lambda chip: f"{chip.array_rows} × {chip.array_columns}",
            "SRAM": lambda chip: size_text(chip._shared_memory_bytes),
            "DRAM, GB/s": lambda chip: chip._global_memory_gb_s,
            "`link_model`": lambda chip: f"`{chip.link_model}`",
            **_CHIP,
        },
    ),
    "cluster": (
        "GPU clusters",
        {
            "Devices": lambda chip: chip.device_count,
            "`precision`": lambda chip: f"`{chip.precision}`",
            "fp32, TFLOP/s": lambda chip: chip.fp32_tflops,
            "tf32": lambda chip: chip.tf32_tflops,
            "fp16": lambda chip: chip.fp16_tflops,
            "fp8": lambda chip: chip.fp8_tflops,
            "Memory": lambda chip: size_text(chip.local_memory_bytes),
            "Its GB/s": lambda chip: chip.memory_gb_s,
            "A device's links, GB/s": lambda chip: chip.device_link_gb_s,
            "A node's network, GB/s": lambda chip: chip.network_gb_s,
            "A device's W": lambda chip: chip.device_power_w,
        },
    ),
}


def page() -> str:
    parts, presets = [_INTRODUCTION], [load_hardware(name) for name in preset_names()]
    for kind, (title, columns) in _KINDS.items():
        chips = [chip for chip in presets if chip.kind == kind]
        rows = [[f"[`{c.name}`](#{c.name})", *(_shown(column(c)) for column in columns.values())] for c in chips]
        parts += [f"## {title}", table(["Preset", *columns], rows)]
        if kind == "cluster":
            parts.append("Links are counted in one direction. " + (inspect.getdoc(cluster) or "").split("\n\n", 1)[1])
        for chip in chips:
            parts += [
                f"### {chip.name}",
                f"{chip.description}.",
                *_notes(_preset_paths()[chip.name].read_text("utf-8")),
            ]
    return "\n\n".join(parts)


def _shown(value: object) -> object:
    return "" if value is None else f"{value:,g}" if isinstance(value, float) else value


def _notes(text: str) -> list[str]:
    """The file's opening comment, then a list: a comment above fields is about all up to the next empty line."""
    text = re.sub(r"\n +#", "", text)  # A comment beside a field goes on below it.
    opening, _, fields = text.partition("format_version")
    items: list[str] = []
    for block in fields.split("\n\n"):
        above = ""
        for line in block.splitlines():
            field, _, comment = (part.strip() for part in line.partition("#"))
            if not field:
                above += f"{comment} "
            elif above:
                if not any(item.startswith(f"- {above}") for item in items):
                    items.append(f"- {above}")
                items[-1] += f"`{field}`" + f" ({comment})" * bool(comment) + ", "
            elif comment:
                items.append(f"- `{field}`: {comment}")
    listed = "\n".join(item.rstrip(", .") + "." for item in items)
    return [part for part in (re.sub(r"(?m)^# ", "", opening).strip(), listed) if part]
