"""How long a slider move on ResNet-18 takes to show new numbers, in real JupyterLab and Chromium."""

import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import workbench as wb
from benchmarks._references import Missing
from benchmarks._tables import table
from tests.widgets.lab import opened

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


def slider() -> str:
    chromium = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    if chromium is None:
        raise Missing("Chromium on PATH, or its path in $CHROMIUM")
    times_ms, chips = [], []
    with tempfile.TemporaryDirectory() as home, opened(Path(home), chromium) as lab:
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


TABLES = (slider,)
