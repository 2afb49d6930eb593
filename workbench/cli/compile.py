"""`workbench compile`."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from workbench import evaluation
from workbench.cli import arguments as a
from workbench.cli.output import failure_as_json, finish, note, only_ours_on_stdout, say, say_json
from workbench.core.errors import InfeasibleError, InputError, UnsupportedError

_DUMP = f"Print what a stage makes, in place of the estimate: {', '.join(evaluation.STAGES)}."
_HW = "A crossbar preset or hardware file. Only --dump graph needs none."


def compile(
    model: a.ModelName,
    hw: Annotated[str | None, Option("--hw", metavar="HW", help=_HW)] = None,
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
    Without a crossbar chip, that of --dump graph has only `model`, `status`, `reason` and `dump`.
    """
    if dump is not None:
        evaluation.check_stage(dump)
    elif out is None:
        raise InputError("Give --out DIR to write the program, or --dump STAGE to print a stage.")
    if hw is None and (dump != "graph" or out or changes):
        raise InputError("Give --hw, a crossbar preset or hardware file.")
    if (listing or text) and out is None:
        note("Warning: --listing and --text change nothing without --out DIR.")
    written = []
    options: dict[str, Any] = {"mapping": mapping, "layer_bits": a.layer_widths(layer_bits)}
    with only_ours_on_stdout():
        chip = None if hw is None else a.chip_from(hw, changes)
        if dump != "graph" or out:
            evaluation.as_crossbar(chip)
        network = a.model_from(model, dims, batch, weight_inputs, output_at)
    mode = mode or "latency"  # A program is one pass, even of a decoder.
    if chip is None or chip.kind != "crossbar":
        _say_graph(network, as_json, mode=mode, **options)
        return
    with only_ours_on_stdout():
        if mode == "generation":
            evaluation.compile(network, chip, mode=mode)  # which refuses it, before a whole request is costed
        values = evaluation.evaluate(network, chip, mode=mode, **options).to_dict()
        if dump:
            with suppress(InfeasibleError, UnsupportedError):  # the stage is not reached, and `values` say why
                values["dump"] = evaluation.dump_stage(network, chip, dump, mode=mode, **options)
        if values["status"] == "ok" and out:
            start_s = time.perf_counter()
            program = evaluation.compile(network, chip, mode=mode, **options)
            values |= {"compile_time_s": time.perf_counter() - start_s, "instruction_count": len(program.instructions)}
            program.save(out, binary=not text, listing=listing)
            if program.extensions:
                note(f"This program will not run on pimsim-nn, which lacks {', '.join(program.extensions)}.")
            written.append(f"The program is in {out}." + " It runs on pimsim-nn too." * (not program.extensions))
    if "dump" in values and not as_json:
        say(values["dump"])
    if as_json or "dump" not in values or values["status"] != "ok":
        finish(values, as_json, *written)


def _say_graph(network: Any, as_json: bool, **options: Any) -> None:
    heading = {"model": network.name}
    with failure_as_json(heading, as_json):
        text = evaluation.dump_stage(network, None, "graph", **options)
    if as_json:
        say_json(heading | {"status": "ok", "reason": None, "dump": text})
    else:
        say(text)
