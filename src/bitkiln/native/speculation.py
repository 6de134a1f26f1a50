"""Guesses at how small the values stay, which let most of a step run in 16- and 32-bit lanes.

A format is chosen for the worst case: Q6.13 weights have 19 bits, and mostly use 16. Code is
generated for the guesses, with a guard on each. A failed guard throws the call's work away, widens
that guess, and runs the call again, so a guess decides the speed and never the result.
"""

from collections.abc import Iterable

from bitkiln.arithmetic.formats import Fixed
from bitkiln.arithmetic.interval import Interval

_SHORT_BITS = 15  # no guess is narrower, since no lane is
_LIKELY_INT_BITS = (-1, 2)  # below a half, and below four


class Guesses:
    """Signals climb a ladder: likely ranges, then their format's, then overflowing."""

    def __init__(self, states: Iterable[str]) -> None:
        # A state's values are seen before any code is made, so it can start on the lowest rung.
        self._rungs = dict.fromkeys(states, 0)
        self.wide_totals: set[str] = set()  # kernels whose sums passed 32 bits

    def interval(self, name: str, chosen: Fixed) -> Interval | None:
        """Where a signal's codes lie before overflow handling; None if anywhere."""
        rung = self._rungs.get(name, 1)
        if rung >= len(_LIKELY_INT_BITS):
            return chosen.codes if rung == len(_LIKELY_INT_BITS) else None
        # A lane's own limits stay outside the guess, so that a value saturated to them fails it.
        reach = (1 << max(_SHORT_BITS, chosen.frac_bits + _LIKELY_INT_BITS[rung])) - 2
        return chosen.codes.clamped(Interval(-reach, reach))

    def admit(self, name: str, chosen: Fixed, seen: Interval) -> bool:
        """Widen a guess until it holds `seen`. True if it did so already."""
        held = True
        while (guess := self.interval(name, chosen)) and seen not in guess:
            self._rungs[name], held = self._rungs.get(name, 1) + 1, False
        return held
