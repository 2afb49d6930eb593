"""The kinds of operation. Every ONNX operator becomes some of these.

The primitives come first, and every back end costs them. Each compound has one expansion into them, in `compounds.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from workbench.ir.types import Tensor
from workbench.ir.views import Reshape, Transpose, View, carry_out

UNARY_FUNCTIONS = (
    "relu", "tanh", "sigmoid", "exp", "log", "sqrt", "rsqrt", "erf", "gelu", "gelu_tanh", "softplus",
    "abs", "sign", "round", "floor", "sin", "cos",
)  # fmt: skip
# Comparisons give 0 or 1. `mask(a, b)` is a where b is not 0, else 0, even for an infinite a.
BINARY_FUNCTIONS = ("add", "sub", "mul", "max", "min", "div", "pow", "fmod", "equal", "less", "mask")


@dataclass(frozen=True, eq=False)
class Operation:
    """Base of the kinds. `layer` names the model's node, and is shared by the operations made from it."""

    layer: str
    inputs: tuple[Tensor, ...]
    output: Tensor

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return (self.output,)

    @property
    def settings(self) -> dict[str, Any]:
        """The fields of its own kind."""
        unused = (key for key in ("causal", "cap", "guarded") if not getattr(self, key, None))
        common = ("layer", "inputs", "output", "parts", *unused)
        return {key: value for key, value in vars(self).items() if key not in common}


@dataclass(frozen=True)
class Window:
    """A sliding window over the last two axes of NCHW. One-dimensional data is N, C, length, 1.

    The output's shape says how many positions there are; whatever a window covers outside the input is padding.
    """

    kernel: tuple[int, int]
    strides: tuple[int, int] = (1, 1)
    dilations: tuple[int, int] = (1, 1)
    pads_before: tuple[int, int] = (0, 0)


@dataclass(frozen=True, eq=False)
class Conv(Operation):
    """Inputs: x as NCHW, weight as (outputs, channels per group, height, width), and optionally a 1-D bias."""

    window: Window
    groups: int = 1
    useful_macs: int | None = None  # Where the weights are padded with zeros, as for a transposed convolution.


@dataclass(frozen=True, eq=False)
class MatMul(Operation):
    """Inputs: a as (..., M, K) and b as (..., K, N), leading axes broadcast, and optionally a constant (N,) bias."""


@dataclass(frozen=True, eq=False)
class Elementwise(Operation):
    """One of `UNARY_FUNCTIONS` or `BINARY_FUNCTIONS`, with NumPy's broadcasting."""

    function: str


@dataclass(frozen=True, eq=False)
class Reduce(Operation):
    """A reduction over sorted, non-negative axes, which stay in the output with size 1."""

    function: Literal["sum", "mean", "max", "min"]
    axes: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Pool(Operation):
    """A reduction over each window of an NCHW input. Padding takes no part; an average is a sum, then a product."""

    function: Literal["sum", "max"]
    window: Window


@dataclass(frozen=True, eq=False)
class Move(Operation):
    """Data movement: each output element is a copy of an input element, or zero."""

    view: View

    def apply(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        """On arrays of any type. Given addresses, it tells where each element comes from."""
        return carry_out(self.view, arrays)

    @property
    def keeps_order(self) -> bool:
        """Whether it leaves every element where it is."""
        if isinstance(self.view, Transpose):
            order = [axis for axis in self.view.axes if self.inputs[0].shape[axis] > 1]
            return order == sorted(order)
        return isinstance(self.view, Reshape)


@dataclass(frozen=True, eq=False)
class Lookup(Operation):
    """Inputs: a table as (entries, width) and indices known only at run time, negative from the end.

    The output has the indices' shape and one more axis, the width.
    """


@dataclass(frozen=True, eq=False)
class Compound(Operation):
    """Base of the operations that stand for several primitives."""


@dataclass(frozen=True, eq=False)
class Softmax(Compound):
    axes: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Norm(Compound):
    """Inputs: x, a scale and a bias. Over `axes`, x loses its mean if `centred`, and gets a mean square of 1."""

    axes: tuple[int, ...]
    epsilon: float
    centred: bool


@dataclass(frozen=True, eq=False)
class Spanning(Compound):
    """A compound whose steps keep their own rows in results. `parts` has the layer of each."""

    parts: tuple[str, ...]


class Causal(NamedTuple):
    """Query i of each head sees the keys up to `past + i`, or only the last `window` of those."""

    queries: int
    past: int
    window: int | None = None

    @property
    def visible(self) -> int:
        """The scores of one head that are not hidden."""
        most = self.window or self.past + self.queries
        growing = min(max(most - self.past, 0), self.queries)
        return growing * self.past + growing * (growing + 1) // 2 + (self.queries - growing) * most

    def mask(self, rows: int, keys: int) -> np.ndarray:
        """What to add to the scores of heads whose queries follow each other."""
        back = self.past + np.arange(rows)[:, None] % self.queries - np.arange(keys)
        return np.where((back >= 0) & (back < (self.window or np.inf)), np.float32(0), np.float32(-np.inf))


@dataclass(frozen=True, eq=False)
class Attention(Spanning):
    """Inputs: queries, transposed keys, values and any masks. It is `softmax(q @ k * scale + masks) @ v`.

    Its steps are the scores, the scale, each mask, the softmax and the mix. Query heads that share their keys are
    the rows of one matrix, so a cache is read once for them all. A mask with fewer rows is repeated for each head.
    """

    scale: float
    causal: Causal | None = None
    cap: float = 0.0  # Unless it is 0, the scaled scores become `cap * tanh(scores / cap)`.
    guarded: bool = False  # Whether a query whose keys are all hidden gets zeros, and not NaN.

    @property
    def visible_share(self) -> float:
        """Of the scores. A fused kernel skips the others."""
        return self.causal.visible / (self.causal.queries * self.inputs[1].shape[-1]) if self.causal else 1.0


@dataclass(frozen=True, eq=False)
class Rounding(Spanning):
    """A Quantize and its Dequantize. Inputs: x, a scale and a zero point. In between, x is from `low` to `high`."""

    low: int
    high: int


@dataclass(frozen=True, eq=False)
class State:
    """In each turn, `previous` is the `following` of the turn before, and at first it is `initial`."""

    previous: Tensor
    initial: Tensor
    following: Tensor


class Turn(NamedTuple):
    """What one of several equal blocks has of its own: its operations' layers, and their constants in order."""

    layers: tuple[tuple[str, ...], ...]
    constants: tuple[Tensor, ...]


@dataclass(frozen=True, eq=False)
class Repeat:
    """A body that runs `count` times, each turn feeding the next through the states.

    With `turns` it stands for equal blocks, and later operations read the last one's tensors.
    Without, it is a recurrence. Its body has only primitives, whose results hold one turn after another along their
    first axis, and its states are (count, rows, width). An operand from outside holds every turn too, unless it is a
    weight or broadcasts along that axis.
    """

    layer: str
    count: int
    states: tuple[State, ...]
    body: tuple[Operation, ...]
    turns: tuple[Turn, ...] = ()

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return *(state.initial for state in self.states), *(x for operation in self.body for x in operation.inputs)

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return *(state.previous for state in self.states), *(operation.output for operation in self.body)
