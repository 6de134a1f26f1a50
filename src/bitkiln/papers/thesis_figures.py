"""The figures that set a sweep beside the thesis."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from bitkiln.studies.arrival import RATE
from bitkiln.studies.grid import Label
from bitkiln.studies.reporting.training_figures import COLOURS, GREY, new_figure

RATES = (0.1, 0.7)
RULES = ("V0", "V1", "V2")
_COLOUR = dict(zip(RULES, COLOURS, strict=False))


def curves(points: pl.DataFrame) -> Figure:
    """Medians and quartiles of training loss and test accuracy, a column for each rate."""
    figure = new_figure(4.6)
    panels = figure.subplots(2, len(RATES), sharex=True, sharey="row")
    measures = pl.col("train_loss"), 100 * (1 - pl.col("test_error"))
    for row, measure in zip(panels, measures, strict=True):
        for axes, rate in zip(row, RATES, strict=True):
            for rule, colour in _COLOUR.items():
                runs = points.filter(pl.col("rule") == rule, pl.col(RATE) == rate)
                quartiles = {str(q): measure.quantile(q, "linear") for q in (0.25, 0.5, 0.75)}
                steps, low, middle, high = runs.group_by("step").agg(**quartiles).sort("step")
                axes.fill_between(steps, low, high, color=colour, alpha=0.15, linewidth=0)
                axes.plot(steps, middle, color=colour, linewidth=1.2, label=rule)
            axes.grid()
    for top, bottom, rate in zip(*panels, RATES, strict=True):
        top.set_title(f"Rate {rate}")
        bottom.set_xlabel("Steps")
    panels[0, 0].set(ylabel="Training loss", yscale="log")
    panels[0, 0].yaxis.set_major_formatter("{x:g}")
    panels[0, 0].minorticks_off()
    panels[1, 0].set(ylabel="Test accuracy (%)", ylim=(80, 100))
    panels[0, 0].legend()
    return figure


def speedups(
    comparison: pl.DataFrame, published: Mapping[tuple[str, float], Sequence[float]]
) -> Figure:
    """`published` has the thesis's speed-ups at 90%, 91% and so on, by rule and rate."""
    figure = new_figure(2.7)
    panels = figure.subplots(1, len(RATES), sharex=True, sharey=True)
    for axes, rate in zip(panels, RATES, strict=True):
        axes.axhline(1, color=GREY, linewidth=0.8)
        for rule in RULES[1:]:
            colour, theirs = _COLOUR[rule], published[rule, rate]
            rows = comparison.filter(pl.col(RATE) == rate, rates="equal", rule=rule)
            rows = rows.filter(pl.col("step_speedup") > 0)
            accuracy = rows["accuracy"].to_numpy() * 100
            value, low, high = (
                rows[f"step_speedup{end}"].cast(pl.Float64).to_numpy()
                for end in ("", "_low", "_high")
            )
            axes.fill_between(accuracy, low, high, color=colour, alpha=0.15, linewidth=0)
            axes.plot(accuracy, value, "-o", color=colour, markersize=3.5, label=f"{rule}, here")
            axes.plot(90 + np.arange(len(theirs)), theirs, ":", c=colour, label=f"{rule}, thesis")
        axes.set(title=f"Rate {rate}", xlabel="Test accuracy (%)", ylim=(0, 4.2))
        axes.grid()
    panels[0].set_ylabel("Speed-up over V0, in steps")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    return figure


def settings(steps: Mapping[str, Mapping[tuple[Label, Label], float]], longest: int) -> Figure:
    """Steps by setting, then by rule and rate. What never arrives stands right of `longest`."""
    figure = new_figure(1.2 + 0.26 * len(steps))
    panels = figure.subplots(1, len(RATES), sharex=True, sharey=True)
    never = longest * 1.5
    for axes, rate in zip(panels, RATES, strict=True):
        for row, found in enumerate(steps.values()):
            for (rule, own_rate), value in found.items():
                family, _, pace = str(rule).partition(" ")
                if own_rate == rate and family in RULES:
                    axes.plot(
                        min(value, never),
                        row + 0.22 * (RULES.index(family) - 1),
                        {"slow": "<", "fast": ">"}.get(pace, "o"),
                        color=_COLOUR[family],
                        markersize=4,
                        label=None if row else rule,
                    )
        axes.set(title=f"Rate {rate}", xscale="log", xlabel="Median steps")
        ticks = [tick for tick in (200, 500, 1000, 2000, 5000) if tick <= longest]
        axes.set_xticks([*ticks, never], [*(f"{tick:,}" for tick in ticks), "never"])
        axes.minorticks_off()
        axes.grid()
    panels[0].set_yticks(range(len(steps)), list(steps))
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    return figure
