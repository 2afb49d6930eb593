"""Binds the symbolic dimensions of a model's inputs."""

from __future__ import annotations

import numbers
import re
from collections.abc import Container, Iterable, Mapping

import onnx

from workbench.model.source import Source, attribute_of
from workbench.options import suggestion
from workbench.result import InputError

MAX_DIMENSION = 2**31
RECURRENT = ("RNN", "GRU", "LSTM")

_BATCH_NAME = re.compile(r".*batch.*|n|b|bs|bsz|none|\?", re.IGNORECASE)
_LENGTH_NAME = re.compile(r".*(seq|len|time|step|frame|token).*|t|l", re.IGNORECASE)

Shapes = dict[str, tuple[int, ...]]


class Dimensions:
    """The shapes that a model declares for its inputs, and which of their names mean the batch."""

    def __init__(self, source: Source) -> None:
        self._defaults = source.default_dims
        self.declared = {
            value.name: [
                _size_or_name(value.name, axis, dim) for axis, dim in enumerate(value.type.tensor_type.shape.dim)
            ]
            for value in source.proto.graph.input
        }
        shapes = list(self.declared.values())
        self.names = list(dict.fromkeys(size for shape in shapes for size in shape if isinstance(size, str)))
        self.batch_names = {name for name in self.names if _BATCH_NAME.fullmatch(name)}
        self.batch_axes = dict.fromkeys(self.declared, source.batch_axis) | _recurrent_batch_axes(source, self.declared)
        leading = [shape[self.batch_axes[name]] for name, shape in self.declared.items() if len(shape) > 1]
        if not self.batch_names and leading and isinstance(leading[0], str) and not _LENGTH_NAME.fullmatch(leading[0]):
            self.batch_names = {leading[0]}
        # Exporters number the dimensions that have no name, so one batch has another name in each input.
        self.batch_names |= {name for name in leading if isinstance(name, str) and re.fullmatch(r"unk__\d+", name)}
        shared = leading[0] if leading and len(shapes[0]) > 1 and len(set(leading)) == 1 else 1
        self.fixed_batch = None if self.batch_names else shared if isinstance(shared, int) else 1

    def bind(
        self, dims: Mapping[str, int], batch: int | None, others: Iterable[str] = ()
    ) -> tuple[dict[str, int], int]:
        """The size of every named dimension but the batch, and the batch size. `dims` may also name `others`."""
        names = list(dict.fromkeys([*self.names, *others]))
        for name in dims:
            if name not in names and name != "batch":
                known = f"Its dimensions are: {', '.join(names)}." if names else "All its sizes are fixed."
                raise InputError(f"The model has no dimension {name!r}.{suggestion(name, names)} {known}")
        sizes = {name: checked_size(name, size) for name, size in {**self._defaults, **dims}.items()}
        batches = {sizes.pop(name) for name in {*self.batch_names, "batch"} if name in sizes}
        batches |= set() if batch is None else {checked_size("batch", batch)}
        if len(batches) > 1:
            raise InputError(f"The batch size is given as both {min(batches)} and {max(batches)}.")
        if unbound := [name for name in self.names if name not in sizes and name not in self.batch_names]:
            raise InputError(
                f"The model needs a size for {', '.join(map(repr, unbound))}: "
                f"give, say, dims={{{unbound[0]!r}: 128}} or --dim {unbound[0]}=128."
            )
        return sizes, batches.pop() if batches else self.fixed_batch or 1

    def shapes(self, sizes: Mapping[str, int], batch: int) -> Shapes:
        bound = {**sizes, **dict.fromkeys(self.batch_names, batch)}
        return {
            name: tuple(bound[size] if isinstance(size, str) else size for size in shape)
            for name, shape in self.declared.items()
        }


def _recurrent_batch_axes(source: Source, inputs: Container[str]) -> dict[str, int]:
    """The inputs that go straight into a recurrent layer, which has its steps first and the batch second."""
    return {
        name: 1
        for node in source.proto.graph.node
        if node.op_type in RECURRENT and not attribute_of(node, "layout")
        for name in (*node.input[:1], *node.input[5:7])
        if name in inputs
    }


def _size_or_name(input_name: str, axis: int, dim: onnx.TensorShapeProto.Dimension) -> int | str:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    if dim.dim_param not in ("", "?", "None", "-1"):
        return dim.dim_param
    return f"{input_name}_{axis}" if axis else "batch"


def least_size(name: str) -> int:
    return 0 if "past" in name else 1  # A decoder's cache of earlier tokens starts empty.


def checked_size(name: str, size: object) -> int:
    least = least_size(name)
    if (
        isinstance(size, bool)
        or not isinstance(size, numbers.Real)
        or not least <= float(size) <= MAX_DIMENSION
        or float(size) % 1
    ):
        raise InputError(f"{name} must be a whole number from {least} to {MAX_DIMENSION:,}, not {size!r}.")
    return int(float(size))
