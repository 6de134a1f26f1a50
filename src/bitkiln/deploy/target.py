"""What `build` and `verify` ask of a target. `deploy/<name>.py` fulfils `Target` as a module."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

from bitkiln.errors import InputError, suggestion

if TYPE_CHECKING:
    from bitkiln.deploy.vectors import Vectors
    from bitkiln.graph.engine import Feed
    from bitkiln.graph.program import Arrays, Program
    from bitkiln.training.experiment import Experiment

TARGETS = ("verilog", "hls")


@dataclass(frozen=True)
class Trainer:
    """One fixed-point stage of an experiment. `program` has both its updates and its outputs."""

    name: str
    program: Program
    experiment: Experiment
    golden: Vectors


@dataclass(frozen=True)
class Generated:
    """Files by relative path, and JSON figures: `cycles_per_step`, and `resources` if synthesized.

    The golden vectors are added by the caller, under `vectors/`.
    """

    files: Mapping[str, str | bytes]
    figures: Mapping[str, Any] = field(default_factory=dict)


class Simulation(Protocol):
    """A compiled trainer. Each call starts afresh: load `state`, clear the counters, run `feed`."""

    def train(self, state: Arrays, feed: Feed) -> tuple[Arrays, Mapping[str, int]]:
        """The state read back, and the overflows by signal. A signal left out counts as 0."""

    def predict(self, state: Arrays, feed: Feed) -> Arrays:
        """Each output, with the batches one below another."""

    def finish(self) -> Mapping[str, Any]:
        """Called once, if all bits agreed: make any last check, and give the JSON figures.

        For Verilog they are `cycles_per_step` and `predicted_cycles_per_step`.
        """


class Target(Protocol):
    def generate(self, trainer: Trainer, *, synth: bool) -> Generated:
        """The same trainer gives the same files. What cannot be built raises `InputError`."""

    def simulate(
        self, trainer: Trainer, folder: Path, scratch: Path, *, simulator: str | None
    ) -> Simulation:
        """Compile the sources in `folder` as they are on disk, writing only to `scratch`.

        A missing tool or an unknown `simulator` raises `InputError`. Sources that do not compile,
        here, or misbehave, later, raise `ToolError`: a failed check.
        """


def load_target(name: str) -> Target:
    if name not in TARGETS:
        raise InputError(f"Unknown target {name!r}. {suggestion(str(name), TARGETS)}")
    return cast(Target, import_module(f"bitkiln.deploy.{name}"))
