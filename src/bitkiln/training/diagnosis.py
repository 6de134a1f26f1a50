"""What each signal did, and whether training diverged or stood still, and why."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from bitkiln.arithmetic.formats import Fixed
from bitkiln.graph import nodes
from bitkiln.training.progress import StageProgress
from bitkiln.training.stages import Stage

Status = Literal["ok", "diverged", "stalled"]

_WORSE = 1.5  # a loss this many times the first one has diverged
_RELAPSE = 0.5  # so has one that gave back this share of its gain
_BETTER = 0.98  # a loss above this share of the first one has not moved
_MOSTLY = 0.9
_UPDATE_ROLES = ("update", "velocity")


@dataclass(frozen=True)
class SignalReport:
    """`low` and `high` are taken before overflow handling, so they show the range that is needed.

    `vanished` is the share of the non-zero values, or of a state's updates, that were lost.
    """

    name: str
    role: str
    format: str
    low: float
    high: float
    overflows: int
    vanished: float

    @property
    def int_bits_needed(self) -> int:
        """With a sign bit."""
        return math.frexp(max(self.high, -self.low))[1] + 1


def signal_reports(stage: Stage, progress: StageProgress) -> tuple[SignalReport, ...]:
    roles = {node.name: node.signal.role for node in stage.program.graph.all(nodes.Named)}
    return tuple(
        SignalReport(
            name,
            role,
            str(stage.program.formats[name]),
            seen.low,
            seen.high,
            seen.overflows,
            seen.vanished / max(seen.offered, 1),
        )
        for name, role in roles.items()
        if (seen := progress.observed.get(name))
    )


def diagnose(stage: Stage, progress: StageProgress) -> tuple[Status, str]:
    key = "train_reconstruction_error" if stage.kind == "rbm" else "train_loss"
    measure = "reconstruction error" if stage.kind == "rbm" else "training loss"
    losses = [point[key] for point in progress.curve]
    first, last = losses[0], losses[-1]
    signals = signal_reports(stage, progress)
    overflow, vanishing = _overflow_cause(stage, signals), _vanishing_cause(stage, signals)
    too_fast = overflow or "The learning rate is probably too high."
    if not math.isfinite(last) or not all(np.isfinite(v).all() for v in progress.state.values()):
        return "diverged", f"Training diverged: values became infinite or NaN. {too_fast}"
    if progress.step == 0:
        return "ok", "No steps were asked for."
    lowest, idle = min(losses), min(first, progress.trivial_loss)
    ceiling = max(first, progress.trivial_loss if math.isfinite(progress.trivial_loss) else 0)
    relapsed = lowest < ceiling / 2 and last - lowest > _RELAPSE * (ceiling - lowest)
    flat = last > _BETTER * idle
    if last > _WORSE * ceiling or relapsed or (flat and overflow and not vanishing):
        course = f"the {measure} went from {lowest:.3g} to {last:.3g}"
        kept = f" The weights of step {progress.best_step:,} were kept."
        return (
            "diverged",
            f"Training diverged: {course}. {too_fast}{kept * bool(stage.settings.early_stop)}",
        )
    if flat:
        course = f"the {measure} went from {first:.3g} to {last:.3g} in {progress.step:,} steps"
        cause = vanishing or "Train for longer, or try another learning rate."
        return "stalled", f"Training stood still: {course}. {cause}"
    fell = f"The {measure} fell from {first:.3g} to {last:.3g}."
    return "ok", " ".join(filter(None, [fell, overflow]))


def _overflow_cause(stage: Stage, signals: tuple[SignalReport, ...]) -> str:
    worst = max(signals, key=lambda signal: signal.overflows, default=None)
    if worst is None or not worst.overflows:
        return ""
    chosen = stage.program.formats[worst.name]
    assert isinstance(chosen, Fixed)
    remedy = f"it needs {worst.int_bits_needed - (not chosen.signed)} integer bits"
    if worst.low < 0 and not chosen.signed:
        remedy = "it needs a signed format"
    elif chosen.overflow in ("wrap", "zero"):
        remedy += ' or overflow = "saturate"'
    return (
        f"{worst.name} overflowed {worst.format} {worst.overflows:,} times "
        f"(it ran from {worst.low:.3g} to {worst.high:.3g}); {remedy}."
    )


def _vanishing_cause(stage: Stage, signals: tuple[SignalReport, ...]) -> str:
    program = stage.program
    if stage.kind != "cg" and not stage.settings.learning_rate:
        return "The learning rate is 0."
    for node in program.graph.all(nodes.Coefficient):
        if node.schedule.any() and not program.encode(node.name, node.schedule).any():
            return (
                f"The coefficient {node.name} ({node.schedule.max():.3g}) rounds to 0 in "
                f"{program.formats[node.name]}; give it more fraction bits."
            )
    states = {state.name for state in program.graph.updates}
    suspects = [s for s in signals if s.name in states or s.role in (*_UPDATE_ROLES, "gradient")]
    worst = max(suspects, key=lambda signal: signal.vanished, default=None)
    if worst is None or worst.vanished < _MOSTLY or "stochastic" in worst.format:
        return ""
    return (
        f"{worst.vanished:.1%} of the updates in {worst.name} rounded to nothing in "
        f"{worst.format}; add fraction bits or use stochastic rounding."
    )
