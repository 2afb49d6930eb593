"""Programs on disk: pimsim-nn's layouts, and beside them what only our compiler knows.

A saved program is a directory with these files:

- `config.json`: `core_cnt`, and `array_group_map`, the number of crossbars in each array group of each core.
- `core_N.pim`: the instructions of core N. With `--text` or `binary=False`, it is `core_N.json`.
- `pimsim_config.json` and `pimsim_network.json`: the chip, for pimsim-nn. Run `ChipTest DIR DIR/pimsim_config.json`.
- `hardware.yaml`: the chip, for `--hw`.
- `workbench.json`: the `version`, these files' names, the mode, batch and layer names, `macs` and those of them that no
  crossbar does (`vector_macs`), any `narrow_layers`, and the place and layout of inputs and outputs.
- `tables.npz`: the weight map, each instruction's layer and each core's use of memory.
- `weights.npy` and `memory.npy`: the weight blocks and the constants in global memory, as float32. A model without
  weights has neither.
- `listing_N.txt` and `weight_map.csv`, with `--listing` or `listing=True`.

The version is 1 unless layers have widths of their own, so that earlier releases open all that they would read rightly.

Saving again replaces the earlier program and leaves other files alone. If a name clashes with a file that workbench did
not write, nothing is saved. The same program always gives the same bytes. You may edit the core files, but if a list
changes its length, the program is reported as one layer.
"""

import os
import shutil
import tempfile
from pathlib import Path

from workbench.core.errors import InputError
from workbench.crossbar.checks import check_program
from workbench.crossbar.executable import Executable, check_instruction_count
from workbench.crossbar.formats import manifest, pimsim
from workbench.storage.documents import enough_memory
from workbench.storage.files import inherit, saving, user_path


def read_program(path: str | os.PathLike[str]) -> Executable:
    path = user_path(path)
    try:
        with enough_memory(
            path, "Save it as a directory of .pim files, which needs the least, or simulate it in parts."
        ):
            program = _read(path)
            check_program(program)
    except (InputError, OSError) as error:
        cause = f"{error.strerror}." if isinstance(error, OSError) else str(error)
        raise InputError(
            cause if f"{path} " in cause or f"{path}:" in cause else f"Cannot read the program {path}: {cause}"
        ) from None
    return program


def _read(path: Path) -> Executable:
    if (path / manifest.FILE).exists():
        # First, since a later version may have changed any other file.
        saved = manifest.read(path)
        bare = pimsim.read_directory(path, has_driven_bits=saved.version >= manifest.WIDTHS_VERSION)
        return manifest.completed(bare, saved, path)
    if path.is_dir():
        return pimsim.read_directory(path)
    if path.suffix.lower() == ".pim" and path.exists():
        raise InputError("A .pim file holds one core. Give the directory that has it and config.json.")
    return pimsim.read_file(path)


def save_program(program: Executable, path: str | os.PathLike[str], *, binary: bool, listing: bool) -> None:
    path = user_path(path)
    check_instruction_count(len(program.instructions))
    check_program(program)
    try:
        if path.suffix.lower() in (".json", ".gz") and not path.is_dir():
            pimsim.write_file(program, path, compressed=path.suffix.lower() == ".gz")
            return
        path.mkdir(parents=True, exist_ok=True)
        # An earlier program in the directory stays whole until the new one is.
        with tempfile.TemporaryDirectory(dir=path, prefix=".saving-") as staging:
            _write(program, Path(staging), binary, listing)
            _move_in(Path(staging), path)
    except OSError as error:
        raise InputError(f"Cannot write the program to {path}: {error.strerror}.") from None


def _write(program: Executable, folder: Path, binary: bool, listing: bool) -> None:
    from workbench.hardware import write_pimsim_config

    pimsim.write_directory(program, folder, binary)
    if program.hardware is not None:
        write_pimsim_config(program.hardware, folder, program.mode or "latency")
        program.hardware.save(folder / manifest.HARDWARE_FILE)
    if listing:
        table = program.weight_map()
        if "layer" in table:
            # A spreadsheet would run a name that starts like a formula.
            table["layer"] = table["layer"].astype(str).str.replace(r"^([=+\-@\t\r])", r"'\1", regex=True)
        table.to_csv(folder / "weight_map.csv", index=False)
        for core in program.core_ids.tolist():
            (folder / f"listing_{core}.txt").write_text(program.listing(core), encoding="utf-8")
    manifest.write(folder, program)


def _move_in(staging: Path, folder: Path) -> None:
    """Replace the program that was saved in `folder`, if any, and touch nothing else."""
    new = {file.name for file in staging.iterdir()}
    present = {file.name for file in folder.iterdir()}
    ours = set()
    if manifest.FILE in present:
        ours = present & manifest.saved_files(folder) | set(filter(pimsim.CORE_FILE.fullmatch, present))
    if clashes := sorted(name for name in present - ours if name in new or name.startswith("core_")):
        raise InputError(
            f"{folder} holds {', '.join(clashes[:3])}{' and more' * (len(clashes) > 3)}, which workbench did not "
            "write and the program would clash with. Choose another directory, or move them."
        )
    links = {name for name in new if (folder / name).is_symlink()}
    for name in new:
        inherit(staging / name, folder / name)
    for name in ours - links - {manifest.FILE}:
        (folder / name).unlink()
    for name in [manifest.FILE, *(new - {manifest.FILE})]:
        if name in links:
            with (staging / name).open("rb") as source, saving(folder / name) as target:
                shutil.copyfileobj(source, target)
        else:
            shutil.move(staging / name, folder / name)
