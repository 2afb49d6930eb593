"""`workbench simulate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from workbench import evaluation
from workbench.cli import arguments as a
from workbench.cli.output import finish, only_ours_on_stdout
from workbench.core.errors import InputError

_MODE = "latency or throughput. By default a pimsim-nn configuration's, or else the program's own."
_SIM_TIME = "In throughput mode with a pimsim-nn configuration, replace its sim_time."


def simulate(
    program: Annotated[Path, Argument(metavar="PROGRAM", help="A program directory, or a JSON file, plain or gzip.")],
    hw: a.Hw,
    changes: a.Set = None,
    mode: Annotated[str | None, Option("--mode", metavar="MODE", help=_MODE)] = None,
    sim_time: Annotated[float | None, Option(metavar="MS", help=_SIM_TIME)] = None,
    inputs: Annotated[Path | None, Option("--input", metavar="IN.npz", help="Also run it, on these arrays.")] = None,
    outputs: Annotated[Path | None, Option("--output", metavar="OUT.npz", help="Where the outputs go.")] = None,
    as_json: a.Json = False,
) -> None:
    """Time a program, ours or another compiler's.

    With --input and --output, a program of ours is also run. The arrays carry the model's input and output names.

    The JSON has the result columns.
    """
    from workbench.crossbar.program import load_program
    from workbench.storage.arrays import load_arrays, save_arrays

    if (inputs is None) != (outputs is None):
        raise InputError("--input and --output go together.")
    if inputs and outputs and inputs.resolve() == outputs.resolve():
        raise InputError("--output would overwrite --input.")
    with only_ours_on_stdout():
        chip = evaluation.as_crossbar(a.chip_from(hw, changes))
        arrays = load_arrays(inputs) if inputs else None
        loaded = load_program(program)
        result = evaluation.simulate(loaded, chip, mode=mode, sim_time_ms=sim_time)
        written = []
        if outputs and arrays is not None and result.status == "ok":
            save_arrays(outputs, evaluation.execute(loaded, chip, arrays))
            written.append(f"The outputs are in {outputs}.")
    finish(result.to_dict(), as_json, *written)
