"""The controls on the left: model, dimensions, hardware and knobs."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import ipywidgets as widgets

from workbench import evaluation
from workbench.core.errors import InputError
from workbench.core.options import MAPPINGS
from workbench.model import Model, zoo
from workbench.model.decoders.decoder import DEFAULT_DIMS
from workbench.model.dimensions import checked_size
from workbench.storage.files import user_path
from workbench.widgets.controls import parts
from workbench.widgets.controls.browser import Upload
from workbench.widgets.controls.knobs import REQUEST_KNOBS, KnobControl, KnobControls
from workbench.widgets.state import typed
from workbench.widgets.state.design import Design
from workbench.widgets.state.session import REFUSED, Session
from workbench.widgets.state.wording import listed_presets

_FILE = "From a file…"
_SNR_SOURCES = [("not wanted", ""), ("estimated", "snr"), ("simulated in full", "accuracy")]


class SourcePicker(widgets.Box):
    """A menu of names, whose last entry opens a path field and an upload button."""

    def __init__(self, title: str, names: Sequence[str], session: Session, on_pick: Callable[[str], None]) -> None:
        self._names, self._on_pick = list(names), on_pick
        self._inputs = parts.Inputs(session)
        self._menu = self._inputs.on_edit(widgets.Dropdown(description=title), self._picked, cause=REFUSED)
        path = widgets.Text(placeholder="Path, then Enter", continuous_update=False)
        self._path = self._inputs.on_edit(path, self._typed, cause=REFUSED)
        upload = Upload(
            session.folder / "uploads", lambda path: on_pick(str(path)), lambda: session.messages.attending(REFUSED)
        )
        self._file = parts.box("wb-row", self._path, upload)
        self._showing: tuple[str | None, str] | None = None
        super().__init__([self._menu, self._file])
        self.add_class("wb-column").add_class(f"wb-{title.lower()}")

    def show(self, source: str | None, own_name: str) -> None:
        """`source` is None for an object that the user passed in, which is listed under `own_name`."""
        if self._showing == (source, own_name):
            return
        self._showing = source, own_name
        is_file = source is not None and source not in self._names
        own = [] if source else [f"{own_name} (yours)"]
        with self._inputs:
            parts.set_options(self._menu, [*own, *self._names, _FILE], _FILE if is_file else source or own[0])
            self._path.value = source if is_file else ""
        parts.show(self._file, is_file)

    def _picked(self, name: str) -> None:
        parts.show(self._file, name == _FILE)
        if name in self._names:
            self._on_pick(name)

    def _typed(self, text: str) -> None:
        if path := typed.parse_path(text):
            self._showing = None  # a path that is refused may be corrected, but must not outlast the next change
            self._on_pick(path)


class DesignRail(widgets.Box):
    def __init__(self, session: Session) -> None:
        self._session = session
        self._lock = threading.Lock()  # a model is read in the background
        self._inputs = inputs = parts.Inputs(session)
        self._model = SourcePicker("Model", zoo.names(), session, self._pick_model)
        self._hardware = SourcePicker("Hardware", listed_presets(), session, self._pick_hardware)
        sizes = widgets.Text(description="Sizes", placeholder="e.g. batch=8", continuous_update=False)
        sizes.tooltip = "The batch size and the model's named dimensions, as NAME=SIZE"
        self._sizes = inputs.on_edit(sizes.add_class("wb-sizes"), self._bind, cause=REFUSED)
        self._request = parts.box("wb-column")
        weights = widgets.Text(description="Weights", placeholder="as inferred", continuous_update=False)
        weights.tooltip = "The inputs of the file that are really weights: names, with * as a wildcard, or none"
        self._weights = inputs.on_edit(weights.add_class("wb-weights"), self._declare, cause=REFUSED)
        ends = widgets.Text(description="Cut at", placeholder="its own outputs", continuous_update=False)
        ends.tooltip = "The tensors or layers at which the model ends, with commas between them"
        self._ends = inputs.on_edit(ends.add_class("wb-ends"), self._cut, cause=REFUSED)
        self._mode = inputs.on_edit(widgets.Dropdown(description="Mode"), lambda mode: self._change(mode=mode))
        mapping = widgets.Dropdown(
            description="Map for", options=[("the mode", ""), *zip(MAPPINGS, MAPPINGS, strict=True)]
        )
        mapping.tooltip = "What the mapping of layers onto the hardware aims for"
        self._mapping = inputs.on_edit(mapping, lambda aim: self._change(mapping=aim or None))
        rate = widgets.Text(description="Rate", placeholder="samples a second", continuous_update=False)
        rate.tooltip = "Give power and energy at this many samples a second, idle time included"
        self._rate = inputs.on_edit(rate.add_class("wb-rate"), self._set_rate, cause=REFUSED)
        widths = widgets.Text(description="Widths", placeholder=typed.WIDTHS_HINT, continuous_update=False)
        widths.tooltip = "The weight_bits or activation_bits of some layers, as LAYERS:FIELD=BITS, with * as a wildcard"
        self._widths = inputs.on_edit(widths.add_class("wb-widths"), self._set_widths, cause=REFUSED)
        snr = widgets.Dropdown(description="SNR", options=_SNR_SOURCES)
        snr.tooltip = "snr_db: the signal-to-noise ratio of the model's outputs on the chip"
        self._snr = inputs.on_edit(snr.add_class("wb-snr"), self._set_snr)
        data = widgets.Text(description="Data", placeholder="random inputs", continuous_update=False)
        data.tooltip = typed.DATA_HINT
        self._data = inputs.on_edit(data, self._set_data, cause=REFUSED)
        purpose = "A rate of samples, fewer bits for some layers, and the noise in the outputs"
        self._use = parts.Fold("Rate, widths and SNR", purpose, rate, widths, snr, data)
        self._knobs = KnobControls(inputs, self._set_knob)
        reset = parts.button(
            "Reset", "Undo every change to the hardware", session.action(lambda: self._change(changes={}))
        )
        self._reset = reset.add_class("wb-link")
        title = parts.box("wb-row", parts.heading("Knobs"), self._reset)
        of_model = [self._model, self._weights, self._ends, self._sizes, self._request]
        super().__init__([*of_model, self._hardware, self._mode, self._mapping, self._use, title, self._knobs])
        self.add_class("wb-column")
        session.observe(self._show, "design")
        session.observe(self._show_model, "loaded")
        session.observe(self._show_mode, "shown")
        self._show()

    def _show(self, _: Any = None) -> None:
        design = self._session.design
        source = design.model_source
        self._model.show(source if isinstance(source, str) else None, getattr(source, "name", ""))
        self._hardware.show(design.hardware_source, design.base.name)
        self._knobs.show(design.chip, design.base)
        parts.show(self._mapping, design.takes("mapping"))
        parts.show(self._rate, design.takes("rate_samples_s"))
        parts.show(self._widths, design.takes("layer_bits"))
        parts.show(self._snr, design.takes("snr"))
        parts.show(self._data, bool(design.snr_from))
        self._use.mark(bool(design.rate_samples_s or design.layer_bits or design.snr_from))
        self._reset.disabled = not design.changes
        with self._inputs:
            if design is not self._session.taken_back:  # what was refused stays beside its error, to be corrected
                self._sizes.value = ", ".join(f"{name}={size}" for name, size in design.sizes.items())
                weights = design.weight_inputs
                self._weights.value = "" if weights is None else typed.names_text(weights) or "none"
                self._ends.value = typed.names_text(design.outputs or ())
            self._mapping.value = design.mapping or ""
            self._rate.value = typed.number_text(design.rate_samples_s) if design.rate_samples_s else ""
            self._widths.value = typed.widths_text(design.layer_bits)
            self._snr.value, self._data.value = design.snr_from or "", design.data or ""
        self._show_model()

    def _show_model(self, _: Any = None) -> None:
        """A decoder has sliders for its sizes, in place of the boxes."""
        with self._lock:
            design, decoder = self._session.design, self._session.decoder
            is_file = isinstance(design.model_source, str) and design.model_source not in zoo.names()
            parts.show(self._weights, is_file and not decoder)
            parts.show(self._ends, design.model_source not in zoo.names() and not decoder)
            parts.show(self._sizes, not decoder)
            parts.show(self._request, bool(decoder))
            if decoder:
                self._show_request(design, decoder)
            self._show_mode()

    def _show_request(self, design: Design, decoder: Model) -> None:
        if not self._request.children:
            self._request.children = [KnobControl(x, "", self._inputs, self._set_size) for x in REQUEST_KNOBS.values()]
        usual = {**DEFAULT_DIMS, "batch": 1}
        sizes = {**decoder.dims, "batch": decoder.batch, **design.sizes}  # an object or a file may bring its own
        with self._inputs:
            for name, control in zip(REQUEST_KNOBS, self._request.children, strict=True):
                control.show_value(sizes[name], usual[name])

    def _show_mode(self, _: Any = None) -> None:
        """The default can depend on the model, which loads in the background, so the result says which it was."""
        design, shown = self._session.design, self._session.shown
        modes = tuple(mode for mode in evaluation.backend(design.chip).MODES if mode != "generation")
        if self._session.decoder or design.mode == "generation":
            modes = "generation", *modes
        is_default = shown and not shown.design.mode and shown.design.chip.kind == design.chip.kind
        mode = design.mode or (shown.result.to_dict()["mode"] if is_default else None)
        mode = mode or modes[0]
        modes += (mode,) * (mode not in modes)  # a training step's, on a chip that cannot train
        if (self._mode.options, self._mode.value) != (modes, mode):
            with self._inputs:
                parts.set_options(self._mode, modes, mode)

    def _change(self, **fields: Any) -> None:
        self._session.change(replace(self._session.design, **fields))

    def _pick_model(self, source: str) -> None:
        self._session.change(self._session.design.with_source(source))

    def _pick_hardware(self, source: str) -> None:
        self._session.change(self._session.design.with_hardware(source))

    def _bind(self, text: str) -> None:
        sizes = parse_sizes(text)
        self._change(batch=sizes.pop("batch", None), dims=sizes)

    def _set_size(self, name: str, text: str) -> None:
        with self._put_back_if_refused():
            sizes = self._session.design.sizes | {name: REQUEST_KNOBS[name].read(text)}
            self._change(batch=sizes.pop("batch", None), dims=sizes)

    def _set_rate(self, text: str) -> None:
        with self._put_back_if_refused():
            self._change(rate_samples_s=typed.parse_rate(text))

    def _set_widths(self, text: str) -> None:
        with self._put_back_if_refused():
            self._change(layer_bits=typed.parse_widths(text))

    def _set_snr(self, source: str) -> None:
        self._change(snr_from=source or None, data=self._session.design.data if source else None)

    def _set_data(self, text: str) -> None:
        path = typed.parse_path(text)
        self._change(data=str(user_path(path).absolute()) if path else None)

    def _declare(self, text: str) -> None:
        names = typed.parse_names(text)
        self._change(weight_inputs=() if names == ("none",) else names or None)

    def _cut(self, text: str) -> None:
        self._change(outputs=typed.parse_names(text) or None)

    def _set_knob(self, name: str, value: Any) -> None:
        with self._put_back_if_refused():
            self._session.change(self._session.design.with_knobs(**{name: value}))

    @contextlib.contextmanager
    def _put_back_if_refused(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            self._show()  # the controls must not claim a value that the numbers do not have
            raise


def parse_sizes(text: str) -> dict[str, int]:
    """Read "batch=8, seq=128"."""
    sizes = {}
    for pair in re.split(r"[,;\s]+", re.sub(r"\s*=\s*", "=", text)):
        name, _, size = pair.rpartition("=")
        if pair and not (name and size.isdecimal()):
            raise InputError(f"Write sizes as NAME=SIZE, such as batch=8, seq=128, not {pair!r}.")
        if name in sizes:
            raise InputError(f"{name} is given twice.")
        if pair:
            sizes[name] = checked_size(name, int(size))
    return sizes
