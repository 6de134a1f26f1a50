"""Bringing raw columns into the range of a fixed-point input.

Only sorting, sequential sums and the correctly rounded IEEE operations (+, -, *, /, sqrt) are
used, so that fitting and applying give the same bits on every machine.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bitkiln.data.spec import ScalingMethod
from bitkiln.errors import InputError

Floats = NDArray[np.float64]
Tails = Literal["keep", "compress", "clip"]

KNEE = 4.0  # compression starts here and approaches twice this
_BLOCK_CELLS = 1 << 20


@dataclass(frozen=True)
class Scaling:
    """`(raw - offset) / divisor`, with one entry per column or one for all of them.

    `tails` then says what happens to far values: "keep" them, "compress" those beyond ±4
    monotonically into ±8, or "clip" to [0, 1].
    """

    offset: tuple[float, ...] = (0.0,)
    divisor: tuple[float, ...] = (1.0,)
    tails: Tails = "keep"

    @cached_property
    def _arrays(self) -> tuple[Floats, Floats]:
        return np.array(self.offset), np.array(self.divisor)

    def apply(self, raw_rows: ArrayLike) -> Floats:
        """Scaled rows, as a new float64 array."""
        offset, divisor = self._arrays
        rows = np.array(raw_rows, dtype=np.float64, order="C")
        if offset.any():
            rows -= offset
        rows /= divisor
        if self.tails == "clip":
            np.clip(rows, 0.0, 1.0, out=rows)
        elif self.tails == "compress":
            cells = rows.reshape(-1)
            far = np.flatnonzero((cells > KNEE) | (cells < -KNEE))
            root = np.sqrt(np.sqrt(np.abs(cells[far]) / KNEE))
            cells[far] = np.copysign(2 * KNEE - KNEE / root, cells[far])
        return rows

    def ends(self, raw_rows: NDArray[Any]) -> Floats:
        """Two rows: each column's lowest and highest scaled value."""
        return self.apply([raw_rows.min(axis=0), raw_rows.max(axis=0)])

    def invert(self, scaled_rows: ArrayLike) -> Floats:
        """Rows in their raw units again. What was clipped stays clipped."""
        offset, divisor = self._arrays
        rows = np.array(scaled_rows, dtype=np.float64)
        if self.tails == "compress":
            far = np.abs(rows) > KNEE
            root = KNEE / np.maximum(2 * KNEE - np.abs(rows[far]), 2.0**-50)
            rows[far] = np.copysign(KNEE * np.square(np.square(root)), rows[far])
        return rows * divisor + offset

    def to_json(self) -> dict[str, Any]:
        """Plain lists and strings, for `json.dumps`."""
        return {"offset": list(self.offset), "divisor": list(self.divisor), "tails": self.tails}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        try:
            offset, divisor = (tuple(map(float, stored[key])) for key in ("offset", "divisor"))
            sound = np.isfinite([offset, divisor]).all() and min(divisor) > 0
            if sound and stored["tails"] in get_args(Tails):
                return cls(offset, divisor, stored["tails"])
        except (KeyError, TypeError, ValueError):
            pass
        raise InputError("The stored scaling is damaged. Train the run again.")


def fit_features(
    rows: NDArray[Any], method: ScalingMethod, full_scale: float | None, unit_interval: bool
) -> Scaling:
    """The scaling for these training rows. `full_scale` is white, where they are images."""
    match method:
        case "none":
            return Scaling()
        case "standard":
            return _by_column(rows, _moments, "keep")
        case "minmax":
            return _by_column(rows, _extent, "clip")
        case "peak":
            return Scaling(divisor=(max(-float(rows.min()), float(rows.max())) or 1.0,))
    if full_scale is not None:
        return Scaling(divisor=(full_scale,))
    if unit_interval:
        return _by_column(rows, _extent_of_bulk, "clip")
    return _by_column(rows, _moments_of_bulk, "compress")


def fit_targets(targets: Floats, method: ScalingMethod) -> Scaling:
    """Linear, so that squared error keeps its meaning, and within ±8 on the training rows."""

    def bounded_moments(columns: Floats) -> tuple[Floats, Floats]:
        mean, deviation = _moments(columns)
        farthest = np.maximum(mean - columns[:, 0], columns[:, -1] - mean)
        return mean, np.maximum(deviation, farthest / (2 * KNEE))

    return Scaling() if method == "none" else _by_column(targets, bounded_moments, "keep")


def _by_column(
    rows: NDArray[Any], measure: Callable[[Floats], tuple[Floats, Floats]], tails: Tails
) -> Scaling:
    """Fit a few columns at a time. `measure` gets each column as one sorted row."""
    offsets: list[float] = []
    divisors: list[float] = []
    step = max(1, _BLOCK_CELLS // len(rows))
    for start in range(0, rows.shape[1], step):
        columns = np.array(rows[:, start : start + step].T, dtype=np.float64, order="C")
        columns.sort()
        offset, divisor = measure(columns)
        # A constant column becomes 0, whatever rounding made of its mean.
        constant = (columns[:, 0] == columns[:, -1]) | (divisor < 1e-150)
        offsets += (np.where(constant, columns[:, 0], offset) + 0.0).tolist()  # no negative zero
        divisors += np.where(constant, np.maximum(np.abs(columns[:, 0]), 1.0), divisor).tolist()
    return Scaling(tuple(offsets), tuple(divisors), tails)


def _mean(columns: Floats) -> Floats:
    # The order of additions in np.sum depends on the vector width; that in cumsum cannot.
    means: Floats = np.cumsum(columns, axis=1)[:, -1] / columns.shape[1]
    return means


def _moments(columns: Floats) -> tuple[Floats, Floats]:
    middle = columns[:, columns.shape[1] // 2]
    centred = columns - middle[:, None]  # keeps the digits of small changes on a large offset
    shift = _mean(centred)
    centred -= shift[:, None]
    return middle + shift, np.sqrt(_mean(np.square(centred, out=centred)))


def _extent(columns: Floats) -> tuple[Floats, Floats]:
    return columns[:, 0], columns[:, -1] - columns[:, 0]


def _bulk(columns: Floats) -> tuple[Floats, Floats]:
    """The columns with outliers moved to the nearest other value, and a typical deviation.

    An outlier lies over three times as far from the median as nine tenths of the values do.
    Values equal to the median do not count, or all of a sparse column would be outliers.
    """
    each, count = np.arange(len(columns)), columns.shape[1]
    median = columns[:, count // 2, None]
    distances = np.abs(columns - median)
    distances.sort(kind="stable")  # they fall, then rise, and this sort merges the two runs
    last = np.maximum(np.count_nonzero(distances, axis=1) - 1, 0)
    first = count - 1 - last
    reach = 3 * distances[each, first + last * 9 // 10][:, None]
    lowest = columns[each, np.count_nonzero(columns < median - reach, axis=1)]
    highest = columns[each, np.count_nonzero(columns <= median + reach, axis=1) - 1]
    return np.clip(columns, lowest[:, None], highest[:, None]), distances[each, first + last // 2]


def _moments_of_bulk(columns: Floats) -> tuple[Floats, Floats]:
    bulk, typical = _bulk(columns)
    mean, deviation = _moments(bulk)
    # A rare flag has a tiny standard deviation, and dividing by that would blow it up.
    return mean, np.maximum(deviation, typical)


def _extent_of_bulk(columns: Floats) -> tuple[Floats, Floats]:
    return _extent(_bulk(columns)[0])
