"""`inspect`: what an experiment would compute, store and build, without training it."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from bitkiln.arithmetic.formats import Fixed
from bitkiln.data import describe
from bitkiln.errors import InputError
from bitkiln.graph import nodes
from bitkiln.graph.program import Program
from bitkiln.training.experiment import Experiment, ExperimentSource, Overrides, load_experiment
from bitkiln.training.stages import Stage, resolved, stages


@dataclass(frozen=True)
class SignalInfo:
    """`used_bits` is what the signal's inferred range needs; a sigmoid leaves most unused."""

    stage: str
    name: str
    role: str
    shape: tuple[int, int]
    format: str
    bits: int
    used_bits: int
    min: float | None
    max: float | None
    step: float | None
    stored: bool


@dataclass(frozen=True)
class CoefficientInfo:
    """The first and last values that were asked for, and what the format makes of them."""

    stage: str
    name: str
    requested: tuple[float, ...]
    realised: tuple[float, ...]


@dataclass(frozen=True)
class StageInfo:
    """`hardware` is the plan's summary, or why there can be none."""

    name: str
    steps: int
    parameters: int
    stored_bits: int
    macs_per_step: int
    hardware: dict[str, Any] | str


@dataclass(frozen=True)
class Inspection:
    experiment: Experiment
    stages: tuple[StageInfo, ...]
    signals: tuple[SignalInfo, ...]
    coefficients: tuple[CoefficientInfo, ...]

    def summary(self) -> dict[str, Any]:
        """What `bitkiln inspect --json` prints."""
        return {
            "parameters": self.stages[-1].parameters,
            "stages": [asdict(stage) for stage in self.stages],
            "signals": [asdict(signal) for signal in self.signals],
            "coefficients": [asdict(coefficient) for coefficient in self.coefficients],
        }

    def __repr__(self) -> str:
        parameters = self.stages[-1].parameters
        return f"<Inspection: {len(self.signals)} signals, {parameters:,} parameters>"

    def _repr_html_(self) -> str:
        import polars as pl

        with pl.Config(tbl_rows=-1):
            return pl.DataFrame(self.summary()["signals"])._repr_html_()


def inspect(experiment: ExperimentSource, *, overrides: Overrides = None) -> Inspection:
    loaded = load_experiment(experiment, overrides)
    layout = describe(loaded.data)
    found = stages(loaded, layout)
    return Inspection(
        resolved(loaded, layout),
        tuple(_stage_info(stage, loaded) for stage in found),
        tuple(signal for stage in found for signal in _signals(stage)),
        tuple(coefficient for stage in found for coefficient in _coefficients(stage)),
    )


def _kept_states(stage: Stage) -> list[nodes.State]:
    graph = stage.program.graph
    # Conjugate gradient's updated states only carry gradients to the host.
    return [s for s in graph.all(nodes.State) if stage.kind != "cg" or s not in graph.updates]


def _stage_info(stage: Stage, experiment: Experiment) -> StageInfo:
    program, states = stage.program, _kept_states(stage)
    products = program.training().graph.all(nodes.Matmul)
    return StageInfo(
        stage.name,
        stage.steps,
        sum(math.prod(state.shape) for state in states if state.signal.role != "velocity"),
        sum(math.prod(state.shape) * program.formats[state.name].bits for state in states),
        sum(math.prod(product.shape) * product.depth for product in products),
        _hardware(program, experiment),
    )


def _hardware(program: Program, experiment: Experiment) -> dict[str, Any] | str:
    from bitkiln.hardware.plan import plan

    try:
        return plan(program, experiment.hardware).summary()
    except InputError as refusal:
        return str(refusal)


def _signals(stage: Stage) -> list[SignalInfo]:
    program, stored = stage.program, _kept_states(stage)
    found: dict[str, SignalInfo] = {}
    for node in program.graph.all(nodes.Named):
        chosen = program.formats[node.name]
        fixed = chosen if isinstance(chosen, Fixed) else None
        info = SignalInfo(
            stage.name,
            node.name,
            node.signal.role,
            node.shape,
            str(chosen),
            chosen.bits,
            program.spans[node].codes.bits if fixed else chosen.bits,
            fixed.min if fixed else None,
            fixed.max if fixed else None,
            fixed.step if fixed else None,
            node in stored,
        )
        if node.name not in found or info.stored:  # a state shares its name with its update
            found[node.name] = info
    return list(found.values())


def _coefficients(stage: Stage) -> list[CoefficientInfo]:
    program, found = stage.program, []
    for node in program.graph.all(nodes.Coefficient):
        requested = tuple(dict.fromkeys((node.at(0), node.at(-1))))
        realised = program.formats[node.name].decode(program.encode(node.name, requested))
        found.append(CoefficientInfo(stage.name, node.name, requested, tuple(realised.tolist())))
    for value, constant in {c.value: c for c in program.graph.all(nodes.Const)}.items():
        span = program.spans.get(constant)
        if span and (kept := math.ldexp(span.codes.low, -span.frac_bits)) != value:
            found.append(CoefficientInfo(stage.name, "constant", (value,), (kept,)))
    return found
