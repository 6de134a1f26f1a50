"""Functions on integer codes. Each is built once, and every back end evaluates the same one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitkiln.arithmetic import functions
from bitkiln.arithmetic.formats import Fixed
from bitkiln.arithmetic.functions import PiecewiseSigmoid, SampledSigmoid
from bitkiln.arithmetic.interval import Interval
from bitkiln.arithmetic.rounding import round_off

RealFunction = Callable[..., Any]

FINE_BITS = 52  # a float64 in [0, 1] as an integer
_STOCHASTIC_GUARD_BITS = 4
_SLOPE_BITS = 16
_LARGEST_EXACT_TABLE = 1 << 19


@dataclass(frozen=True, eq=False)
class Table:
    """`entries[clamp(round_half_up(x / 2**shift) - first)]`."""

    shift: int
    first: int
    entries: NDArray[np.int64]
    frac_bits: int

    @property
    def interval(self) -> Interval:
        return Interval(int(self.entries.min()), int(self.entries.max()))


@dataclass(frozen=True)
class Segments:
    """`slope * |x| + offset` while `|x| < limit`, else one; and `one - y` for negative x."""

    segments: tuple[tuple[int, int, int], ...]  # limit, slope, offset
    frac_bits: int

    @property
    def one(self) -> int:
        return 1 << self.frac_bits

    @property
    def interval(self) -> Interval:
        # Look at both ends of every segment: PLA1 steps down at 19/8.
        values, start = [self.one], 0
        for limit, slope, offset in self.segments:
            if limit > start:
                values += [slope * start + offset, slope * (limit - 1) + offset]
                start = limit
        values += [self.one - value for value in values]
        return Interval(min(values), max(values))


@dataclass(frozen=True)
class ComputedSigmoid:
    """`floor(functions.sigmoid(x) * 2**52)`: the exact sigmoid, where a table would be too long.

    The argument first loses its low `shift` bits, which a float64 could not hold.
    """

    shift: int
    input_frac_bits: int
    frac_bits: int = FINE_BITS

    @property
    def domain(self) -> Interval:
        """The shifted codes beyond which the result no longer changes."""
        reach = int(functions.SIGMOID_REACH) << self.input_frac_bits
        return Interval(-reach, reach)

    @property
    def interval(self) -> Interval:
        return Interval(0, (1 << FINE_BITS) - 1)


Approximation = Table | Segments | ComputedSigmoid


@lru_cache(maxsize=64)
def approximate(
    function: RealFunction, inputs: Interval, frac_bits: int, output: Fixed, table_bits: int
) -> Approximation:
    """`function` for codes in `inputs`; exp and reciprocal are sampled every `2**-table_bits`."""
    if isinstance(function, PiecewiseSigmoid):
        return _segments(function, frac_bits)
    # Beyond this distance an exponential tail is under a quarter of the output's step.
    tail = min((max(_entry_frac_bits(output), 0) + 2) * 0.7, functions.SIGMOID_REACH)
    if isinstance(function, SampledSigmoid):
        step_bits = function.size.bit_length() - 5
        return _table(function, -8, 8 - function.step, step_bits, inputs, frac_bits, output)
    if function is functions.exp:
        return _table(function, -tail, 0, table_bits, inputs, frac_bits, output)
    if function is functions.reciprocal:
        end = min(math.ldexp(inputs.high, -frac_bits), _LARGEST_EXACT_TABLE >> table_bits)
        return _table(function, 1, end, table_bits, inputs, frac_bits, output)
    if math.ldexp(2 * tail, frac_bits) > _LARGEST_EXACT_TABLE:
        kept = min(frac_bits, FINE_BITS - 6)
        return ComputedSigmoid(frac_bits - kept, kept)
    return _table(function, -tail, tail, frac_bits, inputs, frac_bits, output)


def _entry_frac_bits(output: Fixed) -> int:
    """Entries are rounded already, unless the rounding is left to chance."""
    guard = _STOCHASTIC_GUARD_BITS if output.rounding == "stochastic" else 0
    return min(max(output.frac_bits + guard, -8), FINE_BITS)


def _table(
    function: RealFunction,
    start: float,
    end: float,
    step_bits: int,
    inputs: Interval,
    frac_bits: int,
    output: Fixed,
) -> Table:
    step_bits = min(step_bits, frac_bits)
    shift = frac_bits - step_bits
    reachable = Interval(inputs.low >> shift, -(-inputs.high >> shift))
    first = math.floor(math.ldexp(start, step_bits))
    wanted = Interval(first, max(first, math.ceil(math.ldexp(end, step_bits))))
    indices = reachable.clamped(wanted)
    points = np.ldexp(np.arange(indices.low, indices.high + 1, dtype=np.float64), -step_bits)
    fine = np.ldexp(function(points), FINE_BITS).astype(np.int64)
    entry_bits = _entry_frac_bits(output)
    entries = round_off(fine, FINE_BITS - entry_bits, output.deterministic.rounding, width=64)
    # Clamping the index repeats the end entries for free.
    changes = np.flatnonzero(np.diff(entries))
    skip, stop = (int(changes[0]), int(changes[-1]) + 2) if len(changes) else (0, 1)
    return Table(shift, indices.low + skip, entries[skip:stop], entry_bits)


def _segments(function: PiecewiseSigmoid, input_frac_bits: int) -> Segments:
    def rounded(value: float) -> float:
        return math.ldexp(round(math.ldexp(value, _SLOPE_BITS)), -_SLOPE_BITS)

    def needed_bits(value: float) -> int:
        return value.as_integer_ratio()[1].bit_length() - 1

    lines = [(limit, rounded(slope), rounded(offset)) for limit, slope, offset in function.segments]
    frac_bits = max(
        max(needed_bits(slope) + input_frac_bits, needed_bits(offset)) for _, slope, offset in lines
    )
    return Segments(
        tuple(
            (
                math.ceil(math.ldexp(limit, input_frac_bits)),
                int(math.ldexp(slope, frac_bits - input_frac_bits)),
                int(math.ldexp(offset, frac_bits)),
            )
            for limit, slope, offset in lines
        ),
        frac_bits,
    )
