"""A decoder on crossbar chips. What one chip does of one block is compiled, and stands for all the others.

A block that outgrows a chip is cut by its heads and its MLP's columns, and its parts add up their results over the
links. Blocks that lie on different chips work at once, on different sequences or pieces of a prompt.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from workbench.core.errors import does_not_fit
from workbench.core.layer_bits import FULL, Narrowed, Widths
from workbench.crossbar.compiler.critical_path import CriticalPath
from workbench.crossbar.compiler.explanation import outline_ns, repriced
from workbench.crossbar.leakage import by_component, idle_mw, static_mw
from workbench.crossbar.measurement import Measurement, Usage
from workbench.crossbar.report import RELIEVING_FIELDS, at_peak_ns, component_names
from workbench.generation import MOST_HALVINGS, PHASES, Cost, Costs, Facts, between_ends, time_ns
from workbench.hardware import CrossbarHardware
from workbench.hardware import costs as table
from workbench.hardware.costs import COMPONENTS
from workbench.model import Model
from workbench.model.decoders.architecture import Architecture
from workbench.model.decoders.decoder import Decoder
from workbench.model.decoders.graph import Part

_FULL = 0.92  # of a chip's crossbars, that one part may need. The rest lets its shards pack into the cores
# The most rows of one compiled pass. Weights that are written for each pass are worth a longer one.
_ROWS, _RELOADED_ROWS = 16, 128
_PARTS = ("block", "ends")
_MOST_PARTS = 4096
_QUICK_WEIGHTS = 2**20  # A block with no more compiles in about a tenth of a second.
_BANDWIDTH_SHARE = 0.5  # Of the links' time, what more bandwidth is counted on to shorten. The rest is latency.
_LINK = COMPONENTS.index("off_chip_link")
Timed = Callable[[Model, table.Costs], tuple[Measurement, Usage, CriticalPath]]


class _Cut(NamedTuple):
    """A block, or the two ends, on so many chips, each of which has this much of it."""

    chips: int
    architecture: Architecture


class CrossbarMachine:
    def __init__(self, decoder: Decoder, narrowed: Narrowed, timed: Timed, chip: CrossbarHardware) -> None:
        """`timed` compiles a model for a table of costs, and times it."""
        self._decoder, self._narrowed, self._timed, self._chip = decoder, narrowed, timed, chip
        self._all, self._one, shape = chip.costs(), chip.replace(chip_count=1).costs(), decoder._architecture
        self._slots = chip.core_count * self._one.matrix.slot_count
        self._cuts, self._reloads = self._spread()
        self._needed = self._all_crossbars(self._cuts)
        bits = shape.vocabulary * shape.width * chip.activation_bits
        if self._reloads:
            bits = shape.parameter_bits(lambda layer: self._widths(layer).weight_bits)
        self._global_bytes = -(-(bits + decoder._cache_elements * chip.activation_bits) // 8)
        if self._global_bytes > (available := self._all.global_memory.size_bytes):
            what = f"bytes of global memory for the cache and the {'weights' if self._reloads else 'embedding'}"
            raise does_not_fit(self._global_bytes, what, self._holder, available)
        self._stages = max(1.0, min(shape.blocks, chip.chip_count / self._cuts["block"].chips))
        self._known: dict[tuple[Part, int, int, int], Costs] = {}
        self._paths: dict[str, tuple[CriticalPath, float]] = {}  # of a block in each phase, with its share on the links
        self._local_bytes = self._used_cores = 0

    @staticmethod
    def halvings(decoder: Decoder) -> int:
        """Each step that is costed is a compilation, so of a large block only the middle one may be added."""
        if decoder._architecture.block_weights <= _QUICK_WEIGHTS:
            return MOST_HALVINGS
        return int(4 * decoder.dims["output_tokens"] > decoder.dims["prompt_tokens"])

    def prefill(self) -> Costs:
        """Each prompt goes through in pieces, over the cache of those before. The mean one is costed."""
        batch, prompt, blocks = self._decoder.batch, self._decoder.dims["prompt_tokens"], self._shape.blocks
        pieces = -(-prompt // self._most_rows)
        tokens = -(-prompt // pieces)
        pasts = np.minimum(np.arange(pieces) * tokens, self._shape.cached_tokens(prompt))
        one = self._part("block", 1, tokens, round(pasts.mean()), is_prefill=True)
        # The first piece passes all blocks, and each later one ends a stage's blocks after the one before.
        turns = blocks + (batch * pieces - 1) * blocks / self._stages
        all_blocks = _repeated(one, turns, batch * blocks * prompt / tokens)
        ends = self._ends(time_ns(all_blocks))
        embedding = {name: cost.times(prompt) for name, cost in between_ends(ends, {}).items() if "embedding" in name}
        return self._joined(ends | embedding, all_blocks)

    def step(self, past_tokens: int) -> Costs:
        groups, samples = self._groups()
        blocks, block = self._shape.blocks, self._part("block", samples, 1, past_tokens)
        all_blocks = _repeated(block, blocks * max(1.0, groups / self._stages), blocks * self._decoder.batch / samples)
        return self._joined(self._ends(time_ns(all_blocks)), all_blocks)

    def facts(self) -> Facts:
        chip, costs = self._chip, self._all
        names = component_names(costs)
        shape, cuts = self._shape, self._cuts
        chips = min(chip.chip_count, shape.blocks * cuts["block"].chips + cuts["ends"].chips)
        is_used = np.outer(np.arange(chip.chip_count) < chips, np.arange(chip.core_count) < self._used_cores)
        return Facts(
            component_names=names,
            peak_macs_ns=chip.roofline().peak_flops_s / 2e9 * self._peak_gain(),
            cache_element_bytes=chip.activation_bits / 8,
            core_bytes=(self._local_bytes * is_used).ravel().tolist(),
            cores_in_a_row=chip.mesh_columns,
            fields=RELIEVING_FIELDS,
            idle_mw=idle_mw(costs)[: len(names)],
            area_mm2=costs.area_mm2 and by_component(costs.area_mm2)[: len(names)],  # type: ignore[arg-type]
            period_ns=costs.period_ns,
            savings=partial(_savings, chip, self._paths),
            columns={
                "peak_power_mw": costs.peak_power_mw,
                "used_global_memory_bytes": self._global_bytes,
                "used_crossbar_count": -(-min(self._needed, chip.chip_count * self._slots) // chip.weight_sets),
            },
        )

    @property
    def _shape(self) -> Architecture:
        return self._decoder._architecture

    @property
    def _holder(self) -> str:
        return "the chip" if self._chip.chip_count == 1 else f"a chain of {self._chip.chip_count} chips"

    @property
    def _most_rows(self) -> int:
        return _RELOADED_ROWS if self._reloads else _ROWS

    def _widths(self, layer: str) -> Widths:
        return self._narrowed.get(layer, FULL).on(self._chip)

    def _peak_gain(self) -> float:
        """How much faster than at the chip's own widths the crossbars can multiply a block's matrices."""
        sizes = [
            (name, inputs * outputs) for name, inputs, outputs in self._shape.block_matrices(self._shape.active_experts)
        ]
        own_ns = sum(at_peak_ns(size, self._widths(name), self._all) for name, size in sizes)
        full_ns = sum(at_peak_ns(size, self._all, self._all) for _, size in sizes)
        return full_ns / own_ns if full_ns and own_ns else 1.0

    def _groups(self) -> tuple[int, int]:
        """Into how many groups the sequences are cut for a step, and the size of one."""
        batch = self._decoder.batch
        samples = min(self._most_rows, math.ceil(batch / self._stages))
        groups = -(-batch // samples)
        return groups, -(-batch // groups)

    def _ends(self, blocks_ns: float) -> Costs:
        """For one token of each sequence. The groups pass one by one, but meanwhile the others are in the blocks."""
        groups, samples = self._groups()
        one = self._part("ends", samples, 1, 0)
        turns = max(1.0, groups / self._stages, groups - blocks_ns / time_ns(one))
        return _repeated(one, turns, self._decoder.batch / samples)

    def _joined(self, ends: Costs, blocks: Costs) -> Costs:
        """All chips leak for all of the time, beside what the parts at work leak more."""
        leaks, count = idle_mw(self._all), len(component_names(self._all))
        joined = {}
        for name, cost in between_ends(ends, blocks).items():
            idle_pj = leaks * sum(cost.times_ns.values())
            energies = {
                "energy_pj": (cost.energy_pj + idle_pj)[:count],
                "static_pj": (cost.static_pj + idle_pj)[:count],
            }
            joined[name] = cost._replace(**energies)
        return joined

    def _crossbars(self, part: str, shape: Architecture, experts: int | None = None) -> int:
        """For one copy of the weights."""
        matrices = shape.block_matrices(experts) if part == "block" else [("head", shape.width, shape.vocabulary)]
        matrix, count = self._one.matrix, 0
        for layer, inputs, outputs in matrices:
            bits = self._widths(layer).weight_bits
            if not (columns := self._one.weights_per_row(bits)):
                cells = -(-bits // matrix.cell_bits)
                raise does_not_fit(cells, "crossbar columns for one weight", "a crossbar", matrix.columns)
            count += -(-inputs // matrix.rows) * -(-outputs // columns)
        return count

    def _all_crossbars(self, cuts: dict[str, _Cut]) -> int:
        """With the padding of each part, and the heads that several repeat."""
        block, ends = (cuts[part].chips * self._crossbars(part, cuts[part].architecture) for part in _PARTS)
        return self._shape.blocks * block + ends

    def _spread(self) -> tuple[dict[str, _Cut], bool]:
        """How a block and the ends are cut, and whether their weights must be written for each pass."""
        chip, wanted = self._chip, []
        for share in _FULL, 1.0:
            cuts = {part: cut for part in _PARTS if (cut := self._fewest_chips(part, share))}
            if len(cuts) == len(_PARTS):
                needed = self._all_crossbars(cuts)
                wanted.append(max(needed, *(self._slots * (cut.chips - 1) + 1 for cut in cuts.values())))
                if wanted[-1] <= chip.chip_count * self._slots:
                    return cuts, False
        if chip.reload_weights:
            return {part: [*self._ways_to_cut(part, chip.chip_count)][-1] for part in _PARTS}, True
        what = f"crossbars of {chip.crossbar_rows}x{chip.crossbar_columns}"
        what += f", where each of a crossbar's {chip.weight_sets} weight sets counts as one" * (chip.weight_sets > 1)
        if not wanted:
            least = max(self._crossbars(x, [*self._ways_to_cut(x, _MOST_PARTS)][-1].architecture) for x in _PARTS)
            advice = "More chips will not help. Raise core_count or crossbar_count, or set reload_weights"
            raise does_not_fit(least, f"{what} for the smallest part of a block", "a chip", self._slots, advice)
        advice = f"Raise chip_count to at least {math.ceil(wanted[0] / self._slots):,}, or set reload_weights"
        raise does_not_fit(wanted[0], what, self._holder, chip.chip_count * self._slots, advice)

    def _fewest_chips(self, part: str, share: float) -> _Cut | None:
        cuts = self._ways_to_cut(part, _MOST_PARTS)
        return next((cut for cut in cuts if self._crossbars(part, cut.architecture) <= share * self._slots), None)

    def _ways_to_cut(self, part: str, most: int) -> Iterator[_Cut]:
        shape = self._shape
        for count in range(1, most + 1):
            if part == "ends":
                yield _Cut(count, replace(shape, vocabulary=-(-shape.vocabulary // count)))
            elif shape.divides_into(count):
                yield _Cut(count, shape.part_of_block(count))

    def _part(self, part: Part, batch: int, tokens: int, past: int, is_prefill: bool = False) -> Costs:
        """The time that it takes, and what all its chips spend beyond their leakage at rest."""
        if (key := (part, batch, tokens, past)) in self._known:
            return self._known[key]
        chips, shape = self._cuts[part]
        model = self._decoder._pass(part, tokens, past, batch, shape)
        # Each part has the same share of the spare crossbars, for copies of its weights.
        needed = self._crossbars(part, shape, len(shape.expert_rows(batch * tokens)))
        budget = min(self._slots, max(needed / _FULL, needed * self._chip.chip_count * self._slots / self._needed))
        costs = replace(self._one, crossbar_budget=None if self._reloads else int(budget), reloads_always=self._reloads)
        measurement, usage, path = self._timed(model, costs)
        path_ns, exchange = outline_ns(path, measurement, costs), self._exchange(part, batch * tokens, chips)
        if part == "block":
            link_share = time_ns(exchange) / (time_ns(exchange) + measurement.latency_ns)
            self._paths["prefill" if is_prefill else "decode"] = path, link_share
        self._used_cores = max(self._used_cores, len(usage.core_ids))
        self._local_bytes = max(self._local_bytes, int(usage.local_memory_bytes.max()))

        scale = measurement.latency_ns / sum(each.sum() for each in path_ns.values())
        # The parts take turns with the local memories, so none of those is switched off.
        local_bytes = np.full(costs.core_count, costs.local_memory.size_bytes)
        running_mw = static_mw(measurement, usage.groups, costs.core_count, local_bytes, costs)
        awake_mw = np.maximum(running_mw - idle_mw(costs), 0)
        macs, port = dict(model.summary()[["layer", "macs"]].to_numpy()), costs.global_memory
        found: Costs = {}
        for at, name in enumerate(usage.layer_names):
            times_ns = {resource: scale * float(each[at]) for resource, each in path_ns.items()}
            awake_pj = chips * awake_mw * sum(times_ns.values())
            memory_bytes = chips * measurement.global_busy_ns[at] / (port.read_ns or math.inf) * port.beat_bytes
            energy_pj = chips * measurement.dynamic_pj[at] + awake_pj
            found[name] = Cost(times_ns, energy_pj, awake_pj, chips * macs.get(name, 0), memory_bytes)
        self._known[key] = found | exchange
        return self._known[key]

    def _exchange(self, part: Part, rows: int, chips: int) -> Costs:
        """The rows come from the chip before. A cut block also sums its parts, after attention and after the MLP."""
        if not (chain := self._all.chain):
            return {}
        size_bytes, shape = rows * self._shape.width * self._chip.activation_bits / 8, self._shape
        sums, arrivals = (0, 1.0) if part == "ends" else (1 if shape.parallel_norms else 2, self._stages / shape.blocks)
        hops = 2 * (chips - 1) * sums + arrivals * chips
        busy_ns = size_bytes * (2 * (chips - 1) / chips * sums + arrivals) / chain.link_gb_s + hops * chain.link_ns
        energy_pj = np.eye(len(COMPONENTS))[_LINK] * hops * size_bytes * chain.link_byte_pj
        name = "block0.exchange" if part == "block" else "head.exchange"
        return {name: Cost({"chip links": busy_ns}, energy_pj, 0 * energy_pj, 0, 0)}


def _savings(
    chip: CrossbarHardware, paths: dict[str, tuple[CriticalPath, float]], other: CrossbarHardware
) -> tuple[float, float]:
    """A block's path is priced again, since to compile it again would take seconds."""

    def saving(phase: str) -> float:
        path, link_share = paths.get(phase) or next(iter(paths.values()))
        on_links = _BANDWIDTH_SHARE * (1 - chip.chip_link_gb_s / other.chip_link_gb_s)
        return link_share * on_links + (1 - link_share) * repriced(path, chip, 1)[1](other)

    return saving(PHASES[0]), saving(PHASES[1])


def _repeated(costs: Costs, turns: float, runs: float) -> Costs:
    """So many runs, which overlap so that they take the time of so many turns."""
    return {name: cost.times(runs)._replace(times_ns=cost.times(turns).times_ns) for name, cost in costs.items()}
