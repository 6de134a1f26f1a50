import json
import math
import tomllib

import pytest

import bitkiln
from bitkiln.cli import main
from bitkiln.graph.nodes import State
from bitkiln.hardware.plan import plan
from bitkiln.papers import catalogue, thesis
from bitkiln.papers.engines import cycles_with
from bitkiln.studies import grid
from bitkiln.training.run import prepare

STUDIES = {study.name: study for study in catalogue.studies()}
TINY = {"sweep.seeds": 1, "train.steps": 20, "train.evaluate_every": 10}


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as stopped:
        main(["reproduce", *map(str, arguments)])
    return stopped.value.code, *capsys.readouterr()


def size(experiment):
    return experiment.sweep.seeds * math.prod(map(len, grid.axes(experiment.sweep).values()))


@pytest.mark.parametrize("name", STUDIES)
def test_each_study_is_an_experiment_with_a_smaller_quick_setting(name):
    study = STUDIES[name]
    full, quick = (
        bitkiln.load_experiment(study.path, keys) for keys in (None, study.changes("quick"))
    )
    assert size(quick) < size(full)
    assert full.sweep.seeds == 40 or study.group != "dbn"


def test_without_a_name_the_studies_are_listed(capsys):
    status, text, _ = command(capsys)
    assert status == 0
    assert all(study.description in text for study in STUDIES.values())
    assert json.loads(command(capsys, "--json")[1]).keys() == STUDIES.keys()


def test_a_paper_stands_for_its_studies():
    names = [study.name for study in catalogue.studies("DBN")]
    assert names == [
        "dbn-denoising",
        "dbn-layers",
        "dbn-mixed",
        "dbn-sigmoids",
        "dbn-unpretrained",
        "dbn-widths",
    ]


def test_an_unknown_name_is_refused_with_a_suggestion(capsys, tmp_path):
    status, _, error = command(capsys, "theses", "--out", tmp_path / "out")
    assert status == 2
    assert "neither a paper nor a study" in error and "thesis" in error
    assert not (tmp_path / "out").exists()


def test_it_trains_the_same_runs_as_a_sweep_of_the_file(capsys, tmp_path):
    changes = TINY | {"model.hidden": [8], "hardware.lanes": [2, 2]}
    plain = bitkiln.sweep(STUDIES["thesis-digits"].path, overrides=changes, out=tmp_path, workers=0)
    settings = [word for key, value in changes.items() for word in ("--set", f"{key}={value}")]
    status, text, _ = command(
        capsys, "thesis-digits", "--quick", *settings, "--out", tmp_path, "--workers", 0, "--json"
    )
    summary = json.loads(text)
    assert (status, summary["runs"], summary["reused"]) == (0, 6, 6)
    assert summary["studies"]["thesis-digits"]["folder"] == str(plain.folder)
    assert (plain.folder / "report.html").is_file()
    # 64-8-10 has 610 parameters, and a predictor from 8 + 10 values to 8 has 152.
    page = (plain.folder / "claims" / "report.html").read_text("utf-8")
    assert ">610<" in page and ">762<" in page


def test_the_depth_table_weighs_steps_by_cycles(tmp_path):
    changes = {"sweep.seeds": 1, "train.steps": 300, "sweep.accuracies": [0.5]}
    changes |= {"sweep.variants.network": {"small": {"model.hidden": [16]}}}
    changes |= {"sweep.grid.train.learning_rate": [0.9], "train.evaluate_every": 10}
    done = bitkiln.sweep(STUDIES["thesis-depth"].path, overrides=changes, out=tmp_path, workers=0)
    v0, v1, *_ = thesis.page("thesis-depth", done).sections[0].tables[0].rows
    times = [int(row[3]) * int(row[4].replace(",", "")) for row in (v0, v1)]
    assert float(v1[5]) == pytest.approx(times[0] / times[1], abs=0.005)


@pytest.mark.parametrize(("version", "parameters"), [(0, 17_226), (1, 39_818), (2, 39_818)])
def test_the_parameters_of_tables_5_2_and_5_3(version, parameters):
    graph = prepare(f"digits-v{version}").stages[0].program.graph
    assert sum(math.prod(state.shape) for state in graph.all(State)) == parameters


def test_one_engine_gives_the_planned_schedule_and_more_give_a_shorter_one():
    experiment = bitkiln.load_experiment("digits-v2", {"hardware.lanes": [10, 16]})
    trainer = plan(prepare(experiment).stages[0].program, experiment.hardware)
    one, two, unlimited = (cycles_with(trainer, engines) for engines in (1, 2, None))
    assert one == max(run.finish for run in trainer.runs) - trainer.runs[0].start
    assert one > two >= unlimited


def test_the_narrow_example_keeps_every_state_within_twelve_bits():
    assert tomllib.loads(bitkiln.examples()["mnist-12bit"])["model"]["hidden"] == [100, 50]
    experiment = bitkiln.load_experiment("mnist-12bit", {"data.source": "digits"})
    program = prepare(experiment).stages[0].program
    assert not program.float_format
    assert max(program.formats[state.name].bits for state in program.graph.all(State)) <= 12
