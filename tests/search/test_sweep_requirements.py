"""Limits and rates for each model, widths of layers, and several base chips."""

import json
import shlex

import optuna
import pandas as pd
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

import workbench as wb
from tests.search import analytic
from workbench import cli
from workbench.hardware.pricing.area import area_mm2
from workbench.search.samplers.turns import shares

CORES = {"core_count": [8, 16, 32, 64]}
KINDS = {"digital-cim": {"core_count": [8, 16]}, "edge-npu": {"array_size": [8, 16]}}


@pytest.fixture(scope="module")
def both(lenet):
    return [lenet, wb.load_model("cifar10_cnn")]


@pytest.mark.parametrize("limits", [{"latency_ms": {"lenet": 0.45}}, {"LeNet:latency_ms": "0.45"}])
def test_a_limit_holds_for_its_model_alone(quick, both, limits):
    rows = quick(both, space=CORES, limits=limits).results
    small, large = (rows[rows["model"] == name] for name in ("lenet", "cifar10_cnn"))
    assert list(small["within_limits"]) == list(small["latency_ms"] <= 0.45) == list(large["within_limits"])
    assert small["within_limits"].nunique() == 2 and (large["latency_ms"] > 0.45).all()


def test_a_models_own_limit_takes_the_place_of_the_common_one(quick, both):
    with pytest.warns(wb.WorkbenchWarning, match=r"latency_ms [\d.]+ for lenet against a limit of 0.001"):
        study = quick(both, space=CORES, limits={"latency_ms": 0.001, "cifar10_cnn:latency_ms": 1e6})
    assert study.limits == {"latency_ms": {"lenet": 0.001, "cifar10_cnn": 1e6}}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"limits": {"latency_ms": {"lenett": 1}}}, "Did you mean 'lenet'"),
        ({"limits": {"lenet:latency_ms": 1}, "floors": {"latency_ms": 2}}, "above its limit"),
        ({"rate_samples_s": {"vgg16": 30}}, "Unknown model in the rate"),
        ({"rate_samples_s": 0}, "above 0"),
        ({"space": {"nothing*:weight_bits": [4, 8]}}, "nothing"),
        ({"space": {"*:weight_bits": [4, 8]}, "layer_bits": {"*": {"weight_bits": 4}}}, "both fixed and varied"),
        ({"hardware": ["isaac", "edge-npu"], "space": {"edge_npu:array_size": [8]}}, "Did you mean 'edge-npu'"),
        ({"hardware": ["isaac", "edge-npu"], "space": {"isaac": {"array_size": [8]}}}, "For isaac: Unknown field"),
        ({"hardware": ["isaac", "edge-npu"], "where": "array_size < crossbar_size"}, "no one chip has all"),
        ({"hardware": ["isaac", "dgx-a100"]}, "Give a mode"),
        ({"objectives": ["accuracy"]}, "needs `data`"),
    ],
)
def test_a_requirement_that_cannot_be_meant_is_refused(quick, options, words):
    with pytest.raises(wb.InputError, match=words):
        quick(**{"space": CORES} | options)


def test_two_kinds_share_one_front_and_each_model_has_its_rate(both, tmp_path):
    options = {"rate_samples_s": {"cifar10_cnn": 30}, "objectives": ["power_mw", "latency_ms"], "progress": False}
    wb.sweep(both, list(KINDS), KINDS, out=tmp_path, trials=3, **options)
    study = wb.load_sweep(tmp_path).run(progress=False)
    assert list(study.results["hardware"][::2]) == [*KINDS, *KINDS] and study.size == 4
    assert list(study.results["rate_samples_s"].fillna(0)) == [0, 30] * 4
    means = {}
    for trial in range(4):
        name, point = study.point(trial)["hardware"], study.point(trial)
        chip = wb.load_hardware(name, **{field: point[field] for field in KINDS[name]})
        assert study.design(trial) == chip
        alone = [wb.evaluate(both[0], chip).metrics, wb.evaluate(both[1], chip, rate_samples_s=30).metrics]
        assert list(study.results.query(f"trial == {trial}")["power_mw"]) == [x["power_mw"] for x in alone]
        means[trial] = [alone[0][column] * alone[1][column] for column in ("power_mw", "latency_ms")]
    unbeaten = {n for n, x in means.items() if not any(y[0] < x[0] and y[1] < x[1] for y in means.values())}
    assert set(study.front["trial"]) == unbeaten
    assert wb.Study(both, list(study.bases.values()), study.space).size == 4
    stored = optuna.load_study(
        study_name="sweep", storage=JournalStorage(JournalFileBackend(f"{tmp_path}/journal.log"))
    )
    assert stored.trials[1].params == {"hardware": "edge-npu", "edge-npu:array_size": 8}


def test_bases_take_turns_and_resume_exactly(quick, tmp_path):
    chips = ["isaac", wb.load_hardware("isaac", cell_bits=4), "puma"]
    options = {"hardware": chips, "space": [analytic.SPACE, analytic.SPACE, {}]}
    whole = quick(trials=61, **options)
    assert whole.results["hardware"].value_counts().to_dict() == {"isaac": 30, "isaac (2)": 30, "puma": 1}
    quick(trials=44, out=tmp_path, **options)
    pd.testing.assert_frame_equal(quick(trials=61, out=tmp_path, **options).results, whole.results)
    assert shares([400, 1, None], 61) == [30, 1, 30]


def test_widths_vary_for_the_models_that_have_those_layers(both):
    first = wb.evaluate(both[0], "isaac").layers.query("crossbar_count > 0")["layer"].iloc[-2]
    study = wb.sweep(both[0], "isaac", {f"{first}:weight_bits": [4, 16]}, objectives=["snr_db", "energy_pj"])
    for row in study.results.to_dict("records"):
        alone = wb.evaluate(
            both[0], "isaac", layer_bits={first: {"weight_bits": row[f"{first}:weight_bits"]}}, snr=True
        )
        assert (row["snr_db"], row["energy_pj"]) == (alone.metrics["snr_db"], alone.metrics["energy_pj"])
    assert study.results["snr_db"].is_monotonic_increasing and len(study.front) == 2


@pytest.mark.parametrize(
    ("name", "changes"), [("isaac", {"chip_count": 3}), ("digital-cim", {}), ("edge-npu", {}), ("systolic-16", {})]
)
def test_the_area_is_known_before_compiling(lenet, name, changes):
    chip = wb.load_hardware(name, **changes)
    study = wb.Study(lenet, chip, {"batch": [1]}, objectives=["latency_ms", "area_mm2"], limits={"area_mm2": 1})
    assert area_mm2(chip) == pytest.approx(wb.evaluate(lenet, chip).metrics["area_mm2"], rel=1e-12)
    (latency, area), violation = study._job.foresee({"batch": 1})
    assert latency is None and area == pytest.approx(violation)  # both are the logarithm of the area over 1 mm²


def command(words):
    with pytest.raises(SystemExit) as ended:
        cli.main(words)
    return ended.value.code


def test_the_command_asks_the_same(both, tmp_path, capsys):
    words = "sweep lenet cifar10_cnn --hw digital-cim --hw edge-npu --vary digital-cim:core_count=8,16 "
    words += "--vary array_size=8,16 --set edge-npu:core_count=2 --tie vector_width=core_count*8 --where array_size>8 "
    words += "--derive edp=energy_pj*latency_ms --objective edp --limit lenet:latency_ms=5 --rate lenet=10 --rate 30 "
    status = command([*words.split(), "--robustness", "--json", "--out", str(tmp_path)])
    printed = json.loads(capsys.readouterr().out)
    assert (status, printed["trials"], len(printed["robustness"])) == (0, 3, 3)
    assert sum(row["front_share"] for row in printed["robustness"]) == pytest.approx(1)  # one objective, one winner
    same = wb.Study(
        both,
        ["digital-cim", wb.load_hardware("edge-npu", core_count=2)],
        KINDS,
        tied={"vector_width": "core_count * 8"},
        where="array_size > 8",
        derived={"edp": "energy_pj * latency_ms"},
        objectives=["edp"],
        limits={"latency_ms": {"lenet": 5}},
        rate_samples_s={"lenet": 10, "cifar10_cnn": 30},
        out=tmp_path,
    )
    assert same.trial_count == 3


def test_the_record_of_chips_with_nothing_varied_is_a_command_that_runs(lenet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = wb.sweep(lenet, ["edge-npu", "nvdla"], {}, layer_bits={"conv*": {"weight_bits": 4}}, progress=False)
    assert command(shlex.split(study.provenance().command)[1:]) == 0
    assert list(wb.load_sweep("sweep-again").results["energy_pj"]) == list(study.results["energy_pj"])
    assert command(["sweep", "lenet", "--hw", "nvdla", "--out", "one"]) == 2


def test_a_longer_run_renews_the_file_of_robustness(tmp_path):
    words = ["sweep", "lenet", "--hw", "edge-npu", "--vary", "array_size=8,16,32", "--out", str(tmp_path)]
    assert command([*words, "--trials", "1", "--robustness"]) == command(words) == 0
    assert list(pd.read_csv(tmp_path / "robustness.csv")["trial"]) == [0, 1, 2]


@pytest.mark.parametrize(
    ("space", "fixed"),
    [({"*:weight_bits": [4, 8]}, {"conv1": {"weight_bits": 8}}), ({"conv1:weight_bits": 8, "*:weight_bits": 4}, None)],
)
def test_a_width_that_the_space_overrides_everywhere_is_warned_of(lenet, space, fixed):
    with pytest.warns(wb.WorkbenchWarning, match="conv1:weight_bits changes nothing"):
        wb.Study(lenet, "edge-npu", space, layer_bits=fixed)


@pytest.mark.filterwarnings("error::workbench.WorkbenchWarning")
def test_widths_in_another_order_are_another_sweep(lenet, tmp_path):
    space = {"conv*:weight_bits": [4], "*1:weight_bits": [8]}
    wb.sweep(lenet, "edge-npu", space, layer_bits={"*": {"weight_bits": 6}}, out=tmp_path, progress=False)
    with pytest.raises(wb.InputError, match="order of the widths"):
        wb.Study(lenet, "edge-npu", dict(reversed(space.items())), layer_bits={"*": {"weight_bits": 6}}, out=tmp_path)


def test_a_figure_takes_a_tied_field_and_refuses_text(lenet):
    space = {"array_size": [8, 16], "dataflow": ["output"], "conv[1_2]:activation_bits": [8]}
    study = wb.sweep(lenet, "edge-npu", space, tied={"core_count": "array_size / 4"}, progress=False)
    assert sorted(x for trace in wb.views.plot_front(study, "core_count").data for x in trace.x) == [2, 4]
    with pytest.raises(wb.InputError, match="dataflow is text"):
        wb.views.plot_front(study, "dataflow")
    assert "Activation bits of conv[1_2]" in str(study)


def test_a_word_that_lost_its_quotes_in_the_shell_is_named(lenet):
    with pytest.raises(wb.InputError, match="needs quotes"):
        wb.Study(lenet, "edge-npu", {"array_size": [8]}, where="dataflow != weight")


def test_a_model_that_is_left_without_a_rate_is_named():
    with pytest.warns(wb.WorkbenchWarning, match="No rate is given for cifar10_cnn"):
        wb.Study(["lenet", "cifar10_cnn"], "edge-npu", {"core_count": [1, 2]}, rate_samples_s={"lenet": 5})
