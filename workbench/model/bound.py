"""A source with every dimension bound: what a `Model` stands for, and what exporters and training work on."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from functools import cached_property

import numpy as np
import onnx

from workbench.core.errors import InputError, UnsupportedError
from workbench.core.units import size_text
from workbench.ir import Graph
from workbench.ir.passes.pipeline import to_primitives
from workbench.model.control.settings import with_settings
from workbench.model.dimensions import Dimensions, checked_size
from workbench.model.lowering import Lowering
from workbench.model.parameters import choose
from workbench.model.rebatching import Rebatched, rebatch
from workbench.model.reference.engines import Reference
from workbench.model.resizing import options, resized
from workbench.model.source import MAX_INLINE_BYTES, Source
from workbench.model.weights import Weight


class Bound:
    """`unbound` can be bound again at other sizes. `source` is the same, unless the file fixes another batch size."""

    _rebatched: Rebatched | None = None
    _original: Source | None = None

    def __init__(self, source: Source, name: str, dims: Mapping[str, int], batch: int | None) -> None:
        self.name = name
        self.unbound = self.source = source = resized(source, dims)
        dimensions = Dimensions(source)
        self.dims, self.batch = dimensions.bind(dims, batch, [*source.sizes, *options(source)] if dims else ())
        self.input_shapes = dimensions.shapes(self.dims, self.batch)
        self.source = source = with_settings(source, self.dims)
        self._original = source.original
        if (fixed := dimensions.fixed_batch) and fixed != self.batch:
            try:
                axes = {name: axis for name, axis in dimensions.batch_axes.items() if name not in dimensions.settings}
                self._rebatched = rebatch(source, self.input_shapes, axes, fixed, self.batch)
            except InputError as error:
                raise InputError(
                    f"{name} has a fixed batch of {fixed}, which cannot become {self.batch}: {error}. "
                    "Export it with that batch size or a symbolic one."
                ) from None
            self.source, self.input_shapes = self._rebatched.source, self._rebatched.shapes
        self.lowering = self._lower()

    @cached_property
    def graph(self) -> Graph:
        lowering = self._lower(runs_loops=True) if self.lowering.counts_loops else self.lowering
        return lowering.graph(value.name for value in self.source.proto.graph.output)

    @cached_property
    def primitives(self) -> Graph:
        return to_primitives(self.graph)

    @property
    def element_types(self) -> Mapping[str, int]:
        return self.lowering.types

    def dtype(self, name: str) -> np.dtype:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(choose(name, self.element_types, "tensor name")))

    def fixed_inputs(self) -> dict[str, np.ndarray]:
        """The inputs that `dims` gave a value."""
        values = self.source.fixed_inputs
        return {name: np.full(self.input_shapes[name], value, self.dtype(name)) for name, value in values.items()}

    def with_batch(self, batch: int) -> Bound:
        return self if checked_size("batch", batch) == self.batch else Bound(self.unbound, self.name, self.dims, batch)

    def derive(self, proto: onnx.ModelProto, weights: Mapping[str, Weight]) -> Bound:
        """A network at the same sizes that is no longer the zoo's, so only its inputs' dimensions can change."""
        declared = Dimensions(self.unbound).bindable
        dims = {name: size for name, size in self.dims.items() if name in declared}
        axis, aliases = self.unbound.batch_axis, self.unbound.batch_aliases
        return Bound(Source(proto, weights, dims, batch_axis=axis, batch_aliases=aliases), self.name, dims, self.batch)

    def to_onnx(self) -> onnx.ModelProto:
        proto = self.without_weights()
        proto.graph.initializer.extend(self.source.initializers())
        return proto

    def without_weights(self) -> onnx.ModelProto:
        proto, tensors = deepcopy(self.source.proto), self.lowering.tensors
        for value in (*proto.graph.input, *proto.graph.output):
            if value.name in tensors:
                element_type = value.type.tensor_type.elem_type or self.element_types[value.name]
                shape, description = tensors[value.name].shape, value.doc_string
                value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, element_type, shape, description))
        proto.graph.input.extend(self.source.absent_inputs())
        # As an input's default, so that it may be fed or left out.
        proto.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in self.fixed_inputs().items())
        return proto

    def reference(self, of_original: bool = True) -> Reference:
        """It runs the user's own graph, so that it checks our importer too, or else `to_onnx()`."""
        if self.source.weight_bytes > MAX_INLINE_BYTES:
            raise UnsupportedError(
                f"{self.name} has more than {size_text(MAX_INLINE_BYTES)} of weights, so it can be costed "
                "and timed but not run in onnxruntime. Check a version with fewer layers."
            )
        original, rebatched, types = self._original, self._rebatched, self.element_types
        # An output that holds no samples, such as a shape, cannot be put together from batches of the file's size.
        joins = not rebatched or all(value.name in rebatched.places for value in self.source.proto.graph.output)
        if not (of_original and original and joins):
            return Reference(self.to_onnx(), types)
        shapes = Dimensions(self.unbound).shapes(self.dims, self.batch)
        proto = original.whole(onnx.helper.make_tensor_value_info(name, types[name], x) for name, x in shapes.items())
        for value in proto.graph.output:
            if value.type.tensor_type.HasField("shape"):  # It may be that of another image size.
                value.type.tensor_type.ClearField("shape")
        return Reference(proto, types, rebatched)

    def _lower(self, runs_loops: bool = False) -> Lowering:
        lowering = Lowering.start(self.source, self.input_shapes)
        lowering.runs_loops = runs_loops
        try:
            lowering.add_graph(self.source.proto.graph)
        except InputError as error:
            sizes = ", ".join(f"{name}={size}" for name, size in {"batch": self.batch, **self.dims}.items())
            raise InputError(f"{self.name} is not valid with {sizes}: {error}.") from error
        return lowering
