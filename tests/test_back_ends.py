"""Every graph operation through every back end, against plain NumPy on exactly held values.

One design holds all operations, each ending in a state of its own, so each back end compiles once.
"""

import numpy as np
import pytest

from bitkiln.arithmetic import random
from bitkiln.arithmetic.formats import parse_format
from bitkiln.arithmetic.functions import PLA1
from bitkiln.deploy import vectors
from bitkiln.deploy.comparison import Model
from bitkiln.deploy.target import Trainer, load_target
from bitkiln.errors import InputError
from bitkiln.graph import nodes
from bitkiln.graph.engine import Feed
from bitkiln.graph.numerics import Numerics
from bitkiln.graph.program import bind
from bitkiln.graph.tracing import Step, trace, where
from bitkiln.training.engines import make_engine
from bitkiln.training.experiment import load_experiment

BATCH, FEATURES, SEED, FIRST_STEP, RATE = 3, 5, 2**32 - 5, 7, 0.375
DEFAULT, RANDOM_BITS = "Q4.6", 8


class Symbolic:
    """What an operation may use while it is traced."""

    where = staticmethod(where)

    def __init__(self, step):
        self.x, self.w = step.x, step.state("w", (FEATURES, FEATURES), uniform=2.0)
        self.row = step.state("row", (1, FEATURES), uniform=2.0)
        self.rate, self.noise = step.coefficient("rate", RATE), step.random("noise", step.x.shape)

    def reduce(self, value, kind, axis):
        return getattr(value, kind)(axis)

    def apply(self, value, function):
        return value.apply(function, f"{function}_value")


class Real:
    """The same, as float64 arrays. All values are short enough to be exact."""

    where = staticmethod(np.where)

    def __init__(self, x, w, row):
        self.x, self.w, self.row, self.rate, self.noise = x, w, row, RATE, draws("noise", x.shape)

    def reduce(self, value, kind, axis):
        return getattr(value, kind)(axis, keepdims=True)

    def apply(self, value, function):
        if function == "sigmoid":
            return PLA1(value)
        return np.exp(np.minimum(value, 0)) if function == "exp" else 1 / np.maximum(value, 1)


def draws(stream, shape):
    return random.draws(SEED, stream, FIRST_STEP, shape, RANDOM_BITS) / 2**RANDOM_BITS


OPERATIONS = {
    "input": lambda s: s.x,
    "state": lambda s: s.w,
    "coefficient": lambda s: s.rate * s.x,
    "const": lambda s: s.x * -0.625 + 3,
    "random": lambda s: s.noise,
    "matmul_nn": lambda s: s.x @ s.w,
    "matmul_nt": lambda s: s.x @ s.w.T,
    "matmul_tn": lambda s: s.x.T @ s.x,
    "matmul_sum": lambda s: s.x @ s.w - s.x @ s.w.T,
    "column_sum": lambda s: s.reduce(s.x, "sum", 0),
    "row_sum": lambda s: s.reduce(s.x, "sum", 1),
    "column_max": lambda s: s.reduce(s.x, "max", 0),
    "row_max": lambda s: s.reduce(s.x, "max", 1),
    "add": lambda s: s.x + s.row,
    "sub": lambda s: s.x - s.reduce(s.x, "max", 1),
    "mul": lambda s: s.x * s.row,
    "select": lambda s: s.where(s.x < s.row, s.row, s.x * 0.5),
    # Signed against unsigned, at more than 32 bits.
    "select_wide": lambda s: s.where(s.x * 2.0**-26 < s.noise * 64, s.x, 1),
    "sigmoid": lambda s: s.apply(s.x, "sigmoid"),
    "exp": lambda s: s.apply(s.x, "exp"),
    "reciprocal": lambda s: s.apply(s.x, "reciprocal"),
}
FORMATS = {
    "floor": "Q2.3 floor wrap",
    "toward_zero": "Q2.5 toward_zero zero",
    "half_up": "Q2.5 half_up symmetric",
    "half_down": "UQ1.5 half_down saturate",
    "half_away": "UQ1.5 half_away wrap",
    "half_toward_zero": "Q2.5 half_toward_zero saturate",
    "stochastic": "Q2.2 stochastic saturate",
}
OPERATIONS |= dict.fromkeys(FORMATS, lambda s: s.x)


def every_operation(step):
    symbolic = Symbolic(step)
    for name, operation in OPERATIONS.items():
        value = operation(symbolic)
        step.state(f"of_{name}", value.shape).update(value)
    step.output("prediction", (step.x @ symbolic.w).quantize("prediction", "activation"))


@pytest.fixture(scope="module")
def program():
    formats = {f"of_{name}": text for name, text in FORMATS.items()}
    numerics = Numerics(default=DEFAULT, sigmoid="pla1", random_bits=RANDOM_BITS, **formats)
    return bind(trace(every_operation, Step(batch=BATCH, features=FEATURES)), numerics)


@pytest.fixture(scope="module")
def stimulus(program):
    x = np.random.default_rng(1).integers(-200, 200, (BATCH, FEATURES))
    feed = Feed({"x": x}, np.arange(BATCH)[None], program.coefficients(0), SEED, FIRST_STEP)
    return program.initial_state(0), feed


@pytest.fixture(scope="module", params=["reference", "native", "verilog", "hls"])
def result(request, program, stimulus, tmp_path_factory):
    """The state after one step, and the overflow counts."""
    if request.param in ("reference", "native"):
        outcome = make_engine(program.training(), request.param).run(*stimulus)
        return outcome.state, {name: seen.overflows for name, seen in outcome.observed.items()}
    experiment = load_experiment({"data": {"source": "digits"}, "hardware": {"lanes": [2, 2]}})
    golden = vectors.record(program, Model(program), stimulus[0], [stimulus[1]])
    trainer, target = Trainer("mlp", program, experiment, golden), load_target(request.param)
    folder, scratch = tmp_path_factory.mktemp("build"), tmp_path_factory.mktemp("scratch")
    for name, content in target.generate(trainer, synth=False).files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    try:
        simulation = target.simulate(trainer, folder, scratch, simulator=None)
    except InputError as missing_tool:
        pytest.skip(str(missing_tool))
    return simulation.train(*stimulus)


@pytest.mark.parametrize("name", OPERATIONS)
def test_operation(name, result, program, stimulus):
    (state, feed), (trained, overflows) = stimulus, result
    decode = parse_format(DEFAULT).decode
    exact = OPERATIONS[name](Real(decode(feed.data["x"]), decode(state["w"]), decode(state["row"])))
    chosen = parse_format(FORMATS.get(name, DEFAULT))
    rounding = chosen.rounding
    if rounding == "stochastic":
        exact, rounding = exact + draws(f"of_{name}", exact.shape) * chosen.step, "floor"
    modes = f"{rounding} {chosen.overflow}"
    expected = parse_format(f"{chosen.name} {modes}").encode(exact)
    unlimited = parse_format(f"Q20.{chosen.frac_bits} {modes}").encode(exact)
    assert trained[f"of_{name}"].tolist() == expected.tolist()
    assert overflows.get(f"of_{name}", 0) == np.count_nonzero(expected != unlimited)
    assert name not in FORMATS or (expected != unlimited).any()


def test_the_design_holds_every_kind_of_node(program):
    kinds = {kind for kind in vars(nodes).values() if isinstance(kind, type)}
    leaves = {kind for kind in kinds if issubclass(kind, nodes.Node) and not kind.__subclasses__()}
    assert {type(node) for node in program.graph.nodes} == leaves
