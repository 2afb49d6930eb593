"""The functional simulator: runs a program's instructions on real numbers, from its own weights and memory image."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from workbench.core.errors import InputError
from workbench.crossbar.checks import check_fit, check_program
from workbench.crossbar.deadlock import deadlock_error
from workbench.crossbar.executable import Executable, Image, Port
from workbench.crossbar.functional import kernel
from workbench.crossbar.isa import INSTRUCTION, MAX_BITS, Op
from workbench.hardware.costs import Costs

Arrays = Mapping[str, np.ndarray]

_TURNS = 64  # between returns to Python, so that Ctrl-C works
_SPARE_LOCAL_BYTES = 1 << 20
# Limit: Global memory of a program that is run on numbers.
# Refused: Use fewer samples, a smaller batch or the `simulate` fidelity.
_MAX_GLOBAL_BYTES = 2 << 30
_FAULTS = {
    kernel.LOCAL_RANGE: "addresses {0} to {1} are out of range; the program's local memory has {local} bytes",
    kernel.GLOBAL_RANGE: "addresses {0} to {1} are out of range; the program's global memory has {shared} bytes",
    kernel.INDEX_RANGE: "the index {0} is out of range for a table of {1} entries",
    kernel.SIZES_DIFFER: "it moves {0} bytes, but its partner moves {1}",
    kernel.NO_WEIGHTS: "array group {0} does not hold its weights; it needs a `wld` first",
    kernel.TOO_WIDE: "its weight block has {0} columns, but its crossbars hold {1}",
    kernel.NO_WIDTH: "elements have no width; a `setbw` is missing",
}


def run(program: Executable, costs: Costs, samples: Sequence[Arrays]) -> list[dict[str, np.ndarray]]:
    """The outputs for each set of inputs, as float32. A throughput program has all of them in flight together."""
    check_program(program)
    check_fit(program, costs)
    if program.image:
        check_size(program.image, len(samples) if program.mode == "throughput" else 1)
        for inputs in samples:
            _check_inputs(program.image, inputs)
    weights = program._weights()  # which explains a missing image
    assert program.image is not None
    runs = [samples] if program.mode == "throughput" else [[inputs] for inputs in samples]
    return [outputs for together in runs for outputs in _run(program, program.image, costs, weights, together)]


def check_size(image: Image, samples_in_flight: int) -> None:
    global_bytes = image.frame_address + samples_in_flight * image.frame_bytes
    if global_bytes > _MAX_GLOBAL_BYTES:
        raise InputError(
            f"Running the program takes {global_bytes:,} bytes of global memory, and the functional simulator "
            f"models at most {_MAX_GLOBAL_BYTES:,}. Use a smaller batch or the `simulate` fidelity."
        )


def _run(
    program: Executable, image: Image, costs: Costs, weights: np.ndarray, samples: Sequence[Arrays]
) -> list[dict[str, np.ndarray]]:
    state = _prepare(program, image, costs, weights, len(samples))
    frames = state.global_memory[image.frame_address :].reshape(len(samples), image.frame_bytes)
    for frame, inputs in zip(frames, samples, strict=True):
        for port in image.inputs:
            _view(frame, port, image)[...] = np.reshape(inputs[port.name], port.split)

    while kernel.run(state, _TURNS):
        pass
    fault, position, *values = state.fault.tolist()
    if fault:
        text = _FAULTS[fault].format(*values, local=state.local_memory.shape[1], shared=len(state.global_memory))
        raise InputError(
            f"{program._locate(position)} ({Op(program.instructions['opcode'][position]).name.lower()}): {text}."
        )
    if len(waiting := state.cores[state.cores["rounds_left"] > 0]):
        raise deadlock_error(program, dict(zip(waiting["id"].tolist(), waiting["position"].tolist(), strict=True)))
    return [
        {port.name: _view(frame, port, image).copy().reshape(port.shape) for port in image.outputs} for frame in frames
    ]


def _check_inputs(image: Image, inputs: Arrays) -> None:
    names = [port.name for port in image.inputs]
    if set(inputs) != set(names):
        raise InputError(f"The program's inputs are {names}, but the arrays given are {list(inputs)}.")
    for port in image.inputs:
        array = np.asarray(inputs[port.name])
        if array.shape != port.shape:
            raise InputError(f"The input {port.name!r} must have the shape {port.shape}, not {array.shape}.")
        if array.dtype.kind not in "biuf":
            raise InputError(f"The input {port.name!r} must hold real numbers, not {array.dtype}.")
        if np.dtype(port.dtype).kind in "biu" and (array % 1).any():
            raise InputError(f"The input {port.name!r} must hold whole numbers, since its type is {port.dtype}.")


def _view(frame: np.ndarray, port: Port, image: Image) -> np.ndarray:
    """A port's elements in a frame, with the shape `port.split`."""
    elements = frame[port.offset_bytes :: image.element_bytes][: math.prod(port.shape)]
    stored = elements.reshape([port.split[axis] for axis in port.order])
    return stored.transpose(np.argsort(port.order).tolist())


def _holders(program: Executable) -> np.ndarray:
    groups = program.groups
    ends = groups["first_crossbar"].astype(np.int64) + groups["crossbars"]
    holders = np.zeros((program.core_count, ends.max(initial=0)), np.int32)
    for number in np.flatnonzero(groups["resident"]).tolist():
        holders[groups["core"][number], groups["first_crossbar"][number] : ends[number]] = number + 1
    return holders


def _prepare(program: Executable, image: Image, costs: Costs, weights: np.ndarray, rounds: int) -> kernel.Memories:
    cores, ids = np.zeros(program.core_count, kernel.CORE), program.core_ids
    cores["id"] = np.arange(len(cores))
    cores["first"][ids] = cores["position"][ids] = program.starts[:-1]
    cores["end"][ids] = program.starts[1:]
    cores["rounds_left"] = rounds * (cores["end"] > cores["first"])
    cores["first_group"] = program._group_starts()[:-1]
    cores["input_bytes"] = cores["output_bytes"] = costs.physical

    groups = np.zeros(len(program.groups), kernel.ARRAY_GROUP)
    shapes, offsets = program._block_layout()
    groups["first_crossbar"], groups["crossbars"] = program.groups["first_crossbar"], program.groups["crossbars"]
    groups["rows"], groups["columns"] = shapes[program.groups["block"]].T
    groups["offset"], groups["written"] = offsets[program.groups["block"]], program.groups["resident"]

    global_memory = np.full(image.frame_address + rounds * image.frame_bytes, np.nan, np.float32)
    constants = image.constants()
    global_memory[: len(constants) * image.element_bytes : image.element_bytes] = constants
    local_bytes = costs.local_memory.size_bytes
    if program.local_memory_bytes is not None:
        local_bytes = min(local_bytes, int(program.local_memory_bytes.max()) + _SPARE_LOCAL_BYTES)
    return kernel.Memories(
        instructions=np.require(program.instructions, INSTRUCTION, ["C", "W"]),
        cores=cores,
        groups=groups,
        holders=_holders(program),
        weights=weights,
        weights_per_row=np.array([bits and costs.weights_per_row(bits) for bits in range(MAX_BITS + 1)]),
        local_memory=np.empty((len(cores), local_bytes), np.float32),
        global_memory=global_memory,
        results=np.empty(local_bytes),
        fault=np.zeros(4, np.int64),
    )
