"""The samplers by name. Those that learn are imported only when they are used."""

from collections.abc import Callable
from typing import Any

from workbench.search.samplers.base import Foresight, Sampler
from workbench.search.space import Point, Space

SAMPLERS = ("bayes", "nsga2", "tpe", "random", "grid")
DEFAULT_SAMPLER = SAMPLERS[0]


def make_sampler(
    name: str,
    space: Space,
    seed: int,
    where: Callable[[Point], Any] | None,
    objectives: int,
    trials: int,
    stored: int,
    foresee: Callable[[Point], Foresight] | None = None,
) -> Sampler:
    """The sampler for a sweep of `trials` in all, of which `stored` have been proposed before."""
    enumerate_all = name == "grid" or (space.size is not None and space.size <= trials)
    if enumerate_all or name == "random":
        return Sampler(space, seed, where, in_order=enumerate_all)
    if name == "bayes":
        from workbench.search.samplers.bayes import Bayes

        return Bayes(space, seed, where, objectives, stored, foresee)
    from workbench.search.samplers.optimiser import Nsga2, Tpe

    return (Tpe if name == "tpe" else Nsga2)(space, seed, where, objectives, stored)
