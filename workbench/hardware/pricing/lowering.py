"""From a crossbar design and its figures to the table of costs, under either set of rules."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from workbench.hardware.components.technology import GATED_LOGIC, GATING_AREA, RETAINED_SRAM, UNPOWERED_SRAM
from workbench.hardware.costs import (
    COMPONENTS,
    ControlCosts,
    Costs,
    Gating,
    MatrixCosts,
    MemoryCosts,
    NetworkCosts,
    VectorCosts,
)
from workbench.hardware.design import CrossbarDesign
from workbench.hardware.mesh import FlitCost
from workbench.hardware.pricing.figures import Figures

PairTable = Sequence[Sequence[float]] | None

# What pimsim-nn leaves out of time and energy.
_IGNORED_BY_PIMSIM = (
    "crossbar_static_mw", "dac_static_mw", "sample_hold_static_mw", "adc_static_mw", "shift_add_static_mw",
    "input_buffer_static_mw", "output_buffer_static_mw", "input_buffer_ns", "input_buffer_pj",
    "controller_pj", "controller_static_mw", "transfer_pj", "router_static_mw", "link_static_mw",
    "matrix_unit_static_mw",
)  # fmt: skip


def lower(design: CrossbarDesign, figures: Figures, table_ns: PairTable, table_pj: PairTable) -> Costs:
    physical = design.rules == "physical"
    if not physical:
        figures = with_links_in_memory(design, figures) | dict.fromkeys(_IGNORED_BY_PIMSIM, 0.0)
    costs = Costs(
        physical=physical,
        core_count=design.core_count,
        period_ns=design.clock_period_ns,
        rob_size=design.rob_size,
        weight_bits=design.weight_bits,
        activation_bits=design.activation_bits,
        partial_sum_bits=design.partial_sum_bits,
        reload_weights=design.reload_weights,
        matrix=_matrix(design, figures),
        vector=VectorCosts(
            width=design.vector_width,
            step_ns=design.vector_step_cycles * (design.clock_period_ns if physical else 1.0),
            function_steps=design.vector_function_steps if physical else 1,
            alu_pj=figures["vector_alu_pj"],
            register_read_pj=figures["vector_read_pj"],
            register_write_pj=figures["vector_write_pj"],
        ),
        matrix_unit_macs=design.matrix_unit_macs,
        matrix_unit_pj=figures["matrix_unit_pj"],
        control=ControlCosts(
            fetch_pj=figures["fetch_pj"] + figures["controller_pj"],
            decode_pj=figures["decode_pj"],
            scalar_pj=figures["scalar_pj"],
            register_read_pj=figures["register_read_pj"],
            register_write_pj=figures["register_write_pj"],
            transfer_pj=figures["transfer_pj"],
        ),
        local_memory=_memory("local_memory", design.local_memory_bytes, design.local_memory_port_bytes, figures),
        global_memory=_memory("global_memory", design.global_memory_bytes, design.global_memory_port_bytes, figures),
        network=NetworkCosts(
            mesh_rows=design.mesh_rows,
            mesh_columns=design.mesh_columns,
            flit_bytes=design.flit_bytes,
            flit_ns=figures["flit_ns"],
            latency_ns=_network_table(design, figures, "ns", table_ns),
            energy_pj=_network_table(design, figures, "pj", table_pj),
            off_chip_pj_per_byte=figures["link_byte_pj"],
        ),
        core_static_mw=_per_core(design, figures, "static_mw", design.used_dac_count, design.used_adc_count)
        | {
            "crossbar": design.crossbar_count * figures["crossbar_static_mw"],
            "control": figures["front_end_static_mw"] + figures["controller_static_mw"],
        },
        chip_static_mw={
            "global_memory": figures["global_memory_static_mw"],
            "off_chip_link": figures["link_static_mw"],
        },
        gating=_gating(design) if design.power_gating and physical else None,
        area_mm2=None if design.technology_nm is None else _area_mm2(design, figures),
        peak_power_mw=None,
    )
    return dataclasses.replace(costs, peak_power_mw=_peak_power_mw(costs, design, figures))


def with_links_in_memory(design: CrossbarDesign, figures: Figures) -> Figures:
    """pimsim-nn has no off-chip links, so their energy goes on each beat of the global memory."""
    beat_pj = figures["link_byte_pj"] * design.global_memory_port_bytes
    billed = {name: figures[name] + beat_pj for name in ("global_memory_read_pj", "global_memory_write_pj")}
    return figures | billed | {"link_byte_pj": 0.0}


def _matrix(design: CrossbarDesign, figures: Figures) -> MatrixCosts:
    post_ns = figures["shift_add_ns"] + figures["output_buffer_ns"]
    # Registers cut an adder tree into stages, so it takes a new pass in every cycle.
    drains = design.compute == "digital" and design.pipelined and design.rules == "physical"
    return MatrixCosts(
        crossbar_count=design.crossbar_count,
        weight_sets=design.weight_sets,
        rows=design.crossbar_rows,
        columns=design.crossbar_columns,
        cell_bits=design.cell_bits,
        dac_bits=design.used_dac_bits,
        dac_count=design.used_dac_count,
        adc_count=design.used_adc_count,
        pipelined=design.pipelined,
        front_ns=sum(figures[f"{stage}_ns"] for stage in ("input_buffer", "dac", "crossbar_read", "sample_hold")),
        adc_ns=figures["adc_ns"],
        post_ns=0.0 if drains else post_ns,
        drain_ns=post_ns if drains else 0.0,
        pass_pj={
            "crossbar": figures["crossbar_read_pj"],
            "dac": design.used_dac_count * figures["dac_pj"],
            "adc": design.crossbar_columns * figures["sample_hold_pj"],
            "buffers": figures["input_buffer_pj"],
        },
        read_pj={
            "adc": design.used_adc_count * figures["adc_pj"],
            "shift_add": figures["shift_add_pj"],
            "buffers": figures["output_buffer_pj"],
        },
        write_row_ns=figures["row_write_ns"],
        write_cell_pj=figures["cell_write_pj"],
    )


def _gating(design: CrossbarDesign) -> Gating:
    """A crossbar core is awake, with its router and the crossbars that hold weights, while any of its units works.

    The part of a local memory that the program does not use is off, except in generation. A crossbar's weight sets
    share one switch, so empty ones leak like full ones. eDRAM that holds data is still refreshed.
    """
    idle = dict.fromkeys(COMPONENTS, GATED_LOGIC)
    unused = dict(idle)
    for name, chooser in {"crossbar": "cell", "local_memory": "local_memory", "global_memory": "global_memory"}.items():
        if retained := {"sram": RETAINED_SRAM, "edram": 1.0}.get(design._like(f"{chooser}_type")):
            idle[name], unused[name] = retained, UNPOWERED_SRAM
    return Gating(idle, unused)


def _memory(name: str, size_bytes: int, beat_bytes: int, figures: Figures) -> MemoryCosts:
    per_beat = {quantity: figures[f"{name}_{quantity}"] for quantity in ("read_ns", "write_ns", "read_pj", "write_pj")}
    return MemoryCosts(size_bytes, beat_bytes, **per_beat)


def _network_table(design: CrossbarDesign, figures: Figures, unit: str, stated: PairTable) -> np.ndarray:
    if stated is None:
        line = FlitCost(*(figures[f"network_{term}_{unit}"] for term in ("fixed", "hop", "memory")))
        table = line.table(design.core_count, design.mesh_columns)
    else:
        table = np.array(stated, dtype=float)
        if design.rules == "physical" and not table[-1].any():
            # pimsim-nn never reads the way back from global memory, so its files may leave it out.
            table[-1] = table[:, -1]
    if unit == "ns" and figures["link_ns"]:
        table[-1, :-1] += figures["link_ns"] / 2
        table[:-1, -1] += figures["link_ns"] / 2
    return table


def _per_core(
    design: CrossbarDesign, figures: Figures, quantity: str, dac_count: int, adc_count: int
) -> dict[str, float]:
    def of(part: str) -> float:
        return figures[f"{part}_{quantity}"]

    crossbars = design.crossbar_count
    return {
        "dac": crossbars * dac_count * of("dac"),
        "adc": crossbars * (adc_count * of("adc") + design.crossbar_columns * of("sample_hold")),
        "shift_add": crossbars * of("shift_add"),
        "buffers": crossbars * (of("input_buffer") + of("output_buffer")),
        "vector": of("vector"),
        "local_memory": of("local_memory"),
        "network": of("router"),
        "matrix_unit": design.matrix_unit_macs * of("matrix_unit"),
    }


def _area_mm2(design: CrossbarDesign, figures: Figures) -> dict[str, float]:
    cells = design.weight_sets * design.crossbar_rows * design.crossbar_columns
    core_um2 = _per_core(design, figures, "area_um2", design.dac_count, design.adc_count) | {
        "crossbar": design.crossbar_count * (cells * figures["cell_area_um2"] + figures["crossbar_area_um2"]),
        "control": figures["control_area_um2"],
    }
    switches = GATING_AREA if design.power_gating else 1
    return {component: switches * design.core_count * area / 1e6 for component, area in core_um2.items()} | {
        "global_memory": switches * figures["global_memory_area_um2"] / 1e6,
        "off_chip_link": figures["link_area_um2"] / 1e6,
    }


def _peak_power_mw(costs: Costs, design: CrossbarDesign, figures: Figures) -> float:
    """Leakage, and every unit of every core at its highest steady rate, with every input at full scale."""

    def power_mw(pj: float, ns: float) -> float:
        return pj / (ns or costs.period_ns)

    def port_mw(memory: MemoryCosts, extra_pj: float = 0.0) -> float:
        return max(
            power_mw(memory.read_pj + extra_pj, memory.read_ns), power_mw(memory.write_pj + extra_pj, memory.write_ns)
        )

    matrix, vector, network = costs.matrix, costs.vector, costs.network
    driven_pj = matrix.pass_pj["crossbar"] + matrix.pass_pj["dac"]
    driven_pj += matrix.read_pj["shift_add"] * (design.compute == "digital")
    pass_pj = sum(costs.pass_pj().values()) + driven_pj * (1 / design.input_activity - 1)
    back_ns = costs.reads * max(matrix.adc_ns, matrix.post_ns)
    pass_ns = max(matrix.front_ns, back_ns) if matrix.pipelined else matrix.front_ns + back_ns
    # Under physical rules a flit's hops happen in other cores' routers, each passing a flit at a time.
    # Those of global memory enter once in each row.
    memory_pj = figures["network_memory_pj"] / network.mesh_columns
    flit_pj = max(figures["network_hop_pj"], figures["network_fixed_pj"], memory_pj)
    vector_mw = power_mw(vector.alu_pj + 2 * vector.register_read_pj + vector.register_write_pj, vector.step_ns)
    core_mw = (
        sum(costs.core_static_mw.values())
        + matrix.crossbar_count * power_mw(pass_pj, pass_ns)
        # The vector unit and the matrix unit take turns.
        + max(vector_mw, power_mw(costs.matrix_unit_macs * costs.matrix_unit_pj, costs.period_ns))
        + power_mw(sum(vars(costs.control).values()), costs.period_ns)
        + port_mw(costs.local_memory)
        + power_mw(flit_pj, network.flit_ns)
    )
    link_pj = network.off_chip_pj_per_byte * costs.global_memory.beat_bytes
    return costs.core_count * core_mw + sum(costs.chip_static_mw.values()) + port_mw(costs.global_memory, link_pj)
