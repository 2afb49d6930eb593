"""Users' paths, and writing their files."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from workbench.result import InputError


def user_path(given: str | os.PathLike[str]) -> Path:
    """With `~` expanded. `Path.expanduser` would raise on a name such as `~chip.yaml`."""
    return Path(os.path.expanduser(given))  # noqa: PTH111


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    if path.exists() and not path.is_file():  # Such as a pipe.
        with path.open("wb") as file:
            yield file
        return
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes) -> None:
    """Replace a file in one step, so that a crash or a full disk leaves the old one."""
    with _replacing(path) as file:
        file.write(content)


@contextmanager
def saving(given: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a file where a user asked for it, making its folder if need be. An old one stays until this one is whole."""
    path = user_path(given)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _replacing(path) as file:
            yield file
    except OSError as error:
        cause = f"{error.filename} is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"Cannot write {given}: {cause}.") from None


def save_as(given: str | os.PathLike[str], content: bytes) -> None:
    with saving(given) as file:
        file.write(content)
