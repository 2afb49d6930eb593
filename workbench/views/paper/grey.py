"""What colour told apart, told by shade, hatching, marker and dash."""

import re
from typing import Any

import numpy as np

from workbench.views import style
from workbench.views.paper.vector import CELLS, Part

# A bar's lightness, and the strokes over it. `draw.js` knows a fill by its lightness, so no two are equal.
_FILLS = (
    (64, ""),
    (254, "/"),
    (186, ""),
    (253, "/\\"),
    (252, ""),
    (187, "\\"),
    (251, "."),
    (124, ""),
    (250, "|"),
    (188, "|-"),
    (249, "-"),
    (189, "."),
)
_SYMBOLS = ("circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "star", "x", "hourglass", "bowtie")
_MARKER_FILLS = (40, 255, 160)
_DASHES = ("solid", "6px,3px", "1.5px,2.5px", "8px,3px,2px,3px", "12px,4px", "6px,2px,1.5px,2px,1.5px,2px")
_NEUTRAL = {style.INK: 105, style.FAINT: 175, style.GRID: 222}
_SCALE = [[0, "#f2f2f2"], [1, "#141414"]]
_MOST_HATCHED = 60  # rows of bars. More are too thin for strokes or an outline
_PLAIN = (20, 170, 95, 215, 135, 60)
_RAMP_KEYS = 6


def restyle(traces: list[Part], layout: Part) -> dict[str, str]:
    """Change the traces and the layout, and return the strokes with which to hatch each fill."""
    for trace in traces:
        marker = trace.setdefault("marker", {})
        if _is_scaled(marker):
            marker |= {"colorscale": _SCALE, "reversescale": False}
            if bar := marker.get("colorbar"):
                bar.update(thickness=9, outlinewidth=0.6, outlinecolor="black", xpad=6, ypad=0)
        for whisker in filter(None, map(trace.get, ("error_x", "error_y"))):
            whisker |= {"color": "black" if trace["type"] == "bar" else "#777", "thickness": 0.9}
        if isinstance(trace.get("textfont", {}).get("color"), str):
            del trace["textfont"]
    ours = [trace for trace in traces if trace.get("meta") != CELLS]
    bars = [trace for trace in ours if trace["type"] == "bar"]
    fills = _bars(bars, layout)
    _points([trace for trace in ours if trace["type"] == "scatter"], fills)
    for shape in layout.get("shapes", ()):
        shape["line"] = {"width": 1} | shape.get("line", {}) | {"color": "black"}
        if "fillcolor" in shape:
            shape |= {"fillcolor": _grey(232), "layer": "below"}
    for note in layout.get("annotations", ()):
        note |= {
            "font": {},
            "bgcolor": "white",
            "borderpad": 0 if note.get("name") == "tick" else 2,
        }  # so that no line strikes it through
        if note.get("yref") == "y domain":  # the name of an upright line, which would lie on the bars
            note |= {"y": 1, "yanchor": "bottom"}
    for name, axis in layout.items():
        if re.fullmatch(r"[xy]axis\d*", name) and "text" in axis.get("title", {}):
            axis["title"]["text"] = axis["title"]["text"].replace("coloured", "shaded")
    return {_grey(lightness): strokes for lightness, strokes in _FILLS if strokes}


def row_count(bars: list[Part]) -> int:
    """Of bars side by side, with the empty places between them."""
    places = {at for trace in bars for at in trace.get("y" if trace.get("orientation") == "h" else "x", ())}
    return len(places) if not places or any(isinstance(at, str) for at in places) else int(np.ptp([*places])) + 1


def _bars(traces: list[Part], layout: Part) -> dict[str, str]:
    """Returns the fill that stands for each colour."""
    for index, trace in enumerate(traces):
        if trace["marker"].get("color") is None:
            trace["marker"]["color"] = style.color(index)
    plain = [trace for trace in traces if isinstance(trace["marker"]["color"], str)]
    named = [trace for trace in plain if trace.get("name") and trace.get("showlegend") is not False]
    colors = list(dict.fromkeys(trace["marker"]["color"] for trace in plain))
    neutral = {color: _NEUTRAL[color] for color in colors if color in _NEUTRAL}
    # A plain grey in the legend must not look like another there.
    keyed = [neutral[color] for trace in named if (color := trace["marker"]["color"]) in neutral]
    # A stack's parts have no order that a ramp could show, so many of them are hatched however thin they are.
    is_stack = layout.get("barmode") == "stack" and len(colors) > len(_PLAIN)
    is_thin = row_count(traces) > _MOST_HATCHED and not is_stack
    offered = [(shade, "") for shade in _PLAIN] if is_thin else _FILLS
    gap = 20 if is_thin else 45
    free = [shade for shade, strokes in offered if strokes or all(abs(shade - other) > gap for other in keyed)]
    hued = [color for color in colors if color not in neutral]
    shades = neutral | {color: free[index % len(free)] for index, color in enumerate(hued)}
    fills = {color: _grey(shade) for color, shade in shades.items()}
    for trace in traces:
        marker, is_upright = trace["marker"], trace.get("orientation") != "h"
        if isinstance(marker["color"], str):
            marker["color"] = fills[marker["color"]]
        elif not _is_scaled(marker):  # a colour for each bar: a row has its name beside it, and columns come in runs
            runs = np.cumsum([False, *(np.asarray(marker["color"])[1:] != np.asarray(marker["color"])[:-1])])
            marker["color"] = [_grey(90 if is_upright and run % 2 else 180) for run in runs]
        marker |= {"opacity": 1, "line": {"color": "black", "width": 0 if is_thin else 0.5}}
        trace |= {"constraintext": "none", "cliponaxis": not ("text" in trace or "texttemplate" in trace)}
    if not is_stack and len({trace["name"] for trace in named}) > len(free) + len(keyed):
        _ramp(named, layout)
    return fills


def _ramp(traces: list[Part], layout: Part) -> None:
    """More series than fills, such as a network's layers, run from dark to light. The legend samples them."""
    shown = set(np.linspace(0, len(traces) - 1, _RAMP_KEYS).round().astype(int))
    for index, trace in enumerate(traces):
        shade = round(205 * index / (len(traces) - 1))
        while any(shade == lightness and strokes for lightness, strokes in _FILLS):
            shade += 1
        trace["marker"] |= {"color": _grey(shade), "line": {"width": 0}}
        trace["showlegend"] = index in shown
    layout["legend"] = {"title": {"text": f"{len(shown)} of {len(traces)}, in order from dark to light:"}}


def _points(traces: list[Part], fills: dict[str, str]) -> None:
    series: dict[Any, tuple[int, Any]] = {}
    for trace in traces:
        marker, line = trace["marker"], trace.setdefault("line", {})
        color, symbol = marker.get("color", line.get("color")), marker.get("symbol", "circle")
        color = color if isinstance(color, str) else None
        is_key = list(trace.get("x", ())) == [None]  # it is only in the legend
        if is_key and color in fills:
            marker |= {"color": fills[color], "symbol": "square", "size": 11, "line": {"color": "black", "width": 0.5}}
            continue
        is_series = color == style.INK and "name" in trace and "markers" in trace.get("mode", "") and not is_key
        is_open = isinstance(symbol, str) and symbol.endswith("-open")
        if is_open or (color in _NEUTRAL and not is_series):  # what stands behind the series, or points at one
            marker["color"] = line["color"] = _grey(150 if color in (style.FAINT, style.GRID) else 0)
            marker.get("line", {}).pop("color", None)
            continue
        if line.get("dash") == "solid":  # `vector` has drawn it
            continue
        key = trace.get("legendgroup") or trace.get("name") or color or id(trace)
        if key not in series:
            taken = [each for _, each in series.values() if isinstance(each, str)]
            if isinstance(symbol, str) and symbol in taken:
                symbol = min(_SYMBOLS, key=taken.count)
            series[key] = len(series), symbol
        index, marker["symbol"] = series[key]
        if not _is_scaled(marker):
            marker["color"] = _grey(_MARKER_FILLS[index % len(_MARKER_FILLS)])
        if np.ndim(marker.get("size", 7)) == 0:
            marker["size"] = min(marker.get("size", 7), 9)
        marker["line"] = {"color": "black", "width": 0.8}
        line |= {"color": "black", "width": 1.2, "dash": line.get("dash", _DASHES[index % len(_DASHES)])}
        if "fill" in trace:
            trace["fillcolor"] = "rgba(0,0,0,0.12)"


def _is_scaled(marker: Part) -> bool:
    return np.ndim(marker.get("color", 0)) == 1 and np.asarray(marker["color"]).dtype.kind in "fiu"


def _grey(lightness: int) -> str:
    return f"rgb({lightness}, {lightness}, {lightness})"
