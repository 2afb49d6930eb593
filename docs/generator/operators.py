"""The ONNX operators that can be costed, with the limits of each."""

from collections import defaultdict

from docs.generator._markdown import table
from workbench.model.operators import OPERATORS

_INTRODUCTION = """\
# Operators

workbench has a rule for each of these ONNX operators, which turns it into the few operations that hardware is costed
for. Any other operator makes the result `unsupported`, with every such node listed. So does an attribute, input or
output that the rule does not handle. You can [write a missing operator yourself](../models.md#your-own-operator).

Three kinds of node need no rule: one that no output depends on, a [branch or loop](../models.md#branches-and-loops),
and a standard operator whose inputs are all small constants, which is computed on loading. Shapes, axes, pads and the
like must be constant once the model has its [sizes](../models.md#sizes)."""


def page() -> str:
    families: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, operator in sorted(OPERATORS.items()):
        families[operator.family][operator.note].append(f"`{name}`")
    parts = [_INTRODUCTION]
    for family, notes in sorted(families.items()):
        parts += [f"## {family}", ", ".join(notes.pop("", []))]
        if notes:
            parts.append(table(["Operator", "Notes"], [[", ".join(names), note] for note, names in notes.items()]))
    return "\n\n".join(filter(None, parts))
