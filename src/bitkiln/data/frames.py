"""Tables that are stored by column: data frames, Parquet files and plain arrays."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitkiln.data.cells import text
from bitkiln.data.columns import Names, Wanted, choose_columns
from bitkiln.data.rows import Rows, reading
from bitkiln.data.table import Block, Table, gather

_GROUP_CELLS = 1 << 22


def is_frame(source: Any) -> bool:
    return hasattr(source, "columns") and hasattr(source, "shape")


def column_values(series: Any) -> NDArray[Any]:
    """A pandas or Polars series as an array, in which no missing cell passes for a value."""
    values: NDArray[Any] = series.to_numpy()
    if values.ndim != 1:  # a nested Polars column
        return np.array([str(cell) for cell in series.to_list()], dtype=object)
    return values


def frame_rows(origin: str, frame: Any, wanted: Wanted) -> Rows:
    def fetch(columns: Sequence[int]) -> list[NDArray[Any]]:
        grid = getattr(frame, "iloc", frame)
        return [column_values(grid[:, column]) for column in columns]

    names = list(frame.columns)
    # pandas numbers the columns of a frame that was given no names.
    unnamed = names == list(range(len(names))) and not (
        wanted.spec.label_columns or wanted.spec.ignore
    )
    known = Names(origin, len(names) if unnamed else [text(name) or "unnamed" for name in names])
    return _by_columns(known, len(frame), fetch, wanted)


def grid_rows(origin: str, array: NDArray[Any], wanted: Wanted) -> Rows:
    """A two-dimensional array, or a one-dimensional one with named fields."""
    fields = array.dtype.names

    def fetch(columns: Sequence[int]) -> list[NDArray[Any]]:
        return [array[fields[column]] if fields else array[:, column] for column in columns]

    return _by_columns(Names(origin, fields or array.shape[1]), len(array), fetch, wanted)


def read_parquet(path: Path, wanted: Wanted) -> Rows:
    import polars as pl

    def fetch(columns: Sequence[int]) -> list[NDArray[Any]]:
        return [column_values(each) for each in scan.select(pl.nth(columns)).collect()]

    with reading(path, "a Parquet file", pl.exceptions.PolarsError, pl.exceptions.PanicException):
        scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
        names = Names(str(path), [text(name) or "unnamed" for name in scan.collect_schema()])
        return _by_columns(names, scan.select(pl.len()).collect().item(), fetch, wanted)


def _by_columns(
    names: Names,
    rows: int,
    fetch: Callable[[Sequence[int]], list[NDArray[Any]]],
    wanted: Wanted,
) -> Rows:
    features, labels = choose_columns(names, wanted)

    def blocks() -> Iterator[Block]:
        columns, step = sorted({*features, *labels}), max(1, _GROUP_CELLS // max(rows, 1))
        places = np.arange(1, rows + 1)
        for start in range(0, len(columns) if rows else 0, step):
            group = columns[start : start + step]
            yield Block(0, places, dict(zip(group, fetch(group), strict=True)))

    table = Table(names, features, labels, rows, blocks(), decimal=wanted.spec.decimal or ".")
    return gather(table, wanted.spec.task)
