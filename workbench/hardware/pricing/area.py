"""A chip's area, which no model and no mapping changes, so that a search can know it before it compiles."""

from workbench.hardware.base import Hardware
from workbench.hardware.crossbar import CrossbarHardware
from workbench.hardware.pricing.systolic import systolic_costs
from workbench.hardware.pricing.systolic_physical import physical_costs
from workbench.hardware.systolic import SystolicHardware


def area_mm2(chip: Hardware) -> float | None:
    parts = None
    if isinstance(chip, CrossbarHardware):
        parts = chip.costs().area_mm2
    elif isinstance(chip, SystolicHardware):
        parts = (physical_costs(chip) if chip.rules == "physical" else systolic_costs(chip)).area_mm2
    return float(sum(parts.values())) if parts else None
