"""How long generation, a strategy search and a large data-parallel estimate take, and what the search gains."""

from __future__ import annotations

import sys
import time

import workbench as wb
from benchmarks._measure import command_cost
from benchmarks._tables import table


def _timed(name: str, batch: int, chip: wb.Hardware, strategy: str) -> tuple[float, float]:
    """CPU seconds, with loading the model and deriving its training graph, and samples a second."""
    start_s = time.process_time()
    result = wb.evaluate(wb.load_model(name, batch=batch), chip, strategy=strategy)
    return time.process_time() - start_s, result.to_dict()["throughput_samples_s"]


def strategies() -> str:
    """These are predicted rates on `dgx1-p100` with 4 × 4 or 128 × 8 devices, for data parallelism and for the
    [strategy search](../cluster.md#strategies). Times include building the model and its training graph.
    """
    chip = wb.load_hardware("dgx1-p100", node_count=4, devices_per_node=4)
    _timed("lenet", 16, chip, "data")  # imports
    rows = []
    for name, batch in ("alexnet", 256), ("vgg16", 64), ("resnet50", 256), ("bert_large", 64):
        (data_s, data), (search_s, found) = (_timed(name, batch, chip, each) for each in ("data", "search"))
        gain = f"{found:,.0f} ({found / data:.2f}×)"
        rows.append([f"`{name}`", batch, 16, f"{data:,.0f}", f"{data_s:.2f}", gain, f"{search_s:.1f}"])
    for name, batch in ("resnet50", 65536), ("bert_large", 16384):
        data_s, data = _timed(name, batch, chip.replace(node_count=128, devices_per_node=8), "data")
        rows.append([f"`{name}`", f"{batch:,}", "1,024", f"{data:,.0f}", f"{data_s:.2f}", "", ""])
    return table(["Model", "Batch", "Devices", "Data-parallel, samples/s", "CPU s", "Searched", "CPU s"], rows)


# In a new process, after a small estimate that pays for the imports.
_GENERATION = """
import time, workbench as wb
chip = wb.load_hardware({preset!r}, **{fields!r})
small = wb.load_model("smollm2_135m", dims=dict(prompt_tokens=2, output_tokens=2))
wb.evaluate(small, chip)
start_s = time.process_time()
result = wb.evaluate(wb.load_model({model!r}, dims=dict(prompt_tokens=8192, output_tokens=1024)), chip)
assert result.status == "ok", result
print(time.process_time() - start_s)
"""


def generation() -> str:
    """A decoder is loaded, and one request of 8,192 + 1,024 tokens is estimated, in a new process that has done its
    imports.
    """
    rows = []
    for model, preset, fields in (
        ("llama_3_1_70b", "dgx-h100", {"tensor_parallel": 8}),
        ("llama_3_1_70b", "dgx-h100", {"node_count": 4, "tensor_parallel": 8, "pipeline_stages": 4}),
        ("llama_3_1_70b", "edge-npu", {"global_memory_bytes": 2**38}),
        ("llama_3_8b", "isaac", {"chip_count": 250}),
    ):
        script = _GENERATION.format(model=model, preset=preset, fields=fields)
        _, memory_mib, output = command_cost([sys.executable, "-c", script])
        changes = ", ".join(f"`{name}={value}`" for name, value in fields.items())
        rows.append([f"`{model}`", f"`{preset}`", changes, f"{float(output.split()[-1]):.3f}", f"{memory_mib:.0f}"])
    return table(["Model", "Preset", "With", "CPU s", "Peak memory, MiB"], rows)


TABLES = (generation, strategies)
