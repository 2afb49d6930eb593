"""From a schedule to a program's instructions, and the image of its global memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from workbench.crossbar.compiler import encoding, pricing
from workbench.crossbar.compiler.dataflow import Dataflow
from workbench.crossbar.compiler.layers import Network, Value
from workbench.crossbar.compiler.limits import LIMITS, check_limit
from workbench.crossbar.compiler.rates import rates
from workbench.crossbar.compiler.rows import Template
from workbench.crossbar.compiler.schedule import Schedule
from workbench.crossbar.compiler.streams import Streams
from workbench.crossbar.isa import INSTRUCTION
from workbench.crossbar.program import Image, Port
from workbench.hardware.costs import Costs

# Up to this many instructions, reserving the worst case is cheaper than counting them first.
_MOST_RESERVED = 2**23


def check_length(flow: Streams, lengths: np.ndarray) -> None:
    """Refuses streams that have more operations than a program may have instructions. `lengths` are the templates'."""
    if _most_operations(flow, lengths) > LIMITS["instructions"][0]:
        runs, own = flow.streams[["first_choice", "pattern", "firings"]].tolist(), lengths[flow.choices]
        count = sum(own[first + flow.tables[pattern : pattern + firings]].sum() for first, pattern, firings in runs)
        check_limit("instructions", count + _received(flow, lengths))


def _most_operations(flow: Streams, lengths: np.ndarray) -> int:
    """If every firing ran its stream's longest template."""
    longest = np.maximum.reduceat(lengths[flow.choices], flow.streams["first_choice"])
    return int(longest @ flow.streams["firings"]) + _received(flow, lengths)


def _received(flow: Streams, lengths: np.ndarray) -> int:
    transfers = flow.streams[flow.streams["peer"] >= 0]
    return int(lengths[transfers["peer_template"]] @ transfers["firings"])


def encode(
    dataflow: Dataflow, order: Schedule, templates: list[Template], costs: Costs, repeats: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All cores' instructions, the layer of each, and where each core's list starts."""
    flow, (operations, bounds) = dataflow.streams, pricing.joined(templates)
    check_limit("bytes of constants and activations in global memory", dataflow.constant_bytes + dataflow.frame_bytes)
    phases, turns = len(flow.areas), order.turns(flow, costs.core_count)
    # Samples that follow each other through several phases need a barrier between them too.
    barriers = phases - 1 + (phases > 1 and repeats)

    def write(room: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        instructions, layer_ids = np.empty(room, INSTRUCTION), np.empty(room, np.int32)
        starts = encoding.encode_program(
            encoding.new_state(), flow, operations, bounds, order.cores, *turns, barriers, dataflow.constant_bytes,
            dataflow.frame_bytes, pricing.widths(costs), instructions, layer_ids,
        )  # fmt: skip
        return instructions[: starts[-1]], layer_ids[: starts[-1]], starts

    room = _most_operations(flow, np.diff(bounds)) * encoding.MOST_INSTRUCTIONS_PER_OPERATION
    room += len(order.cores) * (2 + 3 * barriers)
    if room > _MOST_RESERVED:
        room = write(0)[2][-1]
        check_limit("instructions", room)
    return write(room)


def image(network: Network, dataflow: Dataflow, costs: Costs, element_type: Callable[[str], np.dtype]) -> Image:
    addresses = dataflow.addresses

    def placed(ports: list[tuple[Port, Value]]) -> tuple[Port, ...]:
        return tuple(
            replace(port, dtype=element_type(port.name).name, offset_bytes=addresses[value]) for port, value in ports
        )

    def constants() -> np.ndarray:
        loaded = (value.load().ravel() for value in addresses if value.load)
        return np.concatenate([np.zeros(0), *loaded], dtype=np.float32)

    return Image(
        element_bytes=rates(costs).element_bytes,
        frame_address=dataflow.constant_bytes,
        frame_bytes=dataflow.frame_bytes,
        inputs=placed(network.inputs),
        outputs=placed(network.outputs),
        constants=constants,
        block=dataflow.arrays.block_maker(),
    )
