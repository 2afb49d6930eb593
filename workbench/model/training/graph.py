"""One training step as a network of its own, from inputs and labels to the loss and the updated weights.

A step is saved as standard ONNX, in which each node has its `phase` and `layer` in its metadata and in its name. Beside
the model's own inputs and outputs, it has these:

- The input `labels`: class numbers, as int64, for cross-entropy, or the output's target for `mse`. With several float
  outputs, each has its `labels/OUTPUT`.
- The first output, `loss`: the loss before the update.
- An output `updated/NAME` for each weight, running statistic and optimizer state, such as `momentum/WEIGHT`. `NAME` is
  stored, and is also an input.
- With `optimizer=None`, an output `gradient/WEIGHT` in place of each weight's update.
"""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from functools import cached_property

import numpy as np
import onnx

from workbench.core.collector import paused_collector
from workbench.model.bound import Bound
from workbench.model.lowering import Lowering
from workbench.model.source import Source
from workbench.model.training.recipe import Recipe
from workbench.model.training.step import Step
from workbench.model.training.writer import write_step
from workbench.model.weights import AbsentWeight, FilledWeight, StoredWeight, Weight


class BoundStep(Bound):
    """Its ONNX form, and the lowering of that, are made only when something asks for them."""

    @paused_collector()
    def __init__(self, forward: Bound, recipe: Recipe) -> None:
        self.forward = forward
        self.name, self.dims, self.batch = f"{forward.name}_training", forward.dims, forward.batch
        self.step = Step(forward.source, forward.lowering, forward.input_shapes, forward.batch, recipe)
        self.input_shapes = {name: tensor.shape for name, tensor in self.step.inputs.items()}

    @cached_property
    def source(self) -> Source:  # type: ignore[override]
        proto, constants = write_step(self.step, self.name)
        stored = self.forward.source.weights
        variables = {
            name: _as_float32(stored[name]) if name in stored else FilledWeight(x.shape, onnx.TensorProto.FLOAT, 0.0)
            for name, x in self.step.variables.items()
        }
        return Source(proto, variables | {name: StoredWeight.of(array) for name, array in constants.items()})

    @property
    def unbound(self) -> Source:  # type: ignore[override]
        return self.source

    @cached_property
    def lowering(self) -> Lowering:  # type: ignore[override]
        return self._lower()

    @property
    def element_types(self) -> Mapping[str, int]:
        return self.step.types

    def dtype(self, name: str) -> np.dtype:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(self.step.types.get(str(name), onnx.TensorProto.FLOAT)))

    def without_weights(self) -> onnx.ModelProto:
        """Weights and optimizer state are inputs as well as initializers, so that they can be fed for further steps."""
        proto = deepcopy(self.source.proto)
        proto.graph.input.extend(self.source.weights[name].as_input(name) for name in self.step.variables)
        return proto


def _as_float32(weight: Weight) -> Weight:
    if weight.element_type == onnx.TensorProto.FLOAT:
        return weight
    if isinstance(weight, AbsentWeight):
        return replace(weight, element_type=onnx.TensorProto.FLOAT)
    return StoredWeight.of(weight.load().astype(np.float32))
