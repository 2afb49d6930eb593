"""Finding the sweeps that a user has made, with the explorer or with a command."""

import contextlib
import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from workbench.search.files.folder import SETUP
from workbench.storage.shipped import LAB_STARTED_IN

_MOST_FOLDERS = 2000  # under each root, since a notebook may lie in a home folder


def stored_sweeps(folder: Path) -> dict[str, Path]:
    """The sweeps at any depth under a results folder and near it, by name, newest first."""
    found: dict[Path, Path] = {}
    for root in _roots(folder):
        for sweep in _sweeps_under(root):
            found.setdefault(sweep.resolve(), sweep)
    newest_first = sorted(found.values(), key=lambda sweep: (sweep / SETUP).stat().st_mtime, reverse=True)
    return {sweep_name(sweep, folder): sweep for sweep in newest_first}


def sweep_name(sweep: Path, folder: Path) -> str:
    """Its path from the results folder, or else from the notebook: "demo", "./mine", "../results/demo"."""
    if not (inside := os.path.relpath(sweep, folder)).startswith(".."):
        return inside
    near = os.path.relpath(sweep)
    return near if near.startswith("..") else f"./{near}"


def sweep_folder(typed: Path, folder: Path) -> Path:
    """Where a name leads. Under the results folder `results`, "demo" and "results/demo" are the same."""
    for start in folder, Path(folder.name):
        if start.parts and start in typed.parents:
            return folder / typed.relative_to(start)
    return folder / typed


def _roots(folder: Path) -> list[Path]:
    """A command's `--out results/NAME` is relative to its shell, which is usually just above the notebooks."""
    if folder.is_absolute():
        return [folder]
    here = Path.cwd()
    return [here / folder, here, here.parent / folder, Path(os.environ.get(LAB_STARTED_IN, here)) / folder]


def _sweeps_under(root: Path) -> Iterator[Path]:
    waiting = deque([root])
    for _ in range(_MOST_FOLDERS):
        if not waiting:
            return
        folder = waiting.popleft()
        with contextlib.suppress(OSError), os.scandir(folder) as listing:  # missing, or not ours to read
            for entry in listing:
                if entry.name == SETUP and entry.is_file():
                    yield folder
                elif not entry.name.startswith(".") and entry.is_dir():
                    waiting.append(Path(entry.path))
