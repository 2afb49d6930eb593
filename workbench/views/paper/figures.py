"""Any figure as a file of a true size, in black and greys."""

import os
from collections.abc import Sequence
from numbers import Real
from typing import Any

import plotly.graph_objects as go

from workbench.core.errors import InputError
from workbench.storage.files import save_as, user_path
from workbench.storage.keys import as_number
from workbench.views.paper import browser, grey, vector

FORMATS = ("pdf", "svg", "png")
WIDTHS_MM = {"column": 86.0, "page": 178.0}
_LEAST_MM, _MOST_MM = 60, 600
_PIXEL_MM = 0.6 * 25.4 / 72  # so that plotly's text of 12 pixels is 7.2 pt
_FONT = {"family": "Helvetica, Arial, 'Liberation Sans', sans-serif", "size": 12, "color": "black"}
_ROW_PIXELS, _BAR_PIXELS, _THIN_ROW_PIXELS, _MOST_PIXELS = 15, 14, 7, 420
_AXIS = {
    "automargin": False,
    "showline": True,
    "linecolor": "black",
    "gridcolor": "#e2e2e2",
    "gridwidth": 0.6,
    "zeroline": False,
    "ticks": "outside",
    "ticklen": 3,
    "tickcolor": "black",
}


def save_figure(figure: go.Figure, path: str | os.PathLike[str], *, width: str | float = "column") -> None:
    """Write a figure for a paper, in greys and with text of 7.2 pt. It needs the extra `paper`, and Chrome or Chromium.

    Parallel coordinates run from top to bottom. Too many series for the fills, such as a timeline's layers, are shaded
    in order from dark to light. Tick labels that would meet are thinned.

    Args:
        figure: any figure of `wb.views`.
        path: ends in `.pdf` or `.svg`, which are vectors, or in `.png` (600 dpi).
        width: `column` (86 mm), `page` (178 mm), or from 60 to 600 millimetres. The height follows from what is drawn.
    """
    suffix = user_path(path).suffix.lower()[1:]
    if suffix not in FORMATS:
        raise InputError(f"Cannot tell the format of {path}: end its name in .pdf, .svg or .png.")
    save_as(path, figure_files([figure], suffix, width)[0])


def figure_files(figures: Sequence[go.Figure], suffix: str, width: str | float = "column") -> list[bytes]:
    """The content of a file for each figure, in one of `FORMATS`. Starting the browser is most of the time."""
    width_mm = millimetres(width)
    return browser.drawn([_drawing(figure, width_mm) for figure in figures], suffix)


def millimetres(width: Any) -> float:
    name = width.strip().lower() if isinstance(width, str) else ""
    size = width if isinstance(width, Real) else WIDTHS_MM.get(name, as_number(name.removesuffix("mm").strip()))
    if not _LEAST_MM <= float(size) <= _MOST_MM:
        raise InputError(
            f"width must be column, page, or millimetres from {_LEAST_MM} to {_MOST_MM}, not {width!r:.80}."
        )
    return float(size)


def _drawing(figure: go.Figure, width_mm: float) -> dict[str, Any]:
    """What `draw.js` takes."""
    if not isinstance(figure, go.Figure):
        raise InputError(f"Give a figure, as the `plot_` functions return, not a {type(figure).__name__}.")
    layout = figure.layout.to_plotly_json()  # copies, as the traces are
    traces = vector.flattened([trace.to_plotly_json() for trace in figure.data], layout)
    hatches = grey.restyle(traces, layout)
    _one_font([traces, layout])
    width = width_mm / _PIXEL_MM
    for name in {f"{side}axis{trace.get(f'{side}axis', side)[1:]}" for trace in traces for side in "xy"}:
        layout.setdefault(name, {})
    layout |= {
        "template": {"layout": {"xaxis": _AXIS, "yaxis": _AXIS}},
        "font": _FONT,
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
    }
    plot_height = _plot_height(traces, layout, width)
    sizes = {"width": width, "plotHeight": plot_height, "pixelMm": _PIXEL_MM}
    return {"data": traces, "layout": layout, "hatches": hatches, **sizes}


def _plot_height(traces: list[dict[str, Any]], layout: dict[str, Any], width: float) -> float:
    """In pixels, between the axes. Every named row gets a line of text."""
    usual, axis = min(0.55 * width, 150 + 0.2 * width), layout.get("yaxis", {})
    if not traces:
        return 40
    if axis.get("scaleanchor"):
        return 0.85 * min(width, 520)
    bars = [trace for trace in traces if trace["type"] == "bar" and trace.get("orientation") == "h"]
    names = {name for trace in bars for name in trace.get("y", ()) if isinstance(name, str)}
    least = min(_THIN_ROW_PIXELS * grey.row_count(bars), _MOST_PIXELS * (1.6 if "ticktext" in axis else 1))
    if rows := len(axis.get("ticktext", names)):
        side_by_side = len({trace.get("offsetgroup", id(trace)) for trace in bars if "xaxis" not in trace})
        is_grouped = layout.get("barmode", "group") == "group" and side_by_side > 1
        pitch = _BAR_PIXELS * side_by_side / (1 - layout.get("bargap", 0.2)) if is_grouped else _ROW_PIXELS
        return max(rows * max(pitch, layout.get("meta", {}).get("row_pixels", 0)), min(usual, rows * 36), least)
    panels = {tuple(each.get("domain", ())) for name, each in layout.items() if name.startswith("yaxis")}
    return max(usual * max(1, 0.7 * len(panels)), least)


def _one_font(part: Any) -> None:
    """Take away every size and family, so that all text inherits the page's."""
    for name, each in part.items() if isinstance(part, dict) else enumerate(part):
        if str(name).endswith("font"):
            part[name] = {"color": each["color"]} if "color" in each else {}
        elif isinstance(each, dict | list | tuple):
            _one_font(each)
