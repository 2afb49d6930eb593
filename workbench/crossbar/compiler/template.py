"""Templates: the operations of one firing, with addresses left open.

An address is `slot * SLOT + offset`. The slots are filled in for each firing, so one template serves every row, and
every shard of the same shape.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from workbench.core.jit import kernel
from workbench.core.records import record_type
from workbench.crossbar.isa import Op

SLOT = 2**32
SCRATCH_SLOT, STAGING_SLOT, SIGNAL_SLOT, OUTPUT_SLOT, FIRST_OPERAND_SLOT = range(5)
OUTPUT = OUTPUT_SLOT * SLOT

# `extra` is a stride, an array group, or a table's entries. The target `d` and the sources `a` and `b` are addresses,
# but an `mvmul` has in `b` the first crossbar slot of its group, counted from its shard's. The matrix unit's
# operations have the words B and C of their instructions in `extra`, as `B * SLOT + C`.
OPERATION = record_type("opcode function widths length extra d a b")
COLUMNS, _FIRST_ADDRESS = 8, 5
# The `function` of an `mvmul` or a `wld` is `weight_bits * BITS + input_bits`, where 0 stands for the chip's own.
BITS = 256
# Input and output widths.
ACTIVATIONS, WIDENING, SUMS, NARROWING = range(4)


class Template(NamedTuple):
    operations: np.ndarray  # as plain rows, which NumPy joins many times faster than records
    scratch_bytes: int = 0
    staging_bytes: int = 0

    def __str__(self) -> str:
        counts = Counter(self.operations.view(OPERATION)["opcode"].ravel().tolist())
        return ", ".join(f"{count} {Op(opcode).name.lower()}" for opcode, count in counts.items())


def joined(templates: Sequence[Template]) -> tuple[np.ndarray, np.ndarray]:
    """All operations as `OPERATION` records, and where each template's start."""
    operations = [template.operations for template in templates]
    return np.concatenate(operations).view(OPERATION).ravel(), np.cumsum([0, *map(len, operations)])


class Row:
    """Writes a template as loops."""

    def __init__(self, element_bytes: int) -> None:
        self.size = element_bytes
        self.scratch_bytes = self.staging_bytes = 0
        self._loops: list[tuple[int, ...]] = []

    def add(
        self,
        opcode: Op,
        length: int,
        d: int,
        a: int = 0,
        b: int = 0,
        *,
        count: int = 1,
        steps: tuple[int, int, int] = (0, 0, 0),
        joined: bool = False,
        extra: int = 0,
        function: int = 0,
        widths: int = ACTIVATIONS,
    ) -> None:
        """Repeats an operation, moving each address by its step in elements. `joined` shares the loop before it."""
        step_bytes = (steps[0] * self.size, steps[1] * self.size, steps[2] * self.size)
        self._loops.append((opcode, function, widths, length, extra, d, a, b, *step_bytes, count, joined))

    def scratch(self, elements: int) -> int:
        address = SCRATCH_SLOT * SLOT + self.scratch_bytes
        self.scratch_bytes += elements * self.size
        return address

    def template(self) -> Template:
        return Template(_unroll(np.array(self._loops, np.int64)), self.scratch_bytes, self.staging_bytes)


@kernel
def _unroll(loops: np.ndarray) -> np.ndarray:
    count_column, joined_column = COLUMNS + 3, COLUMNS + 4
    operations = np.empty((loops[:, count_column].sum(), COLUMNS), np.int64)
    first = at = 0
    while first < len(loops):
        end = first + 1
        while end < len(loops) and loops[end, joined_column]:
            end += 1
        for turn in range(loops[first, count_column]):
            for loop in range(first, end):
                for column in range(COLUMNS):
                    step = loops[loop, column + 3] if column >= _FIRST_ADDRESS else 0
                    operations[at, column] = loops[loop, column] + turn * step
                at += 1
        first = end
    return operations
