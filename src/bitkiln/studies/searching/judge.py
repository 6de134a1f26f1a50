"""Whether a choice of formats trains as well as float, from as few runs as will tell."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from bitkiln.errors import InputError
from bitkiln.graph.program import Program
from bitkiln.studies.grid import seed_range
from bitkiln.studies.jobs import FOLDS, Inputs, Setup, Setups
from bitkiln.studies.runner import Runner
from bitkiln.studies.searching.space import Choice, Space
from bitkiln.studies.store import CRASHED
from bitkiln.studies.wording import DEFAULT_TOLERANCE
from bitkiln.training.experiment import Experiment
from bitkiln.training.results import StageResult

_MEASUREMENTS = 20
_AVERAGED = 3  # of the last measurements: one alone is as noisy as the effects sought
_RELATIVE_TOLERANCE = 0.02
_ROWS_WANTED = 2000  # validation rows, summed over the seeds
_CLEARLY = 1.25  # standard errors, for a verdict before the last seed
_MARGIN = 0.8  # of the tolerance; the rest is for the luck that fresh seeds will not repeat
_SEED_BLOCK = 1000


class Validation:
    """Runs that cannot see the test rows, and their validation errors."""

    def __init__(self, runner: Runner, full: Setup, steps: int) -> None:
        self.runner, data = runner, full.inputs.dataset
        self._inputs = Inputs(replace(data, test=None), full.inputs.start)
        self._folded = data.validation is None
        self._averages = (
            full.experiment.model.kind != "rbm" and full.experiment.train.method != "cg"
        )
        self._steps = steps
        self._every = max(-(-steps // _MEASUREMENTS), 1)
        self.rows = len(data.validation) if data.validation else len(data.train) // FOLDS
        if not self.rows:
            raise InputError(f"A search needs at least {FOLDS} training rows. Add data.")
        self._batch_limit = len(data.train) - self.rows * self._folded
        self.metric = "error" if full.experiment.model.kind != "rbm" else "reconstruction_error"
        self.baseline = self.setup(full.in_float().experiment)
        spec, first = full.experiment.search, full.experiment.seed
        count = spec.seeds or min(max(math.ceil(_ROWS_WANTED / self.rows), 4), 20)
        self.seeds = seed_range(first, count)
        self.fresh_seeds = seed_range(first + _SEED_BLOCK, 2 * count)
        self.test_seeds = seed_range(first + 2 * _SEED_BLOCK, max(count + count // 4, 5))
        self._errors: dict[tuple[str, int], float] = {}

    def setup(self, experiment: Experiment) -> Setup:
        update = {}
        for name in ("pretrain", "train"):
            if not (table := getattr(experiment, name)).batch:
                continue
            changes = {"evaluate_every": 0, "batch": min(table.batch, self._batch_limit)}
            if name == "train" and self._averages:
                changes["evaluate_every"] = self._every
                # Rounding noise shows late, so holding rows out must not shorten the training.
                if table.rate_schedule != "exponential":
                    changes |= {"steps": self._steps, "epochs": None}
            update[name] = table.model_copy(update=changes)
        return Setup(experiment.model_copy(update=update), self._inputs, self._folded)

    def errors(self, setups: Sequence[Setup], seeds: Sequence[int]) -> list[list[float]]:
        train_all(self.runner, setups, seeds)
        for setup in setups:
            unread = [seed for seed in seeds if (setup.key, seed) not in self._errors]
            for seed, stages in self.runner.store.stages(setup.key, unread).items():
                self._errors[setup.key, seed] = self._error(stages[-1])
        return [[self._errors[setup.key, seed] for seed in seeds] for setup in setups]

    def standard_error(self, excesses: Sequence[float]) -> float:
        """More seeds than folds see the same rows again, so they count for no more."""
        if not all(map(math.isfinite, excesses)):
            return math.inf
        independent = min(len(excesses), FOLDS) if self._folded else len(excesses)
        return float(np.std(excesses, ddof=1)) / math.sqrt(independent)

    def _error(self, stage: StageResult) -> float:
        points = [stage.metrics_at(stage.kept_step)]
        if self._averages:
            points = [p for p in stage.curve if p["step"] > stage.steps - _AVERAGED * self._every]
        error = float(np.mean([point[f"validation_{self.metric}"] for point in points]))
        return math.inf if math.isnan(error) else error


def train_all(runner: Runner, setups: Sequence[Setup], seeds: Sequence[int]) -> None:
    """A search cannot go on around a crash, as a sweep does."""
    runner.complete((setup, seed) for setup in setups for seed in seeds)
    for results in runner.store.results(setup.key for setup in setups).values():
        for result in (results[seed] for seed in seeds):
            if result["status"] == CRASHED:
                raise InputError(
                    f"A run crashed: {result['diagnosis'].rstrip('.')}. "
                    "The others are stored, so running this again resumes the search."
                )


@dataclass
class Trial:
    """`excesses` has, by seed, the validation error above float's."""

    change: str
    choice: Choice
    cost: float
    excesses: list[float] = field(default_factory=list)
    passed: bool = False
    fresh: bool = False
    error: float = math.inf

    @property
    def excess(self) -> float:
        return float(np.mean(self.excesses)) if self.excesses else math.inf


class Standard(NamedTuple):
    """To pass, the mean excess plus `caution` standard errors is at most `limit`."""

    limit: float
    caution: float
    seeds: Sequence[int]


class Judge:
    def __init__(
        self,
        validation: Validation,
        space: Space,
        setups: Setups,
        price: Callable[[Sequence[Program]], float],
        float_error: float,
        watcher: Callable[[Trial], None],
    ) -> None:
        self.trials: list[Trial] = []
        self._validation, self._space, self._setups = validation, space, setups
        self._price, self._watcher = price, watcher
        self._costs: dict[Choice, float] = {}
        classifies = validation.baseline.classifies
        usual = DEFAULT_TOLERANCE if classifies else _RELATIVE_TOLERANCE * float_error
        self.tolerance = tolerance = space.experiment.search.tolerance or usual
        # Two or three seeds can agree by luck, so early verdicts assume this much scatter.
        sampling = math.sqrt(max(float_error, 0.01) / validation.rows)
        self._scatter = sampling / 2 if classifies else tolerance / 2
        seeds = validation.seeds
        self.plausible = Standard(tolerance, 0, seeds[: max(len(seeds) // 2, 4)])
        self.acceptable = Standard(_MARGIN * tolerance, 1, seeds)
        self.confirmed = Standard(tolerance, 1, validation.fresh_seeds)

    def programs(self, choice: Choice) -> list[Program]:
        _, stages = self._setups.prepare(self._space.experiment_for(choice))
        return [stage.program for stage in stages if stage.kind != "cg"]

    def cost(self, choice: Choice) -> float:
        """Infinite for formats that cannot be used, as when starting weights do not fit them."""
        if choice not in self._costs:
            try:
                self._costs[choice] = self._price(self.programs(choice))
            except InputError:
                self._costs[choice] = math.inf
        return self._costs[choice]

    def test(self, change: str, choice: Choice, standard: Standard) -> Trial:
        return self.race({change: choice}, standard)[0]

    def race(self, choices: dict[str, Choice], standard: Standard) -> list[Trial]:
        """Double the seeds of those still in doubt. Confirming never passes a choice early."""
        fresh = standard is self.confirmed
        trials = [Trial(name, c, self.cost(c), fresh=fresh) for name, c in choices.items()]
        open_trials = [trial for trial in trials if math.isfinite(trial.cost)]
        count = len(standard.seeds) // 2 if fresh else 2
        while open_trials:
            seeds = standard.seeds[:count]
            experiments = (self._space.experiment_for(trial.choice) for trial in open_trials)
            setups = [*map(self._validation.setup, experiments), self._validation.baseline]
            *errors, floats = self._validation.errors(setups, seeds)
            undecided = []
            for trial, own in zip(open_trials, errors, strict=True):
                # Where float itself diverged, the seed says nothing against the formats.
                trial.excesses = [
                    a - b if math.isfinite(b) else 0.0 for a, b in zip(own, floats, strict=True)
                ]
                trial.error = self._validation.standard_error(trial.excesses)
                if (verdict := self._verdict(trial, standard)) is None:
                    undecided.append(trial)
                trial.passed = bool(verdict)
            open_trials, count = undecided, 2 * count
        for trial in trials:
            self.trials.append(trial)
            self._watcher(trial)
        return trials

    def _verdict(self, trial: Trial, standard: Standard) -> bool | None:
        """None while more seeds could well change it."""
        count, (limit, caution, seeds) = len(trial.excesses), standard
        if not math.isfinite(trial.excess):
            return False
        if count == len(seeds):
            return trial.excess + caution * trial.error <= limit
        doubt = self._scatter / math.sqrt(count)
        if (
            trial.excess + caution * self._scatter / math.sqrt(len(seeds)) - _CLEARLY * doubt
            > limit
        ):
            return False
        safe = trial.excess + (caution + _CLEARLY) * max(trial.error, doubt) <= limit
        return True if safe and not trial.fresh and 2 * count >= len(seeds) else None
