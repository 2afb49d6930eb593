"""ONNX operators, one module a family. Importing a module enters its operators in the table."""

from workbench.model.operators import (  # noqa: F401
    arithmetic,
    attention,
    composed,
    fused,
    movement,
    normalization,
    products,
    quantization,
    recurrent,
    resizing,
    sequences,
    shapes,
    windows,
)
from workbench.model.operators.table import OPERATORS

__all__ = ["OPERATORS"]
