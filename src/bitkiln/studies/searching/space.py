"""The formats that a search can choose, and how a choice is written as `[numerics]`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from bitkiln.arithmetic.formats import MAX_BITS, Fixed
from bitkiln.arithmetic.rounding import Rounding
from bitkiln.graph import nodes
from bitkiln.graph.nodes import Signal
from bitkiln.graph.numerics import Numerics
from bitkiln.studies.jobs import Inputs, with_numerics
from bitkiln.training.experiment import Experiment
from bitkiln.training.results import StageResult
from bitkiln.training.stages import Stage

_KEPT_SETTINGS = {"sigmoid_table_size", "softmax_table_bits", "random_bits", "coefficient_bits"}
_SPARE_FORMAT = "Q6.13"  # for a signal that training never computes
_FEWEST_INT_BITS = -24
# A probability must be able to round up to 1, or its error never ends and the weights run away.
_HEADROOM = 1.01


class Slot(NamedTuple):
    """A signal with a format of its own. The slots of a `group` start with the same width.

    `part` is 0, or 1 for a DBN's fine-tuning; its RBMs share one table of numerics.
    """

    part: int
    name: str
    role: str
    group: str
    learnt: bool
    low: float
    high: float

    @property
    def label(self) -> str:
        return f"{'fine-tuning ' * self.part}{self.name}"


@dataclass(frozen=True)
class Choice:
    """`rounding` is that of the learnt states and their updates; the rest round to nearest."""

    formats: tuple[tuple[Slot, Fixed], ...]
    rounding: Rounding
    sigmoid: str

    def no_better_than(self, other: Choice) -> bool:
        """Whether it is the same but for less range or less precision."""
        return (self.rounding, self.sigmoid) == (other.rounding, other.sigmoid) and all(
            mine.int_bits <= theirs.int_bits and mine.frac_bits <= theirs.frac_bits
            for (_, mine), (_, theirs) in zip(self.formats, other.formats, strict=True)
        )

    def changed(self, slots: Iterable[Slot], int_bits: int = 0, frac_bits: int = 0) -> Choice:
        """With these many bits more in each of the slots that can take the change."""
        chosen = set(slots)

        def change(slot: Slot, old: Fixed) -> Fixed:
            if slot not in chosen or not old.signed < old.bits + int_bits + frac_bits <= MAX_BITS:
                return old
            return Fixed(old.int_bits + int_bits, old.frac_bits + frac_bits, old.signed)

        return replace(self, formats=tuple((s, change(s, old)) for s, old in self.formats))


class Space:
    """With `shared_points`, a group has one binary point, so that its layers can share circuits."""

    def __init__(
        self,
        experiment: Experiment,
        stages: Sequence[Stage],
        inputs: Inputs,
        runs: Mapping[int, Sequence[StageResult]],
        shared_points: bool,
    ) -> None:
        self.experiment, self._shared_points = experiment, shared_points
        parts: dict[int, list[Stage]] = {}
        for stage in stages:
            if stage.kind != "cg":
                parts.setdefault(int(stage.name == "finetune"), []).append(stage)
        self.slots: list[Slot] = []
        self._following: set[tuple[int, str]] = set()
        for part, members in parts.items():
            self._add_slots(part, members, _ranges(members, inputs, runs))
        self.groups: dict[str, list[Slot]] = {}
        for slot in self.slots:
            self.groups.setdefault(slot.group, []).append(slot)
        applied = (node for stage in stages for node in stage.program.graph.all(nodes.Apply))
        self.has_sigmoid = any(node.function == "sigmoid" for node in applied)

    def _add_slots(self, part: int, stages: list[Stage], ranges: dict[str, list[float]]) -> None:
        graphs = [stage.program.graph for stage in stages]
        # A key must be known to every stage that reads the table.
        shared = set.intersection(*({n.signal for n in g.all(nodes.Named)} for g in graphs))
        states = {state.signal for state in graphs[0].all(nodes.State)}
        learnt = {state.signal for state in graphs[0].updates}
        leaders: dict[Signal, list[float]] = {}
        for node in graphs[0].all(nodes.Named):
            signal = node.signal
            if signal not in shared or isinstance(node, nodes.Coefficient):
                continue
            while signal.like and signal not in states:
                self._following.add((part, signal.role))
                signal = signal.like
            if node.name in ranges:
                leaders.setdefault(signal, []).extend(ranges[node.name])
        for signal, ends in leaders.items():
            role = signal.like.role if signal.role == "bias" and signal.like else signal.role
            # Another seed or longer training can take a state below zero.
            low = min(*ends, -1e-300) if signal in learnt else min(ends)
            group = f"{'fine-tuning ' * part}{role}"
            self.slots.append(
                Slot(part, signal.name, signal.role, group, signal in learnt, low, max(ends))
            )

    def choice(self, widths: Mapping[str, int], rounding: Rounding, sigmoid: str) -> Choice:
        """Each group at its width, with the integer bits that the observed ranges need."""
        formats = []
        for slot in self.slots:
            peers = self.groups[slot.group] if self._shared_points else [slot]
            signed = any(peer.low < 0 for peer in peers)
            peak = max(max(peer.high, -peer.low) for peer in peers)
            int_bits = math.frexp(peak * _HEADROOM)[1] if peak > 1e-200 else 0
            int_bits = min(max(int_bits + signed, _FEWEST_INT_BITS), MAX_BITS)
            width = min(max(widths[slot.group], 1 + signed), MAX_BITS)
            formats.append((slot, Fixed(int_bits, width - int_bits, signed)))
        return Choice(tuple(formats), rounding, sigmoid)

    def experiment_for(self, choice: Choice) -> Experiment:
        tables = [self._table(choice, part) for part in sorted({slot.part for slot in self.slots})]
        return with_numerics(self.experiment, *tables)

    def _table(self, choice: Choice, part: int) -> dict[str, Any]:
        own: Numerics = self.experiment.numerics
        table = own.model_dump(include=_KEPT_SETTINGS, exclude_defaults=True)
        table |= {"default": _SPARE_FORMAT, "sigmoid": choice.sigmoid}
        roles: dict[str, dict[str, Fixed]] = {}
        for slot, chosen in choice.formats:
            if slot.part == part:
                rounded = replace(chosen, rounding=choice.rounding) if slot.learnt else chosen
                roles.setdefault(slot.role, {})[slot.name] = rounded
        names = {name for formats in roles.values() for name in formats}
        for role, formats in roles.items():
            counts = Counter(formats.values())
            usual: Fixed | None = max(counts, key=lambda each: (each.bits, counts[each]))
            if (part, role) in self._following or (role in names and len(formats) > 1):
                usual = None  # the role's key would reach signals that it is not meant for
            table |= {role: str(usual)} if usual else {}
            table |= {name: str(each) for name, each in formats.items() if each != usual}
        return table


def _ranges(
    stages: Sequence[Stage], inputs: Inputs, runs: Mapping[int, Sequence[StageResult]]
) -> dict[str, list[float]]:
    """Values that each signal took in the float runs, the extremes among them."""
    found: dict[str, list[float]] = {}
    for name, (raw, scaling) in inputs.dataset.training_values().items():
        ends = scaling.ends(raw)
        found[name] = [float(ends.min()), float(ends.max())]
    if len(stages) > 1:  # an upper RBM reads probabilities
        found["x"] += [0.0, 1.0]
    for stage in stages:
        for name, values in (stage.program.initial_state(stage.seed) | inputs.start).items():
            found.setdefault(name, []).extend((float(values.min()), float(values.max())))
        for result in (each for run in runs.values() for each in run if each.name == stage.name):
            for signal in result.signals:
                found.setdefault(signal.name, []).extend((signal.low, signal.high))
    return found
