"""`predict`: a trained model's outputs for new rows, in the user's own units and names."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from bitkiln import spreadsheets
from bitkiln.data import read_rows
from bitkiln.errors import InputError, suggestion
from bitkiln.exchange.shared import RunSource, classes, main_output, opened, write_new
from bitkiln.training.model import Model

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """A row of `values` for each row of the data. A classifier's values are its probabilities."""

    output: str
    columns: tuple[str, ...]
    values: NDArray[np.float64]
    labels: NDArray[Any] | None = None

    def __len__(self) -> int:
        return len(self.values)

    def to_frame(self) -> pl.DataFrame:
        import polars as pl

        if self.labels is None:
            return pl.DataFrame(self.values, list(self.columns), orient="row")
        names = [f"probability of {name}" for name in self.columns]
        frame = pl.DataFrame(self.values, names, orient="row")
        return frame.insert_column(0, pl.Series("label", self.labels))

    def to_csv(self) -> bytes:
        return spreadsheets.to_csv(self.to_frame()).encode()

    def summary(self) -> dict[str, Any]:
        """What `bitkiln predict --json` prints."""
        finite: Any = self.values
        if not np.isfinite(finite).all():
            finite = np.where(np.isfinite(finite), finite.astype(object), np.array(None))
        content = {"rows": len(self), "output": self.output, "columns": self.columns}
        if self.labels is None:
            return content | {"values": finite.tolist()}
        return content | {"labels": self.labels.tolist(), "probabilities": finite.tolist()}

    def __repr__(self) -> str:
        return repr(self.to_frame())

    def _repr_html_(self) -> str:
        return self.to_frame()._repr_html_()


def predict(
    run: RunSource,
    data: Any,
    *,
    output: str | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Prediction:
    """Run a trained model on raw rows: a file, an array or a data frame.

    `output` picks another of the rule's outputs, such as an RBM's `"reconstruction"`. With `out`,
    the result is also written there as CSV.
    """
    run = opened(run)
    model = run.model
    rows = read_rows(
        data, feature_names=model.feature_names, features=model.features, spec=run.experiment.data
    )
    prediction = predict_rows(model, rows, output)
    if out is not None:
        path = Path(out)
        if path.suffix.lower() not in (".csv", ".txt", ""):
            raise InputError(f"Predictions are written as CSV, so {path} should end in .csv.")
        write_new({path if path.suffix else path / "predictions.csv": prediction.to_csv()})
    return prediction


def predict_rows(model: Model, rows: NDArray[Any], output: str | None = None) -> Prediction:
    """The same for an array that is checked already."""
    name, known = output or main_output(model), model.program.graph.outputs
    if name not in known:
        raise InputError(f"The model has no output {name!r}. {suggestion(name, known)}")
    values = model.output(name, rows)
    numbered = tuple(f"{name} {number + 1}" for number in range(values.shape[1]))
    found = Prediction(name, numbered, values)
    if name == "reconstruction":
        names = model.feature_names or numbered
        return replace(found, columns=names, values=model.scaling.invert(values))
    if name != "prediction" or len(model.label_names) != values.shape[1]:
        return found
    if np.isnan(values).any():
        raise InputError("The model gives NaN, so its training diverged. Train it again.")
    if model.target_scaling is not None:
        return Prediction(name, model.label_names, model.target_scaling.invert(values))
    return Prediction(name, model.label_names, values, classes(model)[values.argmax(axis=1)])
