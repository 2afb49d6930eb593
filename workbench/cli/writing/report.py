"""`workbench report`, and what `run --report` shares with it."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from workbench.cli import arguments as a
from workbench.cli.output import only_ours_on_stdout, say, say_json
from workbench.core.errors import InputError
from workbench.core.options import check_choice

Formats = Annotated[
    list[str] | None,
    Option(
        "--format",
        metavar="A,B",
        help="Of figures: pdf, svg, png. Of tables: tex, md. html is one page that opens offline, and yaml the "
        "hardware file of the design, or of each on the front. By default pdf,tex.",
    ),
]
Width = Annotated[
    str | None, Option(metavar="column|page|MM", help="Of figures: column (the default), page, or millimetres.")
]


def report(
    sweep: Annotated[Path, Argument(metavar="SWEEP", help="A sweep's folder.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write to.")],
    formats: Formats = None,
    width: Width = None,
    x: Annotated[str | None, Option("--x", metavar="COLUMN", help="The front's horizontal axis.")] = None,
    y: Annotated[str | None, Option("--y", metavar="COLUMN", help="The front's vertical axis.")] = None,
    as_json: a.Json = False,
) -> None:
    """Write a sweep's figures and its front for a paper.

    The folder also gets the record that reproduces the sweep. Figures need Chrome or Chromium, and tables do not.

    The JSON has `out`, and `files` as a list of names.
    """
    with only_ours_on_stdout():
        from workbench.search import load_sweep
        from workbench.views.paper.folder import sweep_parts, write_parts

        look, study = checked(out, formats, width), load_sweep(sweep)
        files = write_parts(out, sweep_parts(study, x, y), str(study.provenance()), *look)
    if as_json:
        say_json({"out": str(out), "files": [file.name for file in files]})
    else:
        say(written(files))


def checked(out: Path, formats: list[str] | None, width: str | None) -> tuple[list[str], float]:
    """The formats and the width in millimetres, before any work is done."""
    from workbench.views.paper.figures import millimetres
    from workbench.views.paper.folder import ALL_FORMATS

    if out.is_file():
        raise InputError(f"{out} is a file. Name a folder for the figures and tables.")
    names = [name.strip(" .").lower() for text in formats or ["pdf,tex"] for name in text.split(",")]
    names = [{"latex": "tex", "markdown": "md", "yml": "yaml"}.get(name, name) for name in names]
    if tables := {"csv", "parquet"} & {*names}:
        raise InputError(f"A report has no {min(tables)} files. A sweep's folder has them, and `run` has --json.")
    for name in names:
        check_choice("--format", name, ALL_FORMATS)
    return list(dict.fromkeys(names)), millimetres(width or "column")


def written(files: list[Path]) -> str:
    return f"Wrote {', '.join(file.name for file in files)} to {files[0].parent}."
