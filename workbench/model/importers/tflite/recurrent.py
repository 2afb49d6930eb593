"""The fused LSTM that the converter makes of a Keras layer."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.core.errors import UnsupportedError
from workbench.model.importers.tflite.flatbuffer import Quantization
from workbench.model.importers.tflite.step import TANH, Step, rule
from workbench.model.importers.tflite.values import Value

_GATES = (0, 3, 1, 2)  # ONNX has input, output, forget and cell. TFLite has the output last.
_FUNCTIONS = {1: "Relu", TANH: "Tanh"}


def _joined(s: Step, indices: Sequence[int], part: str) -> str:
    """The gates' weights as one. Each keeps its own scale."""
    tensors = [s[index].tensor for index in indices]
    if len(arrays := [x.data for x in tensors if x.data is not None]) < len(tensors):
        raise UnsupportedError("weights known only at run time")
    data, grid = np.concatenate(arrays), None
    if grids := [x.quantization for x in tensors if x.quantization]:
        scales = np.concatenate([np.broadcast_to(each.scales, len(arrays[0])) for each in grids])
        zeros = np.concatenate([np.broadcast_to(each.zeros, len(arrays[0])) for each in grids])
        grid = Quantization(scales, zeros, 0)
    joined = replace(tensors[0], shape=data.shape, data=data, quantization=grid)
    return s.writer.weight(Value(joined, f"{s.layer}/{part}"), range(data.ndim + 1))


@rule("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm(s: Step) -> None:
    """It starts from a state of zeros, as in a new interpreter. The cell is not clipped."""
    unusual = {
        "coupled gates": not s.optional(1),
        "a projection": s.optional(16),
        "layer norm": s.optional(21),
        "diagonal weights": s.option("DiagonalRecurrentTensors"),
        "its activation": s.option("FusedActivationFunction") not in _FUNCTIONS,
    }
    if found := [name for name, is_used in unusual.items() if is_used]:
        raise UnsupportedError(" and ".join(found))
    weights, recurrent, bias = (
        _joined(s, [first + gate for gate in _GATES], part)
        for first, part in ((1, "kernel"), (5, "recurrent_kernel"), (12, "bias"))
    )
    width, function = s[1].shape[0], _FUNCTIONS[s.option("FusedActivationFunction")]
    biases = s.add("Pad", bias, s.ints([0, 0, 0, 4 * width]), part="biases")
    peepholes = ["", "", "", _joined(s, (9, 11, 10), "peepholes")] if s.optional(9) else []
    order = (0, 1, 2) if s.option("TimeMajor") else (1, 0, 2)
    settings: dict[str, Any] = {"hidden_size": width, "activations": ["Sigmoid", function, function]}
    y = s.add("LSTM", s.arranged(0, order), weights, recurrent, biases, *peepholes, **settings)
    y = s.add("Squeeze", y, s.ints([1]), part="sequence")
    s.writer.write(s.outputs[0], s.add("Transpose", y, part="batch_first", perm=order) if order[0] else y)
