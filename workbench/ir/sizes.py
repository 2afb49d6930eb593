"""Exact arithmetic on sizes that depend on free dimensions.

A size is a polynomial in atoms: dimensions, floors of quotients, minima and maxima. It is kept in one normal form, so
that equal sizes compare equal and nothing has to be simplified. SymPy sees only the finished sums.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from numbers import Integral
from typing import Any, TypeAlias

from workbench.core.errors import UnsupportedError

# Limit: A dimension, or the batch. Refused: Use a smaller one.
MAX_DIMENSION = 2**31

Dim: TypeAlias = Any  # An int or a `Size`. Code that does only arithmetic on it takes either.
Monomial: TypeAlias = "tuple[Atom, ...]"


class NoFormulaError(UnsupportedError):
    """Something depends on a free dimension in a way that has no formula here."""


class Atom(str):
    """A whole number that polynomials cannot express. As a string it is its own formula, which orders and hashes it.

    The `kind` is dimension (its operands are a name and a step, and it stands for name / step), floor, min or max.
    """

    kind: str
    operands: tuple[Any, ...]
    low: float
    high: float

    @staticmethod
    def size(kind: str, operands: tuple[Any, ...], low: float, high: float, sample: int) -> Size:
        atom = Atom(f"{kind}{operands!r}")
        atom.kind, atom.operands, atom.low, atom.high = kind, operands, low, high
        return Size({(atom,): 1}, sample)


@Integral.register
class Size:
    """A polynomial that is not constant. `sample` is its value in the model that is being traced.

    Coefficients are fractions only on the way from a float scale to the floor that follows it. It never turns into
    an int, and is ordered only where that holds at every binding, so no formula can be true of the sample alone.
    """

    __slots__ = ("_hash", "_results", "sample", "terms")

    def __init__(self, terms: dict[Monomial, Any], sample: Any) -> None:
        self.terms, self.sample, self._hash = terms, sample, 0
        self._results: dict[tuple[Any, ...], Dim] = {}

    def __repr__(self) -> str:
        return " + ".join("*".join((str(factor), *atoms)) for atoms, factor in sorted(self.terms.items()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.terms == other.terms

    def __hash__(self) -> int:
        self._hash = self._hash or hash(frozenset(self.terms.items()))
        return self._hash

    def __lt__(self, other: Dim) -> bool:
        return holds(self - other, operator.lt)

    def __le__(self, other: Dim) -> bool:
        return holds(self - other, operator.le)

    def __gt__(self, other: Dim) -> bool:
        return holds(self - other, operator.gt)

    def __ge__(self, other: Dim) -> bool:
        return holds(self - other, operator.ge)

    def __trunc__(self) -> Dim:
        whole = self // 1
        if whole == self or bounds(self)[0] > -1 and bounds(whole)[0] >= 0:
            return whole
        return maximum(whole, 0) + minimum(-(-self // 1), 0)

    def __add__(self, other: Dim) -> Dim:
        return self if other == 0 else self._once(_plus, other)

    def __sub__(self, other: Dim) -> Dim:
        return self + other * -1

    def __rsub__(self, other: Dim) -> Dim:
        return self * -1 + other

    def __neg__(self) -> Dim:
        return self * -1

    def __mul__(self, other: Dim) -> Dim:
        return self if other == 1 else self._once(Size._times, other)

    def _once(self, function: Callable[[Size, Dim], Dim], other: Dim) -> Dim:
        """The same shapes come again and again."""
        if (result := self._results.get(key := (function, other, sample(other)))) is None:
            result = self._results[key] = function(self, other)
        return result

    def _times(self, other: Dim) -> Dim:
        terms: dict[Monomial, Any] = {}
        for left, a in self.terms.items():
            for right, b in terms_of(other).items():
                atoms = tuple(sorted(left + right)) if right else left
                terms[atoms] = terms.get(atoms, 0) + a * b
        return _normal(terms, self.sample * sample(other))

    def __floordiv__(self, other: Dim) -> Dim:
        return self._once(floor_divide, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - floor_divide(self, other) * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - floor_divide(other, self) * self

    __radd__, __rmul__ = __add__, __mul__


def dimension(name: str, value: int, step: int = 1, least: int = 1) -> Dim:
    """A free dimension that is a multiple of `step`, and is `value` in the traced model."""
    return Atom.size("dimension", (name, step), -(-least // step), MAX_DIMENSION // step, value // step) * step


def sample(size: Dim) -> int:
    return size.sample if isinstance(size, Size) else size


def terms_of(size: Dim) -> dict[Monomial, Any]:
    return size.terms if isinstance(size, Size) else {(): size}


def total(sizes: Iterable[Dim]) -> Dim:
    terms: dict[Monomial, Any] = {(): 0}
    value, sizes = 0, [size for size in sizes if size]
    if len(sizes) == 1 or not varies(*sizes):
        return sum(sizes)
    for size in sizes:
        value += sample(size)
        for atoms, factor in terms_of(size).items():
            terms[atoms] = terms.get(atoms, 0) + factor
    return _normal(terms, value)


def _plus(a: Dim, b: Dim) -> Dim:
    return total((a, b))


def varies(*sizes: Any) -> bool:
    return Size in map(type, sizes)


def holds(difference: Dim, test: Callable[[float, float], bool]) -> bool:
    """`test(difference, 0)`, which must be the same at every binding."""
    low, high = bounds(difference)
    outcomes = {test(low, 0), test(high, 0), *([test(0, 0)] if low <= 0 <= high else [])}
    if len(outcomes) > 1:
        raise NoFormulaError()
    return outcomes.pop()


def bounds(size: Dim) -> tuple[float, float]:
    """A lower and an upper limit that hold at every binding."""
    low = high = 0.0
    for atoms, factor in terms_of(size).items():
        if any(atom.low < 0 for atom in atoms):
            return -math.inf, math.inf
        least, most = math.prod(atom.low for atom in atoms), math.prod(max(atom.high, 1) for atom in atoms)
        low, high = (
            (low + factor * least, high + factor * most) if factor > 0 else (low + factor * most, high + factor * least)
        )
    return low, high


def floor_divide(size: Dim, divisor: Dim) -> Dim:
    """Python's `//`. A divisor that is not constant must be positive."""
    if isinstance(divisor, Size):
        return _divide_by_size(size, divisor)
    if not isinstance(size, Size):
        return size // divisor
    size = size * (1 / Fraction(divisor))
    terms = terms_of(size)
    divisor = math.lcm(*(factor.denominator for factor in terms.values()))
    # Whole multiples leave the floor, so what stays inside has coefficients from 0 to the divisor.
    outside = {atoms: math.floor(factor) for atoms, factor in terms.items()}
    inside = {atoms: int(factor % 1 * divisor) for atoms, factor in terms.items() if factor % 1}
    rest: Dim = _normal(inside, 0)
    value = math.floor(sample(size))
    rest = _floor(rest, divisor) if isinstance(rest, Size) else 0
    return _normal(terms_of(_normal(outside, 0) + rest), value)


def _floor(size: Size, divisor: int) -> Dim:
    """The samples of the parts are not kept up here: the caller sets that of the whole."""
    for atoms, factor in size.terms.items():
        if factor == 1 and len(atoms) == 1 and atoms[0].kind == "floor" and isinstance(atoms[0].operands[1], int):
            # floor((floor(p / a) + q) / b) is floor((p + a q) / (a b)), so a chain of strides stays one floor.
            inner, stride = atoms[0].operands
            return floor_divide(inner + (size - Size({atoms: 1}, 0)) * stride, stride * divisor)
    common = math.gcd(divisor, *(factor for atoms, factor in size.terms.items() if atoms))
    reduced = _normal({atoms: factor // common for atoms, factor in size.terms.items()}, 0)
    divisor //= common
    low, high = (limit // divisor if math.isfinite(limit) else limit for limit in bounds(reduced))
    return Atom.size("floor", (reduced, divisor), low, high, 0)


def _divide_by_size(size: Dim, divisor: Size) -> Dim:
    value = sample(size) // divisor.sample
    # Long division, which ends because each step removes the leading term in a graded order.
    lead, lead_factor = max(divisor.terms.items(), key=_graded)
    quotient: Dim = 0
    rest = size
    while isinstance(rest, Size):
        atoms, factor = max(rest.terms.items(), key=_graded)
        if factor % lead_factor or any(atoms.count(atom) < lead.count(atom) for atom in lead):
            break
        left = list(atoms)
        for atom in lead:
            left.remove(atom)
        part = _normal({tuple(left): factor // lead_factor}, 0)
        quotient, rest = quotient + part, rest - part * divisor
    if rest == 0:
        return _normal(terms_of(quotient), value)
    return Atom.size("floor", (size, divisor), 0 if bounds(size)[0] >= 0 else -math.inf, math.inf, value)


def _graded(term: tuple[Monomial, Any]) -> tuple[int, Monomial]:
    return len(term[0]), term[0]


def ceil_divide(size: Dim, divisor: Dim) -> Dim:
    return (size + divisor - 1) // divisor


def truncated_quotient(size: Dim, divisor: Dim) -> Dim:
    """Rounded towards zero."""
    if not varies(divisor):
        return math.trunc(size * Fraction(1, divisor))
    if size < 0 or divisor < 0:
        raise NoFormulaError()
    return size // divisor


def minimum(a: Dim, b: Dim) -> Dim:
    return _extreme("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    return _extreme("max", a, b)


def _extreme(kind: str, a: Dim, b: Dim) -> Dim:
    pick = max if kind == "max" else min
    if not varies(a, b):
        return pick(a, b)
    low, high = bounds(a - b)
    if low >= 0 or _is_capped(b, a):
        return a if kind == "max" else b
    if high <= 0 or _is_capped(a, b):
        return b if kind == "max" else a
    low, high = map(pick, bounds(a), bounds(b))
    return Atom.size(kind, tuple(sorted((a, b), key=repr)), low, high, pick(sample(a), sample(b)))


def _is_capped(size: Dim, cap: Dim) -> bool:
    """Whether `size` is min(cap, something)."""
    (atoms, factor), *others = terms_of(size).items()
    return not others and factor == len(atoms) == 1 and atoms[0].kind == "min" and cap in atoms[0].operands


class Binding(dict[Atom, int]):
    """Evaluates sizes at some dimensions, and each atom once."""

    def __init__(self, dimensions: Mapping[str, int]) -> None:
        self._dimensions = dimensions

    def __call__(self, size: Dim) -> int:
        return sum(factor * math.prod(self[atom] for atom in atoms) for atoms, factor in terms_of(size).items())

    def __missing__(self, atom: Atom) -> int:
        if atom.kind == "dimension":
            value = self._dimensions[atom.operands[0]] // atom.operands[1]
        else:
            a, b = map(self, atom.operands)
            value = a // b if atom.kind == "floor" else max(a, b) if atom.kind == "max" else min(a, b)
        self[atom] = value
        return value


def _normal(terms: Mapping[Monomial, Any], value: Any) -> Dim:
    kept = {atoms: factor for atoms, factor in terms.items() if factor}
    return Size(kept, value) if any(kept) else kept.get((), 0)
