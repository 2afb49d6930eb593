"""A network as its user holds it, and one step of its training."""

from __future__ import annotations

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
import onnx
from onnx import TensorProto

from workbench.core import display
from workbench.core.errors import InputError, UnsupportedError
from workbench.core.options import check_count
from workbench.ir import Graph, Layer, Repeat
from workbench.model import parameters
from workbench.model.bound import Bound
from workbench.model.dimensions import Dimensions, Shapes
from workbench.model.exporters.onnx_file import as_loaded, serialized, write_onnx
from workbench.model.layout import change_layout
from workbench.model.lowering import Lowering
from workbench.model.parameters import module_names
from workbench.model.reference import engines as reference
from workbench.model.reference.engines import Reference
from workbench.model.source import Source, every_node
from workbench.model.training.recipe import Recipe
from workbench.storage.files import user_path
from workbench.storage.keys import shown

if TYPE_CHECKING:
    import pandas as pd


class Model:
    """A network ready to be evaluated. Get one from `load_model` or `Builder.build`; it never changes.

    Attributes:
        batch: the samples in a batch.
        dims: the size of each named dimension other than the batch.
        history: on a model that `fit` returned, a row for each epoch, with its loss, accuracy and speed.
    """

    history: pd.DataFrame | None = None  # Set on the model that `fit` returns.
    _is_training_step = _generates = False
    _file: dict[str, Any] | None = None  # The `source`, and any `weight_inputs` and `outputs`, that it was loaded with.
    _cut_at: tuple[str, ...] = ()  # The `outputs`, even if it has no file.

    def __init__(self, source: Source, name: str, dims: Mapping[str, int] | None = None, batch: int | None = None):
        self._hold(Bound(source, name, dims or {}, batch))

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._unbound, self.name, self.dims, self.batch)

    def __repr__(self) -> str:
        return f"<Model {self.name} ({self._inputs_text}){'' if self.has_weights else ' without weights'}>"

    def _repr_html_(self) -> str:
        note = self._inputs_text
        try:
            layers = self.summary()
        except UnsupportedError as error:
            return display.card_html(self.name, f"{note}. {error}", {})
        counts = {"layers": len(layers), "parameters": int(layers["parameters"].sum()), "macs": self.macs}
        table = display.folded("Layers", display.table_html(list(layers), layers.itertuples(index=False)))
        return display.card_html(self.name, note + ("" if self.has_weights else ", without weights"), counts, table)

    @property
    def name(self) -> str:
        """What results call it. It can be set."""
        return self._bound.name

    @name.setter
    def name(self, name: str) -> None:
        self._bound.name = name

    @property
    def has_weights(self) -> bool:
        """False for a file exported without them, which can be costed but not verified."""
        return self._source.has_weights

    @property
    def source(self) -> dict[str, Any] | None:
        """For a zoo model, the arguments with which `load_model` makes it again."""
        return {"source": self._zoo_name, "dims": dict(self.dims), "batch": self.batch} if self._zoo_name else None

    @property
    def _zoo_name(self) -> str | None:
        return self._unbound.zoo_name

    @cached_property
    def digest(self) -> str:
        """A hash of the graph, the weights and the bound dimensions."""
        settings = sorted((name, self.dims[name]) for name in Dimensions(self._unbound).settings if name in self.dims)
        return hashlib.sha256(f"{self._unbound.digest}{self._input_shapes}{settings or ''}".encode()).hexdigest()

    @cached_property
    def macs(self) -> int:
        """Multiply-accumulates in the convolutions and matrix products of one batch."""
        self._lowering.check_supported()
        return sum(layer.macs * layer.times for layer in self._lowering.layers)

    @cached_property
    def tolerance(self) -> float:
        """The largest `max_error` that `verify` accepts, which follows from the model's own precision."""
        operators = {node.op_type for node in every_node(self._source.proto.graph)}
        if any(operator.startswith("DynamicQuantize") for operator in operators):
            return 1e-1
        if any(operator.startswith(("QuantizeLinear", "QLinear", "QGemm")) for operator in operators):
            return 3e-2
        return 1e-2 if {TensorProto.FLOAT16, TensorProto.BFLOAT16} & set(self._lowering.types.values()) else 1e-4

    def graph(self) -> Graph:
        """The model as typed operations, to be printed. UnsupportedError lists every node that has none."""
        return self._bound.graph

    def primitives(self) -> Graph:
        """The same as the few operations that back ends cost."""
        return self._bound.primitives

    def element_type(self, name: str) -> np.dtype:
        """The NumPy type of the input or output with that name."""
        return self._bound.dtype(name)

    def with_batch(self, batch: int) -> Model:
        """The same network at another batch size."""
        return (
            self if (bound := self._bound.with_batch(batch)) is self._bound else _model_of(bound)._read_from(self._file)
        )

    def with_layout(self, layout: str) -> Model:
        """The same network with its images, in and out, as "nchw" or "nhwc"."""
        proto = change_layout(self._unbound, self.primitives(), layout)
        return _model_of(self._bound.derive(proto, self._unbound.weights))

    def get_weights(self, layer: str | None = None) -> dict[str, Any]:
        """Copies of a layer's weights by name, with any running statistics. Without a layer, those of each layer."""
        if not self.has_weights:
            raise UnsupportedError(f"{self.name} came without its weights.")
        self._lowering.check_supported()
        return parameters.read_weights(self._source, self._lowering, layer)

    def with_weights(self, weights: Mapping[str, Any]) -> Model:
        """The same network with some weights replaced: for each layer, its arrays by name or in a list."""
        self._lowering.check_supported()
        changed = parameters.checked_weights(self._source, self._lowering, weights)
        return _model_of(self._bound.derive(self._unbound.proto, {**self._unbound.weights, **changed}))

    def shapes(self) -> pd.DataFrame:
        """One row per layer, with the shapes of its inputs, weights among them, and of its outputs."""
        self._lowering.check_supported()
        tensors = self._lowering.tensors

        def of(names: Iterable[str]) -> list[tuple[int, ...]]:
            return [tensors[name].shape for name in names if name in tensors]

        rows = [(x.name, x.operator, of(x.inputs), of(x.outputs)) for x in self._layers]
        return layer_table(rows, "operator", "input_shapes", "output_shapes")

    def operator_counts(self) -> dict[str, int]:
        """How many layers have each operator, the commonest first."""
        return dict(Counter(self.shapes()["operator"]).most_common())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `to_onnx()` to a file, which `load_model` reads."""
        self._write_onnx(user_path(path))

    def summary(self) -> pd.DataFrame:
        """One row per layer: its operator, output shape, parameters and multiply-accumulates.

        A shared weight counts at its first use. Running statistics, masks and scales are not parameters.
        """
        self._lowering.check_supported()
        counts, packed = Counter[str](), parameters.packed_sizes(self._lowering)
        for name, owner in parameters.all_parameters(self._source, self._lowering).items():
            counts[owner] += packed.get(name, self._lowering.tensors[name].size)
        macs = Counter[str]()
        for layer in self._lowering.layers:
            macs[layer.name] += layer.macs * layer.times
        rows = [
            (x.name, x.operator, self._lowering.tensors[x.outputs[0]].shape, counts[x.name], macs[x.name])
            for x in self._layers
        ]
        return layer_table(rows, "operator", "output_shape", "parameters", "macs")

    def to_onnx(self) -> onnx.ModelProto:
        """The model as standard ONNX with its dimensions bound. Weights that the file left out are inputs."""
        return self._bound.to_onnx()

    def random_inputs(self, seed: int = 0) -> dict[str, np.ndarray]:
        """Seeded inputs by name. Integers stay within the tables that they index."""
        check_count("seed", seed, 0)
        arrays = reference.random_inputs(self.primitives(), self._lowering.types, seed)
        return arrays | reference.full_lengths(self.primitives(), arrays) | self._bound.fixed_inputs()

    def reference(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The outputs of the model's own file by name, from onnxruntime, or if that fails from ONNX's evaluator."""
        if not self.has_weights:
            raise UnsupportedError(f"{self.name} came without its weights, so its outputs cannot be checked.")
        if not isinstance(inputs, Mapping):
            raise InputError(f"inputs must be a dict of arrays by name, as random_inputs gives, not {shown(inputs)}.")
        feeds, fixed = {}, self._bound.fixed_inputs()
        for name in (name for name in fixed if name in inputs and np.any(inputs[name] != fixed[name])):
            raise InputError(f"{self.name} was loaded with {name}={self.dims[name]}. Load it again for another value.")
        inputs = {**inputs, **fixed}
        for name, shape in self._input_shapes.items():
            if name not in inputs or np.shape(inputs[name]) != shape:
                raise InputError(f"{self.name} needs an input {name!r} of shape {shape}.")
            try:
                feeds[name] = np.asarray(inputs[name], self.element_type(name))
            except (TypeError, ValueError):
                raise InputError(f"inputs[{name!r}] must hold only numbers.") from None
        _, (outputs,) = next(self._reference().outputs([feeds]))
        return outputs

    def training_graph(
        self,
        *,
        loss: str = "cross_entropy",
        optimizer: str | None = "momentum",
        learning_rate: float | None = None,
        frozen: Iterable[str] = (),
    ) -> TrainingGraph:
        """One training step, as a model that takes inputs and labels and gives the loss and the updated weights.

        Args:
            loss: `cross_entropy`, `mse`, or `output` for a model that computes its own.
            optimizer: `sgd`, `momentum`, `adam`, or None to get the gradients.
            learning_rate: by default 0.01, or 0.001 for `adam`.
            frozen: the names of layers or weights that are not to be learnt.
        """
        recipe = Recipe.of(loss, optimizer, learning_rate, frozen)
        if recipe not in self._training_graphs:
            self._training_graphs[recipe] = TrainingGraph(self, recipe)
        return self._training_graphs[recipe]

    def fit(
        self,
        x: Any,
        y: Any = None,
        *,
        epochs: int = 1,
        batch: int | None = None,
        loss: str = "cross_entropy",
        optimizer: str = "momentum",
        learning_rate: float | None = None,
        frozen: Iterable[str] = (),
        validation: tuple[Any, Any] | None = None,
        seed: int = 0,
        progress: bool = True,
    ) -> Model:
        """Train on your computer, and return the trained model, whose `history` has each epoch.

        Args:
            x, y: the samples and their labels, along the first axis. For several inputs or outputs, a dict or a list.
            epochs: how often to go through the samples.
            batch: the samples in a step. By default the model's, or 32 if that is 1.
            loss, optimizer, learning_rate, frozen: as for `training_graph`.
            validation: an (x, y) to score after each epoch.
            seed: of the order of the samples.
            progress: show a progress bar.
        """
        from workbench.model.training.fitting import fit

        choices = {"loss": loss, "optimizer": optimizer, "learning_rate": learning_rate, "frozen": frozen}
        trained, history = fit(self._runnable(), x, y, choices, epochs, batch, validation, seed, progress)
        model = _model_of(trained)
        model.history = history
        return model

    def predict(self, x: Any) -> Any:
        """The output for any number of samples, given as to `fit`. Several outputs come in a dict."""
        from workbench.model.training.fitting import predict

        outputs = predict(self._runnable(), x)
        return outputs if len(outputs) > 1 else outputs.popitem()[1]

    def _hold(self, bound: Bound) -> Self:
        self._bound, self.dims, self.batch = bound, bound.dims, bound.batch
        return self

    def _read_from(self, file: dict[str, Any] | None) -> Self:
        self._file = file
        return self

    def _runnable(self) -> Bound:
        if not self.has_weights:
            raise UnsupportedError(f"{self.name} came without its weights. Give it some with with_weights().")
        return self._bound

    def _reference(self) -> Reference:
        return self._bound.reference()

    def _layer_names(self, phase: str) -> dict[str, tuple[str, ...]]:
        """The layers that can have widths of their own, each with the names that a glob may give it."""
        steps = self.primitives().operations
        inner = (each for step in steps if isinstance(step, Repeat) for each in step.body)
        modules = module_names(self._source)
        return {x.layer: (x.layer, modules[x.layer]) if x.layer in modules else (x.layer,) for x in (*steps, *inner)}

    def _write_onnx(self, path: Path) -> list[str]:
        return write_onnx(self._bound, path)

    def _stored(self) -> tuple[str, bytes]:
        """The suffix and content of a file from which `load_model` makes it again."""
        return ".onnx", serialized(self._bound, lambda: as_loaded(self._bound))

    @property
    def _in_training(self) -> Model:
        """The forward pass of its training step."""
        return self

    @property
    def _source(self) -> Source:
        return self._bound.source

    @property
    def _unbound(self) -> Source:
        return self._bound.unbound

    @property
    def _lowering(self) -> Lowering:
        return self._bound.lowering

    @property
    def _layers(self) -> list[Layer]:
        """Each once. Of a loop's that are written out, the last turn's."""
        layers = self._lowering.layers
        last = {layer.name: layer for layer in layers}
        return [layer for layer in layers if last[layer.name] is layer]

    @property
    def _input_shapes(self) -> Shapes:
        return self._bound.input_shapes

    @property
    def _inputs_text(self) -> str:
        return ", ".join(f"{name}: {'×'.join(map(str, shape))}" for name, shape in self._input_shapes.items())

    @cached_property
    def _training_graphs(self) -> dict[Recipe, TrainingGraph]:
        return {}


class TrainingGraph(Model):
    """The forward pass, loss, backward pass and updates of `forward`, in float32.

    `nodes` lists them in running order, `values` holds the tensors between them by name, and `results` names those
    that outlive the step. The ONNX form is made only when something asks for it.
    """

    _is_training_step = True
    source = None

    def __init__(self, forward: Model, recipe: Recipe) -> None:
        from workbench.model.training.graph import BoundStep

        forward = forward._in_training
        self._hold(bound := BoundStep(forward._bound, recipe))
        self.forward, self._recipe, self.loss, self.optimizer = forward, recipe, recipe.loss, recipe.optimizer
        step = self._step = bound.step
        self.nodes = step.nodes
        self.values = {value.name: value for value in step.values.values()}
        self.results = tuple(step.values[tensor].name for tensor in step.outputs.values() if tensor in step.values)

    def __reduce__(self) -> tuple[Any, ...]:
        return TrainingGraph, (self.forward, self._recipe)

    @property
    def has_weights(self) -> bool:
        return self.forward.has_weights

    @cached_property
    def digest(self) -> str:
        recipe = self._recipe
        choices = (recipe.loss, recipe.optimizer, recipe.learning_rate, sorted(recipe.frozen))
        return hashlib.sha256(f"{self.forward.digest}{choices}".encode()).hexdigest()

    @cached_property
    def macs(self) -> int:
        return sum(node.macs for node in self.nodes)

    def with_batch(self, batch: int) -> TrainingGraph:
        forward = self.forward.with_batch(batch)
        return self if forward is self.forward else TrainingGraph(forward, self._recipe)

    def training_graph(self, **_: Any) -> NoReturn:  # type: ignore[override]
        raise InputError(f"{self.name} is a training step already. Its `forward` is the model that it trains.")

    def summary(self) -> pd.DataFrame:
        """One row per node, with its phase. A weight counts where it is first read."""
        unseen = {name for name, value in self.values.items() if value.kind == "weight" and not value.replaces}
        rows = []
        for node in self.nodes:
            count = sum(value.size for value in node.inputs if value.name in unseen)
            unseen.difference_update(value.name for value in node.inputs)
            shape = max(node.outputs, key=lambda value: value.size).shape
            rows.append((node.layer, node.phase, node.operator, shape, count, node.macs))
        return layer_table(rows, "phase", "operator", "output_shape", "parameters", "macs")

    def get_weights(self, layer: str | None = None) -> dict[str, Any]:
        return self.forward.get_weights(layer)

    def with_weights(self, weights: Mapping[str, Any]) -> TrainingGraph:
        return TrainingGraph(self.forward.with_weights(weights), self._recipe)

    def with_layout(self, layout: str) -> TrainingGraph:
        return TrainingGraph(self.forward.with_layout(layout), self._recipe)

    def shapes(self) -> pd.DataFrame:
        """One row per node, with its phase and the shapes of its inputs and outputs."""
        rows = [
            (node.layer, node.phase, node.operator, [x.shape for x in node.inputs], [y.shape for y in node.outputs])
            for node in self.nodes
        ]
        return layer_table(rows, "phase", "operator", "input_shapes", "output_shapes")

    def random_inputs(self, seed: int = 0) -> dict[str, np.ndarray]:
        arrays, generator = self.forward.random_inputs(seed), np.random.default_rng([seed, 1])
        for labels in self._step.labels:
            name, shape = labels.tensor.name, labels.tensor.shape
            values = (
                generator.integers(0, labels.classes, shape) if labels.classes else generator.standard_normal(shape)
            )
            arrays[name] = np.asarray(values, self.element_type(name))
        return arrays

    def reference(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        for labels in self._step.labels if isinstance(inputs, Mapping) else ():
            labels.check(np.asarray(inputs.get(labels.tensor.name, 0)))
        return super().reference(inputs)

    def _layer_names(self, phase: str) -> dict[str, tuple[str, ...]]:
        return {node.name: (node.layer, node.name) for node in self.nodes}

    def _runnable(self) -> NoReturn:
        raise InputError(f"{self.name} is a training step. Use its `forward` model.")


def layer_table(rows: Iterable[tuple[Any, ...]], *columns: str) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(rows, columns=["layer", *columns])


def _model_of(bound: Bound) -> Model:
    return Model.__new__(Model)._hold(bound)
