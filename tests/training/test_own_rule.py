import re
from pathlib import Path

import numpy as np
import pytest

import bitkiln
from bitkiln import InputError

DOCS = Path(__file__).parents[2] / "docs"
EXPERIMENT = {
    "data": {"source": "digits"},
    "model": {"rule": "rule.py:rule", "hidden": []},
    "train": {"steps": 3},
}
RULE = """\
from bitkiln import Descent, dense, output_error, where

def rule(step, hidden, gain=1):
    layer = dense(step, 1, step.x, step.outputs)
    {}
    Descent(step).layer(layer, output_error(step, layer.z) * gain)
"""


def train(line="pass", overrides=None, **options):
    Path("rule.py").write_text(RULE.format(line))
    return bitkiln.train(EXPERIMENT, overrides=overrides, engine="reference", **options)


def test_the_tutorials_rule_learns_and_is_printed_as_it_is():
    run = bitkiln.train(DOCS / "examples/feedback_alignment.toml")
    assert run.test_error < 0.06
    source = (DOCS / "examples/feedback_alignment.py").read_text("utf-8")
    assert source[source.index("from bitkiln") :] in (DOCS / "own-rules.md").read_text("utf-8")


def test_the_tutorials_step_is_direct_feedback_alignment():
    overrides = {"numerics": {}, "model.hidden": [7, 5], "train.batch": 12}
    x, y = np.random.default_rng(0).random((12, 6)), np.arange(12) % 3
    data = bitkiln.from_arrays(x, y, test=(x, y))
    path = DOCS / "examples/feedback_alignment.toml"
    before, after = (
        bitkiln.train(path, overrides=overrides | {"train.steps": n}, data=data).weights
        for n in (0, 1)
    )
    h = [data.scaling.apply(x)]
    for n in (1, 2):
        h.append(1 / (1 + np.exp(-h[-1] @ before[f"weight{n}"] - before[f"bias{n}"])))
    powers = np.exp(h[2] @ before["weight3"] + before["bias3"])
    error = powers / powers.sum(axis=1, keepdims=True) - np.eye(3)[y]
    for n in (1, 2, 3):
        delta = error if n == 3 else error @ before[f"feedback{n}"] * h[n] * (1 - h[n])
        change = after[f"weight{n}"] - before[f"weight{n}"]
        np.testing.assert_allclose(change, -0.3 * h[n - 1].T @ delta / 12, atol=1e-12)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("layer.z @ layer.weight", "Cannot multiply 10×10 by 64×10"),
        ("layer.z + step.x", "do not broadcast"),
        ("dense(step, 1, step.x, 4)", "The name 'weight1' is taken"),
        ("layer.z.apply('sigmod', 'h')", "Did you mean 'sigmoid'"),
        ("max(layer.z, 0)", "cannot branch"),
        ("layer.z * step.learning_rate", r"through step.coefficient\(\)"),
        ("layer.weights", "AttributeError"),
        ("import no_such_module", "ModuleNotFoundError"),
        ("x = = 1", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("rule(step, hidden)", "is taken"),
    ],
)
def test_an_error_shows_the_users_line(line, message):
    number = 4 if line.startswith("rule") else 5
    with pytest.raises(InputError, match=rf"^\S*rule.py, line {number}: [^\n]*{message}") as caught:
        train(line)
    assert number == 4 or str(caught.value).endswith(f"\n    {line}")
    assert len(re.findall("rule.py", str(caught.value))) == 1


@pytest.mark.parametrize(
    ("line", "overrides", "message"),
    [
        ("pass", {"model.rule": "rule.py:rul"}, "no function 'rul'. Did you mean 'rule'"),
        ("pass", {"model.rule": "other.py:rule"}, "Cannot read .*other.py"),
        ("pass", {"model.rule": print}, "names a function in a file"),
        ("pass", {"model.options.gian": 2}, "unexpected keyword argument 'gian'"),
        ("return", {}, r'must call step.output\("prediction"'),
        ("return output_error(step, layer.z)", {}, "updates no state"),
        ("layer = dense(step, 2, step.y, 10)", {}, "reads step.y|never reads step.x"),
    ],
)
def test_a_rule_that_cannot_work_is_explained(line, overrides, message):
    with pytest.raises(InputError, match=message):
        train(line, overrides)


def test_options_reach_the_rule_and_prints_stay_off_standard_output(capsys):
    assert train(overrides=["model.options.gain=0"]).status == "stalled"
    assert train("print('tracing')").weights["bias1"].any()
    assert capsys.readouterr().out == ""


def test_an_edited_rule_is_another_run():
    train(out="run")
    with pytest.raises(InputError, match="other settings"):
        train("gain = 2", out="run")


def test_a_stored_run_predicts_without_its_rule():
    run, rows = train("open('ran', 'w').close()", out="run"), np.eye(64) * 16
    Path("ran").unlink()
    Path("rule.py").unlink()
    np.testing.assert_array_equal(
        bitkiln.predict("run", rows).values, bitkiln.predict(run, rows).values
    )
    assert not Path("ran").exists()
