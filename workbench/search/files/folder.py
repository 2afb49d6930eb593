"""A sweep's folder: complete in itself, with one writer at a time.

The folder can be moved, and holds these files:

- `sweep.json`: the `format_version`, the versions of workbench and its cost models, the hashes of each model and its
  file, each base chip with its space, ties and rules, the derived columns, the objectives with their directions, and
  the settings.
- `journal.log`: the trials, as an Optuna journal that `optuna-dashboard journal.log` opens. Designs that do not fit
  show as pruned. Each trial notes its energy and area by component, and the total that its run set out to reach.
- `hardware.yaml` and `sweep-hardware-N.yaml`: the first base chip, and any further ones.
- `sweep-model-N.onnx` or `.json`: each model that is not from the zoo.
- `data.npz`: the data, if any.
- `results.csv`, `results.parquet` and `front.csv`: the tables. They are written anew whenever a run ends, unless they
  would lose rows. Trials are never read from them.

An ONNX model keeps its own nodes and functions, with its sizes in the metadata as `workbench.size.NAME`. A training
graph is kept as its forward model, with its choices in `sweep.json`. A decoder is kept as its configuration, with its
name, its sizes and the place of its weights under the key `workbench`. If those weights are gone, the sweep goes on
without them. If they have changed, it is refused.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.core.errors import InputError, WorkbenchError, WorkbenchWarning
from workbench.search import designs
from workbench.search.files.ledger import Ledger, Trials, read_journal
from workbench.search.files.migrations import migrated
from workbench.search.job import Job
from workbench.search.setup import Setup, data_digest
from workbench.storage.arrays import load_arrays, save_arrays
from workbench.storage.documents import read_json
from workbench.storage.files import write_whole
from workbench.storage.keys import check_version, keyed

if TYPE_CHECKING:
    from workbench.hardware import Hardware
    from workbench.model import Model

FORMAT_VERSION = 3
SETUP, JOURNAL, HARDWARE, DATA = "sweep.json", "journal.log", "hardware.yaml", "data.npz"
TABLES = ("results.csv", "results.parquet", "front.csv")
ROBUSTNESS = "robustness.csv"  # once it has been asked for


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()

    def setup(self) -> Setup:
        file = self.path / SETUP
        if not file.is_file():
            raise InputError(f"{self.path} is not a sweep's folder: it has no {SETUP}.")
        document = read_json(file, "It is not a sweep's setup.")
        try:
            stored = keyed(document, "It")
            version = check_version(stored.pop("format_version", None), FORMAT_VERSION)
            return Setup.from_json(migrated(stored, version))
        except InputError as error:
            raise InputError(f"{file}: {error}") from None

    def trials(self, setup: Setup) -> Trials:
        self._check_journal()
        trials = read_journal(self.path / JOURNAL)[0]
        if not all(setup.base_of(point).axes.holds(point) for point in trials.points.values()) or any(
            len(outcome.rows) != len(setup.models) for outcome in trials.outcomes.values()
        ):
            raise InputError(f"{self.path / JOURNAL} holds the trials of another sweep than {SETUP} describes.")
        return trials

    def write_tables(self, contents: Mapping[str, bytes]) -> None:
        """Unless they would shrink, as after a journal was cut short: they are then the only record of some trials."""
        results = self.path / TABLES[0]
        if results.is_file() and results.read_bytes().count(b"\n") > contents[TABLES[0]].count(b"\n"):
            message = f"{results} has more trials than {JOURNAL}, so the tables stay. Delete it to have them renewed."
            warnings.warn(message, WorkbenchWarning, stacklevel=2)
            return
        for name, content in contents.items():
            write_whole(self.path / name, content)

    def adopt(self, setup: Setup, chips: Iterable[Hardware]) -> Setup:
        """The stored setup if `setup` on `chips` continues it, or `setup` for a new folder. Any other is refused."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, and a sweep needs a folder.")
        if not (self.path / SETUP).exists():
            ours = [name for name in (JOURNAL, HARDWARE, DATA, *TABLES) if (self.path / name).exists()]
            ours += [file.name for file in self.path.glob("sweep-model-*")]
            ours += [file.name for file in self.path.glob("sweep-hardware-*")]
            if ours:
                raise InputError(f"{self.path} is not a sweep's folder, and its {ours[0]} would be lost. Use another.")
            return setup
        stored = self.setup()
        self._check_journal()
        bases = list(setup.bases)
        for index, (old, new, chip) in enumerate(zip(stored.bases, setup.bases, chips, strict=False)):
            added = designs.added_since(old.fields, chip)
            bases[index] = replace(new, fields=designs.fields_of(chip, added), digest=designs.digest(chip, added))
        if differences := list(stored.differences(replace(setup, bases=bases))):
            listed = "".join(f"\n  - {difference}" for difference in differences)
            raise InputError(
                f"{self.path} holds another sweep:{listed}\nUse a new folder. The old rows still open with load_sweep."
            )
        for index in range(len(stored.models)):
            self._check_model(stored, index)
        for index in range(len(stored.bases)):
            if self.hardware_file(index).exists():
                self.hardware(stored, index)
        if (self.path / DATA).exists():
            self.data(stored)
        return stored

    @contextlib.contextmanager
    def writing(self, setup: Setup, job: Job) -> Iterator[Ledger]:
        """Take the folder for this writer, and make whatever it lacks."""
        from filelock import FileLock, Timeout

        from workbench.search.files.journal import Journal

        self._check_journal()  # before the lock's own file is made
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
            self._fill(self.adopt(setup, job.chips.values()), job)
            yield Journal(self.path / JOURNAL, setup)
        except OSError as error:
            if error.errno is None:
                raise
            raise WorkbenchError(
                f"The sweep in {self.path} stopped: {error}. Finished trials are kept; run it again to go on."
            ) from error
        finally:
            lock.release()

    def hardware_file(self, index: int) -> Path:
        return self.path / (f"sweep-hardware-{index}.yaml" if index else HARDWARE)

    def hardware(self, setup: Setup, index: int) -> Hardware:
        from workbench.hardware import load_hardware

        chip, fields = load_hardware(self.hardware_file(index)), setup.bases[index].fields
        if designs.fields_of(chip, designs.added_since(fields, chip)) != fields:
            raise _replaced(self.hardware_file(index))
        return chip

    def model_arguments(self, setup: Setup, index: int) -> dict[str, Any]:
        """The keywords with which `load_model` gives one of the models."""
        from workbench.model import load_model

        self._check_model(setup, index)
        entry = setup.models[index]
        arguments = dict(entry["source"] or {"source": self._model_file(index)})
        if entry["training"]:
            return {"source": load_model(**arguments).training_graph(**entry["training"])}
        return arguments

    def data(self, setup: Setup) -> dict[str, np.ndarray] | None:
        if not setup.data:
            return None
        if data_digest(arrays := load_arrays(self.path / DATA)) != setup.data:
            raise _replaced(self.path / DATA)
        return arrays

    def _check_journal(self) -> None:
        # Without tables nothing can be lost: the first run may have been killed before it made the journal.
        if not (self.path / JOURNAL).exists() and (tables := [name for name in TABLES if (self.path / name).exists()]):
            raise InputError(
                f"{self.path} has lost its {JOURNAL}, which holds the trials, so {tables[0]} is their only record. "
                "Put the journal back, or use a new folder."
            )

    def _check_model(self, setup: Setup, index: int) -> None:
        file, digest = self._model_file(index), setup.models[index]["file_digest"]
        if digest and file.is_file():
            with file.open("rb") as content:
                if hashlib.file_digest(content, "sha256").hexdigest() != digest:
                    raise _replaced(file)

    def _model_file(self, index: int) -> Path:
        spec = self.path / f"sweep-model-{index}.json"
        return spec if spec.exists() else spec.with_suffix(".onnx")

    def _fill(self, setup: Setup, job: Job) -> None:
        # The setup goes first: it marks the folder as a sweep's, so a run killed in between is taken up again.
        if not (self.path / SETUP).exists():
            self._write_setup(setup)
        for index, chip in enumerate(job.chips.values()):
            if not self.hardware_file(index).exists():
                write_whole(self.hardware_file(index), chip.to_yaml().encode())
        for index, (entry, model) in enumerate(zip(setup.models, job.models, strict=True)):
            if not entry["source"] and not (entry["file_digest"] and self._model_file(index).exists()):
                forward, entry["training"] = forward_and_training(model)
                suffix, content = forward._stored()
                # Of the bytes, since a model's own digest changes when its dimensions are written into the file.
                entry["file_digest"] = hashlib.sha256(content).hexdigest()
                self._write_setup(setup)
                write_whole(self._model_file(index).with_suffix(suffix), content)
        if setup.data and not (self.path / DATA).exists():
            arrays: Any = job.options.data
            save_arrays(buffer := io.BytesIO(), arrays)
            write_whole(self.path / DATA, buffer.getvalue())

    def _write_setup(self, setup: Setup) -> None:
        stored = {"format_version": FORMAT_VERSION} | asdict(setup)
        write_whole(self.path / SETUP, json.dumps(stored, indent=1).encode())


def forward_and_training(model: Model) -> tuple[Model, dict[str, Any] | None]:
    """A training graph is kept as the model that it trains and its choices: its ONNX form has lost the phases."""
    from workbench.model.model import TrainingGraph

    if not isinstance(model, TrainingGraph):
        return model, None
    return model.forward, asdict(model._recipe) | {"frozen": sorted(model._recipe.frozen)}


def _replaced(file: Path) -> InputError:
    return InputError(
        f"{file} differs from the file that this sweep stored. Put that back, or delete this one and "
        "call `sweep` or the command again as at first, which writes it anew."
    )
