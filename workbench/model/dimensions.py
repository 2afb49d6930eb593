"""Binds the symbolic dimensions of a model's inputs."""

import numbers
import re
from collections.abc import Container, Iterable, Mapping, Sequence

import numpy as np
import onnx

from workbench.core.errors import InputError
from workbench.core.options import suggestion
from workbench.ir.sizes import MAX_DIMENSION
from workbench.model.control.settings import steering_inputs, trip_names
from workbench.model.operators.table import INTEGER_RANGES
from workbench.model.source import Source, attribute_of

RECURRENT = ("RNN", "GRU", "LSTM", "DynamicQuantizeLSTM")

# `dims` has this name for the batch, so no other dimension can have it.
_BATCH = re.compile(r"batch(_?size)?", re.IGNORECASE)
# Exporters name each input's dimensions on their own, so one batch may have another name in each.
_ALIAS = re.compile(r".*batch.*|unk__\d+", re.IGNORECASE)
# As often tokens or keys, so only the graph can make one of these the batch.
_PERHAPS_BATCH = re.compile(r".*batch.*|n|b|bs|bsz|none", re.IGNORECASE)
_LENGTH_NAME = re.compile(r".*(seq|len|time|step|frame|token).*|t|l", re.IGNORECASE)

# Both stand for a decoder's past and new tokens. The second is optimum's name, however many tokens are new.
_WHOLE_LENGTHS = ("total_sequence_length", "past_sequence_length + 1")
_LENGTH_PARTS = ["past_sequence_length", "sequence_length"]

Shapes = dict[str, tuple[int, ...]]


class Dimensions:
    """The shapes that a model declares for its inputs, and which of their names mean the batch.

    `sums` has the terms of each dimension that follows from others unless it is given a size. `settings` has the
    largest value of each flag, count and number of trips that may be given beside the sizes.
    """

    def __init__(self, source: Source) -> None:
        self._defaults = dict(source.default_dims)
        self._default_batch = self._defaults.pop("batch", None)
        inputs = {value.name: value.type.tensor_type.shape.dim for value in source.proto.graph.input}
        steering = steering_inputs(source)
        self.settings = {
            name: min(INTEGER_RANGES.get(kind, (0, 1))[1], MAX_DIMENSION) for name, kind in steering.items()
        }
        self.settings |= dict.fromkeys(trip_names(source).values(), MAX_DIMENSION)
        self.batch_axes = dict.fromkeys(inputs, source.batch_axis) | _recurrent_batch_axes(source, inputs)
        self.declared = {name: _labels(name, dims, self.batch_axes[name]) for name, dims in inputs.items()}
        shapes = list(self.declared.values())
        self.names = list(dict.fromkeys(size for shape in shapes for size in shape if isinstance(size, str)))
        self.sums = {name: terms for name in self.names if (terms := _terms(name, self.names))}
        leading = [shape[self.batch_axes[name]] for name, shape in self.declared.items() if len(shape) > 1]
        self.batch_names = _batch_names(self.declared, self.batch_axes) | source.batch_aliases
        data = [shape for name, shape in self.declared.items() if name not in steering]
        shared = leading[0] if leading and len(data[0]) > 1 and len(set(leading)) == 1 else 1
        self.fixed_batch = None if self.batch_names else shared if isinstance(shared, int) else 1

    def bind(
        self, dims: Mapping[str, int], batch: int | None, others: Iterable[str] = ()
    ) -> tuple[dict[str, int], int]:
        """The size of every named dimension but the batch, and the batch size. `dims` may also name `others`."""
        names = list(dict.fromkeys([*self.bindable, *others]))
        for name in dims:
            if name not in names and name != "batch":
                names = list(dict.fromkeys([*names, "batch"]))
                known = f"Its dimensions are: {', '.join(names)}."
                raise InputError(f"The model has no dimension {name!r}.{suggestion(name, names)} {known}")
        sizes = {name: self.checked(name, size) for name, size in {**self._defaults, **dims}.items()}
        batches = {sizes.pop(name) for name in {*self.batch_names, "batch"} if name in sizes}
        batches |= set() if batch is None else {checked_size("batch", batch)}
        if len(batches) > 1:
            raise InputError(f"The batch size is given as both {min(batches)} and {max(batches)}.")
        if unbound := [name for name in self.names if name not in {*sizes, *self.batch_names, *self.sums}]:
            raise InputError(
                f"The model needs a size for {', '.join(map(repr, unbound))}: "
                f"give, say, dims={{{unbound[0]!r}: 128}} or --dim {unbound[0]}=128."
            )
        return sizes, batches.pop() if batches else checked_size("batch", self._default_batch or self.fixed_batch or 1)

    @property
    def bindable(self) -> list[str]:
        return [*self.names, *self.settings]

    def checked(self, name: str, size: object) -> int:
        if name not in self.settings or name in self.names:
            return checked_size(name, size)
        return checked_size(name, int(size) if isinstance(size, bool | np.bool_) else size, 0, self.settings[name])

    def possible_batches(self) -> list[str]:
        """The other dimensions that are named like a batch, and that come first in an input or follow its length."""
        leading = [
            label
            for shape in self.declared.values()
            for label in (shape[1:2] if shape and _LENGTH_NAME.fullmatch(str(shape[0])) else shape[:1])
        ]
        names = [name for name in self.names if name in leading and name not in self.batch_names]
        return [name for name in names if _PERHAPS_BATCH.fullmatch(name) and not _is_repeated(name, self.declared)]

    def sample_axes(self) -> dict[str, int]:
        """The batch axis of each input that has one."""
        axes = {name: self.batch_axes[name] for name, shape in self.declared.items() if len(shape) > 1}
        if self.fixed_batch:
            return {name: axis for name, axis in axes.items() if self.declared[name][axis] == self.fixed_batch}
        named = ((name, axis, x) for name, shape in self.declared.items() for axis, x in enumerate(shape))
        return {name: axis for name, axis, label in named if label in self.batch_names}

    def shapes(self, sizes: Mapping[str, int], batch: int) -> Shapes:
        bound = {**sizes, **dict.fromkeys(self.batch_names, batch)}
        for name, terms in self.sums.items():
            bound.setdefault(name, sum(bound[term] if term in self.names else int(term) for term in terms))
        return {
            name: tuple(bound[size] if isinstance(size, str) else size for size in shape)
            for name, shape in self.declared.items()
        }


def _terms(name: str, names: Sequence[str]) -> list[str]:
    """Of a name such as "past + new" or "past + 1", if they are whole numbers and other dimensions."""
    if name in _WHOLE_LENGTHS and all(part in names for part in _LENGTH_PARTS):
        return _LENGTH_PARTS
    terms = [term.strip() for term in name.split("+")]
    are_known = all(term in names and term not in _WHOLE_LENGTHS or re.fullmatch("[0-9]{1,9}", term) for term in terms)
    return terms if len(terms) > 1 and are_known else []


def _recurrent_batch_axes(source: Source, inputs: Container[str]) -> dict[str, int]:
    """The inputs that go straight into a recurrent layer, which has its steps first and the batch second."""
    return {
        name: 1
        for node in source.proto.graph.node
        if node.op_type in RECURRENT and not attribute_of(node, "layout")
        for name in (*node.input[:1], *node.input[5:7])
        if name in inputs
    }


def _batch_names(declared: Mapping[str, list[int | str]], axes: Mapping[str, int]) -> set[str]:
    """The dimension on the first input's batch axis, unless the file calls another the batch."""
    found, placed = set(), []
    for name, shape in declared.items():
        if called := [label for label in shape if _BATCH.fullmatch(str(label))]:
            found.add(str(called[0]))
        elif len(shape) > 1:
            placed.append(shape[axes[name]])
    aliases = {str(label) for label in placed if _ALIAS.fullmatch(str(label))}
    if found or not placed or not isinstance(first := placed[0], str) or any("batch" in x.lower() for x in aliases):
        return found | aliases
    return aliases if _LENGTH_NAME.fullmatch(first) or _is_repeated(first, declared) else aliases | {first}


def _is_repeated(name: str, declared: Mapping[str, list[int | str]]) -> bool:
    """A size that an input has twice, as a graph's adjacency matrix does, does not count samples."""
    return any(shape.count(name) > 1 for shape in declared.values())


def names_the_batch(dims: Iterable[onnx.TensorShapeProto.Dimension]) -> bool:
    return any(_BATCH.fullmatch(str(dim.dim_param)) for dim in dims)


def _labels(input_name: str, dims: Sequence[onnx.TensorShapeProto.Dimension], batch_axis: int) -> list[int | str]:
    """The size or the name of each axis. One that has neither is named after its place."""
    unnamed_batch = None if names_the_batch(dims) else min(batch_axis, len(dims) - 1)
    labels: list[int | str] = []
    for axis, dim in enumerate(dims):
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            labels.append(dim.dim_value)
        elif dim.dim_param not in ("", "?", "None", "-1"):
            labels.append(dim.dim_param)
        else:
            labels.append("batch" if axis == unnamed_batch else f"{input_name}_{axis}")
    return labels


def least_size(name: str) -> int:
    return 0 if "past" in name else 1  # A decoder's cache of earlier tokens starts empty.


def checked_size(name: str, size: object, least: int | None = None, most: int = MAX_DIMENSION) -> int:
    least = least_size(name) if least is None else least
    if (
        isinstance(size, bool)
        or not isinstance(size, numbers.Real)
        or not least <= float(size) <= most
        or float(size) % 1
    ):
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {size!r}.")
    return int(float(size))
