"""Gives each launch the widths of its layer."""

import weakref
from collections.abc import Hashable
from dataclasses import replace

from workbench.core.layer_bits import FULL, Narrowed
from workbench.systolic.kernels import Workload

_KEPT = 8
_known: weakref.WeakKeyDictionary[Workload, dict[Hashable, Workload]] = weakref.WeakKeyDictionary()


def with_widths(workload: Workload, narrowed: Narrowed) -> Workload:
    """The last few are kept, so that the designs of a sweep share what is worked out for them."""
    if not narrowed:
        return workload
    known, key = _known.setdefault(workload, {}), frozenset(narrowed.items())
    if (found := known.get(key)) is None:
        if len(known) >= _KEPT:
            known.clear()
        steps = [step._replace(widths=narrowed.get(step.layer, FULL)) for step in workload.steps]
        found = known[key] = replace(workload, steps=steps)
    return found
