"""The host's side of training: epochs, curves, early stopping, and the stacking of stages."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bitkiln.data import Dataset
from bitkiln.graph.engine import Engine, merged
from bitkiln.graph.program import Arrays
from bitkiln.training.conjugate import ConjugateGradient
from bitkiln.training.encoding import (
    Codes,
    EncodedRows,
    Rows,
    encode_rows,
    encode_targets,
    observe_data,
)
from bitkiln.training.engines import EngineName, make_engine
from bitkiln.training.evaluation import Evaluator, Sample
from bitkiln.training.experiment import Experiment
from bitkiln.training.model import Predictor
from bitkiln.training.progress import StageProgress
from bitkiln.training.stages import Stage
from bitkiln.training.starting import starting_state

_SLICE_SECONDS = 0.2  # generated code returns this often, so that Ctrl-C is heard
_WATCHED_ROWS = 2000  # the training rows that the curves are measured on


@dataclass(frozen=True)
class Trainer:
    """`start` holds the real values of starting weights."""

    experiment: Experiment
    stages: list[Stage]
    dataset: Dataset
    start: Arrays
    engine: EngineName = "native"
    threads: int = 1

    def advance(self, history: list[StageProgress]) -> Iterator[Stage]:
        """Train on from `history`, and yield whenever that is fit to be saved."""
        for number, stage in enumerate(self.stages):
            if number == len(history):
                history.append(StageProgress(self.initial_state(number, history)))
            if not history[number].finished:
                yield from self._advance_stage(number, history)
                yield stage

    def initial_state(self, number: int, history: list[StageProgress]) -> Arrays:
        stage = self.stages[number]
        program = stage.program
        state = program.initial_state(stage.seed) | starting_state(self.start, program)
        if stage.kind != "rbm":  # a DBN's layers start from its RBMs
            for layer, (rbm, done) in enumerate(
                zip(self.stages, history[:number], strict=False), 1
            ):
                for theirs, ours in (("weight", f"weight{layer}"), ("hidden_bias", f"bias{layer}")):
                    values = rbm.program.formats[theirs].decode(done.state[theirs])
                    if layer == 1 and self.experiment.model.visible == "gaussian":
                        values /= self.experiment.model.sigma * self.experiment.model.sigma
                    state[ours] = program.encode(ours, values)
        return state

    def inputs(self, number: int, history: list[StageProgress], raw: Rows) -> Codes:
        """The codes that a stage reads for raw rows: an upper RBM sees the features below it."""
        stage = self.stages[number]
        target = stage.program.formats["x"]
        if stage.kind != "rbm" or number == 0:
            return encode_rows(raw, self.dataset.scaling.apply, target)
        below = Predictor(self.stages[number - 1].predictor, "features", self.engine, self.threads)
        chunks = below.chunks(history[number - 1].state, self.inputs(number - 1, history, raw))
        return np.vstack([EncodedRows(values, np.asarray, target)[:] for _, values in chunks])

    def training_data(self, number: int, history: list[StageProgress]) -> dict[str, Codes]:
        split = self.dataset.train
        targets = encode_targets(self.stages[number].program, self.dataset, split)
        return {"x": self.inputs(number, history, split.features), **targets}

    def _advance_stage(self, number: int, history: list[StageProgress]) -> Iterator[Stage]:
        stage = self.stages[number]
        data = self.training_data(number, history)
        evaluate = self._evaluator(number, history, data["x"])
        engine: Engine = (
            ConjugateGradient(stage, self.experiment.model, self.engine, self.threads)
            if stage.kind == "cg"
            else make_engine(stage.program.training(), self.engine, self.threads)
        )
        if not history[number].curve:
            reads_data = stage.kind != "rbm" or number == 0
            seen = observe_data(stage.program, self.dataset) if reads_data else {}
            first = replace(history[number], observed=seen, trivial_loss=evaluate.trivial_loss())
            history[number] = _measured(stage, first, evaluate)
        slice_steps = 1
        while not (now := history[number]).finished:
            checkpoint = _next_measurement(stage, now.step)
            feed = next(stage.feeds(data, now.step, min(checkpoint, now.step + slice_steps)))
            started = time.perf_counter()
            outcome = engine.run(now.state, feed)
            seconds = max(time.perf_counter() - started - outcome.compile_seconds, 1e-6)
            slice_steps = max(int(len(feed.rows) * min(_SLICE_SECONDS / seconds, 1000)), 1)
            # One assignment, so that Ctrl-C never leaves half a change behind.
            now = replace(
                now,
                state=outcome.state,
                step=now.step + len(feed.rows),
                seconds=now.seconds + seconds,
                observed=merged(now.observed, outcome.observed),
            )
            history[number] = _measured(stage, now, evaluate) if now.step == checkpoint else now
            yield stage

    def _evaluator(self, number: int, history: list[StageProgress], x: Codes) -> Evaluator:
        train = self.dataset.train
        watched = slice(None, None, -(-len(train) // _WATCHED_ROWS))
        targets = None if train.targets is None else train.targets[watched]
        samples = {"train": Sample(np.ascontiguousarray(x[watched]), targets)}
        if number == len(self.stages) - 1:
            for name in ("validation", "test"):
                if split := getattr(self.dataset, name):
                    samples[name] = Sample(
                        self.inputs(number, history, split.features), split.targets
                    )
        return Evaluator(self.stages[number], self.dataset, samples, self.engine, self.threads)


def _next_measurement(stage: Stage, step: int) -> int:
    every = stage.settings.evaluate_every
    periods = [every] if every else []
    if every is None or stage.settings.early_stop:
        periods.append(stage.steps_per_epoch)
    stops = [stage.steps, *(step - step % period + period for period in periods)]
    if stage.kind == "cg":  # for the error on frozen features
        stops.append(stage.settings.top_layer_epochs * stage.steps_per_epoch)
    return min(stop for stop in stops if stop > step)


def _measured(stage: Stage, now: StageProgress, evaluate: Evaluator) -> StageProgress:
    """Add a point to the curve, and decide whether the stage ends here."""
    point = {"step": now.step, "epoch": now.step / stage.steps_per_epoch, **evaluate(now.state)}
    finished = now.step >= stage.steps or not all(map(math.isfinite, point.values()))
    if stage.settings.early_stop and (now.step % stage.steps_per_epoch == 0 or finished):
        key = "train_reconstruction_error"
        lowest = next((p[key] for p in reversed(now.curve) if p["step"] == now.best_step), math.inf)
        if point[key] < lowest or not now.best:
            now = replace(now, best=now.state, best_step=now.step)
        finished |= now.step - now.best_step >= stage.settings.patience * stage.steps_per_epoch
        if finished:
            now = replace(now, state=now.best, best={})
    elif not stage.settings.early_stop:
        now = replace(now, best_step=now.step)
    curve = now.curve or []  # grown in place, so that long runs take linear time
    if curve and curve[-1]["step"] == now.step:  # Ctrl-C came just after this point was added
        curve.pop()
    curve.append(point)
    return replace(now, curve=curve, finished=finished)
