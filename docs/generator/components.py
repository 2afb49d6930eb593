"""The model of each part's energy, time, area and leakage, with its source"""

import inspect
import re
from collections.abc import Mapping
from typing import Any

from docs.generator._markdown import table
from workbench.hardware import components
from workbench.hardware.components import (
    adc,
    adder,
    bus,
    calibrated,
    cell,
    control,
    dac,
    dram,
    memory,
    multiplier,
    own,
    register,
    router,
    technology,
)
from workbench.hardware.components.technology import Component, Technology
from workbench.hardware.pricing import chips, figures, lowering, macro, systolic, systolic_physical, units

_BASE = Technology()
_INTRODUCTION = f"""# Component models

[Energy and area](../cost-model.md) says how these models are used. The figures in the tables are what they give for
one use of one part, at {_BASE.node_nm:g} nm and {_BASE.supply_v:g} V, with an input at full scale. *Assumed* marks
what has no [source](#sources) but our judgement."""
_HEADINGS = {
    "ns": "Time, ns",
    "pj": "Energy, pJ",
    "static_mw": "Static power, mW",
    "area_um2": "Area, µm²",
    "write_ns": "Writing, ns",
    "write_pj": "Writing, pJ",
}


def page() -> str:
    sections = (
        _macros,
        _cells,
        _converters,
        _logic,
        _memories,
        _cores,
        _systolic,
        _off_chip,
        _technology,
        _own,
        _sources,
    )
    return "\n\n".join([_INTRODUCTION, *(part for section in sections for part in section())])


def _macros() -> list[str]:
    meanings, measured = _comments(calibrated), (calibrated.MEASURED_ANALOG, calibrated.MEASURED_DIGITAL)
    constants = [[f"`{name}`", f"{value:,g}", meanings[name]] for name, value in calibrated.CONSTANTS._asdict().items()]
    ranges = [
        [f"`{name}`", *("{:,g} to {:,g}".format(*each[name]) if name in each else "" for each in measured)]
        for name in measured[0]
    ]
    return [
        "## Macros",
        _details(macro),
        _about("A digital macro", macro._digital),
        _about("Registers", macro._registers),
        _about("A macro from the papers", macro._published),
        "### Calibrated constants",
        "With `compute` set, the models use these constants, which are fitted to fabricated macros.",
        table(["Constant", "Value", "Is"], constants),
        "The measured macros span these ranges. `chip.caveats()` says where a design leaves them.",
        table(["Field", "Analog", "Digital"], ranges),
    ]


def _cells() -> list[str]:
    types, sources = own.KINDS["cell"].models, _comments(cell)
    noise = [[f"`{name}`", *cell.device_figures(name, None).values(), sources[name]] for name in cell._DEVICES]
    for compute in cell._SRAM_MISMATCH:
        label = f"`sram`, with `compute: {str(compute).lower()}`"
        noise.append([label, *cell.device_figures("sram", compute).values(), "Assumed"])
    return [
        "## Cells",
        _about("A cell", cell.cell),
        _parts({f"`{name}`, 1 bit, `compute: current`": cell.cell(name, 1, _BASE, "current") for name in types}),
        _about("SRAM without `compute`", cell._sram),
        _about("A resistive cell without `compute`", cell._resistive),
        _parts({f"`{name}`, 1 bit": cell.cell(name, 1, _BASE, None) for name in types}),
        _about("Bit lines", cell.read_ns),
        "### Noise",
        "A noise field that a chip leaves unset comes from this table.",
        table(["`cell_type`", *(f"`{name}`" for name in cell.DEVICE_FIGURES), "Source"], noise),
        _about("SRAM", cell.device_figures),
    ]


def _converters() -> list[str]:
    adcs, dacs = own.KINDS["adc"].models, own.KINDS["dac"].models
    return [
        "## Converters",
        _about("ADC", adc.adc),
        _parts({f"`{name}`, {b} bits, 128 rows": adc.adc(name, b, _BASE, 128) for name in adcs for b in (4, 8, 12)}),
        _about("DAC", dac.dac),
        _parts({f"`{name}`, {v}-bit, 10 ns a read": dac.dac(name, v, _BASE, 10) for name in dacs for v in (1, 4)}),
    ]


def _logic() -> list[str]:
    return [
        "## Arithmetic and registers",
        *_models(
            ("Adder", "32 bits", adder.adder, 32),
            ("Multiplier", "8 × 8 bits", multiplier.multiplier, 8, 8),
            ("Register", "32 bits", register.register, 32),
            ("Multiply-add element", "8 × 8 bits into 24", units.multiply_add, 8, 8, 24),
            ("Lane", "8 bits, with sums of 24", units.lane, 8, 24, 1),
            ("A macro's multiplier", "digital", multiplier.bit_multiplier, "digital"),
            ("Adder tree", "128 numbers of 8 bits", adder.adder_tree, 128, 8),
            ("Shift-and-add", "16 bits", adder.shift_add, 16),
            ("Sample-and-hold", "one column", adc.sample_hold),
            ("Latches", "8 bits", register.latches, 8, 8),
            ("Input register", "holds a byte and gives a bit", register.input_register, 8, 1),
            ("Output register", "16 bits", register.output_register, 16, 16),
            ("Instruction memory", "one core's", control.instruction_memory),
            ("Decoder", "one core's", control.decoder),
        ),
    ]


def _memories() -> list[str]:
    types = own.KINDS["memory"].models
    return [
        "## Memories and wires",
        _about("Memory on the chip", memory.memory),
        _parts(
            {f"`{name}`, {kib:,} KiB": memory.memory(name, kib << 10, _BASE) for name in types for kib in (64, 2048)}
        ),
        *_models(("Bus", "32 bytes wide, to 96", bus.bus, 32, 96), ("Router", "flits of 16 bytes", router.router, 16)),
    ]


def _cores() -> list[str]:
    return [
        "## The rest of a crossbar chip",
        _about("Vector unit", figures._vector_unit),
        _about("Matrix unit", figures._matrix_unit),
        _about("Control", figures._control),
        _about("Local memory", figures._local_memory),
        _about("Global memory", figures._global_memory),
        _about("Network", figures._network),
        _about("Power gating", lowering._gating),
        _about("Peak power", lowering._peak_power_mw),
        f"**Several chips.** {_details(chips)}",
    ]


def _systolic() -> list[str]:
    meanings = _comments(systolic_physical)
    rows = [[f"`{name}`", f"{v:,g}", meanings[name]] for name, v in systolic_physical.OVERHEADS._asdict().items()]
    return [
        "## A systolic chip",
        "Under physical rules, a result has these components:",
        _details(systolic_physical),
        _about("Overheads", systolic_physical.Overheads),
        table(["Constant", "Value", "For"], rows),
        _about("Under SimDIT's rules", systolic.systolic_costs),
    ]


def _off_chip() -> list[str]:
    sources = _comments(dram)
    columns = {
        "bit_pj": "DRAM, pJ a bit",
        "link_bit_pj": "Interface, pJ a bit",
        "latency_ns": "Latency, ns",
        "gb_s": "A channel or stack, GB/s",
        "pads_mm2": "Its pads, mm²",
        "controller_mm2": "Its controller, mm²",
    }
    rows = [
        [f"`{name}`", *(f"{getattr(each, field):g}" for field in columns), sources[name]]
        for name, each in dram.DRAMS.items()
    ]
    models = "memory", "isaac", "mcpat"
    return [
        "## DRAM and links",
        _about("DRAM", dram.Dram),
        table(["`global_memory_type`", *columns.values(), "Notes"], rows),
        _about("The interface, by `link_model`", dram.interface),
        _parts({f"`{name}`, to `lpddr4` at 25.6 GB/s": dram.interface(name, "lpddr4", 25.6, _BASE) for name in models}),
        _about("A link in a chain", dram.chip_link),
        _parts({f"`{name}`, 6.4 GB/s each way": dram.chip_link(name, 6.4) for name in models[:2]}),
    ]


def _technology() -> list[str]:
    def factors(label: str, process: Technology) -> list[str]:
        values = process.area, process.energy, process.delay, process.leakage, 1 / process.shortest_period_ns
        return [label, *map(_number, values)]

    rows = [factors(f"{nm} nm", Technology(nm)) for nm in technology._NODES_NM]
    rows += [factors(f"{volts} V", Technology(supply_v=volts)) for volts in (0.6, 1.0)]
    rows += [factors(f"`transistor_threshold: {name}`", Technology(threshold=name)) for name in ("high", "low")]
    return [
        "## Technology, clock and leakage",
        "The table gives the factors of logic and memory when one thing changes. The energy and area of a calibrated "
        "macro follow the node by [their own exponents](#calibrated-constants).",
        table(["With", "Area", "Energy", "Delay", "Leakage", "Fastest clock, GHz"], rows),
        _about("Scaling", Technology.area),
        _about("Delay", Technology.delay),
        _about("The clock", Technology.shortest_period_ns),
        _about(f"Leakage, {1e6 * technology._LEAKAGE_MW_PER_UM2:g} mW a mm²", Technology.leakage),
        f"**Power gating.** Idle or unused logic keeps {100 * technology.GATED_LOGIC:g}% of its leakage, SRAM that "
        f"holds data {100 * technology.RETAINED_SRAM:g}%, and unused SRAM {100 * technology.UNPOWERED_SRAM:g}%. The "
        f"switches add {technology.GATING_AREA - 1:.1%} to the area (NeuSim).",
    ]


def _own() -> list[str]:
    return ["## Your own components", "The manual has [an example](../hardware.md#your-own-components).", _details(own)]


def _sources() -> list[str]:
    listed = _words(components).rpartition("\n\n")[2]
    return ["## Sources", "Figures from papers are at second hand, through the repositories named.", listed]


def _words(documented: object) -> str:
    text = inspect.getdoc(documented)
    assert text, documented
    return text


def _details(module: object) -> str:
    """Its docstring without the summary."""
    return _words(module).split("\n\n", 1)[1]


def _about(label: str, documented: object) -> str:
    """The summary runs on into the paragraph after it, unless that is a list."""
    summary, _, rest = _words(documented).partition("\n\n")
    return f"**{label}.** {summary}" + ("\n\n" if rest.startswith("- ") else "\n" * bool(rest)) + rest


def _comments(module: Any) -> dict[str, str]:
    """The comment beside each entry of a module's tables and classes, by the entry's name."""
    return dict(re.findall(r'(?m)^    "?([\w-]+)"?: .*  # (.*)$', inspect.getsource(module)))


def _models(*models: tuple[Any, ...]) -> list[str]:
    """Each is a name, an example in words, the function, and its arguments for that example."""
    examples = {f"{name}, {example}": model(*sizes, _BASE) for name, example, model, *sizes in models}
    return [*(_about(name, model) for name, _, model, *_ in models), _parts(examples)]


def _parts(parts: Mapping[str, Component]) -> str:
    fields = [name for name in _HEADINGS if any(getattr(part, name) for part in parts.values())]
    rows = [[label, *(_number(getattr(part, name)) for name in fields)] for label, part in parts.items()]
    return table(["Part", *(_HEADINGS[name] for name in fields)], rows)


def _number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.12g}"
