"""Pareto fronts."""

from bisect import bisect_left, bisect_right

import numpy as np

_MOST_FOR_SETS = 2048  # rows. Their memory grows with the square.


def non_dominated(costs: np.ndarray) -> np.ndarray:
    """The indices of the rows that no other row beats, best first column first. Lower is better; ties all stay."""
    # In this order a row can be beaten only by one before it.
    order = np.lexsort(costs.T[::-1])
    if len(costs) <= _MOST_FOR_SETS:
        return order[_by_sets(costs[order])]
    kept = _by_staircase(costs, order) if costs.shape[1] <= 3 else _by_elimination(costs, order)
    return np.array(kept, dtype=int)


def _by_sets(rows: np.ndarray) -> np.ndarray:
    """Which of these sorted rows are unbeaten. A set of rows is a string of bits, so no loop runs over them."""
    is_new = np.ones(len(rows), bool)
    is_new[1:] = (rows[1:] != rows[:-1]).any(axis=1)
    distinct, index = rows[is_new], np.arange(is_new.sum())
    alone = np.zeros((len(index), len(index) // 64 + 1), np.uint64)
    alone[index, index // 64] = np.uint64(1) << (index % 64).astype(np.uint64)
    no_worse = np.bitwise_or.accumulate(alone) ^ alone
    for column in distinct.T[1:]:
        ranked = column.argsort(kind="stable")
        no_worse[ranked] &= np.bitwise_or.accumulate(alone[ranked])
    return np.take(~no_worse.any(axis=1), is_new.cumsum() - 1)


def _by_staircase(costs: np.ndarray, order: np.ndarray) -> list[int]:
    """One search a row, however large the front, among the unbeaten pairs of the last two columns so far."""
    rising: list[float] = []
    falling: list[float] = []
    kept, last_kept = [], None
    for index, row in zip(order, np.pad(costs[order], ((0, 0), (0, 3 - costs.shape[1]))).tolist(), strict=True):
        _, second, third = row
        below = bisect_right(rising, second)
        if row == last_kept or not below or falling[below - 1] > third:
            start = end = bisect_left(rising, second)
            while end < len(falling) and falling[end] >= third:
                end += 1
            rising[start:end], falling[start:end], last_kept = [second], [third], row
            kept.append(index)
    return kept


def _by_elimination(costs: np.ndarray, remaining: np.ndarray) -> list[int]:
    kept: list[int] = []
    while len(remaining):
        best, rest = costs[remaining[0]], costs[remaining]
        kept.extend(remaining[(rest == best).all(axis=1)])
        remaining = remaining[(rest < best).any(axis=1)]
    return kept
