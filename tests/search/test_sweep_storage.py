import json
import resource
import shutil
from pathlib import Path

import onnx
import optuna
import pandas as pd
import pytest

import workbench as wb
from tests.search import analytic
from workbench import evaluation
from workbench.search.files.folder import FORMAT_VERSION


def in_optuna(folder):
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(folder / "journal.log")))
    return optuna.load_study(study_name=None, storage=storage)


@pytest.mark.parametrize(
    ("sampler", "stops"),
    [("bayes", (5, 30, 64, 70)), ("nsga2", (5, 64, 100, 150)), ("tpe", (4, 14, 20)), ("random", (9, 30))],
)
def test_a_resumed_sweep_equals_an_unbroken_one(quick, tmp_path, sampler, stops):
    for trials in stops:
        quick(sampler=sampler, trials=trials, out=tmp_path)
    assert len(quick.chips) == stops[-1]
    pd.testing.assert_frame_equal(wb.load_sweep(tmp_path).results, quick(sampler=sampler, trials=stops[-1]).results)


def test_optuna_reads_the_same_trials_and_front(quick, tmp_path):
    space = analytic.SPACE | {"rob_size": range(1, 200), "read_noise": "0.001:0.1:log", "mapping": "energy,latency"}
    aims = ["throughput_samples_s", "area_mm2"]
    study = quick(space=space, trials=60, out=tmp_path, objectives=aims, limits={"energy_pj": 500})
    study.refine(progress=False)
    theirs = in_optuna(tmp_path)
    assert [trial.params for trial in theirs.trials] == study.results[list(space)].to_dict("records")
    assert all(trial.state.is_finished() for trial in theirs.trials)
    assert [trial.number for trial in theirs.best_trials] == sorted(study.front["trial"])
    assert theirs.metric_names == aims


def test_a_moved_folder_is_complete_without_the_model_file(quick, tmp_path, lenet):
    onnx.save(lenet.to_onnx(), tmp_path / "mine.onnx")
    chip = wb.load_hardware("isaac", adc_bits=6)
    study = quick(tmp_path / "mine.onnx", chip, trials=20, out=tmp_path / "here")
    (tmp_path / "mine.onnx").unlink()
    moved = wb.load_sweep(shutil.move(tmp_path / "here", tmp_path / "ailleurs é"))
    pd.testing.assert_frame_equal(moved.results, study.results)
    assert moved.hardware == chip
    refined = moved.run(25, progress=False).refine(progress=False)
    pd.testing.assert_frame_equal(wb.load_sweep(moved.out).refined, refined)
    assert len(pd.read_csv(moved.out / "results.csv")) == 25


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"models": "cifar10_cnn"}, "model was lenet .* now cifar10_cnn"),
        ({"hardware": {"preset": "isaac", "adc_bits": 5}}, "adc_bits was 8 and is now 5"),
        ({"space": analytic.SPACE | {"adc_count": [1]}}, r"adc_count was \[1, 2, 4, 8\] and is now \[1\]"),
        ({"fidelity": "simulate"}, "fidelity was estimate"),
        ({"limits": {"area_mm2": 3}}, "limits"),
        ({"where": lambda point: point["adc_count"] > 1}, "where"),
        ({}, "cost models was"),
    ],
)
def test_resuming_another_sweep_is_refused_with_the_difference(quick, tmp_path, monkeypatch, change, message):
    first = quick(trials=5, out=tmp_path).results
    if not change:
        monkeypatch.setattr(evaluation, "COST_MODEL_VERSION", evaluation.COST_MODEL_VERSION + 1)
        with pytest.raises(wb.InputError, match=message):
            wb.load_sweep(tmp_path).refine()
    with pytest.raises(wb.InputError, match=message):
        quick(trials=10, out=tmp_path, **change)
    pd.testing.assert_frame_equal(wb.load_sweep(tmp_path).results, first)


def test_a_second_writer_is_refused_and_a_reader_is_not(quick, tmp_path):
    def meanwhile(row):
        assert wb.load_sweep(tmp_path).trial_count == row["trial"] + 1
        with pytest.raises(wb.InputError, match="Another sweep is writing"):
            quick(out=tmp_path)

    assert quick(trials=1, out=tmp_path).run(3, progress=False, on_row=meanwhile).trial_count == 3


def test_other_files_are_not_overwritten(quick, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(wb.InputError, match="results.csv would be lost"):
        quick(out=tmp_path)
    with pytest.raises(wb.InputError, match="not a sweep's folder"):
        wb.load_sweep(tmp_path)


def test_a_later_format_is_named(quick, tmp_path):
    quick(trials=1, out=tmp_path)
    (tmp_path / "sweep.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(wb.InputError, match=f"format_version is {FORMAT_VERSION + 1}"):
        wb.load_sweep(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"seeds": 1}, "'seed'"), ({"space": {"core_count": 4}}, "sweep.json"), ({"models": [{}]}, "`name`")],
)
def test_a_damaged_setup_is_named(quick, tmp_path, change, message):
    quick(trials=1, out=tmp_path)
    file = tmp_path / "sweep.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(wb.InputError, match=message):
        wb.load_sweep(tmp_path)


@pytest.mark.parametrize("kept", [0, 0.001, 0.31, 0.5, 0.77, 0.9999])
def test_a_torn_journal_loses_only_what_was_cut(quick, tmp_path, kept):
    whole = quick(trials=30, out=tmp_path).results
    journal = tmp_path / "journal.log"
    content = journal.read_bytes()[: int(kept * journal.stat().st_size)]
    journal.write_bytes(content)
    finished = content[: content.rfind(b"\n") + 1].count(b"datetime_complete")
    assert wb.load_sweep(tmp_path).trial_count == finished
    pd.testing.assert_frame_equal(quick(trials=30, out=tmp_path).results, whole)
    assert len(quick.chips) == 60 - finished
    assert [trial.state.is_finished() for trial in in_optuna(tmp_path).trials] == [True] * 30


def test_damage_in_the_middle_costs_one_trial(quick, tmp_path):
    whole = quick(trials=30, out=tmp_path).results
    lines = (tmp_path / "journal.log").read_bytes().splitlines(keepends=True)
    lines[22:26] = [b"\0\0\0\n"]  # all four of trial 5
    (tmp_path / "journal.log").write_bytes(b"".join(lines))
    with pytest.warns(wb.WorkbenchWarning, match="Line 23"):
        pd.testing.assert_frame_equal(quick(trials=30, out=tmp_path).results, whole)
    assert len(quick.chips) == 31 and len(in_optuna(tmp_path).trials) == 30


def test_a_full_disk_stops_the_sweep_and_loses_nothing(quick, tmp_path):
    study, reported = quick(trials=10, out=tmp_path), []
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 * (tmp_path / "journal.log").stat().st_size, limits[1]))
    try:
        with pytest.raises(wb.WorkbenchError, match="Finished trials are kept"):
            study.run(40, progress=False, on_row=reported.append)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert wb.load_sweep(tmp_path).trial_count == 10 + len(reported) < 40
    pd.testing.assert_frame_equal(quick(trials=40, out=tmp_path).results, quick(trials=40).results)


def test_ctrl_c_inside_compiled_code_is_not_a_row(quick, tmp_path):
    def interrupted(model, chip, options):
        raise SystemError("returned a result with an exception set") from KeyboardInterrupt()

    with pytest.raises(KeyboardInterrupt):
        quick(out=tmp_path, evaluate=interrupted)
    assert wb.load_sweep(tmp_path).results.empty


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_folder_of_every_format_version_opens(version):
    """Each was written by the release that brought its version, with the table that it gave then. Never remake one."""
    folder = Path(__file__).parent / "stored" / f"version-{version}"
    study, then = wb.load_sweep(folder), pd.read_csv(folder.with_suffix(".csv")).dropna(axis=1, how="all")
    pd.testing.assert_frame_equal(study.results[then.columns], then, check_dtype=False)
    assert study.design(1).core_count == 4
    assert list(study.refined["trial"]) == list(study.front["trial"]) != []


@pytest.mark.parametrize(
    ("name", "macs"),
    [("version-3-imported", {"cut": 3 * 24, "lstm_int8": 1080, "topology": 4096 + 144, "loop": 4 * 60, "own": 2 * 24})],
)
def test_a_folders_copies_of_its_models_still_load_as_they_were(name, macs):
    """They need neither the file that was imported nor the function that stood for an operator."""
    folder = Path(__file__).parent / "stored" / name
    study, then = wb.load_sweep(folder), pd.read_csv(folder.with_suffix(".csv"))
    columns = ["trial", "model", "status", "latency_ms", "energy_pj"]
    pd.testing.assert_frame_equal(study.results[columns], then[columns], check_dtype=False)
    models = [wb.load_model(file) for file in sorted(folder.glob("sweep-model-*"))]
    assert {name: model.macs for name, model in zip(study.models, models, strict=True)} == macs
    assert {wb.evaluate(model, study.design(0)).status for model in models} == {"ok"}


def test_a_folder_from_before_a_hardware_field_was_added_resumes(tmp_path, monkeypatch):
    folder = shutil.copytree(Path(__file__).parent / "stored" / "version-1", tmp_path / "old")
    stored = json.loads((folder / "sweep.json").read_text())
    assert "link_model" not in stored["hardware"]
    monkeypatch.setattr(evaluation, "COST_MODEL_VERSION", stored["cost_model_version"])
    monkeypatch.setattr(evaluation, "evaluate_with", analytic.evaluate)
    study = wb.load_sweep(folder)
    assert len(study.refine("verify", progress=False)) == len(study.front)
    with pytest.raises(wb.InputError, match="link_model was not set"):
        wb.Study("lenet", study.hardware.replace(link_model="mcpat"), study.space, out=folder)
