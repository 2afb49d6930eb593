"""From a schedule to a program's instructions, and the image of its global memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from workbench.crossbar.compiler import encoding, pricing
from workbench.crossbar.compiler.dataflow import Dataflow
from workbench.crossbar.compiler.layers import Network, Value
from workbench.crossbar.compiler.limits import check_limit
from workbench.crossbar.compiler.rates import rates
from workbench.crossbar.compiler.rows import Template
from workbench.crossbar.compiler.schedule import Schedule
from workbench.crossbar.isa import INSTRUCTION
from workbench.crossbar.program import Image, Port
from workbench.hardware.costs import Costs

# Up to this many instructions, reserving the worst case is cheaper than counting them first.
_MOST_RESERVED = 2**23


def encode(
    dataflow: Dataflow, order: Schedule, templates: list[Template], costs: Costs, repeats: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All cores' instructions, the layer of each, and where each core's list starts."""
    flow, (operations, bounds) = dataflow.streams, pricing.joined(templates)
    lengths, transfers = np.diff(bounds), flow.streams[flow.streams["peer"] >= 0]
    least = lengths[flow.choices[order.firings["choice"]]].sum()
    least += (lengths[transfers["peer_template"]] * transfers["firings"]).sum()
    check_limit("instructions", least)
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

    room = least * encoding.MOST_INSTRUCTIONS_PER_OPERATION + len(order.cores) * (2 + 3 * barriers)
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
