"""Number formats and their names."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bitkiln.arithmetic import random
from bitkiln.arithmetic.interval import Interval
from bitkiln.arithmetic.rounding import (
    OVERFLOWS,
    ROUNDINGS,
    VITIS_OVERFLOW,
    VITIS_ROUNDING,
    Overflow,
    Rounding,
    round_off,
)
from bitkiln.errors import InputError, suggestion

MAX_BITS = 32
MAX_POINT_OFFSET = 64
_GUARD_BITS = 16


@dataclass(frozen=True)
class Fixed:
    """A fixed-point format. `int_bits` includes the sign; either count may be negative.

    A value is its integer *code* times `step`.

    >>> Fixed(2, 2).quantize([0.3, 0.375, 9]).tolist()
    [0.25, 0.5, 1.75]
    """

    int_bits: int
    frac_bits: int
    signed: bool = True
    rounding: Rounding = "half_even"
    overflow: Overflow = "saturate"

    def __post_init__(self) -> None:
        if not all(isinstance(n, int | np.integer) for n in (self.int_bits, self.frac_bits)):
            raise InputError("int_bits and frac_bits must be whole numbers.")
        object.__setattr__(self, "int_bits", int(self.int_bits))
        object.__setattr__(self, "frac_bits", int(self.frac_bits))
        if not 1 <= self.bits <= MAX_BITS:
            raise InputError(f"{self.name} has {self.bits} bits; use 1 to {MAX_BITS} in all.")
        if abs(self.frac_bits) > MAX_POINT_OFFSET:
            raise InputError(f"{self.name}: keep the fraction bits within ±{MAX_POINT_OFFSET}.")
        for kind, mode, known in (
            ("rounding", self.rounding, ROUNDINGS),
            ("overflow", self.overflow, OVERFLOWS),
        ):
            if mode not in known:
                raise InputError(f"Unknown {kind} mode {mode!r}. {suggestion(str(mode), known)}")

    @classmethod
    def fitting(cls, value: float, bits: int, *, signed: bool) -> Fixed:
        """The finest format of this width whose range holds `value`."""
        int_bits = math.frexp(value)[1] + signed
        frac_bits = min(max(bits - int_bits, -MAX_POINT_OFFSET), MAX_POINT_OFFSET)
        return cls(bits - frac_bits, frac_bits, signed)

    @property
    def bits(self) -> int:
        return self.int_bits + self.frac_bits

    @property
    def step(self) -> float:
        return math.ldexp(1, -self.frac_bits)

    @cached_property
    def codes(self) -> Interval:
        """The codes that do not count as an overflow."""
        full = Interval.of_bits(self.bits, self.signed)
        mirrored = self.signed and self.overflow == "symmetric"
        return Interval(-full.high, full.high) if mirrored else full

    @property
    def min(self) -> float:
        return self.codes.low * self.step

    @property
    def max(self) -> float:
        return self.codes.high * self.step

    @property
    def name(self) -> str:
        return f"{'' if self.signed else 'U'}Q{self.int_bits}.{self.frac_bits}"

    @property
    def deterministic(self) -> Fixed:
        """This format, with stochastic rounding replaced by what its middle draw gives."""
        return replace(self, rounding="half_up") if self.rounding == "stochastic" else self

    def __str__(self) -> str:
        modes = [m for m in (self.rounding, self.overflow) if m not in ("half_even", "saturate")]
        return " ".join([self.name, *modes])

    def describe(self) -> str:
        return f"{self} ({self.bits} bits, {self.min:.8g} to {self.max:.8g}, step {self.step:.3g})"

    def encode(self, values: ArrayLike, *, seed: int = 0) -> NDArray[np.int64]:
        """The codes of `values`. `seed` matters to stochastic rounding only."""
        real = np.asarray(values, dtype=np.float64)
        wraps = self.overflow == "wrap"
        if np.isnan(real).any() or (wraps and np.isinf(real).any()):
            raise InputError(f"{self} cannot hold NaN{' or infinity' * wraps}.")
        # Bring huge values within int64 without changing what they round to.
        reach = math.ldexp(self.step, MAX_BITS + 1)
        near = np.fmod(real, reach) if wraps else np.clip(real, -reach, reach)
        codes = self._rounded(near, seed)
        low, high = self.codes.low, self.codes.high
        if wraps:
            return np.asarray(((codes - low) & (high - low)) + low)
        if self.overflow == "zero":
            return np.where((codes < low) | (codes > high), 0, codes)
        return np.asarray(np.clip(codes, low, high))

    def _rounded(self, real: NDArray[np.float64], seed: int) -> NDArray[np.int64]:
        if self.rounding == "half_even":  # IEEE's own, in a quarter of the passes over the data
            return np.asarray(np.rint(real * math.ldexp(1, self.frac_bits)), np.int64)
        scaled = real * math.ldexp(1, self.frac_bits + _GUARD_BITS)
        whole = np.floor(scaled)
        guarded = whole.astype(np.int64) | (whole != scaled)  # a sticky bit tells ties apart
        draw: Any = 0
        if self.rounding == "stochastic":
            draw = random.draws(seed, "quantize", 0, (1, real.size), _GUARD_BITS)
            draw = draw.reshape(real.shape)
        return np.asarray(
            round_off(
                guarded, _GUARD_BITS, self.rounding, width=64, draw=draw, draw_bits=_GUARD_BITS
            )
        )

    def decode(self, codes: ArrayLike) -> NDArray[np.float64]:
        return np.asarray(np.asarray(codes, dtype=np.float64) * self.step)

    def quantize(self, values: ArrayLike, *, seed: int = 0) -> NDArray[np.float64]:
        """The represented values nearest to `values`, by this format's modes."""
        return self.decode(self.encode(values, seed=seed))


@dataclass(frozen=True)
class Float:
    """IEEE binary32 or binary64. A value is its own code."""

    bits: int

    @property
    def name(self) -> str:
        return f"float{self.bits}"

    @property
    def deterministic(self) -> Float:
        return self

    def __str__(self) -> str:
        return self.name

    def describe(self) -> str:
        return self.name

    def encode(self, values: ArrayLike) -> NDArray[Any]:
        return np.asarray(values, dtype=self.name)

    def decode(self, codes: ArrayLike) -> NDArray[np.float64]:
        return np.asarray(codes, dtype=np.float64)


Format = Fixed | Float

_COUNT = r"(-?[0-9]{1,4})"
_Q_NAME = re.compile(rf"(u?)q{_COUNT}\.{_COUNT}((?:[ ,]+\w+)*)")
_VITIS_NAME = re.compile(rf"ap_(u?)fixed<{_COUNT},{_COUNT}(?:,(\w+))?(?:,(\w+))?(?:,0)?>")


@lru_cache(maxsize=1024)
def parse_format(
    text: str, rounding: Rounding = "half_even", overflow: Overflow = "saturate"
) -> Format:
    """Read `Q6.13`, `UQ1.13 stochastic wrap`, `ap_fixed<19,6,AP_RND,AP_SAT>` or `float32`.

    The given modes apply to a Q name that states none. `ap_fixed` has its own defaults.
    """
    name = text.strip().lower()
    if name in ("float32", "float64"):
        return Float(int(name[-2:]))
    if found := _Q_NAME.fullmatch(name):
        modes: dict[str, Any] = {}
        for word in found[4].replace(",", " ").split():
            if word not in ROUNDINGS + OVERFLOWS:
                hint = suggestion(word, ROUNDINGS + OVERFLOWS)
                raise InputError(f"Unknown mode {word!r} in {text!r}. {hint}")
            kind = "rounding" if word in ROUNDINGS else "overflow"
            if modes.setdefault(kind, word) != word:
                raise InputError(f"{text!r} names two {kind} modes. Keep one.")
        modes = {"rounding": rounding, "overflow": overflow} | modes
        return Fixed(int(found[2]), int(found[3]), not found[1], **modes)
    if found := _VITIS_NAME.fullmatch("".join(name.split())):
        bits, int_bits = int(found[2]), int(found[3])
        return Fixed(
            int_bits,
            bits - int_bits,
            not found[1],
            _vitis_mode(found[4] or "ap_trn", VITIS_ROUNDING),
            _vitis_mode(found[5] or "ap_wrap", VITIS_OVERFLOW),
        )
    raise InputError(
        f"{text!r} is not a number format. Write it like Q6.13, UQ1.13, ap_fixed<19,6> or float32."
    )


def _vitis_mode(word: str, names: dict[Any, str]) -> Any:
    for mode, name in names.items():
        if name == word.upper():
            return mode
    raise InputError(f"Unknown mode {word.upper()}. Choose from: {', '.join(names.values())}.")
