"""Finds dilated convolutions that the converter left as SPACE_TO_BATCH_ND, a plain one and BATCH_TO_SPACE_ND.

It does so whenever the batch may vary. As spelt, they would pay for two transposes and for padding to whole blocks.
"""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto

from workbench.model.importers.tflite.flatbuffer import Operator, Subgraph, Tensor

_RESHAPES = ("RESHAPE", "EXPAND_DIMS", "SQUEEZE")
_PLAIN = ("Padding", "StrideH", "StrideW", "DilationHFactor", "DilationWFactor")  # Each is 1, which is also VALID.


class _Options:
    """Answers as the schema's tables do."""

    def __init__(self, **values: Any) -> None:
        vars(self).update({name: lambda value=value: value for name, value in values.items()})


def with_dilations(graph: Subgraph) -> Subgraph:
    tensors, operators = list(graph.tensors), list(graph.operators)
    reads = Counter([*graph.outputs, *(index for each in operators for index in each.inputs)])
    readers = {each.inputs[0]: place for place, each in enumerate(operators) if each.inputs and each.outputs}
    for first in (place for place, each in enumerate(graph.operators) if each.kind == "SPACE_TO_BATCH_ND"):
        places = [first]
        while len(places) < 5 and operators[places[-1]].kind != "BATCH_TO_SPACE_ND":
            results = operators[places[-1]].outputs
            if len(results) != 1 or reads[results[0]] != 1 or results[0] not in readers:
                break
            places.append(readers[results[0]])
        for place, operator in zip(places, _dilated([operators[each] for each in places], tensors), strict=False):
            operators[place] = operator
    return replace(graph, tensors=tensors, operators=operators)


def _dilated(chain: list[Operator], tensors: list[Tensor]) -> list[Operator]:
    """What replaces each operator of the chain, or nothing. Along one axis, there are reshapes around the layer."""
    first, layer, last = chain[0], chain[len(chain) // 2], chain[-1]
    if last.kind != "BATCH_TO_SPACE_ND" or layer.kind not in ("CONV_2D", "DEPTHWISE_CONV_2D"):
        return []
    settings = [x for index in (*first.inputs[1:], *last.inputs[1:]) if (x := tensors[index].data) is not None]
    if len(settings) != 4 or any(getattr(layer.options, name, int)() != 1 for name in _PLAIN):
        return []
    block, pads, same_block, crops = settings
    if len(chain) != {(2,): 3, (1,): 5}.get(block.shape) or not np.array_equal(block, same_block):
        return []
    if not pads.shape == crops.shape == (len(block), 2) or (pads < crops).any():
        return []
    shapes = [tensors[each.outputs[0]].shape for each in chain]
    if len(chain) == 5 and not (
        chain[1].kind in _RESHAPES
        and chain[3].kind in _RESHAPES
        and all(shapes[image][1:] == (1, *shapes[row][1:]) for image, row in ((1, 0), (2, 3)))
    ):
        return []

    def constant(numbers: Any) -> int:
        data = np.array(numbers, np.int64)
        tensors.append(Tensor("dilation", data.shape, data.shape, TensorProto.INT64, data))
        return len(tensors) - 1

    for index in (each.outputs[0] for each in chain[:-1]):  # These no longer hold what their names stood for.
        tensors[index] = replace(tensors[index], name=f"{tensors[index].name};dilated")
    height, width = [1, *block.tolist()][-2:]
    activation = getattr(layer.options, "FusedActivationFunction", int)()
    options = _Options(Padding=1, DilationHFactor=height, DilationWFactor=width, FusedActivationFunction=activation)
    middle = [replace(layer, options=options)]
    if len(chain) == 5:
        middle.insert(0, replace(chain[1], kind="EXPAND_DIMS", inputs=[chain[1].inputs[0], constant(1)]))
        axes = _Options(SqueezeDimsLength=1, SqueezeDimsAsNumpy=np.array([1]))
        middle.append(replace(chain[3], kind="SQUEEZE", options=axes))
    padding = replace(first, kind="PAD", inputs=[first.inputs[0], constant([[0, 0], *(pads - crops), [0, 0]])])
    return [padding, *middle, replace(last, kind="QUANTIZE", inputs=last.inputs[:1])]
