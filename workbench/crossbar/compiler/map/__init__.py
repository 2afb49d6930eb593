"""Map: how each layer is cut into shards, how often its weights are copied, and each shard's core and phase."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from workbench.crossbar.compiler.limits import check_limit
from workbench.crossbar.compiler.lower.network import RowNetwork
from workbench.crossbar.compiler.map import runs
from workbench.crossbar.compiler.map.mapper import Fit, Mapper
from workbench.crossbar.compiler.map.mapping import CoreMapping
from workbench.crossbar.compiler.map.outline import Outline, outline_of
from workbench.crossbar.compiler.map.selection import THROUGHPUT
from workbench.crossbar.compiler.map.shortfall import least_crossbars, why_not
from workbench.crossbar.compiler.map.styles import Style
from workbench.crossbar.compiler.rates import Rates, rates
from workbench.hardware.costs import Costs

_TIGHT = 0.3  # of the crossbars. Weights that take more leave little room for copies
_FULL = 0.7  # of the local memories. Layers that take more have no room to overlap their transfers
_CROWDED = 3  # shards for each core
_WORTH_TRYING = 1.4  # times the best score
_LARGE_ROWS = 20_000  # beyond which a network of stages is not also tried in one phase
_outlines: WeakKeyDictionary[RowNetwork, Outline] = WeakKeyDictionary()
_Plan = Callable[[RowNetwork, Mapper], CoreMapping | None]


def map_layers(
    network: RowNetwork, costs: Costs, styles: Sequence[Style], memory_share: float = 1
) -> Iterator[list[CoreMapping]]:
    """For each style, the new mappings that are worth scheduling. Raises InfeasibleError if there is none."""
    outline = _outlines.get(network) or _outlines.setdefault(network, outline_of(network))
    chip = rates(costs)
    outline = outline.on_chip(costs, chip.instruction_ns)
    chip = chip._replace(memory_bytes=max(1, int(chip.memory_bytes * memory_share)))
    least = least_crossbars(outline, chip).sum()
    seen: set[bytes] = set()
    firsts: dict[int, float] = {}  # each objective's first score
    promising: dict[int, list[_Plan]] = {}
    for style in styles:
        mapper = Mapper(outline, costs, style, chip.part(max(1, round(chip.cores * style.core_share))))
        if style.objective in promising:
            found = {plan: mapping for plan in promising[style.objective] if (mapping := plan(network, mapper))}
        elif not (found := _every_plan(network, mapper, least)) and not seen:
            raise why_not(network, outline, costs, chip, mapper.families.staged[-1].limits)
        best = min((mapping.score for mapping in found.values()), default=0)
        plans = sorted(
            (plan for plan in found if found[plan].score <= _WORTH_TRYING * best), key=lambda plan: found[plan].score
        )
        promising.setdefault(style.objective, plans)
        if style.core_share < 1 and best > _WORTH_TRYING * firsts.get(style.objective, best):
            plans = []
        firsts.setdefault(style.objective, best)
        keys = {found[plan].shards["core"].tobytes() + found[plan].options.tobytes(): found[plan] for plan in plans}
        yield [mapping for key, mapping in keys.items() if key not in seen]
        seen.update(keys)


def _every_plan(network: RowNetwork, mapper: Mapper, least: float) -> dict[_Plan, CoreMapping]:
    """`least` is the crossbars that one copy of the weights takes."""
    chip, found = mapper.rates, {}

    def attempt(*plans: _Plan) -> None:
        found.update({plan: mapping for plan in plans if (mapping := plan(network, mapper))})

    if least <= chip.all_crossbars and not mapper.costs.reloads_always:
        # Stages cannot overlap for one sample, so each may as well have all the cores, or work on another sample.
        if in_stages := network.layers[-1].stage > 0:
            attempt(runs.in_turn, *[runs.in_teams] * (mapper.style.objective == THROUGHPUT))
        if not found or mapper.outline.layers["firings"].sum() < _LARGE_ROWS:
            attempt(_together)
        if not in_stages and (not found or _is_short_of_memory(found[_together], chip)):
            attempt(runs.in_turn)
        if _together not in found and not (in_stages and found):
            attempt(_staged)
    may_reload = mapper.costs.reload_weights and not mapper.costs.crossbar_budget
    if may_reload and least < math.inf and (not found or least > _TIGHT * chip.all_crossbars):
        check_limit("shards", least / chip.crossbars)
        attempt(runs.reloaded, *[runs.streamed] * chip.prefetches)
    return found


def _is_short_of_memory(mapping: CoreMapping, chip: Rates) -> bool:
    shards = mapping.shards
    return len(shards) > chip.cores and shards["memory_bytes"].sum() > _FULL * chip.cores * chip.memory_bytes


def _together(network: RowNetwork, mapper: Mapper) -> CoreMapping | None:
    least = least_crossbars(mapper.outline, mapper.rates).sum()
    return _whole(network, mapper, replace(mapper, rates=_rounded(mapper.rates, least)).together())


def _staged(network: RowNetwork, mapper: Mapper) -> CoreMapping | None:
    return _whole(network, mapper, mapper.staged())


def _whole(network: RowNetwork, mapper: Mapper, fit: Fit | None) -> CoreMapping | None:
    if fit is None:
        return None
    is_crowded = len(fit.shards) > _CROWDED * mapper.rates.cores
    return CoreMapping(network, mapper.outline, fit.options, fit.shards, fit.score, is_crowded=is_crowded)


def _rounded(chip: Rates, least: float) -> Rates:
    """With room to spare, only round numbers of crossbars are planned for. A few more would gain next to nothing,
    and could as well lead the search to a worse mapping.
    """
    step = 1 << max(0, chip.crossbars.bit_length() - 3)
    rounded = chip.part(chip.cores, chip.crossbars // step * step)
    return rounded if 2 * least < rounded.all_crossbars else chip
