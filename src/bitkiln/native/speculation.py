"""Guesses at how small the values stay, which let most of a step run in 16- and 32-bit lanes.

A format is chosen for the worst case: Q6.13 weights have 19 bits, and mostly use 16. Code is
generated for the guesses, with a guard on each. A failed guard throws the call's work away, widens
that guess, and runs the call again, so a guess decides the speed and never the result.
"""

from collections.abc import Iterable

from bitkiln.arithmetic.formats import MAX_POINT_OFFSET, Fixed
from bitkiln.arithmetic.interval import Interval

_SHORT_BITS = 15  # no guess is narrower, since no lane is
_LIKELY_INT_BITS = (-MAX_POINT_OFFSET, -1, 2)  # one lane, below a half, and below four
_FOR_STATES, _FOR_OTHERS = 1, 2  # first rungs; a state's values are seen before any code is made
_ROOM_TO_GROW = 4


class Guesses:
    """Signals climb a ladder: likely ranges, then their format's, then overflowing."""

    def __init__(self, states: Iterable[str]) -> None:
        self._rungs = dict.fromkeys(states, _FOR_STATES)
        self.wide_totals: set[str] = set()  # kernels whose sums passed 32 bits

    def interval(self, name: str, chosen: Fixed) -> Interval | None:
        """Where a signal's codes lie before overflow handling; None if anywhere."""
        rung = self._rungs.get(name, _FOR_OTHERS)
        if rung >= len(_LIKELY_INT_BITS):
            return chosen.codes if rung == len(_LIKELY_INT_BITS) else None
        # A lane's own limits stay outside the guess, so that a value saturated to them fails it.
        reach = (1 << max(_SHORT_BITS, chosen.frac_bits + _LIKELY_INT_BITS[rung])) - 2
        return chosen.codes.clamped(Interval(-reach, reach))

    def admit(self, name: str, chosen: Fixed, seen: Interval) -> bool:
        """Widen a guess until it holds `seen`. True if it did so already."""
        held = True
        while (guess := self.interval(name, chosen)) and seen not in guess:
            self._rungs[name], held = self._rungs.get(name, _FOR_OTHERS) + 1, False
        return held

    def tighten(self, name: str, chosen: Fixed, magnitude: float) -> bool:
        """Guess one lane for a signal whose codes stay far within it. True if that is news."""
        guess = self.interval(name, chosen)
        wide = guess is not None and guess.signed_bits > _SHORT_BITS + 1
        if wide and 0 < magnitude * _ROOM_TO_GROW < 1 << _SHORT_BITS:
            self._rungs[name] = 0
            return True
        return False
