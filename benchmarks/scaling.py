"""Each job runs at a usual size and at ten times that, in a process of its own. The layers are 3×3 convolutions of a
residual network, read from an ONNX file, and train at batch 32. The instructions are those of `cifar10_cnn` on `isaac`
at batch 10 and 100. The trials are of `lenet` on `systolic-64`.
"""

from __future__ import annotations

import cProfile
import gc
import gzip
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

import workbench as wb
from benchmarks._measure import WORKBENCH, command_cost, cpu_s, mebibytes
from benchmarks._tables import ROOT, table

Work = Callable[[], object]
CAP_BYTES = 4 * 2**30


class Job(NamedTuple):
    title: str
    counted: str
    size: int
    # From a size and an empty folder to the work that is measured, and how many of `counted` it has.
    prepare: Callable[[int, Path], tuple[Work, int]]


def _residual(convolutions: int) -> wb.Model:
    net = wb.Builder("residual")
    x = net.input((32, 16, 16))
    for _ in range(convolutions // 2):
        inner = net.conv(x, 32, 3, padding="same", activation="relu")
        x = net.add(x, net.conv(inner, 32, 3, padding="same"), activation="relu")
    return net.build(net.dense(net.global_average_pool(x), 10))


def _ok(result: wb.Result) -> None:
    if result.status != "ok":
        sys.exit(result.to_dict()["reason"])


def _deep(work: Callable[[Path, int], object]) -> Callable[[int, Path], tuple[Work, int]]:
    def prepare(layers: int, folder: Path) -> tuple[Work, int]:
        path = folder / "model.onnx"
        path.write_bytes(_residual(layers).to_onnx().SerializeToString())
        return lambda: work(path, layers), layers

    return prepare


def _on_crossbars(path: Path, layers: int) -> None:
    _ok(wb.evaluate(path, wb.load_hardware("isaac", core_count=layers), fidelity="simulate"))


def _reloaded(path: Path, _: int) -> None:
    chip = wb.load_hardware("isaac", core_count=16, crossbar_count=16, reload_weights=True)
    _ok(wb.evaluate(path, chip, fidelity="simulate"))


def _trained(preset: str) -> Callable[[Path, int], None]:
    return lambda path, _: _ok(wb.evaluate(wb.load_model(path, batch=32), preset, mode="training"))


def _cores(count: int, _: Path) -> tuple[Work, int]:
    model = wb.load_model("resnet18")
    return lambda: _ok(wb.evaluate(model, wb.load_hardware("isaac", core_count=count), fidelity="simulate")), count


def _devices(nodes: int, _: Path) -> tuple[Work, int]:
    model, cluster = wb.load_model("resnet50", batch=256 * nodes), wb.load_hardware("dgx-a100", node_count=nodes)
    return lambda: _ok(wb.evaluate(model, cluster)), 8 * nodes


def _batched(work: Callable[[wb.Model, Path], object]) -> Callable[[int, Path], tuple[Work, int]]:
    def prepare(batch: int, folder: Path) -> tuple[Work, int]:
        # In another process, so that this one's peak memory is the work's.
        run = [*WORKBENCH, "run", "cifar10_cnn", "--hw", "isaac", "--batch", str(batch), "--fidelity", "simulate"]
        count = json.loads(subprocess.check_output([*run, "--json"]))["instruction_count"]
        model = wb.load_model("cifar10_cnn", batch=batch)
        return lambda: work(model, folder), count

    return prepare


def _stored(model: wb.Model, folder: Path) -> None:
    wb.compile(model, "isaac").save(folder / "program")
    _ok(wb.simulate(folder / "program", "isaac"))


def _trials(count: int, folder: Path) -> tuple[Work, int]:
    def work() -> None:
        space = {"array_rows": wb.Range(4, 128), "array_columns": wb.Range(4, 128), "weight_port_bits": [32, 64, 128]}
        wb.sweep("lenet", "systolic-64", space, trials=count, sampler="nsga2", out=folder / "sweep", progress=False)
        wb.load_sweep(folder / "sweep").export(folder / "trials.csv")

    return work, count


JOBS = (
    Job("Analyze training", "layers", 100, _deep(lambda path, _: wb.analyze(path, mode="training"))),
    Job("Simulate, with a core for each layer", "layers", 100, _deep(_on_crossbars)),
    Job("Simulate, rewriting the weights of 16 cores", "layers", 100, _deep(_reloaded)),
    Job("Train on `systolic-64`", "layers", 100, _deep(_trained("systolic-64"))),
    Job("Train on `dgx-a100`", "layers", 100, _deep(_trained("dgx-a100"))),
    Job("Simulate ResNet-18 on `isaac`", "cores", 168, _cores),
    Job("Train ResNet-50 on `dgx-a100`", "devices", 8, _devices),
    Job("Verify", "instructions", 10, _batched(lambda model, _: _ok(wb.evaluate(model, "isaac", fidelity="verify")))),
    Job("Compile, save, load and simulate", "instructions", 10, _batched(_stored)),
    Job("Sweep, reopen and export", "trials", 200, _trials),
)


def _warm_up(folder: Path) -> None:
    """Loads every module and kernel, on a job too small to count."""
    model = _residual(2)
    wb.analyze(model, mode="training")
    wb.evaluate(model, "isaac", fidelity="verify")
    wb.evaluate(model.with_batch(8), "dgx-a100")
    wb.evaluate(model, "systolic-64", mode="training")
    _stored(model, folder)
    _trials(2, folder)[0]()


def measure(job: Job, size: int) -> None:
    """Prints the job's count, its function calls, its CPU time, and the memory that it adds to a process of its own."""
    with tempfile.TemporaryDirectory() as folder:
        _warm_up(Path(folder))
    before_mib = psutil.Process().memory_info().rss / 2**20
    times_s, peaks_mib = [], []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            work, count = job.prepare(size, Path(folder))
            gc.collect()
            times_s.append(cpu_s(work, repeats=1))
        peaks_mib.append(mebibytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
    with tempfile.TemporaryDirectory() as folder:
        profile = cProfile.Profile()
        profile.runcall(job.prepare(size, Path(folder))[0])
    calls = sum(entry.callcount for entry in profile.getstats())
    print(json.dumps([count, calls, statistics.median(times_s), peaks_mib[0] - before_mib]))


def growth() -> str:
    """*Calls* is the growth in Python's function calls, which the processor's caches and other load do not blur, but
    which leaves out the work inside kernels. Time is the median of three runs. Memory is what the first adds to the
    process at its peak, once every module is loaded.

    Two tables grow faster than this, and are small at the [limit](limits.md) on cores: a crossbar chip's network has an
    entry for each pair of cores, and a result one for each pair of core and layer.
    """
    rows = []
    for index, job in enumerate(JOBS):
        runs = []
        for size in job.size, 10 * job.size:
            code = f"from benchmarks.scaling import JOBS, measure; measure(JOBS[{index}], {size})"
            runs.append(json.loads(command_cost([sys.executable, "-c", code])[2].splitlines()[-1]))
        (count, calls, time_s, peak_mib), (more, more_calls, more_s, more_mib) = runs
        rows.append(
            [
                job.title,
                f"{count:,} to {more:,} {job.counted}",
                f"{more_calls / calls:.1f}×",
                f"{time_s:.2f} to {more_s:.2f}",
                f"{more_s / time_s:.1f}×",
                f"{peak_mib:,.0f} to {more_mib:,.0f}",
                f"{more_mib / peak_mib:.1f}×",
            ]
        )
    return table(["Job", "Size", "Calls", "CPU time, s", "Growth", "Memory, MiB", "Growth"], rows)


def _oversized(folder: Path) -> Iterator[tuple[str, list[str | Path]]]:
    """Each input, and the arguments of a command that meets it."""
    from onnx import TensorProto, helper

    for name in "large.onnx", "large.yaml":
        with (folder / name).open("wb") as file:
            file.truncate(8 * 2**30)
    yield "An ONNX file of 8 GiB", ["run", folder / "large.onnx", "--hw", "isaac"]
    yield "A hardware file of 8 GiB", ["run", "lenet", "--hw", folder / "large.yaml"]

    (folder / "program.json.gz").write_bytes(gzip.compress(b" " * 2**26) * 256)
    yield "A program that decompresses to 16 GiB", ["simulate", folder / "program.json.gz", "--hw", "isaac"]

    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 8])] for name in ("0", "1000000")]
    graph = helper.make_graph([], "chain", *ends)
    for index in range(1_000_000):
        graph.node.add(op_type="Relu", input=[str(index)], output=[str(index + 1)])
    (folder / "chain.onnx").write_bytes(helper.make_model(graph).SerializeToString())
    yield "A model of 1,000,000 nodes", ["run", folder / "chain.onnx", "--hw", "isaac"]

    run = ["run", "resnet18", "--hw", "isaac"]
    yield "ResNet-18 at batch 100,000", [*run, "--batch", "100000"]
    yield "ResNet-18 at batch 400, which is too many instructions", [*run, "--batch", "400", "--fidelity", "simulate"]
    yield "1,000,000 cores", [*run, "--set", "core_count=1000000"]
    sweep = ["sweep", "lenet", "--hw", "isaac", "--out", folder / "sweep", "--vary", "core_count=1:4096:1"]
    sweep += ["--vary", "crossbar_count=1:512:1", "--vary", "crossbar_size=16:512:1"]
    yield "A grid of 10⁹ designs", [*sweep, "--sampler", "grid", "--trials", str(2 * 10**9)]
    yield "A search of 10⁶ trials", [*sweep, "--trials", str(10**6)]


def refusals() -> str:
    """Input past a [limit](limits.md) is given to a command whose address space is capped at 4 GiB. The time is wall
    time, with the command's start.
    """

    def cap() -> None:
        resource.setrlimit(resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES))

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for title, arguments in _oversized(Path(folder)):
            start_s = time.perf_counter()
            command = [*WORKBENCH, *arguments]
            ended = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap, cwd=ROOT, timeout=120)
            said = ended.stdout + ended.stderr
            print(f"{title}: {said.strip()}", flush=True)
            if ended.returncode not in (1, 2) or "Traceback" in said or "out of memory" in said:
                sys.exit(f"{title} was not refused.")
            outcome = "Bad input" if ended.returncode == 2 else "`unsupported`"
            rows.append([title, outcome, f"{time.perf_counter() - start_s:.1f}"])
    return table(["Input", "Refused as", "Time, s"], rows)


TABLES = (growth, refusals)
