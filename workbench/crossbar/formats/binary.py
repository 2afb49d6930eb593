"""One core's instructions as a `.pim` file.

A `.pim` file is little-endian. It starts with `PIMB`, and then its version, 1, and the number of instructions as 32-bit
words. The instructions' records follow.
"""

import struct
from pathlib import Path

import numpy as np

from workbench.core.errors import InputError
from workbench.crossbar.isa import INSTRUCTION

_HEADER = struct.Struct("<4sII")
_MAGIC, _VERSION = b"PIMB", 1


def count_pim(path: Path, core: int) -> int:
    """How many instructions a sound file holds."""
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
        if not _MAGIC.startswith(header[:4]):
            raise InputError(f"core {core}: {path.name} is not a .pim file, which starts with 'PIMB'.")
        if len(header) < _HEADER.size:
            raise InputError(f"core {core}, instruction 0: {path.name} is truncated within its header.")
        _, version, count = _HEADER.unpack(header)
        if version != _VERSION:
            raise InputError(f"core {core}: {path.name} has version {version}; this release reads {_VERSION}.")
        body_bytes = path.stat().st_size - _HEADER.size
        if body_bytes != count * INSTRUCTION.itemsize:
            whole = body_bytes // INSTRUCTION.itemsize
            fault = "is truncated here" if whole < count else "should end here, but goes on"
            raise InputError(
                f"core {core}, instruction {min(whole, count)}: {path.name} {fault}; its header gives {count} "
                "instructions."
            )
    return count


def read_pim(path: Path, instructions: np.ndarray) -> None:
    """Fill `instructions`, which has the length that `count_pim` gave."""
    with path.open("rb") as file:
        file.seek(_HEADER.size)
        file.readinto(instructions.view(np.uint8).data)


def write_pim(path: Path, instructions: np.ndarray) -> None:
    with path.open("wb") as file:
        file.write(_HEADER.pack(_MAGIC, _VERSION, len(instructions)))
        instructions.tofile(file)
