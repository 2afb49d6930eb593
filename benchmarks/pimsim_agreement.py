"""The same programs run in pimsim-nn and in our simulator, under
[`rules: pimsim-nn`](../methods/simulator.md#two-sets-of-rules). Differences are relative, and without their sign. Time
is the latency or, in throughput mode, the simulated time over the count of outputs.
"""

from __future__ import annotations

import csv
import itertools
import json
import shutil
import statistics
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import workbench as wb
from benchmarks._references import ask, digest, reference
from benchmarks._tables import table
from workbench.crossbar.peer import run_pimsim

EXACT = 1e-9  # pimsim-nn prints ten digits.
_ROB_SIZES = (1, 4, 16)


class Errors(NamedTuple):
    """Absolute and relative."""

    latency: float
    energy: float


def rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def errors(row: Mapping[str, Any], program: Path, config: Path) -> Errors:
    """Against a row of pimsim-nn's results. In throughput mode, its latency is the time over the outputs."""
    with warnings.catch_warnings(action="ignore", category=wb.WorkbenchWarning):
        values = wb.simulate(program, config).to_dict()
    if row["latency_ns"]:
        time_ratio = values["latency_ms"] * 1e6 / float(row["latency_ns"])
    else:
        time_ratio = float(row["sim_time_ms"]) / int(row["samples"]) / values["latency_ms"]
    return Errors(abs(time_ratio - 1), abs(values["energy_pj"] / float(row["energy_pj"]) - 1))


def case_errors(folder: Path) -> dict[str, Errors]:
    found = rows(folder / "expected.csv")
    return {row["case"]: errors(row, folder / row["program"], folder / row["config"]) for row in found}


def pimcomp_errors(folder: Path, mode: str, without: str | None = None) -> list[Errors]:
    return [
        errors(row, folder / row["program_file"], folder / row["config_file"])
        for row in rows(folder / "baseline.csv")
        if row["program_file"] and row["sim_mode"] == mode and row["model"] != without
    ]


def _mix_errors(folder: Path) -> list[Errors]:
    programs = sorted(folder.glob("programs/random_*.json.gz"))
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(folder / "configs", scratch, dirs_exist_ok=True, copy_function=shutil.copyfile)
        configs = []
        for source, size in itertools.product(sorted(folder.glob("configs/random_*.json")), _ROB_SIZES):
            config = json.loads(source.read_bytes())
            config["chip_config"]["core_config"]["rob_size"] = size
            configs.append(Path(scratch, f"{source.stem}_as_{size}.json"))
            configs[-1].write_text(json.dumps(config))
        mixes = list(itertools.product(programs, configs))

        def run(binary: Path) -> list[tuple[float, float]]:
            reports = (run_pimsim(str(binary), *mix, 60) for mix in mixes)
            return [(report["latency_ms"], report["energy_pj"]) for report in reports]

        theirs = ask("pimsim", "mixes", run, digest(path.read_bytes() for path in programs + configs))
        return [
            errors({"latency_ns": 1e6 * latency_ms, "energy_pj": energy_pj}, *mix)
            for mix, (latency_ms, energy_pj) in zip(mixes, theirs, strict=True)
        ]


def _summary(groups: Mapping[str, Sequence[Errors]]) -> str:
    def cells(found: Sequence[Errors]) -> list[object]:
        counts = len(found), sum(max(each) <= EXACT for each in found), sum(max(each) > 0.02 for each in found)
        columns = zip(*found, strict=True)
        return [*counts, *(x for each in columns for x in (f"{statistics.median(each):.3%}", f"{max(each):.2%}"))]

    header = "Programs", "Runs", "Exact", "Over 2%", "Time, median", "Time, worst", "Energy, median", "Energy, worst"
    return table(header, ([title, *cells(found)] for title, found in groups.items()))


def cases() -> str:
    """A *directed* program tests one rule. The random pipelines have 4 to 16 cores. *Remixed* runs each of them under
    every other's configuration too, at a `rob_size` of 1, 4 and 16.

    pimsim-nn repeats a stalled scalar instruction every cycle, and we run it once. Other differences start where
    requests reach a memory at the same instant and are served in another order, which weighs most on short programs.
    """
    folder = reference("pimsim-nn/cases")
    found = case_errors(folder)
    stalled = found.pop("scalar_replay_rob4")
    return _summary(
        {
            "Directed, each of one rule": [each for case, each in found.items() if "random" not in case],
            "Directed, with a stalled scalar": [stalled],
            "Random pipelines": [each for case, each in found.items() if "random" in case],
            "Random pipelines, remixed": _mix_errors(folder),
        }
    )


def pimcomp_programs() -> str:
    """These are whole networks, as the PIMCOMP compiler wrote them."""
    folder = reference("pimcomp")
    return _summary({f"PIMCOMP's, {mode} mode": pimcomp_errors(folder, mode) for mode in ("latency", "throughput")})


TABLES = (cases, pimcomp_programs)
