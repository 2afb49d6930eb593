"""The primitives that crossbars and arrays hold, seen as products of input vectors and weight matrices."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from workbench.ir import Conv, Graph, MatMul, Operation, interpreter

Arrays = Mapping[str, np.ndarray]
Bands = Mapping[Operation, Sequence[np.ndarray]]  # for each product, the sets of its rows that are summed at once
# Takes [group, vector, row] and [group, row, column], and gives [group, vector, column].
Multiply = Callable[[Operation, np.ndarray, np.ndarray], np.ndarray]


def _is_matrix_product(operation: Operation, depthwise: bool) -> bool:
    if not isinstance(operation, Conv | MatMul) or not (weight := operation.inputs[1]).is_constant:
        return False
    if isinstance(operation, MatMul):
        return len(weight.shape) == 2
    return depthwise or not 1 < operation.groups == operation.inputs[0].shape[1] == weight.shape[0]


def run(graph: Graph, inputs: Arrays, multiply: Multiply, depthwise: bool = False) -> dict[str, np.ndarray]:
    """Run a graph with `multiply` in place of each product by constant weights. Biases are added exactly.

    Depthwise convolutions count as such products only with `depthwise`.
    """

    def compute(operation: Operation, operands: Sequence[np.ndarray]) -> np.ndarray:
        if not _is_matrix_product(operation, depthwise):
            return interpreter.compute_operation(operation, operands)
        x, weight, *bias = operands
        if not isinstance(operation, Conv):
            y = multiply(operation, x.reshape(1, -1, len(weight)), weight[None])
            return y.reshape(*x.shape[:-1], -1) + sum(bias)
        groups, (batch, channels, height, width) = operation.groups, operation.output.shape
        matrices = weight.reshape(groups, -1, *weight.shape[1:]).transpose(0, 3, 4, 2, 1)
        y = multiply(operation, _unfolded(operation, x), matrices.reshape(groups, -1, channels // groups))
        y = y.transpose(1, 0, 2).reshape(batch, height, width, channels) + sum(bias)
        return y.transpose(0, 3, 1, 2)

    return interpreter.run(graph, inputs, compute=compute)


def _unfolded(conv: Conv, x: np.ndarray) -> np.ndarray:
    """[group, output pixel, row], with rows in the order kernel row, kernel column, channel."""
    taps = [tap.transpose(0, 2, 3, 1) for tap in interpreter.window_taps(x, conv.window, conv.output.shape[2:])]
    patches = np.stack(taps, 3).reshape(-1, len(taps), conv.groups, x.shape[1] // conv.groups)
    return patches.transpose(2, 0, 1, 3).reshape(conv.groups, len(patches), -1)
