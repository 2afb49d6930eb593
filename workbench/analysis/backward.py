"""The kernels that a training step adds to a forward pass: the loss, the gradients and the updates.

These are the kernels of `Model.training_graph`, counted from shapes alone. That graph is built for bound sizes, with
its recurrences unrolled, so it cannot give formulas.
"""

import math
from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass

from workbench.analysis.forward import (
    GATHERS,
    LOOPS,
    SOFTMAXES,
    Counted,
    ForwardKernels,
    is_attention,
    products,
    recurrences,
    repeats_for_batch,
)
from workbench.analysis.kernels import Buffer, Kernel, size_bytes
from workbench.core.errors import UnsupportedError
from workbench.ir import Layer, counts
from workbench.ir.sizes import Dim, sample, total
from workbench.model.control.walk import STATE
from workbench.model.operators.fused.layers import is_fused
from workbench.model.operators.table import is_quantised
from workbench.model.training.recipe import LOSSES, OPTIMIZERS, Recipe

_FLAT = ("Floor", "Ceil", "Round", "Sign", "OneHot")
_PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum")
# Gradients that read the output and not the input, with their operations for an element.
_FROM_OUTPUT = {"Relu": 1, "Sigmoid": 3, "Tanh": 3, "Exp": 1, "Sqrt": 2, "Softmax": 4, "LogSoftmax": 4}
# Gradients that read neither, like those of all operators that only copy.
_LINEAR = ("Resize", "Upsample", "AveragePool", "GlobalAveragePool", "ReduceMean", "ReduceSum", "Neg", "Mean", "CumSum")


@dataclass(frozen=True)
class _RowsRead:
    """The gradient of a table that was looked up: only the rows that were read."""

    rows: Buffer
    indices: Sequence[Buffer]


class Training:
    """`kernels` is the whole step in running order, and `results` what must be there at its end."""

    def __init__(self, forward: ForwardKernels, recipe: Recipe, frozen: Set[str]) -> None:
        loss, optimizer = recipe.loss, recipe.optimizer
        self._forward = forward
        self._gradients: dict[str, Buffer] = {}
        self._rows: dict[str, list[_RowsRead]] = defaultdict(list)
        self._learning = forward.parameters.keys() - frozen  # What depends on a parameter.
        self._times: Dim = 1  # How often the kernels run that are now being added.
        self._mark_all()
        steps = self._without_final_softmax() if loss == "cross_entropy" else forward.counted
        self.kernels = [step.kernel for step in steps]
        self.results: list[Buffer] = []
        outputs = [name for name in forward.outputs if name in self._learning]
        if not outputs:
            raise UnsupportedError("No output depends on a parameter, so there is nothing to train.")
        for name in outputs:
            self._loss(name, loss)
        for step in reversed(steps):
            self._times = step.layer.times
            self._differentiate(step)
        self._times = 1
        for name, layer in forward.parameters.items():
            self._update(name, layer, optimizer)
        for step in steps:
            if step.layer.operator == "BatchNormalization" and optimizer and step.layer.inputs[3] not in frozen:
                running = forward.read(step.layer, (3, 4))
                kernel = self._add(step.kernel.layer, "update", "UpdateStatistics", [*running, *step.saved])
                kernel.flops, kernel.traffic_bytes = 6 * self._forward.size(step.layer, 1), 3 * size_bytes(running)

    def _mark_all(self) -> None:
        """A state that comes to depend on a parameter in one turn does so in the next."""
        while True:
            for step in self._forward.counted:
                self._mark(step)
            carried = self._forward.lowering.carried
            if not (states := {name for name in carried if carried[name] in self._learning} - self._learning):
                return
            self._learning |= states

    def _mark(self, step: Counted) -> None:
        node = step.layer
        if is_quantised(node.operator):
            raise UnsupportedError(f"{step.kernel.layer} ({node.operator}) is quantised. Train the float model.")
        if node.operator not in _FLAT and self._sources(step):
            self._learning.update(filter(self._forward.is_float, node.outputs))

    def _sources(self, step: Counted) -> list[int]:
        """The inputs that need a gradient."""
        node = step.layer
        return [at for at in node.operands if node.inputs[at] in self._learning]

    def _without_final_softmax(self) -> list[Counted]:
        """The loss takes over a softmax that ends the model."""
        forward, steps = self._forward, []
        read = {name for step in forward.counted for name in step.layer.inputs}
        for step in forward.counted:
            name = step.layer.outputs[0]
            if step.layer.operator in SOFTMAXES and name in forward.outputs and name not in read:
                forward.outputs[forward.outputs.index(name)] = step.layer.inputs[0]
            else:
                steps.append(step)
        return steps

    def _add(self, layer: str, phase: str, operator: str, reads: Sequence[Buffer] = ()) -> Kernel:
        self.kernels.append(Kernel(layer, phase, operator, reads, times=self._times))
        return self.kernels[-1]

    def _like(self, name: str) -> Buffer:
        return Buffer(self._forward.buffers[name].elements, 32)

    def _loss(self, name: str, loss: str) -> None:
        shape, gradient, value = self._forward.tensors[name].shape, self._like(name), Buffer(1, 32)
        if loss == "cross_entropy":
            axis = 1 if len(shape) > 3 else len(shape) - 1
            labels = [Buffer(math.prod(size for at, size in enumerate(shape) if at != axis), 64, "input")]
        else:
            labels = [Buffer(gradient.elements, 32, "input")] if loss == "mse" else []
        (operator, flops), layer = LOSSES[loss], self._forward.lowering.unused_layer_name("loss")
        kernel = self._add(layer, "loss", operator, [self._forward.buffers[name], *labels])
        kernel.brings, kernel.writes, kernel.flops = labels, [value, gradient], flops * gradient.elements
        self._receive(name, gradient, layer)
        self.results.append(value)

    def _receive(self, name: str, gradient: Buffer, layer: str) -> None:
        """Gradients of one tensor are added up as they come, so that they are not all kept."""
        # Each turn of a loop sends one to a tensor from outside it.
        sums = self._times if name in self._gradients else self._times - self._forward.times(name)
        if sample(sums) > 0:
            kernel = self._add(layer, "backward", "AddN", [self._gradients.get(name, gradient), gradient])
            gradient = self._like(name)
            kernel.writes, kernel.flops, kernel.times = [gradient], gradient.elements, sums
        self._gradients[name] = gradient

    def _gradient(self, name: str, layer: str) -> Buffer | None:
        """The whole gradient of a tensor, once all its readers have sent theirs."""
        if rows := self._rows.pop(name, []):
            reads = [buffer for part in rows for buffer in (part.rows, *part.indices)]
            kernel = self._add(layer, "backward", "GatherGrad", reads)
            kernel.writes, kernel.flops = [self._like(name)], total(part.rows.elements for part in rows)
            self._receive(name, kernel.writes[0], layer)
        return self._gradients.pop(name, None)

    def _send(
        self, step: Counted, to: Sequence[int], reads: Sequence[Buffer], flops: Dim, macs: Dim = 0, operator: str = ""
    ) -> Kernel:
        """A kernel that makes the gradients of some inputs."""
        kernel = self._add(step.kernel.layer, "backward", operator or f"{step.layer.operator}Grad", reads)
        kernel.macs, kernel.flops = macs, 2 * macs + flops
        kernel.writes = [self._like(step.layer.inputs[index]) for index in to]
        for index, buffer in zip(to, kernel.writes, strict=True):
            self._receive(step.layer.inputs[index], buffer, step.kernel.layer)
        return kernel

    def _differentiate(self, step: Counted) -> None:
        node, forward, operator = step.layer, self._forward, step.layer.operator
        if operator in LOOPS:
            self._enter_loop(step)
            return
        given = [dy for name in node.outputs if (dy := self._gradient(name, step.kernel.layer))]
        if not given or not (to := self._sources(step)):
            return
        inputs, results = node.operands, [buffer for buffer in step.kernel.writes if buffer not in step.saved]
        if operator == STATE:
            self._times = forward.times(node.inputs[0])
            self._receive(node.inputs[0], given[0], step.kernel.layer)
        elif operator == "Gather" and node.times != forward.times(node.inputs[0]):
            self._gather_in_loop(step, given[0])
        elif forward.is_view(node) or repeats_for_batch(node):
            self._receive(node.inputs[0], given[0], step.kernel.layer)
        elif operator in _PRODUCTS:
            self._product(step, to, given)
        elif operator in ("Add", "Sum", "Sub"):
            self._sum(step, to, given)
        elif operator == "Gather" and node.inputs[0] in forward.parameters and self._picks_rows(node):
            self._rows[node.inputs[0]].append(_RowsRead(given[0], forward.read(node, [1])))
        elif step.kernel.macs:
            self._compound(step, to, [*given, *step.kernel.reads, *step.kernel.writes])
        elif operator == "Mul":
            for index in to:
                self._send(
                    step,
                    [index],
                    [*given, *forward.read(node, [1 - index])],
                    2 * forward.size(node) - forward.size(node, index),
                )
        elif operator in _FROM_OUTPUT:
            self._send(step, to, [*given, *results], _FROM_OUTPUT[operator] * forward.size(node))
        elif operator in _LINEAR or not step.kernel.flops:
            sums = forward.size(node) if operator in ("Expand", "Tile", *GATHERS) else 0
            indices = forward.read(node, inputs[1:]) if operator in GATHERS else []
            self._send(step, to, [*given, *indices], step.kernel.flops + sums)
        elif operator in ("MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin"):
            self._send(step, to, [*given, *step.kernel.reads, *results], step.kernel.flops)
        elif operator == "BatchNormalization":
            reads = [*given, *forward.read(node, (0, 1)), *step.saved]
            self._send(step, to, reads, 6 * forward.size(node, 0) + forward.size(node, 1))
        else:
            # The derivative costs about what the function does, and then one product for each input.
            self._send(step, to, [*given, *step.kernel.reads], step.kernel.flops + len(to) * forward.size(node))

    def _enter_loop(self, step: Counted) -> None:
        """Each turn gets the gradient of its entry in each output, and from the turn after it those of the states."""
        node, layer, carried = step.layer, step.kernel.layer, self._forward.lowering.carried
        given = [self._gradient(name, layer) for name in node.outputs]
        handed_on = {following for name, following in carried.items() if name in self._learning}
        for name, dy in zip(node.inputs, given, strict=False) if any(given) else ():
            if name in self._learning and (dy or name in handed_on):
                handed_on.discard(name)
                self._times = self._forward.times(name)
                kernel = self._add(layer, "backward", f"{node.operator}Grad", [dy] if dy else [])
                kernel.writes = [self._like(name)]
                kernel.traffic_bytes = 2 * size_bytes(kernel.writes) if dy else 0
                self._receive(name, kernel.writes[0], layer)

    def _gather_in_loop(self, step: Counted, dy: Buffer) -> None:
        """The rows of all turns are put together once, after the loop."""
        node, table = step.layer, step.layer.inputs[0]
        turns, self._times = node.times // self._forward.times(table), self._forward.times(table)
        rows = Buffer(dy.elements * turns, 32)
        kernel = self._add(step.kernel.layer, "backward", "GatherGrad", [dy])
        kernel.writes, kernel.traffic_bytes = [rows], 0
        indices = [Buffer(x.elements * turns, x.bits) for x in self._forward.read(node, [1])]
        self._rows[table].append(_RowsRead(rows, indices))

    def _picks_rows(self, gather: Layer) -> bool:
        table, indices, rows = (self._forward.tensors[name].shape for name in (*gather.inputs, *gather.outputs))
        return rows == (*indices, *table[1:])

    def _product(self, step: Counted, to: Sequence[int], given: Sequence[Buffer]) -> None:
        node = step.layer
        factors = range(len(node.inputs)) if node.operator == "Einsum" else range(2)
        others = step.kernel.flops - 2 * step.kernel.macs if node.operator == "Einsum" else 0
        for index in to:
            if index in factors:
                reads = self._forward.read(node, [other for other in factors if other != index])
                self._send(step, [index], [*given, *reads], others, step.kernel.macs)
            else:
                self._send(step, [index], given, self._forward.size(node), operator="BiasGrad")

    def _sum(self, step: Counted, to: Sequence[int], given: Sequence[Buffer]) -> None:
        node = step.layer
        for index in to:
            if self._forward.is_constant(node.inputs[index]):
                self._send(step, [index], given, self._forward.size(node), operator="BiasGrad")
            elif node.operator == "Sub" and index:
                self._send(step, [index], given, self._forward.size(node))
            else:
                # The gradient passes unchanged. Where the input was broadcast, its reader sums it on the way in,
                # so that the kernels are the same whether or not a free dimension happens to be 1.
                self._receive(node.inputs[index], given[0], step.kernel.layer)
                if sums := self._forward.size(node) - self._forward.size(node, index):
                    self._add(step.kernel.layer, "backward", f"{node.operator}Grad").flops = sums

    def _compound(self, step: Counted, to: Sequence[int], reads: Sequence[Buffer]) -> None:
        """A layer with products among its steps. Each product has a gradient for either factor that needs one."""
        node, macs = step.layer, 2 * step.kernel.macs
        if node.operator in ("com.microsoft.Attention", "DeformConv") or is_fused(node.operator):
            inner = sum(map(counts.macs, products(node)[3:]))  # Between the projections of the first two inputs.
            macs = (step.kernel.macs - inner) * ((0 in to) + (1 in to)) + 2 * inner
        elif recurrences(node) or is_attention(node):
            first = counts.macs(products(node)[0]) * (len(recurrences(node)) or 1)  # On the input, or for the scores.
            macs = first * ((0 in to) + (1 in to)) + (step.kernel.macs - first) * (1 + (2 in to))
        kernel = self._send(step, to, reads, step.kernel.flops - 2 * step.kernel.macs, macs)
        if recurrences(node):
            kernel.traffic_bytes = size_bytes([*reads, *kernel.writes]) + self._forward.reread_bytes(node)

    def _update(self, name: str, layer: str, optimizer: str | None) -> None:
        if optimizer == "sgd" and name not in self._gradients:
            for part in self._rows[name]:
                kernel = self._add(layer, "update", "ScatterSub", [part.rows, *part.indices])
                kernel.flops = 2 * part.rows.elements
                kernel.traffic_bytes = size_bytes(part.indices) + 3 * part.rows.size_bytes
        elif (gradient := self._gradient(name, layer)) and optimizer:
            weight, update = self._forward.buffers[name], OPTIMIZERS[optimizer]
            state = [Buffer(weight.elements, 32, "resident") for _ in range(update.states)]
            kernel = self._add(layer, "update", update.kernel, [weight, gradient, *state])
            kernel.brings, kernel.flops = state, update.flops * weight.elements
            kernel.traffic_bytes = size_bytes(kernel.reads) + weight.size_bytes
        elif gradient:
            self.results.append(gradient)
