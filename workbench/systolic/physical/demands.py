"""What a round of stages asks of any chip with given widths: its tensors in bits, their transfers, and its products."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench.core.errors import UnsupportedError
from workbench.systolic.physical import stages as s
from workbench.systolic.physical.tiling import PRODUCT
from workbench.systolic.physical.timeline import RESIDENT, TRANSFER

# Limit: Multiply-adds of a layer under physical rules, so that its sizes fit in 64 bits. Unsupported: Lower the batch.
_MAX_SLOTS = 2**60


class Widths(NamedTuple):
    """In the order of the stages' numbers for them."""

    activation: int
    weight: int
    bias: int
    partial_sum: int

    def of(self, records: np.ndarray) -> np.ndarray:
        """The bits of an element of each tensor or access."""
        return np.minimum(np.array(self)[records["width"]], records["most_bits"])


@dataclass(frozen=True, eq=False)
class Demands:
    stages: s.Stages
    tensors: np.ndarray
    transfers: np.ndarray  # one for each access
    keep_order: np.ndarray  # of the tensors, by what a bit of room saves for each stage
    pin_order: np.ndarray  # of the parameters
    products: np.ndarray  # the different ones
    places: np.ndarray  # among those, of each stage that has one
    _passing_bits: float  # inputs and outputs
    _parameter_bits: float  # that are read
    _peak_bits: float  # of the other tensors that live at once

    def least_traffic_bits(self, size_bits: float) -> float:
        """With so much memory. Parameters stay only beside all activations."""
        spare_bits = size_bits - self._peak_bits
        fetched_bits = max(0, self._parameter_bits - max(0, spare_bits))
        return self._passing_bits + fetched_bits + max(0, -spare_bits)


def demands_of(stages: s.Stages, widths: Widths, batch: int, copies: int) -> Demands:
    """The stages may be a part of a `batch`, or several. Each of `copies` of them has its own parameters and caches.

    Each batch of a round fetches the weights for itself, or else more cores would stand for a larger batch.
    """
    batches = max(1, stages.batch // batch)
    given, accesses, count = stages.tensors, stages.accesses, len(stages.table)
    tensors, transfers = np.zeros(len(given), RESIDENT), np.zeros(len(accesses), TRANSFER)
    bits = accesses["size"] * widths.of(accesses)
    transfers["tensor"], transfers["bits"] = accesses["tensor"], bits
    for name, role in {"is_input": s.INPUT, "is_held": s.HELD, "is_write": s.WRITE}.items():
        transfers[name] = accesses["role"] == role
    is_parameter, is_temporary = given["kind"] == s.PARAMETER, given["kind"] == s.TEMPORARY
    is_source = is_parameter | (given["kind"] == s.MODEL_INPUT)
    transfers["is_first"][np.unique(accesses["tensor"], return_index=True)[1][is_source]] = True

    tensors["first"], tensors["last"] = given["first"], given["last"]
    tensors["is_parameter"], tensors["is_temporary"] = is_parameter, is_temporary
    tensors["bits"] = np.maximum(given["size"] * widths.of(given), 1)
    rooms = tensors["room"] = np.ceil(tensors["bits"] / given["turns"])
    tensors["pin_room"] = rooms * copies * np.where(given["is_batched"], max(1, batch / stages.batch), 1)
    moved_bits = np.bincount(accesses["tensor"], bits, len(given))
    written_bits = np.bincount(accesses["tensor"], bits * transfers["is_write"], len(given))
    tensors["saving"] = moved_bits - written_bits * ~is_temporary - tensors["bits"] * is_source
    # An input that is read once saves only the fetching again of its tiles' borders.
    tensors["saving"] = np.where(given["kind"] == s.MODEL_INPUT, tensors["saving"] + 1, tensors["saving"])
    if batches > 1:
        transfers["bits"][(is_parameter & (given["is_batched"] == 0))[accesses["tensor"]]] *= batches
        tensors["saving"][is_parameter] = 0

    keep_order = np.argsort(-tensors["saving"] / rooms / (given["last"] - given["first"] + 1), kind="stable")
    # Of parameters that are read equally often, those of the layers that would wait longest for them stay first.
    reuse = stages.table["macs"] / np.maximum(np.bincount(accesses["stage"], bits, count), 1)
    pin_order = np.lexsort((reuse[given["first"]], -np.round(moved_bits / rooms, 3)))
    once_bits = np.minimum(moved_bits, tensors["bits"])
    return Demands(
        stages,
        tensors,
        transfers,
        keep_order,
        pin_order[is_parameter[pin_order]],
        *_products(stages, widths),
        _passing_bits=once_bits @ (~is_parameter & ~is_temporary),
        _parameter_bits=once_bits @ is_parameter,
        _peak_bits=peak(tensors, once_bits / given["turns"] * is_temporary),
    )


def peak(tensors: np.ndarray, amounts: np.ndarray) -> float:
    """The most of an amount for each tensor that lives at once."""
    ends = tensors["last"].max(initial=0) + 2
    changes = np.bincount(tensors["first"], amounts, ends) - np.bincount(tensors["last"] + 1, amounts, ends)
    return float(changes.cumsum().max())


def _products(stages: s.Stages, widths: Widths) -> tuple[np.ndarray, np.ndarray]:
    accesses, turns = stages.accesses, stages.table["turns"]
    operands, activation_bits = [], np.minimum(stages.table["most_activation_bits"], widths.activation)
    for role in s.INPUT, s.HELD:
        own = accesses[accesses["role"] == role]
        width = np.bincount(own["stage"], widths.of(own), len(turns))
        bits = width * np.bincount(own["stage"], own["size"], len(turns)) / turns
        # Attention's scores are no tensor, but enter the array all the same.
        operands.append(zip(np.where(width, width, activation_bits).astype(int).tolist(), bits.tolist(), strict=True))
    known: dict[tuple, int] = {}
    places = []
    for x, launches, (input_width, input_bits), (held_width, held_bits) in zip(
        stages.products, stages.launches, *operands, strict=True
    ):
        if x is None:
            continue
        if (slots := x.output_size * x.ic * math.prod(x.kernel)) > _MAX_SLOTS:
            name = launches[0].name
            raise UnsupportedError(f"{name} has {slots:.3g} multiply-adds, too many to count. Lower the batch.")
        sizes = x.groups, x.n, *x.output, x.ic, x.oc, *x.kernel, *x.strides, *x.dilations
        key = *sizes, input_width, held_width, -(-held_width // widths.weight), input_bits, held_bits
        places.append(known.setdefault(key, len(known)))
    return np.array(list(known), PRODUCT), np.array(places, int)
