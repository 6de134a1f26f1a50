"""The whole trainer."""

from amaranth.hdl import Module, Signal

from bitkiln.hardware.design import Design
from bitkiln.hardware.pins import pins
from bitkiln.hardware.registers import RegisterMap
from bitkiln.hardware.rtl.control import Control
from bitkiln.hardware.rtl.parts import Library, clock_domain, delayed
from bitkiln.hardware.rtl.storage import Storage
from bitkiln.hardware.rtl.streams import receiver, sender
from bitkiln.hardware.rtl.unit import UnitCircuit


def core(design: Design, name: str) -> str:
    """The RTLIL of the module `name` and of every part in it but the RAM banks."""
    m, library, registers = Module(), Library(name), RegisterMap(design)
    m.domains.sync = domain = clock_domain(reset_less=False)
    ports = {pin.name: Signal(pin.bits, name=pin.name) for pin in pins(registers)}
    ports["aclk"] = domain.clk
    m.d.comb += domain.rst.eq(~ports["aresetn"])

    control, storage = Control(registers, ports), Storage(design, name)
    overflows = []
    for unit in design.units:
        overflows += UnitCircuit(m, library, storage, design, unit, control.settings).overflows
    range_error = receiver(m, design, storage, ports, control.receive)
    sender(m, design, storage, ports, control.send)
    # A word's address is looked up two cycles after its handshake.
    storage.build(m, control.reading, delayed(m, "filling", control.filling, 2))
    control.build(m, overflows, range_error)
    library.add(name, m, ports)
    return "\n".join(library.modules)
