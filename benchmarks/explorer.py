"""The explorer is timed in real JupyterLab and Chromium."""

import compileall
import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import workbench as wb
from benchmarks._measure import WORKBENCH, command_cost
from benchmarks._references import Missing
from benchmarks._release import RELEASE, released_source
from benchmarks._tables import ROOT, table
from tests.widgets.lab import opened

_ESTIMATE = (WORKBENCH[0], "-P", *WORKBENCH[1:], "run", "resnet18", "--hw", "isaac")
# Timed in the page, from the key press to the frame that follows the change of the numbers.
_STOPWATCH = """() => {
    window.moved = new Promise(done => document.addEventListener("keydown", ({ timeStamp }) => {
        const observer = new MutationObserver(() => {
            observer.disconnect();
            requestAnimationFrame(() => done(performance.now() - timeStamp));
        });
        observer.observe(document.querySelector(".wb-numbers"), { childList: true });
    }, { once: true, capture: true }));
}"""
# Every move reaches a chip that has not been evaluated before, and that fits.
_MOVES = [
    *[("core_count", "ArrowRight")] * 4,
    ("crossbar_count", "ArrowRight"),
    *[("core_count", "ArrowLeft")] * 7,
    ("crossbar_size", "ArrowRight"),
    *[("crossbar_count", "ArrowLeft")] * 3,
    *[("core_count", "ArrowRight")] * 4,
]


def first_figure() -> str:
    """This is the wall time from `workbench lab`, which is what `make lab` runs once `.venv` is built, to the first
    figure. The first start begins with an empty Numba cache. Two background processes compile the kernels while
    JupyterLab starts, and the explorer shows their progress. The last column is what a first estimate of ResNet-18
    takes more than a later one.
    """
    rows = []
    with tempfile.TemporaryDirectory() as scratch, released_source() as release:
        compileall.compile_dir(release / "workbench", quiet=1)
        for title, code in (f"Release {RELEASE}", release), ("This release", ROOT):
            home = Path(tempfile.mkdtemp(dir=scratch))
            with mock.patch.dict(os.environ, PYTHONPATH=str(code), NUMBA_CACHE_DIR=str(home / "for a command")):
                first_s, later_s = (command_cost(_ESTIMATE)[0] for _ in range(2))
                os.environ["NUMBA_CACHE_DIR"] = str(home / "for the explorer")
                starts_s = [_first_figure_s(home / name) for name in ("first", "later")]
            rows.append([title, *(f"{time_s:.1f}" for time_s in (*starts_s, first_s - later_s))])
    return table(["", "The first start, s", "Later starts, s", "Numba's work for that figure, CPU s"], rows)


def _first_figure_s(home: Path) -> float:
    start_s = time.perf_counter()
    with opened(home, _chromium()) as lab:
        lab.find(".barlayer .point").first.wait_for()
        return time.perf_counter() - start_s


def _chromium() -> str:
    if chromium := shutil.which(os.environ.get("CHROMIUM", "chromium")):
        return chromium
    raise Missing("Chromium on PATH, or its path in $CHROMIUM")


def slider() -> str:
    """Sliders are moved for ResNet-18 on `isaac`, from 64 to 512 cores, and each move reaches a new chip. The first row
    is wall time.

    The slowest moves are to chips that the model barely fits, and to the largest.
    """
    times_ms, chips = [], []
    with tempfile.TemporaryDirectory() as home, opened(Path(home), _chromium()) as lab:
        lab.choose("wb-hardware", "isaac")
        lab.find(".wb-title b:text-is('resnet18 on isaac')").wait_for()
        lab.find(".barlayer .point").first.wait_for()
        for knob, key in _MOVES:
            lab.settle(700)
            lab.handle(knob).focus()
            lab.page.evaluate(_STOPWATCH)
            lab.page.keyboard.press(key)
            times_ms.append(lab.page.evaluate("window.moved"))
            fields = {name: lab.find(f".wb-knob-{name} input").input_value() for name, _ in _MOVES}
            chips.append(wb.load_hardware("isaac", **fields))
    series = {"From the key press to new numbers": times_ms, "The estimates alone, CPU time": _estimates_ms(chips)}
    rows = ([title, f"{statistics.median(each):.0f}", f"{max(each):.0f}"] for title, each in series.items())
    return table([f"{len(times_ms)} moves", "Median, ms", "Worst, ms"], rows)


def _estimates_ms(chips: list) -> list[float]:
    model = wb.load_model("resnet18")
    wb.evaluate(model, "isaac")
    times_ms = []
    for chip in chips:
        start_s = time.process_time()
        wb.evaluate(model, chip)
        times_ms.append(1e3 * (time.process_time() - start_s))
    return times_ms


TABLES = (first_figure, slider)
