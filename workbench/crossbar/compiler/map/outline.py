"""A network as the flat tables on which the mapper's kernels work. Only `on_chip` depends on the chip."""

import hashlib
import math
from typing import NamedTuple

import numpy as np

from workbench.core.layer_bits import FULL
from workbench.core.records import record_type
from workbench.crossbar.compiler.lower.buffering import rows_needed
from workbench.crossbar.compiler.lower.network import (
    Access,
    Cut,
    GatherHead,
    LookupHead,
    MatrixHead,
    Operand,
    ProductHead,
    RowLayer,
    RowNetwork,
    WindowHead,
)
from workbench.crossbar.isa import UNARY
from workbench.crossbar.timing.machine import driven_bits
from workbench.hardware.costs import Costs

# The mapper's model follows each layer at a few firings only: the last ones, which set its tail, and some others.
SAMPLES, _LAST_SAMPLES = 10, 6
# A chain of shards that splits the kernel's rows is modelled as up to three lanes. Tables have a row for each lane
# of one, then of two, then of three.
MOST_LANES = 3
_SLOW = {"tanh", "sigmoid", *UNARY, "div", "pow", "fmod"}
_LANES = [(lane, count) for count in range(1, MOST_LANES + 1) for lane in range(count)]

LAYER = record_type(
    "is_matrix cycle firings rows width channels together in_channels groups taps kernel stride dilation "
    "first_operand end_operand first_edge end_edge takes_turns "
    # `is_stored` if its rows go to global memory: as an output, or for a reader that is mapped apart from it.
    "last_reader is_stored "
    "weight_bits input_bits weights_per_row",  # The widths are 0 where they are the chip's own.
    "multiply_ns crossbar_pj crossbar_bytes "  # of one crossbar. The bytes are its weights in global memory
    # A piece of w pixels and c channels takes per_row + per_pixel * w + per_element * w * c vector instructions.
    "per_row per_pixel per_element loads_per_element "
    # They pass over the piece `passes` times, `unary` of them with one source and `slow` with a function of
    # several steps. `unpadded` is a share of the taps.
    "passes unary slow unpadded scratch_fixed scratch_per_channel scratch_per_element "
    # A head with `macs` for each element is counted apart, since either unit may run it: in the same terms for the
    # vector unit, and for the matrix unit as instructions, and the elements that they read for each that they make.
    "macs head_per_pixel head_per_element head_passes unit_per_row unit_reads",
    gaps=("f8", SAMPLES),
    shares=("f8", (len(_LANES), SAMPLES)),
)
# `source` is the last layer whose rows can come straight to it, or -1. It `lasts` if firings share its rows.
OPERAND = record_type(
    "width channels column_cut channel_cut tiled tap_per_channel rows span depth slack source lasts runs"
)
EDGE = record_type("source is_main lasts", "share rate scale", positions=("f8", (len(_LANES), SAMPLES)))


class Outline(NamedTuple):
    layers: np.ndarray
    operands: np.ndarray
    # An edge fetches `share` of `rate` rows per firing of its source, whose pixels number `scale` for each of its own.
    # Its `positions` are among the source's samples, and negative where nothing is needed.
    edges: np.ndarray

    def cut(self, run: range) -> "Outline":
        """These layers as a network of their own, which meets the others in global memory."""
        layers = self.layers[run.start : run.stop].copy()
        operands = self.operands[layers["first_operand"][0] : layers["end_operand"][-1]].copy()
        first_edge, end_edge = layers["first_edge"][0], layers["end_edge"][-1]
        edges = self.edges[first_edge:end_edge].copy()
        inside = (edges["source"] >= run.start) & (edges["source"] < run.stop)
        kept_before = np.append(0, np.cumsum(inside))
        for name in "first_edge", "end_edge":
            layers[name] = kept_before[layers[name] - first_edge]
        for name in "end_operand", "first_operand":
            layers[name] -= layers["first_operand"][0]
        layers["is_stored"] |= layers["last_reader"] >= run.stop
        layers["last_reader"] = np.minimum(layers["last_reader"], run.stop) - run.start
        edges["source"] -= run.start
        operands["source"] = np.maximum(operands["source"] - run.start, -1)
        operands["depth"] = np.where(operands["source"] < 0, operands["span"], operands["depth"])
        return Outline(layers, operands, edges[inside])

    def on_chip(self, costs: Costs, instruction_ns: float) -> "Outline":
        """With what a crossbar holds and costs at each layer's widths."""
        layers = self.layers.copy()
        for own_weight_bits, own_input_bits in set(layers[["weight_bits", "input_bits"]].tolist()):
            alike = (layers["weight_bits"] == own_weight_bits) & (layers["input_bits"] == own_input_bits)
            weight_bits = own_weight_bits or costs.weight_bits
            input_bits = driven_bits(costs, own_input_bits, costs.activation_bits)
            layers["weights_per_row"][alike] = held = costs.weights_per_row(weight_bits)
            layers["multiply_ns"][alike] = max(0, costs.multiply_ns(input_bits)) + instruction_ns
            layers["crossbar_pj"][alike] = sum(costs.multiply_pj(input_bits).values())
            layers["crossbar_bytes"][alike] = costs.matrix.rows * held * weight_bits / 8
        return self._replace(layers=layers)

    def key(self) -> bytes:
        """Equal for runs of layers that cost the same."""
        return hashlib.blake2b(b"".join(table.tobytes() for table in self)).digest()


def channel_cut(layer: RowLayer, operand: Operand) -> Cut:
    unsplit = layer.keeps_channels_together or operand.channels != layer.output.channels
    return Cut.WHOLE if operand.channel_cut == Cut.PIECE and unsplit else operand.channel_cut


def is_tiled(operand: Operand) -> bool:
    """Whether this is a constant per channel, which is repeated in local memory so that one instruction covers
    several pixels.
    """
    return operand.is_constant and operand.column_cut == Cut.PIECE and operand.width == 1 and operand.channels > 1


def slack(operand: Operand) -> int:
    """The rows beyond the least that let an operand's next rows arrive while a firing runs."""
    return 0 if operand.access == Access.BLOCK else -(-len(operand.reach().rows) // len(operand.taps))


def outline_of(network: RowNetwork) -> Outline:
    layers = np.zeros(len(network.layers), LAYER)
    samples = [_samples(layer.firings) for layer in network.layers]
    outputs = {value for _, value in network.outputs}
    operands: list[tuple[int, ...]] = []
    edges: list[tuple[object, ...]] = []
    for number, (record, layer, own) in enumerate(zip(layers, network.layers, samples, strict=True)):
        _describe(record, layer)
        record["is_stored"], record["last_reader"] = layer.output in outputs, max(record["last_reader"], number)
        record["gaps"] = np.diff(own, prepend=-1)
        record["first_operand"], record["first_edge"] = len(operands), len(edges)
        for index, operand in enumerate(layer.operands):
            operands.append(_operand(network, layer, operand))
            lanes = [operand.outer_taps[own]]
            if index == 0 and record["is_matrix"]:
                lanes = [_lane(lanes[0], lane, count) for lane, count in _LANES] if record["taps"] > 1 else lanes
                record["shares"] = [(taps >= 0).mean(axis=1) for taps in lanes]
            for part in operand.parts:
                if not part.value.stored:
                    source = network.producers[part.value]
                    layers["last_reader"][source] = max(layers["last_reader"][source], number)
                    per_row = network.layers[source].firings_per_row
                    firings = np.array([rows_needed(operand, part, taps) * per_row - 1 for taps in lanes])
                    positions = np.interp(firings, samples[source], np.arange(SAMPLES), left=-1)
                    share = min(1, part.channels * operand.width / part.value.row_size)
                    rate = len(operand.reach().rows) / network.layers[source].firings
                    positions = np.broadcast_to(positions, (len(_LANES), SAMPLES))
                    scale = part.value.width / operand.width
                    edges.append((source, index == 0, _lasts(layer, operand), share, rate, scale, positions))
        record["end_operand"], record["end_edge"] = len(operands), len(edges)
    if layers["cycle"].any():  # a recurrence sets the pace, so copies of the weights around it would only wait
        layers["takes_turns"] &= 1 - layers["is_matrix"]
    return Outline(layers, np.array(operands, OPERAND), np.array(edges, EDGE))


def _samples(firings: int) -> np.ndarray:
    if firings <= SAMPLES:
        return np.minimum(np.arange(SAMPLES), firings - 1)
    tail = firings - _LAST_SAMPLES
    return np.concatenate(
        [np.arange(SAMPLES - _LAST_SAMPLES) * tail // (SAMPLES - _LAST_SAMPLES), range(tail, firings)]
    )


def _lane(taps: np.ndarray, lane: int, count: int) -> np.ndarray:
    first = lane * taps.shape[1] // count
    return taps[:, first : max(first + 1, (lane + 1) * taps.shape[1] // count)]


def _lasts(layer: RowLayer, operand: Operand) -> bool:
    reach = operand.reach()
    return operand.access == Access.BLOCK or (len(reach.rows) < layer.firings and reach.span == 1)


def _operand(network: RowNetwork, layer: RowLayer, operand: Operand) -> tuple[int, ...]:
    if operand.access == Access.MEMORY:
        return (0,) * len(OPERAND.names or ())
    reach = operand.reach()
    return (
        operand.width,
        operand.channels,
        Cut.WHOLE if operand.column_cut == Cut.PIECE and operand.width == 1 else operand.column_cut,
        channel_cut(layer, operand),
        is_tiled(operand),
        operand.tap_per_channel,
        len(reach.rows),
        reach.span,
        -(-reach.depth // reach.span) * reach.span if operand.access == Access.BLOCK else reach.depth,
        slack(operand),
        max((network.producers[part.value] for part in operand.parts if part.in_order), default=-1),
        _lasts(layer, operand),
        len(operand.parts),
    )


def _describe(record: np.void, layer: RowLayer) -> None:
    output, source, slide = layer.output, layer.operands[0] if layer.operands else None, layer.slide
    record["cycle"], record["firings"], record["together"] = layer.cycle, layer.firings, layer.keeps_channels_together
    record["rows"], record["width"], record["channels"] = output.rows, output.width, output.channels
    record["kernel"], record["stride"], record["dilation"] = slide.kernel, slide.stride, slide.dilation
    record["shares"] = 1
    if source:
        record["in_channels"], record["taps"] = source.channels, source.taps.shape[1]
        record["unpadded"] = (source.taps >= 0).mean()
    taps = int(record["taps"])
    # Copies of a shard may take the rows in turn, where no two firings read the same row of the first operand.
    is_apart = (
        isinstance(layer.head, MatrixHead)
        and record["unpadded"] == 1
        and layer.operands[0].reach().rows.size == layer.firings * taps
    )
    record["takes_turns"] = not layer.cycle and (is_apart or isinstance(layer.head, ProductHead | None))
    match layer.head:
        case MatrixHead(groups=groups, widths=widths):
            record["is_matrix"], record["groups"] = True, groups
            record["weight_bits"], record["input_bits"] = np.where(np.equal(widths, FULL), 0, widths)
        case WindowHead(weighted=True):
            parts = slide.kernel if slide.dilation > 1 else 1
            record["macs"], record["head_per_pixel"] = taps * slide.kernel, (2 * taps - 1) * parts + slide.kernel - 1
            record["head_passes"], record["scratch_per_channel"] = 2 * taps * slide.kernel - 1, 2 * slide.kernel
            record["unit_per_row"] = taps * parts
            record["unit_reads"] = taps * parts * (min(slide.stride, slide.kernel // parts) + 1) - 1
        case WindowHead():
            record["per_row"], record["per_pixel"] = taps, slide.kernel - 1
            record["passes"] = (taps - 1) * slide.stride + slide.kernel
            record["scratch_per_element"], record["scratch_per_channel"] = slide.stride, slide.columns(1)
        case ProductHead(by_rows=by_rows):
            record["macs"] = record["unit_reads"] = record["scratch_fixed"] = record["in_channels"]
            record["head_per_element"], record["head_passes"] = 1 + by_rows, (1 + by_rows) * record["in_channels"]
            record["unit_per_row"] = 1
        case GatherHead(patterns=patterns):
            runs = np.count_nonzero(np.diff(patterns.reshape(len(patterns), -1)) != 1) + len(patterns)
            record["per_element"], record["passes"] = runs / patterns.size, 1
            if any(operand.access == Access.MEMORY for operand in layer.operands):
                record["loads_per_element"] = runs / patterns.size
        case LookupHead():
            record["passes"], record["loads_per_element"] = 1, 1 / output.channels
    _describe_steps(record, layer)


def _describe_steps(record: np.void, layer: RowLayer) -> None:
    channels = {~index: operand.channels for index, operand in enumerate(layer.operands)} | {0: layer.output.channels}
    temporary = 0
    for index, step in enumerate(layer.steps, 1):
        channels[index] = step.channels
        read = [channels[argument] for argument in step.arguments]
        record["passes"] += max(read) / layer.output.channels
        record["slow"] += max(read) / layer.output.channels * (step.function in _SLOW)
        record["unary"] += max(read) / layer.output.channels * (len(read) == 1)
        if step.function.startswith("reduce"):
            record["per_pixel"] += 1 if step.function == "reduce_mean" else math.log2(read[0])
        else:
            record["per_row"] += 1
            if min(read) < step.channels:
                record["per_pixel"] += 1
                record["passes"] += step.channels / layer.output.channels
        if step.function in ("reduce_max", "reduce_min") or min(read) == 1:
            temporary = max(temporary, *read)
    record["scratch_per_element"] += (sum(layer.registers[1]) + temporary) / layer.output.channels
