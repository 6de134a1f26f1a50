import numpy as np
import pytest

import bitkiln
from bitkiln.arithmetic.formats import Fixed
from bitkiln.graph.nodes import State
from bitkiln.papers import catalogue, dbn
from bitkiln.papers.dbn_figures import pla_errors
from bitkiln.papers.multipliers import mac_costs
from bitkiln.training.run import prepare

ON_DIGITS = {"data.source": "digits", "model.hidden": [12, 8], "sweep.seeds": 2}
ON_DIGITS |= {"pretrain.epochs": 3, "train.epochs": 2, "train.top_layer_epochs": 1}


def test_the_page_gives_the_mean_of_the_runs_that_train_would_make(tmp_path):
    changes = ON_DIGITS | {"sweep.grid.numerics.default": ["Q6.9"]}
    done = bitkiln.reproduce("dbn-widths", sample=True, overrides=changes, out=tmp_path, workers=0)
    (study,) = catalogue.studies("dbn-widths")
    changes |= {"numerics.default": "Q6.9", "train.numerics.default": "float32"}
    runs = [bitkiln.train(study.path, overrides=changes | {"seed": seed}) for seed in (0, 1)]
    fixed, floating = dbn.page(done.sweeps).sections[0].tables[0].rows
    assert (fixed[1:3], floating[1:3]) == (["Q6.9", "2"], ["float", "2"])
    for cell, metric in zip(fixed[3:5], ("test_error", "frozen_test_error"), strict=True):
        assert cell.startswith(f"{100 * np.mean([run.metrics[metric] for run in runs]):.2f} (")
    assert fixed[3] in done.claims["dbn-widths"].path.read_text("utf-8")


def test_the_quick_baseline_runs_without_pretraining(tmp_path):
    name = "dbn-unpretrained"
    changes = {"data.source": "digits", "data.rows": 200, "model.hidden": [8, 8], "sweep.seeds": 1}
    changes |= {"train.batch": 100, "train.epochs": 2}
    done = bitkiln.reproduce(name, quick=True, overrides=changes, out=tmp_path, workers=0)
    assert not done.crashes
    assert done.sweeps[name].results.select("rbm1_kept_epoch", "rbm2_kept_epoch").rows() == [(0, 0)]
    assert "no pretraining" in done.claims[name].path.read_text("utf-8")


def test_the_sample_is_part_of_each_protocol():
    for study in catalogue.studies("dbn"):
        full = bitkiln.load_experiment(study.path)
        sample = bitkiln.load_experiment(study.path, study.changes("sample"))
        assert (sample.sweep.seeds, sample.pretrain, sample.data) == (3, full.pretrain, full.data)
        assert all(
            set(sample.sweep.grid[key]) <= set(full.sweep.grid[key]) for key in full.sweep.grid
        )


def test_quick_and_sample_exclude_each_other():
    with pytest.raises(bitkiln.InputError, match="Use one"):
        bitkiln.reproduce("dbn", quick=True, sample=True)


@pytest.mark.parametrize(("sigmoid", "published"), [("pla1", 0.019), ("pla2", 0.068)])
def test_the_piecewise_sigmoids_have_the_papers_largest_errors(sigmoid, published):
    assert pla_errors(sigmoid, 13)[2].max() == pytest.approx(published, abs=0.0005)


def test_a_multiplier_outgrows_one_dsp_above_18_by_25_bits():
    assert [cost.dsp for cost in mac_costs([(18, 25), (19, 19)], "xc5v")] == [1, 2]


@pytest.mark.parametrize(("name", "stored", "widest"), [("8bit", 8, 16), ("16bit", 16, 16)])
def test_the_narrow_examples_are_as_narrow_as_they_say(name, stored, widest):
    stages = prepare(f"mnist-dbn-{name}", {"data.source": "digits"}).stages
    fixed = [stage.program for stage in stages if stage.kind != "cg"]
    assert len(fixed) == (2 if name == "8bit" else 3)
    for program in fixed:
        assert {program.fixed(state).bits for state in program.graph.all(State)} == {stored}
        assert all(isinstance(f, Fixed) and f.bits <= widest for f in program.formats.values())
