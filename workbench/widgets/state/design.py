"""What the explorer's controls describe, kept in the terms of the calls that would make it again."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from workbench import evaluation
from workbench.core import layer_bits
from workbench.core.display import not_warning_of
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.result import Result
from workbench.hardware import Hardware, load_hardware, preset_names
from workbench.model import Model, load_model
from workbench.model.decoders.reading import CONFIG
from workbench.model.loading import is_described
from workbench.model.operators.own import rules
from workbench.search import Study
from workbench.search.designs import NOT_HARDWARE, conflicts, dims_at, is_width, widths_at
from workbench.search.files.folder import DATA
from workbench.search.goals import ACCURACY_COLUMNS
from workbench.search.sizes import dimensions_of
from workbench.storage.files import user_path
from workbench.widgets.state.messages import overheard
from workbench.widgets.state.typed import Widths, flat_widths, widths_text


@dataclass(frozen=True, eq=False)
class Design:
    model_source: str | Model  # a zoo name, a path, or the user's own object
    hardware_source: str | None  # a preset or a path; None for the user's own object
    base: Hardware
    changes: Mapping[str, Any] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    batch: int | None = None
    mode: str | None = None
    mapping: str | None = None
    weight_inputs: tuple[str, ...] | None = None
    model_name: str | None = None  # in place of the name of a sweep's copy of the model
    rate_samples_s: float | None = None
    layer_bits: Widths = field(default_factory=dict)
    outputs: tuple[str, ...] | None = None  # at which the model is cut
    snr_from: str | None = None  # the switch of `evaluate` that fills snr_db: "snr" or "accuracy"
    data: str | None = None  # the file of inputs for that

    @classmethod
    def of(cls, model: Any, hardware: Any) -> Design:
        """From anything that `load_model` and `load_hardware` take."""
        chip = load_hardware(hardware)
        source = os.fspath(hardware) if isinstance(hardware, str | os.PathLike) else None
        if isinstance(model, str | os.PathLike):
            design = cls(os.fspath(model), source, chip)
        else:
            loaded = load_model(model)
            design = cls(loaded, source, chip)
            design = design._with_model(loaded.source) if loaded.source else design
        return design if source else design._from_preset()

    @classmethod
    def of_trial(cls, study: Study, trial: int | None, model: str, current: Design) -> Design:
        """A trial's design, or else the sweep's first base, for one model. In the terms of `current` if they fit."""
        base, values = (next(iter(study.bases)), {}) if trial is None else study._values(trial)
        rates = study.rate_samples_s
        design = replace(
            current._with_model(study._model_arguments(model)),
            mode=study.mode,
            mapping=values.get("mapping", study.mapping),
            model_name=model,
            rate_samples_s=rates.get(model) if isinstance(rates, dict) else rates,
            snr_from=None if trial is None else _snr_from(study),
            data=None if trial is None else data_of(study),
        ).on_base(study, base, values)
        design = replace(design, batch=values.get("batch") or design.batch)
        if dims := dims_at(design.base, values):
            own = {name: size for name, size in dims.items() if name in design.loaded.dimensions}
            design = replace(design, dims={**design.dims, **own})
        widths = layer_bits.checked({**study.layer_bits, **widths_at(values)})
        if widths and len(study.models) > 1:  # a glob may be meant for another model
            layers = evaluation.layer_names(design.model)
            widths = {glob: bits for glob, bits in widths.items() if any(layer_bits.matches(glob, x) for x in layers)}
        return replace(design, layer_bits=widths)

    def on_base(self, study: Study, name: str, values: Mapping[str, Any]) -> Design:
        """With one of a sweep's base chips, at the fields among `values`."""
        base = study.bases[name]
        fields = {key: value for key, value in values.items() if key in base._knobs()}
        with contextlib.suppress(InputError):
            if self.base.kind == base.kind and (moved := self.with_knobs(**fields)).chip == base.replace(**fields):
                return moved
        stored = str(study._folder.hardware_file(list(study.bases).index(name))) if study._folder else None
        return replace(self, hardware_source=stored, base=base, changes=fields)._from_preset()

    def with_chip_of(self, other: Design) -> Design:
        return replace(self, hardware_source=other.hardware_source, base=other.base, changes=other.changes)

    @cached_property
    def chip(self) -> Hardware:
        return self.base.replace(**self.changes)

    @property
    def model(self) -> Model:
        return self.loaded.model

    @property
    def loaded(self) -> Loaded:
        source = self.model_source
        path = user_path(source) if isinstance(source, str) else None
        path = path / CONFIG if path and path.is_dir() else path
        written_ns = path.stat().st_mtime_ns if path and path.is_file() else None
        return _loaded(*self.model_key, written_ns, rules.defined())

    @property
    def model_key(self) -> tuple[Any, ...]:
        return self.model_source, tuple(self.dims.items()), self.batch, self.weight_inputs, self.outputs

    def takes(self, option: str) -> bool:
        return option in evaluation.backend(self.base).OPTIONS

    @property
    def options(self) -> dict[str, Any]:
        """Its keywords of `evaluate` that a sweep and the sensitivity take too."""
        given = {name: getattr(self, name) for name in ("mode", "mapping", "rate_samples_s", "layer_bits")}
        return {name: value for name, value in given.items() if value}

    @property
    def snr_options(self) -> dict[str, Any]:
        return {self.snr_from: True, "data": self.data} if self.snr_from else {}

    @property
    def conditions(self) -> dict[str, Any]:
        """What tells it from another design of the same model and chip, and is no column of its result."""
        more = {"rate_samples_s": self.rate_samples_s, "layer_bits": widths_text(self.layer_bits)}
        return self.sizes | {name: value for name, value in more.items() if value}

    @property
    def sizes(self) -> dict[str, int]:
        return ({} if self.batch is None else {"batch": self.batch}) | dict(self.dims)

    def evaluate(self, fidelity: str = "estimate", **options: Any) -> Result:
        model, options = self.model, {**self.options, **self.snr_options, **options}
        with not_warning_of(self.chip.caveats()):  # the page lists them
            result = evaluation.evaluate(model, self.chip, fidelity=fidelity, **options)
        return result._set(model=self.model_name or model.name)

    def leaving_free(self, varied: Collection[str]) -> Design:
        """Without the settings that a sweep over these names would override, which a command refuses."""
        changes: dict[str, Any] = {}
        for name, value in self.changes.items():
            fields = self.base._expanded({name: value})
            kept = {field: each for field, each in fields.items() if not conflicts(self.base, [field], varied)}
            changes |= {name: value} if kept == fields else kept
        free: dict[str, Any] = {name: None for name in NOT_HARDWARE if name in varied}
        free["dims"] = {name: size for name, size in self.dims.items() if name not in varied}
        if "batch" in varied:  # which a file may call by any name
            free["dims"] = {name: size for name, size in free["dims"].items() if name in self.model.dims}
        return replace(self, changes=changes, layer_bits=_fixed_widths(self.layer_bits, varied), **free)

    def with_source(self, source: str) -> Design:
        """Another model. Between a decoder and any other, the mode and the numbers of tokens start anew."""
        was, now = (is_decoder(each) for each in (self.model_source, source))
        dims, mode = self.dims if was and now else {}, self.mode if was == now else None
        design = replace(self, model_source=source, model_name=None, weight_inputs=None, dims=dims, mode=mode)
        design = replace(design, snr_from=self.snr_from if was == now else None)
        return replace(design, layer_bits={}, outputs=None, data=None)  # which name the old one's layers and inputs

    def with_hardware(self, source: str) -> Design:
        base = load_hardware(source)
        mode = self.mode if self.mode in evaluation.backend(base).MODES else None
        design = replace(self, hardware_source=source, base=base, changes={}, mode=mode)
        unset: dict[str, Any] = {"mapping": None, "rate_samples_s": None, "layer_bits": {}, "data": None}
        design = replace(design, snr_from=self.snr_from if design.takes("snr") else None)
        return replace(design, **{name: value for name, value in unset.items() if not design.takes(name)})

    def with_knobs(self, **values: Any) -> Design:
        return self._reaching(self.chip.replace(**values), [*values, *self.changes])

    def _reaching(self, chip: Hardware, likely: list[str]) -> Design:
        """Few changes to the base that give `chip`, starting from the `likely` names.

        Knobs overlap and follow one another (size and rows, cores and mesh), so a later move may undo an earlier one.
        """

        def changing(names: list[str]) -> Design:
            return replace(self, changes={name: getattr(chip, name) for name in names})

        def wrong(names: list[str]) -> list[str]:
            try:
                return _differences(changing(names).chip, chip)
            except InputError:
                return names

        settable = {knob.name for knob in chip.knobs() if knob.optional or getattr(chip, knob.name) is not None}
        names = [name for name in dict.fromkeys(likely) if name in settable]
        while remaining := wrong(names):
            more = [name for name in remaining if name in settable and name not in names]
            if not more:
                return replace(self, hardware_source=None, base=chip, changes={})
            names.append(more[0])
        for name in reversed(names):
            if not wrong(fewer := [other for other in names if other != name]):
                names = fewer
        return changing([knob.name for knob in chip.knobs() if knob.name in names])

    def _from_preset(self) -> Design:
        """The same chip as a preset and changes, if it is one."""
        if self.base.name in preset_names():
            design = self.with_hardware(self.base.name)._reaching(self.chip, list(self.changes))
            if design.hardware_source:
                return design
        return self

    def _with_model(self, arguments: Mapping[str, Any]) -> Design:
        source, batch = arguments["source"], arguments.get("batch")
        source = source if isinstance(source, Model) else os.fspath(source)
        return replace(
            self, model_source=source, dims=arguments.get("dims") or {}, batch=batch, weight_inputs=None, outputs=None
        )


@dataclass(frozen=True, eq=False)
class Evaluated:
    design: Design
    result: Result
    options: Mapping[str, Any] = field(default_factory=dict)  # those of `evaluate` that the design does not hold

    @property
    def title(self) -> str:
        values = self.result.to_dict()
        return f"{values['model']} on {values['hardware']}"


@dataclass(frozen=True, eq=False)
class Loaded:
    model: Model
    warnings: list[str]  # which a model gives only when it is read

    @cached_property
    def dimensions(self) -> dict[str, int]:
        return dimensions_of(self.model)


def data_of(study: Study) -> str | None:
    return str(study.out / DATA) if study.out and study._setup.data else None


def _snr_from(study: Study) -> str | None:
    measured = study._setup.goals.measured
    if any(name in measured for name in ACCURACY_COLUMNS):
        return "accuracy"
    return "snr" if "snr_db" in measured or data_of(study) else None


def _fixed_widths(widths: Widths, varied: Collection[str]) -> Widths:
    moved = flat_widths(layer_bits.checked(dict.fromkeys(filter(is_width, varied), 1)))
    names = {name.lstrip("/") for name in moved}
    return layer_bits.checked({name: x for name, x in flat_widths(widths).items() if name.lstrip("/") not in names})


def is_decoder(source: str | Model) -> bool:
    """Without reading a graph, which may take long."""
    if isinstance(source, Model):
        return source._generates
    try:
        return is_described(source) and load_model(source)._generates
    except (WorkbenchError, OSError):  # the evaluation will say what is wrong
        return False


@functools.lru_cache(maxsize=3)
def _loaded(
    source: str | Model,
    dims: tuple[tuple[str, int], ...],
    batch: int | None,
    weight_inputs: tuple[str, ...] | None,
    outputs: tuple[str, ...] | None,
    written_ns: int | None,
    own_operators: tuple[Any, ...],
) -> Loaded:
    with overheard() as warnings:
        model = load_model(source, dims=dict(dims), batch=batch, weight_inputs=weight_inputs, outputs=outputs)
        return Loaded(model, warnings)


def _differences(one: Hardware, other: Hardware) -> list[str]:
    """The fields that differ by more than the rounding of figures scaled in several steps and not in one."""

    def same(ours: Any, theirs: Any) -> bool:
        return math.isclose(ours, theirs) if isinstance(ours, float) and isinstance(theirs, float) else ours == theirs

    return [name for name, value in one if not same(value, getattr(other, name, None))]
