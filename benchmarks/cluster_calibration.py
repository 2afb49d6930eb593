"""The cluster presets' predictions are compared with published training rates: TensorFlow's performance guide of May
2017 (P100), and NVIDIA's DeepLearningExamples at commit 729963d (V100, A100). BERT is costed as the zoo's `bert_large`
with Adam, without its task's head. The presets are fitted to the **one-device** rows, by
`python -m benchmarks.cluster_calibration MEASUREMENTS.csv`.
"""

from __future__ import annotations

import argparse
import csv
import functools
import statistics
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

import workbench as wb
from benchmarks._references import reference
from benchmarks._tables import table
from workbench.cluster.calibration import Measured, fit, predicted_samples_s
from workbench.cluster.mesh import SIZE
from workbench.hardware.cluster import ClusterHardware

COLUMNS = (
    "model", "input", "batch_per_device", "accumulation_steps", "precision", "device", "devices_per_node", "nodes",
    "samples_per_s", "source",
)  # fmt: skip
PRESETS = {"P100": "dgx1-p100", "V100": "dgx1-v100", "A100": "dgx-a100"}
# Their measured rates exceed the roofline of direct convolution, and are reported apart.
APART = ("vgg16", "alexnet_tf")
_ZOO_NAMES = {"resnet50_v1.5": "resnet50", "bert_large_pretrain": "bert_large", "bert_large_squad": "bert_large"}


class Row(NamedTuple):
    device: str
    name: str
    series: tuple[str, ...]  # what the rows have in common that differ only in their number of devices
    run: Measured

    @property
    def network(self) -> str:
        return self.name.partition("_")[0]


def _resnet50_v1() -> wb.Model:
    """The first ResNet-50, whose blocks stride in their first 1×1 convolution."""
    net = wb.Builder("resnet50_v1")

    def conv(x, channels, kernel, stride=1, activation="relu"):
        y = net.conv(x, channels, kernel, stride=stride, padding=kernel // 2, bias=False)
        return net.batch_norm(y, activation=activation)

    x = net.max_pool(conv(net.input((3, 224, 224)), 64, 7, 2), 3, stride=2, padding=1)
    for width, depth in (64, 3), (128, 4), (256, 6), (512, 3):
        for block in range(depth):
            stride = 1 if block or width == 64 else 2
            y = conv(conv(conv(x, width, 1, stride), width, 3), 4 * width, 1, activation=None)
            x = net.add(y, x if block else conv(x, 4 * width, 1, stride, None), activation="relu")
    return net.build(net.dense(net.global_average_pool(x), 1001))


def _alexnet_tf() -> wb.Model:
    net = wb.Builder("alexnet_tf")
    x = net.conv(net.input((3, 227, 227)), 64, 11, stride=4, activation="relu")
    x = net.conv(net.max_pool(x, 3, stride=2), 192, 5, padding=2, activation="relu")
    x = net.max_pool(x, 3, stride=2)
    for channels in 384, 384, 256:
        x = net.conv(x, channels, 3, padding=1, activation="relu")
    x = net.flatten(net.max_pool(x, 3, stride=2))
    return net.build(net.dense(net.dense(net.dense(x, 4096, activation="relu"), 4096, activation="relu"), 1001))


@functools.cache
def _model(name: str, sample: str, batch: int) -> wb.Model:
    if build := {"resnet50_v1": _resnet50_v1, "alexnet_tf": _alexnet_tf}.get(name):
        return build().with_batch(batch)
    dims = {"seq": int(sample.removeprefix("seq"))} if sample.startswith("seq") else None
    return wb.load_model(_ZOO_NAMES.get(name, name), dims=dims, batch=batch)


def read_rows(path: Path) -> list[Row]:
    """The data-parallel rows on the presets' devices."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.DictReader(file)
        if missing := [name for name in COLUMNS if name not in (reader.fieldnames or ())]:
            sys.exit(f"{path} needs these columns, separated by commas: {', '.join(missing)}.")
        records = list(reader)
    rows = []
    for line, record in enumerate(records, 2):
        device = record["device"].strip().upper().partition("-")[0]
        if device in PRESETS and record.get("strategy", "data").strip().lower().startswith("data"):
            try:
                rows.append(_row(device, {name: record[name].strip() for name in COLUMNS}))
            except ValueError as error:
                sys.exit(f"{path}, row {line}: {error}")
    return rows


def _row(device: str, record: Mapping[str, str]) -> Row:
    name = record["model"]
    chip = wb.load_hardware(
        PRESETS[device],
        node_count=record["nodes"],
        devices_per_node=record["devices_per_node"],
        accumulation_steps=record["accumulation_steps"],
        precision=record["precision"].removeprefix("mixed_"),
        optimizer="adam" if name.startswith("bert") else "momentum",  # LAMB moves as much memory as Adam
    )
    if chip.devices_per_node > SIZE:  # a DGX-2
        chip = chip.replace(device_topology="switch")
    batch = int(record["batch_per_device"]) * chip.accumulation_steps * chip.device_count
    series = (
        *(record[key] for key in ("model", "batch_per_device", "precision", "device")),
        record["source"].split(" (")[0],
    )
    return Row(
        device, name, series, Measured(_model(name, record["input"], batch), chip, float(record["samples_per_s"]))
    )


def calibrated(rows: Iterable[Row], device: str, without: str | None = None) -> dict[str, float]:
    """The constants are fitted to the one-device rows, which are among the rows scored, and the model was built with
    every row in view. So **none of these errors is a blind test.** Leaving a network out fits the constants again, but
    does not undo these choices:

    - The Winograd class, with its 4/9 and its limits of 3×3 and 16 channels, was added after direct convolution gave
      about half the measured rates of VGG-16 and AlexNet. Their one-device rows then joined the P100 calibration.
    - That refit nearly halved P100's `memory_efficiency`, which shows how loosely the rows fix any one constant.
    - Take the other rules and settings as tuned too: the classes of operator, the free reshapes and biases, the copy
      into a bucket, the choice of link latencies, and the calibration's starting values, pull and ceiling. The small
      margin over linear scaling depends on such choices.

    For a new model, expect at least the errors with the network left out, and
    [calibrate](../cluster.md#calibrating-on-your-own-measurement) on a rate of your own if you can.
    """
    chosen = [row for row in rows if row.device == device and row.network != without]
    return fit([row.run for row in chosen if row.run.chip.device_count == 1], ClusterHardware())


def error(row: Row, constants: Mapping[str, float] | None = None) -> float:
    """Of the preset as it is, or with other constants."""
    return predicted_samples_s(row.run.model, row.run.chip.replace(**constants or {})) / row.run.samples_s - 1


def left_out_errors(rows: Sequence[Row], device: str) -> dict[Row, float]:
    """Each network's rows, predicted from the other networks' alone. A network with no others is left out."""
    ours = [row for row in rows if row.device == device]
    networks = {row.network for row in ours if row.run.chip.device_count == 1}
    fits = {network: calibrated(rows, device, network) for network in networks if len(networks) > 1}
    return {row: error(row, fits[row.network]) for row in ours if row.network in fits}


def scaling_errors(rows: Sequence[Row]) -> list[tuple[float, float]]:
    """For each multi-device row: of `calibrate` on its one-device rate, and of multiplying that rate."""
    singles = {row.series: row.run for row in rows if row.run.chip.device_count == 1}
    fits = {series: fit([run], run.chip) for series, run in singles.items()}
    return [
        (
            error(row, fits[row.series]),
            singles[row.series].samples_s * row.run.chip.device_count / row.run.samples_s - 1,
        )
        for row in rows
        if row.run.chip.device_count > 1 and row.series in singles
    ]


def mean(errors: Iterable[float]) -> float:
    return statistics.fmean(map(abs, errors))


@functools.cache
def _published() -> dict[Row, float]:
    """Each published row, with its preset's error."""
    return {row: error(row) for row in read_rows(reference("flexflow/data/measured_training.csv"))}


def errors() -> str:
    """*Network left out* fits the presets again without any row of the network that is predicted, and is the better
    guide for a new model.

    VGG-16 and AlexNet (P100) stand apart: their measured rates exceed the roofline of direct convolution, and rest on
    the [Winograd class](../methods/cluster.md#training). No row calibrates fp16 on P100 or fp32 on A100, which keep the
    default efficiencies.
    """
    found = _published()
    left_out = {row: x for device in PRESETS for row, x in left_out_errors(list(found), device).items()}
    usual = [row for row in found if row.name not in APART]
    groups = {device: [row for row in usual if row.device == device] for device in PRESETS} | {"All three": usual}
    groups |= {f"`{name}`": [row for row in found if row.name == name] for name in APART}
    lines = []
    for title, rows in groups.items():
        columns = ([each[row] for row in rows] for each in (found, left_out))
        figures = (x for c in columns for x in (f"{mean(c):.1%}", f"{max(c, key=abs):+.0%}"))
        lines.append([title, len(rows), *figures, f"{median(abs(left_out[row]) for row in rows):.1%}"])
    return table(["Rows", "Count", "Mean error", "Worst", "Mean, network left out", "Worst", "Median, left out"], lines)


def scaling() -> str:
    """Given a row's one-device rate, `calibrate` predicts its rate on more devices. *Linear scaling* just multiplies
    that rate by their number.

    No measurement checks energy, pipelines, or splits by channel and position. The tests compare those with steps
    worked out on paper, and the search with enumeration.
    """
    rows, lines = list(_published()), []
    for title, chosen in ("Without VGG-16 and AlexNet", [x for x in rows if x.name not in APART]), ("With them", rows):
        pairs = scaling_errors(chosen)
        lines.append([title, len(pairs), *(f"{mean(column):.1%}" for column in zip(*pairs, strict=True))])
    return table(["Multi-device rows", "Count", "Mean error, calibrated", "Mean error, linear scaling"], lines)


def predictions() -> str:
    """Each line is one series of measurements, on more and more devices. Rates are totals over all of them."""
    found, lines = _published(), []
    for series in dict.fromkeys(row.series for row in sorted(found, key=lambda row: list(PRESETS).index(row.device))):
        rows = [row for row in found if row.series == series]
        columns = (
            [row.run.chip.device_count for row in rows],
            [row.run.samples_s for row in rows],
            [row.run.samples_s * (1 + found[row]) for row in rows],
        )
        lists = (" / ".join(f"{value:,.0f}" for value in column) for column in columns)
        lines.append([rows[0].device, f"`{series[0]}`", rows[0].run.chip.precision, series[1], *lists])
    header = "Device", "Model", "Precision", "Batch a device", "Devices", "Measured, samples/s", "Predicted"
    return table(header, lines)


TABLES = (errors, scaling, predictions)


def main() -> None:
    """Prints the constants to put in the presets. The file's rates are totals over all devices."""
    parser = argparse.ArgumentParser(description=main.__doc__)
    parser.add_argument("measurements", type=Path, help=f"a CSV file with the columns {', '.join(COLUMNS)}")
    path = parser.parse_args().measurements
    if not path.is_file():
        parser.error(f"{path} is not a file.")
    rows = read_rows(path)
    devices = dict.fromkeys(row.device for row in rows if row.run.chip.device_count == 1)
    if not devices:
        parser.error(f"{path} has no one-device row for any of {', '.join(PRESETS)}.")
    for device in devices:
        constants = (f"{name}: {value}" for name, value in calibrated(rows, device).items())
        print(f"# hw_presets/{PRESETS[device]}.yaml", *constants, "", sep="\n")


if __name__ == "__main__":
    main()
