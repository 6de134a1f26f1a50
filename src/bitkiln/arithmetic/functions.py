"""Real functions built from IEEE basic operations alone, so they give the same bits everywhere.

`xp` is NumPy, or any namespace with the same few functions, such as a code generator's.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

# ln 2 in two parts; the first has so few bits that its multiples are exact.
_LN2_HIGH = {32: 0.693359375, 64: 0.6931471803691238}
_LN2_LOW = {32: -2.1219444005469057e-4, 64: 1.9082149292705877e-10}
_TERMS = {32: 8, 64: 14}
# Far enough out for any format, and short of subnormal numbers, which are slow.
_EXP_FLOOR = {32: -40.0, 64: -100.0}
SIGMOID_REACH = 36.0  # up to here a float64 sigmoid stays strictly between 0 and 1


def exp(x: Any, xp: Any = np, bits: int = 64) -> Any:
    """e**x for x <= 0. Larger arguments count as 0."""
    x = xp.clip(x, _EXP_FLOOR[bits], 0.0)
    power = xp.rint(x * 1.4426950408889634)
    rest = x - power * _LN2_HIGH[bits] - power * _LN2_LOW[bits]
    series: Any = 1 / math.factorial(_TERMS[bits] - 1)
    for term in reversed(range(_TERMS[bits] - 1)):
        series = rest * series + 1 / math.factorial(term)
    return xp.ldexp(series, xp.int32(power))


def reciprocal(x: Any, xp: Any = np, bits: int = 64) -> Any:
    """1/x for x >= 1. Smaller arguments count as 1."""
    return 1.0 / xp.maximum(x, 1.0)


def sigmoid(x: Any, xp: Any = np, bits: int = 64) -> Any:
    small = exp(-xp.minimum(xp.abs(x), SIGMOID_REACH), xp, bits)
    return xp.where(x < 0.0, small, 1.0) / (small + 1.0)


@dataclass(frozen=True)
class PiecewiseSigmoid:
    """`slope * |x| + offset` below each limit, 1 beyond the last, and `1 - y` for negative x."""

    segments: tuple[tuple[float, float, float], ...]  # limit, slope, offset

    def __call__(self, x: Any, xp: Any = np, bits: int = 64) -> Any:
        size, y = xp.abs(x), 1.0
        for limit, slope, offset in reversed(self.segments):
            y = xp.where(size < limit, size * slope + offset, y)
        return xp.where(x < 0.0, 1.0 - y, y)


@dataclass(frozen=True)
class SampledSigmoid:
    """The nearest of `size` samples, a power of two of them, spaced evenly from -8 to 8."""

    size: int

    @property
    def step(self) -> float:
        return 16 / self.size

    def __call__(self, x: Any, xp: Any = np, bits: int = 64) -> Any:
        nearest = xp.floor(x * (1 / self.step) + 0.5) * self.step
        return sigmoid(xp.clip(nearest, -8.0, 8.0 - self.step), xp, bits)


# Table 1 of Jiang, Hu, Luján and Dou (2014).
PLA1 = PiecewiseSigmoid(((1, 1 / 4, 2 / 4), (19 / 8, 1 / 8, 5 / 8), (5, 1 / 32, 27 / 32)))
PLA2 = PiecewiseSigmoid(((8 / 5, 1 / 4, 2 / 4), (8, 1 / 64, 56 / 64)))
