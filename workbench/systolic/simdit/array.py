"""The cost of a product on the array."""

import math
from typing import NamedTuple

from workbench.core.errors import UnsupportedError
from workbench.hardware.systolic import SystolicHardware
from workbench.systolic.kernels import DRAM_COLUMNS, Counts, Product
from workbench.systolic.simdit.schedule import ArrayLimits, Extents, best_tile, layer_cycles
from workbench.systolic.tiles import TooSmallError, divisors, ladder, padded

# Limit: Multiply-adds of a layer for each row of the array under SimDIT's rules, so that its traffic fits in 64 bits.
# Unsupported: Lower the batch.
_MAX_SLOTS = 2**54
_AT_ONCE = 2**50  # bits a cycle, for an input that is on the chip already


class ArrayTile(NamedTuple):
    oc: int
    ic: int
    kh: int
    kw: int
    n: int
    oh: int
    ow: int


def machine_of(chip: SystolicHardware) -> ArrayLimits:
    widths = (chip.activation_bits, chip.weight_bits, chip.bias_bits, chip.partial_sum_bits)
    sizes = (chip.input_buffer_bytes, chip.weight_buffer_bytes, chip.bias_buffer_bytes, chip.output_buffer_bytes)
    ports = (chip.input_port_bits, chip._used_weight_port_bits, chip.output_port_bits)
    rooms = (size * 4 // bits for size, bits in zip(sizes, widths, strict=True))
    return ArrayLimits(chip.array_rows, chip.array_columns, *widths, *ports, *rooms)


def check_buffers(chip: SystolicHardware) -> None:
    """Each half of a buffer must hold what the array takes or gives in one cycle."""
    rows, columns = chip.array_rows, chip.array_columns
    least_bits = {
        "input_buffer_bytes": rows * chip.activation_bits,
        "weight_buffer_bytes": rows * columns * chip.weight_bits,
        "output_buffer_bytes": columns * chip.partial_sum_bits,
        "bias_buffer_bytes": columns * chip.bias_bits,
    }
    field = max(least_bits, key=lambda name: least_bits[name] / getattr(chip, name))
    if (needed_bytes := math.ceil(least_bits[field] / 4)) > getattr(chip, field):
        raise TooSmallError(field, needed_bytes)


def layer_of(product: Product, m: ArrayLimits) -> Extents:
    """Groups that are smaller than the array share it, along its diagonal."""
    together = min(product.groups, max(1, min(m.rows // product.ic, m.columns // product.oc)))
    channels = padded(together * product.oc, m.columns), padded(together * product.ic, m.rows)
    sizes = (*channels, *product.kernel, product.n, *product.output)
    return Extents(-(-product.groups // together), *sizes, *product.strides, *product.dilations, int(product.is_stored))


def batch_cost(product: Product, batch: int, m: ArrayLimits, bit_cycles: float) -> tuple[Counts, ArrayTile]:
    """With the whole batch under each tile of weights, or with a part of it at a time, whose sums need not spill."""

    def score(counts: Counts) -> float:
        return counts.cycles + bit_cycles * sum(getattr(counts, name) for name in DRAM_COLUMNS)

    best, tile = product_cost(product, m, bit_cycles)
    if (samples := math.gcd(product.n, batch)) == 1:
        return best, tile
    # No part can be quicker than the array or the output port, and each fills the array and fetches the weights again.
    weight_bits, fill = (
        best.dram_weight_bits,
        m.rows + m.columns - 2 + m.rows * m.columns * m.weight_bits / m.weight_port,
    )
    steady = max(best.array_slots / (m.rows * m.columns), best.dram_output_bits / m.output_port)
    for parts in divisors(samples)[1:]:
        cycles = max(steady + parts * fill, parts * weight_bits / m.weight_port)
        if cycles + bit_cycles * parts * weight_bits >= score(best):
            break
        if best.dram_partial_sum_bits or parts == samples:
            one, its_tile = product_cost(
                product._replace(n=product.n // parts), m, bit_cycles, None, score(best) / parts
            )
            counts = Counts(*(parts * each for each in one))._replace(macs=product.macs, tile_bytes=one.tile_bytes)
            best, tile = (counts, its_tile) if score(counts) < score(best) else (best, tile)
    return best, tile


def product_cost(
    product: Product, m: ArrayLimits, bit_cycles: float = 0.0, tile: ArrayTile | None = None, bound: float = math.inf
) -> tuple[Counts, ArrayTile]:
    """With the best tile, unless one is given. A bit of DRAM traffic is worth `bit_cycles` in that choice."""
    x = layer_of(product, m)
    m = m._replace(
        input_port=m.input_port if product.is_fetched else _AT_ONCE, bias_bits=m.bias_bits * product.loads_bias
    )
    slots = math.prod(x[:8])
    if slots * math.prod(x[8:12]) > _MAX_SLOTS * m.rows:
        raise UnsupportedError(f"has {slots:.3g} multiply-adds, too many to count. Lower the batch")
    if tile is None:
        ladders = (ladder(x.oc, m.columns), ladder(x.ic, m.rows), *map(ladder, x[3:8]))
        tile = ArrayTile(*best_tile(x, m, ladders, float(bit_cycles), bound))
    along = ArrayTile(*(-(-total // size) for total, size in zip(x[1:8], tile, strict=True)))
    compute = slots // (m.rows * m.columns) + x.groups * math.prod(along) * (m.rows + m.columns - 2)
    outputs = x.groups * x.oc * x.n * x.oh * x.ow
    spills = along.ic * along.kh * along.kw - 1 if along.n * along.oh * along.ow > 1 else 0
    fetched = x.groups * along.oc * x.n * x.ic * _plane(x, x.oh, x.ow, x.kh, x.kw, along)
    held_bits = (
        tile.n * tile.ic * _plane(x, tile.oh, tile.ow, tile.kh, tile.kw, ArrayTile(*[1] * 7)) * m.input_bits
        + tile.oc * (math.prod(tile[1:4]) * m.weight_bits + math.prod(tile[4:]) * m.sum_bits + m.bias_bits)
    )  # fmt: skip
    counts = Counts(
        array_compute_cycles=compute,
        array_stall_cycles=layer_cycles(x, m, tuple(tile)) - compute,  # type: ignore[arg-type]
        input_buffer_bits=slots // m.columns * m.input_bits,
        weight_buffer_bits=slots * m.weight_bits,
        output_buffer_bits=(2 * slots // m.rows - outputs) * m.sum_bits,
        bias_buffer_bits=outputs * m.bias_bits,
        dram_input_bits=fetched * m.input_bits * product.is_fetched,
        dram_weight_bits=math.prod(x[:5]) * m.weight_bits,
        dram_partial_sum_bits=2 * spills * outputs * m.sum_bits,
        dram_output_bits=x.stores * outputs * m.sum_bits,
        dram_bias_bits=x.groups * x.oc * m.bias_bits,
        macs=product.macs,
        array_slots=slots,
        tile_bytes=math.ceil(held_bits / 4),
    )
    return counts, tile


def _plane(x: Extents, oh: int, ow: int, kh: int, kw: int, along: ArrayTile) -> int:
    """The input positions that these outputs and taps fetch, when they are cut into `along` tiles."""
    height = (oh - along.oh) * along.kh * x.stride_h + (kh - along.kh) * along.oh * x.dilation_h + along.oh * along.kh
    width = (ow - along.ow) * along.kw * x.stride_w + (kw - along.kw) * along.ow * x.dilation_w + along.ow * along.kw
    return height * width
