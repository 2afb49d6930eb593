"""A user's own cell, converter or memory: figures at one size or a table of them, and the model that it resembles.

- A size, `technology_nm` or `supply_v` that is left out is that of the chip in the same file. A memory needs `bytes`,
  unless that file chooses it for just one of the two memories.
- A figure that is left out is that of the `like` model. At another size, node or supply, each figure changes as that
  model's does.
- Leakage that is left out keeps its ratio to a stated area or, failing that, to a converter's power at work. The same
  holds for a chip's stated figures, such as `adc_pj`.
- A memory is written as it is read, unless it says otherwise. Global memory takes its time from `global_memory_gb_s`.
- Between the rows of a table, figures go in geometric steps. Beyond them they follow the model, with a warning.
- A cell's time grows with the rows as the model's does. With an analog `compute`, a cell that is not `like: sram`
  spends its `pj` for each input bit of a pass.
- Choosing such a component drops the figures that the chip stated for the old part.
"""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from workbench.core.errors import InputError
from workbench.core.options import check_choice
from workbench.hardware.components.cell import DEVICE_FIGURES
from workbench.hardware.components.technology import NODE_RANGE_NM, SUPPLY_RANGE_V, Component, Technology
from workbench.storage.keys import as_number, check_keys, keyed, shown, whole_number

# Limit: Components of a hardware file, and rows of one's table.
# Refused: Keep fewer rows: those between are interpolated.
MAX_ENTRIES = 100
Model = Callable[[str, int, Technology], Component]  # from a model's name and a size


class _Kind(NamedTuple):
    models: tuple[str, ...]  # the first is the one that a component resembles unless it says otherwise
    size_key: str
    largest_size: int
    figures: tuple[str, ...]


KINDS = {
    "cell": _Kind(("rram", "rram-passive", "pcm", "sram", "mram"), "bits", 32, Component._fields),
    "adc": _Kind(("isaac", "zigzag", "survey", "macro"), "bits", 32, Component._fields[:4]),
    "dac": _Kind(("isaac", "macro"), "bits", 32, Component._fields[:4]),
    "memory": _Kind(("sram", "edram"), "bytes", 2**40, Component._fields),
}
# The fields that may name a component of the user's own: its kind, and the field that sizes it.
CHOOSERS = {
    "cell_type": ("cell", "cell_bits"),
    "dac_model": ("dac", "dac_bits"),
    "adc_model": ("adc", "adc_bits"),
    "local_memory_type": ("memory", "local_memory_bytes"),
    "global_memory_type": ("memory", "global_memory_bytes"),
}


def leakage_following(modelled: Component, stated: Mapping[str, float], is_converter: bool) -> float:
    """Leakage that is not stated. It keeps its ratio to a stated area, or else to a converter's power at work."""
    if "area_um2" in stated and modelled.area_um2:
        return modelled.static_mw * stated["area_um2"] / modelled.area_um2
    pj, ns = stated.get("pj", modelled.pj), stated.get("ns", modelled.ns)
    if is_converter and modelled.pj and ns:
        return modelled.static_mw * (pj / modelled.pj) * (modelled.ns / ns)
    return modelled.static_mw


@dataclass(frozen=True)
class OwnComponent:
    name: str
    kind: str
    like: str
    technology_nm: float
    supply_v: float
    sizes: tuple[int, ...]  # rising
    figures: tuple[tuple[str, tuple[float, ...]], ...]  # each with a value for every size
    devices: tuple[tuple[str, float], ...]

    def priced(self, model: Model, size: int, technology: Technology) -> Component:
        """The figures at the nearest size that was stated, carried to this size and process by the model's laws."""
        nearest = min(max(size, self.sizes[0]), self.sizes[-1])
        process = dataclasses.replace(technology, node_nm=self.technology_nm, supply_v=self.supply_v)
        there = model(self.like, nearest, dataclasses.replace(process, threshold="standard"))
        stated = {name: self._between(values, nearest) for name, values in self.figures}
        stated.setdefault("static_mw", leakage_following(there, stated, self.kind in ("adc", "dac")))
        if self.kind == "memory":
            stated = {f"write_{name}": stated[name] for name in ("ns", "pj") if name in stated} | stated
        # Where the model has no such cost, it has no law for it either, and CMOS in general stands in.
        rough_there, rough_here = (_of_any_cmos(each) for each in (process, technology))
        here = model(self.like, size, technology)
        return Component._make(
            value * (new / old if old else rough_new / rough_old) if old or name in self._stated else new
            for name, value, old, new, rough_old, rough_new in zip(
                Component._fields, there._replace(**stated), there, here, rough_there, rough_here, strict=True
            )
        )

    def outside_table(self, size: int) -> str | None:
        """What to tell the user, if its table does not reach this size."""
        first, last = self.sizes[0], self.sizes[-1]
        if first == last or first <= size <= last:
            return None
        unit = KINDS[self.kind].size_key
        return (
            f"The table of {self.name} covers {first:,} to {last:,} {unit}, and the chip asks for {size:,}. "
            f"Beyond the table its figures follow the {self.like} model."
        )

    def to_dict(self) -> dict[str, Any]:
        rows = [
            {KINDS[self.kind].size_key: size} | {name: values[index] for name, values in self.figures}
            for index, size in enumerate(self.sizes)
        ]
        head = {name: getattr(self, name) for name in ("kind", "like", "technology_nm", "supply_v")}
        return head | dict(self.devices) | (rows[0] if len(rows) == 1 else {"table": rows})

    @property
    def _stated(self) -> set[str]:
        return {name for name, _ in self.figures}

    def _between(self, values: tuple[float, ...], size: int) -> float:
        """In geometric steps, since costs multiply with each bit or each doubling of a memory."""
        if size in self.sizes:
            return values[self.sizes.index(size)]
        at, axis = (math.log(size), np.log(self.sizes)) if self.kind == "memory" else (size, np.array(self.sizes))
        return float(np.exp(np.interp(at, axis, np.log(values))) if all(values) else np.interp(at, axis, values))


def _of_any_cmos(technology: Technology) -> Component:
    part = technology.scaled(1.0, 1.0, 1.0)
    return part._replace(write_ns=part.ns, write_pj=part.pj)


def read_components(given: Any, chip: Callable[[str], Any]) -> tuple[OwnComponent, ...]:
    """The `components` of a hardware file. A size or a process that is left out is that of `chip`, for good."""
    if isinstance(given, tuple) and all(isinstance(each, OwnComponent) for each in given):
        return given
    if len(named := keyed(given, "components")) > MAX_ENTRIES:
        raise InputError(f"components has {len(named):,} entries, over the limit of {MAX_ENTRIES}.")
    return tuple(_read(name, keyed(named[name], f"components.{name:.60}"), chip) for name in sorted(named))


def _read(name: str, keys: dict[str, Any], chip: Callable[[str], Any]) -> OwnComponent:
    where = f"components.{name:.60}."
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name):
        raise InputError(f"Name a component with a letter and up to 39 letters, digits, - and _, not {shown(name)}.")
    if "kind" not in keys:
        raise InputError(f"{where}kind is missing. Choose from {', '.join(KINDS)}.")
    check_choice(f"{where}kind", kind_name := str(keys["kind"]).strip().lower(), KINDS)
    kind, devices = KINDS[kind_name], DEVICE_FIGURES * (kind_name == "cell")
    row_keys = (kind.size_key, *kind.figures)
    check_keys(keys, ("kind", "like", "technology_nm", "supply_v", "table", *row_keys, *devices), where)
    check_choice(f"{where}like", like := str(keys.get("like", kind.models[0])).strip().lower(), kind.models)
    table = [{}] if keys.get("table") is None else keys["table"]
    if not isinstance(table, list | tuple) or not 1 <= len(table) <= MAX_ENTRIES:
        raise InputError(f"{where}table must be a list of 1 to {MAX_ENTRIES} rows, not {shown(table)}.")
    # What stands beside a table holds for every row.
    shared, rows = {key: keys[key] for key in row_keys if key in keys}, {}
    for given in table:
        check_keys(row := keyed(given, f"A row of {where}table"), row_keys, f"{where}table.")
        row = shared | row
        if len(table) > 1 and kind.size_key not in row:
            raise InputError(f"Each row of {where}table needs {kind.size_key}.")
        size = row.pop(kind.size_key) if kind.size_key in row else _size_on_chip(name, kind_name, chip)
        size = whole_number(size, where + kind.size_key, 1, kind.largest_size)
        if size in rows:
            raise InputError(f"{where}table has two rows for {size:,} {kind.size_key}.")
        rows[size] = {key: _number(value, where + key, 0, 1e12) for key, value in row.items()}
    sizes, stated = tuple(sorted(rows)), [key for key in kind.figures if any(key in row for row in rows.values())]
    for size, key in ((size, key) for size in sizes for key in stated if key not in rows[size]):
        raise InputError(f"{where}table has no {key} for {size:,} {kind.size_key}. Give it in every row, or in none.")
    if not stated and not keys.keys() & devices:
        raise InputError(f"{where[:-1]} states no figure. Give any of {', '.join(kind.figures + devices)}.")
    node_nm, supply_v = (
        _number(keys.get(key, chip(key) or 32), where + key, *within)
        for key, within in (("technology_nm", NODE_RANGE_NM), ("supply_v", SUPPLY_RANGE_V))
    )
    figures = tuple((key, tuple(rows[size][key] for size in sizes)) for key in stated)
    noise = tuple((key, _number(keys[key], where + key, 0, 0.5)) for key in devices if key in keys)
    return OwnComponent(name, kind_name, like, node_nm, supply_v, sizes, figures, noise)


def _size_on_chip(name: str, kind: str, chip: Callable[[str], Any]) -> int:
    """A memory could be the local or the global one, whose sizes differ by thousands of times."""
    sized_by = {chooser: field for chooser, (each, field) in CHOOSERS.items() if each == kind}
    chosen = [field for chooser, field in sized_by.items() if len(sized_by) == 1 or chip(chooser) == name]
    if len(chosen) != 1:
        raise InputError(f"components.{name}.{KINDS[kind].size_key} is missing: the size that its figures are for.")
    return int(chip(chosen[0]))


def _number(given: Any, what: str, least: float, most: float) -> float:
    if not least <= (number := as_number(given)) <= most:
        raise InputError(f"{what} must be a number from {least:g} to {most:g}, not {shown(given)}.")
    return number
