import json
import subprocess
import sys
from itertools import combinations

import pytest
from hardware.trainers import THESIS_BUDGET, mlp_program, rbm_program

from bitkiln.data import Layout
from bitkiln.errors import InputError
from bitkiln.hardware.devices import DEVICES
from bitkiln.hardware.diagram import timing_figure
from bitkiln.hardware.plan import plan
from bitkiln.hardware.spec import HardwareSpec
from bitkiln.training.experiment import load_experiment
from bitkiln.training.stages import stages

THESIS = (64, 128, 64, 10)


def thesis(gradient="true", **numerics):
    return mlp_program(THESIS, 10, {"gradient": gradient}, **numerics)


def fits(planned):
    return all(planned.resources.as_dict()[k] <= n for k, n in planned.spec.budget.items())


@pytest.mark.parametrize(
    ("gradient", "cycles"), [("true", 4100), ("synthetic", 7500), ("combined", 7500)]
)
def test_the_network_of_the_thesis_within_its_budget(gradient, cycles):
    planned = plan(thesis(gradient), THESIS_BUDGET)
    assert planned.cycles_per_step <= cycles
    assert fits(planned)


def test_an_rbm_makes_64_connection_updates_a_cycle_on_512_dsps():
    planned = plan(rbm_program((256, 256), 100), HardwareSpec(max_dsp=512))
    assert 256 * 256 * 100 / planned.cycles_per_step >= 64
    assert fits(planned)


def test_wide_weights_take_one_dsp_a_lane():
    planned = plan(rbm_program((784, 400), 100, weight="Q8.17"))
    assert planned.summary()["dsp_per_lane"] == 1
    assert fits(planned)


@pytest.mark.parametrize("device", DEVICES)
def test_digits_fit_every_device(device):
    assert fits(plan(thesis(), HardwareSpec(device=device)))


@pytest.mark.parametrize("example", ["mnist-v0", "mnist-v1", "mnist-v2", "mnist-rbm", "mnist-dbn"])
def test_the_mnist_examples_fit(example):
    experiment = load_experiment(example)
    found = stages(experiment, Layout(784, 10, "classification", 50_000))
    programs = [stage.program for stage in found if not stage.program.float_format]
    assert programs and all(fits(plan(program, experiment.hardware)) for program in programs)


def test_more_dsps_give_fewer_cycles():
    cycles = [plan(thesis(), HardwareSpec(max_dsp=n)).cycles_per_step for n in (20, 60, 200, 500)]
    assert cycles == sorted(set(cycles), reverse=True)


def test_a_second_engine_overlaps_the_predictors_with_backpropagation():
    one, two = (plan(thesis("combined"), HardwareSpec(lanes=(10, 8), engines=n)) for n in (1, 2))
    runs = {run.job.name: run for run in two.runs}
    guess, forward = runs["synthetic_gradient1"], runs["preactivation2"]
    assert (guess.unit.name, forward.unit.name) == ("predictor_engine", "engine")
    assert guess.start < forward.finish and forward.start < guess.finish
    assert two.cycles_per_step < 0.7 * one.cycles_per_step


def test_synthetic_gradients_lift_the_backward_lock():
    spec = HardwareSpec(lanes=(10, 8))
    true = plan(thesis(), spec).locks
    assert true["weight1"].forward == 0 < true["weight2"].forward < true["weight3"].forward
    assert true["weight1"].backward > true["weight2"].backward > true["weight3"].backward
    assert all(locks.update >= locks.backward for locks in true.values())
    deep = (64, *[32] * 6, 10)
    waits = [
        plan(mlp_program(deep, 10, {"gradient": g}), HardwareSpec(lanes=(10, 8), engines=n)).locks
        for g, n in (("true", 1), ("synthetic", 2))
    ]
    assert waits[1]["weight1"].backward < waits[0]["weight1"].backward / 2


def test_the_summary_counts_what_the_thesis_counts():
    summary = json.loads(json.dumps(plan(thesis("combined"), THESIS_BUDGET).summary()))
    assert summary["startup_cycles"] == 39_818 + 740
    assert summary["input_bytes_per_step"] == 740 * 4
    layers, predictors = 64 * 128 + 128 * 64 + 64 * 10, 138 * 128 + 74 * 64
    products = 10 * (3 * layers - 64 * 128 + 2 * predictors)
    assert summary["utilisation"] == pytest.approx(products / 160 / summary["cycles_per_step"])


def test_no_memory_port_is_wanted_twice_at_once():
    for memory in plan(thesis("combined"), HardwareSpec(lanes=(3, 4), engines=2)).design.memories:
        for a, b in (*combinations(memory.reads, 2), *combinations(memory.writes, 2)):
            apart = a.cycles.stop <= b.cycles.start or b.cycles.stop <= a.cycles.start
            assert apart or a.port == b.port


def test_the_diagram_has_a_bar_for_each_kernel():
    planned = plan(thesis("combined"), THESIS_BUDGET)
    bars = timing_figure(planned).axes[0].patches
    spans = sorted((bar.get_x(), bar.get_x() + bar.get_width()) for bar in bars)
    assert spans == sorted((run.start, run.finish) for run in planned.runs)


@pytest.mark.parametrize(
    ("numerics", "hardware", "message"),
    [
        ({}, {"max_dsp": 2}, r"smallest trainer .* needs \d+ DSPs where 2 are allowed"),
        ({}, {"max_bram36": 3}, r"needs [\d.]+ 36-kbit RAMs where 3 are allowed"),
        ({}, {"lanes": (16, 16), "device": "xc7z020"}, r"16×16 lanes .* 2\d\d DSPs where 220"),
        ({}, {"lanes": (4, 10)}, "power of two"),
        ({}, {"engines": 2}, 'no state of the role "predictor"'),
        ({"sigmoid": "exact"}, {}, 'sigmoid for activation1 cannot be built.*"pla1"'),
        ({"sigmoid": "exact", "default": "Q6.24"}, {}, 'cannot be built.*"pla1"'),
        ({"default": "float32"}, {}, "needs fixed point"),
    ],
)
def test_refusals(numerics, hardware, message):
    with pytest.raises(InputError, match=message):
        plan(thesis(**numerics), HardwareSpec(**hardware))


@pytest.mark.parametrize(
    ("hardware", "message"),
    [({"device": "xc7z02"}, "Did you mean 'xc7z020'"), ({"lanes": 16}, r"\[rows, columns\]")],
)
def test_bad_settings(hardware, message):
    with pytest.raises(InputError, match=message):
        load_experiment({"data": {"source": "digits"}, "hardware": hardware})


def test_planning_needs_no_amaranth():
    code = "import sys, bitkiln.hardware.plan; sys.exit('amaranth' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
