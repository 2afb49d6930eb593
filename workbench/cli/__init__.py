"""The `workbench` command. A command's module imports what is heavy only when the command runs."""

import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from workbench import __version__
from workbench.cli import analyze, catalogue, compile, lab, run, sensitivity, simulate, sweep, validate
from workbench.cli.output import in_flags, note
from workbench.cli.writing import calibrate, export, report
from workbench.core.errors import InputError, WorkbenchError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for _command in (lab.lab, run.run, sweep.sweep, compile.compile, simulate.simulate, validate.validate, analyze.analyze):
    app.command()(_command)
app.command()(sensitivity.sensitivity)
app.command()(export.export)
app.command()(report.report)
app.command()(calibrate.calibrate)
app.command("list")(catalogue.catalogue)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"workbench {__version__}")
        raise typer.Exit


@app.callback()
def _workbench(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    """Explore neural-network accelerators. Exit status: 0 for ok, 1 for any other result, 2 for bad input."""


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    from tqdm import tqdm

    with tqdm.external_write_mode(sys.stderr):  # or it would start at the end of a progress bar
        note(f"Warning: {message}")


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(arguments, prog_name="workbench")
    except MemoryError:
        note("Error: this computer ran out of memory. Use a smaller model, batch or sweep, or a lower fidelity.")
        sys.exit(2)
    except (WorkbenchError, OSError) as error:
        note(f"Error: {in_flags(str(error))}")
        sys.exit(2 if isinstance(error, InputError | OSError) else 1)
