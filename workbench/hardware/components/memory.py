"""On-chip SRAM and eDRAM."""

from workbench.hardware.components.technology import Component, Technology


def memory(memory_type: str, size_bytes: int, technology: Technology) -> Component:
    """An `sram` or an `edram`, and one byte read or written.

    - SRAM's energy goes as size^0.4, and its area as the size (ZigZag, MNSIM, PUMA).
    - eDRAM is ISAAC's at 64 KiB, with the slopes of PUMA's two arrays. Its energy goes as size^0.56, and its area and
      refresh have a fixed part and one that goes as the size.
    - The time of both is ISAAC's, and goes as size^0.2, which is PUMA's slope.
    """
    size = size_bytes / 65536
    if memory_type == "sram":
        part = technology.scaled(size**0.2, 1.63 * (size / 32) ** 0.4, 3920 * 32 * size)
    else:
        part = technology.scaled(size**0.2, 20.45 / 32 * size**0.56, 83000 * (0.051 + 0.035 * size) / 0.086)
        # Its static power is mostly refresh, which must keep pace with the cells' leakage.
        part = part._replace(static_mw=(0.15 + 0.31 * size) * technology.leakage)
    return part._replace(write_ns=part.ns, write_pj=part.pj)
