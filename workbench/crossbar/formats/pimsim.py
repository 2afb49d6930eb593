"""Reading and writing the files that pimsim-nn runs.

Other compilers' programs come in one of pimsim-nn's layouts:

- A directory with `config.json`, and `core_N.pim` or `core_N.json` for every N below `core_cnt`. Where both exist, the
  `.pim` file is read.
- One JSON file, plain or gzip: `{"config": {...}, "core0": [...], ...}`. A core without a key does not exist.
  `program.save("name.json.gz")` writes such a file, with the instructions only.
"""

from __future__ import annotations

import gzip
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from workbench.core.errors import InputError
from workbench.core.units import size_text
from workbench.crossbar import executable
from workbench.crossbar.executable import GROUP, Executable, check_instruction_count
from workbench.crossbar.formats.binary import count_pim, read_pim, write_pim
from workbench.crossbar.formats.text import InstructionReader, encode_instructions, split_object
from workbench.crossbar.isa import INSTRUCTION, Op
from workbench.storage import documents
from workbench.storage.files import saving
from workbench.storage.keys import ignored_keys, keyed, shown, warn_ignored, whole_number

CORE_FILE = re.compile(r"core_(0|[1-9][0-9]*)\.(pim|json)")
# Limit: `core_cnt` of a program. Refused: Number its cores from 0.
MAX_CORES = 1 << 16
# Limit: One JSON file of instructions. Refused: Split the program into a directory with a file for each core.
MAX_JSON_BYTES = 2 << 30
# Limit: The JSON files of a program's directory, together. Refused: Write them as `.pim`.
MAX_DIRECTORY_BYTES = 16 << 30
_SPLIT = "Split the program into a directory with one file for each core, best as .pim."
_CONFIG_KEYS = ("core_cnt", "array_group_map")
_PIMCOMP_KEYS = ("adc_count", "cell_precision", "xbar_array_count", "xbar_size")
_SHORTEST_INSTRUCTION = len('{"op":"ld"},')


def read_file(path: Path) -> Executable:
    content = documents.read_bytes(path, MAX_JSON_BYTES, _SPLIT)
    if len(content) > executable.MAX_INSTRUCTIONS * _SHORTEST_INSTRUCTION:
        check_instruction_count(content.count(b'"op"'))
    parts = split_object(content, path.name)
    ignored_keys(parts, ["config"])
    if "config" not in parts:
        hint = " This looks like a chip's configuration, which goes to --hw." if "chip_config" in parts else ""
        raise InputError(f"{path.name} is not a program: it has no 'config' key.{hint}")
    core_count, group_map = _config(documents.parse_json(bytes(parts["config"]), "config"), path)
    cores = {f"core{core}": core for core in range(core_count)}
    beyond = [key for key in parts if key not in cores and re.fullmatch(r"core[1-9][0-9]*", key)]
    ignored = ignored_keys(parts, cores, {"config", *beyond}) + [f"{key} (core_cnt is {core_count})" for key in beyond]
    reader, records, counts = InstructionReader(), bytearray(), {}
    for key, core in cores.items():
        if key in parts:
            before = reader.count
            for piece in reader.read(parts[key], core):
                records += piece
            counts[core] = reader.count - before
    if not counts:
        raise InputError(f"{path.name} has no key from 'core0' to 'core{core_count - 1}'.")
    warn_ignored(path, [*ignored, *reader.ignored])
    name = re.sub(r"(?i)(\.json)?(\.gz)?$", "", path.name)
    return _assemble(name, core_count, group_map, counts, np.frombuffer(records, INSTRUCTION))


def read_directory(path: Path, has_driven_bits: bool = False) -> Executable:
    if not (path / "config.json").is_file():
        raise InputError("This is not a program directory: it has no config.json.")
    config = documents.read_json(path / "config.json", "It should hold only core_cnt and array_group_map.")
    core_count, group_map = _config(config, path / "config.json")
    files = _core_files(path, core_count)
    counts = {core: count_pim(file, core) for core, file in files.items() if file.suffix == ".pim"}
    texts = {core: file for core, file in files.items() if core not in counts}
    _check_size(texts.values(), sum(counts.values()))
    reader, records = InstructionReader(), {}
    reader.count = sum(counts.values())
    for core, file in texts.items():
        records[core] = b"".join(reader.read(documents.read_bytes(file, MAX_JSON_BYTES, "Write it as .pim."), core))
        counts[core] = len(records[core]) // INSTRUCTION.itemsize
    warn_ignored(path, reader.ignored)
    counts = dict(sorted(counts.items()))
    program = _assemble(path.resolve().name, core_count, group_map, counts, np.empty(reader.count, INSTRUCTION))
    for core, instructions in _lists(program, files):
        if core in records:
            instructions[:] = np.frombuffer(records.pop(core), INSTRUCTION)
        else:
            read_pim(files[core], instructions)
            if not has_driven_bits:  # pimsim-nn ignores this byte, so another compiler may leave anything in it.
                instructions["flags"][instructions["opcode"] == Op.MVMUL.value] = 0
    return program


def _core_files(path: Path, core_count: int) -> dict[int, Path]:
    files: dict[int, Path] = {}
    for file in sorted(path.glob("core_*")):  # so `.pim` comes after `.json`, and wins
        found = CORE_FILE.fullmatch(file.name)
        if not found:
            raise InputError(f"{file.name} should be named core_<id>.pim or core_<id>.json.")
        if int(found[1]) >= core_count:
            raise InputError(f"{file.name} is for core {found[1]}, but config.json has core_cnt {core_count}.")
        files[int(found[1])] = file
    for core in range(core_count):
        if core not in files:
            raise InputError(f"core {core} has neither core_{core}.pim nor core_{core}.json.")
    return dict(sorted(files.items()))


def _check_size(texts: Iterable[Path], count: int) -> None:
    """Refuse a directory, with `count` instructions beside its JSON files, before the time is spent to parse them."""
    check_instruction_count(count)
    sizes = {file: file.stat().st_size for file in texts}
    if sum(sizes.values()) > MAX_DIRECTORY_BYTES:
        raise InputError(f"Its JSON files exceed the limit of {size_text(MAX_DIRECTORY_BYTES)}. Write them as .pim.")
    if count + sum(sizes.values()) // _SHORTEST_INSTRUCTION > executable.MAX_INSTRUCTIONS:
        for file in sizes:
            count += documents.read_bytes(file, MAX_JSON_BYTES, "Write it as .pim.").count(b'"op"')
            check_instruction_count(count)


def _config(given: Any, path: Path) -> tuple[int, dict[str, Any]]:
    config = keyed(given, "config")
    warn_ignored(path, ignored_keys(config, _CONFIG_KEYS, _PIMCOMP_KEYS))
    if missing := [key for key in _CONFIG_KEYS if key not in config]:
        raise InputError(f"Its config needs {missing[0]}.")
    return whole_number(config["core_cnt"], "core_cnt", 1, MAX_CORES), keyed(config[_CONFIG_KEYS[1]], _CONFIG_KEYS[1])


def _assemble(
    name: str, core_count: int, group_map: dict[str, Any], counts: Mapping[int, int], instructions: np.ndarray
) -> Executable:
    return Executable(
        name=name,
        core_count=core_count,
        core_ids=np.array(list(counts), np.int64),
        starts=np.cumsum([0, *counts.values()]),
        instructions=instructions,
        groups=np.concatenate([_groups(group_map, core) for core in counts]),
    )


def _groups(group_map: dict[str, Any], core: int) -> np.ndarray:
    if (key := f"core{core}") not in group_map:
        ignored_keys(group_map, [key], [each for each in group_map if re.fullmatch(r"core(0|[1-9][0-9]*)", each)])
        raise InputError(f"core {core} has no entry in array_group_map.")
    if not isinstance(listed := [] if group_map[key] is None else group_map[key], list):
        raise InputError(f"array_group_map.{key} must be a list of numbers of crossbars, not {shown(listed)}.")
    crossbars = np.array(
        [whole_number(each, f"Each of array_group_map.{key}", 1, 1 << 20) for each in listed], np.int64
    )
    if crossbars.sum() >= 2**31:
        raise InputError(f"core {core} has {crossbars.sum()} crossbars in array_group_map, more than any chip.")
    table = np.zeros(len(crossbars), GROUP)
    table["core"], table["crossbars"], table["resident"] = core, crossbars, True
    table["first_crossbar"] = crossbars.cumsum() - crossbars
    return table


def write_file(program: Executable, path: Path, compressed: bool) -> None:
    cores = range(_core_count(program)) if program.mode else program.core_ids.tolist()

    def pieces() -> Iterator[bytes]:
        yield b'{"config":' + _encode_config(program, cores)
        for core, instructions in _lists(program, cores):
            yield b',\n"core%d":' % core
            yield from encode_instructions(instructions)
        yield b"}\n"

    with saving(path) as file, gzip.GzipFile("", "wb", 4, file, mtime=0) if compressed else nullcontext(file) as stream:
        stream.writelines(_within_limit(pieces()))


def write_directory(program: Executable, path: Path, binary: bool) -> None:
    cores = range(_core_count(program))
    (path / "config.json").write_bytes(_encode_config(program, cores) + b"\n")
    for core, instructions in _lists(program, cores):
        if binary:
            write_pim(path / f"core_{core}.pim", instructions)
        else:
            with (path / f"core_{core}.json").open("wb") as file:
                file.writelines(_within_limit(encode_instructions(instructions)))
                file.write(b"\n")


def _within_limit(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """What is written must load again."""
    size = 0
    for piece in pieces:
        if (size := size + len(piece)) >= MAX_JSON_BYTES:
            raise InputError(f"A JSON file has a limit of {size_text(MAX_JSON_BYTES)}. Save a directory of .pim files.")
        yield piece


def _core_count(program: Executable) -> int:
    # pimsim-nn charges leakage for every core that has a list, and a directory must list each up to its count.
    return int(program.core_ids.max()) + 1


def _lists(program: Executable, cores: Iterable[int]) -> Iterator[tuple[int, np.ndarray]]:
    lists = dict(zip(program.core_ids.tolist(), np.split(program.instructions, program.starts[1:-1]), strict=True))
    return ((core, lists.get(core, np.zeros(0, INSTRUCTION))) for core in cores)


def _encode_config(program: Executable, cores: Iterable[int]) -> bytes:
    crossbars = np.split(program.groups["crossbars"], program._group_starts()[1:-1])
    group_map = {f"core{core}": crossbars[core].tolist() for core in cores}
    return msgspec.json.encode({"core_cnt": _core_count(program), "array_group_map": group_map})
