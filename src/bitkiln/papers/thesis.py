"""Pages that set the results of the thesis's studies beside its own figures.

Fragkiadakis Theodorouleas, "Modelling Error Gradients in Deep Learning Methods Using
Reconfigurable Hardware", Technical University of Crete, 2018.
"""

import math
import tomllib
from collections.abc import Iterator
from functools import partial

from bitkiln.graph.nodes import State
from bitkiln.hardware.diagram import timing_figure
from bitkiln.hardware.plan import Plan, plan
from bitkiln.papers import thesis_figures as figures
from bitkiln.papers.engines import cycles_with
from bitkiln.studies import arrival, grid, statistics
from bitkiln.studies.arrival import RATE
from bitkiln.studies.reporting.page import Page, Section
from bitkiln.studies.sweep_results import Sweep
from bitkiln.studies.tables import Table
from bitkiln.studies.wording import count, number, with_interval
from bitkiln.training.experiment import load_experiment

# Tables 4.1 and 4.2: the speed-up in steps at 90%, 91% ... 97% test accuracy.
SPEEDUPS = {
    "digits": {
        ("V1", 0.1): (1.33, 1.26, 1.4, 1.37, 1.39, 1.42, 1.44, 1.45),
        ("V1", 0.7): (1, 1.1, 1.2, 1.25, 1.33, 2.12, 3, 2),
        ("V2", 0.1): (2.25, 2.3, 2.66, 3.18, 3.125, 3.19, 3.22, 3.23),
        ("V2", 0.7): (0.5, 0.7, 1.4, 1.2, 1.35, 2, 2.7, 2),
    },
    "mnist": {
        ("V1", 0.1): (2.2, 2.44, 2.53, 2.52, 2.6, 2.8, 2.92, 3),
        ("V1", 0.7): (3, 2.3, 2, 1.9, 1.7, 1.76, 1.72, 1.7),
        ("V2", 0.1): (1.57, 2.8, 3.14, 3.4, 3.5, 3.75, 3.9, 4),
        ("V2", 0.7): (3, 2, 2.1, 2.33, 2.25, 2.12, 2.25, 2.3),
    },
}
_ENGINES = (1, 2, 4, None)


def page(study: str, sweep: Sweep) -> Page | None:
    """None for a study without such a page, or whose axes were changed."""
    if sweep.crashes or sweep.compare != "rule" or sweep.comparison is None:
        return None
    data = study.removeprefix("thesis-")
    if data in SPEEDUPS and sweep.axes == ["rule", RATE]:
        sections = [*_learning(sweep, data), *_hardware(sweep)]
    elif study == "thesis-settings" and sweep.axes == ["inputs", "weights", "rule", RATE]:
        sections = list(_settings(sweep))
    elif study == "thesis-depth" and sweep.axes == ["network", "rule", RATE]:
        sections = [_depth(sweep)]
    else:
        return None
    answer = f"Each figure is over {count(len(sweep.seeds), 'seed')}."
    return Page("Reproduction", study, "Beside the thesis", answer, sections)


def _learning(sweep: Sweep, data: str) -> Iterator[Section]:
    assert sweep.comparison is not None
    if sweep.metric != "test_error":
        return
    text = "Medians, and bands between the quartiles."
    yield Section("curves", "Loss and accuracy", text, partial(figures.curves, sweep.curves))
    text = "Tables 4.1 and 4.2, with 95% intervals. A line ends where most runs do not arrive."
    draw = partial(figures.speedups, sweep.comparison, SPEEDUPS[data])
    yield Section("speedups", "Speed-ups", text, draw)


def _plans(sweep: Sweep) -> Iterator[tuple[grid.Labels, int, Plan]]:
    """Each variant's number of parameters, and its trainer in Q6.13 at the rate 0.7."""
    numerics = {"default": "Q6.13", "sigmoid": "table"}
    changes = {"sweep.grid": {}, RATE: 0.7, "numerics": numerics}
    experiment = load_experiment(tomllib.loads(sweep.experiment), changes)
    for labels, setup, (*_, stage) in grid.configurations(experiment, None):
        parameters = sum(math.prod(state.shape) for state in stage.program.graph.all(State))
        yield labels, parameters, plan(stage.program, setup.experiment.hardware)


def _hardware(sweep: Sweep) -> Iterator[Section]:
    plans, rows = list(_plans(sweep)), []
    for labels, parameters, trainer in plans:
        amounts = parameters, trainer.cycles_per_step, *trainer.resources.as_dict().values()
        rows.append([str(labels["rule"]), *(f"{amount:,.10g}" for amount in amounts)])
    header = ["rule", "parameters", "cycles a step", *plans[0][2].resources.as_dict()]
    text = "Tables 5.1 to 5.3. These are the planner's estimates, in Q6.13."
    yield Section("resources", "Resources", text, tables=[Table("", header, rows, 1)])
    for position, (labels, _, trainer) in enumerate(plans):
        draw = partial(timing_figure, trainer)
        yield Section(f"timing-{position}", f"One step of {labels['rule']}", "", draw)


def _settings(sweep: Sweep) -> Iterator[Section]:
    """A setting is chosen from this, so it shows the validation rows alone."""
    accuracy, longest = max(sweep.accuracies or [0.95]), 0
    steps: dict[str, dict[tuple[grid.Label, grid.Label], float]] = {}
    for each in sweep.configurations:
        curves = [stages[-1].curve for stages in sweep.stages(each.key).values()]
        if "validation_error" not in curves[0][0]:
            return
        longest = max(longest, *(int(curve[-1]["step"]) for curve in curves))
        arrivals = [arrival.steps_to(curve, accuracy, "validation") for curve in curves]
        setting = steps.setdefault("{inputs} inputs, {weights} weights".format(**each.labels), {})
        setting[each.labels["rule"], each.labels[RATE]] = statistics.median(arrivals).value
    title = f"Steps to {accuracy:.0%} validation accuracy"
    yield Section("settings", title, "", partial(figures.settings, steps, longest))


def _depth(sweep: Sweep) -> Section:
    assert sweep.comparison is not None
    cycles = {
        (labels["network"], labels["rule"]): [cycles_with(trainer, n) for n in _ENGINES]
        for labels, _, trainer in _plans(sweep)
    }
    fairest = sweep.comparison.filter(
        rates=sweep.comparison["rates"][-1], accuracy=sweep.comparison["accuracy"].max()
    )
    reference, rows = sweep.comparison["rule"][0], []
    for row in fairest.to_dicts():
        network, rule = row["network"], row["rule"]
        cells = [network, rule, f"{row[RATE]:g}", number(row["steps"], infinite="never")]
        for own, theirs in zip(cycles[network, rule], cycles[network, reference], strict=True):
            ends = (row[f"step_speedup{end}"] for end in ("", "_low", "_high"))
            value, low, high = (end and end * theirs / own for end in ends)
            cells += [f"{own:,}", with_interval(value, low, high, ".2f")]
        rows.append(cells)
    header = ["network", "rule", "rate", "steps"]
    for engines in _ENGINES:
        header += [f"cycles on {engines or 'unlimited'}", "speed-up"]
    text = (
        f"The speed-up in hardware time to {fairest['accuracy'][0]:.0%} accuracy, over {reference} "
        "on as many engines. The cycles are the scheduler's, if no kernel waits for a memory."
    )
    return Section("depth", "Depth, width and engines", text, tables=[Table("", header, rows, 2)])
