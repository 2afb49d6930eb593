"""`help()` and `--help` leave nothing out, so neither do the pages that are made from them."""

import json
import re

import pytest

from docs.generator import commands, python
from docs.generator._docstrings import read
from workbench import cli
from workbench.core.result import COLUMNS, COUNT_COLUMNS

SIGNATURES = python.signatures()


def explained(owner):
    paragraphs, sections = read(owner)
    entries = ", ".join(names for title in ("Args", "Attributes") for names in sections.get(title, ()))
    return {*entries.split(", "), *re.findall(r"`(\w+)`", " ".join(paragraphs))}


def test_the_page_has_every_public_name():
    page = python.page()
    for name in SIGNATURES:
        owner, _, member = name.rpartition(".")
        has_heading = re.search(rf"^#+ `(wb\.)?{name}[`(]", page, re.MULTILINE)
        assert has_heading or member == "status" or member in explained(python.find(owner)), name
        assert not has_heading or python.find(name).__doc__, name


def test_every_argument_after_the_first_is_explained():
    shared = {"Builder": explained(python.find("Builder")), "Study": explained(python.find("sweep"))}
    missing = {
        f"{name}({argument})"
        for name, signature in SIGNATURES.items()
        for argument in re.findall(r"(?:\(|, )\**(\w+)", signature)[1:]
        if argument not in explained(python.find(name)) | shared.get(name.removeprefix("Study.").split(".")[0], set())
    }
    assert not missing


@pytest.mark.parametrize(
    "line",
    [
        "list",
        "run lenet --hw edge-npu --explain --provenance --accuracy",
        "sensitivity lenet --hw edge-npu --field core_count",
        "sweep lenet --hw edge-npu --vary core_count=1,2 --out sweep --robustness --provenance",
        "compile lenet --hw edge-rram --dump graph",
        "analyze lenet --by layer",
        "export lenet --out lenet.onnx",
    ],
    ids=lambda line: line.split()[0],
)
def test_a_commands_help_names_the_keys_of_its_json(line, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit):
        cli.main([*line.split(), "--json"])
    keys = set(json.loads(capsys.readouterr().out))
    section = commands.page().partition(f"\n## {line.split()[0]}\n")[2].partition("\n## ")[0]
    named = set(re.findall(r"`(\w+)`", section.partition("The JSON has")[2]))
    assert keys <= named.union(COLUMNS * ("result columns" in section), COUNT_COLUMNS * ("the counts" in section))
