"""A program made runnable under one set of guesses: its memory, routines and tapes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cache, partial

from bitkiln.arithmetic.interval import Interval
from bitkiln.graph import nodes
from bitkiln.graph.integer import Expr, make
from bitkiln.graph.lowering import Kernel
from bitkiln.graph.nodes import Named, Node, Reduce
from bitkiln.graph.program import Program
from bitkiln.graph.tails import expand
from bitkiln.native import routines
from bitkiln.native.assembly import Routine, Type
from bitkiln.native.blocking import Context, KernelPlan, Recorder
from bitkiln.native.carries import cheapest_to_round
from bitkiln.native.machine import Machine
from bitkiln.native.memory import Block, Matrix, integer_type
from bitkiln.native.products import Sum, fixed_sums, float_sum
from bitkiln.native.speculation import Guesses
from bitkiln.native.tail_routines import Plane, fixed_tail, float_tail
from bitkiln.native.tape import Cells, Tape

_WORTH_SHARING = 400_000  # multiply-adds; below this, threads would mostly wait for each other
_TAIL_COST = 40  # of an element, in multiply-adds


class Plan:
    """`data_types` gives the element type of each input's array."""

    def __init__(
        self,
        program: Program,
        kernels: Sequence[Kernel],
        guesses: Guesses,
        data_types: Mapping[str, Type],
        machine: Machine,
        threads: int,
    ) -> None:
        graph, real = program.graph, program.float_format
        self._program, self._guesses = program, guesses
        self._real = Type(real.bits, is_float=True) if real else None
        self.width = 2 * machine.vector_bits // (real.bits if real else 32)
        self.matrices: dict[Node, Matrix] = {}
        self.cells = Cells()
        self._known: dict[Node, Interval] = {}
        self._tables: dict[int, Block] = {}
        self._operands = {arg for product in graph.all(nodes.Matmul) for arg in product.args}
        self._transposed = {p.args[1] for p in graph.all(nodes.Matmul) if p.form == "NT"}
        self.tapes = [Tape(len(graph.all(nodes.Quantize))) for _ in range(threads)]
        self._context = Context(
            machine,
            self.width,
            program.numerics.random_bits,
            self.matrices,
            self.cells,
            self._table,
            self._bound,
        )

        for node in graph.nodes:
            if isinstance(node, Named) and not node.args:
                self._allocate(node, None if real else self._source_interval(node))
        for source in graph.all(nodes.Input):
            self._gather(source, data_types[source.name])
        was_shared = False
        for kernel in kernels:
            was_shared = self._record(
                self._float(kernel) if real else self._fixed(kernel), was_shared
            )
        if was_shared:
            self._meet()
        self.outputs = {name: self.matrices[node] for name, node in graph.outputs.items()}
        for name, matrix in self.outputs.items():
            self._emit(name, matrix)

    @property
    def routines(self) -> set[Routine]:
        return {routine for tape in self.tapes for routine, _ in tape.calls}

    def _source_interval(self, node: Named) -> Interval:
        chosen = self._program.fixed(node)
        if isinstance(node, nodes.Coefficient):
            return chosen.codes
        return self._guesses.interval(node.name, chosen) or chosen.codes

    def _allocate(self, node: Node, interval: Interval | None) -> None:
        element = self._real
        if interval is not None:
            self._known[node], element = interval, integer_type(interval)
        assert element is not None
        row_multiple = self.width if node in self._transposed else 2
        self.matrices[node] = Matrix.zeros(node.shape, element, self.width, row_multiple)

    def _fixed(self, kernel: Kernel) -> KernelPlan:
        program, guesses = self._program, self._guesses
        # Guess only where it pays: in passes over the weights, and for the operands of products.
        updates = set(program.graph.updates.values())
        guards: dict[Node, Interval] = {
            node: guess
            for node in kernel.tail
            if isinstance(node, nodes.Quantize)
            and (kernel.updates or node in updates or node in self._operands)
            and (guess := guesses.interval(node.name, program.fixed(node)))
        }
        sums: list[Sum] = []
        reduced = total = None
        if isinstance(kernel.total, Reduce):
            terms = kernel.total.depth if kernel.total.kind == "sum" else 1
            interval = self._known[kernel.total.args[0]].summed(terms)
            reduced = Plane(integer_type(interval, least=32))
            total = make("leaf", interval, data=reduced)
        elif kernel.total:
            narrow = bool(kernel.updates) and kernel.name not in guesses.wide_totals
            sums, total = fixed_sums(program, kernel, self._known, narrow)
        known = {node: self._known[node] for node in kernel.loads} | guards
        tail = expand(program, kernel, known, total, cheapest_to_round)
        for node in kernel.stores:
            self._allocate(node, tail.values[node].interval)
        routine = partial(fixed_tail, program, kernel, tail, guards, self.matrices, self.width)
        return KernelPlan(kernel, sums, reduced, cache(routine))

    def _float(self, kernel: Kernel) -> KernelPlan:
        assert self._real is not None
        reduced = Plane(self._real) if isinstance(kernel.total, Reduce) else None
        sums = [float_sum(kernel, self._real)] if kernel.total and not reduced else []
        total = sums[0].low if sums else reduced
        for node in kernel.stores:
            self._allocate(node, None)
        tail = partial(float_tail, self._program, kernel, total, self.matrices, self.width)
        return KernelPlan(kernel, sums, reduced, cache(tail))

    def _record(self, plan: KernelPlan, was_shared: bool) -> bool:
        """Give each thread its panels. True if more than the first thread got any."""
        kernel = plan.kernel
        panels, threads = -(-kernel.shape[1] // self.width), len(self.tapes)
        work = math.prod(kernel.shape) * (_TAIL_COST + sum(t.node.depth for t in kernel.terms))
        shared = threads > 1 and panels > 1 and work > _WORTH_SHARING
        if shared or was_shared:
            self._meet()
        workers = min(threads, panels) if shared else 1
        for n, tape in enumerate(self.tapes[:workers]):
            share = range(n * panels // workers, (n + 1) * panels // workers)
            Recorder(self._context, plan, tape).record(share)
        return shared

    def _meet(self) -> None:
        arrivals, abort = self.cells.address("arrivals"), self.cells.address("abort")
        for tape in self.tapes:
            tape.call(routines.barrier(), arrivals=arrivals, abort=abort, threads=len(self.tapes))

    def _gather(self, source: nodes.Input, data_type: Type) -> None:
        matrix, limits = self.matrices[source], self._known.get(source, Interval(0, 0))
        self.tapes[0].call(
            routines.gather_batch(data_type, matrix.element, self.width),
            data=self.cells.address(("data", source.name)),
            seen=self.cells.address(("seen", source.name)),
            indices=self.cells.address("indices"),
            rows=source.shape[0],
            columns=source.shape[1],
            target=matrix.at(0, 0),
            jump=matrix.panel_bytes,
            low=limits.low,
            high=limits.high,
        )

    def _emit(self, name: str, matrix: Matrix) -> None:
        self.tapes[0].call(
            routines.emit_batch(matrix.element, self.width),
            output=self.cells.address(("output", name)),
            source=matrix.at(0, 0),
            rows=matrix.shape[0],
            panels=matrix.panels,
            jump=matrix.panel_bytes,
        )

    def _table(self, lookup: Expr) -> int:
        if id(lookup.data) not in self._tables:
            entries = lookup.data.astype(integer_type(lookup.interval).dtype)
            self._tables[id(lookup.data)] = Block.holding(entries)
        return self._tables[id(lookup.data)].address

    def _bound(self, node: Node) -> int:
        self.cells["bound", node][0] = self._known[node].magnitude
        return self.cells.address(("bound", node))
