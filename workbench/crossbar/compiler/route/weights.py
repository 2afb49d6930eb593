"""Which weights sit on which crossbars."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from workbench.crossbar.compiler.lower.network import MatrixHead, RowLayer
from workbench.crossbar.compiler.map.mapping import CoreMapping
from workbench.crossbar.compiler.map.options import BAND, cut_bands
from workbench.crossbar.compiler.rates import Rates
from workbench.crossbar.compiler.route.library import Library, kept
from workbench.crossbar.executable import GROUP
from workbench.ir import Operation


class BandRun(NamedTuple):
    """The bands of one shard, shared by all of its shape."""

    bands: bytes  # `BAND` records, in a form that can be a key
    taps: tuple[int, int]
    segment_rows: int
    segments_per_tap: int
    shapes: list[tuple[int, int]]
    crossbars: int
    table: np.ndarray  # for each band: its rows, columns, crossbars and first row
    rows_per_input: int  # of the whole matrix, for each input channel


@kept
def band_run(
    library: Library, number: int, block: int, channels: int, pixels: int, packed: int, first_band: int, end_band: int
) -> BandRun:
    layer, figures = library.layers[number], library.figures
    bands = cut_bands(library.outlines[number], block, pixels, packed > 0, figures.rows)[first_band:end_band]
    listed, slide = bands.tolist(), layer.slide
    dilated = slide.dilation > 1 and slide.kernel > 1
    segment_rows, per_tap = (block, slide.kernel) if dilated else (slide.columns(pixels) * block, 1)
    tap_rows = segment_rows * per_tap
    taps = (listed[0][0] // tap_rows, (listed[-1][0] + listed[-1][1] - 1) // tap_rows + 1)
    shapes = [(band[1], band[3] * channels) for band in listed]
    crossbars = [-(-columns // int(library.outlines[number]["weights_per_row"])) for _, columns in shapes]
    table = np.array([(*shapes[nth], crossbars[nth], band[0]) for nth, band in enumerate(listed)])
    rows_per_input = tap_rows // block * layer.operands[0].taps.shape[1]
    return BandRun(bands.tobytes(), taps, segment_rows, per_tap, shapes, sum(crossbars), table, rows_per_input)


class _Block(NamedTuple):
    """A range of a layer's inputs and outputs, unfolded for some adjacent pixels."""

    layer: RowLayer
    first_input: int
    end_input: int
    first_channel: int
    end_channel: int
    pixels: int


class GroupAllocator:
    """Gives out array groups."""

    def __init__(self, rates: Rates) -> None:
        self.rates = rates
        self.owners: list[tuple[int, BandRun, int]] = []
        self._given: dict[tuple[int, int], int] = {}
        self._taken: dict[tuple[int, int], int] = defaultdict(int)  # slots, by core and epoch
        self._group_counts: dict[int, int] = defaultdict(int)

    def assign(self, shard: int, core: int, weights: int, epoch: int, run: BandRun, replicas: int) -> tuple[int, bool]:
        """The shard's first array group on its core, and whether it is the first to use these weights."""
        if (weights, epoch) in self._given:
            return self._given[weights, epoch], False
        first = self._given[weights, epoch] = self._group_counts[core]
        self._group_counts[core] += replicas * len(run.shapes)
        slot, count = self._taken[core, epoch], replicas * run.crossbars
        self._taken[core, epoch] = slot + count
        # Every other epoch fills the slots from the far end, so that it can be written while the one before works.
        if epoch % 2 and self.rates.prefetches:
            slot = self.rates.crossbars - slot - count
        self.owners.append((shard, run, slot))
        return first, True

    def is_clear(self, core: int, epoch: int) -> bool:
        """Whether the slots last given to this core lie clear of those of the epoch before."""
        return self._taken[core, epoch] + self._taken[core, epoch - 1] <= self.rates.crossbars


@dataclass(frozen=True, eq=False)
class ArrayGroups:
    """The groups that were given out. Their table and their weights are made on demand."""

    mapping: CoreMapping
    owners: tuple[tuple[int, BandRun, int], ...]  # a shard's number, its bands and its first slot
    places: np.ndarray  # on the mesh, of each of the mapping's cores

    @cached_property
    def _origins(self) -> tuple[list[tuple[int, BandRun]], list[int]]:
        """The owners of distinct weights, and the number of each owner's first block."""
        keys = self.mapping.shards[["layer", "first_input", "first_channel", "first_band"]].tolist()
        firsts: dict[tuple[int, ...], int] = {}
        distinct, count = [], 0
        for shard, run, _ in self.owners:
            if keys[shard] not in firsts:
                distinct.append((shard, run))
                firsts[keys[shard]], count = count, count + len(run.shapes)
        return distinct, [firsts[keys[shard]] for shard, _, _ in self.owners]

    @cached_property
    def blocks(self) -> list[tuple[_Block, tuple[int, ...]]]:
        """Each with one of its bands."""
        mapping, blocks = self.mapping, []
        cuts = mapping.shards[["layer", *_Block._fields[1:-1]]].tolist()
        for shard, run in self._origins[0]:
            layer, *cut = cuts[shard]
            block = _Block._make((mapping.network.layers[layer], *cut, int(mapping.options["pixels"][layer])))
            blocks += [(block, band) for band in np.frombuffer(run.bands, BAND).tolist()]
        return blocks

    def groups(self) -> np.ndarray:
        if not self.owners:
            return np.zeros(0, GROUP)
        numbers, runs, slots = zip(*self.owners, strict=True)
        shards, lengths = self.mapping.shards[list(numbers)], np.array([len(run.shapes) for run in runs])
        cores, layers = self.places[shards["core"]], shards["layer"]
        order = np.argsort(cores, kind="stable")
        counts = (lengths * self.mapping.options["replicas"][layers])[order]
        owner, starts = np.repeat(order, counts), np.repeat(np.cumsum(counts) - counts, counts)
        band = (np.arange(len(owner)) - starts) % lengths[owner]
        table = np.concatenate([run.table for run in runs])
        rows, columns, crossbars, first_row = table[(np.cumsum(lengths) - lengths)[owner] + band].T
        before, rows_before = np.cumsum(crossbars) - crossbars, shards["first_input"] * [r.rows_per_input for r in runs]
        fields = (
            cores[owner], np.array(slots)[owner] + before - before[starts], crossbars, not self.mapping.reloads,
            self.mapping.network.name_numbers[layers][owner], rows, columns, rows_before[owner] + first_row,
            shards["first_channel"][owner], np.array(self._origins[1])[owner] + band,
        )  # fmt: skip
        groups = np.empty(len(owner), GROUP)
        for name, values in zip(GROUP.names or (), fields, strict=True):
            groups[name] = values
        return groups

    def stored_bits(self, chip_weight_bits: int) -> int:
        """Of the distinct blocks."""
        widths = self.mapping.outline.layers["weight_bits"][self.mapping.shards["layer"]].tolist()
        sizes = ((shard, rows * columns) for shard, run in self._origins[0] for rows, columns in run.shapes)
        return sum(size * (widths[shard] or chip_weight_bits) for shard, size in sizes)

    def block_maker(self) -> Callable[[int], np.ndarray]:
        # Blocks are asked for in order, so one layer's weights at a time is enough.
        weights = lru_cache(1)(lambda head: np.asarray(head.weights(), np.float32))
        unfolded = lru_cache(1)(lambda block: _unfold(block, weights(block.layer.head)))

        def make(number: int) -> np.ndarray:
            block, (start, height, first_pixel, pixels) = self.blocks[number]
            return unfolded(block)[start : start + height, first_pixel : first_pixel + pixels].reshape(height, -1)

        return make

    def bands(self) -> dict[Operation, list[np.ndarray]]:
        """For each operation on crossbars, the sets of its unfolded rows that are summed in one crossbar's column."""
        found: dict[Operation, list[np.ndarray]] = defaultdict(list)
        unfolded = lru_cache(1)(_row_numbers)
        for block, (start, height, _, _) in self.blocks:
            head = block.layer.head
            assert isinstance(head, MatrixHead)
            if block.first_channel == 0:
                rows = unfolded(block)[start : start + height]
                if len(rows := rows[rows > 0] - 1):
                    found[head.operation].append(rows if head.row_order is None else head.row_order[rows])
        return dict(found)


def _row_numbers(block: _Block) -> np.ndarray:
    """For the first output of the first pixel, each matrix row's index in the kernel plus 1, or 0."""
    source, head = block.layer.operands[0], block.layer.head
    assert isinstance(head, MatrixHead)
    shape = (source.taps.shape[1], block.layer.slide.kernel, source.channels // head.groups, 1)
    numbers = np.arange(1, np.prod(shape) + 1).reshape(shape)
    as_weights = np.broadcast_to(numbers, (*shape[:3], block.layer.output.channels))
    return _unfold(block._replace(end_channel=1), as_weights)[:, 0, 0]


def _unfold(block: _Block, weights: np.ndarray) -> np.ndarray:
    """[row, pixel, channel]: shifted copies of the kernel, with groups along the diagonal."""
    taps, kernel, inputs, outputs = weights.shape
    slide, channels = block.layer.slide, block.end_channel - block.first_channel
    outputs //= block.layer.operands[0].channels // inputs
    columns = kernel if block.pixels == 1 else slide.columns(block.pixels)
    matrix = np.zeros((taps, columns, block.end_input - block.first_input, block.pixels, channels), weights.dtype)
    for group in range(block.first_channel // outputs, -(-block.end_channel // outputs)):
        i0, i1 = max(block.first_input, group * inputs), min(block.end_input, (group + 1) * inputs)
        c0, c1 = max(block.first_channel, group * outputs), min(block.end_channel, (group + 1) * outputs)
        part = weights[:, :, i0 - group * inputs : i1 - group * inputs, c0:c1]
        rows = slice(i0 - block.first_input, i1 - block.first_input)
        lanes = slice(c0 - block.first_channel, c1 - block.first_channel)
        for pixel in range(block.pixels):
            window = matrix[:, pixel * slide.stride : pixel * slide.stride + kernel, :, pixel]
            window[:, :, rows, lanes] = part
    return matrix.reshape(-1, block.pixels, channels)
