"""Seeded generators of formats, rules and inputs, for comparing back ends."""

import random

import numpy as np

from bitkiln.arithmetic.formats import Fixed
from bitkiln.arithmetic.rounding import OVERFLOWS, ROUNDINGS
from bitkiln.graph import nodes
from bitkiln.graph.engine import Feed
from bitkiln.graph.numerics import Numerics
from bitkiln.graph.program import bind
from bitkiln.graph.tracing import Step, trace, where

SIGMOIDS = [
    {"sigmoid": "exact"},
    {"sigmoid": "pla1"},
    {"sigmoid": "pla2"},
    {"sigmoid": "table", "sigmoid_table_size": 64},
    {"sigmoid": "segments", "sigmoid_segments": [[1.5, 0.21, 0.5], [4.1, 0.06, 0.72]]},
]


def any_format(rng):
    bits = rng.choice([1, 2, 5, 8, 12, 15, 16, 17, 19, 25, 31, 32])
    int_bits = rng.choice([-2, 0, 1, 2, 3, 4, 6, 8, bits, bits + 2])
    signed = rng.random() < 0.85
    return Fixed(int_bits, bits - int_bits, signed, rng.choice(ROUNDINGS), rng.choice(OVERFLOWS))


def any_numerics(rng, names):
    mixed = rng.choice([0, 0.3, 1])
    return Numerics(
        default=str(any_format(rng)),
        random_bits=rng.choice([1, 5, 8, 16, 21, 32]),
        **rng.choice(SIGMOIDS),
        **{name: str(any_format(rng)) for name in names if rng.random() < mixed},
    )


def any_graph(rng, sizes=(1, 3, 16, 17, 33, 70)):
    """A rule that uses the operations in a random order."""
    batch, features, width = (rng.choice(sizes) for _ in range(3))

    def rule(step):
        names = (f"s{n}" for n in range(1000))
        shapes = [(features, width), (1, width), (batch, width), (width, width)]
        states = [step.state(next(names), shape, normal=1.0) for shape in shapes]
        pool = [step.x, *states, step.coefficient("c", rng.uniform(-2, 2)), step.x @ states[0]]

        def beside(a):
            fitting = [
                b for b in pool if all(m in (1, n) for m, n in zip(b.shape, a.shape, strict=True))
            ]
            return rng.choice([*fitting, rng.choice([0.5, -3, 0.1, 0])])

        def products(shape=None):
            sides = [(t, t.T) for t in pool[:5] + [t for t in pool if hasattr(t.node, "signal")]]
            pairs = [
                (a[i], b[j]) for a in sides for b in sides for i, j in ((0, 0), (0, 1), (1, 0))
            ]
            return [
                (a, b)
                for a, b in pairs
                if a.shape[1] == b.shape[0] and shape in (None, (a.shape[0], b.shape[1]))
            ]

        for _ in range(10):
            a = rng.choice(pool)
            match rng.randrange(9):
                case 0:
                    new = a + beside(a)
                case 1:
                    new = a - beside(a)
                case 2:
                    new = a * beside(a)
                case 3:
                    new = where(a < beside(a), beside(a), beside(a))
                case 4:
                    new = rng.choice([a.sum, a.max])(rng.randrange(2))
                case 5:
                    new = a.apply(
                        rng.choice(["sigmoid", "sigmoid", "exp", "reciprocal"]), next(names)
                    )
                case 6:
                    new = where(step.random(next(names), a.shape) < a, 1, a)
                case _:
                    left, right = rng.choice(products())
                    new = left @ right
                    if rng.random() < 0.5:
                        left, right = rng.choice(products(new.shape))
                        new = new - left @ right
            pool.append(new.quantize(next(names), "gradient") if rng.random() < 0.7 else new)
        for state in states:
            left, right = rng.choice(products(state.shape) or [(None, None)])
            others = [t for t in pool if t.shape == state.shape]
            change = rng.choice(others) if left is None or rng.random() < 0.5 else left @ right
            state.update(state - change * rng.choice([1, 0.125, 0.01]))
        for number, tensor in enumerate(pool[6:]):
            if tensor.shape[0] == batch:
                step.output(f"o{number}", tensor.quantize(next(names), "activation"))

    return trace(rule, Step(batch=batch, features=features))


def any_program(seed, default=None):
    rng = random.Random(seed)
    graph = any_graph(rng)
    names = sorted({node.name for node in graph.all(nodes.Named)})
    numerics = (
        Numerics(default=default, **rng.choice(SIGMOIDS)) if default else any_numerics(rng, names)
    )
    return bind(graph, numerics)


def any_feed(program, seed, steps=3, scale=1.0):
    rng, data, batch = np.random.default_rng(seed), {}, 1
    for source in program.graph.all(nodes.Input):
        batch, columns = source.shape
        values = rng.normal(0, scale, (20, columns))
        if source.one_hot:
            values = np.eye(columns)[rng.integers(0, columns, 20)]
        data[source.name] = program.encode(source.name, values)
    rows = rng.integers(0, 20, (steps, batch))
    return Feed(data, rows, program.coefficients(0), seed, first_step=seed % 5)


def assert_same(ours, theirs):
    for kind in ("state", "outputs"):
        a, b = getattr(ours, kind), getattr(theirs, kind)
        assert a.keys() == b.keys()
        for name in a:
            np.testing.assert_array_equal(a[name], b[name], err_msg=name)
    assert ours.observed == theirs.observed
