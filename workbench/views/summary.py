"""Results and sweeps in words and HTML, for the explorer and the report."""

from __future__ import annotations

import math

from workbench import display
from workbench.display import escape
from workbench.result import Result
from workbench.search import OBJECTIVES, Study
from workbench.search.summary import shown_columns

_SHORT_LABELS = {"used_local_memory_bytes": "Local memory", "energy_pj": "Energy / sample", "tops_per_w": "TOPS/W"}
_VERDICTS = {"infeasible": "Does not fit", "unsupported": "Not supported", "mismatch": "Mismatch", "error": "Failed"}
_MOST_ROWS = 200


def headline_html(result: Result | None, baseline: Result | None = None) -> str:
    """The main numbers as cards, each with its change against `baseline`."""
    values, before = (each.to_dict() if each else {} for each in (result, baseline))
    cards = "".join(
        f'<div class="wb-card" data-column="{column}">'
        f'<div class="wb-card-label">{_SHORT_LABELS.get(column) or display.label(column)}</div>'
        f'<div class="wb-card-value">{_value_html(column, values.get(column))}</div>'
        f"{_change_html(column, values.get(column), before.get(column))}</div>"
        for column in display.HEADLINE
    )
    return f'<div class="wb-cards">{cards}</div>'


def verdict(result: Result) -> str:
    """One sentence: what sets the time, or why there are no numbers."""
    values = result.to_dict()
    if result.status != "ok":
        return f"{_VERDICTS.get(result.status, result.status)}: {str(values['reason']).rstrip('.')}."
    words = [f"The bottleneck is {values['bottleneck']}." if values["bottleneck"] else ""]
    if values["max_error"] is not None:
        words.append(f"The program matches onnxruntime to {values['max_error']:.1e}.")
    return " ".join(words).strip()


def trials_html(study: Study, selected: int | None = None) -> str:
    """The front's rows, then the others. Each row carries its trial's number for whoever wants clicks."""
    results, front = study.results, set(study.front["trial"])
    first = study.objectives[0]
    ranked = results.assign(on_front=results["trial"].isin(front)).sort_values(
        ["on_front", first], ascending=[False, OBJECTIVES[first] == "minimize"]
    )
    columns = shown_columns(study)
    rows = []
    for row in ranked.head(_MOST_ROWS).to_dict("records"):
        cells = "".join(f"<td>{escape(display.quantity(name, row[name]))}</td>" for name in columns)
        status = "front" if row["on_front"] else row["status"]
        words = "past a limit" if status == "ok" and not row.get("within_limits", True) else status
        reason = "" if display.is_missing(row["reason"]) else display.attribute(row["reason"])
        chosen = " wb-selected" if row["trial"] == selected else ""
        opening = f'<tr class="wb-{status}{chosen}" data-action="{row["trial"]}" title="{reason}">'
        rows.append(f"{opening}{cells}<td>{words}</td></tr>")
    head = "".join(f"<th>{escape(display.label(name))}</th>" for name in [*columns, "status"])
    rest = f"<p>The first {_MOST_ROWS} of {len(ranked):,} rows.</p>" if len(ranked) > _MOST_ROWS else ""
    return f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody></table>{rest}"


def _value_html(column: str, value: float | None) -> str:
    number, _, unit = display.quantity(column, value).partition(" ")
    return escape(number) + ("" if unit in ("", _SHORT_LABELS.get(column)) else f" <span>{escape(unit)}</span>")


def _change_html(column: str, value: float | None, before: float | None) -> str:
    if not value or not before:
        return ""
    ratio = value / before
    if math.isclose(ratio, 1, abs_tol=5e-4):
        return '<div class="wb-change">same</div>'
    better = (ratio > 1) == (OBJECTIVES[column] == "maximize")
    words = f"{ratio:.3g}×" if ratio >= 2 else f"{ratio - 1:+.1%}".replace("-", "−")
    return f'<div class="wb-change wb-{"better" if better else "worse"}">{words}</div>'
