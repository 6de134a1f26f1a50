"""A trained model: everything that predicting needs, and nothing that it must execute."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitkiln.data import Dataset, Scaling
from bitkiln.data.spec import Task
from bitkiln.errors import InputError
from bitkiln.graph import nodes
from bitkiln.graph.engine import Engine, Feed
from bitkiln.graph.numerics import Numerics
from bitkiln.graph.program import Arrays, Program, bind
from bitkiln.graph.storage import graph_from_json, graph_to_json
from bitkiln.training.encoding import Codes, EncodedRows, Rows
from bitkiln.training.engines import EngineName, make_engine

_CHUNK_ELEMENTS = 1 << 20


class Predictor:
    """One output of a program, for any number of rows."""

    def __init__(
        self, program: Program, output: str, engine: EngineName = "native", threads: int = 1
    ) -> None:
        self.program = program.inference(output)
        self.output = output
        self._node = program.graph.outputs[output]
        if any(source.name == "y" for source in self.program.graph.all(nodes.Input)):
            raise InputError(f"The rule's output {output!r} reads step.y, unknown when predicting.")
        self.format = program.formats[self._node.name]
        self.width = self._node.shape[1]
        self._engine: Engine = make_engine(self.program, engine, threads)

    def chunks(self, state: Arrays, x: Codes) -> Iterator[tuple[slice, NDArray[np.float64]]]:
        """The output's real values for the codes `x`, some rows at a time."""
        batch = self._node.shape[0]
        size = max(_CHUNK_ELEMENTS // (max(x.shape[1], self.width) * batch), 1) * batch
        coefficients = self.program.coefficients(epoch=-1)
        for start in range(0, len(x), size):
            count = min(size, len(x) - start)
            rows = np.minimum(np.arange(-(-count // batch) * batch), count - 1)
            data = {"x": x[start : start + count]}
            feed = Feed(data, rows.reshape(-1, batch), coefficients, first_step=start // batch)
            codes = self._engine.run(state, feed).outputs[self.output][:count]
            yield slice(start, start + count), self.format.decode(codes)

    def __call__(self, state: Arrays, x: Codes) -> NDArray[np.float64]:
        values = np.empty((len(x), self.width))
        for rows, chunk in self.chunks(state, x):
            values[rows] = chunk
        return values


@dataclass(frozen=True, eq=False)
class Model:
    """`state` holds codes. `program` is the whole step; its outputs are what the model gives."""

    program: Program
    state: Arrays
    task: Task
    scaling: Scaling
    target_scaling: Scaling | None
    label_names: tuple[str, ...]
    feature_names: tuple[str, ...] | None

    @classmethod
    def of(cls, program: Program, state: Arrays, dataset: Dataset) -> Model:
        names = dataset.label_names, dataset.feature_names
        return cls(program, state, dataset.task, dataset.scaling, dataset.target_scaling, *names)

    @property
    def features(self) -> int:
        return next(x.shape[1] for x in self.program.graph.all(nodes.Input) if x.name == "x")

    def output(self, name: str, raw_rows: Rows) -> NDArray[np.float64]:
        """An output of the rule, such as `"prediction"`, for unscaled rows."""
        if name not in self._predictors:
            self._predictors[name] = Predictor(self.program, name)
        x = EncodedRows(raw_rows, self.scaling.apply, self.program.formats["x"], compact=False)
        return self._predictors[name](self.state, x)

    def to_json(self) -> dict[str, Any]:
        """All but the state."""
        return {
            "graph": graph_to_json(self.program.graph),
            "numerics": self.program.numerics.model_dump(mode="json"),
            "task": self.task,
            "scaling": self.scaling.to_json(),
            "target_scaling": self.target_scaling and self.target_scaling.to_json(),
            "label_names": self.label_names,
            "feature_names": self.feature_names,
        }

    @classmethod
    def from_json(cls, data: dict[str, Any], weights: Arrays) -> Model:
        """`weights` holds real values."""
        program = bind(graph_from_json(data["graph"]), Numerics.model_validate(data["numerics"]))
        states = [state.name for state in program.graph.all(nodes.State)]
        return cls(
            program,
            {name: program.encode(name, weights[name]) for name in states if name in weights},
            data["task"],
            Scaling.from_json(data["scaling"]),
            data["target_scaling"] and Scaling.from_json(data["target_scaling"]),
            tuple(data["label_names"]),
            data["feature_names"] and tuple(data["feature_names"]),
        )

    @cached_property
    def _predictors(self) -> dict[str, Predictor]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        """Compiled code stays behind when a model is copied or sent to another process."""
        return {key: value for key, value in vars(self).items() if key != "_predictors"}
