"""Fine-tuning in float by conjugate gradient: a few line searches on each large batch."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bitkiln.graph import nodes
from bitkiln.graph.engine import Engine, Feed, Outcome
from bitkiln.graph.program import Arrays, Program
from bitkiln.rules.mlp import hidden_features, loss_gradients
from bitkiln.training.encoding import Rows
from bitkiln.training.engines import EngineName, make_engine
from bitkiln.training.specs import ModelSpec
from bitkiln.training.stages import Stage


class ConjugateGradient:
    """An engine whose step is one batch. At first it trains only the top layer."""

    def __init__(self, stage: Stage, model: ModelSpec, engine: EngineName, threads: int) -> None:
        build: Callable[[Program], Engine] = partial(make_engine, engine=engine, threads=threads)
        self._stage = stage
        self._whole = _Objective(stage.program, build, stage)
        self._top_steps = 0
        if model.kind == "dbn":
            self._top_steps = stage.settings.top_layer_epochs * stage.steps_per_epoch
            self._top_number = len(model.widths) + 1
            lower = partial(hidden_features, hidden=model.widths, settings=model)
            self._features = build(stage.bound(lower, stage.batch))
            top = partial(loss_gradients, hidden=(), settings=model)
            self._top = _Objective(stage.bound(top, stage.batch, model.widths[-1]), build, stage)

    def run(self, state: Arrays, feed: Feed) -> Outcome:
        from threadpoolctl import threadpool_limits

        whole_batch = np.arange(self._stage.batch)[None]
        # BLAS threads would make SciPy's dot products depend on the machine's core count.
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


class _Objective:
    """A batch's summed loss as a function of one flat vector of parameters."""

    def __init__(self, program: Program, build: Callable[[Program], Engine], stage: Stage) -> None:
        graph = program.graph
        self._engine = build(program)
        self._shapes = {s.name: s.shape for s in graph.all(nodes.State) if s not in graph.updates}
        self._gradients = {s.name: np.zeros(s.shape) for s in graph.updates}
        self._ends = np.cumsum([rows * columns for rows, columns in self._shapes.values()])
        self._regression = stage.layout.task == "regression"
        self._line_searches = stage.settings.line_searches

    def minimise(self, state: Arrays, batch: Feed) -> Arrays:
        from scipy.optimize import minimize

        start = np.concatenate([state[name].ravel() for name in self._shapes])
        options = {"maxiter": self._line_searches, "gtol": 0}
        best = minimize(self._evaluate, start, (batch,), "CG", jac=True, options=options)
        return self._unflatten(best.x.astype(start.dtype))

    def _evaluate(self, flat: Rows, batch: Feed) -> tuple[float, Rows]:
        outcome = self._engine.run(self._unflatten(flat) | self._gradients, batch)
        scores, y = outcome.outputs["scores"].astype(np.float64), batch.data["y"]
        if self._regression:
            loss: Any = np.square(scores - y).sum() / 2
        else:
            scores -= scores.max(axis=1, keepdims=True)
            loss = np.log(np.exp(scores).sum(axis=1)).sum() - (scores * y).sum()
        gradients = [outcome.state[f"{name}_gradient"].ravel() for name in self._shapes]
        return float(loss), np.concatenate(gradients)

    def _unflatten(self, flat: Rows) -> Arrays:
        parts = zip(self._shapes.items(), np.split(flat, self._ends[:-1]), strict=True)
        return {name: part.reshape(shape) for (name, shape), part in parts}
