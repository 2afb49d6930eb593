"""One operator as its rule sees it, and the table of rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper

from workbench.core.errors import InputError, UnsupportedError
from workbench.model.importers.tflite.values import Value, Writer, order_of, same_grid

# The limits of each fused activation that is a clip, by its number in the schema.
CLIPS = {1: (0.0, np.inf), 2: (-1.0, 1.0), 3: (0.0, 6.0)}
TANH = 4


@dataclass
class Step:
    """The first node that a rule adds without a `part` is the layer, and takes its name."""

    writer: Writer
    layer: str
    inputs: Sequence[Value | None]
    outputs: Sequence[Value]
    options: Any
    keeps_integers: bool = False  # It only moves numbers, and reads and writes them as they are stored.

    def __getitem__(self, index: int) -> Value:
        if (x := self.optional(index)) is None:
            raise InputError(f"it lacks input {index}")
        return x

    def optional(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    @property
    def operands(self) -> list[Value]:
        return [self[index] for index in range(len(self.inputs))]

    def option(self, name: str, default: Any = 0) -> Any:
        return getattr(self.options, name)() if hasattr(self.options, name) else default

    def read(self, index: int, swapped: bool = False) -> str:
        return self.writer.read(self[index], swapped, not (self.keeps_integers and self[index].is_bytes))

    def as_it_is(self, index: int = 0) -> tuple[str, bool, list[int]]:
        """An input in the layout in which it was made, whether that is swapped, and TFLite's axis at each place."""
        swapped = self[index].is_swapped
        return self.read(index, swapped), swapped, order_of(self[index].rank, swapped)

    def arranged(self, index: int, order: Sequence[int]) -> str:
        """An input with its axes in another order. A constant is stored that way."""
        x, order = self[index], list(order)
        if x.is_constant:
            return self.writer.weight(x, order, not self.keeps_integers)
        name, _, present = self.as_it_is(index)
        return (
            name if order == present else self.add("Transpose", name, part="order", perm=[*map(present.index, order)])
        )

    def add(self, operator: str, *inputs: str, part: str = "", **attributes: Any) -> str:
        return self.writer.add(operator, inputs, f"{self.layer}/{part}" if part else self.layer, **attributes)

    def several(self, operator: str, *inputs: str, count: int, **attributes: Any) -> list[str]:
        names = [self.writer.names.new(f"{self.layer}:{index}") for index in range(count)]
        self.writer.node(operator, inputs, self.layer, names, **attributes)
        return names

    def ints(self, numbers: Any) -> str:
        return self.writer.literal(numbers)

    def number(self, number: float) -> str:
        """In the type of the result."""
        return self.writer.literal(number, helper.tensor_dtype_to_np_dtype(self.outputs[0].real_type))

    def _saturates_within(self, low: float, high: float) -> bool:
        y = self.outputs[0].tensor
        if not (grid := y.quantization):
            return False
        limits = np.iinfo(helper.tensor_dtype_to_np_dtype(y.element_type))
        lowest, highest = np.round(np.array([low, high]) / grid.scales[0]) + grid.zeros[0]
        return bool(lowest <= limits.min and highest >= limits.max)

    @property
    def only_saturates(self) -> bool:
        """Whether there is no fused activation beyond what rounding to the result's type does."""
        function = self.option("FusedActivationFunction")
        return not function or (function in CLIPS and self._saturates_within(*CLIPS[function]))

    def can_keep_integers(self) -> bool:
        """Not where the real numbers are at hand already."""
        y, moved = self.outputs[0], [x for x in self.inputs if x and x.tensor.quantization]
        is_stored = all(same_grid(x, y) and not next(iter(x.forms), (False, False))[1] for x in moved)
        return y.is_bytes and bool(moved) and is_stored and not self.option("FusedActivationFunction")

    def clip(self, name: str, low: float, high: float, part: str = "") -> str:
        if self._saturates_within(low, high):
            return name
        if high == np.inf:
            return self.add("Relu", name, part=part)
        return self.add("Clip", name, self.number(low), self.number(high), part=part)

    def activated(self, name: str, function: int) -> str:
        if function in CLIPS:
            return self.clip(name, *CLIPS[function], part="activation")
        if function not in (0, TANH):
            raise UnsupportedError(f"the fused activation {function}")
        return self.add("Tanh", name, part="activation") if function else name

    def give(self, name: str, swapped: bool = False, index: int = 0) -> None:
        """A result, to which the fused activation and the rounding are still to be applied."""
        self.writer.write(self.outputs[index], self.activated(name, self.option("FusedActivationFunction")), swapped)

    def move(self, name: str, swapped: bool = False, index: int = 0, of: Sequence[Value] = ()) -> None:
        """A result whose numbers are all among those `of` some inputs, by default the first."""
        y = self.outputs[index]
        if self.keeps_integers:
            y.forms[swapped, False] = name
        elif self.option("FusedActivationFunction"):
            self.give(name, swapped, index)
        else:
            self.writer.write(y, name, swapped, all(same_grid(x, y) for x in of or [self[0]]))


Rule = Callable[[Step], None]
RULES: dict[str, Rule] = {}


def rule(*kinds: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InputError(f"it has no axis {axis} among {rank}")
    return axis % rank
