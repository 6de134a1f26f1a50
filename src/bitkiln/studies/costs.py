"""What a set of formats costs: bits of memory, or a device's DSPs, RAMs and LUTs."""

import math
from collections.abc import Sequence
from typing import Any

from bitkiln.arithmetic.approximations import Table
from bitkiln.errors import InputError
from bitkiln.graph import nodes
from bitkiln.graph.lowering import lower
from bitkiln.graph.program import Program
from bitkiln.hardware.plan import plan
from bitkiln.hardware.spec import HardwareSpec

_UNLIMITED = 1 << 40


def stored_bits(programs: Sequence[Program]) -> int:
    """Of the states, the batch, the named values that pass between kernels, and the tables."""
    total = 0
    for program in programs:
        graph = program.training().graph
        kept = {node for kernel in lower(graph) for node in kernel.reads} | set(graph.updates)
        for node in graph.nodes:
            if node in kept and isinstance(node, nodes.Named):
                total += math.prod(node.shape) * program.formats[node.name].bits
        for node in graph.all(nodes.Apply):
            # The exact sigmoid is an ideal to compare with, not a table that anyone would store.
            ideal = node.function == "sigmoid" and program.numerics.sigmoid == "exact"
            if isinstance(table := program.approximations.get(node), Table) and not ideal:
                total += len(table.entries) * table.interval.bits
    return total


def weight_bits(programs: Sequence[Program]) -> int:
    """The widest weight; for a rule that gives no state that role, the widest state."""
    states = [(p, state) for p in programs for state in p.graph.all(nodes.State)]
    weights = [(p, state) for p, state in states if state.signal.role == "weight"]
    return max(program.formats[state.name].bits for program, state in weights or states)


def hardware_figures(program: Program, spec: HardwareSpec) -> dict[str, Any]:
    """Nothing for a program that has no trainer."""
    try:
        planned = plan(program, spec)
    except InputError:
        return {}
    timing = {name: getattr(planned, name) for name in ("cycles_per_step", "seconds_per_step")}
    return timing | planned.resources.as_dict()


class DeviceCost:
    """The area in LUTs, scaled to equal speed, on the arrays that suit the `first` programs.

    The array is held still because the planner would spend any saving on a larger one.
    """

    def __init__(self, first: Sequence[Program], spec: HardwareSpec) -> None:
        roomy = spec.model_copy(update={f"max_{n}": _UNLIMITED for n in ("bram36", "lut", "ff")})
        plans = [plan(program, roomy) for program in first]
        self._cycles = [planned.cycles_per_step for planned in plans]
        self._specs = [
            roomy.model_copy(update={"lanes": planned.lanes, "max_dsp": _UNLIMITED})
            for planned in plans
        ]

    def __call__(self, programs: Sequence[Program]) -> int:
        plans = map(plan, programs, self._specs)
        return round(
            sum(
                planned.resources.area * planned.cycles_per_step / cycles
                for planned, cycles in zip(plans, self._cycles, strict=True)
            )
        )
