import re
import sys
from xml.etree import ElementTree

import pandas as pd
import plotly.graph_objects as go
import pytest

import workbench as wb
from tests.views.samples import HOSTILE, hostile_model
from workbench import views
from workbench.views.paper import figures

SVG = "{http://www.w3.org/2000/svg}"
DESIGNS = pd.DataFrame(
    {"trial": range(4), "rows": [1, 1, 2, 2], "banks": [1, 2, 1, 2], "model": "m", "status": "ok"}
    | {"latency_ms": [4.0, 3, 2, 1], "energy_pj": [1.0, 5, 2, 3]}
)


def drawing(figure):
    return figures._drawing(figure, 86)


def test_a_pdf_is_one_vector_page_of_a_columns_width(chromium, monkeypatch, tmp_path):
    monkeypatch.setenv("BROWSER_PATH", chromium)
    figure = views.plot_heat_map(DESIGNS)
    before = figure.to_json()
    views.save_figure(figure, tmp_path / "new" / "map.PDF")
    pdf = (tmp_path / "new" / "map.PDF").read_bytes()
    (width_pt,) = re.findall(rb"/MediaBox \[0 0 ([\d.]+)", pdf)
    assert float(width_pt) == pytest.approx(86 / 25.4 * 72, abs=0.5)
    assert b"/Subtype /Image" not in pdf and figure.to_json() == before


def test_an_svg_has_its_size_in_millimetres_and_grey_text_of_7_points(chromium, monkeypatch):
    monkeypatch.setenv("BROWSER_PATH", chromium)
    (content,) = figures.figure_files([views.plot_layers(wb.evaluate(hostile_model(), "edge-npu"))], "svg", "100 mm")
    root = ElementTree.fromstring(content)
    pixel_pt = 100 / 25.4 * 72 / float(root.get("viewBox").split()[2])
    sizes = {float(re.search(r"font-size: ([\d.]+)px", text.get("style"))[1]) for text in root.iter(f"{SVG}text")}
    assert root.get("width") == "100mm" and all(7 <= size * pixel_pt <= 8 for size in sizes)
    assert all(r == g == b for r, g, b in re.findall(rb"rgb\((\d+), (\d+), (\d+)\)", content))
    assert not {each.tag for each in root.iter()} & {SVG + tag for tag in ("image", "script", "a", "pattern")}
    assert HOSTILE[-12:] in "".join(root.itertext())


def test_series_differ_without_colour():
    bars = drawing(go.Figure([go.Bar(x=[1], y=[1], name=str(n)) for n in range(12)]))["data"]
    assert len({bar["marker"]["color"] for bar in bars}) == 12
    lines = drawing(go.Figure([go.Scattergl(x=[1, 2], y=[n, n], name=str(n)) for n in range(6)]))["data"]
    assert {line["type"] for line in lines} == {"scatter"}
    assert len({line["marker"]["symbol"] for line in lines}) == len({line["line"]["dash"] for line in lines}) == 6


def test_parallel_coordinates_become_lines_through_the_same_values():
    others, _ = drawing(views.plot_parallel(DESIGNS))["data"]
    # Trial 1 alone is beaten: the fewer rows, the more banks, 3 ms of 1 to 4, and the most energy.
    assert list(others["x"][:4]) == pytest.approx([0, 1, 2 / 3, 1])


def test_what_is_wrong_or_missing_is_named(monkeypatch, tmp_path):
    figure, path = views.plot_front(DESIGNS), tmp_path / "front.pdf"
    for call, words in (
        (lambda: views.save_figure(figure, tmp_path / "front.eps"), ".pdf, .svg or .png"),
        (lambda: views.save_figure(figure, path, width=3.4), "millimetres"),
        (lambda: views.save_figure(figure, path, width="wide"), "column, page"),
        (lambda: views.save_figure(DESIGNS, path), "Give a figure"),
        (lambda: views.save_figure(go.Figure(go.Scatter3d()), path), "scatter3d"),
    ):
        with pytest.raises(wb.InputError, match=words):
            call()
    monkeypatch.setenv("BROWSER_PATH", str(tmp_path / "absent"))
    with pytest.raises(wb.InputError, match="Chromium"):
        views.save_figure(figure, path)
    monkeypatch.setitem(sys.modules, "kaleido", None)
    with pytest.raises(wb.InputError, match="pip install 'kaleido"):
        views.save_figure(figure, path)
    assert not list(tmp_path.iterdir())
