"""Rounding a wide value in narrow lanes.

A value about to be rounded is mostly a sum of shifted pieces: the planes of a product, a bias, a
momentum. Carrying from each piece to the next gives its whole part and its fraction without ever
forming the sum, which would need lanes twice as wide, or wider than any vector has.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

from bitkiln.graph.integer import Expr, lift, walk
from bitkiln.native.vector_math import lane_bits

_MOST_BITS = 160  # the pieces of a product grow with the square of its width
_HEADROOM = 2  # bits left for adding up the pieces of one scale

Pieces = dict[int, Expr]  # the sum of `piece << scale`, by scale


@dataclass(frozen=True)
class Split:
    """`(whole << point) + fraction`, with the operations that rounding at `point` needs."""

    whole: Expr
    fraction: Expr
    point: int

    def __add__(self, offset: Expr | int) -> Split:
        return replace(self, fraction=self.fraction + offset)

    def __rshift__(self, shift: int) -> Expr:
        return self.whole + (self.fraction >> self.point) >> shift - self.point

    def __and__(self, mask: int) -> Expr:
        return _low(self.fraction, mask.bit_length())


def cheapest_to_round(exact: Expr, drop: int) -> Expr | Split:
    bits = exact.interval.signed_bits
    if not (32 < bits <= _MOST_BITS and 0 < drop < bits):
        return exact
    lanes = (32, 64) if bits > 64 else (32,)
    forms: list[Expr | Split] = [exact, *(_split(exact, drop, lane) for lane in lanes)]
    return min(forms, key=lambda form: _cost(form + ((form >> drop) & 1) >> drop))


def _cost(root: Expr) -> int:
    """Roughly the vector instructions, in bits of their lanes."""
    cost = 0
    for expr in walk([root]):
        if expr.args and expr.op != "narrow":
            widths = [max(lane_bits(e), 32) for e in (expr, *expr.args) if e.constant is None]
            bits = max(widths)
            resized = sum(width != bits for width in widths)
            cost += bits * (1 + resized) * (8 if bits > 64 else 1)
    return cost


def _split(exact: Expr, point: int, lane: int) -> Split:
    pieces = _pieces(exact, lane)
    carry, fraction, reached = lift(0), lift(0), 0
    for scale in sorted({point, *(scale for scale in pieces if scale < point)}):
        fraction += _low(carry, scale - reached) << reached
        carry, reached = (carry >> scale - reached) + pieces.get(scale, 0), scale
    whole = sum((piece << scale - point for scale, piece in pieces.items() if scale > point), carry)
    return Split(whole.within(exact.interval >> point), fraction, point)


def _pieces(root: Expr, lane: int) -> Pieces:
    @cache
    def cut(expr: Expr) -> Pieces:
        if lane_bits(expr) <= lane:
            return {0: expr}
        match expr.op:
            case "narrow":
                return cut(expr.args[0])
            case "shl":
                return {scale + expr.data: piece for scale, piece in cut(expr.args[0]).items()}
            case "add" | "sub":
                left, right = map(cut, expr.args)
                return left | {
                    scale: left.get(scale, lift(0)) + piece
                    if expr.op == "add"
                    else left.get(scale, 0) - piece
                    for scale, piece in right.items()
                }
            case "mul":
                pairs = product(*(cut(arg).items() for arg in expr.args))
                return _gathered(p for (s, a), (t, b) in pairs for p in _times(a, b, s + t, lane))
        return {0: expr}

    return cut(root)


def _times(a: Expr, b: Expr, scale: int, lane: int) -> Iterator[tuple[int, Expr]]:
    """Halve the wider factor until each product fits a lane."""
    if (a.interval * b.interval).signed_bits <= lane - _HEADROOM:
        yield scale, a * b
        return
    wider, other = sorted((a, b), key=lambda factor: -factor.interval.signed_bits)
    half = wider.interval.signed_bits // 2
    yield from _times(_low(wider, half), other, scale, lane)
    yield from _times(wider >> half, other, scale + half, lane)


def _gathered(terms: Iterable[tuple[int, Expr]]) -> Pieces:
    pieces: Pieces = {}
    for scale, term in terms:
        pieces[scale] = term + pieces.get(scale, 0)
    return pieces


def _low(value: Expr, bits: int) -> Expr:
    fits = value.interval.low >= 0 and value.interval.high >> bits == 0
    return value if fits else value & (1 << bits) - 1
