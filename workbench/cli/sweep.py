"""`workbench sweep`."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from workbench.cli import arguments as a
from workbench.cli.output import note, only_ours_on_stdout, say, say_json
from workbench.core.errors import InputError
from workbench.core.units import counted

_HW = "A preset or a hardware file. Repeats, and then NAME: before a field of --vary, --tie or --set picks one."
_VARY = "A field, dimension, GLOB:weight_bits, batch or mapping, with choices A,B,C or LOW:HIGH[:STEP][:log]. Repeats."
_OBJECTIVE = "A column to optimise, and :min or :max if need be. Repeats. By default speed, energy and area."
_RATE = "Give power and energy at this many samples a second, idle time included. Repeats, for each model."
_ROBUSTNESS = (
    "Say how often each design stays on the front under the cost model's known error, and write that to "
    "robustness.csv. Later runs renew that file."
)
_SAMPLER = "bayes, nsga2, tpe, random or grid. By default bayes, or that of the sweep that is resumed."
_Repeated = list[str] | None


def sweep(
    models: Annotated[list[str], Argument(metavar="MODEL", help="Built-in models or model files.")],
    hw: Annotated[list[str], Option("--hw", metavar="HW", help=_HW)],
    out: Annotated[Path, Option(metavar="DIR", help="The sweep's folder. The same command resumes it.")],
    vary: Annotated[_Repeated, Option(metavar="FIELD=VALUES", help=_VARY)] = None,
    objective: Annotated[list[str] | None, Option(metavar="COLUMN[:max]", help=_OBJECTIVE)] = None,
    limit: Annotated[
        _Repeated, Option(metavar="[MODEL:]COLUMN=MAX", help="The most that a column may be on the front. Repeats.")
    ] = None,
    floor: Annotated[
        _Repeated, Option(metavar="[MODEL:]COLUMN=MIN", help="The least that a column may be. Repeats.")
    ] = None,
    derive: Annotated[_Repeated, Option(metavar="NAME=FORMULA", help="A column of your own. Repeats.")] = None,
    tie: Annotated[_Repeated, Option(metavar="FIELD=FORMULA", help="A field that follows others. Repeats.")] = None,
    where: Annotated[_Repeated, Option(metavar="FORMULA", help="Try only points that meet it. Repeats.")] = None,
    rate: Annotated[_Repeated, Option(metavar="[MODEL=]SAMPLES_S", help=_RATE)] = None,
    layer_bits: a.LayerBits = None,
    trials: Annotated[int, Option(metavar="N", min=1, help="Trials in all, stored ones included.")] = 200,
    sampler: Annotated[str | None, Option(metavar="NAME", help=_SAMPLER)] = None,
    seed: a.Seed = 0,
    changes: a.Set = None,
    dims: a.Dim = None,
    batch: a.Batch = None,
    weight_inputs: a.WeightInputs = None,
    output_at: a.OutputAt = None,
    mode: a.Mode = None,
    fidelity: a.Fidelity = "estimate",
    mapping: a.Mapping = None,
    data: a.Data = None,
    refine: Annotated[str | None, Option(metavar="FIDELITY", help="Then simulate or verify the front.")] = None,
    robustness: Annotated[bool, Option("--robustness", help=_ROBUSTNESS)] = False,
    jobs: Annotated[int, Option(metavar="N", min=1, help="Local worker processes.")] = 1,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Use this Dask scheduler's workers.")] = None,
    time_limit: Annotated[
        float | None, Option(metavar="SECONDS", help="End a trial that takes longer, as an error row.")
    ] = None,
    provenance: a.Provenance = False,
    as_json: a.Json = False,
) -> None:
    """Search a space of designs for the best trade-offs.

    What --batch, --dim, --mapping or --set has fixed cannot also vary. Nor can a field that would undo a --set:
    crossbar_size or array_size against its sides, core_count against mesh_rows and mesh_columns, dac_count against
    dac_count_limit, or a crossbar's sides, converter counts, dac_bits and activation_bits against keep_zero_passes. A
    stated figure such as adc_pj=2 is no conflict: it holds for the base design, and scales with its model.

    The JSON has `out`, `trials`, `objectives`, `directions`, and `results` and `front` as lists of rows. --robustness
    adds `robustness`, a list of rows, and --provenance adds `provenance`.
    """
    from workbench.hardware import load_hardware
    from workbench.search.asking.bases import for_each, named_chips
    from workbench.search.asking.scopes import by_chip
    from workbench.search.designs import check_not_varied, dims_at, loaded_for
    from workbench.search.files.folder import ROBUSTNESS
    from workbench.search.reading.summary import as_text
    from workbench.search.study import Study, check_known_error, check_refinement

    if not vary and len(hw) == 1:
        raise InputError("Give --vary, such as --vary core_count=2,4,8, or several --hw to compare.")
    space, tied = a.pairs("--vary", vary), a.pairs("--tie", tie)

    def load(more: dict[str, int]) -> list[Any]:
        return a.models_from(
            models, [*(dims or []), *(f"{x}={size}" for x, size in more.items())], batch, weight_inputs, output_at
        )

    with only_ours_on_stdout():
        bases = named_chips(hw)
        fixed = by_chip("--set", a.pairs("--set", changes), bases)
        chips = [load_hardware(chip, **own) for chip, own in zip(bases.values(), fixed, strict=True)]
        bases = named_chips(chips)
        spaces, ties = for_each("the space", space, bases), for_each("`tied`", tied, bases)
        varied_dims: dict[str, Any] = {}
        for chip, own, followers in zip(chips, spaces, ties, strict=True):
            check_not_varied(chip, a.pairs("--dim", dims), [*own, *followers])
            varied_dims |= dims_at(chip, own)
        loaded = loaded_for(chips[0], varied_dims, load)
        # The batch has any name in a file, and is not among a model's `dims`.
        sizes = (a.dimensions(dims) or {}).items()
        others = {name for model in loaded for name in model.dims}
        binds_batch = batch or any(name not in others and size == loaded[0].batch for name, size in sizes)
        for chip, stated, own, followers in zip(chips, fixed, spaces, ties, strict=True):
            check_not_varied(chip, [*stated, *["batch"] * bool(binds_batch)], [*own, *followers])
        study = Study(
            loaded,
            chips,
            space,
            objectives=[name.strip() for names in objective for name in names.split(",")] if objective else None,
            limits=a.pairs("--limit", limit),
            floors=a.pairs("--floor", floor),
            derived=a.pairs("--derive", derive),
            tied=tied,
            where=where,
            rate_samples_s=_rates(rate),
            layer_bits=a.layer_widths(layer_bits),
            seed=seed,
            sampler=sampler,
            mode=mode,
            fidelity=fidelity,
            mapping=mapping,
            data=data,
            out=out,
        )
        if refine:
            check_refinement(study, refine)
        robustness = robustness or study._has_saved_robustness()
        if robustness:
            check_known_error(study)
        try:
            study.run(trials, jobs=jobs, scheduler=scheduler, time_limit_s=time_limit)
            if refine:
                study.refine(refine, jobs=jobs, scheduler=scheduler, time_limit_s=time_limit)
        except KeyboardInterrupt:
            kept = counted(study.trial_count, "trial")
            note(f"Stopped, with {kept} kept in {out}. The same command goes on from there.")
            raise
        sure = study._save_robustness(jobs) if robustness else None
        record = study.provenance() if provenance else None
    files = [out / name for name in ("front.csv", "results.csv", "results.parquet")]
    if sure is not None:
        files.append(out / ROBUSTNESS)
    if as_json:
        tables = {"results": study.results, "front": study.front} | ({} if sure is None else {"robustness": sure})
        summary = {"out": str(study.out), "trials": study.trial_count, "objectives": study.objectives}
        summary["directions"] = study.directions
        summary |= {"provenance": record.to_dict()} if record else {}
        say_json(summary | {name: table.to_dict("records") for name, table in tables.items()})
    else:
        say(f"{as_text(study, sure)}\n\nThe tables are {', '.join(map(str, files[:-1]))} and {files[-1]}.")
        if record:
            say(f"\n{record}")


def _rates(given: list[str] | None) -> dict[Any, Any] | None:
    """By model, with None for all."""
    rates: dict[Any, str] = {}
    for text in given or []:
        *model, rate = (part.strip() for part in re.split("[=:](?=[^=:]*$)", text))
        if rates.setdefault(model[0] if model else None, rate) != rate:
            raise InputError(f"--rate is given twice{''.join(f' for {name}' for name in model)}.")
    return rates or None
