"""The part of the sweep's form that each base chip has for itself: what varies, and what is tied."""

from collections.abc import Callable

import ipywidgets as widgets

from workbench.core import display
from workbench.core.display import escape
from workbench.core.options import MAPPINGS
from workbench.hardware import Hardware
from workbench.search import Study
from workbench.search.designs import dims_at, is_width
from workbench.widgets.controls import parts
from workbench.widgets.controls.entries import WIDTH_LABELS, KnobList, text_field
from workbench.widgets.controls.knobs import REQUEST_KNOBS, from_text, knob_label, knob_layout, main_knobs
from workbench.widgets.panels.sweep_plan import ChipPlan, space_of, values_text
from workbench.widgets.state.design import Design
from workbench.widgets.state.session import REFUSED, Session
from workbench.widgets.state.wording import listed_presets

_NOT_HARDWARE = {"batch": "1, 2, 4, 8", "mapping": ", ".join(MAPPINGS)}
# A cluster's training refuses most values of the first, and its inference has no use for the second.
_OF_INFERENCE, _OF_TRAINING = ("precision", "tensor_parallel"), ("accumulation_steps",)
_NEAREST_STEPS = 7
_LEAST_BITS = 2


class ChipForm:
    def __init__(self, session: Session, design: Design, on_edit: Callable[[], None]) -> None:
        self._session, self.design = session, design
        self.base_name: str | None = None  # in the sweep on show
        self.title = widgets.HTML().add_class("wb-base-name")
        self.vary = KnobList("Vary", on_edit, text_field("A, B, C or LOW:HIGH[:STEP][:log]"), self._usual_values)
        self.ties = KnobList("Ties", on_edit, text_field("A formula of other fields"), lambda _: "")
        self._start_anew()

    def plan(self) -> ChipPlan:
        space = {name: from_text(name, text) for name, text in self.vary.checked_entries().items()}
        return ChipPlan(self.design, space, self.ties.checked_entries())

    def take(self, design: Design) -> None:
        """The lists start anew for other knobs, and follow the chip until the user edits them."""
        old, self.design = self.design, design
        self.title.value = escape(design.chip.name)
        is_untouched = self.vary.entries == self._usual_space and not self.ties.entries
        is_stale = old.chip.name != design.chip.name or self._usual_names() != list(self._usual_space)
        if knob_layout(old.chip) != knob_layout(design.chip) or (is_untouched and is_stale):
            self._start_anew()

    def show(self, study: Study, name: str, design: Design) -> None:
        self.take(design)
        space, (tied,) = space_of(study, name), (base.tied for base in study._setup.bases if base.name == name)
        labels = self._labels() | {size: display.label(size) for size in dims_at(design.chip, {**space, **tied})}
        self.vary.reset(labels, {field: values_text(values, field) for field, values in space.items()})
        self.ties.reset(labels, tied)

    def fit_dimensions(self, has_more_models: bool) -> None:
        """A dimension stays varied only while some model may have it."""
        labels = self._labels()
        for knobs in self.vary, self.ties:
            gone = dims_at(self.design.chip, knobs.entries).keys() - labels.keys()
            if gone and not has_more_models:
                knobs.reset(labels, {name: text for name, text in knobs.entries.items() if name not in gone})
            knobs.offer(labels)

    def _start_anew(self) -> None:
        chip, labels = self.design.chip, self._labels()
        self.title.value = escape(chip.name)
        self._usual_space = {name: self._usual_values(name) for name in self._usual_names()}
        self.vary.reset(labels, self._usual_space)
        self.ties.reset(labels, {})

    def _usual_names(self) -> list[str]:
        chip, mode = self.design.chip, self.design.mode
        is_training = mode == "training" if mode else not self._session.generates
        # A size would make every array square, and so leave out a chip whose own are not.
        names = (x.name for x in main_knobs(chip) if x not in chip._SHORTHANDS or getattr(self.design.base, x.name))
        return [name for name in names if name not in (_OF_INFERENCE if is_training else _OF_TRAINING)]

    def _labels(self) -> dict[str, str]:
        design = self.design
        others = [name for name in _NOT_HARDWARE if name != "mapping" or design.takes(name)]
        knobs = {knob.name: knob_label(knob, design.chip.kind) for knob in design.chip._used_knobs()}
        widths = WIDTH_LABELS if design.takes("layer_bits") else {}
        return {name: display.label(name) for name in (*self._dimensions(), *others)} | widths | knobs

    def _dimensions(self) -> dict[str, int]:
        loaded = self._session.loaded
        return dims_at(self.design.chip, loaded.dimensions) if loaded else {}

    def _usual_values(self, name: str) -> str:
        if name in _NOT_HARDWARE:
            return _NOT_HARDWARE[name]
        chip = self.design.chip
        if is_width(name):
            most = getattr(chip, name.rpartition(":")[2])
            return values_text(sorted({min(most, max(most // part, _LEAST_BITS)) for part in (4, 2, 1)}))
        if name not in chip._knobs():
            size = max(self._dimensions().get(name, 0), 1)
            return values_text(size * factor for factor in ((1, 4, 16, 64) if name in REQUEST_KNOBS else (1, 2, 4)))
        knob, current = chip._knobs()[name], getattr(chip, name)
        if knob.choices:
            return values_text([*[None] * knob.optional, *knob.choices], name)
        values = sorted({*knob.steps, current} - {None})
        if current is not None:
            middle = values.index(current)
            values = sorted(sorted(values, key=lambda value: abs(values.index(value) - middle))[:_NEAREST_STEPS])
        return values_text(values, name)


class ChipForms(widgets.Box):
    """The bases, in the sweep's order. One stands for the present design: the first, until another's trial is loaded.

    The widget lists those after the first, whose lists the form places itself.
    """

    def __init__(self, session: Session, on_edit: Callable[[], None]) -> None:
        self._session, self._on_edit = session, on_edit
        self.first = self.present = ChipForm(session, session.design, on_edit)
        self._more: dict[ChipForm, widgets.Box] = {}
        self._inputs = parts.Inputs(session)
        self._menu = self._inputs.on_edit(widgets.Dropdown(tooltip="Add a base chip").add_class("wb-add"), self._picked)
        self._list = parts.box("wb-column")
        super().__init__([parts.box("wb-row", parts.heading("A preset or a pin"), self._menu), self._list])
        self.add_class("wb-column").add_class("wb-more-chips")
        session.observe(self._offer, "pins")
        self._offer()
        self._arrange()

    @property
    def forms(self) -> list[ChipForm]:
        return [self.first, *self._more]

    @property
    def hardware(self) -> list[Hardware]:
        return [form.design.chip for form in self.forms]

    def show(self, study: Study) -> None:
        """The session's design must be the sweep's first base."""
        design, (first, *others) = self._session.design, study.bases
        self.present, self._more = self.first, {}
        self.first.show(study, first, design)
        for name in others:
            own = design.on_base(study, name, {})
            self._add(own).show(study, name, own)
        self._arrange()

    def name_after(self, study: Study) -> None:
        for form, base in zip(self.forms, study._setup.bases, strict=True):
            form.base_name = base.name

    def follow(self, base_name: str, design: Design) -> None:
        """`design`, which is about to be the present one, is on that base."""
        self.present = next((form for form in self.forms if form.base_name == base_name), self.present)
        if self.present.base_name == base_name and self._more:
            self.present.design = design  # so that its lists stay, even if the trial uses other knobs

    def _offer(self, _: object = None) -> None:
        names = [*self._session.pins, *listed_presets()]
        with self._inputs:
            parts.set_options(self._menu, [("Add…", ""), *zip(names, names, strict=True)], "")

    def _picked(self, name: str) -> None:
        self._offer()
        if name:
            pinned = self._session.pins.get(name)
            self._add(pinned.design if pinned else self._session.design.with_hardware(name))
            self._arrange()
            self._on_edit()

    def _add(self, design: Design) -> ChipForm:
        form = ChipForm(self._session, design, self._on_edit)
        remove = self._session.action(lambda: self._remove(form), REFUSED)
        title = parts.box("wb-row", form.title, parts.button("×", "Remove this chip", remove).add_class("wb-remove"))
        self._more[form] = parts.box("wb-column", title, form.vary, form.ties).add_class("wb-base")
        return form

    def _remove(self, form: ChipForm) -> None:
        self._more.pop(form, None)  # a double click asks twice
        self._arrange()
        if form is self.present:
            self.present = self.first
            self._session.change(self._session.design.with_chip_of(self.first.design))
        self._on_edit()

    def _arrange(self) -> None:
        self._list.children = list(self._more.values())
        parts.show(self.first.title, bool(self._more))
