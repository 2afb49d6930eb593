"""Reading pimsim-nn's configuration file and the network file that it names.

The configuration is a JSON file with `chip_config` and `sim_config`. Its `net_config_file_path` names the network file,
relative to its own folder. That file has the tables `latency` and `energy`, as `[source][destination]`, in which a
missing pair costs nothing. It lists every pair of cores, so it takes about 35 MB at 1,000 cores. A `layout` that
disagrees with `core_cnt` is an error. To `workbench simulate`, `sim_mode` and `sim_time` are the defaults of `--mode`
and `--sim-time`.

The chip has `rules: pimsim-nn`, no area, and 8-bit weights, activations and partial sums. Missing keys take pimsim-nn's
defaults, except that without a `memory_size`, local memory holds 128 KiB and global memory 4 GiB. Other compilers'
programs may still use pimsim-nn's 1 MiB of local memory. `local_memory_bytes` raises either size.

- With `rules=physical`, the static powers that pimsim-nn ignores count: once for each DAC, ADC and column's
  sample-and-hold, and once for each crossbar's adders and buffers.
- With a `technology_nm`, the chip gets its area from the component models.
- With a new `core_count` or mesh, an irregular network table is replaced by the least-squares line through it.
- Until its converters or crossbars change, the chip keeps any surplus converters. pimsim-nn then counts zero passes,
  and so do we, with a warning.
"""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from workbench.core.errors import InputError, WorkbenchWarning
from workbench.hardware.design import MAX_CORE_COUNT
from workbench.hardware.mesh import FlitCost
from workbench.storage.documents import read_json
from workbench.storage.keys import as_number, ignored_keys, keyed, shown, warn_ignored, whole_number

MEMORY_NODE = -10
LARGE_MESH_ADVICE = "Describe a large mesh by the network_* fields of a hardware file, not by a table."
# Our name and pimsim-nn's for each stage of a macro that it times in cycles.
STAGES = {
    "dac": "dac",
    "sample_hold": "sample_hold",
    "adc": "adc",
    "shift_add": "shift_adder",
    "input_buffer": "input_buffer",
    "output_buffer": "output_buffer",
}
# Figures for which pimsim-nn has a power, charged for one period.
FRONT_END_POWERS = {
    "fetch_pj": "inst_fetch_dynamic_power",
    "decode_pj": "inst_decode_dynamic_power",
    "scalar_pj": "scalar_dynamic_power",
    "register_read_pj": "reg_file_read_dynamic_power",
    "register_write_pj": "reg_file_write_dynamic_power",
    "controller_pj": "controller_dynamic_power",
    "transfer_pj": "transfer_dynamic_power",
}
CORE_FIGURES = {
    "vector_alu_pj": "vector_alu_dynamic_energy",
    "vector_read_pj": "vector_reg_read_dynamic_energy",
    "vector_write_pj": "vector_reg_write_dynamic_energy",
    "vector_static_mw": "vector_alu_static_power",
    "front_end_static_mw": "inst_fetch_static_power",
    "controller_static_mw": "controller_static_power",
}
_OTHER_FRONT_END_UNITS = ("inst_decode", "inst_decode_offset", "reg_file", "scalar", "transfer")
_MEMORY_KEYS = (
    "period", "memory_size", "data_width", "read_latency_cycle", "write_latency_cycle", "read_dynamic_energy",
    "write_dynamic_energy", "static_power",
)  # fmt: skip
# The keys of each object. They are checked before any is read, so that a misspelt one is named before its effects.
_KEYS = {
    "": ("chip_config", "sim_config"),
    "sim_config": ("sim_mode", "sim_time", "latency_timeout_ms", "report_verbose_level"),
    "chip_config": ("core_cnt", "global_memory_switch_id", "core_config", "global_memory_config", "network_config"),
    "network_config": ("bus_topology", "bus_width", "layout", "net_config_file_path"),
    "core_config": (
        "period", "rob_size", "global_memory_switch_id", "vector_width", "vector_latency_cycle", "matrix_config",
        "local_memory_config", "inst_decode_offset_dynamic_power", "vector_reg_static_power",
        *FRONT_END_POWERS.values(), *CORE_FIGURES.values(),
        *(f"{unit}_static_power" for unit in _OTHER_FRONT_END_UNITS),
    ),
    "matrix_config": (
        "period", "xbar_array_count", "xbar_size", "xbar_latency", "xbar_read_power", "cell_precision", "pipeline_mode",
        "dac_resolution", "dac_count", "adc_resolution", "adc_count",
        *(f"{stage}_{key}" for stage in STAGES.values() for key in ("latency_cycle", "dynamic_power", "static_power")),
    ),
    "local_memory_config": _MEMORY_KEYS,
    "global_memory_config": _MEMORY_KEYS,
}  # fmt: skip


def _number(given: Any, where: str, minimum: float = 0) -> float:
    if not minimum <= (number := as_number(given)) < math.inf:
        raise InputError(f"{where} must be a number of at least {minimum:g}, not {shown(given)}.")
    return number


class _Section:
    """One object of the file. It adds its unknown keys to `ignored`."""

    def __init__(self, values: Any, ignored: list[str], name: str = "", prefix: str = "") -> None:
        self._values, self._ignored, self._prefix = keyed(values, prefix.rstrip(".")), ignored, prefix
        ignored += ignored_keys(self._values, _KEYS[name], prefix=prefix)

    def get(self, key: str, default: Any = None) -> Any:
        return self._values.get(key, default)

    def section(self, key: str) -> _Section:
        return _Section(self.get(key, {}), self._ignored, key, f"{self._prefix}{key}.")

    def number(self, key: str, default: float = 0, minimum: float = 0) -> float:
        return _number(self.get(key, default), self._prefix + key, minimum)

    def count(self, key: str, default: int, minimum: float = 1) -> int:
        return whole_number(self.get(key, default), self._prefix + key, minimum)

    def pair(self, key: str, default: list[int] | None) -> tuple[int, int]:
        value, where = self.get(key, default), self._prefix + key
        if not isinstance(value, list) or len(value) != 2:
            raise InputError(f"{where} must be given as [rows, columns], not {shown(value)}.")
        return whole_number(value[0], where, 1), whole_number(value[1], where, 1)


def fields_from_pimsim(document: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """The fields of the chip that a configuration file describes, with every figure that it prices stated."""
    ignored: list[str] = []
    root = _Section(document, ignored)
    if "chip_config" not in document:
        raise InputError(f"A pimsim-nn configuration needs chip_config; this one has {', '.join(document)}.")
    chip = root.section("chip_config")
    core = chip.section("core_config")
    core_count = chip.count("core_cnt", 1)
    if core_count > MAX_CORE_COUNT:
        raise InputError(f"core_cnt is {core_count}, over the limit of {MAX_CORE_COUNT}. Model a part of the chip.")
    fields = {
        "name": path.stem,
        "rules": "pimsim-nn",
        "keep_zero_passes": True,
        "technology_nm": None,
        "core_count": core_count,
        "weight_bits": 8,
        "activation_bits": 8,
        "partial_sum_bits": 8,
        "input_activity": 1.0,  # its energies are the same whatever the data
        "crossbar_static_mw": 0.0,
        "link_byte_pj": 0.0,
        "router_static_mw": 0.0,
        "pimsim_run": _run(root.section("sim_config")),
        **_core(core),
        **_matrix(core.section("matrix_config")),
        **_memory(core.section("local_memory_config"), "local_memory", 128 * 2**10),
        **_memory(chip.section("global_memory_config"), "global_memory", 4 * 2**30),
        **_network(chip.section("network_config"), path.parent, core_count, _memory_node(chip, core, core_count)),
    }
    if fields["global_memory_read_ns"]:
        gb_s = fields["global_memory_port_bytes"] / fields["global_memory_read_ns"]
        fields["global_memory_gb_s"] = min(max(gb_s, 0.001), 10000)
    warn_ignored(path, ignored)
    return fields


def _run(run: _Section) -> dict[str, Any]:
    mode = run.count("sim_mode", 0, minimum=0)
    if mode > 1:
        raise InputError(f"sim_config.sim_mode must be 0 (throughput) or 1 (latency), not {mode}.")
    return {
        "mode": "latency" if mode else "throughput",
        "sim_time_ms": run.number("sim_time", 1, minimum=1e-9),
        "latency_timeout_ms": run.number("latency_timeout_ms", 60000, minimum=1e-9),
    }


def _core(core: _Section) -> dict[str, Any]:
    period_ns = core.number("period", 1, minimum=0.01)
    figures = {figure: period_ns * core.number(key) for figure, key in FRONT_END_POWERS.items()}
    figures |= {figure: core.number(key) for figure, key in CORE_FIGURES.items()}
    figures["decode_pj"] += period_ns * core.number("inst_decode_offset_dynamic_power")
    figures["vector_static_mw"] += core.number("vector_reg_static_power")
    for unit in _OTHER_FRONT_END_UNITS:
        figures["front_end_static_mw"] += core.number(f"{unit}_static_power")
    return {
        "clock_period_ns": period_ns,
        "rob_size": core.count("rob_size", 1),
        "vector_width": core.count("vector_width", 16),
        "vector_step_cycles": core.count("vector_latency_cycle", 8, minimum=0),
        **figures,
    }


def _matrix(matrix: _Section) -> dict[str, Any]:
    period_ns = matrix.number("period", 0.78125, minimum=1e-6)
    rows, columns = matrix.pair("xbar_size", [128, 128])
    read_ns = matrix.number("xbar_latency", 30)
    fields = {
        "crossbar_count": matrix.count("xbar_array_count", 1),
        "crossbar_rows": rows,
        "crossbar_columns": columns,
        "cell_bits": matrix.count("cell_precision", 2),
        "pipelined": matrix.get("pipeline_mode", True),
        "dac_bits": matrix.count("dac_resolution", 1),
        "dac_count": matrix.count("dac_count", 128),
        "adc_bits": matrix.count("adc_resolution", 1),
        "adc_count": matrix.count("adc_count", 1),
        "crossbar_read_ns": math.ceil(read_ns / period_ns) * period_ns,
        "crossbar_read_pj": matrix.number("xbar_read_power") * read_ns,
    }
    for stage, key in STAGES.items():
        stage_ns = period_ns * matrix.count(f"{key}_latency_cycle", 0 if stage == "input_buffer" else 1, minimum=0)
        fields[f"{stage}_ns"] = stage_ns
        fields[f"{stage}_pj"] = stage_ns * matrix.number(f"{key}_dynamic_power")
        fields[f"{stage}_static_mw"] = matrix.number(f"{key}_static_power")
    return fields


def _memory(memory: _Section, name: str, size_bytes: int) -> dict[str, Any]:
    period_ns = memory.number("period", 1)
    return {
        f"{name}_bytes": max(64, memory.count("memory_size", size_bytes, minimum=0) or size_bytes),
        f"{name}_port_bytes": memory.count("data_width", 16),
        f"{name}_read_ns": period_ns * memory.count("read_latency_cycle", 8, minimum=0),
        f"{name}_write_ns": period_ns * memory.count("write_latency_cycle", 10, minimum=0),
        f"{name}_read_pj": memory.number("read_dynamic_energy"),
        f"{name}_write_pj": memory.number("write_dynamic_energy"),
        f"{name}_static_mw": memory.number("static_power", 1),
    }


def _memory_node(chip: _Section, core: _Section, core_count: int) -> int:
    node, addressed = (section.count("global_memory_switch_id", MEMORY_NODE, -math.inf) for section in (chip, core))
    if node != addressed:
        raise InputError(f"global_memory_switch_id is {node} for the chip but {addressed} for its cores.")
    if 0 <= node < core_count:
        raise InputError(f"global_memory_switch_id is {node}, which is also one of the {core_count} cores.")
    return node


def _network(network: _Section, folder: Path, core_count: int, memory_node: int) -> dict[str, Any]:
    rows, columns = network.pair("layout", None)
    if rows * columns != core_count:
        raise InputError(
            f"The mesh layout {rows} x {columns} has {rows * columns} cores, but core_cnt is {core_count}. "
            "Make them agree."
        )
    file_name = network.get("net_config_file_path")
    if not file_name or not isinstance(file_name, str):
        raise InputError("network_config.net_config_file_path must name the network file.")
    path = folder / PureWindowsPath(file_name).as_posix()
    document = keyed(read_json(path, LARGE_MESH_ADVICE), path.name)
    warn_ignored(path, ignored_keys(document, ("latency", "energy"), prefix=f"{path.name}:"))
    nodes = {str(node): index for index, node in enumerate([*range(core_count), memory_node])}
    fields: dict[str, Any] = {"mesh_rows": rows, "mesh_columns": columns, "flit_bytes": network.count("bus_width", 16)}
    for key, unit in (("latency", "ns"), ("energy", "pj")):
        table = _table(document.get(key, {}), nodes, f"{path.name}: {key}")
        if (
            key == "latency"
            and (listed := len(nodes.keys() & document.get(key, {}).keys() - {str(memory_node)})) < core_count
        ):
            warnings.warn(
                f"{path} gives latencies from {listed} cores, but core_cnt is {core_count}. "
                "As in pimsim-nn, the missing pairs take no time.",
                WorkbenchWarning,
                stacklevel=2,
            )
        # The line stands in for the table once the mesh is changed, and at once where it says the same.
        line = FlitCost.nearest(table, columns)
        fields |= {
            f"network_{term}_{unit}": value for term, value in zip(("fixed", "hop", "memory"), line, strict=True)
        }
        if not np.array_equal(table, line.table(core_count, columns)):
            fields[f"network_table_{unit}"] = table.tolist()
    return fields


def _table(sources: Any, nodes: Mapping[str, int], where: str) -> np.ndarray:
    if not isinstance(sources, Mapping) or not all(isinstance(row, Mapping) for row in sources.values()):
        raise InputError(f"{where} must be an object of objects, as [source][destination].")
    table = np.zeros((len(nodes), len(nodes)))
    for node in set(sources).union(*sources.values()) - nodes.keys():
        # A file for a larger mesh may be used, so other numbers are no mistake.
        if not re.fullmatch(r"0|-?[1-9][0-9]*", node):
            raise InputError(f"{where}: the key {shown(node)} is not the number of a node.")
    for source in sources.keys() & nodes.keys():
        row = table[nodes[source]]
        for destination, value in sources[source].items():
            if destination in nodes:
                plain = type(value) in (int, float) and 0 <= value < 1e300
                row[nodes[destination]] = value if plain else _number(value, f"{where}[{source}][{destination}]")
    return table
