"""Every column of a result, of its tables and of a sweep's tables."""

from collections.abc import Iterator
from importlib import import_module

import workbench as wb
from docs.generator._docstrings import entry_table, read
from docs.generator._markdown import table
from workbench.core.result import MEANINGS, TABLE_COLUMNS, Result
from workbench.precision import AccuracyReport
from workbench.search import Study

# The docstring of the module that fills a kind's tables declares what it adds to them.
_KINDS = {
    "Crossbar chips": "crossbar.report",
    "Systolic chips": "systolic.timeline",
    "Systolic chips under physical rules": "systolic.physical.report",
    "Systolic chips under SimDIT's rules": "systolic.simdit.report",
    "Clusters in training": "cluster.report",
    "Clusters in inference": "cluster.inference.one_pass",
    "Any hardware in generation": "generation",
}
_HEADINGS = {
    "Layers": "Column of `layers`",
    "Timeline": "Column of `timeline`",
    "Components": "Component",
    "Activities": "Activity",
    "Resources": "Resource",
}
_INTRODUCTION = """# Results

This page defines every column. [Reading a result](../results.md) shows how to use them, and explains each status and
mode. `analyze` has [columns of its own](../analysis.md).

## Result columns

`result.metrics`, `result.to_dict()`, a command's JSON and a sweep's rows all have these columns. One that is missing is
`None` in Python, `null` in JSON and empty in a DataFrame.

The *batch time* is the time for which one batch has the hardware. It is `latency_ms`, except where batches overlap, as
on a crossbar chip in throughput mode. There it is the steady interval between batches."""
_AFTER_COLUMNS = """At a [given rate](../questions.md#power-at-a-given-rate), energy, power and efficiency include the
time in which the hardware waits. Another compiler's program does not state its multiply-accumulates or its global
memory, so it lacks the columns that need them. With a pimsim-nn configuration file, `simulate` in throughput mode
follows [that simulator's definitions](../methods/simulator.md)."""
_TABLES = """## A result's tables

Times are for one batch, from its start, and energies are for one sample. In `layers`, `components` and `breakdown`
alike, `energy_pj` and `area_mm2` add up to the result's."""
_ADDED = """## What each kind of hardware adds

A kind adds columns to the tables above. It also has its own names for the components, for the activities of `timeline`
and for the resources of `explain()`. A systolic chip has those of all systolic chips, and those of its `rules`."""


def _tables(owners: dict[str, object]) -> Iterator[str]:
    for title, owner in owners.items():
        paragraphs, sections = read(owner)
        yield from (f"### `{title}`", *paragraphs)
        if "Columns" in sections:
            yield entry_table("Column", sections["Columns"])


def _kinds() -> Iterator[str]:
    for title, module in _KINDS.items():
        paragraphs, sections = read(import_module(f"workbench.{module}"))
        yield from (f"### {title}", *paragraphs[1:])
        yield from (entry_table(_HEADINGS[name], entries) for name, entries in sections.items())


def page() -> str:
    own = {f"result.{name}": getattr(Result, name) for name in (*TABLE_COLUMNS, "bands")}
    sweeps = {f"study.{name}": getattr(Study, name) for name in ("results", "front", "refined")}
    accuracy = {f"result.accuracy.{name}": getattr(AccuracyReport, name) for name in ("layers", "effects")}
    return "\n\n".join(
        [
            _INTRODUCTION,
            table(["Column", "Meaning", "Missing"], [[f"`{name}`", *column] for name, column in MEANINGS.items()]),
            _AFTER_COLUMNS,
            _TABLES,
            *_tables(own | {"result.explain()": Result.explain} | accuracy),
            _ADDED,
            *_kinds(),
            "## A sweep's tables",
            *_tables(sweeps | {"study.robustness()": Study.robustness}),
            "## Sensitivity",
            *_tables({"wb.sensitivity()": wb.sensitivity}),
        ]
    )
