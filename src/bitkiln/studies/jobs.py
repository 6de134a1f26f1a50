"""What a worker is given, and what it does with it. A worker reads no file."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bitkiln.arithmetic.random import permutation
from bitkiln.data import Dataset, Split
from bitkiln.graph.numerics import Numerics
from bitkiln.graph.program import Arrays
from bitkiln.studies.store import Record
from bitkiln.training import run as training
from bitkiln.training.experiment import Experiment, ExperimentSource, Overrides, load_experiment
from bitkiln.training.stages import Stage
from bitkiln.training.start_spec import StartSpec
from bitkiln.training.study_specs import SweepSpec

FOLDS = 5


@dataclass(frozen=True, eq=False)
class Inputs:
    """The large things that runs share. They travel to a worker once."""

    dataset: Dataset
    start: Arrays


@dataclass(frozen=True, eq=False)
class Setup:
    """All of a run but its seed. With `folded`, the seed also picks the validation rows."""

    experiment: Experiment
    inputs: Inputs
    folded: bool = False

    @cached_property
    def key(self) -> str:
        key = training.run_key(self.job(0).experiment, self.inputs.dataset, self.inputs.start)
        return hashlib.sha256(f"{key} {FOLDS * self.folded}".encode()).hexdigest()[:32]

    @property
    def classifies(self) -> bool:
        return self.inputs.dataset.task == "classification" and self.experiment.model.kind != "rbm"

    def job(self, seed: int) -> Job:
        """It names no file: the starting weights and their scaling are in `inputs`."""
        update = {
            "seed": seed,
            "sweep": SweepSpec(),
            "model": self.experiment.model.model_copy(update={"weights": None}),
            "start": StartSpec(scaling="data") if self.inputs.start else StartSpec(),
        }
        return Job(
            self.experiment.model_copy(update=update), self.folded, training.ARITHMETIC_VERSION
        )

    def in_float(self, name: str = "float64") -> Setup:
        """The same training in floating point, with the exact sigmoid."""
        return replace(self, experiment=with_numerics(self.experiment, {"default": name}))


class Setups:
    """Checks experiments, and reads each data set once."""

    def __init__(self, data: Dataset | None = None) -> None:
        self._given = data
        self._datasets: dict[object, Dataset] = {}
        self._inputs: dict[object, Inputs] = {}

    def dataset(self, experiment: Experiment) -> Dataset:
        source = experiment.data, experiment.model.kind == "mlp", experiment.model.visible
        if source not in self._datasets:
            self._datasets[source] = self._given or training.load_data(experiment)
        return self._datasets[source]

    def prepare(self, experiment: Experiment) -> tuple[Setup, list[Stage]]:
        """Raises `InputError` for whatever would stop a run from starting."""
        data, weights = self.dataset(experiment), experiment.model.weights
        trainer = training.prepare(experiment, data=data)
        start = weights and (weights, experiment.start, *trainer.start)
        source = data, trainer.dataset.scaling, start
        inputs = self._inputs.setdefault(source, Inputs(trainer.dataset, trainer.start))
        return Setup(trainer.experiment, inputs), trainer.stages


def load_study(source: ExperimentSource, overrides: Overrides, data: Dataset | None) -> Experiment:
    if data is not None and isinstance(source, Mapping) and "data" not in source:
        source = {**source, "data": {"source": "arrays"}}
    return load_experiment(source, overrides)


def with_numerics(
    experiment: Experiment, numerics: Mapping[str, Any], finetuning: Mapping[str, Any] | None = None
) -> Experiment:
    """With these in place of all its own. `finetuning` is for a DBN's last stage."""
    update = {
        "numerics": Numerics.model_validate(numerics),
        "pretrain": experiment.pretrain.model_copy(update={"numerics": {}}),
        "train": experiment.train.model_copy(update={"numerics": dict(finetuning or {})}),
    }
    return experiment.model_copy(update=update)


@dataclass(frozen=True)
class Job:
    experiment: Experiment
    folded: bool
    arithmetic_version: int


def execute(job: Job, inputs: Inputs) -> Record:
    if job.arithmetic_version != training.ARITHMETIC_VERSION:
        return Record.crash("The worker has another version of bitkiln. Install the same on both.")
    try:
        data = hold_out(inputs.dataset, job.experiment.seed) if job.folded else inputs.dataset
        return Record.of(training.train(job.experiment, data=data, start=inputs.start))
    except Exception as error:  # one run's crash must not end the others
        return Record.crash(f"{type(error).__name__}: {error}")


def hold_out(dataset: Dataset, seed: int) -> Dataset:
    """One of `FOLDS` equal, stratified parts of the training rows becomes the validation set."""
    rows = dataset.train
    order = permutation(0, "folds", 0, len(rows))
    if dataset.task == "classification" and rows.targets is not None:
        order = order[np.argsort(rows.targets[order], kind="stable")]
    held = np.zeros(len(rows), bool)
    held[order[seed % FOLDS :: FOLDS][: len(rows) // FOLDS]] = True
    train, validation = (
        Split(rows.features[part], None if rows.targets is None else rows.targets[part])
        for part in (~held, held)
    )
    layout = replace(dataset.layout, train_rows=len(train))
    return replace(dataset, train=train, validation=validation, layout=layout)
