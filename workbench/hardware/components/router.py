"""The mesh's routers."""

from workbench.hardware.components.technology import Component, Technology


def router(flit_bytes: int, technology: Technology) -> Component:
    """One core's router, and one flit through it. A quarter of ISAAC's has the power to pass 16 bytes a ns.

    Energy and area go as the flit's width (ISAAC, Accelergy, PUMA).
    """
    return technology.scaled(0.0, 20.74 / 32 * flit_bytes, 37750 * flit_bytes / 16)
