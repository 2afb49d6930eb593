"""The parts that stay on show in every tab: the numbers, the sentence under them, and the three buttons."""

import re
import threading
import time
from html import unescape
from typing import Any

import ipywidgets as widgets

from workbench import evaluation
from workbench.core import display
from workbench.core.display import escape
from workbench.views import summary
from workbench.widgets.controls import parts
from workbench.widgets.controls.browser import Markup
from workbench.widgets.controls.knobs import changes_text
from workbench.widgets.panels.fitting import what_would_fit
from workbench.widgets.state.design import Evaluated
from workbench.widgets.state.session import REFUSED, Session
from workbench.widgets.state.typed import widths_text
from workbench.widgets.state.wording import for_the_page

_CHECKS = {
    "simulate": ("Simulate", "Simulating…", "Compile the design and time its program, instruction by instruction"),
    "verify": ("Verify", "Verifying…", "Simulate, then run the same program on numbers and compare with the model"),
}
_FIRST_WORDS = "Evaluating…"
_REST_S = 0.2
_MOST_BEFORE_CARET = 48  # characters


class Headline:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._searcher = session.worker()
        self._lock = threading.Lock()  # so that a late explanation cannot replace a newer sentence
        self._suggestions: list[dict[str, Any]] = []
        self._numbers = Markup("wb-numbers")
        self.cards = parts.box("wb-headline", self._numbers)  # an anywidget ignores later changes of its classes
        self.title = Markup("wb-title")
        self.sentence = Markup("wb-sentence", session.action(self._apply, REFUSED))
        self._notes = Markup("wb-notes")
        self.notes = parts.box("wb-fine-print", self._notes)
        self.alert = Markup("wb-alert", lambda _: session.messages.dismiss())
        self.compiling = Markup("wb-compiling")
        self._pin = parts.button("Pin", "Keep this design, and show changes against it", session.action(session.pin))
        self._checks = {fidelity: self._check_button(fidelity) for fidelity in _CHECKS}
        self.buttons = [self._pin, *self._checks.values()]
        session.observe(self._show_numbers, ["shown", "pins"])
        session.observe(self._show_sentence, "shown")
        session.observe(self._show_buttons, ["shown", "checking"])
        session.observe(self._show_working, "working")
        session.observe(self._show_alert, "alert")
        session.observe(self._show_compiling, "compiling")
        self.sentence.html = f"<p>{_FIRST_WORDS}</p>"
        self._show_numbers()
        self._show_buttons()

    def _check_button(self, fidelity: str) -> widgets.Button:
        words, _, tooltip = _CHECKS[fidelity]
        return parts.button(words, tooltip, self._session.action(lambda: self._session.check(fidelity)))

    def _show_numbers(self, _: Any = None) -> None:
        shown, pins = self._session.shown, self._session.pins
        name, pinned = next(reversed(pins.items()), ("", None))
        self._numbers.html = summary.headline_html(shown and shown.result, pinned and pinned.result)
        against = f'<small title="{display.attribute(name)}">vs {name.split()[0]}</small>' if pinned else ""
        badge = f'<span class="wb-badge">{shown.result.to_dict()["fidelity"]}</span>' if shown else ""
        if caveats := shown and shown.result._caveats():
            listed = display.attribute("\n".join(["Caveats:", *caveats]))
            badge += f'<span class="wb-doubt" title="{listed}">⚠ {len(caveats)}</span>'
        self.title.html = f"<b>{escape(shown.title)}</b>{badge}{against}" if shown else ""
        self._notes.html = _accuracy_html(shown) + summary.notes_html(shown.result) if shown else ""

    def _show_buttons(self, _: Any = None) -> None:
        shown, checking = self._session.shown, self._session.checking
        offered = evaluation.backend(self._session.design.chip).FIDELITIES
        fits = shown is not None and shown.result.status != "infeasible"
        self._pin.disabled = shown is None
        for fidelity, button in self._checks.items():
            button.description = _CHECKS[fidelity][checking == fidelity]
            button.disabled = bool(checking) or not fits
            parts.show(button, fidelity in offered)

    def _show_compiling(self, change: Any) -> None:
        ready, total = change.new or (0, 0)
        words = f"Compiling with Numba, once after installing: {ready} of at most {total} kernels are ready."
        self.compiling.html = f'{words}<progress value="{ready}" max="{total}"></progress>' if change.new else ""

    def _show_working(self, change: Any) -> None:
        (self.cards.add_class if change.new else self.cards.remove_class)("wb-working")
        if not change.new and self._session.shown is None:
            self._say(None)

    def _show_alert(self, change: Any) -> None:
        dismiss = '<button class="wb-button wb-remove" data-action="" title="Dismiss">×</button>'
        self.alert.html = change.new and f'<div role="alert"><span>{_alert_html(change.new)}</span>{dismiss}</div>'

    def _show_sentence(self, change: Any) -> None:
        shown = change.new
        if shown is not None and shown.result.status == "infeasible":
            self._say(shown, "Looking for what would fit…")
            self._searcher.submit(lambda: self._suggest(shown))
        else:
            self._say(shown)
            if shown is not None and shown.result.status == "ok":
                self._searcher.submit(lambda: self._explain(shown))

    def _explain(self, shown: Evaluated) -> None:
        """During a drag the numbers come first, so this waits until the design has rested."""
        time.sleep(_REST_S)
        if self._session.shown is shown and self._session.design is shown.design:
            html = f"<p>{_conditions_html(shown)}{escape(summary.verdict(shown.result))}</p>"
            with self._lock:
                if self._session.shown is shown:
                    self.sentence.html = html

    def _suggest(self, shown: Evaluated) -> None:
        def still_wanted() -> bool:
            return self._session.design is shown.design

        found = what_would_fit(shown.design, still_wanted)
        if still_wanted():
            self._suggestions = found
            offers = [escape(changes_text(changes, shown.design.chip.kind, " and ")) for changes in found]
            buttons = [
                f'<button class="wb-button" data-action="{i}">{words}</button>' for i, words in enumerate(offers)
            ]
            self._say(shown, f"It would fit with {' or '.join(buttons)}" if found else "No nearby design fits either.")

    def _say(self, shown: Evaluated | None, more_html: str = "") -> None:
        if shown is None:
            self.sentence.html = ""
            return
        trouble = "" if shown.result.status == "ok" else ' class="wb-worse"'
        more = f'<p class="wb-suggestions">{more_html}</p>' if more_html else ""
        words = _conditions_html(shown) + escape(for_the_page(summary.verdict(shown.result, explained=False)))
        with self._lock:
            self.sentence.html = f"<p{trouble}>{words}</p>{more}"

    def _apply(self, index: str) -> None:
        self._session.change(self._session.design.with_knobs(**self._suggestions[int(index)]))


def _accuracy_html(shown: Evaluated) -> str:
    if not (report := shown.result.accuracy):
        return ""
    figures = ", ".join(f"{name} {text}" for name, text in report._headline().items())
    return f"<p>Accuracy on {escape(report.inputs)}: {figures}.</p>"


def _conditions_html(shown: Evaluated) -> str:
    """The rate and the widths change every number, and their controls are folded away."""
    design, badges = shown.design, {}
    if rate := design.rate_samples_s:
        meaning = display.rate_sentence(shown.result) if shown.result.status == "ok" else display.rate(rate)
        badges[f"at {rate:,.6g} /s"] = meaning
    if design.layer_bits:
        badges["own widths"] = widths_text(design.layer_bits)
    return "".join(
        f'<span class="wb-condition" title="{display.attribute(more)}">{words}</span>' for words, more in badges.items()
    )


def _alert_html(words: str) -> str:
    """A caret points at its place in a formula only in a monospaced font, and if the lines do not wrap."""

    def formula(match: re.Match[str]) -> str:
        text, indent = unescape(match[1]), match[2]
        if (cut := len(indent) - _MOST_BEFORE_CARET) > 0:  # or the caret would be out of sight
            text, indent = f"…{text[cut + 1 :]}", indent[cut:]
        return f'<code class="wb-formula">{escape(text)}\n{indent}^</code>'

    return re.sub(r"\n(  .*)\n( +)\^$\n?", formula, escape(words), flags=re.MULTILINE)
