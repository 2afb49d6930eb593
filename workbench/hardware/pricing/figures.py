"""The component models applied to one crossbar design: a value for each figure that a hardware file may state."""

from workbench.hardware.components.adder import adder
from workbench.hardware.components.bus import bus
from workbench.hardware.components.control import decoder, instruction_memory
from workbench.hardware.components.dram import DRAMS, interface
from workbench.hardware.components.memory import memory
from workbench.hardware.components.own import leakage_following
from workbench.hardware.components.register import register
from workbench.hardware.components.router import router
from workbench.hardware.components.technology import Component, Technology
from workbench.hardware.design import CrossbarDesign
from workbench.hardware.pricing.macro import CONVERTERS, STAGES, Figures, cells_static_mw, macro_figures
from workbench.hardware.pricing.units import lane, multiply_add

# Each part that leaks, and the one whose area it lies in.
_LEAKING = {name: name for name in (*STAGES, "vector", "matrix_unit", "local_memory", "global_memory", "router")} | {
    "front_end": "control",
    "controller": "control",
}


def to_picosecond(ns: float) -> float:
    """A time at the simulators' resolution, and never rounded to nothing."""
    return ns and max(round(ns, 3), 0.001)


def modelled_figures(design: CrossbarDesign, technology: Technology | None = None) -> Figures:
    """`technology` replaces the design's own, so that a calibration can try its constants."""
    technology = technology or design._technology()
    figures: Figures = {}
    for part in (macro_figures, _vector_unit, _matrix_unit, _control, _local_memory, _global_memory, _network):
        figures |= part(design, technology)
    return {name: to_picosecond(value) if name.endswith("_ns") else value for name, value in figures.items()}


def figures_in_force(chip: CrossbarDesign) -> Figures:
    """The figures that a chip states, the leakage that follows from them, and the modelled rest."""
    modelled, absent = modelled_figures(chip), CONVERTERS if chip.compute == "digital" else ()
    stated = {
        name: value for name in modelled if (value := getattr(chip, name)) is not None and not name.startswith(absent)
    }

    def following(static_mw: float, part: str, home: str) -> float:
        names = {"ns": f"{part}_ns", "pj": f"{part}_pj", "area_um2": f"{home}_area_um2"}
        model = Component(static_mw=static_mw, **{key: modelled.get(name, 0.0) for key, name in names.items()})
        given = {key: stated[name] for key, name in names.items() if name in stated}
        return leakage_following(model, given, part in ("adc", "dac")) if given else static_mw

    leakage = {
        f"{part}_static_mw": following(modelled[f"{part}_static_mw"], part, home) for part, home in _LEAKING.items()
    }
    if stated.keys() & {"cell_area_um2", "crossbar_area_um2"}:
        cells_mw = cells_static_mw(chip, chip._technology())
        beside_mw = following(modelled["crossbar_static_mw"] - cells_mw, "crossbar", "crossbar")
        leakage["crossbar_static_mw"] = following(cells_mw, "cell", "cell") + beside_mw
    return modelled | leakage | stated


def _vector_unit(design: CrossbarDesign, technology: Technology) -> Figures:
    """`vector_width` lanes, whose adders and registers are as wide as a partial sum.

    A step costs the mean of an addition and a product. We assume that a quarter of a lane's multiplier serves functions
    and grows as their steps get fewer, and that all of it shrinks as a step gets longer.
    """
    lanes, bits = design.vector_width, max(design.partial_sum_bits, design.activation_bits)
    held = register(bits, technology)
    # A function is four products, so fewer steps need more multipliers; and a slower step lets one be used again.
    multipliers = (3 + 4 / design.vector_function_steps) / 4 / max(design.vector_step_cycles, 0.5)
    unit = lane(design.activation_bits, bits, multipliers, technology).times(lanes)
    return {
        "vector_alu_pj": unit.pj,
        "vector_read_pj": lanes * held.pj,
        "vector_write_pj": lanes * held.pj,
        "vector_static_mw": unit.static_mw,
        "vector_area_um2": unit.area_um2,
    }


def _matrix_unit(design: CrossbarDesign, technology: Technology) -> Figures:
    """Each of `matrix_unit_macs` is an element as in a systolic array.

    With `power_gating`, the unit wakes only for layers that use it. No measurement checks it.
    """
    bits, sum_bits = design.activation_bits, max(design.partial_sum_bits, design.activation_bits)
    one = multiply_add(bits, bits, sum_bits, technology)
    return {"matrix_unit_pj": one.pj, "matrix_unit_static_mw": one.static_mw, "matrix_unit_area_um2": one.area_um2}


def _control(design: CrossbarDesign, technology: Technology) -> Figures:
    """An instruction memory, a decoder and a reorder buffer, which is SRAM of an assumed 8 bytes an entry."""
    fetch, decode, held = instruction_memory(technology), decoder(technology), register(32, technology)
    reorder = memory("sram", 8 * design.rob_size, technology)
    return {
        "fetch_pj": fetch.pj,
        "decode_pj": decode.pj,
        "scalar_pj": adder(32, technology).pj,
        "register_read_pj": held.pj,
        "register_write_pj": held.pj,
        "front_end_static_mw": fetch.static_mw + decode.static_mw,
        "controller_pj": 8 * reorder.pj,
        "controller_static_mw": reorder.static_mw,
        "transfer_pj": decode.pj,
        "control_area_um2": fetch.area_um2 + decode.area_um2 + reorder.area_um2,
    }


def _memory(name: str, byte: Component, beat_bytes: int, read_ns: float, write_ns: float) -> Figures:
    return {
        f"{name}_read_ns": read_ns,
        f"{name}_write_ns": write_ns,
        f"{name}_read_pj": byte.pj * beat_bytes,
        f"{name}_write_pj": byte.write_pj * beat_bytes,
        f"{name}_static_mw": byte.static_mw,
        f"{name}_area_um2": byte.area_um2,
    }


def _local_memory(design: CrossbarDesign, technology: Technology) -> Figures:
    """A memory with a bus to the core's crossbars. A beat takes at least a clock period."""
    beat_bytes, period_ns = design.local_memory_port_bytes, design.clock_period_ns
    array = design._priced("local_memory_type", design.local_memory_bytes, memory, technology)
    both = array.then(bus(beat_bytes, design.crossbar_count, technology))
    return _memory("local_memory", both, beat_bytes, max(both.ns, period_ns), max(both.write_ns, period_ns))


def _global_memory(design: CrossbarDesign, technology: Technology) -> Figures:
    """DRAM behind its interface, or a memory on the chip with a bus as wide as the bytes that it carries in a ns."""
    beat_bytes, gb_s = design.global_memory_port_bytes, design.global_memory_gb_s
    if design.global_memory_type in DRAMS:
        byte_pj = 8 * DRAMS[design.global_memory_type].bit_pj
        array = Component(pj=byte_pj, write_pj=byte_pj)
        links = interface(design.link_model, design.global_memory_type, gb_s, technology)
    else:
        array = design._priced("global_memory_type", design.global_memory_bytes, memory, technology)
        # Bandwidth on the chip is paid for in wires.
        array, links = array.then(bus(gb_s, design.core_count, technology)), Component()
    return _memory("global_memory", array, beat_bytes, beat_bytes / gb_s, beat_bytes / gb_s) | {
        "link_ns": links.ns,
        "link_byte_pj": links.pj,
        "link_static_mw": links.static_mw,
        "link_area_um2": links.area_um2,
    }


def _network(design: CrossbarDesign, technology: Technology) -> Figures:
    """A flit passes one router more than it makes hops, and takes an assumed two cycles in each.

    We assume that the way to global memory is the mean distance from the middle of the mesh, for every core.
    """
    one, router_ns = router(design.flit_bytes, technology), 2 * design.clock_period_ns
    routers_to_memory = 1 + (design.mesh_rows + design.mesh_columns) / 4
    return {
        "flit_ns": design.clock_period_ns,
        "network_fixed_ns": router_ns,
        "network_hop_ns": router_ns,
        "network_memory_ns": router_ns * routers_to_memory,
        "network_fixed_pj": one.pj,
        "network_hop_pj": one.pj,
        "network_memory_pj": one.pj * routers_to_memory,
        "router_static_mw": one.static_mw,
        "router_area_um2": one.area_um2,
    }
