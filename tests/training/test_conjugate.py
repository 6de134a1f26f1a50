import math

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_softmax

import bitkiln
from bitkiln.data import DataSpec
from bitkiln.training.line_search import search_line

AS_GIVEN = {"source": "arrays", "test_fraction": 0, "scaling": "none"}


@pytest.mark.parametrize("guess", [1e-3, 0.5, 2.0, 3.5, 1e5])
def test_a_line_search_finds_the_bottom_of_a_parabola(guess):
    assert search_line(lambda a: (a - 2) ** 2 + 1, 5, -4, guess) == pytest.approx(2)


@pytest.mark.parametrize("guess", [0.01, 0.5, 5.0, 50.0])
def test_a_line_search_follows_a_loss_that_flattens_before_it_rises(guess):
    def loss(a):  # lowest at 4
        return math.exp(-a) + math.exp(a - 8)

    assert loss(search_line(loss, loss(0), math.exp(-8) - 1, guess)) < 1.5 * loss(4)


def test_a_line_search_backs_away_from_a_loss_that_is_not_a_number():
    assert 0.5 < search_line(lambda a: math.nan if a > 3 else (a - 2) ** 2, 4, -4, 1000) <= 3


def test_a_line_search_stays_put_when_nothing_is_better():
    assert search_line(lambda a: 1 + a, 1, -1, 1) == 0


def fitted(x, y, hidden, line_searches, epochs=1):
    experiment = {
        "model": {"hidden": hidden},
        "train": {"method": "cg", "epochs": epochs, "line_searches": line_searches},
    }
    rows = bitkiln.from_arrays(x, y, spec=DataSpec(**AS_GIVEN))
    return bitkiln.train(experiment, data=rows).weights


def test_a_linear_regression_reaches_the_least_squares_solution():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 5)) * [1, 2, 0.5, 1, 3]
    y = x @ rng.normal(size=5) + rng.normal(size=200)
    rows = bitkiln.from_arrays(x, y, spec=DataSpec(task="regression", **AS_GIVEN))
    experiment = {"model": {"hidden": []}, "train": {"method": "cg", "line_searches": 10}}
    design = np.column_stack([x, np.ones(200)])
    expected = design @ np.linalg.lstsq(design, y)[0]
    run = bitkiln.train(experiment, data=rows)
    assert run.metrics["train_rmse"] == pytest.approx(np.sqrt(np.square(expected - y).mean()))


def test_the_loss_falls_about_as_far_as_with_scipy():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(150, 4))
    y = (x[:, 0] * x[:, 1] > 0) + (x[:, 2] > 0).astype(int)
    names = ("weight1", "bias1", "weight2", "bias2")
    start, end = fitted(x, y, [6], 40, epochs=0), fitted(x, y, [6], 40)

    def flat(weights):
        return np.concatenate([weights[name].ravel() for name in names])

    def loss(point):
        w1, b1, w2, b2 = np.split(point, [24, 30, 48])
        scores = expit(x @ w1.reshape(4, 6) + b1) @ w2.reshape(6, 3) + b2
        return -log_softmax(scores, axis=1)[np.arange(150), y].sum()

    theirs = minimize(loss, flat(start), method="CG", options={"maxiter": 40}).fun
    assert loss(flat(start)) - loss(flat(end)) > 0.85 * (loss(flat(start)) - theirs)
