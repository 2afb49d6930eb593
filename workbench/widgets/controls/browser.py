"""The few widgets that need their own JavaScript."""

import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import anywidget
import plotly.graph_objects as go
import traitlets
from plotly.offline import get_plotlyjs

from workbench.core.errors import InputError
from workbench.model.decoders.reading import CONFIG
from workbench.model.importers.tflite import SUFFIXES

_SCRIPTS = Path(__file__).parents[1] / "static"


class Plot(anywidget.AnyWidget):
    """A plotly figure that fills its box.

    Plotly's FigureWidget sends 5 MB of script with each figure, stores it in the notebook, and can miss its first data.
    Here a figure is one string of state, and a page asks for the script once.
    """

    _esm = (_SCRIPTS / "plot.js").read_text("utf-8")
    figure = traitlets.Unicode().tag(sync=True)

    def __init__(self, on_click: Callable[[int], None] | None = None) -> None:
        super().__init__()
        self.add_class("wb-plot")
        self._on_click = on_click
        self.on_msg(self._receive)

    def show(self, figure: go.Figure, view: str | None = None) -> None:
        """While `view` stays the same, the user's zoom is kept."""
        figure.layout.uirevision = view
        self.figure = figure.to_json(validate=False)

    def _receive(self, _: Any, message: dict[str, Any], buffers: list[memoryview]) -> None:
        if message.get("wants") == "plotly":
            self.send({}, [get_plotlyjs().encode()])
        elif self._on_click:
            self._on_click(message["clicked"])


class Markup(anywidget.AnyWidget):
    """HTML, already escaped, in which a click on an element with `data-action` reaches Python."""

    _esm = (_SCRIPTS / "markup.js").read_text("utf-8")
    html = traitlets.Unicode().tag(sync=True)

    def __init__(self, css_class: str, on_action: Callable[[str], None] | None = None) -> None:
        super().__init__()
        self.add_class(css_class)
        if on_action:
            self.on_msg(lambda _, message, buffers: on_action(message["action"]))

    def download(self, name: str, content: bytes) -> None:
        self.send({"name": name}, [content])


def _rank(path: Path) -> tuple[bool, bool, bool, int]:
    suffix = path.suffix.lower()
    return suffix not in (".onnx", *SUFFIXES), path.name != CONFIG, suffix != ".csv", len(path.name)


class Upload(anywidget.AnyWidget):
    """A button that copies files into a new folder under `folder`, and hands over the main one.

    It sends them in pieces, as Jupyter drops any message over 10 MiB and most models are larger. `guard`
    shows and swallows what goes wrong.
    """

    _esm = (_SCRIPTS / "upload.js").read_text("utf-8")

    def __init__(
        self, folder: Path, on_file: Callable[[Path], None], guard: Callable[[], AbstractContextManager[None]]
    ) -> None:
        super().__init__()
        self.add_class("wb-upload")
        self._root, self._on_file, self._guard = folder, on_file, guard
        self._paths: dict[str, Path] = {}
        self.on_msg(self._receive)

    def _receive(self, _: Any, message: dict[str, Any], buffers: list[memoryview]) -> None:
        failed = True
        with self._guard():
            if "names" in message:
                self._begin(message["names"])
            elif "name" in message:
                with self._paths[message["name"]].open("ab") as file:
                    file.writelines(buffers)
            else:
                # An exporter may put the weights in a second file, which the model names.
                self._on_file(min(self._paths.values(), key=_rank))
            failed = False
        self.send({"failed": failed})

    def _begin(self, names: list[str]) -> None:
        if any(name != Path(name).name or name in ("", "..") for name in names):
            raise InputError("An uploaded file's name cannot hold a folder.")
        self._root.mkdir(parents=True, exist_ok=True)
        folder = self._root / Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-"), dir=self._root)).name
        self._paths = {name: folder / name for name in names}
        for path in self._paths.values():
            path.touch()
