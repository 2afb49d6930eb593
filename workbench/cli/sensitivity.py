"""`workbench sensitivity`."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Annotated, Any

import typer

from workbench.cli import arguments as a
from workbench.cli.output import failure_as_json, only_ours_on_stdout, say, say_json, say_table
from workbench.core import display, units

if TYPE_CHECKING:
    import pandas as pd


def sensitivity(
    model: a.ModelName,
    hw: a.Hw,
    fields: Annotated[
        list[str] | None, typer.Option("--field", metavar="A,B", help="Change only these fields, and not all. Repeats.")
    ] = None,
    changes: a.Set = None,
    dims: a.Dim = None,
    batch: a.Batch = None,
    weight_inputs: a.WeightInputs = None,
    output_at: a.OutputAt = None,
    mode: a.Mode = None,
    fidelity: a.Fidelity = "estimate",
    mapping: a.Mapping = None,
    layer_bits: a.LayerBits = None,
    rate: a.Rate = None,
    strategy: a.Strategy = None,
    seed: a.Seed = 0,
    as_json: a.Json = False,
) -> None:
    """Double and halve each numeric field, to see which matter and which are wasted.

    If the design itself does not fit, the exit status is 1.

    The JSON has `model`, `hardware`, `mode`, `fidelity`, `status`, `reason`, and `results` as a list of rows.
    """
    from workbench import evaluation
    from workbench.influence import findings, ratios

    with only_ours_on_stdout():
        chip, loaded = a.chip_from(hw, changes), a.model_from(model, dims, batch, weight_inputs, output_at)
    mode = evaluation.default_mode(chip, loaded) if mode is None else mode
    heading = {"model": loaded.name, "hardware": chip.name, "mode": mode, "fidelity": fidelity}
    options: dict[str, Any] = {"mapping": mapping, "seed": seed, "strategy": strategy, "rate_samples_s": rate}
    options["layer_bits"] = a.layer_widths(layer_bits)
    with failure_as_json(heading | {"results": []}, as_json), only_ours_on_stdout():
        table = ratios.sensitivity(loaded, chip, fields=fields or None, mode=mode, fidelity=fidelity, **options)
    if as_json:
        say_json(heading | {"status": "ok", "reason": None, "results": table.to_dict("records")})
        return
    at_rate = f", energy at {display.rate(rate)}" if rate else ""
    say(f"{loaded.name} on {chip.name} ({mode} mode, {fidelity}{at_rate}): ratios with one field doubled or halved")
    _say_ratios(table)
    say()
    say("\n".join(findings.sentences(table)))
    if chip.kind == "crossbar" and mapping != "energy":
        say("Each design is mapped anew for speed, so its energy may jump either way. See also --mapping energy.")


def _say_ratios(table: pd.DataFrame) -> None:
    from workbench.influence.findings import HALVED, NOISE, main_columns, swings

    columns, ways = main_columns(table), {"": "doubled", HALVED: "halved"}
    is_flat = (swings(table) < 1 + NOISE) & ~table[["status", f"{HALVED}status"]].eq("infeasible").any(axis=1)
    shown = table[~is_flat].to_dict("records")
    rows = [
        ["", "", *(way.capitalize() * (name == columns[0]) for way in ways.values() for name in columns)],
        ["Field", "Value", *map(display.label, columns * 2)],
    ]
    for row in shown:
        cells = (_ratio_text(row[prefix + name]) for prefix in ways for name in columns)
        rows.append([row["field"], units.quantity(row["field"], row["value"]), *cells])
    if shown:
        say_table(rows, range(1, len(rows[0])))
    if is_flat.any():
        say("\n" + textwrap.fill(f"These move nothing by {NOISE:.0%}: {', '.join(table['field'][is_flat])}.", 120))
    gaps = [
        f"  {row['field']} {way}: {units.scaled_reason(row[f'{prefix}reason'])}"
        for row in shown
        for prefix, way in ways.items()
        if row[f"{prefix}status"] != "ok"
    ]
    if gaps:
        say("\n".join(["\nWithout a result:", *gaps]))


def _ratio_text(ratio: float) -> str:
    return units.MISSING if units.is_missing(ratio) else f"{ratio:.2f}"
