"""The Why tab's tornado plot. It takes two evaluations for each field, so it is worked out only while it is on show."""

import time
from collections.abc import Callable

import pandas as pd
import plotly.graph_objects as go

from workbench import views
from workbench.core import units
from workbench.core.display import escape, not_warning_of
from workbench.influence import ratios
from workbench.influence.findings import main_columns, sentences, swings
from workbench.views import style
from workbench.widgets.controls import parts
from workbench.widgets.controls.browser import Markup, Plot
from workbench.widgets.state.design import Design
from workbench.widgets.state.messages import overheard
from workbench.widgets.state.session import Session

_FIELDS_AT_ONCE = 3  # each call evaluates the design itself too, and Stop waits for the call in hand
_REST_S = 0.3
_MOST_ROWS = 15  # whose names all have room in the smallest frame


class SensitivityView:
    def __init__(self, session: Session, is_on_show: Callable[[], bool]) -> None:
        self._session, self._is_on_show = session, is_on_show
        self._worker = session.worker()
        self._design: Design | None = None
        self._pieces: list[pd.DataFrame] = []  # the rows of `_design` so far
        self._stopped: Design | None = None
        self._words, self._plot = Markup("wb-findings", self._toggle), Plot()
        self.widget = parts.box("wb-panel", self._words, self._plot)
        session.observe(self._clear, "design")
        session.figures["Sensitivity"] = self._figures

    def draw(self) -> None:
        self._worker.submit(self._work)

    def _figures(self) -> dict[str, Callable[[], go.Figure]]:
        design, pieces = self._design, list(self._pieces)
        if design is not self._session.design or not pieces or _count(pieces) < len(_fields(design)):
            return {}
        return {"Tornado": lambda: views.plot_sensitivity(pd.concat(pieces, ignore_index=True))}

    def _clear(self, _: object = None, words: str = "") -> None:
        """The bars of one design must never stand under the numbers of another."""
        self._words.html = words
        if self._plot.figure:
            self._plot.show(style.notice(""))

    def _toggle(self, action: str) -> None:
        self._stopped = self._session.design if action == "stop" else None
        self.draw()

    def _work(self) -> None:
        session, shown = self._session, self._session.shown
        if session.working or not shown or shown.result.status != "ok":
            self._clear(words="" if session.working else "<p>Sensitivity needs a design that has numbers.</p>")
            return
        if (design := shown.design) is not self._design:
            self._design, self._pieces = None, []
            self._design = design
            time.sleep(_REST_S)  # during a drag, the numbers come first
        fields = _fields(design)
        while (done := _count(self._pieces)) < len(fields):
            if design is not session.design or not self._is_on_show():
                return
            self._show_progress(done, len(fields), is_stopped=self._stopped is design)
            if self._stopped is design:
                return
            with overheard(), not_warning_of(design.chip.caveats()):  # the page has the design's own warnings
                some = fields[done : done + _FIELDS_AT_ONCE]
                self._pieces.append(
                    ratios.sensitivity(design.model, design.chip, fields=some, progress=False, **design.options)
                )
        self._show(design, is_estimate=shown.result.to_dict()["fidelity"] == "estimate")

    def _show_progress(self, done: int, total: int, is_stopped: bool) -> None:
        state, action, words = ("Stopped", "go", "Go on") if is_stopped else ("Doubling and halving", "stop", "Stop")
        button = f'<button class="wb-button wb-link" data-action="{action}">{words}</button>'
        bar = f'<progress value="{done}" max="{total}"></progress>'
        self._words.html = f"<p>{state}: {done} of {total} fields. {button}</p>{bar}"

    def _show(self, design: Design, is_estimate: bool) -> None:
        if not self._pieces:
            self._clear(words="<p>This hardware has no number to double.</p>")
            return
        table = pd.concat(self._pieces, ignore_index=True)
        most = swings(table, main_columns(table)).nlargest(_MOST_ROWS).index
        figure = views.plot_sensitivity(table.loc[most])
        if drawn := len(figure.layout.yaxis.ticktext or ()):
            figure.layout.legend.title = None  # which counts only the fields that the figure was given
        self._plot.show(figure)
        title = (
            f"Of {units.counted(len(table), 'field')}, the {drawn} with most effect. Wasted: {table['wasted'].sum()}."
        )
        title += " These are estimates." * (not is_estimate)
        items = "".join(f"<li>{escape(line)}</li>" for line in sentences(table))
        self._words.html = f"<details><summary>{title} <span>In words</span></summary><ul>{items}</ul></details>"
        if design is not self._session.design:  # it changed while this was drawn
            self._clear()


def _fields(design: Design) -> list[str]:
    return [knob.name for knob in ratios._chosen(design.chip, None)]


def _count(pieces: list[pd.DataFrame]) -> int:
    return sum(map(len, pieces))
