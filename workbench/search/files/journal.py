"""A sweep's trials on disk, as an Optuna journal that optuna-dashboard opens.

We write the lines ourselves. A finished trial is then one append and one sync, opening needs no replay, and a killed
writer leaves no lock behind. A trial counts once the line that sets its final state is whole.
"""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from optuna.storages.journal import BaseJournalBackend, JournalStorage
from optuna.study import StudyDirection
from optuna.trial import TrialState

from workbench.search.files.ledger import Ledger, read_journal
from workbench.search.job import Outcome
from workbench.search.samplers.optimiser import quiet_optuna
from workbench.search.setup import Setup
from workbench.search.space import Choices, Interval, Point
from workbench.storage.files import write_whole

_MAX_LISTED = 64  # choices that each trial's line spells out


class _Lines(BaseJournalBackend, list[dict[str, Any]]):
    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return self[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self.extend(logs)


@cache
def _operation_codes() -> dict[str, int]:
    """They are private to Optuna, so they are taken from lines that it writes."""
    storage = JournalStorage(lines := _Lines())
    with quiet_optuna():
        study = storage.create_new_study([StudyDirection.MINIMIZE])
    storage.set_study_user_attr(study, "key", 0)
    storage.set_study_system_attr(study, "key", 0)
    trial = storage.create_new_trial(study)
    storage.set_trial_user_attr(trial, "key", 0)
    storage.set_trial_system_attr(trial, "key", 0)
    storage.set_trial_state_values(trial, TrialState.FAIL)
    names = "new_study study_user_attr study_system_attr new_trial trial_user_attr trial_system_attr trial_state"
    return {name: line["op_code"] for name, line in zip(names.split(), lines, strict=True)}


class Journal(Ledger):
    """Puts each on disk first. Only the holder of the folder's lock makes one."""

    def __init__(self, path: Path, setup: Setup) -> None:
        self._path = path
        self._setup = setup
        self._goals = setup.goals
        trials, damaged = read_journal(path)
        super().__init__(trials)
        self._created = max(self.trials.points, default=-1) + 1
        if damaged or not self._created:
            write_whole(path, _encode(self._everything()))
        else:
            _trim_torn_end(path)

    def begin(self, number: int, point: Point) -> None:
        # Optuna numbers trials by the order of these lines, whatever order the workers finish in.
        if number >= self._created:
            self._append([self._creation(number, point)], sync=False)
            self._created = number + 1
        super().begin(number, point)

    def finish(self, number: int, outcome: Outcome) -> None:
        self._append(self._ending(number, outcome))
        super().finish(number, outcome)

    def refine(self, fidelity: str, number: int, outcome: Outcome) -> None:
        self._append([_refinement(fidelity, number, outcome)])
        super().refine(fidelity, number, outcome)

    def _append(self, logs: list[dict[str, Any]], sync: bool = True) -> None:
        with self._path.open("r+b") as file:  # "ab" would turn a deleted journal into one that lacks its start
            file.seek(0, os.SEEK_END)
            file.write(_encode(logs))
            file.flush()
            if sync:
                os.fsync(file.fileno())

    def _everything(self) -> Iterable[dict[str, Any]]:
        directions = [StudyDirection[way.upper()] for way in self._goals.objectives.values()]
        yield _line("new_study", study_name="sweep", directions=directions)
        yield _line("study_system_attr", study_id=0, system_attr={"study:metric_names": list(self._goals.objectives)})
        for number in range(self._created):
            yield self._creation(number, self.trials.points.get(number))
            if number in self.trials.outcomes:
                yield from self._ending(number, self.trials.outcomes[number])
        for (fidelity, number), outcome in self.trials.refined.items():
            yield _refinement(fidelity, number, outcome)

    def _creation(self, number: int, point: Point | None) -> dict[str, Any]:
        log = _line("new_trial", study_id=0, trial_id=number, state=TrialState.RUNNING, datetime_start=_now())
        if point is None:
            return log
        base, params, distributions = self._setup.base_of(point), {}, {}
        for name, axis in base.axes.axes.items():
            key = name
            if name == "hardware":
                axis = Choices(tuple(each.name for each in self._setup.bases))
            elif "hardware" in point:  # Optuna gives a name the same choices in every trial
                key = f"{base.name}:{name}"
            params[key] = axis.coordinate(point[name]) if _is_listed(axis) else point[name]
            distributions[key] = json.dumps(_distribution(axis))
        return log | {"point": point, "total": self.trials.total, "params": params, "distributions": distributions}

    def _ending(self, number: int, outcome: Outcome) -> list[dict[str, Any]]:
        values = self._goals.values(outcome.rows)
        violation = self._goals.violation(outcome.rows, outcome.shortfall)
        state = TrialState.COMPLETE if values else TrialState.FAIL if outcome.shortfall is None else TrialState.PRUNED
        return [
            _line("trial_user_attr", trial_id=number, user_attr={"outcome": asdict(outcome)}),
            _line("trial_system_attr", trial_id=number, system_attr={"constraints": [violation]}),
            _line("trial_state", trial_id=number, state=state, values=values, datetime_complete=_now()),
        ]


def _line(operation: str, **fields: Any) -> dict[str, Any]:
    return {"op_code": _operation_codes()[operation], **fields, "worker_id": "workbench"}


def _refinement(fidelity: str, number: int, outcome: Outcome) -> dict[str, Any]:
    attribute = {f"trial {number} at {fidelity}": asdict(outcome)}
    return _line("study_user_attr", study_id=0, refined=[fidelity, number], user_attr=attribute)


def _is_listed(axis: Choices | Interval) -> bool:
    return isinstance(axis, Choices) and (axis.size <= _MAX_LISTED or not axis.ordered)


def _distribution(axis: Choices | Interval) -> dict[str, Any]:
    if isinstance(axis, Choices):
        if _is_listed(axis):
            return {"name": "CategoricalDistribution", "attributes": {"choices": axis.values}}
        axis = Interval(axis.values[0], axis.values[-1], log=False, whole=isinstance(axis.values[0], int))
    name = "IntDistribution" if axis.whole else "FloatDistribution"
    return {"name": name, "attributes": {"low": axis.low, "high": axis.high, "log": axis.log}}


def _encode(logs: Iterable[dict[str, Any]]) -> bytes:
    return "".join(json.dumps(log, separators=(",", ":")) + "\n" for log in logs).encode()


def _trim_torn_end(path: Path) -> None:
    content = path.read_bytes()
    if not content.endswith(b"\n"):
        os.truncate(path, content.rfind(b"\n") + 1)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")
