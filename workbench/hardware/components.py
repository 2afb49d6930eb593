"""Area, energy, leakage and delay of each kind of component, for any kind of hardware.

docs/cost-model.md gives each figure's source, and marks those that are our own assumptions.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# Stillmaker and Baas (2017), relative to 32 nm at 0.8 V.
_NODES_NM = (7, 10, 14, 16, 20, 32, 45, 65, 90, 130)
_AREA_SCALES = (0.13, 0.22, 0.38, 0.41, 0.46, 1, 2.2, 3.3, 6.1, 14)
_ENERGY_SCALES = (0.14, 0.18, 0.21, 0.26, 0.34, 1, 1.52, 1.88, 2.88, 4.65)

# PUMA's simulator splits the power of ISAAC's converters and adders nine to one between switching and leakage.
_SWITCHING = 0.9
_LOGIC_LEAKAGE_MW_PER_UM2 = 0.19 / 4000  # PUMA's vector lane

DRAM_PJ_PER_BIT = {"ddr3": 70.0, "lpddr4": 8.0, "hbm2": 6.25, "hbm3": 4.05}


class Part(NamedTuple):
    """One instance of a component, and one use of it."""

    ns: float
    pj: float
    static_mw: float
    area_um2: float


@functools.cache
def _scale(node_nm: float, scales: tuple[float, ...]) -> float:
    return float(np.exp(np.interp(math.log(node_nm), np.log(_NODES_NM), np.log(scales))))


@dataclass(frozen=True)
class Technology:
    """A process and its supply. Its factors are relative to 32 nm at 0.8 V."""

    node_nm: float = 32.0
    supply_v: float = 0.8

    @functools.cached_property
    def area(self) -> float:
        return _scale(self.node_nm, _AREA_SCALES)

    @functools.cached_property
    def energy(self) -> float:
        return _scale(self.node_nm, _ENERGY_SCALES) * (self.supply_v / 0.8) ** 2

    @functools.cached_property
    def delay(self) -> float:
        return math.sqrt(self.node_nm / 32) * 0.8 / self.supply_v

    def scaled(self, ns: float, pj: float, static_mw: float, area_um2: float) -> Part:
        """A part whose figures are for 32 nm at 0.8 V, in this technology."""
        return Part(ns * self.delay, pj * self.energy, static_mw * self.energy, area_um2 * self.area)


_28NM = Technology(28, 0.9)
_40NM = Technology(40)
_45NM = Technology(45)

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


def adc(model: str, bits: int, rows: int, technology: Technology) -> Part:
    """One converter and one conversion."""
    if model == "isaac":
        # The capacitor array doubles with each bit, and the rest of a SAR converter grows in proportion.
        linear, doubling = bits / 8, 2.0 ** (bits - 8)
        ns = linear / 1.2
        pj = _SWITCHING * 2 / 1.2 * (0.934 * linear + 0.066 * doubling)
        area_um2 = 1200 * (0.545 * linear + 0.455 * doubling)
    elif model == "zigzag":
        ns = bits * (0.640 + 0.00653 * rows) / _28NM.delay
        pj = (0.1 * bits + 1e-6 * 4.0**bits) * 0.9**2 / _28NM.energy
        area_um2 = 2.0**bits * 10 ** (1.206 - 0.0369 * bits) / _28NM.area
    else:
        ns, pj, area_um2 = 1 / 1.28, _along_survey(bits, 1), _along_survey(bits, 2)
    return technology.scaled(ns, pj, pj / ns * (1 - _SWITCHING) / _SWITCHING, area_um2)


def dac(bits: int, hold_ns: float, technology: Technology) -> Part:
    """One row's converter, holding full scale for `hold_ns`."""
    size = 2.0 ** (bits - 1)
    power_mw = 0.0039 * size
    return technology.scaled(1.0, _SWITCHING * power_mw * hold_ns, (1 - _SWITCHING) * power_mw, 0.166 * size)


def sample_hold(technology: Technology) -> Part:
    """One column's."""
    return technology.scaled(1.0, 0.01 * 100 / 1024, 0.0, 40 / 1024)


def shift_add(bits: int, technology: Technology) -> Part:
    """One ADC's share of the accumulators. ISAAC has one of 16 bits for two ADCs."""
    size = bits / 16
    return technology.scaled(0.05 * math.log2(bits), 0.021 * size, 0.0025 * size, 30 * size)


def input_register(stored_bits: int, read_bits: int, technology: Technology) -> Part:
    """ISAAC's holds 2 KB in 2,100 µm², and gives 1,024 bits every 100 ns for 1.24 mW."""
    share = stored_bits / 16384
    power_mw = 1.24
    return technology.scaled(
        1.0, _SWITCHING * power_mw * 100 * read_bits / 1024, (1 - _SWITCHING) * power_mw * share, 2100 * share
    )


def output_register(stored_bits: int, written_bits: int, technology: Technology) -> Part:
    """ISAAC's holds 256 B in 770 µm², and takes 1,024 results of 16 bits every 100 ns for 0.23 mW."""
    share = stored_bits / 2048
    power_mw = 0.23
    return technology.scaled(
        0.1, _SWITCHING * power_mw * 100 * written_bits / 16384, (1 - _SWITCHING) * power_mw * share, 770 * share
    )


class Cell(NamedTuple):
    """One cell. A read is at full-scale input and the mean stored level."""

    read_ns: float
    read_pj: float
    write_ns: float
    write_pj: float
    static_mw: float
    area_um2: float


def cell(cell_type: str, bits: int, technology: Technology) -> Cell:
    square_um2 = (technology.node_nm / 1000) ** 2
    if cell_type == "sram":
        # Each bit is a storage cell and, since that cannot multiply, a NAND gate.
        area_um2 = bits * (280 * square_um2 + 0.614 * technology.area / _28NM.area)
        energy = bits * technology.energy / _28NM.energy
        static_mw = bits * 0.33 / 16384 * technology.energy
        return Cell(technology.delay, 1.12e-3 * energy, technology.delay, 1.6e-3 * energy, static_mw, area_um2)
    # Resistive cells spend V² G t, whatever the CMOS around them.
    if cell_type == "rram-passive":
        read_ns, read_pj, area_um2 = 100.0, 0.3 * 100 / 16384, 25 / 16384 * (technology.node_nm / 32) ** 2
    else:
        mean_siemens = 12.5e-6 if cell_type == "pcm" else (1 + 1 / 17) / 2 * 1e-5
        read_ns, read_pj, area_um2 = 10.0, 0.55**2 * mean_siemens * 10e-9 * 1e12, 48 * square_um2
    pulse_ns, pulse_pj = (100.0, 9.0) if cell_type == "pcm" else (10.0, 0.9)
    # Program and verify: a pulse and a read for each level. A row waits for its highest cell.
    pulses = 2.0 ** min(bits, 8) - 1
    return Cell(read_ns, read_pj, pulses * (pulse_ns + read_ns), (pulses + 1) / 2 * (pulse_pj + read_pj), 0.0, area_um2)


def bit_line_delay(rows: int) -> float:
    """How much longer a read takes than with 128 rows."""
    return (0.640 + 0.00653 * rows) / (0.640 + 0.00653 * 128)


def _logic(ns: float, pj: float, area_um2: float, technology: Technology) -> Part:
    return technology.scaled(ns, pj, area_um2 * _LOGIC_LEAKAGE_MW_PER_UM2, area_um2)


def adder(bits: int, technology: Technology) -> Part:
    return _logic(0.05 * math.log2(bits), 0.1 * bits / 32 / _45NM.energy, 278 * bits / 32 / _40NM.area, technology)


def multiplier(bits: int, other_bits: int, technology: Technology) -> Part:
    size = bits * other_bits / 32**2
    return _logic(0.1 * math.log2(bits + other_bits), 3.1 * size / _45NM.energy, 6350 * size / _40NM.area, technology)


def register(bits: int, technology: Technology) -> Part:
    return _logic(0.05, 0.009 * bits / _40NM.energy, 5.98 * bits / _40NM.area, technology)


def memory(memory_type: str, size_bytes: int, beat_bytes: int, technology: Technology) -> Part:
    """An on-chip `sram` or `edram`, and one beat read or written."""
    size = size_bytes / 65536
    if memory_type == "sram":
        byte_pj, static_mw, area_um2 = 1.63 * (size / 32) ** 0.4, 0.33 * 32 * size, 3920 * 32 * size
    else:
        # PUMA's 64 KB and 128 KB arrays give the slopes, and ISAAC's 64 KB array the level.
        byte_pj = 20.45 / 32 * size**0.56
        static_mw, area_um2 = 0.15 + 0.31 * size, 83000 * (0.051 + 0.035 * size) / 0.086
    return technology.scaled(size**0.2, byte_pj * beat_bytes, static_mw, area_um2)


def bus(beat_bytes: int, client_count: int, technology: Technology) -> Part:
    """The wires from a memory to the arrays. ISAAC's carries 32 bytes a ns to 96 crossbars for 7 mW."""
    width = beat_bytes / 32
    size = width * math.sqrt(client_count / 96)
    return technology.scaled(0.0, 6.5 * width, 0.5 * size, 90000 * size)


def router(flit_bytes: int, technology: Technology) -> Part:
    """One core's router, and one flit through it. A quarter of ISAAC's has the power to pass 16 bytes a ns."""
    width = flit_bytes / 16
    return technology.scaled(0.0, 20.74 / 32 * flit_bytes, 1.04 / 4 * width, 37750 * width)


def off_chip_links(model: str, gb_s: float, technology: Technology) -> Part:
    """The interface to off-chip memory, and one byte through it. Pads do not shrink with the node."""
    if model == "isaac":
        # HyperTransport between chips: 10.4 W and 22.88 mm² for 25.6 GB/s.
        return Part(1 / gb_s, 10400 / 25.6, 0.0, 22.88e6 * gb_s / 25.6)
    # McPAT's low-power DRAM PHY: 1.3 mm² with its pads for 16 bits of DDR3-2133, and 10 pJ a bit at 90 nm.
    return Part(1 / gb_s, 8 * 10 * technology.node_nm / 90, 0.0, 1.3e6 * gb_s / (2 * 2.133))
