"""Writes each while loop as one `Scan`, and a TensorArray as the stack of its elements.

The nodes of a loop are first written beside all others. Those that depend on its variables then move into its body, so
what is the same at every step is done once.
"""

import re
from dataclasses import dataclass, field
from typing import Any

import onnx
from onnx import TensorProto, helper

from workbench.core.errors import UnsupportedError
from workbench.model.importers.tensorflow.conversion import Converter
from workbench.model.importers.tensorflow.frames import Frame, Frames
from workbench.model.importers.tensorflow.graph import tensor
from workbench.model.importers.tensorflow.inputs import Axis
from workbench.model.source import live_nodes, names_read

_FLOAT = 1
_NOT_OF_OWN_TYPE = re.compile(r"(Less|Greater|Not)?(Equal)?|ArgMax|Shape|Size|Rank")


@dataclass
class Loop:
    frame: Frame
    count: str  # The number of steps, with one axis.
    inner: set[str] = field(default_factory=set)  # The ONNX values that change from step to step.
    states: list[str] = field(default_factory=list)  # TensorFlow's variables, but for counters and arrays.
    rows: dict[str, tuple[str, int]] = field(default_factory=dict)  # For each scanned value, its whole and the axis.
    written: dict[str, str] = field(default_factory=dict)  # The tensor that each step adds to an array.
    recurrent: list[Axis] = field(default_factory=list)


class Loops:
    """`scanned` has the axes of TensorFlow's tensors along which a loop with a state steps."""

    def __init__(self, c: Converter) -> None:
        self._c, self._graph, self._frames = c, c.graph, Frames(c.graph, c.constants)
        self._open: dict[str, Loop] = {}
        self._results: dict[str, str] = {}
        self.scanned: list[Axis] = []
        c.watchers.append(self._note)

    def ordered(self, outputs: list[str]) -> list[Any]:
        """The nodes that the outputs need. A loop's variables come before its body, and its exits after it."""
        live = self._graph.ancestors(outputs, self._needs)

        def earlier(node: Any) -> list[str]:
            if frame := self._frames.of(node.name):
                return [frame.variables[tensor(node.name)].initial, *frame.settings]
            if node.op != "Exit":
                return self._graph.operands(node)
            variables = self._frame_left(node).variables
            merges = [self._graph.maker(name) for name in variables if self._graph.maker(name).name in live]
            return [name for merge in merges for name in (merge.name, *self._needs(merge))]

        makers = {name: [self._graph.maker(x).name for x in earlier(self._graph.nodes[name])] for name in live}
        return self._graph.ordered(makers)

    def _needs(self, node: Any) -> list[str]:
        if not (frame := self._frames.of(node.name)):
            return self._graph.operands(node)
        variable = frame.variables[tensor(node.name)]
        return [variable.initial, *frame.settings, *([] if variable.stride else [variable.following])]

    def _frame_left(self, node: Any) -> Frame:
        if not (frame := self._frames.of(self._graph.operands(node)[0])):
            raise ValueError(f"{node.name} leaves no loop")
        return frame

    def _note(self, node: onnx.NodeProto) -> None:
        for loop in self._open.values():
            if not loop.inner.isdisjoint(names_read(node)):
                loop.inner.update(node.output)

    def check_closed(self) -> None:
        if self._open:
            raise UnsupportedError(f"its loss is computed inside the loop {min(self._open)}.")

    # The variables

    def enter(self, name: str) -> str | None:
        """A variable's value within a step, or None for an array that the loop fills."""
        c, frame = self._c, self._frames.of(name)
        assert frame
        if frame.name not in self._open:
            self._open[frame.name] = Loop(frame, self._count(frame))
        loop, variable = self._open[frame.name], frame.variables[name]
        if self._graph.maker(variable.following).op == "TensorArrayWriteV3":
            return None
        loop.inner.add(value := self._graph.maker(name).name)
        if variable.stride:
            ends = c.add("Squeeze", [self._end(loop, name, 0)], "last")
            loop.rows[value] = c.add("Range", [c.plain(variable.initial), ends, c.literal(variable.stride)], "all"), 0
        else:
            loop.states.append(name)
        return value

    def _count(self, frame: Frame) -> str:
        c, counts = self._c, []
        for counter, bound, beyond in frame.limits:
            variable = frame.variables[counter]
            end = c.add("Add", [c.plain(bound), c.literal(beyond)], "end") if beyond else c.plain(bound)
            steps = c.add("Range", [c.plain(variable.initial), end, c.literal(variable.stride)], "steps")
            counts.append(c.add("Shape", [steps], "count"))
        return c.add("Min", counts, "least") if counts else c.free_size(f"{frame.name}_steps")

    def _end(self, loop: Loop, counter: str, shift: int) -> str:
        c, variable = self._c, loop.frame.variables[counter]
        span = c.add("Mul", [loop.count, c.literal(variable.stride)], "span")
        return c.add("Add", [self._start(loop, counter, shift), span], "end")

    def _start(self, loop: Loop, counter: str, shift: int) -> str:
        return self._c.add(
            "Add", [self._c.plain(loop.frame.variables[counter].initial), self._c.literal([shift])], "at"
        )

    def _counter(self, index: str) -> tuple[Loop, str, int] | None:
        """The loop whose counter an index follows, the counter, and how far the index is ahead."""
        name, shift = self._frames.shifted(index)
        frame = self._frames.of(name)
        is_counter = frame and frame.name in self._open and frame.variables[name].stride
        return (self._open[frame.name], name, shift) if frame and is_counter else None

    def leave(self, node: Any, name: str) -> str:
        """A variable's value after the last step."""
        frame = self._frame_left(node)
        if frame.name in self._open:
            self._close(self._open[frame.name])
        return self._results[name]

    def _close(self, loop: Loop) -> None:
        c, variables = self._c, loop.frame.variables
        handed = [*(variables[name].following for name in loop.states), *loop.written.values()]
        ends = [c.add("Identity", [c.plain(name)], "next") for name in handed]
        del self._open[loop.frame.name]
        loop.inner.update(ends)
        for name in variables:
            if self._graph.maker(name).name in loop.rows:
                self._results[name] = c.add("Squeeze", [self._end(loop, name, 0)], "counted")
        if not ends:
            return
        nodes = c.take_nodes(loop.inner)
        made = {name for node in nodes for name in node.output}
        given = {name for node in nodes for name in names_read(node)} - made
        nodes = live_nodes(onnx.GraphProto(node=nodes, output=_untyped(ends)), given)
        read = {name for node in nodes for name in names_read(node)}
        rows = {name: whole for name, whole in loop.rows.items() if name in read}
        if not rows:
            limits = [c.literal(0), c.add("Squeeze", [loop.count], "count"), c.literal(1)]
            rows[f"{loop.frame.name}/step"] = c.add("Range", limits, "steps"), 0
        inputs = [*(self._graph.maker(name).name for name in loop.states), *rows]
        body = helper.make_graph(nodes, loop.frame.name, _untyped(inputs), list(map(self._typed, ends, handed)))
        wholes, axes = zip(*rows.values(), strict=True)
        starts = [c.plain(variables[name].initial) for name in loop.states]
        settings: dict[str, Any] = {"body": body, "num_scan_inputs": len(rows), "scan_input_axes": axes}
        results = c.add_many("Scan", [*starts, *wholes], len(ends), loop.frame.name, **settings)
        self._results |= zip([*loop.states, *loop.written], results, strict=True)
        for name in loop.written:
            if self._length(variables[name].initial):
                parts = [c.plain(variables[name].initial), self._results[name]]
                self._results[name] = c.add("Concat", parts, "joined", axis=0)
        self.scanned += loop.recurrent if loop.states else []

    def _typed(self, value: str, name: str) -> onnx.ValueInfoProto:
        """onnxruntime runs a `Scan` only if it knows the ranks of its results."""
        node, rank = self._graph.maker(name), self._graph.rank(name)
        if rank is None or node.attr["T"].type != _FLOAT or _NOT_OF_OWN_TYPE.fullmatch(node.op):
            return onnx.ValueInfoProto(name=value)
        return helper.make_tensor_value_info(value, TensorProto.FLOAT, [None] * rank)

    # Reading and writing a step's element

    def row(self, name: str, index: str, axis: int = 0, part: str = "row") -> str:
        """One element along an axis, which the loop scans if the index is its counter."""
        c, whole = self._c, self._c.plain(name)
        if found := self._counter(index):
            loop, counter, shift = found
            if (stride := loop.frame.variables[counter].stride) > 0 and whole not in loop.inner:
                if shift or stride > 1 or not self._spans(loop, counter, name, axis):
                    limits = self._start(loop, counter, shift), self._end(loop, counter, shift)
                    whole = c.add("Slice", [whole, *limits, c.literal([axis]), c.literal([stride])], "scanned")
                loop.inner.add(value := c.unused_name("row"))
                loop.rows[value] = whole, axis
                loop.recurrent.append((name, axis))
                return value
        return c.add("Gather", [whole, c.plain(index)], part, axis=axis)

    def _spans(self, loop: Loop, counter: str, name: str, axis: int) -> bool:
        """Whether the loop is `dynamic_rnn`'s over this tensor, which then needs no trimming."""
        graph, variables = self._graph, loop.frame.variables
        node = graph.maker(name)
        whole = graph.operands(node)[2] if node.op == "TensorArrayScatterV3" else name

        def is_length(bound: str) -> bool:
            node = graph.maker(bound)
            if node.op == "Maximum" and self._c.constants.integer(graph.operands(node)[0]) == 1:
                node = graph.maker(graph.operands(node)[1])
            if node.op != "StridedSlice" or (shape := graph.maker(graph.operands(node)[0])).op != "Shape":
                return False
            begin = self._c.constants.get(graph.operands(node)[1])
            return graph.operands(shape) == [whole] and begin is not None and begin.tolist() == [axis]

        counters = [variables[other] for other in (counter, *(limit.counter for limit in loop.frame.limits))]
        if not loop.frame.limits or any(self._c.constants.integer(x.initial) != 0 or x.stride != 1 for x in counters):
            return False
        return all(not limit.beyond and is_length(limit.bound) for limit in loop.frame.limits)

    def write(self, node: Any, index: str, value: str, flow: str) -> str | None:
        """Each element must follow those that the array has."""
        c, frame = self._c, self._frames.of(flow)
        if not frame:
            if c.constants.integer(index) != (length := self._length(flow)):
                raise UnsupportedError("an array that is not written in order")
            element = c.add("Unsqueeze", [c.plain(value), c.literal([0])], "element")
            return c.add("Concat", [c.plain(flow), element], axis=0) if length else element
        if not (found := self._counter(index)) or frame.variables[flow].following != tensor(node.name):
            raise UnsupportedError("an array that is not written once in every step")
        loop, counter, shift = found
        if loop.frame is not frame or frame.variables[counter].stride != 1:
            raise UnsupportedError("an array that is not written in order")
        if c.constants.integer(frame.variables[counter].initial) != self._length(frame.variables[flow].initial) - shift:
            raise UnsupportedError("an array that is not written in order")
        loop.written[flow] = value
        return None

    def _length(self, flow: str) -> int:
        """Of an array that has only been written element by element."""
        if (node := self._graph.maker(flow)).op == "TensorArrayV3":
            return 0
        if node.op != "TensorArrayWriteV3":
            raise UnsupportedError("an array that is written again")
        return int(self._c.constants.known(self._graph.operands(node)[1])) + 1


def _untyped(names: list[str]) -> list[onnx.ValueInfoProto]:
    return [onnx.ValueInfoProto(name=name) for name in names]
