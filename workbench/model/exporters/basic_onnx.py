"""Writes a model in ONNX's plainest operators, for compilers that lack recurrent, quantised or fused ones."""

from pathlib import Path
from typing import cast

import onnx

from workbench.core.errors import InputError
from workbench.ir import Operation
from workbench.ir.compounds import expansion
from workbench.ir.operations import Compound
from workbench.model.bound import Bound
from workbench.model.exporters.onnx_file import serialized
from workbench.model.lowering import Lowering
from workbench.model.model import Model, TrainingGraph
from workbench.model.training.tape import Tape
from workbench.model.training.writer import Writer
from workbench.storage.files import save_as


def write_basic_onnx(model: Model, path: Path) -> list[str]:
    if isinstance(model, TrainingGraph):  # It has no other operators.
        return model._write_onnx(path)
    model.graph()  # What has none cannot be written as `onnx` either.
    if not model.has_weights:
        raise InputError(f"{model.name} came without its weights, which onnx-basic needs. Use the format onnx.")
    save_as(path, serialized(model._bound, lambda: basic_onnx(model._bound)))
    return []


def basic_onnx(model: Bound) -> onnx.ModelProto:
    """It has the model's inputs and outputs. A tape unrolls recurrences, and knows few kinds of movement."""
    source, lowering = model.source, Lowering(model.source.opset)
    lowering.emitter = tape = Tape()
    lowering.add_leaves(source, model.input_shapes)
    lowering.add_graph(source.proto.graph)
    graph = lowering.spelt(model.graph.outputs)
    writer = Writer(model.name, tape, graph.inputs, lowering.types, {})
    for operation in cast(tuple[Operation, ...], graph.operations):
        writer.begin(operation.layer, "", layer=operation.layer)
        for each in expansion(tape, operation) if isinstance(operation, Compound) else [operation]:
            writer.write(each)
    for name, tensor in graph.outputs.items():
        writer.give(name, tensor)
    writer.proto.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in writer.constants.items())
    return writer.proto
