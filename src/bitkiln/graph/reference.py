"""The reference interpreter. It defines what a program means.

It walks the unlowered graph on plain integers, and on purpose shares no arithmetic with the other
back ends: it rounds by looking at the remainder, where they add an offset.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitkiln.arithmetic import functions, random
from bitkiln.arithmetic.approximations import Approximation, Segments, Table
from bitkiln.arithmetic.formats import Fixed
from bitkiln.arithmetic.rounding import Rounding
from bitkiln.graph import nodes
from bitkiln.graph.engine import WIDEST_SEEN, Feed, Observed, Outcome, merged
from bitkiln.graph.nodes import Node
from bitkiln.graph.program import Arrays, Program

Array = NDArray[Any]


class ReferenceEngine:
    def __init__(self, program: Program) -> None:
        self.program = program

    def run(self, state: Arrays, feed: Feed) -> Outcome:
        graph = self.program.graph
        outputs: dict[str, list[Array]] = {name: [] for name in graph.outputs}
        observed: dict[str, Observed] = {}
        dtype = self.program.float_format.name if self.program.float_format else "int64"
        for offset in range(len(feed.rows)):
            step = (_FloatStep if self.program.float_format else _FixedStep)(
                self.program, state, feed, offset
            )
            values = step.evaluate()
            state = state | {s.name: values[new].astype(dtype) for s, new in graph.updates.items()}
            for name, node in graph.outputs.items():
                outputs[name].append(values[node].astype(dtype))
            observed = merged(observed, step.observed)
        return Outcome(state, {name: np.vstack(rows) for name, rows in outputs.items()}, observed)


class _Step:
    def __init__(self, program: Program, state: Arrays, feed: Feed, offset: int) -> None:
        self.program, self.state, self.feed, self.offset = program, state, feed, offset
        self.observed: dict[str, Observed] = {}

    def evaluate(self) -> dict[Node, Array]:
        values: dict[Node, Array] = {}
        with np.errstate(all="ignore"):  # a float run may diverge; its caller looks for that
            for node in self.program.graph.nodes:
                values[node] = self.value(node, [values[arg] for arg in node.args])
        return values

    def value(self, node: Node, args: list[Array]) -> Array:
        """The operations that read the same in fixed point and in float."""
        match node:
            case nodes.Input():
                return np.asarray(self.feed.data[node.name][self.feed.rows[self.offset]])
            case nodes.Coefficient():
                return np.reshape(self.feed.coefficients[node.name], (1, 1))
            case nodes.State():
                return self.state[node.name]
            case nodes.Matmul(form=form):
                left, right = args
                return np.dot(left.T if form == "TN" else left, right.T if form == "NT" else right)  # type: ignore[no-any-return]
            case nodes.Reduce(kind=kind, axis=axis):
                return getattr(args[0], kind)(axis=axis, keepdims=True)  # type: ignore[no-any-return]
            case nodes.Add():
                return np.asarray(args[0] + args[1])
            case nodes.Sub():
                return np.asarray(args[0] - args[1])
            case nodes.Mul():
                return np.asarray(args[0] * args[1])
            case nodes.Select():
                return np.where(args[0] < args[1], args[2], args[3])
        raise NotImplementedError(node)

    def draws(self, stream: str, shape: nodes.Shape) -> Array:
        step, bits = self.feed.first_step + self.offset, self.program.numerics.random_bits
        return random.draws(self.feed.seed, stream, step, shape, bits)


class _FloatStep(_Step):
    def value(self, node: Node, args: list[Array]) -> Array:
        numerics, precision = self.program.numerics, self.program.numerics.default_format
        match node:
            case nodes.Const(value=value):
                result = np.full((1, 1), value)
            case nodes.Random(stream=stream):
                result = self.draws(stream, node.shape) / 2.0**numerics.random_bits
            case nodes.Apply(function=function):
                result = numerics.function(function)(args[0], np, precision.bits)
            case nodes.Quantize():
                result = args[0]
                self.observed[node.name] = Observed(float(result.min()), float(result.max()))
            case _:
                result = super().value(node, args)
        return precision.encode(result)


class _FixedStep(_Step):
    def value(self, node: Node, args: list[Array]) -> Array:
        spans = self.program.spans
        match node:
            case nodes.Const():
                return np.full((1, 1), spans[node].codes.low)
            case nodes.Random(stream=stream):
                return self.draws(stream, node.shape)
            case nodes.Input() | nodes.State():
                return super().value(node, args).astype(np.int64)
            case nodes.Apply():
                return _evaluate(self.program.approximations[node], args[0])
            case nodes.Quantize():
                return self.quantize(node, args[0])
            case nodes.Add() | nodes.Sub() | nodes.Select():
                # Operands meet in pairs, at the finer binary point of the two.
                points = [spans[arg].frac_bits for arg in node.args]
                shifts = [max(points[i], points[i ^ 1]) - points[i] for i in range(len(args))]
                args = [_scaled(arg, shift, 1) for arg, shift in zip(args, shifts, strict=True)]
            case nodes.Mul() | nodes.Matmul() | nodes.Reduce():
                terms = 1 if isinstance(node, nodes.Mul) else node.depth
                bits = sum(map(_bits, args)) + terms.bit_length()
                args = [_holding(arg, bits) for arg in args]
        return super().value(node, args)

    def quantize(self, node: nodes.Quantize, exact: Array) -> Array:
        target, drop = self.program.fixed(node), self.program.dropped_bits(node)
        offered = vanished = 0
        if drop <= 0:
            rounded = _scaled(exact, -drop)
        else:
            draw_bits = self.program.numerics.random_bits
            stochastic = target.rounding == "stochastic"
            exact = _holding(exact, max(_bits(exact), drop + stochastic * draw_bits) + 2)
            draw = self.draws(node.name, node.shape).astype(exact.dtype) if stochastic else None
            below, remainder = exact // 2**drop, exact % 2**drop
            up = _rounds_up(target.rounding, below, remainder, 2**drop, draw, 2**draw_bits)
            rounded = below + up.astype(np.int64)
            base = self.state.get(node.name, 0)  # a state's update shares its name
            offered = int(np.count_nonzero((below != base) | (remainder != 0)))
            vanished = offered - int(np.count_nonzero(rounded != base))
        outside = (rounded < target.codes.low) | (rounded > target.codes.high)
        ends = (
            min(max(int(end), -WIDEST_SEEN), WIDEST_SEEN) for end in (rounded.min(), rounded.max())
        )
        low, high = (end * target.step for end in ends)
        self.observed[node.name] = Observed(low, high, int(outside.sum()), offered, vanished)
        return _fit(rounded, outside, target).astype(np.int64)


def _rounds_up(
    mode: Rounding, below: Array, remainder: Array, unit: int, draw: Any, draws: int
) -> Array:
    negative, tie, beyond = below < 0, 2 * remainder == unit, 2 * remainder > unit
    match mode:
        case "floor":
            up: Any = np.zeros_like(tie)
        case "toward_zero":
            up = negative & (remainder != 0)
        case "half_up":
            up = beyond | tie
        case "half_down":
            up = beyond
        case "half_away":
            up = beyond | (tie & ~negative)
        case "half_toward_zero":
            up = beyond | (tie & negative)
        case "half_even":
            up = beyond | (tie & (below % 2 == 1))
        case "stochastic":  # remainder / unit + (draw + 1/2) / draws >= 1
            up = 2 * remainder * draws + (2 * draw + 1) * unit >= 2 * unit * draws
    return np.asarray(up)


def _fit(rounded: Array, outside: Array, target: Fixed) -> Array:
    low, high = target.codes.low, target.codes.high
    if target.overflow == "wrap":
        return np.asarray((rounded - low) % 2**target.bits + low)
    if target.overflow == "zero":
        return np.where(outside, 0, rounded)
    return np.where(rounded < low, low, np.where(rounded > high, high, rounded))


def _evaluate(function: Approximation, x: Array) -> Array:
    if isinstance(function, Table):
        unit = 2**function.shift
        x = _holding(x, max(_bits(x), function.shift) + 2)
        index = (2 * x + unit) // (2 * unit) - function.first
        return np.asarray(
            function.entries[np.clip(index, 0, len(function.entries) - 1).astype(np.int64)]
        )
    if isinstance(function, Segments):
        widest = max(abs(n) for segment in function.segments for n in segment).bit_length()
        size = np.abs(_holding(x, _bits(x) + max(widest, function.frac_bits) + 2))
        y = np.full(x.shape, function.one, size.dtype)
        for limit, slope, offset in reversed(function.segments):
            y = np.where(size < limit, slope * size + offset, y)
        return np.where(x < 0, function.one - y, y)
    x = _holding(x, max(_bits(x), function.shift)) // 2**function.shift
    real = np.ldexp(x.astype(np.float64), -function.input_frac_bits)
    return np.asarray(np.floor(np.ldexp(functions.sigmoid(real), function.frac_bits)), np.int64)


def _bits(values: Array) -> int:
    return max(int(values.max()), -int(values.min())).bit_length()


def _holding(values: Array, bits: int) -> Array:
    """Machine integers while `bits` of magnitude fit, and Python's own beyond."""
    return values.astype(np.int64 if bits < 62 else object)


def _scaled(values: Array, shift: int, headroom: int = 0) -> Array:
    return np.asarray(_holding(values, _bits(values) + shift + headroom) * 2**shift)
