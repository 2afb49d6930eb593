"""Applies the rules to the nodes that a network's outputs need, and makes a model of what they write."""

from collections.abc import Sequence
from typing import Any

import onnx
from onnx import TensorProto, helper

from workbench.core.errors import UnsupportedError
from workbench.model.importers.tensorflow.conversion import Converter
from workbench.model.importers.tensorflow.graph import VARIABLES, MetaGraph, is_feeder
from workbench.model.importers.tensorflow.indexing import INDEXING
from workbench.model.importers.tensorflow.inputs import declared, stepped_axes
from workbench.model.importers.tensorflow.loops import Loops
from workbench.model.importers.tensorflow.rules import RULES
from workbench.model.source import Source, live_nodes, names_used

_OPSET = 20


def assembled(graph: MetaGraph, trainable: set[str], outputs: Sequence[str]) -> Source:
    c = Converter(graph, trainable)
    loops, outputs = Loops(c), [graph.resolved(name) for name in outputs]
    nodes = [node for node in loops.ordered(outputs) if node.op not in (*VARIABLES, "Const") and not is_feeder(node)]
    refusals = [f"{node.name} ({node.op})" for node in nodes if node.op not in RULES and node.op not in INDEXING]
    if refusals := refusals or _convert(c, loops, nodes):
        raise UnsupportedError(f"these nodes are not supported: {'; '.join(refusals)}.")
    loops.check_closed()
    if not (names := dict.fromkeys(map(c.plain, outputs))):
        raise UnsupportedError("no result of its layers leaves the graph.")
    results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
    given = {*c.weights, *(feed.name for feed in c.feeds.values()), *(value.name for value in c.counts)}
    whole = onnx.GraphProto(node=c.nodes, output=results)
    live = live_nodes(whole, given)
    used = names_used(live, whole)
    feeds = {name: feed for name, feed in c.feeds.items() if feed.name in used}
    inputs, batch_axis = declared(feeds, stepped_axes(graph, c.constants, loops.scanned))
    kept = helper.make_graph(live, "model", [*inputs, *(value for value in c.counts if value.name in used)], results)
    proto = helper.make_model(kept, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=9)
    return Source(proto, {name: weight for name, weight in c.weights.items() if name in used}, batch_axis=batch_axis)


def _convert(c: Converter, loops: Loops, nodes: Sequence[Any]) -> list[str]:
    """Returns the refusals."""
    refusals: list[str] = []
    for node in nodes:
        c.node, operands = node, c.graph.operands(node)
        try:
            made = RULES[node.op](c, *operands) if node.op in RULES else INDEXING[node.op](c, loops, *operands)
        except UnsupportedError as error:
            refusals.append(f"{node.name} ({node.op}: {error})")
            if c.graph.loop_of:  # What follows may need the loop that could not be written.
                break
            made = node.name
        except (LookupError, ValueError, TypeError, ArithmeticError) as error:
            raise ValueError(f"{node.name} ({node.op}) is malformed ({error})") from None
        c.made |= {f"{node.name}:{at}": value for at, value in enumerate(made if isinstance(made, list) else [made])}
    return refusals
