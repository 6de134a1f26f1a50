"""The AXI4-Lite port: one transaction at a time in each direction."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from amaranth.hdl import Module, Mux, Signal

from bitkiln.hardware.rtl.parts import choose, flag, register, table

_SLVERR = 0b10
_FIRST_LEVEL_BITS = 3


@dataclass(frozen=True)
class Write:
    """A write is offered for a cycle. Unless it is `accepted`, the master gets an error."""

    offered: Any
    address: Any
    data: Any
    accepted: Signal


def write_channel(m: Module, pins: Mapping[str, Signal]) -> Write:
    ready, answering = pins["s_axil_awready"], pins["s_axil_bvalid"]
    pending, accepted = flag(m, "write_pending", ready), Signal(name="write_accepted")
    waiting = pins["s_axil_awvalid"] & pins["s_axil_wvalid"]
    m.d.sync += ready.eq(waiting & ~ready & ~pending & ~answering)
    m.d.comb += pins["s_axil_wready"].eq(ready)
    with m.If(pending):
        m.d.sync += [answering.eq(1), pins["s_axil_bresp"].eq(Mux(accepted, 0, _SLVERR))]
    with m.Elif(pins["s_axil_bready"]):
        m.d.sync += answering.eq(0)
    return Write(
        flag(m, "write_offered", ready & pins["s_axil_wstrb"].all()),
        register(m, "write_address", pins["s_axil_awaddr"]),
        register(m, "write_data", pins["s_axil_wdata"]),
        accepted,
    )


def read_channel(m: Module, pins: Mapping[str, Signal], values: Mapping[int, Any]) -> None:
    """`values` are unsigned words, by address."""
    ready, answering = pins["s_axil_arready"], pins["s_axil_rvalid"]
    busy = Signal(name="read_busy")
    asked = pins["s_axil_arvalid"] & ready
    index = Signal(len(pins["s_axil_araddr"]) - 2, name="read_index", reset_less=True)
    m.d.comb += ready.eq(~busy)
    with m.If(asked):
        m.d.sync += [busy.eq(1), index.eq(pins["s_axil_araddr"][2:])]
    words = [values.get(address, 0) for address in range(0, max(values) + 1, 4)]
    size, bits = 1 << _FIRST_LEVEL_BITS, (len(words) - 1).bit_length()
    groups = [
        register(m, f"read_group{n // size}", choose(index, words[n : n + size]))
        for n in range(0, len(words), size)
    ]
    rows = {address // 4: {"mapped": 1} for address in values}
    mapped = table(m, "read", index[:bits], rows)["mapped"] & ~index[bits:].any()
    with m.If(flag(m, "read_asked", asked, 2)):
        m.d.sync += [
            answering.eq(1),
            pins["s_axil_rdata"].eq(Mux(mapped, choose(index[_FIRST_LEVEL_BITS:], groups), 0)),
            pins["s_axil_rresp"].eq(Mux(mapped, 0, _SLVERR)),
        ]
    with m.Elif(answering & pins["s_axil_rready"]):
        m.d.sync += [answering.eq(0), busy.eq(0)]
