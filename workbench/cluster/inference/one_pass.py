"""One pass of any model on a cluster. In throughput mode, the stages of a pipeline work on different batches.

Layers:
    stage: its pipeline stage.
    macs, memory_bytes: its multiply-accumulates and its traffic to memory, on all devices together.

Components:
    compute, memory, idle: the energy of products, of streaming memory, and of the idle power.

Activities:
    forward: all work.

Resources:
    compute: products on the matrix units.
    vector units: attention for one token, where it cannot use the matrix units.
    memory: streaming the devices' memory.
    launch: starting kernels.
    device links, network: the links inside a node, and those between nodes.
    pipeline: waiting for other stages.
"""

from functools import partial

import numpy as np

from workbench.cluster.inference.device import COMPONENTS
from workbench.cluster.inference.kernels import Kernels, kernels_of
from workbench.cluster.inference.layout import Layout
from workbench.cluster.inference.parts import prefill_kernels
from workbench.core.errors import does_not_fit
from workbench.core.explanation import bottleneck, explanation
from workbench.core.report import Columns, Shares, Tables, report
from workbench.core.result import Result
from workbench.hardware.cluster import ClusterHardware
from workbench.model import Model
from workbench.model.decoders.decoder import Decoder

_MOST_TIMELINE_ROWS = 200_000


def result_of(model: Model, chip: ClusterHardware, overlaps: bool) -> Result:
    run = _Pass(model, chip, overlaps)
    layout, macs = run.layout, run.macs.sum()
    return report(
        batch=model.batch,
        latency_ns=run.busy_ns.sum(),
        interval_ns=run.interval_ns,
        batch_pj=run.energy_pj.sum(),
        macs=macs,
        at_peak_ns=macs / layout.peak_macs_ns,
        tables=run,
        explain=partial(explanation, run.path_ns, run.layer_names, chip, layout.fields, run.saving),
        peak_power_mw=layout.peak_power_mw,
        used_local_memory_bytes=run.device_bytes.max(),
        used_core_count=layout.devices.size,
        bottleneck=bottleneck(run.path_ns, run.layer_names),
    )


class _Pass(Tables):
    """Its arrays have an entry for each kernel."""

    component_names = COMPONENTS

    def __init__(self, model: Model, chip: ClusterHardware, overlaps: bool) -> None:
        self._model, self._overlaps = model, overlaps
        self.layout = layout = Layout(chip, model.batch)
        kernels = _kernels(model, layout)
        numbers = {name: number for number, name in enumerate(dict.fromkeys(kernels.layers))}
        self.layer_names, self._layers = [*numbers], np.array([numbers[name] for name in kernels.layers])
        times_ns = layout.times_ns(kernels.work)
        self._stages = _stages_of(np.sum([*times_ns.values()], axis=0), kernels, layout.stages)
        firsts = np.searchsorted(self._stages, range(layout.stages))
        for stage, last in enumerate(firsts[1:] - 1):
            link, time_ns = layout.handover_ns(stage, kernels.passed_size[last])
            times_ns.setdefault(link, np.zeros(len(self._layers)))[last] += time_ns
        device = layout.device
        self.device_bytes = layout.device_bytes(
            np.add.reduceat(kernels.held_size, firsts) * device.weight_bytes,
            np.add.reduceat(kernels.kept_size, firsts) * device.element_bytes,
            np.maximum.reduceat(kernels.live_size, firsts).clip(1) * device.element_bytes,
        )
        self.busy_ns = np.sum([*times_ns.values()], axis=0)
        self._stages_ns = np.add.reduceat(self.busy_ns, firsts)
        counts = self._stages == self._stages_ns.argmax() if overlaps else np.ones(len(self._layers))
        self.interval_ns = self.busy_ns @ counts
        self.path_ns = {resource: self._by_layer(time_ns * counts) for resource, time_ns in times_ns.items()}
        idle_ns = self.busy_ns * self.interval_ns / self.busy_ns.sum()
        self.energy_pj = layout.energy_pj(kernels.work) + np.outer(idle_ns, layout.idle_pj_ns)
        self.macs = kernels.model_macs * model.batch / layout.batch
        self._moved_bytes = device.memory_bytes(kernels.work) * layout.replicas * layout.ranks

    def saving(self, chip: ClusterHardware) -> float:
        return 1 - _Pass(self._model, chip, self._overlaps).interval_ns / self.interval_ns

    def _by_layer(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._layers, values)

    def idle_mw(self) -> np.ndarray:
        return self.layout.idle_pj_ns

    def shares(self) -> Shares:
        return Shares(np.stack([*map(self._by_layer, self.energy_pj.T)], axis=1) / self._model.batch)

    def _spans_ms(self) -> tuple[np.ndarray, np.ndarray]:
        end_ms = self.busy_ns.cumsum() / 1e6
        return np.append(0.0, end_ms[:-1]), end_ms

    def layer_columns(self) -> Columns:
        (start_ms, end_ms), firsts = self._spans_ms(), np.unique(self._layers, return_index=True)[1]
        lasts = len(end_ms) - 1 - np.unique(self._layers[::-1], return_index=True)[1]
        return {
            "start_ms": start_ms[firsts],
            "end_ms": end_ms[lasts],
            "busy_ms": self._by_layer(self.busy_ns) / 1e6,
            "stage": self._stages[firsts],
            "macs": self._by_layer(self.macs).round(),
            "memory_bytes": self._by_layer(self._moved_bytes).round(),
        }

    def core_columns(self) -> Columns:
        chip, devices = self.layout.chip, self.layout.devices
        layers, busy_ms = np.zeros(chip.device_count, int), np.zeros(chip.device_count)
        for stage, time_ns in enumerate(self._stages_ns):
            layers[devices[:, stage]] = self._by_layer(self.busy_ns * (self._stages == stage)).argmax()
            busy_ms[devices[:, stage]] = time_ns / 1e6
        row, column = np.divmod(np.arange(chip.device_count), chip.devices_per_node)
        used = {"used_local_memory_bytes": self.device_bytes}
        return {"row": row, "column": column, "layer": layers, "busy_ms": busy_ms, **used}

    def span_columns(self) -> Columns:
        """A long one lists only the first of the devices that do the same."""
        devices, (start_ms, end_ms) = self.layout.devices, self._spans_ms()
        if devices[:, 0].size * len(end_ms) > _MOST_TIMELINE_ROWS:
            devices = devices[:1, :, :1]
        cores = np.moveaxis(devices, 1, 0).reshape(self.layout.stages, -1)[self._stages]
        spans = {"layer": self._layers, "start_ms": start_ms, "end_ms": end_ms}
        columns = {name: values.repeat(cores.shape[1]) for name, values in spans.items()}
        return {"core": cores.ravel(), "activity": "forward", **columns}


def _kernels(model: Model, layout: Layout) -> Kernels:
    """Of one replica."""
    if isinstance(model, Decoder):
        return prefill_kernels(model, layout.ranks, layout.batch, is_one_stage=layout.stages == 1)
    return kernels_of(model, layout.ranks).of_samples(layout.batch / model.batch)


def _stages_of(times_ns: np.ndarray, kernels: Kernels, count: int) -> np.ndarray:
    """The stage of each kernel: runs of about equal time, none empty, and none that starts with an all-reduce."""
    starts = np.flatnonzero(kernels.work.all_reduces == 0)
    if count > len(starts):
        raise does_not_fit(count, "kernels for as many pipeline stages", "the model", len(starts))
    before_ns, stages, place = (times_ns.cumsum() - times_ns)[starts], np.zeros(len(times_ns), int), 0
    for stage in range(1, count):
        nearest = int(np.abs(before_ns - times_ns.sum() * stage / count).argmin())
        place = min(max(nearest, place + 1), len(starts) - count + stage)
        stages[starts[place] :] = stage
    return stages
