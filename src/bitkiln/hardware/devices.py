"""The devices that can be named in `[hardware]`, with the capacities from their data sheets."""

from dataclasses import dataclass
from typing import Literal

FamilyName = Literal["ultrascale+", "7-series", "ecp5"]


@dataclass(frozen=True)
class Family:
    """`multiplier` is the signed operand widths of one DSP block."""

    synthesis: str
    multiplier: tuple[int, int]
    lut_inputs: int
    clock_mhz: float


FAMILIES: dict[FamilyName, Family] = {
    "ultrascale+": Family("synth_xilinx -family xcup -noiopad", (27, 18), 6, 200),
    "7-series": Family("synth_xilinx -family xc7 -noiopad", (25, 18), 6, 100),
    "ecp5": Family("synth_ecp5", (18, 18), 4, 80),
}


@dataclass(frozen=True)
class Device:
    """`part` is the name that Vivado or nextpnr knows. An 18-kbit RAM is half a `bram36`."""

    family: FamilyName
    part: str
    dsp: int
    bram36: int
    lut: int
    ff: int


DEVICES = {
    "xczu9eg": Device("ultrascale+", "xczu9eg-ffvb1156-2-e", 2520, 912, 274_080, 548_160),
    "xc7z020": Device("7-series", "xc7z020clg400-1", 220, 140, 53_200, 106_400),
    "xc7a35t": Device("7-series", "xc7a35tcpg236-1", 90, 50, 20_800, 41_600),
    "xc7a100t": Device("7-series", "xc7a100tcsg324-1", 240, 135, 63_400, 126_800),
    "xc7a200t": Device("7-series", "xc7a200tsbg484-1", 740, 365, 134_600, 269_200),
    "ecp5-25f": Device("ecp5", "25k", 28, 28, 24_288, 24_288),
    "ecp5-45f": Device("ecp5", "45k", 72, 54, 43_848, 43_848),
    "ecp5-85f": Device("ecp5", "85k", 156, 104, 83_640, 83_640),
}
