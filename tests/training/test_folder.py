"""Run folders: resuming, a full disk, and never overwriting what is someone else's."""

import errno
import json
import os
import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import bitkiln
from bitkiln import InputError
from bitkiln.files import sole_writer
from bitkiln.training import loop
from bitkiln.training import run as running

STORED = Path(__file__).parent / "stored_run_v1"
SMALL = {
    "data": {"source": "digits", "rows": 40, "test_fraction": 0.02},
    "model": {"hidden": [6]},
    "train": {"batch": 10, "epochs": 3},
    "numerics": {"default": "Q6.9", "rounding": "stochastic", "sigmoid": "pla1"},
}
DBN = {"model.kind": "dbn", "model.hidden": [6, 5], "pretrain": {"batch": 10, "epochs": 3}}
KINDS = {
    "mlp": {"model.gradient": "combined", "train.momentum": 0.5, "train.rate_schedule": "linear"},
    "float": {"numerics": {"default": "float32"}},
    "rbm": {"model.kind": "rbm", "model.corruption": "zeroing"},
    "early stop": {
        "model.kind": "rbm",
        "train": {"batch": 10, "learning_rate": 4, "early_stop": True, "patience": 2},
    },
    "dbn": DBN | {"train.top_layer_epochs": 1},
    "fixed dbn": DBN | {"train.numerics.default": "Q5.10"},
}


@pytest.fixture(autouse=True)
def _checkpoint_after_every_step(monkeypatch):
    monkeypatch.setattr(running, "_CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "_SLICE_SECONDS", 0)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def train(overrides=None, **options):
    return bitkiln.train(SMALL, overrides=overrides, **{"out": "run"} | options)


def stop_after(calls):
    counter = count(1)

    def progress(*_):
        if next(counter) == calls:
            raise KeyboardInterrupt

    return progress


def interrupted(**options):
    with pytest.raises(KeyboardInterrupt):
        train(progress=stop_after(5), **options)
    return Path(options.get("out", "run"), "checkpoint.safetensors")


def contents(folder="run"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def assert_same(run, other):
    assert run.weights_sha256 == other.weights_sha256
    for stage, twin in zip(run.stages, other.stages, strict=True):
        assert vars(stage) | {"train_seconds": 0} == vars(twin) | {"train_seconds": 0}


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_stopped_again_and_again_ends_with_the_same_bits(kind):
    whole = train(KINDS[kind], out=None)
    for stops in range(whole.steps):
        try:
            resumed = train(KINDS[kind], resume=True, progress=stop_after(5))
            break
        except KeyboardInterrupt:
            assert stops < whole.steps // 3, "each attempt goes on from the last"
    assert stops >= 2
    assert_same(resumed, whole)
    assert_same(bitkiln.load_run("run"), whole)
    assert (whole.stages[0].kept_step < whole.steps) == (kind in ("early stop", "dbn", "fixed dbn"))


def test_the_other_engine_can_take_over():
    interrupted()
    assert_same(train(resume=True, engine="reference"), train(out=None))


@pytest.mark.parametrize("failing_write", [1, 2, 7, 15, 16, 17, 18])
def test_a_disk_that_fills_at_any_write_loses_nothing(failing_write, monkeypatch):
    writes = count(1)

    def fsync(descriptor):
        if next(writes) >= failing_write:
            os.ftruncate(descriptor, 5)
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as full, pytest.raises(OSError, match="No space"):
        full.setattr(os, "fsync", fsync)
        train()
    assert_same(train(resume=True), train(out=None))
    train(out="undisturbed")
    ours, theirs = contents(), contents("undisturbed")
    assert ours | {"run.json": 0} == theirs | {"run.json": 0}


def test_progress_is_not_thrown_away_unasked():
    before = interrupted().read_bytes()
    with pytest.raises(InputError, match="Add --resume"):
        train()
    with pytest.raises(InputError, match="did not finish"):
        bitkiln.load_run("run")
    assert contents()["checkpoint.safetensors"] == before


@pytest.mark.parametrize("harm", ["cut", "flipped", "foreign"])
def test_a_checkpoint_that_is_not_this_runs_is_refused(harm):
    content = bytearray((checkpoint := interrupted()).read_bytes())
    content[-1500] ^= 1
    other = interrupted(out="other", overrides={"seed": 1}).read_bytes()
    checkpoint.write_bytes({"cut": content[:-1500], "flipped": content, "foreign": other}[harm])
    with pytest.raises(InputError, match="damaged or another run's"):
        train(resume=True)


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("change", ["seed=1", "numerics.weight=Q6.10", "data.split_seed=1"])
def test_a_different_run_is_never_overwritten(change, resume):
    train()
    before = contents()
    with pytest.raises(InputError, match="holds a run with other settings or data"):
        train([change], resume=resume)
    assert contents() == before


@pytest.mark.parametrize("name", ["notes.txt", "run.json", "weights.safetensors"])
def test_a_strangers_folder_is_left_as_it_is(name):
    Path("run").mkdir()
    Path("run", name).write_text("{}")
    with pytest.raises(InputError, match="--out"):
        train()
    assert contents() == {name: b"{}"}


def test_repeating_a_run_keeps_the_users_edits_and_files():
    first = train()
    for name in ("experiment.toml", "notes.txt"):
        Path("run", name).write_text("mine")
    assert_same(train(), first)
    assert contents()["experiment.toml"] == contents()["notes.txt"] == b"mine"


def test_a_second_writer_is_refused():
    interrupted()
    with sole_writer(Path("run")), pytest.raises(InputError, match="Another bitkiln is writing"):
        train(resume=True)


@pytest.mark.parametrize("kind", ["mlp", "rbm", "dbn"])
def test_the_stored_experiment_repeats_the_run(kind):
    first = train(KINDS[kind])
    again = bitkiln.train("run/experiment.toml", out="run", resume=True, progress=stop_after(1))
    assert_same(again, first)


def test_a_run_in_format_1_still_loads_predicts_and_repeats():
    run = bitkiln.load_run(STORED)
    rows = np.arange(4 * 64).reshape(4, 64) * 7 % 17
    assert bitkiln.predict(run, rows).values.shape == (4, 10)
    again = bitkiln.train(run.experiment)
    assert again.weights_sha256 == run.weights_sha256, "raise ARITHMETIC_VERSION if this is meant"
    np.testing.assert_array_equal(
        bitkiln.predict(run, rows).values, bitkiln.predict(again, rows).values
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "Upgrade bitkiln"),
        ({"kind": "sweep"}, "holds a sweep"),
        ({"weights_sha256": "0"}, "damaged"),
        ({"model": []}, "damaged"),
        ({"stages": []}, "damaged"),
    ],
)
def test_a_run_that_cannot_be_read_says_why(change, message):
    manifest = shutil.copytree(STORED, Path("run")) / "run.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(InputError, match=message):
        bitkiln.load_run("run")


def test_a_notebook_shows_a_run_with_its_name_as_text():
    run = train({"name": "<script>"}, out=None)
    page = run._repr_html_()
    assert "&lt;script&gt;" in page and f"{run.test_error:.4g}" in page
    assert run.curves["step"].to_list() == [0, 4, 8, 12]
