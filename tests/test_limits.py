"""The reference states the limits that the code has, and oversized files are refused from their sizes alone."""

import json
import pkgutil
import re
import struct
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from docs.generator.limits import limits
from workbench.cluster.strategy import read_strategy
from workbench.crossbar import executable
from workbench.crossbar.compiler.limits import LIMITS
from workbench.crossbar.formats import text
from workbench.crossbar.program import load_program
from workbench.storage import arrays, documents

ROOT = Path(__file__).parents[1]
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


def test_each_row_states_the_number_of_its_constant():
    for limit in limits():
        most = pkgutil.resolve_name(f"workbench.{limit.source}")
        most = most[limit.what.removeprefix("When compiling, ")][0] if most is LIMITS else most
        assert stated(limit.most) == pytest.approx(most, rel=1e-8), limit


def test_no_limit_is_missing_from_the_page():
    found = set()
    for file in (ROOT / "workbench").rglob("*.py"):
        module = ".".join(file.relative_to(ROOT / "workbench").with_suffix("").parts).removesuffix(".__init__")
        names = re.findall(r"^(_?MAX_\w+) =", file.read_text("utf-8"), re.MULTILINE)
        found |= {f"{module}:{name}" for name in names if name not in OTHER_CONSTANTS}
    assert found | {"crossbar.compiler.limits:LIMITS"} == {limit.source for limit in limits()}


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
