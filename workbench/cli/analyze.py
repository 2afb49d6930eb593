"""`workbench analyze`."""

from typing import Annotated, Any

import typer
from typer import Option

from workbench.cli import arguments as a
from workbench.cli.output import only_ours_on_stdout, say, say_frame, say_json, say_table
from workbench.core.errors import UnsupportedError
from workbench.core.options import check_choice
from workbench.core.result import COUNT_COLUMNS

_TABLES = {"layer": "layers", "phase": "phases", "operator": "operators"}


def analyze(
    model: a.ModelName,
    mode: Annotated[str, Option("--mode", metavar="MODE", help="inference or training.")] = "inference",
    dims: a.Dim = None,
    batch: a.Batch = None,
    weight_inputs: a.WeightInputs = None,
    output_at: a.OutputAt = None,
    free: Annotated[list[str] | None, Option(metavar="NAME", help="Give formulas in this dimension. Repeats.")] = None,
    loss: Annotated[
        str | None, Option(metavar="NAME", help="In training: cross_entropy (the default), mse or output.")
    ] = None,
    optimizer: Annotated[
        str | None, Option(metavar="NAME", help="In training: momentum, sgd or adam. Most models default to momentum.")
    ] = None,
    by: Annotated[str | None, Option(metavar="PART", help="Also list by layer, phase or operator.")] = None,
    as_json: a.Json = False,
) -> None:
    """Count a model's parameters, operations, bytes and memory.

    The JSON has `model`, `mode`, `batch`, `loss`, `optimizer`, `status`, `reason`, `free` and the counts, where a
    formula is text that SymPy reads. --by adds `layers`, `phases` or `operators`, a list of rows.
    """
    if by:
        check_choice("--by", by := by.lower().removesuffix("s"), _TABLES)
    sizes, names = a.dimensions(dims), [name.strip() for text in free or [] for name in text.split(",")]
    try:
        with only_ours_on_stdout():
            from workbench import analysis

            counts = analysis.analyze(
                model,
                mode,
                free=names,
                dims=sizes,
                batch=batch,
                loss=loss,
                optimizer=optimizer,
                weight_inputs=a.weight_names(weight_inputs),
                outputs=output_at,
            )
    except UnsupportedError as error:
        if not as_json:
            raise
        header = {"model": model, "mode": mode, "status": "unsupported", "reason": str(error)}
        say_json(header | dict.fromkeys(COUNT_COLUMNS))
        raise typer.Exit(1) from None
    by = by or ("phase" if counts["mode"] != "inference" and not (as_json or counts.free) else None)
    table: Any = getattr(counts, _TABLES[by]) if by else None
    if as_json:
        document = _plain(counts.to_dict()) | {"status": "ok", "reason": None, "free": counts.free}
        say_json(document | ({_TABLES[by]: list(map(_plain, table.to_dict("records")))} if by else {}))
        return
    say(f"{counts['model']} ({counts._note})")
    totals = _plain(counts.to_dict())
    rows = ([name, f"{totals[name]:,}" if isinstance(totals[name], int) else totals[name]] for name in COUNT_COLUMNS)
    say_table(rows, () if counts.free else [1])
    if table is not None:
        say()
        if counts.free:
            table = table.from_records(map(_plain, table.to_dict("records"))).astype(str)
        say_frame(table, table.columns)


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    """A formula as text that `sympy.sympify` reads, unless it is only a number."""
    if not (formulas := {name: value for name, value in values.items() if hasattr(value, "free_symbols")}):
        return values
    from workbench.analysis.formulas import formula_text

    return values | {
        name: formula_text(value) if value.free_symbols else int(value) for name, value in formulas.items()
    }
