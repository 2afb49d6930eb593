"""From a simulated step to a result: energy, the result columns and the tables.

`explain` chooses a field by simulating the step again with the field doubled. A searched or given strategy is kept.
Past 200,000 rows of `timeline`, one device stands for those that do the same.

Layers:
    forward_ms, backward_ms, update_ms, transfer_ms, all_reduce_ms: its time in each activity, over all micro-batches.
    sample_parts, channel_parts, position_parts: into how many parts its output is split along each kind of axis.
    devices: the device of each part.

Timeline:
    micro_batch: the part of the batch that the span works on.

Components:
    forward, backward, update, idle: what the devices are doing when they spend the energy.

Activities:
    forward, backward, update: the two passes, and the update of the weights.
    transfer: sending activations or their gradients to another device.
    all-reduce: adding up the gradients of a weight's copies.

Resources:
    compute: the devices' kernels, with their launches.
    device links: the links inside a node.
    network: the links between nodes.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from workbench.cluster.critical_path import path_s, relieving_fields, saving
from workbench.cluster.placement import ids_of, mask_of
from workbench.cluster.step import Simulator, TimedStep
from workbench.cluster.strategy import strategy_of
from workbench.core.errors import does_not_fit
from workbench.core.explanation import bottleneck, explanation
from workbench.core.report import Columns, Shares, Tables, report
from workbench.core.result import Result
from workbench.hardware.cluster import ClusterHardware

_WORK = ("forward", "backward", "update")
_COMPONENTS = (*_WORK, "idle")
_MOST_TIMELINE_ROWS = 200_000
_ByLayer = dict[int, float]


def result_of(simulator: Simulator, step: TimedStep, is_default: bool) -> Result:
    """`is_default` says that the step follows the default strategy."""
    chip, workload = simulator.chip, simulator.workload
    needed_bytes = math.ceil(step.memory_bytes.max())
    if needed_bytes > chip.local_memory_bytes:
        what = f"bytes of memory on device {step.memory_bytes.argmax()}"
        advice = "Use a smaller batch, or more devices, accumulation_steps or pipeline_stages"
        raise does_not_fit(needed_bytes, what, "a device", chip.local_memory_bytes, advice)
    tables = _ClusterTables(simulator, step)
    path, fields = path_s(step), relieving_fields(chip, is_default)
    saved = partial(saving, workload, step, is_default)
    kernels = (kernel for layer in workload.layers for kernel in (*layer.forward, *layer.backward))
    result = report(
        batch=workload.batch,
        latency_ns=step.time_s * 1e9,
        batch_pj=tables.shares().energy_pj.sum() * workload.batch,
        macs=workload.macs,
        at_peak_ns=sum(map(simulator.device.seconds_at_peak, kernels)) * 1e9 / chip.device_count,
        tables=tables,
        explain=partial(explanation, path, tables.layer_names, chip, fields, saved),
        peak_power_mw=chip.device_count * chip.device_power_w * 1e3,
        used_local_memory_bytes=needed_bytes,
        used_core_count=np.count_nonzero(step.memory_bytes),
        bottleneck=bottleneck(path, tables.layer_names),
    )
    result.strategy = strategy_of(simulator.layers, step.placements)
    result._remark = partial(_launch_remark, chip, saved)
    return result


def _launch_remark(chip: ClusterHardware, saved: Callable[[ClusterHardware], float]) -> str:
    if (share := saved(chip.replace(launch_us=0))) <= 0.5:
        return ""
    return (
        f"Launching kernels takes {share:.0%} of the step, so more or faster devices gain little. That rests on "
        f"launch_us={chip.launch_us:g}, which depends on the framework: calibrate on a rate of your own."
    )


class _ClusterTables(Tables):
    component_names = _COMPONENTS

    def __init__(self, simulator: Simulator, step: TimedStep) -> None:
        self.workload, self.chip, self.step = simulator.workload, simulator.chip, step
        self.layer_names = [layer.name for layer in simulator.layers]
        # Each layer's time, by activity, link and devices. The micro-batches share their lists, so each is read once.
        self.times_s: dict[tuple[str, str | None, int], _ByLayer] = defaultdict(lambda: defaultdict(float))
        repeats = Counter(id(task.shares) for task in step.tasks)
        for task in step.tasks:
            times = repeats.pop(id(task.shares), 0)
            for index, time_s in task.shares if times else ():
                self.times_s[task.activity, task.link, task.devices][index] += times * time_s

    def idle_mw(self) -> np.ndarray:
        chip = self.chip
        return np.eye(len(_COMPONENTS))[-1] * chip.device_count * chip.device_power_w * 1e3 * chip.idle_power_fraction

    def shares(self) -> Shares:
        """Layers share the idle energy in proportion to their work."""
        chip, device_s = self.chip, np.zeros((len(self.layer_names), len(_COMPONENTS)))
        for (activity, link, devices), time_s in self.times_s.items():
            if not link:
                device_s[[*time_s], _WORK.index(activity)] += np.array([*time_s.values()]) * devices.bit_count()
        busy_s = device_s.sum(axis=1)
        idle_s = max(chip.device_count * self.step.time_s - busy_s.sum(), 0)
        device_s[:, -1] = idle_s * chip.idle_power_fraction * busy_s / busy_s.sum()
        return Shares(device_s * chip.device_power_w * 1e12 / self.workload.batch)

    def _load_s(self) -> np.ndarray:
        """How long each device computes."""
        load_s = np.zeros(self.chip.device_count)
        for (_, link, devices), time_s in self.times_s.items():
            if not link:
                load_s[ids_of(devices)] += sum(time_s.values())
        return load_s

    def _busiest_layers(self, devices: np.ndarray) -> list[int]:
        """For each of these devices, the layer that takes most of its time in `_load_s`."""
        wanted = mask_of(devices)
        totals: dict[int, _ByLayer] = {device: defaultdict(float) for device in devices.tolist()}
        for (_, link, members), times_s in self.times_s.items():
            for device in ids_of(members & wanted).tolist() if not link and members & wanted else ():
                for index, time_s in times_s.items():
                    totals[device][index] += time_s
        return [max(sorted(total), key=total.__getitem__, default=0) for total in totals.values()]

    def layer_columns(self) -> Columns:
        layers, placements = self.workload.layers, self.step.placements
        start_s, end_s = np.full(len(layers), math.inf), np.zeros(len(layers))
        for task in self.step.tasks:
            time_s = task.start_s
            for index, share_s in task.shares if task.activity in _WORK[:2] else ():
                start_s[index] = min(start_s[index], time_s)
                time_s += share_s
                end_s[index] = max(end_s[index], time_s)
        spent_ms = {activity: np.zeros(len(layers)) for activity in (*_WORK, "transfer", "all-reduce")}
        for (activity, _, _), times_s in self.times_s.items():
            spent_ms[activity][[*times_s]] += np.array([*times_s.values()]) * 1e3
        samples = np.array([at.degrees[0] for at in placements])
        channels = np.array(
            [
                at.degree(x.splits.channel_axis) if x.splits.channel_axis else 1
                for x, at in zip(layers, placements, strict=True)
            ]
        )
        return {
            "start_ms": start_s * 1e3,
            "end_ms": end_s * 1e3,
            "busy_ms": spent_ms["forward"] + spent_ms["backward"],
            **{f"{activity.replace('-', '_')}_ms": time_ms for activity, time_ms in spent_ms.items()},
            "sample_parts": samples,
            "channel_parts": channels,
            "position_parts": np.array([len(at.devices) for at in placements]) // (samples * channels),
            "devices": [at.devices for at in placements],
        }

    def core_columns(self) -> Columns:
        nodes, places = np.divmod(np.arange(self.chip.device_count), self.chip.devices_per_node)
        firsts, alike = self._alike
        return {
            "row": nodes,
            "column": places,
            "layer": np.array(self._busiest_layers(firsts))[alike],
            "busy_ms": self._load_s() * 1e3,
            "used_local_memory_bytes": np.ceil(self.step.memory_bytes),
        }

    @cached_property
    def _alike(self) -> tuple[np.ndarray, np.ndarray]:
        """The first of each set of devices that take part in the same tasks, and the set of each device."""
        labels = np.zeros(self.chip.device_count, np.int64)
        for devices in {devices for _, _, devices in self.times_s}:
            labels *= 2
            labels[ids_of(devices)] += 1
            _, firsts, labels = np.unique(labels, return_index=True, return_inverse=True)
        return firsts, labels

    def span_columns(self) -> Columns:
        """A long one lists only the first of the devices that do the same, and then a task under its longest layer."""
        tasks, shown = self.step.tasks, (1 << self.chip.device_count) - 1
        if sum(len(task.shares) * task.devices.bit_count() for task in tasks) > _MOST_TIMELINE_ROWS:
            shown = mask_of(self._alike[0])
        members = {devices: ids_of(devices & shown) for _, _, devices in self.times_s}
        is_coarse = sum(len(task.shares) * len(members[task.devices]) for task in tasks) > _MOST_TIMELINE_ROWS
        spans, devices = [], []
        for task in tasks:
            shares, time_s = task.shares, task.start_s
            if is_coarse:
                shares = [(max(shares, key=lambda share: share[1])[0], task.time_s)]
            for index, share_s in shares:
                if share_s:
                    span_ms = time_s * 1e3, (time_s + share_s) * 1e3
                    spans.append((index, task.activity, *span_ms, task.micro_batch))
                    devices.append(members[task.devices])
                time_s += share_s
        counts, names = [len(each) for each in devices], ("layer", "activity", "start_ms", "end_ms", "micro_batch")
        columns = {
            name: np.repeat(np.array(values, object if name == "activity" else None), counts)
            for name, values in zip(names, zip(*spans, strict=True), strict=True)
        }
        return {"core": np.concatenate(devices), **columns}
