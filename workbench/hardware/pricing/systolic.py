"""The component models applied to a systolic chip under SimDIT's rules, and its way off the chip under either."""

from dataclasses import dataclass

from workbench.hardware.components.adder import adder
from workbench.hardware.components.bus import bus
from workbench.hardware.components.control import decoder, instruction_memory
from workbench.hardware.components.dram import DRAMS, interface
from workbench.hardware.components.memory import memory
from workbench.hardware.components.multiplier import multiplier
from workbench.hardware.components.register import register
from workbench.hardware.components.technology import GATED_LOGIC, GATING_AREA, RETAINED_SRAM, Component
from workbench.hardware.systolic import BUFFERS, COMPONENTS, SystolicHardware

LEAST_BANK_BYTES = 1024  # Below this, an access is all periphery and gets no cheaper.


@dataclass(frozen=True)
class SystolicCosts:
    """The dictionaries are by component."""

    mac_pj: float  # The multiplier and adder of one element of the array.
    shift_pj: float  # Its registers, which are clocked for padding too.
    lane_pj: float  # One SIMD lane for one cycle.
    instruction_pj: float
    bank_bit_pj: dict[str, float]  # Between a buffer and the unit beside it.
    fill_bit_pj: dict[str, float]  # Between a buffer and its port.
    dram_bit_pj: float
    link_bit_pj: float
    static_mw: dict[str, float]
    idle_share: dict[str, float]  # Of the leakage, what remains while a component waits.
    area_mm2: dict[str, float]
    peak_power_mw: float


def off_chip_costs(chip: SystolicHardware, gb_s: float) -> tuple[Component, float, float]:
    """The links, and the pJ of a bit in the DRAM and on them. Where the chip states a figure, that one holds."""
    links = interface(chip.link_model, chip.global_memory_type, gb_s, chip._technology())
    if chip.link_gb_s_area_mm2 is not None:
        area_um2 = chip.link_gb_s_area_mm2 * 1e6 * gb_s
        links = links._replace(area_um2=area_um2, static_mw=links.static_mw * area_um2 / links.area_um2)
    dram_bit_pj = DRAMS[chip.global_memory_type].bit_pj if chip.dram_byte_pj is None else chip.dram_byte_pj / 8
    return links, dram_bit_pj, (links.pj if chip.link_byte_pj is None else chip.link_byte_pj) / 8


def systolic_costs(chip: SystolicHardware) -> SystolicCosts:
    """An element of the array is a multiplier, an adder and registers for an input and a sum.

    Padding clocks only the registers. Each buffer has a bank for every row, column or element that it feeds, of at
    least 1 KiB. The array and the SIMD unit pay a bank's energy for an access, and a port pays the whole buffer's.
    These are our assumptions, and no chip checks them. The interface to DRAM is as wide as the usable width of the four
    ports. With `power_gating`, the array, the SIMD unit and the buffers sleep apart.
    """
    technology = chip._technology()
    rows, columns, sum_bits = chip.array_rows, chip.array_columns, chip.partial_sum_bits
    add, held = adder(sum_bits, technology), register(sum_bits, technology)
    multiply = multiplier(chip.activation_bits, chip.weight_bits, technology)
    pipeline = register(chip.activation_bits + sum_bits, technology)
    lane_multiply = multiplier(sum_bits, sum_bits, technology)
    control = instruction_memory(technology).then(decoder(technology))
    # A quarter of a lane's multiplier divides and a quarter does functions, in SimDIT's cycles. Fewer need more.
    lane_multipliers = (2 + 9 / chip._division_cycles() + 11 / chip.function_cycles) / 4

    # A buffer has a bank for each row, column or element that it feeds, with the bits that cross it in a busy cycle.
    banks = {
        "input_buffer": (rows, chip.activation_bits),
        "weight_buffer": (rows * columns, chip.weight_bits),
        "output_buffer": (columns, 2 * sum_bits),
        "bias_buffer": (columns, chip.bias_bits),
        "vector_memory": (columns, 3 * sum_bits),
    }
    sizes = {name: getattr(chip, f"{name}_bytes") for name in BUFFERS}
    memories = {name: memory("sram", size, technology) for name, size in sizes.items()}
    bank_bit_pj = {
        name: memory("sram", max(size // banks[name][0], LEAST_BANK_BYTES), technology).pj / 8
        for name, size in sizes.items()
    }
    ports = {
        "input_buffer": chip.input_port_bits,
        "weight_buffer": chip._used_weight_port_bits,
        "output_buffer": chip.output_port_bits,
        "vector_memory": chip.vector_port_bits,
    }
    links, dram_bit_pj, link_bit_pj = off_chip_costs(chip, chip._ports_gb_s)
    lanes = lane_multiply.times(lane_multipliers).then(add).then(held.times(3)).times(columns)
    parts = {
        "array": multiply.then(add).then(pipeline).times(rows * columns),
        "vector": lanes.then(bus(chip.fusion * columns * sum_bits / 8, 1, technology)),
        "control": control.then(decoder(technology).times(chip.skip_stride_zeros)),
        **memories,
        "global_memory": Component(),
        "off_chip_link": links,
    }
    static_mw = {name: parts[name].static_mw for name in COMPONENTS}
    idle_share = {name: RETAINED_SRAM if name in BUFFERS else GATED_LOGIC for name in COMPONENTS}
    switches = GATING_AREA if chip.power_gating else 1
    mac_pj, lane_pj = multiply.pj + add.pj, (add.pj + lane_multiply.pj) / 2 + 3 * held.pj
    fill_bit_pj = {name: part.pj / 8 for name, part in memories.items()}
    cycle_pj = (
        rows * columns * (mac_pj + pipeline.pj)
        + columns * lane_pj
        + control.pj
        + sum(count * bits * bank_bit_pj[name] for name, (count, bits) in banks.items())
        + sum(bits * (fill_bit_pj[name] + dram_bit_pj + link_bit_pj) for name, bits in ports.items())
    )
    return SystolicCosts(
        mac_pj=mac_pj,
        shift_pj=pipeline.pj,
        lane_pj=lane_pj,
        instruction_pj=control.pj,
        bank_bit_pj=bank_bit_pj,
        fill_bit_pj=fill_bit_pj,
        dram_bit_pj=dram_bit_pj,
        link_bit_pj=link_bit_pj,
        static_mw=static_mw,
        idle_share=idle_share if chip.power_gating else dict.fromkeys(COMPONENTS, 1.0),
        area_mm2={
            name: parts[name].area_um2 / 1e6 * (1 if name == "off_chip_link" else switches) for name in COMPONENTS
        },
        peak_power_mw=cycle_pj / chip.clock_period_ns + sum(static_mw.values()),
    )
