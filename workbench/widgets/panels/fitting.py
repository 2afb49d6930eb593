"""What would fit: nearby designs, found by evaluating them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from workbench.core.display import not_warning_of
from workbench.core.errors import InfeasibleError, InputError
from workbench.hardware import Knob
from workbench.widgets.controls.knobs import main_knobs
from workbench.widgets.state.design import Design

_MOST_SUGGESTIONS = 4
_MOST_CHIP_COUNTS = 3
_FITS = 0.0


def what_would_fit(design: Design, still_wanted: Callable[[], bool] = lambda: True) -> list[dict[str, Any]]:
    """Changes, each of which was seen to make the design `ok`."""
    design = replace(design, snr_from=None)  # which is slow, and has no say in what fits
    chip: Any = design.chip
    try:
        with not_warning_of(chip.caveats()):
            chip._check()
    except InfeasibleError:
        # A clock that is too fast hides whatever else is short, so it is mended first.
        slower = {"clock_period_ns": chip._technology().shortest_period_ns}
        if (mended := design.with_knobs(**slower)).evaluate().status != "ok":
            return [slower | changes for changes in _nearby(mended, still_wanted)]
        others = [changes for changes in _nearby(design, still_wanted) if "clock_period_ns" not in changes]
        return [slower, *others][:_MOST_SUGGESTIONS]
    return [*_more_chips(design, still_wanted), *_nearby(design, still_wanted)][:_MOST_SUGGESTIONS]


def _more_chips(design: Design, still_wanted: Callable[[], bool]) -> list[dict[str, Any]]:
    """A decoder usually needs many, so the shortfall says where to start, and not the slider's stops."""
    count, knob = getattr(design.chip, "chip_count", 0), design.chip._knobs().get("chip_count")
    if not (knob and knob.maximum and design.model._generates):
        return []
    result = design.evaluate()
    for _ in range(_MOST_CHIP_COUNTS):
        count = math.ceil(count * (result.shortfall or 1))
        if not (result.shortfall and count <= knob.maximum and still_wanted()):
            break
        if (result := design.with_knobs(chip_count=count).evaluate()).status == "ok":
            return [{"chip_count": count}]
    return []


def _nearby(design: Design, still_wanted: Callable[[], bool]) -> list[dict[str, Any]]:
    """Changes of one main knob, else of several, else of the others."""

    def shortfall(changes: dict[str, Any]) -> float:
        if not still_wanted():
            return math.inf
        try:
            result = design.with_knobs(**changes).evaluate()
        except InputError:
            return math.inf
        return _FITS if result.status == "ok" else result.shortfall or math.inf

    def walk(knob: Knob, values: list[Any], others: dict[str, Any], start: float) -> tuple[float, dict[str, Any]]:
        """Go through a knob's values for as long as that helps."""
        best = start, others
        for value in values:
            changes = others | {knob.name: value}
            # Only main knobs are worth following over a level stretch.
            if (now := shortfall(changes)) < best[0]:
                best = now, changes
            elif now > best[0] or math.isinf(now) or not knob.main:
                break
            if now == _FITS:
                break
        return best

    start = shortfall({})
    found: list[dict[str, Any]] = []
    helpful = []
    for knobs in main_knobs(design.chip), [knob for knob in design.chip._used_knobs() if not knob.main]:
        for knob in knobs:
            for values in _directions(knob, getattr(design.chip, knob.name)):
                reached, changes = walk(knob, values, {}, start)
                if reached == _FITS:
                    found.append(changes)
                    break
                if reached < start:
                    helpful.append((knob, values))
        if found:
            return found[:_MOST_SUGGESTIONS]
        reached, changes = start, {}
        for knob, values in helpful:
            reached, changes = walk(knob, values, changes, reached)
            if reached == _FITS:
                return [changes]
    return []


def _directions(knob: Knob, current: Any) -> Iterator[list[Any]]:
    if knob.type is bool:
        yield [not current]
    elif knob.steps and current is not None:
        yield sorted(step for step in knob.steps if step > current)
        yield sorted((step for step in knob.steps if step < current), reverse=True)
