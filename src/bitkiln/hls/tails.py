"""One element of a kernel's tail as `ap_fixed` statements.

The vendor's `+`, `-` and `*` widen their results, so they are exact just as the graph's are.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from bitkiln.arithmetic.rounding import VITIS_ROUNDING
from bitkiln.graph import nodes
from bitkiln.graph.lowering import Kernel
from bitkiln.graph.nodes import Node
from bitkiln.graph.program import Program
from bitkiln.graph.tails import expand
from bitkiln.hls.functions import Functions
from bitkiln.hls.names import Names
from bitkiln.hls.types import constant, exact_type
from bitkiln.hls.writer import Writer

_LONGEST_EXPRESSION = 60  # which also bounds how far the vendor's types grow past the spans
_SUM, _PRODUCT, _ATOM = range(3)


@dataclass(frozen=True)
class _Value:
    text: str
    binding: int = _ATOM

    def inside(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


class Symbols:
    """What the kernels of one design share."""

    def __init__(self, program: Program, names: Names) -> None:
        self.program, self.names = program, names
        self.functions = Functions(program, names)
        self.streams: dict[str, None] = {}
        self.constants: dict[tuple[str, str], str] = {}

    def type(self, node: Node) -> str:
        if isinstance(node, nodes.Named):
            return self.names.types[node.name]
        return exact_type(self.program.spans[node])

    def constant(self, node: nodes.Const) -> str:
        span = self.program.spans[node]
        key = constant(span.codes.low, span.frac_bits)
        if key not in self.constants:
            digits = f"{float(key[1]):.4g}".translate(str.maketrans(".-+", "_mp"))
            self.constants[key] = self.names.fresh(f"K_{digits}")
        return self.constants[key]

    def stream(self, name: str) -> str:
        self.streams[name] = None
        return f"STREAM_{name.upper()}"


class TailPrinter:
    """`program` is in the mode that `kernel` belongs to."""

    def __init__(self, symbols: Symbols, program: Program, kernel: Kernel) -> None:
        self._symbols, self._program, self._kernel = symbols, program, kernel
        self._counted = {
            point.node
            for point in expand(program, kernel).points
            if point.rounded.interval not in program.fixed(point.node).codes
        }
        self.counts = bool(self._counted)
        self.draws = any(isinstance(n, nodes.Random) or self._dithers(n) for n in kernel.tail)

    def write(self, out: Writer, element: Callable[[Node], str], total: str, position: str) -> None:
        """`element` spells a node's place in memory, and `position` is its row and column."""
        kernel, names = self._kernel, self._symbols.names
        values = {node: _Value(element(node)) for node in kernel.loads}
        if kernel.total:
            values[kernel.total] = _Value(total)
            if kernel.total in kernel.stores:
                out.assign(element(kernel.total), total)
        readers = Counter(arg for node in kernel.tail for arg in node.args)
        readers.update(new for _, new in kernel.updates)
        for node in kernel.tail:
            args = [values[arg] for arg in node.args]
            if self._dithers(node):
                args = [self._dithered(out, node, args[0], position)]
            value = self._value(node, args, position)
            simple = not isinstance(node, nodes.Quantize | nodes.Select | nodes.Random)
            inline = simple and readers[node] == 1 and len(value.text) <= _LONGEST_EXPRESSION
            if node in kernel.stores:
                if readers[node]:  # reading the array back would cost a memory port
                    value = self._named(out, node, names.local(node, "ij"), value)
                out.assign(element(node), value.text)
            elif not (inline or isinstance(node, nodes.Const | nodes.Apply)):
                value = self._named(out, node, names.of(node), value)
            values[node] = value
        for state, new in kernel.updates:
            out.assign(element(state), values[new].text)

    def _named(self, out: Writer, node: Node, name: str, value: _Value) -> _Value:
        out.assign(f"const {self._symbols.type(node)} {name}", value.text)
        return _Value(name)

    def _value(self, node: Node, args: list[_Value], position: str) -> _Value:
        match node:
            case nodes.Const():
                return _Value(self._symbols.constant(node))
            case nodes.Random():
                return _Value(self._draw(node.stream, position))
            case nodes.Add() | nodes.Sub():
                sign = "+" if isinstance(node, nodes.Add) else "-"
                return _Value(f"{args[0].text} {sign} {args[1].inside(_PRODUCT)}", _SUM)
            case nodes.Mul(args=(_, nodes.Const(value=1))):
                return args[0]
            case nodes.Mul():
                return _Value(f"{args[0].inside(_PRODUCT)} * {args[1].inside(_ATOM)}", _PRODUCT)
            case nodes.Select():
                a, b, then, otherwise = (arg.text for arg in args)
                kind = self._symbols.type(node)
                return _Value(f"choose<{kind}>(less({a}, {b}), {then}, {otherwise})")
            case nodes.Apply():
                return _Value(f"{self._symbols.functions.name(node)}({args[0].text})")
            case nodes.Quantize():
                return _Value(self._quantize(node, args[0].text))
        raise NotImplementedError(node)

    def _quantize(self, node: nodes.Quantize, exact: str) -> str:
        kind, rounding = self._symbols.type(node), self._program.fixed(node).rounding
        if rounding != self._symbols.program.fixed(node).rounding:  # prediction is not stochastic
            kind += f", {VITIS_ROUNDING[rounding]}"
        counter = f", overflows[{counter_name(node.name)}]" if node in self._counted else ""
        return f"quantize<{kind}>({exact}{counter})"

    def _dithered(self, out: Writer, node: Node, exact: _Value, position: str) -> _Value:
        assert isinstance(node, nodes.Quantize)
        name, draw = self._symbols.names.local(node, "dither"), self._draw(node.name, position)
        out.assign(f"const auto {name}", f"dither<{self._symbols.type(node)}>({draw})")
        return _Value(f"{exact.text} + {name}", _SUM)

    def _dithers(self, node: Node) -> bool:
        return (
            isinstance(node, nodes.Quantize)
            and self._program.fixed(node).rounding == "stochastic"
            and self._program.dropped_bits(node) > 0
        )

    def _draw(self, stream: str, position: str) -> str:
        key = self._symbols.stream(stream)
        return f"draw<{self._kernel.shape[1]}>(draws, {key}, {position})"


def counter_name(signal: str) -> str:
    return f"POINT_{signal.upper()}"
