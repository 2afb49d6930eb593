"""How long `robustness` takes."""

import tempfile
import time

import workbench as wb
from benchmarks._tables import table

TRIALS = 1000
SPACE = {"core_count": range(1, 11), "array_size": range(8, 88, 8), "shared_memory_bytes": "262144:134217728:2:log"}
AIMS = {
    "Time, energy and area": ["latency_ms", "energy_pj", "area_mm2"],
    "Least and most area, so that none is beaten": ["latency_ms", "area_mm2", "size:max"],
}


def seconds():
    """`robustness` prices a stored sweep again under 500 draws, here with a usual front and with every design on it."""
    rows = []
    for name, objectives in AIMS.items():
        with tempfile.TemporaryDirectory() as out:
            options = {"objectives": objectives, "derived": {"size": "area_mm2"}, "trials": TRIALS, "progress": False}
            wb.sweep("lenet", "edge-npu", SPACE, out=out, **options)
            study, start_s = wb.load_sweep(out), time.process_time()
            sure = study.robustness()
            rows.append([name, f"{len(sure):,}", f"{sure['on_front'].sum():,}", f"{time.process_time() - start_s:.2f}"])
    return table(["Objectives", "Trials", "On the front", "`robustness`, s"], rows)


TABLES = (seconds,)
