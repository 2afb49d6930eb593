"""From a user's arguments, or from a stored folder, to a sweep's setup and the job that its workers run."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from workbench import __version__, evaluation
from workbench.core import layer_bits
from workbench.core.display import not_warning_of
from workbench.core.errors import InputError, UnsupportedError, WorkbenchWarning
from workbench.core.options import MAPPINGS, Options, check_choice, check_positive
from workbench.core.result import GENERATION_COLUMNS
from workbench.search import designs
from workbench.search.asking.bases import checked_bases, for_each, named_chips
from workbench.search.asking.derived import checked_derived
from workbench.search.asking.rules import Rules
from workbench.search.asking.scopes import Chips, by_model, numbered
from workbench.search.files.folder import Folder, forward_and_training
from workbench.search.goals import ACCURACY_COLUMNS, Goals, Objectives, default_objectives
from workbench.search.job import Job, Load
from workbench.search.samplers import SAMPLERS
from workbench.search.setup import Base, ModelEntry, Setup, data_digest, where_digest
from workbench.search.sizes import dimensions_of, fixed_sizes
from workbench.search.space import Point
from workbench.storage.arrays import load_arrays
from workbench.storage.keys import as_number

if TYPE_CHECKING:
    from workbench.hardware import Hardware
    from workbench.model import Model


class Question(NamedTuple):
    """The arguments of `Study` that say what is asked, as they were given."""

    models: Any
    hardware: Any
    space: Any
    objectives: Objectives | None
    limits: Any
    floors: Any
    derived: Any
    tied: Any
    rate_samples_s: Any
    layer_bits: Any
    mode: str | None
    fidelity: str
    mapping: str | None
    seed: int
    data: Any


def prepare(
    asked: Question, sampler: str, where: Sequence[Any], function: Callable[[Point], bool] | None
) -> tuple[Setup, Job]:
    """`where` is formulas, and `function` a condition in Python."""
    chips = named_chips(asked.hardware)
    spaces, ties = for_each("the space", asked.space, chips), for_each("`tied`", _or_empty(asked.tied), chips)
    models, dimensions = _models(asked.models, chips, spaces, ties)
    sizes = fixed_sizes(models, [name for each in (*spaces, *ties) for name in each]) if where or any(ties) else {}
    bases = checked_bases(chips, spaces, ties, where, dimensions, sizes)
    check_choice("sampler", sampler, SAMPLERS)
    if sampler == "grid" and any(base.axes.size is None for base in bases):
        raise InputError("The grid sampler needs a step for every range of real numbers.")
    mode = _default_mode(chips, models) if asked.mode is None else asked.mode
    options = Options(mode, asked.fidelity, asked.mapping, asked.seed, data=asked.data)
    entries = _describe(models)
    names, moved = [entry["name"] for entry in entries], [name for x in bases for name in (*x.space, *x.tied)]
    derived = checked_derived(_or_empty(asked.derived), chips, moved, models, has_rate=asked.rate_samples_s is not None)
    usual = min((default_objectives(chip, mode) for chip in chips.values()), key=len)
    objectives = usual if asked.objectives is None else asked.objectives
    goals = Goals.checked(objectives, asked.limits, asked.floors, names, derived)
    _check_measured(goals, chips, options)
    setup = Setup(
        workbench_version=__version__,
        cost_model_version=evaluation.COST_MODEL_VERSION,
        models=entries,
        bases=bases,
        derived={name: formula.text for name, formula in derived.items()},
        objectives=dict(goals.objectives),
        limits=dict(goals.limits),
        floors=dict(goals.floors),
        rate_samples_s=_rates(asked.rate_samples_s, names),
        layer_bits=layer_bits.checked(_or_empty(asked.layer_bits)),
        mode=options.mode,
        fidelity=options.fidelity,
        mapping=options.mapping,
        sampler=sampler,
        seed=int(options.seed),
        where=where_digest(function, bases) if function else None,
        data=None,
    )
    job = _job(setup, models, chips.values(), None if asked.data is None else load_arrays(asked.data))
    for base in bases:
        _check_base(job, base)
    return replace(setup, data=data_digest(job.options.data) if isinstance(job.options.data, Mapping) else None), job


def reopen(folder: Folder, setup: Setup, mixes_rows: bool = True) -> Job:
    """The job of a stored sweep. If it `mixes_rows` with the stored ones, this release must give the same numbers."""
    from workbench.model import load_model

    chips = [folder.hardware(setup, index) for index in range(len(setup.bases))]
    models = [load_model(**folder.model_arguments(setup, index)) for index in range(len(setup.models))]
    # A zoo model is built anew, and may have changed. The folder has checked its own copy of any other.
    described: list[ModelEntry] = [
        old | {"digest": new.digest} if old["source"] else old for old, new in zip(setup.models, models, strict=True)
    ]
    if mixes_rows:
        folder.adopt(replace(setup, cost_model_version=evaluation.COST_MODEL_VERSION, models=described), chips)
    return _job(setup, models, chips, folder.data(setup))


def check_runnable(chip: Hardware, options: Options) -> None:
    try:
        evaluation.check_supported(chip, options)
    except UnsupportedError as error:
        raise InputError(str(error)) from None


def _models(
    given: Any, chips: Chips, spaces: Sequence[Mapping[str, Any]], ties: Sequence[Mapping[str, Any]]
) -> tuple[list[Model], list[str]]:
    """The models, and their dimensions if any may vary."""
    sized: dict[str, Any] = {}
    tied: dict[str, Any] = {}
    for base, space, followers in zip(chips.values(), spaces, ties, strict=True):
        sized |= designs.dims_at(base, space)
        tied |= designs.dims_at(base, followers)
    sources, chip = given if isinstance(given, list | tuple) else [given], next(iter(chips.values()))
    models = [designs.loaded_for(chip, sized, partial(_load, source)) for source in sources]
    if not models:
        raise InputError("A sweep needs at least one model.")
    return models, list({name: None for model in models for name in dimensions_of(model)} if sized or tied else {})


def _or_empty(given: Any) -> Any:
    return {} if given is None else given


def _load(source: Any, dims: Mapping[str, int]) -> Model:
    from workbench.model.loading import load_one_of_many

    return load_one_of_many(source, dims=dims) if dims else evaluation.as_model(source)


def _default_mode(chips: Chips, models: Sequence[Model]) -> str:
    modes = {evaluation.default_mode(chip, *models): name for name, chip in chips.items()}
    if len(modes) > 1:
        raise InputError(f"Give a mode: it is {' and '.join(f'{mode} on {name}' for mode, name in modes.items())}.")
    return next(iter(modes))


def _rates(given: Any, models: Sequence[str]) -> float | dict[str, float] | None:
    entries = list(given.items()) if isinstance(given, Mapping) else [(None, given)] * (given is not None)
    for _, rate in entries:
        is_number = isinstance(rate, str) and as_number(rate) == as_number(rate)
        check_positive("The rate, rate_samples_s,", float(rate) if is_number else rate, "samples a second")
    rates = by_model("rate", [(model, float(rate)) for model, rate in entries], models) or None
    if isinstance(rates, dict) and (others := [name for name in models if name not in rates]):
        message = f"No rate is given for {', '.join(others)}, so its power is that of a chip which never rests."
        warnings.warn(message, WorkbenchWarning, stacklevel=2)
    return rates


def _check_measured(goals: Goals, chips: Chips, options: Options) -> None:
    if options.mode != "generation" and (asked := [name for name in goals.measured if name in GENERATION_COLUMNS]):
        raise InputError(f"{asked[0]} is measured only in generation mode, for which every model must be a decoder.")
    for name, chip in chips.items():
        if "area_mm2" in goals.measured and not chip.has_area:
            raise InputError(f"{name} gives no areas, so area_mm2 cannot be an objective or a limit.")
        for column in (x for x in ("snr_db", *ACCURACY_COLUMNS) if x in goals.measured):
            if "snr" not in evaluation.backend(chip).OPTIONS:
                raise InputError(f"{name} has no model of quantisation and noise, so a sweep on it has no {column}.")
    if "max_error" in goals.measured and options.fidelity != "verify":
        raise InputError("max_error is measured only at the fidelity `verify`.")
    if "accuracy" in goals.measured and options.data is None:
        raise InputError("accuracy needs `data` with labels. Without labels there are top1_agreement and snr_db.")


def _check_base(job: Job, base: Base) -> None:
    """What every trial on this chip would fail on is bad input, and not a table of errors."""
    chip, moved = job.chips[base.name], [*base.space, *base.tied]
    widths = list(layer_bits.flattened(job.options.layer_bits or {}))
    designs.check_not_varied(chip, ["mapping"] * (job.options.mapping is not None) + widths, moved)
    if base.widths:
        layers = [name for model in job.models for name in evaluation.layer_names(model)]
        for message in designs.overridden_widths(widths, base.widths, layers):
            warnings.warn(message, WorkbenchWarning, stacklevel=4)
    some = {"mapping": MAPPINGS[0]} if "mapping" in moved else {}
    for load in job.loads:
        check_runnable(chip, job.options_for(load, some | dict.fromkeys(base.widths, 1)))
        if job.options.data is not None:
            with not_warning_of(chip.caveats()):
                job.evaluate(load.model, chip, replace(job.options, fidelity="estimate", layer_bits=None))


def _job(setup: Setup, models: Sequence[Model], chips: Collection[Hardware], data: Any) -> Job:
    """`data` is arrays, not a path: workers may have no shared disk."""
    goals = setup.goals
    options = Options(setup.mode, setup.fidelity, setup.mapping, setup.seed, data=data)
    options = replace(
        options,
        snr="snr_db" in goals.measured or data is not None,
        accuracy=any(name in goals.measured for name in ACCURACY_COLUMNS),
        layer_bits=setup.layer_bits or None,
    )
    loads = tuple(
        Load(model, setup.rate_of(name).get("rate_samples_s"), globs)
        for model, name, globs in zip(models, goals.models, _matching_globs(setup, models), strict=True)
    )
    sizes = partial(fixed_sizes, models, (*setup.varied, *setup.tied))
    bases = {x.name: Rules(chip, x.space, x.tied, x.where, sizes) for x, chip in zip(setup.bases, chips, strict=True)}
    return Job(loads, bases, options, goals, evaluation.evaluate_with, evaluation.COST_MODEL_VERSION)


def _matching_globs(setup: Setup, models: Sequence[Model]) -> list[set[str]]:
    """For each model. Every glob must match a layer of one."""
    from workbench.model.widths import check_globs

    moved = layer_bits.checked(dict.fromkeys(filter(designs.is_width, (*setup.varied, *setup.tied)), 1))
    globs = {glob.lstrip("/") for glob in (*setup.layer_bits, *moved)}
    layers = [evaluation.layer_names(model) if globs else [] for model in models]
    check_globs(sorted(globs), [name for names in layers for name in names], " or ".join(setup.goals.models))
    return [{glob for glob in globs if any(layer_bits.matches(glob, name) for name in names)} for names in layers]


def _describe(models: Sequence[Model]) -> list[ModelEntry]:
    entries: list[ModelEntry] = []
    for index, (model, name) in enumerate(zip(models, numbered(model.name for model in models), strict=True)):
        if any((other.name, other.digest) == (model.name, model.digest) for other in models[:index]):
            raise InputError(f"The model {model.name} is given twice.")
        forward, training = forward_and_training(model)
        entries.append(
            ModelEntry(name=name, digest=model.digest, source=forward.source, training=training, file_digest=None)
        )
    return entries
