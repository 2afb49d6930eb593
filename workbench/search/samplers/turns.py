"""Several base chips in one sweep. Each has its own sampler and as many trials, so that none wins by more effort."""

from collections import Counter
from collections.abc import Mapping, Sequence

from workbench.search.samplers.base import Sampler
from workbench.search.space import Point


class Turns(Sampler):
    """A point names its base under `hardware`. A base's sampler knows only its own trials, numbered from 0."""

    def __init__(self, samplers: Mapping[str, Sampler]) -> None:
        self._samplers = dict(samplers)
        self._open = list(samplers)
        self._counts: Counter[str] = Counter()
        self._running: dict[int, tuple[str, int]] = {}
        self.learns = any(sampler.learns for sampler in samplers.values())

    def take(self, point: Point) -> None:
        self._samplers[point["hardware"]].take(point)

    def ask(self, number: int) -> Point | None:
        while self._open:
            name = min(self._open, key=self._counts.__getitem__)
            if (point := self._samplers[name].ask(self._counts[name])) is not None:
                self._count(number, name)
                return point
            self._open.remove(name)
        return None

    def replay(self, number: int, point: Point) -> None:
        self._samplers[point["hardware"]].replay(self._count(number, point["hardware"]), point)

    def tell(self, number: int, scores: Sequence[float] | None, violation: float) -> None:
        name, own_number = self._running.pop(number)
        self._samplers[name].tell(own_number, scores, violation)

    def _count(self, number: int, name: str) -> int:
        self._running[number] = name, self._counts[name]
        self._counts[name] += 1
        return self._counts[name] - 1


def shares(sizes: Sequence[int | None], trials: int) -> list[int]:
    """The trials that each of several spaces gets. What a small one cannot use goes to the others."""
    given = [0] * len(sizes)
    for done, index in enumerate(sorted(range(len(sizes)), key=lambda at: sizes[at] or trials)):
        given[index] = min(sizes[index] or trials, (trials - sum(given)) // (len(sizes) - done))
    return given
