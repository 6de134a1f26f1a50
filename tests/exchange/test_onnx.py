import random
from pathlib import Path

import numpy as np
import pytest
from generated import SIGMOIDS, any_format

import bitkiln
from bitkiln import InputError
from bitkiln.exchange.onnx_integers import encoded
from bitkiln.exchange.onnx_values import Builder

onnx = pytest.importorskip("onnx")
runtime = pytest.importorskip("onnxruntime")
EXAMPLE = Path(__file__).parents[2] / "docs/examples/feedback_alignment.py"


def evaluate(content, rows):
    onnx.checker.check_model(content, full_check=True)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    session = runtime.InferenceSession(content, options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {"rows": rows}), strict=True))


def exported(run, rows, to="onnx"):
    return evaluate(bitkiln.export(run, to=to, out="out").files[0].read_bytes(), rows)


@pytest.fixture
def rows(table):
    """The table, and rows far outside it."""
    return np.vstack([table[1], table[1][:20] * 30, -table[1][:20] * 1e6])


@pytest.mark.parametrize(
    "settings",
    [
        *({"numerics": {"default": "Q6.13", **sigmoid}} for sigmoid in SIGMOIDS),
        {"numerics": {"default": "Q6.21"}},  # its sigmoid is computed, not looked up
        {"numerics": {"default": "Q3.5 floor wrap"}, "model.activation": "relu"},
        {"numerics": {"default": "Q3.6 stochastic zero"}, "data.scaling": "standard"},
        {"model.rule": f"{EXAMPLE}:feedback_alignment", "model.hidden": [5, 3]},
    ],
    ids=range(9),
)
def test_a_classifier_is_bit_exact(experiment, rows, settings):
    run = bitkiln.train(experiment, overrides=settings | {"train.epochs": 3}, engine="reference")
    ours, theirs = bitkiln.predict(run, rows), exported(run, rows)
    assert len(np.unique(ours.values)) > 10
    np.testing.assert_array_equal(theirs["probabilities"], ours.values)
    np.testing.assert_array_equal(theirs["label"], ours.labels)


@pytest.mark.parametrize(
    ("settings", "output"),
    [
        ({"data.label": ["a", "b"], "data.ignore": "kind"}, "prediction"),
        ({"model.kind": "rbm"}, "features"),
        ({"model.kind": "rbm", "model.visible": "gaussian", "model.sigma": 0.7}, "features"),
    ],
)
def test_regressions_and_rbms_are_bit_exact(experiment, rows, settings, output):
    run = bitkiln.train(experiment, overrides=settings | {"train.epochs": 3}, engine="reference")
    rows = np.ascontiguousarray(rows[:, -run.model.features :])
    np.testing.assert_array_equal(exported(run, rows)[output], bitkiln.predict(run, rows).values)


@pytest.mark.parametrize("seed", range(40))
def test_inputs_are_encoded_as_the_host_does(seed):
    target = any_format(random.Random(seed)).deterministic
    rng = np.random.default_rng(seed)
    near = rng.integers(-40, 40, 200) / 4 * target.step  # ties among them
    real = np.r_[near, near + target.max, near + target.min, rng.normal(size=50) * 1e12][:, None]
    graph = Builder(1, np.float64)
    graph.output("codes", encoded(graph.input, target), 1)
    codes = evaluate(graph.serialised({}), real)["codes"]
    np.testing.assert_array_equal(codes, target.encode(real))


@pytest.mark.parametrize(("default", "tolerance"), [("float64", 1e-12), ("float32", 1e-5)])
def test_a_float_run_agrees_to_rounding(experiment, rows, default, tolerance):
    run = bitkiln.train(experiment, overrides={"numerics": {"default": default}})
    expected = bitkiln.predict(run, rows).values
    np.testing.assert_allclose(exported(run, rows)["probabilities"], expected, atol=tolerance)


def test_the_float_variant_is_close(run, rows):
    theirs = exported(run, rows.astype(np.float32), "onnx-float")["probabilities"]
    np.testing.assert_allclose(theirs, bitkiln.predict(run, rows).values, atol=0.02)


def test_sums_too_wide_for_int64_are_refused(experiment):
    run = bitkiln.train(
        experiment, overrides={"numerics": {"default": "Q2.30"}}, engine="reference"
    )
    with pytest.raises(InputError, match=r"need 6\d bits.*onnx-float"):
        bitkiln.export(run, out="model.onnx")


def test_a_prediction_that_mixes_rows_is_refused(experiment):
    Path("rule.py").write_text(
        "from bitkiln import *\n"
        "def centred(step, hidden):\n"
        "    layer = dense(step, 1, (step.x - step.x.sum(0) / 10).quantize('c', 'input'), 3)\n"
        "    Descent(step).layer(layer, output_error(step, layer.z))\n"
    )
    run = bitkiln.train(experiment, overrides={"model.rule": "rule.py:centred"}, engine="reference")
    with pytest.raises(InputError, match="mixes the rows"):
        bitkiln.export(run, out="model.onnx")
