"""The way on that a refusal suggests."""

import shlex
from collections.abc import Mapping

import onnx

from workbench.ir import Tensor
from workbench.model.operators.table import OPERATORS, operator_name
from workbench.model.source import every_node, names_read

_SIZED_BY_DATA = ("NonZero", "NonMaxSuppression", "Unique", "Compress", "TFLite_Detection_PostProcess")
_CONTROL = ("If", "Loop", "Scan")
_PRODUCTS = ("Conv", "MatMul", "Gemm", "Einsum", "Attention", "LSTM", "GRU", "RNN")  # Parts of operators' names.
_MOST_CUTS = 32


def advice(graph: onnx.GraphProto | None, lowered: Mapping[str, Tensor]) -> str:
    """Sentences to follow the list of the nodes that were refused, or nothing."""
    if graph is None:
        return ""
    left = [node for node in graph.node if not any(name in lowered for name in node.output)]
    refused = [node for node in left if all(name in lowered for name in node.input if name)]
    within = every_node(onnx.GraphProto(node=refused))
    unknown = [x for x in within if operator_name(x) not in OPERATORS and x.op_type not in _SIZED_BY_DATA + _CONTROL]
    sentences = []
    if unknown:
        name = f"{unknown[0].domain}::{unknown[0].op_type}".removeprefix("::")
        sentences.append(f"Write it as other operators with @wb.operator({name!r}), and load the model again")
    is_sized_by_data = any(node.op_type in _SIZED_BY_DATA for node in refused)
    if is_sized_by_data and 0 < len(cut := _cut(graph, left, lowered)) <= _MOST_CUTS:
        has_products = any(part in node.op_type for node in left for part in _PRODUCTS)
        loss = ", which leaves out some layers with weights" * has_products
        flags = shlex.join(word for name in cut for word in ("--output-at", name))
        sentences.append("Shapes that depend on the data are the host's work")
        sentences.append(f"To cost what comes before{loss}, cut it: load_model(outputs={cut!r}) or {flags}")
    return "".join(f". {sentence}" for sentence in sentences)


def _cut(graph: onnx.GraphProto, left: list[onnx.NodeProto], lowered: Mapping[str, Tensor]) -> list[str]:
    """All that was computed and is still needed, so that no other work is lost. Inputs alone make no model."""
    needed = [*(value.name for value in graph.output), *(name for node in left for name in names_read(node))]
    made = {name for node in graph.node for name in node.output}
    return [
        name for name in dict.fromkeys(needed) if name in made and name in lowered and not lowered[name].is_constant
    ]
