"""The description of a systolic chip: arrays, a SIMD unit beside each, their SRAM and the way to DRAM."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from workbench.core.errors import InputError, WorkbenchWarning, does_not_fit
from workbench.hardware.base import Hardware, Roofline, doublings, knob, knobs_of, square
from workbench.hardware.components.dram import DRAMS
from workbench.hardware.components.technology import Technology
from workbench.hardware.design import MAX_CORE_COUNT
from workbench.hardware.pricing.known_error import UNMEASURED_SPREAD
from workbench.hardware.shared_knobs import link_model, power_gating, supply_v, technology_nm, transistor_threshold
from workbench.storage.keys import ignored_keys, warn_ignored, whole_number

BUFFERS = ("input_buffer", "weight_buffer", "output_buffer", "bias_buffer", "vector_memory")
COMPONENTS = ("array", "vector", "control", *BUFFERS, "global_memory", "off_chip_link")
PHYSICAL_COMPONENTS = (
    "array", "vector", "engines", "control", "dma", "clock_tree", "shared_memory", "network", "global_memory",
    "off_chip_link",
)  # fmt: skip
DATAFLOWS = ("weight", "output", "input")
MAX_SIDE = 4096
# The fields that have no effect under each set of rules.
_UNUSED = {
    "simdit": (
        "core_count", "dataflow", "overlap_passes", "shared_memory_bytes", "tile_buffer_bytes", "global_memory_gb_s",
        "overlap_transfers",
    ),
    "physical": (
        *(f"{name}_bytes" for name in BUFFERS), "fusion",
        *(f"{name}_port_bits" for name in ("input", "weight", "output", "vector")),
    ),
}  # fmt: skip
_SIDES = (8, 16, 32, 64, 128, 256)
_WIDTHS = (4, 8, 16, 32)
_SIZES = tuple(2**power for power in range(13, 25))
_PORTS = tuple(2**power for power in range(3, 12))

# SimDIT's key, our field, and the key's units in one of the field's.
_SIMDIT_KEYS = {
    "ARRAY_N": ("array_rows", 1),
    "ARRAY_M": ("array_columns", 1),
    "ACT_DATA_WIDTH": ("activation_bits", 1),
    "WGT_DATA_WIDTH": ("weight_bits", 1),
    "BIAS_WIDTH": ("bias_bits", 1),
    "ACC_WIDTH": ("partial_sum_bits", 1),
    "IBUF_CAPACITY_BITS": ("input_buffer_bytes", 8),
    "WBUF_CAPACITY_BITS": ("weight_buffer_bytes", 8),
    "BBUF_CAPACITY_BITS": ("bias_buffer_bytes", 8),
    "OBUF_CAPACITY_BITS": ("output_buffer_bytes", 4),
    "SIMD_VMEM_CAPACITY_BITS": ("vector_memory_bytes", 4),
    "IBUF_AXI_DATA_WIDTH": ("input_port_bits", 1),
    "PARAMBUF_AXI_DATA_WIDTH": ("weight_port_bits", 1),
    "OBUF_AXI_DATA_WIDTH": ("output_port_bits", 1),
    "SIMD_AXI_DATA_WIDTH": ("vector_port_bits", 1),
}
_UNUSED_SIMDIT_KEYS = ("inst_mem_capacity_bits", "inst_mem_axi_data_width", "simd_inst_mem_addr_width")


def _buffer(default: int, description: str, steps: tuple[int, ...] = _SIZES, main: bool = True) -> Any:
    return knob(default, description, "Buffers", "bytes", (2, 2**34), steps, main)


def _port(description: str) -> Any:
    return knob(128, description, "DRAM", "bits per cycle", (1, 2**20), _PORTS)


class SystolicHardware(Hardware):
    """Stored files rely on the defaults, so they must not change."""

    kind: Literal["systolic"] = "systolic"
    _SHORTHANDS = (square("array_size", "Array", MAX_SIDE, _SIDES),)

    # fmt: off
    rules: Literal["simdit", "physical"] = knob(
        "simdit", "Whose rules apply. Under SimDIT's every tensor goes through DRAM, and under `physical` what fits "
        "stays on the chip.", "Array")
    core_count: int = knob(
        1, "Arrays, each with its SIMD unit, which share a layer or a batch. Physical rules only.", "Array", "cores",
        (1, MAX_CORE_COUNT), (1, 2, 4, 8, 16, 32, 64), main=True)
    array_rows: int = knob(
        64, "Rows. Where weights stay, they span the terms of a sum.", "Array", "rows", (1, MAX_SIDE), _SIDES)
    array_columns: int = knob(
        64, "Columns. Where weights stay, they span output channels. The SIMD unit has as many lanes.", "Array",
        "columns", (1, MAX_SIDE), _SIDES)
    dataflow: str = knob(
        "weight", "The operand that stays in the array, or the best for each layer. Physical rules only.", "Array",
        choices=(*DATAFLOWS, "best"))
    overlap_passes: bool = knob(
        False, "Load and drain the array while it works, through a second register in each element. Physical rules "
        "only.", "Array")
    skip_stride_zeros: bool = knob(
        False, "In a strided convolution's gradients, skip the inserted zeros, which SimDIT multiplies.", "Array")
    technology_nm: float = technology_nm("Array")
    supply_v: float = supply_v("Array")
    transistor_threshold: str = transistor_threshold("Array")
    power_gating: bool = power_gating("Array")
    clock_period_ns: float = knob(
        1.0, "Clock period of the chip and its ports. The node, supply and transistors set its least value.", "Array",
        "ns", (0.01, 1000), (0.5, 1.0, 2.0, 5.0, 10.0))

    activation_bits: int = knob(8, "Width of the array's inputs.", "Precision", "bits", (1, 64), _WIDTHS)
    weight_bits: int = knob(8, "Width of a weight.", "Precision", "bits", (1, 64), _WIDTHS)
    bias_bits: int = knob(32, "Width of a bias.", "Precision", "bits", (1, 64), _WIDTHS)
    partial_sum_bits: int = knob(
        32, "Width of the array's sums and of the SIMD unit, and under SimDIT's rules of outputs.", "Precision", "bits",
        (2, 128), (16, 24, 32, 48, 64))

    shared_memory_bytes: int | None = knob(
        None, "The SRAM of all cores under physical rules, in place of the five buffers. With none, their sum.",
        "Buffers", "bytes", (64, 2**37), doublings(2**16, 2**28), main=True)
    tile_buffer_bytes: int = knob(
        0, "Up to so much of the shared memory keeps nothing from layer to layer. Physical rules only.",
        "Buffers", "bytes", (0, 2**37), (0, *doublings(2**16, 2**22)))
    input_buffer_bytes: int = _buffer(2**18, "Both halves of the double buffer for inputs.")
    weight_buffer_bytes: int = _buffer(2**19, "Both halves of the double buffer for weights.")
    output_buffer_bytes: int = _buffer(2**20, "Both halves of the double buffer for partial sums.")
    bias_buffer_bytes: int = _buffer(
        2**13, "Both halves of the double buffer for biases.", tuple(2**power for power in range(9, 16)), main=False)
    vector_memory_bytes: int = _buffer(2**20, "The SIMD unit's two equal memories together.")

    fusion: bool = knob(False, "Hand an array layer's output to the SIMD layer after it on the chip.", "SIMD unit")
    division_cycles: int | None = knob(
        None, "Length of a division. With none, 9, or under SimDIT's rules 5 in training.", "SIMD unit", "cycles",
        (1, 1000), (1, 2, 5, 9, 16))
    function_cycles: int = knob(
        11, "Length of a root, an exponential or another transcendental function.", "SIMD unit", "cycles", (1, 1000),
        (1, 2, 4, 8, 11, 16))

    global_memory_gb_s: float | None = knob(
        None, "The one interface to DRAM under physical rules, in place of the four ports. With none, their sum.",
        "DRAM", "GB/s", (0.001, 1e6), (1.6, 3.2, 6.4, 12.8, 25.6, 51.2, 102.4, 409.6), main=True)
    overlap_transfers: bool = knob(
        True, "Move data to and from DRAM while the cores work. Physical rules only.", "DRAM")
    input_port_bits: int = _port("Fills the input buffer.")
    weight_port_bits: int = _port("Fills the weight and bias buffers, with at most one weight a row in a cycle.")
    output_port_bits: int = _port("Drains and refills the output buffer.")
    vector_port_bits: int = _port("Reads and writes for the SIMD unit.")
    global_memory_bytes: int | None = knob(
        None, "The size of the DRAM. With none, it holds any model.", "DRAM", "bytes", (64, 2**50),
        doublings(2**28, 2**38))
    global_memory_type: str = knob("lpddr4", "The DRAM.", "DRAM", choices=tuple(DRAMS))
    link_model: str = link_model("DRAM")
    dram_byte_pj: float | None = knob(
        None, "One byte read or written in the DRAM. With none, that of `global_memory_type`.", "DRAM", "pJ",
        (0, 1e6), (0, 30, 60, 160, 560))
    link_byte_pj: float | None = knob(
        None, "One byte over the off-chip links, besides the DRAM's energy. With none, the model's.", "DRAM",
        "pJ", (0, 1e6), (0, 10, 50, 100, 400))
    link_gb_s_area_mm2: float | None = knob(
        None, "Area of the off-chip links for each GB/s of the ports. With none, the model's.", "DRAM",
        "mm²", (0, 1e3), (0, 0.03, 0.1, 0.3, 0.9))
    # fmt: on

    @property
    def array_size(self) -> int | None:
        """The side of a square array, and None for another shape."""
        return self.array_rows if self.array_rows == self.array_columns else None

    @property
    def has_area(self) -> bool:
        return True

    def roofline(self) -> Roofline:
        cores, gb_s = (self.core_count, self._global_memory_gb_s) if self.rules == "physical" else (1, self._ports_gb_s)
        return Roofline(2e9 * cores * self.array_rows * self.array_columns / self.clock_period_ns, 1e9 * gb_s)

    def caveats(self) -> list[str]:
        defaults = type(self).model_fields
        stated = [name for name in _UNUSED["simdit"] if getattr(self, name) != defaults[name].default]
        return [self._no_effect(stated)] if stated and self.rules == "simdit" else []

    def _unused_knobs(self) -> tuple[str, ...]:
        return _UNUSED[self.rules]

    def _no_effect(self, names: list[str]) -> str:
        other = "physical" if self.rules == "simdit" else "simdit"
        return f"{', '.join(names)} only {'acts' if len(names) == 1 else 'act'} with rules: {other}, not {self.rules}."

    def _changed(self, changes: dict[str, Any]) -> Self:
        chip = super()._changed(changes)
        idle = [name for name in chip._unused_knobs() if getattr(chip, name) != getattr(self, name) and name in changes]
        # On the way to physical rules, the buffers and ports still add up to what takes their place.
        if idle and (chip.rules == "simdit" or self.rules == "physical"):
            warnings.warn(chip._no_effect(idle), WorkbenchWarning, stacklevel=3)
        return chip

    @classmethod
    def _completed(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if fields.get("rules") != "physical":
            return fields
        chip = cls.model_construct(**fields)
        return fields | {
            "shared_memory_bytes": chip._shared_memory_bytes,
            "global_memory_gb_s": chip._global_memory_gb_s,
        }

    def _technology(self) -> Technology:
        return Technology(self.technology_nm, self.supply_v, self.transistor_threshold)

    def _spreads(self) -> dict[str, tuple[float, float]]:
        return dict.fromkeys(PHYSICAL_COMPONENTS if self.rules == "physical" else COMPONENTS, UNMEASURED_SPREAD)

    def _check(self) -> None:
        self._technology().check_clock(self.clock_period_ns)

    def _check_global_memory(self, needed_bytes: int, purpose: str) -> None:
        if self.global_memory_bytes and needed_bytes > self.global_memory_bytes:
            raise does_not_fit(needed_bytes, f"global_memory_bytes {purpose}", "the chip", self.global_memory_bytes)

    def _division_cycles(self, is_training: bool = False) -> int:
        return self.division_cycles or (5 if is_training and self.rules == "simdit" else 9)

    @property
    def _shared_memory_bytes(self) -> int:
        return self.shared_memory_bytes or max(64, sum(getattr(self, f"{name}_bytes") for name in BUFFERS))

    @property
    def _global_memory_gb_s(self) -> float:
        return self.global_memory_gb_s or min(max(self._ports_gb_s, 0.001), 1e6)

    @property
    def _ports_gb_s(self) -> float:
        bits = self.input_port_bits + self._used_weight_port_bits + self.output_port_bits + self.vector_port_bits
        return bits / 8 / self.clock_period_ns

    @property
    def _used_weight_port_bits(self) -> int:
        return min(self.weight_port_bits, self.array_rows * self.weight_bits)

    @classmethod
    def _from_foreign(cls, document: Mapping[str, Any], path: Path) -> Self | None:
        """SimDIT's hardware file is JSON, and needs every one of its keys.

        One of our own fields beside them, such as `technology_nm`, takes effect too. The file gives only half of the
        output buffer and of the vector memory.
        """
        theirs = [key.lower() for key in _SIMDIT_KEYS]
        if not document.keys() & theirs:
            return None
        knobs = knobs_of(cls)
        ours = knobs.keys() - {field for field, _ in _SIMDIT_KEYS.values()} | {"name", "description"}
        warn_ignored(path, ignored_keys(document, {*theirs, *ours}, _UNUSED_SIMDIT_KEYS))
        fields: dict[str, Any] = {"name": path.stem, "description": "Read from a SimDIT hardware file"}
        fields["link_model"] = "mcpat"  # Its ports lead to DRAM.
        for key, (field, units) in _SIMDIT_KEYS.items():
            if key.lower() not in document:
                raise InputError(f"A SimDIT hardware file needs {key}.")
            least, most = (units * (end or 0) for end in (knobs[field].minimum, knobs[field].maximum))
            fields[field] = whole_number(document[key.lower()], key, least, most) // units
        return cls(**fields | {key: value for key, value in document.items() if key in ours})
