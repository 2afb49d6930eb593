"""Which of a file's weights each product multiplies by."""

import math
import warnings
from collections import Counter

from workbench.core.errors import WorkbenchWarning
from workbench.model.source import Source

PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_NOTABLE_GROWTH = 1.5


def matrix_names(source: Source) -> dict[str, str]:
    """By the layer's name. The products inside loops are left out."""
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
        for layer, name in matrix_names(source).items()
        if layer.startswith("node_") and name.endswith(".weight")
    }


def warn_of_shared_matrices(source: Source) -> None:
    readers = Counter(matrix_names(source).values())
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
