import itertools
import math

import numpy as np
import pandas as pd
import pytest

import workbench as wb
from workbench.search.front import non_dominated
from workbench.search.goals import BROKEN, TOO_SMALL
from workbench.search.samplers import bayes, history, make_sampler
from workbench.search.samplers.base import Foresight
from workbench.search.samplers.gains import Unbeaten
from workbench.search.samplers.regression import Process
from workbench.search.space import Choices, Interval, Space

NPU = {"core_count": range(1, 17), "array_size": range(8, 129, 8), "shared_memory_bytes": [2**n for n in range(18, 26)]}


def search(space, evaluate, objectives, trials, *, stored=(), lag=1, where=None, foresee=None):
    """The points of a sweep, in the driver's order of calls."""
    sampler, points = make_sampler("bayes", space, 0, where, objectives, trials, len(stored), foresee), list(stored)
    for point in stored:
        sampler.take(point)
    for number in range(trials):
        if number >= lag:
            sampler.tell(number - lag, *evaluate(points[number - lag]))
        if number < len(stored):
            sampler.replay(number, points[number])
        else:
            points.append(sampler.ask(number))
    return points


@pytest.mark.parametrize("objectives", [1, 2, 3, 5])
def test_a_certain_gain_is_the_count_of_cells_that_it_newly_beats(objectives):
    rng = np.random.default_rng(objectives)
    found, candidates = rng.integers(2, 7, (12, objectives)), rng.integers(0, 8, (30, objectives))
    cells = np.array(list(itertools.product(range(6), repeat=objectives)))
    left = cells[~(found[:, None] <= cells).all(axis=2).any(axis=0)]
    unbeaten = Unbeaten.everything(objectives)
    for scores in found:
        unbeaten = unbeaten.without(scores)
    gains = unbeaten.gains(candidates, np.zeros(candidates.shape), np.full(objectives, 6))
    assert gains.any() and gains == pytest.approx((candidates[:, None] <= left).all(axis=2).sum(axis=1))


def test_a_model_follows_a_bend_and_passes_over_an_idle_knob():
    known, unseen = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 40, 3))
    model = Process(3)
    model.fit(known, np.logaddexp(6 * known[:, 0], -4 * known[:, 1]))
    mean, deviation = model.predict(unseen)
    errors = np.abs(mean - np.logaddexp(6 * unseen[:, 0], -4 * unseen[:, 1]))
    assert np.median(errors) < 0.02 and (errors < 4 * deviation).all()


def test_the_default_finds_a_front_at_the_edge_of_what_fits_from_3_percent():
    def evaluate(point):
        cores, size, width = point["cores"], point["size"], point["width"]
        if cores * size < 100:
            return None, TOO_SMALL + math.log(100 / (cores * size))
        waste = {"lean": 1, "fat": 1.5, None: 2}[point["kind"]]
        return [math.log(1 / cores + 1 / width), math.log(waste * cores * (size + width))], 0.0

    powers = Choices(tuple(2**n for n in range(9)))
    space = Space({"cores": powers, "size": powers, "width": powers, "kind": Choices(("fat", None, "lean"))})

    def front(points):
        scores = np.array([scores for scores, _ in map(evaluate, points) if scores])
        return set(map(tuple, scores[non_dominated(scores)]))

    true = front(space.point(space.nth(index)) for index in range(space.size))
    assert len(front(search(space, evaluate, 2, space.size * 3 // 100)) & true) >= 0.8 * len(true) > 10


@pytest.mark.parametrize(("objectives", "lag"), [(1, 1), (3, 8), (6, 1)])
def test_a_huge_space_resumes_alike_with_a_bounded_memory(monkeypatch, objectives, lag):
    monkeypatch.setattr(history, "MEMORY", 24)
    monkeypatch.setattr(history, "KEPT_FRONT", 12)
    monkeypatch.setattr(bayes, "RENEW_EVERY", 16)
    sizes, fit = [], Process.fit
    monkeypatch.setattr(Process, "fit", lambda self, *data: (sizes.append(len(data[0])), fit(self, *data)))
    axes = {"count": Interval(1, 10**12, True, True), "noise": Interval(0.0, 1.0, False, False)}
    space = Space(axes | {"bits": Choices((None, 8, 0, 4)), "on": Choices((False, True)), "fixed": Choices(("x",))})

    def evaluate(point):
        if point["bits"] == 8 and point["on"]:
            return None, BROKEN
        scores = [math.cos(n) * math.log(point["count"]) + math.sin(2 * n) * point["noise"] for n in (0, 3, 1, 2)]
        return [*scores, 0.0, -math.inf if point["on"] else 1e9][:objectives], max(point["noise"] - 0.8, 0)

    def where(point):
        return point["count"] % 3 != 0

    def foresee(point):
        return Foresight([math.log(point["count"]), *[None] * (objectives - 1)], max(0.3 - point["noise"], 0))

    options = {"lag": lag, "where": where, "foresee": foresee}
    whole = search(space, evaluate, objectives, 44, **options)
    assert len(set(map(space.place, whole))) == 44
    assert all(space.holds(point) and where(point) and point["noise"] >= 0.3 for point in whole)
    assert max(sizes) <= 128 and sizes.count(24) > 5
    assert search(space, evaluate, objectives, 44, stored=whole[:37], **options) == whole


def test_a_design_over_the_area_limit_costs_no_trial(lenet, tmp_path):
    options = {"limits": {"area_mm2": 5}, "progress": False}
    study = wb.sweep(lenet, "edge-npu", NPU, trials=30, **options)
    assert study.sampler == "bayes" and study.results["within_limits"].all()
    assert not wb.sweep(lenet, "edge-npu", NPU, trials=30, sampler="nsga2", **options).results["within_limits"].all()
    for trials in 14, 30:
        resumed = wb.sweep(lenet, "edge-npu", NPU, trials=trials, out=tmp_path, **options)
    pd.testing.assert_frame_equal(resumed.results[list(NPU)], study.results[list(NPU)])


def test_if_every_design_is_over_it_the_nearest_is_named(lenet):
    with pytest.warns(wb.WorkbenchWarning, match="nearest, trial .* against a limit of 0.01"):
        results = wb.sweep(lenet, "edge-npu", NPU, limits={"area_mm2": 0.01}, trials=15, progress=False).results
    assert len(results) == 15 and not results["within_limits"].any()
    assert list(results.loc[results["area_mm2"].idxmin(), list(NPU)]) == [1, 8, 2**18]
