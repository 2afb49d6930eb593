"""The timing simulator and pimsim-nn run the same files."""

from __future__ import annotations

import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import workbench as wb
from benchmarks._measure import WORKBENCH, command_cost, cpu_s
from benchmarks._references import ask, digest, program_digest, reference, timed_label
from benchmarks._tables import table


def _in_memory(path: Path, config: Path) -> tuple[int, float]:
    """The instructions, and the CPU seconds that simulating them takes."""
    program, chip = wb.load_program(path), wb.load_hardware(config)
    return len(program.instructions), cpu_s(lambda: wb.simulate(program, chip), repeats=5)


def _compare(name: str, path: Path, config: Path, inputs: str) -> str:
    def run_peer(binary: Path) -> list[float]:
        seconds, peak_mib, report = command_cost([binary, path, config])
        # Its own clock is the wall's, which runs on while the machine does other work.
        loop_s = min(seconds, float(re.findall(r"execution time:(\S+)s", report)[0]))
        return [round(figure, 2) for figure in (loop_s, seconds, peak_mib)]

    loop_s, peer_s, peer_mib = ask("pimsim", f"time of {name}", run_peer, inputs)
    # Apart, as this process must stay small for `command_cost`. This also fills Numba's cache.
    with ProcessPoolExecutor(1) as process:
        count, loaded_s = process.submit(_in_memory, path, config).result()
    command_s, command_mib, _ = command_cost([*WORKBENCH, "simulate", path, "--hw", config, "--json"])
    rates = f"{count / loaded_s / 1e6:.1f} million", f"{round(count / loop_s, -3):,.0f}"
    rows = [
        ["Instructions a second, in memory", *rates, f"{loop_s / loaded_s:.0f}"],
        ["Whole command, CPU s", f"{command_s:.1f}", f"{peer_s:.1f}", f"{peer_s / command_s:.1f}"],
        ["Peak MiB", f"{command_mib:,.0f}", f"{peer_mib:,.0f}", f"{peer_mib / command_mib:.1f}"],
    ]
    return table([f"{name}: {count:,} instructions", "Ours", timed_label("pimsim-nn", "pimsim"), "Gain"], rows)


def pimcomp_program() -> str:
    """PIMCOMP's program is one gzip file of JSON, and reading that takes most of our command's time."""
    path = reference("pimcomp/programs/resnet18_pimcomp144_element_GA.json.gz")
    config = reference("pimcomp/configs/pimcomp144_latency.json")
    return _compare("PIMCOMP's ResNet-18", path, config, digest([path.read_bytes(), config.read_bytes()]))


def own_program() -> str:
    """Our program is a folder of `.pim` files."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        command_cost([*WORKBENCH, "compile", "resnet18", "--hw", "pimcomp", "--out", folder])
        return _compare("Our ResNet-18", folder, folder / "pimsim_config.json", program_digest(folder))


TABLES = (pimcomp_program, own_program)
