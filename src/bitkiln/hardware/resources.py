"""What the parts cost. DSP and RAM blocks are counted; LUTs and flip-flops are estimated."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from bitkiln.hardware.devices import Family
from bitkiln.hardware.gates import Gate
from bitkiln.hardware.pipeline import Pipeline

RESOURCE_NAMES = {"dsp": "DSPs", "bram36": "36-kbit RAMs", "lut": "LUTs", "ff": "flip-flops"}
_DSP_AREA, _BRAM36_AREA = 100, 300  # the LUTs that a typical device has for each
_LARGEST_LUT_RAM = 48  # in LUTs; a larger memory takes block RAM
LARGEST_LUT_ROM = 128  # in entries
_PORT_WIDTHS = (1, 2, 4, 9, 18, 36, 72)


class Resources(NamedTuple):
    """An 18-kbit RAM is half a `bram36`. `lut` includes those used as RAM or shift register."""

    dsp: int = 0
    bram36: float = 0
    lut: int = 0
    ff: int = 0

    def plus(self, other: Resources, times: int = 1) -> Resources:
        return Resources(
            self.dsp + other.dsp * times,
            self.bram36 + other.bram36 * times,
            self.lut + other.lut * times,
            self.ff + other.ff * times,
        )

    @property
    def area(self) -> float:
        """One number to compare designs by, in LUTs."""
        return self.lut + _DSP_AREA * self.dsp + _BRAM36_AREA * self.bram36

    def as_dict(self) -> dict[str, float]:
        return self._asdict()


def logic(lut: float = 0, ff: float = 0) -> Resources:
    return Resources(0, 0, round(lut), round(ff))


def mux_luts(inputs: int, family: Family) -> float:
    """For one bit of a multiplexer."""
    if family.lut_inputs == 4:
        return inputs - 1
    return 0 if inputs < 2 else max(1, (inputs - 1) / 2.7)


@lru_cache(maxsize=4096)
def ram(depth: int, bits: int, family: Family) -> Resources:
    """A bank with one write port and one registered read port."""
    if family.lut_inputs == 4:
        pieces = -(-depth // 16)
        luts = pieces * -(-bits // 4) * 6
    else:
        pieces = -(-depth // 64)
        luts = pieces * -(-bits // (14 if depth <= 32 else 7)) * 8
    luts += round(bits * mux_luts(pieces, family))
    return logic(luts, bits) if luts <= _LARGEST_LUT_RAM else _blocks(depth, bits, family, 9)


def rom(depth: int, bits: int, family: Family) -> Resources:
    if depth <= LARGEST_LUT_ROM:
        return logic(bits * -(-depth >> family.lut_inputs), bits)
    return _blocks(depth, bits, family, 1)


def _blocks(depth: int, bits: int, family: Family, byte: int) -> Resources:
    """The cheapest tiling. Pieces of the address range share a block in units of `byte` bits."""
    options = []
    for halves in (1,) if family.lut_inputs == 4 else (1, 2):
        for step, width in enumerate(_PORT_WIDTHS[: 5 + halves]):
            pieces, unit = -(-depth // (halves << 14 >> step)), min(byte, width)
            blocks = -(-pieces * -(-bits // unit) * unit // width)
            price = blocks * (128 * halves + 1) + ((pieces - 1) * bits + pieces * (byte > 1)) / 2
            luts = round(bits * mux_luts(pieces, family)) + pieces - 1
            options.append((price, Resources(0, blocks * halves / 2, luts, 0)))
    return min(options)[1]


def _adder_luts(gate: Gate, gates: Sequence[Gate], family: Family) -> float:
    """AMD's carry chain needs no LUT where one of the operands' bits is constant."""
    bits, args = gate.interval.bits, [gates[arg] for arg in gate.args]
    zeros = max(arg.data if arg.op == "shl" else 0 for arg in args)
    if family.lut_inputs == 4:
        return bits
    if any(arg.op == "const" for arg in args):
        return bits * (0.2 if args[1].op == "const" else 1)
    ends = [bits if arg.interval.signed or gate.op == "sub" else arg.interval.bits for arg in args]
    return max(min(ends) - zeros, 1)


@lru_cache(maxsize=256)
def datapath(pipeline: Pipeline, family: Family) -> Resources:
    """One lane of a tail, or one multiplier."""
    gates, cost = pipeline.netlist.gates, Resources()
    last_read = dict.fromkeys(pipeline.netlist.outputs, pipeline.latency)
    for index, gate in enumerate(gates):
        for arg in gate.args:
            last_read[arg] = max(last_read.get(arg, 0), pipeline.reads_at(index))
    lut = ff = 0.0
    for index, gate in enumerate(gates):
        bits = gate.interval.bits - (gate.data if gate.op == "shl" else 0)
        varying = [gates[arg].interval.bits for arg in gate.args if gates[arg].op != "const"]
        match gate.op:
            case "const":
                continue
            case "add" | "sub":
                lut += _adder_luts(gate, gates, family)
            case "less":
                lut += max(varying, default=0)
            case "below":
                lut += varying[0] / family.lut_inputs / 2
            case "mux" | "clamp":
                zeroes = gate.op == "mux" and gates[gate.args[2]][::2] == ("const", 0)
                lut += bits if len(varying) > 1 and not zeroes else 1
                bits = bits if len(varying) > 1 else 2
            case "mul":
                cost = cost.plus(Resources(dsp=1, ff=bits))
            case "lookup":
                cost = cost.plus(rom(len(gate.data) // 8, bits, family))
        wait = last_read[index] - pipeline.stages[index]
        if wait >= 3 and family.lut_inputs == 6:  # a shift register in a LUT
            lut += bits
        else:
            ff += bits * wait
    return cost.plus(logic(lut, ff))
