import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bitkiln.studies import arrival, statistics

INF = math.inf
samples = st.lists(st.floats(0, 1), min_size=2, max_size=30)


@given(samples)
def test_quartiles_are_numpys(values):
    assert statistics.quantiles(values) == pytest.approx(np.quantile(values, [0.25, 0.5, 0.75]))


def test_quartiles_count_infinite_values():
    assert statistics.quantiles([1, 2, 3, INF, INF]).tolist() == [2, 3, INF]
    assert statistics.quantiles([1, 2, INF, INF], 0.5) == INF


def test_paired_interval_is_scipys():
    a, b = np.random.default_rng(0).normal(size=(2, 9))
    expected = stats.ttest_rel(a, b).confidence_interval()
    assert statistics.paired_difference(a, b) == pytest.approx(((a - b).mean(), *expected))


@pytest.mark.parametrize("count", [6, 11, 40])
def test_median_interval_is_scipys(count):
    values = np.random.default_rng(count).exponential(size=count)
    expected = stats.quantile_test(values).confidence_interval()
    assert statistics.median(values) == pytest.approx((np.median(values), *expected))


def test_too_few_values_give_no_interval():
    assert math.isnan(statistics.median([1, 2, 3, 4, 5]).low)
    assert math.isnan(statistics.paired_difference([1], [2]).low)


def test_ratio_interval_covers_the_truth():
    random = np.random.default_rng(1)
    found = [
        statistics.ratio_of_medians(*random.lognormal(0, 0.3, (2, 20)) * [[2], [1]])
        for _ in range(200)
    ]
    assert 0.9 <= np.mean([each.low <= 2 <= each.high for each in found]) < 1


def entrant(rule, rate, test_steps, validation_steps=None, period=None):
    """Curves that reach 90% at these steps, a seed each."""

    def curve(test, validation):
        return [
            {"step": step}
            | {"test_error": 0.1 if step >= test else 0.5}
            | {"validation_error": 0.1 if step >= validation else 0.5}
            for step in range(0, 101, 10)
        ]

    curves = map(curve, test_steps, validation_steps or test_steps)
    return arrival.Entrant({"rule": rule, arrival.RATE: rate}, dict(enumerate(curves)), period)


def test_runs_that_never_arrive_are_counted():
    rules = [
        entrant("a", 1, [40, 40, 40], period=1.0),
        entrant("b", 1, [10, 20, INF], period=4.0),
        entrant("c", 1, [10, INF, INF], period=1.0),
    ]
    table = arrival.compare(rules, "rule", [0.9])
    assert table["arrived"].to_list() == [3, 2, 1]
    assert table["steps"].to_list() == [40, 20, INF]
    assert table["step_speedup"].to_list() == [None, 2, 0]
    assert table["seconds"].to_list() == [40, 80, INF]
    assert table["time_speedup"].to_list() == [None, 0.5, 0]
    assert "“c” arrives in 1 of 3 runs" in arrival.verdict(table, "rule", ["rule", arrival.RATE])


def test_rates_are_tuned_on_validation_rows_not_test_rows():
    rules = [
        entrant("a", 1, [80], [80]),
        entrant("a", 2, [40], [40]),
        entrant("b", 1, [10], [90]),
        entrant("b", 2, [20], [30]),
    ]
    table = arrival.compare(rules, "rule", [0.9])
    assert table.filter(rates="equal", rule="b")["step_speedup"].to_list() == [8, 2]
    tuned = table.filter(rates="tuned on validation")
    assert tuned.select(arrival.RATE, "step_speedup").rows() == [(2, None), (2, 2)]
