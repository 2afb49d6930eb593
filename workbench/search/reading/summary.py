"""A sweep in words: how its trials ended, its front, and why it may have none."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from workbench.core import display, units
from workbench.core.options import FIDELITIES
from workbench.search.goals import Goals, Row
from workbench.search.job import Outcome
from workbench.search.reading.findings import Findings

_FRONT_ROWS = 20
_VERBS = {"minimize": "Minimises", "maximize": "Maximises"}


def title(study: Findings) -> str:
    return f"Sweep of {', '.join(study.models)} on {study._setup.hardware_name}"


def shown_columns(study: Findings) -> list[str]:
    """Those that a short table of the sweep needs."""
    return ["trial", *["model"] * (len(study.models) > 1), *study.varied, *study._setup.goals.columns]


def cell(study: Findings, column: str, value: Any) -> str:
    return (display.setting if column in study.varied else units.quantity)(column, value)


def aims(study: Findings) -> str:
    """Such as "Minimises latency_ms, area_mm2. Maximises snr_db."."""
    names = {verb: [name for name, to in study.directions.items() if to == way] for way, verb in _VERBS.items()}
    return " ".join(f"{verb} {', '.join(listed)}." for verb, listed in names.items() if listed)


def counts(study: Findings) -> str:
    """Such as "54 trials: 9 on the front, 3 past a limit, 12 infeasible"."""
    outcomes, goals = study._outcomes(), study._setup.goals
    ends = Counter(_end(goals, outcome) for outcome in outcomes.values())
    parts = [f"{len(study._front_trials(outcomes)):,} on the front"]
    parts += [f"{count:,} {end}" for end, count in ends.most_common() if end != "ok"]
    return f"{units.counted(len(outcomes), 'trial')}: {', '.join(parts)}"


def why_no_front(study: Findings) -> tuple[str, str]:
    """A status and a reason for a sweep whose front is empty, from the trial that came nearest."""
    outcomes, goals = study._outcomes(), study._setup.goals
    if not outcomes:
        return "infeasible", "it has no trials" + ", or `where` rules out every point" * bool(study._setup.where)
    number = min(outcomes, key=lambda n: (goals.violation(outcomes[n].rows, outcomes[n].shortfall), n))
    rows = outcomes[number].rows
    if failed := _failed(rows):
        return failed["status"], f"no design is ok, for example trial {number} ({failed['status']}): {_reason(failed)}"
    if absent := [name for name in goals.columns if any(name not in row for row in rows)]:
        return "unsupported", f"{absent[0]} does not apply to its designs"
    misses = " and ".join(_misses(goals, rows))
    return "infeasible", f"no design keeps the limits, and the nearest, trial {number}, has {misses}"


def empty_front(study: Findings) -> str:
    return f"The front is empty: {why_no_front(study)[1]}."


def troubles(study: Findings) -> list[str]:
    """What the user of a finished sweep must not overlook."""
    outcomes, goals = study._outcomes().values(), study._setup.goals
    rows = [row for outcome in outcomes for row in outcome.rows if row["status"] == "ok"]
    messages = [
        f"{column} does not apply to {count} of the {len(rows)} ok rows, so they are off the front."
        for column in goals.columns
        if (count := sum(column not in row for row in rows))
    ]
    if not messages and all(goals.violation(outcome.rows) for outcome in outcomes):
        messages.append(empty_front(study))
    return messages


def outside_tables(study: Findings, base: Any) -> list[str]:
    """One sentence for each table of the base chip's own components that trials have used outside its range."""
    if not getattr(base, "components", ()):
        return []
    outcomes = study._outcomes()
    by_table: dict[str, dict[int, str]] = {}
    for number, outcome in sorted(outcomes.items()):
        if any(row["status"] == "ok" for row in outcome.rows):
            # A plain copy, since `replace` would check every field of every trial again.
            for note in base.model_copy(update=outcome.fields)._outside_tables():
                by_table.setdefault(note.partition(", and ")[0], {})[number] = note
    return [
        f"In {len(notes):,} of {units.counted(len(outcomes), 'trial')}, such as trial {min(notes)}: {notes[min(notes)]}"
        for notes in by_table.values()
    ]


def unlike_interfaces(study: Findings, base: Any) -> list[str]:
    """A sentence if trials with one `link_model` compare kinds of DRAM whose interfaces follow different models."""
    from workbench.hardware.components.dram import DRAMS, has_own_interface

    if "global_memory_type" not in study.varied:
        return []
    points = (vars(base) | outcome.fields for outcome in study._outcomes().values())
    used = {(fields["link_model"], fields["global_memory_type"]) for fields in points}
    own = {link for link, memory in used if memory in DRAMS and has_own_interface(link, memory)}
    published = sorted({memory for link, memory in used if link in own and not has_own_interface(link, memory)})
    message = (
        f"The memories are not compared alike: the interface to {' and '.join(published)} follows a published model "
        "with no latency, and the others have their own. Set link_model to memory."
    )
    return [message] if published else []


def as_text(study: Findings) -> str:
    size = f", {units.counted(study.size, 'point')}" if study.size else ""
    lines = [f"{title(study)} ({study.mode} mode, {study.fidelity}{size})", counts(study)]
    examples = {
        row["status"]: f"  {row['status']}, such as trial {number}: {_reason(row)}"
        for number, outcome in sorted(study._outcomes().items(), reverse=True)
        if (row := _failed(outcome.rows))
    }
    front = study.front
    if front.empty:
        return "\n".join([*lines, empty_front(study)])
    checked = [f"{fidelity}_{name}" for fidelity in FIDELITIES for name in (study.objectives[0], "status")]
    columns = shown_columns(study) + [name for name in checked if name in front]
    rows = front[columns].head(_FRONT_ROWS).to_dict("records")
    cells = front.from_records([[cell(study, *item) for item in row.items()] for row in rows])
    table = cells.to_string(index=False, header=[f" {display.label(name)}" for name in columns])
    more = [f"  ... and {len(front) - _FRONT_ROWS:,} more rows"] * (len(front) > _FRONT_ROWS)
    return "\n".join([*lines, *examples.values(), "", aims(study), table, *more])


def as_html(study: Findings) -> str:
    front, columns = study.front, shown_columns(study)
    rows = [[cell(study, name, row[name]) for name in columns] for row in front.head(10).to_dict("records")]
    numbers = {"trials": study.trial_count, "on_the_front": front["trial"].nunique(), "designs_in_space": study.size}
    note = f"{study.mode} · {study.fidelity} · {aims(study)}" + " The front's first 10 rows." * (len(front) > 10)
    details = display.table_html(columns, rows) if rows else f"<p>Empty: {display.escape(why_no_front(study)[1])}.</p>"
    return display.card_html(title(study), note, numbers, details)


def _end(goals: Goals, outcome: Outcome) -> str:
    if failed := _failed(outcome.rows):
        return failed["status"]
    return "past a limit" if goals.values(outcome.rows) and goals.violation(outcome.rows) else "ok"


def _failed(rows: Collection[Row]) -> Row | None:
    return next((row for row in rows if row["status"] != "ok"), None)


def _reason(row: Row) -> str:
    return str(row.get("reason")).rstrip(".")


def _misses(goals: Goals, rows: Collection[Row]) -> Iterator[str]:
    for name, limit in goals.limits.items():
        if (worst := max(row[name] for row in rows)) > limit:
            yield f"{name} {worst:.6g} against a limit of {limit:g}"
    for name, floor in goals.floors.items():
        if (worst := min(row[name] for row in rows)) < floor:
            yield f"{name} {worst:.6g} against a floor of {floor:g}"
