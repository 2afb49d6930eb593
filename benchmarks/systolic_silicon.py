"""The [systolic presets](../systolic.md) with physical rules stand beside published figures. NVDLA's are its vendor's
estimates at 1 GHz (nvdla/doc, commit 31f5740). Eyeriss's are measured, on the convolutions alone, at batch 4 for
AlexNet and 3 for VGG-16 (Chen et al., JSSC 2017).

Two constants are **calibrated on these rows**: the area along an array's edges, and the clock tree's energy. They do
not move the rates. `python -m benchmarks.systolic_silicon` prints them, for
`workbench/hardware/pricing/systolic_physical.py`.
"""

import functools
import math
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

import workbench as wb
from benchmarks._tables import table
from workbench.hardware.pricing.systolic_physical import OVERHEADS, Overheads, physical_costs
from workbench.systolic.from_graph import workload_of
from workbench.systolic.physical.planning import Aim, best_plan
from workbench.systolic.physical.report import Run
from workbench.systolic.physical.stages import stages_of

_FIRST_GUESS = Overheads(1e3, 100)
_VGG16 = ((64, 64), (128, 128), (256,) * 3, (512,) * 3, (512,) * 3)


class Published(NamedTuple):
    design: str  # The rows of one design are left out of a fit together.
    preset: str
    fields: dict[str, float]
    model: str
    area_mm2: float
    samples_s: float
    power_mw: float | None


def _nvdla(rows: int, columns: int, kib: int, gb_s: int, samples_s: float, *figures: float) -> list[Published]:
    fields = {
        "array_rows": rows, "array_columns": columns, "shared_memory_bytes": kib << 10, "global_memory_gb_s": gb_s,
    }  # fmt: skip
    design, (old_mm2, new_mm2, power_mw) = f"NVDLA, {rows * columns:,} MACs", figures
    return [
        Published(design, "nvdla", fields | {"technology_nm": 28}, "resnet50", old_mm2, samples_s, None),
        Published(design, "nvdla", fields | {"technology_nm": 16}, "resnet50", new_mm2, samples_s, power_mw),
    ]


# NVIDIA's estimates are in primer.rst of nvdla/doc, 31f5740. Eyeriss's measurements are Chen et al.'s, JSSC 2017.
PUBLISHED = (
    *_nvdla(64, 32, 512, 20, 269, 5.5, 3.3, 291),
    *_nvdla(32, 16, 256, 10, 93, 2.3, 1.4, 80),
    *_nvdla(8, 8, 128, 1, 7.3, 0.91, 0.55, 21),
    Published("Eyeriss", "eyeriss", {}, "alexnet_conv", 12.25, 34.7, 278),
    Published("Eyeriss", "eyeriss", {}, "vgg16_conv", 12.25, 0.696, 236),
)


@functools.cache
def _model(name: str) -> wb.Model:
    """Eyeriss ran the convolutions alone, of the first AlexNet with its groups."""
    net = wb.Builder(name)
    if name == "alexnet_conv":
        x = net.max_pool(net.conv(net.input((3, 227, 227)), 96, 11, stride=4, activation="relu"), 3, stride=2)
        x = net.max_pool(net.conv(x, 256, 5, padding=2, groups=2, activation="relu"), 3, stride=2)
        for channels, groups in (384, 1), (384, 2), (256, 2):
            x = net.conv(x, channels, 3, padding=1, groups=groups, activation="relu")
        return net.build(x).with_batch(4)
    if name == "vgg16_conv":
        x = net.input((3, 224, 224))
        for index, block in enumerate(_VGG16):
            x = net.max_pool(x, 2) if index else x
            for channels in block:
                x = net.conv(x, channels, 3, padding=1, activation="relu")
        return net.build(x).with_batch(3)
    return wb.load_model(name)


@functools.cache
def _plan(chip: wb.Hardware, model: str):
    """One for all overheads. They only break ties between tilings, but those steps would stall a fit."""
    return best_plan(stages_of(workload_of(_model(model), "physical")), chip, physical_costs(chip), Aim())


def factors(row: Published, overheads: Overheads = OVERHEADS) -> dict[str, float]:
    """Ours over the published figure."""
    chip, model = wb.load_hardware(row.preset, **row.fields), _model(row.model)
    costs = physical_costs(chip, overheads)
    run = Run(_plan(chip, row.model), chip, costs)
    time_ns = run.plan.cycles * chip.clock_period_ns
    found = {"rate": model.batch * 1e9 / time_ns / row.samples_s, "area": sum(costs.area_mm2.values()) / row.area_mm2}
    return found | ({"power": run.batch_pj / time_ns / row.power_mw} if row.power_mw else {})


def fit(rows: Sequence[Published]) -> Overheads:
    """Least squares of the logarithms of area and power, with equal weight for each design."""

    def errors(logs: np.ndarray) -> list[float]:
        found = [factors(row, Overheads(*np.exp(logs))) for row in rows]
        each = [(row.design, name, x[name]) for row, x in zip(rows, found, strict=True) for name in x if name != "rate"]
        counts = Counter((design, name) for design, name, _ in each)
        return [math.log(factor) / math.sqrt(counts[design, name]) for design, name, factor in each]

    solved = least_squares(errors, np.log(_FIRST_GUESS))
    return Overheads(*(float(f"{value:.3g}") for value in np.exp(solved.x)))


def mean_factor(values: Sequence[float]) -> float:
    return statistics.fmean(max(value, 1 / value) for value in values)


def chips() -> str:
    """*Ours ÷* is our figure over the published one to its left. In brackets is that factor when the fit has seen no
    row of the design, which is the better guide for a new chip.

    Our rates are mostly high. NVIDIA's estimate sends more through DRAM than our tiles do, which weighs most at 1 GB/s.
    On VGG-16, Eyeriss reached a third of its peak, and we do not model its row-stationary mapping. Our power is too
    high for NVDLA and too low for Eyeriss, whose elements have scratchpads that we lack. The form of the model, and the
    description of both presets, were chosen with these rows in view.
    """
    unseen = {name: fit([x for x in PUBLISHED if x.design != name]) for name in {row.design for row in PUBLISHED}}
    rows = []
    for row in PUBLISHED:
        ours, left_out = factors(row), factors(row, unseen[row.design])
        node_nm = wb.load_hardware(row.preset, **row.fields).technology_nm
        cells = [f"{row.design}, {node_nm:g} nm", f"`{row.model}`", f"{row.samples_s:g}", f"{ours['rate']:.2f}"]
        for name, value in ("area", row.area_mm2), ("power", row.power_mw):
            cells += [f"{value:g}", f"{ours[name]:.2f} ({left_out[name]:.2f})"] if value else ["", ""]
        rows.append(cells)
    return table(["Chip", "Model", "Samples/s", "Ours ÷", "mm²", "Ours ÷", "mW", "Ours ÷"], rows)


def tpu() -> str:
    """The first TPU ran no public network, so its figures are only bounds. It is no part of the calibration."""
    chip, model = wb.load_hardware("tpu-v1"), wb.load_model("resnet50", batch=32)
    ours = wb.evaluate(model, chip, mode="throughput").to_dict()
    roofline = chip.roofline().peak_flops_s / (2 * model.macs / model.batch)
    rows = [
        [
            "ResNet-50 at batch 32, samples/s",
            f"{ours['throughput_samples_s']:,.0f}",
            f"{roofline:,.0f} at its peak rate",
        ],
        ["Area, mm²", f"{ours['area_mm2']:.0f}", "a die of under 331"],
        ["Power, W", f"{ours['power_mw'] / 1000:.0f}", "40 when busy, of which 28 when idle"],
    ]
    return table(["`tpu-v1`", "Ours", "The chip"], rows)


TABLES = (chips, tpu)

if __name__ == "__main__":
    print(fit(PUBLISHED))
