"""Place tensors in memories, so that no memory's read or write port is wanted twice in a cycle.

A tensor that two ports read at the same time is kept twice.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from bitkiln.arithmetic.interval import Interval
from bitkiln.hardware.memories import Access, Memory, Port, Tensor

# Prices in LUTs. They ignore the steps of RAM blocks, in which a greedy choice would get stuck.
_STORED_BIT = 0.01
_BANK_BIT = 3.0
_PORT_BIT = 0.4
_PORT = 15.0

Times = Mapping[range, int]  # spans of cycles as sets of bits, which meet if the spans do


@dataclass
class _Bookings:
    by_port: dict[Port, int] = field(default_factory=dict)
    busy: int = 0

    def allow(self, access: Access, times: Times) -> bool:
        """A port makes one request at a time, so only other ports can be in its way."""
        return not times[access.cycles] & self.busy & ~self.by_port.get(access.port, 0)

    def book(self, accesses: Iterable[Access], times: Times) -> None:
        for access in accesses:
            self.by_port[access.port] = self.by_port.get(access.port, 0) | times[access.cycles]
            self.busy |= times[access.cycles]

    def ports_with(self, accesses: Iterable[Access]) -> int:
        return len(self.by_port.keys() | {access.port for access in accesses})


@dataclass
class _Bin:
    codes: Interval
    tensors: dict[Tensor, list[Access]] = field(default_factory=dict)
    reading: _Bookings = field(default_factory=_Bookings)
    writing: _Bookings = field(default_factory=_Bookings)
    banks: int = 1
    elements: int = 0
    price: float = 0

    def can_serve(self, tensor: Tensor, reads: Sequence[Access], times: Times) -> list[Access]:
        if not all(self.writing.allow(write, times) for write in tensor.writes):
            return []
        served, own = [], _Bookings()
        for read in reads:
            if self.reading.allow(read, times) and own.allow(read, times):
                own.book([read], times)
                served.append(read)
        return served

    def grown(self, tensor: Tensor, reads: Sequence[Access]) -> tuple[float, int, int]:
        """The price, banks and elements with this tensor too."""
        widest = max(access.width for access in (*reads, *tensor.writes))
        banks = max(self.banks, 1 << (widest - 1).bit_length())
        elements = self.elements + tensor.words(1) * tensor.buffers * (tensor not in self.tensors)
        ports = self.reading.ports_with(reads) + self.writing.ports_with(tensor.writes)
        per_bit = elements * _STORED_BIT + banks * (_BANK_BIT + ports * _PORT_BIT)
        return (self.codes | tensor.codes).bits * per_bit + ports * _PORT, banks, elements

    def add(self, tensor: Tensor, reads: list[Access], times: Times) -> None:
        self.price, self.banks, self.elements = self.grown(tensor, reads)
        self.codes |= tensor.codes
        self.tensors.setdefault(tensor, []).extend(reads)
        self.reading.book(reads, times)
        self.writing.book(tensor.writes, times)


def allocate(tensors: Sequence[Tensor]) -> tuple[Memory, ...]:
    """Largest tensor first, each into the memory where it adds the least to the price."""
    spans = {access.cycles for tensor in tensors for access in (*tensor.reads, *tensor.writes)}
    ends = sorted({end for span in spans for end in (span.start, span.stop)})
    bit = {end: 1 << n for n, end in enumerate(ends)}
    times = {span: bit[span.stop] - bit[span.start] for span in spans}
    bins: list[_Bin] = []
    for tensor in sorted(tensors, key=lambda tensor: -tensor.words(1) * tensor.codes.bits):
        pending = tensor.reads
        while pending:
            fresh, options = _Bin(tensor.codes), []
            for candidate in (*bins, fresh):
                if served := candidate.can_serve(tensor, pending, times):
                    rest = [read for read in pending if read not in served]
                    added = candidate.grown(tensor, served)[0] - candidate.price
                    added += fresh.grown(tensor, rest)[0] if rest else 0
                    options.append((added, candidate, served, rest))
            _, chosen, served, pending = min(options, key=lambda option: option[0])
            chosen.add(tensor, served, times)
            if chosen is fresh:
                bins.append(fresh)
    return tuple(Memory(each.tensors, each.banks, each.codes) for each in bins)
