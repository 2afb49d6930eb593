"""The choices that a crossbar chip's architect makes. The figures that follow from them are in `crossbar.py`."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import field_serializer

from workbench.core.errors import InputError
from workbench.hardware import mesh
from workbench.hardware.base import Hardware, Knob, doublings, knob, knobs_of, square
from workbench.hardware.components import own
from workbench.hardware.components.dram import DRAMS
from workbench.hardware.components.technology import Component, Technology
from workbench.hardware.shared_knobs import link_model, power_gating, supply_v, technology_nm, transistor_threshold

# Limit: Cores of a chip. Refused: Model a part of the chip.
MAX_CORE_COUNT = 4096
# Limit: Chips of a chain. Refused: Use larger chips.
MAX_CHIP_COUNT = 16384
MAX_SIDE = 16384
_SIDES = (32, 64, 128, 256, 512, 1024)
_WIDTHS = (1, 2, 4, 6, 8, 12, 16)

_RESET_BY = {
    **{side: {"core_count", "mesh_rows", "mesh_columns"} for side in ("mesh_rows", "mesh_columns")},
    "keep_zero_passes": {"crossbar_rows", "crossbar_columns", "dac_count", "adc_count", "dac_bits", "activation_bits"},
}


class CrossbarDesign(Hardware):
    """Counts, sizes, widths and kinds of component. Stored files rely on the defaults, so they must not change."""

    kind: Literal["crossbar"] = "crossbar"
    _SHORTHANDS = (square("crossbar_size", "Crossbar", MAX_SIDE, _SIDES),)

    # fmt: off
    core_count: int = knob(
        168, "Cores on the mesh.", "Chip", "cores", (1, MAX_CORE_COUNT),
        (4, 8, 16, 24, 32, 48, 64, 96, 128, 144, 168, 192, 256, 384, 512), main=True)
    crossbar_count: int = knob(
        96, "Physical crossbars in each core.", "Chip", "crossbars per core", (1, 65536),
        (4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256), main=True)
    chip_count: int = knob(
        1, "Equal chips in a chain, for a model that outgrows one. Area and power are those of all.", "Chip", "chips",
        (1, MAX_CHIP_COUNT), doublings(1, 512))
    chip_link_gb_s: float = knob(
        6.4, "Bandwidth from one chip to the next, each way.", "Chip", "GB/s", (0.001, 10000),
        (1.6, 3.2, 6.4, 12.8, 25.6, 51.2, 102.4))
    rules: Literal["physical", "pimsim-nn"] = knob(
        "physical", "Whose timing and energy rules apply. `pimsim-nn` copies that simulator, quirks included.", "Chip")
    reload_weights: bool = knob(
        False, "Run a model that is larger than the chip in phases, and charge for writing the crossbars.", "Chip")
    technology_nm: float | None = technology_nm(
        "Chip", " With none, the chip has no area and its other figures are for 32 nm.")
    supply_v: float = supply_v("Chip")
    transistor_threshold: str = transistor_threshold("Chip")
    power_gating: bool = power_gating("Chip")
    clock_period_ns: float = knob(
        1.0, "The cores' clock period. The node, supply and transistors set its least value.", "Chip", "ns",
        (0.01, 1000), (0.5, 0.833, 1.0, 2.0, 5.0, 10.0))

    crossbar_rows: int = knob(128, "Inputs that one crossbar sums.", "Crossbar", "rows", (1, MAX_SIDE), _SIDES)
    crossbar_columns: int = knob(128, "Bit lines of one crossbar.", "Crossbar", "columns", (1, MAX_SIDE), _SIDES)
    compute: str | None = knob(
        None, "How a column sums: in one of three analog ways, or in an adder tree. These models are calibrated on "
        "fabricated macros. With none, the model is that of ISAAC's and PUMA's papers.", "Crossbar",
        choices=("current", "discharge", "charge", "digital"))
    weight_sets: int = knob(
        1, "Weights stored behind each multiplier. One set works at a time, and an idle one can be written.",
        "Crossbar", "sets", (1, 65536), doublings(1, 64))
    cell_type: str = knob(
        "rram", "The storage device. `rram-passive` has no access transistor.", "Crossbar",
        choices=own.KINDS["cell"].models)
    cell_bits: int = knob(2, "Bits that one cell stores.", "Crossbar", "bits", (1, 32), (1, 2, 3, 4, 8))
    input_activity: float = knob(
        0.5, "The mean level of an input digit, which scales the energy of DACs and cells.", "Crossbar",
        "fraction of full scale", (0.01, 1), (0.1, 0.25, 0.5, 0.75, 1.0))
    pipelined: bool = knob(True, "Read the array for one pass while the last is being converted.", "Crossbar")

    dac_bits: int = knob(1, "Input bits applied in one pass.", "Converters", "bits", (1, 32), (1, 2, 4, 8))
    dac_model: str | None = knob(
        None, "The DAC. With none, `macro` if `compute` is set, and otherwise `isaac`.", "Converters",
        choices=own.KINDS["dac"].models)
    dac_count: int = knob(
        128, "Rows driven at once. It follows the rows unless it is set. DACs beyond the rows only take area.",
        "Converters", "DACs per crossbar", (1, MAX_SIDE), doublings(16, 1024))
    adc_bits: int = knob(8, "Resolution of a conversion.", "Converters", "bits", (1, 32), range(3, 13))
    adc_count: int = knob(
        1, "Columns converted at once. ADCs beyond the columns only take area.", "Converters", "ADCs per crossbar",
        (1, MAX_SIDE), doublings(1, 128))
    adc_model: str = knob(
        "isaac", "The ADC: one of three published models, or `macro`, which is calibrated with `compute`.",
        "Converters", choices=own.KINDS["adc"].models)
    adc_range: Literal["calibrated", "full"] = knob(
        "calibrated", "Whether an ADC spans the sums seen in calibration, or every sum that a column could give.",
        "Converters")

    weight_bits: int = knob(16, "Width of a weight.", "Precision", "bits", (1, 32), _WIDTHS)
    activation_bits: int = knob(16, "Width of an activation.", "Precision", "bits", (1, 32), _WIDTHS)
    partial_sum_bits: int = knob(
        16, "Width of a crossbar's result and of the sums of those.", "Precision", "bits", (2, 64), (8, 12, 16, 24, 32))

    rob_size: int = knob(
        256, "Operations that a core may have in flight. With 1, nothing in a core overlaps.", "Core", "entries",
        (1, 65536), doublings(1, 512))
    vector_width: int = knob(
        8, "Elements in one step of the vector unit.", "Core", "lanes", (1, 65536), doublings(4, 256))
    vector_step_cycles: int = knob(
        1, "Length of a vector step. pimsim-nn takes it as ns.", "Core", "cycles", (0, 100000), (1, 2, 4, 8))
    vector_function_steps: int = knob(
        4, "Steps that a division or a transcendental function takes, under physical rules.", "Core", "steps",
        (1, 1000), (1, 2, 4, 8, 16))
    matrix_unit_macs: int = knob(
        0, "A core's digital multiply-adds a cycle, for products of two activations and depthwise layers. 0 is none.",
        "Core", "multipliers", (0, 65536), (0, *doublings(16, 1024)))

    local_memory_bytes: int = knob(
        65536, "Each core's own memory.", "Memory", "bytes", (64, 2**31), doublings(2**14, 2**22))
    local_memory_type: str = knob(
        "edram", "What local memory is made of.", "Memory", choices=own.KINDS["memory"].models)
    local_memory_port_bytes: int = knob(
        32, "Bytes in one beat of the local memory and its bus.", "Memory", "bytes", (1, 65536), doublings(8, 256))
    global_memory_bytes: int = knob(
        2**32, "The memory that all cores share.", "Memory", "bytes", (64, 2**40), doublings(2**20, 2**35))
    global_memory_type: str = knob(
        "lpddr4", "`sram` and `edram` are on the chip. The others are DRAM behind off-chip links.", "Memory",
        choices=(*DRAMS, *own.KINDS["memory"].models))
    global_memory_port_bytes: int = knob(
        32, "Bytes in one beat of the global memory.", "Memory", "bytes", (1, 65536), doublings(8, 256))
    global_memory_gb_s: float = knob(
        25.6, "Bandwidth of the global memory, and of the links to it.", "Memory", "GB/s", (0.001, 10000),
        (1.6, 3.2, 6.4, 12.8, 25.6, 51.2, 102.4))
    link_model: str = link_model("Memory")

    mesh_rows: int = knob(12, "Rows of cores. A new `core_count` derives it anew.", "Network", "cores",
                          (1, MAX_CORE_COUNT))
    mesh_columns: int = knob(14, "Columns of cores, likewise.", "Network", "cores", (1, MAX_CORE_COUNT))
    flit_bytes: int = knob(16, "Width of a mesh link.", "Network", "bytes", (1, 65536), doublings(4, 128))

    dac_count_limit: int | None = knob(
        MAX_SIDE, "The most DACs that following the rows gives. Setting `dac_count` clears it.", "Converters",
        "DACs per crossbar", (1, MAX_SIDE))
    # fmt: on

    # True for an untouched pimsim-nn file, whose surplus converters give zero passes there and so must here.
    keep_zero_passes: bool = False
    components: tuple[own.OwnComponent, ...] = ()

    @field_serializer("components")
    def _components_by_name(self, components: tuple[own.OwnComponent, ...]) -> dict[str, Any]:
        return {each.name: each.to_dict() for each in components}

    @property
    def crossbar_size(self) -> int | None:
        """The side of a square crossbar, and None for another shape."""
        return self.crossbar_rows if self.crossbar_rows == self.crossbar_columns else None

    @property
    def has_area(self) -> bool:
        return self.technology_nm is not None

    @property
    def used_dac_count(self) -> int:
        return self._usable(self.dac_count, self.crossbar_rows)

    @property
    def used_adc_count(self) -> int:
        """Columns that are read at once. A digital macro has no converters to share, so it reads them all."""
        wanted = self.crossbar_columns if self.compute == "digital" else self.adc_count
        return self._usable(wanted, self.crossbar_columns)

    @property
    def used_dac_bits(self) -> int:
        # Physical rules round the passes up, and a program may set wider inputs than the chip's own.
        return self.dac_bits if self.rules == "physical" else self._usable(self.dac_bits, self.activation_bits)

    def _usable(self, amount: int, limit: int) -> int:
        return amount if self.keep_zero_passes and self.rules == "pimsim-nn" else min(amount, limit)

    def _technology(self) -> Technology:
        return Technology(self.technology_nm or 32.0, self.supply_v, self.transistor_threshold)

    def _own(self, chooser: str) -> own.OwnComponent | None:
        return next((each for each in self.components if each.name == getattr(self, chooser)), None)

    def _like(self, chooser: str) -> str:
        """The model that a field names, or that the user's component resembles."""
        component = self._own(chooser)
        return component.like if component else getattr(self, chooser) or ("macro" if self.compute else "isaac")

    def _priced(self, chooser: str, size: int, model: own.Model, technology: Technology) -> Component:
        component = self._own(chooser)
        return component.priced(model, size, technology) if component else model(self._like(chooser), size, technology)

    def _outside_tables(self) -> list[str]:
        unused = ("adc", "dac") if self.compute == "digital" else ()
        chosen = ((self._own(name), size) for name, (kind, size) in own.CHOOSERS.items() if kind not in unused)
        return [note for each, size in chosen if each and (note := each.outside_table(getattr(self, size)))]

    @classmethod
    def _knobs_with(cls, fields: Mapping[str, Any]) -> dict[str, Knob]:
        knobs = dict(knobs_of(cls))
        for component in fields.get("components", ()):
            if any(component.name in ("none", "null", *(knobs_of(cls)[name].choices or ())) for name in own.CHOOSERS):
                raise InputError(f"components.{component.name} has the name of one of our models. Choose another.")
            for name in (name for name, (kind, _) in own.CHOOSERS.items() if kind == component.kind):
                knobs[name] = dataclasses.replace(knobs[name], choices=(*(knobs[name].choices or ()), component.name))
        return knobs

    @classmethod
    def _read(cls, fields: Mapping[str, Any], present: Mapping[str, Any]) -> dict[str, Any]:
        if "components" not in fields:
            return super()._read(fields, present)

        def value(name: str) -> Any:
            given = {**present, **fields}.get(name, cls.model_fields[name].default)
            # A chooser's values are not known until the components are read.
            return str(given).strip().lower() if name in own.CHOOSERS else knobs_of(cls)[name].read(given)

        return super()._read({**fields, "components": own.read_components(fields["components"] or (), value)}, present)

    @classmethod
    def _set_by(cls, name: str) -> set[str]:
        return {name, "dac_count"} if name == "dac_count_limit" else super()._set_by(name)

    @classmethod
    def _reset_by(cls, fields: set[str]) -> set[str]:
        return {name for name, causes in _RESET_BY.items() if fields & causes}

    @classmethod
    def _completed(cls, fields: dict[str, Any]) -> dict[str, Any]:
        def value(name: str) -> Any:
            return fields.get(name, cls.model_fields[name].default)

        rows, columns = mesh.checked_shape(value("core_count"), fields.get("mesh_rows"), fields.get("mesh_columns"))
        fields |= {"mesh_rows": rows, "mesh_columns": columns}
        following = min(value("crossbar_rows"), value("dac_count_limit") or MAX_SIDE)
        if "dac_count" not in fields:
            fields |= {"dac_count": following, "dac_count_limit": value("dac_count_limit") or MAX_SIDE}
        elif fields["dac_count"] != following or "dac_count_limit" not in fields:
            fields["dac_count_limit"] = None
        return fields

    def _implied(self) -> set[str]:
        implied = {"dac_count" if self.dac_count_limit else "dac_count_limit"}
        if (self.mesh_rows, self.mesh_columns) == mesh.default_shape(self.core_count):
            implied |= {"mesh_rows", "mesh_columns"}
        return implied | {name for name in ("keep_zero_passes", "components") if not getattr(self, name)}

    def _carried_over(self, changes: dict[str, Any]) -> dict[str, Any]:
        """The present fields, less those that must be derived again after `changes`."""
        fields = dict(self)
        reset = self._reset_by({name for name, value in changes.items() if value != fields[name]})
        if "mesh_rows" in reset:
            del fields["mesh_rows"], fields["mesh_columns"]
        if "dac_count" in changes:
            fields["dac_count_limit"] = None
        elif self.dac_count_limit or changes.get("dac_count_limit"):
            del fields["dac_count"]
        if "keep_zero_passes" in reset:
            fields["keep_zero_passes"] = False
        return fields
