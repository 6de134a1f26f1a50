"""`build`: write an experiment's trainers into a folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bitkiln import __version__
from bitkiln.data import Dataset
from bitkiln.deploy import folder, vectors
from bitkiln.deploy.target import load_target
from bitkiln.deploy.trainers import Trainers
from bitkiln.training.experiment import ExperimentSource, Overrides

Figures = Mapping[str, Any]
Status = Callable[[str], None]


@dataclass(frozen=True)
class Build:
    """`stages` has each trainer's figures. The properties give the largest over all trainers."""

    target: str
    folder: Path
    files: tuple[str, ...]
    stages: Mapping[str, Figures]

    @property
    def cycles_per_step(self) -> int | None:
        """None for HLS, whose timing only Vitis can tell."""
        return largest(self.stages.values(), "cycles_per_step")

    @property
    def resources(self) -> dict[str, Any] | None:
        """What synthesis counted, if it ran."""
        counts = [stage["resources"] for stage in self.stages.values() if stage.get("resources")]
        return {key: largest(counts, key) for key in counts[0]} if counts else None

    def summary(self) -> dict[str, Any]:
        return {
            **sole(self.stages),
            "target": self.target,
            "folder": str(self.folder),
            "cycles_per_step": self.cycles_per_step,
            **({"resources": self.resources} if self.resources else {}),
            "stages": dict(self.stages),
            "files": list(self.files),
        }


def build(
    experiment: ExperimentSource,
    *,
    overrides: Overrides = None,
    out: str | os.PathLike[str] | None = None,
    to: str = "verilog",
    synth: bool = False,
    data: Dataset | None = None,
    status: Status | None = None,
) -> Build:
    """Write a trainer, `to` "verilog" or "hls", for each fixed-point stage.

    `out` is by default a folder under `runs/`. Building the same design again is fine; a different
    design there, or an edited file, is refused. `status` is told what is being done.
    """
    load_target(to)
    trainers = Trainers.of(experiment, overrides, data, to)
    return write(trainers, trainers.default_folder if out is None else Path(out), synth, status)


def write(trainers: Trainers, out: Path, synth: bool, status: Status | None) -> Build:
    folder.check(out, trainers.identity)  # before the slow part
    files: dict[str, str | bytes] = {}
    figures = {}
    for trainer in trainers.all:
        if status:
            status(f"{trainer.name}: generating{' and synthesizing' * synth}")
        generated = load_target(trainers.target).generate(trainer, synth=synth)
        own = {**generated.files, **vectors.to_files(trainer.program, trainer.golden)}
        files |= {trainers.prefix(trainer) + name: content for name, content in own.items()}
        figures[trainer.name] = dict(generated.figures)
    about = {"bitkiln": __version__, "experiment": trainers.experiment.name, "stages": figures}
    folder.write(out, trainers.identity, files, about)
    return Build(trainers.target, out, tuple(sorted(files)), figures)


def largest(figures: Iterable[Figures], key: str) -> int | None:
    found: list[int] = [each[key] for each in figures if each.get(key) is not None]
    return max(found, default=None)


def sole(stages: Mapping[str, Figures]) -> Figures:
    """The figures of a lone trainer, which then stand at the top of a summary too."""
    return next(iter(stages.values())) if len(stages) == 1 else {}
