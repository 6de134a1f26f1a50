import numpy as np
import pytest
from scipy.special import expit

from bitkiln import Fixed, InputError, load_experiment
from bitkiln.arithmetic import functions
from bitkiln.graph.engine import Feed
from bitkiln.graph.numerics import Numerics
from bitkiln.graph.program import bind
from bitkiln.graph.tracing import Step, trace
from bitkiln.rules.layers import softmax
from bitkiln.training.engines import make_engine

X = np.arange(-12 * 8192, 12 * 8192)[None] / 8192


@pytest.fixture(params=["reference", "native"])
def evaluate(request):
    def run(x, function=lambda x: x.apply("sigmoid", "s"), **numerics):
        step = Step(batch=len(x), features=x.shape[1])
        program = bind(trace(lambda s: s.output("y", function(s.x)), step), Numerics(**numerics))
        feed = Feed({"x": program.encode("x", x)}, np.arange(len(x))[None])
        codes = make_engine(program, request.param).run({}, feed).outputs["y"]
        return program.formats[program.graph.outputs["y"].name].decode(codes)

    return run


@pytest.mark.parametrize("default", ["Q6.13", "float64"])
@pytest.mark.parametrize(("name", "percent"), [("pla1", 1.9), ("pla2", 6.8)])
def test_the_papers_approximations_have_its_errors(evaluate, default, name, percent):
    error = np.abs(evaluate(X, default=default, sigmoid=name) - expit(X)).max()
    assert round(100 * error, 1) == percent


@pytest.mark.parametrize(
    "chosen",
    [Fixed(6, 13), Fixed(6, 13, rounding="floor"), Fixed(5, 3), Fixed(6, 20), Fixed(6, 26)],
)
def test_the_exact_sigmoid_is_rounded_only_at_input_and_output(evaluate, chosen):
    expected = chosen.quantize(expit(chosen.quantize(X)))
    np.testing.assert_array_equal(evaluate(X, default=str(chosen)), expected)


def test_a_table_holds_the_nearest_sample(evaluate):
    nearest = np.clip(np.floor(X * 4 + 0.5) / 4, -8, 7.75)
    found = evaluate(X, default="Q6.13", sigmoid="table", sigmoid_table_size=64)
    np.testing.assert_array_equal(found, Fixed(6, 13).quantize(expit(nearest)))


def test_own_segments(evaluate):
    found = evaluate(X, default="Q6.13", sigmoid="segments", sigmoid_segments=[[2, 0.25, 0.5]])
    expected = Fixed(6, 13).quantize(np.clip(X / 4 + 0.5, 0, 1))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("classes", "bits", "tolerance"), [(10, 6, 0.012), (300, 6, 0.012), (10, 10, 0.001)]
)
def test_softmax_from_tables_is_close(evaluate, classes, bits, tolerance):
    z = Fixed(6, 13).quantize(np.random.default_rng(0).normal(0, 4, (200, classes)))
    exact = np.exp(z) / np.exp(z).sum(axis=1, keepdims=True)
    found = evaluate(z, softmax, default="Q6.13", softmax_table_bits=bits)
    assert np.abs(found - exact).max() < tolerance


@pytest.mark.parametrize(("dtype", "bits"), [(np.float64, 64), (np.float32, 32)])
def test_the_portable_exponential_is_accurate(dtype, bits):
    x = np.linspace(-36, 0, 10_001).astype(dtype)
    exact = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(functions.exp(x, np, bits), exact, rtol=3 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sigmoid": "table", "sigmoid_table_size": 100}, "power of two"),
        ({"sigmoid": "segments"}, "go together"),
        ({"sigmoid": "segments", "sigmoid_segments": [[2, 0.2, 0.5], [1, 0, 1]]}, "must rise"),
        ({"weight": "Q4.4"}, "set default"),
        ({"roundng": "floor"}, "Did you mean 'rounding'"),
    ],
)
def test_bad_numerics(settings, message):
    with pytest.raises(InputError, match=message):
        load_experiment({"data": {"source": "digits"}, "numerics": settings})
