"""[Generation on GPUs](../methods/cluster.md#inference) is compared with published times of static batches, on A100,
H100, H200 and L40S. They come from NVIDIA/TensorRT-LLM (5955b8a), argonne-lcf/LLM-Inference-Bench (4211f5d),
NVIDIA/FasterTransformer (df4a753) and pytorch-labs/gpt-fast (32971d3). An error is predicted / measured time − 1, of
the whole request; gpt-fast gives only the time of a step. Every row fits in its devices' memory.

Six constants, the same for all models and devices, are fitted to the TensorRT-LLM rows.
`python -m benchmarks.inference_calibration` prints them, to become the defaults in `workbench/hardware/cluster.py`.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

import workbench as wb
from benchmarks._references import reference
from benchmarks._tables import table
from workbench.cluster.inference.device import Device
from workbench.cluster.inference.generating import ClusterMachine
from workbench.cluster.inference.kernels import Work

DEVICES: dict[str, tuple[str, dict[str, Any]]] = {
    "A100-40GB": ("dgx-a100", {"local_memory_bytes": 40 * 10**9, "memory_gb_s": 1555}),
    "A100-80GB": ("dgx-a100", {}),
    "H100-80GB": ("dgx-h100", {}),
    "H200": ("dgx-h200", {}),
    "L40S": ("l40s", {}),
}
SOURCES = {
    "trt": "TensorRT-LLM, by NVIDIA",
    "anl-trt": "TensorRT-LLM, by Argonne",
    "anl-vllm": "vLLM, by Argonne",
    "ft": "FasterTransformer",
    "gptfast": "gpt-fast",
}
# Where the fit starts.
STARTS = {
    "inference_launch_us": 10.0,
    "inference_memory_efficiency": 0.8,
    "product_efficiency": 0.8,
    "fp8_product_efficiency": 0.8,
    "vector_attention_efficiency": 0.2,
    "all_reduce_efficiency": 0.8,
}
_OUTLIER = 0.05  # a logarithm of the error, beyond which it counts by its size and not by its square
_UNSTATED_OUTPUT_TOKENS = 200  # gpt-fast's default


class Row(NamedTuple):
    series: str
    model: Any
    chip: Any
    column: str  # of the result, which `time_ms` is a measurement of
    time_ms: float
    power_w: float

    @property
    def source(self) -> str:
        return self.series.partition("_")[0]

    @property
    def is_fitted(self) -> bool:
        return self.source.endswith("trt")

    def result(self, **constants: float) -> dict[str, Any]:
        return wb.evaluate(self.model, self.chip.replace(**constants)).to_dict()

    def __str__(self) -> str:
        sizes = "{prompt_tokens} + {output_tokens}".format(**self.model.dims)
        device = self.series.split("_")[2].upper()
        return f"{self.model.name}, {self.chip.tensor_parallel} {device}, {self.model.batch} × ({sizes})"


def read_rows(folder: Path) -> list[Row]:
    rows = []
    for each in pd.read_csv(folder / "measured_inference.csv").itertuples():
        preset, fields = DEVICES[each.device]
        ranks = each.tensor_parallel
        fields = fields | {"devices_per_node": min(ranks, 8), "node_count": -(-ranks // 8)}
        chip = wb.load_hardware(preset, tensor_parallel=ranks, precision=each.precision, **fields)
        outputs = _UNSTATED_OUTPUT_TOKENS if pd.isna(each.output_tokens) else int(each.output_tokens)
        dims = {"prompt_tokens": each.prompt_tokens, "output_tokens": outputs}
        with warnings.catch_warnings(action="ignore", category=wb.WorkbenchWarning):  # Some pass their positions.
            model = wb.load_model(folder / f"configs/{each.model}.json", batch=each.batch, dims=dims)
        times_ms = {"latency_ms": each.total_ms, "first_token_ms": each.first_token_ms, "token_ms": each.token_ms}
        column = next(name for name, time_ms in times_ms.items() if pd.notna(time_ms))
        rows.append(Row(each.series, model, chip, column, times_ms[column], each.power_w))
    return rows


class Runs:
    """The kernels of many rows in one table, which the device's own formulas time at once."""

    def __init__(self, rows: Sequence[Row]) -> None:
        works, devices, counts, numbers = [], [], [], []
        for number, row in enumerate(rows):
            machine, blocks = ClusterMachine(row.model, row.chip), row.model._architecture.blocks
            prompt, steps = row.model.dims["prompt_tokens"], row.model.dims["output_tokens"] - 1
            # No measured request passes a window, so the steps lie on a line, and the middle one is their mean.
            for tokens, past, count in [(prompt, 0, 1), (1, prompt + steps // 2, steps)][: 1 + bool(steps)]:
                for part, repeats in zip(machine.kernels(tokens, past), (1, blocks, 1), strict=True):
                    works.append(work := np.array(part.work))
                    devices += [machine.layout.device] * work.shape[1]
                    counts += [count * repeats] * work.shape[1]
                    numbers += [number] * work.shape[1]
        self._work, self._device = Work(*np.hstack(works)), Device(*np.array(devices, float).T)
        self._counts, self._numbers = np.array(counts), np.array(numbers)
        self._measured_ms = np.array([row.time_ms for row in rows])

    def ratios(self, constants: Mapping[str, float]) -> np.ndarray:
        """Of the predicted time to the measured."""
        times_s = sum(self._device._replace(**constants).times_s(self._work).values())
        return np.bincount(self._numbers, times_s * self._counts) * 1e3 / self._measured_ms

    def fit(self, chosen: Any = slice(None)) -> dict[str, float]:
        """The constants that suit the chosen rows. No efficiency passes 1."""

        def constants(logarithms: np.ndarray) -> dict[str, float]:
            return dict(zip(STARTS, np.exp(logarithms).tolist(), strict=True))

        found = least_squares(
            lambda x: np.log(self.ratios(constants(x)))[chosen],
            np.log([*STARTS.values()]),
            bounds=(-np.inf, [np.inf if name.endswith("_us") else 0 for name in STARTS]),
            loss="soft_l1",
            f_scale=_OUTLIER,
            ftol=1e-6,
        )
        return constants(found.x)

    def left_out_errors(self, groups: Sequence[str]) -> np.ndarray:
        """Of each row, by the constants of the rows of all other groups."""
        errors = np.zeros(len(groups))
        for group in dict.fromkeys(groups):
            is_out = np.array(groups) == group
            errors[is_out] = self.ratios(self.fit(~is_out))[is_out] - 1
        return errors


def power_fit(rows: Sequence[Row]) -> tuple[float, np.ndarray]:
    """`memory_power_fraction`, and each row's error by that of the other series. Power is linear in it."""
    low, high = (
        np.array([row.result(memory_power_fraction=end)["power_mw"] / 1e3 / row.power_w for row in rows])
        for end in (0, 1)
    )

    def fitted(chosen: np.ndarray) -> float:
        slopes = (high - low)[chosen]
        return float(slopes @ (1 - low[chosen]) / (slopes @ slopes))

    series = np.array([row.series for row in rows])
    left_out = np.array([fitted(series != each) for each in series])
    return fitted(np.ones(len(rows), bool)), low + left_out * (high - low) - 1


@functools.cache
def _published() -> list[Row]:
    return read_rows(reference("llm/measured_inference.csv").parent)


def _summary(rows: Sequence[Row], errors: np.ndarray) -> list[object]:
    sizes, worst = np.abs(errors), int(np.abs(errors).argmax())
    figures = f"{sizes.mean():.1%}", f"{np.median(sizes):.1%}", f"{errors.mean():+.1%}", f"{errors[worst]:+.0%}"
    return [len(rows), *figures, rows[worst]]


_SUMMARY = "Count", "Mean error", "Median", "Mean, signed", "Worst", "Its model, devices and batch × tokens"


def errors() -> str:
    """These are the errors of `evaluate` on the presets as they ship. The times of the other frameworks took no part in
    the fit.

    FasterTransformer is slower than we predict. gpt-fast is faster, most on many devices, where our fixed cost of a
    kernel is most of a step. Its rows are the only ones in `int8` and `int4`. No row has a pipeline, a model other than
    a decoder, `fp32` or `tf32`, so those are unchecked.
    """
    lines = []
    for source, title in SOURCES.items():
        for is_first in False, True:
            if rows := [x for x in _published() if x.source == source and (x.column == "first_token_ms") == is_first]:
                found = np.array([row.result()[row.column] / row.time_ms - 1 for row in rows])
                lines.append([title + ", first token" * is_first, *_summary(rows, found)])
    return table(["Rows", *_SUMMARY], lines)


def left_out() -> str:
    """Here the constants are fitted again without the rows that they predict. A *series* is one source's rows for a
    model, a device, a precision and a number of devices.

    The form of the model was chosen from about twenty candidate terms while looking at these rows, so even the figures
    with rows left out are not a blind test. That holds for adding a kernel's arithmetic to its memory time, for fp8's
    own efficiency, and most of all for the rule on which attention uses the matrix units.
    """
    rows = [row for row in _published() if row.is_fitted]
    runs = Runs(rows)
    groups = {title: [row.series.split("_")[at] for row in rows] for title, at in (("model", 1), ("device", 2))}
    lines = [["Nothing", *_summary(rows, runs.ratios(runs.fit()) - 1)]]
    for title, each in {"series": [row.series for row in rows], **groups}.items():
        lines.append([f"Each {title}", *_summary(rows, runs.left_out_errors(each))])
    return table(["Left out", *_SUMMARY], lines)


def power() -> str:
    """Power is one GPU's mean in the vLLM rows that have it, all on A100 or H100 in `fp16`. `memory_power_fraction` is
    fitted to them.
    """
    rows = [row for row in _published() if pd.notna(row.power_w)]
    found = np.array([row.result()["power_mw"] / 1e3 / row.power_w - 1 for row in rows])
    lines = ["Nothing", *_summary(rows, found)], ["Each series", *_summary(rows, power_fit(rows)[1])]
    return table(["Left out", *_SUMMARY], lines)


TABLES = (left_out, errors, power)

if __name__ == "__main__":
    for name, value in Runs([row for row in _published() if row.is_fitted]).fit().items():
        print(f"{name}: {value:.3g}")
    # With the times of the present defaults, so run it again after changing those.
    print(f"memory_power_fraction: {power_fit([row for row in _published() if pd.notna(row.power_w)])[0]:.3g}")
