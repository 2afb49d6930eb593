"""The array's cycles are compared with those of SCALE-Sim 3.0.0, for 24 random convolutions on one array of 8 to 64
rows and columns, with ample memory and bandwidth.
"""

import csv
import statistics
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import workbench as wb
from benchmarks._designs import pick
from benchmarks._references import ask, digest
from benchmarks._tables import table

DATAFLOWS = {"weight": "ws", "output": "os", "input": "is"}
CASE_COUNT = 24
_SIDES = (8, 12, 16, 32, 64)
_CONFIG = """
[general]
run_name = run
[run_presets]
InterfaceBandwidth = CALC
UseRamulatorTrace = False
[architecture_presets]
ArrayHeight = {rows}
ArrayWidth = {columns}
Dataflow = {dataflow}
IfmapSramSzkB = 1024
FilterSramSzkB = 1024
OfmapSramSzkB = 1024
IfmapOffset = 0
FilterOffset = 10000000
OfmapOffset = 20000000
ReadRequestBuffer = 32
WriteRequestBuffer = 32
[sparsity]
SparsitySupport = False
[layout]
""" + "".join(
    f"{operand}CustomLayout = False\n"
    + "".join(f"{operand}SRAMBank{key} = 8\n" for key in ("Bandwidth", "Num", "Port"))
    for operand in ("Ifmap", "Filter")
)


class Case(NamedTuple):
    rows: int
    columns: int
    side: int
    kernel: int
    stride: int
    inputs: int
    outputs: int

    @property
    def is_thin(self) -> bool:
        """Whether two positions could share the columns."""
        return 2 * self.outputs <= self.columns


def cases() -> list[Case]:
    found = []
    for seed in range(CASE_COUNT):
        rng = np.random.default_rng(seed)
        kernel, stride, positions = pick(rng, (1, 1, 3, 3, 5)), pick(rng, (1, 1, 2)), pick(rng, (1, 4, 7, 14, 20))
        channels = pick(rng, (3, 16, 24, 64)), pick(rng, (4, 20, 32, 48, 100))
        side = (positions - 1) * stride + kernel
        found.append(Case(pick(rng, _SIDES), pick(rng, _SIDES), side, kernel, stride, *channels))
    return found


def our_cycles(case: Case, dataflow: str, overlap_passes: bool = False) -> int:
    net = wb.Builder("layer")
    model = net.build(
        net.conv(net.input((case.inputs, case.side, case.side)), case.outputs, case.kernel, stride=case.stride)
    )
    fields = {"array_rows": case.rows, "array_columns": case.columns, "overlap_passes": overlap_passes}
    chip = wb.load_hardware("edge-npu", core_count=1, dataflow=dataflow, global_memory_gb_s=1e5, **fields)
    return int(wb.evaluate(model, chip).layers["array_compute_cycles"].sum())


def _run(python: Path, dataflow: str) -> list[int]:
    cycles = []
    for case in cases():
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "chip.cfg").write_text(_CONFIG.format(dataflow=DATAFLOWS[dataflow], **case._asdict()))
            sizes = case.side, case.side, case.kernel, case.kernel, case.inputs, case.outputs, case.stride
            (folder / "layers.csv").write_text(f"header\nlayer,{','.join(map(str, sizes))},\n")
            (folder / "layout.csv").write_text("header\n")
            files = "-c", "chip.cfg", "-t", "layers.csv", "-l", "layout.csv", "-p", "out", "-s", "N"
            subprocess.run([python, "-m", "scalesim.scale", *files], cwd=folder, check=True, capture_output=True)
            with (folder / "out/run/COMPUTE_REPORT.csv").open() as report:
                (row,) = csv.DictReader(report, skipinitialspace=True)
            cycles.append(int(row["Total Cycles"]) - int(row["Stall Cycles"]))
    return cycles


def their_cycles(dataflow: str) -> list[int]:
    inputs = digest([repr(cases()).encode(), _CONFIG.encode()])
    return ask("scalesim", f"cycles with {dataflow} stationary", partial(_run, dataflow=dataflow), inputs)


def cycles() -> str:
    """A layer is *thin* if its output channels fill at most half of the columns. The error is for the other layers,
    with `overlap_passes: false`.

    That error is one cycle, as SCALE-Sim counts from 0. The last two columns show what our
    [two other conventions](../methods/systolic.md#physical-rules) gain: a thin layer's positions are computed side by
    side, and passes overlap.
    """
    rows = []
    for dataflow in DATAFLOWS:
        pairs = list(zip(cases(), their_cycles(dataflow), strict=True))
        errors = [abs(our_cycles(case, dataflow) / theirs - 1) for case, theirs in pairs if not case.is_thin]
        thin = [our_cycles(case, dataflow) / theirs for case, theirs in pairs if case.is_thin]
        overlapped = [our_cycles(case, dataflow, True) / theirs for case, theirs in pairs if not case.is_thin]
        ranges = (f"{min(ratios):.2f} to {max(ratios):.2f}" for ratios in (thin, overlapped))
        rows.append([f"`{dataflow}`", len(errors), f"{statistics.median(errors):.2%}", f"{max(errors):.2%}", *ranges])
    return table(["Dataflow", "Layers", "Median error", "Worst", "Thin layers, ours ÷", "Overlapped, ours ÷"], rows)


TABLES = (cycles,)
