"""A fused operator as the operators that it stands for. Their own rules lower it, so it costs what they do."""

from collections.abc import Sequence
from typing import Any

import onnx
from onnx import TensorProto

from workbench.ir import Tensor, counts
from workbench.ir.emitter import Emitter
from workbench.model.operators.table import OPERATORS, Node

WINDOW = ("auto_pad", "dilations", "kernel_shape", "pads", "strides")


class Steps:
    """Each call applies one operator, and adds its operations to the node's."""

    def __init__(self, e: Emitter, node: Node) -> None:
        self.e, self.node = e, node

    def __call__(self, operator: str, *inputs: Tensor | None, **attributes: Any) -> Tensor:
        return self.outputs(operator, inputs, attributes)[0]

    def outputs(
        self, operator: str, inputs: Sequence[Tensor | None], attributes: dict[str, Any], types: Sequence[int] = ()
    ) -> list[Tensor]:
        """An attribute that is None is left out. The inputs are floats, unless `types` says otherwise."""
        given = {name: value for name, value in attributes.items() if value not in (None, [])}
        proto, start = onnx.helper.make_node(operator, [], ["y"], **given), len(self.e.spelt)
        types = types or [TensorProto.FLOAT] * len(inputs)
        step = Node(proto, onnx.defs.onnx_opset_version(), inputs, types, [False] * len(inputs))
        results = OPERATORS[operator].apply(self.e, step)
        if (flops := OPERATORS[operator].defined_flops(step, results[0])) is None:
            spelt = (each for each in self.e.spelt[start:] if not all(x.is_constant for x in each.inputs))
            flops = sum(counts.flops(each) - 2 * counts.macs(each) for each in spelt)
        self.node.flops = (self.node.flops or 0) + (0 if results[0].is_constant else flops)
        return results

    def attributes(self, *names: str) -> dict[str, Any]:
        """The node's own, to be handed on."""
        return {name: self.node.attribute(name) for name in names}

    def plus(self, x: Tensor, *others: Tensor | None) -> Tensor:
        """The sum with those that are there."""
        for other in filter(None, others):
            x = self("Add", x, other)
        return x
