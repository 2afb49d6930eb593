"""A crossbar's cells and bit lines. A read is at full-scale input and the mean stored level."""

import math

from workbench.hardware.components.technology import AT_28NM, Component, Technology

DEVICE_FIGURES = ("programming_noise", "read_noise", "drift_exponent", "drift_spread")
_DEVICES = {
    "rram": (0.02, 0.01, 0.0, 0.0),  # CrossSim at mid-range, and aihwkit
    "rram-passive": (0.02, 0.01, 0.0, 0.0),  # The same
    "pcm": (0.038, 0.07, 0.049, 0.008),  # aihwkit, at half the range and after a day
    "mram": (0.03, 0.0, 0.0, 0.0),  # Assumed
}
_SRAM_MISMATCH = {None: 0.0, "current": 0.03, "discharge": 0.02, "charge": 0.005}
_MEAN_SIEMENS = {"rram": (1 + 1 / 17) / 2 * 1e-5, "pcm": 12.5e-6, "mram": 25e-6}
_WRITE_PULSES = {"pcm": (100.0, 9.0), "mram": (20.0, 0.5)}  # ns and pJ, where they are not RRAM's


def device_figures(cell_type: str, compute: str | None) -> dict[str, float]:
    """SRAM stores exactly, but the transistors or capacitors that make its products do not match.

    Its figures are assumed. A digital macro has no noise or drift, even if the hardware states them.
    """
    if compute == "digital":
        return dict.fromkeys(DEVICE_FIGURES, 0.0)
    values = (_SRAM_MISMATCH[compute], 0.0, 0.0, 0.0) if cell_type == "sram" else _DEVICES[cell_type]
    return dict(zip(DEVICE_FIGURES, values, strict=True))


def cell(cell_type: str, bits: int, technology: Technology, compute: str | None) -> Component:
    """One cell of w bits. Without `compute` it multiplies too. With it, a multiplier is apart, and shared.

    - With `compute`, SRAM takes `switched_cell_pj` × √w, or `conducting_cell_pj` × √w for `current`, and
      `stored_bit_um2` × w. In a digital macro, reading it is free.
    - A resistive cell takes `resistive_cell_pj` for each input bit, `resistive_bit_um2` × w, and `resistive_read_ns`.
      We assume that MRAM takes more energy by its conductance, and that `rram-passive` has half the area and its
      published time.
    - A digital macro stores each bit in a device of its own. Writing costs what it does without `compute`.
    """
    if compute == "digital" and cell_type != "sram" and bits > 1:  # Exact storage takes a device for each bit.
        return cell(cell_type, 1, technology, compute).times(bits)
    published = _sram(bits, technology) if cell_type == "sram" else _resistive(cell_type, bits, technology)
    if compute is None:
        return published
    constants = technology.constants
    if cell_type == "sram":
        # A bit line swings once, however many bits weigh on it, and its length goes with the side of the cell.
        pj = constants.conducting_cell_pj if compute == "current" else constants.switched_cell_pj
        part = technology.in_macro(0.0, (compute != "digital") * pj * math.sqrt(bits), constants.stored_bit_um2 * bits)
    else:
        # Measured macros grow with the bits that they store, whether in more devices or in larger write circuits.
        pj = constants.resistive_cell_pj * (_MEAN_SIEMENS["mram"] / _MEAN_SIEMENS["rram"] if cell_type == "mram" else 1)
        area_um2 = constants.resistive_bit_um2 * bits
        part = technology.in_macro(constants.resistive_read_ns, pj, area_um2)._replace(static_mw=0.0)
        if cell_type == "rram-passive":  # No such macro was measured. Sneak paths make it slow.
            part = part._replace(ns=published.ns, area_um2=part.area_um2 / 2)
    return part._replace(write_ns=published.write_ns, write_pj=published.write_pj)


def _sram(bits: int, technology: Technology) -> Component:
    """Each bit is a storage cell of 280 F², where F is the node, and a NAND gate to multiply.

    The figures are NeuroSim's, MNSIM's and ZigZag's, and the times are assumed.
    """
    part = technology.scaled(1.0, 1.12e-3 / AT_28NM.energy, 280 * 0.032**2 + 0.614 / AT_28NM.area)
    area_um2 = 280 * (technology.node_nm / 1000) ** 2 + 0.614 * technology.area / AT_28NM.area
    return part._replace(area_um2=area_um2, write_ns=part.ns, write_pj=part.pj * 1.6 / 1.12).times(bits)


def _resistive(cell_type: str, bits: int, technology: Technology) -> Component:
    """It spends V² G t, whatever the CMOS around it, and does not leak.

    - `rram-passive` is ISAAC's. A write pulse is MNSIM's 3 V across 100 kΩ.
    - `rram` is NeuroSim's: 48 F², 0.55 V, 100 kΩ and an on/off ratio of 17. It is written with the same pulse.
    - `pcm` has aihwkit's 25 µS at most, with NeuroSim's read. Its area and its writing are assumed.
    - `mram` has a device for each bit, with NeuroSim's read. All else is assumed.

    We assume that writing a row of RRAM or PCM takes a pulse and a read for each level above the lowest, and that the
    mean cell needs half as many.
    """
    if cell_type == "rram-passive":
        read_ns, read_pj, area_um2 = 100.0, 0.3 * 100 / 16384, 25 / 16384 * (technology.node_nm / 32) ** 2
    else:
        read_ns, read_pj = 10.0, 0.55**2 * _MEAN_SIEMENS[cell_type] * 10e-9 * 1e12
        area_um2 = 48 * (technology.node_nm / 1000) ** 2
    pulse_ns, pulse_pj = _WRITE_PULSES.get(cell_type, (10.0, 0.9))
    if cell_type == "mram":
        return Component(read_ns, read_pj, 0.0, bits * area_um2, pulse_ns, bits * pulse_pj)
    # Program and verify: a pulse and a read for each level. A row waits for its highest cell.
    pulses = 2.0 ** min(bits, 8) - 1
    write_ns, write_pj = pulses * (pulse_ns + read_ns), (pulses + 1) / 2 * (pulse_pj + read_pj)
    return Component(read_ns, read_pj, 0.0, area_um2, write_ns, write_pj)


def read_ns(one_cell: Component, rows: int, technology: Technology, compute: str | None) -> float:
    """The time for the bit lines to settle.

    With `compute` it is the cell's, plus `row_ns` × rows for `charge`. We assume half of that for `discharge`, and a
    quarter for `current`. Without it, the cell's time holds at 128 rows, and grows as ZigZag's conversion does.
    """
    if compute is None:
        return one_cell.ns * (0.640 + 0.00653 * rows) / (0.640 + 0.00653 * 128)
    # A steady current settles a line sooner than a packet of charge that it must wait for.
    slowness = {"current": 0.25, "discharge": 0.5, "charge": 1.0}[compute]
    return one_cell.ns + slowness * technology.constants.row_ns * rows * technology.delay


def periphery(technology: Technology) -> Component:
    """What a macro of any size has: decoders, timing and write circuits."""
    return technology.in_macro(0.0, 0.0, technology.constants.periphery_um2)
