"""The AXI4-Lite registers. The circuit, the C header, the datasheet and the benches read this."""

import zlib
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from bitkiln.arithmetic.formats import Fixed
from bitkiln.graph.nodes import Coefficient
from bitkiln.hardware.design import Design

BUSY, RANGE_ERROR = 1, 2  # the bits of STATUS
_FIRST_COEFFICIENT = 0x40


class Command(IntEnum):
    LOAD_STATE = 1
    READ_STATE = 2
    TRAIN = 3
    PREDICT = 4
    CLEAR = 5


class Address(IntEnum):
    ID = 0x00
    COMMAND = 0x04
    STATUS = 0x08
    COUNT = 0x0C
    SEED = 0x10
    STEP = 0x14
    REMAINING = 0x18


_MEANINGS = {
    Address.ID: ("R", "A checksum of the registers, tensors and formats of this interface"),
    Address.COMMAND: ("RW", "Starts a command; reads as the one that is running, or 0"),
    Address.STATUS: ("R", "Bit 0: busy. Bit 1: a word outside its format came in since CLEAR"),
    Address.COUNT: ("RW", "The batches that TRAIN or PREDICT takes"),
    Address.SEED: ("RW", "The seed of the random streams"),
    Address.STEP: ("RW", "The number of the next training step, which keys its random draws"),
    Address.REMAINING: ("R", "The batches that the running command has yet to finish"),
}


@dataclass(frozen=True)
class Register:
    name: str
    address: int
    access: str
    meaning: str


@dataclass(frozen=True)
class RegisterMap:
    design: Design

    @cached_property
    def coefficients(self) -> dict[str, int]:
        """Each coefficient's address."""
        found = self.design.program.graph.all(Coefficient)
        return {node.name: _FIRST_COEFFICIENT + 4 * n for n, node in enumerate(found)}

    @cached_property
    def counters(self) -> dict[str, int]:
        """The address of each rounding point's overflow counter."""
        first = _FIRST_COEFFICIENT + 4 * len(self.coefficients)
        return {name: first + 4 * n for n, name in enumerate(self.design.counters)}

    def format(self, name: str) -> Fixed:
        chosen = self.design.program.formats[name]
        assert isinstance(chosen, Fixed)
        return chosen

    @cached_property
    def registers(self) -> list[Register]:
        found = [Register(address.name, address, *_MEANINGS[address]) for address in Address]
        for name, address in self.coefficients.items():
            meaning = f"The code of `{name}`, in {self.format(name).name}"
            found.append(Register(f"COEFFICIENT_{name.upper()}", address, "RW", meaning))
        for name, address in self.counters.items():
            meaning = f"The overflows of `{name}` since CLEAR"
            found.append(Register(f"OVERFLOWS_{name.upper()}", address, "R", meaning))
        return found

    @property
    def address_bits(self) -> int:
        return max(self.registers[-1].address.bit_length(), 12)

    @property
    def identity(self) -> int:
        streams, spans = self.design.transfers, self.design.program.spans
        tensors = [(node.shape, spans[node]) for node in (*streams.received, *streams.sent)]
        meanings = [(register.name, register.meaning) for register in self.registers]
        return zlib.crc32(repr((tensors, meanings)).encode())
