"""Every format that workbench reads or writes, with its version."""

from typing import NamedTuple

from docs.generator._docstrings import read
from docs.generator._markdown import table
from workbench.cluster import strategy
from workbench.crossbar import formats as programs
from workbench.crossbar.formats import binary, manifest, pimsim, text
from workbench.hardware import base, loading, systolic
from workbench.hardware.formats import pimsim_export, pimsim_import
from workbench.model.decoders import checkpoint
from workbench.model.exporters import tabla
from workbench.model.importers import simdit
from workbench.model.training import graph
from workbench.search.files import folder, migrations
from workbench.storage import arrays, documents, files, keys
from workbench.systolic import export

_INTRODUCTION = """\
# File formats

Our own formats have a version. Every release [opens all earlier ones](../installing.md#what-an-upgrade-keeps), and
refuses a later one with both numbers. The other formats belong to other tools. [Models](../models.md) covers ONNX and
the frameworks' files, and [Limits](limits.md) gives the largest size of each."""


class _Format(NamedTuple):
    title: str
    read_by: str
    written_by: str
    version: int | str
    text: list[str]


def _told(*modules: object) -> list[str]:
    """A docstring's first paragraph is about the module, and the rest about its format."""
    return [paragraph for module in modules for paragraph in read(module).paragraphs[1:]]


def _simdit_hardware() -> list[str]:
    rows = [[f"`{key}`", f"`{field}`", units] for key, (field, units) in systolic._SIMDIT_KEYS.items()]
    paragraphs = read(systolic.SystolicHardware._from_foreign).paragraphs
    return [*paragraphs, table(["SimDIT's key", "Our field", "Divided by"], rows)]


def _formats() -> list[_Format]:
    hardware = "`load_hardware`, `--hw`"
    return [
        _Format("Hardware files", hardware, "`chip.save`", base.FORMAT_VERSION, _told(loading)),
        _Format("pimsim-nn configurations", hardware, "`program.save`", "", _told(pimsim_import, pimsim_export)),
        _Format("SimDIT hardware files", hardware, "", "", _simdit_hardware()),
        _Format("SimDIT network specs", "`load_model`", "`workbench export`", simdit.FORMAT_VERSION,
                _told(simdit, export)),
        _Format("Programs", "`load_program`, `workbench simulate`", "`program.save`, `workbench compile`",
                manifest.VERSION, _told(programs, pimsim, binary, text)),
        _Format("Strategies", "`strategy=`, `--strategy`", "`strategy.save`, `--save-strategy`", "", _told(strategy)),
        _Format("Sweep folders", "`load_sweep`", "`sweep`, with `out`", folder.FORMAT_VERSION,
                _told(folder, migrations)),
        _Format("Arrays", "`data=`, `--data`, `--input`", "`--output`", "", _told(arrays)),
        _Format("Decoder weights", "`load_model`", "", "", _told(checkpoint)),
        _Format("Training steps", "`load_model`", "`step.save`, `workbench export`", "", _told(graph)),
        _Format("TABLA graphs", "", "`workbench export`", "", _told(tabla)),
    ]  # fmt: skip


def page() -> str:
    formats = _formats()
    rows = [
        [f"[{each.title}](#{each.title.lower().replace(' ', '-')})", each.read_by, each.written_by, each.version]
        for each in formats
    ]
    parts = [_INTRODUCTION, table(["Format", "Read by", "Written by", "Latest version"], rows)]
    parts += ["## What all text files may have", *_told(documents, keys, files)]
    for each in formats:
        parts += [f"## {each.title}", *each.text]
    return "\n\n".join(parts)
