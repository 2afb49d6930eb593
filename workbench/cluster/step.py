"""One training step under a strategy: its tasks, its time and each device's memory.

A device runs its layers in the model's order, and the parts of a layer start together. So a run of layers on the same
devices, with nothing sent or received in between, is one task, and the work does not grow with the device count.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from workbench.cluster import tasks
from workbench.cluster.costs import Device, PartCost
from workbench.cluster.layers import Edge, StepLayers
from workbench.cluster.links import Exchange, Links, Rings
from workbench.cluster.placement import Placement
from workbench.cluster.splits import SAME
from workbench.cluster.tasks import Task
from workbench.core.errors import UnsupportedError
from workbench.hardware.cluster import ClusterHardware

# Limit: Tasks in a training step. Unsupported: Use fewer `accumulation_steps` or `pipeline_stages`.
MAX_TASKS = 2_000_000


@dataclass(frozen=True)
class TimedStep:
    placements: Sequence[Placement]
    tasks: list[Task]
    time_s: float
    memory_bytes: np.ndarray  # the peak of each device


class _Transfer(NamedTuple):
    consumer: int
    edge: Edge
    exchange: Exchange


@dataclass
class _Bucket:
    """Gradients that are all-reduced together. Without rings, they have no replicas."""

    rings: Rings | None
    devices: int
    layers: list[int] = field(default_factory=list)
    after: list[int] = field(default_factory=list)  # the layers whose backward pass completes it
    size_bytes: float = 0.0


class Simulator:
    """Simulates any number of strategies for one workload on one cluster, and remembers what they have in common."""

    def __init__(self, workload: StepLayers, chip: ClusterHardware) -> None:
        self.workload, self.layers, self.chip = workload, workload.layers, chip
        self.micro_batch = -(-workload.batch // chip.accumulation_steps)
        self.micro_batch_count = -(-workload.batch // self.micro_batch)
        self.device, links = Device(chip), Links(chip)
        self.part_cost = functools.cache(self._part_cost)
        self.transfers_into = functools.cache(self._transfers_into)
        self.replica_rings, self.ring = functools.cache(links.replica_rings), functools.cache(links.ring)
        self._exchange = functools.cache(links.exchange)

    def simulate(self, placements: Sequence[Placement]) -> TimedStep:
        plan = _PlacedStep(self, placements)
        return TimedStep(placements, plan.tasks, tasks.run(plan.tasks), plan.memory_bytes())

    def _part_cost(self, index: int, placement: Placement) -> PartCost:
        return self.device.part_cost(self.layers[index], placement, self.micro_batch)

    def _transfers_into(self, index: int, placement: Placement, *producers: Placement) -> list[_Transfer]:
        layer, found = self.layers[index], []
        output = (self.micro_batch, *layer.shape[1:])
        for edge, producer in zip(layer.edges, producers, strict=True):
            if producer is placement and all(need == SAME for need in edge.needs[: len(placement.degrees)]):
                continue
            shape = (self.micro_batch, *edge.shape[1:])
            if exchange := self._exchange(shape, producer, output, edge.needs, placement):
                found.append(_Transfer(index, edge, exchange))
        return found


class _PlacedStep:
    def __init__(self, simulator: Simulator, placements: Sequence[Placement]) -> None:
        self.simulator, self.layers, self.placements = simulator, simulator.layers, placements
        self.masks = [placement.mask for placement in placements]
        self.costs = [simulator.part_cost(index, placement) for index, placement in enumerate(placements)]
        self.transfers = [
            transfer
            for index, layer in enumerate(self.layers)
            for transfer in simulator.transfers_into(
                index, placements[index], *[placements[edge.producer] for edge in layer.edges]
            )
        ]
        self.stages = self._stages()
        self.tasks: list[Task] = []
        self._latest: dict[int, Task] = {}  # by the mask of its devices
        # The tasks that begin or end with a layer, by whether they go forward, micro-batch and layer.
        self._begins: dict[tuple[bool, int, int], Task] = {}
        self._ends: dict[tuple[bool, int, int], Task] = {}
        buckets = self._buckets()
        self._add_passes([bucket for bucket in buckets if bucket.rings])
        self._add_transfers()
        self._add_updates(buckets)

    def _stages(self) -> list[range]:
        """Runs of layers that share no device with the others."""
        before = itertools.accumulate(self.masks, operator.or_)
        after = list(itertools.accumulate(reversed(self.masks), operator.or_))[-2::-1]
        cuts = [index for index, (a, b) in enumerate(zip(before, after, strict=False), 1) if not a & b]
        return [range(*ends) for ends in itertools.pairwise([0, *cuts, len(self.masks)])]

    def _buckets(self) -> list[_Bucket]:
        simulator = self.simulator
        buckets: list[_Bucket] = []
        filling: dict[tuple[Rings | None, int], _Bucket] = {}
        for index in reversed(range(len(self.layers))):
            layer, devices = self.layers[index], self.masks[index]
            if not (layer.update or layer.gradient_size):
                continue
            if layer.sharers:
                devices = functools.reduce(operator.or_, (self.masks[other] for other in layer.sharers), devices)
                rings = simulator.ring(devices)
            else:
                rings = simulator.replica_rings(self.placements[index], layer.splits.weight_axes)
            key = (rings if layer.gradient_size else None, devices)
            if key not in filling or filling[key].size_bytes >= simulator.chip.bucket_bytes:
                filling[key] = _Bucket(*key)
                buckets.append(filling[key])
            bucket = filling[key]
            bucket.layers.append(index)
            bucket.size_bytes += self.costs[index].gradient_bytes
            if layer.sharers:
                bucket.after += [index, *layer.sharers]
        for bucket in buckets:
            bucket.after.append(bucket.layers[-1])
        return buckets

    def _add_passes(self, reduced: list[_Bucket]) -> None:
        """Each stage alternates forward and backward passes, once it has filled the stages after it."""
        count, costs = self.simulator.micro_batch_count, self.costs
        bucket_ends = {index for bucket in reduced for index in bucket.after}
        pack_s = {index: costs[index].pack_s for bucket in reduced for index in bucket.layers}
        # A cut at i parts layer i from the one before it.
        cuts = {index for index, pair in enumerate(itertools.pairwise(self.masks), 1) if pair[0] != pair[1]}
        cuts.update(cut for each in self.transfers for cut in (each.consumer, each.edge.producer + 1))
        if 2 * count * (len(cuts) + len(self.transfers) + 1) > MAX_TASKS:
            raise UnsupportedError(
                f"The step has over {MAX_TASKS:,} tasks. Use fewer accumulation_steps or pipeline_stages."
            )

        @functools.cache
        def runs(stage: range, forward: bool, adds: bool, is_last: bool) -> list[tuple[list[tuple[int, float]], float]]:
            inner = sorted(cut for cut in (cuts | bucket_ends if is_last else cuts) if stage.start < cut < stage.stop)
            found = []
            for start, stop in itertools.pairwise([stage.start, *inner, stage.stop]):
                if forward:
                    shares = [(index, costs[index].forward_s) for index in range(start, stop)]
                else:
                    indices = reversed(range(start, stop))
                    shares = [(index, costs[index].backward_s + adds * costs[index].accumulate_s) for index in indices]
                    if is_last:
                        shares = [(index, time_s + pack_s.get(index, 0)) for index, time_s in shares]
                found.append((shares, sum([time_s for _, time_s in shares])))
            return found if forward else found[::-1]

        for number, stage in enumerate(self.stages):
            latest: dict[int, Task] = {}  # stages share no device, so a pass queues only behind its own stage's
            for forward, micro in _order(len(self.stages) - number, count):
                back = not forward
                for shares, time_s in runs(stage, forward, back and micro > 0, back and micro == count - 1):
                    devices = self.masks[shares[0][0]]
                    task = Task("forward" if forward else "backward", devices, devices, shares, time_s, micro)
                    self._queue(task, latest)
                    self._begins[forward, micro, shares[0][0]] = self._ends[forward, micro, shares[-1][0]] = task
            self._latest |= latest

    def _queue(self, task: Task, latest: dict[int, Task]) -> None:
        """Put a task behind the earlier ones of its devices."""
        for devices, earlier in list(latest.items()):
            if devices & task.devices:
                task.wait_for([earlier])
                if devices | task.devices == task.devices:
                    del latest[devices]
        latest[task.devices] = task
        self.tasks.append(task)

    def _add_transfers(self) -> None:
        for micro in range(self.simulator.micro_batch_count):
            for consumer, edge, exchange in self.transfers:
                ways = [(True, edge.producer, consumer, exchange.ports)]
                ways += [(False, consumer, edge.producer, exchange.ports_back)] * edge.has_gradient
                for forward, source, target, ports in ways:
                    shares = [(consumer, exchange.time_s)]
                    task = Task("transfer", ports, exchange.devices, shares, exchange.time_s, micro, exchange.link)
                    task.wait_for([self._ends[forward, micro, source]])
                    self._begins[forward, micro, target].wait_for([task])
                    self.tasks.append(task)

    def _add_updates(self, buckets: list[_Bucket]) -> None:
        """A device's optimizer starts once all its gradients are reduced, as in PyTorch."""
        last = self.simulator.micro_batch_count - 1
        reductions: list[Task] = []
        updates: dict[int, list[tuple[int, float]]] = defaultdict(list)
        for bucket in buckets:
            updates[bucket.devices] += [(index, self.costs[index].update_s) for index in bucket.layers]
            if rings := bucket.rings:
                time_s = rings.latency_s + rings.s_per_byte * bucket.size_bytes
                shares = [(i, time_s * self.costs[i].gradient_bytes / bucket.size_bytes) for i in bucket.layers]
                reductions.append(Task("all-reduce", rings.ports, bucket.devices, shares, time_s, last, rings.link))
                reductions[-1].wait_for(self._ends[False, last, index] for index in bucket.after)
        self.tasks += reductions
        for devices, shares in updates.items():
            update = Task("update", devices, devices, shares, sum([time_s for _, time_s in shares]), last)
            update.wait_for(task for task in reductions if task.devices & devices)
            self._queue(update, self._latest)

    def memory_bytes(self) -> np.ndarray:
        simulator = self.simulator
        held: dict[Placement, float] = defaultdict(float)
        working: dict[Placement, float] = defaultdict(float)
        in_flight: list[int] = []
        for number, stage in enumerate(self.stages):
            in_flight += [min(len(self.stages) - number, simulator.micro_batch_count)] * len(stage)
        for placement, cost, count in zip(self.placements, self.costs, in_flight, strict=True):
            held[placement] += cost.resident_bytes + cost.kept_bytes * count
            if cost.working_bytes > working[placement]:
                working[placement] = cost.working_bytes
        for consumer, edge, exchange in self.transfers:
            held[self.placements[consumer]] += exchange.received_bytes * edge.is_kept * in_flight[consumer]
        total, largest = np.zeros((2, simulator.chip.device_count))
        for placement, size_bytes in held.items():
            np.add.at(total, placement.ids, size_bytes)
            largest[placement.ids] = np.maximum(largest[placement.ids], working[placement])
        for index, layer in enumerate(self.layers):
            if layer.sharers:  # they need a copy wherever the owner is not
                ids = np.concatenate([self.placements[other].ids for other in layer.sharers])
                total[np.setdiff1d(ids, self.placements[index].ids)] += self.costs[index].resident_bytes
        return total + largest


def _order(depth: int, count: int) -> Iterator[tuple[bool, int]]:
    """Whether forward, and the micro-batch, for each pass of a stage that is `depth` stages from the end."""
    for micro in range(count + depth - 1):
        if micro < count:
            yield True, micro
        if micro >= depth - 1:
            yield False, micro - depth + 1
