"""The initializers that PyTorch's exporter worked out from no parameter, such as the grid of `affine_grid`."""

import re

import onnx

from workbench.model.operators.table import FLOAT_TYPES
from workbench.model.parameters import PRODUCTS
from workbench.model.source import every_node, unused_name

_SOURCES = "pkg.onnxscript.optimizer.folded_from"
_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"


def constant_names(graph: onnx.GraphProto) -> dict[str, str]:
    """For each, a name that marks it as a constant. The exporter notes what it folded, and what the parameters are."""
    signature = _note(graph, _SIGNATURE)
    # Keras declares its parameters, but computes with copies of them that the exporter takes for constants.
    if not signature or "_torch_params" in signature:
        return {}
    learnt = {name for pair in re.findall(r"^(\S+): PARAMETER target='(.*)'$", signature, re.M) for name in pair}
    floats = {tensor.name for tensor in graph.initializer if tensor.data_type in FLOAT_TYPES and tensor.dims}
    # Once a batch norm is folded into a product's weight, the notes no longer lead to a parameter.
    floats -= {name for node in every_node(graph) if node.op_type in PRODUCTS for name in node.input}
    floats -= {value.name for value in graph.output}
    taken = {x.name for x in (*graph.input, *graph.initializer)} | {y for x in every_node(graph) for y in x.output}
    return {
        value.name: unused_name(f"constant/{value.name}", taken)
        for value in graph.value_info
        if value.name in floats
        and (sources := re.findall(r"'([^']*)'", _note(value, _SOURCES)))
        and learnt.isdisjoint([value.name, *sources])
    }


def _note(proto: onnx.GraphProto | onnx.ValueInfoProto, key: str) -> str:
    return next((str(entry.value) for entry in proto.metadata_props if entry.key == key), "")
