"""Which of the hardware's fields in a table a reader needs. The stored tables keep them all."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from workbench.core.result import COLUMNS

if TYPE_CHECKING:
    import pandas as pd

# A digital macro keeps these, for a sweep that makes it analog.
ANALOG_ONLY = (
    *("adc_bits", "adc_count", "adc_model", "adc_range", "dac_model"),
    *("programming_noise", "read_noise", "drift_exponent", "drift_spread", "drift_time_s"),
)


def acting(rows: pd.DataFrame) -> pd.DataFrame:
    """With a gap where a field has no effect on its row's chip, and without the fields that act on none."""
    shown, emptied = rows.copy(), set()
    for names, chips in _idle(rows):
        for name in (name for name in names if name in rows and chips.any()):
            shown[name] = shown[name].astype(object).where(~chips, None)
            emptied.add(name)
    columns = list(rows)
    if len(rows) and "model" in columns and "hardware" in (varied := columns[: columns.index("model")]):
        emptied |= set(varied) - {*COLUMNS}  # those of a base chip that has no row here
    return shown.drop(columns=[name for name in emptied if shown[name].isna().all()])


def _idle(rows: pd.DataFrame) -> Iterator[tuple[tuple[str, ...], pd.Series]]:
    """Fields, with the rows on which they do not act. A table from a file has no chips to ask."""
    from workbench.hardware.systolic import SystolicHardware

    if "compute" in rows:
        yield ANALOG_ONLY, rows["compute"].isin(["digital"])
    if "rules" in rows and "array_rows" in rows:
        for rules in SystolicHardware._knobs_with({})["rules"].choices or ():
            unused = SystolicHardware.model_construct(rules=rules)._unused_knobs()
            yield unused, rows["rules"].isin([rules]) & rows["array_rows"].notna()
