import io
import json
import shlex
import subprocess
import sys
import threading
import warnings
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Literal

import nbformat
import onnx
import pandas as pd
import pytest

import workbench as wb
from tests.views.samples import own_components
from workbench import evaluation
from workbench.cli import main
from workbench.cli.saving import STARTERS, keep_unchanged
from workbench.hardware.base import Hardware, knob
from workbench.views.arrangement import Arrangement
from workbench.widgets.controls.knobs import KnobControl, from_text
from workbench.widgets.panels import recipes
from workbench.widgets.panels.design_rail import parse_sizes
from workbench.widgets.panels.fitting import what_would_fit
from workbench.widgets.state.background import Latest
from workbench.widgets.state.design import Design, Evaluated


def within(widget):
    yield widget
    for child in getattr(widget, "children", ()):
        yield from within(child)


def press(explorer, words):
    for widget in list(within(explorer)):
        if words in getattr(widget, "options", ()) and type(widget).__name__ == "ToggleButtons":
            widget.value = words
        elif getattr(widget, "description", None) == words and hasattr(widget, "click"):
            widget.click()
    explorer._session.wait(everything=True)


def controls(explorer):
    return {widget.knob.name: widget for widget in within(explorer) if isinstance(widget, KnobControl)}


def timeless(values):
    return {name: value for name, value in values.items() if name != "compile_time_s"}


def run_command(line, monkeypatch):
    monkeypatch.setattr(sys, "argv", shlex.split(line, comments=True))
    with pytest.raises(SystemExit) as stopped:
        main()
    assert not stopped.value.code


def test_waiting_jobs_give_way_and_the_last_always_runs():
    done, errors, started, go = [], [], threading.Event(), threading.Event()
    worker = Latest(errors.append)
    worker.submit(lambda: (started.set(), go.wait(), 1 / 0))
    started.wait()
    for value in range(50):
        worker.submit(lambda value=value: done.append(value))
    go.set()
    worker.idle.wait()
    assert done == [49] and [type(error) for error in errors] == [ZeroDivisionError]


@pytest.mark.parametrize("preset", ["isaac", "pimcomp"])
def test_overlapping_knobs_end_as_if_set_one_by_one(preset):
    design = Design.of("lenet", preset)
    chip = design.chip
    moves = {"crossbar_size": 256}, {"crossbar_rows": 64}, {"core_count": 24}, {"crossbar_size": 32}, {"dac_count": 16}
    for move in moves:
        design, chip = design.with_knobs(**move), chip.replace(**move)
        assert wb.load_hardware(design.hardware_source, **design.changes).settings() == pytest.approx(chip.settings())
    assert Design.of("lenet", preset).with_knobs(adc_bits=3).with_knobs(adc_bits=chip.adc_bits).changes == {}


def test_every_knob_has_a_control_and_a_bad_value_is_put_back(tmp_path):
    explorer = wb.Explorer("lenet", results=tmp_path)
    accordion = next(widget for widget in within(explorer) if hasattr(widget, "selected_index"))
    for index in range(len(accordion.children)):
        accordion.selected_index = index
    made = controls(explorer)
    assert set(made) == {each.name for each in explorer.hardware.knobs()} and not explorer._session.alert
    made["crossbar_size"].children[0].value = "256"
    assert made["crossbar_rows"].children[1].value == "256"
    made["core_count"].children[1].value = "-3"
    assert "core_count must be" in explorer._session.alert and made["core_count"].children[1].value == "168"
    expected = wb.evaluate("lenet", wb.load_hardware("isaac", crossbar_size=256))
    assert timeless(explorer.result.to_dict()) == timeless(expected.to_dict())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("model", "fields"),
    [
        ("cifar10_cnn", {"core_count": 4}),
        ("cifar10_cnn", {"core_count": 4, "crossbar_count": 4, "crossbar_size": 32}),  # no one knob is enough
        ("lenet", {"global_memory_bytes": 1024}),  # nor is any main one
        ("lenet", {"clock_period_ns": 0.01}),
        ("cifar10_cnn", {"clock_period_ns": 0.1, "core_count": 4}),  # the clock hides the other fault
    ],
)
@pytest.mark.thorough
def test_whatever_is_said_to_fit_does(model, fields):
    design = Design.of(model, "isaac").with_knobs(**fields)
    assert design.evaluate().status == "infeasible"
    suggestions = what_would_fit(design)
    assert suggestions and all(design.with_knobs(**changes).evaluate().status == "ok" for changes in suggestions)


def test_a_clock_that_is_too_fast_is_offered_its_limit():
    design = Design.of("lenet", "systolic-16").with_knobs(clock_period_ns=0.05)
    (period_ns,) = what_would_fit(design)[0].values()
    assert design.evaluate().metrics["reason"].endswith(f"at least {period_ns:g}")


def test_own_components_and_none_are_chosen_swept_exported_and_kept(tmp_path, monkeypatch, capsys):
    def opened():
        explorer = wb.Explorer("lenet", "analog-cim", results=tmp_path)
        accordion = next(widget for widget in within(explorer) if hasattr(widget, "selected_index"))
        for index in range(len(accordion.children)):
            accordion.selected_index = index
        return explorer, explorer._session

    monkeypatch.setenv("JPY_SESSION_NAME", "mine.ipynb")
    explorer, session = opened()
    path = own_components(tmp_path)
    path.write_text(path.read_text() + "compute: current\n")
    session.change(session.design.with_hardware(str(path)))
    chosen = {"compute": "none", "adc_model": "short", "dac_model": "macro", "power_gating": "true"}
    chosen |= {"weight_sets": "2", "adc_bits": "8", "transistor_threshold": "low", "link_model": "memory"}
    for name, text in chosen.items():
        controls(explorer)[name].children[0].value = text
    chip, values = wb.load_hardware(path, **chosen), timeless(explorer.result.to_dict())
    assert explorer.hardware == chip and chip.compute is None and values["status"] == "ok" and not session.alert
    names = {}
    with pytest.warns(wb.WorkbenchWarning, match="table of short"):
        exec(recipes.design_python(session.shown), names)
    run_command(recipes.design_command(session.shown) + " --json", monkeypatch)
    assert names["chip"] == chip and timeless(json.loads(capsys.readouterr().out)) == values

    press(explorer, "Sweep")
    vary = explorer._panels["Sweep"].rail._vary
    vary.reset(vary.labels, {})
    for name in "compute", "adc_model":
        vary._menu.value = name
    assert vary.entries["compute"].startswith("none, ") and vary.entries["adc_model"].endswith("my-adc, short")
    press(explorer, "Start")
    assert explorer.study.trial_count == 30 and session.alert.count("The table of short") == 1
    for plan in session.plan, recipes.SweepPlan.of(wb.load_sweep(explorer.study.out)):
        run_command(recipes.sweep_command(plan, 30, 1), monkeypatch)  # which the folder refuses, if it is another

    again, session = opened()
    assert again.hardware == chip and controls(again)["adc_model"].children[0].value == "short"
    session.change(session.design.with_hardware("isaac"))
    assert "short" not in controls(again)["adc_model"].children[0].options


def test_the_recipes_for_a_design_give_its_numbers(tmp_path, monkeypatch, capsys):
    path = tmp_path / "it's $(mine).onnx"
    path.write_bytes(wb.load_model("lenet").to_onnx().SerializeToString())
    chip = wb.load_hardware("isaac", core_count=8, pipelined=False)
    design = Design.of(path, chip)
    design = Design(str(path), design.hardware_source, design.base, design.changes, batch=2, mode="throughput")
    shown = Evaluated(design, design.evaluate("simulate"))
    names = {}
    exec(recipes.design_python(shown), names)
    assert names["chip"] == chip and timeless(names["result"].to_dict()) == timeless(shown.result.to_dict())
    run_command(recipes.design_command(shown) + " --json", monkeypatch)
    assert timeless(json.loads(capsys.readouterr().out)) == timeless(shown.result.to_dict())


def rows(folder):
    return wb.load_sweep(folder).results.drop(columns="compile_time_s")


@pytest.mark.filterwarnings("ignore:The front is empty")
@pytest.mark.parametrize(
    ("preset", "knobs", "fields", "space"),
    [
        ("isaac", {"adc_count": 2}, {}, {"core_count": "4 : 16 : 4", "crossbar_size": "64, 128"}),
        (
            "isaac",
            {"core_count": 12, "mesh_rows": 2, "crossbar_rows": 64},
            {},
            {"core_count": "4, 8", "crossbar_size": "64, 128"},
        ),
        ("isaac", {}, {"batch": 2, "mapping": "energy"}, {"batch": "1, 4", "mapping": "latency, energy"}),
        ("systolic-16", {"array_size": 32}, {"batch": 2}, {"array_rows": "8, 16"}),
        ("systolic-16", {"array_rows": 8}, {"mode": "training"}, {"array_size": "16, 32"}),
    ],
)
def test_the_recipes_for_a_sweep_give_its_table(preset, knobs, fields, space, tmp_path, monkeypatch):
    design = replace(Design.of("lenet", preset).with_knobs(**knobs), **fields)
    settings = {"objectives": ["latency_ms:max", "area_mm2"], "limits": {"area_mm2": 900.0}, "sampler": "random"}
    plan = recipes.SweepPlan(design, ("cifar10_cnn",), space, settings, tmp_path / "out")
    study = plan.study().run(3, progress=False)
    if "array_rows" in space:
        assert set(study.results["array_columns"]) == {32}
    expected = rows(plan.out)
    stored = recipes.SweepPlan.of(wb.load_sweep(plan.out.rename(tmp_path / "first")))
    for number, each in enumerate([plan, replace(stored, out=plan.out)]):
        exec(recipes.sweep_python(each, 3, 1), {})
        run_command(recipes.sweep_command(each, 3, 1), monkeypatch)  # which the folder refuses, if it is another sweep
        pd.testing.assert_frame_equal(rows(plan.out), expected)
        assert wb.load_sweep(plan.out.rename(tmp_path / str(number))).directions == study.directions


@pytest.mark.thorough
def test_the_papermill_recipe_goes_on_with_the_sweep(tmp_path):
    design = Design.of("lenet", "systolic-16").with_knobs(array_size=32, weight_bits=4)
    settings = {"objectives": ["latency_ms:max"], "limits": {"energy_pj": 1e16}, "sampler": "bayes"}
    plan = recipes.SweepPlan(design, (), {"array_size": "8, 16"}, settings, tmp_path / 'it\'s "$(mine)"')
    plan.study().run(2, progress=False)
    expected = rows(plan.out)
    for name in "journal.log", "results.csv", "results.parquet", "front.csv":
        (plan.out / name).unlink()
    program, *arguments = shlex.split(recipes.sweep_papermill(plan, 2, 1))
    subprocess.run([Path(sys.executable).with_name(program), *arguments], cwd=tmp_path, check=True)
    pd.testing.assert_frame_equal(rows(plan.out), expected)
    assert recipes.sweep_papermill(replace(plan, design=replace(design, batch=2)), 2, 1) is None


def test_a_notebook_gets_its_last_design_back_for_the_same_arguments(tmp_path, monkeypatch):
    def opened(*arguments):
        explorer = wb.Explorer(*arguments, results=tmp_path)
        explorer._session.wait(everything=True)
        return explorer

    monkeypatch.setenv("JPY_SESSION_NAME", "mine.ipynb")
    chip = wb.load_hardware("systolic-16", name="mine")
    first = opened("lenet", chip)
    controls(first)["input_buffer_bytes"].children[1].value = "48 kib"
    first._session.wait(everything=True)
    assert opened("lenet", chip).hardware == chip.replace(input_buffer_bytes=49152)
    assert opened("cifar10_cnn", chip).hardware == chip
    (file,) = tmp_path.glob(".explorer/*")
    for damaged in "[]", "{", file.read_text().replace('"mode": null', '"mode": 5'):
        file.write_text(damaged)
        explorer = opened("lenet", chip)
        assert explorer.result.status == "ok" and "cannot be restored" in explorer._session.alert
    monkeypatch.setenv("JPY_SESSION_NAME", "other.ipynb")
    assert not opened("lenet", chip)._session.alert


def ambiguous(path):
    graph = "two (float[4, 8] a, float[8, 8] b) => (float[4, 8] c) { c = MatMul(a, b) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}'), path)
    return str(path)


def test_a_models_warning_returns_with_the_model_and_can_be_dismissed(tmp_path):
    session = wb.Explorer(ambiguous(tmp_path / "two.onnx"), results=tmp_path)._session
    first = session.design

    def warns(design):
        session.change(design)
        session.wait()
        return "Weights box" in session.alert

    assert warns(first) and not warns(replace(first, model_source="lenet")) and warns(first)
    assert not warns(replace(first, model_source="missing.onnx")) and warns(first)
    session.messages.dismiss()
    assert not warns(first.with_knobs(core_count=8))


def test_declared_weights_leave_a_zoo_model_of_the_same_sweep_alone(tmp_path, monkeypatch):
    design = replace(Design.of(ambiguous(tmp_path / "two.onnx"), "isaac"), weight_inputs=("b",))
    plan = recipes.SweepPlan(design, ("lenet",), {"core_count": "8"}, {}, tmp_path / "out")
    study = plan.study().run(1, progress=False)
    assert study.results["status"].tolist() == ["ok", "ok"] and "1 point)\n1 trial: " in str(study)
    exec(recipes.sweep_python(plan, 1, 1), {})
    run_command(recipes.sweep_command(plan, 1, 1), monkeypatch)


def test_a_new_sweep_from_a_stored_one_keeps_the_names_of_its_files(tmp_path):
    models = [wb.load_model(ambiguous(tmp_path / f"{name}.onnx"), weight_inputs="b") for name in ("one", "two")]
    wb.sweep(models, "isaac", {"core_count": [8]}, out=tmp_path / "old", progress=False)
    explorer = wb.Explorer("lenet", results=tmp_path)
    press(explorer, "Sweep")
    next(each for each in within(explorer) if "wb-open" in each._dom_classes).label = "old"
    next(each for each in within(explorer) if getattr(each, "description", "") == "Folder").value = ""
    press(explorer, "Start")
    assert explorer.study.models == ("one", "two") and explorer.study.out.name == "one-isaac-1"


def test_pins_that_differ_in_their_sizes_say_so(tmp_path):
    session = wb.Explorer("lenet", results=tmp_path)._session
    for batch in 2, 8:
        session.change(replace(session.design, batch=batch))
        session.pin()
    assert session.comparison_table()["batch"].tolist() == [2, 8]
    session.compared = {"swept": wb.sweep("lenet", "isaac", {"batch": [4]}, progress=False)}
    assert session.comparison_table()["batch"].tolist() == [2, 8, 4]


def test_a_comma_in_a_number_is_not_misread():
    with pytest.raises(wb.InputError, match="thousands separator"):
        wb.Study("lenet", "isaac", {"local_memory_bytes": from_text("local_memory_bytes", "131,072 B")})
    for bound in "1,5", "0,125":
        with pytest.raises(wb.InputError, match="with a number"):
            Arrangement(filter=f"latency_ms<{bound}").applied(pd.DataFrame({"latency_ms": [2.0]}), {})


def test_a_models_warning_stays_until_the_weights_are_declared(tmp_path, monkeypatch, capsys):
    explorer = wb.Explorer(ambiguous(tmp_path / "two.onnx"), results=tmp_path)
    explorer._session.wait()
    controls(explorer)["core_count"].children[1].value = "8"
    assert explorer.result and explorer._session.alert.endswith("in the Weights box.")
    next(each for each in within(explorer) if getattr(each, "description", "") == "Weights").value = "b"
    assert explorer.result.status == "ok" and not explorer._session.alert
    run_command(recipes.design_command(explorer._session.shown) + " --json", monkeypatch)
    assert timeless(json.loads(capsys.readouterr().out)) == timeless(explorer.result.to_dict())


@pytest.mark.parametrize("starter", STARTERS)
def test_saving_keeps_a_notebook_unless_its_user_changed_it(tmp_path, starter):
    stored = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(text) for text in (starter, "1")])
    nbformat.write(stored, tmp_path / "a.ipynb")
    manager = SimpleNamespace(_get_os_path=lambda path: tmp_path / path)
    output = [nbformat.v4.new_output("stream", text="1")]
    for index, change, is_kept in (
        (0, {"outputs": output}, True),
        (1, {"outputs": output}, False),
        (0, {"source": "2"}, False),
    ):
        edited = nbformat.from_dict(json.loads(json.dumps(stored)))
        edited.metadata.language_info = {"name": "python", "version": "3.11"}
        edited.cells[index].update(change)
        keep_unchanged(model := {"type": "notebook", "content": edited}, "a.ipynb", manager)
        assert model["content"] == (stored if is_kept else edited)


@pytest.mark.parametrize(
    ("arrangement", "expected"),
    [
        (Arrangement(filter="16"), [0]),
        (Arrangement(filter="NET, cores <= 168 size_bytes>1 KiB"), [1]),
        (Arrangement(filter="size_bytes=2,048"), [1]),
        (Arrangement(filter="model!=lenet"), [1, 2]),
        (Arrangement(filter="( nothing"), []),
        (Arrangement().clicked("size_bytes").clicked("size_bytes"), [1, 0, 2]),
        (Arrangement().clicked("model"), [2, 0, 1]),
        (Arrangement().clicked("model").clicked("model").clicked("model"), [0, 1, 2]),
    ],
)
def test_tables_sort_and_filter(arrangement, expected):
    table = pd.DataFrame({"model": ["lenet", "Resnet", "gpt"], "cores": [16, 168, 4], "size_bytes": [512, 2048, None]})
    assert arrangement.applied(table, {name: name for name in table}).index.tolist() == expected


def test_a_point_of_a_stored_sweep_loads_with_its_own_model_and_chip(tmp_path):
    chip = wb.load_hardware("pimcomp", name="mine", adc_count=2)
    space = {"core_count": [8, 16], "batch": [2], "mapping": ["energy"]}
    wb.sweep("lenet", chip, space, mode="throughput", out=tmp_path, progress=False)
    study = wb.load_sweep(tmp_path)
    values = Design.of_trial(study, 1, "lenet", Design.of("resnet18", "isaac")).evaluate().to_dict()
    row = study.results.iloc[1]
    assert all(values[name] == row[name] for name in ("model", "hardware", "mode", "latency_ms", "energy_pj"))


def test_sizes_are_read_as_people_type_them():
    assert parse_sizes(" batch = 8;seq=128,, ") == {"batch": 8, "seq": 128}
    for text, words in ("128", "NAME=SIZE"), ("seq=1.5", "NAME=SIZE"), ("seq=1 seq=2", "twice"):
        with pytest.raises(wb.InputError, match=words):
            parse_sizes(text)


class Abacus(Hardware):
    kind: Literal["abacus"] = "abacus"
    rod_count: int = knob(4, "Rods.", "Frame", "rods", (1, 99), (1, 2, 4, 8), main=True)
    wood: Literal["oak", "ash"] = knob("oak", "Wood.", "Frame", main=True)

    @property
    def has_area(self):
        return False


class AbacusBackend:
    MODES, FIDELITIES, OPTIONS = ("training",), ("estimate",), ()

    @staticmethod
    def evaluate(model, chip, options):
        if chip.wood == "ash":
            warnings.warn("ash splinters", wb.WorkbenchWarning, stacklevel=1)
        return wb.Result({"status": "ok", "latency_ms": 8 / chip.rod_count, "energy_pj": float(chip.rod_count)})


def test_a_new_kind_of_hardware_needs_no_widget_code(tmp_path, monkeypatch):
    real = evaluation.backend
    monkeypatch.setattr(evaluation, "backend", lambda chip: AbacusBackend if chip.kind == "abacus" else real(chip))
    explorer = wb.Explorer("lenet", Abacus(), results=tmp_path)
    assert explorer.result.metrics["latency_ms"] == 2
    controls(explorer)["rod_count"].children[0].value = "8"
    assert explorer.result.metrics["latency_ms"] == 1
    for words in "Pin", "Why", "Timeline", "Sweep", "Start", "Heat map", "Compare", "Export":
        press(explorer, words)
        assert not explorer._session.alert or "splinters" in explorer._session.alert, words
    table = pd.read_csv(io.BytesIO(explorer._panels["Export"]._content("sweep.csv")))
    assert len(table) == 8 and set(table["mode"]) == {"training"}
    controls(explorer)["wood"].children[0].value = "ash"
    assert explorer.result.status == "ok" and explorer._session.alert == "Warning: ash splinters"


def test_a_training_step_is_counted_and_its_command_trains(tmp_path, monkeypatch, capsys):
    step = wb.load_model("lenet").training_graph()
    explorer = wb.Explorer(step, "digital-cim", results=tmp_path)
    assert (explorer.result.status, explorer._design_rail._mode.value) == ("unsupported", "training")
    explorer._design_rail._pick_hardware("l40s")
    for words in "Workload", "Growth", "Export":
        press(explorer, words)
    workload = explorer._panels["Workload"]
    assert json.loads(workload._plot.figure)["data"] and not explorer._session.alert
    run_command(explorer._panels["Export"]._code()["This design on the command line"] + " --json", monkeypatch)
    assert json.loads(capsys.readouterr().out)["latency_ms"] == explorer.result.metrics["latency_ms"]
