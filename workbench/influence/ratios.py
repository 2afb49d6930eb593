"""The table of `sensitivity`: a design's results with one field doubled or halved, over its own."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from workbench import evaluation
from workbench.core.display import not_warning_of
from workbench.core.errors import InfeasibleError, InputError, UnsupportedError, WorkbenchError
from workbench.core.options import check_choice, check_switch
from workbench.core.progress import progress_bar
from workbench.core.result import Result
from workbench.hardware import CrossbarHardware, Hardware
from workbench.hardware.base import Knob
from workbench.influence.findings import HALVED, MODE_RATIOS, RATIOS, is_wasted, swings

if TYPE_CHECKING:
    from workbench.cluster.strategy import Strategy

_QUIET_S = 2  # A quicker run shows no progress bar.


def sensitivity(
    model: Any,
    hardware: Any,
    *,
    fields: str | Iterable[str] | None = None,
    mode: str | None = None,
    fidelity: str = "estimate",
    mapping: str | None = None,
    seed: int = 0,
    strategy: str | os.PathLike[str] | Strategy | None = None,
    layer_bits: Mapping[str, Mapping[str, int]] | None = None,
    rate_samples_s: float | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Double and halve one numeric field at a time, and give a row for each, the most influential first.

    Raises InfeasibleError if the design itself does not fit.

    Args:
        model, hardware: as for `evaluate`.
        fields: those to change. By default every numeric one that the design uses, and that is neither None nor 0. A
            shorthand such as `crossbar_size` may be named. So may a crossbar chip's modelled figure, such as `adc_pj`,
            and then the value in force is doubled.
        mode, fidelity, mapping, seed, strategy, layer_bits, rate_samples_s: as for `evaluate`.
        progress: show a bar once the run proves slow.

    Columns:
        field, value: the field, as the design has it.
        latency_ms, energy_pj, area_mm2: the result with the field doubled, over the design's own.
        throughput_samples_s: the same ratio, in throughput mode.
        first_token_ms, token_ms, tokens_s: the same ratios, in generation.
        status, reason: why ratios are missing. It is the changed design's status, or `invalid` if there is no such
            design.
        halved_*: each column from `value` to `reason`, with the field halved. Whole numbers round up.
        wasted: whether half of this count, size or bandwidth saves 1% of the area or energy, and makes nothing 1%
            worse. Widths are never marked, as they cost accuracy.
    """
    chip = evaluation.as_hardware(hardware)
    knobs = _chosen(chip, fields)
    check_switch("progress", progress)
    options: dict[str, Any] = {"mode": mode, "fidelity": fidelity, "mapping": mapping, "seed": seed}
    options |= {"strategy": strategy, "layer_bits": layer_bits, "rate_samples_s": rate_samples_s}
    loaded = evaluation.as_model(model)

    def evaluate(design: Hardware) -> Result:
        return evaluation.evaluate(loaded, design, **options)

    base = _base(evaluate(chip))
    ratios = [*RATIOS, *MODE_RATIOS.get(base["mode"], ())]

    rows = []
    with progress_bar(iterable=knobs, unit="field", delay=_QUIET_S, leave=False, disable=not progress) as bar:
        for knob in bar:
            value = _value(chip, knob.name)
            half = value and (-(-value // 2) if knob.type is int else value / 2)
            row = {"field": knob.name, "value": value, f"{HALVED}value": half}
            for prefix, new in ("", value and 2 * value), (HALVED, half):
                found = _changed(evaluate, chip, knob, value, new)
                row |= {prefix + name: _ratio(found, base, name) for name in ratios}
                row |= {prefix + name: found[name] for name in ("status", "reason")}
            rows.append(row | {"wasted": is_wasted(knob, row)})

    half_columns = ["value", *ratios, "status", "reason"]
    columns = ["field", *half_columns, *(HALVED + name for name in half_columns), "wasted"]
    types = {prefix + name: float for name in ratios for prefix in ("", HALVED)} | {"wasted": bool}
    table = pd.DataFrame(rows, columns=columns, dtype=object).astype(types)
    return table.loc[swings(table).sort_values(ascending=False, kind="stable").index].reset_index(drop=True)


def _chosen(chip: Hardware, fields: str | Iterable[str] | None) -> list[Knob]:
    knobs = {knob.name: knob for knob in chip.knobs()}
    numeric = {name: knob for name, knob in knobs.items() if knob.type in (int, float)}
    if fields is None:
        # A knob that sets others, as `crossbar_size` does, would count their effect twice.
        own = (name for name in numeric if chip._set_by(name) == {name} and name not in chip._unused_knobs())
        return [numeric[name] for name in own if getattr(chip, name)]
    given = [fields] if isinstance(fields, str) or not isinstance(fields, Iterable) else list(fields)
    if not given or not all(isinstance(each, str) for each in given):
        raise InputError(f"fields must name at least one field, as in ['core_count'], not {fields!r:.200}.")
    names = dict.fromkeys(name.strip().lower() for each in given for name in each.strip(", ").split(","))
    for name in names:
        if name in knobs and name not in numeric:
            raise InputError(f"{name} is not a number, so it cannot be doubled. Sweep it instead.")
        check_choice(f"numeric field of {chip.kind} hardware", name, numeric)
    return [numeric[name] for name in names]


def _base(result: Result) -> dict[str, Any]:
    values = result.to_dict()
    if result.status == "ok":
        return values
    message = "{model} on {hardware} is {status}, so there is nothing to compare with: {reason}".format_map(values)
    if result.shortfall:
        raise InfeasibleError(message, result.shortfall)
    raise UnsupportedError(message) if result.status == "unsupported" else WorkbenchError(message)


def _value(chip: Hardware, name: str) -> Any:
    value = getattr(chip, name)
    return chip.figures().get(name) if value is None and isinstance(chip, CrossbarHardware) else value


def _changed(evaluate: Callable[[Hardware], Result], chip: Hardware, knob: Knob, old: Any, new: Any) -> dict[str, Any]:
    """The result columns with one field changed, or only `status` and `reason` if there is no such design."""
    name = knob.name
    if name in chip._unused_knobs():
        reason = f"This design does not use {name}."
    elif old is None:
        reason = f"{name} has no value here. Give it one."
    elif new == old:
        reason = f"{name} is {old}, which cannot be {'halved' if old else 'doubled or halved'}."
    elif not knob.minimum <= new <= knob.maximum:
        reason = f"{name} would be {new:,.12g}, and must be {knob.allowed()}."
    else:
        try:
            other = chip.replace(**{name: new})
            with not_warning_of(other.caveats()):
                return evaluate(other).to_dict()
        except InputError as error:
            reason = str(error)
    return {"status": "invalid", "reason": reason}


def _ratio(found: Mapping[str, Any], base: Mapping[str, Any], column: str) -> float:
    is_known = found["status"] == "ok" and base[column] and found[column] is not None
    return found[column] / base[column] if is_known else math.nan
