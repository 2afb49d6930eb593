"""`workbench validate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from workbench.cli import arguments as a
from workbench.cli.output import only_ours_on_stdout, say, say_frame, say_json

if TYPE_CHECKING:
    import pandas as pd

_MODELS = "Built-in models, model files, or folders to search for .onnx and .tflite files."
_RTOL = "Tolerance as a share of the largest reference magnitude. By default it follows the model's precision."
_MEASURED = (
    "max_error",
    "latency_ms",
    "throughput_samples_s",
    "power_mw",
    "energy_pj",
    "used_local_memory_bytes",
    "used_global_memory_bytes",
    "used_core_count",
    "used_crossbar_count",
)


def validate(
    models: Annotated[list[str], Argument(metavar="MODEL_OR_DIR", help=_MODELS)],
    hw: a.Hw,
    changes: a.Set = None,
    dims: a.Dim = None,
    batch: a.Batch = None,
    weight_inputs: a.WeightInputs = None,
    output_at: a.OutputAt = None,
    mode: Annotated[str, Option("--mode", metavar="MODE", help="latency, throughput or both.")] = "both",
    mapping: a.Mapping = None,
    atol: Annotated[float, Option(metavar="X", help="Absolute tolerance, added to the relative one.")] = 0.0,
    rtol: Annotated[float | None, Option(metavar="X", help=_RTOL)] = None,
    seed: a.Seed = 0,
    pimsim: Annotated[Path | None, Option(metavar="PATH", help="Also run this pimsim-nn binary.")] = None,
    time_limit: Annotated[float, Option(metavar="SECONDS", help="The most that each run of pimsim-nn may take.")] = 600,
    as_json: a.Json = False,
) -> None:
    """Compile, run, compare and time many models.

    Each model has a row for each mode. It passes if no output differs from the reference by more than --atol, plus
    --rtol times the reference's largest magnitude. In throughput mode four samples are in flight together, and all must
    match. A model that cannot be read, is unsupported, does not fit or has no weights fails its own rows. A path that
    does not exist, or a folder without models, is bad input.

    With --pimsim, a second table has that binary's figures (`pimsim_*`) beside our simulator's on the same files
    (`same_files_*`). Both follow pimsim-nn's rules, so they differ from the first table on a chip with physical rules.
    In throughput mode both count whole rounds, over the first sample's latency plus four and a half intervals, so their
    rate is below the steady one. A program that pimsim-nn cannot run gets a `pimsim_reason`. These figures never decide
    whether a row passes.

    The JSON has `status`, which is `ok` or that of the first failure, and `results`. Each of those rows has `source`,
    `passed`, the result columns, and the time of each compiler pass (`*_time_s`).
    """
    with only_ours_on_stdout():
        chip, sizes = a.chip_from(hw, changes), a.dimensions(dims)
        from workbench import validation

        table = validation.validate(
            models,
            chip,
            modes=("latency", "throughput") if mode == "both" else (mode,),
            atol=atol,
            rtol=rtol,
            seed=seed,
            pimsim=pimsim,
            timeout_s=time_limit,
            dims=sizes,
            batch=batch,
            mapping=mapping,
            weight_inputs=a.weight_names(weight_inputs),
            outputs=output_at,
        )
    failed = table[table["status"] != "ok"]
    if as_json:
        say_json({"status": "ok" if failed.empty else failed["status"].iloc[0], "results": table.to_dict("records")})
    else:
        _show(table, validation.COMPARED)
    raise Exit(0 if failed.empty else 1)


def _show(table: "pd.DataFrame", compared: tuple[str, ...]) -> None:
    table = table.assign(result=["pass" if passed else "FAIL" for passed in table["passed"]])
    # Files in different folders may share a name.
    table["model"] = table["model"].mask(table.groupby("model")["source"].transform("nunique") > 1, table["source"])
    passes = [name for name in table if name.endswith("_time_s") and name != "compile_time_s"]
    say_frame(table, ["model", "mode", "result", *_MEASURED, *passes])
    beside = [f"{side}_{name}" for name in compared for side in ("same_files", "pimsim") if f"{side}_{name}" in table]
    if beside:
        say("\nOur simulator and pimsim-nn, on the same exported files")
        say_frame(table, ["model", "mode", *beside])
    say()
    for row in table.to_dict("records"):
        for who, reason in (row["status"], row["reason"]), ("pimsim-nn", row.get("pimsim_reason")):
            if isinstance(reason, str):
                say(f"{row['source']}, {row['mode']} mode, {who}: {reason}")
    say(f"{table['passed'].sum()} of {len(table)} passed.")
