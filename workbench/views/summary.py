"""Results and sweeps in words and HTML, for the explorer and the report."""

import math
from typing import Any

from workbench.core import display, explanation, units
from workbench.core.display import escape
from workbench.core.options import FIDELITIES
from workbench.core.result import Result
from workbench.search import OBJECTIVES, Study
from workbench.search.reading.fields import acting
from workbench.search.reading.summary import cell, shown_columns
from workbench.views.arrangement import Arrangement

_SHORT_LABELS = {"energy_pj": "Energy / sample", "tops_per_w": "TOPS/W"}
_SHORT_LABELS |= {"token_ms": "Time / token", "tokens_s": "Tokens/s", "token_energy_pj": "Energy / token"}
_VERDICTS = {"infeasible": "Does not fit", "unsupported": "Not supported", "mismatch": "Mismatch", "error": "Failed"}
_PARTICIPLES = {"simulate": "simulated", "verify": "verified"}
_MOST_ROWS = 200
_MOST_KNOBS_IN_FRONT = 3  # more would push the objectives out of sight, so they follow them


def kind_of(result: Result | None) -> str | None:
    return result._chip.kind if result and result._chip else None


def headline_html(result: Result | None, baseline: Result | None = None) -> str:
    """The main numbers as cards, each with its change against `baseline` and its known error."""
    values, before = (each.to_dict() if each else {} for each in (result, baseline))
    bands = _bands_html(result) if result else {}
    cards = "".join(
        f'<div class="wb-card" data-column="{column}">'
        f'<div class="wb-card-label">{_card_label(column, kind_of(result))}</div>'
        f'<div class="wb-card-value">{_value_html(column, values.get(column))}</div>'
        f"{_change_html(column, values.get(column), before.get(column))}{bands.get(column, '')}</div>"
        for column in (*display.headline(values.get("mode")), *["snr_db"] * (values.get("snr_db") is not None))
    )
    return f'<div class="wb-cards{" wb-against" * bool(baseline)}">{cards}</div>'


def notes_html(result: Result) -> str:
    """What goes under the numbers: the macro's own, what the bands mean, and the design's caveats."""
    meaning = "" if result.bands.empty else display.band_meaning(kind_of(result))
    lines = "".join(f"<p>{escape(line)}</p>" for line in (display.hardware_sentence(result._chip), meaning) if line)
    return lines + caveats_html(result._caveats())


def caveats_html(caveats: list[str]) -> str:
    items = "".join(f"<li>{escape(caveat)}</li>" for caveat in caveats)
    return items and f'<div class="wb-caveats"><b>Caveat{"s" * (len(caveats) > 1)}</b><ul>{items}</ul></div>'


def verdict(result: Result, explained: bool = True) -> str:
    """What sets the time, or why there are no numbers. Unless it is `explained`, it takes no time to say."""
    values = result.to_dict()
    if result.status != "ok":
        return f"{_VERDICTS.get(result.status, result.status)}: {reason(result)}."
    words = [f"The bottleneck is {values['bottleneck']}." if values["bottleneck"] else ""]
    if explained:
        words = [explanation.sentence(result.explain()) or words[0]]
    if values["max_error"] is not None:
        words.append(f"The program matches the reference to {values['max_error']:.1e}.")
    return " ".join(words).strip()


def reason(result: Result) -> str:
    return units.scaled_reason(str(result.to_dict()["reason"])).rstrip(".")


def trials_html(study: Study, selected: str | None = None, arrangement: Arrangement | None = None) -> str:
    """The front's rows, then the others, unless `arrangement` says otherwise. Each row carries its `row_key`."""
    results, first, kind = acting(study.results), study.objectives[0], study.hardware.kind
    ranked = results.assign(on_front=results["trial"].isin(study.front["trial"])).sort_values(
        ["on_front", first], ascending=[False, study.directions[first] == "minimize"]
    )
    labels = {}
    for name in shown_columns(study, results):
        labels[name] = display.label(name, kind, study.derived)
        if name in OBJECTIVES and name != "area_mm2":  # which no fidelity changes
            beside = {f"{fidelity}_{name}": f"{labels[name]}, {word}" for fidelity, word in _PARTICIPLES.items()}
            labels |= {column: words for column, words in beside.items() if column in results}
    labels["status"] = "Status"
    if len(knobs := [*study._setup.varied, *study._setup.tied]) > _MOST_KNOBS_IN_FRONT:
        labels = dict(sorted(labels.items(), key=lambda item: item[0] in knobs and item[0] != "hardware"))
    ranked = ranked.assign(style=ranked["status"].where(~ranked["on_front"], "front"))
    ranked["status"] = [_status_words(row) for row in ranked.filter(regex="style|status|within").to_dict("records")]
    listed = arrangement.applied(ranked, labels) if arrangement else ranked
    rows = []
    for row in listed.head(_MOST_ROWS).to_dict("records"):
        cells = "".join(f"<td>{escape(cell(study, name, row[name]))}</td>" for name in labels)
        why = "" if units.is_missing(row["reason"]) else display.attribute(units.scaled_reason(row["reason"]))
        key = row_key(study, row["trial"], row["model"])
        chosen = " wb-selected" if key == selected else ""
        rows.append(f'<tr class="wb-{row["style"]}{chosen}" data-action="{key}" title="{why}">{cells}</tr>')
    head = "".join(
        arrangement.heading_html(name, words) if arrangement else f"<th>{escape(words)}</th>"
        for name, words in labels.items()
    )
    rest = f"<p>Showing {len(rows):,} of {len(ranked):,} rows.</p>" if len(rows) < len(ranked) else ""
    return f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody></table>{rest}"


def row_key(study: Study, trial: int, model: str) -> str:
    """The trial's number and, if the sweep has several models, the model's: "7 1"."""
    return f"{trial} {study.models.index(model)}" if len(study.models) > 1 else str(trial)


def _status_words(row: dict[str, Any]) -> str:
    words = "past a limit" if row["style"] == "ok" and not row.get("within_limits", True) else row["style"]
    checks = {fidelity: row.get(f"{fidelity}_status") for fidelity in FIDELITIES}
    failed = [
        f"{status} at {name}" for name, status in checks.items() if not units.is_missing(status) and status != "ok"
    ]
    return ", ".join([words, *failed])


def _card_label(column: str, kind: str | None) -> str:
    return _SHORT_LABELS.get(column) or display.label(column, kind).replace("memory used", "memory")


def _value_html(column: str, value: float | None) -> str:
    number, _, unit = units.quantity(column, value).partition(" ")
    is_said = unit.lower() in ("", _SHORT_LABELS.get(column, "").lower())
    return escape(number) + ("" if is_said else f" <span>{escape(unit)}</span>")


def _bands_html(result: Result) -> dict[str, str]:
    """A card is narrow, so a band does not repeat the unit of the value above it."""
    bands, meaning = {}, display.band_meaning(kind_of(result))
    for column, low, value, high in display.known_errors(result):
        words = display.band(column, low, high).removesuffix(f" {units.unit(column, value)[0]}")
        bands[column] = f'<div class="wb-band" title="{meaning}">{words}</div>'
    return bands


def _change_html(column: str, value: float | None, before: float | None) -> str:
    if not value or not before:
        return ""
    ratio = value / before
    if math.isclose(ratio, 1, abs_tol=5e-4):
        return '<div class="wb-change">same</div>'
    better = (ratio > 1) == (OBJECTIVES[column] == "maximize")
    if column == "snr_db":  # a logarithm already
        better, words = value > before, f"{value - before:+.1f} dB"
    elif ratio >= 2:
        words = f"{units.number(ratio)}×"
    else:
        words = f"{ratio - 1:+.1%}" if ratio > 0.01 else f"{units.number(1 / ratio)}× less"
    words = words.replace("-", "−")
    return f'<div class="wb-change wb-{"better" if better else "worse"}">{words}</div>'
