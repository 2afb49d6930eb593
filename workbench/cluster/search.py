"""The default strategy, and a Markov chain that looks for a better one."""

import bisect
import functools
import itertools
import math
import random
from collections.abc import Iterator, Sequence

from workbench.cluster.layers import PlacedLayer
from workbench.cluster.placement import Placement, by_sample, carried_over, completed, place
from workbench.cluster.step import Simulator, TimedStep
from workbench.core.errors import InputError, UnsupportedError, does_not_fit

# Limit: Devices in a strategy search. Refused: Use fewer, or the strategy `data`.
MAX_SEARCH_DEVICES = 4096
MAX_MODEL_DEGREE = 64  # parts by channel and position together
# The budget counts work and not seconds, so that a seed gives the same strategy on every machine.
_WORK, _MOST_PROPOSALS = 1_500_000, 6000
_RESTARTS = 12
_TEMPERATURE = 0.01  # at first, a strategy that is 1% slower is accepted with probability 1/e


def default_strategy(simulator: Simulator) -> list[Placement]:
    return _data_parallel(simulator, simulator.chip.pipeline_stages)


def _data_parallel(simulator: Simulator, stage_count: int) -> list[Placement]:
    """Every layer split by sample, in stages of about equal time that share the devices out."""
    layers, batch, device_count = simulator.layers, simulator.micro_batch, simulator.chip.device_count
    if stage_count > device_count:
        raise does_not_fit(stage_count, "devices for as many pipeline stages", "the cluster", device_count)
    width = device_count // stage_count
    stages = [by_sample(range(number * width, (number + 1) * width), batch) for number in range(stage_count)]
    if stage_count == 1:
        return stages * len(layers)
    starts = [index for index, layer in enumerate(layers) if layer.leader is None]
    if stage_count > len(starts):
        raise does_not_fit(stage_count, "layers that can start a pipeline stage", "the model", len(starts))
    costs = (simulator.part_cost(index, stages[0]) for index in range(len(layers)))
    elapsed_s = [0.0, *itertools.accumulate(cost.forward_s + cost.backward_s for cost in costs)]
    start_s = [elapsed_s[index] for index in starts]
    placements: list[Placement] = []
    at = 0
    for number, stage in enumerate(stages[:-1], 1):
        target_s = start_s[at] + (elapsed_s[-1] - start_s[at]) / (stage_count - number + 1)
        first, last = at + 1, len(starts) - (stage_count - number)
        above = bisect.bisect_left(start_s, target_s, first, last)
        below = bisect.bisect_left(start_s, start_s[max(above - 1, first)], first, last)
        at = min(below, above, key=lambda other: abs(start_s[other] - target_s))
        placements += [stage] * (starts[at] - len(placements))
    return placements + [stages[-1]] * (len(layers) - len(placements))


def search(simulator: Simulator, seed: int) -> TimedStep:
    """The fastest strategy found that fits, or else the nearest to fitting."""
    if (count := simulator.chip.device_count) > MAX_SEARCH_DEVICES:
        raise InputError(
            f"A search covers up to {MAX_SEARCH_DEVICES:,} devices, not {count:,}. Use fewer, or the strategy `data`."
        )
    chain = _Chain(simulator, random.Random(seed))
    default = simulator.simulate(default_strategy(simulator))
    best = min(itertools.chain([default], filter(None, map(chain.simulate, chain.starts()))), key=chain.score)
    best_score = chain.score(best)
    for restart in range(_RESTARTS if count > 1 else 0):
        current, score = best.placements, best_score
        temperature, work = _TEMPERATURE * 0.6**restart, 0
        for _ in range(_MOST_PROPOSALS // _RESTARTS):
            proposal = chain.propose(current)
            if proposal == current or not (step := chain.simulate(proposal)):
                continue
            proposed = chain.score(step)
            if proposed <= score or chain.random.random() < math.exp((score - proposed) / temperature):
                current, score = proposal, proposed
            if proposed < best_score - 1e-12:
                best, best_score = step, proposed
            work += len(proposal) + 3 * len(step.tasks) + count
            if work > _WORK // _RESTARTS:
                break
    return best


class _Chain:
    def __init__(self, simulator: Simulator, generator: random.Random) -> None:
        self.simulator, self.random, self.chip = simulator, generator, simulator.chip
        self.layers, self.batch = simulator.layers, simulator.micro_batch
        self.leaders = [index for index, layer in enumerate(self.layers) if layer.leader is None]
        per_node = self.chip.devices_per_node
        # A layer takes an even share of one node, or of the nodes.
        self.widths = sorted({*_divisors(per_node), *(per_node * nodes for nodes in _divisors(self.chip.node_count))})

    def simulate(self, placements: Sequence[Placement]) -> TimedStep | None:
        """None for a strategy with too many tasks or messages, which the search then does without."""
        try:
            return self.simulator.simulate(placements)
        except UnsupportedError:
            return None

    def score(self, step: TimedStep) -> float:
        """The logarithm of the time. Any strategy that fits beats any that does not."""
        shortfall = step.memory_bytes.max() / self.chip.local_memory_bytes
        return math.log(step.time_s) if shortfall <= 1 else 1000 + math.log(shortfall)

    def starts(self) -> Iterator[list[Placement]]:
        """Data parallelism on each share of the cluster, the same with dense layers split by channel, and pipelines."""
        count = self.chip.device_count
        for width in reversed(self.widths):
            default = by_sample(range(width), self.batch)
            yield [default] * len(self.layers)
            for degree in {width, self.chip.devices_per_node} & set(self.widths[1:]):
                if degree <= MAX_MODEL_DEGREE and width % degree == 0 and width // degree <= self.batch:
                    dense = {
                        index: place([width // degree, *[1] * (len(layer.shape) - 2), degree], range(width))
                        for index, layer in enumerate(self.layers)
                        if _is_dense(layer) and degree <= layer.shape[-1]
                    }
                    yield completed(self.layers, dense, default, self.batch)
            if 1 < count // width <= len(self.leaders):
                yield _data_parallel(self.simulator, count // width)

    def propose(self, current: Sequence[Placement]) -> list[Placement]:
        """Give one layer, or a run of them, a new placement or a neighbour's. Mostly their followers come along."""
        generator, layers = self.random, self.layers
        alone = generator.random() < 0.15
        first = generator.randrange(len(layers)) if alone else generator.choice(self.leaders)
        if generator.random() < 0.3:
            source = min(max(first + generator.choice((-1, 1)) * generator.randint(1, 4), 0), len(layers) - 1)
            placement = current[source]
        else:
            source, placement = first, self._draw(layers[first])
        length = 1 if alone or generator.random() < 0.5 else round(len(layers) ** generator.random())
        if generator.random() < 0.5:
            run = range(first, min(first + length, len(layers)))
        else:
            run = range(max(first + 1 - length, 0), first + 1)
        proposal, changed = list(current), set()
        for index in range(run.start, run.stop if alone else len(layers)):
            leader = layers[index].leader
            if leader is not None and leader in changed:
                proposal[index] = carried_over(proposal[leader], layers[leader], layers[index], self.batch)
            elif index in run:
                proposal[index] = carried_over(placement, layers[source], layers[index], self.batch)
            else:
                continue
            changed.add(index)
        return proposal

    def _draw(self, layer: PlacedLayer) -> Placement:
        generator = self.random
        width = self.widths[-1] if generator.random() < 0.4 else generator.choice(self.widths)
        start = width * generator.randrange(self.chip.device_count // width)
        limits = {0: self.batch} | {axis: layer.shape[axis] for axis in sorted(layer.splits.axes)}
        degrees = [1] * len(layer.shape)
        # Each axis in turn takes all that it can of what is left, or some of it.
        for axis in generator.sample(list(limits), len(limits)) * 2:
            room = limits[axis] // degrees[axis]
            room = min(room, MAX_MODEL_DEGREE // math.prod(degrees[1:])) if axis else room
            choices = [factor for factor in _divisors(width // math.prod(degrees)) if factor <= room]
            degrees[axis] *= choices[-1] if generator.random() < 0.6 else generator.choice(choices)
        return place(degrees, range(start, start + math.prod(degrees)))


def _is_dense(layer: PlacedLayer) -> bool:
    return layer.is_product and layer.splits.weight_axes == {len(layer.shape) - 1}


@functools.cache
def _divisors(number: int) -> list[int]:
    return [each for each in range(1, number + 1) if number % each == 0]
