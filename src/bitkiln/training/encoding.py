"""Rows of data as the codes that a program reads."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitkiln.arithmetic.formats import Fixed, Float, Format
from bitkiln.data import Dataset, Split
from bitkiln.graph.engine import Observed
from bitkiln.graph.program import Arrays, Program

_CHUNK_ELEMENTS = 1 << 15  # temporaries stay in cache

Rows = NDArray[Any]


def encode_rows(rows: Rows, to_real: Callable[[Rows], Rows], target: Format) -> Rows:
    """`target`'s codes for `to_real(rows)`, in the smallest type that holds them."""
    target = target.deterministic
    if rows.dtype == np.uint8 and len(rows) > 1024:
        # Bytes have few values, so encode those once for each column.
        columns = rows.shape[1]
        table = encode_rows(np.tile(np.arange(rows.max() + 1.0)[:, None], columns), to_real, target)
        if (table == table[:, :1]).all():
            return _by_chunks(rows, np.ascontiguousarray(table[:, 0]).take, table.dtype)
    if isinstance(target, Float):
        return _by_chunks(rows, to_real, np.dtype(target.name))
    return _by_chunks(rows, lambda chunk: target.encode(to_real(chunk)), None)


def _by_chunks(rows: Rows, convert: Callable[[Rows], Rows], dtype: np.dtype[Any] | None) -> Rows:
    codes = np.empty(rows.shape, dtype or np.int16)
    size = max(_CHUNK_ELEMENTS // rows.shape[1], 1)
    for start in range(0, len(rows), size):
        chunk = convert(rows[start : start + size])
        if dtype is None and not _holds(codes.dtype, chunk):
            codes = codes.astype(np.int32 if _holds(np.dtype(np.int32), chunk) else np.int64)
        codes[start : start + size] = chunk
    return codes


def _holds(dtype: np.dtype[Any], values: Rows) -> bool:
    return bool(np.iinfo(dtype).min <= values.min() and values.max() <= np.iinfo(dtype).max)


def encode_targets(program: Program, dataset: Dataset, split: Split) -> Arrays:
    """The input `y`, if the program reads it."""
    if "y" not in program.formats or split.targets is None:
        return {}
    if dataset.target_scaling is not None:
        return {"y": encode_rows(split.targets, dataset.target_scaling.apply, program.formats["y"])}
    dtype = program.float_format.name if program.float_format else "int8"
    one_hot = np.zeros((len(split), dataset.layout.outputs), dtype)
    one_hot[np.arange(len(split)), split.targets] = 1
    return {"y": one_hot}


def observe_data(program: Program, dataset: Dataset) -> dict[str, Observed]:
    """The range of the training data, and how many of its values do not fit their format."""
    train, found = dataset.train, {}
    for name, raw, scaling in (
        ("x", train.features, dataset.scaling),
        ("y", train.targets, dataset.target_scaling),
    ):
        if raw is None or scaling is None or name not in program.formats:
            continue
        ends, chosen = scaling.apply([raw.min(axis=0), raw.max(axis=0)]), program.formats[name]
        overflows = 0
        if isinstance(chosen, Fixed) and _misfits(ends, chosen):
            chunks = np.array_split(raw, -(-raw.size // _CHUNK_ELEMENTS))
            overflows = sum(_misfits(scaling.apply(chunk), chosen) for chunk in chunks)
        found[name] = Observed(float(ends.min()), float(ends.max()), overflows)
    return found


def _misfits(values: Rows, chosen: Fixed) -> int:
    """Rounding moves a value by less than a step; only overflow moves it further."""
    return int((np.abs(chosen.deterministic.quantize(values) - values) >= chosen.step).sum())
