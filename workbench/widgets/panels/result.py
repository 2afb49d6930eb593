"""The Design and Why tabs: figures of the design on show."""

from collections.abc import Callable, Mapping

import plotly.graph_objects as go

from workbench import views
from workbench.hardware import Hardware
from workbench.views import style
from workbench.widgets.controls import parts
from workbench.widgets.controls.browser import Plot
from workbench.widgets.panels.sensitivity import SensitivityView
from workbench.widgets.state.design import Evaluated
from workbench.widgets.state.session import Session

Plots = Mapping[str, Callable[[Evaluated], go.Figure]]

LAYERS: Plots = {"Layers": lambda shown: views.plot_layers(shown.result)}
# Each has a button. A figure is a function of `views`, which passes every name through `style.text`.
WHY: Plots = {
    "Chip": lambda shown: views.plot_mesh(shown.result),
    "Step": lambda shown: views.plot_step(shown.result),
    "Strategy": lambda shown: views.plot_strategy(shown.result),
    "Load": lambda shown: views.plot_mesh(shown.result, "load"),
    "Timeline": lambda shown: views.plot_timeline(shown.result),
    "Activity": lambda shown: views.plot_timeline(shown.result, "activity"),
    "Memory": lambda shown: views.plot_memory(shown.result, getattr(shown.design.chip, "local_memory_bytes", None)),
    "Components": lambda shown: views.plot_components(shown.result),
    **LAYERS,
}
_SENSITIVITY = "Sensitivity"
# A systolic chip's cores all work on the same layer, so their places say nothing.
_LEFT_OUT: dict[str, tuple[str, ...]] = {
    "systolic": ("Chip", "Step", "Strategy", "Load"),
    "cluster": ("Chip", "Activity"),
}


def figures_for(plots: Plots, chip: Hardware, shown: Evaluated | None) -> Plots:
    left_out = _LEFT_OUT.get(chip.kind, ("Step", "Strategy"))
    mode = shown.result.to_dict()["mode"] if shown else "training"
    if chip.kind == "cluster" and mode != "training":
        left_out = "Chip", "Step", "Strategy"
    if mode == "generation":  # one block stands for all, so no layer has a place
        left_out += ("Chip", "Load")
    elif "shared_memory_bytes" in chip._unused_knobs():  # then nothing stays on the chip
        left_out += ("Memory",)
    return {name: figure for name, figure in plots.items() if name not in left_out}


class ResultPanel(parts.Panel):
    def __init__(self, session: Session, figures: Plots) -> None:
        super().__init__(session, ["shown", "working"])
        self._figures = figures
        self._sensitivity = SensitivityView(session, self._shows_sensitivity) if figures is WHY else None
        self._view = self.chooser(self._names(figures_for(figures, session.design.chip, None)))
        self._plot = Plot()
        self._drawn: tuple[Evaluated | None, str] | None = None
        parts.show(self._view, len(self._view.options) > 1)
        self.widget = parts.box("wb-panel", self._view, self._plot)
        if self._sensitivity:
            parts.show(self._sensitivity.widget, False)
            self.widget.children += (self._sensitivity.widget,)

    def _names(self, figures: Plots) -> tuple[str, ...]:
        return *figures, *[_SENSITIVITY] * bool(self._sensitivity)

    def _shows_sensitivity(self) -> bool:
        return self.visible and self._view.value == _SENSITIVITY

    def draw(self) -> None:
        shown, view = self.session.shown, self._view.value
        if self.session.working:  # during a drag, the numbers come first
            return
        figures = figures_for(self._figures, (shown or self.session).design.chip, shown)
        if (names := self._names(figures)) != self._view.options:
            view = view if view in names else names[0]
            with self.inputs:
                parts.set_options(self._view, names, view)
        if self._sensitivity:
            parts.show(self._plot, view != _SENSITIVITY)
            parts.show(self._sensitivity.widget, view == _SENSITIVITY)
            if view == _SENSITIVITY:
                self._sensitivity.draw()
                return
        if self._drawn == (shown, view):
            return
        figure, self._drawn = style.notice(""), None
        try:
            if shown and shown.result.status in ("ok", "mismatch"):
                figure = figures[view](shown)
            self._drawn = shown, view
        finally:
            self._plot.show(figure)
