"""`search`: the float baseline, the trials, the one look at the test rows, and the files."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bitkiln.data import Dataset
from bitkiln.errors import InputError
from bitkiln.graph.program import Program
from bitkiln.graph.storage import graph_to_json
from bitkiln.spreadsheets import to_csv
from bitkiln.studies import costs
from bitkiln.studies.folder import Place, open_store, study_folder, write_own, write_study
from bitkiln.studies.jobs import Setup, Setups, load_study, with_numerics
from bitkiln.studies.runner import Runner, check_workers
from bitkiln.studies.searching.judge import Judge, Trial, Validation, train_all
from bitkiln.studies.searching.results import EXPERIMENT_FILE, Search
from bitkiln.studies.searching.space import Space
from bitkiln.studies.searching.strategy import Strategy
from bitkiln.studies.wording import Units, count
from bitkiln.training.experiment import Experiment, ExperimentSource, Overrides, load_experiment
from bitkiln.training.stages import resolved, stages
from bitkiln.training.study_specs import SweepSpec

Status = Callable[[str], None]


def search(
    experiment: ExperimentSource,
    *,
    overrides: Overrides = None,
    out: Place | None = None,
    tolerance: float | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    data: Dataset | None = None,
    status: Status | None = None,
) -> Search:
    """Find the cheapest formats whose validation error is within `tolerance` of float's.

    Runs that `out` holds are reused, so a second call resumes. `workers` and `scheduler` are as
    in `sweep`. `status` is told of each trial.
    """
    check_workers(workers, scheduler)
    given = load_study(experiment, overrides, data).model_copy(update={"sweep": SweepSpec()})
    if tolerance is not None:
        given = load_experiment(given, {"search.tolerance": tolerance})
    setups = Setups(data)
    # A DBN's fine-tuning method depends on its formats, so settle it before removing them.
    method = resolved(given, setups.dataset(given).layout).train.method
    floating = with_numerics(load_experiment(given, {"train.method": method}), {})
    full, found = setups.prepare(floating)
    if all(stage.kind == "cg" for stage in found):
        raise InputError('Conjugate gradient runs in float. To search, set train.method = "sgd".')
    base = full.experiment.model_copy(update={"numerics": given.numerics})
    units, say = Units(full.classifies), status or (lambda _: None)

    def tell(trial: Trial) -> None:
        outcome = f"{units.gap(trial.excess)} on {count(len(trial.excesses), 'seed')}"
        say(f"{'pass' if trial.passed else 'fail'}  {trial.change}: {outcome}")

    with Runner(open_store(out, given), workers, scheduler) as runner:
        validation = Validation(runner, full, found[-1].steps)
        float_error = _float_error(validation)
        say(f"float: validation error {units.error(float_error)}")
        runs = runner.store.stages(validation.baseline.key, validation.seeds)
        space = Space(base, found, full.inputs, runs, given.search.cost == "device")
        price = _price(space, setups)
        judge = Judge(validation, space, setups, price, float_error, tell)
        winner = Strategy(space, judge).winner()
        chosen, _ = setups.prepare(space.experiment_for(winner.choice))
        say(f"measuring the final error on {count(len(validation.test_seeds), 'fresh seed')}")
        final = _final(runner, chosen, full, validation)
    programs = judge.programs(winner.choice)
    content = {
        "name": given.name,
        "experiment": chosen.experiment.model_dump(mode="json", exclude_unset=True),
        "classifies": full.classifies,
        "tolerance": judge.tolerance,
        "weight_bits": costs.weight_bits(programs),
        "given_cost": _given_cost(given, full, price),
        "float_validation_error": float_error,
        "winner": judge.trials.index(winner),
        "trials": [_trial_row(trial) for trial in judge.trials],
        "final": final,
        "ranges": [[s.label, s.low, s.high, str(chosen)] for s, chosen in winner.choice.formats],
        "programs": {
            stage.name: [graph_to_json(p.graph), p.numerics.model_dump(mode="json")]
            for stage, p in zip(found, programs, strict=False)
        },
        "runs": len(runner.asked),
    }
    identity = [full.key, given.model_dump(mode="json", exclude={"sweep"})]
    folder = study_folder(runner.store, "search", identity)
    write_study(folder, "search", content)
    result = replace(Search.load(folder), reused=len(runner.asked - runner.computed))
    text = f"# {result.answer}\n{chosen.experiment.to_toml(defaults=False)}"
    tables = {"trials.csv": to_csv(result.trials), "front.csv": to_csv(result.front)}
    write_own(folder, {EXPERIMENT_FILE: text, **tables})
    return result


def _float_error(validation: Validation) -> float:
    (errors,) = validation.errors([validation.baseline], validation.seeds)
    results = validation.runner.store.results([validation.baseline.key])[validation.baseline.key]
    broken = [results[seed] for seed in validation.seeds if results[seed]["status"] != "ok"]
    if 2 * len(broken) > len(errors) or not all(map(math.isfinite, errors)):
        raise InputError(
            f"Even in float, {len(broken)} of {len(errors)} seeds fail, so there is no accuracy "
            f"to keep. {broken[0]['diagnosis'] if broken else 'Lower the learning rate.'}"
        )
    return float(np.mean(errors))


def _price(space: Space, setups: Setups) -> Callable[[Sequence[Program]], float]:
    spec = space.experiment.search
    if spec.cost == "bits":
        return costs.stored_bits
    usual = space.choice(dict.fromkeys(space.groups, 16), "half_even", spec.sigmoids[0])
    _, found = setups.prepare(space.experiment_for(usual))
    programs = [stage.program for stage in found if stage.kind != "cg"]
    return costs.DeviceCost(programs, space.experiment.hardware)


def _given_cost(
    given: Experiment, full: Setup, price: Callable[[Sequence[Program]], float]
) -> float | None:
    """Of the formats that the experiment came with, if they can be priced."""
    try:
        found = stages(given, full.inputs.dataset.layout)
        return price([stage.program for stage in found if stage.kind != "cg"])
    except InputError:
        return None


def _final(
    runner: Runner, chosen: Setup, floating: Setup, validation: Validation
) -> dict[str, Any]:
    """The winner and float on all the training rows. Nothing is chosen after this."""
    seeds, metric = validation.test_seeds, f"test_{validation.metric}"
    twin = floating.in_float()
    train_all(runner, [chosen, twin], seeds)
    results = runner.store.results([chosen.key, twin.key])
    return {"seeds": seeds, "metric": metric} | {
        name: {"key": key, "errors": [results[key][seed].get(metric) for seed in seeds]}
        for name, key in (("fixed", chosen.key), ("float", twin.key))
    }


def _trial_row(trial: Trial) -> dict[str, Any]:
    widths: dict[str, int] = {}
    for slot, chosen in trial.choice.formats:
        column = f"{slot.group.replace('fine-tuning ', 'finetuning_')}_bits"
        widths[column] = max(widths.get(column, 0), chosen.bits)
    return {
        "change": trial.change,
        "cost": trial.cost,
        "excess": trial.excess,
        "standard_error": trial.error,
        "seeds": len(trial.excesses),
        "fresh": trial.fresh,
        "passed": trial.passed,
        "rounding": trial.choice.rounding,
        "sigmoid": trial.choice.sigmoid,
        **widths,
    }
