"""A user's own operators, each written as others.

A node is replaced when its model is loaded. So the model that workers, sweep folders and onnxruntime get is plain ONNX,
and none of them needs the user's function.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partialmethod
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import helper

from workbench.core.errors import InputError, WorkbenchError
from workbench.core.options import suggestion
from workbench.model.operators.table import OPERATORS, operator_name
from workbench.model.source import attribute_value, every_node
from workbench.storage.keys import shown

OPSET = 20

Rule = TypeVar("Rule", bound=Callable[..., Any])
_RULES: dict[str, Callable[..., Any]] = {}
_DOMAIN = "workbench.own"


def operator(name: str) -> Callable[[Rule], Rule]:
    """Register an operator of your own, `domain::Name`, for the models that are loaded from then on.

    The function gets `op`, then the node's inputs, then its attributes as keywords, and returns its outputs.
    `op.Name(...)` is any ONNX operator as opset 20 defines it; give `outputs=N` for several results.

    >>> @operator("acme::Swish")
    ... def swish(op, x, beta=1.0):
    ...     return x * op.Sigmoid(beta * x)
    """
    if not isinstance(name, str) or not name.rpartition("::")[2].strip():
        raise InputError(f'An operator needs its name, as in @wb.operator("acme::Swish"), not {shown(name)}.')
    domain, _, op_type = (part.strip() for part in name.rpartition("::"))

    def register(rule: Rule) -> Rule:
        if not callable(rule):
            raise InputError(f"The operator {name} must be a function, not {shown(rule)}.")
        _RULES[operator_name(onnx.NodeProto(op_type=op_type, domain=domain))] = rule
        return rule

    return register


def defined() -> tuple[tuple[str, Callable[..., Any]], ...]:
    """For the key of a cache of loaded models."""
    return tuple(_RULES.items())


def are_used(proto: onnx.ModelProto) -> bool:
    return bool(_RULES) and any(operator_name(node) in _RULES for node in every_node(proto))


def as_functions(proto: onnx.ModelProto) -> None:
    """In place, each node of a user's operator becomes the call of a function of its own."""
    for number, node in enumerate([node for node in every_node(proto) if operator_name(node) in _RULES]):
        try:
            function = _function(node, _RULES[operator_name(node)])
        except Exception as error:  # The rule is the user's code.
            cause = str(error) if isinstance(error, WorkbenchError) else f"{type(error).__name__}: {error}"
            where = f" on the node {node.name}" if node.name else ""
            raise InputError(
                f"Your operator {node.domain}::{node.op_type} fails{where}: {cause.rstrip('.')}."
            ) from error
        function.domain, function.name = node.domain, node.op_type = _DOMAIN, str(number)
        node.ClearField("attribute")
        proto.functions.append(function)


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor within a rule. Its sizes are not bound yet, so `op.Shape` gives them as another tensor."""

    name: str
    _writer: Writer = field(repr=False)

    __array_ufunc__ = None  # So that an array on the left hands over to this.

    def _apply(self, op_type: str, *others: Any, swapped: bool = False) -> Value:
        return self._writer._add(op_type, *((*others, self) if swapped else (self, *others)))

    def __bool__(self) -> bool:
        raise InputError("a tensor has no numbers yet, so choose with op.Where and not with `if`")

    def __eq__(self, other: object) -> Any:
        """Python's own would give False, which `op.Where` would take for a constant."""
        return self._apply("Equal", other)

    def __ne__(self, other: object) -> Any:
        return (self == other)._apply("Not")

    __neg__, __abs__ = partialmethod(_apply, "Neg"), partialmethod(_apply, "Abs")
    __add__, __radd__ = partialmethod(_apply, "Add"), partialmethod(_apply, "Add", swapped=True)
    __sub__, __rsub__ = partialmethod(_apply, "Sub"), partialmethod(_apply, "Sub", swapped=True)
    __mul__, __rmul__ = partialmethod(_apply, "Mul"), partialmethod(_apply, "Mul", swapped=True)
    __truediv__, __rtruediv__ = partialmethod(_apply, "Div"), partialmethod(_apply, "Div", swapped=True)
    __matmul__, __rmatmul__ = partialmethod(_apply, "MatMul"), partialmethod(_apply, "MatMul", swapped=True)
    __pow__, __rpow__ = partialmethod(_apply, "Pow"), partialmethod(_apply, "Pow", swapped=True)
    __lt__, __le__ = partialmethod(_apply, "Less"), partialmethod(_apply, "LessOrEqual")
    __gt__, __ge__ = partialmethod(_apply, "Greater"), partialmethod(_apply, "GreaterOrEqual")


class Writer:
    """The `op` of a rule."""

    def __init__(self, stem: str) -> None:
        self._stem = stem
        self._nodes: list[onnx.NodeProto] = []

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        if not onnx.defs.has(op_type, OPSET):
            standard = [name for name in OPERATORS if onnx.defs.has(name, OPSET)]
            raise InputError(f"opset {OPSET} has no operator {op_type}.{suggestion(op_type, standard)}")
        return lambda *inputs, **attributes: self._add(op_type, *inputs, **attributes)

    def _add(self, op_type: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        schema = onnx.defs.get_schema(op_type, OPSET)
        for name in attributes.keys() - schema.attributes.keys():
            is_input = name in (each.name for each in schema.inputs)
            hint = f" In opset {OPSET} it is an input." if is_input else suggestion(name, schema.attributes)
            raise InputError(f"{op_type} has no attribute {name!r}.{hint}")
        if not schema.min_input <= len(inputs) <= schema.max_input:
            raise InputError(f"{op_type} takes {', '.join(each.name for each in schema.inputs) or 'no inputs'}")
        kinds = [schema.inputs[min(index, len(schema.inputs) - 1)].type_str for index in range(len(inputs))]
        like = {kind: x for kind, x in zip(kinds, inputs, strict=True) if isinstance(x, Value)}
        if op_type == "Pow" and isinstance(inputs[1], Value):  # Or 2 ** x would be rounded to integers.
            like.setdefault("T", inputs[1])
        names = [self._name(x, like.get(kind)) for kind, x in zip(kinds, inputs, strict=True)]
        for name, value in attributes.items():
            if isinstance(value, np.ndarray):
                attributes[name] = onnx.numpy_helper.from_array(value)
            elif isinstance(value, int) and schema.attributes[name].type == onnx.defs.OpSchema.AttrType.FLOAT:
                attributes[name] = float(value)
        results = [f"value{len(self._nodes)}_{index}" for index in range(outputs)]
        self._nodes.append(helper.make_node(op_type, names, results, f"{self._stem}/{op_type}", **attributes))
        values = tuple(Value(name, self) for name in results)
        return values[0] if outputs == 1 else values

    def _name(self, given: Any, like: Value | None) -> str:
        """A number takes the type of the tensor that it must share one with."""
        if given is None or isinstance(given, Value):
            if given is not None and given._writer is not self:
                raise InputError("it uses a tensor that was kept from another node")
            return "" if given is None else given.name
        if (array := np.asarray(given)).dtype.kind not in "biuf":
            raise InputError(f"an input must be a tensor or numbers, not {shown(given)}")
        constant = self._add("Constant", value=array.astype(np.float32) if array.dtype == np.float64 else array)
        return (constant if like is None else self._add("CastLike", constant, like)).name


def _function(node: onnx.NodeProto, rule: Callable[..., Any]) -> onnx.FunctionProto:
    op, names = Writer(node.name or node.op_type), [f"input{index}" for index in range(len(node.input))]
    inputs = [Value(name, op) if given else None for name, given in zip(names, node.input, strict=True)]
    attributes = {each.name: attribute_value(each) for each in node.attribute}
    attributes |= {
        name: onnx.numpy_helper.to_array(x) for name, x in attributes.items() if isinstance(x, onnx.TensorProto)
    }
    try:
        inspect.signature(rule).bind(op, *inputs, **attributes)
    except TypeError as error:
        keywords = f" and the attributes {', '.join(attributes)}" * bool(attributes)
        raise InputError(f"it must take `op`, {len(inputs)} inputs{keywords} ({error})") from None
    returned = rule(op, *inputs, **attributes)
    results = list(returned) if isinstance(returned, list | tuple) else [returned]
    if len(results) < len(node.output) or not all(isinstance(x, Value) and x._writer is op for x in results):
        raise InputError(f"it must return {len(node.output)} of op's tensors, not {shown(returned)}")
    outputs = [x.name for x in results]
    return helper.make_function("", "", names, outputs, op._nodes, [helper.make_opsetid("", OPSET)])
