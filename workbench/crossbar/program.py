"""A program as users hold it: an executable that can be saved. The formats know only the executable."""

import os

from workbench.crossbar.executable import Executable
from workbench.crossbar.formats import read_program, save_program


class Program(Executable):
    """Instructions for each core of a crossbar chip. Get one from `compile` or `load_program`.

    Attributes:
        name: what results call it.
        core_count: the cores that it is written for.
        core_ids: the numbers of the cores that have a list of instructions.
        instructions, starts: core `core_ids[i]` runs `instructions[starts[i]:starts[i + 1]]`.
        mode, batch, hardware: what it was compiled for. These and the rest are known only for our own programs.
        layer_names: the names of the model's layers.
        narrow_layers: the layers on crossbars that have fewer bits than the chip.
    """

    def save(self, path: str | os.PathLike[str], *, binary: bool = True, listing: bool = False) -> None:
        """Write a program directory or, if `path` ends in `.json` or `.gz`, one file of instructions alone.

        Args:
            binary: in a directory, write `.pim` files and not JSON.
            listing: in a directory, add each core's listing and the weight map.
        """
        save_program(self, path, binary=binary, listing=listing)


def load_program(path: str | os.PathLike[str]) -> Program:
    """Read a program: one JSON file, plain or gzip, or a directory of `.pim` or JSON files."""
    return Program(**vars(read_program(path)))
