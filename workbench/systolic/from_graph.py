"""From a model's primitives, or from its training step, to kernels."""

import itertools
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from workbench.core.collector import paused_collector
from workbench.ir import Conv, Elementwise, Graph, Lookup, MatMul, Move, Operation, Pool, Reduce, Repeat, Tensor, views
from workbench.ir.operations import Attention
from workbench.ir.passes.pipeline import to_primitives
from workbench.model import Model
from workbench.model.importers.simdit import Spec
from workbench.model.importers.tflite.naming import is_relayout
from workbench.model.model import TrainingGraph
from workbench.model.training.nodes import ConvGradient, PoolGradient
from workbench.systolic import recipes, selection
from workbench.systolic.from_spec import workload_of_spec
from workbench.systolic.kernels import Launch, Product, Span, Value, Vector, Workload, live_of

_PRODUCTS, _POOLS = (Conv, MatMul, ConvGradient), (Pool, PoolGradient)
_WORKLOADS: weakref.WeakKeyDictionary[Model, dict[str, Workload]] = weakref.WeakKeyDictionary()


class _Group(NamedTuple):
    """A layer, or a node of a training step."""

    name: str
    operator: str
    operations: Sequence[Operation]
    role: str = "forward"
    operand: int | None = None
    time_steps: int = 1


@dataclass
class _Placed:
    step: Launch
    reads: Sequence[Tensor]
    writes: Sequence[Tensor]


def workload_of(model: Model, rules: str = "simdit") -> Workload:
    known = _WORKLOADS.setdefault(model, {})
    if rules not in known:
        fuses = partial(_is_fused, model, rules)
        known[rules] = workload_of_spec(model) if isinstance(model, Spec) else workload_of_model(model, fuses)
    return known[rules]


def _is_fused(model: Model, rules: str, compound: Operation) -> bool:
    """SimDIT's rules keep to a layer at a time, but for attention that reads or starts a cache."""
    if not isinstance(compound, Attention):
        return False
    values = compound.inputs[2]
    return rules == "physical" or values.role == "cache" or values in model.graph().outputs.values()


@paused_collector()
def workload_of_model(model: Model, fuses: Callable[[Operation], bool] = lambda _: False) -> Workload:
    """One inference, or one step of a `TrainingGraph`."""
    if isinstance(model, TrainingGraph):
        step = model._step
        launches = _Launches([*_nodes(model)], [*step.outputs.values()], [*step.variables.values()], is_training=True)
        changed = (value for node in model.nodes for value in node.outputs if value.replaces)
        outputs = [*step.outputs.values()]
        same = {step.outputs[value.name]: step.variables[value.replaces or ""] for value in changed}
    else:
        graph = to_primitives(model.graph(), fuses)
        # Of a cache, only what is appended is written.
        added = {x.output: x.inputs[1:] for x in graph.operations if isinstance(x, Move) and _appends(x)}
        outputs = [*(x for x in graph.outputs.values() if x not in added), *itertools.chain(*added.values())]
        same = {s.previous: s.following for each in graph.operations if isinstance(each, Repeat) for s in each.states}
        launches = _Launches([*_layers(graph)], [*outputs, *same.values()], [], is_training=False)
    steps = launches.steps()
    mixes = launches.reduces_samples or any(each.operation == "mean_var" for each in steps)
    values, spans = launches.values(outputs, same), launches.spans()
    return Workload(steps, model.batch, launches.is_training, live_of(spans.values(), len(steps)), values, mixes, spans)


def _appends(move: Move) -> bool:
    return isinstance(move.view, views.Concat) and move.inputs[0].role == move.output.role == "cache"


def _layers(graph: Graph) -> Iterator[_Group]:
    layers = {layer.name: layer for layer in graph.layers}
    operators = {name: layer.operator for name, layer in layers.items()}
    # A Quantize and the Dequantize after it are one pass, as the integers between them need not be stored.
    owners = {each.layer: each.layer for each in graph.operations}
    for before, each in itertools.pairwise(graph.operations):
        pair = operators.get(before.layer, "").rpartition(".")[2], operators.get(each.layer, "").rpartition(".")[2]
        if pair == ("QuantizeLinear", "DequantizeLinear") and each.inputs[0] in before.outputs:
            owners[before.layer] = each.layer
        elif pair == ("HardSigmoid", "Mul"):  # So is a hard swish, which onnxruntime's optimiser spells like this.
            gate, product = layers[before.layer], layers[each.layer]
            if {*product.inputs} == {*gate.inputs, *gate.outputs}:
                owners[before.layer] = each.layer
    for name, run in itertools.groupby(graph.operations, lambda each: owners[each.layer]):
        operator = operators.get(name, name)
        pending: list[Operation] = []
        for each in run:
            if isinstance(each, Repeat):
                yield _Group(name, operator, pending)
                yield _Group(name, operator, each.body, time_steps=each.count)
                pending = []
            else:
                pending.append(each)
        yield _Group(name, operator, pending)


def _nodes(graph: TrainingGraph) -> Iterator[_Group]:
    pending: tuple[Operation, ...] = ()
    for node, following in itertools.zip_longest(graph.nodes, graph.nodes[1:]):
        operations, pending = (*pending, *node.operations), ()
        # An average's gradient is scaled in one node and spread in the next.
        if following and isinstance(following.operations[0], PoolGradient) and following.operator == node.operator:
            is_scaling = node.layer == following.layer and node.geometry is None
            pending = operations if is_scaling else ()
        if not pending:
            yield _Group(node.name, node.operator, operations, node.role, node.operand)


def _reduces_samples(operation: Operation) -> bool:
    batch = operation.inputs[0].batch
    return isinstance(operation, Reduce) and batch is not None and batch.size > 1 and batch.axis in operation.axes


class _Launches:
    def __init__(self, groups: list[_Group], results: list[Tensor], variables: list[Tensor], is_training: bool) -> None:
        self.is_training = is_training
        self._variables = set(variables)
        self._unbatched = set(variables)
        self._roots: dict[Tensor, Tensor] = {}
        self._placed: list[_Placed] = []
        self._in_place: set[Tensor] = set()
        self._biased: set[Tensor] = set()
        self._names: dict[Tensor, str] = {}
        given = [operation for group in groups for operation in group.operations]
        self._keys = {each.inputs[1] for each in given if isinstance(each, Attention)}  # which are read in any order
        self._scores: set[Tensor] = set()
        uses = Counter([*results, *(tensor for operation in given for tensor in operation.inputs)])
        self._read_once = {operation.output: operation for operation in given if uses[operation.output] == 1}
        self._regrouped = {tensor for operation in given for tensor in self._slices_within(operation)}
        groups = [group._replace(operations=self._without_views(group)) for group in groups]
        operations = [operation for group in groups for operation in group.operations]
        self._results = {self._root(tensor) for tensor in results}
        self._read_counts = Counter(self._root(tensor) for operation in operations for tensor in operation.inputs)
        self.reduces_samples = not is_training and any(map(_reduces_samples, operations))
        self._images = {
            tensor.shape
            for operation in operations
            if isinstance(operation, Conv | Pool)
            for tensor in (operation.inputs[0], operation.output)
        }
        for group in groups:
            self._add_group(group)
        self._narrow = self._narrow_tensors()

    def _root(self, tensor: Tensor) -> Tensor:
        return self._roots.get(tensor, tensor)

    def _slices_within(self, join: Operation) -> list[Tensor]:
        """Slices of one tensor that are joined to as many elements again, as patches are, take one pass in all."""
        if not (isinstance(join, Move) and isinstance(join.view, views.Concat)):
            return []
        slices, sources = [], set()
        for tensor in join.inputs:
            while isinstance(step := self._read_once.get(tensor), Move) and isinstance(step.view, views.Slice):
                slices.append(tensor)
                tensor = step.inputs[0]
            sources.add(tensor)
        return slices if len(sources) == 1 and sources.pop().size == join.output.size else []

    def _without_views(self, group: _Group) -> list[Operation]:
        """Left out too is what a product or a pooling does itself: a bias, a mean's division, a layout of weights."""
        kept: list[Operation] = []
        has_product = any(isinstance(operation, _PRODUCTS) for operation in group.operations)
        spreads = any(isinstance(operation, PoolGradient) for operation in group.operations)
        for operation in group.operations:
            source = self._root(operation.inputs[0])
            is_free = isinstance(operation, Move) and (operation.keeps_order or operation.inputs[0].role == "cache")
            is_free |= operation.output in self._regrouped
            is_free |= isinstance(operation, Move) and is_relayout(group.name)
            if isinstance(operation, Move) and operation.output in self._keys:
                is_free |= isinstance(operation.view, views.Transpose)
            elif isinstance(operation, Move) and isinstance(operation.view, views.Transpose) and has_product:
                is_free |= group.operand is not None or source in self._variables
            elif isinstance(operation, Elementwise) and operation.function == "mul":
                before = self._read_once.get(operation.inputs[0])
                is_mean = isinstance(before, Pool) and before.function == "sum"
                is_free = operation.inputs[1].is_constant and (is_mean or spreads)
            elif isinstance(operation, Elementwise) and operation.function == "sub":
                # An integer array has the zero point of its input in its bias.
                is_free = group.operator.endswith("QLinearConv") and operation.inputs[1].is_constant
            elif isinstance(operation, Elementwise) and operation.function == "add":
                for summed, bias in (operation.inputs, operation.inputs[::-1]):
                    if self._is_bias(bias, self._read_once.get(summed)):
                        source, is_free = summed, True
                        self._biased.add(summed)
            if is_free:
                self._roots[operation.output] = source
            else:
                kept.append(operation)
        return kept

    def _is_bias(self, tensor: Tensor, product: Operation | None) -> bool:
        if not isinstance(product, Conv | MatMul) or self._root(tensor) not in self._variables:
            return False
        axis = -3 if isinstance(product, Conv) else -1
        return len(tensor.shape) >= -axis and tensor.size == tensor.shape[axis] == product.output.shape[axis]

    def _add_group(self, group: _Group) -> None:
        for anchor, part in itertools.groupby(
            group.operations, lambda each: each if isinstance(each, (*_PRODUCTS, *_POOLS, Attention)) else None
        ):
            if isinstance(anchor, Conv | MatMul | ConvGradient):
                self._add_product(group, anchor)
            elif isinstance(anchor, Attention):
                self._add_attention(anchor)
            elif isinstance(anchor, Pool | PoolGradient):
                # A maximum's gradient reads where the maxima were, and not the input again.
                name, kernel = selection.pooling_of(anchor, self.is_training)
                reads = [anchor.inputs[0], *anchor.inputs[2:]]
                self._place(Launch(group.name, name, kernel), reads, [anchor.output])
            else:
                self._add_run(group, [*part])

    def _add_product(self, group: _Group, operation: Conv | MatMul | ConvGradient) -> None:
        product, output = selection.product_of(operation, group.time_steps), operation.output
        reads = [self._root(tensor) for tensor in operation.inputs]
        is_conv, sums_batch = not isinstance(operation, MatMul), group.role == "weight_gradient"
        if group.operand is not None:
            # A gradient needs the forward product's other operand transposed. A convolution's weight gradient also
            # needs the batch and channels of the output's gradient exchanged, and its own exchanged back.
            for index in [0, 1] if is_conv and group.operand else [1 if is_conv else 1 - group.operand]:
                reads[index] = self._transpose(group, reads[index], Tensor("transposed", reads[index].shape))
        result = Tensor("untransposed", output.shape) if is_conv and group.operand else output
        has_bias = len(reads) > 2 or output in self._biased
        name = ("conv_bias" if has_bias else "conv") if is_conv else ("gemm" if has_bias else "gemm_no_bias")
        step = Launch(
            group.name, name, product, group.time_steps, "ic" if sums_batch else "n", selection.held(operation)
        )
        if isinstance(operation, ConvGradient) and (dense := selection.without_zeros(operation)):
            step = step._replace(without_zeros=dense._replace(useful_macs=product.macs))
        self._place(step, reads, [result])
        if sums_batch:
            self._unbatched.update((result, output))
        if result is not output:
            self._transpose(group, result, output)

    def _add_attention(self, operation: Attention) -> None:
        (queries, keys, values, *masks), names = operation.inputs, operation.parts
        scoring, softmax, mix = selection.attention_of(operation)
        scores, weights = (Tensor(name, (softmax.size,)) for name in ("scores", "weights"))
        self._scores.update((scores, weights))
        self._place(Launch(names[0], "gemm_no_bias", scoring), [queries, keys], [scores])
        self._place(Launch(names[-2], "Softmax", softmax), [scores, *masks], [weights])
        self._place(Launch(names[-1], "gemm_no_bias", mix), [weights, values], [operation.output])

    def _transpose(self, group: _Group, source: Tensor, result: Tensor) -> Tensor:
        kernel = recipes.copy((1, source.size, (1, 1)))
        self._place(Launch(f"{group.name}/transpose", "tensor_transpose", kernel, owner=group.name), [source], [result])
        return result

    def _add_run(self, group: _Group, run: list[Operation]) -> None:
        made = [operation.output for operation in run]
        inside = Counter(self._root(tensor) for operation in run for tensor in operation.inputs)
        reads = [tensor for tensor in inside if tensor not in made]
        writes = [tensor for tensor in made if tensor in self._results or self._read_counts[tensor] > inside[tensor]]
        if named := selection.named_vectors(group.operator, run, self.is_training):
            for name, kernel in named:
                is_statistics = name == "mean_var"
                step = Launch(group.name + "/statistics" * is_statistics, name, kernel, owner=group.name)
                self._place(step, reads, [] if is_statistics else writes)
            return
        images = self._images if group.role != "update" else ()
        kernel = selection.general_vector(run, writes, self._root, images, group.time_steps)
        name = selection.simdit_name(group.operator, run) or group.operator
        step = Launch(group.name, name, kernel, group.time_steps, shape=run[-1].output.shape)
        tables = ((self._root(each.inputs[0]), each.output.size) for each in run if isinstance(each, Lookup))
        step = step._replace(looked_up=tuple((reads.index(table), size) for table, size in tables if table in reads))
        self._place(step, reads, writes)
        if group.role in ("weight_gradient", "update"):
            self._unbatched.update(writes)
        if group.role == "update":
            self._placed[-1].step = step._replace(batch_axis=None)
            self._in_place.update(writes)

    def _place(self, step: Launch, reads: Sequence[Tensor], writes: Sequence[Tensor]) -> None:
        reads = [self._root(tensor) for tensor in reads]
        if all(tensor.is_constant or tensor in self._unbatched for tensor in reads):
            step = step._replace(batch_axis=None)
            self._unbatched.update(writes)
        self._placed.append(_Placed(step, reads, writes))

    def _narrow_tensors(self) -> set[Tensor]:
        """Those that the SIMD unit or the host writes for the array, directly or through moves."""
        narrow: set[Tensor] = set()
        for placed in reversed(self._placed):
            kernel = placed.step.kernel
            if isinstance(kernel, Product):
                narrow.difference_update(placed.writes)
                narrow.update(placed.reads[:2])
            elif not kernel.element.instructions and narrow.intersection(placed.writes):
                narrow.update(placed.reads)
        return narrow - self._variables

    def steps(self) -> list[Launch]:
        readers: dict[Tensor, set[int]] = defaultdict(set)
        for index, placed in enumerate(self._placed):
            for tensor in placed.reads:
                readers[tensor].add(index)
        steps = []
        for index, placed in enumerate(self._placed):
            reads, writes = tuple(map(self._name, placed.reads)), tuple(map(self._name, placed.writes))
            step, kernel = placed.step._replace(reads=reads, writes=writes), placed.step.kernel
            if isinstance(kernel, Product):
                (output,) = placed.writes
                after = self._placed[index + 1].step.kernel if index + 1 in readers[output] else None
                is_taken = isinstance(after, Vector) and after.size == kernel.output_size and not after.covered.held
                if is_taken and kernel.is_stored:
                    is_read_later = len(readers[output]) > 1 or output in self._results
                    step = step._replace(feeds_next=True, is_read_later=is_read_later)
            elif any(tensor in self._narrow and tensor.size * 2 > kernel.size for tensor in placed.writes):
                kernel = recipes.for_the_array(kernel)
                if not (work := kernel.element).instructions and self._narrow.issuperset(placed.reads):
                    kernel = kernel._replace(
                        element=work._replace(reads=0, narrow_reads=work.reads + work.narrow_reads)
                    )
                step = step._replace(kernel=kernel)
            steps.append(step)
        return steps

    def _name(self, tensor: Tensor) -> str:
        return self._names.setdefault(tensor, f"tensor{len(self._names)}")

    def values(self, outputs: list[Tensor], same: dict[Tensor, Tensor]) -> dict[str, Value]:
        """`same` maps a tensor to the one whose memory it shares."""
        leaving, written = set(map(self._root, outputs)), {tensor for each in self._placed for tensor in each.writes}
        same = {self._root(tensor): self._root(other) for tensor, other in same.items()}
        values = {}
        for tensor in [*self._names, *same.values()]:
            kind: Any = "output" if tensor in leaving else "temporary"
            if tensor not in written:
                kind = "variable" if tensor in self._variables else "constant" if tensor.is_constant else "input"
            if tensor in self._scores or (tensor.role, kind) == ("cache", "input"):
                kind = "scores" if tensor in self._scores else "cache"
            is_batched = not tensor.is_constant and tensor not in self._unbatched
            other = self._name(same[tensor]) if same.get(tensor, tensor) is not tensor else None
            values[self._name(tensor)] = Value(tensor.size, kind, is_batched, other)
        return values

    def spans(self) -> dict[str, Span]:
        """Weights and optimizer state stay in DRAM, and anything else from its making to its last use."""
        end = len(self._placed)
        spans = {tensor: [0, end] for tensor in self._variables}
        for index, placed in enumerate(self._placed):
            for tensor in placed.writes:
                spans[tensor] = [index, end if tensor in self._results else index]
            for tensor in placed.reads:
                span = spans.setdefault(tensor, [0, end if tensor.is_constant else index])
                span[1] = max(span[1], index)
        found = {}
        for tensor, (first, last) in spans.items():
            if tensor not in self._in_place and tensor not in self._scores:
                column = 2 if tensor not in self._narrow else 1 if tensor.is_constant else 0
                found[self._name(tensor)] = Span(first, last, column, tensor.size)
        return found
