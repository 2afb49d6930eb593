"""Puts one training step together: forward pass, loss, backward pass and updates, grouped into nodes."""

from collections import Counter
from collections.abc import Mapping
from functools import reduce

import onnx

from workbench.core.errors import UnsupportedError
from workbench.ir import Operation, Repeat, Shape, Tensor
from workbench.ir.passes.folding import needed
from workbench.model import parameters
from workbench.model.lowering import Lowering
from workbench.model.source import Source, unused_name
from workbench.model.training.backward import Backward, SparseGradient
from workbench.model.training.forward import Forward
from workbench.model.training.losses import Labels, add_loss
from workbench.model.training.nodes import Kind, StepValue, TrainingNode
from workbench.model.training.optimizers import Optimizer
from workbench.model.training.recipe import Recipe
from workbench.model.training.tape import Tag

UPDATED = "updated/"
GRADIENT = "gradient/"
# Limit: Recurrent steps unrolled for training. Unsupported: Use a shorter sequence, or count it with `analyze`.
MAX_UNROLLED_STEPS = 30_000


class Step:
    """`inputs`, `variables` and `outputs` are keyed by their ONNX names; `types` has the inputs' element types."""

    def __init__(
        self, source: Source, inference: Lowering, input_shapes: Mapping[str, Shape], batch: int, recipe: Recipe
    ) -> None:
        inference.check_supported()
        _check_unrolled_steps(inference)
        owners = parameters.learnt_weights(source, inference)
        statistics = [n for layer in inference.layers for n in parameters.statistics_of(layer) if n in source.weights]
        forward = self._forward = Forward(source, input_shapes, [*owners, *statistics], batch)
        self.tape = forward.tape
        self.inputs = dict(forward.inputs)
        self.types = {name: forward.types[name] for name in self.inputs}
        self.variables = dict(forward.variables)
        self.labels: list[Labels] = []
        self._details: dict[Tensor, dict[str, str | None]] = {}
        self._kinds: dict[Tensor, Kind] = {
            **dict.fromkeys(self.inputs.values(), "input"),
            **{tensor: "weight" if name in owners else "statistic" for name, tensor in self.variables.items()},
        }
        frozen = frozen_weights(source, inference, recipe.frozen)
        learnt = {self.variables[name]: layer for name, layer in owners.items() if name not in frozen}
        outputs = [value.name for value in source.proto.graph.output if forward.is_float(value.name)]
        loss = self._add_loss(recipe.loss, outputs)
        self.loss_name = self._unused_name("loss")
        self.outputs = {self.loss_name: loss} | {name: forward.tensors[name] for name in outputs}

        backward = self._backward = Backward(self.tape, learnt)
        if not backward.depends_on_weights(loss):
            raise UnsupportedError("There is nothing to train: no output depends on a weight that can be learnt.")
        backward.run(loss)
        gradients = {
            weight: found for weight in learnt if (found := backward.dense.get(weight) or backward.sparse.get(weight))
        }
        if recipe.optimizer:
            optimizer = Optimizer(self.tape, recipe.optimizer, recipe.learning_rate)
            for weight, gradient in gradients.items():
                optimizer.update(learnt[weight], weight, gradient)
            optimizer.update_statistics([s for s in forward.statistics if s.running.name not in frozen])
            self._add_updates(optimizer)
        else:
            for weight, gradient in gradients.items():
                if isinstance(gradient, SparseGradient):
                    self.tape.begin(Tag("backward", learnt[weight], "GatherGrad", "weight_gradient", part=weight))
                    gradient = gradients[weight] = gradient.added_to(self.tape, self.tape.full(weight.shape, 0.0))
                self.outputs[GRADIENT + weight.name] = gradient
        for weight, gradient in gradients.items():
            stored = gradient.rows if isinstance(gradient, SparseGradient) else gradient
            self._details.setdefault(stored, {})["weight"] = weight.name
        self.names = self._name_tensors()
        self.values: dict[Tensor, StepValue] = {}
        self.nodes = self._group()

    def _unused_name(self, name: str) -> str:
        return unused_name(name, self._forward.tensors, self.inputs)

    def _add_loss(self, kind: str, outputs: list[str]) -> Tensor:
        outputs = [name for name in outputs if not self._forward.tensors[name].is_constant]
        if not outputs:
            raise UnsupportedError("There is nothing to train: the model computes no floating-point output.")
        terms = []
        for output in outputs:
            suffix = f"/{output}" if len(outputs) > 1 else ""
            term, labels = add_loss(self._forward, kind, output, self._unused_name(f"labels{suffix}"))
            terms.append(term)
            if labels:
                self.labels.append(labels)
                self.inputs[labels.tensor.name], self._kinds[labels.tensor] = labels.tensor, "label"
                self.types[labels.tensor.name] = onnx.TensorProto.INT64 if labels.classes else onnx.TensorProto.FLOAT
                self._details[labels.tensor] = {"like": None if labels.classes else output}
        self.tape.begin(Tag("loss", self._forward.unused_layer_name("loss"), "AddN", "forward"))
        return reduce(self.tape.add, terms)

    def _add_updates(self, optimizer: Optimizer) -> None:
        for state, weight in optimizer.states.items():
            self.variables[state.name], self._kinds[state] = state, "optimizer_state"
            self._details[state] = {"like": weight.name if weight else None}
        for old, new in optimizer.updated.items():
            self.outputs[UPDATED + old.name], self._kinds[new] = new, self._kinds[old]
            self._details[new] = {"like": old.name, **self._details.get(old, {}), "replaces": old.name}

    def _name_tensors(self) -> dict[Tensor, str]:
        names: dict[Tensor, str] = {}
        for group in (self.inputs, self.variables, self.outputs, self._forward.tensors):
            for name, tensor in group.items():
                names.setdefault(tensor, name)
        for tensor, name in list(names.items()):
            if gradient := self._backward.dense.get(tensor):
                names.setdefault(gradient, GRADIENT + name)
                self._details.setdefault(gradient, {}).setdefault("like", name)
        return names

    def _group(self) -> tuple[TrainingNode, ...]:
        """The operations that the outputs need, as nodes."""
        tape = self.tape
        groups: list[list[Operation]] = []
        has_geometry = False
        for operation in needed(tape.recorded, self.outputs.values()):
            is_second = has_geometry and operation in tape.geometry
            if not groups or is_second or tape.tags[operation] != tape.tags[groups[-1][0]]:
                groups.append([])
                has_geometry = False
            groups[-1].append(operation)
            has_geometry |= operation in tape.geometry
        reads = [_read_from_outside(group) for group in groups]
        shared = {*self.outputs.values(), *(tensor for read in reads for tensor in read)}
        counts: Counter[str] = Counter()
        nodes = []
        for group, read in zip(groups, reads, strict=True):
            tag = tape.tags[group[0]]
            stem = f"{tag.phase}/{tag.layer}/{tag.operator}"
            counts[stem] += 1
            kind: Kind = "activation"
            if tag.phase == "backward":
                kind = "weight_gradient" if tag.role == "weight_gradient" else "gradient"
            inputs = [
                self._value(t, "constant") for t in read if not t.is_constant or (t.size > 1 and t not in tape.filled)
            ]
            outputs = [self._value(operation.output, kind) for operation in group if operation.output in shared]
            geometry, operand, macs = next((tape.geometry[o] for o in group if o in tape.geometry), (None, None, 0))
            name = stem if counts[stem] == 1 else f"{stem}_{counts[stem]}"
            fields = (tuple(inputs), tuple(outputs), tuple(group), macs, geometry, operand, tag.step)
            nodes.append(TrainingNode(name, tag.phase, tag.layer, tag.operator, tag.role, *fields))
        return tuple(nodes)

    def _value(self, tensor: Tensor, kind: Kind) -> StepValue:
        if tensor not in self.values:
            name, details = self.names.get(tensor, tensor.name), self._details.get(tensor, {})
            kind = "weight_gradient" if details.get("weight") else self._kinds.get(tensor, kind)
            width = onnx.helper.tensor_dtype_to_np_dtype(self.types[name]).itemsize if name in self.types else 4
            self.values[tensor] = StepValue(name, tensor.shape, kind, width, **details)
        return self.values[tensor]


def _check_unrolled_steps(inference: Lowering) -> None:
    recurrences = (step for step in inference.emitter.operations if isinstance(step, Repeat))
    if (count := sum(step.count for step in recurrences)) > MAX_UNROLLED_STEPS:
        raise UnsupportedError(
            f"Training unrolls {count:,} steps of recurrent layers, over the limit of {MAX_UNROLLED_STEPS:,}. "
            "Use a shorter sequence, or count it with `analyze`."
        )


def _read_from_outside(group: list[Operation]) -> list[Tensor]:
    made = {operation.output for operation in group}
    return list(dict.fromkeys(tensor for operation in group for tensor in operation.inputs if tensor not in made))


def frozen_weights(source: Source, inference: Lowering, names: frozenset[str]) -> set[str]:
    if not names:
        return set()
    choices = parameters.layer_weights(source, inference)
    choices = {name: [name] for weights in choices.values() for name in weights} | choices
    return {weight for name in names for weight in parameters.choose(name, choices, "weight or a layer with weights")}
