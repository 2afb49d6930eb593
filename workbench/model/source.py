"""A model as ONNX, before any dimension is bound."""

from __future__ import annotations

import hashlib
import heapq
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import onnx

from workbench.core.errors import InputError
from workbench.model.weights import AbsentWeight, Weight

# Limit: An ONNX or TFLite file, which is protobuf's own limit.
# Refused: Export ONNX with external weight files, which may be any size.
MAX_FILE_BYTES = 2**31 - 1
# Limit: Weights, for `verify` and `snr_db`, since onnxruntime gets a model as one file.
# Unsupported: Check a version with fewer layers. The other fidelities still work.
MAX_INLINE_BYTES = int(0.9 * MAX_FILE_BYTES)
# Limit: Nodes of a model, with those of its functions and subgraphs. Refused: Export a part of the model.
MAX_NODES = 500_000
SIZE_KEY = "workbench.size."  # With a dimension's name, the key under which a file's metadata has its default.


@dataclass(frozen=True)
class Option:
    """A size that is a multiple of `step`, from `least` up. With `structural`, it sets how many layers there are."""

    default: int
    step: int = 1
    least: int = 1
    structural: bool = False

    def unmet_by(self, size: int) -> str | None:
        """What a size would have to be, if it is not."""
        if size % self.step:
            return f"a multiple of {self.step}"
        return f"at least {self.least}" if size < self.least else None


@dataclass(frozen=True, eq=False)
class Source:
    """`proto` holds the nodes that the outputs need, in an order that can be run, and `weights` its initializers."""

    proto: onnx.ModelProto
    weights: Mapping[str, Weight]
    default_dims: Mapping[str, int] = field(default_factory=dict)
    zoo_name: str | None = None
    zoo_options: Mapping[str, Option] = field(default_factory=dict)
    remake: Callable[[Mapping[str, int]], Source] | None = None  # The zoo's network again, at other sizes.
    sizes: Mapping[str, int] = field(default_factory=dict)  # Those that `resizing` has built in.
    fixed_inputs: Mapping[str, int] = field(default_factory=dict)  # The flags and counts that `dims` gave a value.
    batch_axis: int = 0  # Of the inputs.
    batch_aliases: frozenset[str] = frozenset()  # The dimensions elsewhere that the graph shows to be the batch.
    has_own_operators: bool = False  # Whether `proto` holds what a user's functions wrote.
    original: Source | None = None  # The user's own nodes and functions, if `proto` was imported and has its weights.

    @cached_property
    def opset(self) -> int:
        return default_opset(self.proto.opset_import)

    @cached_property
    def has_weights(self) -> bool:
        return not any(isinstance(weight, AbsentWeight) for weight in self.weights.values())

    @cached_property
    def weight_bytes(self) -> int:
        """Of the weights that are not absent."""
        return sum(weight.size_bytes for weight in self.weights.values() if not isinstance(weight, AbsentWeight))

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(self.proto.SerializeToString(deterministic=True))
        for name, weight in self.weights.items():
            digest.update(repr((name, weight.shape, weight.element_type)).encode() + weight.fingerprint())
        return digest.hexdigest()

    def initializers(self) -> Iterator[onnx.TensorProto]:
        for name, weight in self.weights.items():
            if not isinstance(weight, AbsentWeight):
                yield onnx.numpy_helper.from_array(weight.load(), name)

    def absent_inputs(self) -> list[onnx.ValueInfoProto]:
        return [weight.as_input(name) for name, weight in self.weights.items() if isinstance(weight, AbsentWeight)]

    def whole(self, inputs: Iterable[onnx.ValueInfoProto]) -> onnx.ModelProto:
        """As one proto that has these inputs. Weights that the file left out are inputs too."""
        proto = deepcopy(self.proto)
        proto.graph.ClearField("input")
        proto.graph.input.extend([*inputs, *self.absent_inputs()])
        proto.graph.initializer.extend(self.initializers())
        return proto


def default_opset(imports: Iterable[onnx.OperatorSetIdProto], otherwise: int = 13) -> int:
    """The newest version of ONNX's own operators among these."""
    return max((entry.version for entry in imports if entry.domain in ("", "ai.onnx")), default=otherwise)


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, list):
        return [item.decode() if isinstance(item, bytes) else item for item in value]
    return value.decode() if isinstance(value, bytes) else value


def attribute_of(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    return next((attribute_value(given) for given in node.attribute if given.name == name), default)


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (each.g for each in node.attribute if each.type == onnx.AttributeProto.GRAPH and not each.ref_attr_name)


def every_node(owner: onnx.ModelProto | onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    """With those of subgraphs, and of a model's functions."""
    if isinstance(owner, onnx.ModelProto):
        for part in (owner.graph, *owner.functions):
            yield from every_node(part)
        return
    for node in owner.node:
        yield node
        for graph in subgraphs(node):
            yield from every_node(graph)


def names_read(node: onnx.NodeProto) -> list[str]:
    """The node's inputs, and the outer values that its subgraphs use."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {value.name for value in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        used = [*(name for inner in graph.node for name in names_read(inner)), *(value.name for value in graph.output)]
        names += [name for name in used if name not in own]
    return names


def names_used(nodes: Iterable[onnx.NodeProto], graph: onnx.GraphProto) -> set[str]:
    """What the nodes read, and the graph's outputs."""
    return {*(name for node in nodes for name in names_read(node)), *(value.name for value in graph.output)}


def unused_name(name: str, *taken: Container[str]) -> str:
    while any(name in names for names in taken):
        name += "_"
    return name


class LayerNames:
    """Gives each node a name that no other has: its own, or else that or its operator's with a number."""

    def __init__(self) -> None:
        self.taken: set[str] = set()
        self._counts: dict[str, int] = {}

    def add(self, node: onnx.NodeProto) -> str:
        name = node.name.strip("/")
        stem = name or node.op_type.lower()
        while not name or name in self.taken:
            self._counts[stem] = self._counts.get(stem, 1 if node.name else 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        self.taken.add(name)
        return name


def set_nodes(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> None:
    copies = onnx.GraphProto(node=list(nodes))  # They may be the graph's own.
    graph.ClearField("node")
    graph.node.extend(copies.node)


def live_nodes(graph: onnx.GraphProto, given: set[str]) -> list[onnx.NodeProto]:
    """The nodes that the outputs need, each after its inputs and otherwise in the file's order."""
    nodes = list(graph.node)
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers or name in given:
                raise InputError(f"the value {name!r} is defined twice")
            producers[name] = index
    waiting: dict[int, set[int]] = {}
    readers = defaultdict(list)
    pending = [value.name for value in graph.output]
    while pending:
        name = pending.pop()
        if name not in producers and name not in given:
            raise InputError(f"the value {name!r} is used, but no node, input or weight provides it")
        if name in producers and (index := producers[name]) not in waiting:
            names = names_read(nodes[index])
            waiting[index] = {producers[name] for name in names if name in producers}
            for producer in waiting[index]:
                readers[producer].append(index)
            pending += names
    ready = sorted(index for index, earlier in waiting.items() if not earlier)
    ordered = []
    while ready:
        index = heapq.heappop(ready)
        ordered.append(nodes[index])
        for reader in readers[index]:
            waiting[reader].discard(index)
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if len(ordered) < len(waiting):
        raise InputError("the graph has a cycle")
    return ordered
