"""Training on a cluster: one step over time, the strategy by layer, and throughput against the number of devices."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.core import display
from workbench.core.errors import InputError
from workbench.core.result import Result
from workbench.core.units import counted
from workbench.views import style

_ACTIVITIES = {"forward": 0, "backward": 2, "update": 4, "transfer": 1, "all-reduce": 3}  # with their colours
_ON_LINKS = ("transfer", "all-reduce")
_MOST_GROUPS, _MOST_TICKS, _TIME_STEPS = 8, 32, 400
_NOT_A_STEP = "This result is not a training step on a cluster."


def plot_step(results: Result | Mapping[str, Result]) -> go.Figure:
    """What the devices and their links do in one step. Devices that do the same share a lane.

    Give several results by name to see them on one time axis.
    """
    named = {"": results} if isinstance(results, Result) else results
    steps = {name: result for name, result in named.items() if result.strategy}
    if not steps:
        return style.notice(_NOT_A_STEP)
    longest_ms = max(result.to_dict()["latency_ms"] for result in steps.values())
    lanes: list[str] = []
    parts = []
    for name, result in steps.items():
        heading = f"<b>{style.text(name)}</b> " if name else ""
        for devices, spans in _device_groups(result):
            on_links = spans["activity"].isin(_ON_LINKS)
            for label, chosen in (heading + devices, ~on_links), ("links", on_links):
                if chosen.any():
                    parts.append(_merged(spans[chosen], longest_ms / _TIME_STEPS).assign(lane=len(lanes)))
                    lanes.append(label)
    spans = pd.concat(parts)
    size, title = style.scaled("time_ms", [longest_ms])
    traces = []
    for activity, color in _ACTIVITIES.items():
        if len(rows := spans[spans["activity"] == activity]):
            length_ms = rows["end_ms"] - rows["start_ms"]
            hovers = [
                style.hover(first if first == last else f"{first} to {last}", {f"{activity}_ms": time_ms})
                for first, last, time_ms in zip(rows["first"], rows["last"], length_ms, strict=True)
            ]
            bars = {"y": rows["lane"].tolist(), "base": (rows["start_ms"] / size).tolist(), "x": length_ms / size}
            traces.append(style.bars(style.color(color), hovers, name=activity, width=0.75, **bars))
    return style.figure(
        traces,
        barmode="overlay",
        showlegend=True,
        legend=style.LEGEND_ON_TOP,
        xaxis={"title": title, "rangemode": "tozero"},
        yaxis=style.row_axis(len(lanes), list(range(len(lanes))), lanes, 11),
    )


def plot_strategy(result: Result) -> go.Figure:
    """Each layer's devices, coloured by how it is split, beside the time that it spends computing and on links."""
    if not result.strategy:
        return style.notice(_NOT_A_STEP)
    layers = result.layers
    blocks = []
    for row, layer in enumerate(layers.to_dict("records")):
        parts = {way: layer[f"{way}_parts"] for way in ("sample", "channel", "position")}
        split = " and ".join(way for way, count in parts.items() if count > 1)
        hover = style.hover(layer["layer"], {f"{way}_parts": count for way, count in parts.items()})
        for first, last in _runs(layer["devices"]):
            blocks.append((f"by {split}" if split else "whole", row, first - 0.5, last - first + 1, hover))
    frame = pd.DataFrame(blocks, columns=["split", "y", "base", "x", "hover"])
    colors = (5, 6, 7, 8, 9, 10, 11, 4)
    traces = [
        style.bars(style.color(color), rows["hover"], name=str(split), **rows[["y", "base", "x"]].to_dict("list"))
        for color, (split, rows) in zip(colors, frame.groupby("split", sort=False), strict=False)
    ]
    times_ms = {activity: layers[f"{activity.replace('-', '_')}_ms"] for activity in _ACTIVITIES}
    size, title = style.scaled("time_ms", sum(times_ms.values()), "Time on a device and its links")
    for activity, time_ms in times_ms.items():
        if time_ms.any():
            hovers = [
                style.hover(name, {f"{activity}_ms": x}) for name, x in zip(layers["layer"], time_ms, strict=True)
            ]
            bars = {"y": list(range(len(layers))), "x": time_ms / size, "xaxis": "x2"}
            traces.append(style.bars(style.color(_ACTIVITIES[activity]), hovers, name=activity, **bars))
    count = len(result.cores)
    return style.figure(
        traces,
        barmode="stack",
        bargap=0.2,
        legend={"traceorder": "normal"},
        xaxis={"domain": [0, 0.46], "title": "Device", "range": [-0.5, count - 0.5], "dtick": math.ceil(count / 8)},
        xaxis2={"domain": [0.52, 1], "title": title},
        yaxis=style.layer_axis(layers["layer"], _MOST_TICKS),
    )


def plot_scaling(results: Iterable[Result] | Mapping[str, Iterable[Result]]) -> go.Figure:
    """Throughput against the number of devices, beside linear scaling. Give several series by name to compare them."""
    traces, rates, counts = [], [], set()
    for name, series in (results if isinstance(results, Mapping) else {"predicted": results}).items():
        series = [series] if isinstance(series, Result) else list(series)
        if not all(isinstance(each, Result) for each in series):
            raise InputError("plot_scaling takes results of `evaluate`, one for each number of devices.")
        points = sorted((len(x.cores), x.to_dict()["throughput_samples_s"]) for x in series if x.strategy)
        if points:
            x, y = zip(*points, strict=True)
            hovers = [style.hover(counted(count, "device"), {"throughput_samples_s": rate}) for count, rate in points]
            traces.append(style.points(x, y, hovers, "lines+markers", name=style.text(name)))
            rates.append(y[0] / x[0])
            counts.update(x)
    if not traces:
        return style.notice("None of these results is a training step that fits its cluster.")
    ticks, line = sorted(counts), {"dash": "dash", "color": style.INK, "width": 1}
    traces.append(go.Scatter(x=ticks, y=[rates[0] * count for count in ticks], name="linear", mode="lines", line=line))
    return style.figure(
        traces,
        legend=style.LEGEND_ON_TOP,
        xaxis={"title": "Devices", "type": "log", "tickvals": ticks},
        yaxis={"title": f"{display.label('throughput_samples_s')} (samples/s)", **style.LOG_AXIS},
    )


def _device_groups(result: Result) -> list[tuple[str, pd.DataFrame]]:
    """A label and the spans of each set of devices with the same spans; of many sets, an even choice."""
    timeline = result.timeline
    keys = pd.util.hash_pandas_object(timeline.drop(columns="core"), index=False).groupby(timeline["core"]).sum()
    groups = [list(cores.index) for _, cores in keys.groupby(keys, sort=False)]
    is_abridged = len(keys) < result.to_dict()["used_core_count"]
    found = []
    for cores in groups[:: math.ceil(len(groups) / _MOST_GROUPS)]:
        runs = [str(first) if first == last else f"{first}–{last}" for first, last in _runs(cores)]
        label = f"device{'s' * (len(cores) > 1)} {', '.join(runs[:3])}{'…' * (len(runs) > 3 or is_abridged)}"
        found.append((label, timeline[timeline["core"] == cores[0]]))
    return found


def _merged(spans: pd.DataFrame, shortest_ms: float) -> pd.DataFrame:
    """Joins neighbouring spans of one activity that are too short to point at."""
    slot = spans["start_ms"] // shortest_ms
    is_apart = spans["start_ms"] - spans["end_ms"].shift() > shortest_ms / 4
    run = ((slot != slot.shift()) | (spans["activity"] != spans["activity"].shift()) | is_apart).cumsum()
    return spans.groupby(run).agg(
        activity=("activity", "first"),
        first=("layer", "first"),
        last=("layer", "last"),
        start_ms=("start_ms", "min"),
        end_ms=("end_ms", "max"),
    )


def _runs(ids: Sequence[int]) -> list[tuple[int, int]]:
    ordered = np.unique(ids)
    return [(int(run[0]), int(run[-1])) for run in np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1)]
