import json
import shutil
import zlib
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from sqlite3 import connect

import numpy as np
import pytest
import tomli_w

import bitkiln
from bitkiln import InputError, parse_format
from bitkiln.data import Split
from bitkiln.studies import costs
from bitkiln.studies.jobs import FOLDS, hold_out
from bitkiln.training.run import load_data, prepare

SMALL = {
    "name": "small",
    "data": {"source": "digits", "rows": 500},
    "model": {"hidden": [12]},
    "train": {"epochs": 10, "learning_rate": 1.0},
    "search": {"seeds": 4, "tolerance": 0.03, "refinements": 3},
}
QUICK = {"seeds": 2, "refinements": 1, "roundings": ["stochastic"], "sigmoids": ["pla1"]}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return bitkiln.search(SMALL, out=tmp_path_factory.mktemp("search"), workers=0)


def test_the_written_experiment_trains_as_reported(found):
    summary, seeds = found.summary(), found.content["final"]["seeds"]

    def mean_error(source):
        return np.mean([bitkiln.train(source, overrides={"seed": s}).test_error for s in seeds])

    assert summary["test_error"] == pytest.approx(mean_error(summary["experiment"]))
    assert summary["float_test_error"] == pytest.approx(mean_error(SMALL))
    signals = bitkiln.inspect(summary["experiment"]).signals
    assert summary["weight_bits"] == max(s.bits for s in signals if s.role == "weight") <= 8
    assert summary["confirmed"]
    assert summary["test_error"] <= summary["float_test_error"] + 0.03
    formats = {signal.name: parse_format(signal.format).name for signal in signals}
    assert all(formats[name] == text for name, _, _, text in found.content["ranges"])


def test_only_the_final_runs_see_test_rows_and_their_seeds_are_fresh(found):
    with closing(connect(found.folder.parent / "runs.sqlite")) as database:
        runs = database.execute("SELECT seed, stages FROM stages").fetchall()
    seeing = [seed for seed, stages in runs if b"test_" in zlib.decompress(stages)]
    assert sorted(seeing) == sorted(found.content["final"]["seeds"] * 2)
    assert sum(seed in seeing for seed, _ in runs) == len(seeing)
    assert (found.winner["fresh"], found.winner["seeds"]) == (True, 8)


def test_other_test_rows_change_no_choice(found):
    data = load_data(bitkiln.load_experiment(SMALL))
    spoilt = replace(data, test=Split(data.test.features, np.roll(data.test.targets, 1)))
    shutil.copytree(found.folder.parent, "out")
    other = bitkiln.search(SMALL, data=spoilt, out="out", workers=0)
    assert other.trials.equals(found.trials)
    assert other.test_error > 0.7


def test_hopeless_candidates_stop_early_and_the_front_is_a_front(found):
    hopeless = found.trials.filter(found.trials["excess"] > 0.2)
    assert len(hopeless) > 0
    assert set(hopeless["seeds"]) == {2}
    trials = found.trials.select("cost", "excess").rows()
    beaten = {a for a in trials for b in trials if b != a and b[0] <= a[0] and b[1] <= a[1]}
    assert set(found.front.select("cost", "excess").rows()) == set(trials) - beaten


def test_an_interrupted_search_resumes_to_the_same_end_on_any_workers(found):
    told = []

    def interrupt(text):
        told.append(text)
        if len(told) == 18:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bitkiln.search(SMALL, out="out", workers=0, status=interrupt)
    resumed = bitkiln.search(SMALL, out="out", workers=2)
    assert 0 < resumed.reused < resumed.summary()["runs"]
    assert resumed.trials.equals(found.trials)
    assert (resumed.numerics, resumed.test_error) == (found.numerics, found.test_error)


def test_the_command_and_a_notebook_show_the_answer(found, command):
    shutil.copytree(found.folder.parent, "out")
    Path("small.toml").write_text(tomli_w.dumps(SMALL))
    status, out, _ = command("search", "small.toml", "--out", "out", "--json")
    summary = json.loads(out)
    assert (status, summary["reused"]) == (0, summary["runs"])
    assert summary["numerics"] == found.numerics
    assert found.answer in command("search", "small.toml", "--out", "out")[1]
    assert found.numerics["weight"] in bitkiln.load_search("out")._repr_html_()
    assert command("search", "small.toml", "--tolerance", "2")[0] == 2


def test_an_unreachable_tolerance_is_a_failed_check(command):
    # No width makes up for a sigmoid that is 7% off.
    rbm = SMALL | {"model": {"kind": "rbm", "hidden": [8]}, "train": {"epochs": 20, "batch": 20}}
    rbm["search"] = {"seeds": 2, "tolerance": 1e-7, "sigmoids": ["pla2"]}
    Path("rbm.toml").write_text(tomli_w.dumps(rbm))
    status, out, _ = command("search", "rbm.toml", "--workers", 0)
    assert status == 1
    assert "No formats were confirmed" in out
    assert command("report", "runs/small-studies")[0] == 0


def test_a_model_that_fails_in_float_is_refused():
    with pytest.raises(InputError, match=r"Even in float.*learning rate is 0"):
        bitkiln.search(SMALL, overrides={"train.learning_rate": 0}, out="out", workers=0)


def test_folds_part_the_training_rows_evenly():
    data = load_data(bitkiln.load_experiment(SMALL))
    folds = [hold_out(data, seed) for seed in range(FOLDS)]
    everything = sorted(map(bytes, data.train.features))
    assert sorted(bytes(row) for fold in folds for row in fold.validation.features) == everything
    for fold in folds:
        assert sorted(map(bytes, [*fold.train.features, *fold.validation.features])) == everything
        assert np.ptp(np.bincount(fold.validation.targets)) <= 2


def programs(**numerics):
    settings = {"numerics": {"sigmoid": "pla1", **numerics}}
    return [prepare(SMALL | settings).stages[0].program]


def test_stored_bits_follow_the_parameters():
    narrow, wide = (programs(default="Q6.10", weight=text) for text in ("Q3.5", "Q3.6"))
    assert costs.stored_bits(wide) - costs.stored_bits(narrow) == 65 * 12 + 13 * 10


def test_device_cost_steps_up_past_one_dsp():
    spec = bitkiln.load_experiment(SMALL | {"hardware": {"device": "xc7z020", "lanes": [10, 8]}})
    price = costs.DeviceCost(programs(default="Q6.10"), spec.hardware)
    cost = {n: price(programs(default="Q6.12", weight=f"Q6.{n - 6}")) for n in (24, 25, 26)}
    assert cost[26] - cost[25] > 4 * (cost[25] - cost[24]) > 0


def test_a_search_by_device_cost_lowers_it():
    settings = {"search": QUICK | {"cost": "device", "tolerance": 0.05}, "model.hidden": []}
    cheap = bitkiln.search(SMALL, overrides=settings | {"hardware.lanes": [5, 4]}, workers=0)
    assert cheap.confirmed
    assert cheap.winner["cost"] < cheap.trials["cost"][0]
    assert cheap.summary()["cost_unit"] == "LUTs of area"


def test_both_parts_of_a_dbn_get_formats():
    dbn = SMALL | {"model": {"kind": "dbn", "hidden": [10]}, "pretrain": {"epochs": 2}}
    dbn["train"] = SMALL["train"] | {"method": "sgd", "epochs": 4}
    dbn["search"] = QUICK | {"tolerance": 0.1}
    summary = bitkiln.search(dbn, workers=0).summary()
    assert "velocity" in summary["numerics"]
    assert "gradient" in summary["finetuning_numerics"]
    written = bitkiln.train(summary["experiment"])
    assert all("Q" in signal.format for stage in written.stages for signal in stage.signals)
