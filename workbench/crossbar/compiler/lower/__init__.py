"""Lower: what each operation runs as, what is fused, how tensors lie in rows, and how many rows must be held."""

from collections.abc import Hashable
from dataclasses import replace
from weakref import WeakKeyDictionary

from workbench.core.layer_bits import Narrowed
from workbench.crossbar.compiler.lower.buffering import size_buffers
from workbench.crossbar.compiler.lower.caches import read_in_place
from workbench.crossbar.compiler.lower.fusion import fuse
from workbench.crossbar.compiler.lower.network import MatrixHead, RowNetwork
from workbench.crossbar.compiler.lower.operations import make_layers
from workbench.crossbar.compiler.lower.stages import in_stages
from workbench.crossbar.compiler.rates import rates
from workbench.hardware.costs import Costs
from workbench.ir import Graph

_BEAT_CHANNELS = 8  # about the fewest of a cache's channels that are worth a core's load
_KEPT_WIDTHS = 8
_narrowed: WeakKeyDictionary[RowNetwork, dict[Hashable, RowNetwork]] = WeakKeyDictionary()
_lowered: WeakKeyDictionary[Graph, dict[int, RowNetwork]] = WeakKeyDictionary()


def lower(graph: Graph, costs: Costs, narrowed: Narrowed | None = None) -> RowNetwork:
    # Rounded to a power of two, so that chips with about the same memory share the work.
    chip = rates(costs)
    local_limit = 1 << max(1, chip.memory_bytes // chip.element_bytes // 6).bit_length()
    known = _lowered.setdefault(graph, {})
    if local_limit not in known:
        layers = make_layers(read_in_place(graph, max(1, local_limit // _BEAT_CHANNELS)), local_limit)
        known[local_limit] = size_buffers(in_stages(fuse(layers, local_limit)))
    return _with_widths(known[local_limit], narrowed) if narrowed else known[local_limit]


def _with_widths(network: RowNetwork, narrowed: Narrowed) -> RowNetwork:
    """The last few are kept, so that the designs of a sweep share what later stages work out for them."""
    known, key = _narrowed.setdefault(network, {}), frozenset(narrowed.items())
    if (found := known.get(key)) is None:
        if len(known) >= _KEPT_WIDTHS:
            known.clear()
        layers = (
            replace(layer, head=replace(layer.head, widths=narrowed[layer.name]))
            if isinstance(layer.head, MatrixHead) and layer.name in narrowed
            else layer
            for layer in network.layers
        )
        found = known[key] = replace(network, layers=tuple(layers))
    return found
