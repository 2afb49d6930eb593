"""The lists of the sweep's form."""

from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets as widgets
import traitlets

from workbench.core.display import escape
from workbench.core.errors import InputError
from workbench.core.layer_bits import WIDTHS
from workbench.search.designs import is_width
from workbench.widgets.controls.parts import box, button, heading

Field = Callable[[str], Any]  # makes a widget that has this text as its `value`


def text_field(hint: str) -> Field:
    return lambda text: widgets.Text(text, placeholder=hint, tooltip=hint)


class DirectionButton(widgets.Button):
    """`min` or `max`. A click turns it round."""

    value = traitlets.Unicode()

    def __init__(self, value: str) -> None:
        super().__init__(value=value, description=value, tooltip="Minimise or maximise")
        self.add_class("wb-button").add_class("wb-link").add_class("wb-direction")
        self.on_click(self._turn)

    def _turn(self, _: Any) -> None:
        self.value = self.description = "max" if self.value == "min" else "min"


class EntryList(widgets.Box):
    """A titled list to which the user adds entries from a menu. Each may have a `field`, filled by `default_text`."""

    def __init__(
        self,
        title: str,
        on_edit: Callable[[], None],
        field: Field | None = None,
        default_text: Callable[[str], str] = str,
    ) -> None:
        self._on_edit, self._field, self._default_text = on_edit, field, default_text
        self.title = title
        self.labels: Mapping[str, str] = {}
        self._rows: dict[str, widgets.Box] = {}
        self._menu = widgets.Dropdown(tooltip=f"Add to {title.lower()}").add_class("wb-add")
        self._menu.observe(self._picked, "value")
        self._list = box("wb-entries")
        super().__init__([box("wb-row", heading(title), self._menu), self._list])
        self.add_class("wb-column").add_class(f"wb-{title.lower().replace(' ', '-')}")

    @property
    def entries(self) -> dict[str, str]:
        return {key: row.children[1].value if self._field else "" for key, row in self._rows.items()}

    def reset(self, labels: Mapping[str, str], entries: Mapping[str, str]) -> None:
        self.offer(labels)
        self._rows = {key: self._row(key, text) for key, text in entries.items()}
        self._list.children = list(self._rows.values())

    def offer(self, labels: Mapping[str, str]) -> None:
        if self._menu.options and list(labels.items()) == list(self.labels.items()):
            return
        self.labels = labels
        self._menu.options = [("Add…", ""), *((words, key) for key, words in labels.items())]
        self._menu.index = 0

    def swap(self, key: str, other: str, label: str) -> None:
        """If `key` is listed, `other` takes its place."""
        if key in self._rows:
            entries = {other if each == key else each: text for each, text in self.entries.items()}
            self.reset({**self.labels, other: label}, entries)

    def _picked(self, change: Any) -> None:
        if key := change.new:
            if key not in self._rows:
                self._rows[key] = self._row(key, self._default_text(key))
            self._menu.index = 0
            self._changed()

    def _remove(self, row: widgets.Box) -> None:
        self._rows = {key: each for key, each in self._rows.items() if each is not row}
        self._changed()

    def _changed(self) -> None:
        self._list.children = list(self._rows.values())
        self._on_edit()

    def _row(self, key: str, text: str) -> widgets.Box:
        words = self.labels.get(key, key)
        fields = [self._field(text)] if self._field else []
        for field in fields:
            field.observe(lambda _: self._on_edit(), "value")
        cross = button("×", f"Remove {words}", lambda: self._remove(row)).add_class("wb-remove")
        is_wide = any(isinstance(field, widgets.Text) for field in fields)
        row = box("wb-entry" if is_wide else "wb-chip", widgets.HTML(escape(words)), *fields, cross)
        return row


class KnobList(EntryList):
    """Its entries are names of a space. That of a width has a second field, for the layers that it holds for."""

    @property
    def entries(self) -> dict[str, str]:
        return {self._name(key): row.children[1].value for key, row in self._rows.items()}

    def checked_entries(self) -> dict[str, str]:
        names = list(map(self._name, self._rows))
        for name in names:
            if names.count(name) > 1:
                raise InputError(f"{name} is listed twice. Name other layers in one, or remove it.")
        return self.entries

    def _name(self, key: str) -> str:
        return f"{self._rows[key].children[0].children[0].value}:{key.rpartition(':')[2]}" if is_width(key) else key

    def _picked(self, change: Any) -> None:
        if is_width(key := change.new) and key in self._rows:  # for another group of layers
            self._rows = {f" {old}" if is_width(old) else old: row for old, row in self._rows.items()}
        super()._picked(change)

    def _row(self, key: str, text: str) -> widgets.Box:
        row = super()._row(key, text)
        if is_width(key):
            glob, _, field = key.rpartition(":")
            layers = text_field("Names of layers, with * as a wildcard")(glob)
            layers.observe(lambda _: self._on_edit(), "value")
            words = widgets.HTML(escape(field.replace("_", " ")))
            row.children = box("wb-row", layers, words).add_class("wb-layers"), *row.children[1:]
        return row


WIDTH_LABELS = {f"*:{field}": f"{field.replace('_', ' ').capitalize()} of some layers" for field in WIDTHS}
