"""Comparing rules: the steps and the hardware time that each needs to reach an accuracy."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from bitkiln.studies import statistics
from bitkiln.studies.grid import Label, Labels, describe
from bitkiln.studies.wording import with_interval

RATE = "train.learning_rate"
_LEVELS = 8

Curve = Sequence[Mapping[str, float]]


def steps_to(curve: Curve, accuracy: float, split: str = "test") -> float:
    """The first measured step with this accuracy, or infinity."""
    allowed = 1 - accuracy + 1e-12
    return next((p["step"] for p in curve if p[f"{split}_error"] <= allowed), math.inf)


@dataclass(frozen=True)
class Entrant:
    """A configuration, with its curves by seed."""

    labels: Labels
    curves: Mapping[int, Curve]
    seconds_per_step: float | None

    def steps(self, accuracy: float, split: str) -> dict[int, float]:
        return {seed: steps_to(curve, accuracy, split) for seed, curve in self.curves.items()}


def compare(
    entrants: Sequence[Entrant], axis: str, accuracies: Sequence[float] | None = None
) -> pl.DataFrame | None:
    """Each value of `axis` against its first, with all else equal, and with the rate tuned.

    The rate is tuned for each rule and accuracy on the validation rows, or without them on the
    training rows. None if there are no curves.
    """
    reference = entrants[0].labels[axis]
    entrants = [entrant for entrant in entrants if entrant.curves]
    if not entrants:
        return None
    firsts = [next(iter(entrant.curves.values()))[0] for entrant in entrants]
    splits = [s for s in ("test", "validation", "train") if all(f"{s}_error" in p for p in firsts)]
    split, tuning = splits[0], next(s for s in splits if s != "test")
    levels = sorted(accuracies or _levels(entrants, split))
    rows: list[dict[str, Any]] = []
    for group in _groups(entrants, {axis}):
        for level in levels:
            rows += _rows(group, axis, reference, level, split, "equal")
    if axis != RATE and len({entrant.labels.get(RATE) for entrant in entrants}) > 1:
        for group in _groups(entrants, {axis, RATE}):
            for level in levels:
                tuned = [_fastest(rates, level, tuning) for rates in _groups(group, {RATE})]
                rows += _rows(tuned, axis, reference, level, split, f"tuned on {tuning}")
    return pl.DataFrame(rows, infer_schema_length=None).fill_nan(None)


def _levels(entrants: Sequence[Entrant], split: str) -> list[float]:
    """Whole per cents, up to the highest that some configuration usually reaches."""
    lowest = (
        [min(point[f"{split}_error"] for point in curve) for curve in entrant.curves.values()]
        for entrant in entrants
    )
    best = 1 - min(float(statistics.quantiles(errors, 0.5)) for errors in lowest)
    top = max(math.floor(best * 100 + 1e-9), 1)
    return [level / 100 for level in range(max(top - _LEVELS, 0) + 1, top + 1)]


def _groups(entrants: Iterable[Entrant], varying: set[str]) -> list[list[Entrant]]:
    found: dict[tuple[Label, ...], list[Entrant]] = {}
    for entrant in entrants:
        rest = tuple(label for axis, label in entrant.labels.items() if axis not in varying)
        found.setdefault(rest, []).append(entrant)
    return list(found.values())


def _fastest(rates: Sequence[Entrant], level: float, split: str) -> Entrant:
    def merit(entrant: Entrant) -> tuple[float, int, float]:
        steps = list(entrant.steps(level, split).values())
        ends = [curve[-1][f"{split}_error"] for curve in entrant.curves.values()]
        return float(statistics.quantiles(steps, 0.5)), steps.count(math.inf), sum(ends) / len(ends)

    return min(rates, key=merit)


def _rows(
    group: Sequence[Entrant], axis: str, reference: Label, level: float, split: str, rates: str
) -> Iterator[dict[str, Any]]:
    base = next((entrant for entrant in group if entrant.labels[axis] == reference), None)
    theirs = base.steps(level, split) if base else {}
    for entrant in group:
        own = entrant.steps(level, split)
        both = [seed for seed in own if seed in theirs and entrant is not base]
        steps = statistics.median(list(own.values()))
        gain = statistics.ratio_of_medians([theirs[s] for s in both], [own[s] for s in both])
        period = entrant.seconds_per_step or math.nan
        pace = (base.seconds_per_step or math.nan) / period if base else math.nan
        row: dict[str, Any] = {"rates": rates, **entrant.labels, "accuracy": level}
        row |= {"runs": len(own), "arrived": sum(map(math.isfinite, own.values()))}
        for name, estimate, factor in (
            ("steps", steps, 1),
            ("step_speedup", gain, 1),
            ("seconds", steps, period),
            ("time_speedup", gain, pace),
        ):
            names = name, f"{name}_low", f"{name}_high"
            row |= zip(names, (end * factor for end in estimate), strict=True)
        yield row


def shown(row: Mapping[str, Any], name: str, spec: str, infinite: str = "∞") -> str:
    """A column of the comparison, with its interval."""
    return with_interval(row[name], row[f"{name}_low"], row[f"{name}_high"], spec, infinite)


def verdict(comparison: pl.DataFrame, axis: str, axes: Sequence[str]) -> str:
    """The fairest comparison there is, at the highest accuracy that the reference reaches."""
    reference = comparison[axis][0]
    rates = comparison["rates"][-1]
    rest = {name: comparison[name][0] for name in axes if name not in (axis, RATE)}
    rows = [
        row
        for row in comparison.filter(pl.col("rates") == rates).to_dicts()
        if all(row[name] == label for name, label in rest.items())
    ]
    reached = [row for row in rows if row[axis] == reference and math.isfinite(row["steps"])]
    if not reached:
        return f"With {axis} = {reference}, most runs reach none of the accuracies."
    base = max(reached, key=lambda row: row["accuracy"])
    setting = [describe(rest)] * bool(rest) + ["each rule's rate tuned"] * (rates != "equal")
    rows = [row for row in rows if row["accuracy"] == base["accuracy"]]
    first = min(rows, key=lambda row: row["steps"])
    parts = [
        f"“{first[axis]}” reaches {base['accuracy'] * 100:g}% accuracy in the fewest steps"
        f"{', with ' * bool(setting)}{' and '.join(setting)}.",
        f"The reference, {axis} = {reference}, takes a median of {base['steps']:,.0f}.",
    ]
    for row in rows:
        if row is base:
            continue
        if math.isinf(row["steps"]):
            parts.append(f"“{row[axis]}” arrives in {row['arrived']} of {row['runs']} runs.")
            continue
        time = f" and {shown(row, 'time_speedup', '.2f')} in hardware time"
        parts.append(
            f"“{row[axis]}” has a speed-up of {shown(row, 'step_speedup', '.2f')} in steps"
            f"{time * (row['time_speedup'] is not None)}."
        )
    return " ".join(parts)
