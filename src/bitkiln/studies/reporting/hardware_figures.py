"""Figures of formats and of what they cost."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import NDArray

from bitkiln.arithmetic import functions
from bitkiln.arithmetic.formats import Fixed, parse_format
from bitkiln.graph import nodes
from bitkiln.graph.numerics import Numerics
from bitkiln.graph.program import Program, bind
from bitkiln.graph.tracing import Step, trace
from bitkiln.hardware.plan import Plan
from bitkiln.hardware.resources import RESOURCE_NAMES
from bitkiln.studies.reporting.training_figures import BLUE, COLOURS, GREY, RED, SKY, new_figure
from bitkiln.training.model import Predictor

_POWERS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def ranges(signals: Sequence[tuple[str, float, float, str]]) -> Figure:
    """For each name, lowest and highest value and format: its bits, and the largest magnitude."""
    figure = new_figure(1.1 + 0.19 * len(signals))
    axes, labels = figure.subplots(), []
    for row, (name, low, high, text) in enumerate(signals):
        chosen, peak = parse_format(text), max(-low, high)
        fits = True
        if isinstance(chosen, Fixed):
            top = chosen.int_bits - chosen.signed
            axes.barh(row, top + chosen.frac_bits, 0.7, -chosen.frac_bits, color=SKY, alpha=0.55)
            fits = chosen.min - chosen.step <= low and high <= chosen.max + chosen.step
        if 0 < peak < math.inf:
            axes.plot(math.log2(peak), row, "o", color=BLUE if fits else RED, markersize=4)
        labels.append(f"{name}  {chosen.name}")
    axes.use_sticky_edges = False
    axes.set_yticks(range(len(signals)), labels, fontsize=8)
    axes.set(ylim=(len(signals) - 0.4, -0.6), xlabel="Magnitude")
    axes.xaxis.set_major_locator(MaxNLocator(12, integer=True))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"2{_power(x)}"))
    axes.grid(axis="x")
    axes.plot([], "s", color=SKY, alpha=0.55, label="the format, from its step to its limit")
    axes.plot([], "o", color=BLUE, markersize=4, label="largest value seen")
    axes.plot([], "o", color=RED, markersize=4, label="beyond the format")
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def _power(exponent: float) -> str:
    return str(round(exponent)).translate(_POWERS)


def sigmoids(program: Program) -> list[nodes.Apply]:
    applied = program.graph.all(nodes.Apply)
    return [] if program.float_format else [n for n in applied if n.function == "sigmoid"]


def sigmoid_values(numerics: Numerics, x: NDArray[np.float64]) -> NDArray[np.float64]:
    """What a rule computes for these inputs."""
    graph = trace(
        lambda step: step.output("value", step.x.apply("sigmoid", "value")),
        Step(batch=1, features=x.size),
    )
    program = bind(graph, numerics)
    return Predictor(program, "value", "reference")({}, program.encode("x", x[None])).ravel()


def sigmoid_error(program: Program) -> Figure:
    """The program's first sigmoid, with the rounding of its input and its output."""
    node = sigmoids(program)[0]
    span, x = program.spans[node.args[0]], np.linspace(-8, 8, 2001)
    bits = min(span.codes.bits + (span.codes.low >= 0), 32)
    argument = Fixed(bits - span.frac_bits, span.frac_bits)
    result = program.formats[node.result.name]
    settings = program.numerics.model_dump(exclude=set(program.numerics.formats))
    numerics = Numerics.model_validate(settings | {"x": str(argument), "activation": str(result)})
    y, exact = sigmoid_values(numerics, x), functions.sigmoid(x)
    figure = new_figure(2.6)
    left, right = figure.subplots(1, 2)
    left.plot(x, exact, color=GREY, linewidth=1, label="exact")
    left.plot(x, y, color=BLUE, linewidth=1, label=f"{numerics.sigmoid}, in {result.name}")
    left.legend()
    right.plot(x, y - exact, color=BLUE, linewidth=0.8)
    right.set_ylabel(f"Error (at most {np.abs(y - exact).max():.2g})")
    for axes in (left, right):
        axes.set_xlabel("Input")
        axes.grid()
    return figure


def resources(plan: Plan, counted: Mapping[str, float] | None) -> Figure:
    """The estimate part by part, as shares of the budget, and what synthesis counted."""
    figure, budget = new_figure(2.2), plan.spec.budget
    axes = figure.subplots()

    def shares(amounts: Mapping[str, float]) -> list[float]:
        return [100 * amounts[name] / max(budget[name], 1) for name in RESOURCE_NAMES]

    rows, left = range(len(RESOURCE_NAMES)), np.zeros(len(RESOURCE_NAMES))
    for (part, cost), colour in zip(plan.design.costs.items(), COLOURS, strict=False):
        axes.barh(rows, shares(cost.as_dict()), 0.6, left, color=colour, label=part)
        left = left + shares(cost.as_dict())
    if counted:
        axes.plot(shares(counted), rows, "|", color="black", markersize=20, label="Yosys's count")
    total = plan.resources.as_dict()
    labels = [
        f"{total[key]:,.10g} of {budget[key]:,} {name}" for key, name in RESOURCE_NAMES.items()
    ]
    axes.set_yticks(rows, labels)
    axes.invert_yaxis()
    axes.set_xlabel(f"Share of the budget on the {plan.spec.device} (%)")
    axes.grid(axis="x")
    figure.legend(loc="outside lower center", ncols=6)
    return figure
