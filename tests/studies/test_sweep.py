import csv
import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import tomli_w
from scipy import stats

import bitkiln
from bitkiln import InputError
from bitkiln.training import run as training

STORED = Path(__file__).parent / "stored_sweep_v1"


def sweep(experiment, overrides=None, **options):
    return bitkiln.sweep(experiment, overrides=overrides, out="out", workers=0, **options)


def test_each_row_is_the_run_that_train_gives(small):
    done = sweep(small)
    assert len(done.results) == 6
    for row in done.results.to_dicts():
        settings = {"seed": row["seed"], "numerics.default": row["numerics.default"]}
        run = bitkiln.train(small, overrides=settings)
        twin = bitkiln.train(small, overrides={"seed": row["seed"], "numerics": None})
        assert row["weights_sha256"] == run.weights_sha256
        assert (row["test_error"], row["float_test_error"]) == (run.test_error, twin.test_error)
    last = done.curves.filter(seed=2, **{"numerics.default": "Q6.13"})
    assert last["test_error"].to_list() == run.curves["test_error"].to_list()


def test_long_runs_get_sparse_curves_and_the_same_weights(small):
    longer = {"train.epochs": 30, "sweep": {"seeds": 1, "baseline": "none"}}
    done = sweep(small, longer)
    assert done.curves["epoch"].to_list() == list(range(0, 31, 3))
    assert (
        done.results["weights_sha256"][0] == bitkiln.train(small, overrides=longer).weights_sha256
    )


def test_tables_on_disk_hold_the_paired_statistics(small):
    folder = sweep(small).folder
    runs = pl.read_parquet(folder / "results.parquet").filter(**{"numerics.default": "Q6.3"})
    row = pl.read_csv(folder / "summary.csv").row(0, named=True)
    expected = stats.ttest_rel(runs["test_error"], runs["float_test_error"]).confidence_interval()
    assert (row["difference_low"], row["difference_high"]) == pytest.approx(expected)
    assert row["median"] == pytest.approx(np.median(runs["test_error"]))
    assert len(pl.read_csv(folder / "results.csv")) == 6


def test_only_what_is_missing_is_computed(small):
    first = sweep(small)
    more = sweep(small, {"sweep.seeds": 4, "name": "renamed", "hardware.max_dsp": 30})
    assert [first.summary()[key] for key in ("runs", "reused", "failed")] == [6, 0, 0]
    assert [more.summary()[key] for key in ("runs", "reused", "failed")] == [8, 6, 0]
    assert len(more.computed) == 3  # two formats and their one float twin
    assert len(pl.read_csv(first.folder / "results.csv")) == 6


def test_other_data_or_arithmetic_is_never_reused(small, monkeypatch):
    rows = np.random.default_rng(0).normal(size=(60, 3))

    def reused():
        pl.DataFrame(rows).with_columns(label=pl.Series(rows[:, 0] > 0)).write_csv("rows.csv")
        changes = {"data": {"source": "rows.csv", "label": "label"}, "sweep": {"seeds": 1}}
        return sweep(small, changes).summary()["reused"]

    assert [reused(), reused()] == [0, 1]
    rows[5, 1] += 1
    assert [reused(), reused()] == [0, 1]
    monkeypatch.setattr(training, "ARITHMETIC_VERSION", training.ARITHMETIC_VERSION + 1)
    assert reused() == 0


def test_a_diverged_run_is_a_result(small):
    wild = {"numerics": None, "model.activation": "relu", "data.task": "regression"}
    wild["sweep.grid"] = {"train.learning_rate": [0.01, 1000]}
    done = sweep(small, wild)
    assert done.table["diverged"].to_list() == [0, 3]
    assert done.summary()["failed"] == 0
    assert sweep(small, wild).summary()["reused"] == 6
    json.dumps(done.summary(), allow_nan=False)
    assert bitkiln.report(done).path.exists()


def test_a_crash_is_recorded_and_tried_again(small, monkeypatch, command):
    train = training.train

    def fragile(experiment, **options):
        if experiment.seed == 1 and experiment.numerics.default == "Q6.3":
            raise MemoryError("no room")
        return train(experiment, **options)

    Path("small.toml").write_text(tomli_w.dumps(small))
    with monkeypatch.context() as patch:
        patch.setattr(training, "train", fragile)
        status, out, messages = command("sweep", "small.toml", "--workers", 0, "--json")
    assert (status, json.loads(out)["runs"], json.loads(out)["failed"]) == (1, 6, 1)
    assert "numerics.default = Q6.3, seed = 1: MemoryError: no room" in messages
    status, out, _ = command("sweep", "small.toml", "--workers", 0)
    assert status == 0
    assert "6 runs (5 reused, 0 diverged, 0 failed)" in out


def test_variants_set_several_keys_and_rules_are_compared(small):
    rules = {
        "V0": {"model": {"gradient": "true"}},
        "V2": {"model.gradient": "combined", "model.combine": "sum"},
    }
    small["data"]["validation_fraction"] = 0.2
    small["sweep"] = {"seeds": 3, "variants": {"rule": rules}, "accuracies": [0.7, 1.0]}
    small["sweep"] |= {"grid": {"train": {"learning_rate": [0.5, 1]}}, "baseline": "none"}
    done = sweep(small)
    row = done.comparison.filter(rates="equal", rule="V2", accuracy=0.7).row(1, named=True)
    runs = [bitkiln.train(small, overrides=rules["V2"] | {"seed": seed}) for seed in range(3)]
    steps = np.median([run.curves.filter(pl.col("test_error") <= 0.3)["step"][0] for run in runs])
    planned = bitkiln.inspect(runs[0].experiment).stages[0].hardware
    assert row["steps"] == steps
    assert row["seconds"] == pytest.approx(steps / planned["steps_per_second"])
    assert set(done.comparison["rates"]) == {"equal", "tuned on validation"}
    assert done.comparison.filter(accuracy=1.0)["arrived"].sum() == 0
    figures = {path.name for path in bitkiln.report(done).figures}
    assert {"arrival.png", "arrival-tuned.svg"} <= figures


def test_a_dbn_keeps_each_stages_results(small):
    small |= {"model": {"kind": "dbn", "hidden": [12, 8]}, "pretrain": {"epochs": 2, "batch": 20}}
    small["train"] = {"epochs": 2, "top_layer_epochs": 1}
    done = sweep(small, {"sweep": {"seeds": 1}})
    run, row = bitkiln.train(small), done.results.row(0, named=True)
    assert row["rbm2_kept_epoch"] == run.stages[1].kept_step / 20
    assert row["frozen_test_error"] == run.metrics["frozen_test_error"]
    assert done.statistics("frozen_test_error")["median"][0] == row["frozen_test_error"]
    assert set(done.curves["stage"]) == {"rbm1", "rbm2", "finetune"}


def test_starting_weights_reach_the_runs(small):
    bitkiln.train(small, out="first")
    small["model"]["weights"] = "first"
    done = sweep(small, {"sweep": {"seeds": 1}})
    assert done.results["weights_sha256"][0] == bitkiln.train(small).weights_sha256


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"grid": {"train.btch": [1]}}, "Did you mean 'batch'"),
        ({"grid": {"numerics.default": ["Q6.9", "Q6"]}}, "With numerics.default = Q6:"),
        ({"grid": {"numerics.weight7": ["Q6.9"]}}, "not a setting, role or signal"),
        ({"grid": {"train.batch": 5}}, "needs a list"),
        ({"grid": {"train.batch": [5, 5]}}, "twice"),
        ({"grid": {"seed": [1, 2]}}, "Set sweep.seeds"),
        ({"variants": {"a": {"train.batch": 5}}}, "named variants"),
        ({"variants": {"a": {"b": {"train.batch": 5}}}, "grid": {"train.batch": [1]}}, "both set"),
        ({"compare": "rule"}, "no axis"),
        ({"grid": {f"key{n}": list(range(100)) for n in range(9)}}, "limits are 10,000"),
        ({"seeds": 600_000, "grid": {"train.batch": [1, 2]}}, "1,200,000 runs"),
    ],
)
def test_a_bad_grid_is_refused_before_anything_is_written(small, table, message):
    with pytest.raises(InputError, match=message):
        sweep(small | {"sweep": table})
    assert not Path("out").exists()


def test_other_peoples_files_are_left_alone(small):
    Path("out").mkdir()
    Path("out/notes.txt").write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        sweep(small)
    Path("out/notes.txt").unlink()
    table = sweep(small).folder / "results.csv"
    table.write_text("mine")
    with pytest.raises(InputError, match=r"results\.csv was edited"):
        sweep(small)
    assert table.read_text() == "mine"


def test_users_text_stays_text(small):
    names = ["=1+1", "<script>$\\bad{$"]
    variants = {name: {"train.batch": 10 + n} for n, name in enumerate(names)}
    done = sweep(small, {"name": "<script>", "sweep": {"seeds": 1, "variants": {"v": variants}}})
    with (done.folder / "results.csv").open() as file:
        assert [row["v"] for row in csv.DictReader(file)] == ["'=1+1", names[1]]
    written = bitkiln.report(done)
    for page in (written.path.read_text(), written._repr_html_(), done._repr_html_()):
        assert "<script>" not in page
        assert "script&" in page


def test_the_stored_format_still_opens():
    shutil.copytree(STORED, "old")
    old = bitkiln.load_sweep("old")
    assert old.results.equals(pl.read_parquet(old.folder / "results.parquet"))
    assert old.table["runs"].to_list() == [2, 2]
    assert len(old.curves) == 4 * 3


@pytest.mark.parametrize(
    ("pattern", "text", "message"),
    [
        ("studies.json", '{"kind": "folder of studies", "format_version": 2}', "Upgrade bitkiln"),
        ("*/sweep.json", '{"kind": "sweep", "format_version": 2}', "Upgrade bitkiln"),
        ("*/sweep.json", '{"kind": "sweep", "format_version": 1}', "damaged"),
        ("runs.sqlite", "not a database at all", "Restore it"),
    ],
)
def test_a_newer_or_damaged_store_is_refused(pattern, text, message):
    shutil.copytree(STORED, "old")
    next(Path("old").glob(pattern)).write_text(text)
    with pytest.raises(InputError, match=message):
        bitkiln.load_sweep("old").summary()
