"""Element-wise functions and reductions. They work in whichever layout their input has."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from onnx import TensorProto

from workbench.core.errors import UnsupportedError
from workbench.model.importers.tflite.naming import CHANNELS_FIRST
from workbench.model.importers.tflite.step import RULES, Step, axis_of, rule
from workbench.model.importers.tflite.values import order_of

_DIRECT = {
    **{name.upper(): name for name in ("Abs", "Ceil", "Cos", "Elu", "Exp", "Floor", "Log", "Neg", "Round", "Sign")},
    **{name.upper(): name for name in ("Sin", "Sqrt", "Tanh", "Add", "Sub", "Mul", "Div", "Pow", "Less", "Greater")},
    **{f"LOGICAL_{name.upper()}": name for name in ("And", "Or", "Not")},
    "LOGISTIC": "Sigmoid",
    "HARD_SWISH": "HardSwish",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "EQUAL": "Equal",
    "LESS_EQUAL": "LessOrEqual",
    "GREATER_EQUAL": "GreaterOrEqual",
    "ADD_N": "Sum",
    "PRELU": "PRelu",
    "SELECT_V2": "Where",
}


def _aligned(s: Step) -> tuple[list[str], bool]:
    """The inputs in one layout in which they broadcast, and whether that is swapped."""
    rank = max(x.rank for x in s.operands)
    if not any(x.is_swapped and x.rank == rank for x in s.operands):
        return [s.writer.read(x) for x in s.operands], False
    names, order = [], order_of(rank, True)
    for x in s.operands:
        if x.rank == rank or not x.rank:
            names.append(s.writer.read(x, bool(x.rank)))
        elif x.is_constant:
            names.append(s.writer.weight(x, order if math.prod(x.shape) > 1 else range(x.rank)))
        else:
            whole = s.add("Unsqueeze", s.writer.read(x), s.ints(range(rank - x.rank)), part="axes")
            names.append(s.add("Transpose", whole, part=CHANNELS_FIRST, perm=order))
    return names, True


def _elementwise(formula: Callable[..., str], s: Step) -> None:
    names, swapped = _aligned(s)
    s.give(formula(s, *names), swapped)


def _direct(operator: str, s: Step, *names: str) -> str:
    return s.add(operator, *names)


def _squared_difference(s: Step, a: str, b: str) -> str:
    return s.add("Pow", s.add("Sub", a, b, part="difference"), s.number(2))


def _floor_divide(s: Step, a: str, b: str) -> str:
    if s[0].real_type == TensorProto.FLOAT:
        return s.add("Floor", s.add("Div", a, b, part="quotient"))
    return s.add("Div", s.add("Sub", a, s.add("Mod", a, b, part="remainder"), part="multiple"), b)


def _floor_modulo(s: Step, a: str, b: str) -> str:
    if s[0].real_type != TensorProto.FLOAT:
        return s.add("Mod", a, b)
    whole = s.add("Floor", s.add("Div", a, b, part="quotient"), part="floor")
    return s.add("Sub", a, s.add("Mul", whole, b, part="multiple"))


_FORMULAS: dict[str, Callable[..., str]] = {
    **{kind: partial(_direct, operator) for kind, operator in _DIRECT.items()},
    "RELU": lambda s, x: s.clip(x, 0, np.inf),
    "RELU6": lambda s, x: s.clip(x, 0, 6),
    "RELU_N1_TO_1": lambda s, x: s.clip(x, -1, 1),
    "RELU_0_TO_1": lambda s, x: s.clip(x, 0, 1),
    "LEAKY_RELU": lambda s, x: s.add("LeakyRelu", x, alpha=s.option("Alpha", 0.0)),
    "GELU": lambda s, x: s.add("Gelu", x, approximate="tanh" if s.option("Approximate") else "none"),
    "SQUARE": lambda s, x: s.add("Mul", x, x),
    "RSQRT": lambda s, x: s.add("Reciprocal", s.add("Sqrt", x, part="root")),
    "CAST": lambda s, x: s.add("Cast", x, to=s.outputs[0].real_type),
    "ZEROS_LIKE": lambda s, x: s.add("Expand", s.number(0), s.add("Shape", x, part="shape")),
    "NOT_EQUAL": lambda s, a, b: s.add("Not", s.add("Equal", a, b, part="equal")),
    "SQUARED_DIFFERENCE": _squared_difference,
    "FLOOR_DIV": _floor_divide,
    "FLOOR_MOD": _floor_modulo,
}
RULES.update({kind: partial(_elementwise, formula) for kind, formula in _FORMULAS.items()})


@rule("SELECT")
def _select(s: Step) -> None:
    if s[0].rank == 1 < s[1].rank:  # It chooses whole rows.
        rows = s.add("Unsqueeze", s.read(0), s.ints(range(1, s[1].rank)), part="rows")
        s.give(s.add("Where", rows, s.read(1), s.read(2)))
    else:
        RULES["SELECT_V2"](s)


def _along_channels(operator: str, s: Step) -> None:
    x, swapped, _ = s.as_it_is()
    if (beta := s.option("Beta", 1.0)) != 1:
        x = s.add("Mul", x, s.number(beta), part="beta")
    s.give(s.add(operator, x, axis=1 if swapped else -1), swapped)


RULES["SOFTMAX"] = partial(_along_channels, "Softmax")
RULES["LOG_SOFTMAX"] = partial(_along_channels, "LogSoftmax")
RULES["L2_NORMALIZATION"] = partial(_along_channels, "LpNormalization")


def _reduced(s: Step, keeps: bool) -> tuple[str, list[int], bool]:
    """The input, the places in it of the axes that the second input names, and whether the result is swapped."""
    x, swapped, order = s.as_it_is()
    axes = {axis_of(axis, len(order)) for axis in s[1].integers()}
    left = [axis for axis in order if keeps or axis not in axes]
    if left != sorted(left) and not keeps and 0 in axes:
        return s.read(0), sorted(axes), False
    return x, sorted(map(order.index, axes)), left != sorted(left)


def _reduce(operator: str, s: Step) -> None:
    keeps = bool(s.option("KeepDims"))
    x, places, swapped = _reduced(s, keeps)
    if not places:
        s.give(x, swapped)
    elif operator == "ReduceMean" and s[0].is_swapped and places == list(range(2, s[0].rank)):
        y = s.add("GlobalAveragePool", x)
        s.give(y if keeps else s.add("Flatten", y, part="flatten"), swapped)
    elif s[0].real_type == TensorProto.BOOL:
        numbers = s.add("Cast", x, part="numbers", to=TensorProto.FLOAT)
        y = s.add(operator, numbers, s.ints(places), keepdims=keeps)
        s.give(s.add("Cast", y, part="truth", to=TensorProto.BOOL), swapped)
    else:
        s.give(s.add(operator, x, s.ints(places), keepdims=keeps), swapped)


_REDUCTIONS = {"MEAN": "Mean", "SUM": "Sum", "REDUCE_PROD": "Prod", "REDUCE_MAX": "Max", "REDUCE_MIN": "Min"}
_REDUCTIONS |= {"REDUCE_ANY": "Max", "REDUCE_ALL": "Min"}
RULES.update({kind: partial(_reduce, f"Reduce{name}") for kind, name in _REDUCTIONS.items()})


def _search(operator: str, s: Step) -> None:
    x, (place,), swapped = _reduced(s, False)
    s.give(s.add(operator, x, axis=place, keepdims=0), swapped)


RULES["ARG_MAX"], RULES["ARG_MIN"] = partial(_search, "ArgMax"), partial(_search, "ArgMin")


@rule("CUMSUM")
def _cumulative_sum(s: Step) -> None:
    x, (place,), swapped = _reduced(s, True)
    s.give(s.add("CumSum", x, s.ints(place), exclusive=s.option("Exclusive"), reverse=s.option("Reverse")), swapped)


@rule("TOPK_V2")
def _top_k(s: Step) -> None:
    if s.outputs[1].real_type != TensorProto.INT64:
        raise UnsupportedError("indices of 16 bits")
    values, indices = s.several("TopK", s.read(0), s.add("Reshape", s.read(1), s.ints([1]), part="k"), count=2)
    s.move(values)
    s.give(indices, index=1)
