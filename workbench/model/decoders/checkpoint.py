"""The tensors of `.safetensors` files, of which only the headers are read until something asks for numbers.

A decoder's weights are `model.safetensors`, or shards with their index, beside its `config.json`. A configuration of
another name takes them only if the folder has no `config.json`. Tensors may be bf16, fp16, fp32 or fp64. Their names
and shapes are checked on loading, and their numbers are read as float32 when something needs them.
"""

import hashlib
import math
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from workbench.core.errors import InputError, WorkbenchWarning
from workbench.model.weights import ExternalWeight
from workbench.storage.documents import MAX_JSON_BYTES, parse_json, read_json

_TYPES = {"F64": TensorProto.DOUBLE, "F32": TensorProto.FLOAT, "F16": TensorProto.FLOAT16, "BF16": TensorProto.BFLOAT16}
_AGAIN = "Download it again, or move it away to cost the model without weights."
_SAMPLED_BYTES = 4096


class Tensor(NamedTuple):
    path: Path
    changed_ns: int  # the file's
    start_bytes: int
    size_bytes: int
    dtype: str
    shape: tuple[int, ...]

    def check(self, name: str, shape: tuple[int, ...]) -> None:
        where = f"{name} in {self.path.name}"
        if self.dtype not in _TYPES:
            raise InputError(f"{where} is of type {self.dtype:.20}, and only {', '.join(_TYPES)} can be read.")
        if self.shape != shape:
            raise InputError(f"{where} has the shape {self.shape}, and the configuration makes it {shape}.")
        if self.size_bytes != self._span().size_bytes:
            raise InputError(f"{where} has {self.size_bytes:,} bytes, which do not make its shape. {_AGAIN}")

    def load(self) -> np.ndarray:
        values = self._span().load()
        if self.path.stat().st_mtime_ns != self.changed_ns:
            raise InputError(f"{self.path} has changed since its model was loaded. Load the model again.")
        return values

    def _span(self) -> ExternalWeight:
        return ExternalWeight(self.shape, _TYPES[self.dtype], self.path, self.start_bytes)


def files_in(folder: Path) -> list[Path]:
    """None if only the small files of a repository were downloaded."""
    single, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if os.path.lexists(single):
        files = [single]
    elif index.is_file():
        files = _shards(index)
    else:
        files = sorted(folder.glob("model-*.safetensors"))
    if files and all(map(_is_pointer, files)):
        message = f"{files[0]} is only a Git LFS pointer, so the model has no weights. `git lfs pull` fetches them."
        warnings.warn(message, WorkbenchWarning, stacklevel=2)
        return []
    return files


def tensors_of(files: Iterable[Path]) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for path in files:
        try:
            tensors |= _header(path)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. {_AGAIN}") from None
    return tensors


def sampled_digest(tensors: Iterable[Tensor]) -> str:
    """Of the start of each, which any training changes. To read them whole would take minutes."""
    digest = hashlib.sha256()
    for tensor in tensors:
        with tensor.path.open("rb", buffering=0) as file:
            file.seek(tensor.start_bytes)
            digest.update(file.read(min(tensor.size_bytes, _SAMPLED_BYTES)))
    return digest.hexdigest()


def _shards(index: Path) -> list[Path]:
    document = read_json(index, "It is not the index of a checkpoint.")
    names = document.get("weight_map") if isinstance(document, dict) else None
    if not isinstance(names, dict) or not all(isinstance(x, str) and Path(x).name == x for x in names.values()):
        raise InputError(f"{index} needs a `weight_map` from each tensor to a file beside it.")
    files = [index.parent / name for name in sorted(set(names.values()))]
    return files if any(map(os.path.lexists, files)) else []


def _is_pointer(path: Path) -> bool:
    return path.is_file() and path.stat().st_size < 1024 and path.read_bytes().startswith(b"version https://git-lfs")


def _header(path: Path) -> dict[str, Tensor]:
    """A file is its header's length in 8 bytes, the header in JSON, and the numbers."""
    damaged = InputError(f"{path} is truncated, or is not a safetensors file. {_AGAIN}")
    if path.exists() and not path.is_file():
        raise damaged
    with path.open("rb") as file:
        status, length = os.fstat(file.fileno()), int.from_bytes(file.read(8), "little")
        if length > min(status.st_size - 8, MAX_JSON_BYTES):
            raise damaged
        header: Any = parse_json(file.read(length), f"The header of {path}")
    tensors = {}
    try:
        for name, entry in header.items():
            if name != "__metadata__":
                start, end = (8 + length + math.floor(offset) for offset in entry["data_offsets"])
                if not 8 + length <= start <= end <= status.st_size:
                    raise damaged
                shape = tuple(map(int, entry["shape"]))
                tensors[name] = Tensor(path, status.st_mtime_ns, start, end - start, str(entry["dtype"]), shape)
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        raise damaged from None
    return tensors
