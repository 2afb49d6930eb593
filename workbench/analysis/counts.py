"""`Analysis`: a workload's counts, as numbers or as formulas."""

from __future__ import annotations

import itertools
import math
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from workbench.analysis.kernels import PEAK, Row
from workbench.analysis.peaks import contenders
from workbench.core import display, units
from workbench.core.errors import InputError, WorkbenchWarning
from workbench.core.result import COUNT_COLUMNS as COLUMNS
from workbench.ir.conditions import Condition
from workbench.ir.sizes import Binding, Dim, total
from workbench.model.dimensions import checked_size
from workbench.model.source import Option

if TYPE_CHECKING:
    import pandas as pd

    from workbench.analysis.formulas import Formulas

# Limit: Points in a grid of `analyze`. Refused: Take fewer sizes, or use the formulas.
MAX_GRID_POINTS = 100_000


class Analysis:
    """What a model needs, whatever the hardware. Get one from `analyze`. `analysis["flops"]` gives one total.

    Attributes:
        free: the names of the free dimensions. With none, counts are ints; otherwise they are SymPy expressions.
    """

    def __init__(
        self,
        header: Mapping[str, Any],
        rows: Sequence[Row],
        free: Mapping[str, Option],
        conditions: Mapping[Condition, str],
    ) -> None:
        self.free = tuple(free)
        self._header, self._options, self._conditions = dict(header), free, conditions
        self._rows = rows

    def __getitem__(self, column: str) -> Any:
        return self.to_dict()[column]

    def __iter__(self) -> Iterator[str]:
        return iter(self.to_dict())

    def __repr__(self) -> str:
        return f"<Analysis of {self._header['model']}: {self._note}>"

    def to_dict(self) -> dict[str, Any]:
        """What was analysed, then the totals."""
        return self._header | self._totals

    @cached_property
    def metrics(self) -> pd.Series:
        """The same as `to_dict()`, as a pandas Series."""
        import pandas as pd

        return pd.Series(self.to_dict(), dtype=object)

    @cached_property
    def layers(self) -> pd.DataFrame:
        """One row per layer, with its gradients and updates. The peak is the most in use while the layer runs.

        A decoder has a row for each layer of all its blocks together, in each `phase`.
        """
        if self._header["mode"] == "generation":
            return self._table("layer", "operator", "phase")
        table = self._table("layer")
        operators = {row.layer: row.operator for row in self._rows if row.phase in ("forward", "loss")}
        table.insert(1, "operator", table["layer"].map(operators))
        return table

    @cached_property
    def phases(self) -> pd.DataFrame:
        """One row for each of forward, loss, backward and update that the mode has, or for prefill and decode."""
        return self._table("phase")

    @cached_property
    def operators(self) -> pd.DataFrame:
        """One row per phase and operator."""
        return self._table("phase", "operator")

    def grid(self, **sizes: int | Iterable[int]) -> pd.DataFrame:
        """The totals at every combination of sizes of the free dimensions, such as `grid(batch=[1, 8], seq=128)`.

        Where the model cannot be built, the counts are null and a warning says why.
        """
        table, refused = self._evaluated(self._axes(sizes))
        if refused:
            share = f"{len(refused)} of {len(table)} points"
            message = f"{self._header['model']} is not valid at {share}, such as {refused[0]}."
            warnings.warn(message, WorkbenchWarning, stacklevel=2)
        return table

    def _evaluated(self, axes: Mapping[str, Sequence[int]]) -> tuple[pd.DataFrame, list[str]]:
        """The grid, and why each of its empty rows is."""
        import pandas as pd

        rows, refused = [], []
        for point in itertools.product(*axes.values()):
            binding = dict(zip(axes, point, strict=True))
            at = Binding(binding)
            if reason := self._refusal(binding, at):
                refused.append(f"{', '.join(f'{name}={size}' for name, size in binding.items())}: {reason}")
            rows.append([*point, *(None if reason else max(map(at, self._sums[column])) for column in COLUMNS)])
        return _with_numbers(pd.DataFrame(rows, columns=[*axes, *COLUMNS], dtype=object), [*axes, *COLUMNS]), refused

    def _axes(self, sizes: Mapping[str, Any]) -> dict[str, list[int]]:
        if set(sizes) != set(self.free):
            wanted = f"sizes for the free dimensions: {', '.join(self.free)}" if self.free else "a free dimension"
            raise InputError(
                f"A grid needs {wanted}. It got {', '.join(sizes) or 'none'}; analyze(free=...) frees others."
            )
        axes = {
            name: list(itertools.islice(given, MAX_GRID_POINTS + 1))
            if isinstance(given, Iterable) and not isinstance(given, str)
            else [given]
            for name, given in sizes.items()
        }
        if math.prod(map(len, axes.values())) > MAX_GRID_POINTS:
            raise InputError(f"A grid may have {MAX_GRID_POINTS:,} points. Take fewer sizes, or use the formulas.")
        return {name: [checked_size(name, size) for size in axis] for name, axis in axes.items()}

    def _refusal(self, binding: Mapping[str, int], at: Binding) -> str | None:
        for name, size in binding.items():
            if need := self._options[name].unmet_by(size):
                return f"{name} must be {need}"
        # In the graph's order, so a size is checked before anything divides by it.
        for condition, reason in self._conditions.items():
            if (value := at(condition.size)) < 0 or (condition.exact and value):
                return reason
        return None

    @staticmethod
    def _summed(counts: Sequence[Mapping[str, Dim]]) -> dict[str, list[Dim]]:
        """Each column as the sizes whose maximum it is, which is one sum for all but the peak."""
        sums = {column: [total(row[column] for row in counts)] for column in COLUMNS if column != PEAK}
        return sums | {PEAK: contenders(row[PEAK] for row in counts) or [0]}

    @cached_property
    def _sums(self) -> dict[str, list[Dim]]:
        return self._summed([row.counts for row in self._rows])

    @cached_property
    def _totals(self) -> dict[str, Any]:
        return self._shown(self._sums)

    @cached_property
    def _formulas(self) -> Formulas:
        from workbench.analysis.formulas import Formulas

        return Formulas()

    def _shown(self, sums: Mapping[str, list[Any]]) -> dict[str, Any]:
        return {column: self._formulas.largest(sums[column]) if self.free else max(sums[column]) for column in COLUMNS}

    def _table(self, *keys: str) -> pd.DataFrame:
        import pandas as pd

        groups = defaultdict(list)
        for row in self._rows:
            groups[tuple(getattr(row, key) for key in keys)].append(row.counts)
        rows = [[*key, *self._shown(self._summed(group)).values()] for key, group in groups.items()]
        return _with_numbers(pd.DataFrame(rows, columns=[*keys, *COLUMNS], dtype=object), () if self.free else COLUMNS)

    @property
    def _note(self) -> str:
        header = self._header
        parts = [header["mode"], *(header[key] for key in ("loss", "optimizer") if header[key])]
        parts += [f"batch {header['batch']}"] if header["batch"] else []
        return ", ".join(parts) + (f"; in terms of {', '.join(self.free)}" if self.free else "")

    def _repr_html_(self) -> str:
        if not self.free:
            rows = [
                [row["phase"], *(units.quantity(c, row[c]) for c in COLUMNS)] for row in self.phases.to_dict("records")
            ]
            table = display.table_html(["Phase", *map(display.label, COLUMNS)], rows) if len(rows) > 1 else ""
            return display.card_html(self._header["model"], self._note, self._totals, table)
        lines = []
        for column in COLUMNS:
            title, sizes = display.label(column), self._sums[column]
            if len(sizes) > 1:
                lines.append(
                    display.folded(f"{title}: the largest of {len(sizes)} sums", "".join(map(self._math_html, sizes)))
                )
            else:
                lines.append(f'<div style="opacity:.7;font-size:.85em">{title}</div>{self._math_html(sizes[0])}')
        return display.card_html(self._header["model"], self._note, {}, "".join(lines))

    def _math_html(self, size: Dim) -> str:
        return f'<div style="margin-bottom:.5em">{self._formulas.math_html(size)}</div>'


def _with_numbers(table: pd.DataFrame, columns: Iterable[str]) -> pd.DataFrame:
    """Exact integers where they fit 64 bits, and floats beyond."""
    for column in columns:
        values = table[column]
        huge = any(value is not None and value >= 2**63 for value in values)
        table[column] = values.astype("float64" if huge else "Int64" if values.isna().any() else "int64")
    return table
