"""What `dims` can fix besides sizes: an input that steers a branch or a loop, and the trips of a loop."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto

from workbench.model.operators.table import INTEGER_RANGES
from workbench.model.source import Source, attribute_of, every_node, set_nodes, subgraphs, unused_name

CONTROL_FLOW = ("If", "Loop", "Scan")


def has_control_flow(source: Source) -> bool:
    return any(node.op_type in CONTROL_FLOW for node in source.proto.graph.node)


def steering_inputs(source: Source) -> dict[str, int]:
    """The element type of each input that is one flag or whole number, in a model that it might steer."""
    kinds = {value.name: value.type.tensor_type for value in source.proto.graph.input}
    found = {
        name: kind.elem_type
        for name, kind in kinds.items()
        if kind.elem_type in (*INTEGER_RANGES, TensorProto.BOOL) and [x.dim_value for x in kind.shape.dim] in ([], [1])
    }
    return found if found and has_control_flow(source) else {}


def trip_names(source: Source) -> dict[str, str]:
    """For each `Loop`, by the name of its first output, the name under which `dims` may give its trips."""
    graph = source.proto.graph
    nodes = every_node(graph) if has_control_flow(source) else ()
    loops = list(dict.fromkeys(loop_key(node) for node in nodes if node.op_type == "Loop"))
    taken = {x.name for x in graph.input} | {d.dim_param for x in graph.input for d in x.type.tensor_type.shape.dim}
    return {key: unused_name(f"trips_{n}" if len(loops) > 1 else "trips", taken) for n, key in enumerate(loops, 1)}


def loop_key(node: onnx.NodeProto) -> str:
    return next(filter(None, node.output), "")


def with_settings(source: Source, dims: Mapping[str, int]) -> Source:
    """The source with those of `dims` built in that are not sizes."""
    if values := {name: dims[name] for name in steering_inputs(source) if name in dims}:
        source = replace(source, fixed_inputs=values)
    if not (trips := {key: dims[name] for key, name in trip_names(source).items() if name in dims}):
        return source
    original = source.original
    # Loops have other names once functions are written out.
    original = _with_trips(original, trips) if original and not original.proto.functions else None
    return replace(_with_trips(source, trips), original=original)


def _with_trips(source: Source, trips: Mapping[str, int]) -> Source:
    def constant(name: str, value: np.ndarray) -> onnx.NodeProto:
        return onnx.helper.make_node("Constant", [], [name], name, value=onnx.numpy_helper.from_array(value))

    def rewrite(graph: onnx.GraphProto) -> None:
        nodes = []
        for node in graph.node:
            for inner in subgraphs(node):
                rewrite(inner)
            body = attribute_of(node, "body")
            if node.op_type == "Loop" and (key := loop_key(node)) in trips and body and body.output:
                count, first, later = (f"{key}/{part}" for part in ("trips", "starts", "continues"))
                nodes += [constant(count, np.array(trips[key], np.int64)), constant(first, np.array(True))]
                node.input[:2] = count, first
                body.node.append(constant(later, np.array(True)))
                body.output[0].CopyFrom(onnx.helper.make_tensor_value_info(later, TensorProto.BOOL, ()))
            nodes.append(node)
        set_nodes(graph, nodes)

    proto = deepcopy(source.proto)
    rewrite(proto.graph)
    return replace(source, proto=proto)
