"""Arrays and data frames that are already in memory."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitkiln.data.cells import text
from bitkiln.data.columns import Wanted
from bitkiln.data.frames import column_values, frame_rows, grid_rows, is_frame
from bitkiln.data.limits import check_size
from bitkiln.data.rows import Rows, checked_numbers, full_scale
from bitkiln.data.table import gather_labels
from bitkiln.errors import InputError


def memory_rows(origin: str, source: Any, wanted: Wanted, *, owned: bool = False) -> Rows:
    """The rows of an array or frame. Unless it is `owned`, they are a copy."""
    if is_frame(source):
        return frame_rows(origin, source, wanted)
    array = _as_array(origin, source)
    if array.dtype.names:
        if array.ndim != 1 or any(array.dtype[name].shape for name in array.dtype.names):
            raise InputError(f"{origin} has nested fields. Give one value per row and field.")
        return grid_rows(origin, array, wanted)
    if array.ndim == 1 and len(array) == wanted.width and not wanted.labelled:
        array = array[None]
    picks_columns = wanted.spec.label_columns or wanted.spec.ignore
    if array.ndim and array.size and (array.dtype.kind in "OUST" or picks_columns):
        return grid_rows(origin, array.reshape(len(array), -1), wanted)
    features = checked_numbers(origin, array, copy=not owned)
    return Rows(origin, features, full_scale=full_scale(array))


def with_labels(rows: Rows, origin: str, source: Any, task: str) -> Rows:
    """`rows` with labels from an array, a series or a frame."""
    if is_frame(source):
        names = tuple(map(text, source.columns))
    else:
        names = (text(source.name),) if getattr(source, "name", None) else ()
    array = _as_array(origin, source)
    count = len(rows.features)
    if array.ndim == 0 or len(array) != count or not array.size:
        raise InputError(
            f"{rows.origin} has {count:,} rows, but {origin} has the shape {array.shape}. "
            "Give one label for each row."
        )
    return replace(rows, labels=gather_labels(origin, array, task), label_columns=names)


def check_shape(origin: str, shape: tuple[int, ...]) -> None:
    if shape:
        check_size(origin, shape[0], math.prod(shape[1:]))


def _as_array(origin: str, source: Any) -> NDArray[Any]:
    check_shape(origin, getattr(source, "shape", ()))
    if hasattr(source, "toarray"):  # sparse
        source = source.toarray()
    elif hasattr(source, "to_list") and hasattr(source, "to_numpy"):
        source = column_values(source)
    elif np.ma.is_masked(source):
        source = np.where(source.mask, None, source.data)
    try:
        return np.asarray(source)
    except (ValueError, TypeError):
        raise InputError(f"{origin} is not an array. Give rows of equal length.") from None
