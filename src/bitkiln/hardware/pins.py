"""The ports of the top module."""

from typing import NamedTuple

from bitkiln.hardware.registers import RegisterMap


class Pin(NamedTuple):
    name: str
    bits: int
    output: bool


def pins(registers: RegisterMap) -> list[Pin]:
    address = registers.address_bits
    groups = {
        "": ({"aclk": 1, "aresetn": 1}, {"step_done": 1}),
        "s_axil_aw": ({"addr": address, "valid": 1}, {"ready": 1}),
        "s_axil_w": ({"data": 32, "strb": 4, "valid": 1}, {"ready": 1}),
        "s_axil_b": ({"ready": 1}, {"resp": 2, "valid": 1}),
        "s_axil_ar": ({"addr": address, "valid": 1}, {"ready": 1}),
        "s_axil_r": ({"ready": 1}, {"data": 32, "resp": 2, "valid": 1}),
        "s_axis_t": ({"data": 32, "valid": 1}, {"ready": 1}),
        "m_axis_t": ({"ready": 1}, {"data": 32, "last": 1, "valid": 1}),
    }
    return [
        Pin(prefix + name, bits, bool(output))
        for prefix, sides in groups.items()
        for output, side in enumerate(sides)
        for name, bits in side.items()
    ]
