import math
import shutil
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pytest

import workbench as wb
from workbench.search import front as fronts
from workbench.search.asking.formula import Formula
from workbench.search.goals import Goals
from workbench.search.job import Outcome
from workbench.search.reading.robustness import robustness

PHI = NormalDist().cdf


def design(latency_ms=1.0, **areas):
    """Each component is known within a factor of 2, and takes as many pJ as mm²."""
    total = sum(areas.values())
    row = {"status": "ok", "latency_ms": latency_ms, "area_mm2": total, "energy_pj": total, "product": total**2}
    parts = {name: [area, area] for name, area in areas.items()}
    return Outcome({}, {}, [row], parts=[parts], spreads=dict.fromkeys(areas, [2, 2]), terms=[{}])


def shares(designs, front, objectives=("area_mm2",), limits=None, **derived):
    goals = Goals.checked(objectives, limits, None, ["net"], {x: Formula(text, x) for x, text in derived.items()})
    return robustness(goals, dict(enumerate(designs)), front, 2000, 0)


def test_a_limit_one_spread_away_is_kept_in_five_draws_of_six():
    table = shares([design(adc=10), design(adc=20), design(adc=80)], [0], limits={"area_mm2": 20})
    assert list(table["within_limits_share"]) == pytest.approx([PHI(1), 0.5, PHI(-2)], abs=0.001)
    assert list(table["front_share"]) == pytest.approx([PHI(1), 0, 0], abs=0.001)  # every design has the same draw


def test_designs_of_other_parts_can_change_places():
    table = shares([design(adc=10), design(array=20), design(array=900)], [0])
    assert list(table["front_share"]) == pytest.approx([PHI(0.5**0.5), PHI(-(0.5**0.5)), 0], abs=0.02)
    assert table["twin"][0] == 1 and table["twin"][1:].isna().all()


def test_designs_that_differ_in_time_or_in_the_same_part_are_told_apart():
    both = "area_mm2", "latency_ms"
    assert shares([design(2, adc=10), design(1, array=11)], [0, 1], both)["twin"].isna().all()
    assert shares([design(1.01, adc=10), design(1, adc=11)], [0, 1], both)["twin"].isna().all()
    assert list(shares([design(1.01, adc=10), design(1, array=11)], [0, 1], both)["twin"]) == [1, 0]


def test_a_derived_column_is_worked_out_again():
    table = shares([design(adc=10)], [0], ["product"], {"product": 200}, product="area_mm2 * energy_pj / latency_ms")
    assert table["within_limits_share"][0] == pytest.approx(PHI(0.5**0.5), abs=0.02)  # two errors of their own


def test_real_chips_agree_with_plain_draws_on_their_results(lenet):
    space = {"digital-cim": {"core_count": [4, 32]}, "edge-npu": {"shared_memory_bytes": [2**20, 2**25]}}
    study = wb.sweep(lenet, list(space), space, objectives=["energy_pj", "area_mm2"], limits={"area_mm2": 60})
    rng, errors, draws = np.random.default_rng(1), {}, 20_000
    costs = np.zeros((4, 2, draws))
    for trial in range(4):
        chip = study.design(trial)
        for name, *figures in wb.evaluate(lenet, chip).components.iloc[:, :3].itertuples(index=False):
            error = errors.setdefault(name, rng.normal(size=(2, draws)))
            costs[trial] += np.c_[figures] * np.c_[list(chip._spreads()[name])] ** error
    within = costs[:, 1] <= 60
    on_front = [within[n] & ~(within & (costs < costs[n]).all(axis=1)).any(axis=0) for n in range(4)]
    table = study.robustness()
    assert list(table["within_limits_share"]) == pytest.approx(within.mean(axis=1), abs=0.04)
    assert list(table["front_share"]) == pytest.approx(np.mean(on_front, axis=1), abs=0.04)
    assert ((table["front_share"] > 0.1) & (table["front_share"] < 0.9)).any()
    figure = wb.views.plot_front(study)
    assert "known error" in figure.layout.xaxis.title.text and "Front share" in figure.data[-3].hovertext[0]
    assert "known error" not in wb.views.plot_front(study, robustness=False).layout.xaxis.title.text


@pytest.mark.parametrize("name", ["version-1", "version-1-own-model"])
def test_a_released_sweep_is_evaluated_again_and_stays_as_it_is(tmp_path, name):
    folder = shutil.copytree(Path(__file__).parent / "stored" / name, tmp_path / name)
    before = {file: file.read_bytes() for file in folder.iterdir()}
    study = wb.load_sweep(folder)
    with pytest.warns(wb.WorkbenchWarning, match="earlier cost models"):
        table = study.robustness(progress=False)
    assert list(table["trial"]) == list(study.results["trial"].unique())
    assert (table["front_share"][table["on_front"]] > 0).all() and (table["within_limits_share"] > 0).any()
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


@pytest.mark.parametrize("width", [1, 2, 3, 5])
def test_small_and_large_tables_have_the_same_front(monkeypatch, width):
    costs = np.random.default_rng(width).integers(0, 9, (300, width)).astype(float)
    costs[:, 0] = costs[:, 0] // 4 - costs[:, 1:].sum(axis=1)
    small = list(fronts.non_dominated(costs))
    monkeypatch.setattr(fronts, "_MOST_FOR_SETS", 0)
    assert small == list(fronts.non_dominated(costs)) != []


def test_hardware_without_a_known_error_says_so(lenet):
    study = wb.sweep(lenet, "l40s", {"batch": [8, 16]}, progress=False)
    with pytest.raises(wb.InputError, match="no known error"):
        study.robustness()
    assert not math.isnan(wb.views.plot_front(study).data[0].x[0])
