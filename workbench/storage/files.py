"""Users' paths, and writing their files.

A path may start with `~`. A new file replaces an older one only once it is whole, and takes its mode and, where the
system allows, its owner. A symbolic link stays, and the file behind it is replaced.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from workbench.core.errors import InputError


def user_path(given: str | os.PathLike[str], argument: str = "path") -> Path:
    """With `~` expanded. `Path.expanduser` would raise on a name such as `~chip.yaml`."""
    if not isinstance(given, str | os.PathLike) or "\0" in str(given):
        raise InputError(f"`{argument}` must be a path, as text or a Path, not {given!r:.80}.")
    return Path(os.path.expanduser(given))  # noqa: PTH111


def would_replace(out: Path, source: str | os.PathLike[str]) -> bool:
    """Whether writing `out` would replace `source`, which may also be a name that is no file's."""
    return out.exists() and Path(source).exists() and out.samefile(source)


def inherit(new: Path, path: Path) -> None:
    """Give `new` the mode and owner of the file that it is to replace, if there is one."""
    with suppress(FileNotFoundError):
        old = path.stat()
        for owner, group in (-1, old.st_gid), (old.st_uid, -1):
            with suppress(OSError):  # only root may give a file away
                os.chown(new, owner, group)
        with suppress(PermissionError):  # some file systems have no modes
            new.chmod(stat.S_IMODE(old.st_mode))


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    if path.exists() and not path.is_file():  # Such as a pipe.
        with path.open("wb") as file:
            yield file
        return
    path = Path(os.path.realpath(path))  # a link stays, and the file behind it is replaced
    partial = path.with_name(f".{path.name}.partial")
    partial.unlink(missing_ok=True)  # a killed writer's may be read-only
    try:
        with partial.open("wb") as file:
            inherit(partial, path)  # first, so that a private file's content is never open to others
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
