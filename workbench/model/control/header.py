"""`Loop` and `Scan` nodes, read into one form."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import onnx

from workbench.core.errors import InputError, UnsupportedError
from workbench.model.control.walk import Place
from workbench.model.source import attribute_of, names_read


class Scanned(NamedTuple):
    """A value of which each turn reads or writes one entry along an axis."""

    name: str
    axis: int = 0
    backwards: bool = False


@dataclass(frozen=True)
class Header:
    """Outer values have the walk's names, and a missing one is "". The body's own are as it spells them."""

    body: onnx.GraphProto
    is_scan: bool
    most: str
    condition: str
    initial: list[str]
    finals: list[str]
    inputs: list[Scanned]
    outputs: list[Scanned]

    @property
    def previous(self) -> list[str]:
        return [value.name for value in self.body.input[0 if self.is_scan else 2 :]][: len(self.initial)]

    @property
    def results(self) -> list[str]:
        """The states that a turn hands on, and then its entry of each output."""
        return [value.name for value in self.body.output[0 if self.is_scan else 1 :]]

    def origin(self, name: str) -> str:
        """The value in the body of which this is only another name."""
        for node in reversed(self.body.node):
            if node.op_type == "Identity" and name in node.output:
                name = node.input[0]
        return name

    def never_stops_early(self) -> bool:
        """Whether its condition is the same in every turn."""
        if self.is_scan:
            return True
        read = {self.body.output[0].name}
        for node in reversed(self.body.node):
            if not read.isdisjoint(node.output):
                read.update(names_read(node))
        return read.isdisjoint([self.body.input[0].name, *self.previous])

    def appending_node(self, state: int) -> int | None:
        """The place of the node that adds one entry to the end of a sequence, if nothing else touches that."""
        previous, following = self.previous[state], self.origin(self.results[state])
        nodes = [(at, node) for at, node in enumerate(self.body.node) if node.op_type != "Identity"]
        readers = [(at, x) for at, x in nodes if {previous, following} & set(map(self.origin, names_read(x)))]
        if len(readers) != 1 or sum(self.origin(name) in (previous, following) for name in self.results) != 1:
            return None
        at, node = readers[0]
        return at if node.op_type == "SequenceInsert" and following in node.output and not any(node.input[2:]) else None


def read_header(proto: onnx.NodeProto, place: Place, opset: int) -> Header:
    body, inputs, outputs = attribute_of(proto, "body"), [*map(place.of, proto.input)], [*map(place.of, proto.output)]
    if not isinstance(body, onnx.GraphProto):
        raise InputError("it has no body")
    is_scan = proto.op_type == "Scan"
    if is_scan and opset < 9:
        raise UnsupportedError("the form of opset 8; export the model with a later one")
    inputs += [""] * (0 if is_scan else 2 - len(inputs))
    scanned = attribute_of(proto, "num_scan_inputs", 0) if is_scan else 0
    initial = inputs[: len(inputs) - scanned] if is_scan else inputs[2:]
    results = len(body.output) - (not is_scan)
    if len(body.input) != len(inputs) or results < max(len(outputs), len(initial)) or not all(initial):
        raise InputError("its body does not have the inputs and outputs that the node has")
    if is_scan and not 0 < scanned <= len(inputs):
        raise InputError(f"it cannot scan {scanned} of its {len(inputs)} inputs")
    outputs += [""] * (results - len(outputs))

    def along(kind: str, names: list[str]) -> list[Scanned]:
        axes, ways = (attribute_of(proto, f"scan_{kind}_{key}") or [0] * len(names) for key in ("axes", "directions"))
        return [Scanned(name, axis, bool(way)) for name, axis, way in zip(names, axes, ways, strict=True)]

    most, condition = ("", "") if is_scan else inputs[:2]
    read, written = along("input", inputs[len(inputs) - scanned :]), along("output", outputs[len(initial) :])
    return Header(body, is_scan, most, condition, initial, outputs[: len(initial)], read, written)
