"""How far a crossbar chip's figures may be off, by the calibration on fabricated macros."""

from workbench.hardware.components.calibrated import MEASURED_ANALOG, MEASURED_CELLS, MEASURED_DIGITAL, SPREADS
from workbench.hardware.costs import COMPONENTS, MACRO_COMPONENTS
from workbench.hardware.design import CrossbarDesign

# No measurement separates the parts outside a macro, so we take them to be as uncertain as a macro is.
UNMEASURED_SPREAD = SPREADS["macro"]


def spreads(design: CrossbarDesign) -> dict[str, tuple[float, float]]:
    """For each component, the factor of its energy and that of its area."""
    uncalibrated = {name for name in ("adc", "dac") if design._like(f"{name}_model") != "macro"}
    if design.compute is None:
        uncalibrated = set(MACRO_COMPONENTS)
    return {
        name: SPREADS["uncalibrated"] if name in uncalibrated else SPREADS.get(name, UNMEASURED_SPREAD)
        for name in COMPONENTS
        if name != "matrix_unit" or design.matrix_unit_macs
    }


def outside_measurements(design: CrossbarDesign) -> list[str]:
    if design.compute is None:
        return ["Without compute, the macros follow ISAAC's and PUMA's papers, and no measured chip."]
    family, ranges = ("digital", MEASURED_DIGITAL) if design.compute == "digital" else ("analog", MEASURED_ANALOG)
    notes = [
        f"{name} is {value:,g}, and the measured {family} macros have {least:,g} to {most:,g}."
        for name, (least, most) in ranges.items()
        if (value := getattr(design, name)) is not None and not least <= value <= most
    ]
    if (cell := design._like("cell_type")) not in MEASURED_CELLS[design.compute]:
        others = " or ".join(compute for compute, cells in MEASURED_CELLS.items() if cell in cells)
        measured = f" Those that were measured have compute: {others}." * bool(others)
        notes.append(f"No measured macro has {cell} cells with compute: {design.compute}.{measured}")
    return notes
