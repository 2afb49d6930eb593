"""The widths at which the array's operands lie in DRAM, where layers have widths of their own."""

from dataclasses import replace

from workbench.core.layer_bits import FULL, Widths
from workbench.hardware.systolic import SystolicHardware
from workbench.systolic.kernels import Product, Workload, live_of


def as_stored(workload: Workload, chip: SystolicHardware) -> Workload:
    """A tensor is written once, for the widest product that reads it, and every kernel moves it at that width."""
    if all(step.widths == FULL for step in workload.steps):
        return workload
    stored: dict[str, Widths] = {}
    for step in reversed(workload.steps):
        if isinstance(step.kernel, Product):
            wanted = [(name, step.widths) for name in step.reads[:2]]
        else:  # A copy passes on what its readers want.
            copies = () if step.kernel.element.instructions else step.writes
            wanted = [(name, stored[copy]) for copy in copies if copy in stored for name in step.reads]
        for name, widths in wanted:
            stored[name] = Widths(*map(max, widths, stored.get(name, widths)))
    steps = []
    for step in workload.steps:
        names = step.reads[1 - step.held :][:1] if isinstance(step.kernel, Product) else step.writes
        bits = max((stored[x].activation_bits for x in names if x in stored), default=step.widths.activation_bits)
        steps.append(step._replace(widths=step.widths._replace(activation_bits=bits)))
    if workload.live is None:
        return replace(workload, steps=steps)
    spans = {}
    for name, span in workload.spans.items():
        own = stored.get(name, FULL).on(chip)
        shares = own.activation_bits / chip.activation_bits, own.weight_bits / chip.weight_bits, 1
        spans[name] = span._replace(size=span.size * shares[span.column])
    return replace(workload, steps=steps, live=live_of(spans.values(), len(steps)))
