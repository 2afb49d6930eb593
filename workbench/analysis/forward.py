"""The kernels of a forward pass: one for each layer that has work to do at run time."""

from collections.abc import Sequence
from typing import NamedTuple

from workbench.analysis.caches import Cached, with_caches
from workbench.analysis.kernels import Buffer, Kernel, size_bytes
from workbench.core.errors import UnsupportedError
from workbench.ir import Layer, MatMul, Repeat, Tensor
from workbench.ir.compounds import expansion
from workbench.ir.emitter import Emitter
from workbench.ir.operations import Attention
from workbench.ir.passes.idioms import recognise_functions
from workbench.ir.sizes import Dim, total
from workbench.model.control.walk import STATE
from workbench.model.lowering import Lowering
from workbench.model.operators import OPERATORS
from workbench.model.operators.composed.noise import is_random
from workbench.model.operators.table import element_of
from workbench.model.parameters import all_parameters, packed_sizes
from workbench.model.source import Source

# Catamount's conventions for bytes. Any other operator reads its operands and writes its results.
GATHERS = ("Gather", "GatherElements", "GatherND", "SequenceAt")
SOFTMAXES = ("Softmax", "LogSoftmax")
LOOPS = ("Loop", "Scan")
_TABLES = {  # The inputs of which an operator reads one row for each token.
    "com.microsoft.EmbedLayerNormalization": (2, 3, 4),
    "com.microsoft.QEmbedLayerNormalization": (2, 3, 4),
    "com.microsoft.GatherBlockQuantized": (0, 2, 3),
    "com.microsoft.GroupQueryAttention": (7, 8),
    "com.microsoft.RotaryEmbedding": (2, 3),
}
_VIEWS = ("Identity", "Dropout", "SplitToSequence")  # Another name for the same memory.


class Counted(NamedTuple):
    """A layer and its kernel. `saved` is what the kernel writes only for its gradient to read."""

    layer: Layer
    kernel: Kernel
    saved: Sequence[Buffer] = ()


class ForwardKernels:
    """In inference, whatever depends only on weights is worked out beforehand. In training they change every step."""

    def __init__(self, source: Source, lowering: Lowering, training: bool) -> None:
        self.lowering, self.training, self.is_float = lowering, training, lowering.is_float
        self.buffers: dict[str, Buffer] = {}
        self.parameters: dict[str, str] = {}  # Each one's first layer.
        self.counted: list[Counted] = []
        self.outputs = [value.name for value in source.proto.graph.output]
        self.tensors, self._owners = lowering.tensors, all_parameters(source, lowering)
        self._packed = packed_sizes(lowering)
        graph = recognise_functions(lowering.spelt(self.outputs))
        layers, self._pasts, self._views = Cached(graph.layers, {}, {}) if training else with_caches(graph)
        self._caches: list[Buffer] = []
        self._makers = {name: layer for layer in layers for name in layer.outputs}
        self._wanted = {*self.outputs, *(name for layer in layers for name in layer.inputs)} - {""}
        self._brought: list[Buffer] = []
        self._learnt: set[str] = set()  # Parameters, and the constants that are made from them.
        self._stored: set[str] = set()  # The same for all weights.
        # By the flow of data alone. The lowering also folds what happens to be empty, which depends on the sizes.
        self._activations = set(lowering.inputs) - set(source.fixed_inputs)
        self._states: dict[Tensor, Buffer] = {}  # A turn writes a state where the next reads it.
        for layer in layers:
            is_source = layer.operator == STATE or is_random(layer.operator)
            if is_source or any(layer.inputs[index] in self._activations for index in layer.operands):
                self._activations.update(layer.outputs)
                self._add(layer, layer.name)
        unread = [self._buffer(name, "input") for name in lowering.inputs if name not in self.buffers]
        if self.counted:
            self.counted[0].kernel.brings += unread

    @property
    def results(self) -> list[Buffer]:
        """What must be there at the end of an inference."""
        return [*self._caches, *(self.buffers[name] for name in self.outputs if name in self.buffers)]

    def is_constant(self, name: str) -> bool:
        return name not in self._activations

    def times(self, name: str) -> Dim:
        """How often a value is made, if a loop makes it."""
        is_made = name in self._makers and (name in self._activations or name in self._learnt)
        return self._makers[name].times if is_made else 1

    def is_view(self, layer: Layer) -> bool:
        is_cast = layer.operator in ("Cast", "CastLike") and self.is_float(layer.inputs[0])
        return layer.operator in _VIEWS or (self.training and is_cast and self.is_float(layer.outputs[0]))

    def size(self, layer: Layer, index: int | None = None) -> Dim:
        """The elements of an input, or else of the first result."""
        return self.tensors[layer.outputs[0] if index is None else layer.inputs[index]].size

    def read(self, layer: Layer, indices: Sequence[int]) -> list[Buffer]:
        """A constant with no axes is part of the kernel."""
        names = [layer.inputs[index] for index in indices]
        return [self.buffers[name] for name in names if self.tensors[name].shape or not self.is_constant(name)]

    def reread_bytes(self, layer: Layer) -> Dim:
        """A recurrent layer reads its state's weights again at every step after the first."""
        return (recurrences(layer)[0].count - 1) * self.buffers[layer.inputs[2]].size_bytes

    def _buffer(self, name: str, kind: str = "activation", learnt: bool = False) -> Buffer:
        bits = 32 if self.training and self.is_float(name) else element_of(self.lowering.types[name]).bits
        elements = self.tensors[name].size
        if count := self._packed.get(name):
            elements, bits = count, bits * elements // count
        state = self._states.pop(self.tensors[name], None) if kind == "activation" else None
        self.buffers[name] = state or Buffer(elements, bits, kind, learnt)  # type: ignore[arg-type]
        return self.buffers[name]

    def _bring_operands(self, layer: Layer, owner: str) -> None:
        """Find the buffers behind a layer's constants, and in training the kernels that make them from parameters."""
        pending = [(layer.inputs[index], False) for index in reversed(layer.operands)]
        while pending:
            name, is_ready = pending.pop()
            if name in self.buffers:
                continue
            if not (maker := self._makers.get(name)):
                self._bring_leaf(name, owner)
                continue
            sources = [maker.inputs[index] for index in ([0] if maker.operator in GATHERS else maker.operands)]
            if is_ready:
                self._bring_result(name, maker, sources, owner)
            else:
                pending += [(name, True), *((source, False) for source in reversed(sources))]

    def _bring_leaf(self, name: str, owner: str) -> None:
        if name in self.lowering.inputs:
            self._brought.append(self._buffer(name, "input"))
        elif name in self._owners or self.tensors[name].role == "weight":
            self._brought.append(self._buffer(name, "resident", name in self._owners))
            self._stored.add(name)
            if name in self._owners:
                self._learnt.add(name)
                self.parameters[name] = owner
        else:
            self._buffer(name, "derived")

    def _bring_result(self, name: str, layer: Layer, sources: Sequence[str], owner: str) -> None:
        for group in (self._stored, self._learnt):
            if not group.isdisjoint(sources):
                group.update(layer.outputs)
        if self.training and name in self._learnt:
            self._add(layer, owner)
        else:
            self._buffer(name, "derived")

    def _add(self, layer: Layer, owner: str) -> None:
        if layer.operator not in OPERATORS and layer.operator not in (STATE, *LOOPS):
            raise UnsupportedError(f"{owner} ({layer.operator}) has no rule by which to count it.")
        self._bring_operands(layer, owner)
        kernel = Kernel(owner, "forward", layer.operator, times=layer.times)
        saved: list[Buffer] = []
        if layer.operator == STATE:
            kernel.reads, kernel.traffic_bytes, state = (
                self.read(layer, layer.operands),
                0,
                self._buffer(layer.outputs[0]),
            )
            if following := self.lowering.carried.get(layer.outputs[0]):
                self._states[self.tensors[following]] = state
        elif repeats_for_batch(layer):
            self._buffer(layer.outputs[0], "derived")
        elif cache := self._views.get(layer.outputs[0]):
            self.buffers[layer.outputs[0]] = self.buffers[cache]
        elif self.is_view(layer):
            self.buffers[layer.outputs[0]] = self.buffers[layer.inputs[0]]
            kernel.writes = [self._buffer(name) for name in layer.outputs[1:] if name in self._wanted]
        else:
            saved = self._count(layer, kernel)
        kernel.brings, self._brought = self._brought, []
        self.counted.append(Counted(layer, kernel, saved))

    def _count(self, layer: Layer, kernel: Kernel) -> list[Buffer]:
        for name in (layer.inputs[index] for index in layer.operands):
            # A constant that comes from no weight, such as a mask, needs room of its own.
            if self.buffers[name].kind == "derived" and name not in self._stored and self.tensors[name].shape:
                self._brought.append(self._buffer(name, "resident"))
        kernel.macs, kernel.flops, kernel.reads = layer.macs, layer.flops, self.read(layer, layer.operands)
        kernel.writes = [self._buffer(name) for name in layer.outputs if name in self._wanted]
        written = size_bytes(kernel.writes)
        saved = [Buffer(elements, 32) for elements in self._saved(layer)] if self.training else []
        kernel.writes = [*kernel.writes, *saved]
        if layer.operator == "BatchNormalization" and self.training:
            kernel.flops = 6 * self.size(layer) + 3 * self.size(layer, 1)
        elif layer.operator in SOFTMAXES:
            kernel.scratch_bytes, kernel.traffic_bytes = written, 3 * written
        elif layer.operator in GATHERS:
            kernel.traffic_bytes = size_bytes(self.read(layer, layer.operands[1:])) + 2 * written
        elif layer.operator in LOOPS:
            kernel.traffic_bytes = 2 * written
        elif layer.operator == "Where":
            kernel.traffic_bytes = size_bytes(self.read(layer, [0])) + 2 * written
        elif recurrences(layer):
            kernel.traffic_bytes = size_bytes([*kernel.reads, *kernel.writes]) + self.reread_bytes(layer)
        elif not self._pasts.keys().isdisjoint(layer.outputs):
            self._append(layer, kernel)
        if unread_bytes := self._unread_bytes(layer):
            kernel.traffic_bytes = size_bytes([*kernel.reads, *kernel.writes]) - unread_bytes
        return saved

    def _unread_bytes(self, layer: Layer) -> Dim:
        """Of the rows that it does not pick from a table, and of a cache before its window."""
        unread: list[Dim] = []
        for index in (index for index in _TABLES.get(layer.operator, ()) if index in layer.operands):
            table, y = self.buffers[layer.inputs[index]], self.tensors[layer.outputs[0]]
            if layer.operator.endswith("Quantized"):
                picked = self.size(layer, 1) * (table.elements // self.tensors[layer.inputs[0]].shape[0])
            else:
                picked = y.shape[0] * y.shape[-2] * self.tensors[layer.inputs[index]].shape[1]
            unread.append(table.size_bytes - Buffer(picked, table.bits).size_bytes)
        if layer.operator.endswith("GroupQueryAttention") and any(layer.inputs[3:4]):
            past, new = self.tensors[layer.inputs[3]], self.tensors[layer.inputs[0]].shape[1]
            skipped = past.shape[2] + new - products(layer)[0].output.shape[-1]
            elements = 2 * past.shape[0] * past.shape[1] * skipped * past.shape[3]
            unread.append(Buffer(elements, self.buffers[layer.inputs[3]].bits).size_bytes)
        return total(unread)

    def _append(self, layer: Layer, kernel: Kernel) -> None:
        """Only the new tokens are written, and the whole cache is a view of them and the past ones."""
        for name in filter(self._pasts.__contains__, layer.outputs):
            past, copy = self.buffers[self._pasts[name]], self.buffers.get(name)
            new = Buffer(self.tensors[name].size - past.elements, past.bits)
            kernel.writes = [new if each is copy else each for each in kernel.writes]
            kernel.reads = [each for each in kernel.reads if each is not past or layer.operator != "Concat"]
            self._buffer(name, "cache")
            self._caches += [past, new]

    def _saved(self, layer: Layer) -> list[Dim]:
        if layer.operator == "BatchNormalization":
            return [2 * self.size(layer, 1)]
        if states := [each.states[0].previous for each in recurrences(layer)]:
            gates = self.tensors[layer.inputs[2]].shape[1] // states[0].shape[-1]
            return [total(state.size for state in states) * (gates + 1)]
        return [products(layer)[-2].output.size] if is_attention(layer) else []


def recurrences(layer: Layer) -> list[Repeat]:
    return [each for each in layer.operations if isinstance(each, Repeat)]


def products(layer: Layer) -> list[MatMul]:
    spelt = (expansion(Emitter(), x) if isinstance(x, Attention) else [x] for x in layer.operations)
    return [each for steps in spelt for each in steps if isinstance(each, MatMul)]


def is_attention(layer: Layer) -> bool:
    return layer.operator.endswith("Attention")


def repeats_for_batch(layer: Layer) -> bool:
    """Whether a change of batch size added this node, to give each sample a constant that the file has once."""
    return layer.operator == "Gather" and layer.inputs[1] == f"{layer.outputs[0]}/samples"
