"""The component models applied to one crossbar and its periphery, which together are a macro.

A read is charged for every cell in the driven rows, at the mean stored level. The energy of cells, DACs and adder trees
goes with `input_activity`, which the fit takes to have been 0.25 in the measured macros. Each of the `weight_sets` has
its own cells, and all share the multipliers, converters and trees. Converters beyond the rows or columns take area and
draw no power.
"""

import math
from functools import partial

from workbench.hardware.components.adc import adc, sample_hold
from workbench.hardware.components.adder import adder_tree, shift_add
from workbench.hardware.components.cell import cell, device_figures, periphery, read_ns
from workbench.hardware.components.dac import dac
from workbench.hardware.components.multiplier import bit_multiplier
from workbench.hardware.components.register import input_register, latches, output_register
from workbench.hardware.components.technology import Component, Technology
from workbench.hardware.design import CrossbarDesign

Figures = dict[str, float]
CONVERTERS = ("dac", "sample_hold", "adc")
STAGES = (*CONVERTERS, "shift_add", "input_buffer", "output_buffer")


def macro_figures(design: CrossbarDesign, technology: Technology) -> Figures:
    one_cell = _cell(design, technology)
    build = _published if design.compute is None else _digital if design.compute == "digital" else _analog
    array, stages = build(design, one_cell, technology)
    own = design._own("cell_type")
    return {
        **device_figures(design._like("cell_type"), design.compute),
        **dict(own.devices if own and design.compute != "digital" else ()),
        "crossbar_read_ns": array.ns,
        "crossbar_read_pj": array.pj * design.input_activity,
        "crossbar_static_mw": array.static_mw + cells_static_mw(design, technology),
        "crossbar_area_um2": array.area_um2,
        "cell_area_um2": one_cell.area_um2,
        "cell_write_pj": one_cell.write_pj,
        "row_write_ns": one_cell.write_ns,
        **{
            f"{name}_{quantity}": value
            for name in STAGES
            for quantity, value in zip(Component._fields[:4], stages.get(name, Component()), strict=False)
        },
    }


def cells_static_mw(design: CrossbarDesign, technology: Technology) -> float:
    return design.crossbar_rows * design.crossbar_columns * design.weight_sets * _cell(design, technology).static_mw


def _cell(design: CrossbarDesign, technology: Technology) -> Component:
    return design._priced("cell_type", design.cell_bits, partial(cell, compute=design.compute), technology)


# Each of these gives one read of the array, with the area and leakage of all in it but the cells; and the stages.
_Macro = tuple[Component, dict[str, Component]]


def _published(design: CrossbarDesign, one_cell: Component, technology: Technology) -> _Macro:
    """Without `compute`, a macro is as ISAAC's and PUMA's papers have it.

    ISAAC publishes one power for each part. Following PUMA, nine tenths of that of converters and registers is charged
    for their use. Adders and output registers grow with `partial_sum_bits`.
    """
    rows, columns, sum_bits = design.crossbar_rows, design.crossbar_columns, design.partial_sum_bits
    driven_rows, adc_count = min(design.dac_count, rows), min(design.adc_count, columns)
    outputs = max(1, columns // -(-design.weight_bits // design.cell_bits))
    return Component(read_ns(one_cell, rows, technology, None), one_cell.pj * driven_rows * columns), {
        **_converters(design, one_cell.ns, technology),
        "sample_hold": sample_hold(technology),
        "shift_add": shift_add(sum_bits, technology).times(adc_count),
        "input_buffer": input_register(rows * design.activation_bits, driven_rows * _pass_bits(design), technology),
        "output_buffer": output_register(outputs * sum_bits, adc_count * sum_bits, technology),
    }


def _analog(design: CrossbarDesign, one_cell: Component, technology: Technology) -> _Macro:
    assert design.compute
    rows, columns, is_sram = design.crossbar_rows, design.crossbar_columns, design._like("cell_type") == "sram"
    # A resistive cell conducts for as long as its input lasts. SRAM's bit line swings once, whatever the input.
    read_pj = one_cell.pj * design.used_dac_count * columns * (1 if is_sram else _pass_bits(design))
    array = Component(read_ns(one_cell, rows, technology, design.compute), read_pj).then(periphery(technology))
    if is_sram:
        array = array.then(bit_multiplier(design.compute, technology).times(rows * columns * design.cell_bits))
    stages = _converters(design, array.ns, technology) | _registers(design, design.adc_bits, technology)
    return array, stages | ({"sample_hold": sample_hold(technology)} if design.pipelined else {})


def _digital(design: CrossbarDesign, one_cell: Component, technology: Technology) -> _Macro:
    """In a pass, which takes a clock cycle, each column's tree sums a product for every driven row and input bit.

    A pass takes `dac_bits` of the input. The ADC's fields, and figures stated for converters, have no effect.
    """
    columns, products = design.crossbar_columns, design.used_dac_count * _pass_bits(design)
    gates = bit_multiplier("digital", technology).times(products * columns * design.cell_bits)
    cycle_ns = max(design.clock_period_ns, technology.shortest_period_ns, one_cell.ns)
    array = Component(cycle_ns, one_cell.pj * design.used_dac_count * columns).then(gates).then(periphery(technology))
    sum_bits = design.cell_bits + math.ceil(math.log2(design.used_dac_count)) + _pass_bits(design) - 1
    tree = adder_tree(products, design.cell_bits, technology)
    if design.pipelined:
        tree = tree.then(latches(2 * sum_bits, 2 * sum_bits, technology))
    stages = _registers(design, sum_bits, technology)
    array = array._replace(ns=round(cycle_ns, 3) - round(stages["input_buffer"].ns, 3))  # The latches share the cycle.
    adders = tree.times(columns).then(stages["shift_add"])
    return array, stages | {"shift_add": adders._replace(pj=adders.pj * design.input_activity)}


def _converters(design: CrossbarDesign, hold_ns: float, technology: Technology) -> dict[str, Component]:
    driver = design._priced("dac_model", design.dac_bits, partial(dac, hold_ns=hold_ns), technology)
    return {
        "dac": driver._replace(pj=driver.pj * design.input_activity),
        "adc": design._priced("adc_model", design.adc_bits, partial(adc, rows=design.crossbar_rows), technology),
    }


def _registers(design: CrossbarDesign, result_bits: int, technology: Technology) -> dict[str, Component]:
    """Latches and accumulators, as wide as the sums can get. A result of one pass and one cell needs no adder."""
    slices, runs = -(-design.weight_bits // design.cell_bits), -(-design.crossbar_rows // design.used_dac_count)
    growth = design.activation_bits - _pass_bits(design) + max(0, design.weight_bits - design.cell_bits)
    growth += math.ceil(math.log2(runs))
    bits, count = min(design.partial_sum_bits, result_bits + growth), design.used_adc_count
    inputs = design.crossbar_rows * design.activation_bits, design.used_dac_count * _pass_bits(design)
    return {
        "shift_add": shift_add(bits, technology).times(count) if growth else Component(),
        "input_buffer": latches(*inputs, technology),
        "output_buffer": latches(max(1, design.crossbar_columns // slices) * bits, count * bits, technology),
    }


def _pass_bits(design: CrossbarDesign) -> int:
    return min(design.dac_bits, design.activation_bits)
