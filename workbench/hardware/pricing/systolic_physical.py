"""The component models applied to a systolic chip under physical rules.

- `array`: multiply-add elements. `overlap_passes` adds a register to each, and `dataflow: best` a multiplexer to each
  register. Idle elements do not switch.
- `vector`: a lane for each column, as in a crossbar chip's vector unit.
- `engines`: feeders, accumulators and pooling, for each bit of an operand along the array's two edges.
- `control`: a front end for each core, and an assumed area for the chip's host interface and sequencer.
- `dma`: a front end, and with `overlap_transfers` registers for the bytes that are under way.
- `clock_tree`: an energy for each cycle of each mm² of logic.
- `shared_memory`: SRAM, and a bus that feeds every array. Unfinished sums pay only for the bank beside their column.
- `network`: a router for each of several cores, wide enough for its array. Operands pay for the mean way across the
  mesh.
- `global_memory` and `off_chip_link`: the DRAM and its interface.

With `power_gating`, a core sleeps while it waits and is not clocked, and of the SRAM only the tiles' room is awake.
"""

from dataclasses import dataclass
from typing import NamedTuple

from workbench.hardware.components.bus import bus
from workbench.hardware.components.control import decoder, instruction_memory
from workbench.hardware.components.dram import DRAMS
from workbench.hardware.components.memory import memory
from workbench.hardware.components.register import register
from workbench.hardware.components.router import router
from workbench.hardware.components.technology import GATING_AREA, Component
from workbench.hardware.mesh import default_shape
from workbench.hardware.pricing.systolic import LEAST_BANK_BYTES, off_chip_costs
from workbench.hardware.pricing.units import lane, multiply_add
from workbench.hardware.systolic import PHYSICAL_COMPONENTS, SystolicHardware

IN_CORES = ("array", "vector", "engines", "network")  # Each core has its own, and they sleep when it does.
_MULTIPLEXER = 0.25  # of a register's area


# At 32 nm. It is assumed: the published chips cannot tell it from the area along the array's edges.
_HOST_AND_SEQUENCER_UM2 = 147000.0


class Overheads(NamedTuple):
    """What a chip has beside its arithmetic and SRAM, at 32 nm and 0.8 V.

    These are calibrated on NVDLA and Eyeriss: `python -m benchmarks.systolic_silicon` prints them.
    """

    edge_bit_um2: float = 6420.0  # feeders, accumulators and pooling, for each bit of an operand at the array's edge
    clock_mm2_pj: float = 55.6  # for a cycle of each mm² of logic


OVERHEADS = Overheads()


@dataclass(frozen=True)
class PhysicalCosts:
    """The dictionaries are by component."""

    mac_pj: float
    lane_pj: float  # one lane for one cycle
    instruction_pj: float
    memory_bit_pj: float  # of the shared memory
    sum_bit_pj: float  # of the bank beside a column
    network_bit_pj: float
    dram_bit_pj: float
    link_bit_pj: float
    core_clock_pj: float  # one core for one cycle
    chip_clock_pj: float  # the rest, for every cycle
    dram_latency_ns: float
    static_mw: dict[str, float]
    area_mm2: dict[str, float]
    peak_power_mw: float


def physical_costs(chip: SystolicHardware, overheads: Overheads = OVERHEADS) -> PhysicalCosts:
    technology, cores, size_bytes = chip._technology(), chip.core_count, chip._shared_memory_bytes
    rows, columns, bits, sum_bits = chip.array_rows, chip.array_columns, chip.activation_bits, chip.partial_sum_bits
    element = multiply_add(bits, chip.weight_bits, sum_bits, technology)
    # What stays in an element has a second register if passes overlap, and each register a choice of source if the
    # dataflow can change.
    stays_bits = {"weight": chip.weight_bits, "input": bits}.get(chip.dataflow, sum_bits)
    switched_bits = (bits + chip.weight_bits + sum_bits) * (chip.dataflow == "best")
    extra = register(stays_bits * chip.overlap_passes + _MULTIPLEXER * switched_bits, technology)
    # A division or a function is four products, so fewer cycles need more multipliers.
    one_lane = lane(bits, sum_bits, (2 + 4 / chip._division_cycles() + 4 / chip.function_cycles) / 4, technology)
    front_end = instruction_memory(technology).then(decoder(technology))

    edge_bytes, cycle_bytes = (rows + columns) * bits / 8, chip._global_memory_gb_s * chip.clock_period_ns
    links, dram_bit_pj, link_bit_pj = off_chip_costs(chip, chip._global_memory_gb_s)
    dram = DRAMS[chip.global_memory_type]
    # To work on during a transfer, the DMA engine must hold what is under way.
    queue = register(8 * chip._global_memory_gb_s * dram.latency_ns * chip.overlap_transfers, technology)
    sram = memory("sram", size_bytes, technology).then(bus(cores * edge_bytes, 1, technology))
    hop = router(round(edge_bytes) or 1, technology).times(cores > 1)
    parts = {
        "array": element.then(extra).times(cores * rows * columns),
        "vector": one_lane.times(cores * columns),
        "engines": technology.scaled(0, 0, overheads.edge_bit_um2 * 8 * edge_bytes).times(cores),
        "control": front_end.times(cores)
        .then(decoder(technology).times(chip.skip_stride_zeros))
        .then(technology.scaled(0, 0, _HOST_AND_SEQUENCER_UM2)),
        "dma": queue.then(front_end),
        "clock_tree": Component(),  # Its buffers lie among the logic.
        "shared_memory": sram,
        "network": hop.times(cores),
        "global_memory": Component(),
        "off_chip_link": links,
    }

    def clock_pj(*names: str) -> float:
        area_mm2 = sum(parts[name].area_um2 for name in names) / technology.area / 1e6
        return area_mm2 * overheads.clock_mm2_pj * technology.energy

    switches = GATING_AREA if chip.power_gating else 1
    static_mw = {name: parts[name].static_mw for name in PHYSICAL_COMPONENTS}
    lane_pj = one_lane.pj + 3 * register(sum_bits, technology).pj
    sum_bit_pj = memory("sram", max(size_bytes // (cores * (rows + columns)), LEAST_BANK_BYTES), technology).pj / 8
    # As on a crossbar chip, the way from the middle of the mesh passes this many routers.
    network_bit_pj = hop.pj / (8 * (round(edge_bytes) or 1)) * (1 + sum(default_shape(cores)) / 4)
    core_pj = (
        rows * columns * element.pj
        + columns * (lane_pj + 2 * sum_bits * sum_bit_pj)
        + front_end.pj
        + edge_bytes * (sram.pj + 8 * network_bit_pj)
    )
    transfer_pj = cycle_bytes * (sram.pj + 8 * dram_bit_pj + 8 * link_bit_pj)
    cycle_pj = cores * core_pj + transfer_pj + clock_pj(*IN_CORES, "control", "dma")
    return PhysicalCosts(
        mac_pj=element.pj,
        lane_pj=lane_pj,
        instruction_pj=front_end.pj,
        memory_bit_pj=sram.pj / 8,
        sum_bit_pj=sum_bit_pj,
        network_bit_pj=network_bit_pj,
        dram_bit_pj=dram_bit_pj,
        link_bit_pj=link_bit_pj,
        core_clock_pj=clock_pj(*IN_CORES) / cores,
        chip_clock_pj=clock_pj("control", "dma"),
        dram_latency_ns=dram.latency_ns,
        static_mw=static_mw,
        area_mm2={
            name: parts[name].area_um2 / 1e6 * (1 if name == "off_chip_link" else switches)
            for name in PHYSICAL_COMPONENTS
        },
        peak_power_mw=cycle_pj / chip.clock_period_ns + sum(static_mw.values()),
    )
