"""`workbench calibrate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from workbench import evaluation
from workbench.cli import arguments as a
from workbench.cli.output import failure_as_json, only_ours_on_stdout, say, say_json, say_table
from workbench.core.errors import InputError
from workbench.storage.files import would_replace


def calibrate(
    model: a.ModelName,
    hw: a.Hw,
    samples_s: Annotated[float, Option(metavar="RATE", help="The training rate measured on all devices together.")],
    out: Annotated[Path, Option(metavar="FILE", help="The hardware file to write.")],
    changes: a.Set = None,
    dims: a.Dim = None,
    batch: a.Batch = None,
    weight_inputs: a.WeightInputs = None,
    output_at: a.OutputAt = None,
    as_json: a.Json = False,
) -> None:
    """Fit a cluster to a training rate that you measured on it.

    Give the batch of all devices together. To fit several runs at once, use `calibrate` in Python.

    The JSON has `status`, `reason`, `out`, and `fitted` with the fields that changed.
    """
    if would_replace(out, model) or would_replace(out, hw):
        raise InputError(f"--out would overwrite the input {out}. Choose another file.")
    with failure_as_json({"out": None, "fitted": {}}, as_json), only_ours_on_stdout():
        chip = a.chip_from(hw, changes)
        found = evaluation.calibrate(a.model_from(model, dims, batch, weight_inputs, output_at), chip, samples_s)
    found.save(out)
    before = chip.settings()
    fitted = {name: value for name, value in found.settings().items() if value != before[name]}
    if as_json:
        say_json({"status": "ok", "reason": None, "out": str(out), "fitted": fitted})
    else:
        say_table([name, f"{before[name]:.3g}", "to", f"{value:.3g}"] for name, value in fitted.items())
        say(f"Wrote the fitted cluster to {out}.")
