"""The wires from a memory to those that it serves."""

import math

from workbench.hardware.components.technology import Component, Technology


def bus(beat_bytes: float, client_count: int, technology: Technology) -> Component:
    """A use is one byte, read or written. ISAAC's carries 32 bytes a ns to 96 crossbars for 7 mW.

    Area goes as the width and, we assume, as the square root of the crossbars or cores served.
    """
    part = technology.scaled(0.0, 6.5 / 32, 90000 * beat_bytes / 32 * math.sqrt(client_count / 96))
    return part._replace(write_pj=part.pj)
