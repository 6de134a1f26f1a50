"""The two AXI4-Stream ports, which carry one code in each word."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from amaranth.hdl import Cat, Module, Shape, Signal
from amaranth.lib.fifo import SyncFIFOBuffered

from bitkiln.hardware.design import Design
from bitkiln.hardware.gates import hull
from bitkiln.hardware.memories import HOST
from bitkiln.hardware.rtl.parts import (
    choose,
    counter_shape,
    delayed,
    flag,
    register,
    shape_of,
    submodule,
    table,
    wire,
    within,
)
from bitkiln.hardware.rtl.storage import Storage
from bitkiln.hardware.rtl.walkers import Request
from bitkiln.hardware.timing import READ
from bitkiln.hardware.transfers import WORD_BITS, Transfer

_IN_FLIGHT = 16  # over the cycles from a request to its word, so the stream runs without gaps
_WORD = Shape(WORD_BITS)


@dataclass(frozen=True)
class Stream:
    """`start` picks the transfer numbered `transfer`; `done` marks its last handshake."""

    start: Signal
    transfer: Signal
    done: Signal

    @classmethod
    def named(cls, name: str) -> "Stream":
        return cls(
            Signal(name=f"{name}_start"),
            Signal(2, name=f"{name}_transfer"),
            Signal(name=f"{name}_done"),
        )


def _walker(
    m: Module, name: str, transfers: Sequence[Transfer], stream: Stream, advance: Any
) -> tuple[Request, Any]:
    """The request for each word, a cycle after it; and whether this word ends its transfer."""
    rows: dict[int, dict[str, int]] = {}
    firsts = []
    for transfer in transfers:
        firsts.append(first := len(rows))
        for n, node in enumerate(transfer.tensors.values()):
            final = n == len(transfer.tensors) - 1
            rows[first + n] = {
                "last_row": node.shape[0] - 1,
                "last_column": node.shape[1] - 1,
                "ends_row": final or not transfer.interleaved,
                "row_start": first if transfer.interleaved else first + n,
                "final": final,
                "following": first if final else first + n + 1,
            }
    slot = Signal(counter_shape(len(rows) - 1), name="slot", reset_less=True)
    own = table(m, "tensor", slot, rows)
    row, column = (
        Signal(own[f"last_{axis}"].shape(), name=axis, reset_less=True)
        for axis in ("row", "column")
    )
    right, bottom = column == own["last_column"], row == own["last_row"]
    with m.If(stream.start):
        m.d.sync += [slot.eq(choose(stream.transfer, firsts)), row.eq(0), column.eq(0)]
    with m.Elif(advance & ~right):
        m.d.sync += column.eq(column + 1)
    with m.Elif(advance):
        m.d.sync += column.eq(0)
        with m.If(~own["ends_row"]):
            m.d.sync += slot.eq(own["following"])
        with m.Elif(bottom):
            m.d.sync += [slot.eq(own["following"]), row.eq(0)]
        with m.Else():
            m.d.sync += [slot.eq(own["row_start"]), row.eq(row + 1)]
    request = Request(
        flag(m, f"{name}_valid", advance),
        register(m, f"{name}_slot", slot),
        register(m, f"{name}_row", row),
        register(m, f"{name}_column", column),
    )
    return request, wire(m, "last_word", right & bottom & own["final"])


def receiver(
    parent: Module, design: Design, storage: Storage, pins: Mapping[str, Signal], stream: Stream
) -> Any:
    """Write the words that come in. The result pulses after one that its format cannot hold."""
    m, taken = submodule(parent, "receiver"), pins["s_axis_tvalid"] & pins["s_axis_tready"]
    request, last = _walker(
        m, "host_in", design.transfers.incoming, stream, wire(m, "taken", taken)
    )
    m.d.comb += stream.done.eq(taken & last)
    word = delayed(m, "word", pins["s_axis_tdata"], 2)
    ranges = [design.program.spans[node].codes for node in design.transfers.received]
    kinds = list(dict.fromkeys(ranges))
    rows = {slot: {"kind": kinds.index(codes)} for slot, codes in enumerate(ranges)}
    kind = register(m, "kind", table(m, "format", request.slot, rows)["kind"])
    readings = [word.as_signed() if codes.signed else word for codes in kinds]
    code = wire(m, "code", choose(kind, readings), shape_of(hull(kinds)))
    storage.write(m, (HOST, "in"), request, [code])
    fits = choose(kind, [within(word, codes) for codes in kinds])
    return flag(m, "range_error", flag(m, "checked", request.valid) & ~fits)


def sender(
    parent: Module, design: Design, storage: Storage, pins: Mapping[str, Signal], stream: Stream
) -> None:
    """Memory reads cannot wait, so a word is asked for only when the queue has room for it."""
    m = submodule(parent, "sender")
    asking, owed = Signal(name="asking"), Signal(range(_IN_FLIGHT + 1), name="owed")
    asks = wire(m, "asks", asking & (owed < _IN_FLIGHT))
    request, last = _walker(m, "host_out", design.transfers.outgoing, stream, asks)
    taken = wire(m, "taken", pins["m_axis_tvalid"] & pins["m_axis_tready"])
    m.d.sync += [owed.eq(owed + asks - taken), asking.eq(stream.start | asking & ~(asks & last))]
    (code,) = storage.read(m, (HOST, "out"), request)
    m.submodules.queue = queue = SyncFIFOBuffered(width=WORD_BITS + 1, depth=_IN_FLIGHT + 1)
    m.d.comb += [
        queue.w_data.eq(Cat(wire(m, "word", code, _WORD), delayed(m, "last", last, READ + 1))),
        queue.w_en.eq(flag(m, "arrived", request.valid, READ)),
        queue.r_en.eq(pins["m_axis_tready"]),
        pins["m_axis_tvalid"].eq(queue.r_rdy),
        Cat(pins["m_axis_tdata"], pins["m_axis_tlast"]).eq(queue.r_data),
        stream.done.eq(taken & pins["m_axis_tlast"]),
    ]
