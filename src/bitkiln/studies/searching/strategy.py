"""The order in which a search tries formats. It is the same for any number of workers."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from bitkiln.arithmetic.formats import MAX_BITS
from bitkiln.studies.searching.judge import Judge, Trial
from bitkiln.studies.searching.space import Choice, Slot, Space

_WIDE = (16, 24, MAX_BITS)
_MINOR = 0.015  # a role is minor if a bit of it is less than this share of the cost
_WORTHWHILE = 0.01  # a smaller saving is not worth the risk that noise lets damage through
_MOST_DOUBT = 3  # bits; a wide signal costs multipliers even where it costs little memory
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
        shares = self._shares()
        minor = {group for group, share in shares.items() if share < _MINOR}
        self._path.append(self._combine(self._cliffs(width, shares), minor, wide))
        self._refine(self._spec.refinements)
        self._simplify()
        return self._confirm(wide)

    def _at(self, widths: dict[str, int]) -> Choice:
        return self._space.choice(widths, self._spec.roundings[0], self._spec.sigmoids[0])

    def _shares(self) -> dict[str, float]:
        """What one bit of each role adds to a typical cost."""
        usual, cost = self._at(dict.fromkeys(self._space.groups, 8)), self._judge.cost
        return {
            group: cost(usual.changed(slots, frac_bits=1)) / cost(usual) - 1
            for group, slots in self._space.groups.items()
        }

    def _cliffs(self, wide: int, shares: dict[str, float]) -> dict[str, int]:
        """Bisect each role's width, the others wide, until the bits in doubt cost little.

        A role that alone uses over half of the tolerance gets one bit more.
        """
        start = dict.fromkeys(self._space.groups, wide)
        enough, too_few, spare = dict(start), dict.fromkeys(start, 1), dict.fromkeys(start, 0)
        while middles := {
            group: (too_few[group] + enough[group]) // 2
            for group in start
            if (doubt := enough[group] - too_few[group] - 1)
            and (doubt > _MOST_DOUBT or doubt * shares[group] > _MINOR)
        }:
            probes = {
                f"only {group} at {width} bits": self._at(start | {group: width})
                for group, width in middles.items()
            }
            trials = self._judge.race(probes, self._judge.plausible)
            for (group, width), trial in zip(middles.items(), trials, strict=True):
                if trial.passed:
                    enough[group], spare[group] = width, trial.excess > self._judge.tolerance / 2
                else:
                    too_few[group] = width
        return {group: enough[group] + spare[group] for group in start}

    def _combine(self, widths: dict[str, int], minor: set[str], wide: Choice) -> Choice:
        """Damage adds up, so minor roles get a bit to spare, and all may have to widen again."""
        widths = {group: width + (group in minor) for group, width in widths.items()}
        change, widening = "every role at its narrowest", set(widths) - minor
        while self._judge.cost(choice := self._at(widths)) < self._judge.cost(wide):
            if self._judge.test(change, choice, self._judge.acceptable).passed:
                return choice
            change = "a bit more everywhere"
            if widening and widening != set(widths):
                change = f"a bit more for {' and '.join(sorted(widening))}"
            widths = {g: width + (g in (widening or widths)) for g, width in widths.items()}
            widening = set()
        return wide

    def _refine(self, budget: int) -> None:
        """Take bits from roles and layers, the largest saving first, while accuracy holds."""
        failed: set[str] = set()
        for _ in range(budget):
            now, cost = self._path[-1], self._judge.cost
            hopeless = [t.choice for t in self._judge.trials if t.excess > self._judge.tolerance]
            moves = {
                name: move
                for name, move in self._narrower(now)
                if name not in failed and not any(map(move.no_better_than, hopeless))
            }
            savings = {name: cost(now) - cost(move) for name, move in moves.items()}
            change = max(savings, key=savings.__getitem__, default=None)
            if change is None or savings[change] < _WORTHWHILE * cost(now):
                return
            if not self._accept(change, moves[change]):
                # A layer that makes up nearly all of its role has had its try too.
                failed |= {
                    name
                    for name, move in moves.items()
                    if moves[change].no_better_than(move) and savings[name] > 0.85 * savings[change]
                }

    @cached_property
    def _large_slots(self) -> list[Slot]:
        """Those that could ever be worth a trial. Pricing the rest again and again takes long."""
        first, cost = self._path[0], self._judge.cost
        least = cost(first) * (1 + _WORTHWHILE / 3)
        return [s for s in self._space.slots if cost(first.changed([s], frac_bits=1)) > least]

    def _narrower(self, choice: Choice) -> Iterator[tuple[str, Choice]]:
        targets: dict[str, list[Slot]] = {f"each {g}": s for g, s in self._space.groups.items()}
        if self._spec.cost == "bits":  # in a device, layers share an array as wide as the widest
            targets |= {slot.label: [slot] for slot in self._large_slots}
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
