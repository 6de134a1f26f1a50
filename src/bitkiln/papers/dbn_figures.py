"""The figures that set sweeps beside the DBN paper."""

from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from bitkiln.arithmetic import functions
from bitkiln.arithmetic.formats import Fixed, parse_format
from bitkiln.graph.numerics import Numerics
from bitkiln.studies.reporting.hardware_figures import sigmoid_values
from bitkiln.studies.reporting.training_figures import COLOURS, GREY, logarithmic, new_figure

FLOAT = "float"
MEASURES = ("Test error (%)", "Frozen error (%)", "Epochs kept")


class Point(NamedTuple):
    """One value of each of `MEASURES` for each seed."""

    tuned: Sequence[float]
    frozen: Sequence[float]
    epochs: Sequence[float]


Lines = dict[str, dict[str, Point]]  # by the network's name, then by format


def by_format(lines: Lines) -> Figure:
    """A dot for each run and a bar for their median."""
    formats = sorted({name for line in lines.values() for name in line}, key=width_order)
    figure = new_figure(6.0)
    panels = figure.subplots(len(MEASURES), sharex=True, height_ratios=(3, 2, 2))
    for (label, line), colour in zip(lines.items(), cycle(COLOURS)):
        for name, point in line.items():
            beside = [other for other in lines if name in lines[other]]
            place = formats.index(name) + 0.8 * ((beside.index(label) + 0.5) / len(beside) - 0.5)
            for axes, values in zip(panels, point, strict=True):
                axes.plot([place] * len(values), values, ".", color=colour, alpha=0.6)
                if values:
                    axes.plot(place, np.median(values), "_", color=colour, markersize=14)
        panels[0].plot([], "o", color=colour, label=label)
    points = [point for line in lines.values() for point in line.values()]
    for position, (axes, measure) in enumerate(zip(panels, MEASURES, strict=True)):
        axes.set_ylabel(measure)
        axes.grid(axis="y")
        if position < 2:
            logarithmic(axes, "y", [value for point in points for value in point[position]])
    panels[-1].set_xticks(range(len(formats)), formats)
    panels[-1].set(xlim=(-0.5, len(formats) - 0.5), ylim=(-2, None))
    figure.legend(loc="outside lower center", ncols=4)
    return figure


def width_order(name: str) -> tuple[float, float]:
    chosen = parse_format("float64" if name == FLOAT else name)
    return (chosen.int_bits, chosen.frac_bits) if isinstance(chosen, Fixed) else (np.inf, 0)


def pla_errors(sigmoid: str, fraction_bits: int) -> tuple[NDArray[np.float64], ...]:
    """The inputs within ±10 in Q6.n, the outputs, and their distances from the true sigmoid."""
    chosen = Fixed(6, fraction_bits)
    x = np.arange(-10, 10, chosen.step)
    settings = {"default": chosen.name, "rounding": "toward_zero", "sigmoid": sigmoid}
    y = sigmoid_values(Numerics.model_validate(settings), x)
    return x, y, np.abs(y - functions.sigmoid(x))


def sigmoids() -> Figure:
    figure = new_figure(2.8)
    curves, errors, by_bits = figure.subplots(1, 3)
    bits = range(4, 14)
    for name, colour in zip(("pla1", "pla2"), COLOURS, strict=False):
        found = [pla_errors(name, n) for n in bits]
        x, y, error = (values[::64] for values in found[-1])
        curves.plot(x, y, color=colour, linewidth=1, label=name.upper())
        errors.plot(x, 100 * error, color=colour, linewidth=1)
        for summary, style in ((np.max, "-o"), (np.mean, ":s")):
            sizes = [100 * summary(each[2]) for each in found]
            label = f"{name.upper()}, {summary.__name__}"
            by_bits.plot(bits, sizes, style, color=colour, markersize=3, label=label)
    curves.plot(x, functions.sigmoid(x), color=GREY, linewidth=0.8, label="exact")
    curves.set(xlabel="Input", ylabel="Output in Q6.13")
    errors.set(xlabel="Input", ylabel="Error in Q6.13 (%)")
    by_bits.set(xlabel="Fraction bits", ylabel="Error (%)", ylim=(0, None))
    curves.legend()
    by_bits.legend(fontsize=7, ncols=2, loc="upper right", columnspacing=0.8)
    for axes in (curves, errors, by_bits):
        axes.grid()
    return figure
