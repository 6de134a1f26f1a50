"""What every engine takes and gives."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from bitkiln.graph.program import Arrays

WIDEST_SEEN = 1 << 62  # observed ranges stop at this code


@dataclass(frozen=True)
class Feed:
    """Consecutive steps. Step `first_step + i` takes the rows `rows[i]` of each array in `data`.

    All values are codes, by signal name.
    """

    data: Mapping[str, NDArray[Any]]
    rows: NDArray[np.int64]
    coefficients: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    seed: int = 0
    first_step: int = 0


@dataclass(frozen=True)
class Observed:
    """What happened at a rounding point.

    `low` and `high` are real values after rounding and before overflow handling. `offered` counts
    the exact values that were not zero, and `vanished` those of them that rounded to zero. For a
    state, "zero" is its old value. Both stay 0 where no bits are dropped.
    """

    low: float
    high: float
    overflows: int = 0
    offered: int = 0
    vanished: int = 0

    def __add__(self, other: Observed) -> Observed:
        return Observed(
            min(self.low, other.low),
            max(self.high, other.high),
            self.overflows + other.overflows,
            self.offered + other.offered,
            self.vanished + other.vanished,
        )


def merged(first: Mapping[str, Observed], second: Mapping[str, Observed]) -> dict[str, Observed]:
    return {**first, **{k: first[k] + v if k in first else v for k, v in second.items()}}


@dataclass(frozen=True)
class Outcome:
    """The state after the last step, and each output with the steps' rows one below another.

    Codes come in any integer type that holds them.
    """

    state: Arrays
    outputs: Arrays
    observed: dict[str, Observed]
    compile_seconds: float = 0.0


class Engine(Protocol):
    """Runs one program. It keeps no state between calls and changes none of its arguments."""

    def run(self, state: Arrays, feed: Feed) -> Outcome: ...
