"""The figures of a chip that the mapper needs, as one flat record for its kernels."""

from typing import NamedTuple

from workbench.crossbar.timing.machine import has_weight_loader
from workbench.hardware.costs import Costs

# Each core's memory starts with a byte to send and a byte to receive as a signal, and then this much is skipped.
SIGNAL_BYTES = 16
# pimsim-nn reads eight times the input of an `mvmul` from local memory.
_QUIRK_READS = 8


class Rates(NamedTuple):
    cores: int
    crossbars: int  # that hold weights: each weight set counts as one
    working_crossbars: int  # at a time
    all_crossbars: int  # that the layers may take on all cores together
    rows: int
    memory_bytes: int  # that shards may use
    staging_bytes: int
    # An `mvmul` reads a whole crossbar's height. Up to this much is left after each row of its input, or it would
    # wait for whatever is being written there.
    guard_bytes: int
    element_bytes: int
    sum_bytes: int
    beat_bytes: int
    vector_width: int
    function_steps: int
    matrix_unit_macs: int
    global_beat_bytes: int
    rob_size: int
    reloads: bool
    prefetches: bool  # whether weights can be written while others work
    read_ns: float
    write_ns: float
    step_ns: float
    period_ns: float
    instruction_ns: float
    multiply_read_ns: float
    handshake_ns: float
    network_byte_ns: float
    blocking: float  # 1 if a sender waits for delivery
    load_ns: float
    global_beat_ns: float
    # For a byte: read or written locally, brought from another core, and brought from global memory.
    local_byte_pj: float
    sent_byte_pj: float
    global_byte_pj: float

    def part(self, cores: int, crossbars: int | None = None) -> "Rates":
        """A smaller chip."""
        each = crossbars or self.crossbars
        return self._replace(cores=cores, crossbars=each, all_crossbars=min(self.all_crossbars, cores * each))


def rates(costs: Costs) -> Rates:
    matrix, local, shared, network = costs.matrix, costs.local_memory, costs.global_memory, costs.network
    element_bytes = -(-costs.activation_bits // 8)
    # Partners are mostly a few hops apart.
    hop_ns = float(network.latency_ns[0, min(2, costs.core_count - 1)])
    instruction_ns = (4 if costs.rob_size == 1 else 2) * costs.period_ns
    read_bytes = matrix.rows * element_bytes * (1 if costs.physical else _QUIRK_READS)
    local_byte_pj = (local.read_pj + local.write_pj) / 2 / local.beat_bytes
    hop_pj = float(network.energy_pj[0, min(2, costs.core_count - 1)])
    staging_bytes = local.size_bytes // 16
    return Rates(
        cores=costs.core_count,
        crossbars=matrix.slot_count,
        working_crossbars=matrix.crossbar_count,
        all_crossbars=costs.crossbar_budget or costs.core_count * matrix.slot_count,
        rows=matrix.rows,
        memory_bytes=max(1, local.size_bytes - SIGNAL_BYTES - staging_bytes),
        staging_bytes=staging_bytes,
        guard_bytes=matrix.rows * element_bytes * (costs.rob_size > 1),
        element_bytes=element_bytes,
        sum_bytes=-(-costs.partial_sum_bits // 8),
        beat_bytes=local.beat_bytes,
        vector_width=costs.vector.width,
        function_steps=costs.vector.function_steps,
        matrix_unit_macs=costs.matrix_unit_macs,
        global_beat_bytes=shared.beat_bytes,
        rob_size=costs.rob_size,
        reloads=False,
        prefetches=has_weight_loader(costs),
        read_ns=float(local.read_ns),
        write_ns=float(local.write_ns),
        step_ns=float(costs.vector.step_ns),
        period_ns=float(costs.period_ns),
        instruction_ns=float(instruction_ns),
        multiply_read_ns=float(-(-read_bytes // local.beat_bytes) * local.read_ns),
        handshake_ns=2 * hop_ns + instruction_ns,
        network_byte_ns=(network.flit_ns if costs.physical else hop_ns) / network.flit_bytes,
        blocking=float(costs.physical),
        load_ns=float(network.latency_ns[0, -1]) * (1 + costs.physical) + instruction_ns,
        global_beat_ns=float(shared.read_ns),
        local_byte_pj=local_byte_pj,
        sent_byte_pj=2 * local_byte_pj + hop_pj / network.flit_bytes,
        global_byte_pj=shared.read_pj / shared.beat_bytes + network.off_chip_pj_per_byte + local_byte_pj,
    )
