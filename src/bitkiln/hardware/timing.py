"""When each job reads and writes. The circuit takes its delays from the same constants.

Time counts the cycles in which requests reach the memories. A read in the cycle after a write sees
the new value.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bitkiln.arithmetic.random import ROUNDS
from bitkiln.hardware.jobs import Job
from bitkiln.hardware.scheduling import Slot, Task, schedule
from bitkiln.hardware.units import SharedTail, Unit

LAUNCH = 5  # from the cycle counter to a job's first request
BANKS = 6  # from a request to the banks' words
READ = BANKS + 3  # to those words in lane order
SCALE = 1  # to operands at the array's edge
ACCUMULATE = 2  # from a tile's last product to its totals
DRAIN = 2  # from a total to a tail
DRAW = ROUNDS + 3  # from a position to its random draw
_PATIENCE = (0, 48, 400)

Lanes = tuple[int, int]


class Walk(NamedTuple):
    """A job's tiles, column by column. A tile leaves a row at a time, in `groups` pieces.

    It takes `depth` cycles to sum, while the one before it drains; the slower sets the pace.
    """

    row_tiles: int
    column_tiles: int
    height: int
    last_height: int
    groups: int
    lanes: int
    depth: int

    def period(self, height: int) -> int:
        return max(self.depth, height * self.groups)

    @property
    def last_drain(self) -> int:
        return self.last_height * self.groups

    @property
    def last_tile(self) -> int:
        """The cycles from the first tile to the last."""
        last = self.period(self.last_height)
        return ((self.row_tiles - 1) * self.period(self.height) + last) * self.column_tiles - last


def walk(job: Job, array: Lanes, lanes: int) -> Walk:
    rows, columns = job.kernel.shape
    height, width = (min(array[0], rows), array[1]) if job.products else (rows, lanes)
    row_tiles, groups = -(-rows // height), -(-min(width, columns) // lanes)
    last_height = rows - (row_tiles - 1) * height
    return Walk(row_tiles, -(-columns // width), height, last_height, groups, lanes, job.depth)


@dataclass(frozen=True, eq=False)
class Run:
    """A job in the schedule. Each range is the cycles of one kind of request, gaps included."""

    job: Job
    unit: Unit
    tail: SharedTail
    walk: Walk
    ready: int
    operands: range
    loads: range
    stores: range

    @property
    def start(self) -> int:
        return self.operands.start

    @property
    def finish(self) -> int:
        return self.stores.stop

    @property
    def first_draw(self) -> int:
        return self.loads.start + READ - DRAW


@dataclass(frozen=True, eq=False)
class Timeline:
    """The values of the cycle counter, which rests at 0 for a cycle before each pass."""

    runs: tuple[Run, ...]
    training: range
    prediction: range


def timeline(units: Sequence[Unit], array: Lanes, lanes: Mapping[SharedTail, int]) -> Timeline:
    runs: list[Run] = []
    passes = [range(1)]
    for training in (True, False):
        found = {
            job.name: (job, unit, tail, walk(job, array, lanes[tail]))
            for unit in units
            for tail in unit.tails
            for job in tail.jobs
            if job.training == training
        }
        tasks = [_task(*entry) for entry in found.values()]
        tried = (schedule(tasks, patience=n) for n in (_PATIENCE if training else _PATIENCE[:1]))
        best = min(tried, key=lambda candidate: candidate.cycles)
        drawn = [slot for name, slot in best.slots.items() if found[name][0].streams]
        lead = max([0, *(DRAW - READ - slot.start - slot.task.holds[0][1] for slot in drawn)])
        origin = passes[-1].stop + LAUNCH + lead
        runs += [_run(*found[name], slot, origin) for name, slot in best.slots.items()]
        passes.append(range(passes[-1].stop, origin + best.cycles if tasks else passes[-1].stop))
    return Timeline(tuple(runs), passes[1], passes[2])


def _task(job: Job, unit: Unit, tail: SharedTail, tiles: Walk) -> Task:
    load = 0
    if unit.arithmetic and job.products:
        load = job.depth - 1 + SCALE + unit.arithmetic.multiplier.latency + ACCUMULATE + DRAIN
    store, length = load + READ + tail.pipeline.latency, tiles.last_tile + tiles.last_drain
    holds = [("loads", load, load + length), ("stores", store, store + length)]
    if job.products:
        holds.append(("operands", 0, tiles.last_tile + job.depth))
    return Task(job.name, store + length, unit.name, job.after, tuple(holds))


def _run(job: Job, unit: Unit, tail: SharedTail, tiles: Walk, slot: Slot, origin: int) -> Run:
    start = origin + slot.start
    spans = {"operands": range(start, start)}
    spans |= {part: range(start + begin, start + end) for part, begin, end in slot.task.holds}
    return Run(job, unit, tail, tiles, origin + slot.ready, **spans)
