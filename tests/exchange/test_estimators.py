import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import bitkiln
from bitkiln import FixedPointClassifier, FixedPointRBM, FixedPointRegressor
from bitkiln.graph.reference import ReferenceEngine
from bitkiln.training import loop, model


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [
        FixedPointClassifier(hidden=4, epochs=3, batch=25, learning_rate=2, sigmoid="pla1"),
        FixedPointRegressor(hidden=(), epochs=3, batch=25, learning_rate=0.2),
        FixedPointRBM(hidden=3, epochs=1, sigmoid="pla1"),
    ]
)
def test_estimator_checks(estimator, check, monkeypatch):
    # The checks use a hundred shapes. Interpreting gives the same bits, and compiles none.
    for module in (loop, model):
        monkeypatch.setattr(module, "make_engine", lambda program, *_: ReferenceEngine(program))
    check(estimator)


def test_a_grid_search_finds_the_format_that_learns():
    x, y = load_wine(return_X_y=True, as_frame=True)
    x, y = x[:177], y[:177].map({0: "barolo", 1: "grignolino", 2: "barbera"})
    grid = {"format": ["Q3.1", "Q6.13"], "hidden": np.array([8])}
    with pytest.warns(ConvergenceWarning, match="stood still|diverged"):
        search = GridSearchCV(FixedPointClassifier(epochs=10), grid, cv=3).fit(x, y)
    assert search.best_params_["format"] == "Q6.13" and search.best_score_ > 0.9
    np.testing.assert_array_equal(
        bitkiln.predict(search.best_estimator_.run_, x).labels, search.predict(x)
    )


def test_an_rbm_feeds_a_pipeline():
    x, x_test, y, y_test = train_test_split(*load_wine(return_X_y=True), random_state=0)
    rbm = FixedPointRBM(16, batch=10, epochs=100)
    assert make_pipeline(rbm, LogisticRegression()).fit(x, y).score(x_test, y_test) > 0.85


def test_the_regressor_is_near_least_squares():
    x, y = load_diabetes(return_X_y=True)
    assert FixedPointRegressor(8).fit(x, y).score(x, y) > 0.45
