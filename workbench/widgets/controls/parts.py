"""Small pieces that several panels use."""

import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import ipywidgets as widgets

from workbench.core.display import escape
from workbench.widgets.state.session import OF_TAB, Session


def box(css_class: str, *children: widgets.Widget) -> widgets.Box:
    return widgets.Box(children).add_class(css_class)


def heading(words: str) -> widgets.HTML:
    return widgets.HTML(escape(words)).add_class("wb-heading")


def button(words: str, tooltip: str, on_click: Callable[[], None]) -> widgets.Button:
    made = widgets.Button(description=words, tooltip=tooltip).add_class("wb-button")
    made.on_click(lambda _: on_click())
    return made


def show(widget: widgets.DOMWidget, visible: bool) -> None:
    widget.layout.display = None if visible else "none"


def set_options(widget: widgets.Widget, options: Sequence[Any], value: Any) -> None:
    with widget.hold_sync():
        if tuple(widget.options) != tuple(options):
            widget.options = options
        widget.value = value


def set_columns(menu: widgets.Dropdown, labels: Mapping[str, str], wanted: str | None = None) -> None:
    """Offer these columns, and keep the choice if it is still among them."""
    wanted = wanted or menu.value
    options = [(words, name) for name, words in labels.items()]
    set_options(menu, options, wanted if wanted in labels else options[0][1])


class Fold(widgets.Box):
    """Controls that stay out of the way until their title is clicked. The title is blue while any of them is set."""

    def __init__(self, title: str, tooltip: str, *controls: widgets.Widget) -> None:
        self._title = button(title, tooltip, lambda: self.unfold(not self.is_open)).add_class("wb-fold-title")
        self._body = box("wb-column", *controls)
        super().__init__([self._title, self._body])
        self.add_class("wb-column").add_class("wb-fold")
        self.unfold(False)

    def unfold(self, is_open: bool) -> None:
        self.is_open = is_open
        show(self._body, is_open)
        (self.add_class if is_open else self.remove_class)("wb-unfolded")

    def mark(self, is_used: bool) -> None:
        (self.add_class if is_used else self.remove_class)("wb-used")


class Inputs:
    """Tells a user's edits of some widgets from the program's, which it makes inside `with inputs:`."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._writers: list[int] = []  # threads, as a user may type while one in the background writes

    def __enter__(self) -> None:
        self._writers.append(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        self._writers.remove(threading.get_ident())

    def on_edit(self, widget: Any, handler: Callable[[Any], None], trait: str = "value", cause: Hashable = None) -> Any:
        action = self._session.action(handler, cause)
        widget.observe(lambda change: None if threading.get_ident() in self._writers else action(change.new), trait)
        return widget


class Panel:
    """The content of a tab. It is drawn in the background, and only while it is on show."""

    widget: widgets.Widget
    rail: widgets.Widget | None = None  # its own controls on the left, in place of the design's

    def __init__(self, session: Session, watched: Iterable[str]) -> None:
        self.session = session
        self.inputs = Inputs(session)
        self.visible = False
        self._painter = session.worker(self)
        session.observe(self.refresh, list(watched))

    def refresh(self, _: Any = None) -> None:
        if self.visible:
            self._painter.submit(self.draw)

    def opened(self) -> None:
        """Called each time that the tab is chosen."""

    def closed(self) -> None:
        self.session.messages.clear(OF_TAB, self)

    def draw(self) -> None:
        raise NotImplementedError

    def chooser(self, names: Iterable[str]) -> widgets.ToggleButtons:
        return self.inputs.on_edit(widgets.ToggleButtons(options=list(names)).add_class("wb-chooser"), self.refresh)

    def dropdown(self, description: str, **settings: Any) -> widgets.Dropdown:
        return self.inputs.on_edit(widgets.Dropdown(description=description, **settings), self.refresh)
