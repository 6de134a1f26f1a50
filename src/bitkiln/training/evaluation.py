"""Measuring a stage's model on rows of data."""

import math
from dataclasses import dataclass

import numpy as np

from bitkiln.arithmetic.formats import Fixed
from bitkiln.data import Dataset
from bitkiln.graph.program import Arrays
from bitkiln.training.encoding import Codes, Rows
from bitkiln.training.engines import EngineName
from bitkiln.training.model import Predictor
from bitkiln.training.stages import Stage

Metrics = dict[str, float]


@dataclass(frozen=True)
class Sample:
    """Codes of the input, and the raw targets."""

    x: Codes
    targets: Rows | None


class Evaluator:
    """Gives `{split}_error` and `{split}_loss`, or an RBM's `{split}_reconstruction_error`.

    A classifier's error is the share of wrong rows. A regression's is the root mean square error
    in units of the scaled targets, and `{split}_rmse` is the same in the targets' own units.
    """

    def __init__(
        self,
        stage: Stage,
        dataset: Dataset,
        samples: dict[str, Sample],
        engine: EngineName,
        threads: int,
    ) -> None:
        self._reconstructs = stage.kind == "rbm"
        output = "reconstruction" if self._reconstructs else "prediction"
        self._predict = Predictor(stage.predictor, output, engine, threads)
        self._input = stage.program.formats["x"]
        self._dataset, self._samples = dataset, samples

    def __call__(self, state: Arrays) -> Metrics:
        with np.errstate(all="ignore"):  # a diverged run is a result
            return {
                f"{split}_{name}": value
                for split, sample in self._samples.items()
                for name, value in self._measure(state, sample).items()
            }

    def trivial_loss(self) -> float:
        """The training loss of the best model that ignores its input."""
        targets, scaling = self._samples["train"].targets, self._dataset.target_scaling
        if self._reconstructs or targets is None:
            return math.inf
        if scaling is not None:
            return float(scaling.apply(targets).var(axis=0).mean())
        shares = np.unique(targets, return_counts=True)[1] / len(targets)
        return float(-(shares * np.log(shares)).sum())

    def _measure(self, state: Arrays, sample: Sample) -> Metrics:
        if self._reconstructs:
            # Early stopping compares these sums, so they must not depend on the machine:
            # accumulate() adds in index order, where sum() may not.
            squares = [
                np.add.accumulate(np.square(values - self._input.decode(sample.x[rows])).ravel())[
                    -1
                ]
                for rows, values in self._predict.chunks(state, sample.x)
            ]
            return {"reconstruction_error": float(sum(squares)) / sample.x.size}
        assert sample.targets is not None
        values = self._predict(state, sample.x)
        if (scaling := self._dataset.target_scaling) is not None:
            loss = float(np.square(values - scaling.apply(sample.targets)).mean())
            rmse = float(np.sqrt(np.square(scaling.invert(values) - sample.targets).mean()))
            return {"error": math.sqrt(loss), "loss": loss, "rmse": rmse}
        chosen = self._predict.format
        least = min(chosen.step / 2, 1e-4) if isinstance(chosen, Fixed) else 1e-12
        likelihood = np.maximum(values[np.arange(len(values)), sample.targets], least)
        wrong = (values.argmax(axis=1) != sample.targets) | np.isnan(likelihood)
        return {"error": float(wrong.mean()), "loss": float(-np.log(likelihood).mean())}
