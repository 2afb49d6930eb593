"""`workbench compile`."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from workbench import evaluation
from workbench.cli import arguments as a
from workbench.cli.output import finish, note, only_ours_on_stdout, say
from workbench.core.errors import InfeasibleError, InputError, UnsupportedError

_DUMP = f"Print what a stage makes, in place of the estimate: {', '.join(evaluation.STAGES)}."


def compile(
    model: a.ModelName,
    hw: a.Hw,
    out: Annotated[Path | None, Option(metavar="DIR", help="The program's directory. --dump needs none.")] = None,
    changes: a.Set = None,
    dims: a.Dim = None,
    batch: a.Batch = None,
    weight_inputs: a.WeightInputs = None,
    output_at: a.OutputAt = None,
    mode: a.Mode = None,
    mapping: a.Mapping = None,
    layer_bits: a.LayerBits = None,
    listing: Annotated[bool, Option("--listing", help="Add each core's listing and the weight map.")] = False,
    text: Annotated[bool, Option("--text", help="Write instructions as JSON, not as binary .pim files.")] = False,
    dump: Annotated[str | None, Option(metavar="STAGE", help=_DUMP)] = None,
    as_json: a.Json = False,
) -> None:
    """Write a model's program for a crossbar chip.

    The directory also gets the weights and the memory image. The command prints the program's estimate, and says
    whether it uses instructions that pimsim-nn lacks.

    The JSON has the result columns. --dump adds the stage's text as `dump`, unless the design fails before that stage.
    """
    if dump is not None:
        evaluation.check_stage(dump)
    elif out is None:
        raise InputError("Give --out DIR to write the program, or --dump STAGE to print a stage.")
    written = []
    options: dict[str, Any] = {"mapping": mapping, "layer_bits": a.layer_widths(layer_bits)}
    with only_ours_on_stdout():
        chip = evaluation.as_crossbar(a.chip_from(hw, changes))
        network = a.model_from(model, dims, batch, weight_inputs, output_at)
        values = evaluation.evaluate(network, chip, mode=mode, **options).to_dict()
        if dump:
            with suppress(InfeasibleError, UnsupportedError):  # the stage is not reached, and `values` say why
                values["dump"] = evaluation.dump_stage(network, chip, dump, mode=values["mode"], **options)
        if values["status"] == "ok" and out:
            start_s = time.perf_counter()
            program = evaluation.compile(network, chip, mode=values["mode"], **options)
            values |= {"compile_time_s": time.perf_counter() - start_s, "instruction_count": len(program.instructions)}
            program.save(out, binary=not text, listing=listing)
            if program.extensions:
                note(f"This program will not run on pimsim-nn, which lacks {', '.join(program.extensions)}.")
            written.append(f"The program is in {out}." + " It runs on pimsim-nn too." * (not program.extensions))
    if "dump" in values and not as_json:
        say(values["dump"])
    if as_json or "dump" not in values or values["status"] != "ok":
        finish(values, as_json, *written)
