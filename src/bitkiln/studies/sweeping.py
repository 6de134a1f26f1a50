"""`sweep`: a grid of configurations, each trained with the same seeds."""

import io
import math
from dataclasses import asdict, replace
from typing import Any

from bitkiln.data import Dataset
from bitkiln.errors import InputError
from bitkiln.hardware.spec import HardwareSpec
from bitkiln.spreadsheets import to_csv
from bitkiln.studies import costs, grid
from bitkiln.studies.folder import Place, open_store, study_folder, write_own, write_study
from bitkiln.studies.jobs import Setup, load_study
from bitkiln.studies.runner import Runner, check_workers
from bitkiln.studies.sweep_results import Configuration, Sweep
from bitkiln.training.experiment import ExperimentSource, Overrides, load_experiment
from bitkiln.training.run import ProgressCallback
from bitkiln.training.stages import Stage

_CURVE_POINTS = 10
_MOST_PLANS = 100  # a larger grid gets hardware figures only if they are what it is about


def sweep(
    experiment: ExperimentSource,
    *,
    overrides: Overrides = None,
    out: Place | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    data: Dataset | None = None,
    progress: ProgressCallback | None = None,
) -> Sweep:
    """Train what `out` lacks of the experiment's `[sweep]`, and write the tables of results.

    `workers` is by default one for each core; 0 trains in this process. `scheduler` is the address
    of a Dask scheduler to use in their place.
    """
    check_workers(workers, scheduler)
    loaded = load_study(experiment, overrides, data)
    spec, axes = loaded.sweep, grid.axes(loaded.sweep)
    compare = spec.compare or _axis_setting(axes, ("model.gradient", "model.rule"))
    small = math.prod(map(len, axes.values())) <= _MOST_PLANS
    planned = bool(small or compare or _axis_setting(axes, ("hardware",)))
    setups: dict[str, Setup] = {}
    found = []
    for labels, prepared, stages in grid.configurations(loaded, data):
        setup = prepared if compare else _with_sparse_curve(prepared, stages[-1])
        twin = None if spec.baseline == "none" else setup.in_float(spec.baseline)
        setups |= {each.key: each for each in (setup, twin) if each}
        figures = _figures(stages, setup.experiment.hardware if planned else None)
        found.append(Configuration(labels, setup.key, twin.key if twin else None, figures))
    classifies = all(setup.classifies for setup in setups.values())
    if spec.compare and not classifies:
        raise InputError("sweep.compare counts steps to an accuracy, so it needs a classifier.")
    seeds = grid.seed_range(loaded.seed, loaded.sweep.seeds)
    content = {
        "name": loaded.name,
        "first_seed": loaded.seed,
        "seeds": len(seeds),
        "configurations": [asdict(each) for each in found],
        "classifies": classifies,
        "tolerance": loaded.search.tolerance,
        "compare": compare if classifies else None,
        "accuracies": loaded.sweep.accuracies,
    }
    store = open_store(out, loaded)
    folder = study_folder(store, "sweep", content)
    # Written first, so that an interrupted sweep can be opened and reported on.
    write_study(folder, "sweep", content | {"experiment": loaded.to_toml(defaults=False)})
    with Runner(store, workers, scheduler) as runner:
        runner.complete(((setup, seed) for setup in setups.values() for seed in seeds), progress)
    result = replace(Sweep.load(folder), computed=frozenset(runner.computed))
    parquet = io.BytesIO()
    result.results.write_parquet(parquet)
    tables = {"results": result.results, "summary": result.table, "comparison": result.comparison}
    files = {f"{name}.csv": to_csv(table) for name, table in tables.items() if table is not None}
    write_own(folder, {**files, "results.parquet": parquet.getvalue()})
    return result


def _with_sparse_curve(setup: Setup, stage: Stage) -> Setup:
    """Measuring after every epoch takes a quarter of a small run's time."""
    epochs = math.ceil(stage.steps / stage.steps_per_epoch / _CURVE_POINTS)
    if stage.settings.evaluate_every is not None or epochs <= 1:
        return setup
    changes = {"train.evaluate_every": epochs * stage.steps_per_epoch}
    return replace(setup, experiment=load_experiment(setup.experiment, changes))


def _figures(stages: list[Stage], hardware: HardwareSpec | None) -> dict[str, Any]:
    programs = [stage.program for stage in stages]
    fixed = [program for program in programs if not program.float_format]
    figures = {
        "weight_bits": costs.weight_bits(fixed or programs),
        "stored_bits": costs.stored_bits(fixed or programs),
    }
    if hardware and len(fixed) == len(programs) == 1:
        figures |= costs.hardware_figures(programs[0], hardware)
    return figures


def _axis_setting(axes: grid.Axes, keys: tuple[str, ...]) -> str | None:
    """The first axis that varies one of these keys."""
    for axis, choices in axes.items():
        set_keys = (key for settings in choices.values() for key in settings)
        if len(choices) > 1 and any(key.startswith(keys) for key in set_keys):
            return axis
    return None
