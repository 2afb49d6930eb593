"""What a sweep was asked and what it has found: the side of a `Study` that only reads."""

from __future__ import annotations

import os
from collections.abc import Mapping
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.search.files.export import is_for_reading, table_file
from workbench.search.files.ledger import Trials
from workbench.search.front import non_dominated
from workbench.search.job import Outcome
from workbench.search.reading import tables
from workbench.search.reading.fields import acting
from workbench.search.reading.robustness import Pricing
from workbench.search.setup import Setup
from workbench.search.space import Choices, Point, Range, Space
from workbench.storage.files import save_as, user_path

if TYPE_CHECKING:
    import pandas as pd


class Findings:
    def __init__(self, setup: Setup, trials: Trials) -> None:
        self._setup, self._trials = setup, trials
        self._pricing = Pricing(setup.goals)
        self.models = tuple(model["name"] for model in setup.models)
        self.mode: str = setup.mode
        self.fidelity: str = setup.fidelity
        self.mapping: str | None = setup.mapping
        self.sampler: str = setup.sampler
        self.seed: int = setup.seed
        self.objectives = tuple(setup.objectives)
        self.derived = dict(setup.derived)
        self.limits, self.floors = deepcopy(setup.limits), deepcopy(setup.floors)
        self.rate_samples_s, self.layer_bits = deepcopy(setup.rate_samples_s), deepcopy(setup.layer_bits)
        self.varied = setup.varied
        self.space = _by_base({base.name: _values(base.axes) for base in setup.bases})
        self.tied = _by_base({base.name: dict(base.tied) for base in setup.bases})
        self.where = tuple(dict.fromkeys(text for base in setup.bases for text in base.where))
        self.size: int | None = setup.size

    @property
    def directions(self) -> dict[str, str]:
        """`minimize` or `maximize`, for each objective."""
        return dict(self._setup.objectives)

    @property
    def trial_count(self) -> int:
        """The trials that are finished."""
        return len(self._trials.outcomes)

    @property
    def _total(self) -> int:
        """The trials that it has once its last run is finished. Folders of earlier releases did not record that."""
        return max(self._trials.total, self.trial_count)

    @property
    def results(self) -> pd.DataFrame:
        """A row for each trial and model.

        It has every result column, and what is varied, tied or derived. The other hardware fields that are set come
        last.

        Columns:
            trial: its number, from 0.
            hardware: the name of its base chip.
            within_limits: whether every model of the trial is `ok`, and keeps the limits and floors. It is there only
                in a sweep that has some.
            rate_samples_s: the model's rate, in a sweep that has one.
            accuracy, top1_agreement: as in an `AccuracyReport`, in a sweep that names them.
            simulate_*, verify_*: the result columns at that fidelity, such as `simulate_latency_ms`, for the trials
                that were refined.
            on_front: whether the trial is on the front. Only exported files have it.
        """
        outcomes = self._outcomes()
        return self._table(outcomes, sorted(outcomes))

    @property
    def front(self) -> pd.DataFrame:
        """The rows of `results` for the trials within the limits that no other beats, best first objective first."""
        outcomes = self._outcomes()
        return self._table(outcomes, self._front_trials(outcomes))

    @property
    def refined(self) -> pd.DataFrame:
        """The rows that `refine` made, in the front's order. They have the columns of `results`, at the new fidelity.

        Columns:
            estimate_*: the sweep's own figures, such as `estimate_latency_ms`. The prefix is the sweep's fidelity.
        """
        refined, outcomes, goals = self._trials.refined.copy(), self._outcomes(), self._setup.goals
        order = sorted(refined, key=lambda key: (key[0], tables.costs(goals, outcomes.get(key[1])), key[1]))
        beside = {(self.fidelity, number): outcome for number, outcome in outcomes.items()}
        return tables.table(self._setup, [(*key, refined[key]) for key in order], beside)

    def point(self, trial: Any) -> Point:
        """The varied values of a trial, given as its number or as a row of `results` or `front`."""
        return dict(tables.point_of(trial, self._trials.points))

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write `results` to a `.csv` or `.parquet` file, with a column `on_front` added.

        A `.tex` or `.md` file gets the front's main columns instead. In CSV, text that a spreadsheet would run as a
        formula starts with an apostrophe.
        """
        file = user_path(path)
        save_as(path, table_file(acting(self.front) if is_for_reading(file) else self._exported(), file))

    def _outcomes(self) -> dict[int, Outcome]:
        """A copy, since another thread may be adding to them."""
        return self._trials.outcomes.copy()

    def _front_trials(self, outcomes: Mapping[int, Outcome]) -> list[int]:
        """The trials within the limits that no other beats, best first objective first."""
        goals = self._setup.goals
        eligible = sorted(number for number, outcome in outcomes.items() if goals.violation(outcome.rows) == 0)
        costs = np.array([tables.costs(goals, outcomes[number]) for number in eligible])
        return [eligible[index] for index in non_dominated(costs)] if eligible else []

    def _exported(self) -> pd.DataFrame:
        """A file has no `front` to ask. `results` leaves the column out, so that later trials never change a row."""
        outcomes = self._outcomes()
        frame = self._table(outcomes, sorted(outcomes))
        on_front = frame["trial"].isin(self._front_trials(outcomes))
        frame.insert(len(tables.leading_columns(self._setup)), "on_front", on_front)
        return frame

    def _table(self, outcomes: Mapping[int, Outcome], numbers: list[int]) -> pd.DataFrame:
        listed = [(self.fidelity, number, outcomes[number]) for number in numbers]
        return tables.table(self._setup, listed, self._trials.refined.copy())


def _values(space: Space) -> dict[str, Any]:
    return {
        name: axis.values if isinstance(axis, Choices) else Range(axis.low, axis.high, log=axis.log)
        for name, axis in space.axes.items()
        if name != "hardware"
    }


def _by_base(entries: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """As `sweep` takes it: the one base's own, or else flat, with each name after its base's."""
    if len(entries) == 1:
        return next(iter(entries.values()))
    return {f"{base}:{name}": value for base, own in entries.items() for name, value in own.items()}
