"""`workbench export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from workbench.cli import arguments as a
from workbench.cli.output import failure_as_json, note, only_ours_on_stdout, say, say_json
from workbench.core.errors import InputError
from workbench.core.options import check_choice
from workbench.evaluation import EXPORT_FORMATS as FORMATS
from workbench.evaluation import write_model
from workbench.storage.files import would_replace

_MODES = ("inference", "training")


def export(
    model: a.ModelName,
    out: Annotated[Path, Option(metavar="FILE", help="The file to write.")],
    kind: Annotated[str, Option("--format", metavar="FORMAT", help=f"One of {', '.join(FORMATS)}.")] = "onnx",
    mode: Annotated[str, Option("--mode", metavar="MODE", help="inference, or training for one step.")] = "inference",
    loss: Annotated[
        str | None, Option("--loss", metavar="LOSS", help="In training: cross_entropy (the default), mse or output.")
    ] = None,
    optimizer: Annotated[
        str | None, Option(metavar="NAME", help="In training: momentum (the default), sgd or adam.")
    ] = None,
    dims: a.Dim = None,
    batch: a.Batch = None,
    weight_inputs: a.WeightInputs = None,
    output_at: a.OutputAt = None,
    as_json: a.Json = False,
) -> None:
    """Write a model, or its training step, for another tool.

    The JSON has `model`, `mode`, `format`, `status`, `reason`, `out` and `warnings`.
    """
    kind, mode = kind.lower(), mode.lower()
    check_choice("--format", kind, FORMATS)
    check_choice("--mode", mode, _MODES)
    recipe = {name: value for name, value in (("loss", loss), ("optimizer", optimizer)) if value}
    if recipe and mode != "training":
        raise InputError("--loss and --optimizer need --mode training.")
    if would_replace(out, model):
        raise InputError(f"--out would overwrite the model {model}. Choose another file.")
    with only_ours_on_stdout():
        from workbench.model.exporters.tabla import updated_inputs

        network = a.model_from(model, dims, batch, weight_inputs, output_at)
        heading = {"model": network.name, "mode": mode, "format": kind}
    with failure_as_json(heading | {"out": None, "warnings": []}, as_json), only_ours_on_stdout():
        # TABLA's models hold their own update rule.
        if mode == "training" and not (kind == "tabla" and not recipe and updated_inputs(network)):
            network = network.training_graph(**recipe)  # type: ignore[arg-type]
        warnings = write_model(network, out, kind)
    for warning in warnings:
        note(f"Warning: {warning}")
    if as_json:
        say_json(heading | {"status": "ok", "reason": None, "out": str(out), "warnings": warnings})
    else:
        say(f"Wrote {heading['model']} for {mode} to {out}.")
