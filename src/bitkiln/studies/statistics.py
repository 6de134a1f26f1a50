"""Estimates over seeds. Infinity stands for a run that diverged or never arrived."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bitkiln.arithmetic import random

LEVEL = 0.95
_RESAMPLES = 2000


class Estimate(NamedTuple):
    """A value and its 95% confidence interval. NaN is unknown; an infinite end is open."""

    value: float
    low: float
    high: float


UNKNOWN = Estimate(math.nan, math.nan, math.nan)


def quantiles(values: ArrayLike, shares: ArrayLike = (0.25, 0.5, 0.75)) -> NDArray[np.float64]:
    """Interpolated along the last axis, as NumPy does, but sound beside infinite values."""
    ordered = np.sort(np.asarray(values, np.float64))
    if not ordered.size:
        return np.full(np.shape(shares), math.nan)
    position = np.asarray(shares) * (ordered.shape[-1] - 1)
    below, above = (ordered[..., way(position).astype(int)] for way in (np.floor, np.ceil))
    with np.errstate(invalid="ignore"):
        return np.where(below == above, below, below + (above - below) * (position % 1))


def mean(values: ArrayLike) -> Estimate:
    """With Student's interval."""
    from scipy.special import stdtrit

    sample = np.asarray(values, np.float64)
    with np.errstate(invalid="ignore"):
        middle = float(sample.mean()) if sample.size else math.nan
    if len(sample) < 2 or not math.isfinite(middle):
        return Estimate(middle, math.nan, math.nan)
    error = float(sample.std(ddof=1)) / math.sqrt(len(sample))
    reach = float(stdtrit(len(sample) - 1, (1 + LEVEL) / 2)) * error
    return Estimate(middle, middle - reach, middle + reach)


def paired_difference(values: ArrayLike, baseline: ArrayLike) -> Estimate:
    with np.errstate(invalid="ignore"):
        return mean(np.asarray(values, np.float64) - np.asarray(baseline, np.float64))


def median(values: ArrayLike) -> Estimate:
    """With the interval from order statistics, which needs six values."""
    from scipy.special import bdtr

    ordered = np.sort(np.asarray(values, np.float64))
    count, middle = len(ordered), float(quantiles(ordered, 0.5))
    rank = int((bdtr(np.arange(count), count, 0.5) <= (1 - LEVEL) / 2).sum())
    if not rank:
        return Estimate(middle, math.nan, math.nan)
    return Estimate(middle, float(ordered[rank - 1]), float(ordered[-rank]))


def ratio_of_medians(numerator: ArrayLike, denominator: ArrayLike) -> Estimate:
    """With a bootstrap interval that resamples the pairs, and needs three of them."""
    pairs = np.array([numerator, denominator], np.float64)
    count = pairs.shape[1]
    if not count:
        return UNKNOWN
    picks = random.draws(0, "bootstrap", 0, (_RESAMPLES, count), 32) % count
    with np.errstate(invalid="ignore", divide="ignore"):
        value = float(np.divide(*quantiles(pairs, 0.5)))
        ratios = np.divide(*quantiles(pairs[:, picks], 0.5))
    if count < 3 or math.isnan(value):
        return Estimate(value, math.nan, math.nan)
    # Where neither arrived the ratio could be anything, so it counts against both ends.
    low = quantiles(np.where(np.isnan(ratios), 0, ratios), (1 - LEVEL) / 2)
    high = quantiles(np.where(np.isnan(ratios), math.inf, ratios), (1 + LEVEL) / 2)
    return Estimate(value, float(low), float(high))
