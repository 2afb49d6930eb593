"""A model as the arguments that load it, where there are any."""

import warnings
from dataclasses import asdict
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.model import Model, load_model
from workbench.model.decoders.decoder import Decoder
from workbench.model.importers.simdit import Spec
from workbench.model.model import TrainingGraph
from workbench.model.training.recipe import Recipe
from workbench.model.weights import ExternalWeight


class Noted:
    """What a record needs of a model. A result keeps this, so that it does not keep the model's weights alive."""

    def __init__(self, model: Model) -> None:
        forward = model.forward if isinstance(model, TrainingGraph) else model
        self.recipe = model._recipe if isinstance(model, TrainingGraph) else None
        self.is_onnx = not isinstance(forward, Decoder | Spec)
        self._name = model.name
        self._sizes: dict[str, Any] = {"batch": model.batch, "dims": dict(forward.dims)}
        self._zoo, self._file = forward.source, forward._file
        # Weights beside a file may be gigabytes, and are read only when they are needed.
        is_outside = self.is_onnx and any(isinstance(x, ExternalWeight) for x in forward._unbound.weights.values())
        self._digests = None if is_outside and self._file else (model.digest, forward.digest)

    def described(self) -> dict[str, Any]:
        """`source` is its name in the zoo or its file, and None if neither gives it."""
        again = None if self._zoo else self._read_again()
        digest = self._digests[0] if self._digests else again and self._whole(again).digest
        entry = {"name": self._name, "digest": digest or "unknown", **self._sizes}
        if self.recipe:
            entry["training"] = self._choices()
        if self._zoo:
            return entry | {"source": self._zoo["source"]}
        is_in_its_file = again and (not self._digests or again.digest == self._digests[1])
        return entry | (self._file if self._file and is_in_its_file else {"source": None})

    def is_usual_step(self, mode: str) -> bool:
        """Whether it is the training step that a command makes of its forward model in this mode."""
        return self.recipe == Recipe.of("cross_entropy", "momentum", None, ()) and mode == "training"

    def _read_again(self) -> Model | None:
        """The file may have changed or gone since it was read."""
        try:
            with warnings.catch_warnings(action="ignore"):  # the user saw them then
                return load_model(**self._file | self._sizes) if self._file else None
        except (WorkbenchError, OSError):
            return None

    def _whole(self, forward: Model) -> Model:
        return forward.training_graph(**self._choices()) if self.recipe else forward

    def _choices(self) -> dict[str, Any]:
        assert self.recipe
        return asdict(self.recipe) | {"frozen": sorted(self.recipe.frozen)}
