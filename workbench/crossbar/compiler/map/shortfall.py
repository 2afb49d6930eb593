"""Says what a chip lacks, and by how much, when no mapping fits it."""

import math

import numpy as np

from workbench.core.errors import InfeasibleError, does_not_fit
from workbench.core.units import counted
from workbench.crossbar.compiler.limits import check_limit
from workbench.crossbar.compiler.lower.network import RowNetwork
from workbench.crossbar.compiler.map.options import Limits, list_options, list_shards
from workbench.crossbar.compiler.map.outline import Outline
from workbench.crossbar.compiler.rates import Rates
from workbench.hardware.costs import Costs


def least_crossbars(outline: Outline, chip: Rates) -> np.ndarray:
    """For one copy of each layer's weights. Narrow groups need more, and so do layers that are cut to fit memory."""
    layers = outline.layers
    if (too_wide := _too_wide(layers)).any():
        return np.where(too_wide, math.inf, 0)
    rows = layers["is_matrix"] * layers["taps"] * layers["kernel"] * layers["in_channels"]
    across = -(-layers["channels"] // np.maximum(layers["weights_per_row"], 1))
    return -(-rows // np.maximum(layers["groups"], 1) // chip.rows) * across


def _too_wide(layers: np.ndarray) -> np.ndarray:
    """Whether a crossbar's row cannot hold even one of a layer's weights."""
    return (layers["is_matrix"] > 0) & (layers["weights_per_row"] == 0)


def why_not(network: RowNetwork, outline: Outline, costs: Costs, chip: Rates, smallest: Limits) -> InfeasibleError:
    """`smallest` lists the options that take the least of everything."""
    needed, available = least_crossbars(outline, chip).sum().item(), costs.core_count * costs.matrix.slot_count
    if needed == math.inf:
        bits = max(
            own or costs.weight_bits for own in outline.layers["weight_bits"][_too_wide(outline.layers)].tolist()
        )
        cells, what = -(-bits // costs.matrix.cell_bits), f"crossbar columns for one {bits}-bit weight"
        return does_not_fit(cells, what, "a crossbar", costs.matrix.columns)
    if needed <= available or costs.reload_weights:
        unlimited = chip._replace(reloads=True)
        options = list_options(outline, unlimited, smallest)
        if missing := set(range(len(outline.layers))) - set(options["layer"].tolist()):
            options = list_options(outline, unlimited._replace(memory_bytes=2**40), smallest)
            return _short_of_memory(network, options[options["layer"] == min(missing)], costs, chip)
        options = options[np.lexsort((options["crossbars"], options["layer"]))]
        chosen = options[np.unique(options["layer"], return_index=True)[1]]
        check_limit("shards", chosen["shards"].sum())
        shards = list_shards(outline.layers, chosen, chip, True)
        needed = int(shards["crossbars"][shards["first_pixel"] == 0].sum())
        if outline.layers["cycle"].any() and (needed <= available or costs.reload_weights):
            return _recurrence_too_large(network, outline.layers["cycle"], chosen, chip)
    sets = f" x {costs.matrix.weight_sets} weight sets" * (costs.matrix.weight_sets > 1)
    reason = (
        f"needs {needed:,} crossbars of {chip.rows}x{costs.matrix.columns}; the chip has {available:,} "
        f"({counted(costs.core_count, 'core')} x {costs.matrix.crossbar_count}{sets})"
    )
    return _undividable(reason) if needed <= available else InfeasibleError(reason, needed / available)


def _short_of_memory(network: RowNetwork, options: np.ndarray, costs: Costs, chip: Rates) -> InfeasibleError:
    available, name = costs.local_memory.size_bytes, network.layers[options["layer"][0]].name
    needed = math.ceil(options["memory_bytes"].min() * available / chip.memory_bytes)
    return does_not_fit(needed, f"bytes of local memory for layer '{name}'", "a core", available)


def _recurrence_too_large(network: RowNetwork, cycles: np.ndarray, chosen: np.ndarray, chip: Rates) -> InfeasibleError:
    crossbars = np.bincount(cycles, chosen["crossbars"] * (cycles > 0))
    memory_bytes = np.bincount(cycles, chosen["shards"] * chosen["memory_bytes"] * (cycles > 0))
    shares = np.maximum(crossbars / chip.crossbars, memory_bytes / chip.memory_bytes) / chip.cores
    cycle = shares.argmax()
    reason = (
        f"needs {crossbars[cycle]:,.0f} crossbars and {memory_bytes[cycle]:,.0f} bytes of local memory at once for "
        f"the recurrence in '{network.layers[np.argmax(cycles == cycle)].name}'; the chip has "
        f"{chip.cores * chip.crossbars:,} and {chip.cores * chip.memory_bytes:,}"
    )
    return _undividable(reason) if shares[cycle] <= 1 else InfeasibleError(reason, float(shares[cycle]))


def _undividable(reason: str) -> InfeasibleError:
    return InfeasibleError(f"{reason}, but the array groups cannot be divided among the cores to fit", 1.01)
