"""A decoder on a cluster. One block and the two ends are costed, whatever the number of blocks."""

from collections import defaultdict

import numpy as np

from workbench.cluster.inference.device import COMPONENTS
from workbench.cluster.inference.kernels import Kernels
from workbench.cluster.inference.layout import Layout
from workbench.cluster.inference.parts import Parts, cache_size, parts_of, shared_size
from workbench.core.errors import does_not_fit
from workbench.generation import Cost, Costs, Facts
from workbench.hardware.cluster import ClusterHardware
from workbench.model.decoders.decoder import Decoder

_PREFILL_TOKENS = 8192  # An engine takes long prompts and large batches in pieces, so it needs room for only so many.


class ClusterMachine:
    """A replica cuts its batch into a micro-batch for each stage, so that all stages have work."""

    def __init__(self, decoder: Decoder, chip: ClusterHardware) -> None:
        self._decoder, self.layout = decoder, Layout(chip, decoder.batch)
        blocks, stages = decoder._architecture.blocks, chip.pipeline_stages
        if stages > blocks:
            raise does_not_fit(stages, "blocks for as many pipeline stages", decoder.name, blocks)
        self._micro_batch = -(-self.layout.batch // stages)
        self._micro_batches = -(-self.layout.batch // self._micro_batch)
        # The last stage has the head, so it is not one of those with a block more.
        self._blocks = blocks // stages + (np.arange(stages) < blocks % stages)
        self._device_bytes = self._memory()

    def prefill(self) -> Costs:
        return self._costs(self._decoder.dims["prompt_tokens"], 0)

    def step(self, past_tokens: int) -> Costs:
        return self._costs(1, past_tokens)

    def facts(self) -> Facts:
        layout = self.layout
        return Facts(
            COMPONENTS,
            layout.peak_macs_ns,
            layout.device.element_bytes,
            self._device_bytes.tolist(),
            layout.chip.devices_per_node,
            layout.fields,
            layout.idle_pj_ns,
            has_leakage=False,
            columns={"peak_power_mw": layout.peak_power_mw},
        )

    def kernels(self, tokens: int, past: int) -> Parts:
        return parts_of(self._decoder, self.layout.ranks, self._micro_batch, tokens, past)

    def _memory(self) -> np.ndarray:
        decoder, layout, device = self._decoder, self.layout, self.layout.device
        prompt = decoder.dims["prompt_tokens"]
        embedding, block, head = self.kernels(prompt, 0)
        weights = self._blocks * block.held_size.sum()
        weights[0] += embedding.held_size.sum()
        weights[-1] += head.held_size.sum()
        weights -= shared_size(decoder, layout.ranks) * (layout.stages == 1)
        cache = self._blocks * layout.batch * cache_size(decoder, layout.ranks, decoder._last_length)
        piece = min(max(_PREFILL_TOKENS, self._micro_batch) / (self._micro_batch * prompt), 1)
        working = np.full(layout.stages, max(block.live_size.max() * piece, head.live_size.max()))
        return layout.device_bytes(weights * device.weight_bytes, *device.element_bytes * np.array([cache, working]))

    def _costs(self, tokens: int, past: int) -> Costs:
        layout, counts = self.layout, (1, self._decoder._architecture.blocks, 1)
        parts = [*map(self._rows, self.kernels(tokens, past), counts)]
        rows = [row for part, _ in parts for row in part]
        if layout.stages > 1:
            embedding_ns, block_ns, head_ns = (time_ns for _, time_ns in parts)
            stages_ns = self._blocks * block_ns
            stages_ns[0] += embedding_ns
            stages_ns[-1] += head_ns
            rows.append(("pipeline", self._pipeline(stages_ns, tokens, is_prefill=not past)))
        costs: Costs = {}
        for name, cost in rows:
            cost = cost._replace(energy_pj=cost.energy_pj + layout.idle_pj_ns * sum(cost.times_ns.values()))
            costs[name] = costs[name].plus(cost) if name in costs else cost
        return costs

    def _rows(self, kernels: Kernels, count: int) -> tuple[list[tuple[str, Cost]], float]:
        """The cost of `count` of each kernel, with the time of one micro-batch; and the time of one of each."""
        layout, runs = self.layout, count * self._micro_batches
        times_ns, energy_pj = layout.times_ns(kernels.work), layout.energy_pj(kernels.work) * runs
        macs = kernels.model_macs * count * self._decoder.batch / self._micro_batch
        moved = layout.device.memory_bytes(kernels.work) * runs * layout.replicas * layout.ranks
        rows = []
        for at, name in enumerate(kernels.layers):
            waits_ns = {resource: count * each[at] for resource, each in times_ns.items()}
            rows.append((name, Cost(waits_ns, energy_pj[at], np.zeros(len(COMPONENTS)), macs[at], moved[at])))
        return rows, np.sum([*times_ns.values()])

    def _pipeline(self, stages_ns: np.ndarray, tokens: int, is_prefill: bool) -> Cost:
        """What a pipeline adds to one micro-batch's way through the kernels."""
        layout, times_ns = self.layout, defaultdict[str, float](float)
        for stage in range(layout.stages - is_prefill):  # A step's token goes back to the first stage.
            width = self._decoder._architecture.width if stage < layout.stages - 1 else 1
            link, time_ns = layout.handover_ns(stage, self._micro_batch * tokens * width)
            times_ns[link] += time_ns
            stages_ns[stage] += time_ns
        # Prompts follow each other through the slowest stage. Steps go round, and wait only if that is never idle.
        others_ns = (self._micro_batches - 1) * stages_ns.max()
        waiting_ns = others_ns if is_prefill else max(others_ns + stages_ns.max() - stages_ns.sum(), 0)
        return Cost({**times_ns, "pipeline": waiting_ns}, np.zeros(len(COMPONENTS)), np.zeros(len(COMPONENTS)), 0, 0)
