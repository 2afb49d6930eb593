"""A TensorFlow graph as it runs in inference: without identities, dropout, noise and the branches for training."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Any

VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
ADDITIONS = ("Add", "AddV2")
GATHERS = ("Gather", "GatherV2", "ResourceGather")
SHAPE_ONLY = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike", "TensorArraySizeV3")

_FEEDER = re.compile(r"Placeholder(V2)?|QueueDequeue.*|IteratorGetNext.*|Unstage")
_ALIASES = ("Identity", "StopGradient", "Snapshot", "ReadVariableOp", "CheckNumerics", "PlaceholderWithDefault")
_ROUTING = ("Enter", "RefEnter", "NextIteration", "Switch", "RefSwitch")
_NOISE = ("RandomStandardNormal", "TruncatedNormal")


def tensor(name: str) -> str:
    """An input's name with its output index always written."""
    return name if ":" in name else f"{name}:0"


def is_feeder(node: Any) -> bool:
    return bool(_FEEDER.fullmatch(node.op))


def reached(starts: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> dict[str, list[str]]:
    """Every name that some lead to, themselves included, each with its neighbours."""
    found: dict[str, list[str]] = {}
    pending = list(starts)
    while pending:
        if (name := pending.pop()) not in found:
            found[name] = list(neighbours(name))
            pending += found[name]
    return found


class MetaGraph:
    """`loop_of` has the `LoopCond` of each `Merge` that is a loop's variable. Any other `Merge` ends a conditional."""

    def __init__(self, nodes: Iterable[Any]) -> None:
        self.nodes = {node.name: node for node in nodes}
        conditions = {name for name, node in self.nodes.items() if node.op == "LoopCond"}
        switched = ([name.partition(":")[0] for name in x.input] for x in self.nodes.values() if x.op == "Switch")
        self.loop_of = {names[0]: names[1] for names in switched if conditions.intersection(names[1:2])}
        self._resolved: dict[str, str] = {}
        self._truths: dict[str, bool | None] = {}

    def maker(self, name: str) -> Any:
        stem = name.lstrip("^").partition(":")[0]
        if stem not in self.nodes:
            raise ValueError(f"it has no node {stem!r}")
        return self.nodes[stem]

    def inputs(self, node: Any) -> list[str]:
        """Without control edges."""
        return [tensor(name) for name in node.input if not name.startswith("^")]

    def operands(self, node: Any) -> list[str]:
        """What a node reads in inference. For a conditional, its condition and then its true and false results."""
        if is_feeder(node) or node.op == "TensorArrayV3":
            return []
        is_conditional = node.op == "Merge" and node.name not in self.loop_of
        return list(map(self.resolved, self._branches(node) if is_conditional else self.inputs(node)))

    def values(self, node: Any) -> list[str]:
        """The operands of which it needs more than the shape."""
        return [] if node.op in SHAPE_ONLY else self.operands(node)

    def rank(self, name: str) -> int | None:
        """If the file notes it."""
        shapes = self.maker(name).attr["_output_shapes"].list.shape[int(name.partition(":")[2]) :]
        return len(shapes[0].dim) if shapes and not shapes[0].unknown_rank else None

    def ancestors(self, names: Iterable[str], inputs: Callable[[Any], Sequence[str]]) -> dict[str, list[str]]:
        """The nodes behind some tensors, as far as the feeders, each with the nodes that it reads."""

        def earlier(name: str) -> list[str]:
            return [] if is_feeder(node := self.nodes[name]) else [self.maker(other).name for other in inputs(node)]

        return reached((self.maker(name).name for name in names), earlier)

    def ordered(self, earlier: Mapping[str, list[str]]) -> list[Any]:
        """In the file's order, if that can be run."""
        names = [name for name in self.nodes if name in earlier]
        place = {name: at for at, name in enumerate(names)}
        if any(place[other] >= place[name] for name in names for other in earlier[name]):
            names = list(TopologicalSorter(earlier).static_order())
        return [self.nodes[name] for name in names]

    def is_static(self, name: str) -> bool:
        """Whether it follows from constants and shapes alone."""
        behind = map(self.maker, self.ancestors([name], self.values))
        return not any(is_feeder(node) or node.op in VARIABLES or node.name in self.loop_of for node in behind)

    def resolved(self, name: str) -> str:
        """The tensor that this one is in inference."""
        if name not in self._resolved:
            chain = []
            for other in self._chain(name):
                chain.append(other)
                if other in self._resolved:
                    break
            self._resolved |= dict.fromkeys(chain, self._resolved.get(chain[-1], chain[-1]))
        return self._resolved[name]

    def _chain(self, name: str) -> Iterator[str]:
        for _ in self.nodes:
            yield name
            if not (name := self._same_as(self.maker(name))):
                return
        raise ValueError(f"{name} is on a cycle")

    def _same_as(self, node: Any) -> str:
        """The earlier tensor that a node only passes on, if it does."""
        inputs = self.inputs(node)
        if node.op in (*_ALIASES, *_ROUTING):
            if not inputs:
                raise ValueError(f"{node.name} has no input")
            return inputs[0]
        if node.op == "Merge" and node.name not in self.loop_of:
            condition, true, false = self._branches(node)
            if (truth := self._truth(condition)) is None:
                return true if self.resolved(true) == self.resolved(false) else ""
            return true if truth else false
        if kept := self._dropped_from(node):
            scaled = self.maker(kept)
            return self.inputs(scaled)[0] if scaled.op in ("RealDiv", "Div", "Mul") else kept
        if node.op in ADDITIONS and self._is_noise(inputs[1]):
            return inputs[0]
        return inputs[0] if node.op in GATHERS and self._is_unmasked(inputs[1]) else ""

    def _branches(self, merge: Any) -> list[str]:
        found = {index: (condition, name) for name in self.inputs(merge) for condition, index in self._switch(name)}
        if set(found) != {"0", "1"}:
            raise ValueError(f"{merge.name} joins neither a loop nor the two branches of a conditional")
        return [*found["1"], found["0"][1]]

    def _switch(self, name: str) -> list[tuple[str, str]]:
        """The condition of the branch that a tensor is in, and which output of its `Switch` that branch reads."""
        depth = 0  # Of the conditionals and loops within the branch.
        for _ in self.nodes:
            if not (node := self.maker(name)).input:
                break
            if node.op in ("Switch", "RefSwitch") and self.maker(node.input[0]).name not in self.loop_of:
                if not depth:
                    return [(self.inputs(node)[1], name.partition(":")[2])]
                depth -= 1
            depth += node.op == "Merge" and node.name not in self.loop_of
            name = tensor(node.input[0])
        return []

    def _truth(self, name: str) -> bool | None:
        """A flag such as `is_training` is false, and so is a toss of a coin. None if only the data can tell."""
        if name not in self._truths:
            self._truths[name] = self._decided(name)
        return self._truths[name]

    def _decided(self, name: str) -> bool | None:
        makers = [self.maker(other) for other in self._chain(name)]
        if any(node.op.startswith("Placeholder") or node.op in VARIABLES for node in makers):
            return False
        if (node := makers[-1]).op == "Const":
            return any(node.attr["value"].tensor.bool_val) or any(node.attr["value"].tensor.tensor_content)
        if node.op not in ("LogicalNot", "LogicalAnd", "LogicalOr"):
            behind = self.ancestors([node.name], lambda x: [] if x.name in self.loop_of else self.values(x))
            return False if any(self.nodes[other].op == "RandomUniform" for other in behind) else None
        truths, deciding = set(map(self._truth, self.inputs(node))), node.op == "LogicalOr"
        if node.op == "LogicalNot":
            return None if None in truths else False in truths
        return deciding if deciding in truths else None if None in truths else not deciding

    def _dropped_from(self, node: Any) -> str:
        """What a dropout masks. Older TensorFlow multiplies by the mask, and newer selects with it."""
        inputs = self.inputs(node)
        if node.op == "SelectV2" and self.maker(inputs[2]).op == "Const" and self._is_random_mask(inputs[0]):
            return inputs[1]
        return inputs[0] if node.op == "Mul" and self._is_random_mask(inputs[1]) else ""

    def _is_random_mask(self, name: str) -> bool:
        layer = {name}
        if self.maker(name).op not in ("Floor", "Cast", "GreaterEqual"):
            return False
        for _ in range(4):
            layer = {earlier for other in layer for earlier in self.inputs(self.maker(other))}
            if any(self.maker(other).op == "RandomUniform" for other in layer):
                return True
        return False

    def _is_noise(self, name: str) -> bool:
        """Random numbers, scaled and shifted by settings. A spread that the network computes is no mere noise."""
        for _ in range(4):
            if (node := self.maker(name)).op not in (*ADDITIONS, "Mul"):
                break
            varying = [other for other in self.inputs(node) if not self._is_setting(other)]
            if len(varying) != 1:
                return False
            name = varying[0]
        return node.op in _NOISE

    def _is_setting(self, name: str) -> bool:
        node = self.maker(name)
        node = self.maker(self.resolved(name)) if node.op in (*_ALIASES, *_ROUTING) else node
        return node.op == "Const" or (node.op == "Placeholder" and not node.attr["shape"].shape.dim)

    def _is_unmasked(self, indices: str) -> bool:
        """Whether these are the places that `boolean_mask` keeps. It drops padding, and a full batch has none."""
        node = self.maker(indices)
        return node.op == "Squeeze" and self.maker(self.inputs(node)[0]).op == "Where"
