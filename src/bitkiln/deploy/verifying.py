"""`verify`: simulate the files that `build` writes, and compare every bit with the model."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bitkiln.data import Dataset
from bitkiln.deploy import building, folder, vectors
from bitkiln.deploy.building import Figures, Status, largest, sole
from bitkiln.deploy.comparison import Mismatch, against_model, against_vectors
from bitkiln.deploy.target import Trainer, load_target
from bitkiln.deploy.trainers import Trainers
from bitkiln.errors import InputError, ToolError
from bitkiln.graph.nodes import Matmul
from bitkiln.training.experiment import ExperimentSource, Overrides
from bitkiln.training.run import Opening

MAX_STEPS = 1_000_000
_DEFAULT_STEPS = 20
_DEFAULT_PRODUCTS = 200_000_000  # a large model gets fewer steps, down to the golden ones


@dataclass(frozen=True)
class StageCheck:
    """`problem` says what went wrong, if anything; for a wrong value, so does `mismatch`."""

    problem: str | None = None
    mismatch: Mismatch | None = None
    figures: Figures = field(default_factory=dict)

    def summary(self) -> dict[str, Any]:
        return {
            **self.figures,
            "identical": self.problem is None,
            "problem": self.problem,
            "mismatch": self.mismatch and asdict(self.mismatch),
        }


@dataclass(frozen=True)
class Verification:
    """`folder` is None if the files were temporary. `edited` are those changed since `build`."""

    target: str
    folder: Path | None
    steps: int
    stages: Mapping[str, StageCheck]
    edited: tuple[str, ...] = ()

    @property
    def identical(self) -> bool:
        return all(stage.problem is None for stage in self.stages.values())

    @property
    def mismatch(self) -> Mismatch | None:
        return next((stage.mismatch for stage in self.stages.values() if stage.mismatch), None)

    @property
    def problem(self) -> str | None:
        return next((stage.problem for stage in self.stages.values() if stage.problem), None)

    @property
    def cycles_per_step(self) -> int | None:
        """As measured in the slowest trainer. None for HLS."""
        return largest((stage.figures for stage in self.stages.values()), "cycles_per_step")

    @property
    def predicted_cycles_per_step(self) -> int | None:
        return largest((s.figures for s in self.stages.values()), "predicted_cycles_per_step")

    def summary(self) -> dict[str, Any]:
        stages = {name: stage.summary() for name, stage in self.stages.items()}
        cycles = ("cycles_per_step", "predicted_cycles_per_step") * (self.target == "verilog")
        return {
            **sole(stages),
            "identical": self.identical,
            "steps": self.steps,
            **{key: getattr(self, key) for key in cycles},
            "problem": self.problem,
            "mismatch": self.mismatch and asdict(self.mismatch),
            "target": self.target,
            "folder": self.folder and str(self.folder),
            "edited": list(self.edited),
            "stages": stages,
        }


def verify(
    experiment: ExperimentSource,
    *,
    overrides: Overrides = None,
    out: str | os.PathLike[str] | None = None,
    to: str = "verilog",
    steps: int | None = None,
    simulator: str | None = None,
    headers: str | os.PathLike[str] | None = None,
    data: Dataset | None = None,
    status: Status | None = None,
) -> Verification:
    """Run each trainer for `steps` steps on the experiment's data, and check its golden vectors.

    An earlier build in `out` is checked as it is on disk, and otherwise one is written there.
    Without `out`, the same goes for `build`'s default folder, but a new build is temporary.
    `steps` is by default 20, or fewer for a large model. `headers` is the folder of `ap_fixed.h`.
    """
    load_target(to)
    if steps is not None and not (isinstance(steps, Integral) and 1 <= steps <= MAX_STEPS):
        raise InputError(f"steps is {steps!r}. Use a whole number from 1 to {MAX_STEPS:,}.")
    tools: dict[str, Any] = {"simulator": simulator}
    if headers is not None:
        if to != "hls":
            raise InputError("--headers is for --to hls.")
        tools["headers"] = Path(headers)
    trainers = Trainers.of(experiment, overrides, data, to)
    steps = int(steps or 0) or _default_steps(trainers)
    with TemporaryDirectory(prefix="bitkiln-") as temporary:
        place = trainers.default_folder if out is None else Path(out)
        manifest = folder.read(place)
        kept = place if manifest or out is not None else None
        if manifest:
            manifest.check_design(place, trainers.identity)
        else:
            place = building.write(trainers, kept or Path(temporary, "build"), False, status).folder
        edited = manifest.changed(place) if manifest else []
        checker = _Checker(trainers, place, Path(temporary), tools, edited, status)
        return Verification(to, kept, steps, checker.run(steps), tuple(edited))


def _default_steps(trainers: Trainers) -> int:
    products = sum(
        math.prod(node.shape) * node.depth
        for stage in trainers.stages
        for node in stage.program.training().graph.all(Matmul)
    )
    return min(max(_DEFAULT_PRODUCTS // (products + 1), vectors.GOLDEN_STEPS), _DEFAULT_STEPS)


@dataclass(frozen=True)
class _Checker:
    trainers: Trainers
    place: Path
    temporary: Path
    tools: Mapping[str, Any]
    edited: list[str]
    status: Status | None

    def run(self, steps: int) -> dict[str, StageCheck]:
        checks = {}
        for trainer, start in zip(self.trainers.all, self.trainers.openings(steps), strict=True):
            try:
                checks[trainer.name] = self._check(trainer, start, steps)
            except ToolError as error:
                checks[trainer.name] = StageCheck(str(error))
        return checks

    def _check(self, trainer: Trainer, start: Opening, steps: int) -> StageCheck:
        def say(text: str) -> None:
            if self.status:
                self.status(f"{trainer.name}: {text}")

        prefix, scratch = self.trainers.prefix(trainer), self.temporary / trainer.name
        own = self.place / prefix
        golden = vectors.read(trainer.program, own, trainer.golden)
        scratch.mkdir()
        say("compiling")
        simulation = load_target(self.trainers.target).simulate(trainer, own, scratch, **self.tools)
        say(f"simulating {steps:,} step{'s' * (steps > 1)}")
        model = self.trainers.models[trainer.name]
        found = against_model(simulation, model, start.state, start.feeds)
        if found := found or against_vectors(model, golden):
            return StageCheck(str(found), found)
        for name in self.edited:
            if name.startswith(f"{prefix}{vectors.FOLDER}/"):
                return StageCheck(f"{self.place / name} is not the golden vector that was built.")
        say("running the final checks")
        return StageCheck(figures=simulation.finish())
