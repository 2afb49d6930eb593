"""Digital-to-analog converters."""

from workbench.hardware.components.technology import SWITCHING, Component, Technology


def dac(model: str, bits: int, technology: Technology, hold_ns: float) -> Component:
    """One row's converter of v bits, at full scale.

    - `macro` times a pulse. It takes `dac_bit_pj` × (v - 1), `dac_bit_um2` × v, and `pulse_step_ns` × (2^v - 1).
    - `isaac` holds a voltage for the cell's read time, at 3.5 µW × 2^(v-1). Its area doubles with each bit too (ISAAC,
      MNSIM, PUMA).
    """
    if model == "macro":
        # One bit needs only the word line's driver, whose energy counts with the cells that it drives.
        constants = technology.constants
        pulse_ns = constants.pulse_step_ns * (2.0**bits - 1)
        return technology.in_macro(pulse_ns, constants.dac_bit_pj * (bits - 1), constants.dac_bit_um2 * bits)
    size = 2.0 ** (bits - 1)
    return technology.scaled(1.0, SWITCHING * 0.0039 * size * hold_ns, 0.166 * size)
