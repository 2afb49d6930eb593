"""What lets a loop be written out: its counters are computed at once, and the arrays that it fills are not copied."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto
from onnx.helper import tensor_dtype_to_np_dtype

from workbench.model.importers.tflite.step import RULES, Step
from workbench.model.importers.tflite.values import Value

_MOST_COUNTERS = 16
_MOST_ROWS = 10_000
_FOLDS: dict[str, Callable[..., Any]] = {
    "ADD": lambda s, a, b: a + b,
    "SUB": lambda s, a, b: a - b,
    "MUL": lambda s, a, b: a * b,
    "LESS": lambda s, a, b: a < b,
    "LESS_EQUAL": lambda s, a, b: a <= b,
    "GREATER": lambda s, a, b: a > b,
    "LOGICAL_AND": lambda s, a, b: a & b,
    "CAST": lambda s, x: x,
    "RESHAPE": lambda s, x, *_: x.reshape(s.outputs[0].shape),
    "EXPAND_DIMS": lambda s, x, _: x.reshape(s.outputs[0].shape),
    "CONCATENATION": lambda s, *parts: np.concatenate(parts, s.option("Axis")),
    "PACK": lambda s, *parts: np.stack(parts, s.option("Axis")),
}


def _is_counter(x: Value) -> bool:
    data = x.tensor.data
    return data is not None and data.dtype.kind in "ib" and data.size <= _MOST_COUNTERS and not x.tensor.quantization


def _rows(s: Step, x: Value) -> list[str] | None:
    if x.rows is None and x.is_constant and x.rank > 1 and x.shape[0] <= _MOST_ROWS:
        return [s.add("Gather", s.writer.read(x), s.ints([row]), part="row") for row in range(x.shape[0])]
    return [s.writer.read(x)] if x.rows is None and x.tensor.signature[:1] == (1,) else x.rows


def _filled(kind: str, s: Step) -> list[str] | None:
    """The rows of the result. A step writes its own between two slices of the array, or with one update."""
    if kind == "CONCATENATION" and s.option("Axis") == 0 and any(x.rows is not None for x in s.operands):
        parts = [_rows(s, x) for x in s.operands]
        return None if None in parts else [row for part in parts for row in part or ()]
    if kind not in ("SLICE", "DYNAMIC_UPDATE_SLICE") or not (s[0].is_constant or s[0].rows) or not s[2].is_constant:
        return None
    if kind == "SLICE" and s[1].is_constant:
        (first, *starts), (count, *sizes) = s[1].integers(), s[2].integers()
        if not any(starts) and set(sizes) == {-1} and (rows := _rows(s, s[0])):
            return rows[first:] if count < 0 else rows[first : first + count]
    if kind != "SLICE" and s[1].shape == (1, *s[0].shape[1:]) and (rows := _rows(s, s[0])):
        place = min(max(s[2].integers()[0], 0), len(rows) - 1)
        return [*rows[:place], s.read(1), *rows[place + 1 :]]
    return None


def shortcut(kind: str, s: Step) -> bool:
    """Whether it has converted this operator of a subgraph."""
    y = s.outputs[0]
    if kind in _FOLDS and y.real_type != TensorProto.FLOAT and all(x and _is_counter(x) for x in s.inputs):
        data = np.asarray(_FOLDS[kind](s, *(x.tensor.data for x in s.operands)))
        y.tensor = replace(
            y.tensor, shape=data.shape, data=data.astype(tensor_dtype_to_np_dtype(y.tensor.element_type))
        )
        return True
    if kind == "RESHAPE" and s[0].rank > 1 and y.tensor.signature == (1, *s[0].shape):
        s.move(s.add("Unsqueeze", s.read(0), s.ints([0])))  # A row, in which the batch comes second.
        return True
    if (rows := _filled(kind, s)) is None:
        return False
    if rows:
        s.move(s.add("Concat", *rows, axis=0))
    else:
        RULES[kind](s)
    y.rows = rows
    return True
