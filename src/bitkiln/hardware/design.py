"""A design: units, an array size and tail widths, and the schedule and memories that follow."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from bitkiln.arithmetic.random import blocks_per_row
from bitkiln.graph.program import Program
from bitkiln.hardware.allocation import allocate
from bitkiln.hardware.devices import Family
from bitkiln.hardware.gates import hull
from bitkiln.hardware.memories import HOST, Memory, Port, tensors
from bitkiln.hardware.resources import Resources, datapath, logic, mux_luts
from bitkiln.hardware.timing import Lanes, Timeline, timeline
from bitkiln.hardware.transfers import Transfers, transfers
from bitkiln.hardware.units import SharedTail, Unit

GENERATOR = logic(1900, 1700)
_HOST = logic(520, 600)
_WALKER = logic(45, 60)
_COUNTER = logic(42, 36)


@dataclass(frozen=True, eq=False)
class Design:
    program: Program
    family: Family
    units: tuple[Unit, ...]
    array: Lanes
    tail_lanes: Mapping[SharedTail, int]

    @cached_property
    def timeline(self) -> Timeline:
        return timeline(self.units, self.array, self.tail_lanes)

    @cached_property
    def transfers(self) -> Transfers:
        return transfers(self.program)

    @cached_property
    def memories(self) -> tuple[Memory, ...]:
        stored = tensors(self.program, self.timeline, self.array, self.transfers)
        return allocate(stored)

    @cached_property
    def counters(self) -> tuple[str, ...]:
        """The rounding points that can overflow."""
        return tuple(dict.fromkeys(name for run in self.timeline.runs for name in run.job.counters))

    @property
    def cycles_per_step(self) -> int:
        """Batches arrive during the step before, so the slower of the two sets the pace."""
        return max(len(self.timeline.training) + 1, self.transfers.batch.words)

    def generators(self, unit: Unit) -> int:
        """The Threefry pipelines that a unit's tails share."""
        bits = self.program.numerics.random_bits
        return max(
            tail.streams * blocks_per_row(self.tail_lanes[tail], bits) for tail in unit.tails
        )

    @cached_property
    def costs(self) -> dict[str, Resources]:
        """The estimate, part by part."""
        parts = dict.fromkeys(("arrays", "tails", "random", "memories", "control"), Resources())

        def add(part: str, cost: Resources, times: int = 1) -> None:
            parts[part] = parts[part].plus(cost, times)

        for unit in self.units:
            add("arrays", lane_cost(unit, self.family), self.array[0] * self.array[1])
            add("arrays", self._array_edges(unit))
            add("random", GENERATOR, self.generators(unit))
            walkers = 2 + bool(unit.arithmetic) + bool(self.generators(unit))
            add("control", _WALKER.plus(logic(7, 3), len(unit.jobs)), walkers)
            for tail in unit.tails:
                add("tails", datapath(tail.pipeline, self.family), self.tail_lanes[tail])
        for memory in self.memories:
            add("memories", memory.cost(self.family))
        add("memories", self._ports())
        add("control", _HOST.plus(_COUNTER, len(self.counters)))
        return parts

    @cached_property
    def resources(self) -> Resources:
        total = Resources()
        for cost in self.costs.values():
            total = total.plus(cost)
        return total

    def _array_edges(self, unit: Unit) -> Resources:
        if not unit.arithmetic:
            return Resources()
        (rows, columns), bits = self.array, unit.arithmetic.total.bits
        edge = rows * unit.arithmetic.left.bits + columns * unit.arithmetic.right.bits
        cost = logic(edge, edge + columns * bits)
        for lanes in {self.tail_lanes[t] for t in unit.tails if any(j.products for j in t.jobs)}:
            cost = cost.plus(logic(bits * mux_luts(columns // lanes, self.family), bits), lanes)
        if any(product.largest for product in unit.products):
            cost = cost.plus(logic(2 * bits), rows)
        return cost

    def _ports(self) -> Resources:
        """The rotators between bank order and lane order, and the stores' choice of tail."""
        reads: dict[Port, list[tuple[Memory, int]]] = {}
        writes: dict[Port, list[tuple[Memory, int]]] = {}
        for memory in self.memories:
            for ports, accesses in ((reads, memory.reads), (writes, memory.writes)):
                for access in accesses:
                    ports.setdefault(access.port, []).append((memory, access.width))
        lut = ff = 0.0
        per_level = mux_luts(4, self.family) / 2
        for ports in (reads, writes):
            for port, uses in ports.items():
                bits = hull([memory.codes for memory, _ in uses]).bits
                lanes = max(width for _, width in uses)
                words = max(memory.banks for memory, _ in uses) if ports is reads else lanes
                levels = (min(lanes, words) - 1).bit_length()
                lut += bits * (
                    per_level * levels * words + mux_luts(words // lanes, self.family) * lanes
                )
                ff += bits * (words + 2 * lanes)
                if ports is writes and port[0] != HOST:
                    unit = next(unit for unit in self.units if unit.name == port[0])
                    lut += bits * sum(self.tail_lanes[tail] for tail in unit.tails) * per_level
        return logic(lut, ff)


def lane_cost(unit: Unit, family: Family) -> Resources:
    """A multiplier, an accumulator, the register that holds a total, and its way out."""
    if not unit.arithmetic:
        return Resources()
    bits = unit.arithmetic.total.bits
    rest = logic(bits * (1 + mux_luts(9, family) / 9), 2 * bits)
    return datapath(unit.arithmetic.multiplier, family).plus(rest)
