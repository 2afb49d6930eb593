import numpy as np
import pytest

import workbench as wb
from tests.views.samples import HOSTILE, hostile_model
from tests.widgets.test_explorer_state import press
from workbench.hardware import preset_names


def test_the_bars_are_the_layers_counts():
    counts = wb.analyze("lenet")
    figure = wb.views.plot_counts(counts, ["macs"])
    assert figure.layout.xaxis.title.text == "MACs<br>(thousands)"
    assert sum(sum(trace.x) for trace in figure.data) == pytest.approx(416.520)


@pytest.mark.parametrize("preset", preset_names())
def test_every_preset_has_a_roofline_with_the_layers_on_it(preset):
    chip = wb.load_hardware(preset)
    roof, (_, *points) = chip.roofline(), wb.views.plot_roofline(wb.analyze("lenet"), preset).data
    for trace in points:
        np.testing.assert_allclose(trace.y * 1e12, np.minimum(roof.peak_flops_s, trace.x * roof.memory_bytes_s))


def test_isaacs_roofline_is_its_crossbars_and_links():
    chip = wb.load_hardware("isaac")
    weights = 168 * 96 * 128 * 128 // 8
    assert chip.roofline().peak_flops_s == pytest.approx(2e9 * weights / chip.costs().multiply_ns(16))
    assert chip.roofline().memory_bytes_s == pytest.approx(25.6e9)


def test_growth_has_a_line_for_each_size_of_the_other_dimension():
    table = wb.analyze("lenet", free=["batch", "width"]).grid(batch=[1, 2, 4], width=[6, 12])
    first, second = wb.views.plot_growth(table, ["macs"]).data
    assert (first.name, second.name) == ("width=6", "width=12")
    np.testing.assert_allclose(first.y, np.array([1, 2, 4]) * 0.41652)


def test_names_stay_text():
    counts = wb.analyze(hostile_model())
    assert HOSTILE not in str(wb.views.plot_counts(counts).to_dict()) + counts._repr_html_()


def test_the_explorers_tab_follows_its_controls(tmp_path):
    explorer = wb.Explorer("lenet", results=tmp_path)
    press(explorer, "Workload")
    panel, figures = explorer._panels["Workload"], []
    assert "61,706" in panel._totals.html
    panel._plot.show = figures.append
    press(explorer, "Roofline")
    assert figures[-1].layout.annotations[1].text.startswith("isaac: 36.4 TFLOP/s")
    press(explorer, "Growth")
    panel._along.value = "image"
    explorer._session.wait(everything=True)
    assert figures[-1].data[0].x == (16, 32, 64, 128, 256, 512)  # LeNet's kernels do not fit a smaller image.
    assert not explorer._session.alert
