"""How matrices lie in memory: in panels of a few columns, each panel row after row.

A panel is two vectors wide. Padding rows and columns hold zeros, and every routine keeps them so.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitkiln.arithmetic.interval import Interval
from bitkiln.graph.nodes import Shape
from bitkiln.native.assembly import Type

_LINE = 64
_SLACK = 2048  # a tile may read, and then ignore, a few rows past the last


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def integer_type(interval: Interval, least: int = 16) -> Type:
    bits = max(interval.signed_bits, least)
    return Type(1 << (bits - 1).bit_length())


class Block:
    """Zeroed bytes that start on a cache line."""

    def __init__(self, size: int) -> None:
        raw = np.zeros(size + _LINE + _SLACK, np.uint8)
        start = -raw.ctypes.data % _LINE
        self.bytes: NDArray[np.uint8] = raw[start : start + size]
        self.address: int = raw.ctypes.data + start

    @classmethod
    def holding(cls, values: NDArray[Any]) -> Block:
        block = cls(values.nbytes)
        block.bytes.view(values.dtype)[:] = values.ravel()
        return block


@dataclass(frozen=True, eq=False)
class Matrix:
    shape: Shape
    element: Type
    width: int  # of a panel
    padded_rows: int
    block: Block

    @classmethod
    def zeros(cls, shape: Shape, element: Type, width: int, row_multiple: int) -> Matrix:
        rows = round_up(shape[0], row_multiple)
        size = rows * round_up(shape[1], width) * element.bytes
        return cls(shape, element, width, rows, Block(size))

    @property
    def panels(self) -> int:
        return -(-self.shape[1] // self.width)

    @property
    def panel_bytes(self) -> int:
        return self.padded_rows * self.width * self.element.bytes

    def at(self, row: int, panel: int) -> int:
        """The address of a row in a panel. A dimension of one broadcasts."""
        row, panel = row * (self.shape[0] > 1), panel * (self.shape[1] > 1)
        return self.block.address + panel * self.panel_bytes + row * self.width * self.element.bytes

    def write(self, values: NDArray[Any]) -> None:
        for inside, outside in self._pieces(values):
            inside[...] = outside

    def read(self) -> NDArray[Any]:
        values = np.empty(self.shape, self.element.dtype)
        for inside, outside in self._pieces(values):
            outside[...] = inside
        return values

    def _pieces(self, values: NDArray[Any]) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        """Matching views of this memory and of a plain array: the full panels, and the rest."""
        rows, (full, rest) = self.shape[0], divmod(self.shape[1], self.width)
        panels = self.block.bytes.view(self.element.dtype).reshape(self.panels, -1, self.width)
        split = values[:, : full * self.width].reshape(rows, full, self.width)
        pieces = [(panels[:full, :rows].swapaxes(0, 1), split)]
        return [*pieces, (panels[full, :rows, :rest], values[:, -rest:])] if rest else pieces
