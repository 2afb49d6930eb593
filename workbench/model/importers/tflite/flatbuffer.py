"""A TFLite file as plain records. Every count and offset in it is checked before memory is spent on it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite
from onnx import TensorProto, helper

from workbench.core.errors import InputError
from workbench.model.lowering import MAX_TENSOR_ELEMENTS

# Limit: Tensors, operators and subgraphs of a TFLite file, together. Refused: Convert a part of the model.
MAX_ENTRIES = 200_000
# Limit: Characters and numbers in a TFLite file's names and lists, counting a shared list at each use.
# Refused: Convert a part of the model.
MAX_LISTED = 2**25
# Limit: Sparse weights of a TFLite file, with their zeros. Refused: Convert a part of the model.
MAX_SPARSE_ELEMENTS = 2**28
# Limit: Weights of a TFLite file, counting a shared buffer at each use. Refused: Convert a part of the model.
_MAX_WEIGHT_BYTES = 2**32
# Limit: Axes of a tensor in a TFLite file. Refused: Merge axes.
_MAX_RANK = 16


def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


_OPERATORS, _OPTIONS, _TYPES = map(_names, (tflite.BuiltinOperator, tflite.BuiltinOptions, tflite.TensorType))
_ONNX_TYPES = dict(TensorProto.DataType.items()) | {"FLOAT32": TensorProto.FLOAT, "FLOAT64": TensorProto.DOUBLE}
_INDEX_VECTORS = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}


@dataclass(frozen=True)
class Quantization:
    """One scale and zero point, or one for each place along `axis`."""

    scales: np.ndarray
    zeros: np.ndarray
    axis: int


@dataclass(frozen=True, eq=False)
class Tensor:
    """`element_type` is ONNX's, or 0 where it has none. `signature` is the shape, with -1 for what may vary."""

    name: str
    shape: tuple[int, ...]
    signature: tuple[int, ...]
    element_type: int
    data: np.ndarray | None = None
    quantization: Quantization | None = None


@dataclass(frozen=True)
class Operator:
    """An input that is left out is -1. `options` is the schema's table, if there is one."""

    kind: str
    inputs: Sequence[int]
    outputs: Sequence[int]
    options: Any
    is_custom: bool


@dataclass(frozen=True)
class Subgraph:
    tensors: Sequence[Tensor]
    operators: Sequence[Operator]
    inputs: Sequence[int]
    outputs: Sequence[int]


class Reader:
    def __init__(self, content: bytes) -> None:
        self._content, self._model = content, tflite.Model.GetRootAs(content)
        self._entries = self._listed = self._weight_bytes = self._sparse_elements = 0

    def subgraphs(self) -> list[Subgraph]:
        """The first is the model, and the others are what it calls."""
        model = self._model
        if model.Version() != 3:
            raise InputError(f"its schema is of version {model.Version()}, not 3")
        kinds = [self._kind(code) for code in self._tables(model.OperatorCodes, model.OperatorCodesLength())]
        graphs = [self._subgraph(graph, kinds) for graph in self._tables(model.Subgraphs, model.SubgraphsLength())]
        if not graphs or not graphs[0].outputs:
            raise InputError("it has no graph with outputs")
        return graphs

    def _tables(self, entry: Callable[[int], Any], count: int) -> list[Any]:
        if 4 * count > len(self._content):
            raise InputError(f"it lists {count:,} entries, which is more than it holds, so it is damaged")
        self._entries += count
        if self._entries > MAX_ENTRIES:
            raise InputError(f"it has more than {MAX_ENTRIES:,} tensors and operators; convert a part of the model")
        return [entry(index) for index in range(count)]

    def _counted(self, items: Any) -> Any:
        """A list or a text. The schema gives 0 or None for one that is left out."""
        if not isinstance(items, np.ndarray | bytes):
            return np.zeros(0, np.int64)
        self._listed += len(items)
        if self._listed > MAX_LISTED:
            raise InputError(f"its names and lists have more than {MAX_LISTED:,} entries; convert a part of the model")
        return items

    def _text(self, text: bytes | None) -> str:
        return self._counted(text or b"").decode(errors="replace")

    def _kind(self, code: Any) -> tuple[str, bool]:
        kind = _OPERATORS.get(code.BuiltinCode(), f"BUILTIN_{code.BuiltinCode()}")
        return (self._text(code.CustomCode()) or kind, True) if kind == "CUSTOM" else (kind, False)

    def _subgraph(self, graph: Any, kinds: Sequence[tuple[str, bool]]) -> Subgraph:
        tables = self._tables(graph.Tensors, graph.TensorsLength())
        tensors = [self._tensor(table, index) for index, table in enumerate(tables)]

        def indices(listed: Any, least: int = 0) -> list[int]:
            numbers = self._counted(listed)
            if len(wrong := numbers[(numbers < least) | (numbers >= len(tensors))]):
                raise InputError(f"it refers to tensor {wrong[0]}, but has {len(tensors)}")
            return numbers.tolist()

        operators = []
        for table in self._tables(graph.Operators, graph.OperatorsLength()):
            if table.OpcodeIndex() >= len(kinds):
                raise InputError(f"it refers to operator code {table.OpcodeIndex()}, but has {len(kinds)}")
            kind, is_custom = kinds[table.OpcodeIndex()]
            inputs, outputs = indices(table.InputsAsNumpy(), -1), indices(table.OutputsAsNumpy())
            operators.append(Operator(kind, inputs, outputs, _options(table, kind), is_custom))
        return Subgraph(tensors, operators, indices(graph.InputsAsNumpy()), indices(graph.OutputsAsNumpy()))

    def _tensor(self, table: Any, index: int) -> Tensor:
        name = self._text(table.Name()) or f"tensor_{index}"
        sizes, varying = self._counted(table.ShapeAsNumpy()), self._counted(table.ShapeSignatureAsNumpy())
        if len(sizes) > _MAX_RANK:
            raise InputError(f"tensor {name!r:.200} has {len(sizes):,} axes, and {_MAX_RANK} is the limit")
        shape = tuple(sizes.tolist())
        if min(shape, default=0) < -1 or math.prod(max(size, 1) for size in shape) > MAX_TENSOR_ELEMENTS:
            raise InputError(f"tensor {name!r:.200} has the shape {shape}, which is negative or over 2^40 elements")
        signature = shape
        if len(varying) == len(shape):
            signature = tuple(-1 if free < 0 else size for size, free in zip(shape, varying, strict=True))
        element_type = _ONNX_TYPES.get(_TYPES.get(table.Type(), ""), 0)
        try:
            data = self._data(table, shape, element_type)
            quantization = self._quantization(table.Quantization(), shape, element_type)
        except InputError as error:
            raise InputError(f"tensor {name!r:.200} {error}") from None
        return Tensor(name, shape, signature, element_type, data, quantization)

    def _bytes(self, index: int) -> np.ndarray:
        if index >= max(self._model.BuffersLength(), 1):
            raise InputError(f"is in buffer {index}, and there are {self._model.BuffersLength()}")
        if not index:
            return np.zeros(0, np.uint8)
        buffer = self._model.Buffers(index)
        if buffer.Offset() > 1:  # The data follows the flatbuffer.
            return np.frombuffer(self._content, np.uint8, min(buffer.Size(), 2**62), min(buffer.Offset(), 2**62))
        return buffer.DataAsNumpy() if buffer.DataLength() else np.zeros(0, np.uint8)

    def _data(self, table: Any, shape: tuple[int, ...], element_type: int) -> np.ndarray | None:
        raw, count = self._bytes(table.Buffer()), math.prod(shape)
        if element_type in (0, TensorProto.STRING) or (count and not len(raw)):
            return None
        self._weight_bytes += len(raw)
        if self._weight_bytes > _MAX_WEIGHT_BYTES:
            raise InputError("brings the weights to more than 4 GiB")
        dtype = helper.tensor_dtype_to_np_dtype(element_type)
        if element_type == TensorProto.INT4:
            halves = np.stack([raw << 4, raw], 1).view(np.int8).ravel() >> 4
            values = halves[: count if len(halves) == count + 1 else None].astype(dtype)
        else:
            values = raw[: len(raw) - len(raw) % dtype.itemsize].view(dtype)
        if sparsity := table.Sparsity():
            return self._dense(values, shape, sparsity)
        if len(values) != count or min(shape, default=0) < 0:
            raise InputError(f"has {len(values):,} numbers for the shape {shape}")
        return values.reshape(shape)

    def _dense(self, values: np.ndarray, shape: tuple[int, ...], sparsity: Any) -> np.ndarray:
        """The axes, and then those within a block, are stored in some order, each in full or as compressed rows."""
        self._sparse_elements += math.prod(shape)
        if self._sparse_elements > MAX_SPARSE_ELEMENTS or min(shape, default=0) < 1:
            raise InputError(f"is sparse, and empty or past the limit of {MAX_SPARSE_ELEMENTS:,} such weights")
        order, blocked = sparsity.TraversalOrderAsNumpy(), self._counted(sparsity.BlockMapAsNumpy())
        if len(blocked) > len(shape) or sorted(order[: 3 * _MAX_RANK]) != list(range(len(shape) + len(blocked))):
            raise InputError("is sparse, with a damaged order of axes")
        levels = {int(axis): sparsity.DimMetadata(place) for place, axis in enumerate(order)}
        sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        for axis in blocked:
            block = levels[len(sizes)].DenseSize()
            if block < 1 or sizes[axis] % block:
                raise InputError(f"is sparse, with blocks of {block} that do not divide it")
            sizes, strides = [*sizes, block], [*strides, strides[axis]]
            sizes[axis], strides[axis] = sizes[axis] // block, strides[axis] * block
        places = np.zeros(1, np.int32)
        for axis, level in levels.items():
            if level.Format() == tflite.DimensionType.DENSE:
                if len(places) * sizes[axis] > max(len(values), MAX_LISTED):
                    raise InputError("is sparse, with more places than numbers")
                places = np.add.outer(places, np.arange(sizes[axis], dtype=np.int32) * strides[axis]).ravel()
                continue
            counts = np.diff(self._index_vector(level.ArraySegmentsType(), level.ArraySegments()))
            indices = self._index_vector(level.ArrayIndicesType(), level.ArrayIndices())
            if counts.sum() != len(indices) or (counts < 0).any() or ((indices < 0) | (indices >= sizes[axis])).any():
                raise InputError("is sparse, with damaged indices")
            places = places.repeat(counts) + indices * strides[axis]
        dense = np.zeros(math.prod(shape), values.dtype)
        dense[places] = values
        return dense.reshape(shape)

    def _index_vector(self, kind: int, table: Any) -> np.ndarray:
        vector = _INDEX_VECTORS[kind]()
        vector.Init(table.Bytes, table.Pos)
        return self._counted(vector.ValuesAsNumpy()).astype(np.int64)

    def _quantization(self, table: Any, shape: tuple[int, ...], element_type: int) -> Quantization | None:
        if table and table.DetailsType():
            raise InputError("is quantised in blocks or in a custom way; convert it with a scale for each channel")
        # Float tensors of a calibrated model may keep their ranges.
        if not table or not table.ScaleLength() or "INT" not in TensorProto.DataType.Name(element_type):
            return None
        scales, zeros = self._counted(table.ScaleAsNumpy()), self._counted(table.ZeroPointAsNumpy())
        # Older converters give a depthwise layer's bias the axis of its filter.
        axis = table.QuantizedDimension() if len(scales) > 1 and len(shape) > 1 else 0
        if len(scales) > 1 and (not 0 <= axis < len(shape) or shape[axis] != len(scales)):
            raise InputError(f"has {len(scales):,} scales along axis {axis} of the shape {shape}")
        if len(zeros) not in (0, 1, len(scales)) or not (np.isfinite(scales) & (scales >= 0)).all():
            raise InputError("has a scale that is negative or not a number, or zero points that do not match")
        if len(scales) == 1 and not scales[0]:
            return None
        return Quantization(scales, np.broadcast_to(zeros if len(zeros) else 0, scales.shape), axis)


def _options(operator: Any, kind: str) -> Any:
    if kind == "STABLEHLO_COMPOSITE":
        name, table = "StableHLOCompositeOptions", operator.BuiltinOptions2()
    else:
        name, table = _OPTIONS.get(operator.BuiltinOptionsType(), "NONE"), operator.BuiltinOptions()
    if name == "NONE" or table is None:
        return None
    options = getattr(tflite, name)()
    options.Init(table.Bytes, table.Pos)
    return options
