"""Finds the network in a graph that also holds input queues, gradients, savers and often several copies of it."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import islice
from typing import Any

from workbench.core.errors import UnsupportedError, WorkbenchWarning
from workbench.model.importers.tensorflow.graph import (
    GATHERS,
    SHAPE_ONLY,
    VARIABLES,
    MetaGraph,
    is_feeder,
    reached,
    tensor,
)

_PRODUCT = re.compile(r"Conv[23]D.*|DepthwiseConv2dNative|(Batch)?MatMul(V2)?|.*(LSTM|GRU|RNN).*")
_GRADIENT = re.compile(r"(^|/)gradients(_\d+)?/")
_REPORTING = re.compile(r"ArgMax|TopK.*|.*Summary.*|Assign.*|NoOp|Assert")
_REARRANGING = ("Cast", "ExpandDims", "Reshape", "Slice", "Split", "SplitV", "StridedSlice", "Transpose")


def network_outputs(graph: MetaGraph, targets: Sequence[str]) -> list[str]:
    """What the first copy of the network hands to its loss or, without labels, to nothing."""
    step = graph.ancestors(targets or graph.nodes, lambda node: node.input)
    nodes = [node for name, node in graph.nodes.items() if name in step and not _GRADIENT.search(name)]
    if loops := [f"{node.name} ({node.op})" for node in nodes if node.op in ("While", "StatelessWhile")]:
        raise UnsupportedError(
            f"its loops are functions: {', '.join(loops)}. Save it after tf.compat.v1.disable_control_flow_v2()."
        )
    layers = _layers(graph, nodes)
    fed = {name for node in graph.ancestors(layers, graph.values) for name in graph.values(graph.nodes[node])}
    nodes = [node for node in nodes if node.op not in SHAPE_ONLY and not is_feeder(node)]
    reads = {node.name: _read_by(graph, node) for node in nodes}
    readers = _readers(graph, reads)

    losses = [x.name for x in nodes if "CrossEntropy" in x.op or any(_is_label(graph, y, fed) for y in reads[x.name])]
    losses += [name for node in nodes if node.op == "Log1p" for name in readers[_sigmoid_logits(graph, node)]]
    labelled = reached(losses, readers.__getitem__)
    others = {node.name for node in nodes if _REPORTING.fullmatch(node.op) or _reads_statistics(graph, node)}
    others.update(labelled)
    driven = reached((name for name, node in graph.nodes.items() if is_feeder(node)), readers.__getitem__)
    weights = {name: _weights(graph, name) for name in layers if name in driven and name not in others}
    others.update(_trial_steps(graph, weights, readers))

    def results(starts: Iterable[str]) -> list[str]:
        network = reached(starts, lambda name: (reader for reader in readers[name] if reader not in others))
        judged = [(name, node) for node in nodes if node.name in labelled for name in reads[node.name]]
        met = [_before_loss(graph, name, node) for name, node in judged if graph.maker(name).name in network]
        return _earliest(graph, met) or _ends(graph, [node for node in nodes if node.name in network])

    weights = {name: own for name, own in weights.items() if name not in others}
    outputs = results([*weights, *layers][:1])
    return outputs + results(_further_networks(graph, weights, outputs))


def _earliest(graph: MetaGraph, names: Sequence[str]) -> list[str]:
    """Those that follow from none of the others. One in a loop follows from itself, and stays to be refused."""
    readers = _readers(graph, graph.ancestors(names, graph.values))
    later = reached((x for name in names for x in readers[graph.maker(name).name]), readers.__getitem__).keys()
    dropped = later - _looped(graph, readers)
    return [name for name in dict.fromkeys(names) if graph.maker(name).name not in dropped]


def _weights(graph: MetaGraph, layer: str) -> set[str]:
    """The variables that a layer reads, whole or in parts."""
    near = graph.ancestors([layer], lambda x: graph.operands(x) if x.name == layer or x.op in _REARRANGING else [])
    return {name for name in near if graph.nodes[name].op in VARIABLES}


def _trial_steps(graph: MetaGraph, weights: Mapping[str, Set[str]], readers: Mapping[str, list[str]]) -> set[str]:
    """Keras runs a cell once beside its loop, only to learn the shape of its result."""
    looped, users, trials = _looped(graph, readers), defaultdict(list), set[str]()
    for layer, own in weights.items():
        for name in own:
            users[name].append(layer)
    for layers in users.values():
        if 0 < len(inner := [name for name in layers if name in looped]) < len(layers):
            related = {*reached(inner, readers.__getitem__), *graph.ancestors(inner, graph.values)}
            trials |= reached(set(layers) - related, readers.__getitem__).keys() - related
    return trials


def _further_networks(graph: MetaGraph, weights: Mapping[str, Set[str]], outputs: Sequence[str]) -> list[str]:
    """The first layer to read each variable that the outputs do without, unless those only repeat their network."""
    used = graph.ancestors(outputs, graph.values)
    starts = {name: layer for layer in reversed([*weights]) for name in weights[layer] if name not in used}
    kept, left = (
        Counter(tuple(dim.size for dim in graph.nodes[name].attr["shape"].shape.dim) for name in names)
        for names in ({name for own in weights.values() for name in own if name in used}, starts)
    )
    if left and kept.keys() == left.keys() and len({left[shape] / kept[shape] for shape in kept}) == 1:
        message = f"The layers with {min(starts)} are taken for a replica of the first network, and not costed."
        warnings.warn(message, WorkbenchWarning, stacklevel=2)
        return []
    return [*starts.values()]


def _layers(graph: MetaGraph, nodes: Sequence[Any]) -> list[str]:
    """The products or, if there are none, the lookups in a variable."""
    products = [node.name for node in nodes if _PRODUCT.fullmatch(node.op)]
    tables = ((node.name, graph.maker(graph.operands(node)[0])) for node in nodes if node.op in GATHERS)
    fed = [*islice((name for name in products if not _is_fixed(graph, name)), 1)]
    if not (layers := [*fed, *products] if fed else [name for name, table in tables if table.op in VARIABLES]):
        raise UnsupportedError("it has no convolution, matrix product or embedding that reads an input.")
    return layers


def _is_fixed(graph: MetaGraph, name: str) -> bool:
    """As a product in an initializer is."""
    return not any(is_feeder(graph.nodes[other]) for other in graph.ancestors([name], graph.operands))


def _read_by(graph: MetaGraph, node: Any) -> list[str]:
    same = graph.resolved(tensor(node.name))
    return graph.operands(node) if same == tensor(node.name) else [same]


def _readers(graph: MetaGraph, reads: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    readers = defaultdict(list)
    for reader, names in reads.items():
        for name in names:
            readers[graph.maker(name).name].append(reader)
    return readers


def _looped(graph: MetaGraph, readers: Mapping[str, list[str]]) -> Set[str]:
    return reached(graph.loop_of, lambda name: (x for x in readers[name] if graph.nodes[x].op != "Exit")).keys()


def _ends(graph: MetaGraph, network: Sequence[Any]) -> list[str]:
    readers = _readers(graph, {node.name: graph.inputs(node) for node in network})
    looped = _looped(graph, readers)
    return [tensor(node.name) for node in network if not readers[node.name] and node.name not in looped]


def _is_label(graph: MetaGraph, name: str, fed: set[str]) -> bool:
    """A feeder's output that no layer needs, other than a setting such as a dropout rate."""
    node = graph.maker(name)
    if not is_feeder(node) or name in fed:
        return False
    shape = node.attr["shape"].shape
    return bool(shape.dim) or not node.op.startswith("Placeholder") or node.attr["dtype"].type not in (1, 10)


def _sigmoid_logits(graph: MetaGraph, node: Any) -> str:
    """The node of x, if this is the log1p(exp(-|x|)) in which TensorFlow spells a sigmoid's cross-entropy."""
    for op in ("Exp", "Select"):
        if not (node := graph.maker(graph.operands(node)[0])).op.startswith(op):
            return ""
    return str(graph.maker(graph.operands(node)[2]).name)


def _reads_statistics(graph: MetaGraph, node: Any) -> bool:
    """As the upkeep of a batch norm's moving averages does."""
    return any("BatchNorm" in graph.maker(name).op and not name.endswith(":0") for name in _read_by(graph, node))


def _before_loss(graph: MetaGraph, name: str, loss: Any) -> str:
    """TensorFlow's cross-entropy first flattens the logits, within its own name scope."""
    scope = (loss.name.removesuffix("/" + loss.op)) + "/"
    for _ in graph.nodes:
        if not ("CrossEntropy" in loss.op and (node := graph.maker(name)).op == "Reshape" and name.startswith(scope)):
            break
        name = graph.operands(node)[0]
    return name
