"""The state that the explorer's panels share and watch."""

import functools
import threading
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import traitlets

from workbench import views
from workbench.core import jit
from workbench.views import summary
from workbench.views.arrangement import Arrangement
from workbench.widgets.state.background import Chore, Latest
from workbench.widgets.state.design import Design, Evaluated
from workbench.widgets.state.messages import Messages
from workbench.widgets.state.typed import widths_text
from workbench.widgets.state.wording import error_words, for_the_page

# The causes of messages that the next design does away with.
REFUSED, _CHECK = "a change that was refused", "simulate or verify"
OF_TAB = "a button of the open tab"  # and the cause of those that the next tab does away with
_MODEL = "the model"
_POLL_S = 0.25


class Session(traitlets.HasTraits):
    design: Any = traitlets.Any()  # what the controls say
    shown: Any = traitlets.Any()  # the Evaluated on the page, or None after an error
    loaded: Any = traitlets.Any()  # the design's model once it is read, or None if that failed
    working = traitlets.Bool(False)  # `shown` is behind `design`
    checking = traitlets.Unicode()  # the fidelity that is running, if any
    compiling: Any = traitlets.Any()  # Numba's kernels that are ready, and all of them, while work waits for them
    alert = traitlets.Unicode()  # errors and warnings, in words
    pins: Any = traitlets.Dict()  # Evaluated by name; the last is the baseline
    study: Any = traitlets.Any()
    compared: Any = traitlets.Dict()  # stored sweeps by name

    def __init__(self, design: Design, folder: Path) -> None:
        super().__init__(design=design)
        self.folder = folder
        self.messages = Messages(functools.partial(self.set_trait, "alert"))
        self.plan: Any = None  # the SweepPlan of `study`, unless that was opened from a folder
        self.effort = 0, 1  # its trials and workers
        self.best: str | None = None  # as for `comparison_table`
        self.arrangement = Arrangement()  # of the comparison
        self.figures: dict[str, Callable[[], Mapping[str, Callable[[], Any]]]] = {}  # what each tab can draw now
        self.taken_back: Design | None = None  # the last that took the place of sizes which were refused
        self._options: Mapping[str, Any] = {}
        self._lock = threading.RLock()
        self._workers: list[Latest] = []
        self._pin_count = 0
        self._watcher = Latest(self._report)
        self._estimator, self._checker = self.worker(), self.worker(_CHECK)

    @property
    def decoder(self) -> Any:
        """The model, if it is read and can generate."""
        loaded = self.loaded
        return loaded.model if loaded and loaded.model._generates else None

    @property
    def generates(self) -> bool:
        return self.design.mode == "generation" if self.design.mode else self.decoder is not None

    def worker(self, cause: Hashable = None) -> Latest:
        """A job's errors and warnings stay on the page until the worker's next job."""
        cause = cause or object()

        def run(job: Chore) -> None:
            self._watcher.submit(self._watch_compiling)
            with self.messages.attending(cause):
                job()

        self._workers.append(Latest(self._report, run))
        return self._workers[-1]

    def wait(self, everything: bool = False) -> None:
        """Until the numbers, or all background work, have caught up."""
        workers = self._workers if everything else [self._estimator]
        while busy := [worker for worker in workers if not worker.idle.is_set()]:
            busy[0].idle.wait()

    def action(self, handler: Callable[..., Any], cause: Hashable = None) -> Callable[..., None]:
        """Wrap what a user's action calls. Jupyter would hide its exceptions in a log.

        Its message stays until it, or another action of the same `cause`, is tried again.
        """
        cause = cause or object()

        @functools.wraps(handler)
        def guarded(*arguments: Any) -> None:
            with self.messages.attending(cause):
                handler(*arguments)

        return guarded

    def change(self, design: Design, **options: Any) -> None:
        """Show a design: as an estimate, or with the `options` of `evaluate` that gave its numbers elsewhere."""
        with self._lock:
            self.messages.clear(REFUSED, _CHECK)
            self._options = options
            self.design, self.working = design, True
        self._estimator.submit(self._estimate)

    def check(self, fidelity: str) -> None:
        """Evaluate the design at a higher fidelity. If that fails or the design moves on, the numbers stay."""
        if self.checking:
            return
        design, options, self.checking = self.design, {**self._options, "fidelity": fidelity}, fidelity

        def run() -> None:
            try:
                result = design.evaluate(**options)
                self.wait()
                with self._lock:
                    if design is not self.design:
                        self.messages.add(_CHECK, f"The design changed, so {fidelity.capitalize()} was dropped.")
                    elif result.status != "ok":
                        why = for_the_page(summary.reason(result))
                        self.messages.add(_CHECK, f"{fidelity.capitalize()} failed ({result.status}): {why}.")
                    else:
                        self.shown = Evaluated(design, result, options)
            finally:
                self.checking = ""

        self._checker.submit(run)

    def pin(self) -> None:
        self.wait()
        if self.shown and self.shown is not next(reversed(self.pins.values()), None):
            self._pin_count += 1
            self.pins = self.pins | {f"#{self._pin_count} {self.shown.title}": self.shown}

    def comparison(self) -> dict[str, Any]:
        return {name: pinned.result for name, pinned in self.pins.items()} | self.compared

    def comparison_table(self) -> pd.DataFrame:
        """As the Compare tab shows it, and so as it is downloaded."""
        table = self._with_sizes(views.comparison_table(self.comparison(), self.best))
        table.insert(0, "name", table.index)
        return self.arrangement.applied(table, {name: name for name in table}).drop(columns="name")

    def _with_sizes(self, table: pd.DataFrame) -> pd.DataFrame:
        """A row does not hold its batch, dimensions or fixed widths. They share a column with sweeps' own."""
        sizes = {name: pinned.design.conditions for name, pinned in self.pins.items()}
        setups = [study._setup for study in self.compared.values()]
        varied = {name for setup in setups for base in setup.bases for name in base.space if name not in base.fields}
        for size in dict.fromkeys(size for given in sizes.values() for size in given):
            if size in varied or size not in table:
                swept = table.get(size, {})
                values = [sizes[name].get(size) if name in sizes else swept.get(name) for name in table.index]
                table[size] = pd.Series(values, table.index, dtype=object)
        for name, study in self.compared.items():
            if study.layer_bits:
                labels = tuple(f"{name}{model}, trial " for model in ("", *(f" ({x})" for x in study.models)))
                table.loc[table.index.str.startswith(labels), "layer_bits"] = widths_text(study.layer_bits)
        return table

    def _estimate(self) -> None:
        with self._lock:
            design, options, shown = self.design, self._options, None
        try:
            self._load(design)
            shown = Evaluated(design, design.evaluate(**options), options)
        except Exception as error:
            if design is self.design and self._take_back_sizes(error):
                shown = self.shown
            elif design is self.design:
                raise
            elif self.shown and self.shown.design.model_source == design.model_source:
                shown = self.shown  # the last good sizes may yet be needed
        finally:
            with self._lock:
                self.shown, self.working = shown, design is not self.design

    def _load(self, design: Design) -> None:
        """A model's warnings hold for as long as it is chosen, unless they are dismissed."""
        loaded = None
        try:
            loaded = design.loaded
        finally:
            if loaded is not self.loaded:
                self.loaded = loaded
                self.messages.clear(_MODEL)
                for words in loaded.warnings if loaded else ():
                    self.messages.add(_MODEL, words)

    def _take_back_sizes(self, error: Exception) -> bool:
        """Whether a model that had worked now failed with other sizes or weights. Only loading it can tell."""
        with self._lock:
            design, good = self.design, self.shown and self.shown.design
            if not good or good.model_source != design.model_source or good.model_key == design.model_key:
                return False
            loaded_as = {name: getattr(good, name) for name in ("dims", "batch", "weight_inputs", "outputs")}
            self.taken_back = replace(design, **loaded_as)
            self.change(self.taken_back)
            self.messages.add(REFUSED, error_words(error))
            return True

    def _watch_compiling(self) -> None:
        while any(not worker.idle.is_set() for worker in self._workers):
            self.compiling = jit.progress()
            time.sleep(_POLL_S)
        self.compiling = None

    def _report(self, error: Exception) -> None:
        self.messages.add(object(), error_words(error))
