import json
from pathlib import Path

import numpy as np
import pytest

from bitkiln import train
from bitkiln.cli import main
from bitkiln.deploy import build, verify
from bitkiln.errors import InputError
from bitkiln.training.experiment import load_experiment


def faulty(small, fault):
    build(small, out="out")
    Path("out/source.txt").write_text(fault)


def test_without_a_build_nothing_is_left_behind(small):
    summary = verify(small).summary()
    assert (summary["identical"], summary["steps"], summary["folder"]) == (True, 20, None)
    assert summary["cycles_per_step"] == summary["predicted_cycles_per_step"] == 64
    assert not list(Path().iterdir())


def test_the_default_folder_of_build_is_checked(small):
    (build(small).folder / "source.txt").write_text("state 1")
    assert not verify(small, steps=1).identical


@pytest.mark.parametrize("step", [1, 2, 7, 12, 17, 20])  # the later ones are in a second epoch
def test_a_mismatch_names_the_first_step(small, step):
    faulty(small, f"state {step}")
    found = verify(small, out="out").mismatch
    assert (found.kind, found.step, found.tensor, found.index) == ("state", step, "weight1", (5, 2))
    assert found.actual == found.expected + 100
    assert f"step {step}, the code of weight1[5, 2] is {found.actual} in the" in str(found)


def test_overflow_counts_and_predictions_are_compared(small):
    faulty(small, "overflows 3")
    found = verify(small, out="out").mismatch
    assert (found.kind, found.step, found.tensor) == ("overflows", 3, "error")
    Path("out/source.txt").write_text("prediction 107")
    found = verify(small, out="out", steps=2).mismatch
    assert (found.kind, found.step, found.index) == ("prediction", 2, (7, 4))


def test_a_harmless_edit_passes_and_is_kept(small):
    faulty(small, "none 0 # a comment")
    checked = verify(small, overrides={"seed": 5}, out="out", steps=1)
    assert checked.identical
    assert checked.edited == ("source.txt",)
    assert "comment" in Path("out/source.txt").read_text()


@pytest.mark.parametrize(
    ("file", "last", "message"),
    [
        ("expected/bias1.hex", "01234", "but 4660 in the golden vectors"),
        ("initial/bias1.hex", "01234", "in the golden vectors"),
        ("seed.hex", "1", "not the golden vector"),  # this rule draws nothing
        ("batches/x.hex", "", "missing or damaged"),
        ("batches/y.hex", "2", "missing or damaged"),
        ("overflows.hex", "zz", "missing or damaged"),
    ],
)
def test_a_corrupted_vector_fails(small, file, last, message):
    build(small, out="out")
    path = Path("out/vectors", file)
    path.write_text("\n".join([*path.read_text().splitlines()[:-1], last]))
    assert message in verify(small, out="out", steps=1).problem


def test_the_golden_state_is_that_of_a_real_run(small):
    build(small, out="out")
    header, *words = Path("out/vectors/expected/weight1.hex").read_text().splitlines()
    codes = np.array([int(word, 16) for word in words])
    weights = train(small, overrides={"train.steps": 2}).weights["weight1"]
    assert header.startswith("// weight1: 64 x 3, Q6.13")
    assert codes.tolist() == (weights.ravel() * 2**13 % 2**19).tolist()


def test_each_rbm_of_a_dbn_is_checked(small):
    overrides = {"model.kind": "dbn", "model.hidden": [6, 4]}
    build(small, overrides=overrides, out="out")
    assert verify(small, overrides=overrides, out="out", steps=3).identical
    Path("out/rbm2/vectors/seed.hex").write_text("5")
    checked = verify(small, overrides=overrides, out="out", steps=3)
    assert [stage.problem is None for stage in checked.stages.values()] == [True, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "from 1 to"),
        ({"steps": 2.5}, "whole number"),
        ({"headers": "."}, "--to hls"),
        ({"overrides": {"model.hidden": [4]}}, "a different design"),
    ],
)
def test_bad_input(small, options, message):
    build(small, out="out")
    with pytest.raises(InputError, match=message):
        verify(small, out="out", **options)


def test_the_exit_status_and_json(small, capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([*arguments, "small.toml", "--out", "out"])
        return stop.value.code, capsys.readouterr().out

    Path("small.toml").write_text(load_experiment(small).to_toml(defaults=False))
    status, output = run("build", "--json")
    assert (status, json.loads(output)["cycles_per_step"]) == (0, 64)
    status, output = run("verify", "--steps", "3")
    assert status == 0
    assert "identical to the model after 3 steps" in output
    Path("out/source.txt").write_text("state 2")
    status, output = run("verify", "--json")
    summary = json.loads(output)
    assert (status, summary["identical"], summary["mismatch"]["step"]) == (1, False, 2)
    assert run("build")[0] == 2
