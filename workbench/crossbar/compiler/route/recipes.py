"""What a shard holds and does, as far as that follows from its share of a layer and not from its place on the chip."""

from typing import NamedTuple

import numpy as np

from workbench.crossbar.compiler.lower.network import Access, Cut, TapReach
from workbench.crossbar.compiler.map.options import TILE_ELEMENTS
from workbench.crossbar.compiler.map.outline import channel_cut, is_tiled
from workbench.crossbar.compiler.route.library import Library, kept
from workbench.crossbar.compiler.route.links import Box, Feed, feeds
from workbench.crossbar.compiler.route.templates import compute, crossbars
from workbench.crossbar.compiler.route.templates.vectors import Held
from workbench.crossbar.compiler.route.weights import BandRun, band_run
from workbench.crossbar.compiler.streams import ADDRESS, READ
from workbench.crossbar.compiler.template import OUTPUT, SLOT

# A shortcut must also hold the rows that are on their way along the longer branch.
_SHORTCUT_SLACK = 4


class Share(NamedTuple):
    """The fields of a shard, and then of its layer's option, that say what it does."""

    layer: int
    first_pixel: int
    end_pixel: int
    first_channel: int
    end_channel: int
    first_input: int
    end_input: int
    first_band: int
    end_band: int
    turn: int
    starts_chain: int
    ends_chain: int
    pixels: int
    packed: int
    turns: int
    replicas: int
    doubled: int
    chunk: int
    spills: int

    @property
    def box(self) -> Box:
        return self[1:5]


class Window(NamedTuple):
    """The rows of an operand that a shard holds, whichever box of them it wants."""

    reach: TapReach
    depths: tuple[tuple[int, int], ...]  # the least and the wanted, of a ring that is loaded and of one that is sent to
    slots: list[tuple[int, int, int, int]]  # for each, a use's mode and tables


class Holding(NamedTuple):
    """An operand as one shard holds it."""

    operand: int
    window: Window
    pixels: int
    channels: int
    row_bytes: int
    feeds: list[Feed]


class MatrixRecipe(NamedTuple):
    """One stream for each chunk multiplies. Another adds the partial sums so far and runs the steps, so that neither
    waits for the other's input.
    """

    firings: int
    run: BandRun
    source: Holding
    padding: tuple[int, ...]  # the sizes for `clear_padding`, if there is any
    pattern: int
    chunks: list[tuple[list[int], int, int]]  # templates, and bytes into the sums and into the source
    sum_bytes: int
    step_operands: list[Holding]
    finish: int | None  # the last stream's template


@kept
def _window(library: Library, layer: int, index: int, taps: tuple[int, int], turn: int, turns: int) -> Window:
    operand = library.layers[layer].operands[index]
    reach, firings = operand.reach(*taps, turn, turns), len(range(turn, library.layers[layer].firings, turns))
    rows, depths = len(reach.rows), []
    for depth in reach.span, reach.depth:
        if operand.access == Access.BLOCK:
            depths.append((-(-depth // reach.span) * reach.span,) * 2)
        else:
            slack = -(-rows // firings) + _SHORTCUT_SLACK * (depth > reach.span)
            depths.append((depth, max(depth, min(rows, depth + slack))))
    count = len(reach.taps) if operand.access == Access.TAPS else 1
    tables = library.add_table(np.concatenate([reach.oldest, reach.newest, *reach.taps[:count]]))
    slots = [(ADDRESS, row, row, row) for row in range(tables + 3 * firings, tables + (2 + count) * firings, firings)]
    return Window(reach, tuple(depths), [(READ, tables + 2 * firings, tables, tables + firings), *slots])


@kept
def _holding(
    library: Library, layer: int, index: int, taps: tuple[int, int], turn: int, turns: int,
    box: Box, tile: int, padding: tuple[int, int], guard: int,
) -> Holding:  # fmt: skip
    window = _window(library, layer, index, taps, turn, turns)
    pixels, channels = (box[1] - box[0]) * tile + padding[0] + padding[1], box[3] - box[2]
    filling = feeds(library, library.layers[layer].operands[index], window.reach, box, padding[0], tile)
    row_bytes = (pixels * channels + guard) * library.figures.element_bytes
    return Holding(index, window, pixels, channels, row_bytes, filling)


@kept
def _cuts(library: Library, layer: int, index: int) -> tuple[bool, bool, bool]:
    """Whether a shard needs all of an operand's pixels, whether all of its channels, and whether it tiles them."""
    operand = library.layers[layer].operands[index]
    all_pixels = operand.column_cut == Cut.WHOLE or operand.width == 1
    return all_pixels, channel_cut(library.layers[layer], operand) == Cut.WHOLE, is_tiled(operand)


def holding(
    library: Library, share: Share, index: int,
    box: Box | None = None, taps: tuple[int, int] | None = None, padding: tuple[int, int] = (0, 0), guard: int = 0,
) -> Holding:  # fmt: skip
    """By default, of the box that lies under the shard's own, and of all taps."""
    layer, x0, x1, c0, c1 = share[:5]
    operand, (all_pixels, all_channels, tiles) = library.layers[layer].operands[index], _cuts(library, layer, index)
    box = box or ((0, operand.width) if all_pixels else (x0, x1)) + (
        (0, operand.channels) if all_channels else (c0, c1)
    )
    taps = (c0, c1) if operand.tap_per_channel else taps or (0, operand.taps.shape[1])
    tile = min(x1 - x0, -(-TILE_ELEMENTS // (box[3] - box[2]))) if tiles else 1
    return _holding(library, layer, index, taps, share.turn, share.turns, box, tile, padding, guard)


@kept
def _operands_of(library: Library, layer: int, steps: range) -> list[int]:
    arguments = (argument for step in steps for argument in library.layers[layer].steps[step].arguments)
    return list(dict.fromkeys(~argument for argument in arguments if argument < 0))


def for_steps(library: Library, share: Share, steps: range, slot: int) -> tuple[list[Holding], list[tuple[int, Held]]]:
    """The operands that these steps read, and where a template finds them if they start at the use `slot`."""
    holdings, held = [holding(library, share, index) for index in _operands_of(library, share.layer, steps)], []
    for each in holdings:
        held.append((each.operand, Held(OUTPUT + slot * SLOT, each.pixels, each.channels)))
        slot += len(each.window.slots)
    return holdings, held


def bands_of(library: Library, share: Share) -> BandRun:
    block, channels = share.end_input - share.first_input, share.end_channel - share.first_channel
    return band_run(library, share.layer, block, channels, share.pixels, share.packed, share.first_band, share.end_band)


@kept
def matrix_recipe(library: Library, share: Share) -> MatrixRecipe:
    layer, figures, run = library.layers[share.layer], library.figures, bands_of(library, share)
    slide, size, block = layer.slide, figures.element_bytes, share.end_input - share.first_input
    width, channels = share.end_pixel - share.first_pixel, share.end_channel - share.first_channel
    # The last group of pixels may run past the strip; the columns under those pixels count as padding.
    columns = slide.columns(-(-width // share.pixels) * share.pixels)
    start = share.first_pixel * slide.stride - slide.pad
    first = max(0, start)
    end = max(first, min(layer.operands[0].width, start + slide.columns(width)))
    left = min(columns, first - start)
    right = columns - left - (end - first)
    guard = figures.rows - min(run.shapes)[0] if figures.guard_bytes else 0
    box = (first, end, share.first_input, share.end_input)
    source = holding(library, share, 0, box, run.taps, (left, right), guard)
    padding = (columns * block + guard, columns * block, left * block, right * block) if left or right else ()
    reach, chunks = source.window.reach, []
    pattern = library.table((id(reach), "masks"), lambda: reach.mask_of)
    widths = library.outlines[share.layer][["weights_per_row", "weight_bits", "input_bits"]].tolist()
    for pixel in range(0, width, share.chunk):
        work = (
            min(share.chunk, width - pixel), channels, share.pixels, share.replicas, share.doubled,
            run.segment_rows, run.segments_per_tap, slide.dilation * block, slide.stride * block, run.taps[0], *widths,
        )  # fmt: skip
        templates = [_multiply(library, work, run.bands, mask) for mask in reach.masks]
        chunks.append((templates, pixel * channels * figures.sum_bytes, pixel * slide.stride * block * size))

    # The chain's first shard takes the additions off its last, which has the consumers to feed.
    addends, is_chained = layer.addend_count if figures.same_width else 0, not share.starts_chain
    steps = range(addends if is_chained else 0, len(layer.steps) if share.ends_chain else addends)
    narrows = bool(share.ends_chain) and not figures.same_width
    operands, held = for_steps(library, share, steps, 2 + is_chained) if steps else ([], [])
    finish = None
    if steps or is_chained or narrows:
        finish = library.template(
            compute.finish_product, size, layer, steps, width, channels, is_chained, narrows, *held
        )
    firings, sum_bytes = len(range(share.turn, layer.firings, share.turns)), width * channels * figures.sum_bytes
    return MatrixRecipe(firings, run, source, padding, pattern, chunks, sum_bytes, operands, finish)


@kept
def _multiply(library: Library, work: tuple[int, ...], bands: bytes, present: tuple[bool, ...]) -> int:
    return library.add_template(crossbars.multiply(crossbars.MatrixWork(*work), bands, present, library.figures))
