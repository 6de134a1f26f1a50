"""Tensors as memory images for FPGA tools: row by row, one two's complement code a word."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitkiln.arithmetic.formats import Fixed, Format, parse_format
from bitkiln.arithmetic.hexadecimal import Characters, digits, lines
from bitkiln.training.results import Run


@dataclass(frozen=True)
class Stored:
    """`name` is fit for a file or a C identifier."""

    name: str
    format: Format
    codes: NDArray[Any]

    @property
    def title(self) -> str:
        rows, columns = self.codes.shape
        scale = f", value = code * 2^{-self.format.frac_bits}" if self.is_fixed else ""  # type: ignore[union-attr]
        return f"{self.name}: {rows} x {columns}, row by row, {self.format.name}{scale}"

    @property
    def is_fixed(self) -> bool:
        return isinstance(self.format, Fixed)


def stored_tensors(run: Run) -> list[Stored]:
    formats = dict(run.model.program.formats)
    for stage in run.stages[:-1]:
        formats |= {f"{stage.name}.{s.name}": parse_format(s.format) for s in stage.signals}
    return [
        Stored(name.replace(".", "_"), formats[name], formats[name].deterministic.encode(values))
        for name, values in sorted(run.weights.items())
        if name in formats  # an RBM that took no step reports none
    ]


def mem(tensor: Stored) -> bytes:
    """For Verilog's `$readmemh` and AMD's XPM memories."""
    return f"// {tensor.title}\n".encode() + lines(_words(tensor), b"\n")


def coe(tensor: Stored) -> bytes:
    """For AMD's Block Memory Generator."""
    head = f"; {tensor.title}\nmemory_initialization_radix=16;\nmemory_initialization_vector=\n"
    return head.encode() + lines(_words(tensor), b",\n").removesuffix(b",\n") + b";\n"


def mif(tensor: Stored) -> bytes:
    """For Quartus."""
    depth = tensor.codes.size
    head = (
        f"-- {tensor.title}\nWIDTH={tensor.format.bits};\nDEPTH={depth};\n"
        "ADDRESS_RADIX=HEX;\nDATA_RADIX=HEX;\nCONTENT BEGIN\n"
    )
    addresses = digits(np.arange(depth), max((depth - 1).bit_length(), 1))
    return head.encode() + lines(addresses, b" : ", _words(tensor), b";\n") + b"END;\n"


def _words(tensor: Stored) -> Characters:
    return digits(tensor.codes, tensor.format.bits)
