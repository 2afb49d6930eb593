"""We repeat recorded runs of SimDIT (VeriGOOD-ML commit 977a36e): ResNet-18 and ResNet-50, in inference and training,
on eight designs. Its training specs were rebuilt, and reproduce its published results. The tests also hold our closed
forms equal to a tile-by-tile replay, and the tile search to trying every candidate.
"""

from __future__ import annotations

import contextlib
import functools
import gzip
import importlib
import io
import json
import math
import sys
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

import workbench as wb
from benchmarks._measure import cpu_s
from benchmarks._references import ask, digest, reference, timed_label
from benchmarks._tables import table
from workbench.hardware.systolic import SystolicHardware
from workbench.systolic.export import write_simdit
from workbench.systolic.from_graph import workload_of
from workbench.systolic.kernels import Counts, Product
from workbench.systolic.simdit.array import ArrayTile, machine_of, product_cost
from workbench.systolic.simdit.simd import VectorTile, vector_cost

PUBLISHED_SHARE = 0.595  # Of ResNet-50's training outside the array, in the abstract of arXiv 2306.16767.
_RESNET50 = "resnet50_training_upstream_like"


def _data(path: str) -> Path:
    return reference(f"simdit/data/{path}")


@functools.cache
def _spec(name: str) -> wb.Model:
    with warnings.catch_warnings(action="ignore", category=wb.WorkbenchWarning):
        return wb.load_model(_data(f"specs/{name}.json.gz"))


def runs() -> list[Any]:
    """SimDIT's recorded totals."""
    return list(pd.read_csv(_data("expected.csv")).itertuples())


def inputs_of(run: Any) -> tuple[wb.Model, Any]:
    return _spec(run.spec).with_batch(run.batch), wb.load_hardware(_data(f"hardware/{run.hardware}.json"))


def _edge_excess_bits(counts: Counts, layer: Mapping[str, Any], chip: SystolicHardware) -> float:
    """What SimDIT adds to a product's SRAM traffic by rounding some axes up to whole tiles, in each buffer others."""

    def excess(*axes: str) -> float:
        tiles = [(layer[axis], layer[f"tile_{axis}"]) for axis in axes]
        return math.prod(math.ceil(size / tile) * tile / size for size, tile in tiles) - 1

    sum_bits = 2 * counts.array_slots / chip.array_rows * chip.partial_sum_bits
    return (
        counts.input_buffer_bits * excess("oc")
        + counts.weight_buffer_bits * excess("oh", "ow")
        + sum_bits * excess("ic", "kh", "kw")
    )


def with_its_tiles(run: Any) -> pd.DataFrame:
    """Our counts for each layer of a run, their sums, and how SimDIT's SRAM traffic differs."""
    model, chip = inputs_of(run)
    layers = pd.read_csv(_data(f"layers/{Path(run.layers_file).name}")).query("total_cycles > 0").fillna(1)
    workload, rows = workload_of(model), []
    for step, layer in zip(workload.steps, layers.to_dict("records"), strict=True):
        sizes = ArrayTile(*(int(layer[f"tile_{axis}"]) for axis in ArrayTile._fields))
        if isinstance(step.kernel, Product):
            counts = product_cost(step.kernel, machine_of(chip), tile=sizes)[0]
            has_edges = any(layer[axis] % size for axis, size in sizes._asdict().items())
            excess_bits = _edge_excess_bits(counts, layer, chip)
        else:
            plane = step.kernel.plane if "global" in step.operation else (sizes.oh, sizes.ow)
            counts = vector_cost(step.kernel, chip, workload.is_training, VectorTile(sizes.n, sizes.oc, *plane))[0]
            has_edges, excess_bits = False, 0
        beside = {"has_edges": has_edges, "edge_excess_bits": excess_bits, "its_sram_bits": layer["sram_bits"]}
        rows.append(counts._asdict() | beside | {"cycles": counts.cycles})
    ours = pd.DataFrame(rows)
    return ours.assign(
        dram_bits=ours.filter(like="dram").sum(axis=1),
        sram_bits=ours.loc[:, "input_buffer_bits":"instruction_bits"].sum(axis=1),
    )


def _layers(model: wb.Model, chip: Any, **options: str) -> pd.DataFrame:
    with warnings.catch_warnings(action="ignore", category=wb.WorkbenchWarning):
        return wb.evaluate(model, chip, **options).layers


def counts() -> str:
    """All rows but the last use the tiles that SimDIT chose.

    Our DRAM traffic is lower because partial sums stay on the chip when there is one tile of positions. Our SRAM
    traffic is lower because SimDIT counts an edge tile as a whole one: along output channels in the input buffer,
    output positions in the weight buffer, and input channels and taps in the output buffer. That weighs most in
    inference on arrays of 16 rows.
    """
    ratios = []
    for run in runs():
        ours = with_its_tiles(run).sum()
        ratios.append(
            {
                "Cycles": ours.cycles / run.total_cycles,
                "DRAM traffic": ours.dram_bits / run.dram_bits,
                "SRAM traffic": ours.sram_bits / run.sram_bits,
                "The input buffer's": ours.input_buffer_bits / run.ibuf_bits,
                "The weight buffer's": ours.weight_buffer_bits / run.wbuf_bits,
                "The output buffer's": ours.output_buffer_bits / run.obuf_bits,
                "SRAM traffic, with its rounding added": (ours.sram_bits + ours.edge_excess_bits) / run.sram_bits,
                "SRAM traffic, with our fills and drains": (ours.sram_bits + ours.dram_bits) / run.sram_bits,
                "Cycles, with our own tiles": _layers(*inputs_of(run)).cycles.sum() / run.total_cycles,
            }
        )
    errors = pd.DataFrame(ratios) - 1
    rows = ([title, f"{x.min():+z.1%}", f"{x.max():+z.1%}", (x.abs() > 0.04).sum()] for title, x in errors.items())
    return table([f"Ours against SimDIT's, over {len(errors)} runs", "Least", "Most", "Runs off by over 4%"], rows)


def share_outside_the_array() -> float:
    layers = _layers(_spec(_RESNET50).with_batch(32), _data("hardware/training_08.json"), mode="training")
    return float((layers.simd_compute_cycles + layers.simd_stall_cycles).sum() / layers.cycles.sum())


def published() -> str:
    """SimDIT's paper (arXiv 2306.16767) gives the share of a training step that is spent outside the array."""
    row = ["Cycles outside the array", f"{share_outside_the_array():.1%}", f"{PUBLISHED_SHARE:.1%}"]
    return table(["ResNet-50 training at batch 32 on a 64 × 64 array", "Ours", "Published"], [row])


def _simdit_cycles(source: Path, spec: dict[str, Any], hardware: str, batch: int) -> float:
    if str(source) not in sys.path:
        sys.path.append(str(source))
    design = json.loads(_data(f"hardware/{hardware}.json").read_bytes())
    flags = importlib.import_module("layer_object").TilingFlags(True, batch)
    # It prints as it goes, and writes a file where it runs.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()):
        totals, _ = importlib.import_module("simulation").simulate(spec, design, True, flags, False)
    return float(totals[-2])


def _exported_cycles(model: wb.Model, designs: list[tuple[str, int]]) -> list[float]:
    """SimDIT's cycles for our export of a training step, on each design and batch."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        write_simdit(model.training_graph(optimizer="sgd"), path := Path(folder, "spec.json"))
        text = path.read_bytes()

    def run(source: Path) -> list[float]:
        return [_simdit_cycles(source, json.loads(text), *design) for design in designs]

    return ask("simdit", f"our {model.name}", run, digest([text, repr(designs).encode()]))


def _folded_resnet18() -> wb.Model:
    net = wb.Builder("folded resnet18")
    x = net.max_pool(
        net.conv(net.input((3, 224, 224)), 64, 7, stride=2, padding=3, activation="relu"), 3, stride=2, padding=1
    )
    for width, stride in ((64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)):
        y = net.conv(net.conv(x, width, 3, stride=stride, padding=1, activation="relu"), width, 3, padding=1)
        x = net.add(y, x if stride == 1 else net.conv(x, width, 1, stride=stride), activation="relu")
    return net.build(net.dense(net.global_average_pool(x), 1000))


def exports() -> str:
    """Training steps with SGD are exported by us, and run by SimDIT itself."""
    own = [run for run in runs() if run.spec == "resnet18_training"]
    designs = [(run.hardware, int(run.batch)) for run in own]
    cycles = _exported_cycles(wb.load_model("resnet18"), designs)
    worst = max(abs(found / run.total_cycles - 1) for found, run in zip(cycles, own, strict=True))
    rows = [["`resnet18`", f"{cycles[0]:,.0f}", f"{worst:.3%} over {len(own)} runs"]]
    for title, model in ("With batch norm folded", _folded_resnet18()), ("`cifar10_cnn`", wb.load_model("cifar10_cnn")):
        rows.append([title, f"{_exported_cycles(model, designs[:1])[0]:,.0f}", ""])
    return table(["Our export", "SimDIT's cycles on its first design", "Most off the rebuilt spec's"], rows)


def speed() -> str:
    """This is ResNet-50 in training at batch 32 under SimDIT's rules, with the tile search."""
    sizes = iter(range(2**18 + 64, 2**19, 64))

    def new_design_s(model: wb.Model, chip: wb.Hardware) -> float:
        with warnings.catch_warnings(action="ignore", category=wb.WorkbenchWarning):
            wb.evaluate(model, chip, mode="training")
            return cpu_s(lambda: wb.evaluate(model, chip.replace(input_buffer_bytes=next(sizes)), mode="training"), 7)

    text = gzip.decompress(_data(f"specs/{_RESNET50}.json.gz").read_bytes())
    spec, design = json.loads(text), wb.load_hardware(_data("hardware/training_01.json"))

    def peer_s(source: Path) -> float:
        return round(cpu_s(lambda: _simdit_cycles(source, spec, "training_01", 32), 7), 4)

    times_s = {
        "Ours, from the zoo": new_design_s(wb.load_model("resnet50", batch=32), wb.load_hardware("systolic-64")),
        "Ours, from SimDIT's spec": new_design_s(_spec(_RESNET50).with_batch(32), design),
        timed_label("SimDIT's model call", "simdit"): ask("simdit", "time of ResNet-50", peer_s, digest([text])),
    }
    return table(["A new design", "CPU ms"], ([title, f"{1e3 * seconds:.0f}"] for title, seconds in times_s.items()))


TABLES = (counts, published, exports, speed)
