"""`workbench run`."""

import itertools
from pathlib import Path
from typing import Annotated

from typer import Option

from workbench import evaluation
from workbench.cli import arguments as a
from workbench.cli.output import finish, note, only_ours_on_stdout, table_lines
from workbench.cli.writing import report as paper
from workbench.core import display, explanation, units
from workbench.core.errors import InputError
from workbench.core.result import Result
from workbench.storage.files import save_as

_MOST_LAYERS, _LEAST_SHARE = 5, 0.005  # under each resource of `--explain`


def run(
    model: a.ModelName,
    hw: a.Hw,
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
    save_strategy: Annotated[
        Path | None, Option(metavar="FILE", help="Write a cluster's strategy in FlexFlow's format.")
    ] = None,
    simdit_csv: Annotated[
        Path | None, Option(metavar="FILE", help="Write a systolic chip's layers as CSV, with SimDIT's columns.")
    ] = None,
    snr: Annotated[bool, Option("--snr", help="Estimate snr_db, cheaply.")] = False,
    accuracy: Annotated[
        bool, Option("--accuracy", help="Simulate quantisation and noise in full, and add that report.")
    ] = False,
    explain: Annotated[bool, Option("--explain", help="List the critical path, and the fields to double.")] = False,
    provenance: a.Provenance = False,
    report_to: Annotated[
        Path | None, Option("--report", metavar="DIR", help="Write the figures and tables for a paper.")
    ] = None,
    formats: paper.Formats = None,
    width: paper.Width = None,
    data: a.Data = None,
    seed: a.Seed = 0,
    as_json: a.Json = False,
) -> None:
    """Evaluate one model on one design.

    Energy and area have their known error beside them, in brackets. Below come the bottleneck with the field to double,
    energy and area by component, a crossbar chip's macro, and any caveats.

    The JSON has the result columns. --explain adds `explanation`, a list of rows, and --provenance adds `provenance`.
    --accuracy adds `top1_agreement`, `accuracy`, `float_accuracy` and `inputs`.
    """
    if (formats or width) and not report_to:
        raise InputError("--format and --width need --report DIR.")
    with only_ours_on_stdout():
        look = report_to and paper.checked(report_to, formats, width)
        chip = a.chip_from(hw, changes)
        if save_strategy and chip.kind != "cluster":
            raise InputError(f"Only a cluster has a strategy to save, and {chip.name} is of kind {chip.kind!r}.")
        if simdit_csv and chip.kind != "systolic":
            raise InputError(f"Only a systolic chip has SimDIT's columns, and {chip.name} is of kind {chip.kind!r}.")
        network = a.model_from(model, dims, batch, weight_inputs, output_at)
        if save_strategy and (mode or evaluation.default_mode(chip, network)) != "training":
            raise InputError("Only a training step has a strategy to save. Give --mode training.")
        result = evaluation.evaluate(
            network,
            chip,
            mode=mode,
            fidelity=fidelity,
            mapping=mapping,
            seed=seed,
            snr=snr,
            accuracy=accuracy,
            data=data,
            strategy=strategy,
            layer_bits=a.layer_widths(layer_bits),
            rate_samples_s=rate,
        )
    if save_strategy and result.strategy:
        result.strategy.save(save_strategy)
    if simdit_csv and result.status == "ok":
        from workbench.systolic.export import simdit_table

        save_as(simdit_csv, simdit_table(result).to_csv(index=False).encode())
    assert result._provenance
    record = result._provenance(hardware=hw, changes=a.pairs("--set", changes)) if provenance or look else None
    if report_to and look:
        from workbench.views.paper.folder import result_parts, write_parts

        note(paper.written(write_parts(report_to, result_parts(result), str(record), *look)))
    record = record if provenance else None
    report = result.accuracy
    values = result.to_dict() | (report.to_dict() if report else {})
    if as_json:
        for remark in result._remarks:
            note(f"Warning: {remark}")
        values |= {"provenance": record.to_dict()} if record else {}
        finish(values | ({"explanation": result.explain().to_dict("records")} if explain else {}), as_json)
    meaning = "" if result.bands.empty else display.band_meaning(chip.kind)
    caveats = "".join(f"\n  - {caveat}" for caveat in result._caveats())
    paragraphs: tuple[str, ...] = (
        display.hardware_sentence(chip),
        meaning,
        caveats and f"Caveats:{caveats}",
        str(report or ""),
    )
    paragraphs += (str(record or ""),)
    why = display.rate_sentence(result), explanation.sentence(result.explain()), _path_text(result) if explain else ""
    if not result.explain().empty:  # the sentence looks more closely than the column, and the two must not differ
        values["bottleneck"] = "{resource} in {layer}".format_map(explanation.by_resource(result.explain()).iloc[0])
    finish(
        values, as_json, *why, _components_text(result), *paragraphs, bands=display.known_errors(result), kind=chip.kind
    )


def _path_text(result: Result) -> str:
    """Each resource, and under it the layers that take most of its time."""
    explained, rows = result.explain(), []
    for resource, _, share, field in explanation.by_resource(explained).itertuples(index=False):
        rows.append([resource, f"{share:.1%}", field or ""])
        shares = explained[explained["resource"] == resource].set_index("layer")["share"]
        shown = shares[shares >= _LEAST_SHARE].head(_MOST_LAYERS)
        rows += [[f"  {layer}", f"{part:.1%}", ""] for layer, part in shown.items()]
        if 0 < len(shown) < len(shares):
            others = units.counted(len(shares) - len(shown), "other layer")
            rows.append([f"  {others}", f"{share - shown.sum():.1%}", ""])
    return "\n".join(table_lines([["Critical path", "Share", "Field to double"], *rows], [1])) if rows else ""


def _components_text(result: Result) -> str:
    parts = result.components.sort_values("energy_pj", ascending=False)
    columns = [name for name in ("energy_pj", "area_mm2") if parts[name].sum() > 0]
    rows = [["Component", *(cell for name in columns for cell in (display.label(name), "Share"))]]
    for part in parts[parts[columns].any(axis=1)].to_dict("records"):
        cells = ((units.quantity(name, part[name]), f"{part[name] / parts[name].sum():.1%}") for name in columns)
        rows.append([part["component"], *itertools.chain(*cells)])
    return "\n".join(table_lines(rows, range(1, len(rows[0])))) if columns else ""
