"""The timing simulator: what a program costs on a chip, instruction by instruction."""

import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from workbench.core.errors import InputError, WorkbenchWarning
from workbench.crossbar.checks import check_fit, check_program
from workbench.crossbar.deadlock import deadlock_error
from workbench.crossbar.executable import Executable
from workbench.crossbar.isa import Op
from workbench.crossbar.measurement import ACTIVITIES, SPAN, Measurement
from workbench.crossbar.timing import kernel
from workbench.crossbar.timing.machine import NEVER, TRACE, ChipState, build, dynamic_energy_pj
from workbench.hardware.costs import Costs

_STEPS = 4_000_000  # events between returns to Python, so that Ctrl-C works
_TIMELINE_BINS = 500
_SETTLED = 0.002  # relative change of the steady interval
_SETTLING_INSTRUCTIONS = 8_000_000  # in one run; a larger program still gets four rounds
_MAX_ROUNDS = 256
# Limit: Instructions executed within `sim_time`. Refused: Shorten it.
_MAX_WINDOW_INSTRUCTIONS = 2e10
# Limit: `sim_time`, in ms. Refused: Shorten it.
_MAX_WINDOW_MS = 1e9


@dataclass(frozen=True, eq=False)
class Timing:
    measurement: Measurement
    local_memory_bytes: np.ndarray  # the highest address used, for each of the program's cores
    output_count: int = 1  # of a window


class SnippetTimes(NamedTuple):
    finish_ns: np.ndarray  # from the first issue until an instruction could issue after all the work
    busy_ns: np.ndarray
    energy_pj: np.ndarray  # dynamic, by component
    traces: np.ndarray  # `TRACE` records of all operations, in ps from their snippet's first issue


def simulate(program: Executable, costs: Costs, mode: str = "latency") -> Timing:
    """Time one round and, in throughput mode, find the steady interval between rounds."""
    _check(program, costs)
    machine = _run(program, costs)
    measurement = _measure(machine, program, costs, _finish_ps(machine), NEVER)
    if mode == "throughput":
        measurement = replace(measurement, interval_ns=_steady_interval_ns(program, costs, measurement))
    return Timing(measurement, machine.cores["used_bytes"][program.core_ids])


def simulate_window(program: Executable, costs: Costs, time_ms: float) -> Timing:
    """pimsim-nn's throughput mode: every core loops for `time_ms`, and all work is billed to the slowest's rounds."""
    if not 0 < time_ms <= _MAX_WINDOW_MS:
        raise InputError(f"sim_time must be above 0 and at most {_MAX_WINDOW_MS:g} ms, not {time_ms:g}.")
    _check(program, costs)
    stop_ps = round(time_ms * 1e9)
    machine = _run(program, costs, rounds=NEVER, stop_ps=stop_ps)
    cores = machine.cores[machine.cores["end"] > machine.cores["first"]]
    lengths = cores["end"] - cores["first"]
    # A round counts when its last instruction is fetched, which is three ahead of issue.
    rounds = np.where(lengths == 1, 1, (cores["issued"] + 3) // lengths)
    count = int(rounds.min())
    whole, share = _measure(machine, program, costs, stop_ps, stop_ps), 1 / max(count, 1)
    totals = ("latency_ns", "dynamic_pj", "busy_ns", "activity_ns", "global_busy_ns")
    each = {name: getattr(whole, name) * share for name in totals}
    measurement = replace(whole, interval_ns=each["latency_ns"], **each)
    return Timing(measurement, machine.cores["used_bytes"][program.core_ids], count)


def time_snippets(
    costs: Costs, instructions: np.ndarray, starts: np.ndarray, groups: np.ndarray, preloads: int = 0
) -> SnippetTimes:
    """Time each list `instructions[starts[i]:starts[i + 1]]` alone on an idle core, with widths at `activation_bits`.

    The instructions are the compiler's own, and are not checked. They work on the core alone, at any addresses.
    `groups` has a row for each array group: its first slot, and its crossbars.
    The first `preloads` instructions of a list are `sldi`, and take no time or energy.
    """
    count = len(starts) - 1
    if (np.diff(starts, prepend=0, append=len(instructions)) < 0).any():
        raise ValueError("The snippets' starts must rise, and lie within the instructions.")
    machine = build(costs, instructions, 1, len(groups), count)
    machine = machine._replace(snippets=np.zeros((count, 4), np.int64), traces=np.zeros(len(instructions), TRACE))
    machine.snippets[:, 0], machine.snippets[:, 1] = starts[:-1], starts[1:]
    machine.groups["first_crossbar"], machine.groups["crossbars"] = groups.T
    machine.chips["snippet_count"], machine.chips["preloads"] = count, preloads
    machine, _ = _drive(machine)
    finish_ns = (machine.snippets[:, 3] - machine.snippets[:, 2]) * (machine.chips["period"][0] / 1000)
    traces = machine.traces[instructions["opcode"] > Op.SETBW]
    return SnippetTimes(finish_ns, machine.busy[0] / 1000, dynamic_energy_pj(machine, costs), traces)


def warn_of_zero_passes() -> None:
    _warn(
        "An `mvmul` takes zero passes or zero reads, so its time and energy mean nothing. pimsim-nn's rules round "
        "down: look for more DACs than rows, more ADCs than columns, DACs wider than the input, or a missing `setbw`."
    )


def _check(program: Executable, costs: Costs) -> None:
    counts = check_program(program)
    check_fit(program, costs)
    if not counts[Op.MVMUL :].any():
        raise InputError("The program has no matrix, vector or transfer instruction, so there is nothing to time.")
    if counts[Op.SLD]:
        _warn("The timing simulator moves no data: `sld` takes one cycle and loads 0.")


def _warn(message: str) -> None:
    warnings.warn(message, WorkbenchWarning, stacklevel=4)


def _run(program: Executable, costs: Costs, rounds: int = 1, stop_ps: int = NEVER, span_gap_ps: int = 0) -> ChipState:
    layer_count = 1 if program.layer_ids is None else len(program.layer_names)
    machine = build(costs, program.instructions, program.core_count, len(program.groups), layer_count)
    if program.layer_ids is not None:
        machine = machine._replace(layer_ids=np.require(program.layer_ids, np.int32, ["C", "W"]))
    ids, chips, cores = program.core_ids, machine.chips, machine.cores
    if span_gap_ps:
        machine = machine._replace(spans=np.zeros(len(ids) * len(ACTIVITIES) * 3 * _TIMELINE_BINS, SPAN))
    chips["rounds"], chips["stop"], chips["span_gap"] = rounds, stop_ps, span_gap_ps
    # pimsim-nn uses neither global addresses nor strides, so in other compilers' programs they may be anything.
    chips["compiled"] = program.global_memory_bytes is not None
    cores["first"][ids] = cores["position"][ids] = program.starts[:-1]
    cores["end"][ids] = program.starts[1:]
    cores["first_group"] = program._group_starts()[:-1]
    for name in ("crossbars", "first_crossbar", "rows", "columns"):
        machine.groups[name] = program.groups[name]
    machine.events[: len(ids), 1] = np.arange(len(ids))
    machine.events[: len(ids), 2] = ids.astype(np.int64) << 32 | kernel.RESUME
    chips["event_count"] = len(ids)

    machine, outcome = _drive(machine)
    if outcome != kernel.FINISHED:
        raise _address_error(machine, program, outcome)
    _raise_if_blocked(machine, program)
    if chips["idle_multiplies"][0] and rounds in (1, NEVER) and not span_gap_ps:
        warn_of_zero_passes()
    return machine


def _drive(machine: ChipState) -> tuple[ChipState, int]:
    chip = machine.chips[0]
    while (outcome := kernel.run(machine, _STEPS)) in (kernel.PAUSED, kernel.HEAP_FULL):
        if outcome == kernel.HEAP_FULL:
            machine = machine._replace(events=np.concatenate([machine.events] * 2))
        elif chip["stop"] != NEVER:
            expected = float(machine.cores["issued"].sum()) * chip["stop"] / max(chip["now"], 1)
            if expected > _MAX_WINDOW_INSTRUCTIONS:
                raise InputError(
                    f"A sim_time of {chip['stop'] / 1e9:g} ms would take about {expected:.0e} instructions, and the "
                    f"limit is {_MAX_WINDOW_INSTRUCTIONS:.0e}. Shorten it."
                )
    return machine, outcome


def _address_error(machine: ChipState, program: Executable, fault: int) -> InputError:
    chip = machine.chips[0]
    name, memory = ("local", kernel.LOCAL) if fault == kernel.LOCAL_FAULT else ("global", kernel.GLOBAL)
    opcode = Op(program.instructions["opcode"][chip["fault_position"]]).name.lower()
    return InputError(
        f"{program._locate(chip['fault_position'])} ({opcode}): addresses {chip['fault_start']} to "
        f"{chip['fault_end'] - 1} are out of range; {name} memory has {machine.memories['size_bytes'][memory]} bytes."
    )


def _raise_if_blocked(machine: ChipState, program: Executable) -> None:
    waiting = machine.cores[machine.cores["transfer_edge"] == NEVER]
    # At the end of a window, a core may only be waiting for one that was cut off.
    if len(waiting) and not machine.chips["event_count"][0] and not machine.cores["stopped"].any():
        positions = machine.operations["position"][waiting["id"], waiting["transfer_slot"]]
        raise deadlock_error(program, dict(zip(waiting["id"].tolist(), positions.tolist(), strict=True)))


def _finish_ps(machine: ChipState) -> int:
    cores = machine.cores[machine.cores["issued"] > 0]
    return int(np.maximum(cores["retire_edge"], cores["last_edge"]).max()) * int(machine.chips["period"][0])


def _steady_interval_ns(program: Executable, costs: Costs, first: Measurement) -> float:
    """What each further round adds to the time until all cores have finished.

    Within one run, the last samples would flatter the chip, since nothing follows to contend with them. So runs of k
    and 2k rounds are compared, in which filling and draining cancel.
    """
    rounds, finish_ns, interval_ns = 1, first.latency_ns, 0.0
    while True:
        longer_ns = _finish_ps(_run(program, costs, 2 * rounds)) / 1000
        previous_ns, interval_ns = interval_ns, (longer_ns - finish_ns) / rounds
        is_full = 2 * rounds * interval_ns >= first.latency_ns
        settled = is_full and abs(interval_ns - previous_ns) <= _SETTLED * interval_ns
        rounds, finish_ns = 2 * rounds, longer_ns
        too_long = rounds >= _MAX_ROUNDS or 2 * rounds * len(program.instructions) > _SETTLING_INSTRUCTIONS
        if rounds >= 4 and (settled or too_long):
            return max(interval_ns, float(first.global_busy_ns.sum()))


def _measure(machine: ChipState, program: Executable, costs: Costs, time_ps: int, stop_ps: int) -> Measurement:
    def spans() -> np.ndarray:
        rounds = 1 if stop_ps == NEVER else NEVER
        again = _run(program, costs, rounds, stop_ps, span_gap_ps=max(1, time_ps // _TIMELINE_BINS))
        return again.spans[: again.chips["span_count"][0]].copy()

    layers = machine.layers
    busy_ns = np.zeros((costs.core_count, len(layers)))
    busy_ns[: program.core_count] = machine.busy / 1000
    # Biases and padding are put in place at the outset, long before most layers have anything to work on.
    start_ps = layers["start"]
    for name in ("vector_start", "matrix_start"):
        start_ps = np.where(layers[name] == NEVER, start_ps, layers[name])
    return Measurement(
        latency_ns=time_ps / 1000,
        interval_ns=None,
        dynamic_pj=dynamic_energy_pj(machine, costs),
        layer_start_ns=np.minimum(start_ps, layers["end"]) / 1000,
        layer_end_ns=layers["end"] / 1000,
        busy_ns=busy_ns,
        activity_ns=layers["activity"] / 1000,
        global_busy_ns=layers["global_busy"] / 1000,
        spans=spans,
    )
