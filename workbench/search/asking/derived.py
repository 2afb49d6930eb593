"""Checking the columns of a user's own."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from workbench.core.errors import InputError
from workbench.core.options import FIDELITIES
from workbench.core.result import COLUMNS
from workbench.search.asking.bases import check_stated, kinds_of
from workbench.search.asking.formula import Formula, in_order, is_name
from workbench.search.asking.scopes import Chips
from workbench.search.goals import MEASURED
from workbench.search.sizes import dimensions_of
from workbench.storage.keys import shown

if TYPE_CHECKING:
    from workbench.model import Model

_OF_TABLES = ("trial", "within_limits", "on_front", "front_share", "within_limits_share", "twin", "rate_samples_s")


def checked_derived(
    given: Any, chips: Chips, moved: Collection[str], models: Sequence[Model], has_rate: bool
) -> dict[str, Formula]:
    """Each after those that it reads. `moved` are the varied and the tied names."""
    if not isinstance(given, Mapping):
        raise InputError(f"`derived` must be a dict such as {{'edp': 'energy_pj * latency_ms'}}, not {shown(given)}.")
    formulas = {name: Formula(text, f"the formula of {name}") for name, text in given.items()}
    kinds: dict[str, Collection[str] | None] = dict.fromkeys([*MEASURED, "batch", *["rate_samples_s"] * has_rate])
    for chip in chips.values():
        for name, words in kinds_of(chip, moved, chips).items():
            kinds[name] = words and [*(kinds.get(name) or ()), *words]
    if any(name not in kinds and name not in formulas for formula in formulas.values() for name in formula.names):
        kinds = {name: None for model in models for name in dimensions_of(model)} | kinds
    for name, formula in formulas.items():
        if not is_name(name):
            raise InputError(f"A derived column needs a name of letters, digits and underscores, not {shown(name)}.")
        fidelity, _, rest = name.partition("_")
        if name in (*kinds, *COLUMNS, *_OF_TABLES) or (fidelity in FIDELITIES and rest in (*COLUMNS, *formulas)):
            raise InputError(f"{name} is already a column of the sweep, so a derived one needs another name.")
        formula.check_number(kinds | dict.fromkeys(formulas))
        check_stated(formula, chips.values(), moved)
    return in_order(formulas)
