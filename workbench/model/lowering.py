"""Walks an ONNX graph, finding every shape and lowering each node to primitives."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from workbench.core.errors import InputError, UnsupportedError, WorkbenchError
from workbench.ir import Graph, Layer, Shape, Tensor
from workbench.ir.constants import MAX_KNOWN_ELEMENTS, fixed_values, stored, values_of
from workbench.ir.emitter import Emitter
from workbench.ir.passes.folding import needed
from workbench.ir.passes.pipeline import simplify
from workbench.ir.sizes import sample
from workbench.ir.types import Batch, Role
from workbench.model.control.branches import take_branch
from workbench.model.control.loops import Loop
from workbench.model.control.settings import CONTROL_FLOW, steering_inputs, trip_names
from workbench.model.control.walk import Place
from workbench.model.dimensions import Dimensions
from workbench.model.operators import OPERATORS
from workbench.model.operators.own.advice import advice
from workbench.model.operators.table import (
    FLOAT_TYPES,
    INTEGER_RANGES,
    Node,
    element_of,
    operator_name,
    real_values,
    went_missing,
)
from workbench.model.source import LayerNames, Source, names_read, names_used, unused_name
from workbench.model.weights import AbsentWeight, StoredWeight, Weight

# Limit: Elements in a tensor. Refused: Use a smaller batch or input.
MAX_TENSOR_ELEMENTS = 2**40
_WEIGHT_TYPES = (*FLOAT_TYPES, TensorProto.INT4, TensorProto.UINT4, TensorProto.INT8, TensorProto.UINT8)
_MAX_EVALUATED_ELEMENTS = 2**20
_EAGER_ELEMENTS = 8  # Shapes are computed as they come, or a long chain of them would overflow the stack.
_OUTERMOST = Place({})


class Lowering:
    """The state of a walk. A value that is missing from `tensors` comes from an unsupported node.

    `nodes` has a record of each node, and `layers` those whose result is not known beforehand. The body of a loop is
    lowered for one turn. That can only be counted, as `counts_loops` then says, unless the walk `runs_loops`.
    """

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.emitter = Emitter()
        self.inputs: dict[str, Tensor] = {}
        self.tensors: dict[str, Tensor] = {}
        self.types: dict[str, int] = {}
        self.nodes: list[Layer] = []
        self.layers: list[Layer] = []
        self.refusals: list[str] = []
        self._walked: onnx.GraphProto | None = None  # The outermost.
        self.carried: dict[str, str] = {}  # For each state of a loop, the value that a turn hands on.
        self.runs_loops = self.counts_loops = False
        self._steering: dict[str, int] = {}
        self._trip_names: dict[str, str] = {}
        self._inner_layers: dict[tuple[str | int, ...], str] = {}
        self._serial = 0
        self._made_up: set[Tensor] = set()  # Constants that come from weights that the file leaves out.
        self._names = LayerNames()

    @classmethod
    def start(cls, source: Source, input_shapes: Mapping[str, Shape]) -> Lowering:
        """A walk with the inputs and weights in place and no node lowered."""
        lowering = cls(source.opset)
        lowering.add_leaves(source, input_shapes)
        return lowering

    def add_leaves(self, source: Source, input_shapes: Mapping[str, Shape]) -> None:
        axes = Dimensions(source).sample_axes()
        for value in source.proto.graph.input:
            self.add_input(value.name, input_shapes[value.name], value.type.tensor_type.elem_type, axes.get(value.name))
        for name, weight in source.weights.items():
            self.add_weight(name, weight)
        self._steering, self._trip_names = steering_inputs(source), trip_names(source)
        for name, value in source.fixed_inputs.items():
            self.add_weight(name, StoredWeight.of(np.full(input_shapes[name], value, self._dtype(name))))
            self.tensors[name].role = "constant"

    def add_input(self, name: str, shape: Shape, element_type: int, batch_axis: int | None = None) -> None:
        x = self.inputs[name] = Tensor(name, shape)
        _declare(x, element_type)
        self.emitter.inputs.append(x)
        if batch_axis is not None and isinstance(x.size, int) and x.size:
            x.batch = Batch(batch_axis, shape[batch_axis])
        self.tensors[name] = x if x.size else self.emitter.derive(shape, lambda: np.zeros(shape, np.float32))
        self.types[name] = element_type

    def add_weight(self, name: str, weight: Weight) -> None:
        element = element_of(weight.element_type)
        role: Role = "weight" if weight.shape and weight.element_type in _WEIGHT_TYPES else "constant"
        self.tensors[name] = stored(name, weight.shape, lambda: real_values(weight.load()), element, role)
        self.types[name] = weight.element_type
        if isinstance(weight, AbsentWeight):
            self._made_up.add(self.tensors[name])

    def add_graph(self, graph: onnx.GraphProto) -> None:
        wanted, self._walked = names_used(graph.node, graph), self._walked or graph
        for node in graph.node:
            self.add_node(node, wanted)

    def add_node(self, proto: onnx.NodeProto, wanted: set[str] | None = None) -> None:
        """Lower one node, of whose outputs only those in `wanted` matter."""
        self._add(proto, self._names.add(proto), wanted, _OUTERMOST)

    def add_step(self, proto: onnx.NodeProto, layer: str) -> None:
        """Lower a node that is part of another's layer."""
        del self.tensors[proto.output[0]]
        self.emitter.layer = layer
        self._lower(proto, proto.op_type, None)

    def add_subgraph(
        self, graph: onnx.GraphProto, arguments: Sequence[str], place: Place, leaving_out: Iterable[int] = ()
    ) -> Place:
        """Its values get new names each time, which the result tells, and its layers the same."""
        own, skipped = dict(zip((value.name for value in graph.input), arguments, strict=True)), set(leaving_out)
        inner, wanted, nodes = Place(ChainMap(own, dict(place.names)), place.path), names_used((), graph), []
        for at, node in reversed(list(enumerate(graph.node))):
            if not wanted.isdisjoint(node.output):
                wanted.update(names_read(node))
                nodes += [(at, node)] * (at not in skipped)
        self._serial += 1
        made = [*(tensor.name for tensor in graph.initializer), *(name for node in graph.node for name in node.output)]
        own |= {name: f"{name}@{self._serial}" for name in made if name and name not in own}
        for tensor in graph.initializer:
            if own[tensor.name] not in self.tensors:
                self.add_weight(own[tensor.name], StoredWeight.of(onnx.numpy_helper.to_array(tensor)))
        wanted = set(map(inner.of, wanted))
        for at, node in reversed(nodes):
            if (key := (*place.path, at)) not in self._inner_layers:
                self._inner_layers[key] = self._names.add(node)
            self._add(node, self._inner_layers[key], wanted, inner)
        return inner

    def new_value(self, stem: str, tensor: Tensor, element_type: int) -> str:
        """Names a value that the model has no name for."""
        self._serial += 1
        name = f"{stem}@{self._serial}"
        self.tensors[name], self.types[name] = tensor, element_type
        return name

    def checkpoint(self) -> Callable[[], None]:
        """A function that takes back the nodes that are lowered after this."""
        undo_operations, marks = self.emitter.checkpoint(), (len(self.nodes), len(self.layers), len(self.refusals))

        def undo() -> None:
            undo_operations()
            del self.nodes[marks[0] :], self.layers[marks[1] :], self.refusals[marks[2] :]

        return undo

    def advice(self, names: Iterable[str], loop: str | None = None) -> str:
        """How `dims` can settle what these values decide, for the end of a refusal."""
        pending = set(names)
        for node in reversed(self.nodes):
            if not pending.isdisjoint(node.outputs):
                pending.update(name for name in node.inputs if name and not self.tensors[name].is_constant)
        inputs = [name for name in self.inputs if name in pending and not self.tensors[name].is_constant]
        if inputs and all(name in self._steering for name in inputs):
            name, what = inputs[0], f"the input {inputs[0]!r} a value"
        elif loop in self._trip_names:
            name, what = self._trip_names[loop], "the count at which to cost it"
        else:
            return ""
        value = 16 if loop and self._steering.get(name) != TensorProto.BOOL else 1
        return f". Give {what}, as dims={{{name!r}: {value}}} or --dim {name}={value}"

    def check_stored(self, tensors: Iterable[Tensor], what: str) -> None:
        """A stand-in for a weight must not decide how much work there is."""
        if not self._made_up.isdisjoint(tensors):
            raise went_missing(what)

    def _dtype(self, name: str) -> np.dtype:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(self.types[name]))

    def _add(self, proto: onnx.NodeProto, layer: str, wanted: set[str] | None, place: Place) -> None:
        operator, self.emitter.layer = operator_name(proto), layer
        ready = all(place.of(name) in self.tensors for name in proto.input if name)
        try:
            if ready and operator == "If":
                take_branch(self, proto, place)
            elif ready and operator in CONTROL_FLOW:
                Loop(self, proto, place, self.opset).lower()
            elif ready:
                self._lower(_renamed(proto, place), operator, wanted)
            elif operator not in OPERATORS and operator not in CONTROL_FLOW:
                raise UnsupportedError()
        except UnsupportedError as error:
            self.refusals.append(f"{layer} ({operator}: {error})" if str(error) else f"{layer} ({operator})")
        except MemoryError:
            raise InputError(
                f"node {layer} ({operator}) does not fit in memory; use a smaller batch or input"
            ) from None
        except (ValueError, IndexError, TypeError, ArithmeticError, AttributeError) as error:
            # Rules take a node's attributes and shapes on trust, so a malformed node can fail in any of these ways.
            cause = str(error) if isinstance(error, WorkbenchError) else f"it is malformed ({error})"
            raise InputError(f"node {layer} ({operator}): {cause}") from error

    def check_supported(self) -> None:
        if self.refusals:
            count = f"{len(self.refusals)} nodes are" if len(self.refusals) > 1 else "1 node is"
            raise UnsupportedError(
                f"{count} not supported: {'; '.join(self.refusals)}{advice(self._walked, self.tensors)}"
            )

    def spelt(self, output_names: Iterable[str]) -> Graph:
        """The graph as the model spells it, before any pass."""
        self.check_supported()
        outputs = {name: self.tensors[name] for name in output_names}
        operations, layers = needed(self.emitter.operations, outputs.values()), needed(self.nodes, outputs)
        return Graph(dict(self.inputs), outputs, tuple(operations), tuple(layers), self.tensors)

    def graph(self, output_names: Iterable[str]) -> Graph:
        graph = self.spelt(output_names)
        if any(tensor in self.emitter.sequences for tensor in graph.outputs.values()):
            raise UnsupportedError("An output is a sequence of tensors. Export the model with a tensor for each.")
        return simplify(graph)

    def unused_layer_name(self, stem: str) -> str:
        """For a layer that training adds."""
        return unused_name(stem, self._names.taken)

    def is_float(self, name: str) -> bool:
        return self.types.get(name) in FLOAT_TYPES

    def _lower(self, proto: onnx.NodeProto, operator: str, wanted: set[str] | None) -> None:
        e, names, results = self.emitter, tuple(proto.input), tuple(proto.output)
        inputs = [self.tensors[name] if name else None for name in names]
        types = [self.types[name] if name else TensorProto.FLOAT for name in names]
        node = Node(proto, self.opset, inputs, types, [tensor in self._made_up for tensor in inputs])
        constant, e.spelt = all(tensor.is_constant for tensor in inputs if tensor), []
        try:
            outputs = self._apply_rule(node, operator)
            for index in range(len(outputs), len(results)):
                if results[index] and (wanted is None or results[index] in wanted):
                    raise UnsupportedError(f"output {index}")
        except UnsupportedError:
            if not constant or not (evaluated := self._evaluate(proto)):
                raise
            outputs, node.output_types = evaluated
        for name, tensor, element_type in zip(results, outputs, node.output_types, strict=False):
            if sample(tensor.size) > MAX_TENSOR_ELEMENTS:
                raise InputError(f"shape {tensor.shape} has more than 2^40 elements; use a smaller batch or input")
            if tensor.name.startswith(f"{e.layer}:"):  # Not one that it passes on as it is.
                _declare(tensor, element_type)
            if tensor.is_constant and element_type in INTEGER_RANGES and tensor not in inputs:
                real, tensor = tensor, e.derive(tensor.shape, _as_integers, tensor)
                tensor.below = real.below or next((x.below for x in inputs if x and operator == "Cast"), None)
            if tensor.load and all(sample(t.size) <= _EAGER_ELEMENTS for t in (tensor, *inputs) if t):
                fixed_values(tensor)
            self.tensors[name], self.types[name] = tensor, element_type
        if constant and operator not in ("Shape", "Size") and not self._made_up.isdisjoint(inputs):
            self._made_up.update({self.tensors[name] for name in results[: len(outputs)]}.difference(inputs))
        # What follows from a layer's constants alone is worked out beforehand.
        spelt = (each for each in e.spelt if constant or not all(x.is_constant for x in each.inputs))
        flops = OPERATORS[operator].defined_flops(node, outputs[0]) if operator in OPERATORS else None
        self.nodes.append(Layer(e.layer, operator, names, results, tuple(sorted(node.operands)), tuple(spelt), flops))
        if not outputs[0].is_constant:
            self.layers.append(self.nodes[-1])

    def _apply_rule(self, node: Node, operator: str) -> list[Tensor]:
        if operator not in OPERATORS:
            raise UnsupportedError()
        return OPERATORS[operator].apply(self.emitter, node)

    def _evaluate(self, proto: onnx.NodeProto) -> tuple[list[Tensor], list[int]] | None:
        """Compute a node that has no rule but reads only small constants, with ONNX's reference implementation."""
        names = [name for name in proto.input if name]
        is_random = proto.op_type.startswith("Random") or proto.op_type in ("Bernoulli", "Multinomial", "Dropout")
        has_body = any(attribute.type == onnx.AttributeProto.GRAPH for attribute in proto.attribute)
        if (
            not self._made_up.isdisjoint(self.tensors[name] for name in names)
            or proto.domain
            or is_random
            or has_body
            or operator_name(proto) in ("Constant", "ConstantOfShape")
        ):
            return None
        if sum(sample(self.tensors[name].size) for name in names) > _MAX_EVALUATED_ELEMENTS:
            return None
        from onnx.reference import ReferenceEvaluator

        to_dtype = onnx.helper.tensor_dtype_to_np_dtype
        try:
            feeds = {name: values_of(self.tensors[name]).astype(to_dtype(self.types[name])) for name in names}
            if _result_elements(proto, self.opset, feeds) > MAX_KNOWN_ELEMENTS:
                return None
            arrays: Any = ReferenceEvaluator(proto, opsets={"": self.opset}).run(None, feeds)
            types: list[int] = [onnx.helper.np_dtype_to_tensor_dtype(array.dtype) for array in arrays]
            return [self.emitter.constant(real_values(array)) for array in arrays], types
        except Exception:  # The evaluator has no error class of its own. The node is then reported as unsupported.
            return None


def _renamed(proto: onnx.NodeProto, place: Place) -> onnx.NodeProto:
    if place is _OUTERMOST:
        return proto
    node = onnx.NodeProto()
    node.CopyFrom(proto)
    node.input[:], node.output[:] = map(place.of, proto.input), map(place.of, proto.output)
    return node


def _declare(tensor: Tensor, element_type: int) -> None:
    """Gives a tensor the model's own type. Wide integers that vary at run time are tokens, places and the like."""
    tensor.element = element_of(element_type)
    if tensor.role in ("activation", "index"):
        tensor.role = "index" if element_type in (TensorProto.INT32, TensorProto.INT64) else "activation"


def _result_elements(node: onnx.NodeProto, opset: int, feeds: Mapping[str, np.ndarray]) -> int:
    """By ONNX's shape inference. A size that it cannot tell follows from the inputs' own, and counts as 1."""
    data = {name: onnx.numpy_helper.from_array(array, name) for name, array in feeds.items()}
    types = {name: onnx.helper.make_tensor_type_proto(x.data_type, x.dims) for name, x in data.items()}
    results = onnx.shape_inference.infer_node_outputs(onnx.defs.get_schema(node.op_type, opset), node, types, data)
    return sum(math.prod(dim.dim_value or 1 for dim in result.tensor_type.shape.dim) for result in results.values())


def _as_integers(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "iuO":
        return np.trunc(values) if values.dtype == object else values
    # Tables of relative positions cast the logarithm of 0, and then discard it.
    with np.errstate(invalid="ignore"):
        # As a float, the largest integer, which stands for "to the end", rounds up to one that would wrap round.
        return np.where(values >= 2.0**63, np.iinfo(np.int64).max, values.astype(np.int64))
