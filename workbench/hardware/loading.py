"""From a preset's name or a file to a hardware description.

A hardware file is YAML, or JSON if its name ends in `.json`. It has a key for each field that it sets, and these:

- `kind` or `preset`, of which one is required. Fields that are left out take the kind's defaults or the preset's
  values.
- `name` and `description`. Without a `name`, the chip is named after its file.
- `format_version`, which is 1 if left out. Version 2 only adds `components` and new fields.

A crossbar chip may also have these:

- `components`: its own cells, converters and memories, by name.
- `network_table_ns` and `network_table_pj`: for an irregular network, the cost of a flit as `[source][destination]`,
  with global memory last.
- `pimsim_run`: the `mode`, `sim_time_ms` and `latency_timeout_ms` of a pimsim-nn configuration.
- `keep_zero_passes`: true for an unchanged pimsim-nn configuration, whose surplus converters count as they do there.

`save` writes the `kind` and every field in force, and never a `preset`. It leaves out what follows from those: modelled
figures, a derived mesh, and a `dac_count` that follows the rows.
"""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from workbench.core.errors import InputError
from workbench.core.options import check_choice, suggestion
from workbench.hardware.base import FORMAT_VERSION, Hardware
from workbench.hardware.cluster import ClusterHardware
from workbench.hardware.crossbar import CrossbarHardware
from workbench.hardware.formats.pimsim_import import LARGE_MESH_ADVICE
from workbench.hardware.systolic import SystolicHardware
from workbench.storage.documents import read_json, read_yaml
from workbench.storage.files import user_path
from workbench.storage.keys import check_version, ignored_keys, keyed
from workbench.storage.shipped import shipped_folder

KINDS: dict[str, type[Hardware]] = {
    "crossbar": CrossbarHardware,
    "cluster": ClusterHardware,
    "systolic": SystolicHardware,
}


@functools.cache
def _preset_paths() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped_folder("hw_presets").glob("*.yaml"))}


def preset_names() -> list[str]:
    """The names that `load_hardware` takes in place of a file."""
    return list(_preset_paths())


def load_hardware(source: str | os.PathLike[str] | Hardware | Mapping[str, Any], /, **fields: Any) -> Hardware:
    """Load a chip or a cluster, and return its `Hardware`.

    Args:
        source: a preset's name, a hardware file, a configuration of pimsim-nn or SimDIT, a `Hardware`, or what its
            `to_dict` gave.
        fields: those to change, such as `core_count=4`. A value may be text, as on a command line.
    """
    if isinstance(source, Hardware):
        hardware = source
    elif isinstance(source, Mapping):
        hardware = _from_document(keyed(source, "Hardware"), "custom")
    elif not isinstance(source, str | os.PathLike):
        raise InputError(f"The hardware is a preset's name, a file or a description, not {type(source).__name__}.")
    elif isinstance(source, str) and source in _preset_paths():
        hardware = _preset(source)
    elif os.path.exists(path := user_path(source)):  # noqa: PTH110 (pathlib raises on odd names)
        hardware = _from_file(path)
    elif Path(source).suffix or len(Path(source).parts) > 1:
        raise InputError(f"The hardware file {source} does not exist.{suggestion(Path(source).stem, preset_names())}")
    else:
        hardware = _preset(os.fspath(source))
    return hardware.replace(**fields)


@functools.cache
def _preset(name: str) -> Hardware:
    paths = _preset_paths()
    path = paths.get(name.strip().lower())
    if path is None:
        raise InputError(
            f"Unknown hardware preset {name!r}.{suggestion(name, paths)} The presets are {', '.join(paths)}."
        )
    return _from_file(path)


def _from_file(path: Path) -> Hardware:
    is_json = path.name.lower().endswith((".json", ".json.gz"))
    content = (read_json if is_json else read_yaml)(path, LARGE_MESH_ADVICE)
    if not isinstance(content, dict):
        raise InputError(f"{path} does not describe hardware: it should hold field names with their values.")
    try:
        document = keyed(content, "Hardware")
        if not document.keys() & {"kind", "preset", "format_version"}:
            for kind in KINDS.values():
                if (hardware := kind._from_foreign(document, path)) is not None:
                    return hardware
        return _from_document(document, path.stem)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _from_document(document: dict[str, Any], name: str) -> Hardware:
    fields = {"name": name} | document
    check_version(fields.pop("format_version", 1), FORMAT_VERSION)
    ignored_keys(document, ("kind", "preset", "format_version"))  # The kind checks the others.
    if "kind" in fields:
        fields["kind"] = str(fields["kind"]).strip().lower()
        check_choice("kind", fields["kind"], KINDS)
    if "preset" in fields:
        return _preset(str(fields.pop("preset"))).replace(**({"description": ""} | fields))
    if "kind" not in fields:
        raise InputError(f"A hardware file needs `kind` ({', '.join(KINDS)}), or a `preset` to start from.")
    return KINDS[fields["kind"]](**fields)
