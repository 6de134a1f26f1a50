"""Getting the operands of a kernel's products ready for their tiles: packed and listed once."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Literal, NamedTuple, get_args

from bitkiln.graph.nodes import Node
from bitkiln.native.assembly import Routine, Type
from bitkiln.native.memory import Matrix, round_up
from bitkiln.native.packing import PEAK, Limb, pack_panels, pack_transposed
from bitkiln.native.product_routines import Tile, list_bytes, list_words
from bitkiln.native.products import Product
from bitkiln.native.tape import Tape

Side = Literal["left", "right"]


class _Operand(NamedTuple):
    side: Side
    node: Node
    form: str  # of its product


def _operand(part: Product, side: Side) -> tuple[_Operand, Limb]:
    index = get_args(Side).index(side)
    return _Operand(side, part.node.args[index], part.node.form), (part.left, part.right)[index]


class Operands:
    """The left operands for one band of rows, and the right operands for one panel at a time."""

    def __init__(
        self, products: Sequence[Product], matrices: Mapping[Node, Matrix], band: range, tape: Tape
    ) -> None:
        self.band, self._matrices, self._tape = band, matrices, tape
        self._limbs: dict[_Operand, dict[Limb, int]] = {}
        for part, side in product(products, get_args(Side)):
            operand, limb = _operand(part, side)
            numbers = self._limbs.setdefault(operand, {})
            numbers.setdefault(limb, len(numbers))
        self._packed: dict[tuple[_Operand, int], int] = {}
        self._lists: dict[tuple[int, ...], int] = {}

    def left(self, part: Product) -> tuple[int, int]:
        """Its address, and the distance between its panels."""
        matrix, band = self._matrices[part.node.args[0]], self.band
        transposed = part.node.form == "TN"
        source = (
            matrix.at(0, band.start // matrix.width) if transposed else matrix.at(band.start, 0)
        )
        if matrix.element.is_float:
            return source, matrix.panel_bytes
        rows = part.node.depth if transposed else len(band)
        panels = -(-len(band) // matrix.width) if transposed else matrix.panels
        routine = partial(pack_panels, interleave=transposed)
        return self._pack(part, "left", routine, source, rows, panels), _packed_bytes(matrix, rows)

    def right(self, part: Product, panel: int) -> int:
        matrix = self._matrices[part.node.args[1]]
        if part.node.form == "NT":
            source = matrix.at(panel * matrix.width, 0)
            return self._pack(part, "right", pack_transposed, source, matrix.width, matrix.panels)
        if matrix.element.is_float:
            return matrix.at(0, panel)
        routine = partial(pack_panels, interleave=True)
        return self._pack(part, "right", routine, matrix.at(0, panel), part.node.depth, 1)

    def lists(self, tile: Tile, piece: Mapping[str, int]) -> int:
        """The address of the tiles' lists of words, for a piece of a left operand."""
        key = tile.left_transposed, *piece.values()
        if key not in self._lists:
            size = -(-piece["rows"] // tile.rows) * list_bytes(piece["depth"])
            self._lists[key] = self._tape.scratch(len(self._lists), "lists", size)
            self._tape.call(list_words(tile), **piece, lists=self._lists[key])
        return self._lists[key]

    def _pack(
        self,
        part: Product,
        side: Side,
        routine: Callable[[Type, int, tuple[Limb, ...]], Routine],
        source: int,
        rows: int,
        panels: int,
    ) -> int:
        """The address of one limb of an operand. Its first use packs all its limbs."""
        operand, limb = _operand(part, side)
        matrix, limbs = self._matrices[operand.node], self._limbs[operand]
        limb_jump = PEAK + panels * _packed_bytes(matrix, rows)
        if (operand, source) not in self._packed:
            target = self._tape.scratch(operand, side, len(limbs) * limb_jump) + PEAK
            self._packed[operand, source] = target
            self._tape.call(
                routine(matrix.element, matrix.width, tuple(limbs)),
                source=source,
                source_jump=matrix.panel_bytes,
                rows=rows,
                panels=panels,
                target=target,
                target_jump=_packed_bytes(matrix, rows),
                limb_jump=limb_jump,
            )
        return self._packed[operand, source] + limbs[limb] * limb_jump


def _packed_bytes(matrix: Matrix, rows: int) -> int:
    """Of one panel."""
    size = matrix.element.bytes if matrix.element.is_float else 2
    return round_up(rows, 2) * matrix.width * size
