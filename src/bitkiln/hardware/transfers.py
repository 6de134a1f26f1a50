"""The order of the words on the two streams: one code in each 32-bit word."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bitkiln.graph import nodes
from bitkiln.graph.nodes import Node
from bitkiln.graph.program import Program

WORD_BITS = 32


@dataclass(frozen=True)
class Transfer:
    """Tensors by name. Row by row, either one tensor after another or, `interleaved`, all abreast."""

    tensors: Mapping[str, Node]
    interleaved: bool

    @property
    def words(self) -> int:
        return sum(node.shape[0] * node.shape[1] for node in self.tensors.values())

    def locate(self, word: int) -> tuple[str, int, int]:
        """The tensor, row and column of a word."""
        row = 0
        if self.interleaved:
            row, word = divmod(word, sum(node.shape[1] for node in self.tensors.values()))
        for name, node in self.tensors.items():
            rows, columns = (1 if self.interleaved else node.shape[0]), node.shape[1]
            if word < rows * columns:
                return name, row + word // columns, word % columns
            word -= rows * columns
        raise IndexError(word)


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
