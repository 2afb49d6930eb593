"""The inputs on which accuracy is measured: the user's samples and labels, or random ones."""

import hashlib
import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from workbench.core.errors import InputError, UnsupportedError
from workbench.core.options import suggestion
from workbench.model import Model
from workbench.precision.matrices import Arrays
from workbench.storage.arrays import load_arrays
from workbench.storage.files import user_path

Data = str | os.PathLike[str] | Mapping[str, Any] | None

_LABEL_NAMES = ("labels", "label", "y", "targets", "target")
_MOST_RANDOM = 16
# A trained classifier's sensitivity lies in its few doubtful samples, which a short run of them misses.
_MOST_LEADING = 128
_LEADING_MACS = 2e8


@dataclass(frozen=True)
class Samples:
    batches: Sequence[Arrays]
    count: int  # the last batch is filled up with repeats, which do not count
    batch: int
    labels: np.ndarray | None
    origin: str

    def leading(self, model: Model) -> int:
        """How many batches to calibrate on: more where they are cheap."""
        return min(len(self.batches), _affordable_batches(model))

    def trimmed(self, outputs: Sequence[Arrays]) -> list[Arrays]:
        """The outputs of each batch, without those of the repeats."""
        kept = self.count - self.batch * (len(outputs) - 1)
        last = {name: y[:kept] if y.shape[:1] == (self.batch,) else y for name, y in outputs[-1].items()}
        return [*outputs[:-1], last]

    def class_scores(self, outputs: Sequence[Arrays]) -> np.ndarray | None:
        """The first output with its classes last, or None if it has no axis of classes."""
        scores = np.concatenate([np.atleast_2d(next(iter(batch.values()))) for batch in self.trimmed(outputs)])
        scores = np.moveaxis(scores, 1, -1) if scores.ndim == 4 else scores
        return scores if scores.shape[-1] > 1 else None

    def checked_labels(self, scores: np.ndarray | None) -> np.ndarray | None:
        """The labels as class numbers, in the shape of the predictions."""
        if (labels := self.labels) is None:
            return None
        if scores is None:
            raise InputError("The data has labels, but the model's first output has no axis of classes.")
        class_count, shape = scores.shape[-1], scores.shape[:-1]
        if labels.size == scores.size and labels.shape[-1] == class_count:
            labels = labels.argmax(-1)
        if labels.size != np.prod(shape):
            raise InputError(f"The labels have shape {labels.shape}, but the model's predictions have shape {shape}.")
        if labels.dtype.kind not in "biuf" or not np.isin(labels, np.arange(class_count)).all():
            raise InputError(f"Labels must be class numbers from 0 to {class_count - 1}.")
        return labels.reshape(shape)


def _affordable_batches(model: Model) -> int:
    return int(np.clip(_LEADING_MACS / max(model.macs, 1), 1, _MOST_LEADING))


def load_samples(model: Model, data: Data, seed: int) -> Samples:
    if not model.has_weights:
        raise UnsupportedError(f"{model.name} came without its weights, so its accuracy cannot be simulated.")
    if data is None:
        batches = [model.random_inputs(seed + index) for index in range(min(_affordable_batches(model), _MOST_RANDOM))]
        count = len(batches) * model.batch
        origin = f"{count} random {'input' if count == 1 else 'inputs'}, since no data was given"
        return Samples(batches, count, model.batch, None, origin)

    arrays, tensors = load_arrays(data), model.primitives().inputs
    label_name = next((name for name in arrays if name.lower() in _LABEL_NAMES and name not in tensors), None)
    labels = arrays.pop(label_name) if label_name else None
    if len(tensors) == len(arrays) == 1:
        arrays = dict(zip(tensors, arrays.values(), strict=True))
    if arrays.keys() != tensors.keys():
        hints = "".join(suggestion(name, [*tensors, "labels"]) for name in arrays if name not in tensors)
        raise InputError(
            f"The data holds {', '.join(arrays) or 'no inputs'}, but {model.name} needs {', '.join(tensors)}, "
            f"and optionally labels.{hints}"
        )
    stacks = {name: _batched(name, arrays[name], tensor.shape, model.batch) for name, tensor in tensors.items()}
    for name, array in arrays.items():
        if np.dtype(model.element_type(name)).kind != "f" and array.dtype.kind == "f" and (array % 1).any():
            raise InputError(f"{model.name} takes whole numbers as {name!r}, but the data holds fractions.")
    counts = {name: count for name, (_, count) in stacks.items()}
    if len(set(counts.values())) > 1:
        raise InputError(f"The data's arrays hold different numbers of samples: {counts}.")
    batches = [
        dict(zip(stacks, each, strict=True)) for each in zip(*(stack for stack, _ in stacks.values()), strict=True)
    ]
    count = max(counts.values())
    source = "the given arrays" if isinstance(data, Mapping) else Path(data).name
    return Samples(batches, count, model.batch, labels, f"{count:,} sample{'s' * (count > 1)} from {source}")


def _batched(name: str, array: np.ndarray, shape: tuple[int, ...], batch: int) -> tuple[np.ndarray, int]:
    """The array as a stack of the model's inputs, and how many samples it holds."""
    if array.dtype.kind not in "biuf" or not array.size or not np.isfinite(array).all():
        raise InputError(f"The data's {name!r} must hold finite numbers, and at least one sample.")
    has_batch_axis = shape[:1] == (batch,)
    if has_batch_axis and array.shape[1:] == shape[1:] and array.ndim:
        return np.resize(array, (-(-len(array) // batch), *shape)), len(array)
    if shape in (array.shape, array.shape[1:]) or (batch == 1 and shape == (1, *array.shape)):
        stack = array.reshape(-1, *shape)
        return stack, len(stack) * batch
    wanted = ", ".join(map(str, ["samples", *shape[has_batch_axis:]]))
    raise InputError(f"The data's {name!r} has shape {array.shape}, but the model needs ({wanted}).")


def data_key(data: Data, model: Model) -> Hashable:
    """Changes whenever the samples that calibration uses do, and is quick to take."""
    if isinstance(data, Mapping):
        digest = hashlib.sha256()
        for name, array in load_arrays(data).items():
            digest.update(f"{name}{array.shape}{array.dtype}".encode())
            digest.update(np.atleast_1d(array)[: _affordable_batches(model) * model.batch].tobytes())
        return digest.digest()
    if isinstance(data, str | os.PathLike) and (path := user_path(data)).is_file():
        return path.resolve(), path.stat().st_mtime_ns, path.stat().st_size
    return repr(data)
