"""The look that all figures share. Backgrounds are transparent and ink is mid grey, to suit light and dark pages."""

import html
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.core import display, units
from workbench.views.notebook import Figure

COLORS = (
    "#3b82f6",
    "#f59e0b",
    "#10b981",
    "#ef4444",
    "#8b5cf6",
    "#06b6d4",
    "#ec4899",
    "#84cc16",
    "#a16207",
    "#6366f1",
    "#fb923c",
    "#0f766e",
)
ACCENT, HIGHLIGHT = COLORS[:2]
INK = "#7b8494"
GRID = "rgba(128,136,150,0.2)"
FAINT = "rgba(128,136,150,0.45)"
CLEAR = "rgba(0,0,0,0)"
SCALE = ("#2c5fb3", "#2596be", "#2fb58b", "#a5cf4c", "#fbd23c")

CROSS = {"symbol": "x-thin-open", "color": INK}
LOG_AXIS = {"type": "log", "dtick": "D2", "minorloglabels": "complete"}
LEGEND_ON_TOP = {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"}

_AXIS = {"gridcolor": GRID, "zeroline": False, "automargin": True, "title": {"standoff": 8, "font": {"size": 12}}}
_TEMPLATE = {
    "layout": {
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": INK},
        "paper_bgcolor": CLEAR,
        "plot_bgcolor": CLEAR,
        "colorway": COLORS,
        "margin": {"l": 10, "r": 10, "t": 24, "b": 10},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
        "legend": {"font": {"size": 11}, "itemsizing": "constant"},
        "hovermode": "closest",
        "hoverlabel": {
            "bgcolor": "#232936",
            "bordercolor": INK,
            "font": {"color": "white", "size": 12},
            "align": "left",
        },
        "modebar": {"bgcolor": CLEAR, "color": FAINT, "activecolor": ACCENT},
    }
}
_LABEL_LENGTH = 22


def figure(traces: Sequence[Any], **layout: Any) -> go.Figure:
    return Figure(data=list(traces), layout={"template": _TEMPLATE, **layout})


def notice(words: str) -> go.Figure:
    """A figure that says why there is nothing to draw."""
    return figure([], annotations=[note(words, 0.5, 0.5)], xaxis={"visible": False}, yaxis={"visible": False})


def note(words: str, x: float, y: float, **more: Any) -> dict[str, Any]:
    """An annotation, placed in fractions of the plot."""
    return {"text": text(words), "xref": "paper", "yref": "paper", "x": x, "y": y, "showarrow": False, **more}


def bars(color: Any, hovers: Iterable[str], orientation: str | None = "h", **data: Any) -> go.Bar:
    marker = {"color": color, "line": {"width": 0}}
    return go.Bar(orientation=orientation, marker=marker, hoverinfo="text", hovertext=list(hovers), **data)


def points(x: Any, y: Any, hovers: Any, mode: str = "markers", kind: Any = go.Scatter, **data: Any) -> Any:
    return kind(x=x, y=y, mode=mode, hoverinfo="text", hovertext=hovers, **data)


def legend_entry(name: str, marker: dict[str, Any], **data: Any) -> go.Scatter:
    return go.Scatter(x=[None], y=[None], name=name, mode="markers", marker=marker, **data)


def color(index: int) -> str:
    return COLORS[index % len(COLORS)]


def text(value: Any) -> str:
    """Plotly reads tags, links and $TeX$ in any string, so names go through this."""
    return html.escape(str(value), quote=False).replace("$", "&#36;")


def short(name: Any) -> str:
    """The end of a long name, which is where exporters put what tells layers apart."""
    name = str(name)
    return text(name if len(name) <= _LABEL_LENGTH else "…" + name[1 - _LABEL_LENGTH :])


def layer_axis(names: pd.Series, most_ticks: int) -> dict[str, Any]:
    """A vertical axis with layer i at i, the first on top, and as many of their names as there is room for."""
    ticks = list(range(0, len(names), math.ceil(len(names) / most_ticks)))
    return row_axis(len(names), ticks, [short(name) for name in names.iloc[ticks]], 10)


def row_axis(count: int, ticks: list[int], labels: Sequence[str], font_size: int) -> dict[str, Any]:
    shown = {"tickvals": ticks, "ticktext": labels, "tickfont": {"size": font_size}}
    return {"range": [count - 0.5, -0.5], "showgrid": False, "ticklabelstandoff": 4, **shown}


def numbers(values: Any) -> np.ndarray:
    return pd.to_numeric(pd.Series(values)).to_numpy(dtype=float, na_value=np.nan)


def scaled(column: str, values: Any, title: str | None = None) -> tuple[float, str]:
    """What to divide a column by so that its values read well, and the axis title to go with it."""
    finite = np.abs(numbers(values))
    symbol, size = units.unit(column, finite[np.isfinite(finite)].max(initial=0))
    title = text(title or display.label(column))
    return size, f"{title} ({symbol})" if symbol else title


def hover(heading: Any, values: dict[str, Any], own: Collection[str] = ()) -> str:
    lines = [
        f"{text(display.label(column, own=own))}: {text(units.quantity(column, value))}"
        for column, value in values.items()
        if not units.is_missing(value)
    ]
    return "<br>".join([f"<b>{text(heading)}</b>", *lines])


def noun(column: str, own: Collection[str] = ()) -> str:
    """A column's label for the middle of a sentence."""
    words = display.label(column, own=own)
    return words if words == column or words[:2].isupper() else words[:1].lower() + words[1:]


def colorbar(title: str) -> dict[str, Any]:
    return {"title": {"text": title, "side": "right", "font": {"size": 12}}, "thickness": 12, "outlinewidth": 0}


def spans_decades(values: Any) -> bool:
    known = pd.Series(numbers(values)).dropna()
    return bool(len(known) and known.min() > 0 and known.max() > 8 * known.min())


def axis(column: str, values: Any, title: str | None = None) -> tuple[float, dict[str, Any]]:
    """What to divide a column by, and an axis for it: logarithmic where the values span decades."""
    size, title = scaled(column, values, title)
    if not spans_decades(values):
        return size, {"title": title, "type": "linear"}
    wide = np.nanmax(numbers(values)) > 3000 * np.nanmin(numbers(values))
    return size, {"title": title, **LOG_AXIS} | ({"dtick": 1} if wide else {})
