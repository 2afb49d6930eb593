"""`Loop` and `Scan`. A body whose turns are alike is lowered once, and any other is written out turn by turn."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count as naturals

import numpy as np
import onnx
from onnx import TensorProto

from workbench.core.errors import InputError, UnsupportedError
from workbench.ir import Layer, Move, Repeat, State, Tensor
from workbench.ir.constants import known_values, positions, values_of
from workbench.ir.emitter import positive_axis
from workbench.ir.passes.folding import needed
from workbench.ir.passes.turns import UnlikeTurnsError, all_turns
from workbench.ir.sizes import MAX_DIMENSION, Dim, NoFormulaError, sample, varies
from workbench.ir.views import Varying
from workbench.model.control.counters import MAX_COUNTED_TRIPS, Counter, Formula, sources, step_of
from workbench.model.control.header import Scanned, read_header
from workbench.model.control.settings import loop_key
from workbench.model.control.walk import STATE, Place, Walk
from workbench.model.operators.sequences import Stacked, new_sequence, stack
from workbench.model.operators.table import FLOAT_TYPES, element_of
from workbench.model.source import names_read

# Limit: Nodes of a loop that is written out, trip by trip.
# Unsupported: Use fewer trips. For training, count it with `analyze`.
MAX_WRITTEN_NODES = 100_000


@dataclass
class _Turn:
    """The body, lowered for any turn. `states`, `counters` and `appended` are keyed by the number of the state."""

    operations: int  # Where its own start, in the walk's lists.
    nodes: int
    layers: int
    number: str = ""
    arguments: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    states: list[int] = field(default_factory=list)
    counters: dict[int, Counter] = field(default_factory=dict)
    appended: list[int] = field(default_factory=list)
    count: Dim = 0


class Loop:
    def __init__(self, walk: Walk, proto: onnx.NodeProto, place: Place, opset: int) -> None:
        self._walk, self._e, self._layer = walk, walk.emitter, walk.emitter.layer
        self._operator, self._key = proto.op_type, loop_key(proto)
        self._header, self._place = read_header(proto, place, opset), place._replace(path=(self._layer,))
        self._read = [place.of(name) for name in names_read(proto)]
        self._planned = 0  # The trips, once its counters have told them.

    def lower(self) -> None:
        walk, e = self._walk, self._e
        if not all(name in walk.tensors for name in self._read):
            return None
        most = self._most()
        is_constant = all(walk.tensors[name].is_constant for name in self._read)
        if most != 0 and (e.unrolls or is_constant):
            return self._write_out(most)
        undo = walk.checkpoint()
        try:
            turn = self._lower_once(most)
            if most == 0:
                entries = [(walk.tensors[x].shape, walk.types[x]) for x in turn.results[len(self._header.initial) :]]
                undo()
                return self._skip(entries)
            return self._run(turn, most, undo) if walk.runs_loops else self._count(turn)
        except (UnlikeTurnsError, InputError):  # What is wrong in every turn is met again in the first.
            undo()
        return self._skip(self._declared_entries()) if most == 0 else self._write_out(most)

    def _most(self) -> Dim | None:
        """The trips that it makes unless its body stops it."""
        header, tensors = self._header, self._walk.tensors
        if header.is_scan:
            first, *others = (tensors[x.name].shape[positive_axis(x.axis, tensors[x.name])] for x in header.inputs)
            if not all(self._e.equal(first, other) for other in others):
                raise InputError(f"it scans inputs of different lengths, {[first, *others]}")
            return first
        if header.condition and not self._number(header.condition):
            return 0
        most = self._number(header.most) if header.most else None
        # Exporters write the largest integer for a loop that only its condition ends.
        return most if most is None or varies(most) else max(int(most), 0) if most < MAX_DIMENSION else None

    def _number(self, name: str) -> Dim:
        if not self._walk.tensors[name].is_constant:
            raise self._unknown_trips(name)
        self._walk.check_stored([self._walk.tensors[name]], "trip count")
        return known_values(self._walk.tensors[name], "a count").item()

    def _unknown_trips(self, name: str) -> UnsupportedError:
        return UnsupportedError(f"a trip count known only at run time{self._walk.advice([name], self._key)}")

    def _constant(self, value: Dim, element_type: int, shape: Sequence[int] = ()) -> str:
        array = np.array(value, object if varies(value) else np.float32 if element_type in FLOAT_TYPES else np.int64)
        return self._walk.new_value(self._layer, self._e.constant(array.reshape(shape)), element_type)

    def _add_body(self, number: str, values: Sequence[str], leaving_out: Iterable[int] = ()) -> Place:
        """`values` are the states, and then the entries that the turn reads."""
        leading = [] if self._header.is_scan else [number, self._constant(1, TensorProto.BOOL, self._rank_of(1))]
        self._e.turns.append(self._walk.tensors[number])
        try:
            return self._walk.add_subgraph(self._header.body, [*leading, *values], self._place, leaving_out)
        finally:
            self._e.turns.pop()

    def _rank_of(self, argument: int) -> tuple[int, ...]:
        """As onnxruntime does, it gives the turn's number and the condition an axis if the body declares one."""
        return () if self._header.is_scan else (1,) * len(self._header.body.input[argument].type.tensor_type.shape.dim)

    def _step(self, operator: str, inputs: Sequence[str], **attributes: int) -> str:
        """A node that the loop implies."""
        name = self._walk.new_value(self._layer, self._e.tensor(()), TensorProto.FLOAT)
        node = onnx.helper.make_node(operator, inputs, [name], **attributes)  # type: ignore[arg-type]
        self._walk.add_step(node, self._layer)
        return name

    def _give(self, name: str, tensor: Tensor, element_type: int) -> None:
        if name:
            self._walk.tensors[name], self._walk.types[name] = tensor, element_type

    def _pass_on(self, name: str, source: str) -> None:
        self._give(name, self._walk.tensors[source], self._walk.types[source])
        self._walk.nodes.append(Layer(self._layer, "Identity", (source,), (name,), (0,)))

    # Turn by turn

    def _write_out(self, most: Dim | None) -> None:
        walk, header, e = self._walk, self._header, self._e
        if varies(most):
            raise NoFormulaError()
        states, entries, outer_step = header.initial, list[list[str]](), e.step
        first, refusals = len(walk.nodes), len(walk.refusals)
        planned = most if header.never_stops_early() else self._planned
        for turn in naturals():
            e.layer, e.step = self._layer, turn
            number = self._constant(turn, TensorProto.INT64, self._rank_of(0))
            places = (self._constant(-1 - turn if x.backwards else turn, TensorProto.INT64) for x in header.inputs)
            read = [
                self._step("Gather", [x.name, at], axis=x.axis) for x, at in zip(header.inputs, places, strict=True)
            ]
            inner = self._add_body(number, [*states, *read])
            e.layer, e.step = self._layer, outer_step
            results = [*map(inner.of, header.results)]
            if len(walk.refusals) > refusals:
                if header.is_scan or not all(name in walk.tensors for name in results):
                    return
                del walk.refusals[refusals:]  # They only decide when it ends, as a `break` does.
                raise self._unknown_trips(inner.of(header.body.output[0].name))
            states = results[: len(states)]
            entries.append(results[len(states) :])
            if turn + 1 == most or not (header.is_scan or self._number(inner.of(header.body.output[0].name))):
                break
            written = len(walk.nodes) - first + turn
            if written * (planned or turn + 1) > MAX_WRITTEN_NODES * (turn + 1):
                raise UnsupportedError(
                    f"its turns must be written out here, in more than the limit of {MAX_WRITTEN_NODES:,} nodes; "
                    "use fewer trips"
                )
        for name, state in zip(header.finals, states, strict=True):
            self._pass_on(name, state)
        for output, names in zip(header.outputs, zip(*entries, strict=True), strict=True):
            if output.name:
                whole = stack(e, [walk.tensors[name] for name in names])
                self._give(output.name, self._arranged(whole, output), walk.types[names[0]])
                self._record(Layer(self._layer, "Concat", names, (output.name,), tuple(range(len(names)))))

    def _arranged(self, whole: Tensor, output: Scanned) -> Tensor:
        """With the turns, which are along its first axis, where the output has them."""
        axis, rank = positive_axis(output.axis, whole), len(whole.shape)
        whole = self._e.slice(whole, 0, None, None, -1) if output.backwards else whole
        return self._e.transpose(whole, [*range(1, axis + 1), 0, *range(axis + 1, rank)])

    def _record(self, layer: Layer) -> None:
        self._walk.nodes.append(layer)
        if not self._walk.tensors[layer.outputs[0]].is_constant:
            self._walk.layers.append(self._walk.nodes[-1])

    # No turn

    def _declared_entries(self) -> list[tuple[tuple[int, ...], int]]:
        outputs = self._header.body.output
        kinds = [value.type.tensor_type for value in outputs[len(outputs) - len(self._header.outputs) :]]
        return [(tuple(x.dim_value for x in kind.shape.dim), kind.elem_type or TensorProto.FLOAT) for kind in kinds]

    def _skip(self, entries: Sequence[tuple[tuple[int, ...], int]]) -> None:
        for name, state in zip(self._header.finals, self._header.initial, strict=True):
            self._pass_on(name, state)
        for output, (shape, element_type) in zip(self._header.outputs, entries, strict=True):
            empty = self._e.constant(np.zeros((0, *map(sample, shape)), np.float32), (0, *shape))
            self._give(output.name, self._arranged(empty, output), element_type)

    # Once for all turns

    def _unknown(self, like: Tensor, element_type: int, initial: str = "") -> str:
        """A value that differs from turn to turn."""
        x = self._e.tensor(like.shape)
        x.element, x.batch = element_of(element_type), like.batch
        x.role = "index" if element_type in (TensorProto.INT32, TensorProto.INT64) else "activation"
        name, inputs = self._walk.new_value(self._layer, x, element_type), (initial,) if initial else ()
        self._walk.nodes.append(Layer(self._layer, STATE, inputs, (name,), (0,) * len(inputs)))
        return name

    def _lower_once(self, most: Dim | None) -> _Turn:
        walk, header, e, tensors = self._walk, self._header, self._e, self._walk.tensors
        e.layer, refusals, left_out = self._layer, len(walk.refusals), dict[int, int]()
        turn = _Turn(len(e.operations), len(walk.nodes), len(walk.layers))
        turn.number = self._unknown(e.tensor(self._rank_of(0)), TensorProto.INT64)
        for state, (name, argument) in enumerate(zip(header.initial, header.previous, strict=True)):
            if header.origin(header.results[state]) == argument:
                turn.arguments.append(name)
            elif tensors[name] not in e.sequences:
                turn.states.append(state)
                turn.arguments.append(self._unknown(tensors[name], walk.types[name], name))
            elif (node := header.appending_node(state)) is not None:
                left_out[state] = node
                turn.arguments.append(name)
            else:
                raise UnlikeTurnsError
        read = []
        for each in header.inputs:
            at = self._step("Sub", [self._constant(-1, TensorProto.INT64), turn.number]) if each.backwards else None
            read.append(self._step("Gather", [each.name, at or turn.number], axis=each.axis))
        inner = self._add_body(turn.number, [*turn.arguments, *read], left_out.values())
        e.layer, turn.results, turn.appended = self._layer, [*map(inner.of, header.results)], list(left_out)
        for state, node in left_out.items():
            turn.results[state] = inner.of(header.body.node[node].input[1])
        if len(walk.refusals) > refusals:
            raise UnlikeTurnsError
        for state in list(turn.states):
            initial, previous, following = (tensors[x[state]] for x in (header.initial, turn.arguments, turn.results))
            if previous.shape != following.shape or not previous.size:
                raise UnlikeTurnsError
            if initial.is_constant and initial.size == 1 and (step := step_of(previous, following, e.producers)):
                turn.counters[state] = Counter(values_of(initial).item(), step)
                turn.states.remove(state)
        if most != 0:
            turn.count = most if header.is_scan else self._trips(turn, inner.of(header.body.output[0].name), most)
        return turn

    def _counters(self, turn: _Turn) -> dict[Tensor, Counter]:
        tensors = self._walk.tensors
        return {tensors[turn.number]: Counter(0, 1)} | {tensors[turn.arguments[k]]: x for k, x in turn.counters.items()}

    def _trips(self, turn: _Turn, condition: str, most: Dim | None) -> Dim:
        tensors, body = self._walk.tensors, self._e.operations[turn.operations :]
        counters = self._counters(turn)
        if (formula := Formula(tensors[condition], body, counters)).is_known:
            ends = [
                tensors[condition],
                *(tensors[x[k]] for k in turn.counters for x in (self._header.initial, turn.results)),
            ]
            self._walk.check_stored([*ends, *(x for each in needed(body, ends) for x in each.inputs)], "trip count")
            if (trips := formula.trips(most)) is None:
                advice = self._walk.advice([], self._key)
                raise UnsupportedError(f"a loop that does not end within {MAX_COUNTED_TRIPS:,} trips{advice}")
            self._planned = sample(trips)
            return trips
        raise UnlikeTurnsError  # Written out, it either follows from constants or is found to depend on the data.

    def _finish_fixed(self, turn: _Turn) -> None:
        """The states whose last value needs no running."""
        walk, header = self._walk, self._header
        for state, (name, initial) in enumerate(zip(header.finals, header.initial, strict=True)):
            if counter := turn.counters.get(state):
                last = counter.start + counter.step * turn.count
                self._pass_on(name, self._constant(last, walk.types[initial], walk.tensors[initial].shape))
            elif state not in turn.states and state not in turn.appended:
                self._pass_on(name, initial)

    def _finish(self, turn: _Turn, finals: Sequence[Tensor], wholes: Sequence[Tensor]) -> None:
        """`wholes` hold every turn of each sequence that is appended to, and then of each output."""
        walk, header, e = self._walk, self._header, self._e
        names = [*(header.finals[k] for k in (*turn.states, *turn.appended)), *(x.name for x in header.outputs)]
        made = [turn.results[k] for k in (*turn.states, *turn.appended, *range(len(header.initial), len(turn.results)))]
        values = list(finals)
        for state, whole in zip(turn.appended, wholes, strict=False):
            earlier = e.sequences[walk.tensors[header.initial[state]]]
            shapes = {earlier.whole.shape[1:]} if isinstance(earlier, Stacked) else {part.shape for part in earlier}
            if shapes - {whole.shape[1:]}:
                raise UnlikeTurnsError
            values.append(new_sequence(e, Stacked(e, e.concat([stack(e, earlier), whole], 0) if earlier else whole)))
        values += map(self._arranged, wholes[len(turn.appended) :], header.outputs)
        for at, (value, source) in enumerate(zip(values, made, strict=True)):
            names[at] = names[at] or walk.new_value(self._layer, value, walk.types[source])
            self._give(names[at], value, walk.types[source])
        for records, first in (walk.nodes, turn.nodes), (walk.layers, turn.layers):
            records[first:] = [x._replace(times=x.times * turn.count) for x in records[first:]]
        walk.carried |= {turn.arguments[state]: turn.results[state] for state in turn.states}
        if names:
            inputs = (*made, *(header.initial[state] for state in turn.appended))
            self._record(Layer(self._layer, self._operator, inputs, tuple(names), tuple(range(len(made)))))
        self._finish_fixed(turn)

    def _results(self, turn: _Turn) -> tuple[list[Tensor], list[Tensor]]:
        """Of one turn: the states that it hands on, and what is kept of every turn."""
        tensors, kept = self._walk.tensors, (*turn.appended, *range(len(self._header.initial), len(turn.results)))
        return [tensors[turn.results[k]] for k in turn.states], [tensors[turn.results[k]] for k in kept]

    def _count(self, turn: _Turn) -> None:
        """Leaves the body as it is, between moves that can be counted but not carried out."""
        e, walk, (following, entries) = self._e, self._walk, self._results(turn)
        body, known = e.operations[turn.operations :], set(self._counters(turn))
        for state, result in zip(turn.states, following, strict=True):
            initial, previous = self._header.initial[state], walk.tensors[turn.arguments[state]]
            is_integer = walk.tensors[initial].is_constant and not previous.element.is_float
            if is_integer and sources(result, body) <= {previous, *known}:
                raise UnlikeTurnsError  # Such as a shape, which later nodes need to know.
        starts = ((walk.tensors[self._header.initial[k]], walk.tensors[turn.arguments[k]]) for k in turn.states)
        e.operations[turn.operations : turn.operations] = [Move(self._layer, (x,), y, Varying()) for x, y in starts]

        def after(x: Tensor, *front: int) -> Tensor:
            y = e.tensor((*front, *x.shape))
            y.element, y.batch = x.element, x.batch and x.batch._replace(axis=x.batch.axis + len(front))
            e.operations.append(Move(self._layer, (x, *following), y, Varying()))
            return y

        self._finish(turn, [after(x) for x in following], [after(x, turn.count) for x in entries])
        walk.counts_loops = True

    def _run(self, turn: _Turn, most: Dim | None, undo: Callable[[], None]) -> None:
        """Makes the body work on all turns at once, but for the recurrences in it."""
        e, tensors = self._e, self._walk.tensors
        inner = [each.count for each in e.operations[turn.operations :] if isinstance(each, Repeat)]
        if turn.count == 1 or max(inner, default=0) > turn.count:
            raise UnlikeTurnsError
        if inner:  # Recurrences do not nest, so the shorter is written out.
            undo()
            e.unrolls = True
            try:
                turn = self._lower_once(most)
            finally:
                e.unrolls = False
        body = e.operations[turn.operations :]
        del e.operations[turn.operations :]
        given = {
            x: e.constant((start + step * positions(turn.count)).reshape(-1, *x.shape))
            for x, (start, step) in self._counters(turn).items()
        }
        following, entries = self._results(turn)
        pairs = ((tensors[turn.arguments[k]], tensors[self._header.initial[k]]) for k in turn.states)
        states = [State(*pair, result) for pair, result in zip(pairs, following, strict=True)]
        wholes = all_turns(e, body, turn.count, given, states, [*following, *entries])
        self._finish(
            turn, [e.take(x, 0, np.array(turn.count - 1)) for x in wholes[: len(states)]], wholes[len(states) :]
        )
