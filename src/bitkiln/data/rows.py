"""What every reader returns, and the checks that they share."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitkiln.data.limits import MAX_MAGNITUDE, check_size
from bitkiln.errors import InputError

_CHUNK_CELLS = 1 << 20


@dataclass(frozen=True)
class Rows:
    """The rows of one source. They own `features`, which splitting reorders in place."""

    origin: str
    """What messages call the source."""
    features: NDArray[Any]
    labels: NDArray[Any] | None = None
    """(rows, columns) of numbers, or of `str` objects."""
    label_columns: tuple[str, ...] = ()
    feature_names: tuple[str, ...] | None = None
    full_scale: float | None = None
    """The value of white, for images."""
    has_classes: bool = False
    """The format itself says that the labels are classes."""


@contextmanager
def reading(origin: object, kind: str, *failures: type[BaseException]) -> Iterator[None]:
    """Turn the `failures` that a library raises on a damaged file into an InputError."""
    failures = (OSError, *failures)
    try:
        yield
    except InputError:
        raise
    except MemoryError:
        raise InputError(f"{origin} does not fit in memory. Use a part of it.") from None
    except failures as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"Cannot read {origin}: {error.strerror}.") from None
        cause = str(error).strip().partition("\n")[0][:160] or type(error).__name__
        raise InputError(
            f"{origin} is damaged or is not {kind} ({cause}). Save or copy it again."
        ) from None


def chunks(array: NDArray[Any], count: int | None = None) -> Iterator[slice]:
    """Slices over the first `count` rows, small enough that temporaries do not matter."""
    count = len(array) if count is None else count
    step = max(1, _CHUNK_CELLS // max(1, math.prod(array.shape[1:])))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def compact_dtype(values: NDArray[Any]) -> np.dtype[Any]:
    """The smallest dtype that holds these finite values as exactly as float64 does."""
    if values.dtype == np.uint8 or not values.size:
        return np.dtype(np.uint8)

    def fits(dtype: str) -> bool:
        with np.errstate(invalid="ignore", over="ignore"):
            return all((values[at].astype(dtype) == values[at]).all() for at in chunks(values))

    return np.dtype(next(filter(fits, ("uint8", "int16", "float32")), "float64"))


def first_unusable(values: NDArray[Any]) -> tuple[int, int] | None:
    """Row and column of the first value that is NaN, infinite or absurdly large."""
    if values.dtype.kind == "f":
        limit = min(MAX_MAGNITUDE, float(np.finfo(values.dtype).max))
        for at in chunks(values):
            if not (usable := np.abs(values[at]) <= limit).all():
                row, column = np.argwhere(~usable)[0]
                return at.start + int(row), int(column)
    return None


def checked_numbers(origin: str, array: NDArray[Any], *, copy: bool = False) -> NDArray[Any]:
    """One row per sample: finite, compact, C-contiguous and in native byte order."""
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"{origin} has no rows of data: its shape is {array.shape}.")
    if array.dtype.kind not in "buif":
        raise InputError(f"{origin} holds {array.dtype} values. Features must be real numbers.")
    check_size(origin, len(array), array.size // len(array))
    table = array.reshape(len(array), -1)
    if cell := first_unusable(table):
        raise InputError(
            f"{origin}, row {cell[0] + 1}, column {cell[1] + 1} (counting from 1): "
            f"{'NaN' if np.isnan(table[cell]) else table[cell]} is not a usable number. "
            "Fill it in or remove the row."
        )
    copy = copy or not table.flags.writeable
    return table.astype(compact_dtype(table), order="C", copy=copy)


def full_scale(array: NDArray[Any]) -> float | None:
    """255 for a stack of byte images, or 1 if they are black and white."""
    if array.dtype != np.uint8 or array.ndim < 3:
        return None
    return 255.0 if array.max() > 1 else 1.0
