"""Writes ONNX nodes, and keeps track of the forms in which each of TFLite's tensors exists among them.

A tensor is *swapped* when its last axis has been moved to the second place, as ONNX's convolutions want it. It is
*real* in the type that operators compute with: float32 for a quantised tensor, and int64 for indices. A form is made
only when something reads it, so transposes do not inflate the costs. The form that is TFLite's own has TFLite's name.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from workbench.core.errors import InputError, UnsupportedError
from workbench.model.importers.tflite.flatbuffer import Quantization, Tensor
from workbench.model.importers.tflite.naming import CHANNELS_FIRST, CHANNELS_LAST, Names
from workbench.model.source import MAX_NODES
from workbench.model.weights import StoredWeight, Weight

_WIDER: dict[int, int] = dict.fromkeys((TensorProto.FLOAT16, TensorProto.BFLOAT16), TensorProto.FLOAT)
_WIDER[TensorProto.INT32] = TensorProto.INT64
_ROUNDED_TYPES = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16)


@dataclass(eq=False)
class Value:
    """`forms` has ONNX's names, by whether they are swapped and real. `layer` names the nodes that make more."""

    tensor: Tensor
    name: str
    layer: str = ""
    forms: dict[tuple[bool, bool], str] = field(default_factory=dict)
    rows: list[str] | None = None  # Of an array that a loop fills.
    unpadded: tuple[Value, list[int]] | None = None  # The image that this is with zeros around it, and their widths.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.tensor.data is not None

    @property
    def is_swapped(self) -> bool:
        """As it was first made."""
        return next(iter(self.forms), (False,))[0]

    @property
    def real_type(self) -> int:
        stored = self.tensor.element_type
        return TensorProto.FLOAT if self.tensor.quantization else _WIDER.get(stored, stored)

    @property
    def is_real(self) -> bool:
        return self.real_type == self.tensor.element_type

    @property
    def is_bytes(self) -> bool:
        """Quantised to 8 bits."""
        return bool(self.tensor.quantization) and self.tensor.element_type in (TensorProto.INT8, TensorProto.UINT8)

    @property
    def grid(self) -> Quantization:
        assert self.tensor.quantization
        return self.tensor.quantization

    def known(self) -> np.ndarray:
        """The real numbers of a constant."""
        data, grid = self.tensor.data, self.tensor.quantization
        if data is None:
            raise UnsupportedError(f"{self.name} known only at run time")
        if not grid:
            return data.astype(helper.tensor_dtype_to_np_dtype(self.real_type))
        along = [-1 if axis == grid.axis else 1 for axis in range(data.ndim)]
        return ((data.astype(np.float32) - grid.zeros.reshape(along)) * grid.scales.reshape(along)).astype(np.float32)

    def integers(self) -> list[int]:
        if self.is_constant and np.prod(self.shape) > 2**16:
            raise InputError(f"{self.name!r} is too long for a list of sizes or axes")
        return [int(number) for number in self.known().ravel()]


def order_of(rank: int, swapped: bool) -> list[int]:
    """TFLite's axis at each place."""
    return [0, rank - 1, *range(1, rank - 1)] if swapped else list(range(rank))


def same_grid(a: Value, b: Value) -> bool:
    first, second = a.tensor.quantization, b.tensor.quantization
    if not (first and second) or a.tensor.element_type != b.tensor.element_type:
        return False
    return np.array_equal(first.scales, second.scales) and np.array_equal(first.zeros, second.zeros)


class Writer:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: dict[str, Weight] = {}
        self.names, self._layers = Names(), Names()
        self._constants: dict[Any, str] = {}
        self.settings: set[Tensor] = set()  # Constants that must not pass for parameters.
        self._operands = 0

    def node(self, operator: str, inputs: Sequence[str], layer: str, outputs: Sequence[str], **attributes: Any) -> None:
        self._operands += len(inputs) + len(outputs)
        if len(self.nodes) >= MAX_NODES or self._operands > 8 * MAX_NODES:
            raise InputError(f"it comes to more than {MAX_NODES:,} nodes; convert a part of it, or a shorter sequence")
        self.nodes.append(helper.make_node(operator, inputs, outputs, self._layers.new(layer), **attributes))

    def add(self, operator: str, inputs: Sequence[str], layer: str, name: str = "", **attributes: Any) -> str:
        name = name or self.names.new(f"{layer}:{operator}")
        self.node(operator, inputs, layer, [name], **attributes)
        return name

    def literal(self, numbers: Any, dtype: Any = np.int64) -> str:
        """A setting, which is no parameter."""
        array = np.asarray(numbers, dtype)
        key = (array.dtype.name, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = self.stored(f"constant/{len(self._constants)}", array)
        return self._constants[key]

    def stored(self, name: str, array: np.ndarray) -> str:
        name = self.names.new(name)
        self.weights[name] = StoredWeight.of(array)
        return name

    def weight(self, x: Value, order: Sequence[int], real: bool = True) -> str:
        """A constant, stored with its axes in that order. It gains leading axes first, if the order has more."""
        data, grid, stored_type = x.tensor.data, x.tensor.quantization, x.tensor.element_type
        assert data is not None
        if (key := (x.tensor, tuple(order), real)) not in self._constants:
            added = len(order) - data.ndim
            if real and (stored_type == TensorProto.INT64 if grid else x.real_type == TensorProto.INT64):
                data, grid, real = x.known(), None, False  # ONNX cannot dequantise 64 bits.
            stem = "constant/state" if x.tensor in self.settings else f"{x.name[:200]}:0"
            name = self.stored(stem, data.reshape((1,) * added + data.shape).transpose(order))
            if real and grid:
                axis = list(order).index(grid.axis + added) if len(grid.scales) > 1 else None
                name = self.add("DequantizeLinear", [name, *self.grid(grid, stored_type)], f"{name}/real", axis=axis)
            elif real and not x.is_real:
                name = self.add("Cast", [name], f"{name}/real", to=x.real_type)
            self._constants[key] = name
        return self._constants[key]

    def grid(self, grid: Quantization, element_type: int) -> list[str]:
        """The scales and zero points."""
        shape = (-1,) if len(grid.scales) > 1 else ()
        zeros = grid.zeros.astype(helper.tensor_dtype_to_np_dtype(element_type))
        return [self.literal(grid.scales.reshape(shape), np.float32), self.literal(zeros.reshape(shape), None)]

    def read(self, x: Value, swapped: bool = False, real: bool = True) -> str:
        real = real or x.is_real
        if x.is_constant:
            return self.weight(x, order_of(x.rank, swapped), real)
        if not x.forms:
            raise InputError(f"tensor {x.name!r} is read before anything writes it: it has no data, or is on a cycle")
        if (swapped, real) not in x.forms:
            name = x.name if not swapped and real == x.is_real else ""
            # Rounding stays beside the layer that it belongs to, and transposes come after it.
            if (swapped, not real) in x.forms and (not real or swapped == x.is_swapped):
                made = self._converted(x, x.forms[swapped, not real], real, name)
            else:
                order = order_of(x.rank, True)
                order, part = (order, CHANNELS_FIRST) if swapped else (np.argsort(order).tolist(), CHANNELS_LAST)
                made = self.add("Transpose", [self.read(x, not swapped, real)], f"{x.layer}/{part}", name, perm=order)
            x.forms[swapped, real] = made
        return x.forms[swapped, real]

    def named(self, x: Value) -> str:
        """As TFLite has it, and under its name."""
        if (name := self.read(x, real=False)) != x.name:
            name = x.forms[False, x.is_real] = self.add("Identity", [name], f"{x.layer}/result", x.name)
        return name

    def write(self, y: Value, name: str, swapped: bool = False, is_rounded: bool = False) -> None:
        """Gives a tensor its real value. Unless that `is_rounded` already, a quantised one is rounded to its grid."""
        if y.tensor.quantization and y.tensor.element_type in _ROUNDED_TYPES and not is_rounded:
            y.forms[swapped, False] = self._converted(y, name, False, "" if swapped else y.name)
        else:
            y.forms[swapped, True] = name

    def _converted(self, x: Value, source: str, real: bool, name: str) -> str:
        grid, stored_type = x.tensor.quantization, x.tensor.element_type
        if not grid:
            return self.add("Cast", [source], f"{x.layer}/cast", name, to=x.real_type if real else stored_type)
        if len(grid.scales) > 1:
            raise InputError(f"tensor {x.name!r} is no constant, but has a scale for each channel")
        operator, part = ("DequantizeLinear", "dequantize") if real else ("QuantizeLinear", "quantize")
        return self.add(operator, [source, *self.grid(grid, stored_type)], f"{x.layer}/{part}", name)
