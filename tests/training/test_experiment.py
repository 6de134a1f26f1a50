import tomllib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bitkiln
from bitkiln import Experiment, InputError, load_experiment
from bitkiln.data import Layout
from bitkiln.schema import Spec
from bitkiln.training.stages import stages

BASE = {"data": {"source": "digits"}}
LAYOUT = Layout(features=6, outputs=3, task="classification", train_rows=50)
KEYS = [
    *Experiment.model_fields,
    *(
        f"{table}.{key}"
        for table, field in Experiment.model_fields.items()
        if isinstance(field.annotation, type) and issubclass(field.annotation, Spec)
        for key in field.annotation.model_fields
    ),
    *("numerics.weight", "train.numerics.default", "sweep.grid.model.rule", "model.options.a", ""),
]
WORDS = ["Q6.13", "Q0.1", "float32", "rbm", "dbn", "cg", "linear", "segments", "gaussian", "a.py:f"]
SCALARS = (
    st.booleans()
    | st.integers(-1, 4)
    | st.integers()
    | st.floats()
    | st.sampled_from(WORDS)
    | st.text(max_size=6)
    | st.dates()
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=4,
)


def result_or_short_error(source, overrides=None):
    try:
        experiment = load_experiment(source, overrides)
        found = stages(experiment, LAYOUT)
    except InputError as error:
        assert 10 < len(str(error)) < 700 and "pydantic" not in str(error)
    else:
        assert found[-1].program.graph.updates
        assert "data" in tomllib.loads(experiment.to_toml())


@settings(max_examples=500)
@given(
    st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=2),
    st.sampled_from(["mlp", "rbm", "dbn"]),
)
def test_any_setting_gives_a_result_or_an_error(overrides, kind):
    result_or_short_error(BASE | {"model": {"kind": kind, "hidden": [3]}}, overrides)


@settings(max_examples=150)
@given(st.sampled_from(KEYS), st.text("0123456789.-e[]{}=\"', \ntruQinf", max_size=8))
def test_any_set_option_gives_a_result_or_an_error(key, text):
    result_or_short_error(BASE, [f"{key}={text}"])


@settings(max_examples=150)
@given(
    st.sampled_from(sorted(bitkiln.examples().values())), st.integers(0, 400), st.binary(max_size=3)
)
def test_any_edit_of_a_file_gives_a_result_or_an_error(text, at, inserted):
    Path("edited.toml").write_bytes(text.encode()[:at] + inserted + text.encode()[at + 2 :])
    result_or_short_error("edited.toml")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.epochs=true", "train.epochs: Give a number, not true"),
        ("train.learning_rate=true", "train.learning_rate: Give a number"),
        ("model.hidden=[8, true]", "model.hidden: Give a number"),
        ("model.hidden=true", "model.hidden: Give a number"),
        ("hardware.engines=true", "hardware.engines"),
        ("seed=1.5", "seed is 1.5. It should be a valid integer"),
        ("train.learning_rate=nan", "finite"),
        ("train.learning_rte=1", "Unknown key train.learning_rte. Did you mean 'learning_rate'"),
        ("epochs=5", "Unknown key epochs. Did you mean 'train.epochs'"),
        ("train.hidden=5", "Unknown key train.hidden. Did you mean 'model.hidden'"),
        ("train=3", "train is 3. It should be a table"),
        ("model.hidden=8,4", "model.hidden is '8,4'. It should be a list"),
        ("model.hidden=[8, 0]", "model.hidden holds 0. It should be greater than or equal to 1"),
        ("model.kind=cnn", "It should be 'mlp', 'rbm' or 'dbn'"),
        ("pretrain.epochs=1", 'is for model.kind = "dbn"'),
        ("model.rule=rule.py", "my_rule.py:my_function"),
        ("seed", "--set takes KEY=VALUE"),
        ("data.source.a=1", "source is not a table"),
    ],
)
def test_an_error_names_the_key_and_the_fix(setting, message):
    with pytest.raises(InputError, match=message):
        load_experiment(BASE, [setting])


def test_paths_are_relative_to_the_file_that_names_them(tmp_path):
    Path("study").mkdir()
    Path("study/a.toml").write_text(
        '\ufeff[data]\r\nsource = "rows.csv"\r\n[sweep.grid]\r\ndata.source = ["b.csv", "Digits"]\n'
        '[sweep.variants.rule]\nown = { "model.rule" = "r.py:f" }',
        "utf-8",
    )
    found = load_experiment("study/a.toml", ["data.test=test.csv"])
    assert found.data.source == str(tmp_path / "study/rows.csv")
    assert found.data.test == str(tmp_path / "test.csv")
    assert found.sweep.grid == {"data.source": [str(tmp_path / "study/b.csv"), "digits"]}
    assert found.sweep.variants["rule"]["own"] == {"model.rule": str(tmp_path / "study/r.py:f")}


def test_steps_take_the_place_of_epochs():
    found = load_experiment("digits-v0", {"train.steps": np.int64(7), "model.hidden": np.int64(3)})
    assert (found.train.steps, found.train.epochs, found.model.hidden) == (7, None, (3,))


@pytest.mark.parametrize("name", bitkiln.examples())
@pytest.mark.parametrize("defaults", [True, False])
def test_an_experiment_survives_being_written(name, defaults):
    experiment = load_experiment(name)
    again = load_experiment(tomllib.loads(experiment.to_toml(defaults=defaults)))
    assert again.model_dump() == experiment.model_dump()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.hidden": [10**9]}, "less than or equal to 65536"),
        ({"model.hidden": [1] * 65}, "at most 64 items"),
        ({"model.hidden": [65536, 65536]}, "over the limit of 134,217,728 elements"),
        ({"model.hidden": [8192] * 8}, "the limit is 268,435,456"),
        ({"model.hidden": [1024] * 60, "train.batch": 60_000}, "A step works on .* smaller batch"),
        ({"model.kind": "dbn", "model.hidden": [4096, 2]}, "would hold .* data.rows"),
        ({"train.epochs": 10**6, "train.batch": 1}, "over 4,294,967,295 steps"),
    ],
)
def test_a_job_beyond_the_limits_is_refused_before_anything_is_allocated(overrides, message):
    with pytest.raises(InputError, match=message):
        stages(load_experiment(BASE, overrides), Layout(64, 10, "classification", 10**6))


def test_every_key_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/experiments.md").read_text("utf-8")
    own = [key for key in KEYS if key.split(".")[0] in ("model", "train", "start", "seed", "name")]
    names = {key.rpartition(".")[2] for key in own if 0 < key.count(".") < 2}
    assert {name for name in names if f"`{name}`" not in manual} == set()
