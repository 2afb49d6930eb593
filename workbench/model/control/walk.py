"""What the lowering of a branch or a loop asks of the walk that it is part of."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import onnx

from workbench.ir import Layer, Tensor
from workbench.ir.emitter import Emitter

STATE = "LoopState"  # The operator of the record that brings a carried value into a body.


class Place(NamedTuple):
    """Where a node stands. `names` has the walk's name for each value of the subgraphs around it."""

    names: Mapping[str, str]
    path: tuple[str | int, ...] = ()  # The same in every turn.

    def of(self, name: str) -> str:
        return self.names.get(name, name)


class Walk(Protocol):
    emitter: Emitter
    tensors: dict[str, Tensor]
    types: dict[str, int]
    nodes: list[Layer]
    layers: list[Layer]
    refusals: list[str]
    carried: dict[str, str]
    runs_loops: bool
    counts_loops: bool

    def add_subgraph(
        self, graph: onnx.GraphProto, arguments: Sequence[str], place: Place, leaving_out: Iterable[int] = ()
    ) -> Place: ...

    def add_step(self, proto: onnx.NodeProto, layer: str) -> None: ...

    def new_value(self, stem: str, tensor: Tensor, element_type: int) -> str: ...

    def checkpoint(self) -> Callable[[], None]: ...

    def check_stored(self, tensors: Iterable[Tensor], what: str) -> None: ...

    def advice(self, names: Iterable[str], loop: str | None = None) -> str: ...
