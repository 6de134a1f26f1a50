from fractions import Fraction

import numpy as np
import pytest
from apytypes import APyFixedArray, OverflowMode, QuantizationMode
from hypothesis import given, settings
from hypothesis import strategies as st

from bitkiln import Fixed, InputError, parse_format
from bitkiln.arithmetic.formats import Float
from bitkiln.arithmetic.rounding import OVERFLOWS
from bitkiln.graph.engine import Feed
from bitkiln.graph.numerics import Numerics
from bitkiln.graph.program import bind
from bitkiln.graph.reference import ReferenceEngine
from bitkiln.graph.tracing import Step, trace

APYTYPES_ROUNDING = {
    "floor": QuantizationMode.TRN,
    "toward_zero": QuantizationMode.TRN_ZERO,
    "half_up": QuantizationMode.RND,
    "half_down": QuantizationMode.RND_MIN_INF,
    "half_away": QuantizationMode.RND_INF,
    "half_toward_zero": QuantizationMode.RND_ZERO,
    "half_even": QuantizationMode.RND_CONV,
}


@st.composite
def formats(draw):
    bits = draw(st.integers(1, 32))
    frac_bits = draw(st.integers(-8, 40))
    rounding = draw(st.sampled_from(sorted(APYTYPES_ROUNDING)))
    overflow = draw(st.sampled_from(OVERFLOWS))
    return Fixed(bits - frac_bits, frac_bits, draw(st.booleans()), rounding, overflow)


def apytypes_quantize(values, chosen):
    """APyTypes rounds. It also saturates and wraps signed formats; the rest is done by hand."""
    wide = APyFixedArray.from_float(values, int_bits=120, frac_bits=120)
    rounding = APYTYPES_ROUNDING[chosen.rounding]
    # In two casts: APyTypes 0.5 fails to wrap when one cast also narrows to a single machine word.
    exact = wide.cast(60 - chosen.frac_bits, chosen.frac_bits, rounding)
    if chosen.signed and chosen.overflow in ("saturate", "wrap"):
        overflow = OverflowMode.SAT if chosen.overflow == "saturate" else OverflowMode.WRAP
        return exact.cast(chosen.int_bits, chosen.frac_bits, rounding, overflow).to_numpy()
    rounded = exact.to_numpy()
    high = 2.0 ** (chosen.int_bits - chosen.signed) - chosen.step
    low = 0 if not chosen.signed else -high - chosen.step * (chosen.overflow == "zero")
    if chosen.overflow == "wrap":
        return rounded % 2.0**chosen.int_bits
    if chosen.overflow == "zero":
        return np.where((rounded < low) | (rounded > high), 0, rounded)
    return np.clip(rounded, low, high)


@settings(max_examples=400)
@given(formats(), st.integers(0, 2**32))
def test_quantize_equals_apytypes(chosen, seed):
    rng = np.random.default_rng(seed)
    span = 2**chosen.bits
    ends = np.array([0, span // 2, -span // 2, span])[:, None] + np.arange(-8, 9) / 4
    ties = rng.integers(-4 * span, 4 * span, 60) / 2
    near_ties = np.nextafter(ties[ties != 0], rng.choice([-np.inf, np.inf]))
    steps = [*ends.ravel(), *ties, *near_ties, *rng.normal(0, span, 60), 1e-9, -1e-9, 1e15, -1e15]
    values = np.array(steps) * chosen.step
    np.testing.assert_array_equal(chosen.quantize(values), apytypes_quantize(values, chosen))


@settings(max_examples=200)
@given(formats(), st.integers(-3, 9), st.integers(0, 2**32))
def test_the_reference_interpreter_rounds_like_apytypes(chosen, finer, seed):
    source = Fixed(32 - chosen.frac_bits - finer, chosen.frac_bits + finer)
    graph = trace(
        lambda s: s.output("y", s.x.quantize("q", "activation")), Step(batch=1, features=99)
    )
    program = bind(graph, Numerics(default=str(chosen), input=str(source)))
    rng = np.random.default_rng(seed)
    codes = rng.integers(-(2**31), 2**31, (1, 99)) >> rng.integers(0, 31, 99)
    result = ReferenceEngine(program).run({}, Feed({"x": codes}, np.zeros((1, 1), int)))
    expected = apytypes_quantize(source.decode(codes), chosen)
    np.testing.assert_array_equal(chosen.decode(result.outputs["y"]), expected)


def test_stochastic_rounding_is_unbiased_and_seeded():
    chosen, values = Fixed(4, 0, rounding="stochastic"), np.full(100_000, -1.3)
    rounded = chosen.quantize(values, seed=1)
    assert set(rounded) == {-2, -1}
    assert rounded.mean() == pytest.approx(-1.3, abs=0.005)
    assert (rounded == chosen.quantize(values, seed=1)).all()
    assert (rounded != chosen.quantize(values, seed=2)).any()


def test_short_draws_do_not_bias_stochastic_rounding():
    graph = trace(
        lambda s: s.output("y", s.x.quantize("q", "activation")), Step(batch=1, features=4096)
    )
    numerics = Numerics(default="Q4.0 stochastic", input="Q1.12", random_bits=2)
    codes = np.arange(4096)[None]
    result = ReferenceEngine(bind(graph, numerics)).run(
        {}, Feed({"x": codes}, np.zeros((20, 1), int))
    )
    assert result.outputs["y"].mean() == pytest.approx(0.5, abs=0.01)  # uncentred: 0.375


def test_shapes_scalars_and_infinities():
    chosen = Fixed(6, 13)
    assert chosen.quantize(0.1) == Fraction(819, 8192)
    assert chosen.quantize([[np.inf], [-np.inf]]).tolist() == [[32 - 2**-13], [-32]]
    assert chosen.quantize([]).shape == (0,)
    with pytest.raises(InputError, match="NaN"):
        chosen.quantize([np.nan])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Q6.13", Fixed(6, 13)),
        (" uq1.13 ", Fixed(1, 13, signed=False)),
        ("Q-2.10", Fixed(-2, 10)),
        ("Q10.-2 wrap stochastic", Fixed(10, -2, True, "stochastic", "wrap")),
        ("ap_fixed<19, 6, AP_RND_CONV, AP_SAT>", Fixed(6, 13)),
        ("ap_ufixed<8,1>", Fixed(1, 7, False, "floor", "wrap")),
        ("Float32", Float(32)),
    ],
)
def test_format_names(text, expected):
    assert parse_format(text) == expected == parse_format(str(expected))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Q20.13", "33 bits"),
        ("Q0.0", "0 bits"),
        ("6.13", "Q6.13"),
        ("Q6.13 saturated", "'saturate'"),
        ("Q6.13 floor half_up", "two rounding modes"),
        ("ap_fixed<8,1,AP_FOO>", "AP_RND_CONV"),
    ],
)
def test_bad_format_names(text, message):
    with pytest.raises(InputError, match=message):
        parse_format(text)


@settings(max_examples=300)
@given(st.text() | st.from_regex(r"(U?Q|ap_u?fixed<)[-\d.,]{1,12}[\w, >]{0,20}", fullmatch=True))
def test_any_text_gives_a_format_or_a_clear_error(text):
    try:
        chosen = parse_format(text)
    except InputError as error:
        assert str(error).endswith((".", "?"))
    else:
        assert parse_format(str(chosen)) == chosen
