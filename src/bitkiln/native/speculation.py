"""Guesses at how small the values stay, which let most of a step run in 16- and 32-bit lanes.

A format is chosen for the worst case: Q6.13 weights have 19 bits, and mostly use 16. Code is
generated for the guesses, with a guard on each. A failed guard throws the call's work away, widens
that guess, and runs the call again, so a guess decides the speed and never the result.
"""

from dataclasses import dataclass, field

from bitkiln.arithmetic.formats import Fixed
from bitkiln.arithmetic.interval import Interval

_SHORT_BITS = 15
_LIKELY_INT_BITS = 2


@dataclass
class Guesses:
    """Signals go from a likely range to their format's, and from there to overflowing."""

    levels: dict[str, int] = field(default_factory=dict)
    wide_totals: set[str] = field(default_factory=set)  # kernels whose sums passed 32 bits

    def interval(self, name: str, chosen: Fixed) -> Interval | None:
        """Where a signal's codes lie before overflow handling; None if anywhere."""
        reach = (1 << max(_SHORT_BITS, chosen.frac_bits + _LIKELY_INT_BITS)) - 1
        ladder = [chosen.codes.clamped(Interval(-reach, reach)), chosen.codes, None]
        return ladder[self.levels.get(name, 0)]

    def admit(self, name: str, chosen: Fixed, seen: Interval) -> bool:
        """Widen a guess until it holds `seen`. True if it did so already."""
        before = self.levels.get(name, 0)
        while (guess := self.interval(name, chosen)) and seen not in guess:
            self.levels[name] = self.levels.get(name, 0) + 1
        return self.levels.get(name, 0) == before
