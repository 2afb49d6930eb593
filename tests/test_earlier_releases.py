"""What earlier releases showed their users still works. The files of `stored` are theirs: never edit one."""

import ast
from pathlib import Path

import pandas as pd
import pytest

import workbench as wb
from tests.test_docs_examples import run

TESTS = Path(__file__).parent
FIRST = TESTS / "stored/release-1"


def test_the_first_readmes_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(run(FIRST / "README.md", {})["study"].front) > 0
    assert len(wb.load_sweep("results/demo").results) == 6


def test_the_first_guide_still_leads_to_the_fastest_chip_within_its_budget(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run(FIRST / "guide.md", {})
    budget, trials = names["budget"]["area_mm2"], pd.read_csv("results/keywords.csv")
    assert names["first"].metrics["area_mm2"] > budget and names["small"].status == "infeasible"
    fastest = trials["latency_ms"][trials["area_mm2"] <= budget].min()
    assert wb.evaluate("keywords.onnx", "results/chip.yaml").metrics["latency_ms"] == pytest.approx(fastest)
    assert list(pd.read_csv("results/comparison.csv")["area_mm2"] <= budget) == [True, True]
    assert list(wb.load_sweep("results/from-the-shell").front["trial"]) == list(names["study"].front["trial"])


def promises(surface):
    """Each name, flag, field and column, each argument at its place, and which arguments may be left out."""
    for line in surface.read_text("utf-8").splitlines():
        name, bracket, rest = line.partition("(")
        if not bracket:
            words = line.split()
            start = {"workbench": 2, "fields": 3, "columns": 3}.get(words[0], 1)
            yield from ((*words[:start], word) for word in ["", *words[start:]])
            continue
        taken = ast.parse(f"def call({rest}: ...").body[0].args
        placed = [each.arg for each in taken.posonlyargs + taken.args]
        optional = placed[len(placed) - len(taken.defaults) :] + [each.arg for each in taken.kwonlyargs]
        yield name, ""
        yield from ((name, place, argument) for place, argument in enumerate(placed))
        yield from ((name, "optional", argument) for argument in optional)


@pytest.mark.parametrize("surface", sorted(TESTS.glob("stored/*/public_surface.txt")), ids=lambda p: p.parent.name)
def test_nothing_that_was_released_is_gone(surface):
    assert not set(promises(surface)) - set(promises(TESTS / "public_surface.txt"))
