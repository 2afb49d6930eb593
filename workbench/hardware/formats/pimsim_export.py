"""Writing a chip as pimsim-nn's configuration and network files.

Any crossbar chip can be written in this form. The files give the costs that it has under pimsim-nn's rules, with the
energy of off-chip links added to that of global memory. pimsim-nn has no weight sets, so each set is written as a
crossbar of its own.
"""

import json
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from workbench.hardware.crossbar import CrossbarHardware
from workbench.hardware.formats.pimsim_import import CORE_FIGURES, FRONT_END_POWERS, MEMORY_NODE, STAGES
from workbench.hardware.pricing.figures import Figures
from workbench.hardware.pricing.lowering import with_links_in_memory

CONFIG_FILE = "pimsim_config.json"
NETWORK_FILE = "pimsim_network.json"


def write_pimsim_config(chip: CrossbarHardware, directory: str | os.PathLike[str], mode: str = "latency") -> Path:
    """Write the files with which pimsim-nn runs this chip under its own rules, and return the configuration's path."""
    figures = with_links_in_memory(chip, chip.figures())
    run, network = chip.pimsim_run, chip.costs().network
    # pimsim-nn makes no use of the layout, and a mesh with a short last row has none that agrees with its cores.
    full = chip.mesh_rows * chip.mesh_columns == chip.core_count
    config = {
        "chip_config": {
            "core_cnt": chip.core_count,
            "global_memory_switch_id": MEMORY_NODE,
            "core_config": _core(chip, figures),
            "global_memory_config": _memory(chip, figures, "global_memory"),
            "network_config": {
                "bus_topology": "mesh",
                "bus_width": chip.flit_bytes,
                "layout": [chip.mesh_rows, chip.mesh_columns] if full else [1, chip.core_count],
                "net_config_file_path": NETWORK_FILE,
            },
        },
        "sim_config": {
            "sim_mode": {"throughput": 0, "latency": 1}[mode],
            "sim_time": run.sim_time_ms if run else 1.0,
            "latency_timeout_ms": run.latency_timeout_ms if run else 60000,
            "report_verbose_level": 0,
        },
    }
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / NETWORK_FILE).open("wb") as file:
        file.write(b'{"latency":{')
        file.writelines(_rows(network.latency_ns))
        file.write(b'},\n"energy":{')
        file.writelines(_rows(network.energy_pj))
        file.write(b"}}\n")
    (directory / CONFIG_FILE).write_text(json.dumps(config, indent=2), encoding="utf-8")
    return directory / CONFIG_FILE


def _common_period_ns(times_ns: Iterable[float]) -> float:
    """The longest period of which each time is a whole number, since pimsim-nn counts cycles."""
    return max(math.gcd(*(round(ns * 1e6) for ns in times_ns)), 1) / 1e6


def _core(chip: CrossbarHardware, figures: Figures) -> dict[str, Any]:
    return {
        "period": chip.clock_period_ns,
        "rob_size": chip.rob_size,
        "global_memory_switch_id": MEMORY_NODE,
        "vector_width": chip.vector_width,
        "vector_latency_cycle": chip.vector_step_cycles,
        **{key: figures[figure] / chip.clock_period_ns for figure, key in FRONT_END_POWERS.items()},
        **{key: figures[figure] for figure, key in CORE_FIGURES.items()},
        "matrix_config": _matrix(chip, figures),
        "local_memory_config": _memory(chip, figures, "local_memory"),
    }


def _matrix(chip: CrossbarHardware, figures: Figures) -> dict[str, Any]:
    # pimsim-nn's energy is power times time, so a stage that costs energy must last at least a picosecond.
    times_ns = {
        stage: figures[f"{stage}_ns"] or (0.001 if figures[f"{stage}_pj"] else 0.0)
        for stage in (*STAGES, "crossbar_read")
    }
    period_ns = _common_period_ns(times_ns.values())
    cycles = {stage: round(ns / period_ns) for stage, ns in times_ns.items()}
    read_ns = cycles["crossbar_read"] * period_ns
    while math.ceil(read_ns / period_ns) > cycles["crossbar_read"]:
        read_ns = math.nextafter(read_ns, 0)
    config = {
        "xbar_array_count": chip.crossbar_count * chip.weight_sets,  # pimsim-nn has no weight sets
        "period": period_ns,
        "xbar_size": [chip.crossbar_rows, chip.crossbar_columns],
        "cell_precision": chip.cell_bits,
        "pipeline_mode": chip.pipelined,
        "dac_resolution": chip.dac_bits if chip.keep_zero_passes else min(chip.dac_bits, chip.activation_bits),
        "dac_count": chip.used_dac_count,
        "adc_resolution": chip.adc_bits,
        "adc_count": chip.used_adc_count,
        "xbar_latency": read_ns,
        "xbar_read_power": figures["crossbar_read_pj"] / (read_ns or 1),
    }
    for stage, key in STAGES.items():
        config[f"{key}_latency_cycle"] = cycles[stage]
        config[f"{key}_dynamic_power"] = figures[f"{stage}_pj"] / (cycles[stage] * period_ns or 1)
        config[f"{key}_static_power"] = figures[f"{stage}_static_mw"]
    return config


def _memory(chip: CrossbarHardware, figures: Figures, name: str) -> dict[str, Any]:
    read_ns, write_ns = figures[f"{name}_read_ns"], figures[f"{name}_write_ns"]
    period_ns = _common_period_ns([read_ns, write_ns])
    return {
        "memory_size": min(getattr(chip, f"{name}_bytes"), 2**31 - 1),  # the most that a C int holds
        "data_width": getattr(chip, f"{name}_port_bytes"),
        "period": period_ns,
        "read_latency_cycle": round(read_ns / period_ns),
        "write_latency_cycle": round(write_ns / period_ns),
        "read_dynamic_energy": figures[f"{name}_read_pj"],
        "write_dynamic_energy": figures[f"{name}_write_pj"],
        "static_power": figures[f"{name}_static_mw"],
    }


def _rows(table: np.ndarray) -> Iterator[bytes]:
    """One at a time, since the format lists every pair of nodes."""
    nodes = [*map(str, range(len(table) - 1)), str(MEMORY_NODE)]
    for index, (source, row) in enumerate(zip(nodes, table, strict=True)):
        values = msgspec.json.encode(dict(zip(nodes, row.tolist(), strict=True)))
        yield b'%s\n"%s":%s' % (b"," * bool(index), source.encode(), values)
