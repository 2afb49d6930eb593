"""The Workload tab: what the model needs, whatever the hardware makes of it."""

import functools

import pandas as pd
import plotly.graph_objects as go

from workbench import views
from workbench.analysis import Analysis, analyze
from workbench.analysis.freeing import choices
from workbench.core import display, units
from workbench.core.errors import WorkbenchError
from workbench.core.result import COUNT_COLUMNS
from workbench.model import Model
from workbench.model.model import TrainingGraph
from workbench.model.resizing import Option
from workbench.views import style
from workbench.views.workload import prefixed
from workbench.widgets.controls import parts
from workbench.widgets.controls.browser import Markup, Plot
from workbench.widgets.state.messages import overheard
from workbench.widgets.state.session import Session
from workbench.widgets.state.wording import error_words

_FACTORS = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8, 16)


class WorkloadPanel(parts.Panel):
    def __init__(self, session: Session) -> None:
        super().__init__(session, ["design"])
        self._view = self.chooser(["Counts", "Roofline", "Growth"])
        self._mode = self.dropdown("of", options=["inference", "training"])
        self._along = self.dropdown("along", options=["batch"])
        self._totals, self._plot = Markup("wb-totals"), Plot()
        self._analyze = functools.lru_cache(maxsize=4)(analyze)  # A hardware slider leaves the counts as they are.
        self._drawn: object = None
        toolbar = parts.box("wb-toolbar", self._view, parts.box("wb-axes", self._mode, self._along))
        self.widget = parts.box("wb-panel", toolbar, self._totals, self._plot)
        session.figures["Workload"] = lambda: {x: functools.partial(self._figure, x) for x in self._view.options}

    def draw(self) -> None:
        design, view, mode = self.session.design, self._view.value, self._mode.value
        parts.show(self._along, view == "Growth")
        totals, figure = "", style.notice("")
        try:
            model = design.model
            parts.show(self._mode, not _own_mode(model))
            mode, names = _own_mode(model) or mode, _dimensions(model)
            with self.inputs:
                parts.set_options(self._along, names, self._along.value if self._along.value in names else "batch")
            state = model, view, mode, self._along.value, design.chip if view == "Roofline" else None
            if state == self._drawn:
                return
            counts = self._analyze(model, mode)
            totals, self._drawn = _totals_html(counts), state
            figure = self._figure(view)
        except WorkbenchError as error:
            figure, self._drawn = style.notice(error_words(error)[:160]), None
        self._totals.html = totals
        self._plot.show(figure)

    def _figure(self, view: str) -> go.Figure:
        design = self.session.design
        model, along = design.model, self._along.value
        mode = _own_mode(model) or self._mode.value
        if view == "Growth":
            return self._growth(model, mode, along if along in _dimensions(model) else "batch")
        counts = self._analyze(model, mode)
        return views.plot_counts(counts) if view == "Counts" else views.plot_roofline(counts, design.chip)

    def _growth(self, model: Model, mode: str, name: str) -> go.Figure:
        if model._generates:  # it has no formulas, so each size is counted
            middle = max(model.dims.get(name, model.batch), 8)
            sizes = sorted({round(middle * factor) for factor in _FACTORS})
            with overheard():  # the user chose none of these lengths, so is not warned of them
                counts = [analyze(model, dims={name: size}) for size in sizes]
            table = pd.DataFrame({name: sizes} | {x: [float(each[x]) for each in counts] for x in COUNT_COLUMNS})
            return views.plot_growth(table)
        option = _choices(model)[name]
        middle = max(option.default, 8)
        sizes = sorted({max(1, round(middle * factor / option.step)) * option.step for factor in _FACTORS})
        table, _ = self._analyze(model, mode, free=name)._evaluated({name: sizes})
        return views.plot_growth(table)


def _own_mode(model: Model) -> str | None:
    return "generation" if model._generates else "training" if model._is_training_step else None


def _dimensions(model: Model) -> list[str]:
    if model._generates:
        return [*model.dims, "batch"]
    return [name for name, option in _choices(model).items() if not option.structural]


def _choices(model: Model) -> dict[str, Option]:
    return choices(model.forward if isinstance(model, TrainingGraph) else model)


def _totals_html(counts: Analysis) -> str:
    def short(column: str) -> str:
        value = counts[column]
        if "bytes" in column or value < 10**6:
            return units.quantity(column, value)
        return prefixed(value).strip()

    cells = (f"{display.label(column)} <b>{short(column)}</b>" for column in COUNT_COLUMNS)
    return "".join(f'<span style="margin-right:1.5em;display:inline-block">{cell}</span>' for cell in cells)
