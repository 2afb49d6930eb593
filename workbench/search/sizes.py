"""A model's dimensions as names of a space. Imports are late, since reading a sweep needs no model."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from workbench.core.result import COLUMNS

if TYPE_CHECKING:
    from workbench.model import Model

_TAKEN = {"batch", "trial", "within_limits", "on_front", *COLUMNS}  # in a sweep's table


def dimensions_of(model: Model) -> dict[str, int]:
    """Those that can vary beside the batch, each with its size in this model."""
    from workbench.analysis.freeing import choices
    from workbench.model.importers.simdit import Spec

    if model._generates or isinstance(model, Spec):
        return dict(model.dims)
    return {
        name: option.default for name, option in choices(getattr(model, "forward", model)).items() if name not in _TAKEN
    }


def fixed_sizes(models: Sequence[Model], moved: Collection[str]) -> dict[str, int | None]:
    """The batch and the dimensions that a sweep leaves as they are. One in which the models differ is None."""
    sizes: dict[str, int | None] = {}
    for model in models:
        for name, size in (dimensions_of(model) | {"batch": model.batch}).items():
            sizes[name] = size if sizes.get(name, size) == size else None
    return {name: size for name, size in sizes.items() if name not in moved}


def checked(name: str, value: Any) -> int:
    from workbench.model.dimensions import checked_size

    return checked_size(name, int(value) if isinstance(value, str) and value.strip().isdecimal() else value)


@functools.lru_cache(maxsize=16)
def resized(model: Model, batch: int | None, dims: tuple[tuple[str, int], ...]) -> Model:
    """A dimension that the model lacks is passed over."""
    from workbench.model import load_model
    from workbench.model.model import TrainingGraph

    if not (own := {name: size for name, size in dims if name in dimensions_of(model)}):
        return model if batch is None else model.with_batch(batch)
    if isinstance(model, TrainingGraph):
        return TrainingGraph(resized(model.forward, batch, dims), model._recipe)
    return load_model(model, dims=own, batch=batch)
