"""The explorer's frame: tabs above, controls on the left, and the open tab's panel on the right."""

import functools
import os
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import ipywidgets as widgets
from IPython import get_ipython

from workbench.core.result import Result
from workbench.hardware import Hardware
from workbench.model import Model
from workbench.search import Study
from workbench.storage.files import user_path
from workbench.widgets.controls import parts
from workbench.widgets.panels.compare import ComparePanel
from workbench.widgets.panels.design_rail import DesignRail
from workbench.widgets.panels.export import ExportPanel
from workbench.widgets.panels.headline import Headline
from workbench.widgets.panels.result import LAYERS, WHY, ResultPanel
from workbench.widgets.panels.sweep import SweepPanel
from workbench.widgets.panels.workload import WorkloadPanel
from workbench.widgets.state.design import Design
from workbench.widgets.state.memory import Memory
from workbench.widgets.state.session import REFUSED, Session

# A tab is a `Panel` with a `draw` method. It is made when it is first opened.
_TABS: dict[str, Callable[[Session], parts.Panel]] = {
    "Design": lambda session: ResultPanel(session, LAYERS),
    "Why": lambda session: ResultPanel(session, WHY),
    "Workload": WorkloadPanel,
    "Sweep": SweepPanel,
    "Compare": ComparePanel,
    "Export": ExportPanel,
}
_STYLES = (files("workbench.views") / "summary.css", files("workbench.widgets") / "static" / "explorer.css")
# The widget that each cell of this kernel shows, by the cell's id. The JupyterLab extension reads it after a reload.
SHOWN_IN_CELLS: dict[str, str] = {}


class Explorer(widgets.Box):
    """The whole workbench as one widget. Make it the last line of a cell.

    Args:
        model: what to start with: anything that `load_model` takes.
        hardware: likewise, for `load_hardware`.
        results: the folder in which sweeps and uploads are stored. It is made when first needed.

    In JupyterLab, the same call in the same notebook comes back with the design last chosen there. That is kept in
    `.explorer` under `results`.
    """

    def __init__(
        self, model: Any = "resnet18", hardware: Any = "isaac", *, results: str | os.PathLike[str] = "results"
    ) -> None:
        start, folder = Design.of(model, hardware), user_path(results, "results")
        self._session = session = Session(start, folder)
        self._memory, self._keeper = Memory(start, folder), session.worker()
        session.observe(self._remember, "working")
        self._panels: dict[str, parts.Panel] = {}
        headline = Headline(session)
        self._design_rail = DesignRail(session)
        self._rail = parts.box("wb-rail", self._design_rail)
        self._main = parts.box("wb-main", headline.compiling, headline.alert, headline.sentence, headline.notes)
        self._notes = headline.notes
        tabs = widgets.ToggleButtons(options=list(_TABS)).add_class("wb-tabs")
        tabs.observe(session.action(lambda change: self._open(change.new)), "value")
        styles = widgets.HTML(f"<style>{''.join(file.read_text('utf-8') for file in _STYLES)}</style>")
        parts.show(styles, False)
        top = parts.box("wb-top", tabs, headline.title, *headline.buttons)
        super().__init__([styles, top, headline.cards, parts.box("wb-body", self._rail, self._main)])
        self.add_class("wb")
        self._open(tabs.value)
        with session.messages.attending(REFUSED):
            try:
                start = self._memory.recall()
            finally:
                session.change(start)

    def __repr__(self) -> str:
        return "<Explorer: run this cell in JupyterLab to see it>"

    def _repr_mimebundle_(self, **options: Any) -> Any:
        if cell := getattr(get_ipython(), "parent_header", {}).get("metadata", {}).get("cellId"):
            SHOWN_IN_CELLS[cell] = self.model_id
        return super()._repr_mimebundle_(**options)

    @property
    def model(self) -> Model:
        """The model that the controls describe."""
        return self._session.design.model

    @property
    def hardware(self) -> Hardware:
        """The hardware that the controls describe."""
        return self._session.design.chip

    @property
    def result(self) -> Result | None:
        """The result on the page, or None while the page shows an error in its place."""
        self._session.wait()
        return self._session.shown and self._session.shown.result

    @property
    def study(self) -> Study | None:
        """The sweep in the Sweep tab."""
        return self._session.study

    def _remember(self, working: Any) -> None:
        """Only once it is evaluated: a design that made its user restart the kernel must not come back."""
        if not working.new:
            self._keeper.submit(functools.partial(self._memory.keep, self._session.design))

    def _open(self, tab: str) -> None:
        if tab not in self._panels:
            panel = self._panels[tab] = _TABS[tab](self._session)
            self._main.children += (panel.widget,)
            self._rail.children += (panel.rail,) if panel.rail else ()
        opened = self._panels[tab]
        for panel in self._panels.values():
            if panel.visible:
                panel.closed()
            panel.visible = panel is opened
            parts.show(panel.widget, panel.visible)
        parts.show(self._notes, tab == "Design")  # the other tabs need the room
        (self.add_class if tab == "Sweep" else self.remove_class)("wb-searching")
        for rail in self._rail.children:
            parts.show(rail, rail is (opened.rail or self._design_rail))
        opened.opened()
        opened.refresh()
