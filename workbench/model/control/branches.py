"""`If`: only the branch that is taken is lowered."""

import onnx

from workbench.core.errors import UnsupportedError
from workbench.ir import Layer
from workbench.ir.constants import known_values
from workbench.model.control.walk import Place, Walk


def taken_branch(walk: Walk, condition: str) -> str:
    """The name of its attribute."""
    if not walk.tensors[condition].is_constant:
        raise UnsupportedError(f"a condition known only at run time{walk.advice([condition])}")
    walk.check_stored([walk.tensors[condition]], "condition")
    return "then_branch" if (known_values(walk.tensors[condition], "a condition") > 0).any() else "else_branch"


def take_branch(walk: Walk, proto: onnx.NodeProto, place: Place) -> None:
    layer, key = walk.emitter.layer, taken_branch(walk, place.of(proto.input[0]))
    branch = onnx.helper.get_node_attr_value(proto, key)
    inner = walk.add_subgraph(branch, [], place._replace(path=(layer, key)))
    for output, value in zip(proto.output, branch.output, strict=True):
        if output and (source := inner.of(value.name)) in walk.tensors:
            name = place.of(output)
            walk.tensors[name], walk.types[name] = walk.tensors[source], walk.types[source]
            walk.nodes.append(Layer(layer, "Identity", (source,), (name,), (0,)))
