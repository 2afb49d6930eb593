"""The event loop of the timing simulator, for both sets of rules.

No clock ticks. A core's front end computes the edge at which each instruction issues, and stalls only on an
operation whose end is not yet known. An operation is a chain of events, one for each shared port that it asks for,
so that every port serves requests in the order of time. Its end is known at its last request.

This is one module because Numba's cache sees no edit to a callee in another file.
"""

from typing import Any

from workbench.core.jit import helper, kernel
from workbench.core.records import Record
from workbench.crossbar.isa import BINARY, Op
from workbench.crossbar.timing.machine import NEVER, ChipState

FINISHED, PAUSED, HEAP_FULL, LOCAL_FAULT, GLOBAL_FAULT = range(5)
LOCAL, GLOBAL = range(2)
MATRIX, VECTOR, TRANSFER, GLOBAL_ACCESS, WEIGHT_WRITE, ANY = range(6)
# The steps of an operation.
START, WRITE, REQUEST, GLOBAL_READ, REPLY, GLOBAL_WRITE, READ, POST, DELIVER, COUNT, RESUME = range(11)
# The order of events within one instant. Work that ends on an edge makes that edge only if it is EARLY.
EARLY, LATE, WOKEN, STARTING = range(4)
EAST, WEST, SOUTH, NORTH = range(4)
# Hazards on the slots of a core's crossbars are tracked as addresses from here, far above its memory.
CROSSBARS = 2**50
SLOW_BINARY = tuple(BINARY.index(name) for name in ("div", "pow", "fmod"))


@kernel
def run(machine: ChipState, steps: int) -> int:
    """Handle up to `steps` events, and say why it stopped. A later call goes on from there."""
    return _run(machine, steps)


@helper
def _run(m: ChipState, steps: int) -> int:
    chip = m.chips[0]
    for _ in range(steps):
        if chip.fault:
            return chip.fault
        # Until the next event, one reorder buffer can start all of its entries.
        if chip.event_count + chip.rob_size + 4 > len(m.events):
            return HEAP_FULL
        if chip.next_time >= 0:
            now, order, event = chip.next_time, chip.next_order, chip.next_event
            chip.next_time = -1
        elif chip.event_count:
            if m.events[0, 0] >= chip.stop:
                return FINISHED
            now, order, event = _pop(m)
            chip.now = now
        elif chip.snippet_count and _next_snippet(m):
            now, order, event = 0, 0, RESUME
        else:
            return FINISHED

        step, core, slot = event & 15, m.cores[event >> 32], (event >> 4) & 0xFFFFFFF
        if step != RESUME:
            if step == COUNT:
                slot = _count(m, core, slot)
                end, status = (now if slot >= 0 else -1), LATE
            else:
                end, status = _advance(m, core, slot, step, now, min(order >> 60, LATE))
            if end < 0:
                continue
            _finish(m, core, slot, end, status)
        _issue(m, core)
    return PAUSED


@helper
def _next_snippet(m: ChipState) -> bool:
    """Record the snippet that has ended and load the next. Time runs on, so no unit or port needs a reset."""
    chip, core = m.chips[0], m.cores[0]
    idle_edge = max(core.issue_edge, core.retire_edge + 1)
    if chip.snippet:
        m.snippets[chip.snippet - 1, 3] = idle_edge
    if chip.snippet == chip.snippet_count:
        return False
    core.first, core.end = m.snippets[chip.snippet, 0], m.snippets[chip.snippet, 1]
    m.snippets[chip.snippet, 2] = idle_edge
    core.position, core.round = min(core.first + chip.preloads, core.end), 0
    core.issue_edge = core.last_edge = idle_edge
    core.input_bits = core.output_bits = chip.activation_bits
    for register in range(len(core.registers)):
        core.registers[register] = 0
    for position in range(core.first, core.position):
        core.registers[m.instructions[position].rd] = m.instructions[position].a
    chip.snippet += 1
    return True


# The front end


@helper
def _issue(m: ChipState, core: Record) -> None:
    """Issue instructions until one depends on an operation whose end is not yet known."""
    chip = m.chips[0]
    while core.position < core.end:
        # The entry that the next operation will take must have retired, even for a scalar.
        operation = m.operations[core.id, core.slot]
        if operation.retire_edge == NEVER:
            return
        core.issue_edge = max(core.issue_edge, operation.retire_edge + 1)
        instruction = m.instructions[core.position]
        layer = m.layer_ids[core.position] if len(m.layer_ids) else max(chip.snippet - 1, 0)
        is_operation = instruction.opcode > Op.SETBW
        if is_operation:
            if not core.decoded:
                _decode(m, core, instruction, operation)
                operation.layer, operation.position = layer, core.position
                core.decoded, core.scanned = True, 0
            if chip.fault or not _is_ready(m, core, operation):
                return
        if core.issue_edge * chip.period >= chip.stop:
            core.stopped = True
            return

        energy_pj = chip.fetch_pj + chip.decode_pj
        if chip.counts_signals:
            energy_pj += _signal_energy(chip, core, instruction)
        else:
            energy_pj += chip.register_read_pj
            if Op.NOP < instruction.opcode < Op.SETBW:
                energy_pj += chip.scalar_pj + chip.register_write_pj
        if is_operation:
            if _is_for_loader(chip, operation):
                _queue_load(m, core, operation)
            else:
                _dispatch(m, core, operation)
            if operation.activity >= TRANSFER:
                energy_pj += chip.transfer_pj
        elif instruction.opcode == Op.SETBW:
            core.input_bits, core.output_bits = instruction.b, instruction.c
        elif instruction.opcode != Op.NOP:
            core.registers[instruction.rd] = _scalar(core, instruction)
        m.layers[layer].control += energy_pj

        core.decode_edge, core.last_edge = core.last_edge, core.issue_edge
        core.issue_edge += 1
        core.issued += 1
        core.position += 1
        if core.position == core.end:
            core.round += 1
            if core.round < chip.rounds:
                core.position = core.first
                if not core.operations:  # nothing else would ever make this core yield
                    _push(m, core.last_edge * chip.period, STARTING << 60, core.id << 32 | RESUME)
                    return


@helper
def _scalar(core: Record, instruction: Record) -> int:
    opcode, value = instruction.opcode, instruction.a + 0
    if opcode == Op.SLDI:
        return value
    if opcode == Op.SLD:
        return 0
    source = core.registers[instruction.rs1]
    if opcode <= Op.SMUL:
        value = core.registers[value]
    if opcode == Op.SSUB:
        value = -value
    value = source * value if opcode in (Op.SMUL, Op.SMULI) else source + value
    return ((value + 2**31) & 0xFFFFFFFF) - 2**31


@helper
def _pair(core: Record, register: int) -> int:
    return (core.registers[register] << 32) + (core.registers[(register + 1) % 32] & 0xFFFFFFFF)


@helper
def _signal_energy(chip: Record, core: Record, instruction: Record) -> float:
    """pimsim-nn charges decode and the register file for each change of their signals, not for each instruction."""
    opcode, rd, rs1 = instruction.opcode, instruction.rd + 0, instruction.rs1 + 0
    has_rs2 = Op.SADD <= opcode <= Op.SMUL or Op.VVADD <= opcode <= Op.VRSL or opcode == Op.VVFUNC
    rs2 = instruction.a + 0 if has_rs2 or opcode >= Op.VMMUL else 0
    paired = opcode in (Op.SLD, Op.LD, Op.ST)
    registers = core.registers
    if paired:
        operands = (0, 0, registers[rs2], _pair(core, rd), _pair(core, rs1))
    else:
        operands = (registers[rd], registers[rs1], registers[rs2], 0, 0)
    changed = False
    for index in range(5):
        changed |= core.operands[index] != operands[index]
        core.operands[index] = operands[index]
    energy_pj = chip.decode_pj * changed
    if not core.issued:
        energy_pj += chip.register_read_pj + chip.register_write_pj

    selectors = rd | rs1 << 8 | rs2 << 16 | paired << 24
    if selectors != core.selectors and core.write_edge != core.decode_edge:
        energy_pj += chip.register_read_pj
    core.selectors = selectors
    if Op.NOP < opcode < Op.SETBW:
        energy_pj += chip.scalar_pj
        value = _scalar(core, instruction)
        if value << 8 | rd != core.written:
            core.written, core.write_edge = value << 8 | rd, core.decode_edge + 1
            energy_pj += chip.register_write_pj + 2 * chip.register_read_pj
        if core.last_edge > core.decode_edge + 1 and value != registers[rd] and not paired:
            # Stalled in decode, it sees its own result.
            energy_pj += chip.decode_pj
            for index, register in enumerate((rd, rs1, rs2)):
                if register == rd:
                    core.operands[index] = value
    return energy_pj


@helper
def _decode(m: ChipState, core: Record, instruction: Record, op: Record) -> None:
    """Fill in what an operation moves and costs, and the ranges that it touches."""
    chip = m.chips[0]
    opcode, size = instruction.opcode, instruction.d + 0
    d, a = core.registers[instruction.rd], core.registers[instruction.rs1]
    d_offset = instruction.c if instruction.b & 1 else 0
    a_offset = instruction.c if instruction.b & 2 else 0
    iy, oy = (core.input_bits + 7) >> 3, (core.output_bits + 7) >> 3
    op.opcode, op.size, op.target, op.activity = opcode, size, instruction.a, TRANSFER
    op.read_bytes = op.write_bytes = op.delay = 0
    op.a_start = op.a_end = op.b_start = op.b_end = op.d_start = op.d_end = 0
    op.sources = 1
    address = 0  # in global memory

    if opcode in (Op.MVMUL, Op.WLD):
        op.target = core.first_group + instruction.c
        group = m.groups[op.target]
        columns = chip.weights_per_row[instruction.a] * group.crossbars
        if opcode == Op.MVMUL:
            op.activity, op.read_bytes, op.write_bytes = MATRIX, chip.rows * iy, columns * oy
            bits = min(core.input_bits, chip.driven_bits[instruction.flags])
            # A group that is wider than the core takes its weight sets in turn.
            op.delay = round(chip.multiply_ps[bits]) * _ceil(max(group.crossbars, 1), chip.crossbar_count)
            op.energy = group.crossbars * chip.passes[bits]
            chip.idle_multiplies += not op.energy * chip.reads
            op.a_start, op.d_start = a, d
            # Rows without weights are read too, but what they hold does not matter, nor whether they exist.
            op.a_end, op.d_end = a + (group.rows or chip.rows) * iy, d + op.write_bytes
        else:
            rows = group.rows or chip.rows
            weights = rows * (group.columns or columns)
            op.activity, op.size = WEIGHT_WRITE, (weights * instruction.a + 7) >> 3
            op.delay = round(rows * chip.write_row_ps)
            op.energy = weights * _ceil(instruction.a, chip.cell_bits) * chip.write_cell_pj
    elif opcode <= Op.VRSL or opcode in (Op.VFUNC, Op.VVFUNC):
        _decode_vector(chip, core, instruction, op, m.memories[LOCAL].size_bytes)
    elif opcode >= Op.VMMUL:
        _decode_matrix_unit(chip, core, instruction, op, m.memories[LOCAL])
    elif opcode == Op.LDX:
        op.activity, op.read_bytes, op.write_bytes = GLOBAL_ACCESS, iy, size
        op.a_start, op.d_start = core.registers[instruction.a], d
        op.a_end, op.d_end = op.a_start + iy, d + size
        address, size = _pair(core, instruction.rs1) + instruction.c, size * instruction.b
    elif opcode in (Op.WAIT, Op.SYNC):
        op.sources, op.size = instruction.b, instruction.c
    else:
        if opcode in (Op.ST, Op.LMV, Op.SEND):
            op.read_bytes, op.a_start = size, d + d_offset if opcode == Op.SEND else a + a_offset
            op.a_end = op.a_start + size
        if opcode not in (Op.ST, Op.SEND):
            op.write_bytes, op.d_start, op.d_end = size, d + d_offset, d + d_offset + size
        if opcode == Op.LD:
            op.activity, address = GLOBAL_ACCESS, _pair(core, instruction.rs1) + a_offset
        elif opcode == Op.ST:
            op.activity, address = GLOBAL_ACCESS, _pair(core, instruction.rd) + d_offset

    for start, end in ((op.a_start, op.a_end), (op.b_start, op.b_end), (op.d_start, op.d_end)):
        if end > start:
            core.used_bytes = max(core.used_bytes, end)
            if not chip.snippet_count and (start < 0 or end > m.memories[LOCAL].size_bytes):
                _fault(chip, core, LOCAL_FAULT, start, end)
    checked = op.activity == GLOBAL_ACCESS and chip.compiled and not core.round
    if checked and (address < 0 or address + size > m.memories[GLOBAL].size_bytes):
        _fault(chip, core, GLOBAL_FAULT, address, address + size)

    if opcode == Op.MVMUL:
        op.a_end = a + op.read_bytes
        if not chip.physical:
            op.read_bytes *= 8
    if not chip.physical and chip.rob_size > 1 and opcode < Op.VMMUL:
        _misjudge_ranges(core, instruction, op)
    if opcode in (Op.MVMUL, Op.WLD):
        start = CROSSBARS + m.groups[op.target].first_crossbar
        if opcode == Op.MVMUL:
            op.b_start, op.b_end = start, start + m.groups[op.target].crossbars
        else:
            op.d_start, op.d_end = start, start + m.groups[op.target].crossbars


@helper
def _decode_vector(chip: Record, core: Record, instruction: Record, op: Record, memory_bytes: int) -> None:
    opcode, count, select, offset = instruction.opcode, instruction.d + 0, instruction.b, instruction.c + 0
    iy, oy = (core.input_bits + 7) >> 3, (core.output_bits + 7) >> 3
    result_bytes = iy if opcode in (Op.VVADD, Op.VVSUB, Op.VVMAX, Op.VRELU, Op.VMV) else oy
    second = core.registers[instruction.a]
    reduces = opcode in (Op.VVDMUL, Op.VAVG)
    if opcode == Op.VMV:
        select = 0
    elif opcode == Op.VAVG:
        select = 2

    op.activity, op.read_bytes = VECTOR, count * iy
    op.a_start = core.registers[instruction.rs1] + (offset * iy if select & 2 else 0)
    op.a_end = op.a_start + count * iy
    if opcode in (Op.VMV, Op.VAVG) and count:
        reach = (count - 1) * second * iy
        start, end = op.a_start + min(reach, 0), op.a_start + max(reach, 0) + iy
        if chip.compiled or chip.snippet_count or (start >= 0 and end <= memory_bytes):
            op.a_start, op.a_end = start, end
    if opcode <= Op.VVSRA or opcode == Op.VVFUNC:
        op.sources, op.b_start = 2, second + (offset * iy if select & 4 else 0)
        op.b_end = op.b_start + count * iy
    op.write_bytes = result_bytes if reduces else count * result_bytes
    op.d_start = core.registers[instruction.rd] + (offset * result_bytes if select & 1 and not reduces else 0)
    op.d_end = op.d_start + op.write_bytes
    if reduces and not chip.physical:
        op.write_bytes = count * iy

    steps = _ceil(count, chip.vector_width)
    register_reads = op.sources if chip.physical else 2
    op.energy = steps * (register_reads * chip.vector_read_pj + chip.vector_write_pj)
    if opcode in (Op.VTANH, Op.VSIGM, Op.VFUNC) or (opcode == Op.VVFUNC and instruction.flags in SLOW_BINARY):
        steps *= chip.function_steps
    op.energy += steps * chip.alu_pj
    op.delay = round(steps * chip.step_ps)


@helper
def _decode_matrix_unit(chip: Record, core: Record, instruction: Record, op: Record, memory: Record) -> None:
    """It takes the vector unit's turn, and multiplies while its operands stream in.

    Each multiplier has registers for two operands and a sum, and nothing stays in them for the next instruction.
    """
    b, c, d, kernel = instruction.b + 0, instruction.c + 0, instruction.d + 0, instruction.flags + 0
    iy, oy = (core.input_bits + 7) >> 3, (core.output_bits + 7) >> 3
    if instruction.opcode == Op.VMMUL:
        inputs, outputs = _size(b, c), _size(b, d)
        macs = factors = _size(inputs, d)
        # The vectors pass once for as many columns as there are sums.
        streamed = _size(inputs, _ceil(d, chip.matrix_unit_macs))
    else:
        inputs, factors, outputs = _size(_size(d - 1, b) + kernel, c), _size(kernel, c), _size(d, c)
        macs = outputs * kernel
        # The weights stay, and the pixels under a window slide past as many of them as there are multipliers.
        streamed = _size(_size(d - 1, min(b, kernel)) + kernel, c) * _ceil(kernel, chip.matrix_unit_macs)
    op.a_start, op.b_start = core.registers[instruction.rs1], core.registers[instruction.a]
    op.activity, op.write_bytes, op.d_start = VECTOR, outputs * oy, core.registers[instruction.rd]
    op.a_end, op.b_end, op.d_end = op.a_start + inputs * iy, op.b_start + factors * iy, op.d_start + op.write_bytes
    beats = _ceil(streamed * iy, memory.beat_bytes) + _ceil(factors * iy, memory.beat_bytes)
    if instruction.opcode == Op.VWMAC:
        beats += _ceil(op.write_bytes, memory.beat_bytes)
    op.read_bytes, op.energy = beats * memory.beat_bytes, macs * chip.matrix_unit_pj
    # It starts on the first beat, and needs a cycle after the last.
    left_ps = _ceil(macs, chip.matrix_unit_macs) * chip.period - round((beats - 1) * memory.read_ps)
    op.delay = max(left_ps, chip.period)


@helper
def _size(count: int, each: int) -> int:
    """A product that stops beyond the size of any local memory, so that it cannot overflow."""
    return min(min(count, 2**32) * each, 2**32)


@helper
def _misjudge_ranges(core: Record, instruction: Record, op: Record) -> None:
    """Replace the true ranges by those that pimsim-nn checks. Its intervals are closed, hence each `+ 1`."""
    opcode, count, offset = instruction.opcode, instruction.d + 0, instruction.c + 0
    iy, oy = (core.input_bits + 7) >> 3, (core.output_bits + 7) >> 3
    d, a = core.registers[instruction.rd], core.registers[instruction.rs1]
    d_offset = offset if instruction.b & 1 else 0
    a_offset = offset if offset & 2 else 0
    if opcode == Op.MVMUL:
        op.a_end += 1
        op.d_end += 1
    elif opcode == Op.VMV:
        op.a_start = op.a_end = op.d_start = op.d_end = 0
    elif op.activity == VECTOR:
        op.a_start = a + a_offset * iy
        op.a_end = op.a_start + count * iy + 1
        if op.sources == 2 or opcode in (Op.VRSU, Op.VRSL):
            op.b_start = core.registers[instruction.a] + (offset * iy if offset & 4 and op.sources == 2 else 0)
            op.b_end = op.b_start + count * iy + 1
        if opcode in (Op.VVDMUL, Op.VRELU):
            op.d_end = op.d_start + count * oy
        op.d_end += 1
    elif opcode == Op.LD:
        op.d_start, op.d_end = d_offset, d_offset + count + 1
    elif opcode == Op.ST:
        op.a_start, op.a_end = a_offset, a_offset + count + 1
    elif opcode == Op.LLDI:
        op.d_end = op.d_start + 2
    elif opcode == Op.LMV:
        op.a_start, op.a_end, op.d_end = a + a_offset, a + a_offset + 1, d + d_offset + 1
    elif opcode == Op.SEND:
        op.a_start, op.a_end = a + a_offset, a + a_offset + count + 1
    elif opcode == Op.RECV:
        op.d_end += 1


@helper
def _fault(chip: Record, core: Record, fault: int, start: int, end: int) -> None:
    chip.fault, chip.fault_position = fault, core.position
    chip.fault_start, chip.fault_end = start, end


@helper
def _is_ready(m: ChipState, core: Record, op: Record) -> bool:
    """Raise the issue edge to clear the unit and all hazards, if their ends are known. A later call resumes."""
    chip = m.chips[0]
    unit_edge = (
        core.matrix_edge if op.activity == MATRIX else core.vector_edge if op.activity == VECTOR else core.transfer_edge
    )
    if _is_for_loader(chip, op):
        unit_edge = _loaded_edge(m, core, core.loads_queued + 1 - chip.loader_depth)
        if m.operations[core.id, core.transfer_slot].opcode == Op.WAIT:  # what follows a barrier stays behind it
            unit_edge = max(unit_edge, core.transfer_edge)
    elif chip.loader_depth and op.activity == MATRIX:
        last = 0
        for crossbar in range(op.b_start - CROSSBARS, op.b_end - CROSSBARS):
            last = max(last, m.last_loads[core.id, crossbar])
        unit_edge = max(unit_edge, _loaded_edge(m, core, last))
    if unit_edge == NEVER:
        return False
    core.issue_edge = max(core.issue_edge, unit_edge)
    while core.scanned < core.live_count:
        earlier = m.operations[core.id, m.live[core.id, core.scanned]]
        if earlier.retire_edge < core.issue_edge:
            core.live_count -= 1
            m.live[core.id, core.scanned] = m.live[core.id, core.live_count]
        elif (
            _reads_result(op, earlier)
            or _reads_result(earlier, op)
            or (chip.physical and _write_together(op, earlier))
            or (chip.weight_sets > 1 and _switches_sets(op, earlier, chip.crossbar_count))
        ):
            if earlier.retire_edge == NEVER:
                return False
            core.issue_edge = earlier.retire_edge + 1
        else:
            core.scanned += 1
    return True


@helper
def _reads_result(reader: Record, writer: Record) -> bool:
    return (max(reader.a_start, writer.d_start) < min(reader.a_end, writer.d_end)) | (
        max(reader.b_start, writer.d_start) < min(reader.b_end, writer.d_end)
    )


@helper
def _write_together(one: Record, other: Record) -> bool:
    return max(one.d_start, other.d_start) < min(one.d_end, other.d_end)


@helper
def _switches_sets(one: Record, other: Record, count: int) -> bool:
    """Whether two `mvmul` need different weight sets of one crossbar. Their slots wrap around the crossbars."""
    if one.activity != MATRIX or other.activity != MATRIX or one.target == other.target:
        return False
    ahead = (other.b_start - one.b_start) % count
    return ahead < one.b_end - one.b_start or count - ahead < other.b_end - other.b_start


@helper
def _dispatch(m: ChipState, core: Record, op: Record) -> None:
    chip, slot = m.chips[0], core.slot
    op.retire_edge, op.issue_edge = NEVER, core.issue_edge
    if chip.rob_size > 1:
        m.live[core.id, core.live_count] = slot
        core.live_count += 1
        core.slot = slot + 1 if slot + 1 < chip.rob_size else 0
    core.decoded = False
    core.operations += 1
    start_edge = core.issue_edge
    if op.activity == MATRIX:
        group = m.groups[op.target]
        if group.finish_edge == NEVER:
            core.queued, core.matrix_edge = slot, NEVER
            return
        start_edge = core.matrix_edge = 1 + max(start_edge, group.finish_edge)
        group.finish_edge = NEVER
    elif op.activity == VECTOR:
        core.vector_edge = NEVER
    else:
        core.transfer_edge, core.transfer_slot = NEVER, slot
    alone = op.activity <= VECTOR or op.opcode in (Op.LLDI, Op.LMV)
    _schedule(m, start_edge * chip.period, STARTING << 60 | core.id, core.id << 32 | slot << 4 | START, alone)


# The weight loader


@helper
def _is_for_loader(chip: Record, op: Record) -> bool:
    return chip.loader_depth > 0 and op.activity == WEIGHT_WRITE


@helper
def _load_slot(chip: Record, number: int) -> int:
    return chip.rob_size + number % chip.loader_depth


@helper
def _loaded_edge(m: ChipState, core: Record, count: int) -> int:
    """The first edge after the core's first `count` loads. Those that have left the queue ended long ago."""
    if count > core.loads_ended:
        return NEVER
    if count <= max(0, core.loads_queued - m.chips[0].loader_depth):
        return 0
    return m.operations[core.id, _load_slot(m.chips[0], count - 1)].retire_edge + 1


@helper
def _queue_load(m: ChipState, core: Record, decoded: Record) -> None:
    """Hand a `wld` to the loader. The entry of the reorder buffer in which it was decoded stays free."""
    op = m.operations[core.id, _load_slot(m.chips[0], core.loads_queued)]
    op.opcode, op.activity, op.layer, op.issue_edge = decoded.opcode, decoded.activity, decoded.layer, core.issue_edge
    op.size, op.delay, op.energy = decoded.size, decoded.delay, decoded.energy
    core.decoded = False
    core.operations += 1
    core.loads_queued += 1
    for crossbar in range(decoded.d_start - CROSSBARS, decoded.d_end - CROSSBARS):
        m.last_loads[core.id, crossbar] = core.loads_queued
    if core.loads_queued == core.loads_ended + 1:
        _start_load(m, core)


@helper
def _start_load(m: ChipState, core: Record) -> None:
    slot = _load_slot(m.chips[0], core.loads_ended)
    start_edge = max(core.loader_edge, m.operations[core.id, slot].issue_edge)
    _push(m, start_edge * m.chips[0].period, STARTING << 60 | core.id, core.id << 32 | slot << 4 | START)


# The execution units


@helper
def _advance(m: ChipState, core: Record, slot: int, step: int, now: int, status: int) -> tuple[int, int]:
    """Take one step of an operation. Returns when and how its work ends, or a negative time if it has more steps."""
    chip, op = m.chips[0], m.operations[core.id, slot]
    opcode, layer, memory_node = op.opcode, m.layers[op.layer], len(m.latency_ns) - 1
    if step == START:
        if opcode == Op.WAIT:
            if core.counters[op.sources] < op.size:
                core.awaited_counter = op.sources
                return -1, LATE
            core.counters[op.sources] -= op.size
            return now, LATE
        if opcode in (Op.SEND, Op.RECV):
            _shake_hands(m, core, op, now)
            return -1, LATE
        step = WRITE if opcode == Op.LLDI else REQUEST if opcode in (Op.LD, Op.WLD, Op.SYNC) else READ
        _begin_work(core, op, layer, now)
    elif step == DELIVER and opcode == Op.RECV or step == READ:
        _begin_work(core, op, layer, now)

    if step == READ:
        end = _access_local(m, core, layer, op.read_bytes, op.sources, False, now) + op.delay
        if opcode == Op.LMV:
            end = _access_local(m, core, layer, op.write_bytes, 1, True, now)
            return end, _status(chip, end - now, status)
        if op.activity == MATRIX:
            layer.crossbar_passes += op.energy
        elif opcode >= Op.VMMUL:
            layer.matrix_unit += op.energy
        elif op.activity == VECTOR:
            layer.vector += op.energy
        following = WRITE if op.activity <= VECTOR else REQUEST if opcode == Op.LDX else POST
        _after(m, core, slot, following, now, end, status)
    elif step in (WRITE, DELIVER):
        if opcode == Op.WLD:
            layer.crossbar += op.energy
            end = now + op.delay
        else:
            end = _access_local(m, core, layer, op.write_bytes, 1, True, now)
        return end, _status(chip, end - now, status)
    elif step == REQUEST:
        if opcode == Op.SYNC:
            arrival = _signal(m, core, op.target, layer, now)
            _after(m, m.cores[op.target], op.sources, COUNT, now, arrival, LATE)
            return (arrival if chip.physical else now + chip.period), LATE
        _after(m, core, slot, GLOBAL_READ, now, _signal(m, core, memory_node, layer, now), LATE)
    elif step == GLOBAL_READ:
        end = _access_global(m, layer, op.size, False, _is_for_loader(chip, op), now)
        _after(m, core, slot, REPLY if chip.physical else DELIVER, now, end, LATE)
    elif step == GLOBAL_WRITE:
        return _access_global(m, layer, op.size, True, False, now), LATE
    else:
        source = memory_node if step == REPLY else core.id
        target = core.id if step == REPLY else op.target if opcode == Op.SEND else memory_node
        start, arrival = _transmit(m, source, target, op.size, layer, now)
        if opcode == Op.SEND:
            receiver = m.cores[target]
            _after(m, receiver, receiver.transfer_slot, DELIVER, start, arrival, LATE)
            return (arrival, LATE) if chip.physical else (now, status)
        _after(m, core, slot, DELIVER if step == REPLY else GLOBAL_WRITE, start, arrival, LATE)
    return -1, LATE


@helper
def _shake_hands(m: ChipState, core: Record, op: Record, now: int) -> None:
    """Start a `send` or a `recv`. Whichever comes second posts the grant, which wakes the sender."""
    if op.opcode == Op.SEND:
        sender, receiver = core, m.cores[op.target]
        sender.request_to = receiver.id
        sender.request_arrival = _signal(m, sender, receiver.id, m.layers[op.layer], now)
        if not m.chips[0].physical:
            sender.out_free += 1000
    else:
        sender, receiver = m.cores[op.target], core
        receiver.awaited_sender = sender.id
    if sender.request_to == receiver.id and receiver.awaited_sender == sender.id:
        sender.request_to = receiver.awaited_sender = -1
        layer = m.layers[m.operations[receiver.id, receiver.transfer_slot].layer]
        posted = max(now, sender.request_arrival)
        _after(m, sender, sender.transfer_slot, READ, posted, _signal(m, receiver, sender.id, layer, posted), LATE)


@helper
def _count(m: ChipState, core: Record, counter: int) -> int:
    """A `sync` arrives. Returns the slot of the `wait` that it ends, or -1."""
    core.counters[counter] += 1
    if core.awaited_counter != counter:
        return -1
    needed = m.operations[core.id, core.transfer_slot].size
    if core.counters[counter] < needed:
        return -1
    core.counters[counter] -= needed
    core.awaited_counter = -1
    return core.transfer_slot


@helper
def _finish(m: ChipState, core: Record, slot: int, end: int, status: int) -> None:
    chip, op = m.chips[0], m.operations[core.id, slot]
    finish_edge = (end - (status == EARLY)) // chip.period + 1
    op.retire_edge = finish_edge + 1
    if op.activity == MATRIX:
        core.complete_edge = max(finish_edge, core.complete_edge + 1)
        op.retire_edge = core.complete_edge + 1
        if core.queued >= 0 and m.operations[core.id, core.queued].target == op.target:
            core.matrix_edge = 1 + max(m.operations[core.id, core.queued].issue_edge, finish_edge)
            _push(m, core.matrix_edge * chip.period, STARTING << 60 | core.id, core.id << 32 | core.queued << 4 | START)
            core.queued = -1
        else:
            m.groups[op.target].finish_edge = finish_edge
    elif op.activity == VECTOR:
        core.vector_edge = finish_edge + 1
    elif _is_for_loader(chip, op):
        core.loader_edge = finish_edge + 1
        core.loads_ended += 1
        if core.loads_ended < core.loads_queued:
            _start_load(m, core)
    else:
        core.transfer_edge = finish_edge + 1
    core.retire_edge = max(core.retire_edge, op.retire_edge)
    if op.opcode != Op.WAIT:
        _end_work(m, core, op, end)
    if chip.snippet_count:
        trace, memory, start = m.traces[op.position], m.memories[LOCAL], m.snippets[chip.snippet - 1, 2]
        trace.activity, trace.written = op.activity, end - start * chip.period
        trace.issue, trace.end = (op.issue_edge - start) * chip.period, (op.retire_edge + 1 - start) * chip.period
        trace.read_ps = round(op.sources * _ceil(op.read_bytes, memory.beat_bytes) * memory.read_ps)
        trace.write_ps = round(_ceil(op.write_bytes, memory.beat_bytes) * memory.write_ps)


@helper
def _begin_work(core: Record, op: Record, layer: Record, now: int) -> None:
    layer.start = min(layer.start, now)
    if op.activity == MATRIX:
        layer.matrix_start = min(layer.matrix_start, now)
    elif op.activity == VECTOR:
        layer.vector_start = min(layer.vector_start, now)
    for activity in (op.activity, ANY):
        if not core.working[activity]:
            core.working_since[activity] = now
        core.working[activity] += 1


@helper
def _end_work(m: ChipState, core: Record, op: Record, end: int) -> None:
    """Book the part of an operation's time that no other on its core has booked, so overlaps count once."""
    chip, layer = m.chips[0], m.layers[op.layer]
    layer.end = max(layer.end, end)
    for activity in (op.activity, ANY):
        core.working[activity] -= 1
        start = max(core.working_since[activity], core.counted[activity])
        if end <= start:
            continue
        core.counted[activity] = end
        if activity == ANY:
            m.busy[core.id, op.layer] += end - start
            continue
        layer.activity[activity] += end - start
        if chip.span_gap:
            _record_span(m, core, op, start, end)


@helper
def _record_span(m: ChipState, core: Record, op: Record, start: int, end: int) -> None:
    """Join work to the last span unless the gap, or a change of layer, would show at the timeline's resolution."""
    chip = m.chips[0]
    if core.span[op.activity] >= 0:
        last = m.spans[core.span[op.activity]]
        near = start - last.end_ns * 1000 < chip.span_gap
        if near and (last.layer == op.layer or end - last.start_ns * 1000 < chip.span_gap):
            last.end_ns = end / 1000
            return
    if chip.span_count < len(m.spans):
        span = m.spans[chip.span_count]
        span.core, span.layer, span.activity = core.id, op.layer, op.activity
        span.start_ns, span.end_ns = start / 1000, end / 1000
        core.span[op.activity] = chip.span_count
        chip.span_count += 1


# Memories and the network


@helper
def _ceil(amount: int, share: int) -> int:
    return (amount + share - 1) // share


@helper
def _access_local(m: ChipState, core: Record, layer: Record, size: int, times: int, writes: bool, now: int) -> int:
    memory = m.memories[LOCAL]
    beats = times * _ceil(size, memory.beat_bytes)
    layer.local_memory += beats * (memory.write_pj if writes else memory.read_pj)
    core.memory_free = max(now, core.memory_free) + int(beats * (memory.write_ps if writes else memory.read_ps) + 0.5)
    return core.memory_free


@helper
def _access_global(m: ChipState, layer: Record, size: int, writes: bool, is_loader: bool, now: int) -> int:
    """When an access ends. Weight loaders take the time that others leave, and make up later for those that cut in."""
    chip, memory = m.chips[0], m.memories[GLOBAL]
    beats = _ceil(size, memory.beat_bytes)
    duration = int(beats * (memory.write_ps if writes else memory.read_ps) + 0.5)
    layer.global_memory += beats * (memory.write_pj if writes else memory.read_pj)
    layer.off_chip_link += size * chip.off_chip_pj
    layer.global_busy += duration
    if is_loader:
        chip.loaders_free = max(now, chip.global_free, chip.loaders_free) + duration
        return chip.loaders_free
    if chip.loaders_free > now:
        chip.loaders_free += duration
    chip.global_free = max(now, chip.global_free) + duration
    return chip.global_free


@helper
def _signal(m: ChipState, core: Record, target: int, layer: Record, now: int) -> int:
    """Post a control message of one flit, which reserves no link. Returns its arrival."""
    chip = m.chips[0]
    start, latency_ns = max(now, core.out_free), m.latency_ns[core.id, target]
    if start < chip.stop:
        layer.network += m.flit_pj[core.id, target]
    if chip.physical:
        core.out_free = start + round(chip.flit_ps)
        return start + round(latency_ns * 1000)
    core.out_free = start + int(latency_ns) * 1000
    return core.out_free


@helper
def _transmit(m: ChipState, source: int, target: int, size: int, layer: Record, now: int) -> tuple[int, int]:
    """Post a data message. Returns when it leaves and when its last flit arrives."""
    chip, memory_node = m.chips[0], len(m.latency_ns) - 1
    flits, latency_ns = _ceil(size, chip.flit_bytes), m.latency_ns[source, target]
    start = now if source == memory_node else max(now, m.cores[source].out_free)
    if chip.physical:
        if target != memory_node:
            start = max(start, m.cores[target].in_free)
        start = _claim_route(m, source, target, start, False)
        free = start + round(flits * chip.flit_ps)
        _claim_route(m, source, target, free, True)
        if target != memory_node:
            m.cores[target].in_free = free
        arrival = start + round(latency_ns * 1000 + max(flits - 1, 0) * chip.flit_ps)
    else:
        arrival = free = start + int(flits * latency_ns) * 1000
    if source != memory_node:
        m.cores[source].out_free = free
    if start < chip.stop:
        layer.network += flits * m.flit_pj[source, target]
    return start, arrival


@helper
def _claim_route(m: ChipState, source: int, target: int, time: int, hold: bool) -> int:
    """When all links of the XY route are free, no earlier than `time`. With `hold`, they are busy until then.

    A link is filed under the node at its east or south end. Global memory is at column -1 of every row.
    """
    columns, memory_node = m.chips[0].mesh_columns, len(m.latency_ns) - 1
    row, column = divmod(source, columns) if source != memory_node else (target // columns, -1)
    last_row, last_column = divmod(target, columns) if target != memory_node else (row, -1)
    while column != last_column or row != last_row:
        if column < last_column:
            column += 1
            direction, node = EAST, row * columns + column
        elif column > last_column:
            direction, node = WEST, row * columns + column
            column -= 1
        elif row < last_row:
            row += 1
            direction, node = SOUTH, row * columns + column
        else:
            direction, node = NORTH, row * columns + column
            row -= 1
        time = max(time, m.links[direction, node])
        if hold:
            m.links[direction, node] = time
    return time


# The event queue


@helper
def _status(chip: Record, delay: int, status: int) -> int:
    return EARLY if delay > chip.period else status if delay == chip.period else LATE


@helper
def _after(m: ChipState, core: Record, slot: int, step: int, start: int, end: int, status: int) -> None:
    """Take a step at the end of a delay. Of delays that end together, the one that began first goes first."""
    chip = m.chips[0]
    rank = WOKEN if step in (READ, DELIVER) else _status(chip, end - start, status)
    chip.serial += 1
    order = rank << 60 | max(2**36 - 1 - (end - start), 0) << 24 | chip.serial & 0xFFFFFF
    _schedule(m, end, order, core.id << 32 | slot << 4 | step, step in (WRITE, READ, DELIVER))


@helper
def _schedule(m: ChipState, time: int, order: int, event: int, alone: bool) -> None:
    """`alone` marks a step that touches only its own core. With one operation in flight there, it need not queue."""
    chip = m.chips[0]
    if alone and chip.rob_size == 1 and not chip.loader_depth and chip.next_time < 0 and chip.stop == NEVER:
        chip.next_time, chip.next_order, chip.next_event = time, order, event
    else:
        _push(m, time, order, event)


@helper
def _push(m: ChipState, time: int, order: int, event: int) -> None:
    m.chips[0].event_count += 1
    _sift_up(m.events, m.chips[0].event_count - 1, time, order, event)


@helper
def _sift_up(heap: Any, hole: int, time: int, order: int, event: int) -> None:
    while hole:
        parent = (hole - 1) >> 1
        if heap[parent, 0] < time or (heap[parent, 0] == time and heap[parent, 1] <= order):
            break
        heap[hole, 0], heap[hole, 1], heap[hole, 2] = heap[parent, 0], heap[parent, 1], heap[parent, 2]
        hole = parent
    heap[hole, 0], heap[hole, 1], heap[hole, 2] = time, order, event


@helper
def _pop(m: ChipState) -> tuple[int, int, int]:
    chip, heap = m.chips[0], m.events
    first = heap[0, 0], heap[0, 1], heap[0, 2]
    chip.event_count -= 1
    last, hole, child = chip.event_count, 0, 1
    while child < last:
        left, right = heap[child, 0], heap[child + 1, 0]
        child += (right < left) | ((right == left) & (heap[child + 1, 1] < heap[child, 1]))
        heap[hole, 0], heap[hole, 1], heap[hole, 2] = heap[child, 0], heap[child, 1], heap[child, 2]
        hole, child = child, 2 * child + 1
    if hole != last:
        _sift_up(heap, hole, heap[last, 0], heap[last, 1], heap[last, 2])
    return first
