"""What each template costs. Work within a core is timed by the simulator itself, so there is no second cost model."""

from typing import NamedTuple

import numpy as np

from workbench.core.jit import kernel
from workbench.core.records import record_type
from workbench.crossbar.compiler.encoding import PRELOADS, Widths, encode_alone
from workbench.crossbar.compiler.template import BITS, OUTPUT_SLOT, SCRATCH_SLOT, SLOT, Template, joined
from workbench.crossbar.isa import Op
from workbench.crossbar.measurement import ACTIVITIES
from workbench.crossbar.timing import time_snippets
from workbench.hardware.costs import COMPONENTS, Costs

MATRIX, VECTOR, TRANSFER, GLOBAL_MEMORY, WEIGHT_WRITE = range(len(ACTIVITIES))
# What a firing may have to wait for. Its uses of buffers come last, and the last of those stands for any further ones.
VECTOR_UNIT, TRANSFER_UNIT, SCRATCH, FIRST_USE = range(4)
TIMED_USES = 3

PRICE = record_type(
    # Of the operations that stay within the core, `copies` are those on the transfer unit.
    "activity operations copies "
    # Those that leave it, which the schedule times:
    "loads stores messages flits global_bytes global_beats read_beats write_beats cells cell_rows",
    # The time of those that stay: in all, with a unit at work, and on the local memory's port.
    "work_ns busy_ns port_ns "
    # The rest count from the firing's start, and tell how far it can overlap its neighbours. When the first and the
    # last operation issue, and when the last has read, starts to write, and has written.
    "lead_ns issue_ns read_end_ns write_start_ns write_end_ns "
    "first_read_ns",  # how long the first operation reads
    # For each of the things above: when it is first needed, which may be never, and when it is last let go.
    needs_ns=("f8", FIRST_USE + TIMED_USES),
    frees_ns=("f8", FIRST_USE + TIMED_USES),
    energy_pj=("f8", len(COMPONENTS)),  # all but the network's
)
# What no template's price depends on. A new field of `Costs` counts until it is listed here.
_UNPRICED = {
    *("core_count", "core_static_mw", "chip_static_mw", "area_mm2", "peak_power_mw", "gating"),
    *("chain", "crossbar_budget", "reloads_always"),
    *("network", "mesh_rows", "mesh_columns", "flit_ns", "latency_ns", "energy_pj"),
}


class _Sizes(NamedTuple):
    flit_bytes: int
    local_beat_bytes: int
    global_beat_bytes: int
    weight_bits: int
    cell_bits: int


def priced_figures(costs: Costs) -> str:
    """Equal for two chips only if their prices are, and empty if prices must not be kept."""
    # pimsim-nn's rules charge the front end for signals that change, so a price depends on the template before it.
    if not costs.physical and any(vars(costs.control).values()):
        return ""
    figures = vars(costs) | vars(costs.network)
    return repr([value for name, value in figures.items() if name not in _UNPRICED])


def price(templates: list[Template], costs: Costs) -> np.ndarray:
    prices = np.zeros(len(templates), PRICE)
    if not templates:
        return prices
    local, shared, control = costs.local_memory, costs.global_memory, costs.control
    sizes = _Sizes(
        costs.network.flit_bytes, local.beat_bytes, shared.beat_bytes, costs.weight_bits, costs.matrix.cell_bits
    )
    operations, starts = joined(templates)
    counts = np.where(operations["opcode"] == Op.MVMUL, operations["extra"] + 1, 0)
    groups = np.ones((1 + np.maximum.reduceat(np.append(counts, 0), starts[:-1]).sum(), 2), np.int64)
    operations, starts, groups = _set_aside_remote(operations, starts, groups, prices, sizes)
    times = time_snippets(costs, *encode_alone(operations, starts, Widths.of(costs)), groups, PRELOADS)
    prices["work_ns"], prices["busy_ns"], prices["energy_pj"] = times.finish_ns, times.busy_ns, times.energy_pj
    _outline(operations, starts, times.traces, prices, float(costs.period_ns))

    # Each remote operation has its `sldi`.
    issue_pj = 2 * (control.fetch_pj + control.decode_pj + control.register_read_pj)
    issue_pj += control.scalar_pj + control.register_write_pj + control.transfer_pj
    remote_pj = {
        "control": (prices["loads"] + prices["stores"] + prices["messages"]) * issue_pj,
        "local_memory": prices["read_beats"] * local.read_pj + prices["write_beats"] * local.write_pj,
        "global_memory": prices["global_beats"] * np.where(prices["stores"], shared.write_pj, shared.read_pj),
        "off_chip_link": prices["global_bytes"] * costs.network.off_chip_pj_per_byte,
        "crossbar": prices["cells"] * costs.matrix.write_cell_pj,
    }
    for component, energy_pj in remote_pj.items():
        prices["energy_pj"][:, COMPONENTS.index(component)] += energy_pj
    return prices


@kernel
def _outline(
    operations: np.ndarray, starts: np.ndarray, traces: np.ndarray, prices: np.ndarray, period_ns: float
) -> None:
    """Sums up when each template's own operations need and free what its neighbours may hold."""
    for template in range(len(prices)):
        price, last = prices[template], FIRST_USE + TIMED_USES - 1
        needs_ns, frees_ns = price.needs_ns, price.frees_ns
        for thing in range(last + 1):
            needs_ns[thing] = np.inf
        for at in range(starts[template], starts[template + 1]):
            operation, trace = operations[at], traces[at]
            price.issue_ns, price.write_end_ns = trace.issue / 1000, trace.written / 1000
            price.read_end_ns = (trace.issue + trace.read_ps) / 1000
            price.write_start_ns = (trace.written - trace.write_ps) / 1000
            price.port_ns += (trace.read_ps + trace.write_ps) / 1000
            if at == starts[template]:
                price.lead_ns, price.first_read_ns = price.issue_ns, trace.read_ps / 1000
            unit = VECTOR_UNIT if trace.activity == VECTOR else TRANSFER_UNIT if trace.activity == TRANSFER else -1
            target = operation.d // SLOT
            for nth, slot in enumerate((-1, target, operation.a // SLOT, operation.b // SLOT)):
                thing = min(FIRST_USE + slot - OUTPUT_SLOT, last) if slot >= OUTPUT_SLOT else -1
                # A source that an operation does not have looks like the first byte of the scratch area.
                if slot == SCRATCH_SLOT and (nth == 1 or needs_ns[SCRATCH] < np.inf):
                    thing = SCRATCH
                thing = thing if nth else unit
                if thing >= 0:
                    needs_ns[thing] = min(needs_ns[thing], price.issue_ns)
                    frees_ns[thing] = max(frees_ns[thing], trace.end / 1000)
        # The rows of one buffer may come through several slots, and a counter through none.
        frees_ns[last - 1] = max(frees_ns[last - 1], frees_ns[last])
        if price.flits:
            # What is sent or stored has just been made, so its address is in a register. Others take an `sldi`.
            if not (price.read_beats and price.work_ns):
                price.lead_ns = 0.0 if price.read_beats else period_ns
            needs_ns[TRANSFER_UNIT] = price.lead_ns
        for thing in range(FIRST_USE, last + 1):
            if price.flits or needs_ns[thing] == np.inf:
                needs_ns[thing], frees_ns[thing] = price.lead_ns, price.work_ns


@kernel
def _set_aside_remote(
    operations: np.ndarray, starts: np.ndarray, groups: np.ndarray, prices: np.ndarray, sizes: _Sizes
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Counts the operations that leave the core, and returns the others, with array groups numbered throughout."""
    kept, kept_starts, end_group = 0, np.zeros(len(starts), np.int64), 0
    for template in range(len(prices)):
        price, first_group = prices[template], end_group
        price.operations, price.activity = starts[template + 1] - starts[template], TRANSFER
        for at in range(starts[template], starts[template + 1]):
            operation = operations[at]
            opcode, size = operation.opcode, operation.length
            if opcode not in (Op.LD, Op.ST, Op.SEND, Op.RECV, Op.LDX, Op.WLD):
                if opcode == Op.MVMUL:
                    operation.extra += first_group
                    groups[operation.extra, 0], groups[operation.extra, 1] = operation.b, size
                    end_group = max(end_group, operation.extra + 1)
                is_copy = opcode in (Op.LMV, Op.LLDI)
                price.copies += is_copy
                if price.activity <= TRANSFER:
                    activity = MATRIX if opcode == Op.MVMUL else TRANSFER if is_copy else VECTOR
                    price.activity = min(price.activity, activity)
                operations[kept] = operation
                kept += 1
                continue
            beats = (size + sizes.local_beat_bytes - 1) // sizes.local_beat_bytes
            if opcode == Op.WLD:
                bits = operation.function // BITS or sizes.weight_bits
                price.cells, price.cell_rows = size * ((bits + sizes.cell_bits - 1) // sizes.cell_bits), operation.extra
                size, beats = (size * bits + 7) // 8, 0
            price.read_beats += beats if opcode in (Op.ST, Op.SEND) else opcode == Op.LDX
            price.write_beats += 0 if opcode in (Op.ST, Op.SEND) else beats
            price.flits += (size + sizes.flit_bytes - 1) // sizes.flit_bytes
            if opcode in (Op.SEND, Op.RECV):
                price.messages += 1
                continue
            price.activity = WEIGHT_WRITE if opcode == Op.WLD else GLOBAL_MEMORY
            price.stores += opcode == Op.ST
            price.loads += opcode != Op.ST
            price.global_bytes += size
            price.global_beats += (size + sizes.global_beat_bytes - 1) // sizes.global_beat_bytes
        kept_starts[template + 1] = kept
    return operations[:kept], kept_starts, groups[: max(1, end_group)]
