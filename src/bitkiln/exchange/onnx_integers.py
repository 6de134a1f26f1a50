"""A fixed-point program in 64-bit integer ONNX operations, from the back ends' own expressions."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bitkiln.arithmetic import functions
from bitkiln.arithmetic.formats import MAX_BITS, Fixed
from bitkiln.arithmetic.interval import Interval
from bitkiln.arithmetic.rounding import round_off
from bitkiln.errors import InputError
from bitkiln.exchange.onnx_values import Builder, Value
from bitkiln.graph import nodes
from bitkiln.graph.integer import Expr, make, walk
from bitkiln.graph.lowering import Kernel, lower
from bitkiln.graph.nodes import Node
from bitkiln.graph.program import Arrays, Program
from bitkiln.graph.tails import expand, handle_overflow, term_shift

_USABLE_BITS = 63
_FLOAT_BITS = 53
_GUARD_BITS = 2  # one for the half, and one that says whether anything lies beyond it


def encoded(real: Value, target: Fixed) -> Value:
    """What `target.encode` gives."""
    graph, reach = real.graph, 2.0 ** (MAX_BITS + 1) * target.step
    wraps = target.overflow == "wrap"
    near = graph.op("Mod", real, reach, fmod=1) if wraps else graph.clip(real, -reach, reach)
    halves = near * (2 / target.step)
    whole = graph.floor(halves)
    guarded = whole.astype(np.int64) * 2 + (whole < halves).astype(np.int64)
    bits = MAX_BITS + _GUARD_BITS + 3
    leaf = make("leaf", Interval.of_bits(bits, signed=True), data="x")
    code = handle_overflow(round_off(leaf, _GUARD_BITS, target.rounding, width=bits), target)
    return graph.op("Expand", *_emitted(graph, [code], {"x": guarded}), _shape(real))


def run_program(
    program: Program, constants: Arrays, x: Value, contract: Callable[[Node, list[Value]], Value]
) -> dict[str, Value]:
    """The codes of each output. `constants` has those of the states and coefficients."""
    graph = x.graph
    memory: dict[Any, Value] = {}
    # The trained weights are known, and they need fewer bits than their formats allow.
    known: dict[Node, Interval] = {}
    for node in program.graph.nodes:
        if isinstance(node, nodes.Input):
            memory[node] = x
        elif isinstance(node, nodes.State | nodes.Coefficient):
            codes = np.reshape(constants[node.name], node.shape)
            memory[node] = graph.constant(codes, np.int64, node.name)
            known[node] = Interval(int(codes.min()), int(codes.max()))
    for kernel in lower(program.graph):
        leaves, total = dict(memory), None
        if kernel.total is not None:
            total = make("leaf", _total_interval(program, kernel, known), data=kernel.total)
            compares = getattr(kernel.total, "kind", None) == "max"  # by way of float64
            _check_width(total.interval, _FLOAT_BITS if compares else _USABLE_BITS)
            terms = [
                contract(term.node, [memory[arg] for arg in term.node.args])
                * (term.sign << term_shift(program, kernel, term))
                for term in kernel.terms
            ]
            leaves[kernel.total] = sum(terms[1:], terms[0])
        values = expand(program, kernel, known, total).values
        stored = _emitted(graph, [values[node] for node in kernel.stores], leaves)
        for node, value in zip(kernel.stores, stored, strict=True):
            memory[node] = _widened(value, node, x)
    return {name: memory[node] for name, node in program.graph.outputs.items()}


def _widened(value: Value, node: Node, x: Value) -> Value:
    """Folding constants can leave a value smaller than its node."""
    graph = x.graph
    shape: Any = node.shape
    if any(isinstance(source, nodes.Input) for source in nodes.ancestors([node])):
        shape = graph.op("Concat", _shape(x, end=1), node.shape[1:], axis=0)
    return graph.op("Expand", value, shape)


def _shape(value: Value, **axes: int) -> Value:
    return replace(value.graph.op("Shape", value, **axes), dtype=np.dtype(np.int64))


def _total_interval(program: Program, kernel: Kernel, known: Mapping[Node, Interval]) -> Interval:
    assert kernel.total is not None
    total = Interval(0, 0)
    for term in kernel.terms:
        if isinstance(term.node, nodes.Reduce):
            return program.spans[kernel.total].codes
        left, right = (known.get(arg, program.spans[arg].codes) for arg in term.node.args)
        part = (left * right).summed(term.node.depth) << term_shift(program, kernel, term)
        total = total + (part if term.sign > 0 else -part)
    return total


def _check_width(interval: Interval, limit: int = _USABLE_BITS) -> None:
    if interval.signed_bits > limit:
        raise InputError(
            f"This model's exact sums need {interval.signed_bits} bits, more than ONNX's integers "
            "can work with. Use narrower formats, or export --to onnx-float."
        )


def _emitted(graph: Builder, roots: list[Expr], leaves: Mapping[Any, Value]) -> list[Value]:
    done: dict[Expr, Value] = {}
    for expr in walk(roots):
        _check_width(expr.interval)
        if expr.op == "leaf":
            done[expr] = leaves[expr.data]
        else:
            done[expr] = _operation(graph, expr, [done[arg] for arg in expr.args])
    return [done[root] for root in roots]


def _operation(graph: Builder, expr: Expr, args: list[Value]) -> Value:
    match expr.op:
        case "const":
            return graph.constant(expr.interval.low, np.int64)
        case "add" | "sub" | "mul":
            return graph.op(expr.op.title(), *args)
        case "min":
            return graph.minimum(*args)
        case "max":
            return graph.maximum(*args)
        case "shl":
            return args[0] * (1 << int(expr.data))
        case "shr":  # Div truncates, so the remainder goes first
            unit = 1 << int(expr.data)
            return (args[0] - graph.op("BitwiseAnd", args[0], unit - 1)) / unit
        case "and":
            return graph.op("BitwiseAnd", args[0], expr.data)
        case "select":
            return graph.where(args[0] < args[1], args[2], args[3])
        case "wrap":
            low, mask = expr.interval.low, (1 << expr.interval.bits) - 1
            return graph.op("BitwiseAnd", args[0] - low, mask) + low
        case "narrow":
            return args[0]
        case "lookup":
            return graph.op("Gather", graph.table(expr.data), args[0]).astype(np.int64)
        case "sigmoid":
            real = args[0].astype(np.float64) * 2.0**-expr.data.input_frac_bits
            fine = functions.sigmoid(real, graph) * 2.0**expr.data.frac_bits
            return graph.floor(fine).astype(np.int64)
    raise NotImplementedError(expr.op)
