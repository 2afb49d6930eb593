"""What a result's time is spent on, and which fields would shorten it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from workbench.core.errors import WorkbenchError

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

# A field is named only if doubling it should save this share of the whole time.
LEAST_SAVING = 0.03
_NEARLY = 0.75  # of the best saving, for which a field that is listed earlier is preferred
Path = Mapping[str, "np.ndarray"]  # for each resource, its time on the critical path in each layer, in any one unit


def bottleneck(path: Path, layer_names: Sequence[str]) -> str:
    """The resource with most of the path, and the layer with most of that."""
    resource = max(path, key=lambda name: path[name].sum())
    return f"{resource} in {layer_names[int(path[resource].argmax())]}"


def explanation(
    path: Path,
    layer_names: Sequence[str],
    chip: Any,
    fields: Mapping[str, Sequence[str]],
    saving: Callable[[Any], float],
) -> pd.DataFrame:
    """The table of `Result.explain`.

    Args:
        fields: for each resource, those of `chip` that may relieve it, the most direct first.
        saving: the share of the whole time that a changed chip would save.
    """

    @functools.cache
    def saved(field: str) -> float:
        try:
            return saving(chip.replace(**{field: 2 * getattr(chip, field)})) if getattr(chip, field) else 0.0
        except WorkbenchError:  # past the field's range, or the model no longer fits
            return 0.0

    total, rows = sum(times.sum() for times in path.values()), []
    for resource, times in path.items():
        hopeful = fields.get(resource, ()) if times.sum() >= LEAST_SAVING * total else ()
        enough = max(LEAST_SAVING, _NEARLY * max(map(saved, hopeful), default=0))
        field = next((name for name in hopeful if saved(name) >= enough), None)
        rows += [(resource, layer_names[at], time / total, field) for at, time in enumerate(times.tolist()) if time > 0]
    return table(sorted(rows, key=lambda row: -row[2]))


def table(rows: Sequence[tuple[str, str, float, str | None]] = ()) -> pd.DataFrame:
    import pandas as pd

    frame = pd.DataFrame(list(rows), columns=["resource", "layer", "share", "field"], dtype=object)
    return frame.astype({"share": float})


def by_resource(explained: pd.DataFrame) -> pd.DataFrame:
    """A row for each resource, with its whole share and the layer that has most of it."""
    shares = explained.groupby("resource")["share"].transform("sum")
    return explained.assign(share=shares).drop_duplicates("resource").sort_values("share", ascending=False)


def sentence(explained: pd.DataFrame) -> str:
    """What takes most of the time, and the field to double."""
    if explained.empty:
        return ""
    rows = by_resource(explained).to_dict("records")
    first, named = rows[0], next((row for row in rows if row["field"]), None)
    in_layer = explained["share"][explained["resource"] == first["resource"]].max()
    words = f"The bottleneck is {first['resource']} in {first['layer']}: {in_layer:.0%} of the time"
    words += f", and {first['share']:.0%} over all layers." if first["share"] - in_layer >= 0.01 else "."
    if in_layer < 0.01:
        words = f"The bottleneck is {first['resource']}: {first['share']:.0%} of the time, spread over many layers."
    if named is None:
        return f"{words} Doubling one field is not expected to help."
    if named is first:
        return f"{words} Doubling {first['field']} should help."
    return (
        f"{words} Doubling {named['field']} should help with the {named['share']:.0%} that goes to {named['resource']}."
    )
