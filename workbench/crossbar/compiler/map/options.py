"""The ways to cut a layer into shards, each with rough costs in closed form. These rank mappings; no result uses them.

A shard makes a *piece* of every output row: a strip of pixels and a range of channels. A matrix is also cut along its
rows, into blocks of input channels and then into runs of *bands*, each one crossbar high. The shards of one piece form
a chain that passes partial sums along.
"""

import math
from typing import NamedTuple

import numpy as np

from workbench.core.jit import allocating_helper, helper, kernel
from workbench.core.records import Record, record_type
from workbench.crossbar.compiler.lower.network import Cut
from workbench.crossbar.compiler.map.outline import MOST_LANES, Outline
from workbench.crossbar.compiler.rates import Rates

MOST_PIXELS = 8
TILE_ELEMENTS = 256
_PIECE, _WHOLE = int(Cut.PIECE), int(Cut.WHOLE)
_BUCKETS, _SPACE_BUCKETS = 72, 40
_TYPICAL_FAN_OUT = 2.5
_MOST_PIXELS_IN_TURNS = 4
_MOST_CHUNKS, _CHUNKED_FIRINGS = 3, 128

_SHAPE = (
    "width",  # of a strip
    "channels",  # of a piece
    "pixels",  # adjacent outputs of one `mvmul`, from shifted copies of the kernel
    "packed",  # bands may straddle kernel rows, at the price of gathering their input
    "block",  # input channels
    "runs",  # shards per block
    "turns",  # copies of each shard, which take the firings in turn
    "replicas",  # copies of the bands that work side by side in one core
    "doubled",  # the next products are made while the last are added
    "chunk",  # pixels multiplied without a break; a core can meet its partners only between chunks
    "spills",  # bit k: operand k waits in global memory
    "shards",
    "crossbars",  # of all shards
    "memory_bytes",  # of one shard
    "lanes",
    "columns",  # of operand 0 that a shard fetches
    "held",  # channels, likewise
)
_COSTS = (
    "space",  # in cores, by crossbars or by memory, whichever is scarcer
    "busy_ns",  # of the slowest shard
    "delay_ns",  # from a row's arrival to its result
    "tail_ns",  # from the last row's arrival to the last result, which padding puts some firings later
    "energy_pj",
    "setup_ns",  # on the global memory's port, for the rows that every shard needs before it can start
    "write_ns",  # to bring the weights from global memory
    # Per firing:
    "head_ns",
    "task_ns",  # the longest stretch without a break
    "receive_ns",
    "link_ns",  # to pass a partial sum on
    "links",
    "steps_ns",
    "send_ns",  # one copy of the piece, without the handshake
    "copies",  # how often each input element is fetched
    "global_ns",  # of all shards, on the global memory's port
)
OPTION = record_type(" ".join(("layer", *_SHAPE)), " ".join(_COSTS))
SHARD = record_type(
    "layer first_pixel end_pixel first_channel end_channel first_input end_input first_band end_band "
    "turn starts_chain ends_chain crossbars memory_bytes weights core phase epoch",
    "busy_ns start_ns end_ns",  # the mapper's guesses
)
BAND = record_type("first_row rows first_pixel pixels")  # the pixels are those that it feeds
_BAND_TOTALS = record_type("", "crossbars gathers moves_ns")


class Limits(NamedTuple):
    """Which options to list."""

    crossbars: int  # of one shard
    lean: bool = False  # no room for transfers to overlap with work
    staged: bool = False  # memory is reused over time, and is not what is scarce
    shared: bool = False  # the strips of a layer take turns on one copy of its weights
    frugal: bool = False  # keep the options that save energy


@helper
def _ceil(amount: int, share: int) -> int:
    return (amount + share - 1) // share


@helper
def _grow(count: int) -> int:
    """The next count to try: each up to 8, then steps of a quarter."""
    return count + max(1, count // 4)


@kernel
def cut_bands(layer: Record, block: int, pixels: int, packed: bool, rows: int) -> np.ndarray:
    """A matrix's rows are segments that lie side by side in the input: a kernel row or, if dilated, one position."""
    dilated = layer.dilation > 1 and layer.kernel > 1
    length = block if dilated else ((pixels - 1) * layer.stride + layer.kernel) * block
    segments = layer.taps * (layer.kernel if dilated else 1)
    count = _ceil(segments * length, rows) if packed else segments * _ceil(length, rows)
    bands, start = np.empty(count, BAND), 0
    for band in bands:
        end = min(start + rows, segments * length if packed else (start // length + 1) * length)
        first, last = 0, pixels - 1
        if start // length == (end - 1) // length:
            first = max(0, _ceil(start % length // block - layer.kernel + 1, layer.stride))
            last = min(last, (end - 1) % length // block // layer.stride)
        band.first_row, band.rows, band.first_pixel, band.pixels = start, end - start, first, last - first + 1
        start = end
    return bands


@helper
def _vector_ns(rates: Rates, elements: float, element_bytes: int, sources: float = 2.0) -> float:
    beats = math.ceil(elements * element_bytes / rates.beat_bytes)
    steps = math.ceil(elements / rates.vector_width)
    return beats * (sources * rates.read_ns + rates.write_ns) + steps * rates.step_ns + rates.instruction_ns


@helper
def _multiplying_ns(rates: Rates, layer: Record, width: int, channels: int) -> float:
    """A product of two activations or a depthwise window, on the quicker of the vector unit and the matrix unit."""
    elements, size = width * channels, rates.element_bytes
    count = layer.head_per_pixel * width + layer.head_per_element * elements
    vector_ns = count * _vector_ns(rates, layer.head_passes * elements / count, size)
    if not rates.matrix_unit_macs:
        return vector_ns
    count, macs = layer.unit_per_row, layer.macs / layer.unit_per_row
    # Beside what grows with the piece, it reads a product's vectors, or a window's weights and the columns at its edge.
    beside = macs * (width * _ceil(channels, rates.matrix_unit_macs) if layer.head_per_element else 2 * channels)
    read_ns = (math.ceil((layer.unit_reads * elements / count + beside) * size / rates.beat_bytes) + 1) * rates.read_ns
    work_ns = max(read_ns, math.ceil(macs * elements / rates.matrix_unit_macs) * rates.period_ns) + rates.period_ns
    write_ns = _ceil(elements * size, rates.beat_bytes) * rates.write_ns
    return min(vector_ns, count * (work_ns + write_ns + rates.instruction_ns))


@helper
def _send_ns(rates: Rates, size_bytes: float) -> float:
    per_byte_ns = rates.read_ns / rates.beat_bytes + rates.blocking * rates.network_byte_ns
    return size_bytes * per_byte_ns


@helper
def _receive_ns(rates: Rates, size_bytes: float) -> float:
    per_byte_ns = (rates.read_ns + rates.write_ns) / rates.beat_bytes + rates.network_byte_ns
    return rates.handshake_ns + rates.write_ns + size_bytes * per_byte_ns


@helper
def _port_ns(rates: Rates, accesses: float, size_bytes: float) -> float:
    """The global memory's time for that many bytes. Each access takes whole beats."""
    return accesses * math.ceil(size_bytes / accesses / rates.global_beat_bytes) * rates.global_beat_ns


@helper
def _access_ns(rates: Rates, accesses: float, size_bytes: float) -> float:
    """A core's time for them, if the port is free."""
    per_byte_ns = rates.write_ns / rates.beat_bytes + rates.blocking * rates.network_byte_ns
    return (
        accesses * (rates.load_ns + rates.write_ns) + _port_ns(rates, accesses, size_bytes) + size_bytes * per_byte_ns
    )


@helper
def _add_rows(option: Record, layer: Record, operands: np.ndarray, rates: Rates, limits: Limits, taps: int) -> None:
    """Adds the memory and time that operands, steps and output take. The shard uses `taps` taps of operand 0."""
    width, channels, size, turns = option.width, option.channels, rates.element_bytes, option.turns
    elements, pieces = width * channels, _ceil(layer.width, width) * _ceil(layer.channels, channels)
    scratch = layer.scratch_fixed + layer.scratch_per_channel * channels + layer.scratch_per_element * elements
    option.memory_bytes = (math.ceil(scratch) + elements * (1 if limits.lean else min(2, layer.rows))) * size
    count = layer.per_row + layer.per_pixel * width + layer.per_element * elements
    option.steps_ns = layer.slow * (rates.function_steps - 1) * _ceil(elements, rates.vector_width) * rates.step_ns
    if count:
        option.steps_ns += count * _vector_ns(
            rates, layer.passes * elements / count, size, 2 - layer.unary / layer.passes
        )
    if layer.macs:
        option.steps_ns += _multiplying_ns(rates, layer, width, channels)
    option.global_ns = option.setup_ns = option.energy_pj = 0.0
    stores = width if channels < layer.channels else 1
    for accesses in (layer.loads_per_element * elements, stores * layer.is_stored * layer.rows / layer.firings):
        if accesses:
            option.steps_ns += _access_ns(rates, accesses, elements * size)
            option.global_ns += pieces * _port_ns(rates, accesses, elements * size)
    option.send_ns, option.receive_ns, option.spills, option.copies = _send_ns(rates, elements * size), 0.0, 0, 1.0
    for index in range(layer.end_operand - layer.first_operand):
        operand = operands[layer.first_operand + index]
        if not operand.rows:
            continue
        columns = width if operand.column_cut == _PIECE else operand.width
        if operand.column_cut > _WHOLE:
            columns = (_ceil(width, option.pixels) * option.pixels - 1) * layer.stride
            columns += (layer.kernel - 1) * layer.dilation + 1
        held = channels if operand.channel_cut == _PIECE else operand.channels
        held = option.block if operand.channel_cut > _WHOLE else held
        row_bytes = columns * held * size
        rows, span, depth, slack = operand.rows, operand.span, operand.depth, operand.slack
        if operand.tap_per_channel:
            rows, span, depth = rows * channels // layer.channels, channels, depth // span * channels
        elif index == 0 and layer.is_matrix and taps < slack:
            rows, depth = min(rows, taps * layer.firings), depth - slack + taps
            span, slack = min(span, span - slack + taps), taps
        if not operand.lasts:
            depth = span + _ceil(depth - span, turns)
        direct = operand.source >= 0
        if not direct:
            depth = span
        elif depth > span + 2 and depth * row_bytes > rates.memory_bytes // 4:
            option.spills |= 1 << index
            direct, depth = False, span
        depth = depth if limits.lean else min(max(rows, depth), depth + slack)
        option.memory_bytes += depth * rates.guard_bytes * (index == 0 and layer.is_matrix)
        option.memory_bytes += depth * row_bytes * (min(width, _ceil(TILE_ELEMENTS, held)) if operand.tiled else 1)
        # Rows that last for several firings go to each of the copies that take turns.
        per_firing = min(rows * turns, span * layer.firings) / layer.firings if operand.lasts else rows / layer.firings
        fetchers = option.shards // turns if index == 0 else pieces
        columns = min(columns, operand.width)
        row_bytes = columns * held * size
        if index == 0:
            option.columns, option.held = columns, held
            option.copies = fetchers * rows * row_bytes / (operand.rows * operand.width * operand.channels * size)
        byte_pj = rates.sent_byte_pj if direct else rates.global_byte_pj
        option.energy_pj += layer.firings * per_firing * fetchers * row_bytes * byte_pj
        if direct:
            option.receive_ns += per_firing * _receive_ns(rates, row_bytes)
            continue
        is_whole = held == operand.channels and operand.runs == 1
        accesses = 1 if is_whole else columns * max(1, operand.runs * held // operand.channels)
        option.receive_ns += per_firing * _access_ns(rates, accesses, row_bytes)
        port_ns = fetchers * _port_ns(rates, accesses, row_bytes)
        option.global_ns += per_firing * port_ns
        option.setup_ns += port_ns * span * turns * (operand.lasts and span > 1)


@helper
def _offer(option: Record, layer: Record, rates: Rates, limits: Limits, best: np.ndarray) -> None:
    """Keeps the option if it is the best so far of those of about its size."""
    if option.memory_bytes > rates.memory_bytes:
        return
    memory = option.shards * option.memory_bytes / rates.memory_bytes
    crossbars = option.crossbars / rates.crossbars
    option.space = crossbars + memory / 1024 if limits.staged else max(crossbars, memory)
    if not rates.reloads and (option.crossbars > rates.all_crossbars or (memory > rates.cores and not limits.staged)):
        return
    own_ns = option.head_ns + option.receive_ns
    sends_ns = _TYPICAL_FAN_OUT * (option.send_ns + rates.handshake_ns)
    row_ns = own_ns + max(option.link_ns * 1.5, option.link_ns + option.steps_ns + sends_ns)
    option.delay_ns = own_ns + option.links * option.link_ns + option.steps_ns + sends_ns
    option.busy_ns = max(_ceil(layer.firings, option.turns) * row_ns, layer.firings * option.global_ns)
    if limits.shared and layer.is_matrix:
        option.busy_ns *= _ceil(layer.width, option.width)
    option.tail_ns = option.delay_ns + row_ns * (layer.taps // 2) * (layer.unpadded < 1)
    size = option.shards if option.shards < 16 else min(_BUCKETS - 1, int(math.log(option.shards) * 5.8))
    fill = min(_SPACE_BUCKETS - 1, int(-6 * math.log(min(1.0, option.space / option.shards))))
    for rank in range(3):
        kept = best[size * _SPACE_BUCKETS + fill, rank]
        if rank == 0:
            better = option.busy_ns < kept.busy_ns
        elif rank == 1:
            better = option.energy_pj < kept.energy_pj if limits.frugal else option.delay_ns < kept.delay_ns
        else:
            better = option.space < kept.space
        if better or not kept.shards:
            best[size * _SPACE_BUCKETS + fill, rank] = option


@helper
def _more_turns(option: Record, layer: Record, rates: Rates, limits: Limits) -> int:
    """The next count to try, or 0. Strips do the same for less, so turns are for rows of few pixels."""
    turns = _grow(option.turns)
    is_narrow = option.width == 1 or (option.width == layer.width <= _MOST_PIXELS_IN_TURNS)
    fits = turns <= layer.firings and option.shards // option.turns * turns <= rates.cores
    return turns if layer.takes_turns and is_narrow and fits and not limits.staged else 0


@helper
def _vector_options(
    layer: Record, operands: np.ndarray, rates: Rates, limits: Limits, option: Record, best: np.ndarray
) -> None:
    strips = 1
    while True:
        option.width, parts = _ceil(layer.width, strips), 1
        while True:
            option.channels = _ceil(layer.channels, parts)
            pieces, option.turns = _ceil(layer.width, option.width) * _ceil(layer.channels, option.channels), 1
            while option.turns:
                option.shards = pieces * option.turns
                _add_rows(option, layer, operands, rates, limits, layer.taps)
                option.task_ns = option.steps_ns
                _offer(option, layer, rates, limits, best)
                option.turns = _more_turns(option, layer, rates, limits)
            roomy = 8 * option.memory_bytes < rates.memory_bytes
            if layer.together or option.channels == 1 or (roomy and (option.channels <= 8 or parts > rates.cores)):
                break
            parts = _grow(parts)
        if option.width == 1:
            return
        strips = _grow(strips)


@helper
def _strip_options(
    layer: Record, operands: np.ndarray, rates: Rates, limits: Limits, option: Record, best: np.ndarray,
    bands: int, crossbars: int, gathers: int, moves_ns: float, all_crossbars: int, shards: int, taps: int,
) -> None:  # fmt: skip
    """Offers one cut of the matrix with each number of strips, turns and replicas.

    Its fullest shard has `bands`, `crossbars` and `gathers`, and spends `moves_ns` beside each set of products.
    """
    groups, strips, last, turns, per_strip = _ceil(layer.width, option.pixels), 1, 0, 0, 0
    while last != 1 or turns:
        if not turns:
            per_strip = _ceil(groups, strips)
            strips = _grow(strips)
            if per_strip == last:
                continue
        last, option.width, option.turns = per_strip, min(layer.width, per_strip * option.pixels), max(turns, 1)
        count = _ceil(layer.width, option.width)
        copies, option.shards = 1 if limits.shared else count * option.turns, shards * count * option.turns
        if copies * all_crossbars > rates.all_crossbars and copies > 1 and not rates.reloads:
            if not turns:
                return
            turns = 0
            continue
        turns = _more_turns(option, layer, rates, limits)
        _add_rows(option, layer, operands, rates, limits, taps)
        sum_bytes = option.width * option.channels * rates.sum_bytes
        rows_bytes = option.memory_bytes + sum_bytes * (2 if option.links else 1)
        option.link_ns = 0.0
        if option.links:
            rows_bytes += max(0, sum_bytes - option.width * option.channels * rates.element_bytes)
            add_ns = _vector_ns(rates, sum_bytes // rates.sum_bytes, rates.sum_bytes)
            option.link_ns = _receive_ns(rates, sum_bytes) + add_ns
        # Bands that lie in padding are skipped. Each band's result is written, read and added to the sum so far.
        multiplies = layer.firings * per_strip * count * all_crossbars * (1.0 if option.packed else layer.unpadded)
        result_pj = 4 * layer.weights_per_row * rates.sum_bytes * rates.local_byte_pj
        option.energy_pj += multiplies * (layer.crossbar_pj + result_pj)
        input_bytes = shards * (bands + 2 * gathers) * rates.rows * rates.element_bytes
        option.energy_pj += layer.firings * per_strip * count * input_bytes * rates.local_byte_pj
        passed_on = shards * count * option.links / (option.links + 1)
        option.energy_pj += layer.firings * passed_on * sum_bytes * rates.sent_byte_pj
        moving_pj, replicas, last_rounds = option.energy_pj, 1, 0
        while replicas * crossbars <= limits.crossbars and last_rounds != 1:
            rounds = _ceil(per_strip, replicas)
            if rounds != last_rounds:
                last_rounds, option.replicas = rounds, replicas
                option.crossbars = copies * all_crossbars * replicas
                option.doubled = rates.rob_size > 1 and rounds > 1 and not limits.lean
                product_bytes = (
                    crossbars * layer.weights_per_row * rates.sum_bytes + gathers * rates.rows * rates.element_bytes
                )
                option.memory_bytes = rows_bytes + product_bytes * replicas * (1 + option.doubled)
                sets = _ceil(crossbars * replicas, rates.working_crossbars)
                products_ns = layer.multiply_ns * max(sets, _ceil(bands * replicas, rates.rob_size))
                others_ns = replicas * moves_ns
                if option.doubled and sets == 1 and 3 * bands * replicas <= rates.rob_size:
                    option.head_ns = rounds * max(products_ns, others_ns) + min(products_ns, others_ns)
                else:
                    option.head_ns = rounds * (products_ns + others_ns)
                chunks = 1 if option.doubled else max(1, min(rounds, _MOST_CHUNKS, _CHUNKED_FIRINGS // layer.firings))
                option.chunk = _ceil(rounds, chunks) * replicas * option.pixels
                option.task_ns = option.head_ns * _ceil(rounds, chunks) / rounds
                written_bytes = option.crossbars * layer.crossbar_bytes * rates.reloads
                option.energy_pj = moving_pj + written_bytes * rates.global_byte_pj
                option.write_ns = _port_ns(rates, option.crossbars, option.crossbars * layer.crossbar_bytes)
                _offer(option, layer, rates, limits, best)
            if bands * replicas >= rates.rob_size or crossbars * replicas >= rates.working_crossbars:
                break
            replicas = _grow(replicas)


@allocating_helper
def _run_options(
    layer: Record, operands: np.ndarray, rates: Rates, limits: Limits, option: Record, best: np.ndarray,
    bands: np.ndarray, blocks: int, parts: int,
) -> None:  # fmt: skip
    """Offers one block and piece with each length of run."""
    count, total_rows = len(bands), bands[-1].first_row + bands[-1].rows
    tap_rows = total_rows // layer.taps
    segment = option.block if layer.dilation > 1 and layer.kernel > 1 else tap_rows
    sums = np.zeros(count + 1, _BAND_TOTALS)
    for band in range(count):
        start, height, outputs = bands[band].first_row, bands[band].rows, bands[band].pixels * option.channels
        needed = _ceil(outputs, layer.weights_per_row)
        pieces = (start + height - 1) // segment - start // segment + 1
        moves_ns = rates.multiply_read_ns + _vector_ns(rates, outputs, rates.sum_bytes)
        moves_ns += _ceil(needed * layer.weights_per_row * rates.sum_bytes, rates.beat_bytes) * rates.write_ns
        if pieces > 1:
            beats = pieces * _ceil(height * rates.element_bytes // pieces, rates.beat_bytes)
            moves_ns += beats * (rates.read_ns + rates.write_ns) + pieces * rates.instruction_ns
        sums[band + 1].crossbars = sums[band].crossbars + needed
        sums[band + 1].gathers = sums[band].gathers + (pieces > 1)
        sums[band + 1].moves_ns = sums[band].moves_ns + moves_ns
    per_run, last = 1, 0
    while last != 1:
        runs = _ceil(count, per_run)
        per_run = _grow(per_run)
        if runs == last or (runs > 1 and layer.taps * layer.kernel == 1 and layer.groups == 1):
            continue
        last = runs
        crossbars, gathers, moves_ns, taps = 0.0, 0.0, 0.0, 0
        for run in range(runs):
            first, end = _ceil(run * count, runs), _ceil((run + 1) * count, runs)
            crossbars = max(crossbars, sums[end].crossbars - sums[first].crossbars)
            gathers = max(gathers, sums[end].gathers - sums[first].gathers)
            moves_ns = max(moves_ns, sums[end].moves_ns - sums[first].moves_ns)
            last_row = bands[end - 1].first_row + bands[end - 1].rows - 1
            taps = max(taps, last_row // tap_rows - bands[first].first_row // tap_rows + 1)
        if crossbars > limits.crossbars:
            return
        option.runs, option.links = runs, blocks * runs - 1
        option.lanes = min(MOST_LANES, runs, layer.taps) if blocks == 1 else 1
        # A last, narrower block or piece takes whole bands and crossbars too.
        share = _ceil(count * layer.in_channels, option.block) / count if blocks > 1 else 1.0
        wide = _ceil(option.channels, layer.weights_per_row)
        share *= _ceil(wide * layer.channels, option.channels) / wide
        _strip_options(
            layer, operands, rates, limits, option, best, _ceil(count, runs), int(crossbars), int(gathers), moves_ns,
            math.ceil(sums[count].crossbars * share - 1e-9), parts * blocks * runs, taps,
        )  # fmt: skip


@allocating_helper
def _matrix_options(
    layer: Record, operands: np.ndarray, rates: Rates, limits: Limits, option: Record, best: np.ndarray
) -> None:
    inputs, outputs = layer.in_channels // layer.groups, layer.channels // layer.groups
    pointwise = layer.taps * layer.kernel == 1
    overlapping = layer.dilation == 1 and layer.kernel >= layer.stride and not limits.lean
    size, last_block = 1, 0
    while True:
        # `size` counts the groups in a block; or else the bands in a block; or else the blocks.
        if layer.groups > 1:
            option.block, blocks = inputs * min(size, layer.groups), 1
            is_last = size >= layer.groups or size * outputs >= 4 * layer.weights_per_row
        else:
            option.block = min(inputs, size * rates.rows) if pointwise else _ceil(inputs, size)
            blocks = _ceil(inputs, option.block)
            window_bytes = (layer.taps + 1) * (min(layer.width, 8) * layer.stride + layer.kernel * layer.dilation)
            window_bytes *= option.block * rates.element_bytes
            is_last = blocks == 1 if pointwise else option.block == 1 or 4 * window_bytes < rates.memory_bytes
        merged = option.block // inputs if layer.groups > 1 else 1
        for pixels in range(1, 1 + (min(MOST_PIXELS, layer.width) if overlapping and blocks <= 2 else 1)):
            if option.block == last_block or (pointwise and pixels > 1 and pixels * option.block > rates.rows):
                break
            if pixels > 1 and _ceil(layer.width, pixels) == _ceil(layer.width, pixels - 1):
                continue
            aligned_count = 0
            for packed in (False, True):
                bands = cut_bands(layer, option.block, pixels, packed, rates.rows)
                if len(bands) == aligned_count:
                    continue
                option.pixels, option.packed, aligned_count = pixels, packed, len(bands)
                wide, splits, last_channels, tried = _ceil(outputs, layer.weights_per_row), 1, 0, 0
                while True:
                    option.channels = merged * min(outputs, _ceil(wide, splits) * layer.weights_per_row)
                    if option.channels != last_channels:
                        parts = _ceil(layer.groups, merged) * _ceil(merged * outputs, option.channels)
                        _run_options(layer, operands, rates, limits, option, best, bands, blocks, parts)
                        row_bytes = min(layer.width, 4) * option.channels * rates.sum_bytes
                        tried += 4 * _ceil(wide, splits) <= limits.crossbars and 8 * row_bytes <= rates.memory_bytes
                    last_channels = option.channels
                    if merged > 1 or splits >= wide or tried > (1 if pixels > 1 else 3):
                        break
                    splits = _grow(splits)
        if is_last:
            return
        last_block, size = option.block, _grow(size) if pointwise or layer.groups > 1 else 2 * size


def list_options(outline: Outline, rates: Rates, limits: Limits) -> np.ndarray:
    """The options worth having, in order of layer. A layer that cannot be made to fit a core has none."""
    best, blank = np.zeros((_BUCKETS * _SPACE_BUCKETS, 3), OPTION), np.zeros(2, OPTION)
    runs: list[np.ndarray] = []
    layer = 0
    while not runs or layer < len(outline.layers):
        found = np.empty(2 * best.size, OPTION)
        layer, count = _list_options(outline, rates, limits, layer, best, blank, found)
        runs.append(found[:count])
    return runs[0] if len(runs) == 1 else np.concatenate(runs)


@kernel
def _list_options(
    outline: Outline, rates: Rates, limits: Limits, first: int, best: np.ndarray, blank: np.ndarray, found: np.ndarray
) -> tuple[int, int]:
    """Fills `found` from the layer `first` on, while it is sure to have room. Returns the next layer and the count."""
    count = 0
    for index in range(first, len(outline.layers)):
        if count + best.size > len(found):
            return index, count
        blank[0] = blank[1]
        layer, option = outline.layers[index], blank[0]
        option.layer, option.pixels, option.lanes, option.replicas, option.runs = index, 1, 1, 1, 1
        if layer.is_matrix:
            _matrix_options(layer, outline.operands, rates, limits, option, best)
        else:
            _vector_options(layer, outline.operands, rates, limits, option, best)
        for bucket in range(len(best)):
            if not best[bucket, 0].shards:
                continue
            for rank in range(3):
                if not rank or best[bucket, rank].busy_ns != best[bucket, 0].busy_ns:
                    found[count] = best[bucket, rank]
                    count += 1
            for rank in range(3):
                best[bucket, rank].shards = 0
    return len(outline.layers), count


def list_shards(layers: np.ndarray, chosen: np.ndarray, rates: Rates, shared: bool) -> np.ndarray:
    """The shards of the chosen options, by layer, range of channels, strip, turn and place in the chain."""
    shards = np.zeros(chosen["shards"].sum(), SHARD)
    return shards[: _list_shards(layers, chosen, rates, shared, shards)]


@kernel
def _list_shards(layers: np.ndarray, chosen: np.ndarray, rates: Rates, shared: bool, shards: np.ndarray) -> int:
    count = 0
    for option in chosen:
        layer = layers[option.layer]
        groups = max(1, layer.groups)
        inputs, outputs, channel = layer.in_channels // groups, layer.channels // groups, 0
        while channel < layer.channels:
            group = channel // outputs
            end_channel = min(
                channel + option.channels, layer.channels if option.channels > outputs else (group + 1) * outputs
            )
            first_input, end_input = group * inputs, _ceil(end_channel, outputs) * inputs
            first_shard = count
            for copy in range(_ceil(layer.width, option.width) * option.turns):
                first_of_strip, pixel = count, copy // option.turns * option.width
                for start in range(first_input, end_input, option.block) if layer.is_matrix else range(0, 1, 1):
                    end = min(start + option.block, end_input)
                    bands = np.zeros(1, BAND)
                    if layer.is_matrix:
                        bands = cut_bands(layer, end - start, option.pixels, option.packed > 0, rates.rows)
                    runs = min(option.runs, len(bands))
                    for run in range(runs):
                        shard = shards[count]
                        shard.layer, shard.first_pixel, shard.turn = option.layer, pixel, copy % option.turns
                        shard.end_pixel = min(pixel + option.width, layer.width)
                        shard.first_channel, shard.end_channel = channel, end_channel
                        shard.first_input, shard.end_input = start, end
                        shard.first_band = _ceil(run * len(bands), runs)
                        shard.end_band = _ceil((run + 1) * len(bands), runs)
                        for band in range(shard.first_band, shard.end_band):
                            columns = bands[band].pixels * (end_channel - channel)
                            shard.crossbars += _ceil(columns, layer.weights_per_row)
                        shard.crossbars *= option.replicas
                        shard.memory_bytes = option.memory_bytes
                        sharers = _ceil(layer.width, option.width) if shared and layer.is_matrix else 1
                        shard.busy_ns = option.busy_ns / sharers
                        # Shards with the same number use the same crossbars.
                        shard.weights = first_shard + count - first_of_strip if shared and layer.is_matrix else count
                        count += 1
                shards[first_of_strip].starts_chain = shards[count - 1].ends_chain = 1
            channel = end_channel
    return count
