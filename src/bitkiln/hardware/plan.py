"""The trainer for a program and a budget: its size, timing and cost, without building it."""

from dataclasses import dataclass
from typing import Any

from bitkiln.graph.nodes import State
from bitkiln.graph.program import Program
from bitkiln.hardware.design import Design
from bitkiln.hardware.resources import Resources, datapath
from bitkiln.hardware.sizing import choose
from bitkiln.hardware.spec import HardwareSpec
from bitkiln.hardware.timing import Lanes, Run
from bitkiln.hardware.transfers import WORD_BITS


@dataclass(frozen=True)
class Locks:
    """How long a layer waits, in cycles.

    `forward` runs from the start of the step until the layer's input is ready. From the end of
    its forward pass, `backward` runs until its gradient is ready and `update` until its update
    starts.
    """

    forward: int
    backward: int
    update: int


@dataclass(frozen=True, eq=False)
class Plan:
    """`resources` is an estimate of what Yosys will count. `clock_mhz` is a target."""

    spec: HardwareSpec
    design: Design

    @property
    def lanes(self) -> Lanes:
        """The rows and columns of each engine's array."""
        return self.design.array

    @property
    def cycles_per_step(self) -> int:
        return self.design.cycles_per_step

    @property
    def resources(self) -> Resources:
        return self.design.resources

    @property
    def clock_mhz(self) -> float:
        return self.spec.clock_mhz or self.spec.family.clock_mhz

    @property
    def seconds_per_step(self) -> float:
        return self.cycles_per_step / self.clock_mhz / 1e6

    @property
    def startup_cycles(self) -> int:
        """Loading the state and the first batch, at a word a cycle."""
        return self.design.transfers.state.words + self.design.transfers.batch.words

    @property
    def runs(self) -> list[Run]:
        """The kernels of a training step, in the order in which they start."""
        runs = (run for run in self.design.timeline.runs if run.job.training)
        return sorted(runs, key=lambda run: run.start)

    @property
    def engines(self) -> int:
        return sum(unit.arithmetic is not None for unit in self.design.units)

    @property
    def utilisation(self) -> float:
        """The share of the lanes' cycles that go into matrix products."""
        useful = sum(
            run.job.kernel.shape[0] * run.job.kernel.shape[1] * product.depth
            for run in self.runs
            for product in run.job.products
            if product.left.node and product.right.node
        )
        lanes = self.engines * self.lanes[0] * self.lanes[1]
        return useful / (lanes * self.cycles_per_step) if lanes else 0.0

    @property
    def locks(self) -> dict[str, Locks]:
        """By the name of each matrix that is multiplied with and then updated."""
        runs, found = self.runs, {}
        written = {node: run for run in runs for node in run.job.stores}
        for forward in runs:
            for state in forward.job.kernel.operands:
                if isinstance(state, State) and state in written and state.name not in found:
                    update = written[state]
                    inputs = (n for n in update.job.kernel.reads if not isinstance(n, State))
                    known = max((written[n].finish for n in inputs if n in written), default=0)
                    found[state.name] = Locks(
                        forward.ready - runs[0].start,
                        max(known - forward.finish, 0),
                        max(update.start - forward.finish, 0),
                    )
        return found

    def summary(self) -> dict[str, Any]:
        design = self.design
        batch_bytes = design.transfers.batch.words * WORD_BITS // 8
        lanes = [unit.arithmetic for unit in design.units if unit.arithmetic]
        return {
            "device": self.spec.device,
            "clock_mhz": self.clock_mhz,
            "lanes": list(self.lanes),
            "engines": self.engines,
            "dsp_per_lane": max(
                (datapath(a.multiplier, design.family).dsp for a in lanes), default=0
            ),
            "cycles_per_step": self.cycles_per_step,
            "steps_per_second": 1 / self.seconds_per_step,
            "utilisation": self.utilisation,
            "startup_cycles": self.startup_cycles,
            "input_bytes_per_step": batch_bytes,
            "input_bytes_per_second": batch_bytes / self.seconds_per_step,
            "locks": {name: vars(locks) for name, locks in self.locks.items()},
            "resources": self.resources.as_dict(),
            "resources_by_part": {part: cost.as_dict() for part, cost in design.costs.items()},
            "budget": self.spec.budget,
            "schedule": [
                {
                    "kernel": run.job.name,
                    "unit": run.unit.name,
                    "start": run.start,
                    "finish": run.finish,
                    "tail_lanes": run.walk.lanes,
                }
                for run in self.runs
            ],
        }


def plan(program: Program, spec: HardwareSpec | None = None) -> Plan:
    """Size and schedule a trainer. Raises `InputError` if none fits or one cannot be built."""
    spec = spec or HardwareSpec()
    return Plan(spec, choose(program, spec))
