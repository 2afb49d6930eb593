"""The setups of earlier versions of the sweep folder, brought up to date as they are read.

Folders of versions 1 and 2 have one base chip, no formulas and no components, so `robustness` evaluates their trials
again. Version 1 also lists its objectives without directions, so each has its usual one. Such a folder opens whole, but
takes no more trials or refinements, since its rows come from earlier cost models.
"""

from typing import Any

from workbench.core.errors import InputError
from workbench.search.goals import OBJECTIVES

_OF_THE_BASE = {"hardware_name": "name", "hardware": "fields", "hardware_digest": "digest", "space": "space"}


def migrated(stored: dict[str, Any], version: int) -> dict[str, Any]:
    for step in (_from_version_1, _from_version_2)[version - 1 :]:
        stored = step(stored)
    return stored


def _from_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Its objectives all had their usual directions, and it knew less of each model."""
    try:
        objectives = {name: OBJECTIVES.get(name, "minimize") for name in stored["objectives"]}
        models = [{"training": None, "file_digest": None} | model for model in stored["models"]]
    except (KeyError, TypeError):
        raise InputError("It needs a list of `objectives` and a list of `models`.") from None
    return stored | {"objectives": objectives, "models": models}


def _from_version_2(stored: dict[str, Any]) -> dict[str, Any]:
    """It had one base chip, and no formulas."""
    base: dict[str, Any] = {new: stored[old] for old, new in _OF_THE_BASE.items() if old in stored} | {
        "tied": {},
        "where": [],
    }
    rest = {key: value for key, value in stored.items() if key not in _OF_THE_BASE}
    return rest | {"bases": [base], "derived": {}, "rate_samples_s": None, "layer_bits": {}}
