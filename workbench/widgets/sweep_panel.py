"""The Sweep tab: start, stop and resume a sweep, and watch its front grow."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from workbench import display, evaluation, views
from workbench.display import escape
from workbench.result import InputError
from workbench.search import OBJECTIVES, Study, load_sweep
from workbench.search.folder import SETUP
from workbench.search.goals import USUAL_OBJECTIVES
from workbench.search.summary import counts
from workbench.views import style, summary
from workbench.widgets import parts
from workbench.widgets.browser import Markup, Plot
from workbench.widgets.design import Design
from workbench.widgets.session import Session
from workbench.widgets.sweep_form import SweepForm

_VIEWS = ("Front", "Parallel", "Importance", "Heat map", "Table")
_LEAST_PAUSE_S = 0.4
_PAUSE_PER_DRAW = 4  # so that drawing takes at most a fifth of a sweep's time


def stored_sweeps(folder: Path) -> dict[str, Path]:
    """The sweeps in a results folder, newest first."""
    found = sorted(folder.glob(f"*/{SETUP}"), key=lambda file: file.stat().st_mtime, reverse=True)
    return {file.parent.name: file.parent for file in found}


class SweepPanel(parts.Panel):
    def __init__(self, session: Session) -> None:
        super().__init__(session, ["study"])
        self._runner, self._pacer = session.worker(), session.worker()
        self._stopping = False
        self._selected: tuple[int, Design] | None = None
        self._draw_time_s = 0.0
        self.rail = self._form = SweepForm(session)
        act = session.action
        self._start = parts.button("Start", "Start a new sweep around the present design", act(self._begin))
        self._stop = parts.button("Stop", "Stop after the trial in hand. Nothing is lost", act(self.stop))
        self._resume = parts.button("Resume", "Go on with this sweep, up to Trials", act(self._continue))
        self._refine = parts.button(
            "Refine", "Simulate the front. Downloads then hold both sets of numbers", act(self._check)
        )
        self._progress = Markup("wb-progress")
        self._stored = self.inputs.on_edit(
            widgets.Dropdown(tooltip="Open a stored sweep").add_class("wb-open"), self._open
        )
        self._view = self.inputs.on_edit(widgets.ToggleButtons(options=_VIEWS).add_class("wb-chooser"), self._switch)
        columns = [(display.label(name), name) for name in OBJECTIVES]
        self._axes = {
            "Front": [self.dropdown("x", options=columns), self.dropdown("y", options=columns)],
            "Heat map": [self.dropdown("x"), self.dropdown("y"), self.dropdown("of", options=columns)],
        }
        self._axis_box = parts.box("wb-axes")
        self._plot = Plot(act(self._load))
        self._table = Markup("wb-table", act(self._load))
        controls = [self._start.add_class("wb-primary"), self._stop, self._resume, self._refine]
        self.widget = parts.box(
            "wb-panel",
            parts.box("wb-row", *controls, self._progress, self._stored),
            parts.box("wb-toolbar", self._view, self._axis_box),
            self._plot,
            self._table,
        )
        session.observe(self._drop_selection, "design")
        self._show_buttons(running=False)
        self._switch()

    def stop(self) -> None:
        self._stopping = True
        if self.session.study:
            self.session.study.stop()

    def draw(self) -> None:
        started_s = time.monotonic()
        self._draw(self.session.study, self._view.value)
        self._draw_time_s = time.monotonic() - started_s

    def opened(self) -> None:
        with self.inputs:
            parts.set_options(self._stored, [("Open…", ""), *stored_sweeps(self.session.folder).items()], "")

    def _draw(self, study: Study | None, view: str) -> None:
        if study is None:
            self._plot.show(style.notice("Choose what to vary on the left, then press Start."))
            return
        done = min(study.trial_count / max(min(self._form.trials.value, study.size or 10**9), 1), 1)
        words = counts(study)
        self._progress.html = (
            f'<div title="{display.attribute(words)} · {display.attribute(study.out)}">{escape(words)}</div>'
            f'<progress value="{done}"></progress>'
        )
        selected = self._selected[0] if self._selected else None
        axes = [menu.value for menu in self._axes.get(view, [])]
        figures: dict[str, Callable[[], Any]] = {
            "Front": lambda: views.plot_front(study, axes[0], axes[1], selected),
            "Parallel": lambda: views.plot_parallel(study),
            "Importance": lambda: views.plot_importance(study),
            "Heat map": lambda: views.plot_heat_map(study, *axes),
        }
        if view in figures:
            self._plot.show(figures[view](), view=f"{id(study)} {view} {axes}")
        else:
            self._table.html = summary.trials_html(study, selected)

    def _switch(self, _: Any = None) -> None:
        view = self._view.value
        self._axis_box.children = self._axes.get(view, []) if self.session.study else []
        parts.show(self._plot, view != "Table")
        parts.show(self._table, view == "Table")
        self.refresh()

    def _begin(self) -> None:
        plan = self._form.plan()
        if not plan.space or not plan.settings["objectives"]:
            raise InputError("A sweep needs at least one knob to vary and one objective. Add them on the left.")
        self._adopt(plan.study(), plan)
        self._continue()

    def _open(self, folder: Path | str) -> None:
        self.opened()
        if folder:
            study = load_sweep(folder)
            self._form.show(study)
            self._adopt(study, None)

    def _adopt(self, study: Study, plan: Any) -> None:
        aims = list(dict.fromkeys([*study.objectives, *USUAL_OBJECTIVES]))
        knobs = [(display.label(name), name) for name in study.varied]
        (x, y), (across, down, value) = self._axes.values()
        with self.inputs:
            x.value, y.value, value.value = aims[0], aims[1], aims[0]
            parts.set_options(across, knobs, study.varied[0])
            parts.set_options(down, knobs, study.varied[:2][-1])
        self._selected = None
        self.session.plan, self.session.study = plan, study
        self._show_buttons(running=False)
        self._switch()

    def _continue(self) -> None:
        study, trials, jobs = self.session.study, self._form.trials.value, self._form.jobs.value
        if study.trial_count >= (study.size or float("inf")):
            raise InputError(f"This sweep has tried all {study.size:,} designs of its space.")
        if study.trial_count >= trials > 0:
            raise InputError(f"This sweep has {study.trial_count:,} trials already. Raise Trials to go on.")
        self.session.effort = trials, jobs
        self._run(lambda: study.run(trials, jobs=jobs, progress=False, on_row=self._on_row))

    def _check(self) -> None:
        study, jobs = self.session.study, self._form.jobs.value
        self._run(lambda: study.refine("simulate", jobs=jobs, progress=False, on_row=self._on_row))

    def _run(self, work: Callable[[], object]) -> None:
        def run() -> None:
            try:
                self.session.heeding_warnings(work)
            finally:
                self._show_buttons(running=False)
                self.refresh()
                self.opened()

        self._stopping = False
        self._show_buttons(running=True)
        self._runner.submit(run)

    def _on_row(self, _: Any) -> None:
        if self._stopping:  # a Stop that came before the sweep was under way
            self.stop()
        self._pacer.submit(self._refresh_after_pause)

    def _refresh_after_pause(self) -> None:
        time.sleep(max(_LEAST_PAUSE_S, _PAUSE_PER_DRAW * self._draw_time_s))
        self.refresh()

    def _show_buttons(self, running: bool) -> None:
        study = self.session.study
        self._start.disabled = self._stored.disabled = running
        self._stop.disabled = not running
        self._resume.disabled = running or study is None
        can_refine = (
            study and study.fidelity == "estimate" and "simulate" in evaluation.backend(study.hardware).FIDELITIES
        )
        self._refine.disabled = running or not can_refine

    def _load(self, trial: int | str) -> None:
        session, study, plan = self.session, self.session.study, self.session.plan
        name = session.shown.result.to_dict()["model"] if session.shown else ""
        model = name if name in study.models else study.models[0]
        design = Design.of_trial(study, int(trial), model, plan.design if plan else session.design)
        if plan and model == study.models[0]:  # the user's own path reads better than the sweep's copy of it
            ours = plan.design
            batch = study.point(int(trial)).get("batch", ours.batch)
            design = replace(design, model_source=ours.model_source, dims=ours.dims, batch=batch)
        self._selected = int(trial), design
        session.change(design)
        self.refresh()

    def _drop_selection(self, change: Any) -> None:
        if self._selected and self._selected[1] is not change.new:
            self._selected = None
