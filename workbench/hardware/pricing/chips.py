"""Several equal crossbar chips in a chain, as one table of costs.

The time that the busiest link needs for its bytes is added to a run. The chips' global memories count as one, of their
whole size and with the port of one. A chain needs physical rules.
"""

from dataclasses import replace

import numpy as np

from workbench.hardware.components.dram import chip_link
from workbench.hardware.costs import Chain, Costs
from workbench.hardware.design import CrossbarDesign


def chained(one: Costs, design: CrossbarDesign, way_ns: float, used_chips: int) -> Costs:
    """A mesh with the cores of `used_chips`, and the area and leakage of all. `way_ns` is from a core to a link."""
    count, cores, network = design.chip_count, one.core_count, one.network
    if count == 1:
        return one
    link, links = chip_link(design.link_model, design.chip_link_gb_s), count - 1

    def table(inside: np.ndarray, way: float, each_link: float) -> np.ndarray:
        chips, places = np.divmod(np.append(np.arange(used_chips * cores), 0), cores)
        places[-1] = cores
        apart = np.abs(chips[:, None] - chips)
        apart[-1] = apart[:, -1] = 0
        return np.where(apart, 2 * way + apart * each_link, inside[np.ix_(places, places)])

    unused = one.gating.unused if one.gating else dict.fromkeys(one.core_static_mw, 1.0)
    spare_mw = {name: (count - used_chips) * cores * mw * unused[name] for name, mw in one.core_static_mw.items()}
    chip_mw = {name: count * mw for name, mw in one.chip_static_mw.items()}
    chip_mw["off_chip_link"] += links * link.static_mw
    area_mm2 = {name: count * mm2 for name, mm2 in (one.area_mm2 or {}).items()}
    if area_mm2:
        area_mm2["off_chip_link"] += links * link.area_um2 / 1e6
    links_mw = links * (link.pj * design.chip_link_gb_s + link.static_mw)
    return replace(
        one,
        core_count=used_chips * cores,
        network=replace(
            network,
            mesh_rows=-(-used_chips * cores // network.mesh_columns),
            latency_ns=table(network.latency_ns, way_ns, link.ns),
            energy_pj=table(network.energy_pj, network.energy_pj[0, -1], link.pj * network.flit_bytes),
        ),
        global_memory=replace(one.global_memory, size_bytes=count * one.global_memory.size_bytes),
        chip_static_mw=chip_mw,
        area_mm2=area_mm2 or None,
        peak_power_mw=one.peak_power_mw and count * one.peak_power_mw + links_mw,
        chain=Chain(count, cores, design.chip_link_gb_s, link.ns, link.pj, spare_mw),
    )
