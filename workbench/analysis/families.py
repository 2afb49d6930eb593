"""Groups of operators that share a rule here. Those that work element by element say so in their own table."""

from __future__ import annotations


def _microsoft(*names: str) -> tuple[str, ...]:
    return tuple(f"com.microsoft.{name}" for name in names)


# Operations for each element of the input.
REDUCTIONS = {
    **dict.fromkeys(("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceLogSum"), 1),
    **dict.fromkeys(("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSumExp"), 2),
}
POOLS = ("MaxPool", "AveragePool", "LpPool", *_microsoft("QLinearAveragePool"))
GLOBAL_POOLS = ("GlobalAveragePool", "GlobalMaxPool", *_microsoft("QLinearGlobalAveragePool"))
RECURRENT_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}

# For each product, the inputs that are its second factor and its bias.
MATRIX_PRODUCTS = {
    "MatMul": (1, None),
    "Gemm": (1, 2),
    "MatMulInteger": (1, None),
    "QLinearMatMul": (3, None),
    "com.microsoft.QGemm": (3, 6),
    "com.microsoft.MatMulIntegerToFloat": (1, 6),
    "com.microsoft.DynamicQuantizeMatMul": (1, 4),
}
CONVOLUTIONS = {"Conv": (1, 2), "ConvInteger": (1, None), "QLinearConv": (3, 8)}
SECOND_FACTOR = {name: inputs[0] for name, inputs in (MATRIX_PRODUCTS | CONVOLUTIONS).items()}

# Copies, which do no arithmetic. Only the first input is data: the others give shapes, axes and limits.
COPIES = (
    "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Split", "Slice", "Expand", "Tile", "Pad", "Trilu",
    "Cast", "CastLike", "OneHot", "DepthToSpace", "SpaceToDepth",
)  # fmt: skip
GATHERS = ("Gather", "GatherElements", "GatherND", "SequenceAt")
VIEWS = ("Identity", "Dropout", "SplitToSequence")  # Another name for the same memory.
