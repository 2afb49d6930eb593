"""Traces that plotly would draw as pixels, or that only colour tells apart, as plain lines and bars."""

from typing import Any

import numpy as np

from workbench.core import units
from workbench.core.errors import InputError
from workbench.views import style

Part = dict[str, Any]  # a trace or a layout, as plain data

CELLS = "cells"  # the `meta` of a heat map's bars, and of the text on them
_MOST_KEYS = 40
_TINTS = ("#f0f0f0", "#b4b4b4", "#d4d4d4", "#969696")  # of numbered tiles, all light enough for black text


def flattened(traces: list[Part], layout: Part) -> list[Part]:
    """Only `scatter` and `bar` traces. The layout is changed to suit."""
    flat: list[Part] = []
    for trace in traces:
        kind = trace["type"]
        if trace.get("visible", True) is not True:
            continue
        if kind == "parcoords":
            flat += _parallel(trace, layout)
        elif kind == "heatmap":
            flat += _cells(trace, traces, layout)
        elif kind in ("scatter", "scattergl"):
            flat.append(_spans(trace, layout) if _is_spans(trace) else trace | {"type": "scatter"})
        elif kind == "bar":
            flat.append(trace)
        else:
            raise InputError(f"A {kind} trace cannot be drawn for a paper. Use the figure's own `write_image`.")
    return flat


def _is_spans(trace: Part) -> bool:
    """Whether it is level pieces of line with gaps between them. Dashes would read as pauses there."""
    y = np.asarray(trace.get("y", ()))
    is_broken = y.dtype.kind == "f" and len(y) > 0 and len(y) % 3 == 0 and np.isnan(y[2::3]).all()
    return bool(trace.get("mode") == "lines" and is_broken and (y[::3] == y[1::3]).all())


def _spans(trace: Part, layout: Part) -> Part:
    x, layout["barmode"] = np.asarray(trace["x"]), "overlay"
    bars = {"base": x[::3], "x": x[1::3] - x[::3], "y": trace["y"][::3], "width": 0.85, "orientation": "h"}
    return {"type": "bar", "name": trace.get("name"), "marker": {"color": trace.get("line", {}).get("color")}, **bars}


def _cells(trace: Part, traces: list[Part], layout: Part) -> list[Part]:
    z = np.asarray(trace["z"], float)
    rows, columns = np.nonzero(np.isfinite(z))
    layout["barmode"] = "overlay"
    for side in "xy":
        axis = layout.setdefault(f"{side}axis", {})
        if side in trace:
            axis |= {"tickvals": list(range(len(trace[side]))), "ticktext": list(map(str, trace[side]))}
    marker = {"color": z[rows, columns], "colorbar": trace.get("colorbar", {}), "showscale": True}
    marker |= {f"c{end}": trace[f"z{end}"] for end in ("min", "max") if f"z{end}" in trace}
    is_dark = np.zeros(len(rows), bool)
    if trace.get("showscale") is False:
        marker = _tiles(trace, z[rows, columns], traces, layout)
    elif len(rows):
        low, high = trace.get("zmin", np.nanmin(z)), trace.get("zmax", np.nanmax(z))
        is_dark = z[rows, columns] - low > 0.52 * (high - low)
    bars = {"x": columns, "base": rows - 0.47, "y": np.full(len(rows), 0.94), "width": 0.94, "marker": marker}
    parts = [{"type": "bar", **bars}]
    if trace.get("texttemplate") and "text" in trace:
        words = {"text": np.asarray(trace["text"], object)[rows, columns].tolist(), "mode": "text"}
        inks = {"color": np.where(is_dark, "white", "black").tolist()}
        parts.append({"type": "scatter", "x": columns, "y": rows, "textfont": inks, **words})
    return [part | {"showlegend": False, "meta": CELLS} for part in parts]


def _tiles(trace: Part, values: np.ndarray, traces: list[Part], layout: Part) -> Part:
    """Cells whose colour is a name and no amount. Their numbers identify them, and tints only part neighbours."""
    colors = [color for _, color in trace.get("colorscale", ())]
    if len(set(colors)) < 2:
        return {"color": "white", "line": {"color": "#c8c8c8", "width": 0.5}}
    keys = [each for each in traces if each["type"] == "scatter" and each.get("marker", {}).get("color") in colors]
    for key in keys:
        key["marker"] |= {"color": _TINTS[colors.index(key["marker"]["color"]) % len(_TINTS)], "size": 11}
        key |= {"meta": CELLS, "showlegend": len(keys) <= _MOST_KEYS}
    if len(keys) > _MOST_KEYS and trace.get("texttemplate"):
        layout["annotations"] = [style.note("Layers are numbered in their order, from 0", 0.5, 0, yanchor="top")]
    return {"color": [_TINTS[int(value) % len(_TINTS)] for value in values]}


def _parallel(trace: Part, layout: Part) -> list[Part]:
    """Each axis is a row, since a column has height to spare and no width."""
    places, notes, rules = [], [], []
    for row, axis in enumerate(trace["dimensions"]):
        values = np.asarray(axis["values"], float)
        ticks = np.asarray(axis.get("tickvals", np.linspace(np.nanmin(values), np.nanmax(values), 4)), float)
        low, high = np.nanmin([*values, *ticks]), np.nanmax([*values, *ticks])
        placed = (
            (np.append(values, ticks) - low) / (high - low) if high > low else np.full(len(values) + len(ticks), 0.5)
        )
        places.append(placed[: len(values)])
        rules.append({"type": "line", "x0": 0, "x1": 1, "y0": row, "y1": row, "line": {"width": 0.8}})
        for x, words in zip(placed[len(values) :], axis.get("ticktext", map(units.number, ticks)), strict=True):
            rules.append({"type": "line", "x0": x, "x1": x, "y0": row - 0.07, "y1": row + 0.07, "line": {"width": 0.8}})
            look = {"yanchor": "bottom", "yshift": 3, "showarrow": False}
            look["xanchor"] = {0: "left", 1: "right"}.get(round(x, 6), "center")
            notes.append({"x": x, "y": row, "text": words, "name": "tick", **look})
    count, lines = len(places), np.column_stack([*places, np.full(len(places[0]), np.nan)])
    labels = [axis.get("label", "") for axis in trace["dimensions"]]
    layout |= {
        "xaxis": {"visible": False, "range": [-0.04, 1.02]},
        "yaxis": style.row_axis(count, list(range(count)), labels, 12) | {"showline": False, "ticks": ""},
        "shapes": rules,
        "annotations": [*notes, *layout.get("annotations", ())],
        "meta": {"row_pixels": 46},
    }
    marked = np.broadcast_to(np.asarray(trace.get("line", {}).get("color", 0)) == 1, len(lines))
    groups = ("Other designs", ~marked, "#bcbcbc", 0.6), ("Pareto front", marked, "black", 0.9)
    return [
        {"type": "scatter", "mode": "lines", "name": name, "line": {"color": color, "width": width, "dash": "solid"}}
        | {"x": lines[chosen].ravel(), "y": np.tile([*range(count), np.nan], chosen.sum())}
        for name, chosen, color, width in groups
        if chosen.any()
    ]
