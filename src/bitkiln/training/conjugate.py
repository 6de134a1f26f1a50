"""Fine-tuning in float by conjugate gradient: a few line searches on each large batch."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bitkiln.graph import nodes
from bitkiln.graph.engine import Engine, Feed, Outcome
from bitkiln.graph.program import Arrays, Program
from bitkiln.rules.mlp import FIRST_SUMS, first_sums, hidden_features, loss_gradients
from bitkiln.training.encoding import Rows
from bitkiln.training.engines import EngineName, make_engine
from bitkiln.training.line_search import search_line
from bitkiln.training.specs import ModelSpec
from bitkiln.training.stages import Stage

Build = Callable[[Program], Engine]


class ConjugateGradient:
    """An engine whose step is one batch. At first it trains only the top layer."""

    def __init__(self, stage: Stage, model: ModelSpec, engine: EngineName, threads: int) -> None:
        build: Build = partial(make_engine, engine=engine, threads=threads)
        self._stage = stage
        self._whole = _Minimiser(stage, model, model.widths, stage.layout.features, build)
        self._top_steps = 0
        if model.kind == "dbn":
            self._top_steps = stage.settings.top_layer_epochs * stage.steps_per_epoch
            self._top_number = len(model.widths) + 1
            lower = partial(hidden_features, hidden=model.widths, settings=model)
            self._features = build(stage.bound(lower, stage.batch))
            self._top = _Minimiser(stage, model, (), model.widths[-1], build)

    def run(self, state: Arrays, feed: Feed) -> Outcome:
        from threadpoolctl import threadpool_limits

        whole_batch = np.arange(self._stage.batch)[None]
        # BLAS threads would make the dot products depend on the machine's core count.
        with threadpool_limits(1), np.errstate(all="ignore"):
            for step, rows in enumerate(feed.rows, start=feed.first_step):
                batch = Feed({name: data[rows] for name, data in feed.data.items()}, whole_batch)
                if step >= self._top_steps:
                    state = state | self._whole.minimise(state, batch)
                    continue
                features = self._features.run(state, batch).outputs["features"]
                names = {f"{kind}1": f"{kind}{self._top_number}" for kind in ("weight", "bias")}
                top = self._top.minimise(
                    {own: state[name] for own, name in names.items()},
                    replace(batch, data={**batch.data, "x": features}),
                )
                state = state | {name: top[own] for own, name in names.items()}
        return Outcome(state, {}, {})


class _Minimiser:
    """Polak-Ribière directions on a batch's summed loss, over one flat vector of parameters.

    The first layer's sums are linear in the step, so they move along with the parameters, and
    neither a probe nor a gradient repeats that layer's product, which is usually the largest.
    """

    def __init__(
        self, stage: Stage, model: ModelSpec, hidden: Sequence[int], features: int, build: Build
    ) -> None:
        def bound(rule: Callable[..., None], **options: bool) -> Program:
            rule = partial(rule, hidden=hidden, settings=model, **options)
            return stage.bound(rule, stage.batch, features)

        upper = bound(loss_gradients, given_first_sums=True)
        self._first_layer = build(bound(first_sums))
        self._scores = build(upper.inference("scores"))
        self._gradients = build(upper)
        updated: list[nodes.State] = list(upper.graph.updates)
        self._shapes = {state.name.removesuffix("_gradient"): state.shape for state in updated}
        self._above_first = self._shapes.keys() - {"weight1", "bias1"}
        self._zeros = {state.name: np.zeros(state.shape) for state in updated}
        self._ends = np.cumsum([rows * columns for rows, columns in self._shapes.values()])
        self._regression = stage.layout.task == "regression"
        self._line_searches = stage.settings.line_searches

    def minimise(self, state: Arrays, batch: Feed) -> Arrays:
        point = np.concatenate([state[name].ravel() for name in self._shapes])
        sums = self._sums(point, batch)
        # A step is guessed from the share of the loss that it would remove on the tangent.
        share, direction, previous = 0.5, point, None
        for _ in range(self._line_searches):
            loss, gradient = self._gradient(point, sums, batch)
            if previous is not None:
                turn = max(gradient @ (gradient - previous) / (previous @ previous), 0)
                direction = turn * direction - gradient
            if previous is None or not direction @ gradient < 0:
                direction = -gradient
            if not (slope := float(direction @ gradient)) < 0 < loss:
                break
            drift = self._sums(direction, batch)
            along = partial(self._loss_along, point, sums, direction, drift, batch)
            if not (step := search_line(along, loss, slope, share * loss / -slope)):
                break
            point, sums = point + step * direction, sums + step * drift
            share, previous = step * -slope / loss, gradient
        return self._named(point)

    def _sums(self, point: Rows, batch: Feed) -> Rows:
        return self._first_layer.run(self._named(point), batch).outputs["sums"]

    def _loss_along(
        self, point: Rows, sums: Rows, direction: Rows, drift: Rows, batch: Feed, step: float
    ) -> float:
        start, way = self._named(point), self._named(direction)
        moved = {name: start[name] + step * way[name] for name in self._above_first}
        return self._loss(self._run(self._scores, moved, sums + step * drift, batch), batch)

    def _loss(self, outcome: Outcome, batch: Feed) -> float:
        scores, y = outcome.outputs["scores"].astype(np.float64), batch.data["y"]
        if self._regression:
            return float(np.square(scores - y).sum() / 2)
        scores -= scores.max(axis=1, keepdims=True)
        return float(np.log(np.exp(scores).sum(axis=1)).sum() - (scores * y).sum())

    def _gradient(self, point: Rows, sums: Rows, batch: Feed) -> tuple[float, Rows]:
        outcome = self._run(self._gradients, self._named(point), sums, batch)
        parts = [outcome.state[f"{name}_gradient"].ravel() for name in self._shapes]
        return self._loss(outcome, batch), np.concatenate(parts)

    def _run(self, engine: Engine, state: Arrays, sums: Rows, batch: Feed) -> Outcome:
        return engine.run(state | self._zeros | {FIRST_SUMS: sums}, batch)

    def _named(self, flat: Rows) -> Arrays:
        parts = zip(self._shapes.items(), np.split(flat, self._ends[:-1]), strict=True)
        return {name: part.reshape(shape) for (name, shape), part in parts}
