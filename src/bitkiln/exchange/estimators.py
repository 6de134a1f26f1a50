"""scikit-learn estimators that train in fixed point."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    MultiOutputMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from bitkiln.data import from_arrays
from bitkiln.exchange.predicting import predict_rows
from bitkiln.training.experiment import load_experiment
from bitkiln.training.results import Run
from bitkiln.training.run import train

Floats = NDArray[np.float64]


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """Each parameter is a key of an experiment, and None leaves it at its default."""

    run_: Run
    _KEYS: Mapping[str, str] = {
        "hidden": "model.hidden",
        "activation": "model.activation",
        "gradient": "model.gradient",
        "visible": "model.visible",
        "format": "numerics.default",
        "rounding": "numerics.rounding",
        "sigmoid": "numerics.sigmoid",
        "batch": "train.batch",
        "epochs": "train.epochs",
        "learning_rate": "train.learning_rate",
        "momentum": "train.momentum",
        "scaling": "data.scaling",
    }

    def _train(self, kind: str, task: str, x: Floats, y: NDArray[Any] | None) -> None:
        given = {name: _plain(value) for name, value in self.get_params(deep=False).items()}
        settings = {key: given[name] for name, key in self._KEYS.items() if name in given}
        if isinstance(given["batch"], int):
            settings["train.batch"] = min(given["batch"], len(x))  # as scikit-learn's own do
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(1 << 31)
        experiment = load_experiment(
            {
                "name": type(self).__name__,
                "seed": int(seed),
                "data": {"source": "arrays", "task": task, "test_fraction": 0},
                "model": {"kind": kind},
            },
            {key: value for key, value in settings.items() if value is not None}
            | dict(self.overrides or {}),
        )
        self.run_ = train(experiment, data=from_arrays(x, y, spec=experiment.data))
        if self.run_.status != "ok":
            warnings.warn(self.run_.diagnosis, ConvergenceWarning, stacklevel=3)

    def _values(self, x: Any) -> Floats:
        check_is_fitted(self)
        return predict_rows(self.run_.model, validate_data(self, x, reset=False)).values


class _Mlp(_Estimator):
    def __init__(
        self,
        hidden: Sequence[int] | int = (128, 64),
        *,
        activation: str = "sigmoid",
        gradient: str = "true",
        format: str = "Q6.13",
        rounding: str = "half_even",
        sigmoid: str = "exact",
        batch: int | None = None,
        epochs: int | None = None,
        learning_rate: float | None = None,
        momentum: float | None = None,
        scaling: str = "auto",
        overrides: Mapping[str, Any] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.hidden = hidden
        self.activation = activation
        self.gradient = gradient
        self.format = format
        self.rounding = rounding
        self.sigmoid = sigmoid
        self.batch = batch
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.momentum = momentum
        self.scaling = scaling
        self.overrides = overrides
        self.random_state = random_state


class FixedPointClassifier(ClassifierMixin, _Mlp):  # type: ignore[misc]
    """An MLP classifier. After `fit`, `run_` holds the whole run, for `export` or its diagnosis.

    `overrides` sets any other key of an experiment, as in `{"numerics.weight": "Q3.10"}`.
    """

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y)
        check_classification_targets(y)
        self.classes_, indices = np.unique(y, return_inverse=True)
        self._train("mlp", "classification", X, indices)
        model = replace(self.run_.model, label_names=tuple(map(str, self.classes_)))
        self.run_ = replace(self.run_, model=model)
        return self

    def predict_proba(self, X: Any) -> Floats:
        """The fixed-point probabilities, divided by their sum so that they add up to 1."""
        shares = self._values(X)
        shares[shares.sum(axis=1) == 0] = 1
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))

    def predict(self, X: Any) -> NDArray[Any]:
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])


class FixedPointRegressor(MultiOutputMixin, RegressorMixin, _Mlp):  # type: ignore[misc]
    """An MLP for squared error, with the parameters of `FixedPointClassifier`."""

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, multi_output=True, y_numeric=True)
        self._target_shape = y.shape[1:]
        self._train("mlp", "regression", X, y)
        return self

    def predict(self, X: Any) -> Floats:
        return self._values(X).reshape(-1, *self._target_shape)


class FixedPointRBM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Estimator):  # type: ignore[misc]
    """A restricted Boltzmann machine. `transform` gives its hidden units' probabilities."""

    def __init__(
        self,
        hidden: int = 128,
        *,
        visible: str = "binary",
        format: str = "Q6.13",
        rounding: str = "half_even",
        sigmoid: str = "exact",
        batch: int | None = None,
        epochs: int | None = None,
        learning_rate: float | None = None,
        momentum: float | None = None,
        scaling: str = "auto",
        overrides: Mapping[str, Any] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.hidden = hidden
        self.visible = visible
        self.format = format
        self.rounding = rounding
        self.sigmoid = sigmoid
        self.batch = batch
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.momentum = momentum
        self.scaling = scaling
        self.overrides = overrides
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        self._train("rbm", "unlabelled", validate_data(self, X), None)
        self._n_features_out = self.run_.experiment.model.widths[0]
        return self

    def transform(self, X: Any) -> Floats:
        return self._values(X)


def _plain(value: Any) -> Any:
    """Parameter searches hand out NumPy's numbers."""
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value
