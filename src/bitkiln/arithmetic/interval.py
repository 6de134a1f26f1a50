"""Closed ranges of integers, and what arithmetic does to them."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Interval:
    low: int
    high: int

    @classmethod
    def of_bits(cls, bits: int, signed: bool) -> Interval:
        return cls(-(1 << bits - 1), (1 << bits - 1) - 1) if signed else cls(0, (1 << bits) - 1)

    @property
    def signed(self) -> bool:
        return self.low < 0

    @property
    def signed_bits(self) -> int:
        """The width in two's complement, with a sign bit whether it is needed or not."""
        return max(self.high, ~self.low, 0).bit_length() + 1

    @property
    def bits(self) -> int:
        """The fewest bits that hold every value: unsigned where none is negative."""
        return self.signed_bits if self.signed else max(self.high.bit_length(), 1)

    @property
    def magnitude(self) -> int:
        return max(self.high, -self.low)

    def __contains__(self, other: Interval) -> bool:
        return self.low <= other.low and other.high <= self.high

    def __add__(self, other: Interval) -> Interval:
        return Interval(self.low + other.low, self.high + other.high)

    def __neg__(self) -> Interval:
        return Interval(-self.high, -self.low)

    def __sub__(self, other: Interval) -> Interval:
        return self + -other

    def __mul__(self, other: Interval) -> Interval:
        corners = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        return Interval(min(corners), max(corners))

    def __lshift__(self, shift: int) -> Interval:
        return Interval(self.low << shift, self.high << shift)

    def __rshift__(self, shift: int) -> Interval:
        return Interval(self.low >> shift, self.high >> shift)

    def __or__(self, other: Interval) -> Interval:
        return Interval(min(self.low, other.low), max(self.high, other.high))

    def summed(self, count: int) -> Interval:
        return Interval(self.low * count, self.high * count)

    def clamped(self, limits: Interval) -> Interval:
        low, high = limits.low, limits.high
        return Interval(min(max(self.low, low), high), min(max(self.high, low), high))
