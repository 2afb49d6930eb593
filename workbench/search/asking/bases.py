"""From a user's hardware, space and rules to the base chips of a sweep, each with its own."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench import evaluation
from workbench.core.errors import InputError
from workbench.core.options import MAPPINGS
from workbench.search import designs
from workbench.search.asking.formula import Formula, Kinds
from workbench.search.asking.rules import Rules
from workbench.search.asking.scopes import Chips, by_chip, numbered
from workbench.search.goals import MEASURED
from workbench.search.setup import Base
from workbench.search.space import Choices, Space
from workbench.storage.keys import shown

if TYPE_CHECKING:
    from workbench.hardware import Hardware

_TIE_PROBES = 256


def named_chips(hardware: Any) -> dict[str, Hardware]:
    chips = [evaluation.as_hardware(each) for each in (hardware if isinstance(hardware, list | tuple) else [hardware])]
    if not chips:
        raise InputError("A sweep needs at least one base chip.")
    return dict(zip(numbered(chip.name for chip in chips), chips, strict=True))


def for_each(what: str, given: Any, chips: Chips) -> list[dict[str, Any]]:
    """A space, or ties, for each chip: from a list with one for each, or from one dict."""
    if isinstance(given, list | tuple) and len(given) == len(chips) and all(isinstance(x, Mapping) for x in given):
        return [dict(each) for each in given]
    if not isinstance(given, Mapping):
        example = "{'core_count': [64, 128]}" if what == "the space" else "{'adc_count': 'crossbar_size // 16'}"
        listed = f", or a list of {len(chips)}, one for each chip" * (len(chips) > 1)
        raise InputError(f"{what.capitalize()} must be a dict such as {example}{listed}, not {shown(given)}.")
    if "hardware" in given:
        raise InputError(f"{what.capitalize()} cannot name `hardware`. To compare chips, give a list as the hardware.")
    return by_chip(what, given, chips)


def checked_bases(
    chips: Chips,
    spaces: Sequence[Mapping[str, Any]],
    ties: Sequence[Mapping[str, Any]],
    where: Sequence[Any],
    dimensions: Collection[str],
    sizes: Mapping[str, int | None],
) -> list[Base]:
    axes, kinds = {}, {}
    for (name, chip), values, tied in zip(chips.items(), spaces, ties, strict=True):
        with _naming(name, chips):
            axes[name] = _space(chip, values, dimensions, name if len(chips) > 1 else None)
            for follower in tied:
                designs.check_name(chip, follower, dimensions)
                if follower in values:
                    raise InputError(f"{follower} is both varied and tied. Leave one of them out.")
            designs.check_independent(chip, [*values, *tied])
            kinds[name] = kinds_of(chip, [*values, *tied, *sizes], chips)
    conditions = _conditions(where, chips, kinds)
    bases = []
    for (name, chip), tied in zip(chips.items(), ties, strict=True):
        with _naming(name, chips):
            rules = Rules(chip, axes[name].axes, tied, conditions[name], lambda: sizes)
            for formula in *rules.ties.values(), *rules.conditions:
                _check_names(formula, kinds[name])
                for size in (x for x in formula.names if sizes.get(x, 0) is None and x not in chip._knobs()):
                    raise formula.refusal(size, f"the models differ in {size}. Give them all the same, or vary it")
                check_stated(formula, [chip], [*axes[name].axes, *tied])
            _probe(rules, axes[name])
        texts = {follower: formula.text for follower, formula in rules.ties.items()}
        bases.append(
            Base(name, designs.fields_of(chip), designs.digest(chip), axes[name].to_json(), texts, conditions[name])
        )
    return bases


def kinds_of(chip: Hardware, moved: Collection[str], names: Collection[str]) -> dict[str, Collection[str] | None]:
    """What a formula can read of a design. `moved` are the varied and tied names, and `names` those of the bases."""
    words = {
        name: [*(knob.choices or ()), *["none"] * knob.optional] if knob.type is str else None
        for name, knob in chip._knobs().items()
    }
    return {name: MAPPINGS if name == "mapping" else None for name in moved} | words | {"hardware": list(names)}


def check_stated(formula: Formula, chips: Collection[Hardware], moved: Collection[str]) -> None:
    """A figure that is left to the component models would have no value in any trial."""
    for name in formula.names:
        owners = [chip for chip in chips if name in chip._knobs() and chip._knobs()[name].type is not str]
        is_moved = any(chip._overwrites(each, name) for chip in owners for each in moved)
        if owners and not is_moved and all(getattr(chip, name) is None for chip in owners):
            raise formula.refusal(name, f"{name} is not set on {owners[0].name}. Set it, or vary it")


def _space(chip: Hardware, values: Mapping[str, Any], dimensions: Collection[str], one_of_several: str | None) -> Space:
    """Among several chips, each point names its own, and one with nothing to vary is a single design."""
    convert = partial(designs.convert, chip, dimensions=dimensions)
    if one_of_several is None:
        return Space.checked(values, convert)
    return Space({"hardware": Choices((one_of_several,))} | (Space.checked(values, convert).axes if values else {}))


def _conditions(where: Sequence[Any], chips: Chips, kinds: Mapping[str, Kinds]) -> dict[str, list[str]]:
    """A condition holds for the chips that have all of its names."""
    conditions: dict[str, list[str]] = {name: [] for name in chips}
    for formula in (Formula(text, "`where`") for text in where):
        owners = [name for name in chips if set(formula.names) <= set(kinds[name])]
        if not owners:
            _check_names(formula, {name: words for each in kinds.values() for name, words in each.items()})
            rare = next(name for name in reversed(formula.names) if any(name not in each for each in kinds.values()))
            raise formula.refusal(rare, "no one chip has all of these names. Give a list, with a condition for each")
        for name in owners:
            switches = [field for field, knob in chips[name]._knobs().items() if knob.type is bool]
            formula.check_condition(kinds[name], switches)
            conditions[name].append(formula.text)
    return conditions


def _check_names(formula: Formula, kinds: Kinds) -> None:
    for name in formula.names:
        if name in MEASURED and name not in kinds:
            raise formula.refusal(name, f"{name} is known only after a trial. To bound it, use `limits` or `floors`")
    formula.check(kinds)


def _probe(rules: Rules, space: Space) -> None:
    """Refuse ties that no point can keep. One that fails at some points makes error rows of those."""
    rng, first = np.random.default_rng(0), None
    for point in (space.point(space.draw(rng)) for _ in range(_TIE_PROBES * bool(rules.ties))):
        try:
            rules.completed(point)
            return
        except InputError as error:
            first = first or f"{error} That is at {point}, and no other point that was tried does better."
    if first:
        raise InputError(first)


@contextlib.contextmanager
def _naming(name: str, chips: Chips) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"For {name}: {error}" if len(chips) > 1 else str(error)) from None
