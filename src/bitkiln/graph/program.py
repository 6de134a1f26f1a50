"""A graph bound to number formats: every value gets a binary point and an integer interval."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitkiln.arithmetic import random
from bitkiln.arithmetic.approximations import Approximation, approximate
from bitkiln.arithmetic.formats import Fixed, Float, Format
from bitkiln.arithmetic.interval import Interval
from bitkiln.errors import InputError, suggestion
from bitkiln.graph import nodes
from bitkiln.graph.nodes import Graph, Named, Node
from bitkiln.graph.numerics import STANDARD_ROLES, Numerics

Arrays = dict[str, NDArray[Any]]

MAX_EXACT_BITS = 512
_ONE_HOT = Fixed(1, 0, signed=False)


@dataclass(frozen=True)
class Span:
    """A value is a code in `codes` times `2**-frac_bits`."""

    codes: Interval
    frac_bits: int

    def at(self, frac_bits: int) -> Interval:
        return self.codes << frac_bits - self.frac_bits


@dataclass(frozen=True, eq=False)
class Program:
    """`formats` goes by signal name. A float program has no `spans` or `approximations`."""

    graph: Graph
    numerics: Numerics
    formats: Mapping[str, Format]
    spans: Mapping[Node, Span]
    approximations: Mapping[Node, Approximation]

    @cached_property
    def float_format(self) -> Float | None:
        default = self.numerics.default_format
        return default if isinstance(default, Float) else None

    def fixed(self, node: Named) -> Fixed:
        chosen = self.formats[node.name]
        assert isinstance(chosen, Fixed)
        return chosen

    def dropped_bits(self, node: nodes.Quantize) -> int:
        return self.spans[node.args[0]].frac_bits - self.spans[node].frac_bits

    def training(self) -> Program:
        """The updates alone."""
        return replace(self, graph=Graph(self.graph.updates, {}))

    def inference(self, *names: str) -> Program:
        """These outputs alone, or all. Stochastic rounding takes its middle draw: `half_up`."""
        outputs = {name: self.graph.outputs[name] for name in names or self.graph.outputs}
        formats = {name: chosen.deterministic for name, chosen in self.formats.items()}
        return replace(self, graph=Graph({}, outputs), formats=formats)

    def initial_state(self, seed: int) -> Arrays:
        state = {}
        for node in self.graph.all(nodes.State):
            values = np.zeros(node.shape)
            if node.initial.distribution != "zeros":
                draw = random.normal if node.initial.distribution == "normal" else random.uniform
                values = node.initial.scale * draw(seed, f"initial {node.name}", node.shape)
            state[node.name] = self.encode(node.name, values)
        return state

    def coefficients(self, epoch: int) -> Arrays:
        return {
            node.name: self.encode(node.name, node.at(epoch))
            for node in self.graph.all(nodes.Coefficient)
        }

    def encode(self, name: str, values: Any) -> NDArray[Any]:
        """What the host puts into a signal. It rounds once, so never stochastically."""
        return self.formats[name].deterministic.encode(values)


def bind(graph: Graph, numerics: Numerics) -> Program:
    named = graph.all(Named)
    known = {*STANDARD_ROLES, *(n.name for n in named), *(n.signal.role for n in named)}
    for key in sorted(numerics.formats.keys() - known):
        hint = suggestion(key, known | Numerics.model_fields.keys())
        raise InputError(f"numerics.{key} is not a setting, role or signal of this model. {hint}")
    formats = {node.name: _format(node, numerics) for node in named}
    spans: dict[Node, Span] = {}
    approximations: dict[Node, Approximation] = {}
    program = Program(graph, numerics, formats, spans, approximations)
    if program.float_format:
        return program
    for node in graph.nodes:
        if isinstance(node, nodes.Apply):
            argument, output = spans[node.args[0]], formats[node.result.name]
            function = numerics.function(node.function)
            approximations[node] = approximate(
                function, argument.codes, argument.frac_bits, output, numerics.softmax_table_bits
            )
        spans[node] = _span(node, program)
        if spans[node].codes.bits > MAX_EXACT_BITS:
            raise InputError(
                f"An exact intermediate value needs over {MAX_EXACT_BITS} bits. "
                "Add a quantize() to the rule, or bring the formats' binary points closer."
            )
    return program


def _format(node: Named, numerics: Numerics) -> Format:
    default, chosen = numerics.default_format, numerics.chosen(node.signal)
    if isinstance(default, Float):
        return default
    if isinstance(node, nodes.Input) and node.one_hot:
        return _ONE_HOT
    if isinstance(node, nodes.Coefficient):
        if isinstance(chosen, Fixed):  # a step's modes would bias or wrap a setting
            return replace(chosen, rounding="half_even", overflow="saturate")
        # A bit of headroom lets the register be raised at run time.
        peak, signed = 2 * float(np.abs(node.schedule).max()), bool(node.schedule.min() < 0)
        return Fixed.fitting(peak, numerics.coefficient_bits + signed, signed=signed)
    return chosen or default


def _span(node: Node, program: Program) -> Span:
    args = [program.spans[arg] for arg in node.args]
    match node:
        case nodes.Quantize():
            target, drop = program.fixed(node), args[0].frac_bits - program.fixed(node).frac_bits
            exact = args[0].codes
            rounded = (
                Interval(exact.low >> drop, -(-exact.high >> drop)) if drop > 0 else exact << -drop
            )
            return Span(after_overflow(rounded, target), target.frac_bits)
        case Named():
            return Span(program.fixed(node).codes, program.fixed(node).frac_bits)
        case nodes.Const(value=value):
            return _constant(value, program.numerics.coefficient_bits)
        case nodes.Random():
            bits = program.numerics.random_bits
            return Span(Interval.of_bits(bits, signed=False), bits)
        case nodes.Apply():
            function = program.approximations[node]
            return Span(function.interval, function.frac_bits)
        case nodes.Matmul() | nodes.Mul():
            terms = node.depth if isinstance(node, nodes.Matmul) else 1
            product = (args[0].codes * args[1].codes).summed(terms)
            return Span(product, args[0].frac_bits + args[1].frac_bits)
        case nodes.Reduce():
            terms = node.depth if node.kind == "sum" else 1
            return Span(args[0].codes.summed(terms), args[0].frac_bits)
    frac_bits = max(arg.frac_bits for arg in args[-2:])
    left, right = (arg.at(frac_bits) for arg in args[-2:])
    if isinstance(node, nodes.Select):
        return Span(left | right, frac_bits)
    return Span(left + right if isinstance(node, nodes.Add) else left - right, frac_bits)


def after_overflow(rounded: Interval, target: Fixed) -> Interval:
    if rounded in target.codes:
        return rounded
    if target.overflow == "wrap":
        return target.codes
    kept = rounded.clamped(target.codes)
    return kept | Interval(0, 0) if target.overflow == "zero" else kept


def _constant(value: float, bits: int) -> Span:
    """Whole numbers are exact; any other constant keeps `bits` significant bits."""
    frac_bits = 0 if value.is_integer() else Fixed.fitting(value, bits, signed=False).frac_bits
    code = round(value * 2.0**frac_bits)
    while frac_bits > 0 and code % 2 == 0:
        code, frac_bits = code // 2, frac_bits - 1
    return Span(Interval(code, code), frac_bits)
