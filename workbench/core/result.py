"""The result record, and the names of its columns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from workbench.core import display, units
from workbench.core.errors import InputError, WorkbenchError

if TYPE_CHECKING:
    import pandas as pd


class Column(NamedTuple):
    meaning: str
    missing: str = ""  # when a result with figures lacks it


_GENERATION = {
    "first_token_ms": Column(
        "The time of the prefill, which gives the first token of each request", "Except in generation"
    ),
    "token_ms": Column(
        "The mean time of a step after the prefill, which gives one more token of each request",
        "Except in generation, and with one output token",
    ),
    "tokens_s": Column(
        "The batch size × `output_tokens` over `latency_ms`, on all devices together", "Except in generation"
    ),
    "token_energy_pj": Column("A batch's energy, prefill included, over the tokens made", "Except in generation"),
    "cache_bytes": Column("The keys and values of the whole batch at the last step", "Except in generation"),
}
# The batch time is `latency_ms`, or where batches overlap the steady interval between them.
MEANINGS = {
    "model": Column("The model's name"),
    "hardware": Column("The design's name. A changed preset keeps its name"),
    "mode": Column("`latency`, `throughput`, `training` or `generation`"),
    "fidelity": Column("`estimate`, `simulate` or `verify`"),
    "status": Column(
        "`ok`, `infeasible`, `unsupported`, `mismatch` or `error`. Only `ok` and `mismatch` come with figures"
    ),
    "reason": Column("What went wrong", "When the status is `ok`"),
    "latency_ms": Column(
        "The time of one batch from input to output, of one training step, or of all tokens of a batch of requests. In"
        " throughput mode it is the time through the empty pipeline"
    ),
    "throughput_samples_s": Column("The batch size over the batch time"),
    "cycles": Column("`latency_ms` in clock periods", "On a cluster"),
    "energy_pj": Column(
        "The energy of one sample: a batch's dynamic energy, plus static power × the batch time, over the batch size. "
        "It includes global memory and the links to it. On a cluster it is only the devices'. In generation a sample "
        "is one request"
    ),
    "power_mw": Column("A batch's energy over the batch time"),
    "area_mm2": Column(
        "The whole chip, used or not, with its off-chip links and without external DRAM",
        "On a cluster, and on a crossbar chip with no `technology_nm`",
    ),
    "peak_power_mw": Column("Leakage, and every unit at its highest rate. It does not depend on the model"),
    "tops_per_w": Column(
        "Two operations for each multiply-accumulate, over the energy in pJ", "Without multiply-accumulates"
    ),
    "utilization": Column(
        "From 0 to 1: the multiply-accumulates done on the crossbars, arrays or devices, over those that all of them "
        "could do in the batch time",
        "Without such multiply-accumulates",
    ),
    "used_local_memory_bytes": Column(
        "The most that one core needs, a systolic chip's SRAM holds, or one device holds. Under SimDIT's rules, the "
        "most that one kernel's tiles take"
    ),
    "used_global_memory_bytes": Column(
        "On a crossbar chip: constants, the inputs, outputs and spills of each batch in flight, and the weights if "
        "they are reloaded. On a systolic chip: weights, optimizer state and the peak of other tensors in DRAM",
        "On a cluster, and for a SimDIT spec",
    ),
    "used_core_count": Column(
        "The cores that have work, or the devices that hold part of the model", "Under SimDIT's rules"
    ),
    "used_crossbar_count": Column(
        "The crossbars that hold weights, copies included. One that is rewritten, or has several weight sets, counts "
        "once",
        "Except on a crossbar chip",
    ),
    "instruction_count": Column("The lengths of all cores' lists of instructions, added up", "At `estimate`"),
    "compile_time_s": Column(
        "Your computer's time to map the model and, past `estimate`, to write the program. It varies between runs",
        "On a cluster, and from `wb.simulate`",
    ),
    "bottleneck": Column(
        "The resource with most of the critical path, and the layer with most of that, as in `crossbars in conv1`"
    ),
    "max_error": Column(
        "The largest difference from the reference's outputs, over their largest magnitude", "Except at `verify`"
    ),
    "snr_db": Column(
        "The power of the float model's outputs over that of the error from quantisation and noise",
        "Unless asked for. A cluster has none",
    ),
    **_GENERATION,
}
COLUMNS, GENERATION_COLUMNS = tuple(MEANINGS), tuple(_GENERATION)

# The columns of `analyze`.
COUNT_COLUMNS = ("parameters", "macs", "flops", "bytes_accessed", "footprint_bytes", "peak_footprint_bytes", "io_bytes")

# The columns that every back end's tables start with. A back end may add more.
_TABLE_MEANINGS = {
    "layers": {
        "layer": "its name, from the model's node.",
        "start_ms": "when its work starts.",
        "end_ms": "when its work ends. Except on a systolic chip, layers overlap, so their times do not add up.",
        "busy_ms": (
            "on a crossbar chip, its time on its busiest core. On a systolic chip, its whole time, with stalls. In a "
            "cluster's training step, forward plus backward. No row exceeds `latency_ms`, but their sum may."
        ),
        "energy_pj": "its dynamic energy, and a share of the leakage or idle energy by busy time.",
        "area_mm2": (
            "its share of the whole chip: of the macros by the crossbars that it holds, and of all else by busy time. "
            "Missing where the result has no area."
        ),
    },
    "components": {
        "component": "its name. Each kind of hardware has its own.",
        "energy_pj": "of all such components together.",
        "area_mm2": "of all such components together.",
        "dynamic_pj": "the part of `energy_pj` that is spent on work. Missing on a cluster.",
        "static_pj": "the part that leaks, or is spent waiting at a given rate. Missing on a cluster.",
    },
    "breakdown": {
        "layer": "as in `layers`.",
        "component": "as in `components`.",
        "energy_pj": "what the layer spends in the component.",
        "area_mm2": "the layer's share of the component, on a chip.",
    },
    "cores": {
        "core": "its number, from 0.",
        "row": "its row in the mesh. On a cluster, its node.",
        "column": "its column in the mesh. On a cluster, its place in the node.",
        "layer": "the layer that keeps it busiest. Missing if it is idle.",
        "busy_ms": "its time at work, without waiting for others. At most `latency_ms`.",
        "used_local_memory_bytes": "the memory that it needs. A systolic chip's cores all have the one memory.",
    },
    "timeline": {
        "core": "as in `cores`.",
        "layer": "as in `layers`.",
        "activity": "what the core does. Each kind of hardware has its own activities.",
        "start_ms": "when the span starts.",
        "end_ms": "when it ends.",
    },
}
TABLE_COLUMNS = {name: tuple(columns) for name, columns in _TABLE_MEANINGS.items()}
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

    columns = "".join(f"\n    {column}: {meaning}" for column, meaning in _TABLE_MEANINGS[name].items())
    built.__doc__ = f"{description}\n\nColumns:{columns}"
    return cached_property(built)


class Result:
    """One evaluated design: the result columns, and tables that explain them.

    Each table is a DataFrame that is built on first use, and is empty if the result has no figures. Its times are for
    one batch, from its start, and its energies are for one sample.

    Attributes:
        accuracy: the `AccuracyReport`, if `evaluate` was given `accuracy=True`.
        strategy: the `Strategy` by which a cluster split the model.
        shortfall: for an `infeasible` design, what is needed over what there is.
    """

    # The parts above this one fill these in, and own their types.
    accuracy: Any = None  # the full simulation's `AccuracyReport`, where one was asked for
    strategy: Any = None  # the `Strategy` by which a cluster split the model
    _provenance: Callable[..., Any] | None = None
    _chip: Any = None  # the design's `Hardware`, for tables that show its fields
    _source: Any = None  # the back end's `Tables`
    _rate_samples_s: float | None = None  # at which energy and power are given, if not at the hardware's own
    _remark: Callable[[], str] | None = None  # on what is easy to misread here. A sweep's trials do not pay for it

    def __init__(
        self,
        values: Mapping[str, Any],
        tables: Mapping[str, Callable[[], pd.DataFrame]] | None = None,
        shortfall: float | None = None,
    ) -> None:
        self._values: dict[str, Any] = dict.fromkeys(COLUMNS)
        self._tables = dict(tables or {})
        self._widths: dict[str, int] = {}  # of single layers, as `GLOB:FIELD`
        self.shortfall = shortfall
        self._set(**values)

    def to_dict(self) -> dict[str, Any]:
        """The result columns as plain Python values, with None where one does not apply."""
        return dict(self._values)

    def _set(self, **values: Any) -> Result:
        """Fill in columns, before a user has the result. NumPy's scalars become plain ones."""
        self._values |= {name: value.item() if hasattr(value, "item") else value for name, value in values.items()}
        return self

    def _design(self) -> dict[str, Any]:
        """The widths of single layers and the hardware's fields, for tables that show them."""
        return self._widths | (self._chip.settings() if self._chip else {})

    def _parts(self) -> dict[str, tuple[float, float | None]]:
        """Each component's `energy_pj` and `area_mm2`, as in `components` but cheap enough for every trial."""
        return self._source.totals() if self._source else {}

    @cached_property
    def _remarks(self) -> list[str]:
        return [remark] if self._remark and (remark := self._remark()) else []

    def _caveats(self) -> list[str]:
        return [*(self._chip.caveats() if self._chip else ()), *self._remarks]

    def __repr__(self) -> str:
        title, note, main = self._card()
        rows = [f"  {display.label(name):<20}{units.quantity(name, x)}" for name, x in main.items() if x is not None]
        return "\n".join([f"{title or 'Result'} ({note})", *rows, *self._remarks])

    def _repr_html_(self) -> str:
        remarks = "".join(f"<p>{display.escape(remark)}</p>" for remark in self._remarks)
        columns = display.folded("All columns", display.values_html(self._values))
        return display.card_html(*self._card(), remarks + columns)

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
        """`ok`, `infeasible`, `unsupported`, `mismatch` or `error`. Unless it is `ok`, the column `reason` says why."""
        return str(self._values["status"])

    @cached_property
    def metrics(self) -> pd.Series:
        """The result columns as a pandas Series, with None where one does not apply."""
        from workbench.core.series import Metrics

        return Metrics(self._values, dtype=object)

    @cached_property
    def bands(self) -> pd.DataFrame:
        """The known error of `energy_pj` and `area_mm2`, a row each. A cluster has none, and so no rows.

        Columns:
            low: the figure if every component costs less than modelled, each by its known factor of error.
            value: the result's own figure.
            high: the figure if every component costs that much more.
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
        """The `Provenance`: the versions, model, hardware and options, and a command that gives the same numbers."""
        if self._provenance is None:
            raise InputError("Only a result of `evaluate` has a record. For a program's, keep the program's folder.")
        return self._provenance()

    def explain(self) -> pd.DataFrame:
        """The critical path: a row for each resource in each layer, largest share first.

        It is the chain of work that sets the latency or, in throughput mode, the interval between batches.

        Columns:
            resource: what takes the time. Each kind of hardware has its own resources.
            layer: as in `layers`.
            share: of the whole time. The column adds up to 1.
            field: the hardware field to double for this resource. Missing unless that should shorten the whole time by
                3%. Fields that must shrink, such as `clock_period_ns` and `launch_us`, are never named.
        """
        return self._explanation.copy()

    @cached_property
    def _explanation(self) -> pd.DataFrame:
        from workbench.core import explanation

        return self._tables.get("explanation", explanation.table)()

    layers = _table("layers", "A row for each layer. A node that was folded or fused, or needs no work, has none.")
    components = _table("components", "A row for each kind of component.")
    breakdown = _table("breakdown", "A row for each pair of layer and component that has energy or area.")
    cores = _table("cores", "A row for each core or device, idle ones included.")
    timeline = _table(
        "timeline",
        "A row for each span of work. Spans of different activities can overlap on one core. The table is meant for "
        "drawing, so take totals from `layers` and `cores`.",
    )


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
