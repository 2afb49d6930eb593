"""A sweep as its user holds it: run, stop, resume, read, refine and export."""

from __future__ import annotations

import contextlib
import inspect
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench import evaluation
from workbench.core import units
from workbench.core.errors import InputError, WorkbenchWarning
from workbench.core.options import FIDELITIES, Options, check_choice, check_count, check_switch
from workbench.search import driver
from workbench.search.asking.rules import Rules
from workbench.search.designs import chip_at
from workbench.search.files.export import table_file
from workbench.search.files.folder import ROBUSTNESS, SETUP, TABLES, Folder
from workbench.search.files.ledger import Ledger, Trials
from workbench.search.goals import Objectives, Row
from workbench.search.job import Job, Outcome
from workbench.search.prepare import Question, check_runnable, prepare, reopen
from workbench.search.reading import summary, tables
from workbench.search.reading.findings import Findings
from workbench.search.reading.robustness import DRAWS, MAX_DRAWS
from workbench.search.samplers import DEFAULT_SAMPLER
from workbench.search.setup import Setup, checked_where
from workbench.search.sizes import fixed_sizes
from workbench.search.space import Point
from workbench.search.workers import Staffing, Workers, open_workers
from workbench.storage.files import save_as, user_path

if TYPE_CHECKING:
    import pandas as pd

    from workbench.hardware import Hardware
    from workbench.model import Model
    from workbench.provenance.record import Provenance

# Limit: Rows of a sweep, which are its trials times its models.
# Refused: Ask for fewer trials, or split the space over several sweeps.
MAX_ROWS = 200_000


class Study(Findings):
    """A sweep. Making one checks its arguments and reads what `out` already holds; `run` evaluates.

    The arguments are those of `sweep`. Tables may be read, and `stop` called, from another thread while it runs.

    Attributes:
        models, varied: the names of the models, and those of the space.
        size: the points of the space, or None if it has a range of real numbers.
        space, objectives, limits, floors, derived, tied, where, rate_samples_s, layer_bits, seed, sampler, mode,
            fidelity, mapping, out: its settings, for reading.
    """

    def __init__(
        self,
        models: Any,
        hardware: Any,
        space: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        *,
        objectives: Objectives | None = None,
        limits: Mapping[str, Any] | None = None,
        floors: Mapping[str, Any] | None = None,
        derived: Mapping[str, str] | None = None,
        tied: Mapping[str, Any] | Sequence[Mapping[str, str]] | None = None,
        where: str | Sequence[str] | Callable[[Point], Any] | None = None,
        rate_samples_s: float | Mapping[str, float] | None = None,
        layer_bits: Mapping[str, Any] | None = None,
        seed: int = 0,
        sampler: str | None = None,
        mode: str | None = None,
        fidelity: str = "estimate",
        mapping: str | None = None,
        data: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        out: str | os.PathLike[str] | None = None,
    ) -> None:
        given = locals()
        folder = None if out is None else Folder(user_path(out, "out"))
        if sampler is None:
            sampler = folder.setup().sampler if folder and (folder.path / SETUP).exists() else DEFAULT_SAMPLER
        function = checked_where(where) if callable(where) else None
        formulas = [] if where is None or function else where if isinstance(where, list | tuple) else [where]
        setup, job = prepare(Question(*(given[name] for name in Question._fields)), sampler, formulas, function)
        self._open(folder.adopt(setup, job.chips.values()) if folder else setup, folder, job, function)

    def _open(self, setup: Setup, folder: Folder | None, job: Job | None, where: Callable[[Point], Any] | None) -> None:
        super().__init__(setup, folder.trials(setup) if folder else Trials())
        self._folder = folder
        self._job = job
        self._where = where
        self._stop = threading.Event()
        self._busy = threading.Lock()
        self.out: Path | None = folder.path if folder else None

    def __repr__(self) -> str:
        trials = units.counted(self.trial_count, "trial")
        return f"<Study of {summary.subject(self)}: {trials}>"

    def __str__(self) -> str:
        return summary.as_text(self)

    def _repr_html_(self) -> str:
        return summary.as_html(self)

    @property
    def hardware(self) -> Hardware:
        """The base design, or the first of several."""
        return next(iter(self.bases.values()))

    @property
    def bases(self) -> dict[str, Hardware]:
        """The base designs, by their names in the column `hardware`."""
        if self._job:
            return self._job.chips
        assert self._folder
        return {base.name: self._folder.hardware(self._setup, index) for index, base in enumerate(self._setup.bases)}

    def design(self, trial: Any) -> Hardware:
        """The hardware of a trial, given as for `point`."""
        name, values = self._values(trial)
        return chip_at(self.bases[name], values).replace(**({"name": name} if "hardware" in values else {}))

    def _values(self, trial: Any) -> tuple[str, Point]:
        """The name of a trial's base, and its varied and tied values."""
        base = self._setup.base_of(point := self.point(trial))
        rules = Rules(self.bases[base.name], base.space, base.tied, (), lambda: self._fixed_sizes)
        return base.name, rules.completed(point)

    @cached_property
    def _fixed_sizes(self) -> dict[str, int | None]:
        return fixed_sizes(self._loaded_models(), (*self._setup.varied, *self._setup.tied))

    def _loaded_models(self) -> list[Model]:
        from workbench.model import load_model

        return self._job.models if self._job else [load_model(**self._model_arguments(name)) for name in self.models]

    def robustness(self, draws: int = DRAWS, *, seed: int = 0, jobs: int = 1, progress: bool = True) -> pd.DataFrame:
        """A row for each trial: how it fares when all are priced again under draws of the components' known error.

        A draw multiplies each component's energy, and apart from that its area, by its known factor of error to the
        power of a normal random number. Power, efficiency and derived columns follow.

        Args:
            draws: how many to make.
            seed: of the draws.
            jobs: processes for the trials of an earlier release, which have no figures by component. They are evaluated
                again for those, in memory, and their rows stay as they are.
            progress: show a bar meanwhile.

        Columns:
            trial: as in `results`.
            front_share: the share of the draws in which it is on the front.
            within_limits_share: the share in which it keeps every limit and floor.
            on_front: whether it is on the front with no error.
            twin: for a design of the front, the nearest trial that cannot be told from it.
        """
        check_count("draws", draws, 1)
        check_count("seed", seed, 0)
        check_switch("progress", progress)
        if draws > MAX_DRAWS:
            raise InputError(f"draws is at most {MAX_DRAWS:,}, not {draws:,}.")
        outcomes = self._outcomes()
        if not all(outcome.spreads for outcome in self._pricing.priced(outcomes).values()):
            check_known_error(self)
        if bare := self._pricing.bare(outcomes):
            assert self._folder
            job = self._job or reopen(self._folder, self._setup, mixes_rows=False)
            job = replace(job, options=replace(job.options, fidelity="estimate", snr=False, accuracy=False, data=None))
            with open_workers(job, Staffing(jobs, None, None, None), False) as workers:
                again = driver.evaluate_all(bare, workers, threading.Event())
                lost = self._pricing.add(outcomes, _bar("Breakdowns", 0, len(bare), progress, again))
            if lost or self._setup.cost_model_version != evaluation.COST_MODEL_VERSION:
                warnings.warn(summary.older_prices(lost), WorkbenchWarning, stacklevel=2)
        return self._pricing.table(outcomes, self._front_trials(outcomes), draws, seed).copy()

    def _save_robustness(self, jobs: int, progress: bool = True) -> pd.DataFrame:
        assert self.out
        table = self.robustness(jobs=jobs, progress=progress)
        save_as(self.out / ROBUSTNESS, table_file(table, ROBUSTNESS))
        return table

    def _has_saved_robustness(self) -> bool:
        return bool(self.out and (self.out / ROBUSTNESS).is_file()) and all(x._spreads() for x in self.bases.values())

    def _robustness_at_hand(self) -> pd.DataFrame | None:
        """The last that was asked for, if no trial has come since. Or else the usual one, if it takes only a moment."""
        outcomes = self._outcomes()
        last = self._pricing.last(outcomes)
        return self.robustness() if last is None and self._pricing.is_quick(outcomes) else last

    def provenance(self) -> Provenance:
        """The `Provenance`: the versions, models, hardware and options, and a command that makes the sweep again."""
        from workbench.search.provenance import of_sweep

        return of_sweep(self, self._loaded_models(), self.bases, self._folder, is_reopened=self._job is None)

    def _model_arguments(self, name: str) -> dict[str, Any]:
        """The keywords with which `load_model` gives one of the sweep's models."""
        check_choice("model of this sweep", name, self.models)
        index = self.models.index(name)
        if self._job:
            return dict(self._job.models[index].source or {"source": self._job.models[index]})
        assert self._folder
        return self._folder.model_arguments(self._setup, index)

    def stop(self) -> None:
        """Make a `run` or `refine` in another thread return soon. Calling that again goes on from there."""
        self._stop.set()

    def run(
        self,
        trials: int = 200,
        *,
        jobs: int = 1,
        client: Any = None,
        scheduler: str | None = None,
        time_limit_s: float | None = None,
        progress: bool = True,
        on_row: Callable[[Row], Any] | None = None,
    ) -> Study:
        """Evaluate until the sweep has `trials` trials in all, or its space has no more points.

        Args:
            jobs, client, scheduler, time_limit_s, progress: as for `sweep`.
            on_row: called with each new row, a dict, once it is stored.
        """
        self._run(trials, Staffing(jobs, client, scheduler, time_limit_s), progress, on_row)
        return self

    def _run(self, trials: int, staffing: Staffing, progress: bool, on_row: Callable[[Row], Any] | None) -> None:
        """Both `run` and `sweep` call this, so that a warning names their caller's line."""
        check_count("trials", trials, 1)
        _check_reporting(progress, on_row)
        total = min(trials, self.size or trials)
        if total * len(self.models) > MAX_ROWS:
            raise InputError(
                f"A sweep has at most {MAX_ROWS:,} rows, one for each trial and model. "
                f"Ask for at most {MAX_ROWS // len(self.models):,} trials, or split the space over several sweeps."
            )
        setup = self._setup
        if setup.where and self._where is None:
            raise InputError("A folder cannot store `where`. To go on, call `sweep` again with the same function.")
        with self._session(self.fidelity, staffing) as (ledger, workers):
            done = sum(number < total for number in ledger.trials.outcomes)
            if renews := done < total and self._has_saved_robustness():
                assert self.out
                (self.out / ROBUSTNESS).unlink()  # If this run is cut short, no table describes the earlier front.
            if done < total:
                ledger.trials.total = total
                assert self._job
                sampler = driver.sampler_for(setup, self._job, self._where, trials, ledger.trials.points)
                with _bar("Sweep", done, total, progress) as bar:
                    for number in driver.search(sampler, setup.goals, ledger, workers, total, self._stop):
                        self._announce(self.fidelity, number, ledger.trials.outcomes[number], bar, on_row)
                    if not self._stop.is_set():
                        bar.total = bar.n  # `where` may have left fewer points
        if renews:
            self._save_robustness(staffing.jobs, progress)
        troubles = [] if self._stop.is_set() else summary.troubles(self)
        doubts = *summary.outside_tables(self, self.bases), *summary.unlike_interfaces(self, self.bases)
        for message in *troubles, *doubts:
            warnings.warn(message, WorkbenchWarning, stacklevel=3)

    def refine(
        self,
        fidelity: str = "simulate",
        *,
        jobs: int = 1,
        client: Any = None,
        scheduler: str | None = None,
        time_limit_s: float | None = None,
        progress: bool = True,
        on_row: Callable[[Row], Any] | None = None,
    ) -> pd.DataFrame:
        """Evaluate the front again, and return its rows of `refined`. Chips that have no simulator are passed over.

        Args:
            fidelity: `simulate` or `verify`. It must be higher than the sweep's own.
            jobs, client, scheduler, time_limit_s, progress, on_row: as for `run`.
        """
        able = check_refinement(self, fidelity)
        _check_reporting(progress, on_row)
        with self._session(fidelity, Staffing(jobs, client, scheduler, time_limit_s)) as (ledger, workers):
            front = self._front_trials(ledger.trials.outcomes)
            unable = sorted({self._setup.base_of(ledger.trials.points[number]).name for number in front} - {*able})
            front = [number for number in front if self._setup.base_of(ledger.trials.points[number]).name in able]
            if unable and not front:
                message = f"Nothing is refined: the front is all {' and '.join(unable)}, with no fidelity {fidelity}."
                warnings.warn(message, WorkbenchWarning, stacklevel=2)
            points = {number: self.point(number) for number in front if (fidelity, number) not in ledger.trials.refined}
            with _bar(fidelity.capitalize(), len(front) - len(points), len(front), progress and bool(points)) as bar:
                for number, outcome in driver.evaluate_all(points, workers, self._stop):
                    ledger.refine(fidelity, number, outcome)
                    self._announce(fidelity, number, outcome, bar, on_row)
        refined = self.refined
        return refined[(refined["fidelity"] == fidelity) & refined["trial"].isin(front)].reset_index(drop=True)

    @contextlib.contextmanager
    def _session(self, fidelity: str, staffing: Staffing) -> Iterator[tuple[Ledger, Workers]]:
        if not self._busy.acquire(blocking=False):
            raise InputError("This sweep is already running. Stop it first.")
        with contextlib.ExitStack() as stack:
            stack.callback(self._busy.release)
            self._stop.clear()
            if self._job is None:
                assert self._folder
                self._job = reopen(self._folder, self._setup)
            job = replace(self._job, options=replace(self._job.options, fidelity=fidelity))
            # The trial that was cut short may be what ended the last run, and must not end this one too.
            isolate = self._trials.was_cut_short()
            workers = stack.enter_context(open_workers(job, staffing, isolate))
            ledger = Ledger(self._trials)
            if self._folder:
                ledger = stack.enter_context(self._folder.writing(self._setup, job))
                self._trials = ledger.trials
                stack.callback(self._write_tables, self._folder)
            yield ledger, workers

    def _write_tables(self, folder: Folder) -> None:
        results = self._exported()
        frames = {name: self.front if name.startswith("front") else results for name in TABLES}
        folder.write_tables({name: table_file(frame, name) for name, frame in frames.items()})

    def _announce(
        self, fidelity: str, number: int, outcome: Outcome, bar: Any, on_row: Callable[[Row], Any] | None
    ) -> None:
        bar.update()
        if on_row:
            for row in tables.rows_of(self._setup, number, outcome, fidelity):
                on_row(row)


def sweep(
    models: Any,
    hardware: Any,
    space: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    *,
    objectives: Objectives | None = None,
    limits: Mapping[str, Any] | None = None,
    floors: Mapping[str, Any] | None = None,
    derived: Mapping[str, str] | None = None,
    tied: Mapping[str, Any] | Sequence[Mapping[str, str]] | None = None,
    where: str | Sequence[str] | Callable[[Point], Any] | None = None,
    rate_samples_s: float | Mapping[str, float] | None = None,
    layer_bits: Mapping[str, Any] | None = None,
    trials: int = 200,
    seed: int = 0,
    sampler: str | None = None,
    mode: str | None = None,
    fidelity: str = "estimate",
    mapping: str | None = None,
    data: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    jobs: int = 1,
    client: Any = None,
    scheduler: str | None = None,
    time_limit_s: float | None = None,
    progress: bool = True,
) -> Study:
    """Search a space of designs for the best trade-offs, and return the `Study`. With `out`, the same call resumes.

    Args:
        models: a model, anything that `load_model` takes, or a list of them.
        hardware: the base chip, anything that `load_hardware` takes, or a list of them, of any kinds.
        space: for each hardware field, dimension, `GLOB:weight_bits`, `batch` or `mapping` that varies, its choices or
            a `Range`. Among several bases, what stands under a base's name or kind is its alone.
        objectives: result or derived columns, or a dict that gives each a direction, `min` or `max`. By default
            latency, energy and, where the hardware has one, area. In generation, the first two are those of tokens.
        limits: for each column, the most that it may be on the front: a number for every model, or a dict by model.
        floors: the least, likewise.
        derived: columns of your own, each a formula of result columns and fields.
        tied: fields that follow others, each with its formula.
        where: a formula, or a list of them, that a point must meet to be tried. It may also be a function of the point,
            a dict of the varied values. A folder cannot store that, so on resuming it is compared by its answers on a
            sample of points.
        rate_samples_s: the rate at which power and energy are taken: a number for every model, or a dict by model.
        layer_bits: fixed widths for single layers, as for `evaluate`. A model that has no such layer passes one over.
        trials: how many points to try in all, stored ones included. A space with no more is evaluated whole.
        seed: of the search, and of random inputs and noise.
        sampler: `bayes`, `nsga2`, `tpe`, `random` or `grid`. By default `bayes`, or that of the sweep that is resumed.
            `grid` changes the last name fastest, and needs a step in a range of real numbers.
        mode, fidelity, mapping: as for `evaluate`.
        data: inputs, and labels if any, as for `evaluate`. Giving them, or naming `snr_db`, fills that column.
        out: a folder that keeps every finished trial. Without one, nothing is written.
        jobs: local worker processes. A lone worker is the calling process, unless there is a time limit or the last run
            ended in the middle of a trial.
        client: a Dask client, whose workers are used in place of local ones, with a trial on each of their threads.
        scheduler: the address of a Dask scheduler, likewise.
        time_limit_s: a trial that takes longer is ended, and becomes an `error` row. Resuming does not repeat it.
        progress: show a progress bar.
    """
    given = locals()
    study = Study(**{name: given[name] for name in inspect.signature(Study).parameters})
    study._run(trials, Staffing(jobs, client, scheduler, time_limit_s), progress, None)
    return study


def load_sweep(folder: str | os.PathLike[str]) -> Study:
    """Open a stored sweep, finished or not. Reading changes nothing in the folder."""
    stored = Folder(user_path(folder, "folder"))
    study = Study.__new__(Study)
    study._open(stored.setup(), stored, None, None)
    return study


def check_refinement(study: Study, fidelity: str) -> list[str]:
    """The bases that have this fidelity, of which there must be one."""
    check_choice("fidelity", fidelity, FIDELITIES)
    if FIDELITIES.index(fidelity) <= FIDELITIES.index(study.fidelity):
        raise InputError(f"Refining needs a higher fidelity than the sweep's own, {study.fidelity}, not {fidelity}.")
    able = {name: chip for name, chip in study.bases.items() if fidelity in evaluation.backend(chip).FIDELITIES}
    check_runnable(next(iter(able.values()), study.hardware), Options(study.mode, fidelity))
    return list(able)


def check_known_error(study: Study) -> None:
    for name, chip in study.bases.items():
        if not chip._spreads():
            raise InputError(f"{name} has no known error for each component, so a sweep on it has no robustness.")


def _check_reporting(progress: bool, on_row: object) -> None:
    check_switch("progress", progress)
    if on_row is not None and not callable(on_row):
        raise InputError(f"on_row must be a function of a row, not {type(on_row).__name__}.")


def _bar(title: str, done: int, total: int, shown: bool, over: Iterable[Any] | None = None) -> Any:
    from workbench.core.progress import progress_bar

    return progress_bar(
        iterable=over, desc=title, initial=done, total=total, unit="trial", disable=not shown, mininterval=0.25
    )
