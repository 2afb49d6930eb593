"""A core's front end, as PUMA's."""

from workbench.hardware.components.technology import Component, Technology


def instruction_memory(technology: Technology) -> Component:
    """PUMA's, of 512 entries. A use is one fetch."""
    return technology.scaled(1.0, 1.30, 3100)


def decoder(technology: Technology) -> Component:
    """PUMA's. A use decodes an instruction or starts a transfer."""
    return technology.scaled(1.0, 0.25, 3300)
