"""Adders, accumulators and adder trees."""

import math

from workbench.hardware.components.technology import AT_40NM, AT_45NM, Component, Technology


def adder(bits: int, technology: Technology) -> Component:
    """Energy and area go as the width, from Horowitz's energy at 45 nm and Accelergy's area at 40 nm."""
    return technology.scaled(0.05 * math.log2(bits), 0.1 * bits / 32 / AT_45NM.energy, 278 * bits / 32 / AT_40NM.area)


def shift_add(bits: int, technology: Technology) -> Component:
    """One column's or ADC's share of the accumulators.

    ISAAC has one of 16 bits for two ADCs. Energy and area go as the bits (ISAAC, Accelergy), and the time is assumed.
    """
    return technology.scaled(0.05 * math.log2(bits), 0.021 * bits / 16, 30 * bits / 16)


def adder_tree(count: int, bits: int, technology: Technology) -> Component:
    """Sums n numbers of w bits, in ripple-carry adders that grow by a bit at each level.

    As ZigZag's, it has n (w + 1) - (w + log₂ n + 1) full adders, each of 3.4 fJ × `toggle_share` and 4.8 µm² ×
    `gate_area_share`. It takes `adder_level_ns` × (log₂ n + w): if `pipelined`, only once after the last pass.
    """
    constants, levels = technology.constants, math.log2(count)
    adders = count * (bits + 1) - (bits + levels + 1)
    pj, area_um2 = adders * 3.4e-3 * constants.toggle_share, adders * 4.8 * constants.gate_area_share
    return technology.in_macro(constants.adder_level_ns * (levels + bits), pj, area_um2, digital=True)
