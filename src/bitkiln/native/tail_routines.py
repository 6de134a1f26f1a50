"""A kernel's tail as a routine over some rows of one panel, with its statistics and guards."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from bitkiln.arithmetic.interval import Interval
from bitkiln.arithmetic.random import slot_bits
from bitkiln.graph import nodes
from bitkiln.graph.engine import WIDEST_SEEN
from bitkiln.graph.integer import Expr, clamp, walk
from bitkiln.graph.lowering import Kernel
from bitkiln.graph.nodes import Node
from bitkiln.graph.program import Program
from bitkiln.graph.tails import Draw, Tail
from bitkiln.native.assembly import I32, Code, Routine, Type, Value
from bitkiln.native.memory import Matrix, integer_type
from bitkiln.native.routines import lanes_below
from bitkiln.native.vector_math import IntegerVectors, VectorMath, lane_bits

_WIDE_LANES = 2  # integers beyond 64 bits run lane by lane, so more lanes only add code
_WORTH_WHOLE_ROWS = 1024  # elements of a kernel


@dataclass(frozen=True, eq=False)
class Plane:
    """Scratch rows of a panel, where a contraction leaves its sums for the tail."""

    element: Type


@dataclass(frozen=True)
class Watch:
    """A rounding point's statistics: vectors of lows, highs, and three counts, in that order.

    With `guard`, the routine fails when a value leaves that interval. The lows and highs saturate
    a little beyond it.
    """

    node: nodes.Quantize
    element: Type
    guard: Interval | None = None


@dataclass(frozen=True)
class TailRoutine:
    """`ports` says what each address parameter points to.

    That is a `Matrix`, a `Plane`, a `Draw`, a `Watch`, or the `Expr` of a lookup.
    """

    routine: Routine
    ports: Mapping[str, Any]


WATCH_SLOT = 256  # bytes for each vector of a watch


class _Writer:
    """The loops over a block, and its reads, writes and running statistics."""

    def __init__(self, kernel: Kernel, width: int, lanes: int, masked: bool) -> None:
        self.code, self.kernel, self.width, self.lanes = Code(), kernel, width, lanes
        self._masked = masked
        self._mask: Value | None = None
        self._ports: dict[Any, str] = {}
        # Given a constant, LLVM would turn a masked add into two instructions.
        self._one = self.code["one"].resized(16).splat(lanes)

    def port(self, target: Any) -> Value:
        return self.code[self._ports.setdefault(target, f"port{len(self._ports)}")]

    def run(
        self,
        steady: Sequence[Matrix],
        slots: Sequence[tuple[Watch, int]],
        body: Callable[[list[Value]], list[Value]],
    ) -> TailRoutine:
        """`body` maps the statistics in `slots` to their next values."""
        code = self.code
        places = [(self.port(watch), slot * WATCH_SLOT) for watch, slot in slots]
        # A block is small enough for its own counts to fit 16 bits.
        before = [
            at.load(watch.element.times(self.lanes), offset) if slot < 2 else self._one.like(0)
            for (watch, slot), (at, offset) in zip(slots, places, strict=True)
        ]
        with code.loop(code["columns"], self.lanes, before) as columns:
            self._column, self._hoisted = columns.index, {}
            if self._masked:
                self._mask = lanes_below(columns.index, code["columns"], self.lanes)
            self._hoisted = {matrix: self.read(matrix) for matrix in steady}
            with code.loop(code["rows"] * self.width, self.width, columns.carried) as rows:
                self._row = rows.index
                rows.carried = body(rows.carried)
            columns.carried = rows.carried
        failed = code.constant(Type(1, self.lanes), 0)
        for (watch, slot), (at, offset), value in zip(slots, places, columns.carried, strict=True):
            if slot < 2:
                at.store(value, offset)
            else:
                at.store(at.load(I32.times(self.lanes), offset) + value.resized(32), offset)
            if watch.guard and slot < 2:
                failed |= value < watch.guard.low if slot == 0 else value > watch.guard.high
        return TailRoutine(code.finish(failed.any()), {v: k for k, v in self._ports.items()})

    def read(self, matrix: Matrix) -> Value:
        if matrix in self._hoisted:
            return self._hoisted[matrix]
        element, address = matrix.element, self.port(matrix)
        if matrix.shape[0] == self.kernel.shape[0]:
            address += self._row * element.bytes
        if matrix.shape[1] != self.kernel.shape[1]:
            return address.load(element).splat(self.lanes)
        return address.load(element.times(self.lanes), self._column * element.bytes)

    def read_scratch(self, target: Plane | Draw, element: Type) -> Value:
        offset = (self._row + self._column) * element.bytes
        return self.port(target).load(element.times(self.lanes), offset)

    def write(self, matrix: Matrix, value: Value) -> None:
        offset = (self._row + self._column) * matrix.element.bytes
        self.port(matrix).store(self.inside(value, value.like(0)), offset)

    def inside(self, value: Value, padding: Value) -> Value:
        return value if self._mask is None else self._mask.choose(value, padding)

    def counted(self, count: Value, condition: Value) -> Value:
        condition = condition if self._mask is None else condition & self._mask
        return condition.choose(count + self._one, count)

    def draws(self, stream: str, bits: int) -> Value:
        slot, lane = slot_bits(bits), integer_type(Interval.of_bits(bits, signed=False))
        values = self.read_scratch(Draw(stream), Type(slot)).resized(lane.bits, signed=False)
        return values if bits == slot else values & (1 << bits) - 1


def _broadcast_rows(kernel: Kernel, matrices: Mapping[Node, Matrix]) -> list[Matrix]:
    return [matrices[node] for node in kernel.loads if node.shape[0] != kernel.shape[0]]


def _writes(kernel: Kernel) -> list[tuple[Node, Node]]:
    return [*((node, node) for node in kernel.stores), *kernel.updates]


def fixed_tail(
    program: Program,
    kernel: Kernel,
    tail: Tail,
    guards: Mapping[Node, Interval],
    matrices: Mapping[Node, Matrix],
    width: int,
    columns: int,
) -> TailRoutine:
    seen = {p.node: clamp(p.rounded, Interval(-WIDEST_SEEN, WIDEST_SEEN)) for p in tail.points}
    needed = [tail.values[node] for _, node in _writes(kernel)]
    widest = lane_bits(*walk([*needed, *(e for p in tail.points for e in (p.rounded, p.dropped))]))
    # A whole row fills a register with 16-bit values, but takes longer to compile than half.
    whole = 2 * columns > width and math.prod(kernel.shape) >= _WORTH_WHOLE_ROWS
    lanes = _WIDE_LANES if widest > 64 else width if whole else width // 2
    writer = _Writer(kernel, width, lanes, columns % lanes != 0)
    old_values = {new: matrices[state] for state, new in program.graph.updates.items()}
    slots: list[tuple[Watch, int]] = []
    for point in tail.points:
        guard = guards.get(point.node)
        if guard and point.rounded.interval in guard:
            guard = None
        element = integer_type(guard + Interval(-1, 1) if guard else seen[point.node].interval)
        watch = Watch(point.node, element, guard)
        may_overflow = not guard and point.rounded.interval not in program.fixed(point.node).codes
        rounds = program.dropped_bits(point.node) > 0
        slots += [
            (watch, slot) for slot, kept in enumerate((1, 1, may_overflow, rounds, rounds)) if kept
        ]

    def source(expr: Expr) -> Value:
        if expr.op == "lookup":
            return writer.port(expr)
        if isinstance(expr.data, Draw):
            return writer.draws(expr.data.stream, program.numerics.random_bits)
        if isinstance(expr.data, Plane):
            return writer.read_scratch(expr.data, expr.data.element)
        return writer.read(matrices[expr.data])

    def body(statistics: list[Value]) -> list[Value]:
        vectors = IntegerVectors(writer.code, lanes, source)
        points = {point.node: point for point in tail.points}

        @cache
        def moved(watch: Watch) -> Value:
            """Whether the rounded value is off zero or, in a state's update, off the old value."""
            rounded = points[watch.node].rounded
            rounded = rounded.within(watch.guard) if watch.guard else rounded
            if watch.node not in old_values:
                return vectors(rounded).differs(0)
            old = writer.read(old_values[watch.node])
            bits = max(lane_bits(rounded), old.type.bits)
            return vectors(rounded, bits).differs(old.resized(bits))

        def advanced(watch: Watch, slot: int, so_far: Value) -> Value:
            point = points[watch.node]
            if slot < 2:
                value = vectors.saturated(seen[watch.node], watch.element.bits)
                return writer.inside(so_far.max(value) if slot else so_far.min(value), so_far)
            if slot == 2:
                limits = program.fixed(watch.node).codes
                value = vectors(
                    point.rounded, max(lane_bits(point.rounded), integer_type(limits).bits)
                )
                return writer.counted(so_far, (value < limits.low) | (value > limits.high))
            if slot == 3:
                return writer.counted(so_far, moved(watch) | vectors(point.dropped).differs(0))
            return writer.counted(so_far, moved(watch))

        statistics = [advanced(*slot, value) for slot, value in zip(slots, statistics, strict=True)]
        # Every read comes before the first write, since a state is updated in place.
        results = [
            (matrices[to], vectors(tail.values[node], matrices[to].element.bits))
            for to, node in _writes(kernel)
        ]
        for matrix, value in results:
            writer.write(matrix, value)
        return statistics

    return writer.run(_broadcast_rows(kernel, matrices), slots, body)


def float_tail(
    program: Program,
    kernel: Kernel,
    total: Plane | None,
    matrices: Mapping[Node, Matrix],
    width: int,
    columns: int,
) -> TailRoutine:
    numerics, lanes = program.numerics, width // 2
    real = Type(numerics.default_format.bits, is_float=True)
    writer = _Writer(kernel, width, lanes, columns % lanes != 0)
    watches = [Watch(node, real) for node in kernel.tail if isinstance(node, nodes.Quantize)]
    slots = [(watch, slot) for watch in watches for slot in (0, 1)]

    def compute(node: Node, args: list[Value]) -> Value:
        match node:
            case nodes.Const(value=value):
                return writer.code.constant(real.times(lanes), value)
            case nodes.Random(stream=stream):
                draws = writer.draws(stream, numerics.random_bits)
                return draws.cast("sitofp", real.times(lanes)) * 2.0**-numerics.random_bits
            case nodes.Add():
                return args[0] + args[1]
            case nodes.Sub():
                return args[0] - args[1]
            case nodes.Mul():
                return args[0] * args[1]
            case nodes.Select():
                return (args[0] < args[1]).choose(args[2], args[3])
            case nodes.Apply(function=function):
                return numerics.function(function)(args[0], VectorMath, real.bits)  # type: ignore[no-any-return]
        return args[0]

    def body(statistics: list[Value]) -> list[Value]:
        values = {node: writer.read(matrices[node]) for node in kernel.loads}
        if kernel.total and total:
            values[kernel.total] = writer.read_scratch(total, real)
        for node in kernel.tail:
            values[node] = compute(node, [values[arg] for arg in node.args])
        for target, node in _writes(kernel):
            writer.write(matrices[target], values[node])
        return [
            writer.inside((so_far.max if slot else so_far.min)(values[watch.node]), so_far)
            for (watch, slot), so_far in zip(slots, statistics, strict=True)
        ]

    return writer.run(_broadcast_rows(kernel, matrices), slots, body)
