"""The forward pass of training: the model lowered with its weights as variables and batch norm on batch statistics."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import cast

from workbench.core.errors import UnsupportedError
from workbench.ir import Graph, Operation, Shape, Tensor
from workbench.ir.compounds import expansion, moments
from workbench.ir.emitter import positive_axis
from workbench.ir.operations import Compound, Norm, Softmax
from workbench.ir.passes.folding import needed
from workbench.ir.passes.idioms import operator_of, recognise_functions
from workbench.model.lowering import Lowering
from workbench.model.operators.normalization import per_channel, softmax_axes
from workbench.model.operators.table import Node, is_quantised
from workbench.model.source import Source
from workbench.model.training.tape import Tag, Tape


@dataclass(frozen=True)
class Statistic:
    """A running statistic moves towards `measured` times `correction`, keeping `momentum` of itself."""

    layer: str
    running: Tensor
    measured: Tensor
    momentum: float
    correction: float


class Forward(Lowering):
    """`logits` gives, for the result of a softmax, its argument and the axis of the classes."""

    def __init__(self, source: Source, input_shapes: Mapping[str, Shape], variables: Iterable[str], batch: int) -> None:
        super().__init__(source.opset)
        self.emitter = self.tape = Tape()
        self.batch = batch
        self.statistics: list[Statistic] = []
        self.logits: dict[Tensor, tuple[Tensor, int]] = {}
        self.probabilities: set[Tensor] = set()
        self.add_leaves(source, input_shapes)
        self.variables = {name: Tensor(name, source.weights[name].shape, role="weight") for name in variables}
        self.tensors |= self.variables
        self._quantised: list[str] = []
        self.add_graph(source.proto.graph)
        if self._quantised:  # Of a hundred such nodes, one says enough.
            raise UnsupportedError(f"The model is quantised at {self._quantised[0]}. Train the float model.")
        self.check_supported()
        self._expand_functions([self.tensors[value.name] for value in source.proto.graph.output])
        self._move_weight_operations()

    def _apply_rule(self, node: Node, operator: str) -> list[Tensor]:
        if is_quantised(operator):
            self._quantised.append(f"{self.tape.layer} ({operator}: it has no gradient)")
            raise UnsupportedError()
        e = self.tape
        e.tag = Tag("forward", e.layer, operator, "forward")
        if operator == "BatchNormalization":
            return self._batch_norm(node)
        outputs = super()._apply_rule(node, operator)
        if operator in ("Softmax", "LogSoftmax"):
            x, y = node[0], outputs[0]
            axes = [positive_axis(axis, x) for axis in softmax_axes(node, x, self.opset)]
            if len(axes) == 1:
                self.logits[y] = x, axes[0]
            if operator == "Softmax":
                self.probabilities.add(y)
            else:
                e.fuse(y, [x], lambda dy: [e.sub(dy, e.mul(e.unary("exp", y), e.reduce("sum", dy, axes)))])
        return outputs

    def _expand_functions(self, outputs: list[Tensor]) -> None:
        """However the model spells a norm or a softmax, it gets one forward kernel and one gradient."""
        e, kept = self.tape, {x.name: x for x in (*outputs, *(each.measured for each in self.statistics))}
        graph = recognise_functions(Graph(self.inputs, kept, tuple(needed(e.recorded, kept.values()))))
        recorded = []
        for operation in cast(tuple[Operation, ...], graph.operations):
            y = operation.output
            tag = e.tags.get(operation) or e.tags[e.producers[y]]._replace(operator=operator_of(operation))
            parts = [operation]
            if isinstance(operation, Compound):
                e.begin(tag)
                parts = expansion(e, operation)
            e.producers[y], e.tags[parts[-1]] = parts[-1], tag
            recorded += parts
            if isinstance(operation, Softmax):
                self.probabilities.add(y)
                self.logits |= {y: (operation.inputs[0], *operation.axes)} if len(operation.axes) == 1 else {}
                e.fuse(y, operation.inputs, partial(_softmax_gradient, e, operation))
            elif isinstance(operation, Norm) and operation.centred:
                mean = e.reduce("mean", operation.inputs[0], operation.axes)  # The one that it has just made.
                inverse = next(each.output for each in parts if e.argument(each.output, "rsqrt"))
                e.fuse(y, operation.inputs, partial(_norm_gradient, e, operation, mean, inverse))
        e.recorded = recorded

    def _batch_norm(self, node: Node) -> list[Tensor]:
        e, x = self.tape, node[0]
        axes, count = [0, *range(2, len(x.shape))], x.size // x.shape[1]
        centred, mean, variance, inverse = moments(e, x, axes, node.attribute("epsilon", 1e-5))
        y = e.add(e.mul(centred, e.mul(per_channel(e, node[1], x), inverse)), per_channel(e, node[2], x))
        # The running variance is the unbiased one, as in PyTorch.
        for running, measured, correction in ((node[3], mean, 1.0), (node[4], variance, count / max(1, count - 1))):
            self.statistics.append(Statistic(e.layer, running, measured, node.attribute("momentum", 0.9), correction))

        def backward(dy: Tensor) -> list[Tensor]:
            standard = e.mul(e.sub(x, mean), inverse)
            d_scale, d_bias = e.reduce("sum", e.mul(dy, standard), axes), e.reduce("sum", dy, axes)
            rest = e.sub(e.sub(dy, e.mul(d_bias, 1 / count)), e.mul(standard, e.mul(d_scale, 1 / count)))
            dx = e.mul(rest, e.mul(per_channel(e, node[1], x), inverse))
            return [dx, e.reshape(d_scale, node[1].shape), e.reshape(d_bias, node[2].shape)]

        return [e.fuse(y, [x, node[1], node[2]], backward)]

    def _move_weight_operations(self) -> None:
        """Gives what is computed from weights alone, such as a transpose, to the first node that needs it."""
        tape = self.tape
        waiting: dict[Tensor, Operation] = {}
        positions = {operation: index for index, operation in enumerate(tape.recorded)}
        ordered: list[Operation] = []
        for operation in tape.recorded:
            if operation.output.is_parameter:
                waiting[operation.output] = operation
                continue
            fused = tape.fused.get(operation.output)
            pending, found = [*operation.inputs, *(fused.inputs if fused else ())], []
            while pending:
                if earlier := waiting.pop(pending.pop(), None):
                    tape.tags[earlier] = tape.tags[operation]
                    found.append(earlier)
                    pending += earlier.inputs
            ordered += [*sorted(found, key=positions.__getitem__), operation]
        tape.recorded = [*ordered, *waiting.values()]


def _softmax_gradient(e: Tape, softmax: Softmax, dy: Tensor) -> list[Tensor]:
    return [e.mul(softmax.output, e.sub(dy, e.reduce("sum", e.mul(dy, softmax.output), softmax.axes)))]


def _norm_gradient(e: Tape, norm: Norm, mean: Tensor, inverse: Tensor, dy: Tensor) -> list[Tensor]:
    x, scale, bias = norm.inputs
    standard, scaled = e.mul(e.sub(x, mean), inverse), e.mul(dy, scale)
    along = e.mul(standard, e.reduce("mean", e.mul(scaled, standard), norm.axes))
    dx = e.mul(e.sub(e.sub(scaled, e.reduce("mean", scaled, norm.axes)), along), inverse)
    return [e.sum_to(dx, x.shape), e.sum_to(e.mul(dy, standard), scale.shape), e.sum_to(dy, bias.shape)]
