"""A decoder on a systolic chip. One block is planned, and all share the room for weights and caches that stay.

What does not stay is read once in each step, and the few values that pass between blocks go through DRAM. Under
SimDIT's rules nothing stays on the chip between kernels.
"""

import numpy as np

from workbench.core.layer_bits import FULL, Narrowed
from workbench.generation import Costs, Facts, added, between_ends, costs_of
from workbench.hardware.mesh import default_shape
from workbench.hardware.systolic import SystolicHardware
from workbench.model import Model
from workbench.model.decoders.decoder import Decoder
from workbench.systolic import physical, simdit
from workbench.systolic.from_graph import workload_of
from workbench.systolic.physical.planning import Aim
from workbench.systolic.physical.report import Run
from workbench.systolic.simdit.report import TiledRun
from workbench.systolic.widths import with_widths


class SystolicMachine:
    def __init__(self, decoder: Decoder, narrowed: Narrowed, saves_energy: bool, chip: SystolicHardware) -> None:
        self._decoder, self._narrowed, self._saves_energy, self._chip = decoder, narrowed, saves_energy, chip
        self._blocks = decoder._architecture.blocks
        self._runs: list[Run | TiledRun] = []
        self._cache_bits = narrowed.get("block0.attention", FULL).on(chip).activation_bits
        weight_bits = decoder._architecture.parameter_bits(lambda layer: narrowed.get(layer, FULL).on(chip).weight_bits)
        self._stored_bytes = -(-(weight_bits + decoder._cache_elements * self._cache_bits) // 8)
        chip._check_global_memory(self._stored_bytes, "for the weights and the cache")

    def prefill(self) -> Costs:
        return self._pass(self._decoder.dims["prompt_tokens"], 0)

    def step(self, past_tokens: int) -> Costs:
        return self._pass(1, past_tokens)

    def facts(self) -> Facts:
        chip, first = self._chip, self._runs[0]
        cores = chip.core_count if chip.rules == "physical" else 1
        used_bytes, used_cores = (max(getattr(x, name) for x in self._runs) for name in ("used_bytes", "core_count"))
        global_bytes = self._stored_bytes + max(run.passing_bytes() for run in self._runs)
        chip._check_global_memory(global_bytes, "for the weights, the cache and the activations")
        return Facts(
            component_names=first.component_names,
            peak_macs_ns=chip.roofline().peak_flops_s / 2e9,
            cache_element_bytes=self._cache_bits / 8,
            core_bytes=[used_bytes * (core < used_cores) for core in range(cores)],
            cores_in_a_row=default_shape(cores)[1],
            fields=first.relieving_fields,
            idle_mw=np.min([run.idle_mw() for run in self._runs], axis=0),
            area_mm2=np.array([first.costs.area_mm2[name] for name in first.component_names]),
            period_ns=chip.clock_period_ns,
            columns={"peak_power_mw": first.costs.peak_power_mw, "used_global_memory_bytes": global_bytes},
        )

    def _pass(self, tokens: int, past: int) -> Costs:
        block = self._run(self._decoder._pass("block", tokens, past), self._blocks, 0.0)
        pinned_bits = block.plan.work["pinned_bits"][0] if isinstance(block, Run) else 0.0
        ends = self._run(self._decoder._pass("ends", tokens, past), 1, pinned_bits)
        return between_ends(self._costs(ends), added([(self._blocks, self._costs(block))]))

    def _run(self, part: Model, copies: int, taken_bits: float) -> Run | TiledRun:
        workload = with_widths(workload_of(part, self._chip.rules), self._narrowed)
        if self._chip.rules == "physical":
            self._runs.append(physical.run(workload, Aim(self._saves_energy, False, copies, taken_bits), self._chip))
        else:
            self._runs.append(simdit.run(workload, self._saves_energy, self._chip))
        return self._runs[-1]

    def _costs(self, run: Run | TiledRun) -> Costs:
        path_ns = {name: cycles * self._chip.clock_period_ns for name, cycles in run.path_cycles().items()}
        return costs_of(run, path_ns, self._decoder.batch, run.counts["macs"], run.counts["dram_bits"] / 8)
