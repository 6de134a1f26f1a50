"""`train`: one run, from an experiment to its result."""

import hashlib
import json
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bitkiln import data as datasets
from bitkiln.data import Dataset
from bitkiln.data.scaling import fit_features
from bitkiln.errors import InputError
from bitkiln.graph.engine import Feed
from bitkiln.graph.program import Arrays
from bitkiln.training.engines import EngineName, make_engine
from bitkiln.training.experiment import Experiment, ExperimentSource, Overrides, load_experiment
from bitkiln.training.folder import RunFolder
from bitkiln.training.loop import Trainer
from bitkiln.training.model import Model
from bitkiln.training.progress import StageProgress
from bitkiln.training.results import Run, StageResult
from bitkiln.training.stages import Stage, resolved, stages
from bitkiln.training.starting import Start, begin

# Raise this with any change that gives an experiment other bits: stored results are keyed by it.
ARITHMETIC_VERSION = 1
_CHECKPOINT_SECONDS = 5.0
_QUICK_WRITE_SECONDS = 0.25  # slower checkpoints come less often, so they cost at most 5%

ProgressCallback = Callable[[str, int, int], None]  # stage, steps done, steps in all


def train(
    experiment: ExperimentSource,
    *,
    overrides: Overrides = None,
    out: str | os.PathLike[str] | None = None,
    engine: EngineName = "native",
    threads: int = 1,
    resume: bool = False,
    data: Dataset | None = None,
    start: Start = None,
    progress: ProgressCallback | None = None,
) -> Run:
    """Train once. Only with `out` is anything written, checkpoints included.

    `data` takes the place of the experiment's `[data]` table. `start` takes that of its
    `model.weights`: a path, an earlier run, or arrays by name, such as a PyTorch state dict.
    """
    trainer = prepare(experiment, overrides, data, start, engine, threads)
    return complete(trainer, out, resume, progress)


def prepare(
    source: ExperimentSource,
    overrides: Overrides = None,
    data: Dataset | None = None,
    start: Start = None,
    engine: EngineName = "native",
    threads: int = 1,
) -> Trainer:
    """Load and check everything that a run needs."""
    if data is not None and not isinstance(data, Dataset):
        raise InputError("data must be a data set. Make one with bitkiln.from_arrays(x, y).")
    if data is not None and isinstance(source, Mapping) and "data" not in source:
        source = {**source, "data": {"source": "arrays"}}
    experiment = load_experiment(source, overrides)
    data = data or load_data(experiment)
    if _has_binary_units(experiment) and data.scaling.tails == "compress":
        # These rows were scaled automatically, before the model was known.
        data = replace(data, scaling=fit_features(data.train.features, "auto", None, True))
    experiment = resolved(experiment, data.layout)
    found = stages(experiment, data.layout)
    values, data = begin(experiment, found[-1].program, data, start)
    return Trainer(experiment, found, data, values, engine, threads)


def load_data(experiment: Experiment) -> Dataset:
    return datasets.load(experiment.data, unit_interval=_has_binary_units(experiment))


def _has_binary_units(experiment: Experiment) -> bool:
    return experiment.model.kind != "mlp" and experiment.model.visible == "binary"


def complete(
    trainer: Trainer,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    progress: ProgressCallback | None = None,
) -> Run:
    if out is None:
        return _train(trainer, [], progress, None)
    # Bad options must not leave a folder behind.
    make_engine(trainer.stages[0].program.training(), trainer.engine, trainer.threads)
    folder = RunFolder(Path(out), run_key(trainer.experiment, trainer.dataset, trainer.start))
    with folder.claimed(resume) as found:
        if isinstance(found, Run):
            return found
        try:
            return folder.finish(_train(trainer, found, progress, folder))
        except KeyboardInterrupt:
            if any(stage.step for stage in found):
                with suppress(OSError):  # the last checkpoint is still there
                    folder.checkpoint(found)
            raise


def run_key(experiment: Experiment, dataset: Dataset, start: Arrays) -> str:
    """A hash of all that decides a run's result. Files count by content, not by place."""
    ignored = {"name", "data", "start", "hardware", "sweep", "search"}
    settings = resolved(experiment, dataset.layout).model_dump(mode="json", exclude=ignored)
    settings["model"].update(weights=None, rule=(experiment.model.rule or "").rpartition(":")[2])
    described = json.dumps([ARITHMETIC_VERSION, settings, dataset.digest], sort_keys=True)
    digest = hashlib.sha256(described.encode())
    for name, values in sorted(start.items()):
        digest.update(f"{name} {values.shape}".encode() + values.astype("<f8").tobytes())
    return digest.hexdigest()


def default_folder(experiment: Experiment, suffix: str) -> Path:
    """Where a command writes when it is given no folder."""
    name = re.sub(r"[^\w-]+", "-", experiment.name)[:60].strip("-")
    return Path("runs", f"{name or 'experiment'}-{suffix}")


def _train(
    trainer: Trainer,
    history: list[StageProgress],
    progress: ProgressCallback | None,
    folder: RunFolder | None,
) -> Run:
    due = time.monotonic() + _CHECKPOINT_SECONDS
    for stage in trainer.advance(history):
        if progress:
            now = history[-1]
            progress(stage.name, now.step, now.step if now.finished else stage.steps)
        if folder and (started := time.monotonic()) >= due:
            folder.checkpoint(history)
            ended = time.monotonic()
            due = ended + _CHECKPOINT_SECONDS * max((ended - started) / _QUICK_WRITE_SECONDS, 1)
    last = trainer.stages[-1]
    weights = {}
    for stage, done in zip(trainer.stages, history, strict=True):
        prefix = "" if stage is last else f"{stage.name}."
        for name, codes in done.state.items():
            if stage.kind != "cg" or not name.endswith("_gradient"):
                weights[prefix + name] = np.ascontiguousarray(
                    stage.program.formats[name].decode(codes)
                )
    results = tuple(map(StageResult.of, trainer.stages, history))
    model = Model.of(last.predictor, history[-1].state, trainer.dataset)
    return Run(trainer.experiment, results, weights, model)


@dataclass(frozen=True)
class Opening:
    """A stage's first steps: its initial state, and what it is fed."""

    stage: Stage
    state: Arrays
    feeds: tuple[Feed, ...]


def opening(
    experiment: ExperimentSource, steps: int, data: Dataset | None = None
) -> Iterator[Opening]:
    """The first `steps` steps of each stage that a rule trains, on the real data.

    Each stage builds on the weights that the one before has after its own `steps` steps.
    """
    trainer = prepare(experiment, data=data)
    history: list[StageProgress] = []
    for number, stage in enumerate(trainer.stages):
        if stage.kind == "cg":
            return
        state = trainer.initial_state(number, history)
        feeds = tuple(stage.feeds(trainer.training_data(number, history), 0, steps))
        yield Opening(stage, state, feeds)
        if number + 1 < len(trainer.stages):
            engine = make_engine(stage.program.training())
            for feed in feeds:
                state = engine.run(state, feed).state
            history.append(StageProgress(state))
