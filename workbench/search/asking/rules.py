"""The rules of one base chip's space: fields that follow others, and conditions that a point must meet."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from workbench.core.errors import InputError
from workbench.search import designs
from workbench.search.asking.formula import Formula, in_order
from workbench.search.space import Point

if TYPE_CHECKING:
    from workbench.hardware import Hardware


class Rules:
    def __init__(
        self,
        chip: Hardware,
        varied: Collection[str],
        tied: Mapping[str, str],
        where: Iterable[str],
        fixed_sizes: Callable[[], Mapping[str, int | None]],
    ) -> None:
        """`fixed_sizes` may have to load the models, so it is called only if a formula reads one."""
        self.chip = chip
        self.conditions = [Formula(text, "`where`") for text in where]
        ties = {name: Formula(text, f"the formula of {name}") for name, text in tied.items()}
        self.ties = in_order(ties, lambda name, term: term not in varied and chip._overwrites(name, term))
        moved, knobs = [*varied, *tied], chip._knobs()
        read = {name for formula in (*self.conditions, *self.ties.values()) for name in formula.names}
        others = read - {*moved, *knobs, "hardware"}
        self._sizes = {name: size for name, size in fixed_sizes().items() if name in others} if others else {}
        # Reading these takes the whole design, which is a thousand times slower than reading the base's value.
        self._following = {
            name
            for name in read
            if name in knobs and (knobs[name].optional or any(chip._overwrites(each, name) for each in moved))
        }

    def completed(self, point: Point) -> Point:
        """With the tied values. Raises an InputError if a field cannot take its own."""
        return point | self._converted(self._with_ties(point))

    def allow(self, point: Point) -> bool:
        """A design whose fields contradict each other is let through, to become a row that says so."""
        try:
            values = self._with_ties(point)
            return all(condition(self._terms(condition, values)) for condition in self.conditions)
        except InputError:
            return True

    def _with_ties(self, point: Point) -> dict[str, Any]:
        values = dict(point)
        for name, formula in self.ties.items():
            value = formula(self._terms(formula, values))
            value = value.item() if hasattr(value, "item") else value
            # 0.1 * 3 * 10 is a whole number to whoever wrote it.
            value = float(f"{value:.15g}") if isinstance(value, float) else value
            values[name] = int(value) if isinstance(value, float) and value.is_integer() else value
        return values

    def _converted(self, values: Mapping[str, Any]) -> Point:
        converted = {}
        for name in filter(values.__contains__, self.ties):
            try:
                converted[name] = designs.convert(self.chip, name, values[name], dimensions=[name])
            except InputError as error:
                raise InputError(f"{error} It is tied to {self.ties[name].text}.") from None
        return converted

    def _terms(self, formula: Formula, values: Mapping[str, Any]) -> dict[str, Any]:
        chip, others = self.chip, [name for name in formula.names if name not in values]
        if self._following.intersection(others):
            chip = designs.chip_at(chip, {**values, **self._converted(values)})
        known = {"hardware": chip.name, **self._sizes}
        return {name: known[name] if name in known else getattr(chip, name) for name in others} | dict(values)
