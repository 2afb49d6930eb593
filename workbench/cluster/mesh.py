"""The hybrid cube mesh of a DGX-1: which links a message crosses, and how many rings a set of devices can run.

Devices 0 to 3 are all joined, 4 to 7 likewise, and each is joined to its opposite, four further on. A smaller node has
the first devices of the eight. Loads are in bytes over a link's bandwidth, where all of a device's links make 1.
PCIe is not used.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

SIZE = 8
# The pairs that a V100's two further links double, as `nvidia-smi topo -m` prints them for a DGX-1.
_DOUBLED = {
    "cube-mesh-4": (),
    "cube-mesh-6": ((0, 3), (0, 4), (1, 2), (1, 5), (2, 3), (4, 7), (5, 6), (6, 7)),
}
_MOST_ORDERS = 3  # as many as fill a V100's six links, each order running both ways


class Use(NamedTuple):
    loads: np.ndarray  # of the link from device a to device b of node n, at [n, a * SIZE + b]
    hops: float  # the links that a message crosses: the most of a transfer, the mean of a ring


class Mesh:
    def __init__(self, topology: str, device_count: int) -> None:
        a, b = np.indices((SIZE, SIZE))
        links = ((a != b) & ((a // 4 == b // 4) | (a % 4 == b % 4))).astype(float)
        for pair in _DOUBLED[topology]:
            links[pair] = links[pair[::-1]] = 2
        self._per_node = device_count
        # For each sender and receiver, the load that a byte puts on each link.
        routes = np.zeros((SIZE, SIZE, SIZE, SIZE))
        for first, last in itertools.permutations(range(device_count), 2):
            relays = [via for via in range(device_count) if links[first, via] and links[via, last]]
            path = [first, last]
            if not links[first, last]:
                path.insert(1, min(relays, key=lambda via: 1 / links[first, via] + 1 / links[via, last]))
            for hop in itertools.pairwise(path):
                routes[first, last][hop] = links[0].sum() / links[hop]
        self._routes = routes.reshape(SIZE**2, SIZE**2)
        self._hops = np.count_nonzero(self._routes, axis=1)
        self._closed_rings = functools.cache(self._best_rings)

    def transfer(self, sources: np.ndarray, targets: np.ndarray, size_bytes: np.ndarray) -> Use:
        """Of the messages that stay in their node."""
        (nodes, first), (others, last) = np.divmod(sources, self._per_node), np.divmod(targets, self._per_node)
        inside, pairs = nodes == others, first * SIZE + last
        sent = np.bincount((nodes * SIZE**2 + pairs)[inside], size_bytes[inside], (nodes.max() + 1) * SIZE**2)
        return Use(sent.reshape(-1, SIZE**2) @ self._routes, int(self._hops[pairs[inside]].max(initial=1)))

    def all_reduce(self, groups: list[np.ndarray]) -> Use:
        """Of one byte in each group, all at once."""
        loads, hops = np.zeros((max(group.max() for group in groups) // self._per_node + 1, SIZE**2)), 1.0
        for group in groups:
            sent = 2 * (len(group) - 1) / len(group)
            for node, devices in itertools.groupby(group.tolist(), lambda device: device // self._per_node):
                members = tuple(device % self._per_node for device in devices)
                if len(members) > 1:
                    rings = self._closed_rings(members)
                    # A ring that goes on to another node skips one hop here, and rings take turns in which.
                    share = 1 if len(members) == len(group) else 1 - 1 / len(members)
                    loads[node] += sent * share * rings.loads
                    hops = max(hops, rings.hops)
        return Use(loads, hops)

    def _best_rings(self, members: tuple[int, ...]) -> Use:
        """A byte passed on by each member, shared among the rings that leave the fullest link least loaded."""
        first, *rest = members
        orders = np.array([(first, *order) for order in itertools.permutations(rest) if order[0] <= order[-1]])
        following = np.roll(orders, -1, axis=1)
        forth, back = orders * SIZE + following, following * SIZE + orders
        hops = self._hops[forth].sum(axis=1)
        shortest = hops == hops.min()
        each = (self._routes[forth[shortest]] + self._routes[back[shortest]]).sum(axis=1) / 2
        mixes = np.concatenate(
            [
                each[np.array([*itertools.combinations_with_replacement(range(len(each)), count)])].mean(axis=1)
                for count in range(1, _MOST_ORDERS + 1)
            ]
        )
        return Use(mixes[mixes.max(axis=1).argmin()].copy(), hops.min() / len(members))


@functools.cache
def mesh_of(topology: str, device_count: int) -> Mesh | None:
    """None where a switch joins a node's devices."""
    return Mesh(topology, device_count) if topology in _DOUBLED and device_count <= SIZE else None
