"""A sweep's folder: complete in itself, with one writer at a time."""

from __future__ import annotations

import contextlib
import io
import json
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.arrays import save_arrays
from workbench.documents import read_json
from workbench.files import user_path, write_whole
from workbench.keys import check_version, keyed
from workbench.result import InputError, WorkbenchError
from workbench.search import designs
from workbench.search.job import Job
from workbench.search.journal import Journal, Trials, read_journal
from workbench.search.setup import Setup

if TYPE_CHECKING:
    from workbench.hardware import Hardware
    from workbench.model import Model

FORMAT_VERSION = 1
SETUP, JOURNAL, HARDWARE, DATA = "sweep.json", "journal.log", "hardware.yaml", "data.npz"
TABLES = ("results.csv", "results.parquet", "front.csv")


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = user_path(path).absolute()

    def setup(self) -> Setup:
        file = self.path / SETUP
        if not file.is_file():
            raise InputError(f"{self.path} is not a sweep's folder: it has no {SETUP}.")
        document = read_json(file, "It is not a sweep's setup.")
        try:
            stored = keyed(document, "It")
            check_version(stored.pop("format_version", None), FORMAT_VERSION)
            return Setup.from_json(stored)
        except InputError as error:
            raise InputError(f"{file}: {error}") from None

    def trials(self) -> Trials:
        return read_journal(self.path / JOURNAL)[0]

    def adopt(self, setup: Setup, chip: Hardware) -> Setup:
        """The stored setup if `setup` on `chip` continues it, or `setup` for a new folder. Any other is refused."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, and a sweep needs a folder.")
        if not (self.path / SETUP).exists():
            ours = [name for name in (JOURNAL, HARDWARE, DATA, *TABLES) if (self.path / name).exists()]
            ours += [file.name for file in self.path.glob("sweep-model-*")]
            if ours:
                raise InputError(f"{self.path} is not a sweep's folder, and its {ours[0]} would be lost. Use another.")
            return setup
        stored = self.setup()
        added = designs.added_since(stored.hardware, chip)
        hardware = {name: value for name, value in designs.fields_of(chip).items() if name not in added}
        setup = replace(setup, hardware=hardware, hardware_digest=designs.digest(chip, without=added))
        if differences := list(stored.differences(setup)):
            listed = "".join(f"\n  - {difference}" for difference in differences)
            raise InputError(
                f"{self.path} holds another sweep:{listed}\nUse a new folder. The old rows still open with load_sweep."
            )
        return stored

    @contextlib.contextmanager
    def writing(self, setup: Setup, job: Job) -> Iterator[Journal]:
        """Take the folder for this writer, and make whatever it lacks."""
        from filelock import FileLock, Timeout

        # The system drops this lock when its holder dies, however it dies.
        lock = FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise InputError(f"Another sweep is writing to {self.path}. Wait for it, or use another folder.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from None
        try:
            self._fill(self.adopt(setup, job.chip), job)
            yield Journal(self.path / JOURNAL, setup.axes, setup.goals)
        except OSError as error:
            if error.errno is None:
                raise
            raise WorkbenchError(
                f"The sweep in {self.path} stopped: {error}. Finished trials are kept; run it again to go on."
            ) from error
        finally:
            lock.release()

    def hardware(self) -> Hardware:
        from workbench.hardware import load_hardware

        return load_hardware(self.path / HARDWARE)

    def models(self, setup: Setup) -> tuple[Model, ...]:
        from workbench.model import load_model

        return tuple(load_model(**self.model_arguments(setup, index)) for index in range(len(setup.models)))

    def model_arguments(self, setup: Setup, index: int) -> dict[str, Any]:
        return dict(setup.models[index]["source"] or {"source": self._model_file(index)})

    def data(self, setup: Setup) -> Path | None:
        return self.path / DATA if setup.data else None

    def _model_file(self, index: int) -> Path:
        spec = self.path / f"sweep-model-{index}.json"
        return spec if spec.exists() else spec.with_suffix(".onnx")

    def _fill(self, setup: Setup, job: Job) -> None:
        # The setup goes first: it marks the folder as a sweep's, so a run killed in between is taken up again.
        if not (self.path / SETUP).exists():
            stored = {"format_version": FORMAT_VERSION} | setup.to_json()
            write_whole(self.path / SETUP, json.dumps(stored, indent=1).encode())
        if not (self.path / HARDWARE).exists():
            write_whole(self.path / HARDWARE, job.chip.to_yaml().encode())
        for index, model in enumerate(job.models):
            if not setup.models[index]["source"] and not self._model_file(index).exists():
                suffix, content = model._stored()
                write_whole(self._model_file(index).with_suffix(suffix), content)
        if setup.data and not (self.path / DATA).exists():
            arrays: Any = job.options.data
            save_arrays(buffer := io.BytesIO(), arrays)
            write_whole(self.path / DATA, buffer.getvalue())
