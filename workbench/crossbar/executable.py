"""What a program holds: instructions for each core and, from our compiler, the numbers to run them on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from workbench.core.errors import InputError
from workbench.core.units import counted
from workbench.crossbar.isa import DRIVEN_BITS, Op, disassemble

if TYPE_CHECKING:
    import pandas as pd

    from workbench.hardware import CrossbarHardware

# Limit: Instructions of a program that is read, which then takes 2 GB of memory.
# Refused: Compile a smaller batch, or the network in parts.
MAX_INSTRUCTIONS = 100_000_000

# An array group: the crossbars that one `mvmul` fires. Its number is its position among its core's groups.
GROUP = np.dtype(
    [
        ("core", "i4"),
        ("first_crossbar", "i4"),
        ("crossbars", "i4"),
        ("resident", "?"),  # written before the program starts; any other group needs a `wld`
        ("layer", "i4"),
        ("rows", "i4"),  # of its weight block; 0 where unknown
        ("columns", "i4"),
        ("first_row", "i4"),  # of the block within the layer's unfolded matrix
        ("first_column", "i4"),
        ("block", "i4"),  # which of the image's weight blocks; copies share one
    ]
)


def check_instruction_count(count: int) -> None:
    if count > MAX_INSTRUCTIONS:
        raise InputError(
            f"The program has more than the limit of {MAX_INSTRUCTIONS:,} instructions. Compile a smaller batch, or "
            "the network in parts."
        )


@dataclass(frozen=True)
class Port:
    """A model input or output in a sample's frame, stored densely as `array.reshape(split).transpose(order)`."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    offset_bytes: int
    split: tuple[int, ...]
    order: tuple[int, ...]


@dataclass(frozen=True)
class NarrowLayer:
    """A layer on crossbars with fewer bits than the chip has. `number` is its place among the layers' names."""

    number: int
    weight_bits: int
    activation_bits: int
    macs: int


@dataclass(frozen=True, eq=False)
class Image:
    """What a program computes with. Numbers are made on demand, since timing needs none of them.

    Global memory holds the constants from address 0, one every `element_bytes`. Sample k has its own frame of
    `frame_bytes` at `frame_address + k * frame_bytes`, with its inputs, outputs and spilled activations.
    """

    element_bytes: int
    frame_address: int
    frame_bytes: int
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    constants: Callable[[], np.ndarray]
    block: Callable[[int], np.ndarray]  # float32, rows by columns


@dataclass(frozen=True, eq=False)
class Executable:
    """Core `core_ids[i]` runs `instructions[starts[i]:starts[i + 1]]`. In throughput mode each repeats its list."""

    name: str
    core_count: int
    core_ids: np.ndarray
    starts: np.ndarray
    instructions: np.ndarray
    groups: np.ndarray  # sorted by core
    # The rest is known only for programs from our compiler.
    mode: str | None = None
    batch: int = 1
    macs: int | None = None  # of one batch
    vector_macs: int = 0  # those of them that no crossbar does
    layer_names: tuple[str, ...] = ()
    layer_ids: np.ndarray | None = None  # for each instruction
    local_memory_bytes: np.ndarray | None = None  # used, for each of `core_ids`
    global_memory_bytes: int | None = None
    image: Image | None = None
    pass_times_s: dict[str, float] = field(default_factory=dict)
    hardware: CrossbarHardware | None = None  # that it was compiled for
    weight_bits: int | None = None
    narrow_layers: tuple[NarrowLayer, ...] = ()

    def __repr__(self) -> str:
        return (
            f"<Program {self.name!r}: {len(self.instructions):,} instructions on {counted(len(self.core_ids), 'core')}>"
        )

    @property
    def extensions(self) -> tuple[str, ...]:
        """The instructions that it uses beyond pimsim-nn's. With none, it runs there unchanged."""
        opcodes = self.instructions["opcode"]
        names = tuple(Op(opcode).name.lower() for opcode in np.unique(opcodes[opcodes > Op.SYNC]))
        return names + (f"mvmul with {DRIVEN_BITS}",) * self._has_driven_bits

    @property
    def _has_driven_bits(self) -> bool:
        return bool(self.instructions["flags"][self.instructions["opcode"] == Op.MVMUL].any())

    def listing(self, core: int) -> str:
        """One core's instructions as text, with a comment wherever the layer changes."""
        (found,) = np.nonzero(self.core_ids == core)
        if not len(found):
            raise InputError(f"Core {core} is not part of this program. `core_ids` lists those that are.")
        span = slice(self.starts[found[0]], self.starts[found[0] + 1])
        instructions = self.instructions[span].tolist()
        layers = [None] * len(instructions) if self.layer_ids is None else self.layer_ids[span].tolist()
        texts = {instruction: disassemble(instruction) for instruction in set(instructions)}
        lines, current = [f"; core {core}: {len(instructions)} instructions"], None
        for number, (instruction, layer) in enumerate(zip(instructions, layers, strict=True)):
            if layer is not None and layer != current:
                lines.append(f"; layer {self.layer_names[layer]!r}")
                current = layer
            lines.append(f"{number:>7}  {texts[instruction]}")
        return "\n".join(lines) + "\n"

    def weight_map(self) -> pd.DataFrame:
        """Which block of which layer's unfolded weight matrix sits on which crossbars: one row per array group."""
        import pandas as pd

        table = pd.DataFrame(self.groups)
        table.insert(1, "group", table.groupby("core").cumcount())
        if not self.layer_names:
            return table[["core", "group", "first_crossbar", "crossbars"]]
        return table.assign(layer=[self.layer_names[layer] for layer in self.groups["layer"]])

    def _block_layout(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns of each weight block, and where each starts in `_weights()`, with the end appended."""
        shapes = np.zeros((self.groups["block"].max(initial=-1) + 1, 2), np.int64)
        shapes[self.groups["block"]] = np.column_stack([self.groups["rows"], self.groups["columns"]])
        return shapes, np.concatenate([[0], shapes.prod(axis=1).cumsum()])

    def _weights(self) -> np.ndarray:
        """All weight blocks, end to end."""
        if self.image is None:
            raise InputError(
                f"The program {self.name!r} has no weights and no memory image, so it can be timed but not run. "
                "Those come with a directory that workbench compiled from a model with weights."
            )
        shapes, offsets = self._block_layout()
        weights = np.empty(offsets[-1], np.float32)
        for block in np.flatnonzero(np.diff(offsets)).tolist():
            weights[offsets[block] : offsets[block + 1]].reshape(shapes[block])[:] = self.image.block(block)
        return weights

    def _group_starts(self) -> np.ndarray:
        """Core n has `groups[group_starts[n]:group_starts[n + 1]]`."""
        return np.searchsorted(self.groups["core"], np.arange(self.core_count + 1))

    def _locate(self, position: int) -> str:
        """Name the instruction at a position in `instructions`, for a message."""
        index = np.searchsorted(self.starts, position, "right") - 1
        return f"core {self.core_ids[index]}, instruction {position - self.starts[index]}"
