"""A *macro* is one crossbar with its converters or adder trees. The constants of our macro models, for energy, area and
time, are fitted to fabricated macros. No other part of a crossbar chip is calibrated on silicon.

`benchmarks/macros.csv` has a row for each operating point of 42 chips. It derives from the database of Naresh R.
Shanbhag, Saion K. Roy and Han-Mo Ou (UIUC-IMC-Benchmarking, MIT licence; "Comprehending In-memory Computing Trends via
Proper Benchmarking", CICC 2022).

To measure the error, we leave out one chip, fit the constants to the others, and predict that chip with `chip.macro()`.
We do so for each chip in turn.

![Modelled against measured TOPS/W, area and time, for each chip when left out of the fit](../images/macros.png)

After a change to a macro model, `python -m benchmarks.macro_calibration` draws this plot, and prints the values for
`workbench/hardware/components/calibrated.py`, which lists the constants.
"""

import numpy as np
import pandas as pd

from benchmarks._calibration import MACROS, chip_of, fitted, held_out
from benchmarks._tables import ROOT, table
from workbench.hardware.costs import MACRO_COMPONENTS

_TITLES = {"tops_per_w": "TOPS/W", "area_mm2": "Area, mm²", "multiply_ns": "One multiplication, ns"}
_COVERED = 2 / 3  # of the chips, by a spread


def _log_errors(modelled: pd.DataFrame, quantity: str) -> pd.Series:
    return np.log(modelled[quantity] / MACROS[quantity]).dropna()


def uncalibrated() -> pd.DataFrame:
    """The analog rows in the model of ISAAC's and PUMA's papers."""
    rows = MACROS[MACROS["compute"] != "digital"].itertuples()
    changes = {"compute": None, "adc_model": "isaac", "input_activity": 0.5, "partial_sum_bits": 16}
    return pd.DataFrame.from_dict({row.Index: chip_of(row, **changes).costs().macro() for row in rows}, orient="index")


def spread(modelled: pd.DataFrame, quantity: str, component: str | None = None) -> float:
    """The factor within which two rows of three lie. For a component, a row counts by that component's share."""
    errors = _log_errors(modelled, quantity).abs()
    weights = modelled.loc[errors.index, f"{quantity} {component}"] if component else np.ones(len(errors))
    return round(float(np.exp(np.quantile(errors, _COVERED, weights=weights, method="inverted_cdf"))), 1)


def errors() -> str:
    """A *factor* is the larger of the two figures over the smaller, and the *bias* is the median of ours over the
    chip's.

    - A row is built from `analog-cim` or `digital-cim`. A cell holds a whole weight. An analog macro takes a whole
      input at once, and has an ADC for each column.
    - The fit minimises the logarithm of the error, counts each chip once, gives outliers less weight, and draws each
      constant towards a published value. The forms of the models were chosen with all rows in view, so expect a little
      more error on other chips.
    - Equal designs differ by a factor of two from paper to paper, often because of sparse data. The worst row is of a
      chip whose 5-bit mode takes 31 times the time and energy of its 1-bit mode, which no ADC model of ours does.
    - Few rows are digital, and our TOPS/W for them is on the high side.
    - Without `compute`, the same rows are built with ISAAC's and PUMA's components. Their energy is then far too high.
    """
    is_digital, rows = MACROS["compute"] == "digital", []
    groups = {"All": held_out(), "Analog": held_out()[~is_digital], "Digital": held_out()[is_digital]}
    for quantity, title in _TITLES.items():
        for name, modelled in (groups | {"Analog, without `compute`": uncalibrated()}).items():
            logs = _log_errors(modelled, quantity)
            factors = np.exp([logs.abs().median(), logs.abs().max(), logs.median()])
            rows.append([f"{title.partition(',')[0]}: {name}", len(logs), *(f"{x:,.2f}" for x in factors)])
    return table(["Figure", "Rows", "Median factor", "Worst factor", "Bias, ours ÷ chip"], rows)


def _spreads() -> dict[str, tuple[float, float]]:
    cases = {name: (held_out(), name) for name in MACRO_COMPONENTS}
    cases |= {"macro": (held_out(), None), "uncalibrated": (uncalibrated(), None)}
    return {
        name: (spread(rows, "tops_per_w", part), spread(rows, "area_mm2", part)) for name, (rows, part) in cases.items()
    }


def spreads() -> str:
    """The fit also gives a *spread*: the factor within which two rows of three lie. For a component, each row counts by
    that component's share of it. These spreads make the [bands](../cost-model.md#known-error) around a result.
    """
    names = {"macro": "A whole macro", "uncalibrated": "A macro without `compute`"}
    return table(
        ["Part", "Energy", "Area"], [[names.get(name, f"`{name}`"), *pair] for name, pair in _spreads().items()]
    )


def _plot() -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4), layout="constrained")
    for axes, (quantity, title) in zip(figure.subplots(1, 3), _TITLES.items(), strict=True):
        both = np.concatenate([MACROS[quantity].dropna(), held_out()[quantity][MACROS[quantity].notna()]])
        ends = np.array([both.min() / 1.5, both.max() * 1.5])
        axes.fill_between(ends, ends / 2, ends * 2, color="0.92", label="within a factor of 2")
        axes.plot(ends, ends, color="0.6", linewidth=1)
        for marker, (compute, rows) in zip("os^D", MACROS.groupby("compute"), strict=True):
            axes.scatter(rows[quantity], held_out()[quantity][rows.index], 22, marker=marker, label=compute, zorder=2)
        axes.set(xscale="log", yscale="log", xlim=ends, ylim=ends, title=title, xlabel="Measured", ylabel="Modelled")
    figure.axes[1].legend(loc="upper left", frameon=False)
    figure.savefig(ROOT / "docs/images/macros.png", dpi=110)


TABLES = (errors, spreads)

if __name__ == "__main__":
    print(*(f"{name}: float = {value:#.3g}" for name, value in fitted()._asdict().items()), sep="\n")
    print(f"SPREADS = {_spreads()}")
    _plot()
