"""Which of a model's stored tensors are learnt, and the layers that they belong to."""

from __future__ import annotations

import math
import re
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx

from workbench.core.errors import InputError, WorkbenchWarning
from workbench.core.options import suggestion
from workbench.ir import Layer
from workbench.model.lowering import Lowering
from workbench.model.operators.table import FLOAT_TYPES
from workbench.model.source import Source
from workbench.model.weights import StoredWeight, Weight

Choice = TypeVar("Choice")
PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_NOTABLE_GROWTH = 1.5

# The inputs that can be learnt, for operators where not all can. The others are settings, statistics, masks,
# initial states or position tables.
_LEARNT_INPUTS: dict[str, Sequence[int]] = {
    **dict.fromkeys(("BatchNormalization", "Attention", "GroupQueryAttention"), (0, 1, 2)),
    "MultiHeadAttention": (0, 1, 2, 3),
    **dict.fromkeys(("RNN", "GRU", "LSTM"), (0, 1, 2, 3, 7)),
    **dict.fromkeys(("Resize", "Upsample", "Clip", "Pad", "Pow", "Dropout", "CastLike", "RotaryEmbedding"), (0,)),
    **dict.fromkeys(("Shape", "Size", "Range", "OneHot", "Sin", "Cos"), ()),
    **dict.fromkeys(("STFT", "GridSample", "RoiAlign"), (0,)),
    **dict.fromkeys(("EyeLike", "RandomNormalLike", "RandomUniformLike"), ()),
    "Where": (1, 2),
}
# The inputs that hold a quantised operator's weights and biases, as opposed to scales and zero points.
_QUANTISED_INPUTS: dict[str, Sequence[int]] = {
    **dict.fromkeys(("MatMulInteger", "ConvInteger"), (0, 1)),
    **dict.fromkeys(("QLinearMatMul", "QLinearAdd", "QLinearMul"), (0, 3)),
    **dict.fromkeys(("DequantizeLinear", "GatherBlockQuantized"), (0,)),
    "MatMulNBits": (0, 1, 5),
    "MatMulBnb4": (0, 1),
    "QLinearConv": (3, 8),
    "QLinearWhere": (1, 4),
    "QAttention": (1, 2),
    "QEmbedLayerNormalization": (2, 3, 4, 5, 6),
    "DynamicQuantizeLSTM": (1, 2, 3, 7),
    "QGemm": (3, 6),
    "MatMulIntegerToFloat": (0, 1, 6),
    "DynamicQuantizeMatMul": (0, 1, 4),
}
_BYTES = (onnx.TensorProto.INT8, onnx.TensorProto.UINT8)
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Where", "Max", "Min")
_BIASED_SCORES = ("com.microsoft.Attention", "com.microsoft.MultiHeadAttention")  # Input 5 is learnt, or a mask.
_BUFFER_NAME = re.compile(r"(.*[./_])?(mask|mean|std|var|inv_freq|cos|sin)(_cached?)?", re.IGNORECASE)
_HIDING = -1e4  # What masks add to the scores that they hide is this or less.


def learnt_weights(source: Source, lowering: Lowering) -> dict[str, str]:
    """Each weight that training changes, with the first layer that uses it.

    ONNX does not say which tensors are parameters, so they are told by their use, and in plain arithmetic also by
    their name and values.
    """

    def learnt_inputs(node: Layer) -> list[str]:
        positions = _LEARNT_INPUTS.get(_short_name(node), range(len(node.inputs)))
        if node.operator in _BIASED_SCORES:
            positions = [*positions, 5]
        return [node.inputs[position] for position in positions if position < len(node.inputs)]

    owners: dict[str, str] = {}
    for layer, (operator, names) in _weights_read(source, lowering, learnt_inputs).items():
        for name in names:
            weight = source.weights[name]
            is_literal = not weight.shape or name.startswith("constant/")
            is_literal |= operator in ("Mul", "Div") and math.prod(weight.shape) == 1  # Such as attention's scale.
            if is_literal and not name.endswith(("weight", "bias")):
                continue
            if operator not in (*_ARITHMETIC, *_BIASED_SCORES) or not _is_buffer(name, weight):
                owners.setdefault(name, layer)
    return owners


def all_parameters(source: Source, lowering: Lowering) -> dict[str, str]:
    """The learnt weights and those stored as integers, each with the first layer that uses it."""
    owners = learnt_weights(source, lowering)
    makers = {name: node for node in lowering.nodes for name in node.outputs}
    seen: set[str] = set()
    for layer in lowering.layers:
        pending = [(layer, False, False)]
        while pending:
            node, is_quantised, is_rounded = pending.pop()
            is_rounded &= bool(_LEARNT_INPUTS.get(_short_name(node), True))
            is_rounded |= _short_name(node) == "QuantizeLinear"
            if _short_name(node) in _QUANTISED_INPUTS or _short_name(node).startswith(("QLinear", "Quantize")):
                places, is_quantised = _QUANTISED_INPUTS.get(_short_name(node), (0,)), True
                if _short_name(node) == "QLinearConcat":
                    places = range(2, len(node.inputs), 3)
                for index, name in enumerate(node.inputs):
                    if index not in places:
                        owners.pop(name, None)
            else:
                places = (0,) if is_quantised else range(len(node.inputs))
            for name in (node.inputs[place] for place in places if place < len(node.inputs)):
                if name in seen or name not in lowering.tensors or not lowering.tensors[name].is_constant:
                    continue
                seen.add(name)
                if lowering.types[name] == onnx.TensorProto.BOOL:  # A mask, though it may be stored as bytes.
                    continue
                if name in makers:
                    pending.append((makers[name], is_quantised, is_rounded))
                elif (weight := source.weights.get(name)) and weight.shape:
                    if weight.element_type in FLOAT_TYPES:  # The graph itself may round it, as after training for that.
                        is_number = is_rounded and math.prod(weight.shape) > 1 and not _is_buffer(name, weight)
                        is_number &= not name.startswith("constant/")
                    else:
                        is_number = is_quantised or weight.element_type in _BYTES
                    if is_number:
                        owners.setdefault(name, layer.name)
    # onnxruntime's quantiser keeps a weight's scales beside it, and applies them with a plain product.
    quantised = {name.removesuffix("_quantized") for name in source.weights if name.endswith("_quantized")}
    return {name: layer for name, layer in owners.items() if name.removesuffix("_scale") not in quantised}


def packed_sizes(lowering: Lowering) -> dict[str, int]:
    """How many numbers each weight holds that may have several in a byte."""
    makers, sizes = {name: node for node in lowering.nodes for name in node.outputs}, {}
    for layer in lowering.layers:
        if _short_name(layer) in ("MatMulNBits", "MatMulBnb4", "GatherBlockQuantized"):
            first, second, y = (lowering.tensors[name] for name in (*layer.inputs[:2], layer.outputs[0]))
            if _short_name(layer).startswith("MatMul"):
                name, size = layer.inputs[1], first.shape[-1] * y.shape[-1]
            else:  # Only bytes are packed, and only rows of those are picked.
                name, size = layer.inputs[0], first.shape[0] * y.size // second.size
            while name in makers and makers[name].operator in ("Reshape", "Identity"):
                name = makers[name].inputs[0]
            if lowering.types[name] == onnx.TensorProto.UINT8:
                sizes[name] = size
    return sizes


def layer_weights(source: Source, lowering: Lowering) -> dict[str, list[str]]:
    """The learnt weights and running statistics of each layer that has some, in the order of its inputs."""
    wanted = set(learnt_weights(source, lowering))
    wanted.update(name for layer in lowering.layers for name in statistics_of(layer))
    read = _weights_read(source, lowering, lambda node: [] if _short_name(node) == "Shape" else list(node.inputs))
    layers = {layer: [name for name in names if name in wanted] for layer, (_, names) in read.items()}
    return {layer: names for layer, names in layers.items() if names}


def read_weights(source: Source, lowering: Lowering, layer: str | None) -> dict[str, Any]:
    layers = layer_weights(source, lowering)
    if layer is not None:
        return {name: np.array(source.weights[name].load()) for name in choose(layer, layers, "layer with weights")}
    return {key: {name: np.array(source.weights[name].load()) for name in names} for key, names in layers.items()}


def checked_weights(source: Source, lowering: Lowering, given: Mapping[str, Any]) -> dict[str, Weight]:
    """A user's arrays by layer, as weights by name."""
    if not isinstance(given, Mapping):
        raise InputError("Give weights as a dict by layer, as get_weights() returns them.")
    layers = layer_weights(source, lowering)
    changed: dict[str, np.ndarray] = {}
    for layer, arrays in given.items():
        own = {name: source.weights[name] for name in choose(layer, layers, "layer with weights")}
        if not isinstance(arrays, Mapping):
            arrays = arrays if isinstance(arrays, list | tuple) else [arrays]
            if len(arrays) != len(own):
                raise InputError(f"Layer {layer!r} takes {len(own)} arrays ({', '.join(own)}), not {len(arrays)}.")
            arrays = dict(zip(own, arrays, strict=True))
        for name, array in arrays.items():
            old = choose(name, own, f"weight of layer {layer!r}")
            values = finite_array(array, f"Weight {name!r}").astype(old.dtype)
            if values.shape != old.shape:
                raise InputError(f"Weight {name!r} has shape {old.shape}, not {values.shape}.")
            if not np.array_equal(changed.setdefault(name, values), values):
                raise InputError(f"Layers share the weight {name!r}, and are given different values for it.")
    return {name: StoredWeight.of(values) for name, values in changed.items()}


def finite_array(given: Any, what: str) -> np.ndarray:
    try:
        array = np.asarray(given.detach() if hasattr(given, "detach") else given)
    except ValueError:
        raise InputError(f"{what} must be an array, with rows of one length.") from None
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise InputError(f"{what} must hold only numbers, and none that is missing or infinite.")
    return array


def choose(name: str, choices: Mapping[str, Choice], what: str) -> Choice:
    if not isinstance(name, str) or name not in choices:
        hint = suggestion(name, choices) or f" There are: {', '.join(list(choices)[:10]) or 'none'}."
        raise InputError(f"{name!r} is not a {what}.{hint}")
    return choices[name]


def statistics_of(node: Layer) -> list[str]:
    return list(node.inputs[3:5]) if _short_name(node) == "BatchNormalization" else []


def _weights_read(
    source: Source, lowering: Lowering, inputs_of: Callable[[Layer], list[str]]
) -> dict[str, tuple[str, list[str]]]:
    """Each layer's operator, and the float weights that it reads, directly or through constant nodes."""
    makers = {name: node for node in lowering.nodes for name in node.outputs}
    found: dict[str, tuple[str, list[str]]] = {}
    for layer in lowering.layers:
        seen: dict[str, None] = {}
        pending = inputs_of(layer)[::-1] if any(map(lowering.is_float, layer.outputs)) else []
        while pending:
            name = pending.pop()
            if name not in seen and lowering.is_float(name) and lowering.tensors[name].is_constant:
                seen[name] = None
                pending += inputs_of(makers[name])[::-1] if name in makers else []
        earlier = found[layer.name][1] if layer.name in found else []  # In the other turns of a loop.
        found[layer.name] = layer.operator, [*earlier, *(x for x in seen if x in source.weights and x not in earlier)]
    return found


def _is_buffer(name: str, weight: Weight) -> bool:
    if _BUFFER_NAME.fullmatch(name):
        return True
    return isinstance(weight, StoredWeight) and bool(np.any(weight.values.astype(np.float32, copy=False) <= _HIDING))


def _short_name(node: Layer) -> str:
    return node.operator.rpartition(".")[2]


def _matrix_names(source: Source) -> dict[str, str]:
    """The weight that each product multiplies by, under the layer's name. The products inside loops are left out."""
    origins, found = {name: name for name in source.weights}, {}
    for node in source.proto.graph.node:
        if node.op_type == "Transpose" and node.input[0] in origins:
            origins[node.output[0]] = origins[node.input[0]]
        elif node.op_type in PRODUCTS and node.input[1] in origins:
            found[node.name.strip("/") or node.output[0]] = origins[node.input[1]]
    return found


def module_names(source: Source) -> dict[str, str]:
    """PyTorch's exporter only numbers its nodes, but a weight still tells the module that it came from."""
    return {
        layer: name.removesuffix(".weight")
        for layer, name in _matrix_names(source).items()
        if layer.startswith("node_") and name.endswith(".weight")
    }


def warn_of_shared_matrices(source: Source) -> None:
    readers = Counter(_matrix_names(source).values())
    sizes = {name: math.prod(weight.shape) for name, weight in source.weights.items()}
    held, distinct = sum(size * max(readers[name], 1) for name, size in sizes.items()), sum(sizes.values())
    if held > _NOTABLE_GROWTH * distinct:
        ((name, count),) = readers.most_common(1)
        message = (
            f"{count} layers share the weight {name!r:.100}, and each gets crossbars of its own, so the chip must hold "
            f"about {held / distinct:.1f} times the model's weights."
        )
        advice = " If these are the steps of a recurrent layer, export it as one LSTM, GRU or Loop node."
        warnings.warn(message + advice * (source.zoo_name is None), WorkbenchWarning, stacklevel=2)
