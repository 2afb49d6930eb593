"""The layers of an exported decoder as a runtime runs them: the cache grows in place, and attention over it is one."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from workbench.ir import Graph, Layer, Move
from workbench.ir.operations import Attention
from workbench.ir.passes.idioms import recognise_spans
from workbench.ir.sizes import total

# For each operator that has a cache of its own: the input of the past keys, which the values follow.
_PAST_INPUTS = {"Attention": 4, "com.microsoft.GroupQueryAttention": 3, "com.microsoft.MultiHeadAttention": 6}


class Cached(NamedTuple):
    layers: Sequence[Layer]
    pasts: Mapping[str, str]  # For each cache with its new tokens, the model's input that holds the others.
    views: Mapping[str, str]  # For each repeated, turned or scaled cache, what it is made of.


def with_caches(graph: Graph) -> Cached:
    """Functions must have been recognised."""
    pasts, views, fused = dict[str, str](), dict[str, str](), dict[str, Layer | None]()
    for layer in graph.layers:
        if first := _PAST_INPUTS.get(layer.operator):
            pairs = zip((*layer.outputs[1:3], "", ""), layer.inputs[first : first + 2], strict=False)
            pasts |= {whole: past for whole, past in pairs if whole and past in graph.inputs}
    joins = {x.outputs[0]: x.inputs[0] for x in graph.layers if x.operator == "Concat" and x.inputs[0] in graph.inputs}
    places = {layer.name: at for at, layer in enumerate(graph.layers)}
    makers = {name: layer for layer in graph.layers for name in layer.outputs}

    def reads_cache(names: Sequence[str]) -> bool:
        chains = [_chain(graph, makers, name) for name in names]
        if is_cache := all(chain[-1] in joins for chain in chains):
            pasts.update({chain[-1]: joins[chain[-1]] for chain in chains})
            views.update({name: chain[-1] for chain in chains for name in chain[:-1]})
        return is_cache

    for layer in graph.layers:
        if layer.operator in _PAST_INPUTS:
            reads_cache(layer.inputs[1:3])
    for attention in recognise_spans(graph).operations if joins else ():
        if not isinstance(attention, Attention):
            continue
        span = graph.layers[places[attention.parts[0]] : places[attention.parts[-1]] + 1]
        if span[0].operator == span[-1].operator == "MatMul" and reads_cache([span[0].inputs[1], span[-1].inputs[1]]):
            fused |= _fused(span)
    for chain in (_chain(graph, makers, name) for name in graph.outputs if pasts):
        if chain[-1] in pasts:  # As where only a window of it is given out.
            views |= dict.fromkeys(chain[:-1], chain[-1])
    return Cached([kept for layer in graph.layers if (kept := fused.get(layer.name, layer))], pasts, views)


def _chain(graph: Graph, makers: Mapping[str, Layer], name: str) -> list[str]:
    """A tensor, and each before it of which it is only a view or a multiple."""
    chain = [name]
    while (layer := makers.get(chain[-1])) and layer.operator != "Concat":
        operands = [layer.inputs[index] for index in layer.operands]
        constants = [graph.values[name] for name in operands[1:]]
        is_multiple = layer.operator in ("Mul", "Div") and all(x.size == 1 for x in constants)
        is_view = all(isinstance(each, Move) for each in layer.operations)
        if not (operands and (is_multiple or is_view) and all(x.is_constant for x in constants)):
            break
        chain.append(operands[0])
    return chain


def _fused(span: Sequence[Layer]) -> dict[str, Layer | None]:
    """The layers that follow from the first become one, under the name of the last."""
    steps, inside = [span[0]], set(span[0].outputs)
    for layer in span[1:]:
        if any(layer.inputs[index] in inside for index in layer.operands):
            steps.append(layer)
            inside.update(layer.outputs)
    read = (step.inputs[index] for step in steps for index in step.operands)
    inputs, last = tuple(dict.fromkeys(name for name in read if name not in inside)), span[-1]
    operations = tuple(each for step in steps for each in step.operations)
    flops = total(step.flops - 2 * step.macs for step in steps)
    whole = Layer(
        last.name, "Attention", inputs, last.outputs, tuple(range(len(inputs))), operations, flops, last.times
    )
    return {step.name: whole if step is last else None for step in steps}
