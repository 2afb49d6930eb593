"""Tasks on devices and links, and when each runs."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field


@dataclass(eq=False, slots=True)
class Task:
    """It holds all its `resources`, a mask, from start to end. `shares` says how its time divides among layers."""

    activity: str
    resources: int
    devices: int  # those that take part
    shares: Sequence[tuple[int, float]]
    time_s: float
    micro_batch: int = 0
    link: str | None = None
    start_s: float = 0.0
    waiting: int = 0
    followers: list[Task] = field(default_factory=list)

    def wait_for(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            task.followers.append(self)
            self.waiting += 1


def run(tasks: Sequence[Task]) -> float:
    """Set each task's start, serving them in the order in which they become ready, and return the last end."""
    numbers = {task: number for number, task in enumerate(tasks)}
    ready = [(0.0, number) for number, task in enumerate(tasks) if not task.waiting]
    # A step has few different masks, however many devices it has, and each overlaps few of the others.
    masks = {mask: number for number, mask in enumerate(dict.fromkeys(task.resources for task in tasks))}
    rivals = [[number for other, number in masks.items() if mask & other] for mask in masks]
    free_s = [0.0] * len(masks)
    last_s, done = 0.0, 0
    while ready:
        start_s, number = heapq.heappop(ready)
        task = tasks[number]
        held = masks[task.resources]
        for rival in rivals[held]:
            if free_s[rival] > start_s:
                start_s = free_s[rival]
        task.start_s = start_s
        end_s = free_s[held] = start_s + task.time_s
        last_s, done = max(last_s, end_s), done + 1
        for follower in task.followers:
            follower.start_s = max(follower.start_s, end_s)
            follower.waiting -= 1
            if not follower.waiting:
                heapq.heappush(ready, (follower.start_s, numbers[follower]))
    if done < len(tasks):
        raise RuntimeError("The tasks of a training step wait for each other.")
    return last_s
