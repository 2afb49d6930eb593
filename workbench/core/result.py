"""The result record, and the names of its columns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from workbench.core import display, units
from workbench.core.errors import InputError, WorkbenchError

if TYPE_CHECKING:
    import pandas as pd

GENERATION_COLUMNS = ("first_token_ms", "token_ms", "tokens_s", "token_energy_pj", "cache_bytes")
COLUMNS = (
    "model",
    "hardware",
    "mode",
    "fidelity",
    "status",
    "reason",
    "latency_ms",
    "throughput_samples_s",
    "cycles",
    "energy_pj",
    "power_mw",
    "area_mm2",
    "peak_power_mw",
    "tops_per_w",
    "utilization",
    "used_local_memory_bytes",
    "used_global_memory_bytes",
    "used_core_count",
    "used_crossbar_count",
    "instruction_count",
    "compile_time_s",
    "bottleneck",
    "max_error",
    "snr_db",
    *GENERATION_COLUMNS,
)

# The columns of `analyze`.
COUNT_COLUMNS = ("parameters", "macs", "flops", "bytes_accessed", "footprint_bytes", "peak_footprint_bytes", "io_bytes")

# The columns that every back end's tables start with. A back end may add more.
TABLE_COLUMNS = {
    "layers": ("layer", "start_ms", "end_ms", "busy_ms", "energy_pj", "area_mm2"),
    "components": ("component", "energy_pj", "area_mm2", "dynamic_pj", "static_pj"),
    "breakdown": ("layer", "component", "energy_pj", "area_mm2"),
    "cores": ("core", "row", "column", "layer", "busy_ms", "used_local_memory_bytes"),
    "timeline": ("core", "layer", "activity", "start_ms", "end_ms"),
}
_TABLE_TYPES = {
    column: "float64" if column.endswith(("_ms", "_pj", "_mm2")) else "int64"
    for columns in TABLE_COLUMNS.values()
    for column in columns
    if column not in ("layer", "component", "activity")
}


def _table(name: str, description: str) -> cached_property[pd.DataFrame]:
    def built(result: Result) -> pd.DataFrame:
        build = result._tables.get(name)
        return build() if build else table(name, **dict.fromkeys(TABLE_COLUMNS[name], ()))

    built.__doc__ = description
    return cached_property(built)


class Result:
    """One evaluated design: the result columns, and tables that explain them.

    Tables are built on first use, so that a sweep pays only for the columns.
    """

    # The parts above this one fill these in, and own their types.
    accuracy: Any = None  # the full simulation's `AccuracyReport`, where one was asked for
    strategy: Any = None  # the `Strategy` by which a cluster split the model
    _provenance: Callable[..., Any] | None = None
    _chip: Any = None  # the design's `Hardware`, for tables that show its fields
    _source: Any = None  # the back end's `Tables`
    _rate_samples_s: float | None = None  # at which energy and power are given, if not at the hardware's own

    def __init__(
        self,
        values: Mapping[str, Any],
        tables: Mapping[str, Callable[[], pd.DataFrame]] | None = None,
        shortfall: float | None = None,
    ) -> None:
        self._values: dict[str, Any] = dict.fromkeys(COLUMNS)
        self._tables = dict(tables or {})
        self.shortfall = shortfall
        self._set(**values)

    def to_dict(self) -> dict[str, Any]:
        """The result columns as plain Python values, with None where one does not apply."""
        return dict(self._values)

    def _set(self, **values: Any) -> Result:
        """Fill in columns, before a user has the result. NumPy's scalars become plain ones."""
        self._values |= {name: value.item() if hasattr(value, "item") else value for name, value in values.items()}
        return self

    def _parts(self) -> dict[str, tuple[float, float | None]]:
        """Each component's `energy_pj` and `area_mm2`, as in `components` but cheap enough for every trial."""
        return self._source.totals() if self._source else {}

    def __repr__(self) -> str:
        title, note, main = self._card()
        rows = [f"  {display.label(name):<20}{units.quantity(name, x)}" for name, x in main.items() if x is not None]
        return "\n".join([f"{title or 'Result'} ({note})", *rows])

    def _repr_html_(self) -> str:
        return display.card_html(*self._card(), display.folded("All columns", display.values_html(self._values)))

    def _card(self) -> tuple[str, str, dict[str, Any]]:
        values = self._values
        title = " on ".join(str(values[name]) for name in ("model", "hardware") if values[name])
        outcome = f"the bottleneck is {values['bottleneck']}" if values["bottleneck"] else self.status
        if self.status != "ok":
            outcome = f"{self.status}: {values['reason']}"
        rate = self._rate_samples_s and f"energy and power at {display.rate(self._rate_samples_s)}"
        note = " · ".join(str(part) for part in (values["mode"], values["fidelity"], rate, outcome) if part)
        shown = "latency_ms", *display.headline(values["mode"]), "max_error", "snr_db"
        return title, note, {name: values[name] for name in shown}

    @property
    def status(self) -> str:
        return str(self._values["status"])

    @cached_property
    def metrics(self) -> pd.Series:
        """The result columns."""
        from workbench.core.series import Metrics

        return Metrics(self._values, dtype=object)

    @cached_property
    def bands(self) -> pd.DataFrame:
        """The known error of `energy_pj` and `area_mm2`, a row each: `low`, `value` and `high`.

        Every component is taken to be off the same way by its spread. Hardware with no known error has no rows.
        """
        import pandas as pd

        spreads, rows = self._chip._spreads() if self._chip and self.status == "ok" else {}, {}
        for index, column in enumerate(("energy_pj", "area_mm2")):
            if spreads and self._values[column] is not None:
                parts = self.components[column].to_numpy()
                factors = [spreads[name][index] for name in self.components["component"]]
                rows[column] = (parts / factors).sum(), self._values[column], (parts * factors).sum()
        return pd.DataFrame.from_dict(rows, orient="index", columns=["low", "value", "high"], dtype=float)

    def provenance(self) -> Any:
        """A record to print: the versions, model, hardware and options, and a command that gives the same numbers."""
        if self._provenance is None:
            raise InputError("Only a result of `evaluate` has a record. For a program's, keep the program's folder.")
        return self._provenance()

    def explain(self) -> pd.DataFrame:
        """The critical path, largest share first: `resource`, `layer`, `share` of the time, and `field`.

        `field` is the one to double for that resource, or None if none would shorten the whole time by 3%.
        In throughput mode the time is the interval between batches.
        """
        return self._explanation.copy()

    @cached_property
    def _explanation(self) -> pd.DataFrame:
        from workbench.core import explanation

        return self._tables.get("explanation", explanation.table)()

    layers = _table("layers", "One row per layer. Layers overlap in time, so only their energies add up.")
    components = _table("components", "Energy per sample and area of each kind of component.")
    breakdown = _table("breakdown", "Energy per sample for each pair of layer and component.")
    cores = _table("cores", "One row per core or device, with the layer that keeps it busiest.")
    timeline = _table("timeline", "Spans of work on each core or device.")


def failure(error: Exception) -> Result:
    """The result of a design whose evaluation ended in `error`."""
    if isinstance(error, WorkbenchError):
        return Result({"status": error.status, "reason": str(error)}, shortfall=getattr(error, "shortfall", None))
    reason = f"{type(error).__name__}: {error}"
    if isinstance(error, MemoryError):
        reason = "This computer ran out of memory. Use a smaller batch or model, or a lower fidelity."
    return Result({"status": "error", "reason": reason})


def table(name: str, /, **columns: Any) -> pd.DataFrame:
    """One of a result's tables, with its common columns first and of their common types."""
    import pandas as pd

    common = TABLE_COLUMNS[name]
    frame = pd.DataFrame({column: columns[column] for column in common} | columns)
    return frame.astype({column: _TABLE_TYPES[column] for column in common if column in _TABLE_TYPES})
