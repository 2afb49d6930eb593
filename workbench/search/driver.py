"""The loop between a sampler and its workers."""

import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from workbench.search.files.ledger import Ledger
from workbench.search.goals import Goals
from workbench.search.job import Job, Outcome
from workbench.search.samplers import make_sampler
from workbench.search.samplers.base import Sampler
from workbench.search.samplers.turns import Turns, shares
from workbench.search.setup import Setup
from workbench.search.space import Point
from workbench.search.workers import Workers

_POLL_S = 0.1  # how soon a stop is noticed
_LAG_PER_WORKER = 4


def sampler_for(
    setup: Setup, job: Job, where: Callable[[Point], Any] | None, trials: int, stored: Mapping[int, Point]
) -> Sampler:
    """For a sweep of `trials` in all. `where` is a function of the user's, which takes the place of formulas."""
    samplers = {}
    for base, share in zip(setup.bases, shares([base.axes.size for base in setup.bases], trials), strict=True):
        own = [number for number, point in stored.items() if setup.base_of(point) is base]
        count = len(own) if len(setup.bases) > 1 else max(own, default=-1) + 1
        settings = setup.seed, job.bases[base.name].allow if base.where else where, len(setup.objectives), share, count
        samplers[base.name] = make_sampler(setup.sampler, base.axes, *settings, job.foresee)
    return Turns(samplers) if len(samplers) > 1 else next(iter(samplers.values()))


def search(
    sampler: Sampler, goals: Goals, ledger: Ledger, workers: Workers, total: int, stop: threading.Event
) -> Iterator[int]:
    """Run trials until `total` are finished or the space has no more. Yields each one's number once it is stored."""
    points, outcomes = ledger.trials.points, ledger.trials.outcomes
    for stored in points.values():
        sampler.take(stored)
    # Trial n is chosen knowing exactly the trials up to n - lag, so the table does not depend on which worker is
    # quicker. A lag of several trials a worker keeps them all busy behind a slow one.
    lag = 1 if workers.width == 1 else _LAG_PER_WORKER * workers.width
    number = told = running = 0
    while not stop.is_set():
        known = not sampler.learns or told > number - lag
        if number < total and not known and told in outcomes:
            values = goals.values(outcomes[told].rows)
            violation = goals.violation(outcomes[told].rows, outcomes[told].shortfall)
            sampler.tell(told, values and goals.scores(values), violation)
            told += 1
        elif number < total and known and running < _capacity(workers):
            if number in points:
                sampler.replay(number, points[number])
            elif (point := sampler.ask(number)) is not None:
                ledger.begin(number, point)
            else:
                total = number
                continue
            if number not in outcomes:
                workers.submit(number, points[number])
                running += 1
            number += 1
        elif not running:
            return
        elif finished := workers.collect(_POLL_S):
            running -= 1
            ledger.finish(*finished)
            yield finished[0]


def evaluate_all(points: dict[int, Point], workers: Workers, stop: threading.Event) -> Iterator[tuple[int, Outcome]]:
    waiting, running = list(reversed(points.items())), 0
    while (waiting or running) and not stop.is_set():
        if waiting and running < _capacity(workers):
            workers.submit(*waiting.pop())
            running += 1
        elif finished := workers.collect(_POLL_S):
            running -= 1
            yield finished


def _capacity(workers: Workers) -> int:
    # With more than one worker, each has its next trial queued while the driver stores the last.
    return 2 * workers.width if workers.width > 1 else 1
