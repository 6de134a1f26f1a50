"""Expressions on unbounded integers, each with its interval.

Tails are spelled out in these few operations, so a back end implements no rounding mode, overflow
mode or function of its own. Building an expression folds whatever its intervals already decide.

| op | meaning |
|---|---|
| `leaf` | a value that the back end supplies, identified by `data` |
| `const` | `interval.low` |
| `add`, `sub`, `mul`, `min`, `max` | of two arguments |
| `shl`, `shr` | shift by `data` bits; `shr` is arithmetic |
| `and` | with the non-negative mask `data` |
| `select` | `x if a < b else y`, for the arguments `a, b, x, y` |
| `wrap` | the low `interval.bits` bits, read as signed if `interval` is |
| `narrow` | its argument, which is known to lie in `interval` |
| `lookup` | `data[index]`; the index is always in range |
| `sigmoid` | the `ComputedSigmoid` in `data` |

An interval may be narrower than those of the arguments. Computing `add`, `sub`, `mul` and `shl`
modulo any width that holds it is always right.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from bitkiln.arithmetic.interval import Interval

Op = Literal[
    "leaf", "const", "add", "sub", "mul", "min", "max", "shl", "shr", "and", "select", "wrap",
    "narrow", "lookup", "sigmoid",
]  # fmt: skip


@dataclass(frozen=True, eq=False, repr=False)
class Expr:
    op: Op
    interval: Interval
    args: tuple[Expr, ...] = ()
    data: Any = None

    @property
    def constant(self) -> int | None:
        return self.interval.low if self.op == "const" else None

    def __add__(self, other: Expr | int) -> Expr:
        other = lift(other)
        if self.constant == 0 or other.constant == 0:
            return other if self.constant == 0 else self
        return make("add", self.interval + other.interval, self, other)

    def __sub__(self, other: Expr | int) -> Expr:
        other = lift(other)
        if other.constant == 0:
            return self
        return make("sub", self.interval - other.interval, self, other)

    def __rsub__(self, other: int) -> Expr:
        return lift(other) - self

    def __mul__(self, other: Expr | int) -> Expr:
        other = lift(other)
        for value, factor in ((self, other), (other, self)):
            if factor.constant and factor.constant > 0 and factor.constant.bit_count() == 1:
                return value << factor.constant.bit_length() - 1
            if factor.interval == Interval(0, 1):  # a single bit needs no multiplier
                return select(0, factor, value, 0)
        return make("mul", self.interval * other.interval, self, other)

    def __lshift__(self, shift: int) -> Expr:
        return make("shl", self.interval << shift, self, data=shift) if shift else self

    def __rshift__(self, shift: int) -> Expr:
        shift = min(shift, self.interval.signed_bits - 1)
        return make("shr", self.interval >> shift, self, data=shift) if shift else self

    def __and__(self, mask: int) -> Expr:
        if self.constant is not None:
            return lift(self.constant & mask)
        return make("and", Interval(0, mask), self, data=mask)

    def within(self, interval: Interval) -> Expr:
        """The same value, known by other means to lie in `interval`."""
        if self.interval in interval:
            return self
        return make("narrow", self.interval.clamped(interval), self)


def lift(value: Expr | int) -> Expr:
    return value if isinstance(value, Expr) else Expr("const", Interval(value, value))


def make(op: Op, interval: Interval, *args: Expr, data: Any = None) -> Expr:
    return lift(interval.low) if interval.low == interval.high else Expr(op, interval, args, data)


def minimum(a: Expr, b: Expr | int) -> Expr:
    b = lift(b)
    x, y = a.interval, b.interval
    if x.high <= y.low or y.high <= x.low:
        return a if x.high <= y.low else b
    return make("min", Interval(min(x.low, y.low), min(x.high, y.high)), a, b)


def maximum(a: Expr, b: Expr | int) -> Expr:
    b = lift(b)
    x, y = a.interval, b.interval
    if x.low >= y.high or y.low >= x.high:
        return a if x.low >= y.high else b
    return make("max", Interval(max(x.low, y.low), max(x.high, y.high)), a, b)


def clamp(value: Expr, limits: Interval) -> Expr:
    return minimum(maximum(value, limits.low), limits.high)


def select(a: Expr | int, b: Expr | int, then: Expr | int, otherwise: Expr | int) -> Expr:
    a, b, then, otherwise = lift(a), lift(b), lift(then), lift(otherwise)
    if a.interval.high < b.interval.low or a.interval.low >= b.interval.high:
        return then if a.interval.high < b.interval.low else otherwise
    return make("select", then.interval | otherwise.interval, a, b, then, otherwise)


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """`roots` and all that they read, arguments first."""
    done: dict[Expr, None] = {}

    def visit(expr: Expr) -> None:
        if expr not in done:
            for arg in expr.args:
                visit(arg)
            done[expr] = None

    for root in roots:
        visit(root)
    return list(done)
