"""Nothing passed from Python may send generated code out of bounds."""

from dataclasses import replace

import numpy as np
import pytest
from generated import any_feed, assert_same

from bitkiln import InputError
from bitkiln.graph.numerics import Numerics
from bitkiln.graph.program import bind
from bitkiln.graph.reference import ReferenceEngine
from bitkiln.graph.tracing import Step, trace
from bitkiln.native import NativeEngine
from bitkiln.rules.mlp import MlpSettings, mlp

PROGRAM = bind(
    trace(lambda step: mlp(step, [5], MlpSettings(), 0), Step(batch=4, features=7, outputs=3)),
    Numerics(default="Q6.13"),
)
STATE, FEED = PROGRAM.initial_state(0), any_feed(PROGRAM, 0)
X = FEED.data["x"]


def with_data(**arrays):
    return STATE, replace(FEED, data=FEED.data | arrays)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((STATE, replace(FEED, rows=FEED.rows + 20)), "within the 20 rows"),
        ((STATE, replace(FEED, rows=-1 - FEED.rows)), "within the 20 rows"),
        ((STATE, replace(FEED, rows=FEED.rows[:, :3])), "takes batches"),
        ((STATE, replace(FEED, rows=FEED.rows[:0])), "a row for each step"),
        ((STATE, replace(FEED, rows=FEED.rows * 1.0)), "integers"),
        ((STATE, replace(FEED, coefficients={})), "No values were given for rate"),
        ((STATE, replace(FEED, coefficients={"rate": np.array(1 << 40)})), "cannot represent"),
        (with_data(x=X[:, :6]), "takes batches"),
        (with_data(x=X.ravel()), "takes batches"),
        (with_data(y=FEED.data["y"][:2]), "within the 2 rows"),
        (with_data(x=X * 0.5), "integer codes"),
        (with_data(x=X.astype(object)), "integer codes"),
        (with_data(x=X + (1 << 40)), "cannot represent"),
        (with_data(x=np.full(X.shape, 2**64 - 1, np.uint64)), "cannot represent"),
        (with_data(y=FEED.data["y"] * 7), "cannot represent"),
        ((STATE | {"weight1": STATE["weight1"].T}, FEED), "must have the shape"),
        ((STATE | {"weight1": STATE["weight1"] << 30}, FEED), "cannot represent"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        NativeEngine(PROGRAM).run(*arguments)


def test_any_layout_of_good_arguments_gives_the_same_result():
    x = np.abs(X) % 128
    engine, expected = NativeEngine(PROGRAM), ReferenceEngine(PROGRAM).run(*with_data(x=x))
    layouts = [np.asfortranarray(x), np.repeat(x, 2, 1)[:, ::2], x[::-1].copy()[::-1]]
    for array in layouts + [x.astype(dtype) for dtype in ("i1", "u1", ">i2", "i4", ">u4", "u8")]:
        assert_same(engine.run(*with_data(x=array)), expected)
    turned = {name: np.asfortranarray(codes) for name, codes in STATE.items()}
    assert_same(engine.run(turned, with_data(x=x)[1]), expected)
