import importlib
import json
import pkgutil
import shutil
import subprocess
import sys

import pytest

from benchmarks import _pages, _references, _runner, _tables

CHEAP = ("headlines", "trust", "silicon", "catamount_agreement", "scalesim_agreement", "systolic_silicon.tpu")
NAMES = [name for name, _ in _tables.places()]


def test_every_table_has_one_place_and_every_place_a_table():
    modules = [each.name for each in pkgutil.iter_modules([_tables.ROOT / "benchmarks"]) if each.name[0] != "_"]
    tables = [f"{name}.{x.__name__}" for name in modules for x in importlib.import_module(f"benchmarks.{name}").TABLES]
    assert sorted(NAMES) == sorted(tables)


def test_no_place_is_empty():
    assert not [name for name in NAMES if not _tables.read(name)], "Run: python -m benchmarks --write"


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith(CHEAP)])
def test_cheap_tables_are_current(request, name):
    if name.startswith("catamount"):
        request.getfixturevalue("shared")
        pytest.importorskip("tensorboard")
    assert _runner.make(name)[0] == _tables.read(name), f"Run: python -m benchmarks {name} --write"


def test_the_command_finds_and_mends_a_stale_table_and_keeps_one_that_it_cannot_make(tmp_path):
    clone = tmp_path / "clone"  # with no reference data beside it
    for folder in "benchmarks", "docs":
        shutil.copytree(_tables.ROOT / folder, clone / folder)
    shutil.copy(_tables.ROOT / "README.md", clone)
    page = clone / "docs/reference/validation.md"
    current = page.read_text("utf-8")
    page.write_text(current.replace("| `metis` | `tops_per_w` | ", "| `metis` | `tops_per_w` | 1"), "utf-8")

    def run(*arguments):
        command = [sys.executable, "-m", "benchmarks", *arguments]
        return subprocess.run(command, cwd=clone, capture_output=True, text=True)

    checked = run("silicon.fabricated", "explorer", "--check")
    assert checked.returncode == 1 and "DIFFERS" in checked.stdout and "explorer" not in checked.stdout
    written = run("silicon.fabricated", "pimsim_agreement.cases", "--write")
    assert written.returncode == 0 and "1 were not reproduced" in written.stdout and "HEAPLab" in written.stdout
    assert page.read_text("utf-8") == current
    assert run("silicone").returncode == 2


def test_a_new_table_gets_an_empty_place_within_its_docstring_and_keeps_what_is_written_there(tmp_path, monkeypatch):
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "benchmarks/new.py").write_text(
        '"""Method."""\nimport absent_peer\ndef rows():\n "Above.\\n\\nBelow."\ndef bare(): ...\nTABLES = [rows, bare]'
    )
    (page := tmp_path / "page.md").touch()
    monkeypatch.setattr(_tables, "ROOT", tmp_path)
    monkeypatch.setattr(_tables, "PAGES", [page])
    layout = {"## New": "new new.rows"}
    page.write_text(_pages.sections(layout))
    assert _tables.read("new.rows") == ""
    _tables.write("new.rows", "| 1 |")
    expected = "## New\n\nMethod.\n\nAbove.\n\n<!-- new.rows -->\n| 1 |\n\n<!-- end -->\n\nBelow."
    assert page.read_text() == _pages.sections(layout) == expected
    with pytest.raises(ValueError, match="new.bare needs a docstring"):
        _pages.sections({"## New": "new.bare"})


def test_a_peers_record_answers_only_for_the_same_inputs(tmp_path, monkeypatch):
    (records := tmp_path / "recorded.json").write_text(json.dumps({}))
    monkeypatch.setattr(_references, "_RECORDS", records)
    monkeypatch.setattr(_references, "answers", {})
    monkeypatch.setenv("PIMSIM", "peer")
    assert _references.ask("pimsim", "name", str, "these") == "peer"
    _references.record(_references.answers)
    monkeypatch.delenv("PIMSIM")
    assert _references.ask("pimsim", "name", None, "these") == "peer"
    with pytest.raises(_references.Missing, match="--pimsim PATH"):
        _references.ask("pimsim", "name", None, "others")
