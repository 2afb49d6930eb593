"""The Sweep tab: start, stop and resume a sweep, and watch its front grow."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import pandas as pd

from workbench import evaluation, views
from workbench.core import display, units
from workbench.core.display import attribute, escape
from workbench.core.errors import InputError
from workbench.search import Study, load_sweep
from workbench.search.goals import usual_objectives
from workbench.search.reading.summary import counts, empty_front, requirements, sureness, twins
from workbench.search.study import check_known_error
from workbench.views import style, summary
from workbench.widgets.controls import parts
from workbench.widgets.controls.browser import Markup, Plot
from workbench.widgets.controls.table import Table
from workbench.widgets.panels.sweep_form import SweepForm
from workbench.widgets.panels.sweep_plan import SweepPlan
from workbench.widgets.state.design import Design
from workbench.widgets.state.session import OF_TAB, REFUSED, Session
from workbench.widgets.state.stored import stored_sweeps, sweep_name
from workbench.widgets.state.typed import widths_text
from workbench.widgets.state.wording import measured_columns, own_labels, shared_kind

_VIEWS = ("Front", "Parallel", "Importance", "Heat map", "Table")
_NOTHING_YET = "Choose what to vary on the left, then press Start."
_WAY_BACK = '<button class="wb-button wb-link" data-action="back">Back to your design</button>'
_LEAST_PAUSE_S = 0.4
_PAUSE_PER_DRAW = 4  # so that drawing takes at most a fifth of a sweep's time
_DOUBLE_CLICK_S = 1.0
_RUN, _EDITS = "a running sweep", "an edited form"  # causes of messages


class SweepPanel(parts.Panel):
    def __init__(self, session: Session) -> None:
        super().__init__(session, ["study"])
        self._runner, self._pacer, self._rechecker = session.worker(_RUN), session.worker(), session.worker(OF_TAB)
        self._running = self._stopping = self._refining = self._weighing = False
        self._started_s: float | None = None  # when Start was last obeyed, unless the form has changed since
        self._refusal: Callable[[], object] | None = None  # the check that the last button failed
        self._selected: tuple[str, Design] | None = None  # a row's key and its design
        self._displaced: tuple[Design, Design] | None = None  # the user's design, and what Open… put in its place
        self._draw_time_s = 0.0
        self.rail = self._form = SweepForm(session, self._edited)
        self._start = self._button("Start", "Start a new sweep around the present design", self._begin)
        self._stop = parts.button("Stop", "Stop after the trial in hand. Nothing is lost", session.action(self.stop))
        self._resume = self._button("Resume", "Go on with this sweep, up to Trials", self._continue)
        self._refine = self._button("Refine", "Simulate the front, and show it beside the estimates", self._simulate)
        self._progress = Markup("wb-progress")
        stored = widgets.Dropdown(tooltip="Open a stored sweep").add_class("wb-open")
        self._stored = self.inputs.on_edit(stored, self._open, cause=OF_TAB)
        self._view = self.inputs.on_edit(widgets.ToggleButtons(options=_VIEWS).add_class("wb-chooser"), self._switch)
        self._axes = {
            "Front": [self.dropdown("x"), self.dropdown("y")],
            "Heat map": [self.dropdown("x"), self.dropdown("y"), self.dropdown("of")],
        }
        self._axis_box = parts.box("wb-axes")
        load, weigh = session.action(self._load, REFUSED), session.action(self._weigh, OF_TAB)
        self._plot, self._table = Plot(load), Table(self.refresh, load)
        back = session.action(self._go_back, REFUSED)
        self._words = Markup("wb-sureness", lambda action: back() if action else None if self._running else weigh())
        controls = [self._start.add_class("wb-primary"), self._stop, self._resume, self._refine]
        self.widget = parts.box(
            "wb-panel",
            parts.box("wb-row", *controls, self._progress, self._stored),
            parts.box("wb-toolbar", self._view, self._axis_box),
            self._plot,
            self._table.body,
            self._words,
        )
        session.figures["Sweep"] = self._figures
        session.observe(self._design_changed, "design")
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

    def closed(self) -> None:
        super().closed()
        self.session.messages.clear(_EDITS)

    def _button(self, words: str, tooltip: str, handler: Callable[[], None]) -> widgets.Button:
        """The page disables a button only once the kernel has answered, and a second click comes sooner."""
        action = self.session.action(handler, OF_TAB)
        return parts.button(words, tooltip, lambda: None if self._running else action())

    def _draw(self, study: Study | None, view: str) -> None:
        if study is None:
            self._plot.show(style.notice(_NOTHING_YET))
            self._table.show(lambda: f"<p>{_NOTHING_YET}</p>")
            return
        self._show_progress(study)
        if view == "Table":
            key = self._selected[0] if self._selected else None
            self._table.show(lambda: _best_html(study) + summary.trials_html(study, key, self._table.arrangement))
        else:
            trial = int(self._selected[0].split()[0]) if self._selected else None
            figure = self._figures(trial)[view]()
            if view == "Front":
                figure.update_layout(legend_font_size=10)  # each further row of the legend shortens the plot
            self._plot.show(figure, view=f"{id(study)} {view} {self._chosen(view)}")
        words = self._words_html(study, view) if view in ("Front", "Table") else ""
        self._words.html = words + _WAY_BACK * bool(self._displaced)

    def _chosen(self, view: str) -> list[str]:
        return [menu.value for menu in self._axes.get(view, [])]

    def _figures(self, selected: int | None = None) -> dict[str, Callable[[], Any]]:
        if (study := self.session.study) is None:
            return {}
        (x, y), robustness = self._chosen("Front"), False if self._running else None
        return {
            "Front": lambda: views.plot_front(study, x, y, selected, robustness=robustness),
            "Parallel": lambda: views.plot_parallel(study),
            "Importance": lambda: views.plot_importance(study),
            "Heat map": lambda: views.plot_heat_map(study, *self._chosen("Heat map")),
        }

    def _words_html(self, study: Study, view: str) -> str:
        """What was asked, and how sure the front is. That waits for the last trial, and for a click if it is slow."""
        words, offer = requirements(study), ""
        if study.layer_bits:  # which the design on show may no longer have
            words += f" Widths {widths_text(study.layer_bits)}."
        if self._weighing:
            words += " Working out how sure the front is…"
        elif not self._running and study._front_trials(study._outcomes()):
            if (sure := study._robustness_at_hand()) is not None:
                words += " " + sureness(sure).removesuffix(twins(sure) if view == "Front" else "")  # the plot says it
            elif all(chip._spreads() for chip in study.bases.values()):
                offer = '<button class="wb-button wb-link" data-action="">How sure is this front?</button>'
        return escape(words.strip()) + offer

    def _show_progress(self, study: Study) -> None:
        assert study.out
        done, total = study.trial_count, min(self.session.effort[0], study.size or self.session.effort[0])
        state = f"{done:,} of {total:,}" if done < total else ""
        front = _refinable(study)
        simulated = sum(("simulate", trial) in study._trials.refined for trial in front)
        if self._refining:
            done, total = simulated, len(front)
            state = f"simulating {min(done + 1, total):,} of {total:,}"
        elif simulated and not state:
            state = f"{simulated:,} simulated"
        name, words = sweep_name(study.out, self.session.folder), counts(study)
        self._progress.html = (
            f'<div title="{attribute(words)} · {attribute(study.out)}">'
            f"<p><b>{escape(name)}</b><span>{state}</span></p><p>{escape(words)}</p></div>"
            f'<progress value="{done}" max="{max(total, 1)}"></progress>'
        )

    def _switch(self, _: Any = None) -> None:
        view = self._view.value
        beside = [self._table.filter] if view == "Table" else self._axes.get(view, [])
        self._axis_box.children = beside if self.session.study else []
        parts.show(self._plot, view != "Table")
        parts.show(self._table.body, view == "Table")
        self.refresh()

    def _edited(self) -> None:
        self._started_s = None
        if self._refusal and OF_TAB in self.session.messages:
            self._rechecker.submit(self._refusal)

    def _design_changed(self, change: Any) -> None:
        if self._selected and self._selected[1] is not change.new:
            self._selected = None
        if not self.session.study:
            self._show_buttons(running=False)
        self._edited()

    def _begin(self) -> None:
        # A small sweep is over before the second click of a double click.
        if self._started_s is not None and time.monotonic() - self._started_s < _DOUBLE_CLICK_S:
            return
        self._refusal = self._planned
        self._adopt(*self._planned())
        self._displaced = None
        self._started_s = time.monotonic()
        self._continue()

    def _planned(self) -> tuple[Study, SweepPlan]:
        plan = self._form.plan()
        if not (plan.space or plan.more_chips) or not plan.settings["objectives"]:
            raise InputError("A sweep needs at least one knob to vary and one objective. Add them on the left.")
        return plan.study(), plan

    def _open(self, folder: Path | str) -> None:
        self.opened()
        if folder and not self._running:
            self._refusal = None
            study = load_sweep(folder)
            ours = self.session.design
            base = Design.of_trial(study, None, study.models[0], ours)
            if self._displaced and self._displaced[1] is ours:  # one sweep after another
                ours = self._displaced[0]
            self._displaced = None if _keeps_all_of(base, ours) else (ours, base)
            self.session.change(base)
            self._form.show(study)
            self._adopt(study, None)

    def _go_back(self) -> None:
        if self._displaced:
            self.session.change(self._displaced[0])
            self._displaced = None
            self.refresh()

    def _adopt(self, study: Study, plan: SweepPlan | None) -> None:
        chips = study.bases.values()
        columns = own_labels(study) | measured_columns(*chips, generates=study.mode == "generation")
        knobs = {name: display.label(name, shared_kind(*chips)) for name in study.varied}
        self._form.stand_for(study)
        aims = list(dict.fromkeys([*study.objectives, *usual_objectives(study.mode)]))
        (x, y), (across, down, value) = self._axes.values()
        with self.inputs:
            for menu, aim in (x, aims[0]), (y, aims[1]), (value, aims[0]):
                parts.set_columns(menu, columns, aim)
            parts.set_columns(across, knobs, study.varied[0])
            parts.set_columns(down, knobs, study.varied[:2][-1])
        self._selected = None
        self._table.reset()
        self.session.messages.clear(_RUN, _EDITS)
        self.session.effort = study._total or self._form.trials.value, 1
        self.session.plan, self.session.study = plan, study
        self._show_buttons(running=False)
        self._switch()

    def _continue(self) -> None:
        self._refusal = self._check_room
        self.session.messages.clear(_EDITS)
        self._check_room()
        if edits := self._form.edits():
            words = f"The sweep goes on as it began, without your changes to {', '.join(edits)}."
            self.session.messages.add(_EDITS, f"{words} Start begins a new one with them.")
        study, trials, jobs = self.session.study, self._form.trials.value, self._form.jobs.value
        self.session.effort = trials, jobs
        self._run(lambda: study.run(trials, jobs=jobs, progress=False, on_row=self._on_row))

    def _check_room(self) -> None:
        study = self.session.study
        if study.trial_count >= (study.size or float("inf")):
            raise InputError(f"This sweep has tried its whole space of {units.counted(study.size, 'design')}.")
        if study.trial_count >= self._form.trials.value:
            done = units.counted(study.trial_count, "trial")
            raise InputError(f"This sweep has {done} already. Raise Trials to go on.")

    def _simulate(self) -> None:
        study, jobs, self._refusal = self.session.study, self._form.jobs.value, None
        if study.front.empty:
            raise InputError(f"There is nothing to refine. {empty_front(study)}")
        if not _refinable(study):
            raise InputError("There is nothing to refine: no design of the front is on a chip that has a simulator.")
        self._refining = True
        self._table.reset()
        with self.inputs:
            self._view.value = "Table"
        self._switch()
        self._run(lambda: study.refine("simulate", jobs=jobs, progress=False, on_row=self._on_row))

    def _weigh(self) -> None:
        study, jobs, self._refusal = self.session.study, self._form.jobs.value, None
        check_known_error(study)
        self._weighing = True
        self._run(lambda: study.robustness(jobs=jobs, progress=False))

    def _run(self, work: Callable[[], object]) -> None:
        def run() -> None:
            try:
                work()
            finally:
                self._refining = self._weighing = False
                self._show_buttons(running=False)
                self.refresh()
                self.opened()

        self._stopping = False
        self._show_buttons(running=True)
        self.refresh()
        self._runner.submit(run)

    def _on_row(self, _: Any) -> None:
        if self._stopping:  # a Stop that came before the sweep was under way
            self.stop()
        self._pacer.submit(self._refresh_after_pause)

    def _refresh_after_pause(self) -> None:
        time.sleep(max(_LEAST_PAUSE_S, _PAUSE_PER_DRAW * self._draw_time_s))
        self.refresh()

    def _show_buttons(self, running: bool) -> None:
        study, self._running = self.session.study, running
        self._start.disabled = self._stored.disabled = running
        self._stop.disabled = not running or self._weighing
        self._resume.disabled = running or study is None
        chips = study.bases.values() if study else [self.session.design.chip]
        parts.show(self._refine, any("simulate" in evaluation.backend(chip).FIDELITIES for chip in chips))
        self._refine.disabled = running or not study or study.fidelity != "estimate"

    def _load(self, key: int | str) -> None:
        """A row's key names its model. A figure's point stands for them all, so the one on show stays."""
        session, study, plan = self.session, self.session.study, self.session.plan
        trial, *index = map(int, str(key).split())
        name = session.shown.result.to_dict()["model"] if session.shown else ""
        model = study.models[index[0]] if index else name if name in study.models else study.models[0]
        base, values = study._values(trial)
        ours = plan.bases[list(study.bases).index(base)] if plan else None
        design = Design.of_trial(study, trial, model, ours or session.design)
        if ours and model == study.models[0]:  # the user's own path reads better than the sweep's copy of it
            batch = values.get("batch", ours.batch)
            dims = {**ours.dims, **{name: size for name, size in design.dims.items() if name in values}}
            design = replace(
                design,
                model_source=ours.model_source,
                dims=dims,
                batch=batch,
                weight_inputs=ours.weight_inputs,
                outputs=ours.outputs,
            )
        self._selected = summary.row_key(study, trial, model), design
        with self._form.not_editing():
            if name in study.models and name != model:
                self._form.trade_models(session.shown.design, name, design)
            self._form.follow(study, trial, design)
            session.change(design, fidelity=study.fidelity, seed=study.seed)
        self.refresh()


def _keeps_all_of(new: Design, old: Design) -> bool:
    theirs, ours = (each.sizes | each.options | each.snr_options for each in (new, old))
    is_same = all(getattr(new, x) == getattr(old, x) for x in ("model_source", "chip", "outputs", "weight_inputs"))
    return is_same and all(theirs.get(name) == value for name, value in ours.items())


def _refinable(study: Study) -> list[int]:
    able = {name for name, chip in study.bases.items() if "simulate" in evaluation.backend(chip).FIDELITIES}
    front = study._front_trials(study._outcomes())
    return [trial for trial in front if study._setup.base_of(study.point(trial)).name in able]


def _best_html(study: Study) -> str:
    """The front is shared, and of the models' mean, so it need not hold any one chip's or model's best design."""
    first, lines = study.objectives[0], []
    for column, count in ("hardware", len(study._setup.bases)), ("model", len(study.models)):
        if count > 1:
            table = views.comparison_table({"": study}, first, per_model=column == "model", per_chip=column != "model")
            if table["trial"].isna().all():
                continue
            links = "".join(_best_link(study, str(name), rows) for name, rows in table.groupby(column, sort=False))
            lines.append(f'<p class="wb-best">Best {escape(style.noun(first, study.derived))} for {links}</p>')
    return "".join(lines)


def _best_link(study: Study, name: str, table: pd.DataFrame) -> str:
    first, rows = study.objectives[0], table.to_dict("records")
    if units.is_missing(trial := rows[0]["trial"]):
        return f"<small> {escape(name)}: none fits within the limits </small>"
    return (
        f'<button class="wb-button wb-link" data-action="{summary.row_key(study, trial, rows[0]["model"])}">'
        f"{escape(name)}: {units.quantity(first, study._setup.goals.mean(first, rows))} (trial {trial})</button>"
    )
