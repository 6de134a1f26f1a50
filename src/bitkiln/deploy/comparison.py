"""Run a simulated trainer beside the model, and name the first difference."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from bitkiln.deploy.target import Simulation
from bitkiln.deploy.vectors import Vectors
from bitkiln.errors import ToolError
from bitkiln.graph.engine import Engine, Feed
from bitkiln.graph.program import Arrays, Program

Kind = Literal["state", "overflows", "prediction"]
_Trained = tuple[Arrays, Mapping[str, int]]
_FULL_COUNTER = 2**32 - 1


@dataclass(frozen=True)
class Mismatch:
    """`step` counts from 1. Both values are integer codes, or counts of overflows."""

    kind: Kind
    step: int
    tensor: str
    index: tuple[int, ...]
    expected: int
    actual: int
    actual_in: str = "the trainer"
    expected_in: str = "the model"

    def __str__(self) -> str:
        element = f"{self.tensor}{list(self.index)}"
        place = {
            "state": f"After step {self.step}, the code of {element}",
            "overflows": f"After step {self.step}, the overflow count of {self.tensor}",
            "prediction": f"Predicting batch {self.step}, the code of {element}",
        }[self.kind]
        actual = f"{self.actual} in {self.actual_in}"
        return f"{place} is {actual} but {self.expected} in {self.expected_in}."


@dataclass(frozen=True)
class Model:
    """The software run, in the shape of a `Simulation`."""

    program: Program

    @cached_property
    def _training(self) -> Engine:
        return _engine(self.program.training())

    @cached_property
    def _inference(self) -> Engine:
        return _engine(self.program.inference())

    def train(self, state: Arrays, feed: Feed) -> _Trained:
        outcome = self._training.run(state, feed)
        overflows = {name: seen.overflows for name, seen in outcome.observed.items()}
        return _widened(state | outcome.state), overflows

    def predict(self, state: Arrays, feed: Feed) -> Arrays:
        if not self.program.graph.outputs:
            return {}
        return _widened(self._inference.run(state, feed).outputs)

    def finish(self) -> Mapping[str, Any]:
        return {}


def _widened(arrays: Arrays) -> Arrays:
    return {name: codes.astype(np.int64) for name, codes in arrays.items()}


def _engine(program: Program) -> Engine:
    from bitkiln.training.engines import make_engine

    return make_engine(program)


def against_model(
    trainer: Simulation, model: Simulation, state: Arrays, feeds: Sequence[Feed]
) -> Mismatch | None:
    """Train through `feeds`, then predict the first batches of the last."""
    for feed in feeds:
        expected = model.train(state, feed)
        if found := _differs(expected, trainer.train(state, feed), feed):
            return _earliest(trainer, model, state, feed) or found
        state = expected[0]
    feed = _shortened(feeds[-1], 4)
    return _mispredicts(trainer, state, feed, model.predict(state, feed))


def against_vectors(model: Simulation, vectors: Vectors) -> Mismatch | None:
    """Whether stored vectors still say what the model does."""
    expected, feed = (vectors.expected, vectors.overflows), vectors.feed
    found = _differs(expected, model.train(vectors.initial, feed), feed)
    found = found or _mispredicts(model, vectors.expected, feed, vectors.predictions)
    return found and replace(found, actual_in="the model", expected_in="the golden vectors")


def _earliest(trainer: Simulation, model: Simulation, state: Arrays, feed: Feed) -> Mismatch | None:
    """Steps run back to back, as in use, so the first bad one is found by running fewer."""

    def after(steps: int) -> Mismatch | None:
        part = _shortened(feed, steps)
        return _differs(model.train(state, part), trainer.train(state, part), part)

    good, bad = 0, 1
    while bad < len(feed.rows) and not after(bad):
        good, bad = bad, min(2 * bad, len(feed.rows))
    return after(bisect_left(range(bad), True, good + 1, key=lambda steps: bool(after(steps))))


def _shortened(feed: Feed, steps: int) -> Feed:
    return replace(feed, rows=feed.rows[:steps])


def _differs(expected: _Trained, actual: _Trained, feed: Feed) -> Mismatch | None:
    step = feed.first_step + len(feed.rows)
    if found := _first_difference("state", step, expected[0], actual[0]):
        return found
    for name in {**expected[1], **actual[1]}:
        counts = [min(int(side[1].get(name, 0)), _FULL_COUNTER) for side in (expected, actual)]
        if counts[0] != counts[1]:
            return Mismatch("overflows", step, name, (), counts[0], counts[1])
    return None


def _mispredicts(
    trainer: Simulation, state: Arrays, feed: Feed, expected: Arrays
) -> Mismatch | None:
    if not expected:
        return None
    found = _first_difference("prediction", 0, expected, trainer.predict(state, feed))
    if found is None:
        return None
    batch, row = divmod(found.index[0], feed.rows.shape[1])
    return replace(found, step=batch + 1, index=(row, found.index[1]))


def _first_difference(kind: Kind, step: int, expected: Arrays, actual: Arrays) -> Mismatch | None:
    for name, codes in expected.items():
        if name not in actual or actual[name].shape != codes.shape:
            raise ToolError(f"The trainer did not give back all of {name}.")
        if (wrong := codes != actual[name]).any():
            index = tuple(int(n) for n in np.unravel_index(wrong.argmax(), wrong.shape))
            return Mismatch(kind, step, name, index, int(codes[index]), int(actual[name][index]))
    return None
