"""The trainers of an experiment, one for each fixed-point stage, and what identifies them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from hashlib import sha256
from pathlib import Path

import numpy as np

from bitkiln.data import Dataset
from bitkiln.deploy import vectors
from bitkiln.deploy.comparison import Model
from bitkiln.deploy.folder import Identity
from bitkiln.deploy.target import Trainer
from bitkiln.errors import InputError
from bitkiln.graph.nodes import Named
from bitkiln.graph.program import Program
from bitkiln.training.experiment import Experiment, ExperimentSource, Overrides
from bitkiln.training.run import Opening, default_folder, opening, prepare
from bitkiln.training.stages import Stage

# The rest of a node is the host's business: its schedule and its initial values.
_CIRCUIT_FIELDS = ("shape", "one_hot", "value", "stream", "form", "kind", "axis", "function")


@dataclass(frozen=True)
class Trainers:
    experiment: Experiment
    dataset: Dataset
    stages: list[Stage]
    target: str

    @classmethod
    def of(
        cls, source: ExperimentSource, overrides: Overrides, data: Dataset | None, target: str
    ) -> Trainers:
        prepared = prepare(source, overrides, data)
        stages = [stage for stage in prepared.stages if not stage.program.float_format]
        if not stages:
            raise InputError(
                "This experiment trains in floating point, and a trainer needs fixed point. "
                "Add --set numerics.default=Q6.13 --set numerics.sigmoid=pla1, or run `search`."
            )
        return cls(prepared.experiment, prepared.dataset, stages, target)

    def openings(self, steps: int) -> Iterator[Opening]:
        names = {stage.name for stage in self.stages}
        return (o for o in opening(self.experiment, steps, self.dataset) if o.stage.name in names)

    @cached_property
    def models(self) -> dict[str, Model]:
        return {stage.name: Model(stage.program) for stage in self.stages}

    @cached_property
    def all(self) -> list[Trainer]:
        found = []
        for stage, start in zip(self.stages, self.openings(vectors.GOLDEN_STEPS), strict=True):
            golden = vectors.record(
                stage.program, self.models[stage.name], start.state, start.feeds
            )
            found.append(Trainer(stage.name, stage.program, self.experiment, golden))
        return found

    def prefix(self, trainer: Trainer) -> str:
        """Several trainers get a folder each."""
        return f"{trainer.name}/" if len(self.stages) > 1 else ""

    @cached_property
    def identity(self) -> Identity:
        circuits = [[stage.name, _circuit(stage.program)] for stage in self.stages]
        design = json.dumps([circuits, self.experiment.hardware.model_dump()], sort_keys=True)
        stimulus = sha256()
        for trainer in self.all:
            golden, feed = trainer.golden, trainer.golden.feed
            for codes in {
                "": feed.seed,
                **golden.initial,
                **feed.data,
                **feed.coefficients,
            }.values():
                stimulus.update(np.asarray(codes, "<i8").tobytes())
        return Identity(self.target, sha256(design.encode()).hexdigest(), stimulus.hexdigest())

    @property
    def default_folder(self) -> Path:
        key = sha256((self.identity.design + self.identity.stimulus).encode()).hexdigest()
        return default_folder(self.experiment, f"{self.target}-{key[:8]}")


def _circuit(program: Program) -> list[object]:
    """All that shapes a trainer, and nothing that it can be told at run time."""
    graph = program.graph
    numbers = {node: number for number, node in enumerate(graph.nodes)}
    operations = [
        [
            type(node).__name__,
            [node.name, node.signal.role] if isinstance(node, Named) else None,
            [numbers[arg] for arg in node.args],
            [getattr(node, field.name) for field in fields(node) if field.name in _CIRCUIT_FIELDS],
        ]
        for node in graph.nodes
    ]
    settings = program.numerics.model_dump(
        exclude={"default", "rounding", "overflow", *program.numerics.formats}
    )
    formats = {name: str(chosen) for name, chosen in program.formats.items()}
    return [operations, formats, settings, {k: numbers[v] for k, v in graph.outputs.items()}]
