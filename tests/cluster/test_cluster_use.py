"""A cluster in the explorer and in figures."""

import numpy as np
from pytest import approx

import workbench as wb
from workbench.widgets.panels.result import WHY


def test_the_explorer_shows_what_evaluate_gives(tmp_path):
    model = wb.load_model("cifar10_cnn", batch=64)
    explorer = wb.Explorer(model, "dgx-a100", results=tmp_path)
    assert explorer.result.to_dict() == wb.evaluate(model, "dgx-a100").to_dict()
    assert all(draw(explorer._session.shown).data for draw in WHY.values())


def test_the_figures_show_the_result_s_numbers(ideal, dense):
    model = dense(1000, 500, batch=8)
    one, two = (wb.evaluate(model, ideal.replace(devices_per_node=count)) for count in (1, 2))
    figure = wb.views.plot_step(two)
    assert figure.layout.yaxis.ticktext == ("devices 0–1", "links")
    (ring,) = figure.select_traces({"name": "all-reduce"})
    assert [*ring.base, *ring.x, *ring.y] == approx([8, 2.02, 1])
    (split,) = wb.views.plot_strategy(two).select_traces({"name": "by sample"})
    assert (split.base[0], split.x[0]) == (-0.5, 2)
    predicted, linear = wb.views.plot_scaling([two, one]).data
    assert np.array([predicted.y, linear.y]) == approx(np.array([[500, 8 / 10.02e-3], [500, 1000]]))
    failed = wb.evaluate(model, ideal.replace(local_memory_bytes=1))
    assert not any(plot(failed).data for plot in (wb.views.plot_step, wb.views.plot_strategy))
