"""What a program directory holds beyond pimsim-nn's files: layers, the weight map, weights and the memory image."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np

from workbench.crossbar.formats.text import decode, read_json
from workbench.crossbar.program import GROUP, Image, Port, Program
from workbench.result import InputError

FILE = "workbench.json"
HARDWARE_FILE = "hardware.yaml"
VERSION = 1
_TABLES, _WEIGHTS, _MEMORY = "tables.npz", "weights.npy", "memory.npy"
_MAX_TABLE_BYTES = 4 << 30

_Size = Annotated[int, msgspec.Meta(ge=0, le=1 << 50)]


class _Header(msgspec.Struct):
    version: int
    files: list[str] = []


class _Frame(msgspec.Struct):
    element_bytes: Annotated[int, msgspec.Meta(ge=1, le=8)]
    frame_address: _Size
    frame_bytes: _Size
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


class _Manifest(_Header, kw_only=True):
    name: str
    mode: Literal["latency", "throughput"] | None
    batch: Annotated[int, msgspec.Meta(ge=1)]
    macs: int | None
    vector_macs: Annotated[int, msgspec.Meta(ge=0)] = 0
    weight_bits: Annotated[int, msgspec.Meta(ge=1)] | None
    global_memory_bytes: _Size | None
    layer_names: tuple[str, ...]
    image: _Frame | None


def write(folder: Path, program: Program) -> None:
    """Add our files to a folder that holds only this program."""
    tables = {
        "core_ids": program.core_ids,
        "starts": program.starts,
        "groups": program.groups,
        "layer_ids": program.layer_ids,
        "local_memory_bytes": program.local_memory_bytes,
    }
    with zipfile.ZipFile(folder / _TABLES, "w") as archive:
        for name, table in tables.items():
            if table is not None:
                # Unlike `np.savez`, this writes no date, so that the same program gives the same bytes.
                entry = zipfile.ZipInfo(f"{name}.npy")
                entry.compress_type = zipfile.ZIP_DEFLATED
                with archive.open(entry, "w", force_zip64=True) as file:
                    np.save(file, table)
    frame = None
    if image := program.image:
        np.save(folder / _MEMORY, np.asarray(image.constants(), np.float32))
        np.save(folder / _WEIGHTS, program.weights())
        frame = _Frame(image.element_bytes, image.frame_address, image.frame_bytes, image.inputs, image.outputs)
    content = _Manifest(
        VERSION,
        sorted([FILE, *(file.name for file in folder.iterdir())]),
        name=program.name,
        mode=program.mode,  # type: ignore[arg-type]
        batch=program.batch,
        macs=program.macs,
        vector_macs=program.vector_macs,
        weight_bits=program.weight_bits,
        global_memory_bytes=program.global_memory_bytes,
        layer_names=program.layer_names,
        image=frame,
    )
    (folder / FILE).write_bytes(msgspec.json.format(msgspec.json.encode(content, enc_hook=int)) + b"\n")


def saved_files(folder: Path) -> set[str]:
    return set(decode(read_json(folder / FILE), _Header, FILE).files)


def read(folder: Path, bare: Program) -> Program:
    """Complete a program that was read from pimsim-nn's files. Those have the last word, so users may edit them."""
    from workbench.hardware import CrossbarHardware, load_hardware

    content = read_json(folder / FILE)
    if (version := decode(content, _Header, FILE).version) > VERSION:
        raise InputError(f"It has format version {version}, and this release reads up to {VERSION}. Upgrade workbench.")
    saved = decode(content, _Manifest, FILE)
    with _reading(_TABLES), zipfile.ZipFile(folder / _TABLES) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > _MAX_TABLE_BYTES:
            raise ValueError(f"it unpacks to more than {_MAX_TABLE_BYTES >> 30} GiB")
        tables = {
            name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name)) for name in archive.namelist()
        }
        program = _with_tables(bare, tables, len(saved.layer_names))
    hardware = load_hardware(folder / HARDWARE_FILE) if (folder / HARDWARE_FILE).exists() else None
    return replace(
        program,
        name=saved.name,
        mode=saved.mode,
        batch=saved.batch,
        macs=saved.macs,
        vector_macs=saved.vector_macs,
        weight_bits=saved.weight_bits,
        global_memory_bytes=saved.global_memory_bytes,
        layer_names=saved.layer_names,
        image=saved.image and _image(folder.resolve(), saved.image, program),
        hardware=hardware if isinstance(hardware, CrossbarHardware) else None,
    )


def _with_tables(bare: Program, tables: dict[str, np.ndarray], layer_count: int) -> Program:
    groups, layer_ids, used = tables["groups"], tables.get("layer_ids"), tables.get("local_memory_bytes")
    if groups.dtype != GROUP or not np.array_equal(groups[["core", "crossbars"]], bare.groups[["core", "crossbars"]]):
        raise ValueError("its array groups are not those of config.json")
    if any((groups[name] < 0).any() for name in ("first_crossbar", "rows", "columns", "block")):
        raise ValueError("an array group has a negative field")
    for layers in layer_ids, groups["layer"]:
        if layers is not None and ((layers < 0) | (layers >= max(layer_count, 1))).any():
            raise ValueError(f"it refers to a layer that {FILE} does not name")

    # The directory has an empty list for each unused core. Those are not part of the program.
    lengths = np.diff(bare.starts)
    core_ids = np.union1d(tables["core_ids"], bare.core_ids[lengths > 0])
    starts = np.concatenate([[0], lengths[core_ids].cumsum()])
    edited = not (np.array_equal(core_ids, tables["core_ids"]) and np.array_equal(starts, tables["starts"]))
    if edited or not layer_count:
        layer_ids = used = None
    if (layer_ids is not None and layer_ids.shape != (starts[-1],)) or (
        used is not None and used.shape != core_ids.shape
    ):
        raise ValueError("its tables differ in length")
    return replace(bare, core_ids=core_ids, starts=starts, groups=groups, layer_ids=layer_ids, local_memory_bytes=used)


def _image(folder: Path, frame: _Frame, program: Program) -> Image:
    for port in frame.inputs + frame.outputs:
        _check_port(port, frame)
    shapes, offsets = program.block_layout()
    stamps = {name: _stamp(folder / name) for name in (_MEMORY, _WEIGHTS)}

    def numbers(name: str) -> np.ndarray:
        with _reading(folder / name):
            array = np.load(folder / name, mmap_mode="r")
            if _stamp(folder / name) != stamps[name]:
                raise ValueError("it has changed since the program was loaded")
            fits = (
                array.size == offsets[-1]
                if name == _WEIGHTS
                else array.size * frame.element_bytes <= frame.frame_address
            )
            if array.dtype != np.float32 or array.ndim != 1 or not fits:
                raise ValueError(f"{array.size} numbers of type {array.dtype} are not what the program needs")
            return array

    # Timing needs no numbers, so they are read, and found missing, only when the program is run on inputs.
    weights = cache(lambda: np.array(numbers(_WEIGHTS)))
    return Image(
        **msgspec.structs.asdict(frame),
        constants=cache(lambda: np.array(numbers(_MEMORY))),
        block=lambda block: weights()[offsets[block] : offsets[block + 1]].reshape(shapes[block]),
    )


def _stamp(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


def _check_port(port: Port, frame: _Frame) -> None:
    count = math.prod(port.shape)
    is_sound = (
        min((0, port.offset_bytes, *port.shape, *port.split)) == 0
        and math.prod(port.split) == count
        and sorted(port.order) == list(range(len(port.split)))
        and port.offset_bytes + count * frame.element_bytes <= frame.frame_bytes
        and port.dtype in np.sctypeDict
    )
    if not is_sound:
        raise InputError(f"{FILE}: the shape, type or place of {port.name!r} is not valid.")


@contextmanager
def _reading(name: str | Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # NumPy and zipfile have no common error for a damaged file
        raise InputError(f"{name} is missing or damaged ({error}). Compile the model again.") from None
