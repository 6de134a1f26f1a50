"""Each trainer's own test bench, under Icarus, against golden vectors from the reference.

The bench checks the state, the overflow counters, the predictions and the cycles of a step.
"""

import random

import pytest
from hardware.trainers import (
    mlp_program,
    needs_icarus,
    program_of,
    random_feed,
    rbm_program,
    run_test_bench,
    write_trainer,
)

from bitkiln.arithmetic.rounding import OVERFLOWS, ROUNDINGS
from bitkiln.errors import InputError
from bitkiln.graph.tracing import Step, where

pytestmark = needs_icarus


@pytest.mark.parametrize(
    ("settings", "hardware"),
    [
        ({"gradient": "true"}, {"lanes": (1, 1)}),
        ({"gradient": "synthetic"}, {"lanes": (2, 2), "engines": 2}),
        ({"gradient": "combined"}, {"lanes": (3, 4), "device": "ecp5-85f"}),
    ],
)
def test_mlp(settings, hardware, tmp_path):
    write_trainer(tmp_path, mlp_program((7, 5, 3), 4, settings, softmax_table_bits=3), **hardware)
    assert run_test_bench(tmp_path) == "PASS\n"


def test_mlp_with_momentum_and_mixed_widths_under_overflow(tmp_path):
    formats = {"default": "Q3.6", "weight": "Q1.19 wrap", "input": "Q3.2", "gradient": "Q1.7 zero"}
    program = mlp_program((7, 6, 5, 3), 5, {"activation": "relu"}, momentum=0.9, rate=9, **formats)
    _, golden = write_trainer(tmp_path, program, random_feed(program, low=-4, high=4), lanes=(3, 2))
    assert sum(count > 0 for count in golden.overflows.values()) >= 5
    assert run_test_bench(tmp_path) == "PASS\n"


@pytest.mark.parametrize(
    ("settings", "numerics", "lanes"),
    [
        ({}, {"weight": "Q8.17", "sigmoid": "pla2"}, (1, 2)),
        ({"corruption": "zeroing", "corruption_level": 0.3}, {"sigmoid": "table"}, (2, 4)),
        ({"corruption": "salt_and_pepper", "gibbs_steps": 2}, {"random_bits": 5}, (3, 1)),
        ({"corruption": "gaussian", "visible": "gaussian"}, {"weight": "Q2.6 stochastic"}, (2, 2)),
    ],
)
def test_rbm(settings, numerics, lanes, tmp_path):
    write_trainer(tmp_path, rbm_program((7, 5), 3, settings, **numerics), lanes=lanes)
    assert run_test_bench(tmp_path) == "PASS\n"


def test_every_rounding_and_overflow_mode(tmp_path):
    modes = {f"{r}_{o}": f"Q2.2 {r} {o}" for r in ROUNDINGS for o in OVERFLOWS}

    def rule(step):
        for name in modes:
            step.state(name, step.x.shape).update(step.x)

    program = program_of(rule, Step(batch=5, features=7), default="Q4.4", **modes)
    _, golden = write_trainer(tmp_path, program, random_feed(program, low=-3, high=3), lanes=(1, 2))
    assert all(golden.overflows[name] for name in modes)
    assert len({codes.tobytes() for codes in golden.expected.values()}) >= 28
    assert run_test_bench(tmp_path) == "PASS\n"


def test_a_step_that_is_shorter_than_its_batch(tmp_path):
    def rule(step):
        total = step.state("total", (1, step.features))
        total.update(total + step.x.sum(0))

    planned, _ = write_trainer(tmp_path, program_of(rule, Step(batch=9, features=16)), lanes=(1, 8))
    assert planned.cycles_per_step == 9 * 16 > len(planned.design.timeline.training) + 1
    assert run_test_bench(tmp_path) == "PASS\n"


def test_a_rule_without_inputs(tmp_path):
    def rule(step):
        walk, rate = step.state("walk", (1, 3), uniform=1.0), step.coefficient("rate", -0.3)
        walk.update(rate @ walk + step.random("noise", walk.shape))

    write_trainer(tmp_path, program_of(rule, Step(batch=1, features=1)))
    assert run_test_bench(tmp_path) == "PASS\n"


def random_rule(chance, step):
    """Any operation on any two values, wherever tracing allows it."""
    sizes = [1, step.batch, step.features]
    shapes = [(chance.choice(sizes), chance.choice(sizes)) for _ in range(3)]
    states = [step.state(f"state{n}", shape, uniform=2.0) for n, shape in enumerate(shapes)]
    values = [step.x, step.coefficient("rate", 0.3), step.random("noise", step.x.shape), *states]
    operations = [
        lambda a, b: a @ b,
        lambda a, b: a.T @ b - b.T @ a,
        lambda a, b: a @ b.T + 0.5,
        lambda a, b: a * b - 3,
        lambda a, b: where(a < b, a, b * -0.3),
        lambda a, b: a.sum(chance.randrange(2)),
        lambda a, b: a.max(chance.randrange(2)) - b,
    ]
    while len(values) < 18:
        try:
            value = chance.choice(operations)(chance.choice(values), chance.choice(values))
        except InputError:
            continue
        values.append(value.quantize(f"value{len(values)}", chance.choice(["weight", "gradient"])))
        step.state(f"copy{len(values)}", value.shape).update(values[-1])
    for state in states[:2]:
        state.update([value for value in values if value.shape == state.shape][-1] - state)
    step.output("module", (step.x * values[2]).quantize("wire", "activation"))


@pytest.mark.parametrize("seed", range(4))
def test_random_rules(seed, tmp_path):
    chance = random.Random(seed)
    program = program_of(
        lambda step: random_rule(chance, step),
        Step(batch=chance.choice([2, 5]), features=chance.choice([3, 7])),
        default=f"Q4.{chance.randint(3, 28)}",
        gradient=f"UQ2.{chance.randint(3, 20)} {chance.choice(ROUNDINGS[:-1])} wrap",
        random_bits=chance.choice([3, 16, 32]),
    )
    lanes = chance.randint(1, 3), chance.choice([1, 2, 4])
    write_trainer(tmp_path, program, random_feed(program, low=-3, high=3), lanes=lanes)
    assert run_test_bench(tmp_path) == "PASS\n"
