import platform
import random
from dataclasses import replace

import numpy as np
import pytest
from generated import any_feed, any_numerics, any_program, assert_same

import bitkiln
from bitkiln.graph import nodes
from bitkiln.graph.engine import Feed
from bitkiln.graph.numerics import Numerics
from bitkiln.graph.program import bind
from bitkiln.graph.reference import ReferenceEngine
from bitkiln.graph.tracing import Step, trace
from bitkiln.native import NativeEngine
from bitkiln.native.machine import Machine
from bitkiln.rules.mlp import MlpSettings, mlp
from bitkiln.rules.rbm import RbmSettings, rbm

HOST = Machine.host()
MACHINES = [HOST]
if platform.machine() == "x86_64":
    older = {"haswell": "+avx2", "x86-64": "+sse2"}
    MACHINES += [
        Machine(HOST.triple, cpu, "") for cpu, need in older.items() if need in HOST.features
    ]
    if "+avx512bw" in HOST.features:
        MACHINES.append(Machine(HOST.triple, "skylake-avx512", "+avx512bw"))


def compared(program, feed, state=None, **options):
    state = state or program.initial_state(feed.seed)
    expected = ReferenceEngine(program).run(state, feed)
    assert_same(NativeEngine(program, **options).run(state, feed), expected)
    changed = any((expected.state[name] != codes).any() for name, codes in state.items())
    return changed, sum(seen.overflows for seen in expected.observed.values())


@pytest.mark.parametrize("first", range(0, 48, 12))
def test_generated_graphs_formats_and_modes(first):
    outcomes = []
    for seed in range(first, first + 12):
        program = any_program(seed)
        machine = MACHINES[seed % len(MACHINES)]
        outcomes.append(compared(program, any_feed(program, seed), machine=machine))
    assert sum(changed and overflows > 0 for changed, overflows in outcomes) >= 6


def built_in(rng, batch, features, width):
    if rng.random() < 0.4:
        corruption = rng.choice(["none", "zeroing", "gaussian", "salt_and_pepper"])
        settings = RbmSettings(corruption=corruption, visible=rng.choice(["binary", "gaussian"]))
        rule = lambda step: rbm(step, width, settings, 0.01)  # noqa: E731
    else:
        gradient = rng.choice(["true", "synthetic", "combined"])
        options = MlpSettings(gradient=gradient, activation=rng.choice(["sigmoid", "relu"]))
        rule = lambda step: mlp(step, [width, 5], options, 0)  # noqa: E731
    momentum = rng.choice([0, 0.9])
    return trace(
        rule, Step(batch=batch, features=features, outputs=3, learning_rate=2, momentum=momentum)
    )


@pytest.mark.parametrize("bits", range(1, 33))
def test_built_in_rules_at_every_width(bits):
    rng = random.Random(bits)
    graph = built_in(rng, rng.choice([1, 7, 10]), rng.choice([5, 33]), rng.choice([7, 40]))
    modes = any_numerics(rng, []).default_format
    chosen = replace(modes, int_bits=min(bits, 3), frac_bits=bits - min(bits, 3), signed=True)
    program = bind(graph, Numerics(default=str(chosen), sigmoid=rng.choice(["exact", "pla1"])))
    changed, _ = compared(program, any_feed(program, bits, scale=2), machine=rng.choice(MACHINES))
    assert changed or bits < 6


@pytest.mark.parametrize("machine", MACHINES, ids=lambda machine: machine.cpu)
@pytest.mark.parametrize("default", ["Q16.0", "Q15.0", "UQ16.0", "Q19.0", "Q31.0", "UQ32.0"])
def test_long_sums_of_extreme_values(machine, default):
    def rule(step):
        w = step.state("w", (301, 3))
        for name, total in (
            ("nn", step.x @ w),
            ("nt", (step.x * 0.5) @ step.x.T - step.x @ step.x.T),
        ):
            step.output(name, total.quantize(name, "low"))
        step.output("top", (step.x @ w * 2.0**-30 * 2.0**-12).quantize("top", "low"))
        w.update(w - step.x.T @ (step.x @ w).quantize("narrow", "weight"))

    program = bind(
        trace(rule, Step(batch=3, features=301)), Numerics(default=default, low="Q32.0 wrap")
    )
    limits = program.formats["x"].codes
    x = np.array([[limits.low] * 301, [limits.high] * 301, [limits.low, limits.high] * 150 + [1]])
    compared(program, Feed({"x": x}, np.arange(3)[None]), {"w": x.T.copy()}, machine=machine)


def test_a_product_too_deep_for_one_plane():
    def rule(step):
        step.output("y", (step.x @ step.x.T * 2.0**-20).quantize("y_out", "activation"))

    program = bind(trace(rule, Step(batch=1, features=140_001)), Numerics(default="Q32.0"))
    compared(program, Feed({"x": np.full((1, 140_001), -32767)}, np.zeros((1, 1), int)), {})


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("default", ["Q6.13 stochastic", "Q3.21"])
def test_large_kernels_and_threads(threads, default):
    step = Step(batch=131, features=530, momentum=0.5, learning_rate=1)
    program = bind(
        trace(lambda s: rbm(s, 70, RbmSettings(), 0.01), step), Numerics(default=default)
    )
    changed, _ = compared(program, any_feed(program, 1, steps=2), threads=threads)
    assert changed


@pytest.mark.parametrize("machine", MACHINES, ids=lambda machine: machine.cpu)
@pytest.mark.parametrize("default", ["Q8.8", "Q8.19", "float32", "float64"])
@pytest.mark.parametrize(("batch", "kept"), [(1, 0.2), (7, 0), (29, 0.003), (140, 0.03)])
def test_operands_that_are_mostly_zeros(machine, default, batch, kept):
    def rule(step):
        w = step.state("w", (555, 37), "weight")
        z = (step.x @ w).quantize("z", "activation")
        step.output("z", z)
        step.output("pairs", (step.x @ step.x.T).quantize("pairs", "activation"))
        w.update(w + 1 - step.x.T @ z * 0.125)

    # Small whole numbers keep the float sums exact too.
    rng = np.random.default_rng(batch)
    program = bind(trace(rule, Step(batch=batch, features=555)), Numerics(default=default))
    x = rng.integers(-1, 2, (2 * batch, 555)) * (rng.random((2 * batch, 555)) < kept)
    feed = Feed({"x": program.encode("x", x)}, np.arange(2 * batch).reshape(2, batch))
    state = {"w": program.encode("w", rng.integers(-1, 2, (555, 37)))}
    assert compared(program, feed, state, machine=machine)[0]


@pytest.mark.parametrize("machine", MACHINES, ids=lambda machine: machine.cpu)
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("change", [0, 1, 2, 3, 32766])
def test_a_state_that_reaches_the_end_of_16_bits(machine, sign, change):
    def rule(step):
        w = step.state("w", (40, 40), "weight")
        w.update(w + step.x)

    program = bind(trace(rule, Step(batch=40, features=40)), Numerics(default="Q19.0"))
    x = np.zeros((40, 40), int)
    x[17, 30] = sign * change
    state = {"w": np.full((40, 40), sign * 32766)}
    changed, _ = compared(program, Feed({"x": x}, np.arange(40)[None]), state, machine=machine)
    assert changed == bool(change)


@pytest.mark.parametrize("machine", MACHINES, ids=lambda machine: machine.cpu)
def test_a_signal_that_can_only_be_zero(machine):
    def rule(step):
        w = step.state("w", (5, 3), "weight")
        zero = (w * step.x).quantize("zero", "gradient")
        w.update(w + (zero * zero).quantize("square", "update"))

    formats = {"zero": "Q0.32 zero", "square": "Q2.6 half_down"}
    graph = trace(rule, Step(batch=5, features=3))
    program = bind(graph, Numerics(default="Q2.0 symmetric", **formats))
    ones = np.ones((5, 3), int)
    feed = Feed({"x": ones}, np.arange(5)[None])
    assert compared(program, feed, {"w": ones}, machine=machine) == (False, 15)


def test_an_operand_that_starts_small_and_then_grows():
    def rule(step):
        w = step.state("w", (300, 90), normal=0.001)
        z = (step.x @ w).quantize("z", "activation")
        w.update(w - step.x.T @ z * 0.001)

    program = bind(trace(rule, Step(batch=50, features=300)), Numerics(default="Q6.19"))
    engine, state, replanned = NativeEngine(program), program.initial_state(0), []
    for scale in (0.1, 0.1, 0.1, 3):
        feed = any_feed(program, 0, steps=1, scale=scale)
        outcome = engine.run(state, feed)
        assert_same(outcome, ReferenceEngine(program).run(state, feed))
        replanned.append(outcome.compile_seconds > 0)
    assert replanned == [True, True, False, True]


def test_several_bands_of_rows():
    def rule(step):
        w = step.state("w", (2100, 3), normal=0.1)
        z = (step.x @ w).quantize("z", "activation")
        w.update(w - step.x.T @ z * 0.001)

    for default in ("Q6.13", "Q8.20"):
        program = bind(trace(rule, Step(batch=300, features=2100)), Numerics(default=default))
        assert compared(program, any_feed(program, 0, steps=1))[0]


@pytest.mark.parametrize(("default", "tolerance"), [("float64", 1e-9), ("float32", 2e-3)])
@pytest.mark.parametrize("seed", range(8))
def test_floats_agree_closely(default, tolerance, seed):
    rng = random.Random(seed)
    graph = built_in(rng, rng.choice([1, 7, 140]), rng.choice([5, 33, 300]), rng.choice([7, 40]))
    program = bind(graph, Numerics(default=default, sigmoid=rng.choice(["exact", "pla1"])))
    state, feed = program.initial_state(0), any_feed(program, seed, steps=1)
    expected = ReferenceEngine(program).run(state, feed)
    found = NativeEngine(program, machine=MACHINES[seed % len(MACHINES)]).run(state, feed)
    for name, values in (expected.state | expected.outputs).items():
        np.testing.assert_allclose(
            (found.state | found.outputs)[name], values, tolerance, tolerance
        )
    for name, seen in expected.observed.items():
        ours = found.observed[name]
        assert (ours.low, ours.high) == pytest.approx((seen.low, seen.high), tolerance, tolerance)


def test_a_whole_run_has_the_reference_bits_and_statistics():
    settings = {"train.steps": 140, "numerics.weight": "Q2.8 stochastic", "train.learning_rate": 3}
    ours, theirs = (
        bitkiln.train("digits-v2", overrides=settings, engine=engine)
        for engine in ("native", "reference")
    )
    assert ours.weights_sha256 == theirs.weights_sha256
    assert ours.stages[0].signals == theirs.stages[0].signals
    assert any(signal.overflows for signal in ours.stages[0].signals)


def test_states_that_swap_see_their_old_values():
    def rule(step):
        a, b = (step.state(name, (3, 3), normal=1.0) for name in "ab")
        a.update(b)
        b.update(a @ b)

    program = bind(trace(rule, Step(batch=1, features=1)), Numerics(default="Q8.8"))
    assert not program.graph.all(nodes.Input)
    assert compared(program, Feed({}, np.zeros((3, 1), int)))[0]
