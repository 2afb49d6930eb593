"""What a component costs, and how that scales with the process and its supply."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench.core.errors import does_not_fit
from workbench.hardware.components.calibrated import CONSTANTS, Constants

NODE_RANGE_NM, SUPPLY_RANGE_V = (3, 180), (0.3, 2.5)
_NODES_NM = (3, 5, 7, 10, 14, 16, 20, 32, 45, 65, 90, 130, 180)
_AREA_SCALES = (0.057, 0.091, 0.13, 0.22, 0.38, 0.41, 0.46, 1, 2.2, 3.3, 6.1, 14, 27)
_ENERGY_SCALES = (0.067, 0.098, 0.14, 0.18, 0.21, 0.26, 0.34, 1, 1.52, 1.88, 2.88, 4.65, 6.4)
# Of one transistor. Processes hold the off-current level from 65 to 14 nm, and older ones leak far less.
_LEAKAGE_SCALES = (1.5, 1.5, 1.5, 1.22, 1, 1, 1, 1, 1, 1, 0.4, 0.1, 0.03)
_LEAKAGE_MW_PER_UM2 = 1.55e-6
_THRESHOLDS = {"high": (0.1, 20 / 16), "standard": (1.0, 1.0), "low": (10.0, 13 / 16)}  # leakage, delay
_FO4_NS, _FO4_PER_CYCLE = 0.028, 16

# PUMA's simulator takes nine tenths of the power of ISAAC's converters and registers to be switching.
SWITCHING = 0.9
# What power gating leaves of the leakage of logic, of SRAM that keeps its data and of SRAM that is off; and its area.
GATED_LOGIC, RETAINED_SRAM, UNPOWERED_SRAM, GATING_AREA = 0.03, 0.25, 0.0002, 1.033


class Component(NamedTuple):
    """One instance of a component, and one use of it. Only cells and memories are written."""

    ns: float = 0.0
    pj: float = 0.0
    static_mw: float = 0.0
    area_um2: float = 0.0
    write_ns: float = 0.0
    write_pj: float = 0.0

    def times(self, count: float) -> Component:
        """So many, which work side by side."""
        ns, pj, static_mw, area_um2, write_ns, write_pj = self
        return Component(ns, count * pj, count * static_mw, count * area_um2, write_ns, count * write_pj)

    def then(self, other: Component) -> Component:
        """Both, which work one after the other."""
        return Component(*(one + another for one, another in zip(self, other, strict=True)))


@functools.cache
def _scale(node_nm: float, scales: tuple[float, ...]) -> float:
    return float(np.exp(np.interp(math.log(node_nm), np.log(_NODES_NM), np.log(scales))))


def _gate_delay(supply_v: float) -> float:
    """Sakurai and Newton's alpha-power law, with an overdrive that fades smoothly below the threshold."""
    overdrive_v = 0.04 * math.log1p(math.exp((supply_v - 0.35) / 0.04))
    return supply_v / overdrive_v**1.5


@dataclass(frozen=True)
class Technology:
    """A process and its supply. Its factors are relative to 32 nm at 0.8 V, with standard transistors."""

    node_nm: float = 32.0
    supply_v: float = 0.8
    threshold: str = "standard"
    constants: Constants = CONSTANTS

    @functools.cached_property
    def area(self) -> float:
        """Area and energy follow Stillmaker and Baas (2017) from 7 to 130 nm, interpolated on logarithmic axes.

        At 5 and 3 nm they follow TSMC, and at 180 nm we continue the trend. Energy also goes as the square of the
        supply.
        """
        return _scale(self.node_nm, _AREA_SCALES)

    @functools.cached_property
    def energy(self) -> float:
        return _scale(self.node_nm, _ENERGY_SCALES) * (self.supply_v / 0.8) ** 2

    @functools.cached_property
    def delay(self) -> float:
        """We assume that delay goes as the square root of the node, and as V / (V - 0.35)^1.5 in the supply."""
        by_supply = _gate_delay(self.supply_v) / _gate_delay(0.8)
        return math.sqrt(self.node_nm / 32) * by_supply * _THRESHOLDS[self.threshold][1]

    @functools.cached_property
    def leakage(self) -> float:
        """Every CMOS part leaks by the area that it would take at 32 nm.

        The level is the geometric mean of CACTI's high-performance and low-standby SRAM from 22 to 45 nm, and matches
        the middle one of ASAP7's three libraries, which give the thresholds' factors. The nodes' factors are NeuroSim's
        off-currents up to 65 nm, and assumed above. We assume that a volt of supply lowers the threshold by 100 mV, and
        that 90 mV less lets ten times the current pass: a factor of V / 0.8 × 10^((V - 0.8) / 0.9).
        """
        by_supply = self.supply_v / 0.8 * 10 ** ((self.supply_v - 0.8) * 0.1 / 0.09)
        return _scale(self.node_nm, _LEAKAGE_SCALES) * by_supply * _THRESHOLDS[self.threshold][0]

    @property
    def shortest_period_ns(self) -> float:
        """A cycle lasts at least 16 gate delays, which we assume from the fastest processors.

        A gate that drives four others takes what it does in the Nangate and ASAP7 libraries, scaled to 32 nm. Under
        `rules: pimsim-nn` there is no limit.
        """
        # Rounded up to a picosecond, so that the limit in a message can be typed in.
        return math.ceil(1000 * _FO4_PER_CYCLE * _FO4_NS * self.delay - 1e-6) / 1000

    def check_clock(self, period_ns: float) -> None:
        if period_ns < (shortest_ns := self.shortest_period_ns):
            what = f"ps for a cycle at {self.node_nm:g} nm and {self.supply_v:g} V"
            limit = f"The clock limit is {1 / shortest_ns:.3g} GHz: clock_period_ns must be at least {shortest_ns:.12g}"
            raise does_not_fit(round(1000 * shortest_ns), what, "the clock", int(1000 * period_ns + 1e-9), limit)

    def scaled(self, ns: float, pj: float, area_um2: float) -> Component:
        """A part whose figures are for 32 nm at 0.8 V, in this technology. Its area counts its transistors."""
        return Component(ns * self.delay, pj * self.energy, self._static_mw(area_um2), area_um2 * self.area)

    def in_macro(self, ns: float, pj: float, area_um2: float, digital: bool = False) -> Component:
        """The same for a part of a macro. Its wires and matched devices gain less from a new node than logic does."""
        node, constants = self.node_nm / 32, self.constants
        energy = node ** (constants.digital_energy_exponent if digital else constants.analog_energy_exponent)
        energy *= (self.supply_v / 0.8) ** 2
        area = node**constants.area_exponent
        return Component(ns * self.delay, pj * energy, self._static_mw(area_um2), area_um2 * area)

    def _static_mw(self, area_um2: float) -> float:
        return area_um2 * _LEAKAGE_MW_PER_UM2 * self.leakage


AT_28NM = Technology(28, 0.9)
AT_40NM = Technology(40)
AT_45NM = Technology(45)
