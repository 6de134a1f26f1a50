"""A list scheduler. It knows tasks, latencies and units, and nothing about learning."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from bitkiln.errors import InputError


@dataclass(frozen=True)
class Task:
    """Runs for `cycles` on `unit`, once the tasks named in `after` have finished.

    A pipelined task lists `holds`: the parts of its unit that it uses, each from one offset from
    its start to another. Without them it holds the whole unit for all of its cycles.
    """

    name: str
    cycles: int
    unit: str
    after: tuple[str, ...] = ()
    holds: tuple[tuple[str, int, int], ...] = ()


@dataclass(frozen=True)
class Slot:
    """`ready` is when the task's inputs were; `copy` is which of the unit's copies runs it."""

    task: Task
    ready: int
    start: int
    copy: int = 0

    @property
    def finish(self) -> int:
        return self.start + self.task.cycles


@dataclass(frozen=True)
class Schedule:
    slots: Mapping[str, Slot]

    @property
    def cycles(self) -> int:
        return max((slot.finish for slot in self.slots.values()), default=0)


def schedule(
    tasks: Sequence[Task], units: Mapping[str, int] | None = None, *, patience: int = 0
) -> Schedule:
    """Start whichever task can start first; of several, the one with the longest chain behind it.

    `units` gives the number of copies of a unit, 1 if it is not named. With `patience`, a unit
    stays idle for up to that many cycles to wait for a more urgent task.

    >>> tasks = [Task("a", 5, "engine"), Task("b", 3, "engine"), Task("c", 2, "engine", ("a",))]
    >>> schedule(tasks).cycles, schedule(tasks, {"engine": 2}).cycles
    (10, 7)
    """
    units = units or {}
    by_name = {task.name: task for task in tasks}
    if len(by_name) < len(tasks) or min(units.values(), default=1) < 1:
        raise InputError("Each task needs a name of its own, and each unit at least one copy.")
    followers = _followers(by_name)
    urgency = _urgency(by_name, followers)
    waiting = {task.name: len(set(task.after)) for task in tasks}
    ready = {task.name: 0 for task in tasks if not task.after}
    holds = {task.name: task.holds or (("", 0, task.cycles),) for task in tasks}
    free: dict[tuple[str, int, str], int] = {}
    slots: dict[str, Slot] = {}

    def earliest(name: str) -> tuple[int, int]:
        unit, options = by_name[name].unit, []
        for copy in range(units.get(unit, 1)):
            start = ready[name]
            for part, begin, _ in holds[name]:
                start = max(start, free.get((unit, copy, part), 0) - begin)
            options.append((start, copy))
        return min(options)

    options = {name: earliest(name) for name in ready}
    while ready:
        # A task's earliest start only ever moves later, so most stale options need no new look.
        candidates: dict[str, tuple[int, int]] = {}
        horizon = math.inf
        for name in sorted(ready, key=options.__getitem__):
            if options[name][0] > horizon:
                break
            candidates[name] = options[name] = earliest(name)
            horizon = min(horizon, options[name][0] + patience)
        name = max((n for n in candidates if options[n][0] <= horizon), key=urgency.__getitem__)
        slot = slots[name] = Slot(by_name[name], ready.pop(name), *options[name])
        for part, _, end in holds[name]:
            free[slot.task.unit, slot.copy, part] = slot.start + end
        for follower in followers[name]:
            waiting[follower] -= 1
            if not waiting[follower]:
                ready[follower] = max(slots[n].finish for n in by_name[follower].after)
                options[follower] = earliest(follower)
    return Schedule(slots)


def _followers(tasks: Mapping[str, Task]) -> dict[str, list[str]]:
    followers: dict[str, list[str]] = {name: [] for name in tasks}
    for task in tasks.values():
        for name in dict.fromkeys(task.after):
            if name not in tasks:
                raise InputError(f"Task {task.name!r} waits for {name!r}, which is not a task.")
            followers[name].append(task.name)
    return followers


def _urgency(tasks: Mapping[str, Task], followers: Mapping[str, list[str]]) -> dict[str, int]:
    """The cycles from each task's start to the end, if units were unlimited."""
    urgency: dict[str, int] = {}
    try:
        for name in TopologicalSorter(followers).static_order():
            behind = max((urgency[follower] for follower in followers[name]), default=0)
            urgency[name] = tasks[name].cycles + behind
    except CycleError as error:
        raise InputError(f"These tasks wait for each other: {', '.join(error.args[1])}.") from None
    return urgency
