"""A sweep of two kinds of chip on a formula, from the explorer to the tables of a paper."""

from pathlib import Path

import pandas as pd
import pytest

import workbench as wb
from tests.views.test_paper_tables import cells
from tests.widgets.test_explorer_questions import box, opened, settled
from tests.widgets.test_explorer_state import press
from workbench.search.reading.fields import ANALOG_ONLY
from workbench.search.reading.summary import sureness
from workbench.views import comparison_table, format_table
from workbench.widgets.state.stored import sweep_folder


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    space = {"digital-cim": {"core_count": [2, 8], "adc_count": [16]}, "edge-npu": {"array_size": [16, 64]}}
    asked = {"derived": {"tpA": "throughput_samples_s / area_mm2"}, "objectives": {"tpA": "max"}}
    out = tmp_path_factory.mktemp("results") / "two"
    return wb.sweep("lenet", list(space), space, **asked, limits={"area_mm2": 60}, out=out, progress=False)


def test_the_compare_tab_shows_the_front_and_derived_columns(study):
    explorer = wb.Explorer("lenet", wb.load_hardware("analog-cim", adc_bits=5), results=study.out.parent)
    for words in "Pin", "Compare", "Table", "Export":
        press(explorer, words)
    press(explorer, "Compare")
    panel = explorer._panels["Compare"]
    panel._act("sweep:two")
    table = settled(explorer).comparison_table()
    assert table["trial"].tolist() == [None, study.front["trial"][0]]
    assert table["tpA"].tolist() == pytest.approx(list(table["throughput_samples_s"] / table["area_mm2"]))
    assert panel._x.value == "tpA" and ("tpA", "tpA") in panel._best.options
    assert [len(trace.x) for trace in panel._figure().data] == [1, 1]
    for shown in panel._table.body.html, explorer._panels["Export"]._content("comparison.tex").decode():
        assert "tpA" in shown and "ADC bits" in shown and "Input buffer" not in shown and "Array size" not in shown


def test_a_comparison_has_what_was_chosen_and_acts(study):
    entries = {"npu": wb.evaluate("lenet", "edge-npu"), "cim": wb.evaluate("lenet", "digital-cim"), "s": study}
    entries["analog"] = wb.evaluate("lenet", wb.load_hardware("analog-cim", cell_type="rram", compute="current"))
    table = comparison_table(entries, None)
    rows = {name: values for name, *values in cells(format_table(table, "markdown"))}
    assert rows["ADC count"] == ["–", "–", "–", "64"] and rows["Cell type"][-1] == "rram"
    assert "Array rows" in rows and "Bias bits" not in rows and table.loc["cim", "adc_count"] == 64


def test_a_digital_chip_has_no_use_for_the_analog_fields():
    chip = wb.load_hardware("digital-cim")
    others = dict(zip(ANALOG_ONLY, (4, 2, "isaac", "full", "isaac", 0.05, 0.05, 0.1, 0.04, 20), strict=True))
    one, other = (wb.evaluate("lenet", each, snr=True).metrics for each in (chip, chip.replace(**others)))
    assert all(one[name] == other[name] for name in ("latency_ms", "energy_pj", "area_mm2", "snr_db"))


def test_each_chip_has_its_best(study):
    best = study.results.sort_values("tpA").groupby("hardware")["trial"].last()
    for entry in study, study.results:
        assert list(comparison_table({"s": entry}, None, per_chip=True)["trial"]) == list(best)
    limited = study.results.assign(within_limits=study.results["hardware"] == "edge-npu")
    assert list(comparison_table({"s": limited}, None, per_chip=True)["status"]) == ["infeasible", "ok"]
    explorer, panel = opened(study.out)
    press(explorer, "Table")
    assert all(f"(trial {trial})" in panel._table.body.html for trial in best)
    assert "Best tpA" in panel._table.body.html and "ADC count" not in panel._table.body.html


def test_a_sweeps_table_keeps_names_and_takes_shares(study):
    head = cells(format_table(study.results, "markdown"))[0]
    assert "tpA" in head and "ADC count" not in head and "adc_count" in study.results
    sure = study.robustness()
    head, row = cells(format_table(study, "markdown", columns=["trial", "front_share"]))
    assert head[1] == "Front share (%)" and float(row[1]) == pytest.approx(100 * sure["front_share"][int(row[0])])
    by_chip = sure["front_share"].groupby(study.results["hardware"]).sum()  # one objective has one winner in a draw
    assert sure.attrs["chip_share"] == pytest.approx(by_chip.to_dict())
    assert sureness(sure) in str(study) and "The front has a design of" in str(study)


@pytest.mark.parametrize(
    ("shares", "words"),
    [
        ([0.64], "the front's one design stays on it in 64% of"),
        ([0.998], "in 99.8% of"),
        ([0, 0], "neither of the front's 2 designs stays"),
        ([1, 1], "both of the front's 2 designs stay "),
        ([0, 0, 0], "none of the front's 3 designs stays"),
        ([1, 0, 0], "1 of the front's 3 designs stays"),
        ([1, 1, 1], "all of the front's 3 designs stay "),
    ],
)
def test_how_sure_reads_well_for_every_count(shares, words):
    assert words in sureness(pd.DataFrame({"trial": 0, "front_share": shares, "on_front": True, "twin": None}))


def test_opening_leaves_a_way_back_and_errors_stay_on_their_tab(study):
    explorer, panel = opened(study.out)
    panel._open(study.out)
    press(explorer, "Resume")
    assert explorer.hardware.name == "digital-cim" and "whole space" in explorer._session.alert
    assert "Back to your design" in panel._words.html
    panel._go_back()
    press(explorer, "Design")
    assert explorer.hardware.name == "puma" and not explorer._session.alert


def test_misspelt_sizes_stay_to_be_corrected(tmp_path):
    explorer = wb.Explorer("lenet", "edge-npu", results=tmp_path)
    settled(explorer)
    box(explorer, "Sizes").value = "bacth=4"
    assert "Did you mean 'batch'" in settled(explorer).alert and box(explorer, "Sizes").value == "bacth=4"
    box(explorer, "Sizes").value = "batch=4"
    assert not settled(explorer).alert and explorer.model.batch == 4


@pytest.mark.parametrize("folder", ["results", "out/results", "/home/me/results"])
def test_a_folder_may_be_typed_with_the_results_folder(folder):
    for typed in "a/b", "results/a/b", "./results/a/b", f"{folder}/a/b":
        assert sweep_folder(Path(typed), Path(folder)) == Path(folder, "a/b")
