"""The arithmetic units that crossbar and systolic chips both have, so that they cost the same in either."""

from workbench.hardware.components.adder import adder
from workbench.hardware.components.multiplier import multiplier
from workbench.hardware.components.register import register
from workbench.hardware.components.technology import Component, Technology


def multiply_add(bits: int, held_bits: int, sum_bits: int, technology: Technology) -> Component:
    """One element of an array: a multiplier and an adder, with an operand that moves, one that stays, and a sum.

    A use pays for all but the register of the operand that stays.
    """
    working = multiplier(bits, held_bits, technology).then(adder(sum_bits, technology))
    working = working.then(register(bits + sum_bits, technology))
    return working.then(register(held_bits, technology)._replace(pj=0.0))  # which seldom switches


def lane(bits: int, sum_bits: int, multipliers: float, technology: Technology) -> Component:
    """Of a vector unit: an adder, three registers for sums, and so many multipliers of two activations.

    A use is a sum or a product, without the registers.
    """
    add, multiply = adder(sum_bits, technology), multiplier(bits, bits, technology)
    whole = add.then(multiply.times(multipliers)).then(register(sum_bits, technology).times(3))
    return whole._replace(pj=(add.pj + multiply.pj) / 2)
