"""A stored sweep, as data frames."""

from __future__ import annotations

import html
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from bitkiln.errors import InputError
from bitkiln.studies import arrival, statistics
from bitkiln.studies.folder import Place, find_study
from bitkiln.studies.grid import Labels, describe, seed_range
from bitkiln.studies.store import CRASHED, Result, Store
from bitkiln.studies.wording import DEFAULT_TOLERANCE, Units, count
from bitkiln.training.results import StageResult, json_safe

_METRICS = ("test_error", "validation_error", "reconstruction_error", "train_error")


@dataclass(frozen=True)
class Configuration:
    """`key` and `baseline` find its runs, and those of its float twin, in the store."""

    labels: Labels
    key: str
    baseline: str | None
    figures: dict[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """`computed` names the runs that the call which returned this had to train."""

    folder: Path
    name: str
    experiment: str
    seeds: list[int]
    configurations: list[Configuration]
    classifies: bool
    tolerance: float | None
    compare: str | None
    accuracies: list[float] | None
    computed: frozenset[tuple[str, int]] = frozenset()

    @classmethod
    def load(cls, place: Place) -> Sweep:
        folder, _, content = find_study(place, ("sweep",))
        plain = ("name", "experiment", "classifies", "tolerance", "compare", "accuracies")
        try:
            return cls(
                folder=folder,
                seeds=seed_range(content["first_seed"], content["seeds"]),
                configurations=[Configuration(**each) for each in content["configurations"]],
                **{key: content[key] for key in plain},
            )
        except (KeyError, TypeError):
            raise InputError(f"{folder / 'sweep.json'} is damaged. Run the sweep again.") from None

    @property
    def axes(self) -> list[str]:
        return list(self.configurations[0].labels)

    @property
    def units(self) -> Units:
        return Units(self.classifies)

    @cached_property
    def metric(self) -> str:
        """The error that the summaries are about."""
        firsts = (next(iter(self._finished(c.key).values()), {}) for c in self.configurations)
        names = {name for result in firsts for name in result}
        return next((name for name in _METRICS if name in names), _METRICS[0])

    @cached_property
    def results(self) -> pl.DataFrame:
        """A row for each run of the grid, with its float twin's error beside its own."""
        rows = []
        for each in self.configurations:
            twins = self._finished(each.baseline)
            for seed, result in self._runs(each.key).items():
                rows.append({**each.labels, "seed": seed, **result})
                if each.baseline:
                    rows[-1][f"float_{self.metric}"] = twins.get(seed, {}).get(self.metric)
        return pl.DataFrame(rows, infer_schema_length=None)

    def errors(self, key: str | None, metric: str | None = None) -> dict[int, float]:
        """By seed, for a configuration's `key` or `baseline`. NaN counts as infinity."""
        metric = metric or self.metric
        return {
            seed: math.inf if result[metric] is None else result[metric]
            for seed, result in self._finished(key).items()
            if metric in result
        }

    @cached_property
    def table(self) -> pl.DataFrame:
        return self.statistics(self.metric)

    def statistics(self, metric: str) -> pl.DataFrame:
        """A row for each configuration: quartiles, and the paired difference from float."""
        rows = []
        for each in self.configurations:
            own, twins = self.errors(each.key, metric), self.errors(each.baseline, metric)
            states = [result["status"] for result in self._runs(each.key).values()]
            row: dict[str, Any] = {**each.labels, "runs": len(states)}
            row |= {state: states.count(state) for state in ("diverged", "stalled", CRASHED)}
            quartiles = statistics.quantiles(list(own.values())).tolist()
            row |= zip(("lower_quartile", "median", "upper_quartile"), quartiles, strict=True)
            if each.baseline:
                both = [seed for seed in own if seed in twins]
                row["float_median"] = float(statistics.quantiles(list(twins.values()), 0.5))
                gap = statistics.paired_difference([own[s] for s in both], [twins[s] for s in both])
                row |= zip(("difference", "difference_low", "difference_high"), gap, strict=True)
            rows.append(row | each.figures)
        return pl.DataFrame(rows, infer_schema_length=None).fill_nan(None)

    def stages(self, key: str) -> dict[int, list[StageResult]]:
        """By seed: each stage's curve, observed ranges and the step that it kept."""
        return self._store.stages(key, self.seeds)

    @property
    def curves(self) -> pl.DataFrame:
        """A row for each point of each run's learning curves."""
        rows = [
            {**each.labels, "seed": seed, "stage": stage.name, **point}
            for each in self.configurations
            for seed, stages in self.stages(each.key).items()
            for stage in stages
            for point in stage.curve
        ]
        return pl.DataFrame(rows, infer_schema_length=None)

    @cached_property
    def comparison(self) -> pl.DataFrame | None:
        """Steps and hardware time to each accuracy, if the sweep compares rules."""
        if self.compare is None:
            return None
        entrants = [
            arrival.Entrant(
                each.labels,
                {seed: stages[-1].curve for seed, stages in self.stages(each.key).items()},
                each.figures.get("seconds_per_step"),
            )
            for each in self.configurations
        ]
        return arrival.compare(entrants, self.compare, self.accuracies)

    @property
    def crashes(self) -> list[str]:
        """Why runs crashed, float twins included."""
        found: dict[str, str] = {}
        for each in self.configurations:
            for key, suffix in ((each.key, ""), (each.baseline, " in float")):
                for seed, result in self._runs(key).items():
                    if result["status"] == CRASHED:
                        where = describe({**each.labels, "seed": seed}) + suffix
                        found.setdefault(result["diagnosis"], where)
        return [f"With {where}: {cause}" for cause, where in found.items()]

    @cached_property
    def answer(self) -> str:
        """The result in a sentence or two."""
        if self.compare and self.comparison is not None:
            return arrival.verdict(self.comparison, self.compare, self.axes)
        rows = self.table.filter(pl.col("median").is_not_null()).to_dicts()
        if not rows:
            return "No run has finished."
        error, metric = self.units.error, self.metric.replace("_", " ")

        def name(row: Mapping[str, Any]) -> str:
            return describe({axis: row[axis] for axis in self.axes}) or self.name

        best = min(rows, key=lambda row: row["median"])
        text = f"The lowest median {metric} is {error(best['median'])}, with {name(best)}"
        if best.get("float_median") is not None:
            text += f"; float has {error(best['float_median'])}"
        tolerance = self.tolerance or DEFAULT_TOLERANCE * self.classifies
        tested = [row for row in rows if row.get("difference_high") is not None]
        if not tolerance or not tested or not any("numerics" in axis for axis in self.axes):
            return f"{text}."
        within = f"within {self.units.gap(tolerance, '')} of float"
        close = [row for row in tested if row["difference_high"] <= tolerance]
        if not close:
            return f"No configuration is shown to stay {within}. {text}."
        cheapest = min(close, key=lambda row: row["stored_bits"])
        return f"The fewest bits shown to stay {within}: {name(cheapest)}. {text}."

    def summary(self) -> dict[str, Any]:
        """What `bitkiln sweep --json` prints."""
        own = [each.key for each in self.configurations]
        twins = {each.baseline for each in self.configurations if each.baseline} - set(own)
        content = {
            **self._counts(own),
            "baseline": self._counts(twins),
            "answer": self.answer,
            "metric": self.metric,
            "configurations": self.table.to_dicts(),
            "comparison": None if self.comparison is None else self.comparison.to_dicts(),
            "crashes": self.crashes,
            "folder": str(self.folder),
        }
        return json_safe(content)  # type: ignore[no-any-return]

    def _counts(self, keys: Iterable[str]) -> dict[str, int]:
        runs = [((key, seed), run) for key in keys for seed, run in self._runs(key).items()]
        return {
            "runs": len(runs),
            "reused": sum(n not in self.computed and run["status"] != CRASHED for n, run in runs),
            "failed": sum(run["status"] == CRASHED for _, run in runs),
            "diverged": sum(run["status"] == "diverged" for _, run in runs),
        }

    @property
    def _store(self) -> Store:
        return Store(self.folder.resolve().parent)

    @cached_property
    def _stored(self) -> dict[str, dict[int, Result]]:
        keys = (key for each in self.configurations for key in (each.key, each.baseline) if key)
        return {
            key: {seed: results[seed] for seed in self.seeds if seed in results}
            for key, results in self._store.results(keys).items()
        }

    def _runs(self, key: str | None) -> dict[int, Result]:
        return self._stored[key] if key else {}

    def _finished(self, key: str | None) -> dict[int, Result]:
        return {seed: run for seed, run in self._runs(key).items() if run["status"] != CRASHED}

    def __repr__(self) -> str:
        size = (
            f"{count(len(self.configurations), 'configuration')} × {count(len(self.seeds), 'seed')}"
        )
        return f"<Sweep {self.name}: {size}>"

    def _repr_html_(self) -> str:
        name, answer = html.escape(self.name), html.escape(self.answer)
        return f"<p><b>{name}</b>: {answer}</p>{self.table._repr_html_()}"


def load_sweep(folder: Place) -> Sweep:
    """Open a sweep, finished or not. This trains nothing and executes no rule's code."""
    return Sweep.load(folder)
