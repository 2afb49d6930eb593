"""Files exported without weights: finding the parameters, and making the graph fit to be costed."""

from __future__ import annotations

import re
import warnings
from collections import defaultdict

import numpy as np
import onnx

from workbench.model.operators.table import FLOAT_TYPES
from workbench.model.source import names_used
from workbench.model.weights import ABSENT, AbsentWeight, StoredWeight, Weight
from workbench.result import InputError, WorkbenchWarning

Shapes = dict[str, list[int]]

# The inputs of each operator that can only be weights.
_WEIGHT_INPUTS = {
    "Conv": (1, 2),
    "ConvTranspose": (1, 2),
    "BatchNormalization": (1, 2, 3, 4),
    "InstanceNormalization": (1, 2),
    "GroupNormalization": (1, 2),
    "LayerNormalization": (1, 2),
    "RMSNormalization": (1,),
    "LSTM": (1, 2, 3),
    "GRU": (1, 2, 3),
    "RNN": (1, 2, 3),
}
_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze")
_PARAMETER_NAME = re.compile(r"(^|[._/])(weight|bias|kernel)(_[a-z0-9_]+)?$")


def parameters_among(inputs: list[onnx.ValueInfoProto], nodes: list[onnx.NodeProto]) -> list[onnx.ValueInfoProto]:
    """The inputs that are really parameters, as in a file exported without weights.

    One input that can only be a parameter marks such a file. Its other parameters are then the inputs that are used
    or named like one.
    """
    if marked := [value for value in inputs if value.doc_string == ABSENT]:
        return marked
    origins: dict[str, str] = {}
    uses = defaultdict(set)
    for node in nodes:
        for index, name in enumerate(node.input):
            if node.op_type in ("Identity", "Transpose", "Cast"):
                origins[node.output[0]] = origins.get(name, name)
            else:
                uses[origins.get(name, name)].add((node.op_type, index))
    certain, likely = [], []
    for value in inputs[1:]:
        tensor, used = value.type.tensor_type, uses[value.name]
        if tensor.elem_type not in FLOAT_TYPES or not all(dim.dim_value > 0 for dim in tensor.shape.dim):
            continue
        rank = len(tensor.shape.dim)
        in_weight_position = any(index in _WEIGHT_INPUTS.get(operator, ()) for operator, index in used)
        if in_weight_position or (rank == 1 and ("Gemm", 2) in used) or _PARAMETER_NAME.search(value.name):
            certain.append(value)
        elif (
            (rank == 2 and used & {("Gemm", 1), ("MatMul", 1), ("Gather", 0)})
            or rank == 1
            or ("PRelu", 1) in used
            or re.search(r"\.[A-Za-z]|^onnx::\w+_\d\d|cls_token|class_token|pos(ition)?_emb", value.name)
        ):
            likely.append(value)
    return certain + likely if certain else []


def stand_in(value: onnx.ValueInfoProto) -> AbsentWeight:
    tensor = value.type.tensor_type
    return AbsentWeight.like(value.name, tuple(dim.dim_value for dim in tensor.shape.dim), tensor.elem_type)


def described_shapes(graph: onnx.GraphProto) -> Shapes:
    """The shapes that the file states, with -1 for a symbolic size."""
    values = (*graph.input, *graph.value_info, *graph.output)
    return {value.name: [dim.dim_value or -1 for dim in value.type.tensor_type.shape.dim] for value in values}


def dropped_initializers(graph: onnx.GraphProto) -> dict[str, Weight]:
    """Stand-ins for values that are read but never made, which is how PyTorch's dynamo exporter leaves weights out.

    Their shapes follow from those of the activations on either side.
    """
    if graph.initializer:
        return {}
    made = {"", *(value.name for value in graph.input), *(name for node in graph.node for name in node.output)}
    shapes = described_shapes(graph)
    weights: dict[str, Weight] = {}
    for node in graph.node:
        for index, name in enumerate(node.input[1:], 1):
            if name in made or node.input[0] not in shapes or node.output[0] not in shapes:
                continue
            shape = _implied_shape(node, index, shapes[node.input[0]], shapes[node.output[0]])
            if shape is None or -1 in shape:
                raise InputError(
                    f"it leaves out {name!r} and does not give its shape. "
                    "Export it with its weights, or without them by PyTorch's other exporter (dynamo=False)"
                )
            weights[name] = AbsentWeight.like(name, tuple(shape), onnx.TensorProto.FLOAT)
            if node.op_type == "Clip":  # Taken for ReLU6, by far its commonest use.
                weights[name] = AbsentWeight((), onnx.TensorProto.FLOAT, name, 0, 6.0 * (index - 1), 0.0)
    return weights


def _implied_shape(node: onnx.NodeProto, index: int, before: list[int], after: list[int]) -> list[int] | None:
    attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    kernel, groups = attributes.get("kernel_shape"), attributes.get("group", 1)
    match node.op_type, index:
        case "Conv", 1 if kernel:
            return [after[1], before[1] // groups, *kernel]
        case "ConvTranspose", 1 if kernel:
            return [before[1], after[1] // groups, *kernel]
        case "Gemm" | "MatMul", 1 if not attributes.get("transA"):
            return [after[-1], before[-1]] if attributes.get("transB") else [before[-1], after[-1]]
        case ("Conv" | "ConvTranspose" | "Gemm", 2) | ("BatchNormalization" | "InstanceNormalization", _):
            return after[1:2]
        case "LayerNormalization" | "RMSNormalization", _:
            return after[attributes.get("axis", -1) :]
        case "Add", _ if node.input[index].endswith("bias"):
            return after[-1:]
    # A scalar, or else something that `restore_shapes` replaces.
    return [] if node.op_type.startswith(("Clip", "Reduce", "Resize", *_RESHAPES)) else None


def restore_shapes(graph: onnx.GraphProto, weights: dict[str, Weight], shapes: Shapes) -> None:
    """Works out the shapes and axes that were left out with the weights, where the file describes their effect."""
    for node in graph.node:
        if not any(isinstance(weights.get(name), AbsentWeight) for name in node.input[1:]):
            continue
        before, after = shapes.get(node.input[0], []), shapes.get(node.output[0], [])
        name = f"{node.output[0]}/restored"
        if node.op_type in _RESHAPES and after and after.count(-1) <= 1:
            node.op_type, values = "Reshape", after
            node.ClearField("attribute")
            node.input[1] = name
        elif node.op_type.startswith("Reduce") and len(before) == len(after) and before != after:
            values = [axis for axis, size in enumerate(after) if size != before[axis]]
            node.input[1] = name
        elif node.op_type == "Resize" and after and -1 not in after:
            values = after
            node.input[1:] = ["", "", name]
        else:
            continue
        weights[name] = StoredWeight.of(np.array(values, np.int64))


def leave_training_mode(graph: onnx.GraphProto) -> None:
    """Such files are often exported in training mode, to keep batch norm apart. What is costed is inference."""
    used = names_used(graph.node, graph)
    changed = False
    for node in graph.node:
        if node.op_type == "Dropout":
            del node.input[2:]
        elif node.op_type == "BatchNormalization" and len(node.output) > 1 and used.isdisjoint(node.output[1:]):
            changed = True
            del node.output[1:]
            for attribute in node.attribute:
                if attribute.name == "training_mode":
                    attribute.i = 0
    if changed:
        message = "The model was exported in training mode and without weights. It is loaded for inference."
        warnings.warn(message, WorkbenchWarning, stacklevel=2)
