"""The state of a simulated chip, as the records that the kernel works on. Times are whole picoseconds."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from workbench.core.records import record_type
from workbench.crossbar.isa import INSTRUCTION, MAX_BITS, REGISTER_COUNT, Op
from workbench.crossbar.measurement import ACTIVITIES, SPAN
from workbench.hardware.costs import COMPONENTS, Costs, MemoryCosts

NEVER = 2**62


MEMORY = record_type("beat_bytes size_bytes", "read_ps write_ps read_pj write_pj")
CHIP = record_type(
    # Costs and switches.
    "physical period rob_size rows cell_bits vector_width function_steps flit_bytes mesh_columns activation_bits "
    "reads counts_signals crossbar_count weight_sets loader_depth matrix_unit_macs "
    # What to run. `snippet_count` lists run one after another on core 0; `stop` is the end of simulated time.
    "rounds stop snippet_count preloads compiled span_gap "
    # What changes. The `next_` fields hold an event that need not queue.
    "now global_free loaders_free event_count serial next_time next_order next_event snippet span_count "
    "idle_multiplies fault fault_position fault_start fault_end",
    "step_ps alu_pj vector_read_pj vector_write_pj flit_ps off_chip_pj write_row_ps write_cell_pj matrix_unit_pj "
    "fetch_pj decode_pj scalar_pj register_read_pj register_write_pj transfer_pj",
    multiply_ps=("f8", MAX_BITS + 1),
    passes=("i8", MAX_BITS + 1),
    driven_bits=("i8", MAX_BITS + 1),
    weights_per_row=("i8", MAX_BITS + 1),
)
CORE = record_type(
    # The front end. Names that end in `edge` count clock edges; each is the earliest that its resource allows.
    "id first end position round issued operations slot input_bits output_bits first_group stopped "
    "issue_edge vector_edge transfer_edge matrix_edge complete_edge retire_edge decoded scanned live_count queued "
    # The ports and the transfer unit.
    "memory_free out_free in_free transfer_slot request_to request_arrival awaited_sender awaited_counter used_bytes "
    # The weight loader: how many `wld` it has been given, how many have a known end, and when it is free of those.
    "loads_queued loads_ended loader_edge "
    # What pimsim-nn's front end saw last.
    "selectors written write_edge decode_edge last_edge",
    registers=("i8", REGISTER_COUNT),
    counters=("i8", REGISTER_COUNT),
    operands=("i8", 5),
    # For each activity, and last for any: how many operations are at work, since when, and counted until when.
    working=("i8", len(ACTIVITIES) + 1),
    working_since=("i8", len(ACTIVITIES) + 1),
    counted=("i8", len(ACTIVITIES) + 1),
    span=("i8", len(ACTIVITIES)),
)
# An entry of the reorder buffer. It reads the half-open ranges a and b, and writes d.
OPERATION = record_type(
    "retire_edge a_start a_end b_start b_end d_start d_end "
    "opcode position layer activity issue_edge read_bytes write_bytes size sources target delay",
    "energy",
)
# What an operation of a snippet did: when it issued, wrote its last byte, and let those that wait for it issue; and
# how long it read and wrote local memory.
TRACE = record_type("activity issue written end read_ps write_ps")
ARRAY_GROUP = record_type("crossbars first_crossbar rows columns finish_edge")
LAYER = record_type(
    "start matrix_start vector_start end global_busy",
    "vector control local_memory network global_memory off_chip_link crossbar crossbar_passes matrix_unit",
    activity=("i8", len(ACTIVITIES)),
)


class ChipState(NamedTuple):
    chips: np.ndarray  # one CHIP
    memories: np.ndarray  # local, global
    latency_ns: np.ndarray
    flit_pj: np.ndarray
    instructions: np.ndarray
    layer_ids: np.ndarray  # empty if there is only one layer, or one per snippet
    snippets: np.ndarray  # [snippet, (first instruction, end, edge of its first issue, edge after its work)]
    traces: np.ndarray  # for each instruction of the snippets
    cores: np.ndarray
    operations: np.ndarray  # [core, slot]: the reorder buffer, and then the weight loader's queue
    last_loads: np.ndarray  # [core, crossbar slot]: `loads_queued` just after the last `wld` into it
    live: np.ndarray  # [core, n]: the slots that may still hold back a later operation
    groups: np.ndarray
    links: np.ndarray  # [direction, mesh position]: when the link is free
    events: np.ndarray  # a binary heap of (time, order within the instant, event)
    layers: np.ndarray
    busy: np.ndarray  # [core, layer]
    spans: np.ndarray


def has_weight_loader(costs: Costs) -> bool:
    return costs.physical and costs.matrix.weight_sets > 1


def driven_bits(costs: Costs, wanted_bits: int, input_bits: int) -> int:
    """Of an input, where 0 wants all. It is whole passes, since pimsim-nn's rules would drop a partly filled one."""
    digit = costs.matrix.dac_bits
    return min(input_bits, -(-wanted_bits // digit) * digit or input_bits)


def build(costs: Costs, instructions: np.ndarray, core_count: int, group_count: int, layer_count: int) -> ChipState:
    """An idle machine. The caller gives its cores their lists and fills in its groups."""
    chips, memories, latency_ns, flit_pj = _lower(costs)
    network = costs.network
    cores = np.zeros(core_count, CORE)
    cores["id"] = np.arange(core_count)
    cores["issue_edge"] = 3  # after fetch and decode
    cores["input_bits"] = cores["output_bits"] = 8 if costs.physical else 0
    for idle in ("queued", "request_to", "awaited_sender", "awaited_counter", "complete_edge", "span"):
        cores[idle] = -1
    cores["last_edge"], cores["decode_edge"] = 2, 1
    layers = np.zeros(layer_count, LAYER)
    layers["start"] = layers["matrix_start"] = layers["vector_start"] = NEVER
    chips, loads = chips.copy(), has_weight_loader(costs) and (instructions["opcode"] == Op.WLD).any()
    chips["loader_depth"] = loader_depth = costs.matrix.slot_count if loads else 0
    return ChipState(
        chips=chips,
        memories=memories.copy(),
        latency_ns=latency_ns,
        flit_pj=flit_pj,
        instructions=np.require(instructions, INSTRUCTION, ["C", "W"]),
        layer_ids=np.zeros(0, np.int32),
        snippets=np.zeros((0, 4), np.int64),
        traces=np.zeros(0, TRACE),
        cores=cores,
        operations=np.zeros((core_count, costs.rob_size + loader_depth), OPERATION),
        last_loads=np.zeros((core_count, loader_depth), np.int64),
        live=np.zeros((core_count, costs.rob_size), np.int64),
        groups=np.zeros(group_count, ARRAY_GROUP),
        links=np.zeros((4, network.mesh_rows * network.mesh_columns), np.int64),
        events=np.zeros((core_count * (min(costs.rob_size, 64) + 8) + 64, 3), np.int64),
        layers=layers,
        busy=np.zeros((core_count, layer_count), np.int64),
        spans=np.zeros(0, SPAN),
    )


def dynamic_energy_pj(machine: ChipState, costs: Costs) -> np.ndarray:
    """[layer, component]"""
    layers, pass_pj = machine.layers, costs.pass_pj()
    energy_pj = np.outer(layers["crossbar_passes"], [pass_pj.get(name, 0) for name in COMPONENTS])
    for column, name in enumerate(COMPONENTS):
        if name in (LAYER.names or ()):
            energy_pj[:, column] += layers[name]
    return energy_pj


@lru_cache(maxsize=4)
def _lower(costs: Costs) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    matrix, vector, control, network = costs.matrix, costs.vector, costs.control, costs.network
    widths = range(MAX_BITS + 1)
    values = vars(control) | {
        "physical": costs.physical,
        "period": max(1, round(costs.period_ns * 1000)),
        "rob_size": costs.rob_size,
        "rows": matrix.rows,
        "reads": costs.reads,
        "crossbar_count": matrix.crossbar_count,
        "weight_sets": matrix.weight_sets,
        "cell_bits": matrix.cell_bits,
        "activation_bits": costs.activation_bits,
        "multiply_ps": [costs.multiply_ns(bits) * 1000 for bits in widths],
        "driven_bits": [driven_bits(costs, bits, MAX_BITS) for bits in widths],
        "passes": [costs.passes(bits) for bits in widths],
        "weights_per_row": [bits and costs.weights_per_row(bits) for bits in widths],
        "write_row_ps": matrix.write_row_ns * 1000,
        "write_cell_pj": matrix.write_cell_pj,
        "vector_width": vector.width,
        "function_steps": vector.function_steps if costs.physical else 1,
        "step_ps": vector.step_ns * 1000,
        "alu_pj": vector.alu_pj,
        "vector_read_pj": vector.register_read_pj,
        "vector_write_pj": vector.register_write_pj,
        "matrix_unit_macs": costs.matrix_unit_macs,
        "matrix_unit_pj": costs.matrix_unit_pj,
        "flit_bytes": network.flit_bytes,
        "flit_ps": network.flit_ns * 1000,
        "mesh_columns": network.mesh_columns,
        "off_chip_pj": network.off_chip_pj_per_byte,
        "counts_signals": not costs.physical and any(vars(control).values()),
        "rounds": 1,
        "stop": NEVER,
        "next_time": -1,
    }
    chips = np.zeros(1, CHIP)
    for name, value in values.items():
        chips[name] = value
    memories = np.array([_memory(costs.local_memory), _memory(costs.global_memory)], MEMORY)
    return (
        chips,
        memories,
        np.require(network.latency_ns, "f8", ["C", "W"]),
        np.require(network.energy_pj, "f8", ["C", "W"]),
    )


def _memory(costs: MemoryCosts) -> tuple[float, ...]:
    return (
        costs.beat_bytes,
        costs.size_bytes,
        costs.read_ns * 1000,
        costs.write_ns * 1000,
        costs.read_pj,
        costs.write_pj,
    )
