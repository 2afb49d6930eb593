"""Turns a mapping's shards into streams and buffers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.crossbar.compiler.lower.network import (
    Access,
    GatherHead,
    LookupHead,
    MatrixHead,
    ProductHead,
    RowLayer,
    WindowHead,
)
from workbench.crossbar.compiler.map.mapping import CoreMapping
from workbench.crossbar.compiler.rates import Rates
from workbench.crossbar.compiler.route.library import COUNTING, Library
from workbench.crossbar.compiler.route.recipes import (
    Holding,
    MatrixRecipe,
    Share,
    bands_of,
    for_steps,
    holding,
    matrix_recipe,
)
from workbench.crossbar.compiler.route.router import Piece, Router
from workbench.crossbar.compiler.route.templates import compute, transfers
from workbench.crossbar.compiler.route.weights import GroupAllocator
from workbench.crossbar.compiler.route.writer import Spot, StreamWriter
from workbench.crossbar.compiler.streams import CONSTANTS, FRAME, BufferUse, Streams, points_at, reads, writes
from workbench.crossbar.compiler.template import FIRST_OPERAND_SLOT
from workbench.hardware.costs import Costs


def _shares(mapping: CoreMapping) -> list[Share]:
    shards, options = mapping.shards, mapping.options
    own, layers = shards.dtype.names or (), shards["layer"]
    columns = [shards[name] if name in own else options[name][layers] for name in Share._fields]
    return list(map(Share._make, np.column_stack(columns).tolist()))


class ShardWriter:
    def __init__(self, mapping: CoreMapping, costs: Costs, chip: Rates, library: Library) -> None:
        self.network, self.mapping, self.costs, self.rates = mapping.network, mapping, costs, chip
        self.library, self.size, self.zeros = library, chip.element_bytes, library.zeros
        self.writer = StreamWriter(library)
        self.router = Router(self.writer, library)
        self.arrays = GroupAllocator(chip)
        self.seats: list[tuple[int, int, int]] = mapping.shards[["core", "weights", "epoch"]].tolist()
        self.ready: dict[tuple[int, int], int] = {}  # the counter of each set of weights, in each phase
        self.paddings: list[tuple[Spot, int, int, tuple[int, ...]]] = []

    def write(self) -> tuple[Streams, np.ndarray]:
        """The streams, and the library's numbers of their templates."""
        network, writer, router, costs = self.network, self.writer, self.router, self.costs
        for _, value in network.inputs:
            router.in_memory(value)
        # Every piece is declared first, because a recurrence reads a later layer's.
        before = None
        for number, share, spot, ring in self.declare():
            if isinstance(network.layers[share.layer].head, MatrixHead):
                self.matrix(number, spot, share, ring, None if share.starts_chain else before)
            else:
                self.vector(spot, share, ring)
            before = spot, ring
        for _, value in network.outputs:
            router.in_memory(value)
        for run in (repeat.layers for repeat in self.mapping.repeats):
            operands = (operand for index in run for operand in network.layers[index].operands)
            for value in (part.value for operand in operands for part in operand.parts):
                if network.producers.get(value) not in run:
                    router.in_memory(value)
        if self.mapping.teams:
            router.hand_over()
        phase_count = self.mapping.shards["phase"].max() + 1
        buffers, areas = writer.allocate(phase_count, costs.core_count, costs.local_memory.size_bytes)
        depths = buffers["depth"].tolist()
        for spot, ring, ready, shape in self.paddings:
            template = self.library.template(transfers.clear_padding, self.size, depths[ring], *shape)
            writer.stream(spot, 1, [template], [points_at(ring, self.zeros), writes(ready, self.zeros)])
        return writer.finish(buffers, areas)

    def declare(self) -> list[tuple[int, Share, Spot, int]]:
        """The shards to write: each one's number, share, spot, and the ring for its output."""
        mapping, layers, declared, pieces = self.mapping, self.network.layers, [], defaultdict(list)
        teams = {layer: team for team, run in enumerate(mapping.teams) for layer in run}
        copied = {repeat.phase for repeat in mapping.repeats}
        for number, (share, phase) in enumerate(zip(_shares(mapping), mapping.shards["phase"].tolist(), strict=True)):
            layer, x0, x1, c0, c1 = share[:5]
            if phase in copied:  # A run that repeats another takes its memory and its crossbars, but is not written.
                if isinstance(layers[layer].head, MatrixHead):
                    self.arrays.assign(number, *self.seats[number], bands_of(self.library, share), share.replicas)
                continue
            spot, elements = Spot(self.seats[number][0], phase, layer, teams.get(layer, 0)), (x1 - x0) * (c1 - c0)
            if share.ends_chain:
                output = layers[layer].output
                ring = self.writer.ring(spot, elements * self.size, 1, min(2, output.rows))
                pieces[output].append(Piece(spot, (x0, x1, c0, c1), ring, share.turn, share.turns))
            else:
                ring = self.writer.ring(spot, elements * self.rates.sum_bytes, 1, 1)
            declared.append((number, share, spot, ring))
        for value, own in pieces.items():
            self.router.declare(value, own)
        return declared

    def fetch(self, spot: Spot, share: Share, held: Holding) -> list[BufferUse]:
        """Writes a ring for what the shard needs of an operand, and the streams that fill it."""
        router, parts = self.router, self.network.layers[share.layer].operands[held.operand].parts
        direct = () if share.spills >> held.operand & 1 else [part for part in parts if router.is_direct(spot, part)]
        ring = self.writer.ring(spot, held.row_bytes, *held.window.depths[bool(direct)])
        for feed in held.feeds:
            (router.send if feed.part in direct else router.load)(spot, feed, ring)
        return [(ring, mode, row, oldest, newest, 0) for mode, row, oldest, newest in held.window.slots]

    def matrix(self, number: int, spot: Spot, share: Share, output: int, before: tuple[Spot, int] | None) -> None:
        writer, recipe = self.writer, matrix_recipe(self.library, share)
        if recipe.finish is None:
            self.multiply(number, spot, share, recipe, output)
            return
        sums = writer.ring(spot, recipe.sum_bytes, 1, 1)
        self.multiply(number, spot, share, recipe, sums)
        uses = [writes(output, COUNTING), reads(sums, COUNTING)]
        if before:
            uses.append(reads(writer.ring(spot, recipe.sum_bytes, 1, 1), COUNTING))
            self.router.pass_sums(*before, spot, uses[-1][0], recipe.firings, recipe.sum_bytes)
        for held in recipe.step_operands:
            uses += self.fetch(spot, share, held)
        writer.stream(spot, recipe.firings, [recipe.finish], uses)

    def multiply(self, number: int, spot: Spot, share: Share, recipe: MatrixRecipe, sums: int) -> None:
        writer, reloads, (core, weights, epoch) = self.writer, self.mapping.reloads, self.seats[number]
        group, is_new = self.arrays.assign(number, core, weights, epoch, recipe.run, share.replicas)
        uses = self.fetch(spot, share, recipe.source)
        if recipe.padding or reloads:
            if (ready := self.ready.get((weights, spot.phase))) is None:
                ready = self.ready[weights, spot.phase] = writer.counter()
            uses.append(reads(ready, self.zeros))
            if recipe.padding:
                self.paddings.append((spot, uses[0][0], ready, recipe.padding))
            if reloads and is_new:
                early = self.rates.prefetches and spot.phase > 0 and self.arrays.is_clear(core, epoch)
                shapes = recipe.run.shapes * share.replicas
                self.write_weights(spot._replace(phase=spot.phase - early), shapes, group, ready)
        for templates, offset, shift in recipe.chunks:
            shifted = [(*use[:5], shift) for use in uses] if shift else uses
            written = writes(sums, COUNTING, offset)
            writer.stream(spot, recipe.firings, templates, [written, *shifted], recipe.pattern, group=group)

    def write_weights(self, spot: Spot, shapes: Sequence[tuple[int, int]], group: int, ready: int) -> None:
        bits = int(self.library.outlines[spot.layer]["weight_bits"])
        templates = [self.library.template(transfers.write_weights, self.size, bits, *shape) for shape in shapes]
        self.writer.stream(spot, len(shapes), templates, [writes(ready, self.zeros)], COUNTING, group=group)

    def vector(self, spot: Spot, share: Share, output: int) -> None:
        library, layer, (x0, x1, c0, c1) = self.library, self.network.layers[share.layer], share.box
        head, per_row = layer.head, layer.firings_per_row
        uses = [writes(output, library.table(layer, lambda: np.arange(layer.firings) // per_row))]
        if isinstance(head, GatherHead | LookupHead):
            self.gather(spot, layer, share, uses)
            return
        cases: list[Any] = [None]
        pattern = None
        if isinstance(head, WindowHead):
            start = x0 * layer.slide.stride - layer.slide.pad
            first = max(0, start)
            end = max(first, min(layer.operands[0].width, start + layer.slide.columns(x1 - x0)))
            source = holding(library, share, 0, (first, end, c0, c1))
            uses += self.fetch(spot, share, source)
            uses += self.fetch(spot, share, holding(library, share, 1)) if head.weighted else []
            reach = source.window.reach
            cases = [compute.WindowCase(start - first, end - first, mask) for mask in reach.masks]
            if per_row > 1:
                cases = [cases[0]._replace(is_first=nth == 0, is_last=nth == 2) for nth in range(3)]
                pattern = library.table(
                    (layer, "cases"), lambda: np.tile([0, *[1] * (per_row - 2), 2], layer.output.rows)
                )
            else:
                pattern = library.table((id(reach), "masks"), lambda: reach.mask_of)
        elif isinstance(head, ProductHead):
            for index in 0, 1:
                uses += self.fetch(spot, share, holding(library, share, index))
        operands, held = for_steps(library, share, range(len(layer.steps)), len(uses))
        for operand in operands:
            uses += self.fetch(spot, share, operand)
        templates = [self.on_quicker_unit(layer, x1 - x0, c1 - c0, case, *held) for case in cases]
        self.writer.stream(spot, len(range(share.turn, layer.firings, share.turns)), templates, uses, pattern)

    def on_quicker_unit(self, layer: RowLayer, width: int, channels: int, *rest: Any) -> int:
        """The template of a firing that needs no crossbars."""
        costs, head = self.costs, layer.head

        def template(on_matrix_unit: bool) -> int:
            return self.library.template(compute.vector, self.size, layer, width, channels, on_matrix_unit, *rest)

        multiplies = isinstance(head, ProductHead) or (isinstance(head, WindowHead) and head.weighted)
        if not (costs.matrix_unit_macs and multiplies):
            return template(False)
        # It moves less data than the vector unit, so it can only lose if it multiplies more slowly.
        if costs.matrix_unit_macs * costs.vector.step_ns >= costs.vector.width * costs.period_ns:
            return template(True)
        both = np.array([template(False), template(True)])
        return int(both[self.library.prices(both, costs)["work_ns"].argmin()])

    def gather(self, spot: Spot, layer: RowLayer, share: Share, uses: list[BufferUse]) -> None:
        writer, head, awaited = self.writer, layer.head, []
        in_memory = [False] * FIRST_OPERAND_SLOT
        for index, operand in enumerate(layer.operands):
            in_memory += [operand.access == Access.MEMORY] * operand.slot_count
            if operand.access != Access.MEMORY:
                uses += self.fetch(spot, share, holding(self.library, share, index))
                continue
            (part,), bases = operand.parts, operand.bases
            self.router.in_memory(part.value)
            region = CONSTANTS if part.value.load else FRAME
            elements = writer.in_memory(region, self.router.addresses[part.value], self.size)
            uses.append(points_at(elements, self.library.table(operand, lambda bases=bases: bases)))  # type: ignore[misc]
            if not part.value.stored:
                everything = (0, part.value.width, 0, part.value.channels)
                awaited += self.router.awaited(spot, part.value, [everything], part.rows, part)
        if isinstance(head, LookupHead):
            template = self.library.template(transfers.lookup, self.size, layer.output.channels, head.entries)
            writer.stream(spot, layer.firings, [template], uses + awaited)
            return
        assert isinstance(head, GatherHead)
        box, slots = share.box, tuple(in_memory)
        templates = [
            self.library.template(compute.gather, self.size, layer, nth, box, slots)
            for nth in range(len(head.patterns))
        ]
        writer.stream(spot, layer.firings, templates, uses + awaited, self.library.table(head, lambda: head.pattern_of))
