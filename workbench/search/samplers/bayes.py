"""Bayesian search: of some hundreds of candidates, the one that is expected to add most to the front's hypervolume.

Gaussian processes predict the objectives, whether a design fits and whether it keeps the limits. Area is known
without compiling, so a design that is past an area limit, or whose fields contradict each other, gets a trial only when
no other is found.
"""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from workbench.search.samplers.base import Foresight, Sampler
from workbench.search.samplers.history import History, Told
from workbench.search.samplers.knobs import Knobs
from workbench.search.samplers.regression import Boundary
from workbench.search.samplers.surrogate import Outlook, Surrogate, misses
from workbench.search.space import Place, Point, Space

# All that proposals hand on to each other is dropped at this interval, so resuming repeats at most so many of them.
RENEW_EVERY = 64
_RANDOM_TRIALS = 6  # at the start, and one more for each knob
_NEAR_BEST, _NEAR_RUNNERS_UP, _ANYWHERE = 360, 120, 120  # candidates
_RUNNERS_UP = 32
_LOOKS, _FINALISTS = 8, 4  # candidates that are foreseen at a time, and those that are enough if none is refused
_MOST_RUNNING = 32  # whose results are anticipated
_MOST_FORESEEN = 64  # of the refused designs that are learnt from, and of the others
# By turns. A model that is believed throughout writes off a whole kind of design after one bad example.
# And a front that is only ever measured from nearby never grows past its own ends.
_OUTLOOKS = Outlook(doubt=1, reach=0.2), Outlook(doubt=1, reach=2), Outlook(doubt=4, reach=0.5)


class Bayes(Sampler):
    learns = True

    def __init__(
        self,
        space: Space,
        seed: int,
        where: Callable[[Point], Any] | None,
        objectives: int,
        stored: int,
        foresee: Callable[[Point], Foresight] | None,
    ) -> None:
        super().__init__(space, seed, where)
        self._foresee = foresee or (lambda point: Foresight([None] * objectives, 0.0))
        self._exact_from = stored - stored % RENEW_EVERY
        self._knobs = Knobs(space)
        self._history = History(objectives)
        self._stored: set[Place] = set()
        self._running: dict[int, Place] = {}
        self._libraries = ThreadpoolController()
        self._renew()

    def take(self, point: Point) -> None:
        # A proposal that is repeated must find the points of later trials open, as it once did.
        self._stored.add(self.space.place(point))

    def replay(self, number: int, point: Point) -> None:
        if number >= self._exact_from:
            self._choice(number)
        self._running[number] = self.space.place(point)
        self._taken.add(self._running[number])

    def tell(self, number: int, scores: Sequence[float] | None, violation: float) -> None:
        if self._history.add(self._running.pop(number), scores, violation):
            self._surrogate.newcomers.append(self._history.trials[-1].scores)

    def _propose(self, number: int) -> Place | None:
        self._taken |= self._stored
        self._stored.clear()
        place = self._choice(number) or self._anywhere(self._rng(number))
        if place is not None:
            self._running[number] = place
        return place

    def _renew(self) -> None:
        self._surrogate = Surrogate(self._knobs, self._history.front)
        self._passes = Boundary(self._knobs.width)
        self._foreseen: dict[Place, Foresight] = {}
        self._refused: dict[Place, float] = {}
        self._runners_up: list[Place] = []

    def _choice(self, number: int) -> Place | None:
        """None if no candidate is open."""
        if number % RENEW_EVERY == 0:
            self._renew()
        rng = self._rng(number)
        if len(self._history.trials) < _RANDOM_TRIALS + self._knobs.count:
            drawn = islice(filter(self._is_open, self._knobs.draw(_ANYWHERE, rng)), _LOOKS)
            if place := next(filter(self._is_allowed, drawn), None):
                return place
        # On matrices this small, threads only wait for each other, and for long when workers have the cores.
        with self._libraries.limit(limits=1, user_api="blas"):
            return self._most_promising(rng, _OUTLOOKS[number % len(_OUTLOOKS)]) or self._least_refused()

    def _most_promising(self, rng: np.random.Generator, outlook: Outlook) -> Place | None:
        if not (places := self._candidates(rng)):
            return None
        trials, running = self._history.sample(rng), list(islice(reversed(self._running.values()), _MOST_RUNNING))
        forecast = self._surrogate.forecast(trials, self._history.front, places, running, outlook)
        worth = forecast.log_worth() + 1e-6 * rng.random(len(places))  # so that rounding breaks no tie
        for caution in 1, 1000:  # if all that promise most are refused, those that are likeliest to pass
            order = np.argsort(-(worth + caution * self._log_chances_allowed(trials, places))).tolist()
            unrefused = (row for row in order if places[row] not in self._refused)
            rows = list(islice((row for row in unrefused if self._is_open(places[row])), _RUNNERS_UP))
            self._runners_up = [places[row] for row in rows]
            if finalists := list(islice((row for row in rows[:_LOOKS] if self._is_allowed(places[row])), _FINALISTS)):
                known = [self._foreseen[places[row]].scores for row in finalists]
                return places[finalists[forecast.knowing(finalists, known).log_worth().argmax()]]
        return None

    def _candidates(self, rng: np.random.Generator) -> list[Place]:
        places = [
            *self._knobs.vary(self._history.best(), _NEAR_BEST, rng),
            *self._runners_up,
            *self._knobs.vary(self._runners_up, _NEAR_RUNNERS_UP, rng),
            *self._knobs.draw(_ANYWHERE, rng),
        ]
        return [place for place in dict.fromkeys(places) if place not in self._taken and place not in self._refused]

    def _is_allowed(self, place: Place) -> bool:
        if place not in self._foreseen:
            self._foreseen[place] = self._foresee(self.space.point(place))
            if violation := self._foreseen[place].violation:
                self._refused[place] = violation
        return place not in self._refused

    def _log_chances_allowed(self, trials: list[Told], places: list[Place]) -> np.ndarray:
        if not self._refused:
            return np.zeros(len(places))
        allowed = [trial.place for trial in trials if not trial.violation]
        allowed += [place for place in self._foreseen if place not in self._refused]
        known = [*list(dict.fromkeys(allowed))[-_MOST_FORESEEN:], *list(self._refused)[-_MOST_FORESEEN:]]
        violations = np.array([self._refused.get(place, 0.0) for place in known])
        inputs = self._knobs.inputs
        return self._passes.log_chances(inputs(known), violations == 0, misses(violations), inputs(places))

    def _least_refused(self) -> Place | None:
        untried = (place for place in self._refused if place not in self._taken)
        return min(untried, key=self._refused.__getitem__, default=None)
