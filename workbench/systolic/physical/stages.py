"""Fuses launches into stages, and lists what each reads and writes. Nothing here depends on the chip."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from workbench.core.layer_bits import FULL
from workbench.core.records import record_type
from workbench.systolic.kernels import Launch, Product, Value, Vector, Workload

# The part that a tensor takes in a stage. A SIMD stage's own reads count as `INPUT`, and those fused to it as `READ`.
INPUT, HELD, BIAS, READ, WRITE = range(5)
ACTIVATION_WIDTH, WEIGHT_WIDTH, BIAS_WIDTH, SUM_WIDTH = range(4)
# A parameter or a cache may stay from one batch to the next. Inputs come from DRAM and outputs go there in any case.
TEMPORARY, MODEL_INPUT, MODEL_OUTPUT, PARAMETER = range(4)
_KINDS = {"temporary": TEMPORARY, "input": MODEL_INPUT, "output": MODEL_OUTPUT}

# A tensor or an access has the chip's bits of its `width`, or `most_bits` if those are fewer.
# It lives from stage `first` to `last`. A recurrence's own tensors need room for one of their `turns` at a time.
TENSOR = record_type("kind width most_bits is_batched first last turns", "size")
ACCESS = record_type("stage tensor role width most_bits is_batched", "size")  # in all turns together
# Work is for one turn. A stage without a product goes `passes` times over rows of `span` elements.
STAGE = record_type("turns passes span most_activation_bits", "macs instructions divisions functions lane_steps")
_POOLED_ROWS = 3  # of overlapping windows, that a core's line buffers hold
_WORK = ("instructions", "divisions", "functions", "lane_steps")


@dataclass(frozen=True, eq=False)
class Stages:
    """A stage is a product or a SIMD kernel, with the element-wise work and pooling that take its results at once."""

    launches: list[list[Launch]]
    products: list[Product | None]
    table: np.ndarray
    tensors: np.ndarray
    accesses: np.ndarray  # by stage
    batch: int
    _batched_work: np.ndarray  # the part of `table` that grows with the batch
    _axes: list[str | None]  # the size of each product that does
    _mixes_samples: bool

    @cached_property
    def is_divisible(self) -> bool:
        """Whether the same stages can be run for fewer samples, or for more."""
        sizes = (getattr(product, axis) for product, axis in zip(self.products, self._axes, strict=True) if axis)
        return not self._mixes_samples and all(size % self.batch == 0 for size in sizes)

    def with_batch(self, batch: int) -> "Stages":
        products = [
            product._replace(**{axis: getattr(product, axis) * batch // self.batch}) if product and axis else product
            for product, axis in zip(self.products, self._axes, strict=True)
        ]
        table, tensors, accesses = self.table.copy(), self.tensors.copy(), self.accesses.copy()
        for name in ("macs", *_WORK):
            batched = self._batched_work[name]
            table[name] = table[name] - batched + batched * batch / self.batch
        for each in tensors, accesses:
            each["size"] = np.where(each["is_batched"], np.ceil(each["size"] * batch / self.batch), each["size"])
        return replace(self, products=products, table=table, tensors=tensors, accesses=accesses, batch=batch)


def stages_of(workload: Workload) -> Stages:
    steps, values = _without_copies(workload)
    launches = _fused(steps, values)
    table, batched_work = np.zeros(len(launches), STAGE), np.zeros(len(launches), STAGE)
    products, axes = [], []
    for stage, batched, own in zip(table, batched_work, launches, strict=True):
        first, axis = own[0].kernel, own[0].batch_axis
        stage["turns"], stage["most_activation_bits"] = own[0].repeats, own[0].widths.activation_bits
        if isinstance(first, Product):
            stage["macs"], batched["macs"] = first.macs, first.macs * bool(axis)
            axis = "groups" if axis == "n" and values[own[0].reads[own[0].held]].is_batched else axis
        else:
            stage["passes"], stage["span"] = max(first.passes, 1), first.span
        products.append(first if isinstance(first, Product) else None)
        axes.append(axis if isinstance(first, Product) else None)
        for step in own:
            if isinstance(kernel := step.kernel, Vector):
                for name, each, per_channel in zip(_WORK, kernel.element, kernel.channel, strict=False):
                    if name == "lane_steps":  # a move takes a step too
                        each, per_channel = max(kernel.element.instructions, 1), kernel.channel.instructions
                    stage[name] += kernel.size * each + kernel.c * per_channel
                    batched[name] += kernel.size * each * bool(step.batch_axis)
    tensors, accesses = _traffic(launches, values, workload.is_training)
    # Without an update, nothing would add up the parts' gradients.
    gives_gradients = workload.is_training and any(
        x.kind == "output" and not (x.is_batched or x.same_as) for x in values.values()
    )
    mixes = workload.mixes_samples or gives_gradients
    return Stages(launches, products, table, tensors, accesses, workload.batch, batched_work, axes, mixes)


def _without_copies(workload: Workload) -> tuple[list[Launch], dict[str, Value]]:
    """A tensor and what takes its place get one name. The array reads an operand in any order, so none is copied."""
    values = dict(workload.values)
    roots = {name: value.same_as for name, value in values.items() if value.same_as}
    copies = [step for step in workload.steps if step.operation == "tensor_transpose"]
    for step in copies:
        source, copy = step.reads[0], step.writes[0]
        if values[copy].kind == "temporary" and copy not in roots:
            roots[copy] = source
        else:
            roots[source] = copy

    def root(name: str) -> str:
        return root(roots[name]) if name in roots else name

    steps = [
        step._replace(reads=tuple(map(root, step.reads)), writes=tuple(map(root, step.writes)))
        for step in workload.steps
        if step.operation != "tensor_transpose"
    ]
    return steps, values


def _fused(steps: list[Launch], values: dict[str, Value]) -> list[list[Launch]]:
    stages: list[list[Launch]] = []
    made: set[str] = set()  # by the last stage
    flowing: set[str] = set()  # those of them that come piece by piece, in the same order
    size = 0
    for step in steps:
        kernel, taken = step.kernel, made.intersection(step.reads)
        if taken and taken <= flowing and _can_follow(kernel, size) and step.repeats == stages[-1][0].repeats:
            stages[-1].append(step)
        else:
            stages.append([step])
            made, flowing, size = set(), set(), kernel.output_size if isinstance(kernel, Product) else kernel.size
        made.update(step.writes)
        flowing.update(step.writes)
        if isinstance(kernel, Product):
            continue
        if kernel.covered.held or max((values[name].size for name in step.writes), default=0) < kernel.size:
            flowing = set()  # What is pooled or reduced is ready only when all of it has passed.
        elif not kernel.element.instructions:  # After a transposition, its source is out of step.
            flowing -= {name for name in taken if values[name].size == kernel.size * step.repeats}
    return stages


def _can_follow(kernel: Product | Vector, size: int) -> bool:
    """Whether it can work on so many elements as they come."""
    if isinstance(kernel, Product):
        return False
    return kernel.passes <= 1 and kernel.size <= size and kernel.kernel[0] <= max(_POOLED_ROWS, kernel.strides[0])


def _moved(step: Launch, value: Value, is_write: bool) -> float:
    """The elements of a tensor that a launch touches. A slice takes only some, and so does the update of a table."""
    kernel = step.kernel
    whole = value.size * (step.repeats if value.kind in ("constant", "variable") else 1)
    if isinstance(kernel, Product) or kernel.covered.held:
        return whole
    each, per_channel = (
        work.writes + work.narrow_writes if is_write else work.reads + work.narrow_reads
        for work in (kernel.element, kernel.channel)
    )
    return min(whole, round((kernel.size * each + kernel.c * per_channel) * step.repeats))


def _traffic(
    launches: list[list[Launch]], values: dict[str, Value], is_training: bool
) -> tuple[np.ndarray, np.ndarray]:
    found: list[tuple[int, str, int, bool, float]] = []
    for stage, own in enumerate(launches):
        made: set[str] = set()
        for step in own:
            is_product = isinstance(step.kernel, Product)
            for at, name in enumerate(step.reads):
                role = INPUT if step is own[0] else READ
                if is_product:
                    role = BIAS if at > 1 else HELD if at == step.held else INPUT
                is_immediate = values[name].kind == "constant" and values[name].size == 1 and not is_product
                if name not in made and not is_immediate:
                    rows = sum(size for place, size in step.looked_up if place == at)
                    grows = values[name].is_batched or bool(rows and step.batch_axis)
                    found.append((stage, name, role, grows, rows or _moved(step, values[name], False)))
            for name in step.writes:
                found.append((stage, name, WRITE, values[name].is_batched, _moved(step, values[name], True)))
            made.update(step.writes)
    read = {name for _, name, role, *_ in found if role != WRITE}
    biases = {name for _, name, role, *_ in found if role == BIAS}
    found = [each for each in found if each[1] in read or values[each[1]].kind != "temporary"]
    found = [each for each in found if values[each[1]].kind != "scores"]
    numbers = {name: number for number, name in enumerate(dict.fromkeys(name for _, name, *_ in found))}

    def width(name: str) -> int:
        value = values[name]
        if value.kind == "constant":
            return BIAS_WIDTH if name in biases else WEIGHT_WIDTH
        return SUM_WIDTH if is_training and not value.is_batched else ACTIVATION_WIDTH

    def wanted_bits(stage: int, kind: int) -> int:
        own = launches[stage][0].widths
        return {ACTIVATION_WIDTH: own.activation_bits, WEIGHT_WIDTH: own.weight_bits}.get(kind, max(FULL))

    # A tensor is stored once, for the widest stage that reads it. One that none reads is as wide as its writer.
    most_bits = dict.fromkeys(numbers, 0)
    for stage, name, role, *_ in found:
        if role != WRITE or name not in read:
            most_bits[name] = max(most_bits[name], wanted_bits(stage, width(name)))
    tensors = np.zeros(len(numbers), TENSOR)
    for name, number in numbers.items():
        x = values[name]
        tensors[number] = _KINDS.get(x.kind, PARAMETER), width(name), most_bits[name], x.is_batched, 0, 0, 1, x.size
    accesses = np.zeros(len(found), ACCESS)
    for at, (stage, name, role, grows, size) in enumerate(found):
        # Training keeps wide weights, of which the array reads the leading bits.
        is_narrowed = role == HELD and width(name) == SUM_WIDTH
        moved = (WEIGHT_WIDTH, wanted_bits(stage, WEIGHT_WIDTH)) if is_narrowed else (width(name), most_bits[name])
        accesses[at] = stage, numbers[name], role, *moved, grows, size
    _set_lifetimes(tensors, accesses, launches)
    return tensors, accesses


def _set_lifetimes(tensors: np.ndarray, accesses: np.ndarray, launches: list[list[Launch]]) -> None:
    """What a recurrence takes, gives or carries from turn to turn lives through all of its stages."""
    starts, ends = np.arange(len(launches)), np.arange(len(launches))
    for (_, turns), run in itertools.groupby(
        starts.tolist(), lambda at: (launches[at][0].name, launches[at][0].repeats)
    ):
        if turns > 1:
            members = list(run)
            starts[members], ends[members] = members[0], members[-1]
    firsts, lasts = np.full(len(tensors), len(launches)), np.zeros(len(tensors), int)
    np.minimum.at(firsts, accesses["tensor"], accesses["stage"])
    np.maximum.at(lasts, accesses["tensor"], accesses["stage"])
    tensors["first"], tensors["last"] = starts[firsts], ends[lasts]
    is_inner = (starts[firsts] == starts[lasts]) & (tensors["kind"] == TEMPORARY)
    tensors["turns"] = np.where(is_inner, np.array([own[0].repeats for own in launches])[firsts], 1)
