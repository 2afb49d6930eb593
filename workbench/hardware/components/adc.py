"""Analog-to-digital converters, and the sample-and-hold before them."""

import math

from workbench.hardware.components.technology import AT_28NM, SWITCHING, Component, Technology

_MACRO_PJ = 0.0013  # gives the 1.79 pJ that Jia et al. (2020) measured at 8 bits, 2,304 rows, 65 nm and 0.85 V
# The fit to Murmann's survey at 32 nm and 1.28 GS/s: bits, pJ and µm².
_SURVEY = (
    (4, 0.92, 5190), (5, 0.94, 5211), (6, 1.07, 5416), (7, 1.31, 5765),
    (8, 1.93, 6469), (9, 5.53, 8865), (10, 16.4, 12275), (12, 157, 24110),
)  # fmt: skip


def _along_survey(bits: int, column: int) -> float:
    """Geometric steps between the tabulated resolutions, and on past both ends."""
    upper = next((index for index in range(1, len(_SURVEY)) if _SURVEY[index][0] >= bits), len(_SURVEY) - 1)
    low, high = _SURVEY[upper - 1], _SURVEY[upper]
    return low[column] * (high[column] / low[column]) ** ((bits - low[0]) / (high[0] - low[0]))


def adc(model: str, bits: int, technology: Technology, rows: int) -> Component:
    """One converter of b bits, and one conversion. The published models differ by several times.

    - `macro` takes 1.3 fJ × 2^(b/2) × √rows, which matches Jia's converter, plus ZigZag's 0.7 aJ × 4^b. Its area is
      `adc_um2` × 2^(b/2), and its time `adc_bit_ns` × b.
    - `isaac` is ISAAC's at 8 bits. 6.6% of its energy and 45.5% of its area double with each bit, as fitted to
      Accelergy's rows for 4 to 10 bits. The rest goes as b, and so does its time, as in PUMA.
    - `zigzag` is ZigZag's at 28 nm and 0.9 V. It takes (100 fF × b + 0.001 fF × 4^b) × V², 2^b × 10^(1.206 - 0.0369 b)
      µm², and b × (0.640 + 0.00653 × rows) ns.
    - `survey` is Accelergy's fit to Murmann's survey at 1.28 GS/s, with geometric steps between and beyond its points.
    """
    if model == "macro":
        # It resolves a step that is the smaller the more rows share the swing, until thermal noise takes over.
        constants, size = technology.constants, 2 ** (bits / 2)
        pj = _MACRO_PJ * size * math.sqrt(rows) + 0.7e-6 * 4.0**bits
        return technology.in_macro(constants.adc_bit_ns * bits, pj, constants.adc_um2 * size)
    if model == "isaac":
        # The capacitor array doubles with each bit, and the rest of a SAR converter grows in proportion.
        linear, doubling = bits / 8, 2.0 ** (bits - 8)
        ns = linear / 1.2
        pj = SWITCHING * 2 / 1.2 * (0.934 * linear + 0.066 * doubling)
        area_um2 = 1200 * (0.545 * linear + 0.455 * doubling)
    elif model == "zigzag":
        ns = bits * (0.640 + 0.00653 * rows) / AT_28NM.delay
        pj = (0.1 * bits + 1e-6 * 4.0**bits) * 0.9**2 / AT_28NM.energy
        area_um2 = 2.0**bits * 10 ** (1.206 - 0.0369 * bits) / AT_28NM.area
    else:
        ns, pj, area_um2 = 1 / 1.28, _along_survey(bits, 1), _along_survey(bits, 2)
    return technology.scaled(ns, pj, area_um2)


def sample_hold(technology: Technology) -> Component:
    """One column's, as ISAAC's. Its time is assumed."""
    return technology.scaled(1.0, 0.01 * 100 / 1024, 40 / 1024)
