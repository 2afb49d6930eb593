"""A sweep in words: how its trials ended, its front, and why it may have none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from workbench.core import display, units
from workbench.core.options import FIDELITIES
from workbench.search.goals import Goals, Row
from workbench.search.job import Outcome
from workbench.search.reading.fields import acting
from workbench.search.reading.findings import Findings

if TYPE_CHECKING:
    import pandas as pd

_FRONT_ROWS = 20
_STEADY_SHARE = 0.9
_VERBS = {"minimize": "Minimises", "maximize": "Maximises"}


def title(study: Findings) -> str:
    return f"Sweep of {subject(study)}"


def subject(study: Findings) -> str:
    return f"{', '.join(study.models)} on {', '.join(base.name for base in study._setup.bases)}"


def shown_columns(study: Findings, rows: pd.DataFrame) -> list[str]:
    """Those of `rows` that a short table of the sweep needs."""
    setup = study._setup
    aims = dict.fromkeys([*setup.goals.columns, *setup.derived])
    names = "trial", *["model"] * (len(study.models) > 1), *setup.varied, *setup.tied, *aims
    return [name for name in names if name in rows]


def cell(study: Findings, column: str, value: Any) -> str:
    """Among several kinds of chip a gap may be a field that one lacks, and pandas turns its counts into floats."""
    setup = study._setup
    if column not in (*setup.varied, *setup.tied):
        return units.quantity(column, value)
    value = int(value) if len(setup.bases) > 1 and isinstance(value, float) and value.is_integer() else value
    return (display.setting if all(column in base.space for base in setup.bases) else units.quantity)(column, value)


def requirements(study: Findings) -> str:
    """Such as "Area ≤ 10 mm². Latency ≤ 5 ms for lenet. Rate 30 /s for resnet18.", or nothing."""

    def each(words: str, column: str, given: Any) -> Iterator[str]:
        for model, value in given.items() if isinstance(given, dict) else [("", given)] * (given is not None):
            yield f"{words} {units.quantity(column, value)}" + f" for {model}" * bool(model)

    parts = [
        text
        for sign, bounds in (("≤", study.limits), ("≥", study.floors))
        for name, given in bounds.items()
        for text in each(f"{display.label(name, own=study.derived)} {sign}", name, given)
    ]
    parts += each("Rate", "rate_samples_s", study.rate_samples_s)
    return "".join(f"{part}. " for part in parts).strip()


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
        has_rule = bool(study._setup.where or study.where)
        return "infeasible", "it has no trials" + ", or `where` rules out every point" * has_rule
    number = min(outcomes, key=lambda n: (goals.violation(outcomes[n].rows, outcomes[n].shortfall), n))
    rows = outcomes[number].rows
    if failed := _failed(rows):
        return failed["status"], f"no design is ok, for example trial {number} ({failed['status']}): {_reason(failed)}"
    if absent := [name for name, model in goals.needed if name not in rows[model]]:
        return "unsupported", f"{absent[0]} does not apply to its designs"
    misses = " and ".join(_misses(goals, rows))
    return "infeasible", f"no design keeps the limits, and the nearest, trial {number}, has {misses}"


def empty_front(study: Findings) -> str:
    return f"The front is empty: {why_no_front(study)[1]}."


def troubles(study: Findings) -> list[str]:
    """What the user of a finished sweep must not overlook."""
    outcomes, goals = study._outcomes().values(), study._setup.goals
    rows = [(at, row) for outcome in outcomes for at, row in enumerate(outcome.rows) if row["status"] == "ok"]
    messages = [
        f"{column} {'has no value in' if column in goals.derived else 'does not apply to'} "
        f"{count} of the {len(rows)} ok rows, so they are off the front."
        for column in goals.columns
        if (count := sum(column not in row and (column, at) in goals.needed for at, row in rows))
    ]
    if not messages and all(goals.violation(outcome.rows) for outcome in outcomes):
        messages.append(empty_front(study))
    return messages


def outside_tables(study: Findings, bases: Mapping[str, Any]) -> list[str]:
    """One sentence for each table of a base chip's own components that trials have used outside its range."""
    outcomes = study._outcomes()
    by_table: dict[str, dict[int, str]] = {}
    for number, outcome in sorted(outcomes.items()):
        base = bases[study._setup.base_of(outcome.point).name]
        if getattr(base, "components", ()) and any(row["status"] == "ok" for row in outcome.rows):
            # A plain copy, since `replace` would check every field of every trial again.
            for note in base.model_copy(update=outcome.fields)._outside_tables():
                by_table.setdefault(note.partition(", and ")[0], {})[number] = note
    return [
        f"In {len(notes):,} of {units.counted(len(outcomes), 'trial')}, such as trial {min(notes)}: {notes[min(notes)]}"
        for notes in by_table.values()
    ]


def unlike_interfaces(study: Findings, bases: Mapping[str, Any]) -> list[str]:
    """A sentence if trials with one `link_model` compare kinds of DRAM whose interfaces follow different models."""
    from workbench.hardware.components.dram import DRAMS, has_own_interface

    if "global_memory_type" not in study.varied:
        return []
    points = (vars(bases[study._setup.base_of(x.point).name]) | x.fields for x in study._outcomes().values())
    used = {(fields["link_model"], fields["global_memory_type"]) for fields in points if "link_model" in fields}
    own = {link for link, memory in used if memory in DRAMS and has_own_interface(link, memory)}
    published = sorted({memory for link, memory in used if link in own and not has_own_interface(link, memory)})
    message = (
        f"The memories are not compared alike: the interface to {' and '.join(published)} follows a published model "
        "with no latency, and the others have their own. Set link_model to memory."
    )
    return [message] if published else []


def older_prices(lost: int) -> str:
    """Of a sweep whose breakdowns come from other cost models than its rows, by which `lost` trials are not ok."""
    fixed = f" {units.counted(lost, 'trial')} could not be evaluated again, and kept the stored price." * bool(lost)
    return (
        "This sweep's rows come from earlier cost models. Its robustness keeps those rows, and divides each among the "
        f"components as today's models do.{fixed} For today's figures, run the sweep again in a new folder."
    )


def sureness(sure: pd.DataFrame) -> str:
    """What a table of `robustness` says of the front."""
    shares = sure.loc[sure["on_front"], "front_share"].tolist()
    if not shares:
        return ""
    sentences = f"Under the known error, {_staying(shares)} of the draws.", _chips_on_front(sure), twins(sure)
    return " ".join(filter(None, sentences))


def _staying(shares: Sequence[float]) -> str:
    count, steady = len(shares), sum(share >= _STEADY_SHARE for share in shares)
    if count == 1:
        return f"the front's one design stays on it in {_percent(shares[0])}"
    words = {0: "neither", 2: "both"} if count == 2 else {0: "none", count: "all"}
    return (
        f"{words.get(steady, f'{steady:,}')} of the front's {count:,} designs {'stay' if steady > 1 else 'stays'} "
        f"on it in at least {_STEADY_SHARE:.0%}"
    )


def _chips_on_front(sure: pd.DataFrame) -> str:
    shares = sorted(sure.attrs.get("chip_share", {}).items(), key=lambda item: -item[1])
    if len(shares) < 2:
        return ""
    (first, most), *others = shares
    *middle, last = (f"of {name} in {_percent(share)}" for name, share in others)
    return ", ".join([f"The front has a design of {first} in {_percent(most)} of them", *middle, f"and {last}."])


def _percent(share: float) -> str:
    """A rare exception must not be rounded to never, or to always."""
    return f"{share:.0%}" if 0.01 <= share <= 0.99 else f"{100 * share:.4g}%"


def twin_pairs(sure: pd.DataFrame) -> list[tuple[int, int]]:
    """The designs that cannot be told apart, the pair that is most often on the front first."""
    twinned = sure.dropna(subset="twin").sort_values("front_share", ascending=False, kind="stable")
    return list(dict.fromkeys((min(pair), max(pair)) for pair in zip(twinned["trial"], twinned["twin"], strict=True)))


def twins(sure: pd.DataFrame) -> str:
    if not (pairs := twin_pairs(sure)):
        return ""
    more = f", nor can {units.counted(len(pairs) - 1, 'other pair')}" * (len(pairs) > 1)
    return "Trials {} and {} cannot be told apart{}.".format(*pairs[0], more)


def as_text(study: Findings, sure: pd.DataFrame | None = None) -> str:
    """`sure` is a table of `robustness`, whose shares then stand beside the front. By default the last one made."""
    sure = study._pricing.last(study._outcomes()) if sure is None else sure
    size = f", {units.counted(study.size, 'point')}" if study.size else ""
    lines = [f"{title(study)} ({study.mode} mode, {study.fidelity}{size})", counts(study)]
    examples = {
        row["status"]: f"  {row['status']}, such as trial {number}: {_reason(row)}"
        for number, outcome in sorted(study._outcomes().items(), reverse=True)
        if (row := _failed(outcome.rows))
    }
    front = acting(study.front)
    if front.empty:
        return "\n".join([*lines, empty_front(study)])
    checked = [f"{fidelity}_{name}" for fidelity in FIDELITIES for name in (study.objectives[0], "status")]
    columns = shown_columns(study, front) + [name for name in checked if name in front]
    if sure is not None:
        shares = ["front_share", *["within_limits_share"] * bool(study.limits or study.floors)]
        front, columns = front.merge(sure[["trial", *shares]], on="trial"), columns + shares
    rows = front[columns].head(_FRONT_ROWS).to_dict("records")
    cells = front.from_records([[cell(study, *item) for item in row.items()] for row in rows])
    table = cells.to_string(index=False, header=[f" {display.label(name, own=study.derived)}" for name in columns])
    more = [f"  ... and {units.counted(len(front) - _FRONT_ROWS, 'more row')}"] * (len(front) > _FRONT_ROWS)
    said = [] if sure is None else ["", sureness(sure)]
    asked = f"{aims(study)} {requirements(study)}".strip()
    return "\n".join([*lines, *examples.values(), "", asked, table, *more, *said])


def as_html(study: Findings) -> str:
    front = acting(study.front)
    columns = shown_columns(study, front)
    rows = [[cell(study, name, row[name]) for name in columns] for row in front.head(10).to_dict("records")]
    numbers = {"trials": study.trial_count, "on_the_front": front["trial"].nunique(), "designs_in_space": study.size}
    note = f"{study.mode} · {study.fidelity} · {aims(study)} {requirements(study)}".strip()
    note += " The front's first 10 rows." * (len(front) > 10)
    if (sure := study._pricing.last(study._outcomes())) is not None:
        note += f" {sureness(sure)}"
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


def _misses(goals: Goals, rows: Sequence[Row]) -> Iterator[str]:
    """For each column and kind of bound, the model that misses by most."""
    excesses = {bound: bound.excess(rows[bound.model][bound.column]) for bound in goals.bounds}
    worst = {(x.column, x.sign): x for x in sorted(excesses, key=excesses.__getitem__) if excesses[x] > 0}
    for name, model, value, sign in (bound for bound in goals.bounds if bound in worst.values()):
        whose = f" for {goals.models[model]}" * isinstance((goals.limits if sign > 0 else goals.floors)[name], dict)
        yield f"{name} {rows[model][name]:.6g}{whose} against a {'limit' if sign > 0 else 'floor'} of {value:g}"
