"""The timing diagram of one training step."""

from typing import TYPE_CHECKING

from bitkiln.hardware.plan import Plan
from bitkiln.hardware.units import ELEMENTWISE, ENGINE, PREDICTOR_ENGINE

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLOURS = {ENGINE: "#0072b2", PREDICTOR_ENGINE: "#e69f00", ELEMENTWISE: "#009e73"}
_MOST_LABELS = 80


def timing_figure(plan: Plan) -> "Figure":
    """A row for each kernel: a bar while it runs, and a line while it waits for its unit."""
    from matplotlib.figure import Figure

    runs = plan.runs
    figure = Figure(figsize=(8, 1.6 + 0.19 * min(len(runs), _MOST_LABELS)), layout="constrained")
    axes = figure.subplots()
    axes.hlines(
        range(len(runs)),
        [run.ready for run in runs],
        [run.start for run in runs],
        color="0.7",
        linewidth=1,
        label="ready, waiting for its unit",
    )
    for unit in plan.design.units:
        own = {row: run for row, run in enumerate(runs) if run.unit is unit}
        axes.barh(
            list(own),
            [run.finish - run.start for run in own.values()],
            left=[run.start for run in own.values()],
            height=0.7,
            color=_COLOURS[unit.name],
            label=unit.name.replace("_", " "),
        )
    labelled = range(0, len(runs), -(-len(runs) // _MOST_LABELS))
    axes.set_yticks(labelled, [runs[row].job.name for row in labelled], fontsize=8)
    axes.set(xlim=(0, plan.cycles_per_step), ylim=(len(runs) - 0.4, -0.6), xlabel="Clock cycle")
    rows, columns = plan.lanes
    axes.set_title(
        f"{plan.cycles_per_step:,} cycles a step on {rows}×{columns} lanes, "
        f"{plan.utilisation:.0%} in use"
    )
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize=8)
    return figure
