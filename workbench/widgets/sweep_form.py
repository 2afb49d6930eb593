"""The controls on the left of the Sweep tab."""

from __future__ import annotations

import itertools
import os
import re
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from workbench import display, evaluation
from workbench.files import user_path
from workbench.model import zoo
from workbench.options import MAPPINGS
from workbench.search import OBJECTIVES, SAMPLERS, Range, Study
from workbench.search.goals import default_objectives
from workbench.widgets import parts
from workbench.widgets.knobs import as_text, knob_label, main_knobs
from workbench.widgets.recipes import SweepPlan
from workbench.widgets.session import Session

_NOT_HARDWARE = {"batch": "1, 2, 4, 8", "mapping": ", ".join(MAPPINGS)}
_NEAREST_STEPS = 7
_OBJECTIVE_LABELS = {name: display.label(name) for name in OBJECTIVES}
# The raw name gives the unit in which to type the bound.
_BOUND_LABELS = {f"{name} {sign}": f"{name} {sign}" for name in OBJECTIVES for sign in "≤≥"}


class SweepForm(widgets.Box):
    def __init__(self, session: Session) -> None:
        self._session = session
        self._vary = parts.EntryList("Vary", "A, B, C or LOW:HIGH[:STEP][:log]", self._usual_values)
        self._objectives = parts.EntryList("Objectives")
        self._bounds = parts.EntryList("Limits", "A number", self._present_value)
        self._models = parts.EntryList("More models")
        self._models.reset({name: name for name in zoo.names()}, {})
        self._bounds.reset(_BOUND_LABELS, {})
        self.trials = widgets.IntText(200, description="Trials", tooltip="In all, counting those already done")
        self.jobs = widgets.BoundedIntText(1, min=1, max=os.cpu_count() or 1, description="Workers")
        self._sampler = widgets.Dropdown(description="Sampler", options=list(SAMPLERS))
        self._fidelity = widgets.Dropdown(description="Fidelity")
        self._name = widgets.Text(description="Folder", placeholder="a new one", tooltip=f"Under {session.folder}")
        lists = [self._vary, self._objectives, self._bounds, self._models]
        super().__init__(
            [*lists, self.trials.add_class("wb-trials"), self._sampler, self._fidelity, self.jobs, self._name]
        )
        self.add_class("wb-column")
        self._fitted_to: tuple[type, bool] | None = None
        session.observe(self._fit_hardware, "design")
        self._fit_hardware()

    def plan(self) -> SweepPlan:
        design = self._session.design
        settings: dict[str, Any] = {"objectives": list(self._objectives.entries), "limits": {}, "floors": {}}
        for key, text in self._bounds.entries.items():
            name, sign = key.split()
            settings["limits" if sign == "≤" else "floors"][name] = _number(text)
        settings |= {"sampler": self._sampler.value, "fidelity": self._fidelity.value}
        return SweepPlan(design, tuple(self._models.entries), self._vary.entries, settings, self._folder())

    def show(self, study: Study) -> None:
        """Fill in the lists from a stored sweep."""
        space = {n: str(v) if isinstance(v, Range) else ", ".join(map(as_text, v)) for n, v in study.space.items()}
        self._vary.reset(self._knob_labels(), space)
        self._objectives.reset(_OBJECTIVE_LABELS, dict.fromkeys(study.objectives, ""))
        bounds = (("≤", study.limits), ("≥", study.floors))
        self._bounds.reset(
            _BOUND_LABELS, {f"{n} {sign}": as_text(v) for sign, given in bounds for n, v in given.items()}
        )

    def _fit_hardware(self, _: Any = None) -> None:
        chip = self._session.design.chip
        if self._fitted_to == (type(chip), chip.has_area):
            return
        if self._fitted_to is None or self._fitted_to[0] is not type(chip):
            main = main_knobs(chip)
            self._vary.reset(self._knob_labels(), {knob.name: self._usual_values(knob.name) for knob in main})
            parts.set_options(self._fidelity, evaluation.backend(chip).FIDELITIES, "estimate")
        self._objectives.reset(_OBJECTIVE_LABELS, dict.fromkeys(default_objectives(chip), ""))
        self._fitted_to = type(chip), chip.has_area

    def _knob_labels(self) -> dict[str, str]:
        chip = self._session.design.chip
        others = [name for name in _NOT_HARDWARE if name != "mapping" or self._session.design.has_mappings]
        return {name: display.label(name) for name in others} | {knob.name: knob_label(knob) for knob in chip.knobs()}

    def _usual_values(self, name: str) -> str:
        if name in _NOT_HARDWARE:
            return _NOT_HARDWARE[name]
        chip = self._session.design.chip
        knob, current = next(knob for knob in chip.knobs() if knob.name == name), getattr(chip, name)
        values = list(knob.choices or sorted({*knob.steps, current} - {None}))
        if not knob.choices and current is not None:
            middle = values.index(current)
            values = sorted(sorted(values, key=lambda value: abs(values.index(value) - middle))[:_NEAREST_STEPS])
        return ", ".join(map(as_text, values))

    def _present_value(self, key: str) -> str:
        shown = self._session.shown
        value = shown.result.to_dict()[key.split()[0]] if shown else None
        return "" if value is None else f"{value:.3g}"

    def _folder(self) -> Path:
        if name := self._name.value.strip():
            return self._session.folder / user_path(name)
        design = self._session.design
        stem = re.sub(r"\W+", "-", f"{design.model.name}-{design.chip.name}").strip("-")[:60]
        folders = (self._session.folder / f"{stem}-{number}" for number in itertools.count(1))
        return next(folder for folder in folders if not folder.exists())


def _number(text: str) -> float | str:
    """Text that is no number stays text, for `Study` to say what is wrong with it."""
    try:
        return float(text)
    except ValueError:
        return text
