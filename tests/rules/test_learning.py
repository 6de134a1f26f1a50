import os

import numpy as np
import pytest

import bitkiln
from bitkiln.data import DataSpec, load
from bitkiln.graph.engine import Feed
from bitkiln.graph.numerics import Numerics
from bitkiln.graph.program import bind
from bitkiln.graph.tracing import Step, trace
from bitkiln.rules.mlp import MlpSettings, loss_gradients, mlp
from bitkiln.training.engines import make_engine

needs_mnist = pytest.mark.skipif("BITKILN_DATA" not in os.environ, reason="needs MNIST")
SMALL_DBN = {
    "data.source": "digits",
    "model.hidden": [60, 40],
    "pretrain.batch": 20,
    "pretrain.epochs": 12,
    "train.batch": 400,
}


@pytest.mark.parametrize("activation", ["sigmoid", "relu"])
@pytest.mark.parametrize("for_conjugate_gradient", [False, True])
def test_backpropagation_passes_finite_differences(activation, for_conjugate_gradient):
    settings = MlpSettings(activation=activation, initial_scale=1.0)

    def rule(step):
        if for_conjugate_gradient:
            return loss_gradients(step, [5, 4], settings)
        return mlp(step, [5, 4], settings, weight_cost=0)

    program = bind(trace(rule, Step(batch=6, features=7, outputs=3, learning_rate=1)), Numerics())
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=(6, 7)), "y": np.eye(3)[rng.integers(0, 3, 6)]}
    engine, feed = make_engine(program), Feed(data, np.arange(6)[None], program.coefficients(0))
    start = {name: rng.normal(size=v.shape) for name, v in program.initial_state(0).items()}
    end = engine.run(start, feed).state

    def loss(name, index, nudge):
        moved = start[name].copy()
        moved[index] += nudge
        prediction = engine.run(start | {name: moved}, feed).outputs["prediction"]
        return -(data["y"] * np.log(prediction)).sum() / 6

    for name in (f"{kind}{n}" for kind in ("weight", "bias") for n in (1, 2, 3)):
        gradient = (
            end[f"{name}_gradient"] / 6 if for_conjugate_gradient else start[name] - end[name]
        )
        slopes = [
            (loss(name, i, 1e-6) - loss(name, i, -1e-6)) / 2e-6 for i in np.ndindex(gradient.shape)
        ]
        assert np.abs(slopes).max() > 1e-4
        np.testing.assert_allclose(gradient.ravel(), slopes, atol=1e-7)


@pytest.mark.parametrize(
    ("name", "parameters"), [("digits-v0", 17_226), ("digits-v1", 39_818), ("digits-v2", 39_818)]
)
def test_the_digits_examples_have_the_thesis_size_and_reach_96_percent(name, parameters):
    assert bitkiln.inspect(name).summary()["parameters"] == parameters
    run = bitkiln.train(name)
    assert run.test_error <= 0.04
    assert run.status == "ok"


@pytest.mark.parametrize("activation", ["sigmoid", "relu"])
@pytest.mark.parametrize("width", [2, 64, 1024])
def test_the_default_predictor_rate_is_stable_at_any_width(activation, width):
    settings = {"hidden": [width], "activation": activation, "gradient": "synthetic"}
    if activation == "sigmoid":
        settings["initial_scale"] = 1.0  # saturated units make the longest inputs
    train = {"steps": 300, "learning_rate": 0.01}
    run = bitkiln.train({"data": {"source": "digits"}, "model": settings, "train": train})
    signals = {signal.name: signal for signal in run.stages[0].signals}
    guess, true = signals["synthetic_gradient1"], signals["true_gradient1"]
    assert 0 < max(guess.high, -guess.low) < 2 * max(true.high, -true.low)


def test_a_coarse_softmax_does_not_make_the_scores_drift():
    run = bitkiln.train("digits-v0", overrides={"numerics.softmax_table_bits": 2})
    assert abs(run.weights["bias3"].mean()) < 0.02  # it starts at 0, and true gradients sum to 0


def test_a_dbn_fine_tunes_by_conjugate_gradient():
    run = bitkiln.train("mnist-dbn", overrides=SMALL_DBN)
    assert [stage.name for stage in run.stages] == ["rbm1", "rbm2", "finetune"]
    assert run.test_error < 0.06
    assert run.test_error < run.metrics["frozen_test_error"] < 0.3


def test_only_the_top_layer_moves_at_first():
    weights = bitkiln.train("mnist-dbn", overrides=SMALL_DBN | {"train.epochs": 2}).weights
    for n in (1, 2):
        np.testing.assert_array_equal(weights[f"weight{n}"], weights[f"rbm{n}.weight"])
        np.testing.assert_array_equal(weights[f"bias{n}"], weights[f"rbm{n}.hidden_bias"])


def test_a_dbn_fine_tunes_in_fixed_point():
    stage = {"train.method": "sgd", "train.batch": 10, "train.numerics.default": "Q5.11"}
    run = bitkiln.train("mnist-dbn", overrides=SMALL_DBN | stage)
    assert run.test_error < 0.06
    assert (run.weights["weight1"] * 2**11 % 1 == 0).all()
    assert (run.weights["rbm1.weight"] * 2**11 % 1 != 0).any()


def test_early_stop_rolls_back_to_the_lowest_reconstruction_error():
    settings = {
        "data.source": "digits",
        "model.hidden": [32],
        "numerics.default": "Q4.9 wrap",
        "train.batch": 20,
    }
    stopped = bitkiln.train("mnist-rbm", overrides=settings | {"train.early_stop": True})
    stage = stopped.stages[0]
    lowest = min(stage.curve, key=lambda point: point["train_reconstruction_error"])
    assert 0 < lowest["step"] == stage.kept_step == stage.steps - 10 * stage.steps_per_epoch
    short = bitkiln.train("mnist-rbm", overrides=settings | {"train.steps": stage.kept_step})
    np.testing.assert_array_equal(stopped.weights["weight"], short.weights["weight"])


def test_schedules():
    rates = {"learning_rate": 0.8, "epochs": 4, "momentum": 0.9, "initial_momentum": 0.5}
    for schedule, last in (("constant", 0.8), ("linear", 0.2), ("exponential", 0.4)):
        train = rates | {"rate_schedule": schedule, "rate_decay": 0.5, "rate_decay_epochs": 2}
        train |= {"batch": 8, "initial_momentum_epochs": 2}
        found = bitkiln.inspect({"data": {"source": "digits"}, "train": train}).coefficients
        requested = {coefficient.name: coefficient.requested for coefficient in found}
        assert requested["rate"][-1] == pytest.approx(last)
        assert requested["momentum"] == (0.5, 0.9)


@pytest.mark.parametrize(
    ("settings", "status", "cause"),
    [
        ({"numerics.weight": "Q4.2"}, "stalled", "rounded to nothing in Q4.2"),
        ({"numerics.coefficient": "UQ4.0", "train.learning_rate": 0.1}, "stalled", "rounds to 0"),
        ({"train.learning_rate": 0}, "stalled", "learning rate is 0"),
        ({"numerics.default": "Q2.13 wrap"}, "diverged", "overflowed Q2.13 wrap"),
        (
            {"numerics.default": "float32", "model.activation": "relu", "train.learning_rate": 1e5},
            "diverged",
            "learning rate",
        ),
    ],
)
def test_a_failed_run_says_why(settings, status, cause):
    run = bitkiln.train("digits-v0", overrides={"train.epochs": 5} | settings)
    assert run.status == status
    assert cause in run.diagnosis


def test_data_that_does_not_fit_its_format_is_reported():
    run = bitkiln.train("digits-v0", overrides={"train.epochs": 3, "numerics.input": "UQ0.4"})
    x = next(signal for signal in run.stages[0].signals if signal.name == "x")
    brightest = load(DataSpec(source="digits")).train.features == 16
    assert (x.low, x.high, x.overflows) == (0, 1, brightest.sum())
    assert "x overflowed UQ0.4" in run.diagnosis


@needs_mnist
def test_v2_learns_mnist():
    assert bitkiln.train("mnist-v2", overrides={"train.epochs": 2}).test_error < 0.07


@needs_mnist
def test_the_mnist_rbm_has_the_reference_bits():
    settings = {"train.steps": 3, "data.rows": 300, "data.test_fraction": 0}
    runs = [
        bitkiln.train("mnist-rbm", overrides=settings, engine=e) for e in ("native", "reference")
    ]
    assert runs[0].weights_sha256 == runs[1].weights_sha256
