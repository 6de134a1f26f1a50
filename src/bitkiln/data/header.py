"""Finding the separator, the column names and the first row of data in a text table."""

import csv
import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import dropwhile, islice
from typing import NamedTuple

from bitkiln.data import cells
from bitkiln.data.columns import Names, Wanted
from bitkiln.errors import InputError

_SEPARATORS = ("\t", ";", "|", ",", " ")  # on a tie, a comma is more likely a decimal mark
_STARTS_AS_NUMBER = re.compile(r"[-+−(]?[.,]?\d(?!/)")


class Record(NamedTuple):
    cells: list[str]
    first_line: int
    next_line: int


class Heading(NamedTuple):
    separator: str
    names: Names
    """One for each field of a row; "" for a field that holds no data."""
    data_line: int
    """The index of the line on which the data starts."""
    sample: list[list[str]]


def find_heading(origin: str, lines: Sequence[str], wanted: Wanted) -> Heading:
    """Judge a table by its first `lines`."""
    separator = wanted.spec.separator or max(_SEPARATORS, key=lambda mark: _merit(lines, mark))
    records = _records(lines, separator)
    if not records:
        raise InputError(f"{origin} is empty.")
    typical = [record.cells for record in records[len(records) // 2 :]]
    width = Counter(map(len, reversed(typical))).most_common(1)[0][0]
    rows = [row for row in typical if len(row) == width]
    numeric = [
        column
        for column in range(width)
        if 2 * sum(cells.is_number(row[column]) for row in rows[-20:]) >= len(rows[-20:])
    ]

    at = _header_index(origin, records, numeric, width, wanted)
    if at is None:
        data = list(dropwhile(_is_comment, records)) or records
        used = max(len(_trimmed(row)) for row in rows)
        return Heading(separator, Names(origin, used), data[0].first_line, [r.cells for r in data])
    header, data = records[at], records[at + 1 :]
    if len(data) > 1 and _is_units(data[0].cells, numeric):
        header, data = header._replace(next_line=data[0].next_line), data[1:]
    sample = [record.cells for record in data]
    names = _names(origin, _uncommented(header.cells, width), sample)
    return Heading(separator, Names(origin, names), header.next_line, sample)


def _records(lines: Sequence[str], separator: str) -> list[Record]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    records, start = [], 0
    for row in reader:
        if any(row := [cell.strip() for cell in row]):
            records.append(Record(row, start, reader.line_num))
        start = reader.line_num
    return records


def _merit(lines: Sequence[str], separator: str) -> tuple[int, bool]:
    """The right separator sets the most numbers free."""
    last = islice((line[:2000] for line in reversed(lines) if line.strip(",;| \t\n")), 10)
    found = [record.cells for line in last for record in _records([line], separator)]
    if separator == " " and any(re.search("[;|\t]|,.*,", cell) for row in found for cell in row):
        return -1, False
    return sum(cells.is_number(cell) for row in found for cell in row), any(r[1:] for r in found)


def _header_index(
    origin: str, records: list[Record], numeric: list[int], width: int, wanted: Wanted
) -> int | None:
    """Which record names the columns. Whatever stands above it is a title."""
    spec = wanted.spec
    if spec.header is False:
        return None

    def values(row: list[str]) -> int:
        return sum(_looks_like_value(row[column]) for column in numeric if column < len(row))

    def is_data(row: list[str]) -> bool:
        return len(row) >= width and all(cells.is_number(row[column]) for column in numeric)

    first = next((i for i, each in enumerate(records) if numeric and is_data(each.cells)), None)
    above = [_uncommented(each.cells, width) for each in records[:first]]

    expected = (*spec.label_columns, *spec.ignore, *(wanted.feature_names or ()))
    known = {cells.folded(name) for name in expected if math.isnan(cells.number(name))}
    candidates = above if first is None else [*above, records[first].cells]
    merits = {}
    for index, row in enumerate(candidates):
        filled = set(row) - {""}
        recognised = len(known & set(map(cells.folded, filled)))
        wordy = index != first and 2 * values(row) < max(len(numeric), 1)
        fits = len(_trimmed(row)) <= width < 2 * len(filled) + 2 * bool(recognised)
        if fits and (recognised or wordy):
            merits[index] = bool(recognised), len(filled), recognised
    if merits:
        return max(merits, key=merits.__getitem__)
    if spec.header:
        return 0
    top = records[0].cells[records[0].cells[0] == "" :]
    counted = [str(index) for index in range(len(top))]
    if len(top) > 2 and (top == counted or (top[:-1] == counted[:-1] and top[-1].isalpha())):
        raise InputError(
            f"{origin} starts with 0, 1, 2, …, which could be column names or data. "
            "Set data.header = true or false."
        )
    return None


def _is_comment(record: Record) -> bool:
    return record.cells[0].startswith("#") and not cells.is_missing(record.cells[0])


def _looks_like_value(cell: str) -> bool:
    return cells.is_number(cell) or (bool(cell) and cells.is_missing(cell))


def _is_units(row: list[str], numeric: list[int]) -> bool:
    """Words alone where numbers belong. A damaged row of data must not pass for this."""
    found = [row[column] for column in numeric if column < len(row)]
    units = [cell for cell in found if cell not in ("", "-")]
    if len(found) < len(numeric) or not units or len(numeric) < 2:
        return False
    return not any(_looks_like_value(cell) or _STARTS_AS_NUMBER.match(cell) for cell in units)


def _names(origin: str, header: list[str], sample: list[list[str]]) -> list[str]:
    names = [cells.text(name) for name in _trimmed(header)]
    for column in (column for column, name in enumerate(names) if not name):
        found = [row[column] for row in sample if column < len(row) and row[column]]
        # pandas and R leave the column of row numbers or row names without a name.
        is_index = column == 0 and not any(re.fullmatch(r"-?\d*[.,]\d+", cell) for cell in found)
        if found and not (is_index and len(set(found)) == len(found)):
            raise InputError(f"{origin}: column {column + 1} has values but no name. Name it.")
    return names


def _uncommented(row: list[str], width: int) -> list[str]:
    """A header as numpy.savetxt writes it, without its "# "."""
    if row[0] == "#" and len(_trimmed(row)) > width:
        return row[1:]
    return [row[0].removeprefix("# "), *row[1:]]


def _trimmed(row: list[str]) -> list[str]:
    return row[: max((column + 1 for column, cell in enumerate(row) if cell), default=0)]
