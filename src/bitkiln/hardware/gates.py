"""Integer expressions as netlists of word-wide gates, in a form that kernels can share.

Comparisons are gates of their own, so that a saturation and its overflow flag use the same ones.

| op | value |
|---|---|
| `input`, `const` | the port or the number in `data` |
| `add`, `sub`, `mul`, `shl`, `shr`, `and`, `wrap` | as in `graph.integer` |
| `less`, `below` | 1 if the first argument is under the second, or under the number in `data` |
| `mux` | the second argument if the first is not 0, else the third |
| `clamp` | the first argument, but `data[0]` if the second is 1 and `data[1]` if the third is 0 |
| `lookup` | an entry of the int64 table whose bytes are `data` |
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

from bitkiln.arithmetic.interval import Interval
from bitkiln.graph.integer import Expr

BIT = Interval(0, 1)
_FABRIC_BITS = 2  # so few bits of a factor are cheaper as adders than as another DSP block
_SMALLEST_DSP_PRODUCT = 12


class Gate(NamedTuple):
    op: str
    args: tuple[int, ...]
    data: Any
    interval: Interval


@dataclass(frozen=True, eq=False)
class Netlist:
    """Gates come after their arguments. `outputs` and `args` are positions in `gates`."""

    gates: tuple[Gate, ...]
    outputs: tuple[int, ...]


def hull(intervals: Sequence[Interval]) -> Interval:
    return reduce(or_, intervals)


def overlay(netlists: Sequence[Netlist]) -> tuple[Netlist, list[list[int]]]:
    """One netlist that can do the work of each, and where each one's gates are in it.

    Gates that differ only in their intervals become one that is wide enough for all.
    """
    gates: list[Gate] = []
    known: dict[Hashable, int] = {}
    places: list[list[int]] = []
    outputs: dict[int, None] = {}
    for netlist in netlists:
        own: list[int] = []
        places.append(own)
        for op, args, data, interval in netlist.gates:
            args = tuple(own[arg] for arg in args)
            own.append(index := known.setdefault((op, args, data), len(gates)))
            earlier = gates[index].interval if index < len(gates) else interval
            gates[index : index + 1] = [Gate(op, args, data, interval | earlier)]
        outputs |= dict.fromkeys(own[output] for output in netlist.outputs)
    return Netlist(tuple(gates), tuple(outputs)), places


class Builder:
    """Collects gates, and reuses one that it has already."""

    def __init__(self) -> None:
        self.gates: list[Gate] = []
        self._known: dict[Hashable, int] = {}
        self._translated: dict[Expr, int] = {}

    def finish(self, outputs: Sequence[int]) -> Netlist:
        """The gates that `outputs` need."""
        needed = set(outputs)
        for index in reversed(range(len(self.gates))):
            if index in needed:
                needed.update(self.gates[index].args)
        moved = {old: new for new, old in enumerate(sorted(needed))}
        gates = tuple(
            Gate(op, tuple(moved[arg] for arg in args), data, interval)
            for op, args, data, interval in (self.gates[old] for old in moved)
        )
        return Netlist(gates, tuple(moved[output] for output in outputs))

    def gate(self, op: str, interval: Interval, *args: int, data: Any = None) -> int:
        if interval.low == interval.high:
            op, args, data = "const", (), interval.low
        index = self._known.setdefault((op, args, data), len(self.gates))
        if index == len(self.gates):
            self.gates.append(Gate(op, args, data, interval))
        return index

    def range(self, index: int) -> Interval:
        return self.gates[index].interval

    def narrow(self, index: int, interval: Interval) -> int:
        self.gates[index] = self.gates[index]._replace(interval=self.range(index).clamped(interval))
        return index

    def const(self, value: int) -> int:
        return self.gate("const", Interval(value, value))

    def below(self, index: int, limit: int) -> int:
        span = self.range(index)
        outcomes = Interval(int(span.high < limit), int(span.low < limit))
        return self.gate("below", outcomes, index, data=limit)

    def mux(self, condition: int, then: int, otherwise: int) -> int:
        if self.gates[condition].op == "const":
            return then if self.gates[condition].data else otherwise
        return self.gate(
            "mux", self.range(then) | self.range(otherwise), condition, then, otherwise
        )

    def outside(self, index: int, limits: Interval) -> int:
        under, within = self.below(index, limits.low), self.below(index, limits.high + 1)
        return self.mux(under, self.const(1), self.mux(within, self.const(0), self.const(1)))

    def translate(self, expr: Expr, port: Callable[[Any], Hashable]) -> int:
        """The gate for `expr`. `port` names the input for the data of a leaf."""
        if expr not in self._translated:
            if expr.op == "leaf":
                index = self.gate("input", expr.interval, data=port(expr.data))
            else:
                index = self._operation(expr, [self.translate(arg, port) for arg in expr.args])
            self._translated[expr] = self.narrow(index, expr.interval)
        return self._translated[expr]

    def _operation(self, expr: Expr, args: list[int]) -> int:
        data = expr.data
        match expr.op:
            case "narrow":
                return args[0]
            case "select":
                return self._select(*args)
            case "min" | "max":
                return self._extreme(expr, *args)
            case "add" | "sub" if (folded := self._two_sums(expr.op, *args)) is not None:
                return folded
            case "shr" if expr.interval == Interval(-1, 0):  # the sign, at whatever width
                return self.mux(self.below(args[0], 0), self.const(-1), self.const(0))
            case "wrap":
                data = expr.interval
            case "lookup":
                data = data.astype("int64").tobytes()
        return self.gate(expr.op, expr.interval, *args, data=data)

    def _select(self, a: int, b: int, then: int, otherwise: int) -> int:
        if self.gates[b].op == "const":
            return self.mux(self.below(a, self.gates[b].data), then, otherwise)
        if self.gates[a].op == "const":
            return self.mux(self.below(b, self.gates[a].data + 1), otherwise, then)
        return self.mux(self.gate("less", BIT, a, b), then, otherwise)

    def _extreme(self, expr: Expr, a: int, b: int) -> int:
        if expr.op == "max":
            return self._select(a, b, b, a)
        inner, high = expr.args[0], expr.args[1].constant
        if inner.op == "max" and high is not None and (low := inner.args[1].constant) is not None:
            value = self._translated[inner.args[0]]
            tests = self.below(value, low), self.below(value, high + 1)
            return self.gate("clamp", expr.interval, value, *tests, data=(low, high))
        return self._select(b, a, b, a)

    def _two_sums(self, op: str, a: int, b: int) -> int | None:
        """A constant and a value with two outcomes, as in a rounding offset, need no adder."""
        for fixed, varying in ((a, b), (b, a)):
            if self.gates[fixed].op == "const" and self.range(varying) in _TWO_OUTCOMES:
                span, sums = self.range(varying), []
                for outcome in (span.low + span.high, 0):
                    terms = {fixed: self.gates[fixed].data, varying: outcome}
                    sums.append(terms[a] + terms[b] if op == "add" else terms[a] - terms[b])
                return self.mux(varying, *map(self.const, sums))
        return None

    def product(self, a: int, b: int, dsp: tuple[int, int]) -> int:
        """`a * b` from multipliers that fit one DSP block each, with signed widths `dsp`."""
        if self.range(a).signed_bits < self.range(b).signed_bits:
            a, b = b, a
        x, y = self.range(a), self.range(b)
        for value, factor in ((a, y), (b, x)):
            if factor.low == factor.high and factor.low.bit_count() <= _FABRIC_BITS:
                return self._scaled(value, factor.low)
        if y in _TWO_OUTCOMES:
            return self.mux(b, self._scaled(a, y.low + y.high), self.const(0))
        if y.bits <= _FABRIC_BITS or (x * y).bits < _SMALLEST_DSP_PRODUCT:
            return self._in_two(a, b, 1, dsp)
        for kept, cut, room in ((a, b, dsp[1]), (b, a, dsp[0])):
            if (excess := self.range(cut).signed_bits - room) > 0:
                return self._in_two(kept, cut, excess if excess <= _FABRIC_BITS else room - 1, dsp)
        return self.gate("mul", x * y, a, b)

    def _in_two(self, kept: int, cut: int, bits: int, dsp: tuple[int, int]) -> int:
        span, mask = self.range(cut), (1 << bits) - 1
        high = self.gate("shr", span >> bits, cut, data=bits)
        lows = Interval(0, mask) if span.low < span.high else Interval(*[span.low & mask] * 2)
        low = self.gate("and", lows, cut, data=mask)
        upper = self._scaled(self.product(kept, high, dsp), 1 << bits)
        return self.narrow(self._sum(upper, self.product(kept, low, dsp)), self.range(kept) * span)

    def _sum(self, a: int, b: int) -> int:
        if (zero := self.const(0)) in (a, b):
            return b if a == zero else a
        return self.gate("add", self.range(a) + self.range(b), a, b)

    def _scaled(self, value: int, factor: int) -> int:
        total, span = self.const(0), self.range(value)
        for bit in range(factor.bit_length()):
            if abs(factor) >> bit & 1:
                part = self.gate("shl", span << bit, value, data=bit) if bit else value
                total = self._sum(total, part)
        return self.gate("sub", -self.range(total), self.const(0), total) if factor < 0 else total


_TWO_OUTCOMES = (BIT, Interval(-1, 0))


def fit_multipliers(netlist: Netlist, dsp: tuple[int, int]) -> Netlist:
    """The same function, in which each `mul` is one DSP block."""
    builder, moved = Builder(), list[int]()
    for op, args, data, interval in netlist.gates:
        args = tuple(moved[arg] for arg in args)
        if op == "mul":
            moved.append(builder.narrow(builder.product(args[0], args[1], dsp), interval))
        else:
            moved.append(builder.gate(op, interval, *args, data=data))
    return builder.finish([moved[output] for output in netlist.outputs])
