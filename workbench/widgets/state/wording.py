"""The library's messages and columns, for someone who has controls before them and not Python or a shell."""

import re

from workbench import evaluation
from workbench.core import display, units
from workbench.core.errors import WorkbenchError
from workbench.core.result import GENERATION_COLUMNS
from workbench.hardware import Hardware, preset_names
from workbench.search import OBJECTIVES, Study
from workbench.search.reading.tables import own_columns
from workbench.widgets.state.typed import names_text

_ADVICE = {
    r"(needs a size for (.*)): give, say, dims=.*": lambda match: (
        f"{match[1]}. Type it in the Sizes box: {_sizes(match[2])}"
    ),
    r"give one in dims or with --dim": lambda _: "type one in the Sizes box",
    r"Use the `simulate` fidelity": lambda _: "Press Simulate",
    r"in load_model\(weight_inputs=.* --weight-inputs": lambda _: "in the Weights box",
    r"cut it: load_model\(outputs=\[(.*?)\]\) or --output-at .*": lambda match: (
        "type this in the Cut at box: " + names_text(name for _, name in re.findall(r"('|\")(.*?)\1(?:, |$)", match[1]))
    ),
    r"^outputs has": lambda _: "The Cut at box has",
    r"^weight_inputs has": lambda _: "The Weights box has",
    r"with `batch` or --batch": lambda _: "in the Sizes box",
    r"accuracy needs `data`": lambda _: "accuracy needs a file in the Data box,",
    r"name it in `derived`": lambda _: "write it under Formulas",
    r"Use a new folder\. The old rows .*": lambda _: "Clear the Folder box to start a new sweep.",
}
_COMPARABLE = ("digital-cim", "analog-cim", "edge-npu")
_OF_PROGRAMS = {"used_crossbar_count", "instruction_count", "compile_time_s", "max_error"}
_NOT_MEASURED = {
    "systolic": _OF_PROGRAMS,
    "cluster": {*_OF_PROGRAMS, "cycles", "area_mm2", "used_global_memory_bytes"},
}


def error_words(error: Exception) -> str:
    if isinstance(error, WorkbenchError | OSError):
        return for_the_page(str(error))
    return f"Something went wrong ({type(error).__name__}: {error})."


def for_the_page(message: str) -> str:
    for pattern, advice in _ADVICE.items():
        message = re.sub(pattern, advice, message)
    return units.scaled_reason(message)


def listed_presets() -> list[str]:
    """First come the calibrated ones that are made to be compared."""
    return list(dict.fromkeys([*_COMPARABLE, *preset_names()]))


def measured_columns(*chips: Hardware, generates: bool = False) -> dict[str, str]:
    """The numeric result columns that any of this hardware has, with their labels."""
    return {
        name: display.label(name, shared_kind(*chips))
        for name in dict.fromkeys([*GENERATION_COLUMNS, *OBJECTIVES])
        if any(_is_measured(name, chip) for chip in chips) and (generates or name not in GENERATION_COLUMNS)
    }


def own_labels(study: Study) -> dict[str, str]:
    """A sweep's numbers that are no result columns."""
    return {name: display.label(name, own=study.derived) for name in own_columns(study._setup)}


def _is_measured(column: str, chip: Hardware) -> bool:
    if column == "snr_db":
        return "snr" in evaluation.backend(chip).OPTIONS
    has_no_cores = column == "used_core_count" and "core_count" in chip._unused_knobs()
    return column not in _NOT_MEASURED.get(chip.kind, ()) and not has_no_cores


def shared_kind(*chips: Hardware) -> str | None:
    return chips[0].kind if len({chip.kind for chip in chips}) == 1 else None


def _sizes(quoted_names: str) -> str:
    return ", ".join(f"{name[1:-1]}=128" for name in quoted_names.split(", "))
