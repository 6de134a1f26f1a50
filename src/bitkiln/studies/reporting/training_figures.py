"""Figures of how well, and how soon, runs learn."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle, product
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from bitkiln.studies.arrival import Curve
from bitkiln.studies.searching import Search
from bitkiln.studies.statistics import quantiles
from bitkiln.studies.wording import Units

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, SKY, PINK = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#d55e00",
    "#56b4e9",
    "#cc79a7",
)
GREY = "#777777"
COLOURS = (BLUE, ORANGE, GREEN, RED, SKY, PINK)


class Series(NamedTuple):
    """The runs of one configuration. A `reference` is drawn in grey."""

    label: str
    curves: Sequence[Curve]
    seconds_per_step: float | None = None
    reference: bool = False


def new_figure(height: float) -> Figure:
    return Figure(figsize=(9, height), layout="constrained")


def _axis_label(metric: str, units: Units) -> str:
    return metric.replace("_", " ").capitalize() + " (%)" * units.percent


def logarithmic(axes: Axes, which: str, values: Any) -> None:
    """Only where the values spread widely and all can be shown."""
    finite = np.asarray(values)[np.isfinite(values)]
    if not finite.size or finite.min() <= 0 or finite.max() < 5 * finite.min():
        return
    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    axis.set_major_locator(
        LogLocator(subs=(1, 2, 5) if finite.max() < 300 * finite.min() else (1,))
    )
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axis.set_minor_formatter(NullFormatter())


def distributions(
    errors: Sequence[tuple[str, Sequence[float], bool]], metric: str, units: Units
) -> Figure:
    """A row for each label: its errors, and whether it is a reference."""
    figure = new_figure(0.8 + 0.32 * len(errors))
    axes, labels = figure.subplots(), []
    for row, (label, values, reference) in enumerate(errors):
        colour, scaled = GREY if reference else BLUE, np.array(values, float) * units.scale
        low, middle, high = quantiles(scaled)
        finite = scaled[np.isfinite(scaled)][:200]
        if math.isfinite(high):
            axes.barh(row, high - low, 0.62, low, color=colour, alpha=0.2)
        axes.plot([middle] * 2, [row - 0.34, row + 0.34], color=colour, linewidth=2)
        jitter = np.arange(len(finite)) * 0.618 % 1 * 0.44 - 0.22
        axes.plot(finite, row + jitter, ".", color=colour, markersize=4, alpha=0.7)
        lost = int(np.isinf(scaled).sum())
        labels.append(label + f" ({lost} not finite)" * bool(lost))
    axes.use_sticky_edges = False
    axes.set_yticks(range(len(errors)), labels)
    axes.set(ylim=(len(errors) - 0.5, -0.5), xlabel=_axis_label(metric, units))
    logarithmic(axes, "x", [value for _, values, _ in errors for value in values])
    axes.grid(axis="x")
    return figure


def learning_curves(series: Sequence[Series], metric: str, units: Units) -> Figure:
    """Medians and quartiles over steps, and over hardware time for those that have a trainer."""
    timed = any(each.seconds_per_step for each in series)
    figure = new_figure(3.2 + 0.1 * len(series))
    panels = figure.subplots(1, 1 + timed, sharey=True, squeeze=False)[0]
    styles, drawn = cycle(product(("-", "--", ":"), COLOURS)), []
    for each in series:
        by_step: dict[float, list[float]] = {}
        for point in (point for curve in each.curves for point in curve):
            error = point.get(metric, math.nan)
            by_step.setdefault(point["step"], []).append(math.inf if math.isnan(error) else error)
        steps = np.array(sorted(by_step))
        low, middle, high = np.array([quantiles(by_step[step]) for step in steps]).T * units.scale
        dashes, colour = ("-", GREY) if each.reference else next(styles)
        for axes, factor in zip(panels, (1, (each.seconds_per_step or 0) * 1000), strict=False):
            if factor:
                axes.fill_between(steps * factor, low, high, color=colour, alpha=0.15, linewidth=0)
                axes.plot(steps * factor, middle, dashes, color=colour, linewidth=1.4)
        drawn += middle.tolist()
    for axes, label in zip(panels, ("Steps", "Hardware time (ms)"), strict=False):
        axes.set_xlabel(label)
        axes.grid()
    panels[0].set_ylabel(_axis_label(metric, units))
    logarithmic(panels[0], "y", drawn)
    labels = [each.label for each in series]
    columns = max(min(110 // (max(map(len, labels)) + 8), len(labels)), 1)
    figure.legend(panels[0].lines, labels, loc="outside lower center", ncols=columns)
    return figure


def arrivals(groups: Mapping[str, pl.DataFrame]) -> Figure:
    """Rows of a comparison, by label. A line ends where most runs no longer arrive."""
    timed = any(frame["seconds"].is_not_null().any() for frame in groups.values())
    figure = new_figure(3.2 + 0.1 * len(groups))
    panels = figure.subplots(1, 1 + timed, squeeze=False)[0]
    measures = ("steps", 1, "Median steps"), ("seconds", 1000, "Median hardware time (ms)")
    for axes, (name, factor, label) in zip(panels, measures, strict=False):
        styles, drawn = cycle(product(("-o", "--s", ":^"), COLOURS)), []
        for frame, (marks, colour) in zip(groups.values(), styles, strict=False):
            accuracy = frame["accuracy"].to_numpy() * 100
            value, low, high = (
                frame[name + end].cast(pl.Float64).to_numpy() * factor
                for end in ("", "_low", "_high")
            )
            axes.fill_between(accuracy, low, high, color=colour, alpha=0.15, linewidth=0)
            axes.plot(accuracy, value, marks, color=colour, markersize=3.5, linewidth=1.4)
            drawn += value.tolist()
        axes.set(xlabel="Accuracy (%)", ylabel=label)
        logarithmic(axes, "y", drawn)
        axes.grid()
    columns = max(min(110 // (max(map(len, groups)) + 8), len(groups)), 1)
    figure.legend(panels[0].lines, list(groups), loc="outside lower center", ncols=columns)
    return figure


def cost_front(search: Search) -> Figure:
    figure, units = new_figure(3.4), search.units
    axes, tolerance = figure.subplots(), search.tolerance * units.scale
    top = 5 * tolerance  # failures far above would flatten everything that matters

    def points(frame: pl.DataFrame) -> tuple[Any, Any]:
        excess = frame["excess"].cast(pl.Float64).fill_null(math.inf).to_numpy() * units.scale
        return frame["cost"].to_numpy() / 1000, excess

    trials = search.trials.drop_nulls("cost")
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.axhline(tolerance, color=RED, linewidth=1, linestyle="--", label="tolerance")
    cost, excess = points(search.front)
    axes.step(cost, np.minimum(excess, top), where="post", color=BLUE, alpha=0.35, label="front")
    for passed, colour, label in ((True, BLUE, "passed"), (False, GREY, "failed")):
        cost, excess = points(trials.filter(pl.col("passed") == passed))
        face = colour if passed else "none"
        axes.scatter(cost[excess < top], excess[excess < top], 18, face, ec=colour, label=label)
        axes.scatter(
            cost[excess >= top], np.full((excess >= top).sum(), top), 18, colour, marker="^"
        )
    winner = search.winner
    if search.confirmed:
        axes.errorbar(
            winner["cost"] / 1000,
            winner["excess"] * units.scale,
            winner["standard_error"] * units.scale,
            fmt="*",
            color=ORANGE,
            markersize=15,
            markeredgecolor="#7a5300",
            label="chosen, on fresh seeds",
        )
    axes.set_xlabel(f"Cost (thousands of {search.cost_unit})")
    axes.set_ylabel(f"Validation error above float{' (points)' * units.percent}")
    axes.grid()
    figure.legend(loc="outside lower center", ncols=5)
    return figure
