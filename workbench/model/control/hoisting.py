"""Moves the weights of branches and bodies out to the model's graph, where they are counted and learnt."""

from collections.abc import Container, Iterator, Mapping

import onnx

from workbench.model.source import every_node, set_nodes, subgraphs, unused_name


def hoist_from_subgraphs(graph: onnx.GraphProto, weights: Container[str]) -> list[onnx.TensorProto]:
    """Takes the initializers out, under names of their own. Constant matrices become nodes of `graph`."""
    inner = list(_inner_graphs(graph))
    if not inner:
        return []
    taken = {name for node in every_node(graph) for name in node.output}
    taken.update(value.name for each in (graph, *inner) for value in each.input)
    tensors, constants = onnx.GraphProto(), onnx.GraphProto()
    for each in inner:
        arguments, names = {value.name for value in each.input}, {}
        for tensor in each.initializer:
            if tensor.name not in arguments:
                names[tensor.name] = name = unused_name(tensor.name, taken, weights)
                taken.add(name)
                tensors.initializer.append(tensor)
                tensors.initializer[-1].name = name
        each.ClearField("initializer")
        for at in reversed([at for at, node in enumerate(each.node) if _is_constant_array(node)]):
            node = each.node[at]
            names[node.output[0]] = node.output[0] = unused_name(node.output[0], taken, weights)
            taken.add(node.output[0])
            constants.node.append(node)
            del each.node[at]
        rename_reads(each, {old: new for old, new in names.items() if old != new})
    if constants.node:
        set_nodes(graph, [*constants.node, *graph.node])
    return list(tensors.initializer)


def _is_constant_array(node: onnx.NodeProto) -> bool:
    is_float = (x.t.dims and x.t.data_type == onnx.TensorProto.FLOAT for x in node.attribute)
    return node.op_type == "Constant" and len(node.output) == 1 and any(is_float)


def _inner_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The deepest first."""
    for inner in (inner for node in graph.node for inner in subgraphs(node)):
        yield from _inner_graphs(inner)
        yield inner


def rename_reads(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    if not names:
        return
    for value in graph.output:
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        for inner in subgraphs(node):
            own = {*(value.name for value in inner.input), *(name for each in inner.node for name in each.output)}
            rename_reads(inner, {old: new for old, new in names.items() if old not in own})
