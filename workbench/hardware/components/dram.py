"""Off-chip memory, and the interface to it."""

from typing import NamedTuple

from workbench.hardware.components.technology import Component, Technology


class Dram(NamedTuple):
    """A kind of memory, and the smallest interface to it: a channel or a stack.

    Energies of DRAM are Accelergy's unless noted. An unchecked figure is widely quoted, but we could not see its
    source.
    """

    bit_pj: float
    latency_ns: float
    gb_s: float
    pads_mm2: float  # which do not shrink with the node
    controller_mm2: float  # at 32 nm. LLMCompass's is scaled from 7 nm
    link_bit_pj: float


DRAMS = {
    "ddr3": Dram(70.0, 50, 4.27, 1.3, 0.2, 10.0),  # Interface from McPAT. Assumed: latency, controller
    "ddr4": Dram(20.0, 50, 6.4, 1.46, 0.2, 5.0),  # Unchecked: DRAM, pads. Assumed: interface, latency, controller
    "lpddr4": Dram(8.0, 70, 8.53, 0.575, 0.2, 1.83),  # Interface: Kim et al. Unchecked: areas. Assumed: latency
    "lpddr5": Dram(4.5, 80, 12.8, 1.04, 0.36, 1.83),  # Unchecked: DRAM. Assumed: interface, latency, areas
    "hbm2": Dram(6.25, 60, 256, 10.45, 43.8, 0.56),  # Assumed: interface, latency, areas
    "hbm2e": Dram(4.0, 60, 410, 10.45, 43.8, 0.56),  # Areas: LLMCompass. Unchecked: DRAM. Assumed: interface, latency
    "hbm3": Dram(4.05, 60, 819, 10.45, 43.8, 0.56),  # Assumed: interface, latency, areas
}
_IDLE_SHARE = 0.05  # of an interface's power at full rate, for its clocks and termination


def has_own_interface(link_model: str, memory_type: str) -> bool:
    """The published models are of a narrow, old interface. With them, any faster memory would come for free."""
    return link_model == "memory" or memory_type not in ("ddr3", "lpddr4")


def chip_link(link_model: str, gb_s: float) -> Component:
    """Both ends of a link between two chips. A use is one byte.

    Under `link_model: isaac` it is priced as ISAAC's, and otherwise as DDR4's pins. We assume DDR4's latency for a hop.
    """
    board = DRAMS["ddr4"]
    if link_model == "isaac":
        return _hypertransport(2 * gb_s)._replace(ns=board.latency_ns)
    pj, channels = 8 * board.link_bit_pj, 2 * gb_s / board.gb_s
    return Component(board.latency_ns, pj, _IDLE_SHARE * pj * 2 * gb_s, channels * board.pads_mm2 * 1e6)


def _hypertransport(gb_s: float) -> Component:
    """ISAAC's links take 10.4 W and 22.88 mm² for 25.6 GB/s."""
    return Component(0.0, 10400 / 25.6, 0.0, 22.88e6 * gb_s / 25.6)


def interface(link_model: str, memory_type: str, gb_s: float, technology: Technology) -> Component:
    """What the chip holds of the way to its DRAM. A use is one byte, and its time is the DRAM's latency.

    - `memory` gives the type's own interface: at least one channel or stack, and beyond that an area in proportion to
      the bandwidth. Controllers shrink with the node, and pads do not. We assume that it idles at a twentieth of its
      full power.
    - `isaac` is ISAAC's HyperTransport links between chips.
    - `mcpat` is McPAT's low-power DRAM PHY: 1.3 mm² with its pads for 16 bits of DDR3-2133, and 10 pJ a bit at 90 nm,
      in proportion to the node.

    The last two have no latency and no idle power, and their area goes as the bandwidth. They hold for `ddr3` and
    `lpddr4`. Any other type brings its own interface, in place of McPAT's or behind ISAAC's links, and a sweep that
    mixes such types with those two warns that they are not priced alike.
    """
    dram = DRAMS[memory_type]
    links = _hypertransport(gb_s) if link_model == "isaac" else Component()
    if has_own_interface(link_model, memory_type):
        controller = technology.scaled(0.0, 0.0, dram.controller_mm2 * 1e6)
        pads = Component(dram.latency_ns, 0.0, _IDLE_SHARE * 8 * dram.link_bit_pj * dram.gb_s, dram.pads_mm2 * 1e6)
        return links.then(pads.then(controller).times(max(1.0, gb_s / dram.gb_s))._replace(pj=8 * dram.link_bit_pj))
    if link_model == "mcpat":
        return Component(0.0, 8 * 10 * technology.node_nm / 90, 0.0, 1.3e6 * gb_s / (2 * 2.133))
    return links
