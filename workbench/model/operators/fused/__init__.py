"""The operators that onnxruntime's optimisers write in place of several standard ones."""

from workbench.model.operators.fused import attention, blocked, embeddings, layers, quantised  # noqa: F401
