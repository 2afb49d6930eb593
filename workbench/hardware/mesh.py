"""The shape of the on-chip mesh, and tables of what a flit costs between its nodes."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from workbench.core.errors import InputError
from workbench.core.units import counted


def default_shape(core_count: int) -> tuple[int, int]:
    """Rows and columns: a full rectangle at most twice as wide as high, or else a square with a short last row."""
    rows = next(rows for rows in range(math.isqrt(core_count), 0, -1) if core_count % rows == 0)
    if core_count // rows <= 2 * rows:
        return rows, core_count // rows
    columns = math.isqrt(core_count - 1) + 1
    return -(-core_count // columns), columns


def checked_shape(core_count: int, rows: int | None, columns: int | None) -> tuple[int, int]:
    """The mesh with the sides that are given."""
    if rows is None and columns is None:
        return default_shape(core_count)
    rows = rows or -(-core_count // (columns or 1))
    columns = columns or -(-core_count // rows)
    if rows * columns != core_count and (rows, columns) != default_shape(core_count):
        raise InputError(
            f"A mesh of {rows} x {columns} has {counted(rows * columns, 'core')}, but core_count is {core_count}. "
            "Make them agree, or leave out mesh_rows and mesh_columns."
        )
    return rows, columns


def _hops(core_count: int, columns: int) -> np.ndarray:
    row, column = np.divmod(np.arange(core_count, dtype=np.int16), np.int16(columns))
    return np.abs(row[:, None] - row) + np.abs(column[:, None] - column)


class FlitCost(NamedTuple):
    """A flit's time or energy: `fixed + per_hop * hops` between cores, and `to_memory` to or from global memory."""

    fixed: float
    per_hop: float
    to_memory: float

    def table(self, core_count: int, columns: int) -> np.ndarray:
        """[source, destination], with global memory as the last node."""
        table = np.full((core_count + 1, core_count + 1), float(self.to_memory))
        between_cores = table[:-1, :-1]
        np.multiply(_hops(core_count, columns), float(self.per_hop), out=between_cores)
        between_cores += self.fixed
        np.fill_diagonal(table, 0.0)
        return table

    @classmethod
    def nearest(cls, table: np.ndarray, columns: int) -> FlitCost:
        """The least-squares line through a table, kept from going negative."""
        hops = _hops(len(table) - 1, columns)
        values, hops = table[:-1, :-1][hops > 0], hops[hops > 0]
        fixed = per_hop = 0.0
        if len(values):
            if hops.var() > 0:
                slope = np.mean((hops - hops.mean()) * values) / hops.var()
                per_hop = float(np.clip(slope, 0, values.mean() / hops.mean()))
            fixed = max(0.0, values.mean() - per_hop * hops.mean())
        return cls(*(round(float(value), 9) for value in (fixed, per_hop, table[:-1, -1].mean())))
