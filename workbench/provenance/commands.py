"""Commands, written from the keywords that Python takes for the same thing."""

import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from workbench.storage.files import user_path

# What a command calls a model or a chip that has no file yet.
MODEL_FILE, DESIGN_FILE = "model.onnx", "design.yaml"
# Any other keyword is its own flag, with hyphens.
_FLAGS = {
    "hardware": "hw",
    "changes": "set",
    "dims": "dim",
    "space": "vary",
    "objectives": "objective",
    "limits": "limit",
    "floors": "floor",
    "derived": "derive",
    "tied": "tie",
    "outputs": "output-at",
    "rate_samples_s": "rate",
    "time_limit_s": "time-limit",
    "timeout_s": "time-limit",
    "sim_time_ms": "sim-time",
}


def command(name: str, models: Iterable[str], keywords: Mapping[str, Any], first: Iterable[str] = ()) -> str:
    """`workbench NAME ...`, quoted for a POSIX shell. `first` is what the user must do before, said in a comment.

    The keywords are those of `load_model`, `evaluate` and `sweep`, with `hardware` and its `changes`. One that is
    None, False or empty is left out, and so is a seed of 0.
    """
    words = ["workbench", name, *models]
    for keyword, value in keywords.items():
        flag = flag_of(keyword)
        if keyword == "weight_inputs" and value is not None:
            value = ",".join(value) or "none"
        if value is True:
            words.append(flag)
        elif value:
            words += [word for each in _arguments(keyword, value) for word in (flag, each)]
    steps = " and ".join(first)
    return shlex.join(words) + (f"  # {steps} first" if steps else "")


def flag_of(keyword: str) -> str:
    return "--" + _FLAGS.get(keyword, keyword.replace("_", "-"))


def located(source: str, names: Collection[str]) -> str:
    """One of the `names`, or else a file's whole path, since a shell is seldom in the notebook's folder."""
    path = user_path(source)
    return source if source in names or not path.exists() else str(path.absolute())


def _arguments(keyword: str, value: Any) -> Iterator[str]:
    """One for each time that the flag is given."""
    if not isinstance(value, Mapping):
        yield from map(str, value if isinstance(value, list | tuple) else [value])
        return
    for key, each in value.items():
        if keyword == "objectives":
            yield f"{key}:{each[:3]}"
        elif not isinstance(each, Mapping):
            yield f"{key}={each}"
        elif keyword in ("limits", "floors"):  # by column and then by model, but typed with the model first
            yield from (f"{model}:{key}={bound}" for model, bound in each.items())
        else:
            yield from (f"{key}:{field}={setting}" for field, setting in each.items())
