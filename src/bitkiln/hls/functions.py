"""The sigmoid, exponential and reciprocal, as C++ functions of the model's own approximations."""

import textwrap

from bitkiln.arithmetic.approximations import Approximation, Segments, Table
from bitkiln.arithmetic.interval import Interval
from bitkiln.errors import InputError
from bitkiln.graph.nodes import Apply
from bitkiln.graph.program import Program, Span
from bitkiln.hls.names import Names
from bitkiln.hls.types import constant, exact_type
from bitkiln.hls.writer import WIDTH, Writer


class Functions:
    """Signals with the same approximation and argument share one function."""

    def __init__(self, program: Program, names: Names) -> None:
        self._program, self._names = program, names
        self._known: dict[tuple[Approximation, Span], str] = {}
        self.definitions: list[str] = []

    def name(self, node: Apply) -> str:
        key = function, argument = (
            self._program.approximations[node],
            self._program.spans[node.args[0]],
        )
        if key not in self._known:
            name = self._known[key] = self._names.fresh(f"apply_{node.function}")
            result, out = exact_type(self._program.spans[node]), Writer()
            with out.block(f"inline {result} {name}({exact_type(argument)} x)", "inline"):
                if isinstance(function, Table):
                    _table(out, function, argument, result)
                elif isinstance(function, Segments):
                    _segments(out, function, argument, result)
                else:
                    raise InputError(
                        f"The exact sigmoid of {node.result.name} needs too long a table at "
                        f"{argument.frac_bits} fraction bits. Set numerics.sigmoid to "
                        '"pla1" or "table".'
                    )
            self.definitions.append(out.text)
        return self._known[key]


def _table(out: Writer, table: Table, argument: Span, result: str) -> None:
    first, last = table.first, table.first + len(table.entries) - 1
    bits = max(Interval(first, last).signed_bits, 2)
    step_bits = argument.frac_bits - table.shift
    word = next(size for size in (8, 16, 32, 64) if table.interval.bits <= size)
    out.line(f"// The codes of the results for x = n * 2^{-step_bits}, n = {first} to {last}.")
    out.line(f"static const uint{word}_t table[{len(table.entries)}] = {{")
    entries = ", ".join(map(str, table.entries.tolist()))
    out.line(textwrap.fill(entries, WIDTH - 2, initial_indent="    ", subsequent_indent="    "))
    out.line("};")
    out.line(f"typedef ap_fixed<{bits}, {bits - step_bits}, AP_RND, AP_SAT> sample_t;")
    out.line("const int n = to_word(quantize<sample_t>(x));")
    index = f"n < {first} ? 0 : n > {last} ? {last - first} : n {'+' if first < 0 else '-'}"
    out.line(f"const int index = {index} {abs(first)};")
    out.line(f"return from_word<{result}>(table[index]);")


def _segments(out: Writer, function: Segments, argument: Span, result: str) -> None:
    def typed(code: int, frac_bits: int) -> str:
        return "{}({})".format(*constant(code, frac_bits))

    size = exact_type(Span(Interval(0, argument.codes.magnitude), argument.frac_bits))
    out.line(f"typedef {size} magnitude_t;")
    out.line(f"typedef {result} result_t;")
    out.line(f"const bool negative = x < {exact_type(argument)}(0);")
    out.line("const magnitude_t magnitude = negative ? magnitude_t(-x) : magnitude_t(x);")
    out.line("result_t y = 1;")
    for number, (limit, slope, offset) in enumerate(function.segments):
        out.line(f"{'else ' * bool(number)}if (magnitude < {typed(limit, argument.frac_bits)})")
        ramp = f"magnitude * {typed(slope, function.frac_bits - argument.frac_bits)}"
        out.line(f"  y = {ramp} + {typed(offset, function.frac_bits)};")
    out.line("return negative ? result_t(result_t(1) - y) : y;")
