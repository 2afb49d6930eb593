"""A user's formula. Python's parser reads it, and we walk the tree ourselves, so nothing in it is ever executed.

Arithmetic is in floats, on single values or on arrays. What has no value, such as 1 / 0, is NaN.
"""

from __future__ import annotations

import ast
import functools
import math
import operator
import warnings
from collections.abc import Callable, Collection, Mapping
from graphlib import CycleError, TopologicalSorter
from keyword import iskeyword
from typing import Any

import numpy as np

from workbench.core.errors import InputError
from workbench.core.options import suggestion
from workbench.storage.keys import shown

# Limit: Characters of a formula. Refused: Split it over several derived columns.
MAX_LENGTH = 1000
# Limit: Levels of nesting in a formula. Refused: Split it over several derived columns.
MAX_DEPTH = 100

_CONSTANTS = {"pi": math.pi, "true": True, "false": False, "none": None}
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_ORDERS = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}
_MATCHES = {ast.Eq: True, ast.Is: True, ast.In: True, ast.NotEq: False, ast.IsNot: False, ast.NotIn: False}
_OF_ONE = {name: getattr(np, name) for name in ("abs", "sqrt", "exp", "log", "log2", "log10", "ceil", "floor", "round")}
_OF_SEVERAL = {"min": np.minimum, "max": np.maximum}
_ALLOWED = "A formula has names, numbers, + - * / // % **, comparisons, and, or, not, if and else, and functions"

# What a name stands for: None for a number or a switch, and for text the words that it can be, if they are known.
Kinds = Mapping[str, Collection[str] | None]


class Formula:
    """`what` names it in messages, such as "`where`". Making one checks all that does not depend on its names."""

    def __init__(self, text: Any, what: str) -> None:
        if isinstance(text, int | float):  # as YAML reads a formula that is one number
            text = str(text)
        if not isinstance(text, str) or not text.strip():
            raise InputError(f"{what} must be a formula in text, such as 'core_count * 2', not {shown(text)}.")
        if len(text) > MAX_LENGTH:
            raise InputError(f"{what} has {len(text):,} characters, and a formula has at most {MAX_LENGTH:,}.")
        self.text, self._what = " ".join(text.split()), what
        if "#" in self.text:  # Python would drop the rest in silence, later lines too
            raise self._error(self.text.index("#"), "a formula has no comments")
        try:
            with warnings.catch_warnings(action="ignore"):
                self._tree = ast.parse(self.text, mode="eval").body
        except (SyntaxError, ValueError) as error:
            at = min((getattr(error, "offset", 0) or len(self.text) + 1) - 1, len(self.text))
            hint = ". Compare with ==" * (self.text[at : at + 1] == "=")
            raise self._error(at, f"{getattr(error, 'msg', error)}".rstrip(".?") + hint) from None
        self._places: dict[str, ast.Name] = {}
        self._check_form(self._tree, 0)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._places)

    @property
    def canonical(self) -> str:
        """The same for texts that differ only in spaces and spare brackets."""
        return ast.unparse(self._tree)

    def refusal(self, name: str, why: str) -> InputError:
        """An error that points at one of its names."""
        return self._error(self._places[name], why)

    def check(self, kinds: Kinds) -> None:
        """Refuse a name that is not among `kinds`, and arithmetic on text."""
        for name in self.names:
            if name not in kinds:
                is_word = any(name.lower() in map(str.lower, words or ()) for words in kinds.values())
                hint = " As text, it needs quotes." if is_word else suggestion(name, kinds)
                raise self.refusal(name, f"{name!r} is unknown.{hint}")
        self._is_text(self._tree, kinds)

    def check_number(self, kinds: Kinds) -> None:
        self.check(kinds)
        self._need_number(self._tree, kinds)

    def check_condition(self, kinds: Kinds, switches: Collection[str]) -> None:
        self.check(kinds)
        if not _is_condition(self._tree, switches):
            raise self._error(self._tree, "this is no condition. Compare it with something, as in core_count <= 64")

    def can_be_negative(self, signed: Collection[str]) -> bool:
        """By its form alone, if only the names in `signed` can."""
        return _can_be_negative(self._tree, signed)

    def __call__(self, values: Mapping[str, Any]) -> Any:
        with np.errstate(all="ignore"):
            return _value(self._tree, values)

    def number(self, values: Mapping[str, Any]) -> Any:
        """Its value as a float, or as an array of them."""
        value = _number(self(values))
        return value if np.ndim(value) else float(value)

    def _check_form(self, node: ast.expr, depth: int) -> None:
        parts: list[ast.expr] = []
        match node:
            case _ if depth > MAX_DEPTH:
                raise self._error(node, f"a formula is at most {MAX_DEPTH} operations deep")
            case ast.Constant(value=int() | float() as number) if not abs(number) < 1e308:
                raise self._error(node, "this number is too large")
            case ast.Constant(value=int() | float() | str() | None):
                pass
            case ast.Name(id=name):
                if name.lower() not in _CONSTANTS:
                    self._places.setdefault(name, node)
            case ast.BinOp(op=ast.BitXor()):
                raise self._error(self._after(node.left, "^"), "write a power as **, not ^")
            case ast.BinOp(op=op) if type(op) in _ARITHMETIC:
                parts = [node.left, node.right]
            case ast.UnaryOp(op=ast.Not() | ast.USub() | ast.UAdd()):
                parts = [node.operand]
            case ast.BoolOp():
                parts = node.values
            case ast.IfExp():
                parts = [node.body, node.test, node.orelse]
            case ast.Compare():
                parts = [node.left]
                for comparison, right in zip(node.ops, node.comparators, strict=True):
                    listed = isinstance(comparison, ast.In | ast.NotIn)
                    if listed and not (_is_list(right) and right is node.comparators[-1]):
                        raise self._error(right, "`in` takes a list, such as [64, 128]")
                    parts += _members(right) if listed else [right]
            case ast.Call(func=ast.Name(id=name), keywords=[]) if name.lower() in _OF_ONE | _OF_SEVERAL:
                parts, takes_one = node.args, name.lower() in _OF_ONE
                if not parts or (len(parts) == 1) != takes_one:
                    raise self._error(node, f"{name} takes {'one number' if takes_one else 'two numbers or more'}")
            case ast.Call():
                raise self._error(node, f"the only functions are {', '.join(_OF_SEVERAL | _OF_ONE)}")
            case ast.Tuple(elts=[first, _, *_]):
                raise self._error(self._after(first, ","), "a comma cannot stand here. Write numbers as 1024 or 0.5")
            case _:
                raise self._error(node, f"{shown(ast.get_source_segment(self.text, node))} is not allowed. {_ALLOWED}")
        for part in parts:
            self._check_form(part, depth + 1)

    def _is_text(self, node: ast.expr, kinds: Kinds) -> bool:
        match node:
            case ast.Constant():
                return isinstance(node.value, str)
            case ast.Name():
                return kinds.get(node.id) is not None
            case ast.IfExp():
                self._need_number(node.test, kinds)
                return any([self._is_text(node.body, kinds), self._is_text(node.orelse, kinds)])
            case ast.Compare():
                sides = [node.left, *node.comparators]
                texts = {member for side in sides for member in _members(side) if self._is_text(member, kinds)}
                for left, op, right in zip(sides, node.ops, node.comparators, strict=False):
                    for member in _members(right):
                        self._check_comparison((left, member), texts, type(op) in _ORDERS, kinds)
            case _:
                for part in node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node):
                    if isinstance(part, ast.expr):
                        self._need_number(part, kinds)
        return False

    def _check_comparison(self, pair: tuple[ast.expr, ...], texts: set[ast.expr], orders: bool, kinds: Kinds) -> None:
        if len(texts.intersection(pair)) == 1 and not any(map(_is_none, pair)):
            raise self._error(pair[1], "this compares text with a number")
        for one, other in pair, pair[::-1]:
            if orders and one in texts:
                raise self._error(one, "text has no order, so compare it with == or !=")
            match one, other:
                case ast.Name(id=name), ast.Constant(value=str(word)) if kinds.get(name):
                    words = kinds[name] or ()
                    if word.lower() not in map(str.lower, words):
                        raise self._error(other, f"{name} is never {word!r}. It is one of {', '.join(words)}")

    def _need_number(self, node: ast.expr, kinds: Kinds) -> None:
        if self._is_text(node, kinds):
            raise self._error(node, f"{ast.unparse(node)} is text, and a number is needed")

    def _after(self, node: ast.expr, symbol: str) -> int:
        return self.text.index(symbol, self._characters(node.end_col_offset or 0))

    def _characters(self, offset_bytes: int) -> int:
        return len(self.text.encode()[:offset_bytes].decode())

    def _error(self, place: ast.expr | int, why: str) -> InputError:
        at = place if isinstance(place, int) else self._characters(place.col_offset)
        why += "." * (not why.endswith((".", "?")))
        return InputError(f"In {self._what}, at column {at + 1}: {why}\n  {self.text}\n  {' ' * at}^")


def in_order(formulas: Mapping[str, Formula], sets: Callable[[str, str], bool] = operator.eq) -> dict[str, Formula]:
    """Each after those that it reads. `sets` says whether the formula of one name gives another its value."""
    reads = {
        name: {other: term for term in formula.names for other in formulas if sets(other, term)}
        for name, formula in formulas.items()
    }
    try:
        return {name: formulas[name] for name in TopologicalSorter(reads).static_order()}
    except CycleError as error:
        read, name = error.args[1][:2]
        why = f"{name} would follow itself" + f", by way of {read}" * (read != name)
        raise formulas[name].refusal(reads[name][read], why) from None


def is_name(text: object) -> bool:
    """Whether a formula could read it."""
    return isinstance(text, str) and text.isidentifier() and not (iskeyword(text) or text.lower() in _CONSTANTS)


def _is_list(node: ast.expr) -> bool:
    return isinstance(node, ast.Tuple | ast.List | ast.Set)


def _members(node: Any) -> list[ast.expr]:
    return node.elts if _is_list(node) else [node]


def _is_none(node: ast.expr) -> bool:
    return ast.unparse(node).lower() in ("none", "'none'")


def _is_condition(node: ast.expr, switches: Collection[str]) -> bool:
    if isinstance(node, ast.IfExp):
        return _is_condition(node.body, switches) and _is_condition(node.orelse, switches)
    negated = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
    word = ast.unparse(node).lower()
    return negated or isinstance(node, ast.Compare | ast.BoolOp) or word in ("true", "false", *switches)


def _can_be_negative(node: ast.expr, signed: Collection[str]) -> bool:
    match node:
        case _ if not any(isinstance(part, ast.Name) for part in ast.walk(node)):
            with np.errstate(all="ignore"):
                return bool(_number(_value(node, {})) < 0)
        case ast.Name():
            return node.id in signed
        case ast.Compare() | ast.BoolOp() | ast.UnaryOp(op=ast.Not()):
            return False
        case ast.BinOp(op=ast.Pow()):
            return _can_be_negative(node.left, signed)
        case ast.BinOp(op=op) if not isinstance(op, ast.Sub):
            return _can_be_negative(node.left, signed) or _can_be_negative(node.right, signed)
        case ast.IfExp():
            return _can_be_negative(node.body, signed) or _can_be_negative(node.orelse, signed)
        case ast.Call(func=ast.Name(id=name)) if not name.lower().startswith("log"):
            return name.lower() not in ("abs", "sqrt", "exp") and any(_can_be_negative(x, signed) for x in node.args)
    return True


def _value(node: Any, values: Mapping[str, Any]) -> Any:
    def number(part: ast.expr) -> Any:
        return _number(_value(part, values))

    match node:
        case ast.Name(id=name):
            return _CONSTANTS[name.lower()] if name.lower() in _CONSTANTS else values.get(name)
        case ast.Constant():
            return node.value
        case ast.BinOp():
            return _finite(_ARITHMETIC[type(node.op)](number(node.left), number(node.right)))
        case ast.Compare():
            sides = [[_value(member, values) for member in _members(side)] for side in (node.left, *node.comparators)]
            return functools.reduce(np.logical_and, map(_compared, sides, node.ops, sides[1:]))
        case ast.BoolOp():
            joined = np.logical_and if isinstance(node.op, ast.And) else np.logical_or
            return functools.reduce(joined, (_truth(number(part)) for part in node.values))
        case ast.UnaryOp(op=ast.Not()):
            return np.logical_not(_truth(number(node.operand)))
        case ast.UnaryOp():
            return _ARITHMETIC[type(node.op)](number(node.operand))
        case ast.IfExp():
            if np.ndim(test := _truth(number(node.test))):
                return np.where(test, _value(node.body, values), _value(node.orelse, values))
            return _value(node.body if test else node.orelse, values)
    name, numbers = node.func.id.lower(), map(number, node.args)
    return _finite(_OF_ONE[name](*numbers)) if name in _OF_ONE else functools.reduce(_OF_SEVERAL[name], numbers)


def _compared(left: list[Any], op: ast.cmpop, right: list[Any]) -> Any:
    """Each side is one value, or the members of the list after `in`."""
    if type(op) in _ORDERS:
        return _ORDERS[type(op)](_number(left[0]), _number(right[0]))
    equal = (_spelt(left[0]) == _spelt(member) for member in right)
    return functools.reduce(np.logical_or, equal, np.False_) == _MATCHES[type(op)]


def _spelt(value: Any) -> Any:
    """So that letter case does not matter, and an optional field that is not set is "none"."""
    if isinstance(value, np.ndarray):
        return np.frompyfunc(_spelt, 1, 1)(value) if value.dtype.kind in "OU" else value
    return str(value).lower() if isinstance(value, str | None) else value


def _number(value: Any) -> Any:
    return np.asarray(value, float) if isinstance(value, np.ndarray) else np.float64(value)


def _finite(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return np.where(np.isfinite(value), value, np.nan)
    return value if math.isfinite(value) else math.nan


def _truth(number: Any) -> Any:
    return abs(number) > 0  # which NaN is not
