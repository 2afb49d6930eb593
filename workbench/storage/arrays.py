"""Users' arrays, by name.

An `.npz` file as `numpy.savez` writes it. It has an array under the name of each of the model's inputs or outputs, and
any labels as `labels`. Arrays of objects are refused, since nothing is unpickled.
"""

import os
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, BinaryIO

import numpy as np

from workbench.core.errors import InputError
from workbench.core.units import size_text
from workbench.storage.documents import enough_memory
from workbench.storage.files import saving, user_path
from workbench.storage.keys import without_duplicates

# Limit: An `.npz` file of inputs or labelled data. Refused: Keep fewer samples.
MAX_BYTES = 2**31
_ADVICE = "Keep fewer samples."


def load_arrays(source: str | os.PathLike[str] | Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The arrays of an `.npz` file or of a mapping. Nothing is unpickled."""
    if isinstance(source, Mapping):
        return {str(name): np.asarray(array) for name, array in source.items()}
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Give arrays as an .npz file or as a dict by name, not as {type(source).__name__}.")
    path = user_path(source)
    with enough_memory(path, _ADVICE):
        try:
            with zipfile.ZipFile(path) as archive:
                members = without_duplicates([(each.filename.removesuffix(".npy"), each) for each in archive.filelist])
                if (size := sum(member.file_size for member in members.values())) > MAX_BYTES:
                    raise InputError(f"It holds {size_text(size)}, over the limit of {size_text(MAX_BYTES)}. {_ADVICE}")
                return {name: np.lib.format.read_array(archive.open(member)) for name, member in members.items()}
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
        except (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{path} is not an .npz file of plain arrays, as numpy.savez writes: {error}") from None


def save_arrays(
    file: str | os.PathLike[str] | BinaryIO, arrays: Mapping[str, np.ndarray], *, compressed: bool = False
) -> None:
    """Write an `.npz` under exactly this name. `numpy.savez` adds a suffix, and refuses an array called `file`."""
    with (
        saving(file) if isinstance(file, str | os.PathLike) else nullcontext(file) as stream,
        zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED if compressed else zipfile.ZIP_STORED) as archive,
    ):
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
