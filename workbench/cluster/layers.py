"""A training graph regrouped by layer, which is what a strategy places. Sizes count elements, at the global batch."""

import math
import weakref
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from workbench.cluster.splits import Needs, Shape, Splits, by_sample, splits_of
from workbench.core.collector import paused_collector
from workbench.ir import Conv, Lookup, MatMul, Move, Tensor
from workbench.model.model import Model, TrainingGraph
from workbench.model.training.nodes import StepValue, TrainingNode

# Frameworks give these a new view of the same memory, and launch nothing.
_VIEWS = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Transpose"}
_LEAST_WINOGRAD_CHANNELS = 16  # with fewer, the transforms cost more than they save

KernelKind = Literal["conv", "winograd", "matmul", "memory"]


class DeviceKernel(NamedTuple):
    """The sizes are what it reads and writes, by how they shrink when the layer is split."""

    kind: KernelKind
    macs: int = 0
    input_size: int = 0
    output_size: int = 0
    weight_size: int = 0


class Edge(NamedTuple):
    """A tensor that a layer takes from an earlier one."""

    producer: int
    shape: Shape
    needs: Needs
    has_gradient: bool
    is_kept: bool  # the backward pass reads it again


@dataclass(eq=False)
class PlacedLayer:
    name: str
    operator: str
    shape: Shape = ()  # of the output, with the samples first
    splits: Splits = by_sample(0)
    is_product: bool = False  # a convolution, matrix product or lookup
    is_loss: bool = False
    edges: list[Edge] = field(default_factory=list)
    forward: list[DeviceKernel] = field(default_factory=list)
    backward: list[DeviceKernel] = field(default_factory=list)
    update: list[DeviceKernel] = field(default_factory=list)
    weight_count: int = 0
    weight_size: int = 0
    gradient_size: int = 0  # less than the weights, for a table that is updated row by row
    state_size: int = 0  # the optimizer's, and running statistics
    kept_size: int = 0  # of the activations that wait for the backward pass
    working_size: int = 0  # of the largest kernel's gradients
    sharers: list[int] = field(default_factory=list)  # later layers that read its weights

    @property
    def leader(self) -> int | None:
        """The layer whose placement this one takes, unless it is given its own: an activation follows its input."""
        if self.edges and not self.is_product and (len(self.edges) == 1 or self.is_loss):
            return self.edges[-1].producer
        return None


@dataclass(frozen=True, eq=False)
class StepLayers:
    layers: list[PlacedLayer]  # in running order
    batch: int
    macs: int


_WORKLOADS: weakref.WeakKeyDictionary[Model, dict[str, StepLayers]] = weakref.WeakKeyDictionary()


@paused_collector()
def workload_of(model: Model, optimizer: str) -> StepLayers:
    """`model` may be a training graph already, which then brings its own loss, optimizer and frozen layers."""
    known = _WORKLOADS.setdefault(model, {})
    if optimizer not in known:
        graph = model if isinstance(model, TrainingGraph) else model.training_graph(optimizer=optimizer)
        known[optimizer] = StepLayers(_Reader(graph).layers, graph.batch, graph.macs)
    return known[optimizer]


class _Reader:
    def __init__(self, graph: TrainingGraph) -> None:
        self.batch, self.values = graph.batch, graph.values
        self.per_sample = {name for name, value in graph.values.items() if value.kind in ("input", "label")}
        self.batch_sized = set(self.per_sample)  # those, their gradients and whatever else grows with the batch
        self.value_of = graph._step.values
        self.weights_behind = {name: {name} for name, value in graph.values.items() if value.kind == "weight"}
        self.learnt = set(self.weights_behind)  # the values that have a gradient
        self.memory_of: dict[str, str] = {}  # what each view is a view of
        self.nodes: dict[str, list[TrainingNode]] = defaultdict(list)
        placed_with = _loops_as_layers(graph.nodes)
        for node in graph.nodes:
            if node.phase != "update":
                self._trace(node)
                self.nodes[placed_with.get(node.layer, node.layer)].append(node)
        self._merge_weight_layers()
        self.layers = [PlacedLayer(name, nodes[0].operator) for name, nodes in self.nodes.items()]
        self.made_by: dict[str, int] = {}
        self.owners: dict[str, int] = {}
        self.kept: set[str] = set()
        for index, nodes in enumerate(self.nodes.values()):
            self._read_layer(index, nodes)
        for name in self.kept:
            self.layers[self.made_by.get(name, 0)].kept_size += self.values[name].size
        self._read_updates([node for node in graph.nodes if node.phase == "update"])

    def _trace(self, node: TrainingNode) -> None:
        if any(value.name in self.learnt for value in node.inputs):
            self.learnt.update(value.name for value in node.outputs)
        if node.phase == "backward":
            sampled = any(value.name in self.batch_sized for value in node.inputs)
            for value in node.outputs:
                of_weight = value.kind == "weight_gradient" or (value.like and value.like not in self.batch_sized)
                is_rows = node.operator == "GatherGrad" and value.like is None
                if sampled and (is_rows or not of_weight):
                    self.batch_sized.add(value.name)
            return
        # One node may work on samples and, apart from that, rearrange its weights.
        results = (operation.output for operation in node.operations)
        self.per_sample.update(self.value_of[y].name for y in results if y in self.value_of and not y.is_parameter)
        behind = set().union(*(self.weights_behind.get(value.name, ()) for value in node.inputs))
        for value in node.outputs:
            if value.name not in self.per_sample:
                self.weights_behind[value.name] = behind
        self.batch_sized.update(
            value.name
            for value in (*node.inputs, *node.outputs)
            if value.name in self.per_sample or self._repeats(value)
        )
        if node.operator in _VIEWS:
            source = node.inputs[0].name
            self.memory_of[node.outputs[0].name] = self.memory_of.get(source, source)

    def _repeats(self, value: StepValue) -> bool:
        """Whether a value that no sample reaches has a copy for each, like an initial state or a class token."""
        shape = value.shape[1:] if len(value.shape) == 3 and value.shape[0] == 1 else value.shape
        is_weight = any(self.values[name].size >= value.size for name in self.weights_behind.get(value.name, ()))
        return len(shape) > 1 and shape[0] == self.batch and not is_weight

    def _merge_weight_layers(self) -> None:
        """A layer that sees no sample, such as the transposition of a tied table, runs with the next one."""
        merged: dict[str, list[TrainingNode]] = {}
        waiting: list[TrainingNode] = []
        for name, nodes in self.nodes.items():
            if any(
                value.name in self.per_sample for node in nodes for value in node.inputs if node.phase != "backward"
            ):
                merged[name], waiting = nodes + waiting, []
            else:
                waiting += nodes
        merged[next(reversed(merged))] += waiting
        self.nodes = merged

    def _read_layer(self, index: int, nodes: list[TrainingNode]) -> None:
        layer = self.layers[index]
        forward = [node for node in nodes if node.phase != "backward"]
        backward = [node for node in nodes if node.phase == "backward"]
        self.made_by.update({value.name: index for node in forward for value in node.outputs})
        read = {value.name: value for node in forward for value in node.inputs}
        inputs = [v for name, v in read.items() if name in self.per_sample and self.made_by.get(name) != index]
        weights = sorted({weight for name in read for weight in self.weights_behind.get(name, ())})
        sampled = [node for node in forward if any(value.name in self.per_sample for value in node.outputs)]
        outputs = [value for node in sampled for value in node.outputs if value.name in self.per_sample]
        output = max(outputs or inputs, key=lambda value: value.size)
        layer.shape = self._samples_first(output.shape)
        layer.is_product = any(isinstance(each, Conv | MatMul | Lookup) for node in forward for each in node.operations)
        layer.is_loss = any(node.phase == "loss" for node in nodes)
        is_plain = len(sampled) == 1 and all(x.shape[:1] == (self.batch,) for x in (output, *inputs))
        layer.splits = by_sample(len(inputs))
        if is_plain and (len(outputs) == 1 or layer.operator.endswith("Normalization")):
            shapes = [value.shape for value in read.values() if value.name in self.weights_behind]
            layer.splits = splits_of(sampled[0], layer.shape, [value.shape for value in inputs], shapes)

        again = {self.memory_of.get(v.name, v.name) for node in backward for v in node.inputs}
        for value, needs in zip(inputs, layer.splits.needs, strict=True):
            if value.kind in ("input", "label"):  # each device loads what it needs of these
                self.made_by.setdefault(value.name, index)
            else:
                shape, is_kept = self._samples_first(value.shape), self.memory_of.get(value.name, value.name) in again
                layer.edges.append(Edge(self.made_by[value.name], shape, needs, value.name in self.learnt, is_kept))
        self.kept.update(again & self.per_sample)
        layer.forward = [kernel for node in forward if (kernel := self._kernel(node))]
        if layer.operator == "Add" and len(weights) == len(layer.edges) == 1:
            source = self.made_by[self.memory_of.get(inputs[0].name, inputs[0].name)]
            after_product = self.layers[source].operator in ("MatMul", "Conv")
            if after_product and self.values[weights[0]].size in layer.shape[1:]:
                layer.forward = []  # a bias, which the product adds, whether or not the file keeps them apart
        layer.backward = [kernel for node in backward if (kernel := self._kernel(node))]
        layer.working_size = max(
            sum(v.size for v in (*node.inputs, *node.outputs) if v.name in self.batch_sized and v.name not in self.kept)
            for node in nodes
        )
        for weight in weights:
            self._own(index, self.values[weight])

    def _samples_first(self, shape: Shape) -> Shape:
        return shape if shape[:1] == (self.batch,) else (self.batch, -(-math.prod(shape) // self.batch))

    def _own(self, index: int, weight: StepValue) -> None:
        layer, owner = self.layers[index], self.layers[self.owners.setdefault(weight.name, index)]
        if owner is layer:
            layer.weight_size += weight.size
            return
        owner.sharers.append(index)
        for each in layer, owner:  # shared weights stay whole
            axes, channel_axis, weight_axes, needs = each.splits
            channel_axis = None if channel_axis in weight_axes else channel_axis
            each.splits = Splits(axes - weight_axes, channel_axis, frozenset(), needs)

    def _kernel(self, node: TrainingNode) -> DeviceKernel | None:
        if node.operator.removesuffix("Grad") in _VIEWS:
            return None
        read: Counter[Tensor] = Counter()
        for operation in node.operations:
            for tensor in operation.inputs:  # a slice or a lookup reads only what it picks
                read[tensor] += operation.output.size if isinstance(operation, Move | Lookup) else tensor.size
        sizes: Counter[bool] = Counter()  # by whether they grow with the batch
        for tensor, size in read.items():
            if (value := self.value_of.get(tensor)) and value in node.inputs:
                sizes[value.name in self.batch_sized] += min(size, value.size)
        for value in node.outputs:
            if value.name in self.batch_sized or node.phase == "backward":
                sizes[value.name in self.batch_sized] += value.size
        if any(isinstance(each, Lookup) for each in node.operations):
            sizes = Counter({True: 2 * sum(value.size for value in node.outputs)})
        copies = all(isinstance(each, Move) for each in node.operations)
        if not isinstance(node.geometry, Conv | MatMul):
            # A product reads a transposed weight in place.
            return None if copies and not sizes[True] else DeviceKernel("memory", 0, 0, sizes[True], sizes[False])
        output_size = min(node.geometry.output.size, sizes[True]) if sizes[False] else sizes[True]
        return DeviceKernel(_kind_of(node.geometry), node.macs, sizes[True] - output_size, output_size, sizes[False])

    def _read_updates(self, nodes: list[TrainingNode]) -> None:
        places = {name: index for index, name in enumerate(self.nodes)}
        gradients = {value.weight: value for value in self.values.values() if value.weight}
        by_rows = set()
        for node in nodes:
            changed = [value for value in node.outputs if value.replaces]
            weight = next((value.replaces for value in changed if value.kind == "weight"), None)
            layer = self.layers[self.owners[weight] if weight in self.owners else places.get(node.layer, 0)]
            largest = max(value.size for value in node.outputs)
            moved = sum(min(value.size, largest) for value in (*node.inputs, *node.outputs))
            if node.operator == "ScatterSub":
                by_rows.add(weight)
                moved = 3 * min(gradients[str(weight)].size, largest)
            layer.update.append(DeviceKernel("memory", weight_size=moved))
            layer.state_size += sum(value.size for value in changed if value.kind != "weight")
        for weight, gradient in gradients.items():
            layer, size = self.layers[self.owners[weight]], self.values[weight].size
            layer.weight_count += 1
            layer.gradient_size += min(size, gradient.size) if weight in by_rows else size


def _loops_as_layers(nodes: Sequence[TrainingNode]) -> dict[str, str]:
    """The layers of a loop take turns and feed each other, so all are placed with the first, as one recurrent layer."""
    names = [node.layer for node in nodes if node.phase == "forward"]
    last, placed_with, first, end = {name: at for at, name in enumerate(names)}, {}, "", -1
    for at, name in enumerate(names):
        first = name if at > end else first
        placed_with[name], end = first, max(end, last[name])
    return placed_with


def _kind_of(product: Conv | MatMul) -> KernelKind:
    if isinstance(product, MatMul):
        return "matmul"
    window, outputs, inputs = product.window, *product.inputs[1].shape[:2]
    is_dense = window.strides == window.dilations == (1, 1) and product.groups == 1
    suits = is_dense and min(window.kernel) >= 3 and min(outputs, inputs) >= _LEAST_WINOGRAD_CHANNELS
    return "winograd" if suits else "conv"
