"""A finished run."""

from __future__ import annotations

import hashlib
import html
import math
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bitkiln.graph.program import Arrays
from bitkiln.training.diagnosis import SignalReport, Status, diagnose, signal_reports
from bitkiln.training.experiment import Experiment
from bitkiln.training.model import Model
from bitkiln.training.progress import StageProgress
from bitkiln.training.stages import Stage

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class StageResult:
    """`kept_step` is the step whose weights the stage ended with; an early stop rolls it back."""

    name: str
    steps: int
    kept_step: int
    steps_per_epoch: int
    train_seconds: float
    status: Status
    diagnosis: str
    signals: tuple[SignalReport, ...]
    curve: tuple[dict[str, float], ...]

    @classmethod
    def of(cls, stage: Stage, progress: StageProgress) -> StageResult:
        return cls(
            stage.name,
            progress.step,
            progress.best_step,
            stage.steps_per_epoch,
            progress.seconds,
            *diagnose(stage, progress),
            signal_reports(stage, progress),
            tuple(progress.curve),
        )

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> StageResult:
        signals = tuple(SignalReport(**_nan_for_null(signal)) for signal in data["signals"])
        curve = tuple(map(_nan_for_null, data["curve"]))
        return replace(cls(**data), signals=signals, curve=curve)

    def to_json(self) -> dict[str, Any]:
        return json_safe(asdict(self))  # type: ignore[no-any-return]

    def metrics_at(self, step: int) -> dict[str, float]:
        point = next((point for point in self.curve if point["step"] == step), {})
        return {key: value for key, value in point.items() if key not in ("step", "epoch")}


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """`weights` holds real values. Those of a DBN's RBMs are named like `rbm1.weight`."""

    experiment: Experiment
    stages: tuple[StageResult, ...]
    weights: Arrays
    model: Model
    folder: Path | None = None

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages)

    @property
    def train_seconds(self) -> float:
        return sum(stage.train_seconds for stage in self.stages)

    @cached_property
    def metrics(self) -> dict[str, float]:
        """Errors and losses of the final weights."""
        last, train = self.stages[-1], self.experiment.train
        metrics = last.metrics_at(last.kept_step)
        for split in ("train", "validation", "test"):  # the last one present wins
            if f"{split}_reconstruction_error" in metrics:
                metrics["reconstruction_error"] = metrics[f"{split}_reconstruction_error"]
        if self.experiment.model.kind == "dbn" and train.method == "cg" and train.top_layer_epochs:
            frozen = last.metrics_at(train.top_layer_epochs * last.steps_per_epoch)
            metrics |= {f"frozen_{k}": v for k, v in frozen.items() if k.endswith("_error")}
        return metrics

    @property
    def test_error(self) -> float | None:
        return self.metrics.get("test_error")

    @property
    def status(self) -> Status:
        return self._telling.status

    @property
    def diagnosis(self) -> str:
        prefix = f"{self._telling.name}: " if len(self.stages) > 1 else ""
        return prefix + self._telling.diagnosis

    @cached_property
    def weights_sha256(self) -> str:
        digest = hashlib.sha256()
        for name, values in sorted(self.weights.items()):
            digest.update(f"{name} {values.shape}".encode())
            digest.update(values.astype("<f8").tobytes())
        return digest.hexdigest()

    @property
    def curves(self) -> pl.DataFrame:
        import polars as pl

        return pl.DataFrame(self.curve_rows(), infer_schema_length=None)

    def curve_rows(self) -> list[dict[str, Any]]:
        return [{"stage": stage.name, **point} for stage in self.stages for point in stage.curve]

    def summary(self) -> dict[str, Any]:
        """What `bitkiln train --json` prints."""
        stages = [asdict(stage) for stage in self.stages]
        for stage in stages:
            del stage["curve"]
        return json_safe(  # type: ignore[no-any-return]
            {
                "status": self.status,
                "diagnosis": self.diagnosis,
                "steps": self.steps,
                "train_seconds": self.train_seconds,
                "weights_sha256": self.weights_sha256,
                **self.metrics,
                "stages": stages,
                "folder": self.folder and str(self.folder),
            }
        )

    @property
    def _telling(self) -> StageResult:
        """The first stage that went wrong, or else the last."""
        return next((stage for stage in self.stages if stage.status != "ok"), self.stages[-1])

    def __repr__(self) -> str:
        shown = [k for k in ("test_error", "reconstruction_error") if k in self.metrics]
        figures = "".join(f", {key} {self.metrics[key]:.4g}" for key in shown)
        return f"<Run {self.experiment.name}: {self.status}, {self.steps:,} steps{figures}>"

    def _repr_html_(self) -> str:
        rows = {"steps": f"{self.steps:,}", "seconds": f"{self.train_seconds:.3g}"}
        rows |= {key.replace("_", " "): f"{value:.4g}" for key, value in self.metrics.items()}
        cells = "".join(f"<tr><th>{key}</th><td>{value}</td></tr>" for key, value in rows.items())
        name, diagnosis = html.escape(self.experiment.name), html.escape(self.diagnosis)
        return f"<p><b>{name}</b>: {diagnosis}</p><table>{cells}</table>"


def json_safe(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: json_safe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_safe(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _nan_for_null(entry: dict[str, Any]) -> dict[str, Any]:
    return {key: math.nan if value is None else value for key, value in entry.items()}
