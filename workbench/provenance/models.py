"""A model as the arguments that load it, where there are any."""

import warnings
from dataclasses import asdict
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.model import Model, load_model
from workbench.model.model import TrainingGraph
from workbench.model.training.recipe import Recipe


def described(model: Model) -> dict[str, Any]:
    """`source` is its name in the zoo or its file, and None if neither gives it."""
    forward = model.forward if isinstance(model, TrainingGraph) else model
    entry = {"name": model.name, "digest": model.digest, "batch": model.batch, "dims": dict(forward.dims)}
    if isinstance(model, TrainingGraph):
        entry["training"] = asdict(model._recipe) | {"frozen": sorted(model._recipe.frozen)}
    if zoo := forward.source:
        return entry | {"source": zoo["source"]}
    return entry | (forward._file if forward._file and _is_in_its_file(forward) else {"source": None})


def is_usual_step(model: Model, mode: str) -> bool:
    """Whether it is the training step that a command makes of its forward model in this mode."""
    usual = Recipe.of("cross_entropy", "momentum", None, ())
    return isinstance(model, TrainingGraph) and model._recipe == usual and mode == "training"


def _is_in_its_file(model: Model) -> bool:
    """The file may have changed since it was read."""
    try:
        with warnings.catch_warnings(action="ignore"):  # the user saw them then
            return load_model(**(model._file or {}), dims=model.dims, batch=model.batch).digest == model.digest
    except (WorkbenchError, OSError):
        return False
