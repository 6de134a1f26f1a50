"""How long a step would take with more engines than a trainer can be built with."""

from bitkiln.hardware.plan import Plan
from bitkiln.hardware.scheduling import Task, schedule
from bitkiln.hardware.timing import Run


def cycles_with(plan: Plan, engines: int | None) -> int:
    """The plan's kernels on this many copies of each unit; with None, on as many as they can use.

    Any copy may run any kernel, and none waits for a memory, so a real trainer would be slower.
    """
    tasks = [_task(run) for run in plan.runs]
    units = {task.unit: engines or len(tasks) for task in tasks}
    return min(schedule(tasks, units, patience=patience).cycles for patience in (0, 48, 400))


def _task(run: Run) -> Task:
    spans = {"operands": run.operands, "loads": run.loads, "stores": run.stores}
    holds = tuple(
        (part, span.start - run.start, span.stop - run.start)
        for part, span in spans.items()
        if span
    )
    return Task(run.job.name, run.finish - run.start, run.unit.name, run.job.after, holds)
