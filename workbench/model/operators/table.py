"""The table of ONNX operators, and the view of a node that their rules get."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from workbench.core.errors import InputError, UnsupportedError
from workbench.ir import Tensor
from workbench.ir.constants import known_values
from workbench.ir.emitter import Emitter
from workbench.ir.sizes import varies
from workbench.ir.types import Element
from workbench.model.source import attribute_value

FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)
INTEGER_RANGES = {
    getattr(TensorProto, f"{prefix}INT{bits}"): (0, 2**bits - 1)
    if prefix
    else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    for prefix in ("", "U")
    for bits in (4, 8, 16, 32, 64)
}


def real_values(array: np.ndarray) -> np.ndarray:
    """An array of any ONNX element type as one that NumPy computes with."""
    if array.dtype.kind in "iuO" or array.dtype in (np.float32, np.float64):
        return array
    return array.astype(np.int8 if array.dtype == bool or "int" in array.dtype.name else np.float32)


@cache
def element_of(element_type: int) -> Element:
    name = TensorProto.DataType.Name(element_type).lower()
    name = {"float": "float32", "double": "float64"}.get(name, name)
    return Element(name, int(bits[0]) if (bits := re.search(r"\d+", name)) else 8)


def check_element_type(element_type: int) -> None:
    if element_type not in (*FLOAT_TYPES, *INTEGER_RANGES, TensorProto.BOOL):
        raise UnsupportedError(f"element type {TensorProto.DataType.Name(element_type).lower()}")


def went_missing(what: str) -> InputError:
    return InputError(f"its {what.removeprefix('a ')} went missing with the file's weights; export the model with them")


class Node:
    """One node with its inputs lowered. It notes what a rule reads, so that nothing is ignored by accident.

    A rule may set `output_types`, and `flops` as for `Operator` but for the whole node.
    """

    def __init__(
        self,
        proto: onnx.NodeProto,
        opset: int,
        inputs: Sequence[Tensor | None],
        types: Sequence[int],
        made_up: Sequence[bool],
    ):
        self._made_up = made_up
        self.opset = opset
        self.input_types = list(types)
        self.output_count = len(proto.output)
        self.output_types = [types[0] if types else TensorProto.FLOAT] * self.output_count
        self.flops: int | None = None
        self.operands: set[int] = set()  # The inputs that were read as data.
        self._inputs = list(inputs)
        self._attributes = {attribute.name: attribute for attribute in proto.attribute}
        self._unread: set[str | int] = {*self._attributes, *(i for i, tensor in enumerate(inputs) if tensor)}

    @property
    def is_integer(self) -> bool:
        return self.input_types[0] in INTEGER_RANGES

    def __getitem__(self, index: int) -> Tensor:
        if (tensor := self.optional(index)) is None:
            raise InputError(f"input {index} is missing")
        return tensor

    def optional(self, index: int) -> Tensor | None:
        if tensor := self.setting(index):
            self.operands.add(index)
        return tensor

    def setting(self, index: int) -> Tensor | None:
        """An optional input that is no data: a shape, a limit, or one whose numbers do not matter."""
        self._unread.discard(index)
        return self._inputs[index] if index < len(self._inputs) else None

    def all_inputs(self) -> list[Tensor]:
        return [self[index] for index in range(len(self._inputs))]

    def attribute(self, name: str, default: Any = None) -> Any:
        self._unread.discard(name)
        if name not in self._attributes:
            return default
        return attribute_value(self._attributes[name])

    def required(self, name: str) -> Any:
        if name not in self._attributes:
            raise InputError(f"attribute {name} is missing")
        return self.attribute(name)

    def choice(self, name: str, *allowed: Any) -> Any:
        """An attribute that must have one of some values, the first of them by default."""
        if (value := self.attribute(name, allowed[0])) not in allowed:
            raise UnsupportedError(f"{name}={value}")
        return value

    def ignore(self, *names: str | int) -> None:
        """Attributes or inputs that make no difference to real-number inference."""
        self._unread.difference_update(names)

    def known(self, index: int, what: str) -> np.ndarray | None:
        """The numbers of an optional input that must be constant."""
        tensor = self.setting(index)
        if tensor and self._made_up[index]:
            raise went_missing(what)
        return known_values(tensor, what) if tensor else None

    def integers(self, name: str, index: int, default: Any = None) -> Any:
        """A list that is an attribute in old opsets and an input in new ones."""
        values = self.known(index, name)
        return self.attribute(name, default) if values is None else [x if varies(x) else int(x) for x in values.flat]

    def check_all_read(self) -> None:
        if self._unread:
            parts = (f"input {item}" if isinstance(item, int) else f"attribute {item}" for item in self._unread)
            raise UnsupportedError(", ".join(sorted(parts)))


Rule = Callable[[Emitter, Node], Tensor | Sequence[Tensor]]


@dataclass(frozen=True)
class Operator:
    """An operator's rule, and its line in the docs.

    The rule gives its shapes and its counts too. `flops` is for an operator whose definition has other steps than
    its rule: the operations besides products, for each element of its result. `broadcasts` says that its inputs do,
    and each after the first then costs `flops`.
    """

    lower: Rule
    family: str
    note: str
    flops: int | None
    broadcasts: bool

    def apply(self, e: Emitter, node: Node) -> list[Tensor]:
        for element_type in node.input_types:
            check_element_type(element_type)
        result = self.lower(e, node)
        node.check_all_read()
        return [result] if isinstance(result, Tensor) else list(result)

    def defined_flops(self, node: Node, result: Tensor) -> int | None:
        if self.flops is None:
            return node.flops
        return result.size * self.flops * (len(node.input_types) - 1 if self.broadcasts else 1)


OPERATORS: dict[str, Operator] = {}
QUANTISATION = "Quantisation"


def family(title: str) -> Callable[..., Callable[[Rule], Rule]]:
    """A decorator that enters a rule under each of some names, as `domain.Name` outside the default domain."""

    def operator(
        *names: str, note: str = "", flops: int | None = None, broadcasts: bool = False
    ) -> Callable[[Rule], Rule]:
        def enter(rule: Rule) -> Rule:
            OPERATORS.update(dict.fromkeys(names, Operator(rule, title, note, flops, broadcasts)))
            return rule

        return enter

    return operator


def is_quantised(operator: str) -> bool:
    return operator in OPERATORS and OPERATORS[operator].family == QUANTISATION


def operator_name(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
