"""What defines a sweep, in the form in which it is stored and compared on resuming."""

from __future__ import annotations

import hashlib
import textwrap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, TypedDict

import msgspec
import numpy as np

from workbench.core.errors import InputError
from workbench.search.asking.formula import Formula
from workbench.search.designs import is_width
from workbench.search.goals import Goals
from workbench.search.space import Point, Space
from workbench.storage.keys import check_keys

_WHERE_PROBES = 256
_SETTINGS = ("limits", "floors", "mode", "fidelity", "mapping", "sampler", "seed", "rate_samples_s")


class ModelEntry(TypedDict):
    name: str
    digest: str
    source: dict[str, Any] | None  # for a zoo model, the arguments that build it
    training: dict[str, Any] | None  # for a training graph, its choices; `source` or the file is its forward model
    file_digest: str | None  # of the folder's copy, once there is one


@dataclass(frozen=True)
class Base:
    """A base chip, with its own space and rules. Among several, its space has the one choice `hardware`, its name."""

    name: str
    fields: dict[str, Any]
    digest: str
    space: dict[str, Any]
    tied: dict[str, str]  # formulas, each after those that it reads
    where: list[str]

    @cached_property
    def axes(self) -> Space:
        return Space.from_json(self.space)

    @property
    def widths(self) -> list[str]:
        """The varied and tied widths of layers, in the order in which they are applied."""
        return list(filter(is_width, (*self.space, *self.tied)))

    def differences(self, new: Base) -> Iterator[str]:
        hardware = list(_changes("hardware field", self.fields, new.fields))
        if hardware and self.name != new.name:
            yield _change("the hardware", self.name, new.name)
        yield from hardware[:8]
        if len(hardware) > 8:
            yield f"{len(hardware) - 8} more hardware fields differ"
        if not hardware and self.digest != new.digest:
            yield "the hardware differs from the folder's copy in a table, or in which fields follow others"
        yield from _changes("the space's", self.space, new.space)
        if self.widths != new.widths and set(self.widths) == set(new.widths):
            yield _change("the order of the widths, of which the later wins,", self.widths, new.widths)
        yield from _changes("the formula of", _canonical(self.tied), _canonical(new.tied))
        old_rules, new_rules = (sorted({Formula(text, "`where`").canonical for text in x.where}) for x in (self, new))
        if old_rules != new_rules:
            yield _change("`where`", " and ".join(old_rules) or None, " and ".join(new_rules) or None)


@dataclass(frozen=True)
class Setup:
    workbench_version: str
    cost_model_version: int
    models: list[ModelEntry]
    bases: list[Base]
    derived: dict[str, str]  # formulas, each after those that it reads
    objectives: dict[str, str]  # each with its direction
    limits: dict[str, float | dict[str, float]]  # one for all models, or for each of some
    floors: dict[str, float | dict[str, float]]
    rate_samples_s: float | dict[str, float] | None
    layer_bits: dict[str, dict[str, int]]
    mode: str
    fidelity: str
    mapping: str | None
    sampler: str
    seed: int
    where: str | None  # of a function, which cannot be stored: a digest of its verdicts
    data: str | None  # a digest

    @cached_property
    def goals(self) -> Goals:
        derived = {name: Formula(text, f"the formula of {name}") for name, text in self.derived.items()}
        names = [model["name"] for model in self.models]
        return Goals.checked(self.objectives, self.limits, self.floors, names, derived)

    @cached_property
    def varied(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for base in self.bases for name in base.space))

    @cached_property
    def tied(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for base in self.bases for name in base.tied if name not in self.varied))

    @property
    def size(self) -> int | None:
        sizes = [base.axes.size or 0 for base in self.bases]
        return sum(sizes) if all(sizes) else None

    def rate_of(self, model: str) -> dict[str, float | None]:
        """As a column, which a sweep without rates lacks."""
        rates = self.rate_samples_s
        return {} if rates is None else {"rate_samples_s": rates.get(model) if isinstance(rates, dict) else rates}

    def base_of(self, point: Point) -> Base:
        return next((base for base in self.bases if base.name == point.get("hardware")), self.bases[0])

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Setup:
        check_keys(stored, [field.name for field in fields(cls)])
        try:
            setup = msgspec.convert(stored, cls, strict=False)
            if not (setup.goals and [base.axes for base in setup.bases]):
                raise InputError("It needs at least one entry in `bases`.")
        except (msgspec.ValidationError, TypeError) as error:
            raise InputError(f"{error}.") from None
        return setup

    def differences(self, new: Setup) -> Iterator[str]:
        """In words, what keeps `new` from continuing this sweep."""
        if self.cost_model_version != new.cost_model_version:
            yield _change("the version of the cost models", self.cost_model_version, new.cost_model_version)
        if [model["digest"] for model in self.models] != [model["digest"] for model in new.models]:
            yield _change("the model", _named(self.models), _named(new.models))
        old_names, new_names = (", ".join(base.name for base in setup.bases) for setup in (self, new))
        several = len(self.bases) + len(new.bases) > 2
        if several and old_names != new_names:
            yield _change("the hardware", old_names, new_names)
        else:
            for ours, theirs in zip(self.bases, new.bases, strict=False):
                yield from (f"for {ours.name}, " * several + change for change in ours.differences(theirs))
        yield from _changes("the formula of", _canonical(self.derived), _canonical(new.derived))
        if list(self.layer_bits.items()) != list(new.layer_bits.items()):
            yield _change("layer_bits", self.layer_bits, new.layer_bits)
        if list(self.objectives.items()) != list(new.objectives.items()):
            yield _change("the list of objectives", _aims(self.objectives), _aims(new.objectives))
        for name in _SETTINGS:
            if getattr(self, name) != getattr(new, name):
                yield _change(name, getattr(self, name), getattr(new, name))
        if self.where != new.where and [x.space for x in self.bases] == [x.space for x in new.bases]:
            yield "`where` rules out other points"
        if self.data != new.data:
            yield "the data for snr_db differs"


def checked_where(where: Callable[[Point], Any]) -> Callable[[Point], bool]:
    def verdict(point: Point) -> bool:
        try:
            return bool(where(point))
        except Exception as error:
            raise InputError(f"`where` fails on the point {point}: {type(error).__name__}: {error}") from error

    return verdict


def where_digest(where: Callable[[Point], bool], bases: list[Base]) -> str:
    spaces, rng = [Space(dict(sorted(base.axes.axes.items()))) for base in bases], np.random.default_rng(0)
    verdicts = (where(space.point(space.draw(rng))) for space in spaces for _ in range(_WHERE_PROBES))
    return hashlib.sha256(bytes(verdicts)).hexdigest()


def data_digest(arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()


def _canonical(formulas: Mapping[str, str]) -> dict[str, str]:
    return {name: Formula(text, f"the formula of {name}").canonical for name, text in formulas.items()}


def _named(models: list[ModelEntry]) -> str:
    return ", ".join(f"{model['name']} (hash {model['digest'][:8]})" for model in models)


def _aims(objectives: Mapping[str, str]) -> str:
    return ", ".join(f"{name}:{direction[:3]}" for name, direction in objectives.items())


def _changes(what: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for name in {**old, **new}:
        if old.get(name) != new.get(name):
            yield _change(f"{what} {name}", old.get(name), new.get(name))


def _change(what: str, old: Any, new: Any) -> str:
    before, after = ("not set" if v in (None, {}, []) else textwrap.shorten(str(v), 160) for v in (old, new))
    return f"{what} was {before} and is now {after}"
