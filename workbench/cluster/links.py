"""What crosses the links, and for how long: activations between layers that are placed differently, and all-reduces.

Each device has a port to the others of its node, and each node a port to the network, all full duplex. The switches
between them never block. Where a mesh takes the place of a node's switch, its links take that of the devices' ports.
Devices, ports and links are resources, named by the bits of a mask, with the devices lowest.
"""

import math
from typing import NamedTuple

import numpy as np

from workbench.cluster.mesh import Use, mesh_of
from workbench.cluster.placement import Placement, ids_of, mask_of
from workbench.cluster.splits import Needs, Reach, Shape
from workbench.core.errors import UnsupportedError
from workbench.hardware.cluster import ClusterHardware

# Limit: Messages between two layers. Unsupported: Split the two more alike.
MAX_MESSAGES = 2**23


class Exchange(NamedTuple):
    """The messages that bring a tensor from its producer's parts to its consumer's. The gradient goes back alike."""

    time_s: float
    ports: int
    ports_back: int
    devices: int
    link: str  # the slower kind
    received_bytes: float  # by the part that gets the most


class Rings(NamedTuple):
    """Rings that all-reduce at once, each among the replicas of one shard of some weights."""

    latency_s: float
    s_per_byte: float  # of one shard
    ports: int
    link: str


class Links:
    def __init__(self, chip: ClusterHardware) -> None:
        self._chip, self._mesh = chip, mesh_of(chip.device_topology, chip.devices_per_node)
        self._inside_bytes_s = chip.device_link_gb_s * 1e9 * chip.device_link_efficiency
        self._network_bytes_s = chip.network_gb_s * 1e9 * chip.network_efficiency
        self._inside_s, self._network_s = chip.device_link_latency_us * 1e-6, chip.network_latency_us * 1e-6

    def exchange(
        self, shape: Shape, producer: Placement, output: Shape, needs: Needs, consumer: Placement
    ) -> Exchange | None:
        """For a tensor of `shape`, read by a layer whose output is `output`. None if every part has what it needs."""
        senders, receivers, size = np.zeros(1, np.int64), np.zeros(1, np.int64), np.full(1, self._chip._element_bytes)
        for axis in range(max(len(shape), len(consumer.degrees))):
            held, wanted = producer.degree(axis), consumer.degree(axis)
            reach = needs[axis] if axis < min(len(needs), len(shape)) else None
            extent, positions = (each[axis] if axis < len(each) else 1 for each in (shape, output))
            sender, receiver, overlap = _overlaps(extent, held, positions, reach, wanted)
            if len(size) * len(overlap) > MAX_MESSAGES:
                raise UnsupportedError(
                    f"The strategy needs over {MAX_MESSAGES:,} messages between two layers. Split them more alike."
                )
            senders = np.add.outer(senders * held, sender).ravel()
            receivers = np.add.outer(receivers * wanted, receiver).ravel()
            size = np.multiply.outer(size, overlap.astype(float)).ravel()
        sources, targets = producer.ids[senders], consumer.ids[receivers]
        moves = sources != targets
        if not moves.any():
            return None
        sources, targets, size = sources[moves], targets[moves], size[moves]
        use = self._mesh.transfer(sources, targets, size) if self._mesh else None
        use_back = self._mesh.transfer(targets, sources, size) if self._mesh else None
        inside_s, network_s = self._arrival_s(sources, targets, size, use)
        return Exchange(
            max(inside_s, network_s),
            self._ports(sources, targets, use),
            self._ports(targets, sources, use_back),
            mask_of(sources) | mask_of(targets),
            _slower(inside_s, network_s),
            float(np.bincount(receivers[moves], size).max()),
        )

    def replica_rings(self, placement: Placement, weight_axes: frozenset[int]) -> Rings | None:
        """None if no shard of the weights is on two devices."""
        axes = sorted(axis for axis in weight_axes if axis < len(placement.degrees))
        grid = np.moveaxis(placement.ids.reshape(placement.degrees), axes, range(len(axes)))
        return self.rings([np.unique(row) for row in grid.reshape(math.prod(grid.shape[: len(axes)]), -1)])

    def ring(self, devices: int) -> Rings | None:
        return self.rings([ids_of(devices)])

    def rings(self, groups: list[np.ndarray]) -> Rings | None:
        """Among n devices, an all-reduce is 2 (n - 1) steps, in each of which every device passes on an nth."""
        groups = [group for group in groups if len(group) > 1]
        if not groups:
            return None
        use, latency_s = self._mesh.all_reduce(groups) if self._mesh else None, 0.0
        for group in groups:
            nodes = group // self._chip.devices_per_node
            hop_s = np.where(nodes == np.roll(nodes, -1), self._latency_inside_s(use), self._network_s).mean()
            latency_s = max(latency_s, 2 * (len(group) - 1) * float(hop_s))
        sources, targets = np.concatenate(groups), np.concatenate([np.roll(group, -1) for group in groups])
        sent = np.concatenate([np.full(len(group), 2 * (len(group) - 1) / len(group)) for group in groups])
        inside_s, network_s = self._drain_s(sources, targets, sent, use)
        ports = self._ports(sources, targets, use)
        return Rings(latency_s, max(inside_s, network_s), ports, _slower(inside_s, network_s))

    def transfer_s(self, sources: np.ndarray, targets: np.ndarray, size_bytes: float) -> tuple[str, float]:
        """The slower kind of link, and the time, if each source sends that much to its target."""
        sizes = np.full(len(sources), float(size_bytes))
        use = self._mesh.transfer(sources, targets, sizes) if self._mesh else None
        inside_s, network_s = self._arrival_s(sources, targets, sizes, use)
        return _slower(inside_s, network_s), max(inside_s, network_s)

    def _arrival_s(
        self, sources: np.ndarray, targets: np.ndarray, size_bytes: np.ndarray, use: Use | None
    ) -> tuple[float, float]:
        inside_s, network_s = self._drain_s(sources, targets, size_bytes, use)
        return inside_s and inside_s + self._latency_inside_s(use), network_s and network_s + self._network_s

    def _latency_inside_s(self, use: Use | None) -> float:
        return self._inside_s * (use.hops if use else 1)

    def _drain_s(
        self, sources: np.ndarray, targets: np.ndarray, size_bytes: np.ndarray, use: Use | None
    ) -> tuple[float, float]:
        """How long the fullest port or link takes, inside the nodes and between them."""
        per_node = self._chip.devices_per_node
        inside = sources // per_node == targets // per_node

        def fullest(chosen: np.ndarray, devices_per_port: int) -> float:
            loads = (np.bincount(ends[chosen] // devices_per_port, size_bytes[chosen]) for ends in (sources, targets))
            return float(max(load.max(initial=0) for load in loads))

        inside_bytes = max(fullest(inside, 1), float(use.loads.max()) if use else 0)
        return inside_bytes / self._inside_bytes_s, fullest(~inside, per_node) / self._network_bytes_s

    def _ports(self, sources: np.ndarray, targets: np.ndarray, use: Use | None) -> int:
        per_node, count = self._chip.devices_per_node, self._chip.device_count
        inside = sources // per_node == targets // per_node
        ends = [sources[~inside] // per_node, targets[~inside] // per_node]
        ends += [np.flatnonzero(use.loads)] if use else [sources[inside], targets[inside]]
        return sum(mask_of(ids) << (count * row) for row, ids in enumerate(ends, 1))


def _slower(inside_s: float, network_s: float) -> str:
    return "network" if network_s >= inside_s else "device links"


def _overlaps(extent: int, held: int, positions: int, reach: Reach | None, wanted: int) -> tuple[np.ndarray, ...]:
    """Along one axis: each pair of a part that holds and a part that needs some indices, and how many they are."""
    bounds = np.arange(held + 1) * extent // held
    low, high = np.zeros(wanted, np.int64), np.full(wanted, extent)
    if reach and wanted > 1:
        cuts = np.arange(wanted + 1) * positions // wanted
        low = np.clip(cuts[:-1] // reach.block * reach.stride - reach.pad, 0, extent)
        high = np.clip((cuts[1:] - 1) // reach.block * reach.stride - reach.pad + reach.width, 0, extent)
    first = np.searchsorted(bounds, low, "right") - 1
    counts = np.where(high > low, np.searchsorted(bounds, high, "left") - first, 0)
    receiver = np.repeat(np.arange(wanted), counts)
    sender = np.arange(len(receiver)) + np.repeat(first - (np.cumsum(counts) - counts), counts)
    return sender, receiver, np.minimum(high[receiver], bounds[sender + 1]) - np.maximum(low[receiver], bounds[sender])
