"""Spell out a fixed-point kernel's tail as integer expressions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from bitkiln.arithmetic.approximations import Approximation, Segments, Table
from bitkiln.arithmetic.formats import Fixed
from bitkiln.arithmetic.interval import Interval
from bitkiln.arithmetic.rounding import round_off
from bitkiln.graph import nodes
from bitkiln.graph.integer import Expr, clamp, lift, make, maximum, minimum, select
from bitkiln.graph.lowering import Kernel, Term
from bitkiln.graph.nodes import Node
from bitkiln.graph.program import Program


@dataclass(frozen=True)
class Draw:
    """A leaf: this element's draw, of `numerics.random_bits` bits, from a random stream."""

    stream: str


@dataclass(frozen=True)
class RoundingPoint:
    """`rounded` is the code before overflow handling; outside the format, it counts as one."""

    node: nodes.Quantize
    dropped: Expr  # the bits that rounding loses
    rounded: Expr


@dataclass(frozen=True)
class Tail:
    """A leaf's `data` is a `Draw`, one of the kernel's loads, or its total."""

    values: Mapping[Node, Expr]
    points: tuple[RoundingPoint, ...]


def term_shift(program: Program, kernel: Kernel, term: Term) -> int:
    """How far left to shift a term before it joins the kernel's total."""
    assert kernel.total is not None
    return program.spans[kernel.total].frac_bits - program.spans[term.node].frac_bits


def expand(
    program: Program,
    kernel: Kernel,
    known: Mapping[Node, Interval] | None = None,
    total: Expr | None = None,
    recast: Callable[[Expr, int], Any] = lambda exact, drop: exact,
) -> Tail:
    """The tail of `kernel`.

    `known` may promise narrower intervals than the program's: for a load, of its value; for a
    `Quantize` in the tail, of its code before overflow handling. `total` replaces the total's leaf.
    `recast` may put a value in a form that is cheaper to drop bits from.
    """
    known = known or {}
    sources = (*kernel.loads, *([kernel.total] if kernel.total else []))
    values = {n: make("leaf", known.get(n, program.spans[n].codes), data=n) for n in sources}
    if kernel.total and total:
        values[kernel.total] = total
    points = []
    draw_bits = program.numerics.random_bits

    def draw(stream: str) -> Expr:
        return make("leaf", Interval.of_bits(draw_bits, signed=False), data=Draw(stream))

    def aligned(*pair: Node) -> list[Expr]:
        finest = max(program.spans[node].frac_bits for node in pair)
        return [values[node] << finest - program.spans[node].frac_bits for node in pair]

    for node in kernel.tail:
        match node:
            case nodes.Const():
                value = lift(program.spans[node].codes.low)
            case nodes.Random():
                value = draw(node.stream)
            case nodes.Add() | nodes.Sub():
                left, right = aligned(*node.args)
                value = left + right if isinstance(node, nodes.Add) else left - right
            case nodes.Mul():
                value = values[node.args[0]] * values[node.args[1]]
            case nodes.Select():
                value = select(*aligned(*node.args[:2]), *aligned(*node.args[2:]))
            case nodes.Apply():
                value = _apply(program.approximations[node], values[node.args[0]])
            case nodes.Quantize():
                exact, target = values[node.args[0]], program.fixed(node)
                drop = program.dropped_bits(node)
                form = recast(exact, drop)
                rounded = round_off(
                    form,
                    drop,
                    target.rounding,
                    width=exact.interval.signed_bits,
                    draw=draw(node.name),
                    draw_bits=draw_bits,
                )
                lost = min(max(drop, 0), exact.interval.signed_bits)
                points.append(RoundingPoint(node, form & (1 << lost) - 1, rounded))
                if node in known:
                    rounded = rounded.within(known[node])
                value = handle_overflow(rounded, target)
            case _:
                raise NotImplementedError(node)
        values[node] = value.within(program.spans[node].codes)
    return Tail(values, tuple(points))


def handle_overflow(rounded: Expr, target: Fixed) -> Expr:
    limits = target.codes
    if rounded.interval in limits:
        return rounded
    if target.overflow == "wrap":
        return make("wrap", limits, rounded)
    if target.overflow == "zero":
        kept = select(rounded, limits.low, 0, select(limits.high, rounded, 0, rounded))
        return kept.within(limits)
    return clamp(rounded, limits)


def _apply(function: Approximation, x: Expr) -> Expr:
    if isinstance(function, Table):
        nearest = round_off(x, function.shift, "half_up", width=x.interval.signed_bits)
        last = function.first + len(function.entries) - 1
        index = clamp(nearest, Interval(function.first, last)) - function.first
        if index.constant is not None:
            return lift(int(function.entries[index.constant]))
        return make("lookup", function.interval, index, data=function.entries)
    if isinstance(function, Segments):
        return _segments(function, x)
    argument = clamp(x >> function.shift, function.domain)
    return make("sigmoid", function.interval, argument, data=function)


def _segments(function: Segments, x: Expr) -> Expr:
    size = minimum(maximum(maximum(x, 0 - x), 0), function.segments[-1][0])

    def choose(options: list[Expr | int], beyond: int) -> Expr:
        result = lift(beyond)
        for (limit, _, _), option in reversed(list(zip(function.segments, options, strict=True))):
            result = select(size, limit, option, result)
        return result

    slopes: list[Expr | int] = [slope for _, slope, _ in function.segments]
    if all(slope >= 0 and slope.bit_count() <= 1 for _, slope, _ in function.segments):
        ramp = choose([size * slope for slope in slopes], 0)  # shifts alone
    else:
        ramp = size * choose(slopes, 0)
    y = ramp + choose([offset for _, _, offset in function.segments], function.one)
    y = y.within(function.interval)
    return select(x, 0, function.one - y, y)
