"""The banked memories, and the ports that turn their words from bank order into lane order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from amaranth.hdl import Cat, ClockSignal, Const, Instance, Module, Mux, Shape, Signal

from bitkiln.hardware.design import Design
from bitkiln.hardware.gates import hull
from bitkiln.hardware.memories import Access, Memory, Port, Tensor
from bitkiln.hardware.resources import ram
from bitkiln.hardware.rtl.parts import (
    any_of,
    choose,
    counter_shape,
    delayed,
    flag,
    low_bits,
    one_of,
    register,
    rotated,
    shape_of,
    submodule,
    table,
    wire,
)
from bitkiln.hardware.rtl.walkers import Request
from bitkiln.hardware.timing import BANKS

_DIGIT_BITS = 4
_WRITE_DATA = 3  # the cycles from a request until its words are in bank order


@dataclass(frozen=True)
class _Located:
    """A request three cycles on: `first` is the address of its first element."""

    hits: dict[Port, Any]
    first: Any
    fields: dict[str, Any]


class Storage:
    """Hands out ports first, and then builds the memories that serve them."""

    def __init__(self, design: Design, prefix: str) -> None:
        self._design, self._prefix = design, prefix
        self._requests: dict[Port, Request] = {}
        self._written: dict[Port, Sequence[Any]] = {}
        self._words = {
            memory: [
                Signal(shape_of(memory.codes), name=f"memory{n}_word{bank}", reset_less=True)
                for bank in range(memory.banks)
            ]
            for n, memory in enumerate(design.memories)
        }

    def read(self, parent: Module, port: Port, request: Request) -> list[Signal]:
        """The words, `READ` cycles after the request, and as many as the widest request wants."""
        served = [
            (memory, tensor, access)
            for memory in self._design.memories
            for tensor, accesses in memory.tensors.items()
            for access in accesses
            if access.port == port
        ]
        if not served:
            return []
        m, label = submodule(parent, f"read_{port[1]}"), "_".join(port)
        sources = list(dict.fromkeys(memory for memory, _, _ in served))
        shape = shape_of(hull([tensor.codes for _, tensor, _ in served]))
        rows = {
            access.slot: {
                "source": sources.index(memory),
                "one_row": tensor.node.shape[0] == 1,
                "one_column": tensor.node.shape[1] == 1,
            }
            for memory, tensor, access in served
        }
        own = table(m, "slot", request.slot, rows)
        source = delayed(m, "source", own["source"], BANKS)
        self._requests[port] = request = replace(  # a dimension of one broadcasts
            request,
            row=wire(m, f"{label}_row", Mux(own["one_row"], 0, request.row)),
            column=wire(m, f"{label}_column", Mux(own["one_column"], 0, request.column)),
        )
        banks = max(memory.banks for memory in sources)
        words = [
            register(
                m, f"bank{n}", choose(source, [self._words[s][n % s.banks] for s in sources]), shape
            )
            for n in range(banks)
        ]
        bank = low_bits(request.row + request.column, max((banks - 1).bit_length(), 1))
        lanes = max(access.width for _, _, access in served)
        return rotated(m, label, words, delayed(m, "first_bank", bank, BANKS + 1), lanes)

    def write(self, m: Module, port: Port, request: Request, words: Sequence[Any]) -> None:
        """`words` come a cycle after the request, and repeat if there are more than it covers."""
        self._requests[port] = request
        bank = low_bits(-(request.row + request.column), max((len(words) - 1).bit_length(), 1))
        self._written[port] = rotated(
            m, "_".join(port), words, register(m, "first_lane", bank), len(words)
        )

    def build(self, parent: Module, reading: Signal, filling: Signal) -> None:
        """`reading` and `filling` tell which buffer of the inputs is in use, and which is next."""
        for n, memory in enumerate(self._design.memories):
            m = submodule(parent, f"memory{n}")
            read = self._read_addresses(m, memory, reading)
            address, enables, words = self._writes(m, memory, filling)
            depth, bits = memory.layout()[1], memory.codes.bits
            style = "block" if ram(depth, bits, self._design.family).bram36 else "distributed"
            for bank, word in enumerate(self._words[memory]):
                data = Signal(bits, name=f"read_data{bank}")
                m.submodules[f"bank{bank}"] = Instance(
                    f"{self._prefix}_{style}_ram",
                    p_WIDTH=bits,
                    p_DEPTH=depth,
                    i_aclk=ClockSignal(),
                    i_write=enables[bank],
                    i_write_address=address,
                    i_write_data=words[bank],
                    i_read_address=read[bank],
                    o_read_data=data,
                )
                m.d.sync += word.eq(data)

    def _locate(
        self,
        m: Module,
        name: str,
        memory: Memory,
        served: Sequence[tuple[Tensor, Access]],
        buffer: Signal,
    ) -> _Located:
        """Take the request that is for this memory, and look up where its tensor lies."""
        tensors = list(dict.fromkeys(tensor for tensor, _ in served))
        hits, asked = {}, []
        for port in dict.fromkeys(access.port for _, access in served):
            request, label = self._requests[port], f"{name}_{'_'.join(port)}"
            rows = {
                access.slot: {
                    "hit": 1,
                    "tensor": tensors.index(tensor),
                    "vertical": access.vertical,
                }
                for tensor, access in served
                if access.port == port
            }
            found = table(m, label, request.slot, rows)
            hits[port] = wire(m, f"{label}_asks", request.valid & found["hit"])
            asked.append(found | vars(request))

        def merged(key: str, largest: int) -> Signal:
            options = [(hit, fields[key]) for hit, fields in zip(hits.values(), asked, strict=True)]
            value = one_of(options) if len(options) > 1 else options[0][1]
            return register(m, f"{name}_{key}", value, counter_shape(largest))

        sizes = [max(tensor.node.shape[axis] for tensor in tensors) for axis in (0, 1)]
        index = merged("tensor", len(tensors) - 1)
        row, column = merged("row", sizes[0] - 1), merged("column", sizes[1] - 1)
        bank_bits, shape = (memory.banks - 1).bit_length(), _address_shape(memory)
        parts = _address_parts(m, name, memory, tensors, index, column[bank_bits:], buffer)
        row = register(m, f"{name}_row_1", row)
        first = register(m, f"{name}_first", sum(parts, row), shape)
        strides = {n: {"rows": tensor.node.shape[0]} for n, tensor in enumerate(tensors)}
        fields = {
            "stride": table(m, f"{name}_shape", index, strides)["rows"],
            "vertical": merged("vertical", 1),
            "count": merged("count", memory.banks),
            "column": low_bits(column, max(bank_bits, 1)),
        }
        fields = {key: register(m, f"{name}_{key}_1", value) for key, value in fields.items()}
        return _Located(hits, first, fields | {"row": low_bits(row, max(bank_bits, 1))})

    def _read_addresses(self, m: Module, memory: Memory, buffer: Signal) -> list[Signal]:
        served = [(tensor, access) for tensor, own in memory.tensors.items() for access in own]
        located, shape = self._locate(m, "read", memory, served, buffer), _address_shape(memory)
        vertical = any(access.vertical and access.width > 1 for access in memory.reads)
        unaligned = any(access.unaligned for access in memory.reads)
        if not vertical and not unaligned:
            return [register(m, "read_address", located.first)] * memory.banks
        fields, bits, addresses = located.fields, (memory.banks - 1).bit_length(), []
        start = wire(m, "read_start", fields["row"] + fields["column"], Shape(bits))
        for bank in range(memory.banks):
            offset: Any = 0
            if unaligned:  # this bank's element is in the next group of columns
                offset = Mux((bank - fields["row"])[:bits] < fields["column"], fields["stride"], 0)
            if vertical:
                offset = Mux(fields["vertical"], (bank - start)[:bits], offset)
            offset = register(m, f"read_offset{bank}", offset)
            addresses.append(register(m, f"read_address{bank}", located.first + offset, shape))
        return addresses

    def _writes(
        self, m: Module, memory: Memory, buffer: Signal
    ) -> tuple[Signal, list[Signal], list[Signal]]:
        served = [(tensor, access) for tensor in memory.tensors for access in tensor.writes]
        located, bits = (
            self._locate(m, "write", memory, served, buffer),
            (memory.banks - 1).bit_length(),
        )
        fields = located.fields
        start = register(m, "write_start", fields["row"] + fields["column"], Shape(max(bits, 1)))
        count = register(m, "write_count_2", fields["count"])
        writing = flag(m, "writing", any_of(list(located.hits.values())), _WRITE_DATA)
        ports = list(located.hits)
        source = one_of([(hit, n) for n, hit in enumerate(located.hits.values())])
        source = delayed(m, "write_source", source, _WRITE_DATA)
        enables, words = [], []
        for bank in range(memory.banks):
            covered = low_bits(bank - start + memory.banks, bits) < count
            enables.append(flag(m, f"write{bank}", writing & covered))
            options = [self._written[port][bank % len(self._written[port])] for port in ports]
            word = choose(source, options)
            words.append(register(m, f"write_data{bank}", word, shape_of(memory.codes)))
        return register(m, "write_address", located.first), enables, words


def _address_shape(memory: Memory) -> Shape:
    return counter_shape(memory.layout()[1] - 1)


def _address_parts(
    m: Module,
    name: str,
    memory: Memory,
    tensors: Sequence[Tensor],
    index: Signal,
    group: Any,
    buffer: Signal,
) -> list[Signal]:
    """Terms that add up to `base + group * rows`: a table for each digit spares a multiplier."""
    bases, shape, parts = memory.layout()[0], _address_shape(memory), []
    for low in range(0, max(len(group), 1), _DIGIT_BITS):
        digit = group[low : low + _DIGIT_BITS]
        halves = 2 if low == 0 and any(tensor.buffers > 1 for tensor in tensors) else 1
        rows: dict[int, Mapping[str, int]] = {}
        for n, tensor in enumerate(tensors):
            words = tensor.words(memory.banks)
            for half in range(halves):
                base = 0 if low else bases[tensor] + half % tensor.buffers * words
                for value in range(1 << len(digit)):
                    offset = (value << low) * tensor.node.shape[0]
                    key = (n * halves + half << len(digit)) + value
                    rows[key] = {"address": base + offset if offset < words else 0}
        selector = Cat(digit, buffer if halves > 1 else Const(0, 0), index)
        part = table(m, f"{name}_digit{low // _DIGIT_BITS}", selector, rows)["address"]
        parts.append(register(m, f"{name}_part{low // _DIGIT_BITS}", part, shape))
    return parts
