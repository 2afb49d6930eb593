"""A sweep's trials as rows and DataFrames."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from workbench.core.errors import InputError
from workbench.core.result import COLUMNS
from workbench.core.units import is_missing
from workbench.search.goals import ACCURACY_COLUMNS, OBJECTIVES, Goals, Row, signs
from workbench.search.job import Outcome
from workbench.search.setup import Setup
from workbench.search.space import Point
from workbench.storage.keys import as_number, shown

if TYPE_CHECKING:
    import pandas as pd

_MEASURED = COLUMNS[COLUMNS.index("status") :]


def leading_columns(setup: Setup) -> list[str]:
    """What tells designs apart comes first, where a table that is cut short for the screen still shows it."""
    bounded = ["within_limits"] * bool(setup.limits or setup.floors)
    goals, rated = setup.goals, ["rate_samples_s"] * (setup.rate_samples_s is not None)
    asked = [*goals.columns, *goals.derived, *(name for name in goals.measured if name in ACCURACY_COLUMNS)]
    return ["trial", *setup.varied, "model", *dict.fromkeys(asked), "status", *bounded, *setup.tied, *rated]


def own_columns(setup: Setup) -> list[str]:
    """The numbers of a trial that are no result columns."""
    return [name for name in leading_columns(setup) if name in setup.derived or name in ACCURACY_COLUMNS]


def rows_of(setup: Setup, number: int, outcome: Outcome, fidelity: str) -> list[Row]:
    """One row for each model: the leading columns, the other result columns, then the other hardware fields."""
    base = setup.base_of(outcome.point)
    design = base.fields | outcome.fields | outcome.point
    start = dict.fromkeys([*leading_columns(setup), *COLUMNS]) | design
    run = {"trial": number, "hardware": base.name, "mode": setup.mode, "fidelity": fidelity}
    if "within_limits" in start:
        run["within_limits"] = setup.goals.violation(outcome.rows) == 0
    own = [{"model": name} | setup.rate_of(name) for name in setup.goals.models]
    return [start | row | run | model for model, row in zip(own, outcome.rows, strict=True)]


def table(
    setup: Setup, outcomes: Iterable[tuple[str, int, Outcome]], beside: Mapping[tuple[str, int], Outcome]
) -> pd.DataFrame:
    """The rows of (fidelity, trial, outcome), and the same trials' numbers in `beside` as `<fidelity>_<column>`."""
    import pandas as pd

    measured, numbers = [*_MEASURED, *own_columns(setup)], [*OBJECTIVES, *own_columns(setup)]
    others = {other: [f"{other}_{column}" for column in measured] for other in sorted({key[0] for key in beside})}
    records = []
    for fidelity, number, outcome in outcomes:
        for index, row in enumerate(rows_of(setup, number, outcome, fidelity)):
            for other, names in others.items():
                values = beside[other, number].rows[index] if (other, number) in beside else {}
                row.update(zip(names, map(values.get, measured), strict=True))
            records.append(row)
    empty = list(dict.fromkeys([*leading_columns(setup), *COLUMNS, *(name for x in setup.bases for name in x.fields)]))
    frame = pd.DataFrame(records, columns=None if records else empty)
    numeric = [prefix + column for prefix in ["", *(f"{other}_" for other in others)] for column in numbers]
    frame = frame.astype({name: float for name in numeric if name in frame and frame[name].dtype == object})
    frame.attrs["directions"] = dict(setup.objectives)  # so that figures of the table alone find the same front
    frame.attrs["signed"] = list(setup.goals.signed)
    frame.attrs["derived"] = list(setup.derived)
    return frame.copy()  # joins the columns again, or pandas warns whoever adds one


def point_of(trial: Any, points: Mapping[int, Point]) -> Point:
    """The point of a trial's number, or of its row in any of the forms in which pandas gives one."""
    import pandas as pd

    if isinstance(trial, pd.DataFrame) and "trial" in trial and trial["trial"].nunique() == 1:
        trial = trial.iloc[0]
    row = trial._asdict() if hasattr(trial, "_asdict") else trial
    row = row if isinstance(row, Mapping | pd.Series) else {"trial": trial}
    if not (number := as_number(row.get("trial"))).is_integer():
        given = "a table of several, or none" if isinstance(trial, pd.DataFrame) else shown(trial)
        raise InputError(f"trial must be one trial's number or its row of `results`, not {given}.")
    if (point := points.get(int(number))) is None:
        raise InputError(f"This sweep has no trial {int(number)}.")
    for name, value in point.items():
        if not is_missing(theirs := row.get(name)) and not (
            theirs == value or math.isclose(as_number(theirs), as_number(value))  # CSV may round the last digit
        ):
            raise InputError(f"This row is not of this sweep: trial {int(number)} has {name} {value}, not {theirs}.")
    return point


def costs(goals: Goals, outcome: Outcome | None) -> list[float]:
    """A trial's objectives, all to be minimised. Sorting by them gives the order of the front."""
    values = outcome and goals.values(outcome.rows)
    return [sign * value for sign, value in zip(signs(goals.objectives), values, strict=True)] if values else [math.inf]
