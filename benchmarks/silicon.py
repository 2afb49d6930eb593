"""Our component models beside fabricated analog macros, and beside the totals published for ISAAC and PUMA."""

from __future__ import annotations

import statistics
from typing import NamedTuple

from benchmarks._tables import table
from workbench.hardware import CrossbarHardware, load_hardware

_MACRO_COMPONENTS = ("crossbar", "dac", "adc", "shift_add", "buffers")
# Peak GOPS/mm² and GOPS/W, and for ISAAC mm² and W: Shafiee et al., ISCA 2016, and Ankit et al., arXiv 1901.10351.
_ISAAC_MM2, _ISAAC_W = 85.4, 65.8
_PAPERS = (["ISAAC's paper", _ISAAC_MM2, _ISAAC_W, 479, 627.5], ["PUMA's paper", "", "", 577, 837])


class Macro(NamedTuple):
    name: str
    cell_type: str
    node_nm: float
    supply_v: float
    rows: int
    outputs: int
    arrays: int
    input_bits: int
    weight_bits: int
    dac_bits: int
    adc_bits: int
    tops_per_w: float
    area_mm2: float


# The first two as KULeuven-MICAS/zigzag-imc records them, and the others as mit-emze/cimloop does.
MACROS = (
    Macro("CICC 2021", "sram", 22, 0.8, 1024, 512, 1, 7, 2, 7, 6, 1050, 1.9425),
    Macro("JSSC 2023", "sram", 28, 0.9, 16, 12, 4, 8, 8, 2, 5, 15.02, 0.468),
    Macro("Jia 2020, 0.85 V", "sram", 65, 0.85, 2304, 256, 1, 1, 1, 1, 8, 400, 4.296),
    Macro("Jia 2020, 1.2 V", "sram", 65, 1.2, 2304, 256, 1, 1, 1, 1, 8, 192, 4.296),
    Macro("Sinangil 2021, 0.8 V", "sram", 7, 0.8, 64, 16, 1, 4, 4, 4, 4, 351, 0.002556),
    Macro("Sinangil 2021, 1.0 V", "sram", 7, 1.0, 64, 16, 1, 4, 4, 4, 4, 321, 0.002556),
    Macro("NeuRRAM, 1 bit in", "rram", 130, 1.8, 256, 256, 1, 1, 4, 1, 3, 43.08, 1.161),
    Macro("NeuRRAM, 2 bits in", "rram", 130, 1.8, 256, 256, 1, 2, 4, 1, 4, 40.33, 1.161),
    Macro("NeuRRAM, 4 bits in", "rram", 130, 1.8, 256, 256, 1, 4, 4, 1, 6, 15.95, 1.161),
    Macro("NeuRRAM, 8 bits in", "rram", 130, 1.8, 256, 256, 1, 8, 4, 1, 10, 6.44, 1.161),
)


def modelled(macro: Macro, adc_model: str = "isaac") -> tuple[float, float]:
    """TOPS/W and mm², by one rule for all: a cell holds a whole weight, and each output has its own ADC."""
    costs = CrossbarHardware(
        core_count=1,
        crossbar_count=macro.arrays,
        technology_nm=macro.node_nm,
        supply_v=macro.supply_v,
        cell_type=macro.cell_type,
        crossbar_rows=macro.rows,
        crossbar_columns=macro.outputs,
        cell_bits=macro.weight_bits,
        weight_bits=max(macro.weight_bits, 2),
        activation_bits=max(macro.input_bits, 2),
        dac_bits=macro.dac_bits,
        adc_bits=macro.adc_bits,
        adc_count=macro.outputs,
        adc_model=adc_model,
    ).costs()
    assert costs.area_mm2 is not None
    matrix = costs.matrix
    dynamic_pj = costs.passes(macro.input_bits) * (sum(matrix.pass_pj.values()) + sum(matrix.read_pj.values()))
    static_mw = sum(costs.core_static_mw[name] for name in _MACRO_COMPONENTS) / macro.arrays
    energy_pj = dynamic_pj + static_mw * costs.multiply_ns(macro.input_bits)
    return 2 * macro.rows * macro.outputs / energy_pj, sum(costs.area_mm2[name] for name in _MACRO_COMPONENTS)


def presets() -> str:
    rows: list[list[object]] = []
    for name in ("isaac", "puma", "edge-rram", "sram-cim"):
        chip = load_hardware(name)
        assert isinstance(chip, CrossbarHardware)
        costs = chip.costs()
        assert costs.area_mm2 is not None and costs.peak_power_mw is not None
        weights = chip.core_count * chip.crossbar_count * chip.crossbar_rows * costs.weights_per_row(chip.weight_bits)
        gops = 2 * weights / costs.multiply_ns(chip.activation_bits)
        area_mm2, watts = sum(costs.area_mm2.values()), costs.peak_power_mw / 1000
        totals = [f"{area_mm2:.1f}", f"{watts:.1f}"]
        if name == "isaac":
            totals = [f"{x:.1f} ({x / paper - 1:+.1%})" for x, paper in ((area_mm2, _ISAAC_MM2), (watts, _ISAAC_W))]
        rows.append([f"`{name}`", *totals, f"{gops / area_mm2:,.0f}", f"{gops / watts:,.0f}"])
        rows += [paper for paper in _PAPERS if paper[0].lower().startswith(name)]
    return table(["Design", "mm²", "Peak W", "Peak GOPS/mm²", "Peak GOPS/W"], rows)


def macros() -> str:
    def cells(chip: float, ours: float) -> tuple[str, ...]:
        return f"{chip:.4g}", f"{float(f'{ours:.3g}'):g}", f"{ours / chip:.2f}"

    rows = []
    for macro in MACROS:
        tops_per_w, area_mm2 = modelled(macro)
        rows.append([macro.name, *cells(macro.tops_per_w, tops_per_w), *cells(macro.area_mm2, area_mm2)])
    return table(["Macro", "TOPS/W", "Ours", "Ours ÷ chip", "mm²", "Ours", "Ours ÷ chip"], rows)


def medians() -> str:
    rows = []
    for adc_model in ("isaac", "zigzag", "survey"):
        figures = [(modelled(macro, adc_model), (macro.tops_per_w, macro.area_mm2)) for macro in MACROS]
        factors = (statistics.median(max(a[i] / b[i], b[i] / a[i]) for a, b in figures) for i in range(2))
        rows.append([f"`{adc_model}`", *(f"{factor:.1f}" for factor in factors)])
    return table(["`adc_model`", "Median factor, TOPS/W", "Median factor, area"], rows)


TABLES = (presets, macros, medians)
