"""A kernel as a C++ function: loops over tiles of lanes, with the pragmas that they need."""

from dataclasses import dataclass

from bitkiln.graph import nodes
from bitkiln.graph.lowering import Kernel, Term
from bitkiln.graph.nodes import Node
from bitkiln.graph.program import Program
from bitkiln.hls.lanes import Lanes
from bitkiln.hls.tails import Symbols, TailPrinter
from bitkiln.hls.types import exact_type
from bitkiln.hls.writer import Axis, Writer, labelled

_PIPELINE = "pipeline II=1"


@dataclass(frozen=True)
class Function:
    """`banks` is how many rows and columns of each array the function touches in one cycle."""

    parameters: tuple[str, ...]
    arguments: tuple[str, ...]
    body: str
    banks: dict[Node, Lanes]


def print_kernel(symbols: Symbols, program: Program, kernel: Kernel, lanes: Lanes) -> Function:
    return _KernelPrinter(symbols, program, kernel, lanes).function()


class _KernelPrinter:
    def __init__(self, symbols: Symbols, program: Program, kernel: Kernel, lanes: Lanes) -> None:
        self.symbols, self.program, self.kernel, self.lanes = symbols, program, kernel, lanes
        self.rows = Axis(kernel.shape[0], lanes[0] if kernel.total else 1, "i", "r")
        self.columns = Axis(kernel.shape[1], lanes[1], "j", "c")
        self.total = f"total[{self.rows.lane_index}][{self.columns.lane_index}]"
        self.tail = TailPrinter(symbols, program, kernel)
        self.banks: dict[Node, Lanes] = {}
        self.out = Writer()

    def function(self) -> Function:
        kernel, names = self.kernel, self.symbols.names
        # Each element of a state is read and written in one iteration only.
        in_place = [
            f"dependence variable={names.of(s)} type=inter false" for s, _ in kernel.updates
        ]
        if kernel.total:
            self._contraction(kernel.total, [_PIPELINE, *in_place])
        else:
            self._elementwise([_PIPELINE, *in_place])
        written = [*kernel.stores, *(state for state, _ in kernel.updates)]
        declared = {}
        for node in [*(node for node in kernel.reads if node not in written), *written]:
            declaration = f"{self.symbols.type(node)} {names.of(node)}"
            if not isinstance(node, nodes.Coefficient):
                declaration += "[{}][{}]".format(*node.shape)
                declaration = "const " * (node not in written) + declaration
            declared[names.of(node)] = declaration
        if self.tail.draws:
            declared["draws"] = "Draws draws"
        if self.tail.counts:
            declared["overflows"] = "uint32_t overflows[POINTS]"
        return Function(tuple(declared.values()), tuple(declared), self.out.text, self.banks)

    def _elementwise(self, pragmas: list[str]) -> None:
        out, inner = self.out, self.columns.tile_loop
        with (
            out.block(labelled("rows", self.rows.tile_loop), *([] if inner else pragmas)),
            out.block(labelled("columns", inner), *pragmas),
        ):
            self._tail()

    def _contraction(self, total: Node, pragmas: list[str]) -> None:
        out, rows, columns = self.out, self.rows, self.columns
        with (
            out.block(labelled("rows", rows.tile_loop), "pipeline off"),
            out.block(labelled("columns", columns.tile_loop), "pipeline off"),
        ):
            out.line(
                f"{exact_type(self.program.spans[total])} total[{rows.lanes}][{columns.lanes}];"
            )
            out.pragma("array_partition variable=total type=complete dim=0")
            with out.block(rows.lane_loop, "unroll"), out.block(columns.lane_loop, "unroll"):
                out.line(f"{self.total} = 0;")
            for number, term in enumerate(self.kernel.terms, start=1):
                self._term(term, f"term{number}")
            with rows.each_lane(out, *pragmas, label="tail"):
                self._tail()

    def _term(self, term: Term, label: str) -> None:
        out, node, rows, columns = self.out, term.node, self.rows, self.columns
        if isinstance(node, nodes.Matmul) and node.form == "NT":
            # The lanes run along both operands' rows into an adder tree, so that a weight matrix
            # is banked by column alone, as the forward pass needs it.
            depth = Axis(node.depth, self.lanes[1], "k", "d")
            left = self._at(node.args[0], rows, depth)
            right = self._at(node.args[1], columns, depth, parallel_rows=False)
            with (
                columns.each_lane(out, *[_PIPELINE] * (not depth.tile_loop), label=label),
                out.block(labelled(f"{label}_depth", depth.tile_loop), _PIPELINE),
                rows.each_lane(out, "unroll"),
                depth.each_lane(out, "unroll"),
            ):
                out.line(f"{self.total} {'+=' if term.sign > 0 else '-='} {left} * {right};")
            return
        depth = Axis(node.depth, 1, "k", "d")
        with (
            out.block(labelled(label, depth.tile_loop), _PIPELINE),
            rows.each_lane(out, "unroll"),
            columns.each_lane(out, "unroll"),
        ):
            if isinstance(node, nodes.Matmul):
                left = self._at(
                    node.args[0], *((depth, rows) if node.form == "TN" else (rows, depth))
                )
                value = f"{left} * {self._at(node.args[1], depth, columns)}"
            else:
                value = self._at(node.args[0], *((rows, depth) if node.axis else (depth, columns)))
            if isinstance(node, nodes.Reduce) and node.kind == "max":
                out.line(f"if ({depth.index} == 0 || {self.total} < {value})")
                out.line(f"  {self.total} = {value};")
            else:
                out.line(f"{self.total} {'+=' if term.sign > 0 else '-='} {value};")

    def _tail(self) -> None:
        def element(node: Node) -> str:
            return self._at(node, self.rows, self.columns, parallel_rows=False)

        with self.columns.each_lane(self.out, "unroll"):
            position = f"{self.rows.index}, {self.columns.index}"
            self.tail.write(self.out, element, self.total, position)

    def _at(self, node: Node, rows: Axis, columns: Axis, *, parallel_rows: bool = True) -> str:
        """An element of an array, which may broadcast."""
        name = self.symbols.names.of(node)
        if isinstance(node, nodes.Coefficient):
            return name
        known = self.banks.get(node, (1, 1))
        wanted = max(known[0], rows.lanes if parallel_rows else 1), max(known[1], columns.lanes)
        self.banks[node] = min(wanted[0], node.shape[0]), min(wanted[1], node.shape[1])
        axes = zip((rows, columns), node.shape, strict=True)
        return name + "".join(f"[{axis.index if size > 1 else 0}]" for axis, size in axes)
