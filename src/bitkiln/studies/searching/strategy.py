"""The order in which a search tries formats. It is the same for any number of workers."""

from collections.abc import Iterator
from dataclasses import replace

from bitkiln.arithmetic.formats import MAX_BITS
from bitkiln.studies.searching.judge import Judge, Trial
from bitkiln.studies.searching.space import Choice, Slot, Space

_WIDE = (16, 24, MAX_BITS)
_MINOR = 0.015  # a role is minor if a bit of it is less than this share of the cost
_WORTHWHILE = 0.01  # a smaller saving is not worth the risk that noise lets damage through
_RETREATS = 6


class Strategy:
    def __init__(self, space: Space, judge: Judge) -> None:
        self._space, self._judge, self._spec = space, judge, space.experiment.search
        self._path: list[Choice] = []  # the accepted choices, each cheaper than the one before

    def winner(self) -> Trial:
        """The cheapest choice that fresh seeds confirm, or else the last that they did not."""
        for width in _WIDE:
            wide = self._at(dict.fromkeys(self._space.groups, width))
            trial = self._judge.test(f"everything at {width} bits", wide, self._judge.plausible)
            if trial.passed:
                break
        else:
            return trial
        self._path.append(self._combine(self._cliffs(width), wide))
        self._refine(self._spec.refinements)
        self._simplify()
        return self._confirm(wide)

    def _at(self, widths: dict[str, int]) -> Choice:
        return self._space.choice(widths, self._spec.roundings[0], self._spec.sigmoids[0])

    def _cliffs(self, wide: int) -> dict[str, int]:
        """Bisect each role's width while the others stay wide. All roles run side by side."""
        enough = dict.fromkeys(self._space.groups, wide)
        too_few = dict.fromkeys(enough, 1)
        while middles := {
            group: (too_few[group] + enough[group]) // 2
            for group in enough
            if enough[group] - too_few[group] > 1
        }:
            probes = {
                f"only {group} at {width} bits": self._at(
                    dict.fromkeys(enough, wide) | {group: width}
                )
                for group, width in middles.items()
            }
            trials = self._judge.race(probes, self._judge.harmless)
            for (group, width), trial in zip(middles.items(), trials, strict=True):
                (enough if trial.passed else too_few)[group] = width
        return enough

    def _combine(self, widths: dict[str, int], wide: Choice) -> Choice:
        """Damage adds up, so widen again: first where a bit costs least."""
        choice = self._at(widths)
        cost = self._judge.cost(choice)
        minor = [
            slot
            for slots in self._space.groups.values()
            if self._judge.cost(choice.changed(slots, frac_bits=1)) < cost * (1 + _MINOR)
            for slot in slots
        ]
        choice = choice.changed(minor, frac_bits=1)
        change = "every role at its narrowest"
        while self._judge.cost(choice) < self._judge.cost(wide):
            if self._judge.test(change, choice, self._judge.acceptable).passed:
                return choice
            change, choice = "a bit more everywhere", choice.changed(self._space.slots, frac_bits=1)
        return wide

    def _refine(self, budget: int) -> None:
        """Take bits from roles and layers, the largest saving first, while accuracy holds."""
        failed: set[str] = set()
        for _ in range(budget):
            now = self._path[-1]
            moves = {name: c for name, c in self._narrower(now) if name not in failed}
            change = min(moves, key=lambda name: self._judge.cost(moves[name]), default=None)
            ceiling = self._judge.cost(now) * (1 - _WORTHWHILE)
            if change is None or self._judge.cost(moves[change]) > ceiling:
                return
            if not self._accept(change, moves[change]):
                failed.add(change)
                # A layer that makes up most of a role has had its try, and so has the same choice.
                share = self._judge.cost(now) - self._judge.cost(moves[change])
                failed |= {
                    name
                    for name, move in moves.items()
                    if _within(now, move, moves[change])
                    and self._judge.cost(now) - self._judge.cost(move) > 0.85 * share
                }

    def _narrower(self, choice: Choice) -> Iterator[tuple[str, Choice]]:
        targets: dict[str, list[Slot]] = {f"each {g}": s for g, s in self._space.groups.items()}
        if self._spec.cost == "bits":  # in a device, layers share an array as wide as the widest
            targets |= {slot.label: [slot] for slot in self._space.slots}
        # Rare extremes may saturate, but every format keeps half of the range that was seen.
        first = zip(choice.formats, self._path[0].formats, strict=True)
        whole = {slot for (slot, now), (_, old) in first if now.int_bits == old.int_bits}
        for name, slots in targets.items():
            yield f"{name}: one integer bit less", choice.changed(whole & {*slots}, int_bits=-1)
            yield f"{name}: one fraction bit less", choice.changed(slots, frac_bits=-1)

    def _simplify(self) -> None:
        """Try the other roundings and sigmoids, if they cost no more."""
        learnt = [slot for slot in self._space.slots if slot.learnt]
        for rounding in self._spec.roundings[1:]:
            cost = self._judge.cost(self._path[-1])
            choice = replace(self._path[-1], rounding=rounding)
            # What the random numbers cost a device may buy more bits instead.
            while (wider := choice.changed(learnt, frac_bits=1)) != choice:
                if self._judge.cost(wider) > cost:
                    break
                choice = wider
            if self._accept(f"{rounding} rounding", choice):
                self._refine(self._spec.refinements // 2)
        for sigmoid in self._spec.sigmoids[1:] * self._space.has_sigmoid:
            if not self._accept(f"the {sigmoid} sigmoid", replace(self._path[-1], sigmoid=sigmoid)):
                break

    def _accept(self, change: str, choice: Choice) -> bool:
        if self._judge.cost(choice) > self._judge.cost(self._path[-1]):
            return False
        if passed := self._judge.test(change, choice, self._judge.acceptable).passed:
            self._path.append(choice)
        return passed

    def _confirm(self, wide: Choice) -> Trial:
        """The winner of many noisy trials is partly lucky. If it fails, retreat ever further."""
        wider = [self._path[0].changed(self._space.slots, frac_bits=n) for n in (1, 2, 4)]
        back = [self._path[max(len(self._path) - 2**n, 0)] for n in range(_RETREATS)]
        for choice in dict.fromkeys([*back, *wider, wide]):
            trial = self._judge.test("confirming on fresh seeds", choice, self._judge.confirmed)
            if trial.passed:
                break
        return trial


def _within(start: Choice, part: Choice, whole: Choice) -> bool:
    """Whether every change from `start` to `part` is also made in `whole`."""
    formats = zip(start.formats, part.formats, whole.formats, strict=True)
    return all(mine in (old, theirs) for old, mine, theirs in formats)
