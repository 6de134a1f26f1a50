"""The order of the words on the two streams: one code in each 32-bit word."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitkiln.graph import nodes
from bitkiln.graph.nodes import Named, Node
from bitkiln.graph.program import Arrays, Program

WORD_BITS = 32


@dataclass(frozen=True)
class Transfer:
    """Tensors by name, row by row: one after another or, `interleaved`, all abreast."""

    tensors: Mapping[str, Named]
    interleaved: bool

    @property
    def words(self) -> int:
        return sum(node.shape[0] * node.shape[1] for node in self.tensors.values())

    @property
    def _sizes(self) -> list[int]:
        shapes = [node.shape for node in self.tensors.values()]
        return [columns if self.interleaved else rows * columns for rows, columns in shapes]

    @property
    def offsets(self) -> dict[str, int]:
        """Where each tensor starts in the transfer or, if interleaved, in an example."""
        return dict(zip(self.tensors, accumulate(self._sizes, initial=0), strict=False))

    def pack(self, arrays: Mapping[str, NDArray[Any]]) -> NDArray[np.uint32]:
        """The words for arrays of codes. Interleaved ones may hold any number of batches."""
        parts = [np.asarray(arrays[name], np.int64) for name in self.tensors]
        if not parts:
            return np.zeros(0, np.uint32)
        joined = np.hstack(parts if self.interleaved else [part.ravel() for part in parts])
        return joined.ravel().astype(np.uint32)

    def unpack(self, words: NDArray[np.uint32], program: Program) -> Arrays:
        parts = np.split(words.reshape(-1, sum(self._sizes)), [*self.offsets.values()][1:], axis=1)
        return {
            name: part.astype(np.int32 if program.spans[node].codes.signed else np.uint32)
            .astype(np.int64)
            .reshape(-1, node.shape[1])
            for (name, node), part in zip(self.tensors.items(), parts, strict=True)
        }


@dataclass(frozen=True)
class Transfers:
    """`batch` is what a training step takes, and `query` what a prediction takes."""

    state: Transfer
    batch: Transfer
    query: Transfer
    outputs: Transfer

    @property
    def incoming(self) -> tuple[Transfer, ...]:
        return self.state, self.batch, self.query

    @property
    def outgoing(self) -> tuple[Transfer, ...]:
        return self.state, self.outputs

    @property
    def received(self) -> list[Node]:
        return _slots(self.incoming)

    @property
    def sent(self) -> list[Node]:
        return _slots(self.outgoing)


def _slots(transfers: Sequence[Transfer]) -> list[Node]:
    return [node for transfer in transfers for node in transfer.tensors.values()]


def transfers(program: Program) -> Transfers:
    def inputs(mode: Program) -> Transfer:
        found = sorted(mode.graph.all(nodes.Input), key=lambda node: node.name)
        return Transfer({node.name: node for node in found}, interleaved=True)

    return Transfers(
        Transfer({node.name: node for node in program.graph.all(nodes.State)}, interleaved=False),
        inputs(program.training()),
        inputs(program.inference()),
        Transfer(dict(program.graph.outputs), interleaved=True),
    )
