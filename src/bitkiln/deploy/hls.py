"""The HLS target: C++ for Vitis HLS, checked in C simulation."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bitkiln.deploy.target import Generated, Trainer
from bitkiln.errors import InputError
from bitkiln.hls import design
from bitkiln.hls.lanes import Lanes, affordable
from bitkiln.hls.simulation import CSimulation


def generate(trainer: Trainer, *, synth: bool) -> Generated:
    spec = trainer.experiment.hardware
    if synth:
        raise InputError("--synth is for --to verilog. To synthesize the C++, run its run_hls.tcl.")
    if spec.target.family == "ecp5":
        raise InputError(
            f"Vitis HLS does not build for the {spec.device}. "
            "Set hardware.device to an AMD part, or use --to verilog."
        )
    lanes = spec.lanes or _planned_lanes(trainer)
    clock_mhz = spec.clock_mhz or spec.family.clock_mhz
    project = design.Project(
        _top(trainer), lanes, spec.target.part, clock_mhz, trainer.golden.steps
    )
    figures = {"top": project.top, "lanes": list(lanes)}
    return Generated(design.generate(trainer.program, project), figures)


def simulate(
    trainer: Trainer,
    folder: Path,
    scratch: Path,
    *,
    simulator: str | None,
    headers: Path | None = None,
) -> "_Simulation":
    if simulator is not None:
        raise InputError("--simulator is for --to verilog. To choose the C++ compiler, set CXX.")
    compiled = CSimulation(trainer.program, _top(trainer), folder, scratch, headers)
    return _Simulation(compiled, trainer.golden.steps)


def _planned_lanes(trainer: Trainer) -> Lanes:
    from bitkiln.hardware.plan import plan

    spec = trainer.experiment.hardware
    return affordable(trainer.program, plan(trainer.program, spec).lanes, spec.budget["dsp"])


def _top(trainer: Trainer) -> str:
    return f"{trainer.name}_trainer"


class _Simulation:
    def __init__(self, compiled: CSimulation, golden_steps: int) -> None:
        self.train, self.predict = compiled.train, compiled.predict
        self._compiled, self._golden_steps = compiled, golden_steps

    def finish(self) -> Mapping[str, Any]:
        self._compiled.run_test_bench(self._golden_steps)
        return {}
