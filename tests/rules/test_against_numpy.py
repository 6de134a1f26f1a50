"""Each rule against a step written from the papers, in float64 with scale, round and clip.

At Q4.8 every sum is exact in float64, so the fixed-point comparison is for equality.
"""

from functools import partial

import numpy as np
import pytest

from bitkiln.arithmetic.random import draws
from bitkiln.graph.engine import Feed
from bitkiln.graph.numerics import Numerics
from bitkiln.graph.program import bind
from bitkiln.graph.reference import ReferenceEngine
from bitkiln.graph.tracing import Step, trace
from bitkiln.rules.mlp import MlpSettings, mlp
from bitkiln.rules.rbm import RbmSettings, rbm

BATCH, FEATURES, CLASSES, SEED = 8, 7, 3, 11
RATE, COST = 0.75, 1 / 64  # exact in every format, so the oracle need not model coefficients


class Oracle:
    def __init__(self, fixed):
        self.fixed = fixed

    def q(self, x):
        return np.clip(np.rint(x * 256), -2048, 2047) / 256 if self.fixed else x

    def sigmoid(self, z):
        return self.q(1 / (1 + np.exp(-self.q(z))))

    def softmax_error(self, z, y):
        def sampled(x):
            return np.floor(x * 64 + 0.5) / 64 if self.fixed else x

        powers = self.q(np.exp(sampled(z - z.max(1, keepdims=True))))
        total = powers.sum(1, keepdims=True)
        return (powers - y * total) * self.q(1 / sampled(total))

    def rbm(self, p, x, _y, step, settings, momentum):
        def uniform(stream, shape):
            return draws(SEED, stream, step, shape, 16) / 65536

        level, w, a, b = settings.corruption_level, p["weight"], p["visible_bias"], p["hidden_bias"]
        v0 = x.copy()
        if settings.corruption == "gaussian":
            bell = sum(uniform(f"noise{n}", x.shape) for n in range(3)) - 1.5
            v0 = self.q(x + 2 * level * bell)
        elif settings.corruption != "none":
            u = uniform("noise", x.shape)
            v0[u < level] = 0
            if settings.corruption == "salt_and_pepper":
                v0[(level / 2 <= u) & (u < level)] = 1
        h0 = h = self.sigmoid((v0 @ w + b) / settings.sigma**2)
        for k in range(1, settings.gibbs_steps + 1):
            mean = (uniform(f"sample{k}", h.shape) < h) @ w.T + a
            v = self.q(mean) if settings.visible == "gaussian" else self.sigmoid(mean)
            h = self.sigmoid((v @ w + b) / settings.sigma**2)
        gradients = {
            "weight": (v0.T @ h0 - v.T @ h) / BATCH - COST * w,
            "visible_bias": (v0 - v).mean(0),
            "hidden_bias": (h0 - h).mean(0),
        }
        return self.moved(p, {name: RATE * g for name, g in gradients.items()}, momentum, +1)

    def mlp(self, p, x, y, _step, settings, momentum, hidden, regression):
        q, relu, top = self.q, settings.activation == "relu", len(hidden) + 1
        h = {0: x}
        for n in range(1, top + 1):
            z = q(h[n - 1] @ p[f"weight{n}"] + p[f"bias{n}"])
            h[n] = np.maximum(z, 0) if relu else self.sigmoid(z)
        true = {top: q(z - y if regression else self.softmax_error(z, y))}
        synthetic, used, changes, guesses = dict(true), dict(true), {}, {}
        for n in range(top - 1, 0, -1):
            slope = h[n] > 0 if relu else h[n] * (1 - h[n])
            gradient = q(true[n + 1] @ p[f"weight{n + 1}"].T)
            used[n] = true[n] = q(gradient * slope)
            if settings.gradient == "true":
                continue
            names = [f"predictor{n}", f"predictor_label{n}", f"predictor_bias{n}"]
            seen = [h[n], y, np.ones((BATCH, 1))]
            guess = q(np.hstack(seen) @ np.vstack([p[name] for name in names]))
            teacher = synthetic if settings.predictor_target == "bootstrapped" else true
            miss = q(settings.predictor_rate * (guess - q(teacher[n + 1] @ p[f"weight{n + 1}"].T)))
            guesses |= {name: part.T @ miss / BATCH for name, part in zip(names, seen, strict=True)}
            used[n] = synthetic[n] = q(guess * slope)
            if settings.gradient == "combined":
                used[n] = q(
                    (gradient + guess) / (2 if settings.combine == "average" else 1) * slope
                )
        for n in range(1, top + 1):
            scaled = q(RATE * used[n])
            changes[f"weight{n}"] = h[n - 1].T @ scaled / BATCH + RATE * COST * p[f"weight{n}"]
            changes[f"bias{n}"] = scaled.mean(0)
        return self.moved(p, changes, momentum, -1) | self.moved(p, guesses, 0, -1)

    def moved(self, p, changes, momentum, sign):
        new = {}
        for name, change in changes.items():
            if momentum:
                change = change + momentum * p[f"{name}_velocity"]
                new[f"{name}_velocity"] = self.q(change)
            new[name] = self.q(p[name] + sign * self.q(change))
        return new


def compare(rule, oracle_step, default, momentum, regression=False):
    step = Step(
        batch=BATCH,
        features=FEATURES,
        outputs=CLASSES,
        regression=regression,
        learning_rate=RATE,
        momentum=momentum,
    )
    program = bind(trace(rule, step), Numerics(default=default)).training()
    rng = np.random.default_rng(0)
    real = {
        "x": rng.integers(0, 17, (40, FEATURES)) / 16,
        "y": np.eye(CLASSES)[rng.integers(0, 3, 40)],
    }
    data = {name: program.encode(name, real[name]) for name in real if name in program.formats}
    rows, start = rng.integers(0, 40, (6, BATCH)), program.initial_state(SEED)
    end = ReferenceEngine(program).run(start, Feed(data, rows, program.coefficients(0), SEED)).state

    expected = {name: program.formats[name].decode(codes) for name, codes in start.items()}
    for number, batch in enumerate(rows):
        expected = oracle_step(expected, real["x"][batch], real["y"][batch], number)
    assert expected.keys() == end.keys()
    tolerance = {"Q4.8": 0, "float64": 1e-9, "float32": 2e-3}[default]
    for name, codes in end.items():
        assert (codes != start[name]).any(), f"{name} never changed"
        found = program.formats[name].decode(codes)
        np.testing.assert_allclose(found, expected[name], tolerance, tolerance, err_msg=name)


FORMATS = pytest.mark.parametrize("default", ["Q4.8", "float64", "float32"])


@FORMATS
@pytest.mark.parametrize(
    ("momentum", "options"),
    [
        (0, {}),
        (0.5, {"gibbs_steps": 3}),
        (0.5, {"corruption": "zeroing"}),
        (0, {"corruption": "salt_and_pepper"}),
        (0, {"corruption": "gaussian"}),
        (0.5, {"visible": "gaussian", "sigma": 2}),
    ],
)
def test_rbm(default, momentum, options):
    settings = RbmSettings(corruption_level=0.25, **options)
    oracle = partial(Oracle(default == "Q4.8").rbm, settings=settings, momentum=momentum)
    compare(lambda step: rbm(step, 5, settings, COST), oracle, default, momentum)


@FORMATS
@pytest.mark.parametrize(
    ("hidden", "momentum", "regression", "options"),
    [
        ([], 0, False, {}),
        ([6, 5], 0, False, {}),
        ([6, 5, 4], 0.5, False, {"activation": "relu"}),
        ([3], 0, True, {}),
        ([6, 5], 0, False, {"gradient": "synthetic"}),
        ([6, 5, 4], 0.5, False, {"gradient": "synthetic", "predictor_target": "bootstrapped"}),
        ([6, 5], 0, False, {"gradient": "combined"}),
        ([6, 5], 0, False, {"gradient": "combined", "combine": "sum"}),
    ],
)
def test_mlp(default, hidden, momentum, regression, options):
    settings = MlpSettings(predictor_rate=0.375, initial_scale=2.0, **options)
    oracle = partial(
        Oracle(default == "Q4.8").mlp,
        settings=settings,
        momentum=momentum,
        hidden=hidden,
        regression=regression,
    )
    compare(lambda step: mlp(step, hidden, settings, COST), oracle, default, momentum, regression)
