"""What a program directory holds beyond pimsim-nn's files: layers, the weight map, weights and the memory image."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from workbench.core.errors import InputError
from workbench.core.layer_bits import WIDTHS, checked_width
from workbench.crossbar.executable import GROUP, Executable, Image, NarrowLayer, Port
from workbench.storage.arrays import load_arrays, save_arrays
from workbench.storage.documents import read_json
from workbench.storage.keys import check_keys, check_version, ignored_keys, keyed

FILE = "workbench.json"
HARDWARE_FILE = "hardware.yaml"
VERSION = 2
WIDTHS_VERSION = 2  # the first with `narrow_layers`, and with a meaning for the flags of an `mvmul`
_TABLES, _WEIGHTS, _MEMORY = "tables.npz", "weights.npy", "memory.npy"
_ADVICE = "Compile the model again."
# The fields that the manifest holds as the program does.
_COPIED = ("name", "mode", "batch", "macs", "vector_macs", "weight_bits", "global_memory_bytes", "layer_names")

_Size = Annotated[int, msgspec.Meta(ge=0, le=1 << 50)]


class _Frame(msgspec.Struct):
    element_bytes: Annotated[int, msgspec.Meta(ge=1, le=8)]
    frame_address: _Size
    frame_bytes: _Size
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


class _Manifest(msgspec.Struct, kw_only=True):
    version: int
    files: list[str]
    name: str
    mode: Literal["latency", "throughput"] | None
    batch: Annotated[int, msgspec.Meta(ge=1)]
    macs: int | None
    vector_macs: Annotated[int, msgspec.Meta(ge=0)] = 0
    weight_bits: Annotated[int, msgspec.Meta(ge=1)] | None
    global_memory_bytes: _Size | None
    layer_names: tuple[str, ...]
    narrow_layers: tuple[NarrowLayer, ...] | msgspec.UnsetType = msgspec.UNSET  # Version 1 has no such key.
    image: _Frame | None


def write(folder: Path, program: Executable) -> None:
    """Add our files to a folder that holds only this program."""
    tables = {
        "core_ids": program.core_ids,
        "starts": program.starts,
        "groups": program.groups,
        "layer_ids": program.layer_ids,
        "local_memory_bytes": program.local_memory_bytes,
    }
    save_arrays(folder / _TABLES, {name: each for name, each in tables.items() if each is not None}, compressed=True)
    frame = None
    if image := program.image:
        np.save(folder / _MEMORY, np.asarray(image.constants(), np.float32))
        np.save(folder / _WEIGHTS, program._weights())
        frame = _Frame(image.element_bytes, image.frame_address, image.frame_bytes, image.inputs, image.outputs)
    content = _Manifest(
        # The earliest that holds the program, so that earlier releases open all that they would read rightly.
        version=WIDTHS_VERSION if program.narrow_layers or program._has_driven_bits else 1,
        files=sorted([FILE, *(file.name for file in folder.iterdir())]),
        **{name: getattr(program, name) for name in _COPIED},
        narrow_layers=program.narrow_layers or msgspec.UNSET,
        image=frame,
    )
    (folder / FILE).write_bytes(msgspec.json.format(msgspec.json.encode(content, enc_hook=int)) + b"\n")


def saved_files(folder: Path) -> set[str]:
    files = keyed(read_json(folder / FILE, _ADVICE), FILE).get("files")
    return set(map(str, files)) if isinstance(files, list) else set()


def read(folder: Path) -> _Manifest:
    document = read_json(folder / FILE, _ADVICE)
    try:
        fields = keyed(document, "It")
        ignored_keys(fields, ["version"])
        fields["version"] = check_version(fields.get("version"), VERSION, "its format version")
        check_keys(fields, _Manifest.__struct_fields__)
        if fields.get("image"):
            image = fields["image"] = _object(fields["image"], _Frame.__struct_fields__, "image")
            for side in ("inputs", "outputs"):
                if isinstance(image.get(side), list):
                    image[side] = [_object(port, Port.__match_args__, f"image.{side}") for port in image[side]]
        saved = msgspec.convert(fields, _Manifest, strict=False)
        for layer in saved.narrow_layers or ():
            for field in WIDTHS:
                checked_width(field, getattr(layer, field))
        return saved
    except (InputError, msgspec.ValidationError) as error:
        raise InputError(f"{FILE}: {error}") from None


def _object(given: Any, known: tuple[str, ...], name: str) -> dict[str, Any]:
    check_keys(fields := keyed(given, name), known, f"{name}.")
    return fields


def completed(bare: Executable, saved: _Manifest, folder: Path) -> Executable:
    """Add to a program that was read from pimsim-nn's files. Those have the last word, so users may edit them."""
    from workbench.hardware import CrossbarHardware, load_hardware

    with _reading(_TABLES):
        program = _with_tables(bare, load_arrays(folder / _TABLES), len(saved.layer_names))
    hardware = load_hardware(folder / HARDWARE_FILE) if (folder / HARDWARE_FILE).exists() else None
    return replace(
        program,
        **{name: getattr(saved, name) for name in _COPIED},
        narrow_layers=saved.narrow_layers or (),
        image=_image(folder.resolve(), saved.image, program) if saved.image else None,
        hardware=hardware if isinstance(hardware, CrossbarHardware) else None,
    )


def _with_tables(bare: Executable, tables: dict[str, np.ndarray], layer_count: int) -> Executable:
    groups, layer_ids, used = tables["groups"], tables.get("layer_ids"), tables.get("local_memory_bytes")
    if groups.dtype != GROUP or not np.array_equal(groups[["core", "crossbars"]], bare.groups[["core", "crossbars"]]):
        raise ValueError("its array groups are not those of config.json")
    if any((groups[name] < 0).any() for name in ("first_crossbar", "rows", "columns", "block")):
        raise ValueError("an array group has a negative field")
    for layers in layer_ids, groups["layer"]:
        if layers is not None and not 0 <= layers.min(initial=0) <= layers.max(initial=0) < max(layer_count, 1):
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


def _image(folder: Path, frame: _Frame, program: Executable) -> Image:
    for port in frame.inputs + frame.outputs:
        _check_port(port, frame)
    shapes, offsets = program._block_layout()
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
    except MemoryError:
        raise
    except Exception as error:  # NumPy and zipfile have no common error for a damaged file
        raise InputError(f"{name} is missing or damaged ({error}). {_ADVICE}") from None
