"""Constants whose shape is known at once, and whose numbers are computed only when something reads them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from workbench.core.errors import UnsupportedError
from workbench.ir.sizes import NoFormulaError, sample, varies
from workbench.ir.types import FLOAT32, Element, Role, Tensor

# Limit: Elements in a constant that the model computes from much smaller ones.
# Unsupported: Use a smaller batch or input.
MAX_COMPUTED_ELEMENTS = 2**28
# Limit: Elements in a shape or a table of indices or positions, which is read while the model loads.
# Unsupported: Use a smaller batch or input.
MAX_KNOWN_ELEMENTS = 2**24

_CACHED_ELEMENTS = 4096  # Shapes and scalars are read again and again; weights must not stay in memory.
_GROWTH = 4  # What rearranging a weight may add to it, as for a transposed convolution.
_ADVICE = "Use a smaller batch or input"


def stored(name: str, shape: Sequence[int], read: Callable[[], np.ndarray], element: Element, role: Role) -> Tensor:
    tensor = Tensor(name, tuple(shape), read, element, role)
    if varies(tensor.size) or tensor.size <= _CACHED_ELEMENTS:
        tensor.load = _Formula(tensor.size, read, ())
    return tensor


def computed(name: str, shape: Sequence[int], function: Callable[..., np.ndarray], *operands: Tensor) -> Tensor:
    """A constant that is any function of other constants."""
    role: Role = "weight" if any(operand.role == "weight" for operand in operands) else "constant"
    tensor = Tensor(name, tuple(shape), None, operands[0].element if operands else FLOAT32, role)
    tensor.load = _Formula(tensor.size, function, operands)
    return tensor


def scalar(x: Tensor) -> float | None:
    """The value of a constant that has one element."""
    return float(values.item()) if x.size == 1 and (values := fixed_values(x)) is not None else None


def fixed_values(x: Tensor) -> np.ndarray | None:
    """The numbers of a constant that depends on no free dimension."""
    try:
        return values if x.load and (values := values_of(x)).dtype != object else None
    except NoFormulaError:
        return None


def values_of(tensor: Tensor) -> np.ndarray:
    """A constant's numbers, with narrow integers widened so that arithmetic on them cannot wrap."""
    assert tensor.load
    return _widened(tensor.load())


def known_values(tensor: Tensor, what: str) -> np.ndarray:
    """The numbers of a tensor that a rule needs now."""
    if not tensor.is_constant:
        raise UnsupportedError(f"{what} known only at run time")
    check_known(tensor.size, what)
    return values_of(tensor)


def check_known(count: int, what: str) -> None:
    if not varies(count) and count > MAX_KNOWN_ELEMENTS:
        raise UnsupportedError(f"{count:,} {what}, over the limit of {MAX_KNOWN_ELEMENTS:,}. {_ADVICE}")


def positions(count: int) -> np.ndarray:
    """0, 1, 2... along an axis. Programs compute in float32, which tells no more of them apart."""
    check_known(count, "positions along an axis")
    return np.arange(sample(count))


def _widened(values: np.ndarray) -> np.ndarray:
    values = np.asarray(values)
    return values.astype(np.int32) if values.dtype.kind in "biu" and values.itemsize < 4 else values


def _evaluated(function: Callable[..., np.ndarray], arrays: list[np.ndarray]) -> np.ndarray:
    """The shapes that a graph computes may hold sizes that vary, as objects. Most of NumPy has no meaning for those."""
    if all(array.dtype != object for array in arrays):
        return np.asarray(function(*arrays))
    try:
        result = np.asarray(function(*arrays))
    except (TypeError, AttributeError):
        raise NoFormulaError() from None
    if result.dtype != object or varies(*result.flat):
        return result
    return result.astype(float if any(item % 1 for item in result.flat) else np.int64)


class _Formula:
    """Computes each constant behind it once, and without recursion, since they may form a graph of any depth."""

    __slots__ = ("function", "kept", "operands", "size")

    def __init__(self, size: int, function: Callable[..., np.ndarray], operands: Sequence[Tensor]) -> None:
        self.size, self.function, self.operands = size, function, operands
        self.kept: np.ndarray | None = None

    def __call__(self) -> np.ndarray:
        if self.kept is not None:
            return self.kept
        steps = self._steps()
        readers = Counter(tensor for step in steps for tensor in step.operands)
        if varies(*(step.size for step in steps)):
            raise NoFormulaError()
        largest = max(step.size for step in steps)
        stored_elements = sum(tensor.size for tensor in readers if not isinstance(tensor.load, _Formula))
        if largest > max(MAX_COMPUTED_ELEMENTS, _GROWTH * stored_elements):
            limit = f"{MAX_COMPUTED_ELEMENTS:,}"
            raise UnsupportedError(
                f"it computes a constant of {largest:,} elements, over the limit of {limit}. {_ADVICE}"
            )
        made: dict[object, np.ndarray] = {}
        try:
            for step in steps:
                arrays = (_widened(made[x.load]) if x.load in made else values_of(x) for x in step.operands)
                made[step] = _evaluated(step.function, list(arrays))
                if step.size <= _CACHED_ELEMENTS:
                    step.kept = made[step]
                for tensor in step.operands:
                    readers[tensor] -= 1
                    if not readers[tensor]:
                        made.pop(tensor.load, None)
        except MemoryError:
            raise UnsupportedError(f"a constant of {largest:,} elements does not fit in memory. {_ADVICE}") from None
        return made[self]

    def _steps(self) -> list[_Formula]:
        """Those that are still to be computed, each after its operands."""
        steps, seen, pending = [], {self}, [(self, iter(self.operands))]
        while pending:
            for load in (tensor.load for tensor in pending[-1][1]):
                if isinstance(load, _Formula) and load.kept is None and load not in seen:
                    seen.add(load)
                    pending.append((load, iter(load.operands)))
                    break
            else:
                steps.append(pending.pop()[0])
        return steps
