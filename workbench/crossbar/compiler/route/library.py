"""What routing works out once for a network, whichever cores it runs on: templates, their prices, tables and recipes.

The mappings that a search tries, and those of neighbouring designs, cut most layers alike, and so share a library.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np

from workbench.crossbar.compiler.lower.network import RowNetwork
from workbench.crossbar.compiler.map.mapping import CoreMapping
from workbench.crossbar.compiler.rates import Rates
from workbench.crossbar.compiler.route.pricing import PRICE, price, priced_figures
from workbench.crossbar.compiler.template import Template
from workbench.hardware.costs import Costs

Function = TypeVar("Function", bound=Callable[..., Any])

COUNTING = 0  # the table 0, 1, 2, ...
_KEPT_BYTES = 2**23  # a larger library is not kept
_ENTRY_BYTES = 600  # roughly, of Python's objects


class Figures(NamedTuple):
    """All that a library's entries may know of the chip. Most are fields of `Rates`."""

    rows: int
    weights_per_row: bytes  # of each layer
    element_bytes: int
    sum_bytes: int
    rob_size: int
    guard_bytes: int
    staging_bytes: int
    same_width: bool  # of partial sums and activations
    longest: int  # of the tables `COUNTING` and `zeros`


class Library:
    """Templates are known by their numbers, and tables by their starts. Both depend on what was routed before."""

    def __init__(self, mapping: CoreMapping, figures: Figures) -> None:
        # The network itself must be free to go.
        self.layers, self.outlines, self.figures = mapping.network.layers, mapping.outline.layers, figures
        self.known: dict[Hashable, Any] = {}
        self.templates: list[Template] = []
        self.zeros = figures.longest
        self._tables = [np.arange(figures.longest), np.zeros(figures.longest, np.int64)]
        self._table_size, self._template_bytes = 2 * figures.longest, 0
        self._prices, self._is_priced, self._priced_for = np.zeros(0, PRICE), np.zeros(0, bool), ""

    def template(self, make: Callable[..., Template], *arguments: Hashable) -> int:
        number = self.known.get(key := (make, arguments))
        if number is None:
            number = self.known[key] = self.add_template(make(*arguments))
        return number

    def add_template(self, template: Template) -> int:
        self.templates.append(template)
        self._template_bytes += template.operations.nbytes
        return len(self.templates) - 1

    def needed_bytes(self) -> tuple[np.ndarray, np.ndarray]:
        """Each template's scratch and staging areas."""
        _, scratch_bytes, staging_bytes = zip(*self.templates, strict=True)
        return np.array(scratch_bytes), np.array(staging_bytes)

    def table(self, key: Hashable, make: Callable[[], np.ndarray]) -> int:
        start = self.known.get(key)
        if start is None:
            start = self.known[key] = self.add_table(make())
        return start

    def add_table(self, table: np.ndarray) -> int:
        self._tables.append(table)
        self._table_size += len(table)
        return self._table_size - len(table)

    def tables(self) -> np.ndarray:
        if len(self._tables) > 1:
            self._tables = [np.concatenate(self._tables)]
        return self._tables[0]

    def prices(self, numbers: np.ndarray, costs: Costs) -> np.ndarray:
        if (figures := priced_figures(costs)) != self._priced_for or not figures:
            self._priced_for, self._is_priced[:] = figures, False
        if added := len(self.templates) - len(self._prices):
            self._prices = np.concatenate([self._prices, np.zeros(added, PRICE)])
            self._is_priced = np.concatenate([self._is_priced, np.zeros(added, bool)])
        wanted = numbers[~self._is_priced[numbers]]
        self._prices[wanted] = price([self.templates[number] for number in wanted.tolist()], costs)
        self._is_priced[wanted] = True
        return self._prices[numbers]

    def size_bytes(self) -> int:
        return _ENTRY_BYTES * len(self.known) + 8 * self._table_size + self._template_bytes + self._prices.nbytes


def kept(make: Function) -> Function:
    """Keeps a function's results in the library that is its first argument."""

    @wraps(make)
    def recall(library: Library, *arguments: Hashable) -> Any:
        found = library.known.get(key := (make, arguments))
        if found is None:
            found = library.known[key] = make(library, *arguments)
        return found

    return cast(Function, recall)


_shelf: WeakKeyDictionary[RowNetwork, Library] = WeakKeyDictionary()


@contextmanager
def borrowed(mapping: CoreMapping, chip: Rates, costs: Costs) -> Iterator[Library]:
    """The network's last library, if it suits the chip. It leaves the shelf meanwhile, so no two threads share one."""
    outline = mapping.outline
    longest = max(outline.layers["firings"].max(), outline.operands["rows"].max(initial=0), chip.crossbars)
    figures = Figures(
        chip.rows, outline.layers["weights_per_row"].tobytes(), chip.element_bytes, chip.sum_bytes, chip.rob_size,
        chip.guard_bytes, chip.staging_bytes, costs.partial_sum_bits == costs.activation_bits, int(longest),
    )  # fmt: skip
    library = _shelf.pop(mapping.network, None)
    if library is None or library.figures != figures:
        library = Library(mapping, figures)
    yield library
    if library.size_bytes() <= _KEPT_BYTES:
        _shelf[mapping.network] = library
