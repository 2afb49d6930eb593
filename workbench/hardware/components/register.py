"""Registers, and ISAAC's small memories at a crossbar's inputs and outputs."""

from workbench.hardware.components.technology import AT_40NM, SWITCHING, Component, Technology


def register(bits: float, technology: Technology) -> Component:
    """Energy and area go as the bits, from Accelergy's figures at 40 nm."""
    return technology.scaled(0.05, 0.009 * bits / AT_40NM.energy, 5.98 * bits / AT_40NM.area)


def input_register(stored_bits: int, read_bits: int, technology: Technology) -> Component:
    """ISAAC's holds 2 KB in 2,100 µm², and gives 1,024 bits every 100 ns for 1.24 mW. The time is PUMA's."""
    return technology.scaled(1.0, SWITCHING * 1.24 * 100 * read_bits / 1024, 2100 * stored_bits / 16384)


def output_register(stored_bits: int, written_bits: int, technology: Technology) -> Component:
    """ISAAC's holds 256 B in 770 µm², and takes 1,024 results of 16 bits every 100 ns for 0.23 mW. Time is assumed."""
    return technology.scaled(0.1, SWITCHING * 0.23 * 100 * written_bits / 16384, 770 * stored_bits / 2048)


def latches(stored_bits: int, used_bits: int, technology: Technology) -> Component:
    """A macro's inputs or outputs. A latch is half a flip-flop, and a new bit is the old one half of the time."""
    bit = register(0.5, technology)
    return bit.times(stored_bits)._replace(pj=bit.pj * used_bits / 2)
