"""Recognises the functions that exporters spell out in several operators, so that every spelling has one price."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from workbench.ir.constants import fixed_values, scalar
from workbench.ir.graph import Graph, Layer
from workbench.ir.operations import Attention, Elementwise, MatMul, Norm, Operation, Reduce, Rounding, Softmax
from workbench.ir.passes.folding import needed
from workbench.ir.sizes import sample
from workbench.ir.types import Tensor

# GELU is x/2 * (1 + outer(p(x))): the outer function and p's coefficients, lowest power first.
_GELU_FORMS = {
    "gelu": ("erf", (0.0, math.sqrt(0.5))),
    "gelu_tanh": ("tanh", (0.0, math.sqrt(2 / math.pi), 0.0, 0.044715 * math.sqrt(2 / math.pi))),
}
_SWAMPING = -1e30
_ZERO, _ONE = (Tensor(str(x), (), lambda x=x: np.array(x, np.float32), role="constant") for x in (0, 1))  # type: ignore[misc]


def recognise_functions(graph: Graph) -> Graph:
    """Norms, softmax and GELU. The layers that spelt one out become one, under the name of the last."""
    patterns = _Patterns(graph)
    found = patterns.find_all([patterns.norm, patterns.softmax, patterns.gelu])
    if not found:
        return graph
    return replace(graph, operations=_replaced(graph, found), layers=_merged(graph, found))


def recognise_spans(graph: Graph) -> Graph:
    """Attention and Quantize/Dequantize pairs, whose layers stay apart. Functions must have been recognised."""
    patterns = _Patterns(graph)
    return replace(graph, operations=_replaced(graph, patterns.find_all([patterns.attention, patterns.rounding])))


Found = dict[Operation, set[Operation]]  # Each new operation, and those that it replaces.


def _replaced(graph: Graph, found: Found) -> tuple:
    new, gone = {operation.output: operation for operation in found}, set().union(*found.values())
    kept = (new.get(each.output) if each in gone and isinstance(each, Operation) else each for each in graph.operations)
    return tuple(filter(None, kept))


def _merged(graph: Graph, found: Found) -> tuple[Layer, ...]:
    """A function that shares a layer with other work leaves the layers as they are."""
    makers = {name: layer for layer in graph.layers for name in layer.outputs}
    owners, live = {layer.name: layer for layer in reversed(graph.layers)}, set(graph.operations)

    def operands(operation: Operation, layer: Layer) -> list[str] | None:
        names: dict[Tensor, str] = {}
        pending, seen = [layer], set()
        for each in pending:
            if not live.isdisjoint(set(each.operations) - found[operation]):
                return None
            for name in (each.inputs[index] for index in each.operands):
                if (tensor := graph.values[name]) in operation.inputs:
                    while (
                        (cast := makers.get(name))
                        and cast.operator == "Cast"
                        and graph.values[cast.inputs[0]] is tensor
                    ):
                        name = cast.inputs[0]  # To a wider type, for the function's own steps.
                    names.setdefault(tensor, name)
                elif not tensor.is_constant and name not in seen:
                    seen.add(name)
                    pending.append(makers[name])
        return [names[tensor] for tensor in operation.inputs if tensor in names] if len(pending) > 1 else None

    merged = {}
    for operation in found:
        layer = owners.get(operation.layer)
        if layer and layer.times != 1 and found[operation].isdisjoint(layer.operations):
            continue  # The function is that of all the turns of a loop, and the layer that of one.
        if layer and (names := operands(operation, layer)):
            places = tuple(range(len(names)))
            merged[layer.name] = Layer(
                layer.name, operator_of(operation), tuple(names), layer.outputs, places, (operation,), times=layer.times
            )
    return tuple(needed([merged.get(layer.name, layer) for layer in graph.layers], graph.outputs))


def operator_of(function: Operation) -> str:
    """ONNX's name for one that `recognise_functions` makes."""
    if isinstance(function, Norm):
        return "LayerNormalization" if function.centred else "RMSNormalization"
    return "Softmax" if isinstance(function, Softmax) else "Gelu"


class _Patterns:
    """Each pattern takes the operation that it would end in, and gives what may stand in its place."""

    def __init__(self, graph: Graph) -> None:
        self._producers = {each.output: each for each in graph.operations if isinstance(each, Operation)}
        self._readers = Counter([*graph.outputs.values(), *(x for each in graph.operations for x in each.inputs)])
        self._spared: set[Tensor] = set()  # Conditions that attention does without, and that others may still read.

    def find_all(self, patterns: Sequence[Callable[[Operation], Operation | None]]) -> Found:
        found: Found = {}
        taken: set[Operation] = set()
        for last in reversed(self._producers.values()):
            if last in taken or getattr(last, "function", type(last)) not in ("add", "mul", "div", MatMul):
                continue
            for new in filter(None, (pattern(last) for pattern in patterns)):
                if old := self._between(new):
                    found[new] = old
                    taken |= old
                    break
        return found

    def _between(self, new: Operation) -> set[Operation] | None:
        """The operations from its inputs to its output, unless anything else reads their results."""
        old, inside = [self._producers[new.output]], Counter[Tensor]()
        for operation in old:
            for x in operation.inputs:
                if not (x.is_constant or x in new.inputs or x in self._spared):
                    old += [self._producers[x]] * (x not in inside)
                    inside[x] += 1
        return set(old) if all(self._readers[x] == count for x, count in inside.items()) else None

    def norm(self, last: Operation) -> Norm | None:
        for scaled, bias in [*self._either_way(last.output, "add"), (last.output, _ZERO)]:
            factors = self._factors(scaled)
            for inverse in factors:
                if not (root := self._operands(inverse, "rsqrt")):
                    continue
                variance, epsilon = self._with_constant(root[0], "add", _ZERO)
                squares, axes = self._reduced(variance, "mean")
                d, other = self._operands(squares, "mul") or (None, None)
                if d is None or d is not other or scalar(epsilon) is None:
                    continue
                x, mean = self._operands(d, "sub") or (d, None)
                is_centred = self._reduced(mean, "mean") == (x, axes)
                x, rest = x if is_centred else d, [each for each in factors if each is not inverse]
                if is_centred and x in rest and (shift := self._operands(bias, "sub")):
                    # TensorFlow's spelling, x * gain + (bias - mean * gain).
                    rest[rest.index(x)], bias = d, shift[0]
                    if Counter(self._factors(shift[1])) != Counter(mean if each is x else each for each in factors):
                        continue
                scale = next((each for each in rest if each is not d), _ONE)
                is_affine = all(each.is_parameter and _is_vector(each) for each in (scale, bias))
                if rest.count(d) == 1 and len(rest) <= 2 and is_affine and x.shape == last.output.shape:
                    return Norm(last.layer, (x, scale, bias), last.output, axes, scalar(epsilon) or 0.0, is_centred)
        return None

    def softmax(self, last: Operation) -> Softmax | None:
        quotients = [self._operands(last.output, "div")]
        for top, inverse in self._either_way(last.output, "mul"):
            if (parts := self._operands(inverse, "div")) and scalar(parts[0]) == 1:
                quotients.append((top, parts[1]))
        for powers, total in filter(None, quotients):
            summed, axes = self._reduced(total, "sum")
            if summed is powers and (exponent := self._operands(powers, "exp")):
                x, largest = self._operands(exponent[0], "sub") or (None, None)
                x = x if x and self._reduced(largest, "max") == (x, axes) else exponent[0]
                return Softmax(last.layer, (x,), last.output, axes)
        return None

    def gelu(self, last: Operation) -> Elementwise | None:
        """However its factors are grouped."""
        factors = self._factors(last.output)
        for x, gate in ((a, b) for a in factors for b in factors if not (a is b or a.is_constant or b.is_constant)):
            outer, one = self._with_constant(gate, "add", _ZERO)
            others = [scalar(each) for each in factors if each is not x and each is not gate]
            if scalar(one) != 1 or others != [0.5] or len(factors) != 3 or x.shape != last.output.shape:
                continue
            tolerance = 1e-3 if x.element.bits < 32 else 2e-5
            for function, (name, expected) in _GELU_FORMS.items():
                inner = self._operands(outer, name)
                found = self._polynomial(inner[0], x, depth=6) if inner else None
                if found is not None and len(found) == len(expected) and np.allclose(found, expected, tolerance, 0):
                    return Elementwise(last.layer, (x,), last.output, function)
        return None

    def attention(self, last: Operation) -> Attention | None:
        if not isinstance(last, MatMul) or last.inputs[1].is_constant:
            return None
        weights = self._without_nan(last.inputs[0])
        if not isinstance(softmax := self._producers.get(weights), Softmax):
            return None
        scores, masks, steps = softmax.inputs[0], list[Tensor](), list[Operation]((softmax, last))
        while terms := self._operands(scores, "add"):
            steps.insert(0, self._producers[scores])
            terms = terms if self._is_of_product(terms[0]) or not self._is_of_product(terms[1]) else terms[::-1]
            scores, masks = self._unfilled(*terms), [terms[1], *masks]
        scaling, (scores, factor), cap = self._producers.get(scores), self._scaled(scores), 0.0
        if capped := self._operands(scores, "tanh"):
            cap, (scores, factor) = factor, self._scaled(capped[0])
            factor *= cap
        product = self._producers.get(scores)
        if not (scaling and factor and isinstance(product, MatMul)) or product.inputs[1].is_constant:
            return None
        if softmax.axes != (len(scores.shape) - 1,) or sample(scores.size) != sample(softmax.output.size):
            return None
        inputs, steps = (*product.inputs, last.inputs[1], *masks), [product, scaling, *steps]
        if any(step.output in inputs for step in steps):  # It would be worked out twice.
            return None
        parts = tuple(step.layer for step in steps)
        return Attention(last.layer, inputs, last.output, parts, factor, None, cap, weights is not last.inputs[0])

    def _is_of_product(self, y: Tensor) -> bool:
        while isinstance(step := self._producers.get(y), Elementwise):
            y = step.inputs[0]
        return isinstance(step, MatMul) and not step.inputs[1].is_constant

    def _scaled(self, y: Tensor) -> tuple[Tensor, float]:
        """What y is a multiple of, and by how much."""
        factor = 1.0
        while (operands := self._operands(y, "mul")) and (number := scalar(operands[1])):
            y, factor = operands[0], factor * number
        return y, factor

    def _complement(self, y: Tensor | None) -> Tensor | None:
        """x, if y is 1 - x."""
        operands = self._operands(y, "sub")
        return operands[1] if operands and scalar(operands[0]) == 1 else None

    def _without_nan(self, y: Tensor) -> Tensor:
        """x, if y is x with zeros for NaN, and otherwise y."""
        x, kept = self._operands(y, "mask") or (y, None)
        return x if self._operands(self._complement(self._complement(kept)), "equal") == (x, x) else y

    def _unfilled(self, scores: Tensor, filling: Tensor) -> Tensor:
        """Scores need not be cleared where a number is then added that is so large that they are lost in it."""
        x, kept = self._operands(scores, "mask") or (scores, None)
        if kept is None:
            return scores
        if filled := self._operands(filling, "mask"):
            is_rest = self._complement(kept) is filled[1] or self._complement(filled[1]) is kept
            if not is_rest or (scalar(filled[0]) or 0) > _SWAMPING:
                return scores
            self._spared.add(kept)
            return x
        keeps, added = fixed_values(kept), fixed_values(filling)
        return x if keeps is not None and added is not None and ((keeps != 0) | (added <= _SWAMPING)).all() else scores

    def rounding(self, last: Operation) -> Rounding | None:
        centred, scale = self._with_constant(last.output, "mul", _ONE)
        whole, zero = self._with_constant(centred, "sub", _ZERO)
        raised, high = self._with_constant(whole, "min", _ZERO)
        shifted, low = self._with_constant(raised, "max", _ZERO)
        shifted = (self._operands(raised, "relu") or (shifted,))[0]
        rounded, added = self._with_constant(shifted, "add", _ZERO)
        steps = self._operands(rounded, "round")
        x, divisor = self._with_constant(steps[0], "div", _ZERO) if steps else (rounded, _ZERO)
        limits = scalar(low), scalar(high)
        if divisor is not scale or added is not zero or shifted is raised or limits[0] is None or not limits[1]:
            return None
        parts = self._producers[rounded].layer, last.layer
        return Rounding(last.layer, (x, scale, zero), last.output, parts, int(limits[0]), int(limits[1]))

    def _operands(self, y: Tensor | None, function: str) -> tuple[Tensor, ...]:
        producer = self._producers.get(y) if y else None
        return producer.inputs if isinstance(producer, Elementwise) and producer.function == function else ()

    def _either_way(self, y: Tensor, function: str) -> Iterator[tuple[Tensor, ...]]:
        if operands := self._operands(y, function):
            yield from (operands, operands[::-1])

    def _with_constant(self, y: Tensor, function: str, otherwise: Tensor) -> tuple[Tensor, Tensor]:
        """x and c, if y is function(x, c). The emitter leaves out a step that would change nothing."""
        operands = self._operands(y, function)
        return (operands[0], operands[1]) if operands and operands[1].is_constant else (y, otherwise)

    def _reduced(self, y: Tensor | None, function: str) -> tuple[Tensor | None, tuple[int, ...]]:
        """What was reduced, and along which axes. A mean may be spelt as a sum, and a product."""
        if y and function == "mean":
            total, share = self._with_constant(y, "mul", _ONE)
            x, axes = self._reduced(total, "sum")
            if x and math.isclose((scalar(share) or 0) * sample(x.size), sample(total.size), rel_tol=1e-6):
                return x, axes
        producer = self._producers.get(y) if y else None
        if isinstance(producer, Reduce) and producer.function == function:
            return producer.inputs[0], producer.axes
        return None, ()

    def _factors(self, y: Tensor) -> list[Tensor]:
        """Of a product of two or three. One that others read is a factor as it is, unless it scales by a deviation."""
        factors = list(self._operands(y, "mul"))
        for factor in factors:
            parts = self._operands(factor, "mul")
            if parts and (self._readers[factor] == 1 or any(self._operands(part, "rsqrt") for part in parts)):
                return [*parts, factors[factor is factors[0]]]
        return factors

    def _polynomial(self, y: Tensor, x: Tensor, depth: int) -> np.ndarray | None:
        """The coefficients of y as a polynomial in x."""
        if y is x:
            return np.array([0.0, 1.0])
        if (value := scalar(y)) is not None:
            return np.array([value])
        for function, combine in ("add", np.polynomial.polynomial.polyadd), ("mul", np.polynomial.polynomial.polymul):
            if depth and (operands := self._operands(y, function)):
                left, right = (self._polynomial(operand, x, depth - 1) for operand in operands)
                return None if left is None or right is None else combine(left, right)
        return None


def _is_vector(x: Tensor) -> bool:
    return sum(size != 1 for size in x.shape) <= 1
