"""The Verilog target: a synthesizable core, checked in RTL simulation."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bitkiln.deploy.target import Generated, Trainer
from bitkiln.deploy.verilog_files import companions
from bitkiln.errors import InputError, ToolError
from bitkiln.graph.engine import Feed
from bitkiln.graph.program import Arrays
from bitkiln.hardware import synthesis
from bitkiln.hardware.emission import verilog
from bitkiln.hardware.plan import Plan, plan
from bitkiln.hardware.simulation import SimulatedTrainer
from bitkiln.hls.toolchain import find_compiler


def generate(trainer: Trainer, *, synth: bool) -> Generated:
    planned, name = plan(trainer.program, trainer.experiment.hardware), _top(trainer)
    if synth and synthesis.can_route(planned):
        synthesis.require_router()
    figures = {
        "top": name,
        "lanes": list(planned.lanes),
        "cycles_per_step": planned.cycles_per_step,
        "clock_mhz": planned.clock_mhz,
        "estimated_resources": planned.resources.as_dict(),
    }
    try:
        source = verilog(planned.design, name)
        if synth:
            figures |= _synthesized(planned, name, source)
    except ToolError as error:
        raise InputError(str(error)) from None
    files = {f"{name}.v": source} | companions(planned, name, trainer.golden.steps, figures)
    return Generated(files, figures)


def simulate(
    trainer: Trainer, folder: Path, scratch: Path, *, simulator: str | None
) -> "_Simulation":
    planned, name = plan(trainer.program, trainer.experiment.hardware), _top(trainer)
    path = folder / f"{name}.v"
    if not path.is_file():
        raise ToolError(f"{path} is missing.")
    compiled = SimulatedTrainer(
        planned.design,
        name,
        path.read_bytes(),
        scratch,
        compiler=find_compiler(),
        simulator=simulator or "cxxrtl",
    )
    return _Simulation(compiled, planned.cycles_per_step)


def _top(trainer: Trainer) -> str:
    return f"{trainer.name}_trainer"


def _synthesized(planned: Plan, name: str, source: str) -> dict[str, Any]:
    with TemporaryDirectory(prefix="bitkiln-") as scratch:
        result = synthesis.synthesize(planned, name, source, Path(scratch))
        counted = result.resources.as_dict()
        over = [kind for kind, limit in planned.spec.budget.items() if counted[kind] > limit]
        figures: dict[str, Any] = {"resources": counted, "over_budget": over}
        if synthesis.can_route(planned):
            figures["routed_mhz"] = synthesis.route(planned, result)
    return figures


@dataclass(frozen=True)
class _Simulation:
    compiled: SimulatedTrainer
    predicted_cycles: int

    def train(self, state: Arrays, feed: Feed) -> tuple[Arrays, Mapping[str, int]]:
        return self.compiled.train(state, feed)

    def predict(self, state: Arrays, feed: Feed) -> Arrays:
        return self.compiled.predict(state, feed)

    def finish(self) -> Mapping[str, Any]:
        measured = self.compiled.cycles_per_step()
        if measured != self.predicted_cycles:
            raise ToolError(
                f"A step takes {measured:,} cycles, but the schedule has {self.predicted_cycles:,}."
            )
        return {"cycles_per_step": measured, "predicted_cycles_per_step": self.predicted_cycles}
