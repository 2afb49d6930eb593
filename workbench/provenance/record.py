"""The record that a result or a sweep prints."""

import importlib.metadata
import platform
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from workbench import __version__
from workbench.core import display

PACKAGES = ("numpy", "numba", "onnx", "onnxruntime")  # those whose arithmetic or random numbers reach a result


@dataclass(frozen=True, repr=False)
class Provenance:
    """What is needed to get the same numbers again. Print it, or store `to_dict()` as JSON.

    Attributes:
        versions: of workbench, its cost models, Python and the packages whose arithmetic reaches a result.
        models: each with its digest and dimensions.
        hardware: each as a preset and its changes, or else by how it differs from the nearest preset.
        options: the mode, the seed and the other settings.
        command: one that gives the same numbers, or None if no command can.
        notes: why there is none, or what to do before running it.
    """

    versions: dict[str, Any]
    models: list[dict[str, Any]]
    hardware: list[dict[str, Any]]
    options: dict[str, Any]
    command: str | None
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        """The attributes as plain data."""
        return asdict(self)

    def __repr__(self) -> str:
        return "\n".join(f"{heading:<10}{text}" for heading, text in self._lines())

    def _repr_html_(self) -> str:
        return f'<pre style="white-space:pre-wrap">{display.escape(self)}</pre>'

    def _lines(self) -> Iterator[tuple[str, str]]:
        yield "Versions", ", ".join(f"{name.replace('_', ' ')} {version}" for name, version in self.versions.items())
        for heading, entries in ("Model", self.models), ("Hardware", self.hardware):
            for entry in entries:
                yield heading, entry["name"]
                for key, value in entry.items():
                    if key != "name" and value not in (None, {}):
                        yield "", f"  {key.replace('_', ' ')}: {_text(value)}"
        listed = {name: value for name, value in self.options.items() if isinstance(value, Mapping | list)}
        yield "Options", _text({name: value for name, value in self.options.items() if name not in listed})
        yield from (("", f"  {name}: {_text(value)}") for name, value in listed.items())
        yield "Command", self.command or "none"
        yield from (("Note", note) for note in self.notes)


def versions(cost_model_version: int, packages: Iterable[str] = PACKAGES) -> dict[str, Any]:
    ours = {"workbench": __version__, "cost_models": cost_model_version, "Python": platform.python_version()}
    return ours | {name: importlib.metadata.version(name) for name in packages}


def _text(value: Any) -> str:
    parts = [f"{key}={each}" for key, each in value.items()] if isinstance(value, Mapping) else value
    return ", ".join(map(str, parts)) if isinstance(parts, list) else str(parts)
