"""The Compare tab: pinned designs and stored sweeps, side by side."""

from pathlib import Path

import ipywidgets as widgets
import plotly.graph_objects as go

from workbench import views
from workbench.core.display import attribute, escape
from workbench.hardware import Hardware
from workbench.search import load_sweep
from workbench.search.goals import usual_objectives
from workbench.views import compare, style
from workbench.widgets.controls import parts
from workbench.widgets.controls.browser import Markup, Plot
from workbench.widgets.controls.knobs import changes_text
from workbench.widgets.controls.table import Table
from workbench.widgets.state.design import Design
from workbench.widgets.state.session import OF_TAB, Session
from workbench.widgets.state.stored import stored_sweeps
from workbench.widgets.state.wording import measured_columns, own_labels, shared_kind

_EMPTY = "Pin a design, or tick a sweep on the left."


class ComparePanel(parts.Panel):
    def __init__(self, session: Session) -> None:
        super().__init__(session, ["pins", "compared"])
        self.rail = Markup("wb-choices", session.action(self._act, OF_TAB))
        self._view = self.chooser(["Plot", "Table"])
        self._stored: dict[str, Path] = {}
        self._x, self._y = self.dropdown("x"), self.dropdown("y")
        self._best = self.inputs.on_edit(widgets.Dropdown(description="Each sweep's best"), self._choose)
        self._plot, self._table = Plot(), Table(self._arrange)
        self._table.filter.placeholder = "Filter: lenet latency_ms<2"
        self._usual: list[str] = []  # the axes follow what is compared until the user chooses others
        self._offer_columns()
        for widget in self._table.body, self._best:
            parts.show(widget, False)
        toolbar = parts.box(
            "wb-toolbar", self._view, parts.box("wb-axes", self._table.filter, self._best, self._x, self._y)
        )
        self.widget = parts.box("wb-panel", toolbar, self._plot, self._table.body)
        session.figures["Compare"] = lambda: {"Plot": self._figure} if session.comparison() else {}

    def opened(self) -> None:
        # A sweep may have grown since it was ticked.
        self._stored = stored = stored_sweeps(self.session.folder)
        self.session.compared = {name: load_sweep(stored[name]) for name in self.session.compared if name in stored}

    def draw(self) -> None:
        assert self.rail
        self.rail.html = self._choices_html()
        entries, is_plot = self.session.comparison(), self._view.value == "Plot"
        self._offer_columns()
        for widget in self._plot, self._x, self._y:
            parts.show(widget, is_plot)
        for widget in self._table.body, self._table.filter, self._best:
            parts.show(widget, not is_plot)
        if is_plot:
            self._plot.show(self._figure() if entries else style.notice(_EMPTY))
        else:
            self._table.show(self._table_html if entries else lambda: f"<p>{_EMPTY}</p>")

    def _figure(self) -> go.Figure:
        return views.plot_comparison(self.session.comparison(), self._x.value, self._y.value)

    def _table_html(self) -> str:
        table = self.session.comparison_table()
        if table.empty:
            return "<p>No design matches the filter.</p>"
        return compare.side_by_side_html(table, self.session.arrangement, shared_kind(*self._chips()))

    def _chips(self) -> list[Hardware]:
        session = self.session
        pinned = [each.design.chip for each in session.pins.values()]
        swept = [chip for study in session.compared.values() for chip in study.bases.values()]
        return pinned + swept or [session.design.chip]

    def _choose(self, column: str) -> None:
        self.session.best = column or None
        self.refresh()

    def _arrange(self) -> None:
        self.session.arrangement = self._table.arrangement
        self.refresh()

    def _offer_columns(self) -> None:
        modes, studies = compare.modes_of(self.session.comparison()), list(self.session.compared.values())
        measured = measured_columns(*self._chips(), generates="generation" in modes)
        own = [own_labels(study) for study in studies]
        labels = {name: words for each in own for name, words in each.items()}
        shared = {name: words for name, words in labels.items() if all(name in each for each in own)}
        aims = [name for study in studies[:1] for name in study.objectives if name in shared | measured]
        usual = list(dict.fromkeys([*aims, *usual_objectives(*modes)]))[:2]
        axes = [self._x.value, self._y.value]
        is_chosen = self._usual and axes != self._usual and all(name in labels | measured for name in axes)
        with self.inputs:
            for menu, column in zip((self._x, self._y), axes if is_chosen else usual, strict=True):
                parts.set_columns(menu, labels | measured, column)
            parts.set_columns(self._best, {"": "Objective"} | shared | measured)
        self._usual, self.session.best = usual, self._best.value or None

    def _choices_html(self) -> str:
        pins = [
            f"<li><div><b>{escape(name)}</b><small>{escape(_changes(pinned.design))}</small></div>"
            f'<button class="wb-button wb-link" data-action="load:{attribute(name)}">Load</button>'
            f'<button class="wb-button wb-remove" data-action="unpin:{attribute(name)}" title="Unpin">×</button></li>'
            for name, pinned in self.session.pins.items()
        ]
        sweeps = [
            f'<li data-action="sweep:{attribute(name)}"><input type="checkbox" aria-label="{attribute(name)}"'
            f"{' checked' * (name in self.session.compared)}><div>{escape(name)}</div></li>"
            for name in self._stored
        ]
        return _section("Pinned designs", pins, "None yet: press Pin.") + _section(
            "Stored sweeps", sweeps, f"None in {self.session.folder}."
        )

    def _act(self, action: str) -> None:
        session = self.session
        verb, _, name = action.partition(":")
        if verb == "load":
            session.change(session.pins[name].design, **session.pins[name].options)
        elif verb == "unpin":
            session.pins = {key: pinned for key, pinned in session.pins.items() if key != name}
        elif name in session.compared:
            session.compared = {key: study for key, study in session.compared.items() if key != name}
        else:
            session.compared = session.compared | {name: load_sweep(self._stored[name])}


def _section(title: str, items: list[str], otherwise: str) -> str:
    return f'<div class="wb-heading">{title}</div><ul>{"".join(items) or f"<small>{escape(otherwise)}</small>"}</ul>'


def _changes(design: Design) -> str:
    return changes_text({**design.conditions, **design.changes}, design.chip.kind) or "unchanged"
