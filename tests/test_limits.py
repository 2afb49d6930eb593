"""docs/limits.md states the limits that the code has, and oversized files are refused from their sizes alone."""

import json
import pkgutil
import re
import struct
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from workbench.cluster.strategy import read_strategy
from workbench.crossbar import executable
from workbench.crossbar.compiler.limits import LIMITS
from workbench.crossbar.formats import text
from workbench.crossbar.program import load_program
from workbench.storage import arrays, documents

ROOT = Path(__file__).parents[1]
CONSTANTS = {
    "ONNX file": "model.source:MAX_FILE_BYTES",
    "Weights of a TFLite file, counted at each use": "model.importers.tflite.flatbuffer:_MAX_WEIGHT_BYTES",
    "Its sparse weights, with their zeros": "model.importers.tflite.flatbuffer:MAX_SPARSE_ELEMENTS",
    "Its tensors, operators and subgraphs": "model.importers.tflite.flatbuffer:MAX_ENTRIES",
    "Characters and numbers in its names and lists": "model.importers.tflite.flatbuffer:MAX_LISTED",
    "Its operators, with loops written out": "model.importers.tflite.conversion:MAX_STEPS",
    "Levels of its subgraphs": "model.importers.tflite.conversion:_MAX_DEPTH",
    "Axes of one of its tensors": "model.importers.tflite.flatbuffer:_MAX_RANK",
    "TensorFlow graph": "model.importers.tensorflow:MAX_FILE_BYTES",
    "SCALE-Sim topology": "model.importers.scalesim:MAX_FILE_BYTES",
    "Layers in a topology": "model.importers.scalesim:MAX_LAYERS",
    "Hardware YAML": "storage.documents:MAX_YAML_BYTES",
    "JSON other than instructions": "storage.documents:MAX_JSON_BYTES",
    "Values in such a file": "storage.documents:MAX_VALUES",
    "Levels of nesting in YAML": "storage.documents:MAX_DEPTH",
    "JSON file of instructions": "crossbar.formats.pimsim:MAX_JSON_BYTES",
    "JSON files of a program directory": "crossbar.formats.pimsim:MAX_DIRECTORY_BYTES",
    "Strategy": "cluster.strategy:MAX_FILE_BYTES",
    "`.npz` of inputs or labelled data": "storage.arrays:MAX_BYTES",
    "Nodes, with those of functions and subgraphs": "model.source:MAX_NODES",
    "A dimension or the batch": "ir.sizes:MAX_DIMENSION",
    "Elements in a tensor": "model.lowering:MAX_TENSOR_ELEMENTS",
    "A size in a SimDIT spec": "model.importers.simdit:MAX_SIZE",
    "Blocks, heads or experts of a decoder, and a head's width": "model.decoders.config:MAX_COUNT",
    "Width of a decoder's layer or vocabulary": "model.decoders.config:MAX_WIDTH",
    "Elements in a shape or table of indices": "ir.constants:MAX_KNOWN_ELEMENTS",
    "Elements in a constant that the model computes": "ir.constants:MAX_COMPUTED_ELEMENTS",
    "Weights, for `verify` and `snr_db`": "model.source:MAX_INLINE_BYTES",
    "Nodes of a loop that is [written out](models.md#branches-and-loops)": "model.control.loops:MAX_WRITTEN_NODES",
    "Trips of a loop that only a counter ends": "model.control.counters:MAX_COUNTED_TRIPS",
    "Recurrent steps unrolled for training": "model.training.step:MAX_UNROLLED_STEPS",
    "Decoder steps of the zoo's sequence models": "model.zoo.sequences:_MAX_DECODER_STEPS",
    "Scalar nodes in a TABLA export": "model.exporters.tabla:MAX_NODES",
    "Points in a grid of `analyze`": "analysis.counts:MAX_GRID_POINTS",
    "Chips of a chain": "hardware.design:MAX_CHIP_COUNT",
    "Cores of a chip": "hardware.design:MAX_CORE_COUNT",
    "Components of a hardware file, and rows of one's table": "hardware.components.own:MAX_ENTRIES",
    "Instructions": "crossbar.executable:MAX_INSTRUCTIONS",
    "`core_cnt` of a program": "crossbar.formats.pimsim:MAX_CORES",
    "Global memory of a run on numbers": "crossbar.functional:_MAX_GLOBAL_BYTES",
    "`sim_time`, in ms": "crossbar.timing:_MAX_WINDOW_MS",
    "Instructions executed within `sim_time`": "crossbar.timing:_MAX_WINDOW_INSTRUCTIONS",
    "Multiply-adds of a layer, under physical rules": "systolic.physical.demands:_MAX_SLOTS",
    "Multiply-adds of a layer, for each row of the array": "systolic.simdit.array:_MAX_SLOTS",
    "Tasks in a training step": "cluster.step:MAX_TASKS",
    "Messages between two layers": "cluster.links:MAX_MESSAGES",
    "Devices in a strategy search": "cluster.search:MAX_SEARCH_DEVICES",
    "Rows: trials times models": "search.study:MAX_ROWS",
    "Listed values of one name in the search space": "search.space:MAX_CHOICES",
    "Points of a space in which `where` rules out nearly all": "search.samplers.base:MAX_SCANNED",
    "Characters of a formula": "search.asking.formula:MAX_LENGTH",
    "Levels of nesting in a formula": "search.asking.formula:MAX_DEPTH",
    "Draws of `robustness`": "search.reading.robustness:MAX_DRAWS",
    "`jobs`": "search.workers:MAX_JOBS",
}
# These refuse no input, or are the range of a field or an operand.
OTHER_CONSTANTS = {
    "_MAX_EVALUATED_ELEMENTS", "_MAX_FOLLOWED_ELEMENTS", "_MAX_LISTED", "_MAX_ROUNDS", "MAX_BITS", "MAX_KERNEL",
    "MAX_MODEL_DEGREE", "MAX_SIDE", "MAX_SNR_DB", "MAX_TRACKED_ELEMENTS", "_MAX_LISTED_PARTS",
}  # fmt: skip


def stated(cell):
    """The number that `2³¹`, `256 MiB` or `4,096` stands for."""
    if power := re.fullmatch("2([⁰¹²³⁴⁵⁶⁷⁸⁹]+)", cell):
        return 2 ** int("".join(str("⁰¹²³⁴⁵⁶⁷⁸⁹".index(digit)) for digit in power[1]))
    number, _, unit = cell.replace(",", "").partition(" ")
    return float(number) * {"": 1, "MiB": 2**20, "GiB": 2**30}[unit]


def test_the_page_states_each_limit():
    rows = re.findall(r"^\| ([^|]+) \| (\d[^|]*) \|", (ROOT / "docs/limits.md").read_text("utf-8"), re.MULTILINE)
    limits = {what.capitalize(): most for what, (most, _) in LIMITS.items()}
    limits |= {what: pkgutil.resolve_name(f"workbench.{name}") for what, name in CONSTANTS.items()}
    assert {what: stated(cell) for what, cell in rows} == pytest.approx(limits, rel=1e-8)


def test_no_limit_is_missing_from_the_page():
    found = set()
    for file in (ROOT / "workbench").rglob("*.py"):
        module = ".".join(file.relative_to(ROOT / "workbench").with_suffix("").parts).removesuffix(".__init__")
        names = re.findall(r"^(_?MAX_\w+) =", file.read_text("utf-8"), re.MULTILINE)
        found |= {f"{module}:{name}" for name in names if name not in OTHER_CONSTANTS}
    assert found == set(CONSTANTS.values())


@pytest.mark.parametrize(
    ("name", "load"),
    [
        ("x.yaml", wb.load_hardware),
        ("x.json", wb.load_hardware),
        ("x.json", wb.load_model),
        ("x.json", load_program),
        ("x.txt", read_strategy),
    ],
)
def test_an_oversized_file_is_refused_unread(tmp_path, name, load):
    with (tmp_path / name).open("wb") as file:
        file.truncate(2**31 + 1)
    with pytest.raises(wb.InputError, match=r"more than the limit of \d+ [GM]iB\. \w+"):
        load(tmp_path / name)
    (tmp_path / name).unlink()


def test_too_many_values_or_too_large_arrays_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "MAX_VALUES", 10)
    monkeypatch.setattr(arrays, "MAX_BYTES", 2**20)
    for values in [0] * 12, [[[{"a": 0}]]] * 3:
        (tmp_path / "x.json").write_text(json.dumps(values))
        with pytest.raises(wb.InputError, match="limit of 10 values"):
            wb.load_hardware(tmp_path / "x.json")
    np.savez_compressed(tmp_path / "x.npz", x=np.zeros(2**18))
    with pytest.raises(wb.InputError, match="holds 2 MiB, over the limit of 1 MiB. Keep fewer"):
        arrays.load_arrays(tmp_path / "x.npz")


@pytest.mark.parametrize("layout", ["file", "json", "pim"])
@pytest.mark.parametrize("key", ["op", "OP"])
def test_a_program_may_have_as_many_instructions_as_the_limit(tmp_path, monkeypatch, layout, key):
    config, listed = {"core_cnt": 2, "array_group_map": {"core0": [], "core1": []}}, [{key: "nop"}] * 5
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "file").write_text(json.dumps({"config": config, "core0": listed, "core1": listed}))
    for core in range(2):
        (tmp_path / f"core_{core}.json").write_text(json.dumps(listed))
    if layout == "pim":
        (tmp_path / "core_0.pim").write_bytes(struct.pack("<4sII", b"PIMB", 1, 5) + bytes(100))
    path = tmp_path / "file" if layout == "file" else tmp_path
    monkeypatch.setattr(executable, "MAX_INSTRUCTIONS", 10)
    assert len(load_program(path).instructions) == 10
    monkeypatch.setattr(executable, "MAX_INSTRUCTIONS", 9)
    with pytest.raises(wb.InputError, match="limit of 9 instructions. Compile a smaller"):
        load_program(path)


def test_a_program_that_the_machine_cannot_hold_gets_a_message(tmp_path, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr(text, "_decode", exhausted)
    (tmp_path / "x.json").write_text("{}")
    with pytest.raises(wb.InputError, match="not enough free memory.*directory of .pim files"):
        load_program(tmp_path / "x.json")
