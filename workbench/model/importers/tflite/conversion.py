"""Walks a TFLite graph. Loops are written out, and an operator without a rule becomes a node of the domain `tflite`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import onnx
from onnx import TensorProto, helper

from workbench.core.errors import InputError, UnsupportedError
from workbench.model.importers.tflite import arithmetic, layers, movement, recurrent  # noqa: F401
from workbench.model.importers.tflite.dilation import with_dilations
from workbench.model.importers.tflite.flatbuffer import Operator, Subgraph, Tensor
from workbench.model.importers.tflite.loops import shortcut
from workbench.model.importers.tflite.naming import Names, layer_name
from workbench.model.importers.tflite.step import RULES, Step
from workbench.model.importers.tflite.values import Value, Writer
from workbench.model.source import Source, live_nodes, names_used

# Limit: Operators and tensors of a TFLite file, with its loops written out. Refused: Use a shorter sequence.
MAX_STEPS = 200_000
# Limit: Levels of subgraphs in a TFLite file. Refused: Nest fewer loops.
_MAX_DEPTH = 16
_OPSET = 20
_DOMAIN = "tflite"
_MOVES = ("CONCATENATION", "EXPAND_DIMS", "MAX_POOL_2D", "RESHAPE", "SLICE", "SPLIT", "SPLIT_V", "SQUEEZE", "TRANSPOSE")
_NEWER_TYPES = (TensorProto.INT16, TensorProto.UINT16, TensorProto.INT4)


class _Scope:
    """The values of one run of a subgraph."""

    def __init__(self, graph: Subgraph, names: Names) -> None:
        self.graph, self._names = graph, names
        self.values: dict[int, Value] = {}

    def __getitem__(self, index: int) -> Value:
        if index not in self.values:
            tensor = self.graph.tensors[index]
            name = self._names.new(tensor.name)
            self.values[index] = Value(tensor, name, name[:200].partition(";")[0])
        return self.values[index]


class Converter:
    def __init__(self, graphs: Sequence[Subgraph], fixed: Mapping[str, Tensor] | None = None) -> None:
        self._graphs, self._writer, self._layers = [*map(with_dilations, graphs)], Writer(), Names()
        self._inputs: list[onnx.ValueInfoProto] = []
        self._states: dict[str, Value] = {}  # What each variable holds, by its name.
        self._assigned: dict[str, Value] = {}
        self._steps = 0
        self._initial: dict[str, Tensor] = {}  # What the file stores for each variable.
        self._fixed = fixed or {}

    def source(self, kept: Collection[str]) -> Source:
        writer, main = self._writer, _Scope(self._graphs[0], self._writer.names)
        values = [main[index] for index in range(len(main.graph.tensors))]  # They have first call on their names.
        for index in dict.fromkeys(main.graph.inputs):
            self._add_input(main[index])
        self._run(main, 0)
        # A variable that only another signature changes, such as one for training, is a weight.
        unchanged = {
            name: self._initial[name] for name in self._initial.keys() - self._assigned if name in self._states
        }
        if unchanged and not self._fixed:
            return Converter(self._graphs, unchanged).source(kept)
        extra = [x for x in values if x.name in kept and x.forms]
        results = dict.fromkeys([*(main[index] for index in main.graph.outputs), *self._assigned.values(), *extra])
        outputs = [helper.make_tensor_value_info(writer.named(x), x.tensor.element_type, None) for x in results]
        graph = helper.make_graph(writer.nodes, "model", self._inputs, outputs)
        nodes = live_nodes(graph, {*writer.weights, *(value.name for value in self._inputs)})
        used = names_used(nodes, graph)
        opsets = {"": _OPSET} | {node.domain: 1 for node in nodes if node.domain}
        proto = helper.make_model(
            helper.make_graph(nodes, "model", self._inputs, outputs),
            opset_imports=[helper.make_opsetid(*entry) for entry in opsets.items()],
            ir_version=10,
        )
        # Only quantising to 16 bits and from 4 needs the next opset.
        if any(x.element_type in _NEWER_TYPES for each in self._graphs for x in each.tensors):
            proto.opset_import[0].version += 1
        return Source(proto, {name: weight for name, weight in writer.weights.items() if name in used})

    def _add_input(self, x: Value) -> None:
        if x.tensor.element_type in (0, TensorProto.STRING, TensorProto.COMPLEX64, TensorProto.COMPLEX128):
            raise InputError(f"its input {x.name!r} does not hold real numbers; convert it without its pre-processing")
        labels = dict(enumerate(["batch", "image_height", "image_width"][: 3 if x.rank == 4 else 1]))
        sizes = [size if size >= 0 else labels.get(axis) for axis, size in enumerate(x.tensor.signature)]
        self._inputs.append(helper.make_tensor_value_info(x.name, x.tensor.element_type, sizes))
        x.tensor, x.forms = replace(x.tensor, data=None), {(False, x.is_real): x.name}

    def _count(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise InputError(f"with its loops written out it has over {MAX_STEPS:,} operators; use a shorter sequence")

    def _run(self, scope: _Scope, depth: int) -> None:
        for operator in scope.graph.operators:
            self._count(1 + (len(operator.inputs) + len(operator.outputs)) // 8)
            inputs = [scope[index] if index >= 0 else None for index in operator.inputs]
            outputs = [scope[index] for index in operator.outputs]
            layer = self._layers.new(layer_name(operator.kind, outputs[0].tensor.name if outputs else ""))
            for y in outputs:
                if y.forms or y.is_constant and y.tensor.data.size:  # type: ignore[union-attr]
                    raise InputError(f"tensor {y.name!r:.200} is written twice")
                y.layer, y.tensor = layer, replace(y.tensor, data=None)
            step = Step(self._writer, layer, inputs, outputs, operator.options)
            mark = len(self._writer.nodes)
            try:
                self._convert(operator, step, depth)
            except UnsupportedError as error:
                self._leave(operator.kind, step, str(error))
            except InputError as error:
                raise (error if depth else InputError(f"operator {layer} ({operator.kind}): {error}")) from None
            except (ValueError, TypeError, LookupError, ArithmeticError) as error:
                # Rules take an operator's options and shapes on trust.
                raise InputError(f"operator {layer} ({operator.kind}) is malformed ({error})") from None
            if not depth:
                self._name_results(outputs, mark)

    def _name_results(self, outputs: Sequence[Value], mark: int) -> None:
        """A result that the operator's last node makes in TFLite's own form takes its name."""
        last = self._writer.nodes[-1].output if len(self._writer.nodes) > mark else []
        places = {name: place for place, name in enumerate(last)}
        for y in outputs:
            if (name := y.forms.get((False, y.is_real))) in places and len(y.forms) == 1 and y.rows is None:
                last[places.pop(name)] = y.forms[False, y.is_real] = y.name

    def _convert(self, operator: Operator, s: Step, depth: int) -> None:
        kind = "" if operator.is_custom else operator.kind
        if kind in ("WHILE", "IF", "STABLEHLO_COMPOSITE"):
            for y, result in zip(s.outputs, self._called(kind, s, depth + 1), strict=True):
                self._take(y, result)
        elif kind == "CALL_ONCE":
            self._initialise(s.option("InitSubgraphIndex"), depth + 1)
        elif kind in ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"):
            self._variable(kind, s)
        elif s.outputs and not (depth and shortcut(kind, s)):
            if kind not in RULES:
                raise UnsupportedError()
            s.keeps_integers = kind in _MOVES and s.can_keep_integers()
            RULES[kind](s)

    def _take(self, y: Value, x: Value) -> None:
        if x.is_constant:
            y.tensor = x.tensor
        else:
            y.forms = {(x.is_swapped, True): self._writer.read(x, x.is_swapped)}
        y.rows = x.rows

    def _leave(self, kind: str, s: Step, reason: str) -> None:
        named, read = self._writer.named, self._writer.read
        inputs = [read(x) if x and x.is_constant else named(x) if x and x.forms else "" for x in s.inputs]
        outputs = [y.name for y in s.outputs]
        self._writer.node(kind, inputs, f"{s.layer}, with {reason}" if reason else s.layer, outputs, domain=_DOMAIN)
        for y in s.outputs:
            y.forms = {(False, y.is_real): y.name}

    # Subgraphs and variables

    def _call(self, index: int, arguments: Sequence[Value], depth: int) -> list[Value]:
        if depth > _MAX_DEPTH:
            raise InputError(f"its subgraphs call each other in a cycle, or more than {_MAX_DEPTH} deep")
        if not 0 <= index < len(self._graphs):
            raise InputError(f"it calls subgraph {index}, and there are {len(self._graphs)}")
        scope = _Scope(graph := self._graphs[index], self._writer.names)
        self._count(1 + (len(graph.inputs) + len(graph.outputs)) // 8)
        scope.values = dict(zip(graph.inputs, arguments, strict=True))
        self._run(scope, depth)
        return [scope[index] for index in graph.outputs]

    def _called(self, kind: str, s: Step, depth: int) -> list[Value]:
        def holds(condition: Value) -> bool:
            if not condition.is_constant:
                raise UnsupportedError("a condition that depends on the data or on a size that may vary")
            return bool(condition.known().all())

        if kind == "IF":
            branch = s.option("ThenSubgraphIndex" if holds(s[0]) else "ElseSubgraphIndex")
            return self._call(branch, s.operands[1:], depth)
        if kind == "STABLEHLO_COMPOSITE":
            return self._call(s.option("DecompositionSubgraphIndex"), s.operands, depth)
        carried = s.operands
        for x in carried:
            if x.is_constant and not x.known().any():  # A first state is no parameter.
                self._writer.settings.add(x.tensor)
        while holds(self._call(s.option("CondSubgraphIndex"), carried, depth)[0]):
            carried = self._call(s.option("BodySubgraphIndex"), carried, depth)
        return carried

    def _initialise(self, index: int, depth: int) -> None:
        before, self._states, self._assigned = (self._states, self._assigned), {}, {}
        self._call(index, [], depth)
        self._initial |= {name: replace(x.tensor, name=name) for name, x in self._assigned.items() if x.is_constant}
        self._states, self._assigned = before

    def _variable(self, kind: str, s: Step) -> None:
        """What a streaming model keeps between calls is one more input, and one more output."""
        if kind == "VAR_HANDLE":
            name = (s.option("SharedName", None) or b"state")[:200].decode(errors="replace")
            s.outputs[0].tensor = Tensor(name, (), (), 0)
            return
        name = s[0].tensor.name
        if kind == "ASSIGN_VARIABLE":
            self._states[name] = self._assigned[name] = s[1]
            return
        if name in self._fixed:
            s.outputs[0].tensor = self._fixed[name]
            return
        if name not in self._states:
            state = self._states[name] = Value(s.outputs[0].tensor, self._writer.names.new(name), name)
            self._add_input(state)
        self._take(s.outputs[0], self._states[name])
