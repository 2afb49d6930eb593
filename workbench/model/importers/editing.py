"""What a user may ask of a graph of any format once it is read: their own operators, and a cut."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

import onnx

from workbench.core.errors import InputError
from workbench.core.options import suggestion
from workbench.model.dimensions import Dimensions
from workbench.model.importers import functions
from workbench.model.operators.own import rules
from workbench.model.rebatching import with_batch_found
from workbench.model.source import LayerNames, Source, live_nodes, names_used, set_nodes, subgraphs


def with_own_operators(source: Source) -> Source:
    """The result is its own reference, since no runtime knows the operators that were replaced.

    A zoo model stays as it is, because workers and stored sweeps make it again from its name.
    """
    if source.zoo_name or not rules.are_used(source.proto):
        return source
    proto = deepcopy(source.proto)
    rules.as_functions(proto)
    functions.inline(proto, source.weights)
    return with_batch_found(replace(_needed(source, proto), original=None, has_own_operators=True))


def cut(source: Source, names: Sequence[str]) -> Source:
    """Only what these tensors need, as its outputs. A layer's name stands for its results."""
    if not names:
        raise InputError("outputs needs at least one name. Leave it out to keep the model's own outputs.")
    graph, outputs = source.proto.graph, list[str]()
    for name in names:
        if not (found := tensors_named(source, name)):
            given = name in source.weights or any(value.name == name for value in graph.input)
            spelt = filter(None, [*_layer_names(graph), *(each for node in graph.node for each in node.output)])
            hint = " It is an input or a weight." if given else suggestion(name, spelt)
            raise InputError(f"outputs has {name!r:.200}, which is no tensor or layer that the model computes.{hint}")
        outputs += found
    outputs, original = list(dict.fromkeys(outputs)), source.original
    if original and set(outputs) <= {name for node in original.proto.graph.node for name in node.output}:
        original = _ending_in(original, outputs)
    else:  # A tensor within a function has no name in the file.
        original = None
    part = _ending_in(source, outputs)
    known = {"batch", *Dimensions(part).names}
    defaults = {name: size for name, size in source.default_dims.items() if name in known}
    return with_batch_found(replace(part, default_dims=defaults, original=original))


def tensors_named(source: Source, name: str) -> list[str]:
    """The tensor with this name, or else the results in use of the layer or the function's call that has it."""
    graph, layer = source.proto.graph, name.strip().strip("/")
    made = {output for node in graph.node for output in node.output if output}
    if tensors := [each for each in (name, name.strip()) if each in made]:
        return tensors[:1]
    calls = source.original.proto.graph.node if source.original else ()
    named = [*zip(_layer_names(graph), graph.node, strict=True), *((x.name.strip("/"), x) for x in calls)]
    results = next((node.output for own, node in named if layer and own == layer), ())
    used = made & names_used(graph.node, graph)
    return [each for each in results if each in used]


def _layer_names(graph: onnx.GraphProto) -> list[str]:
    """As results have them. A subgraph's layers take numbers too, so after one only the file's names are sure."""
    names, numbered, is_sure = [], LayerNames(), True
    for node in graph.node:
        names.append(numbered.add(node) if is_sure else node.name.strip("/"))
        is_sure = is_sure and not any(subgraphs(node))
    return names


def _ending_in(source: Source, outputs: Sequence[str]) -> Source:
    proto = deepcopy(source.proto)
    for node, name in zip(proto.graph.node, _layer_names(proto.graph), strict=True):
        node.name = name  # Or the layers that stay would be numbered anew.
    declared = {value.name: value for value in source.proto.graph.output}
    proto.graph.ClearField("output")
    proto.graph.output.extend(declared.get(name, onnx.ValueInfoProto(name=name)) for name in outputs)
    part = _needed(source, proto)
    used = names_used(proto.graph.node, proto.graph)
    proto.graph.ClearField("input")
    proto.graph.input.extend(value for value in source.proto.graph.input if value.name in used)
    if not proto.graph.input:
        raise InputError(f"{', '.join(outputs)} would depend on no input of the model. Cut it later.")
    return replace(part, zoo_name=None, zoo_options={}, remake=None)


def _needed(source: Source, proto: onnx.ModelProto) -> Source:
    graph = proto.graph
    set_nodes(graph, live_nodes(graph, {*source.weights, *(value.name for value in graph.input)}))
    used = names_used(graph.node, graph)
    return replace(source, proto=proto, weights={name: x for name, x in source.weights.items() if name in used})
