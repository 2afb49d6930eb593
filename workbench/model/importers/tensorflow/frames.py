"""Reads a while loop from its `Merge` and `LoopCond` nodes: its variables, which of them count, and how far."""

from collections import defaultdict
from typing import NamedTuple

from workbench.model.importers.tensorflow.constants import Constants
from workbench.model.importers.tensorflow.graph import ADDITIONS, MetaGraph, reached, tensor

# Whether the first operand is the smaller while the loop runs, and whether the two may be equal.
_COMPARISONS = {"Less": (1, 0), "LessEqual": (1, 1), "Greater": (-1, 0), "GreaterEqual": (-1, 1)}


class Variable(NamedTuple):
    """`stride` is what each step adds to a counter, and 0 for any other variable."""

    initial: str
    following: str
    stride: int


class Limit(NamedTuple):
    """A counter stops short of `bound + beyond`."""

    counter: str
    bound: str
    beyond: int


class Frame(NamedTuple):
    """`variables` go by the tensors of their `Merge` nodes. `limits` is empty if the data decide when it ends."""

    name: str
    variables: dict[str, Variable]
    limits: list[Limit]

    @property
    def settings(self) -> list[str]:
        """The tensors from which the number of steps follows."""
        return [name for limit in self.limits for name in (self.variables[limit.counter].initial, limit.bound)]


class Frames:
    """Only the loops that are asked for are read, so those of the gradients never are."""

    def __init__(self, graph: MetaGraph, constants: Constants) -> None:
        self._graph, self._constants = graph, constants
        self._frames: dict[str, Frame] = {}
        self._merges = defaultdict(list)
        for merge, condition in graph.loop_of.items():
            self._merges[condition].append(tensor(merge))

    def of(self, name: str) -> Frame | None:
        """The loop of which a tensor is a variable."""
        if not (condition := self._graph.loop_of.get(self._graph.maker(name).name)):
            return None
        if condition not in self._frames:
            variables = {merge: self._variable(merge) for merge in self._merges[condition]}
            tests = self._terms(self._graph.operands(self._graph.nodes[condition])[0], "LogicalAnd")
            limits = [self._limits(test, variables) for test in tests]
            kept = [limit for some in limits for limit in some] if all(limits) else []
            self._frames[condition] = Frame(condition.removesuffix("/LoopCond"), variables, kept)
        return self._frames[condition]

    def shifted(self, name: str) -> tuple[str, int]:
        """As another tensor plus a whole number."""
        node = self._graph.maker(name)
        if node.op in (*ADDITIONS, "Sub"):
            first, second = self._graph.operands(node)
            if node.op != "Sub" and self._graph.maker(first).op == "Const":
                first, second = second, first
            if (shift := self._constants.integer(second)) is not None:
                return first, -shift if node.op == "Sub" else shift
        return name, 0

    def _variable(self, name: str) -> Variable:
        graph = self._graph
        inputs = {graph.maker(other).op: graph.resolved(other) for other in graph.inputs(graph.maker(name))}
        if set(inputs) != {"Enter", "NextIteration"}:
            raise ValueError(f"{graph.maker(name).name} is in a loop, but does not join an Enter and a NextIteration")
        initial, following = inputs["Enter"], inputs["NextIteration"]
        before, stride = self.shifted(following)
        start = self._constants.get(initial)
        is_scalar = graph.maker(initial).op != "Fill" and graph.is_static(initial) if start is None else not start.shape
        return Variable(initial, following, stride if before == name and is_scalar else 0)

    def _terms(self, name: str, op: str) -> list[str]:
        """The operands of a tree of one operator."""
        graph = self._graph
        tree = reached([name], lambda x: graph.operands(graph.maker(x)) if graph.maker(x).op == op else [])
        return [term for term, operands in tree.items() if not operands]

    def _limits(self, test: str, variables: dict[str, Variable]) -> list[Limit]:
        """`dynamic_rnn` stops at the end of its input or of the longest sequence, which fills a full batch."""
        if (node := self._graph.maker(test)).op not in _COMPARISONS:
            return []
        (sign, inclusive), (counter, bound) = _COMPARISONS[node.op], self._graph.operands(node)
        if counter not in variables:
            counter, bound, sign = bound, counter, -sign
        if counter not in variables or variables[counter].stride * sign <= 0:
            return []
        bounds = self._terms(bound, "Minimum" if sign > 0 else "Maximum")
        return [Limit(counter, name, sign * inclusive) for name in bounds if self._graph.is_static(name)]
