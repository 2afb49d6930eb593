"""The controls on the left of the Sweep tab."""

import contextlib
import itertools
import os
import re
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from workbench import evaluation
from workbench.core import display, units
from workbench.core.options import check_count
from workbench.model import zoo
from workbench.search import OBJECTIVES, SAMPLERS, Study
from workbench.search.asking.scopes import numbered
from workbench.search.goals import ACCURACY_COLUMNS, MEASURED, default_objectives
from workbench.search.samplers import DEFAULT_SAMPLER
from workbench.storage.files import user_path
from workbench.widgets.controls import parts
from workbench.widgets.controls.entries import DirectionButton, EntryList, text_field
from workbench.widgets.controls.knobs import as_text, from_text, is_size, knob_layout
from workbench.widgets.panels.sweep_chips import ChipForms
from workbench.widgets.panels.sweep_plan import SweepPlan, value_text
from workbench.widgets.state import typed
from workbench.widgets.state.design import Design, data_of
from workbench.widgets.state.session import Session
from workbench.widgets.state.stored import sweep_folder, sweep_name
from workbench.widgets.state.wording import measured_columns

_ZOO_LABELS = {name: name for name in zoo.names()}
_SIGNS = {"≤": "limits", "≥": "floors"}


class SweepForm(widgets.Box):
    def __init__(self, session: Session, on_edit: Callable[[], None]) -> None:
        self._session, self._on_edit = session, on_edit
        self._inputs = parts.Inputs(session)
        self._lock = threading.RLock()  # a model is read in the background
        edited = self._edited
        self.chips = ChipForms(session, edited)
        self._vary = self.chips.first.vary
        self._objectives = EntryList("Objectives", edited, DirectionButton, lambda name: MEASURED.get(name, "min")[:3])
        self._bounds = EntryList("Limits", edited, text_field("A number"), self._present_value)
        self._models = EntryList("More models", edited)
        self._models.reset(_ZOO_LABELS, {})
        self.trials = self._count("Trials", 200, 1, "In all, counting those already done").add_class("wb-trials")
        self._seed = self._count("Seed", 0, 0, "Of the sampler and of everything else that is random")
        self.jobs = widgets.BoundedIntText(1, min=1, max=os.cpu_count() or 1, description="Workers")
        self._sampler = widgets.Dropdown(description="Sampler", options=list(SAMPLERS), value=DEFAULT_SAMPLER)
        self._fidelity = widgets.Dropdown(description="Fidelity")
        self._name = widgets.Text(description="Folder", placeholder="a new one", tooltip=f"Under {session.folder}")
        self._derived = _formulas("Columns", "edp = energy_pj * latency_ms", "For objectives, limits and axes")
        self._where = _formulas("Only where", "weight_bits <= 8", "Conditions that a point must meet to be tried")
        self._rates = EntryList("Rates", edited, text_field("Samples a second, or none"), self._present_rate)
        self._widths = widgets.Text(description="Widths", placeholder="the design's").add_class("wb-widths")
        self._widths.tooltip = f"Fixed widths for the layers of any of the models, such as {typed.WIDTHS_HINT}, or none"
        self._data = widgets.Text(description="Data", placeholder="the design's", tooltip=f"{typed.DATA_HINT}, or none")
        self._data_model: object = None  # the source of the model that a stored sweep's data suit
        for widget in self._sampler, self._fidelity, self._name, self._derived, self._where, self._widths, self._data:
            self._inputs.on_edit(widget, lambda _: edited())
        formulas, of_models = (self._derived, self.chips.first.ties, self._where), (self._widths, self._data)
        self._folds = [
            parts.Fold("Formulas", "Columns of your own, ties and conditions", *formulas),
            parts.Fold("Rates, widths and data", "What is asked of each model", self._rates, *of_models),
            parts.Fold("More chips", "Other base chips of any kind, each with its own space", self.chips),
        ]
        lists = [self.chips.first.title, self._vary, self._objectives, self._bounds, self._models]
        settings = [self._sampler, self._fidelity, self._seed, self.jobs, self._name]
        super().__init__([*lists, self.trials, *self._folds, *settings])
        self.add_class("wb-column")
        self._as_begun: dict[str, object] = {}  # `_texts` of the sweep on show
        self._fitted_to: tuple[object, bool, bool] | None = None
        self._usual_aims: dict[str, str] = {}  # objectives follow the chip until the user chooses others
        session.observe(self._fit, ["design", "loaded"])
        self._fit()

    def plan(self) -> SweepPlan:
        objectives = [f"{name}:{direction}" for name, direction in self._objectives.entries.items()]
        settings: dict[str, Any] = {"objectives": objectives, "limits": {}, "floors": {}}
        for key, text in self._bounds.entries.items():
            name, _, sign = key.rpartition(" ")
            settings[_SIGNS[sign]][name] = _number(from_text(name, text))
        settings |= {"derived": typed.parse_columns(self._derived.value), "where": typed.lines(self._where.value)}
        settings |= {"sampler": self._sampler.value, "fidelity": self._fidelity.value, "seed": self._seed.value}
        if self._rates.entries:
            rates = dict.fromkeys(self._model_names(), self._session.design.rate_samples_s)
            rates |= {name: typed.parse_rate(text) for name, text in self._rates.entries.items()}
            settings["rate_samples_s"] = {name: rate for name, rate in rates.items() if rate}
        if self._widths.value.strip():
            settings["layer_bits"] = typed.parse_widths(self._widths.value)
        if (data := typed.parse_path(self._data.value) or self._session.design.data) and data.lower() != "none":
            settings["data"] = str(user_path(data).absolute())
        first, *more = (form.plan() for form in self.chips.forms)
        design, models = self._session.design.with_chip_of(first.design), self._models
        return SweepPlan(
            design,
            tuple(models.entries),
            first.space,
            settings,
            self._folder(design),
            models.labels,
            first.tied,
            (*more,),
        )

    def show(self, study: Study) -> None:
        """Fill in the form from a stored sweep, whose base the session's design must be."""
        with self._lock:
            self._show(study)
            self._offer()
            for fold, is_used in zip(self._folds, self._used_folds(), strict=True):
                fold.unfold(is_used)

    def _show(self, study: Study) -> None:
        self.chips.show(study)
        self._fitted_to = self._fitting(self._session.design)
        sources = {name: study._model_arguments(name)["source"] for name in study.models[1:]}
        more = {os.fspath(source): name for name, source in sources.items() if isinstance(source, str | Path)}
        self._models.reset(_ZOO_LABELS | more, dict.fromkeys(more, ""))
        assert study.out
        name = sweep_name(study.out, results := self._session.folder)
        leads_there = not name.startswith(".") and sweep_folder(Path(name), results) == results / name
        with self._inputs:
            self.trials.value = study._total or self.trials.value
            self._seed.value, self._sampler.value = study.seed, study.sampler
            parts.set_options(self._fidelity, evaluation.backend(study.hardware).FIDELITIES, study.fidelity)
            self._name.value = name if leads_there else str(study.out.absolute())
            self._derived.value = "\n".join(f"{column} = {formula}" for column, formula in study.derived.items())
            self._where.value = "\n".join(study.where)
            self._widths.value = _widths_beyond(study, self._session.design)
            self._data.value = data_of(study) or ""
        self._data_model = self._session.design.model_source if data_of(study) else None
        self._objectives.reset(self._columns(), {name: way[:3] for name, way in study.directions.items()})
        bounds = {
            f"{model}{':' * bool(model)}{column} {sign}": value_text(bound, column)
            for sign, kind in _SIGNS.items()
            for column, given in getattr(study, kind).items()
            for model, bound in (given if isinstance(given, dict) else {"": given}).items()
        }
        self._bounds.reset(self._bound_labels(), bounds)
        rates = study.rate_samples_s
        own = {x: value_text(rates.get(x), "") or "none" for x in study.models} if isinstance(rates, dict) else {}
        self._rates.reset({model: model for model in study.models}, own)

    def stand_for(self, study: Study) -> None:
        """The form as it is now describes this sweep."""
        self.chips.name_after(study)
        self._as_begun = self._texts()

    def edits(self) -> list[str]:
        """The titles of what has changed since then."""
        return [title for title, text in self._texts().items() if text != self._as_begun[title]]

    @contextlib.contextmanager
    def not_editing(self) -> Iterator[None]:
        """For changes after which the form describes the same sweep in other words."""
        edited = {title: self._as_begun[title] for title in self.edits()}
        yield
        self._as_begun = self._texts() | edited

    def _texts(self) -> dict[str, object]:
        forms = self.chips.forms
        boxes = self._derived, self._where, self._widths, self._data, self._sampler, self._fidelity, self._seed
        return {
            "Vary": [form.vary.entries for form in forms],
            "Ties": [form.ties.entries for form in forms if form.ties.entries],
            **{each.title: each.entries for each in (self._objectives, self._bounds, self._models, self._rates)},
            **{box.description: str(box.value).split() for box in boxes},
        }

    def follow(self, study: Study, trial: int, design: Design) -> None:
        """A trial's design is about to become the present one. The form must go on describing the same sweep."""
        with self._lock:
            self.chips.follow(study._values(trial)[0], design)
            if self.chips.present.design is design:
                self._fitted_to = self._fitting(design)
            self._data_model = self._data_model and design.model_source
            self._widths.value = self._widths.value or _widths_beyond(study, design)

    def trade_models(self, old: Design, name: str, new: Design) -> None:
        """One of the more models becomes the design's own, so the one called `name` takes its place."""
        if (rates := self._rates.entries) and old.rate_samples_s != new.rate_samples_s:
            usual = value_text(old.rate_samples_s, "") or "none"
            self._rates.reset(self._rates.labels, dict.fromkeys(self._model_names(), usual) | rates)
        if isinstance(old.model_source, str) and isinstance(new.model_source, str):
            self._models.swap(new.model_source, old.model_source, name)

    def _count(self, title: str, value: int, least: int, tooltip: str) -> widgets.IntText:
        """A field for a whole number, to which the last good one returns."""
        field = widgets.IntText(value, description=title, tooltip=tooltip)

        def check(change: Any) -> None:
            if change.old < least:  # this is the good one coming back
                return
            with self._session.messages.attending(title):
                if change.new < least:
                    field.value = change.old
                check_count(title, change.new, least)
                self._on_edit()

        field.observe(check, "value")
        return field

    def _edited(self) -> None:
        with self._lock:
            self._offer()
        self._on_edit()

    def _fit(self, change: Any = None) -> None:
        with self._lock:
            design = self._session.design
            self.chips.present.take(design)
            self._fit_goals(design)
            if change and change.name == "loaded" and change.new:
                for form in self.chips.forms:
                    form.fit_dimensions(has_more_models=bool(self._models.entries))
            if self._data_model not in (None, design.model_source):
                self._data_model, self._data.value = None, ""
            self._offer()

    def _fitting(self, design: Design) -> tuple[object, bool, bool]:
        generates = design.mode == "generation" if design.mode else self._session.generates
        return knob_layout(design.chip), design.chip.has_area, generates

    def _fit_goals(self, design: Design) -> None:
        if self._fitted_to == (fitting := self._fitting(design)):
            return
        if self._fitted_to is None or self._fitted_to[0] != fitting[0]:
            with self._inputs:
                parts.set_options(self._fidelity, evaluation.backend(design.chip).FIDELITIES, "estimate")
        columns, aims = self._columns(), self._objectives.entries
        is_chosen = aims != self._usual_aims and self._fitted_to is not None and self._fitted_to[2] == fitting[2]
        usual = default_objectives(design.chip, "generation" if fitting[2] else None)
        self._usual_aims = {name: OBJECTIVES[name][:3] for name in usual}
        chosen = {name: way for name, way in aims.items() if is_chosen and name in columns}
        self._objectives.reset(columns, chosen or self._usual_aims)
        kept = {key: text for key, text in self._bounds.entries.items() if _column(key) in columns}
        self._bounds.reset(self._bound_labels(), kept)
        self._fitted_to = fitting

    def _offer(self) -> None:
        """The menus follow the formulas, the models and the chips."""
        self._objectives.offer(self._columns())
        self._bounds.offer(self._bound_labels())
        self._rates.offer({name: name for name in self._model_names()})
        for fold, is_used in zip(self._folds, self._used_folds(), strict=True):
            fold.mark(is_used)

    def _used_folds(self) -> list[bool]:
        return [
            bool(self._derived.value.strip() or self.chips.first.ties.entries or self._where.value.strip()),
            bool(self._rates.entries or self._widths.value.strip() or self._data.value.strip()),
            len(self.chips.forms) > 1,
        ]

    def _columns(self) -> dict[str, str]:
        own = {name: name for name in typed.column_names(self._derived.value)}
        is_simulated = all(form.design.takes("accuracy") for form in self.chips.forms)
        accuracy = {name: display.label(name) for name in ACCURACY_COLUMNS if is_simulated}
        return own | measured_columns(*self.chips.hardware, generates=self._session.generates) | accuracy

    def _model_names(self) -> list[str]:
        """As the sweep will call them."""
        design, loaded = self._session.design, self._session.loaded
        own = design.model_name or (loaded and loaded.model.name)
        return numbered([*[own] * bool(own), *(self._models.labels[source] for source in self._models.entries)])

    def _bound_labels(self) -> dict[str, str]:
        """The raw name gives the unit in which to type the bound."""
        models, columns = self._model_names(), self._columns()
        scopes = ["", *(f"{model}:" for model in models if len(models) > 1)]
        keys = (f"{scope}{name} {sign}" for scope in scopes for name in columns for sign in _SIGNS)
        return {key: key for key in keys}

    def _present_rate(self, _: str) -> str:
        return value_text(self._session.design.rate_samples_s, "")

    def _present_value(self, key: str) -> str:
        shown, name = self._session.shown, _column(key)
        is_its_own = ":" not in key or key.rpartition(":")[0] in self._model_names()[:1]
        if (value := shown.result.to_dict().get(name) if shown and is_its_own else None) is None:
            return ""
        return units.quantity(name, value).replace(",", "") if is_size(name) else as_text(float(f"{value:.3g}"))

    def _folder(self, design: Design) -> Path:
        if name := self._name.value.strip():
            return sweep_folder(user_path(name), self._session.folder)
        stem = re.sub(r"\W+", "-", f"{design.model_name or design.model.name}-{design.chip.name}").strip("-")[:60]
        folders = (self._session.folder / f"{stem}-{number}" for number in itertools.count(1))
        return next(folder for folder in folders if not folder.exists())


def _formulas(title: str, example: str, purpose: str) -> widgets.Textarea:
    box = widgets.Textarea(description=title, placeholder=example, tooltip=f"{purpose}, one to a line", rows=2)
    return box.add_class("wb-formulas")


def _widths_beyond(study: Study, design: Design) -> str:
    """The sweep's widths if some are for other models. Else the box stays empty, or it would override the design's."""
    return typed.widths_text(study.layer_bits) if study.layer_bits.keys() - design.layer_bits.keys() else ""


def _column(key: str) -> str:
    """Of a bound's key, such as "lenet:latency_ms ≤"."""
    return key.rpartition(" ")[0].rpartition(":")[2]


def _number(text: str) -> float | str:
    """Text that is no number stays text, for `Study` to say what is wrong with it."""
    try:
        return float(text)
    except ValueError:
        return text
