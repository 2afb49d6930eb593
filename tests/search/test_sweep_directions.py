import optuna
import pandas as pd
import pytest

import workbench as wb
from tests.search.test_sweep_storage import in_optuna

SPACE = {"core_count": [2, 4, 8], "adc_count": [1, 2]}  # trial 0 is the smallest, and trial 5 the largest


@pytest.mark.parametrize(
    ("objectives", "direction", "best"),
    [
        ({"area_mm2": "maximize"}, "maximize", 5),
        ({"area_mm2": "MAX"}, "maximize", 5),
        (["area_mm2:max"], "maximize", 5),
        ("area_mm2", "minimize", 0),
        ({"throughput_samples_s": "min"}, "minimize", 0),
        (["throughput_samples_s"], "maximize", 5),
    ],
)
def test_the_direction_chooses_the_front_wherever_it_shows(quick, tmp_path, objectives, direction, best):
    quick(space=SPACE, objectives=objectives, out=tmp_path)
    study = wb.load_sweep(tmp_path)
    (column,) = study.objectives
    assert study.directions == {column: direction} and list(study.front["trial"]) == [best]
    assert f"{direction[:3].capitalize()}imises {column}." in str(study)
    assert in_optuna(tmp_path).direction == optuna.study.StudyDirection[direction.upper()]
    files = pd.read_csv(tmp_path / "results.csv"), pd.read_parquet(tmp_path / "results.parquet")
    for table in study, study.results, *files:
        assert wb.views.plot_front(table).data[-1].customdata == (best,)
        assert list(wb.views.comparison_table({"s": table}, column)["trial"]) == [best]


def test_the_heat_map_keeps_the_largest_of_a_maximised_column(quick):
    study = quick(space=SPACE | {"crossbar_count": [40, 50]}, objectives={"area_mm2": "max"})
    assert wb.views.plot_heat_map(study).data[0].z[0][0] == 2 * (1 + 0.1 * 50)


@pytest.mark.parametrize("sampler", ["bayes", "nsga2", "tpe"])
def test_a_sampler_moves_in_the_direction(quick, sampler):
    options = {"space": {"core_count": "1:1000", "adc_count": "1:100"}, "sampler": sampler, "trials": 64}
    low, high = (quick(objectives={"area_mm2": to}, **options).results["area_mm2"][-16:] for to in ("min", "max"))
    assert high.median() > 10 * low.median()


@pytest.mark.parametrize(
    ("objectives", "message"),
    [
        ({"area_mm2": "most"}, "min or max, not 'most'"),
        ({"area_mm2": 1}, "min or max"),
        (["area_mm2:max", "area_mm2"], "both minimised and maximised"),
        ({"area_mm2": "min"}, "was area_mm2:max and is now area_mm2:min"),
    ],
)
def test_a_wrong_direction_is_refused(quick, tmp_path, objectives, message):
    quick(space=SPACE, objectives={"area_mm2": "max"}, out=tmp_path)
    with pytest.raises(wb.InputError, match=message):
        quick(space=SPACE, objectives=objectives, out=tmp_path)
