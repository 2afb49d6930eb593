"""Controls for any kind of hardware, made from its description's knobs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets as widgets

from workbench.core import display, units
from workbench.hardware import Hardware, Knob
from workbench.hardware.base import _sides, doublings
from workbench.ir.sizes import MAX_DIMENSION
from workbench.widgets.controls import parts
from workbench.widgets.state.session import REFUSED

SetKnob = Callable[[str, Any], None]
REQUEST_KNOBS = {
    name: Knob(name, int, "", description, "", 1, MAX_DIMENSION, steps=tuple(doublings(least, most)))
    for name, description, least, most in (
        ("prompt_tokens", "The tokens of each request.", 16, 131_072),
        ("output_tokens", "The tokens that are made for each request.", 1, 8192),
        ("batch", "The requests that are answered together.", 1, 512),
    )
}


def knob_label(knob: Knob, kind: str) -> str:
    """Such as "Core count" or "Clock period (ns)". A size carries its unit in its value."""
    if is_size(knob.name):
        return display.label(knob.name, kind)
    last = knob.unit.lower().replace("µ", "u").replace("²", "2").replace("/", "_")
    stem = knob.name.removesuffix(f"_{last}")
    is_unit = stem != knob.name and last not in ("bits", "rows", "columns", "stages", "sets")
    return f"{display.label(stem)} ({knob.unit})" if is_unit else display.label(knob.name)


def main_knobs(chip: Hardware) -> list[Knob]:
    """By group, as a description lists its shorthands first wherever they belong."""
    return sorted((knob for knob in chip._used_knobs() if knob.main), key=lambda knob: knob.group)


def knob_layout(chip: Hardware) -> tuple[str, tuple[str, ...]]:
    """Equal for chips that have the same controls."""
    return chip.kind, chip._unused_knobs()


def is_size(name: str) -> bool:
    return name.endswith("_bytes")


def from_text(name: str, text: str) -> str:
    """What a user typed for a field or a column, as the library reads it."""
    return units.in_bytes(text) if is_size(name) else text


def as_text(value: Any, name: str = "") -> str:
    if is_size(name) and value is not None and value == int(value):
        return units.exact_size(int(value))
    return "" if value is None else f"{value:.15g}" if isinstance(value, float) else str(value).lower()


def changes_text(changes: Mapping[str, Any], kind: str, separator: str = ", ") -> str:
    """Such as "Core count 128, Local memory 64 KiB"."""
    return separator.join(
        f"{display.label(name, kind)} {units.quantity(name, value)}" for name, value in changes.items()
    )


class KnobControl(widgets.Box):
    """A menu for choices. For a number, a field that takes any value, beside a slider over the usual ones."""

    def __init__(self, knob: Knob, kind: str, inputs: parts.Inputs, set_knob: SetKnob) -> None:
        super().__init__()
        self.knob = knob
        self._watched = lambda widget: inputs.on_edit(
            widget, lambda text: set_knob(knob.name, from_text(knob.name, text)), cause=REFUSED
        )
        self._label = knob_label(knob, kind)
        self._picker: Any = None
        self._field: Any = None
        if not knob.choices:
            named = {} if knob.steps else self._named
            self._field = self._watched(widgets.Text(continuous_update=False, placeholder="not set", **named))
        is_slider = knob.steps and not knob.choices
        self.add_class("wb-knob" if is_slider else "wb-setting").add_class(f"wb-knob-{knob.name}")

    @property
    def _named(self) -> dict[str, str]:
        knob = self.knob
        return {"description": self._label, "tooltip": f"{knob.name}: {knob.description} Takes {knob.allowed()}."}

    def show(self, chip: Hardware, base: Hardware) -> None:
        # A file's own components add to the choices.
        if self.knob.choices and (offered := chip._knobs()[self.knob.name]) != self.knob:
            self.knob, self._picker = offered, None
        if self.knob in chip._SHORTHANDS:  # which has no value while the rows and the columns differ
            self._field.placeholder = " × ".join(str(getattr(chip, side)) for side in _sides(self.knob.name))
        self.show_value(getattr(chip, self.knob.name), getattr(base, self.knob.name))

    def show_value(self, value: Any, preset: Any) -> None:
        knob = self.knob
        if self._field:
            self._field.value = as_text(value, knob.name)
        if knob.choices or knob.steps:
            if self._picker is None or not {_stop(value), _stop(preset)} <= set(self._picker.options):
                self._replace_picker(value, preset)
            self._picker.value = _stop(value)
        self.children = [child for child in (self._picker, self._field) if child]
        (self.remove_class if value == preset else self.add_class)("wb-changed")

    def _replace_picker(self, value: Any, preset: Any) -> None:
        """A slider in the page keeps its old length when its options change, so a new stop takes a new slider."""
        knob = self.knob
        values = list(knob.choices or sorted({*knob.steps, value, preset} - {None}))
        stops = [_stop(each) for each in [None] * (knob.optional or None in (value, preset)) + values]
        if knob.choices:
            picker = widgets.Dropdown(options=stops, value=_stop(value), **self._named)
        else:
            picker = widgets.SelectionSlider(options=stops, value=_stop(value), readout=False, **self._named)
        self._picker = self._watched(picker)


def _stop(value: Any) -> str:
    return as_text(value) or "none"


class KnobControls(widgets.Box):
    """The main knobs, then the others in groups that are made when first opened."""

    def __init__(self, inputs: parts.Inputs, set_knob: SetKnob) -> None:
        super().__init__()
        self.add_class("wb-column")
        self._inputs, self._set_knob = inputs, set_knob
        self._controls: list[KnobControl] = []
        self._chips: tuple[Hardware, Hardware] | None = None

    def show(self, chip: Hardware, base: Hardware) -> None:
        is_new_kind = self._chips is None or knob_layout(self._chips[0]) != knob_layout(chip)
        self._chips = chip, base
        if is_new_kind:
            self._build(chip)
        with self._inputs:
            for control in self._controls:
                control.show(chip, base)

    def _build(self, chip: Hardware) -> None:
        self._controls = []
        groups: dict[str, list[Knob]] = {}
        for knob in chip._used_knobs():
            if not knob.main:
                groups.setdefault(knob.group, []).append(knob)
        accordion = widgets.Accordion([parts.box("wb-column") for _ in groups], titles=list(groups))

        def fill(index: int | None) -> None:
            if index is not None and not accordion.children[index].children:
                accordion.children[index].children = self._make(list(groups.values())[index])

        self._inputs.on_edit(accordion, fill, "selected_index")
        self.children = [*self._make(main_knobs(chip)), accordion]

    def _make(self, knobs: list[Knob]) -> list[KnobControl]:
        assert self._chips
        made = [KnobControl(knob, self._chips[0].kind, self._inputs, self._set_knob) for knob in knobs]
        with self._inputs:
            for control in made:
                control.show(*self._chips)
        self._controls += made
        return made
