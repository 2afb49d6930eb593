"""Multipliers: of two numbers, and of the kind that a macro has beside its cells."""

import math

from workbench.hardware.components.technology import AT_40NM, AT_45NM, Component, Technology


def multiplier(bits: int, other_bits: int, technology: Technology) -> Component:
    """Energy and area go as each of the widths, from Horowitz's energy at 45 nm and Accelergy's area at 40 nm."""
    size = bits * other_bits / 32**2
    return technology.scaled(
        0.1 * math.log2(bits + other_bits), 3.1 * size / AT_45NM.energy, 6350 * size / AT_40NM.area
    )


def bit_multiplier(compute: str, technology: Technology) -> Component:
    """For one bit of a weight: a gate, two transistors, or those and a capacitor.

    The gate of a digital macro is ZigZag's: 0.28 fJ × `toggle_share` and 0.61 µm² × `gate_area_share`. An analog one
    takes `analog_multiplier_um2`, and we assume half as much again for `charge`. Its energy counts with the cell's.
    """
    constants = technology.constants
    if compute == "digital":
        return technology.in_macro(0.0, 0.28e-3 * constants.toggle_share, 0.61 * constants.gate_area_share, True)
    return technology.in_macro(0.0, 0.0, constants.analog_multiplier_um2 * (1.5 if compute == "charge" else 1))
