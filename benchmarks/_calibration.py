"""Fits the macro models' constants to fabricated chips, and measures their error on chips that the fit has not seen.

`macros.csv` derives from the database of Naresh R. Shanbhag, Saion K. Roy and Han-Mo Ou (UIUC-IMC-Benchmarking at
1d3f0ae, MIT licence; "Comprehending In-memory Computing Trends via Proper Benchmarking", CICC 2022).
"""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from workbench.hardware import CrossbarHardware, load_hardware
from workbench.hardware.components.calibrated import Constants
from workbench.hardware.costs import MACRO_COMPONENTS, Costs
from workbench.hardware.pricing.figures import modelled_figures
from workbench.hardware.pricing.lowering import lower

MACROS = pd.read_csv(Path(__file__).with_name("macros.csv"))
# Where each fit starts, and is drawn back to: round figures from the component models' sources. Time comes first
# and energy last, since a macro's energy includes what its area leaks in its time.
STARTS = {
    "multiply_ns": {
        "pulse_step_ns": 0.3, "row_ns": 0.03, "resistive_read_ns": 10.0, "adc_bit_ns": 0.64, "adder_level_ns": 0.1,
    },
    "area_mm2": {
        "stored_bit_um2": 0.4, "analog_multiplier_um2": 0.8, "resistive_bit_um2": 1.0, "adc_um2": 75.0,
        "dac_bit_um2": 10.0, "gate_area_share": 1.0, "periphery_um2": 5000.0, "area_exponent": 1.3,
    },
    "tops_per_w": {
        "switched_cell_pj": 0.005, "conducting_cell_pj": 0.016, "resistive_cell_pj": 0.03, "dac_bit_pj": 0.1,
        "toggle_share": 1.0, "analog_energy_exponent": 0.7, "digital_energy_exponent": 0.7,
    },
}  # fmt: skip
_PULL = 0.5  # of a start, where a chip has 1
_OUTLIER = 0.5  # a logarithm of the error, beyond which it counts by its size and not by its square


def chip_of(row: Any, **changes: Any) -> CrossbarHardware:
    """A cell holds a whole weight. An analog macro takes a whole input at once, and has an ADC for each column."""
    fields = MACROS.loc[row.Index, "compute":"adc_bits"].dropna().to_dict() | {"cell_bits": row.weight_bits}
    if row.compute != "digital":
        fields |= {"dac_bits": row.activation_bits, "adc_count": row.crossbar_columns}
    chip = load_hardware("digital-cim" if row.compute == "digital" else "analog-cim", **fields | changes)
    assert isinstance(chip, CrossbarHardware)
    return chip


@functools.cache
def _chips() -> list[CrossbarHardware]:
    return [chip_of(row, core_count=1) for row in MACROS.itertuples()]


def _costs(index: int, constants: Constants) -> Costs:
    chip = _chips()[index]
    return lower(chip, modelled_figures(chip, dataclasses.replace(chip._technology(), constants=constants)), None, None)


def _with(constants: Constants, quantity: str, logs: np.ndarray) -> Constants:
    starts = STARTS[quantity]
    return constants._replace(**dict(zip(starts, (np.exp(logs) * list(starts.values())).tolist(), strict=True)))


def _fit_one(quantity: str, rows: pd.DataFrame, constants: Constants) -> Constants:
    rows = rows.dropna(subset=quantity)
    # The operating points of one chip are not independent, so together they count as one.
    weights = rows.groupby("chip")["chip"].transform("size").to_numpy() ** -0.5

    def residuals(logs: np.ndarray) -> np.ndarray:
        tried = _with(constants, quantity, logs)
        errors = np.log([_costs(index, tried).macro()[quantity] for index in rows.index] / rows[quantity].to_numpy())
        robust = errors * np.sqrt(2 / (1 + np.hypot(1, errors / _OUTLIER)))
        return np.concatenate([weights * robust, _PULL * logs])

    first = np.log([getattr(constants, name) / start for name, start in STARTS[quantity].items()])
    # Times are rounded to picoseconds, so the slopes need wide steps. The shift keeps each step the same size.
    found = least_squares(lambda x: residuals(x - 10), first + 10, diff_step=2e-3, ftol=1e-4)
    return _with(constants, quantity, found.x - 10)


def _fit(rows: pd.DataFrame, constants: Constants) -> Constants:
    for quantity in STARTS:
        constants = _fit_one(quantity, rows, constants)
    return constants


@functools.cache
def fitted() -> Constants:
    """On every chip."""
    return _fit(MACROS, Constants(**{name: start for group in STARTS.values() for name, start in group.items()}))


@functools.cache
def held_out() -> pd.DataFrame:
    """Each row as modelled by a fit without its chip, with each component's share of the energy and of the area."""
    rows = {}
    for _, own in MACROS.groupby("chip"):
        constants = _fit(MACROS.drop(own.index), fitted())
        for index in own.index:
            costs = _costs(index, constants)
            rows[index] = costs.macro() | shares(costs)
    return pd.DataFrame.from_dict(rows, orient="index").sort_index()


def shares(costs: Costs) -> dict[str, float]:
    assert costs.area_mm2
    parts = {"tops_per_w": costs.multiply_pj(costs.activation_bits), "area_mm2": costs.area_mm2}
    totals = {quantity: sum(values[name] for name in MACRO_COMPONENTS) for quantity, values in parts.items()}
    return {f"{each} {name}": parts[each][name] / totals[each] for each in parts for name in MACRO_COMPONENTS}
