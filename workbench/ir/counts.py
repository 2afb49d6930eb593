"""The multiply-accumulates and operations of each operation.

They follow Catamount: a multiply-accumulate is 2 operations, and any other step is 1 unless it is listed here.
"""

import math

from workbench.ir import operations as op
from workbench.ir.sizes import Dim, ceil_divide

_FUNCTION_FLOPS = {"sigmoid": 4, "tanh": 6, "softplus": 3, "gelu": 5, "gelu_tanh": 14}
_SOFTMAX_FLOPS, _NORM_FLOPS, _RMS_NORM_FLOPS, _ROUNDING_FLOPS, _CAP_FLOPS = 3, 6, 4, 7, 8


def macs(operation: op.Operation | op.Repeat) -> Dim:
    match operation:
        case op.Conv():
            return operation.useful_macs or operation.output.size * math.prod(operation.inputs[1].shape[1:])
        case op.MatMul():
            return operation.output.size * operation.inputs[0].shape[-1]
        case op.Attention(inputs=(queries, _, values, *_)):
            return _scores(operation) * (queries.shape[-1] + values.shape[-1])
        case op.Repeat():
            return sum(map(macs, operation.body)) * (len(operation.turns) or 1)
    return 0


def flops(operation: op.Operation | op.Repeat) -> Dim:
    if isinstance(operation, op.Repeat):
        return sum(map(flops, operation.body)) * (len(operation.turns) or 1)
    size = operation.output.size
    match operation:
        case op.Conv() | op.MatMul():
            return 2 * macs(operation) + size * len(operation.inputs[2:])
        case op.Elementwise():
            return size * _FUNCTION_FLOPS.get(operation.function, 1)
        case op.Reduce():
            return operation.inputs[0].size
        case op.Pool():
            return size * math.prod(operation.window.kernel)
        case op.Softmax():
            return size * _SOFTMAX_FLOPS
        case op.Norm():
            return size * (_NORM_FLOPS if operation.centred else _RMS_NORM_FLOPS)
        case op.Attention():
            others = _SOFTMAX_FLOPS + (operation.scale != 1) + len(operation.inputs[3:])
            others += _CAP_FLOPS * bool(operation.cap)
            return 2 * macs(operation) + _scores(operation) * others
        case op.Rounding():
            return size * _ROUNDING_FLOPS
    assert isinstance(operation, op.Move | op.Lookup), f"{type(operation).__name__} has no count"
    return 0


def size_bytes(elements: Dim, bits: int) -> Dim:
    return elements * (bits // 8) if bits % 8 == 0 else ceil_divide(elements * bits, 8)


def _scores(attention: op.Attention) -> Dim:
    return math.prod(attention.output.shape[:-1]) * attention.inputs[1].shape[-1]
