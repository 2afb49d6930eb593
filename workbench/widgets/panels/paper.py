"""The part of the Export tab that gives figures for a paper."""

import functools
import re
from collections.abc import Callable, Mapping

import ipywidgets as widgets
import plotly.graph_objects as go

from workbench.core.errors import InputError
from workbench.views.paper.figures import FORMATS, WIDTHS_MM, figure_files
from workbench.widgets.controls import parts
from workbench.widgets.controls.browser import Markup
from workbench.widgets.panels.result import WHY, figures_for
from workbench.widgets.state.session import OF_TAB, Session

_BUTTONS = "".join(f'<button class="wb-button" data-action="{each}">{each.upper()}</button>' for each in FORMATS)


class PaperFigures(widgets.Box):
    def __init__(self, session: Session) -> None:
        self._session, self._worker = session, session.worker(OF_TAB)
        self._figure = widgets.Dropdown(description="Figure", tooltip="In greys, with text of 7 pt")
        widths = [(f"{name}, {width_mm:g} mm", name) for name, width_mm in WIDTHS_MM.items()]
        self._width = widgets.Dropdown(description="Width", options=widths)
        self._buttons = Markup("wb-formats", self._ask)
        self._buttons.html = _BUTTONS
        super().__init__([self._figure, self._width, self._buttons])
        self.add_class("wb-row").add_class("wb-paper")

    def offer(self) -> None:
        names, chosen = list(self._figures()), self._figure.value
        parts.set_options(self._figure, names, chosen if chosen in names else next(iter(names), None))
        parts.show(self, bool(names))

    def _figures(self) -> dict[str, Callable[[], go.Figure]]:
        """Each is drawn when it is asked for, with the axes that its tab has."""
        shown = self._session.shown
        makers: dict[str, Mapping[str, Callable[[], go.Figure]]] = {}
        if shown and shown.result.status in ("ok", "mismatch"):
            plots = figures_for(WHY, shown.design.chip, shown)
            makers["Design"] = {
                name: functools.partial(plots[name], shown) for name in sorted(plots, key="Layers".__ne__)
            }
        makers |= {tab: figures() for tab, figures in self._session.figures.items()}
        return {f"{tab}: {name}": make for tab, own in makers.items() for name, make in own.items()}

    def _ask(self, suffix: str) -> None:
        self._buttons.html = "Drawing…"
        self._worker.submit(functools.partial(self._download, self._figure.value, suffix, self._width.value))

    def _download(self, name: str, suffix: str, width: str) -> None:
        try:
            self._session.wait()
            if name not in (figures := self._figures()):
                raise InputError(f"The design changed, and no longer has the figure {name}.")
            (content,) = figure_files([figures[name]()], suffix, width)
            self._buttons.download(f"{re.sub(r'[^a-z]+', '-', name.lower())}.{suffix}", content)
        finally:
            self._buttons.html = _BUTTONS
