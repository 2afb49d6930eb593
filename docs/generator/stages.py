"""What each stage of the crossbar compiler prints for a network of two layers."""

import contextlib
import tempfile

from workbench.evaluation import STAGES, dump_stage

_MOST_LINES = 28
_EXAMPLE = """\
import workbench as wb

net = wb.Builder("two")
x = net.conv(net.input([2, 3, 3]), 4, kernel=2, activation="relu", name="conv")
net.build(net.dense(net.flatten(x), 3, name="dense")).save("two.onnx")
wb.load_hardware("isaac", core_count=2, crossbar_count=1).save("two-cores.yaml")"""
_INTRODUCTION = f"""\
# The compiler's stages

This page follows one network through the [crossbar compiler](../methods/compiler.md). It has a convolution and a dense
layer, and the chip has two cores with one crossbar each.

```python
{_EXAMPLE}
```

`--dump` prints what a stage makes, and `wb.dump_stage(model, hardware, stage)` returns the same text. It is for
reading, and its layout may change. `graph` and `lower` print even if the chip is too small.

```sh
workbench compile two.onnx --hw two-cores.yaml --dump map
```"""
_READING = {
    "graph": """\
This is `model.graph()`, which is the same for every chip. Each line is an operation, with its layer's name after the
`#`. A star marks the batch axis.""",
    "lower": """\
Each `L` is a layer, and sizes are rows x pixels x channels. Each `x` is an operand, with what one firing reads and the
fewest rows that must be held. A dry run finds those, so that the network cannot deadlock. Each `y` is a step: first the
*head*, such as a product on crossbars, and then the element-wise ones.

The ReLU has joined the convolution. The flattening has gone, since `dense` reads both rows of `L0` as they are, with
its weights reordered.""",
    "map": """\
A line is a shard, with the ranges of its layer that it makes and reads. There are three kinds of copy of the weights.
*Shifts* let one `mvmul` make several pixels, *replicas* fire side by side where `rob_size` allows, and copies on other
cores take tokens or samples in *turns*.

`conv` has 2 shifts, so one `mvmul` makes a whole row. `memory_bytes` is the mapper's allowance, not what is used.""",
    "route": """\
A buffer lies in a core's local memory, or in global memory among the constants or in the sample's *frame*. A *counter*
holds nothing, and only puts its readers after its writers.

A stream reads (`:r`) or writes (`:w`) a buffer, or only takes an address from it. All order between streams follows
from these uses. `S4` carries the two rows of `conv` from core 0 to core 1. `does` shows a stream's first list of
operations, and rows that meet padding have others. The rows of `B4` and `B8` have room after them, because an `mvmul`
reads a whole crossbar's height.""",
    "schedule": """\
A line is one firing. A transfer also has the times at the core that receives it, its *peer*. The three multiplications,
`S1` twice and then `S5`, are nearly all of the latency.""",
    "emit": """\
These are the [instructions](instructions.md), by core and layer. Registers are reused, to save `sldi`.""",
}


def dumps() -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        exec(_EXAMPLE, {})
        return {stage: dump_stage("two.onnx", "two-cores.yaml", stage) for stage in STAGES}


def page() -> str:
    parts = [_INTRODUCTION]
    for stage, dump in dumps().items():
        lines = dump.splitlines()
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES:] = [f"... and {len(lines) - _MOST_LINES} more lines"]
        parts += [f"## {stage.capitalize()}", "\n".join(["```text", *lines, "```"]), _READING[stage]]
    return "\n\n".join(parts)
