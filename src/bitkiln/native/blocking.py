"""Cutting a kernel into blocks that stay in the cache, and writing their calls on a tape."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from bitkiln.arithmetic import random
from bitkiln.graph.integer import Expr
from bitkiln.graph.lowering import Kernel
from bitkiln.graph.nodes import Node, Reduce
from bitkiln.graph.tails import Draw
from bitkiln.native import routines
from bitkiln.native.assembly import I16, I32
from bitkiln.native.machine import Machine
from bitkiln.native.memory import Matrix, round_up
from bitkiln.native.operands import Operands
from bitkiln.native.packing import PEAK, Limb
from bitkiln.native.product_routines import Tile, multiply
from bitkiln.native.products import Product, Sum
from bitkiln.native.tail_routines import Plane, TailRoutine, Watch
from bitkiln.native.tape import Cells, Tape

_BLOCK_ROWS = 128  # of sums, which wait in the first-level cache for the tail
_SLICE_BYTES = 28 << 10  # of the right operand, in that cache too
_BAND_BYTES = 512 << 10  # of the left operand, in the second-level cache
_RARE_SPILLS = 1 << 30  # of rows times the largest product; below it, they cost less than packing
_WORTH_LISTING = 256  # columns of a left operand; below this, finding its zeros seldom pays


@dataclass(frozen=True)
class Context:
    """What all kernels of a plan share."""

    machine: Machine
    width: int
    random_bits: int
    matrices: Mapping[Node, Matrix]
    cells: Cells
    table: Callable[[Expr], int]
    bound: Callable[[Node], int]  # the address of the largest magnitude that a value may have


@dataclass(frozen=True)
class KernelPlan:
    """`tail` gives the routine for a panel with that many columns."""

    kernel: Kernel
    sums: Sequence[Sum]
    reduced: Plane | None
    tail: Callable[[int], TailRoutine]


def _pieces(start: int, stop: int, size: int) -> Iterator[range]:
    return (range(first, min(first + size, stop)) for first in range(start, stop, size))


class Recorder:
    """Writes the calls for some panels of one kernel."""

    def __init__(self, context: Context, plan: KernelPlan, tape: Tape) -> None:
        self._context, self._plan, self._tape = context, plan, tape
        self._width, self._matrices = context.width, context.matrices
        self._products = [part for total in plan.sums for part in total.products]

    def record(self, panels: range) -> None:
        rows, columns = self._plan.kernel.shape
        self._tape.next_kernel()
        for band in _pieces(0, rows, self._band_rows()):
            operands = Operands(self._products, self._matrices, band, self._tape)
            for panel in panels:
                used = min(self._width, columns - panel * self._width)
                for block in _pieces(band.start, band.stop, _BLOCK_ROWS):
                    for total in self._plan.sums:
                        self._sum(total, operands, block, panel, used)
                    if self._plan.reduced:
                        self._reduce(self._plan.reduced, block, panel)
                    self._tail(block, panel, used)

    def _band_rows(self) -> int:
        limbs = {(part.node, part.left): part.node.depth for part in self._products}
        size = self._plan.sums[0].low.element.bytes if self._plan.sums else 0
        per_word = 1 if self._plan.sums and self._plan.sums[0].low.element.is_float else 2
        row_bytes = max(sum(limbs.values()) * size // per_word, 1)
        rows = _BAND_BYTES // row_bytes
        if rows < _BLOCK_ROWS:  # deep products; packing anew for each band still has to pay
            return max(rows // self._width, 3) * self._width
        return rows // _BLOCK_ROWS * _BLOCK_ROWS

    def _plane(self, plane: Plane) -> int:
        # A tile writes whole, so the last may run a few rows over.
        size = (_BLOCK_ROWS + self._context.machine.accumulators) * self._width
        return self._tape.scratch(plane, "plane", size * plane.element.bytes)

    def _sum(self, total: Sum, operands: Operands, block: range, panel: int, columns: int) -> None:
        word, width, fresh = total.low.element, self._width, True
        across = width if word.is_float else width // 2  # words in a row of a panel
        for part in total.products:
            transposed = part.node.form == "TN"
            left, jump = operands.left(part)
            if unpacked := self._skips_packing(total, part):
                right = self._matrices[part.node.args[1]].at(0, panel)
                right_peak = self._context.bound(part.node.args[1])
            else:
                right = operands.right(part, panel)
                right_peak = right - PEAK
            skipped = block.start - operands.band.start
            corner = skipped // width * jump if transposed else skipped * across * word.bytes
            longest = _SLICE_BYTES // (width * word.bytes) if len(block) > 16 else 1 << 30
            slices = -(-(part.stop - part.start) // longest)
            size = round_up(-(-(part.stop - part.start) // slices), across)
            for words in _pieces(part.start, part.stop, size):
                down = words.start * width * word.bytes
                tile = Tile(
                    word,
                    width,
                    self._tile_rows(transposed),
                    1 if 2 * columns <= width else 2,
                    transposed,
                    total.mode,
                    fresh,
                    subtract=word.is_float and part.left.negated,
                    listed=part.node.args[0].shape[1] >= _WORTH_LISTING,
                    unpacked=unpacked,
                )
                piece = {
                    "left": left + corner + (down if transposed else words.start // across * jump),
                    "left_jump": jump,
                    "rows": len(block),
                    "depth": len(words),
                }
                self._tape.call(
                    multiply(tile),
                    **piece,
                    lists=operands.lists(tile, piece) if tile.listed else 0,
                    left_peak=left - PEAK,
                    right=right + down,
                    right_peak=right_peak,
                    low=self._plane(total.low),
                    high=self._plane(total.high) if total.high else 0,
                    budget=total.budget,
                    alarm=self._context.cells.address(("alarm", self._plan.kernel.name)),
                )
                fresh = False

    def _tile_rows(self, transposed: bool) -> int:
        most, rows = self._context.machine.accumulators // 2, self._plan.kernel.shape[0]
        if transposed:  # such a tile must not straddle two panels
            return min(1 << most.bit_length() - 1, self._width)
        rows = min(rows, _BLOCK_ROWS, self._band_rows())
        # Below eight sums in flight, the multiplier's latency sets the pace.
        return min(range(most, 0, -1), key=lambda n: -(-rows // n) * (max(n, 4) + 0.5) + n / 100)

    def _skips_packing(self, total: Sum, part: Product) -> bool:
        """Packing a right operand for one tile pays only by finding its peak, to spill less."""
        rows, operand = part.node.shape[0], part.node.args[1]
        whole = part.right == Limb() and self._matrices[operand].element == I16
        if not whole or part.node.form != "NN" or rows > self._tile_rows(transposed=False):
            return False
        worst = part.interval.magnitude // part.node.depth
        return total.mode == "plain" or (total.mode == "spilled" and rows * worst < _RARE_SPILLS)

    def _reduce(self, plane: Plane, block: range, panel: int) -> None:
        node = self._plan.kernel.total
        assert isinstance(node, Reduce)
        matrix = self._matrices[node.args[0]]
        self._tape.call(
            routines.reduce_block(node.kind, node.axis, matrix.element, plane.element, self._width),
            source=matrix.at(block.start, panel),
            rows=len(block) if node.axis else matrix.shape[0],
            columns=matrix.shape[1],
            jump=matrix.panel_bytes,
            target=self._plane(plane),
        )

    def _tail(self, block: range, panel: int, columns: int) -> None:
        tail, addresses = self._plan.tail(columns), {}
        for name, target in tail.ports.items():
            match target:
                case Matrix():
                    addresses[name] = target.at(block.start, panel)
                case Plane():
                    addresses[name] = self._plane(target)
                case Draw():
                    addresses[name] = self._draw(target, block, panel)
                case Watch():
                    addresses[name] = self._tape.statistics.address(target)
                case _:
                    addresses[name] = self._context.table(target)
        self._tape.call(tail.routine, rows=len(block), columns=columns, one=1, **addresses)

    def _draw(self, draw: Draw, block: range, panel: int) -> int:
        context, bits = self._context, self._context.random_bits
        slot, per_row = (
            random.slot_bits(bits),
            random.blocks_per_row(self._plan.kernel.shape[1], bits),
        )
        target = self._tape.scratch(draw, "plane", _BLOCK_ROWS * self._width * slot // 8)
        self._tape.call(
            routines.draw_slots(slot, self._width, context.machine.vector_bits // I32.bits),
            seed=context.cells.address("seed"),
            first_step=context.cells.address("first_step"),
            stream=random.stream_key(draw.stream),
            first=block.start * per_row + panel * self._width * slot // 64,
            blocks_per_row=per_row,
            rows=len(block),
            target=target,
        )
        return target
