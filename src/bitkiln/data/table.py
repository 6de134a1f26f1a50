"""Gathering any table, a block at a time, into one compact array and its labels."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bitkiln.data import cells
from bitkiln.data.columns import Names
from bitkiln.data.limits import MAX_MAGNITUDE, check_size
from bitkiln.data.rows import Rows, compact_dtype, first_unusable
from bitkiln.errors import InputError


class Block(NamedTuple):
    """Some columns of a run of rows."""

    start: int
    places: NDArray[Any]
    """The number by which a message points at each row."""
    columns: Mapping[int, NDArray[Any]]


class Table(NamedTuple):
    names: Names
    features: Sequence[int]
    labels: Sequence[int]
    most_rows: int
    blocks: Iterable[Block]
    unit: str = "row"
    decimal: str = "."

    def fault(self, place: int, column: int, complaint: str) -> InputError:
        name = self.names.all[column]
        if (self.unit, place) == ("line", 1):
            complaint += " If the line is a title or a header, set data.skip_lines or data.header."
        return InputError(
            f"{self.names.origin}, {self.unit} {place}, "
            f"column {repr(name) if self.names.given else name}: {complaint}"
        )


def gather(table: Table, task: str) -> Rows:
    origin = table.names.origin
    check_size(origin, table.most_rows, len(table.features))
    features: NDArray[Any] = np.zeros((table.most_rows, len(table.features)), np.uint8)
    slots = {column: slot for slot, column in enumerate(table.features)}
    labels = {column: _LabelColumn(table, column) for column in table.labels}
    count = 0
    for block in table.blocks:
        end = block.start + len(block.places)
        if end > table.most_rows:
            raise InputError(f"{origin} grew while it was read. Use a copy of it.")
        if present := [column for column in block.columns if column in slots]:
            values = _numbers(table, block, present)
            if (dtype := np.promote_types(features.dtype, values.dtype)) != features.dtype:
                narrow, features = features[:count], np.zeros(features.shape, dtype)
                features[:count] = narrow
                del narrow
            features[block.start : end, _as_slice([slots[column] for column in present])] = values
        count = max(count, end)
        for column in labels.keys() & block.columns.keys():
            labels[column].add(block)
    if not count:
        raise InputError(f"{origin} has no rows of data.")

    def named(columns: Sequence[int]) -> tuple[str, ...]:
        return tuple(table.names.all[column] for column in columns)

    task = "regression" if len(labels) > 1 else task
    return Rows(
        origin,
        features[:count],
        np.column_stack([each.finish(task) for each in labels.values()]) if labels else None,
        named(list(labels)) if table.names.given else (),
        named(table.features) if table.names.given else None,
    )


def gather_labels(origin: str, array: NDArray[Any], task: str) -> NDArray[Any]:
    """Labels that come apart from their features, held to the same rules as a table's."""
    columns = dict(enumerate(array.reshape(len(array), -1).T))
    block = Block(0, np.arange(1, len(array) + 1), columns)
    table = Table(Names(origin, len(columns)), [], list(columns), len(array), [block])
    labels = gather(table, task).labels
    assert labels is not None
    return labels


def _as_slice(positions: list[int]) -> slice | list[int]:
    """A slice where one will do, which NumPy fills much faster."""
    first, end = positions[0], positions[0] + len(positions)
    return slice(first, end) if positions == list(range(first, end)) else positions


def _numbers(table: Table, block: Block, columns: list[int]) -> NDArray[Any]:
    values = np.array([cells.numbers(block.columns[column], table.decimal) for column in columns]).T
    if unusable := first_unusable(values):
        row, column = unusable[0], columns[unusable[1]]
        complaint = cells.complaint(block.columns[column][row], table.decimal)
        raise table.fault(block.places[row], column, complaint)
    return values.astype(compact_dtype(values), copy=False)


class _LabelColumn:
    """Whether labels are numbers or text is known only once all of them have been seen."""

    def __init__(self, table: Table, column: int) -> None:
        self.table, self.column = table, column
        self.parts: list[NDArray[Any]] = []
        self.places: list[NDArray[Any]] = []
        self.codes: dict[str, int] = {}

    def add(self, block: Block) -> None:
        part = block.columns[self.column]
        if part.dtype.kind in "uif":
            _numbers(self.table, block, [self.column])
        else:
            keys = part.tolist() if part.dtype.kind in "OU" else list(part)
            if set(map(type, keys)) != {str}:
                keys = list(map(cells.text, keys))
            for key in dict.fromkeys(keys):
                self.codes.setdefault(key, len(self.codes))
            part = np.fromiter(map(self.codes.get, keys), np.int32, len(keys))
        self.parts.append(part)
        self.places.append(block.places)

    def finish(self, task: str) -> NDArray[Any]:
        column: NDArray[Any] = np.concatenate(self.parts)
        if not self.codes:
            return column
        names = [cells.text(name) for name in self.codes]
        values = np.array([cells.number(name, self.table.decimal) for name in names])
        numeric = np.abs(values) <= MAX_MAGNITUDE
        if numeric.all():
            return values.take(column)
        for code in np.flatnonzero(~numeric):
            # Told that these are classes, believe that "NA" is one of them.
            if not names[code] or (task != "classification" and cells.is_missing(names[code])):
                raise self._fault(column, code, cells.complaint(names[code], self.table.decimal))
        if task == "regression" or (task == "auto" and 2 * numeric[column].sum() > len(column)):
            code = np.argmin(numeric)
            advice = ', or set data.task = "classification"' * (task == "auto")
            complaint = f"{names[code][:40]!r} is not a number, as this label should be. Correct it"
            raise self._fault(column, code, f"{complaint}{advice}.")
        return np.array(names, dtype=object).take(column)

    def _fault(self, column: NDArray[Any], code: Any, complaint: str) -> InputError:
        place = np.concatenate(self.places)[np.argmax(column == code)]
        return self.table.fault(place, self.column, complaint)
