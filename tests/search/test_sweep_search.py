import csv
import io
import itertools
import threading

import numpy as np
import pandas as pd
import pytest
from optuna.trial import TrialState

import workbench as wb
from tests.search import analytic
from workbench.core.result import COLUMNS
from workbench.search import SAMPLERS
from workbench.search.files.export import to_csv
from workbench.search.front import non_dominated
from workbench.search.samplers import optimiser

NAMES = list(analytic.SPACE)
OBJECTIVES = ["latency_ms", "energy_pj", "area_mm2"]


def unbeaten(costs):
    costs = np.asarray(costs)
    return [i for i, own in enumerate(costs) if not ((costs <= own).all(axis=1) & (costs < own).any(axis=1)).any()]


@pytest.mark.parametrize("width", [1, 2, 3, 5])
def test_non_dominated_agrees_with_comparing_every_pair(width):
    costs = np.random.default_rng(width).integers(0, 6, (200, width)).astype(float)
    traded = np.column_stack([costs[:, 1:], costs[:, 0] // 2 - costs[:, 1:].sum(axis=1)])  # a large front
    for each in costs, traded:
        assert list(non_dominated(each)) == sorted(unbeaten(each), key=lambda row: tuple(each[row]))


def test_a_small_space_is_enumerated(quick, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = quick(trials=1000)
    results = study.results
    assert list(results[NAMES].itertuples(index=False)) == list(itertools.product(*analytic.SPACE.values()))
    assert list(results["trial"]) == list(range(400))
    assert {*COLUMNS, "crossbar_rows", "adc_bits"} < set(results)
    small = results["core_count"] * results["crossbar_count"] < analytic.NEEDED
    assert (results["status"] == np.where(small, "infeasible", "ok")).all()
    assert results.loc[small, "latency_ms"].isna().all()
    ok = results[~small]
    assert sorted(study.front["trial"]) == list(ok["trial"].iloc[unbeaten(ok[OBJECTIVES])])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_no_point_twice_and_none_ruled_out(quick, sampler):
    def where(point):
        return point["core_count"] * point["crossbar_count"] in (64, 128)

    allowed = [p for p in itertools.product(*analytic.SPACE.values()) if p[0] * p[1] in (64, 128)]
    results = quick(sampler=sampler, where=where, trials=100).results
    assert sorted(results[NAMES].itertuples(index=False)) == allowed
    assert len(quick.chips) == len(allowed)


@pytest.mark.parametrize("sampler", ["bayes", "nsga2", "tpe", "random"])
def test_every_kind_of_axis_and_the_seed(quick, sampler):
    space = {
        "core_count": wb.Range(4, 400, log=True),
        "input_activity": wb.Range(0.1, 0.9),
        "adc_bits": [6],
        "mapping": ["latency", "energy"],
    }
    first, again, other = (quick(space=space, sampler=sampler, trials=30, seed=seed).results for seed in (1, 1, 2))
    pd.testing.assert_frame_equal(first, again)
    assert not first.equals(other)
    assert first["core_count"].between(4, 400).all() and first["input_activity"].between(0.1, 0.9).all()
    assert (first["bottleneck"] == "=cmd() " + first["mapping"]).all()


def test_infeasible_points_steer_the_search(quick):
    space = {"core_count": range(1, 10), "crossbar_count": range(1, 9), "adc_count": range(1, 100)}  # 2 in 72 fit
    found = {name: (quick(space=space, sampler=name).results["status"] == "ok").sum() for name in ("nsga2", "random")}
    assert found["nsga2"] > 5 * max(found["random"], 5)


@pytest.mark.parametrize("sampler", ["nsga2", "tpe"])
def test_a_sampler_learns_from_a_bounded_number_of_trials_and_resumes_alike(quick, monkeypatch, tmp_path, sampler):
    monkeypatch.setattr(optimiser, "TPE_MEMORY", 32)
    held, tell = [], optimiser.Optimiser.tell

    def counted(self, *told):
        held.append(len(self._known) + len(self._study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])))
        tell(self, *told)

    monkeypatch.setattr(optimiser.Optimiser, "tell", counted)
    options = {"space": {"core_count": "1:1000", "adc_count": "1:128"}, "objectives": "area_mm2", "sampler": sampler}
    whole = quick(trials=120, **options).results
    assert max(held) < 64
    # The area is about the product of the two, whose median over the space is 25,000.
    assert (whole["core_count"] * whole["adc_count"])[-60:].median() < 25_000 / 2
    quick(trials=70, out=tmp_path, **options)
    pd.testing.assert_frame_equal(quick(trials=120, out=tmp_path, **options).results, whole)


def test_rows_and_the_summary_lead_with_what_the_sweep_is_about(quick):
    # Areas are 10.6 a core, and one crossbar a core is too few.
    study = quick(space={"core_count": [1, 2, 4], "crossbar_count": [1, 96]}, limits={"area_mm2": 25})
    results = study.results
    assert list(results)[:9] == ["trial", *study.varied, "model", *OBJECTIVES, "status", "within_limits"]
    assert list(results["within_limits"]) == [False, True, False, True, False, False]
    lines = str(study).splitlines()
    assert lines[1] == "6 trials: 2 on the front, 3 infeasible, 1 past a limit"
    assert "trial 0: needs 64 crossbars, has 1" in lines[2] and lines[-1].endswith(" 10.6 mm²")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"limits": {"area_mm2": 10}}, "nearest, trial 0, has area_mm2 21.2 against a limit of 10"),
        ({"floors": {"area_mm2": 50}}, "nearest, trial 1, has area_mm2 42.4 against a floor of 50"),
        ({"hardware": {"preset": "isaac", "crossbar_count": 2}}, "needs 64 crossbars, has 8"),
        ({"where": lambda point: False}, "`where` rules out every point"),
    ],
)
def test_an_empty_front_is_explained_wherever_it_shows(quick, options, reason):
    with pytest.warns(wb.WorkbenchWarning, match=reason):
        study = quick(space={"core_count": [2, 4]}, **options)
    entries = {"one": wb.Result({"status": "ok", "latency_ms": 1.0, "energy_pj": 1.0}), "swept": study}
    row = wb.views.comparison_table(entries).loc["swept"]
    assert row["status"] == "infeasible" and reason in row["reason"]
    assert [trace.name for trace in wb.views.plot_comparison(entries).data] == ["one", "swept: infeasible"]
    assert reason in str(study) and reason in study._repr_html_()


def test_maximised_objectives_limits_and_floors(quick):
    space = {"core_count": [8, 16, 32], "adc_bits": [4, 6, 8]}
    study = quick(space=space, objectives=["throughput_samples_s", "snr_db"], limits={"area_mm2": 100})
    assert study.front[["core_count", "adc_bits", "snr_db"]].values.tolist() == [[8, 8, 18]]
    study = quick(space=space, objectives=["area_mm2"], floors={"snr_db": 6})
    assert study.front[["core_count", "adc_bits"]].values.tolist() == [[8, 6], [8, 8]]


def test_several_models_share_trials_and_each_is_held_to_the_limits(quick, lenet):
    models = [lenet, wb.load_model("cifar10_cnn")]
    study = quick(models, trials=400, limits={"latency_ms": 20})
    results = study.results
    assert list(results["model"]) == ["lenet", "cifar10_cnn"] * 400
    fitting = results.groupby("trial").filter(lambda rows: (rows["latency_ms"] <= 20).all())
    assert 0 < len(fitting) < (results["latency_ms"] <= 20).sum()
    means = np.log(fitting[OBJECTIVES]).groupby(fitting["trial"]).mean().round(12)
    assert sorted(study.front["trial"]) == sorted([*means.index[unbeaten(means)]] * 2)


def test_rows_hold_the_design_that_was_run(quick):
    study = quick(space={"crossbar_size": [64, 256], "batch": [1, 4]})
    results = study.results
    assert results[["crossbar_size", "crossbar_rows", "dac_count"]].values.tolist() == [[64] * 3] * 2 + [[256] * 3] * 2
    assert list(results["throughput_samples_s"] * results["latency_ms"]) == pytest.approx([1e3, 4e3] * 2)
    assert study.design(3) == wb.load_hardware("isaac", crossbar_size=256)
    assert study.point(3) == {"crossbar_size": 256, "batch": 4}


def test_an_invalid_combination_and_a_trial_that_raises_are_rows(quick):
    results = quick(space={"core_count": [12, 13], "mesh_rows": [4], "mesh_columns": [3]}).results
    assert list(results["status"]) == ["ok", "error"]
    assert "13" in results["reason"][1] and results["core_count"][1] == 13
    with pytest.warns(wb.WorkbenchWarning, match="front is empty") as caught:
        results = quick(space={"core_count": [10]}, evaluate=analytic.troubled).results
    assert caught[0].filename.endswith("conftest.py")  # the caller's line
    assert results[["status", "reason"]].values.tolist() == [["error", "ZeroDivisionError: on purpose"]]


def test_refine_keeps_both_sets_of_numbers(quick):
    study = quick(trials=40)
    before = study.results
    refined = study.refine(progress=False)
    assert list(refined["trial"]) == list(study.front["trial"]) != sorted(study.front["trial"])
    assert (refined["fidelity"] == "simulate").all() and (refined["latency_ms"] > refined["estimate_latency_ms"]).all()
    pd.testing.assert_frame_equal(study.results[before.columns], before)
    assert study.results["simulate_latency_ms"].notna().sum() == len(refined)
    study.refine(progress=False)
    assert len(quick.chips) == 40 + len(refined)


def test_stop_from_another_thread_then_go_on(quick):
    whole = quick(trials=90).results
    study, seen = quick(trials=1), []

    def on_row(row):
        seen.append(row["trial"])
        if row["trial"] == 30:
            stopper = threading.Thread(target=study.stop)
            stopper.start()
            stopper.join()

    assert study.run(90, progress=False, on_row=on_row).trial_count == 31
    pd.testing.assert_frame_equal(study.run(90, progress=False, on_row=on_row).results, whole)
    assert seen == list(range(1, 90))


def test_a_column_that_does_not_apply_is_not_silent(quick):
    with pytest.warns(wb.WorkbenchWarning, match="cycles does not apply"):
        assert quick(objectives=["cycles"], trials=5).front.empty


def test_the_default_objectives_follow_the_hardware(quick):
    assert quick(hardware="pimcomp", trials=1).objectives == ("latency_ms", "energy_pj")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objectives": ["latency"]}, "latency_ms"),
        ({"limits": {"area_mm2": "big"}}, "finite number"),
        ({"limits": {"area_mm2": 1}, "floors": {"area_mm2": 2}}, "above its limit"),
        ({"hardware": "pimcomp", "limits": {"area_mm2": 1}}, "no areas"),
        ({"sampler": "nsga"}, "nsga2"),
        ({"sampler": "grid", "space": {"read_noise": "0:0.1"}}, "needs a step"),
        ({"trials": 0}, "trials"),
        ({"trials": 10**9, "space": {"read_noise": "0:0.1"}}, "at most 200,000"),
        ({"trials": 150_000, "models": ["lenet", "cifar10_cnn"], "space": {"read_noise": "0:0.1"}}, "100,000 trials"),
        ({"space": {"batch": wb.Range(1, 10**6, 1)}}, "100,000 choices"),
        ({"hardware": "dgx-a100", "space": {"mapping": "energy"}}, "no choice of mappings"),
        ({"hardware": "dgx-a100", "space": {"batch": [1]}, "objectives": "snr_db"}, "no model of quantisation"),
        ({"mode": "training"}, "no mode"),
        ({"where": lambda point: point["cores"]}, "KeyError"),
        ({"models": ["lenet", "lenet"]}, "twice"),
        ({"time_limit_s": 0}, "time limit"),
    ],
)
def test_bad_arguments_write_nothing(quick, tmp_path, options, message):
    with pytest.raises(wb.InputError, match=message):
        quick(out=tmp_path / "sweep", **options)
    assert not list(tmp_path.iterdir())


def test_exports_round_trip(quick, tmp_path):
    study = quick(trials=30)
    study.export(tmp_path / "new" / "table.PARQUET")
    study.export(tmp_path / "table.csv")
    stored = pd.read_parquet(tmp_path / "new" / "table.PARQUET")
    pd.testing.assert_frame_equal(stored.drop(columns="on_front"), study.results)
    assert set(stored["trial"][stored["on_front"]]) == set(study.front["trial"])
    read = pd.read_csv(tmp_path / "table.csv")
    pd.testing.assert_frame_equal(read[OBJECTIVES], study.results[OBJECTIVES], rtol=1e-14)
    with pytest.raises(wb.InputError, match=r"\.csv, \.parquet"):
        study.export(tmp_path / "table.xlsx")
    with pytest.raises(wb.InputError, match=r"table\.csv is not a folder"):
        study.export(tmp_path / "table.csv" / "table.csv")


def test_text_stays_text_in_a_spreadsheet():
    names = ["=cmd()", "+1", "-x", "@a", " =1", "\t1", "a\r=1", "plain"]
    text = to_csv(pd.DataFrame({"model": names, "snr_db": -3.5}))
    rows = list(csv.reader(io.StringIO(text, newline="")))[1:]
    assert rows == [[name, "-3.5"] for name in [*("'" + name for name in names[:6]), *names[6:]]]
