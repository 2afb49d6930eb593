"""The crossbar back end: one mapping, at three fidelities."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from workbench.core.errors import InfeasibleError, InputError, UnsupportedError
from workbench.core.explanation import explanation
from workbench.core.layer_bits import LayerBits, Narrowed
from workbench.core.options import Options, check_choice
from workbench.core.result import Result
from workbench.crossbar import functional, timing
from workbench.crossbar.checks import warn_of_other_widths
from workbench.crossbar.links import with_links_of
from workbench.crossbar.measurement import Measurement, Usage
from workbench.crossbar.program import Program, load_program
from workbench.crossbar.report import RELIEVING_FIELDS, Why, likely_path_ns, result_of, with_link_path
from workbench.crossbar.verification import Tolerance, require_weights, verify
from workbench.hardware.design import MAX_CORE_COUNT

if TYPE_CHECKING:
    from workbench.crossbar.compiler.critical_path import CriticalPath
    from workbench.crossbar.compiler.planning import Plan
    from workbench.hardware import CrossbarHardware
    from workbench.hardware.costs import Costs
    from workbench.model import Model
    from workbench.precision import AccuracyReport

PROGRAM_MODES = ("latency", "throughput")
MODES = (*PROGRAM_MODES, "generation")
FIDELITIES = ("estimate", "simulate", "verify")
OPTIONS = ("mapping", "snr", "accuracy", "data", "layer_bits", "rate_samples_s")
# Where a configuration file states no local memory, we compile for the first size, but other compilers' programs
# may count on the second, which is pimsim-nn's default.
_ASSUMED_LOCAL_BYTES, _PIMSIM_LOCAL_BYTES = 128 << 10, 1 << 20
# Without a schedule, a unit's time includes its reads and writes of local memory.
_PROGRAM_FIELDS = RELIEVING_FIELDS | {
    name: (*RELIEVING_FIELDS.get(name, ("flit_bytes",)), "local_memory_port_bytes", "rob_size")
    for name in ("crossbars", "vector unit", "matrix unit", "data transfers")
}


def evaluate(model: Model, chip: CrossbarHardware, options: Options) -> Result:
    if options.fidelity == "verify":
        require_weights(model)
    if options.mode == "generation":
        result = _generate(model, chip, options)
    else:
        result = _evaluate(model, chip, options, _narrowed(model, chip, options))
    result._remark = partial(_cell_remark, chip, options.layer_bits or {})
    return result


def _cell_remark(chip: CrossbarHardware, layer_bits: LayerBits) -> str:
    bits = min([chip.weight_bits, *(own["weight_bits"] for own in layer_bits.values() if "weight_bits" in own)])
    remark = f"A {bits}-bit weight still takes a whole cell of {chip.cell_bits} bits"
    return f"{remark}, so lower cell_bits too if it is to save crossbars." if bits < chip.cell_bits else ""


def _evaluate(model: Model, chip: CrossbarHardware, options: Options, narrowed: Narrowed) -> Result:
    start_s = time.perf_counter()
    plan = _plan(model, chip, options, narrowed, will_emit=options.fidelity != "estimate")
    costs, why = plan.costs, _why(plan, chip)
    if options.fidelity == "estimate":
        result = result_of(_estimate(plan, options.mode), plan.usage, costs, why)
        result._set(compile_time_s=time.perf_counter() - start_s)
    else:
        program = replace(plan.emit(), hardware=chip)
        compile_time_s = time.perf_counter() - start_s
        result = measure(program, chip, options.mode, why)._set(compile_time_s=compile_time_s)
        if options.fidelity == "verify":
            result._set(**verify(model, program, costs, options.seed, Tolerance(model.tolerance)))
    if options.wants_snr:
        from workbench.precision import add_snr

        add_snr(result, model, chip, plan.bands(), narrowed, options)
    return result


def compile(model: Model, chip: CrossbarHardware, options: Options) -> Program:
    return replace(_plan(model, chip, options, _narrowed(model, chip, options), will_emit=True).emit(), hardware=chip)


def dump_stage(model: Model, chip: CrossbarHardware, options: Options, stage: str) -> str:
    from workbench.crossbar.compiler.lower import lower

    narrowed = _narrowed(model, chip, options)
    if stage in ("graph", "lower"):  # these need no mapping, so they print for a chip that is too small as well
        return str(model.graph() if stage == "graph" else lower(model.primitives(), chip.costs(), narrowed))
    return _plan(model, chip, options, narrowed, will_emit=stage == "emit").dump(stage)


def accuracy(model: Model, chip: CrossbarHardware, options: Options) -> AccuracyReport:
    from workbench.precision import simulate_accuracy

    if options.mode == "generation":
        return _generate(model, chip, options).accuracy
    narrowed = _narrowed(model, chip, options)
    return simulate_accuracy(
        model, chip, _plan(model, chip, options, narrowed).bands(), narrowed, options.data, options.seed
    )


def as_program(source: object) -> Program:
    if isinstance(source, Program):
        return source
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Give a program that `compile` made, or its path, not {type(source).__name__}.")
    return load_program(source)


def default_mode(program: Program, chip: CrossbarHardware) -> str:
    return (chip.pimsim_run.mode if chip.pimsim_run else program.mode) or MODES[0]


def measure(program: Program, chip: CrossbarHardware, mode: str, why: Why | None = None) -> Result:
    """Time a program. Throughput is the steady rate, whatever the chip was read from."""
    return _report(program, chip, _simulated(program, costs_for(program, chip), mode), why)


def simulate(program: Program, chip: CrossbarHardware, mode: str, sim_time_ms: float | None = None) -> Result:
    """Time a program. With a pimsim-nn configuration, throughput is what finishes within its `sim_time`."""
    chip._check()
    check_choice("mode of a program", mode, PROGRAM_MODES)
    if not chip.pimsim_run:  # such a file states no widths
        warn_of_other_widths(program, chip.costs())
    timed = _time(program, chip, mode, sim_time_ms)
    if not timed.output_count:
        assert chip.pimsim_run
        window_ms = sim_time_ms or chip.pimsim_run.sim_time_ms
        reason = f"No sample finished within the sim_time of {window_ms:g} ms. Raise it, or use latency mode."
        return Result({"status": "error", "reason": reason})

    def saving(other: CrossbarHardware) -> float:
        before, after = timed.measurement, _time(program, other, mode, sim_time_ms).measurement
        return 1 - (after.interval_ns or after.latency_ns) / (before.interval_ns or before.latency_ns)

    measured = timed.measurement
    path_ns = with_link_path(likely_path_ns(measured), measured.link_ns, measured.interval_ns)
    explain = partial(explanation, path_ns, _layer_names(program), chip, _PROGRAM_FIELDS, saving)
    return _report(program, chip, timed, Why(path_ns, explain))


def execute(program: Program, chip: CrossbarHardware, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Run a program on arrays. Inputs and outputs have the model's names, shapes and types."""
    (outputs,) = functional.run(program, costs_for(program, chip), [inputs])
    assert program.image is not None
    for port in program.image.outputs:
        array = outputs[port.name]
        if np.dtype(port.dtype).kind != "f" and np.isnan(array).any():
            raise InputError(f"The program leaves part of its output {port.name!r} undefined.")
        outputs[port.name] = array.astype(port.dtype)
    return outputs


def costs_for(program: Program, chip: CrossbarHardware) -> Costs:
    """With as many of the chips as the program reaches."""
    chips = min(chip.chip_count, int(program.core_ids.max(initial=0)) // chip.core_count + 1)
    return chip.costs() if chips == 1 else chip._costs_on(chips)


def _narrowed(model: Model, chip: CrossbarHardware, options: Options) -> Narrowed:
    from workbench.model.widths import narrowed

    return narrowed(model, options.layer_bits, chip)


def _plan(model: Model, chip: CrossbarHardware, options: Options, narrowed: Narrowed, will_emit: bool = False) -> Plan:
    """On the fewest chips that hold the model."""
    # Imported here, so that timing another compiler's program does not load ONNX.
    from workbench.crossbar.compiler.planning import Plan
    from workbench.model.parameters import warn_of_shared_matrices
    from workbench.model.widths import warn_of_idle_globs

    chip._check()
    check_choice("mode of a program", options.mode, PROGRAM_MODES)
    if not model._is_training_step:
        warn_of_shared_matrices(model._source)
    most, chips = min(chip.chip_count, MAX_CORE_COUNT // chip.core_count), 1
    while True:
        costs = chip.costs() if chips == 1 else chip._costs_on(chips)
        try:  # Weights are written again only once all chips are full.
            costs = replace(costs, reload_weights=False) if chips < most else costs
            plan = Plan(model, costs, options.mode, options.mapping, will_emit, narrowed)
        except InfeasibleError as error:
            if chips < most:
                chips = min(most, max(chips + 1, math.ceil(chips * error.shortfall)))
            elif most < chip.chip_count:
                limit = f"One program spans at most {MAX_CORE_COUNT:,} cores, which is {most} of these chips"
                raise UnsupportedError(f"{limit}, and on those the model {error}.") from None
            else:
                raise
        else:
            held = {plan.usage.layer_names[layer] for layer in np.unique(plan.usage.groups["layer"])}
            warn_of_idle_globs(model, options.layer_bits, held, "are not on crossbars")
            return plan


def _generate(model: Model, chip: CrossbarHardware, options: Options) -> Result:
    """`verify` and `snr_db` are those of the first step, compiled whole."""
    from workbench.crossbar.generation import CrossbarMachine
    from workbench.generation import as_decoder, generate
    from workbench.model.widths import narrowed_in_generation

    chip._check()
    decoder, start_s = as_decoder(model), time.perf_counter()
    narrowed = narrowed_in_generation(decoder, options.layer_bits, chip)
    machine_on = partial(CrossbarMachine, decoder, narrowed, partial(_timed, options, narrowed))
    result = generate(decoder, chip, machine_on, CrossbarMachine.halvings(decoder))
    result._set(compile_time_s=time.perf_counter() - start_s)
    if options.fidelity == "verify" or options.wants_snr:
        step = decoder.step(decoder.dims["prompt_tokens"])
        checked = _evaluate(step, chip, replace(options, mode="latency", layer_bits=None), narrowed)
        result.accuracy = checked.accuracy
        result._set(**{name: checked.to_dict()[name] for name in ("status", "reason", "max_error", "snr_db")})
    return result


def _timed(options: Options, narrowed: Narrowed, model: Model, costs: Costs) -> tuple[Measurement, Usage, CriticalPath]:
    from workbench.crossbar.compiler.critical_path import critical_path
    from workbench.crossbar.compiler.planning import Plan

    simulates = options.fidelity != "estimate"
    plan = Plan(model, costs, "latency", "energy" if options.mapping == "energy" else None, simulates, narrowed)
    measured = _simulated(plan.emit(), costs, "latency").measurement if simulates else _estimate(plan, "latency")
    return measured, plan.usage, critical_path(plan.schedule, plan.measurement, costs)


def _estimate(plan: Plan, mode: str) -> Measurement:
    from workbench.crossbar.compiler.schedule.reach import needs_simulator

    costs = plan.costs
    if needs_simulator(plan.schedule, costs):
        return _simulated(plan.emit(), costs, mode).measurement
    if not costs.passes(costs.activation_bits) * costs.reads:
        timing.warn_of_zero_passes()
    return plan.measurement


def _simulated(program: Program, costs: Costs, mode: str) -> timing.Timing:
    timed = timing.simulate(program, costs, mode)
    return replace(timed, measurement=with_links_of(timed.measurement, program, costs))


def _why(plan: Plan, chip: CrossbarHardware) -> Why:
    from workbench.crossbar.compiler.critical_path import critical_path
    from workbench.crossbar.compiler.explanation import explain, outline_ns

    path = critical_path(plan.schedule, plan.measurement, plan.costs)
    path_ns = with_link_path(outline_ns(path, plan.measurement, plan.costs), path.link_ns, path.interval_ns)
    return Why(path_ns, partial(explain, path, chip, plan.costs.core_count // chip.core_count))


def _time(program: Program, chip: CrossbarHardware, mode: str, sim_time_ms: float | None) -> timing.Timing:
    costs, run = costs_for(program, chip), chip.pimsim_run
    if run and program.mode is None and costs.local_memory.size_bytes == _ASSUMED_LOCAL_BYTES:
        costs = replace(costs, local_memory=replace(costs.local_memory, size_bytes=_PIMSIM_LOCAL_BYTES))
    if run and mode == "throughput" and not costs.physical:
        return timing.simulate_window(program, costs, run.sim_time_ms if sim_time_ms is None else sim_time_ms)
    if sim_time_ms is not None:
        raise InputError("A simulated time applies only in throughput mode, with a pimsim-nn configuration file.")
    return _simulated(program, costs, mode)


def _layer_names(program: Program) -> tuple[str, ...]:
    return ("the program",) if program.layer_ids is None else program.layer_names


def _report(program: Program, chip: CrossbarHardware, timed: timing.Timing, why: Why | None) -> Result:
    local_bytes = timed.local_memory_bytes if program.local_memory_bytes is None else program.local_memory_bytes
    usage = Usage(
        layer_names=_layer_names(program),
        core_ids=program.core_ids,
        groups=program.groups,
        local_memory_bytes=local_bytes,
        global_memory_bytes=program.global_memory_bytes,
        batch=program.batch,
        macs=program.macs,
        vector_macs=program.vector_macs,
        narrow_layers=program.narrow_layers,
    )
    return result_of(timed.measurement, usage, costs_for(program, chip), why)._set(
        instruction_count=len(program.instructions)
    )
