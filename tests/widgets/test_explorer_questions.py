"""Rates, widths, formulas and several chips, through the explorer's controls."""

import html
import json
import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import workbench as wb
from tests.widgets.test_explorer_state import controls, press, rows, run_command, timeless, within
from workbench.influence import ratios
from workbench.model import Builder
from workbench.widgets.panels import paper, recipes
from workbench.widgets.state import typed

MEASURED = ("status", "latency_ms", "energy_pj", "power_mw", "area_mm2", "snr_db")
QUESTION = {
    "derived": {"edp": "energy_pj * latency_ms", "cost": "area_mm2 * 0.1 + 2"},
    "objectives": {"edp": "min", "cost": "min"},
    "limits": {"latency_ms": {"lenet": 100 / 3}, "cost": 1e4},
    "floors": {"cifar10_cnn:throughput_samples_s": 1},
    "rate_samples_s": {"cifar10_cnn": 30},
    "tied": {"isaac:adc_count": "crossbar_size // 64", "edge-npu:array_columns": "2 * array_rows"},
    "where": ["array_rows != 8"],
    "layer_bits": {"conv3*": {"weight_bits": 6}, "dense*": {"activation_bits": 6}},
}


def box(explorer, description):
    """The last one, which for `Widths` is the sweep's once that tab has been opened."""
    return [each for each in within(explorer) if getattr(each, "description", "") == description][-1]


def settled(explorer):
    explorer._session.wait(everything=True)
    return explorer._session


def opened(folder):
    explorer = wb.Explorer("lenet", "puma", results=folder.parent)
    press(explorer, "Sweep")
    explorer._panels["Sweep"]._stored.label = folder.name
    settled(explorer)
    return explorer, explorer._panels["Sweep"]


def assert_shows_every_row(explorer, panel):
    """And the form goes on describing the sweep, since its folder would refuse any other."""
    study = explorer.study
    for row in study.results.to_dict("records"):
        panel._load(f"{row['trial']} {study.models.index(row['model'])}")
        values = explorer.result.to_dict()
        assert {x: values[x] for x in MEASURED} == {x: None if pd.isna(row[x]) else row[x] for x in MEASURED}
        if row["model"] == study.models[0]:
            assert panel._form.plan().study().trial_count == study.trial_count


def assert_recipes_give(explorer, out, monkeypatch):
    expected, code = rows(out), explorer._panels["Export"]._code()
    for title, run in (
        ("in Python", lambda x: exec(x, {})),
        ("on the command line", lambda x: run_command(x, monkeypatch)),
    ):
        for name in "journal.log", "results.csv", "results.parquet", "front.csv":
            (out / name).unlink()
        run(code[f"The sweep {title}"])
        pd.testing.assert_frame_equal(rows(out), expected)


@pytest.mark.thorough
def test_a_sweep_with_every_kind_of_question_opens_whole(tmp_path, monkeypatch, capfd):
    chips = [wb.load_hardware("isaac", core_count=32), wb.load_hardware("edge-npu", name="edge-npu", weight_bits=7)]
    space = {"isaac": {"crossbar_size": [128, 256]}, "edge-npu": {"array_rows": [8, 16]}, "conv1*:weight_bits": [4]}
    out = tmp_path / "all"
    wb.sweep(["lenet", "cifar10_cnn"], chips, space, **QUESTION, sampler="grid", trials=2, out=out, progress=False)
    explorer, panel = opened(out)
    form = panel._form
    assert [each.ties.entries for each in form.chips.forms] == [
        {"adc_count": "crossbar_size // 64"},
        {"array_columns": "2 * array_rows"},
    ]
    assert form._rates.entries == {"lenet": "none", "cifar10_cnn": "30"} and all(x.is_open for x in form._folds)
    form.trials.value = 3
    press(explorer, "Resume")
    assert set(explorer.study.results["hardware"]) == {"isaac", "edge-npu"}
    assert [menu.value for menu in panel._axes["Front"]] == ["edp", "cost"] and "Under the known" in panel._words.html
    assert_shows_every_row(explorer, panel)
    for words in "Parallel", "Importance", "Heat map", "Table", "Export":
        press(explorer, words)
        assert not explorer._session.alert, words
    capfd.readouterr()
    run_command(recipes.design_command(explorer._session.shown) + " --json", monkeypatch)
    assert timeless(json.loads(capfd.readouterr().out)) == timeless(explorer.result.to_dict())
    assert_recipes_give(explorer, out, monkeypatch)


def test_tied_sizes_and_accuracy_come_with_a_trial(tmp_path):
    net = Builder("small")
    proto = net.build(net.conv(net.input((3, 8, 8)), 8, 3)).to_onnx()
    for value, name in (proto.graph.input[0], "height"), (proto.graph.output[0], "rows"):
        value.type.tensor_type.shape.dim[2].dim_param = name
    asked = {"tied": {"batch": "height // 8", "*:weight_bits": "height // 4"}, "objectives": ["top1_agreement"]}
    model = wb.load_model(proto, dims={"height": 8})
    wb.sweep(model, "edge-npu", {"height": [8, 16]}, **asked, rate_samples_s=5, out=tmp_path / "a", progress=False)
    explorer, panel = opened(tmp_path / "a")
    for row in explorer.study.results.itertuples():
        panel._load(row.trial)
        result = explorer.result
        assert (result.metrics["energy_pj"], result.metrics["snr_db"]) == (row.energy_pj, row.snr_db)
        assert result.accuracy.top1_agreement == row.top1_agreement and explorer.model.batch == row.height // 8


def test_a_question_is_asked_in_the_form(tmp_path, monkeypatch):
    explorer = wb.Explorer("lenet", "isaac", results=tmp_path)
    box(explorer, "Rate").value = "30"
    settled(explorer)
    press(explorer, "Sweep")
    panel = explorer._panels["Sweep"]
    form = panel._form
    form._vary.reset(form._vary.labels, {"core_count": "8"})
    for glob, bits in ("conv*", "4"), ("dense*", "6"):
        form._vary._menu.label = "Weight bits of some layers"
        layers, values, _ = form._vary._list.children[-1].children
        layers.children[0].value, values.value = glob, bits
    form.chips._menu.value = "edge-npu"
    npu = form.chips.forms[1]
    npu.vary.reset(npu.vary.labels, {"array_size": "16"})
    box(explorer, "Columns").value = "\r\n edp = energy_pj * <b>latency\n"
    form._objectives._menu.value = "edp"
    press(explorer, "Start")
    alert = next(each for each in within(explorer) if "wb-alert" in each._dom_classes)
    assert f'<code class="wb-formula">  energy_pj * &lt;b&gt;latency\n  {" " * 12}^</code>' in alert.html
    box(explorer, "Columns").value = f"edp = {'(1 < 2) * ' * 12}joules"
    settled(explorer)
    text, caret = html.unescape(alert.html.partition('"wb-formula">')[2].partition("</code>")[0]).splitlines()
    assert text[caret.index("^") :] == "joules" and len(caret) < 60
    box(explorer, "Columns").value = "edp = energy_pj * latency_ms"
    assert not settled(explorer).alert
    press(explorer, "Start")
    first, second = explorer.study.results.to_dict("records")
    widths = {"conv*": {"weight_bits": 4}, "dense*": {"weight_bits": 6}}
    for row, chip, options in (
        (first, wb.load_hardware("isaac", core_count=8), {"layer_bits": widths}),
        (second, wb.load_hardware("edge-npu", array_size=16), {}),
    ):
        expected = wb.evaluate("lenet", chip, rate_samples_s=30, **options).metrics
        assert row["edp"] == pytest.approx(expected["energy_pj"] * expected["latency_ms"])
    box(explorer, "Folder").value = explorer.study.out.name
    assert_shows_every_row(explorer, panel)
    press(explorer, "Export")
    assert_recipes_give(explorer, explorer.study.out, monkeypatch)
    form.chips._remove(npu)
    assert explorer.hardware.name == "isaac" and "dense*:weight_bits" in form._vary.entries


def test_a_pin_of_the_same_preset_is_a_base_of_its_own(tmp_path, monkeypatch):
    explorer = wb.Explorer("lenet", wb.load_hardware("edge-npu", weight_bits=4), results=tmp_path)
    for words in "Pin", "Reset", "Sweep":
        press(explorer, words)
    panel = explorer._panels["Sweep"]
    panel._form.chips._menu.index = 1
    for form, space in zip(panel._form.chips.forms, ({"batch": "2"}, {}), strict=True):
        form.vary.reset(form.vary.labels, space)
    press(explorer, "Start")
    results = explorer.study.results
    assert results[["hardware", "weight_bits"]].values.tolist() == [["edge-npu", 8], ["edge-npu (2)", 4]]
    box(explorer, "Folder").value = explorer.study.out.name
    assert_shows_every_row(explorer, panel)
    press(explorer, "Export")
    assert_recipes_give(explorer, explorer.study.out, monkeypatch)


def test_a_rate_and_widths_are_set_refused_pinned_and_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("JPY_SESSION_NAME", "mine.ipynb")
    explorer = wb.Explorer("lenet", "edge-npu", results=tmp_path)
    press(explorer, "Pin")
    box(explorer, "Rate").value, box(explorer, "Widths").value = " 2.5 ", "conv*: weight_bits = 4;"
    expected = wb.evaluate("lenet", "edge-npu", rate_samples_s=2.5, layer_bits={"conv*": {"weight_bits": 4}})
    assert timeless(explorer.result.to_dict()) == timeless(expected.to_dict())
    for name, text, kept in ("Rate", "-1", "2.5"), ("Rate", "fast", "2.5"), ("Widths", "4", "conv*:weight_bits=4"):
        box(explorer, name).value = text
        assert text in settled(explorer).alert and box(explorer, name).value == kept
    press(explorer, "Pin")
    assert explorer._session.comparison_table()["rate_samples_s"].tolist() == [None, 2.5]
    again = wb.Explorer("lenet", "edge-npu", results=tmp_path)
    assert again.result.metrics["energy_pj"] == expected.metrics["energy_pj"]
    again._design_rail._pick_model("cifar10_cnn")
    assert not box(again, "Widths").value and box(again, "Rate").value == "2.5"


@pytest.mark.parametrize(
    "text", ["a:weight_bits=4, a:weight_bits=5", "a=4", "a:weight_bits=", "a:bits=4", "a:weight_bits=0"]
)
def test_bad_widths_are_refused(text):
    with pytest.raises(wb.InputError):
        typed.parse_widths(text)


def test_sensitivity_stops_goes_on_and_never_outlasts_its_design(tmp_path, monkeypatch):
    fields = ["array_rows", "array_columns", "clock_period_ns", "weight_bits"]
    monkeypatch.setattr("workbench.widgets.panels.sensitivity._fields", lambda _: fields)
    monkeypatch.setattr("workbench.widgets.panels.sensitivity._REST_S", 0)
    explorer = wb.Explorer("lenet", "edge-npu", results=tmp_path)
    box(explorer, "Rate").value = "30"
    press(explorer, "Why")
    view, real, asked = explorer._panels["Why"]._sensitivity, ratios.sensitivity, threading.Event()

    def stopped_at_first(*arguments, **options):
        if not asked.is_set():
            asked.set()
            view._toggle("stop")
        return real(*arguments, **options)

    monkeypatch.setattr(ratios, "sensitivity", stopped_at_first)
    press(explorer, "Sensitivity")
    assert "Stopped: 3 of 4" in view._words.html and not view._figures()
    view._toggle("go")
    settled(explorer)
    expected = real("lenet", "edge-npu", fields=fields, rate_samples_s=30)
    assert view._figures()["Tornado"]().data == wb.views.plot_sensitivity(expected).data
    assert "array_rows" in view._plot.figure and "depends" in view._words.html
    press(explorer, "Design")
    controls(explorer)["array_size"]._field.value = "8"
    assert "array_rows" not in view._plot.figure and not view._words.html and not view._figures()


def test_files_for_a_paper_are_those_of_the_library(tmp_path, monkeypatch):
    wb.sweep("lenet", "isaac", {"core_count": [8, 16]}, out=tmp_path / "a", progress=False)
    explorer, panel = opened(tmp_path / "a")
    panel._axes["Front"][1].value = "power_mw"
    for words in "Pin", "Workload", "Compare", "Export":
        press(explorer, words)
    export, study, drawn, sent = explorer._panels["Export"], explorer.study, [], []
    assert export._content("front.tex").decode() == wb.views.format_table(study)
    assert export._content("result.md").decode() == wb.views.format_table(explorer.result, "markdown")
    assert "#1 lenet on isaac" in export._content("comparison.md").decode().replace("\\", "")
    assert study.provenance().command in export._content("sweep-record.txt").decode()
    assert explorer.model.digest in export._content("result-record.txt").decode()
    monkeypatch.setattr(paper, "figure_files", lambda *given: drawn.append(given) or [b"drawn"])
    monkeypatch.setattr(export._figures._buttons, "download", lambda *file: sent.append(file))
    export._figures._figure.value, export._figures._width.value = "Sweep: Front", "page"
    export._figures._ask("pdf")
    assert not settled(explorer).alert and sent == [("sweep-front.pdf", b"drawn")]
    (([figure], *how),) = drawn
    assert how == ["pdf", "page"] and figure.layout.yaxis.title.text.startswith("Power")
    assert {name.split(":")[0] for name in export._figures._figure.options} == {
        "Design",
        "Sweep",
        "Workload",
        "Compare",
    }


def test_chosen_objectives_outlast_a_change_of_chip(tmp_path):
    asked = {"derived": {"edp": "energy_pj * latency_ms"}, "objectives": ["edp:min", "area_mm2"]}
    wb.sweep("lenet", "isaac", {"core_count": [8]}, **asked, out=tmp_path / "a", progress=False)
    explorer, panel = opened(tmp_path / "a")
    session = explorer._session
    session.change(session.design.with_hardware("edge-npu"))
    settled(explorer)
    assert panel._form.plan().settings["objectives"] == ["edp:min", "area_mm2:min"]


def test_the_next_sweep_has_the_widths_typed_after_a_trial_was_loaded(tmp_path):
    space = {"core_count": [32], "crossbar_count": [96], "crossbar_size": [128], "adc_bits": [8]}
    widths = {"conv*": {"weight_bits": 4}}
    wb.sweep(["lenet", "cifar10_cnn"], "isaac", space, layer_bits=widths, out=tmp_path / "a", progress=False)
    explorer, panel = opened(tmp_path / "a")
    panel._load("0 0")
    session = settled(explorer)
    session.change(replace(session.design, layer_bits={"conv*": {"weight_bits": 6}}))
    press(explorer, "Table")
    assert panel._form.plan().keywords()["layer_bits"] == {"conv*": {"weight_bits": 6}}
    assert "Widths conv*:weight_bits=4." in panel._words.html
    table = wb.views.summary.trials_html(explorer.study)
    assert table.index("Latency") < table.index("Status") < table.index("Core count")  # since the knobs are many
    press(explorer, "Pin")
    session.compared = {"a": explorer.study}
    assert list(session.comparison_table()["layer_bits"]) == [f"conv*:weight_bits={bits}" for bits in (6, 4, 4)]
    session.pins = {}
    assert list(session.comparison_table()["layer_bits"]) == ["conv*:weight_bits=4"] * 2


def test_a_design_has_the_snr_of_the_library_until_its_chip_has_none(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("JPY_SESSION_NAME", "mine.ipynb")
    net = Builder("small")
    net.build(net.dense(net.input((8,), name="x"), 4)).save(model := tmp_path / "small.onnx")
    np.savez(data := tmp_path / "mine.npz", x=np.random.default_rng(0).random((4, 8), "f"), labels=np.arange(4))
    explorer = wb.Explorer(model, "edge-npu", results=tmp_path)
    box(explorer, "SNR").label = "estimated"
    controls(explorer)["array_size"]._field.value = "8"
    assert explorer.result.metrics["snr_db"] == wb.evaluate(model, explorer.hardware, snr=True).metrics["snr_db"]
    box(explorer, "SNR").label, box(explorer, "Data").value = "simulated in full", f'"{data}"'
    expected = wb.accuracy(model, explorer.hardware, data=data)
    assert explorer.result.accuracy.to_dict() == expected.to_dict()
    assert f"accuracy {expected.accuracy:.1%}" in explorer._notes.children[0].html
    run_command(recipes.design_command(settled(explorer).shown) + " --json", monkeypatch)
    assert json.loads(capfd.readouterr().out)["snr_db"] == expected.snr_db
    assert wb.Explorer(model, "edge-npu", results=tmp_path).result.metrics["snr_db"] == expected.snr_db
    press(explorer, "Sweep")
    form = explorer._panels["Sweep"]._form
    assert form.plan().keywords()["data"] == str(data)
    form._data.value = "none"
    assert "data" not in form.plan().keywords()
    explorer._design_rail._pick_hardware("l40s")
    assert explorer.result.status == "ok" and box(explorer, "SNR").layout.display == "none"


def test_resume_says_which_edits_it_leaves_out(tmp_path):
    wb.sweep("lenet", "isaac", {"core_count": [4, 8, 16]}, trials=1, out=tmp_path / "a", progress=False)
    explorer, panel = opened(tmp_path / "a")
    box(explorer, "Columns").value = "edp = energy_pj * latency_ms"
    panel._load(0)
    panel._form.trials.value = 2
    press(explorer, "Resume")
    assert explorer.study.trial_count == 2 and "without your changes to Columns." in explorer._session.alert
    box(explorer, "Columns").value, panel._form.trials.value = "", 3
    press(explorer, "Resume")
    assert explorer.study.trial_count == 3 and not explorer._session.alert


def test_the_space_holds_the_present_chip_until_it_is_edited(tmp_path):
    explorer = wb.Explorer("lenet", "isaac", results=tmp_path)
    press(explorer, "Sweep")
    vary = explorer._panels["Sweep"]._form._vary
    explorer._design_rail._pick_hardware("digital-cim")
    assert vary.entries and all(str(getattr(explorer.hardware, x)) in vary.entries[x].split(", ") for x in vary.entries)
    explorer._design_rail._pick_hardware("dgx-a100")
    assert "node_count" in vary.entries and "tensor_parallel" not in vary.entries  # which training refuses
    box(explorer, "Mode").value = "latency"
    assert "tensor_parallel" in vary.entries
    explorer._design_rail._pick_hardware("digital-cim")
    vary.reset(vary.labels, {"core_count": "1, 2"})
    explorer._design_rail._pick_hardware("analog-cim")
    assert settled(explorer).shown and vary.entries == {"core_count": "1, 2"}
