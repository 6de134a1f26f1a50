"""Choose the array and the width of each tail: the fastest design that is worth its area."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bitkiln.arithmetic.random import slot_bits
from bitkiln.errors import InputError
from bitkiln.graph.program import Program
from bitkiln.hardware.design import GENERATOR, Design, lane_cost
from bitkiln.hardware.jobs import Job, jobs
from bitkiln.hardware.resources import RESOURCE_NAMES, Resources, datapath, logic, mux_luts
from bitkiln.hardware.spec import MAX_SIDE, HardwareSpec
from bitkiln.hardware.timing import READ, Lanes, walk
from bitkiln.hardware.transfers import transfers
from bitkiln.hardware.units import ELEMENTWISE, SharedTail, Unit, is_predictor, units

_AREA_EXPONENT = 0.4  # 1% more area must save 0.4% of the cycles
_DEVICE_FILL = 0.8  # of a device's LUTs and flip-flops, so that the design still routes
_BUDGET_FILL = 0.97  # of those that the user allows, since their numbers are estimates
_PREDICTION_WEIGHT = 0.05
_OVERLAPPED_WEIGHT = 0.5


class _Sketch(NamedTuple):
    """A design with a quick guess at its merit, before it is scheduled."""

    score: float
    lut: int
    design: Design


def choose(program: Program, spec: HardwareSpec) -> Design:
    work = jobs(program)
    if spec.engines > 1 and not any(map(is_predictor, work)):
        raise InputError(
            'hardware.engines is 2, but this rule has no state of the role "predictor" for the '
            "second engine to work on. Set it to 1."
        )
    layouts = [units(program, work, spec.family, spec.engines, elementwise=False)]
    if len({bool(job.products) for job in work if job.training}) > 1:
        layouts.append(units(program, work, spec.family, spec.engines, elementwise=True))
    if spec.lanes and spec.lanes[1].bit_count() != 1:
        raise InputError(f"hardware.lanes has {spec.lanes[1]} columns; use a power of two.")
    room: dict[str, float] = dict(spec.budget)
    room["lut"] *= _DEVICE_FILL if spec.max_lut is None else _BUDGET_FILL
    room["ff"] *= _DEVICE_FILL if spec.max_ff is None else _BUDGET_FILL
    sizers = [_Sizer(program, spec, layout, room) for layout in layouts]
    arrays = [spec.lanes] if spec.lanes else _arrays(work)
    found = (_search(sizer, arrays, spec.budget if spec.lanes else room) for sizer in sizers)
    if fitting := [design for design in found if design]:
        return min(fitting, key=lambda d: _score(d.cycles_per_step, d.resources.area))
    smallest = sizers[0].narrowest(spec.lanes or (1, 1))
    if over := _excess(smallest.resources, spec.budget):
        raise InputError(_refusal(smallest, spec, over))
    return smallest


def _score(cycles: float, area: float) -> float:
    return float(cycles * area**_AREA_EXPONENT)


def _excess(cost: Resources, budget: Mapping[str, float]) -> dict[str, float]:
    """By what factor each resource is over the budget."""
    amounts = cost.as_dict()
    return {name: amounts[name] / max(n, 0.1) for name, n in budget.items() if amounts[name] > n}


def _arrays(work: Sequence[Job]) -> list[Lanes]:
    """Only row counts that cut some job into fewer tiles than one row less would."""
    shapes = {job.kernel.shape for job in work if job.products} or {(1, 1)}
    heights = {height for height, _ in shapes}
    rows = [
        n
        for n in range(1, MAX_SIDE + 1)
        if n == 1 or any(-(-height // n) < -(-height // (n - 1)) for height in heights)
    ]
    widest = min(max(width for _, width in shapes), MAX_SIDE)
    return [(n, 1 << power) for n in rows for power in range((widest - 1).bit_length() + 1)]


class _Sizer:
    """Quick sums for one way of sharing out the jobs."""

    def __init__(
        self,
        program: Program,
        spec: HardwareSpec,
        layout: tuple[Unit, ...],
        room: Mapping[str, float],
    ) -> None:
        self.program, self.family, self.units, self.room = program, spec.family, layout, room
        self.input_words = transfers(program).batch.words
        self.bits = max((u.arithmetic.right.bits for u in layout if u.arithmetic), default=1)
        self.word = logic(self.bits * mux_luts(4, self.family), self.bits)
        self.lane, self.fixed, self.latency = Resources(), logic(1000 + 1500 * len(layout)), 0.0
        self.tails: dict[SharedTail, Resources] = {}
        self.weights: dict[Job, float] = {}
        self.depths: dict[tuple[int, int], float] = {}
        for unit in layout:
            self.lane = self.lane.plus(lane_cost(unit, self.family))
            overlapped = unit.name == ELEMENTWISE or spec.engines > 1
            for tail in unit.tails:
                ports = max(len(job.loads) + len(job.stores) for job in tail.jobs)
                draws = tail.streams * slot_bits(program.numerics.random_bits) / 64
                cost = datapath(tail.pipeline, self.family).plus(logic(GENERATOR.lut * draws))
                self.tails[tail] = cost.plus(self.word, ports)
                self.fixed = self.fixed.plus(self.tails[tail])
            for job in unit.jobs:
                weight = _OVERLAPPED_WEIGHT if overlapped else 1
                weight = self.weights[job] = weight if job.training else _PREDICTION_WEIGHT
                shape = job.kernel.shape
                self.depths[shape] = self.depths.get(shape, 0) + weight * job.depth
                self.latency += weight * 2 * READ

    def narrowest(self, array: Lanes) -> Design:
        return Design(self.program, self.family, self.units, array, dict.fromkeys(self.tails, 1))

    def _least(self, array: Lanes) -> Resources:
        banks = 1 << (max(array) - 1).bit_length()
        return self.fixed.plus(self.lane, array[0] * array[1]).plus(self.word, 8 * banks)

    def bound(self, array: Lanes) -> float | None:
        """The score if tails took no time, or None if even the array is too large."""
        cost = self._least(array)
        if cost.dsp > self.room["dsp"] or cost.lut > self.room["lut"]:
            return None
        cycles = self.latency
        for (rows, columns), depth in self.depths.items():
            cycles += -(-rows // array[0]) * -(-columns // array[1]) * depth
        return _score(max(cycles, self.input_words), cost.area)

    def sketch(self, array: Lanes, spare_luts: float = 0) -> _Sketch:
        """Double whichever tail pays best, while one pays and fits."""

        def busy(tail: SharedTail, lanes: int) -> float:
            walks = ((self.weights[job], walk(job, array, lanes)) for job in tail.jobs)
            return sum(weight * (w.last_tile + w.depth + w.last_drain) for weight, w in walks)

        lanes, cost = dict.fromkeys(self.tails, 1), self._least(array)
        now = {tail: busy(tail, 1) for tail in lanes}
        doubled = {tail: busy(tail, 2) for tail in lanes if array[1] > 1}
        cycles = self.latency + sum(now.values())
        areas = {tail: max(lane.area, 1) for tail, lane in self.tails.items()}
        while doubled:
            tail = max(doubled, key=lambda t: (now[t] - doubled[t]) / (areas[t] * lanes[t]))
            then, grown = doubled.pop(tail), cost.plus(self.tails[tail], lanes[tail])
            faster = cycles - now[tail] + then
            fits = grown.dsp <= self.room["dsp"] and grown.lut + spare_luts <= self.room["lut"]
            if fits and _score(max(faster, self.input_words), grown.area) < _score(
                cycles, cost.area
            ):
                cycles, cost, now[tail], lanes[tail] = faster, grown, then, 2 * lanes[tail]
                if lanes[tail] < array[1]:
                    doubled[tail] = busy(tail, 2 * lanes[tail])
        design = Design(self.program, self.family, self.units, array, lanes)
        return _Sketch(_score(max(cycles, self.input_words), cost.area), cost.lut, design)


def _search(sizer: _Sizer, arrays: Sequence[Lanes], budget: Mapping[str, float]) -> Design | None:
    """The most promising design that fits. Only a few are scheduled and given memories."""
    bounds = {array: sizer.bound(array) if len(arrays) > 1 else 0 for array in arrays}
    queue = sorted(((b, array) for array, b in bounds.items() if b is not None), reverse=True)
    sketches: list[_Sketch] = []
    while queue or sketches:
        while queue and (not sketches or queue[-1][0] < min(s.score for s in sketches)):
            sketches.append(sizer.sketch(queue.pop()[1]))
        sketches.remove(best := min(sketches, key=lambda sketch: sketch.score))
        design = best.design
        if not (over := _excess(design.resources, budget)):
            return design
        rows, columns = design.array
        side = (1 << (max(rows, columns) - 1).bit_length()) / (2 if "bram36" in over else 1)
        most = (rows * columns - 1) / max(over.get("lut", 1), over.get("ff", 1))
        queue = [(b, a) for b, a in queue if a[0] * a[1] <= most and max(a) <= side]
        sketches = [s for s in sketches if math.prod(s.design.array) <= most]
        sketches = [s for s in sketches if max(s.design.array) <= side]
        if over.keys() == {"lut"} and max(design.tail_lanes.values()) > 1:
            # Now that the rest is known better, narrower tails may do.
            sketches.append(sizer.sketch(design.array, design.resources.lut - best.lut))
    return None


def _refusal(design: Design, spec: HardwareSpec, over: Mapping[str, float]) -> str:
    needs = design.resources.as_dict()
    amounts = " and ".join(
        f"{needs[name]:,.10g} {RESOURCE_NAMES[name]} where {spec.budget[name]:,} are allowed"
        for name in over
    )
    rows, columns = design.array
    what = f"A trainer with {rows}×{columns} lanes" if spec.lanes else "Even the smallest trainer"
    fix = "Use fewer lanes, " if spec.lanes and rows * columns > 1 else "Use "
    return (
        f"{what} does not fit the {spec.device}: it needs {amounts}. "
        f"{fix}narrower formats or layers, a smaller batch, or a larger device or budget."
    )
