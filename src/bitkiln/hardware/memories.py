"""Banked memories, and when each tensor is read and written.

Element `(i, j)` is in bank `(i + j) % banks`, at address `base + j // banks * rows + i`. So any
`banks` neighbours in a row, or in a column, can be read at once.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from bitkiln.arithmetic.interval import Interval
from bitkiln.graph import nodes
from bitkiln.graph.nodes import Node
from bitkiln.graph.program import Program
from bitkiln.hardware.devices import Family
from bitkiln.hardware.resources import Resources, logic, mux_luts, ram
from bitkiln.hardware.timing import Lanes, Timeline
from bitkiln.hardware.transfers import Transfers

HOST = "host"
_IDLE, _ALWAYS = range(0), range(1 << 62)

Port = tuple[str, str]  # a unit, and one of its ports


class Access(NamedTuple):
    """`slot` is the number by which `port` asks for this: its job, product or place in a stream.

    Only an `unaligned` piece of a row may reach from one group of `banks` columns into the next.
    """

    port: Port
    slot: int
    cycles: range
    width: int
    vertical: bool = False
    unaligned: bool = False


@dataclass(eq=False)
class Tensor:
    """`training` tells which pass a temporary belongs to; states and inputs have None."""

    node: Node
    codes: Interval
    training: bool | None
    reads: list[Access] = field(default_factory=list)
    writes: list[Access] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.node.name if isinstance(self.node, nodes.Named) else "unnamed"

    @property
    def buffers(self) -> int:
        """The next batch arrives while this one is in use."""
        return 2 if isinstance(self.node, nodes.Input) else 1

    def words(self, banks: int) -> int:
        """The addresses that one buffer takes."""
        return self.node.shape[0] * -(-self.node.shape[1] // banks)


@dataclass(frozen=True, eq=False)
class Memory:
    """One read port and one write port. `tensors` has the reads that this copy of each serves."""

    tensors: dict[Tensor, list[Access]]
    banks: int
    codes: Interval

    @cached_property
    def reads(self) -> list[Access]:
        return [access for served in self.tensors.values() for access in served]

    @cached_property
    def writes(self) -> list[Access]:
        return [access for tensor in self.tensors for access in tensor.writes]

    def layout(self) -> tuple[dict[Tensor, int], int]:
        """Each tensor's base, and the depth. The two passes' temporaries lie over each other."""
        bases, kept = {}, 0
        for tensor in self.tensors:
            if tensor.training is None:
                bases[tensor], kept = kept, kept + tensor.words(self.banks) * tensor.buffers
        ends = [kept, kept]
        for tensor in self.tensors:
            if tensor.training is not None:
                bases[tensor] = ends[tensor.training]
                ends[tensor.training] += tensor.words(self.banks)
        return bases, max(*ends, 2)

    def cost(self, family: Family) -> Resources:
        """With the multiplexer inputs that it takes in the ports that read it."""
        depth, bits = self.layout()[1], self.codes.bits
        address = depth.bit_length()
        readers, writers = (len({a.port for a in side}) for side in (self.reads, self.writes))
        own_addresses = any(a.vertical or a.unaligned for a in self.reads)
        bank = logic(
            bits * (mux_luts(writers, family) + readers * mux_luts(9, family) / 8)
            + 2
            + own_addresses * 1.2 * address,
            2 * bits + own_addresses * 1.7 * address,
        )
        shared = logic(address * (2 + readers + writers + len(self.tensors) / 3), 12 * address)
        return shared.plus(bank.plus(ram(depth, bits, family)), self.banks)


def tensors(program: Program, line: Timeline, array: Lanes, streams: Transfers) -> list[Tensor]:
    """Everything that is read from memory, with all its accesses."""
    found: dict[tuple[Node, bool | None], Tensor] = {}

    def tensor(node: Node, training: bool | None) -> Tensor:
        key = node, None if isinstance(node, nodes.State | nodes.Input) else training
        if key not in found:
            found[key] = Tensor(node, program.spans[node].codes, key[1])
        return found[key]

    units = dict.fromkeys(run.unit for run in line.runs)
    slots = {
        item: n for u in units for group in (u.jobs, u.products) for n, item in enumerate(group)
    }
    for run in line.runs:
        job, unit, lanes = run.job, run.unit.name, run.walk.lanes
        for product in job.products:
            for axis, (side, operand) in enumerate(
                (("left", product.left), ("right", product.right))
            ):
                if operand.node and not isinstance(operand.node, nodes.Coefficient):
                    size, extent = array[axis], job.kernel.shape[axis]
                    unaligned = not operand.vertical and extent > size and size.bit_count() > 1
                    shape = min(size, extent), operand.vertical, unaligned
                    access = Access((unit, side), slots[product], run.operands, *shape)
                    tensor(operand.node, job.training).reads.append(access)
        for n, node in enumerate(job.loads):
            access = Access((unit, f"load{n}"), slots[job], run.loads, min(lanes, node.shape[1]))
            tensor(node, job.training).reads.append(access)
        for n, node in enumerate(job.stores):
            access = Access((unit, f"store{n}"), slots[job], run.stores, lanes)
            tensor(node, job.training).writes.append(access)
    for slot, node in enumerate(streams.received):
        cycles = _ALWAYS if isinstance(node, nodes.Input) else _IDLE
        tensor(node, None).writes.append(Access((HOST, "in"), slot, cycles, 1))
    for slot, node in enumerate(streams.sent):
        tensor(node, False).reads.append(Access((HOST, "out"), slot, _IDLE, 1))
    return [tensor for tensor in found.values() if tensor.reads]
