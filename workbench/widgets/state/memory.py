"""The design last chosen in a notebook, kept on disk so that it outlives the kernel."""

import hashlib
import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from workbench.core import layer_bits
from workbench.core.errors import InputError
from workbench.core.options import Options, check_choice
from workbench.hardware import load_hardware
from workbench.storage.documents import read_json
from workbench.storage.files import save_as
from workbench.widgets.state.design import Design

# These have no part in a file's name, so that a design which was kept without them is still found.
_ADDED = ("snr_from", "data")


class Memory:
    """One for each notebook and starting design, so that other arguments in the cell take effect.

    Outside JupyterLab there is no notebook, and nothing is kept: a script starts from its arguments every time.
    """

    def __init__(self, start: Design, folder: Path) -> None:
        self._start, self._kept = start, _document(start, start)
        notebook = os.environ.get("JPY_SESSION_NAME")
        named = {name: value for name, value in self._kept.items() if name not in _ADDED}
        key = hashlib.sha256(repr((Path(notebook or "").name, _model_key(start), named)).encode()).hexdigest()
        self._file = folder.absolute() / ".explorer" / f"{key[:16]}.json" if notebook else None

    def recall(self) -> Design:
        if not self._file or not self._file.is_file():
            return self._start
        try:
            self._kept = read_json(self._file, "It is not a design.")
            return _design(self._kept, self._start)
        except (InputError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"The design last chosen cannot be restored: {error}") from None

    def keep(self, design: Design) -> None:
        if self._file and (document := _document(design, self._start)) != self._kept:
            try:
                save_as(self._file, json.dumps(document).encode())
            except InputError as error:
                self._file = None  # so that this is said once, and not at every move
                raise InputError(f"The design will not outlive the kernel. {error}") from None
            self._kept = document


def _model_key(design: Design) -> str:
    source = design.model_source
    return source if isinstance(source, str) else source.name


def _document(design: Design, start: Design) -> dict[str, Any]:
    """A model that is an object cannot be kept, so the one in the cell stands for it."""
    is_named = isinstance(design.model_source, str)
    model = design if is_named or design.model_source is start.model_source else start
    return {
        "model": design.model_source if is_named else None,
        "model_name": model.model_name,
        "dims": dict(model.dims),
        "batch": model.batch,
        "weight_inputs": None if model.weight_inputs is None else list(model.weight_inputs),
        "outputs": list(model.outputs or ()),
        "hardware": design.hardware_source or design.base.to_dict(),
        "changes": dict(design.changes),
        "mode": design.mode,
        "mapping": design.mapping,
        "rate_samples_s": design.rate_samples_s,
        "layer_bits": dict(model.layer_bits),
        "snr_from": design.snr_from,
        "data": model.data,
    }


def _design(document: dict[str, Any], start: Design) -> Design:
    hardware = document["hardware"]
    Options(document["mode"] or "latency", mapping=document["mapping"], rate_samples_s=document.get("rate_samples_s"))
    check_choice("source of snr_db", document.get("snr_from") or "snr", ("snr", "accuracy"))
    design = replace(
        start,
        model_source=str(document["model"]) if document["model"] else start.model_source,
        hardware_source=hardware if isinstance(hardware, str) else None,
        base=load_hardware(hardware),
        dims=dict(document["dims"]),
        rate_samples_s=document.get("rate_samples_s"),
        snr_from=document.get("snr_from"),
        data=document.get("data"),
        layer_bits=layer_bits.checked(document.get("layer_bits", {})),
        outputs=tuple(document.get("outputs", ())) or None,
        weight_inputs=None if document["weight_inputs"] is None else tuple(document["weight_inputs"]),
        **{name: document[name] for name in ("model_name", "batch", "mode", "mapping")},
    )
    return design.with_knobs(**document["changes"])
