"""A network as operations, and the nodes of the model that they came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.ir import counts
from workbench.ir.operations import Operation, Repeat
from workbench.ir.printer import printed
from workbench.ir.types import Tensor


class Layer(NamedTuple):
    """One node of the model, with its values by their names there. A missing one is ""."""

    name: str
    operator: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    operands: tuple[int, ...]  # The inputs that are data, and not a shape, an axis or a limit.
    operations: tuple[Operation | Repeat, ...] = ()  # As it spells them, even if an earlier node made the same.
    defined_flops: int | None = None  # Besides its products, where its definition has other steps than `operations`.
    times: int = 1  # How often it runs, in the body of a loop. Its counts are those of one turn.

    @property
    def macs(self) -> int:
        return sum(map(counts.macs, self.operations))

    @property
    def flops(self) -> int:
        if self.defined_flops is None:
            return sum(map(counts.flops, self.operations))
        return 2 * self.macs + self.defined_flops


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """The operations are in an order that can be run, and each reads an activation and leads to an output.

    `inputs`, `outputs` and `values` are keyed by the model's own names.
    """

    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    operations: tuple[Operation | Repeat, ...]
    layers: tuple[Layer, ...] = ()
    values: Mapping[str, Tensor] = field(default_factory=dict)

    def __repr__(self) -> str:
        return printed(self.inputs, self.operations, self.outputs)
