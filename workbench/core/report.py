"""From what a back end measured to a result, so that a column or a table means the same on every kind of hardware."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from workbench.core.errors import InfeasibleError
from workbench.core.result import TABLE_COLUMNS, Result, table

if TYPE_CHECKING:
    import pandas as pd

Columns = Mapping[str, Any]  # for each name an array, or one value for all rows
_ROUNDING = 1e-9  # by which a rate that was worked out from the latency may exceed the hardware's own
_ADVICE = {
    "latency": " in latency mode. Try throughput mode, in which samples may overlap",
    "generation": ". A sample is a whole request: for a rate of tokens, divide it by output_tokens",
}


def report(
    *,
    batch: int,
    latency_ns: float,
    batch_pj: float,
    interval_ns: float | None = None,
    period_ns: float | None = None,
    macs: float | None = None,
    at_peak_ns: float | None = None,
    tables: Tables | None = None,
    explain: Callable[[], pd.DataFrame] | None = None,
    **columns: Any,
) -> Result:
    """An `ok` result with the columns that follow from one batch's time and energy, and any other `columns`.

    Args:
        batch: the samples in a batch.
        latency_ns: from its inputs to its outputs.
        batch_pj: its energy, with the leakage of the time for which it has the hardware.
        interval_ns: that time, where batches overlap. Otherwise it is the latency.
        period_ns: of the clock, if there is one.
        macs: the batch's multiply-accumulates.
        at_peak_ns: what they would take at the whole machine's peak rate.
        explain: builds the table of `Result.explain`.
    """
    time_ns = interval_ns or latency_ns
    values = {
        "status": "ok",
        "latency_ms": latency_ns / 1e6,
        "throughput_samples_s": batch * 1e9 / time_ns,
        "cycles": round(latency_ns / period_ns) if period_ns else None,
        "energy_pj": batch_pj / batch,
        "power_mw": batch_pj / time_ns,
        "tops_per_w": 2 * macs / batch_pj if macs and batch_pj else None,
        "utilization": at_peak_ns / time_ns if at_peak_ns else None,
        **columns,
    }
    builders = {name: getattr(tables, name) for name in TABLE_COLUMNS} if tables else {}
    result = Result(values, builders | ({"explanation": explain} if explain else {}))
    result._source = tables
    return result


def at_rate(result: Result, rate_samples_s: float, mode: str) -> Result:
    """Add the idle time of a rate to a result that no user has yet. Raises InfeasibleError above its throughput."""
    values, tables, rate = result.to_dict(), result._source, float(rate_samples_s)
    own = values["throughput_samples_s"]
    if rate > own * (1 + _ROUNDING):
        if result.status != "ok":  # a failed verification is the graver news
            return result
        raise InfeasibleError(_too_slow(rate, own) + _ADVICE.get(mode, ""), rate / own)
    idle_share, idle_mw = max(1 - rate / own, 0.0), tables.idle_mw()
    tables.idle_pj = idle_mw * idle_share * 1e9 / rate
    running_pj = values["energy_pj"]
    energy_pj = running_pj + tables.idle_pj.sum()
    growth = energy_pj / running_pj if running_pj else 1.0
    result._rate_samples_s = rate
    return result._set(
        energy_pj=energy_pj,
        power_mw=values["power_mw"] * (rate / own) + idle_mw.sum() * idle_share,
        tops_per_w=values["tops_per_w"] and values["tops_per_w"] / growth,
        token_energy_pj=values["token_energy_pj"] and values["token_energy_pj"] * growth,
    )


def _too_slow(rate: float, own: float) -> str:
    """With as many digits as tell the two apart."""
    digits = next(count for count in range(4, 18) if f"{rate:.{count}g}" != f"{own:.{count}g}")
    return f"needs {rate:,.12g} samples a second; the hardware reaches {float(f'{own:.{digits}g}'):,.12g}"


class Shares(NamedTuple):
    """How the energy of one sample, and the area, divide. Arrays are [layer, component]."""

    energy_pj: np.ndarray
    area_mm2: np.ndarray | None = None
    static_pj: np.ndarray | None = None  # the part of `energy_pj` that is leakage, or is spent idle at a rate

    def with_idle(self, idle_pj: np.ndarray) -> Shares:
        """`idle_pj` is by component. Layers share it as they share the leakage, or without any as the energy."""
        like = self.static_pj if self.static_pj is not None and self.static_pj.any() else self.energy_pj
        weights = like.sum(axis=1)
        added_pj = np.outer(weights / (weights.sum() or 1), idle_pj)
        static_pj = None if self.static_pj is None else self.static_pj + added_pj
        return Shares(self.energy_pj + added_pj, self.area_mm2, static_pj)


class Tables(ABC):
    """A result's tables. A back end gives its shares and its times, and none is asked for until a table is read."""

    layer_names: Sequence[str]
    component_names: Sequence[str]
    idle_pj: np.ndarray | None = None  # by component, what waiting for the next sample adds at a rate

    def idle_mw(self) -> np.ndarray:
        """By component, while the hardware holds its weights and waits. Only `rate_samples_s` needs it."""
        raise NotImplementedError

    @abstractmethod
    def shares(self) -> Shares: ...

    @abstractmethod
    def layer_columns(self) -> Columns:
        """`start_ms`, `end_ms`, `busy_ms` and any of its own."""

    @abstractmethod
    def core_columns(self) -> Columns:
        """`busy_ms`, `used_local_memory_bytes`, `row`, `column`, and in `layer` the number of the busiest."""

    @abstractmethod
    def span_columns(self) -> Columns:
        """`core`, `layer` as a number, `activity`, `start_ms`, `end_ms` and any of its own, in any order."""

    def layers(self) -> pd.DataFrame:
        energy_pj, area_mm2, _ = self._shares
        totals = {"energy_pj": energy_pj.sum(axis=1), "area_mm2": area_mm2.sum(axis=1)}
        return table("layers", layer=self._names, **totals, **self.layer_columns())

    def components(self) -> pd.DataFrame:
        energy_pj, area_mm2, static_pj = self._shares
        return table(
            "components",
            component=self.component_names,
            energy_pj=energy_pj.sum(axis=0),
            area_mm2=area_mm2.sum(axis=0),
            dynamic_pj=(energy_pj - static_pj).sum(axis=0),
            static_pj=static_pj.sum(axis=0),
        )

    def totals(self) -> dict[str, tuple[float, float | None]]:
        """The energy and area of `components`, without pandas."""
        energy_pj, area_mm2 = (each.sum(axis=0).tolist() for each in self._shares[:2])
        areas = (None if math.isnan(each) else each for each in area_mm2)
        return dict(zip(self.component_names, zip(energy_pj, areas, strict=True), strict=True))

    def breakdown(self) -> pd.DataFrame:
        energy_pj, area_mm2, _ = self._shares
        layers, components = np.nonzero((energy_pj > 0) | (area_mm2 > 0))
        return table(
            "breakdown",
            layer=self._names[layers],
            component=np.array(self.component_names, object)[components],
            energy_pj=energy_pj[layers, components],
            area_mm2=area_mm2[layers, components],
        )

    def cores(self) -> pd.DataFrame:
        columns = dict(self.core_columns())
        works = np.asarray(columns["busy_ms"]) > 0
        columns["layer"] = np.where(works, self._names[columns["layer"]], np.array(None))
        return table("cores", core=np.arange(len(works)), **columns)

    def timeline(self) -> pd.DataFrame:
        columns = dict(self.span_columns())
        columns["layer"] = self._names[columns["layer"]]
        return table("timeline", **columns).sort_values(["core", "start_ms"], kind="stable", ignore_index=True)

    @cached_property
    def _shares(self) -> list[np.ndarray]:
        shares = self.shares() if self.idle_pj is None else self.shares().with_idle(self.idle_pj)
        return [np.full(shares.energy_pj.shape, np.nan) if each is None else each for each in shares]

    @cached_property
    def _names(self) -> np.ndarray:
        return np.array(self.layer_names, object)
