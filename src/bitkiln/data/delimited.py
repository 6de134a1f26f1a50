"""CSV, TSV and their kin, read a piece at a time.

The csv module defines what a piece means and words the errors. Polars reads the clean pieces of
a large file many times faster.
"""

import codecs
import csv
import gzip
import io
import zlib
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO

import numpy as np

from bitkiln.data.cells import decimal_mark
from bitkiln.data.columns import Wanted, choose_columns
from bitkiln.data.header import find_heading
from bitkiln.data.limits import MAX_FEATURES, MAX_TEXT_BYTES, check_size
from bitkiln.data.rows import Rows, reading
from bitkiln.data.table import Block, Table, gather
from bitkiln.errors import InputError

_SAMPLE_CHARACTERS = 1 << 16
_SAMPLE_LINES = 100
_PIECE_CHARACTERS = 1 << 22
_WORTH_POLARS = 1 << 19  # below this, importing it takes longer than it saves
_LONGEST_LINE = 32 * MAX_FEATURES


def read_delimited(path: Path, wanted: Wanted) -> Rows:
    spec = wanted.spec
    with reading(path, "a text table", EOFError, zlib.error, csv.Error):
        most_rows = _count_lines(path)
        try:
            with io.TextIOWrapper(_open(path), _codec(spec.encoding)) as file:
                return gather(_table(str(path), file, most_rows, wanted), spec.task)
        except UnicodeError:
            raise InputError(
                f"{path} is not {spec.encoding} text. Save it as CSV in UTF-8, or set "
                'data.encoding, such as "cp1252" or "utf-16".'
            ) from None


def _open(path: Path) -> IO[bytes]:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")  # type: ignore[return-value]


def _codec(encoding: str) -> str:
    return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding


def _count_lines(path: Path) -> int:
    """No fewer than the rows, so that their array is checked and allocated once."""
    lines, size, unbroken = 1, 0, 0
    with _open(path) as file:
        while piece := file.read(1 << 20):
            size += len(piece)
            if max(size, path.stat().st_size) > MAX_TEXT_BYTES:
                raise InputError(
                    f"{path} is beyond the limit of {MAX_TEXT_BYTES // 10**9} GB for text. "
                    "Use a part of it, or Parquet."
                )
            codes = np.frombuffer(piece, np.uint8)
            ends = int(np.count_nonzero(codes == 10))
            if b"\r" in piece:
                ends += int(np.count_nonzero((codes[:-1] == 13) & (codes[1:] != 10)))
                ends += piece.endswith(b"\r")
            lines, unbroken = lines + ends, 0 if ends else unbroken + len(piece)
            if unbroken > _LONGEST_LINE:
                raise InputError(
                    f"{path} has a line of over {_LONGEST_LINE:,} bytes: no table has."
                )
            check_size(str(path), lines - 2, 1)
    return lines


def _table(origin: str, file: IO[str], most_rows: int, wanted: Wanted) -> Table:
    spec = wanted.spec
    for _ in islice(file, spec.skip_lines):
        pass
    head = file.readlines(_SAMPLE_CHARACTERS)
    while len(head) < _SAMPLE_LINES and (len(head) < 5 or sum(map(len, head)) < 1 << 20):
        if not (line := file.readline()):
            break
        head.append(line)
    if any("\0\0" in line or line.count("\0") > len(line) // 3 for line in head[:2]):
        raise UnicodeError
    separator, names, data_line, sample = find_heading(origin, head, wanted)
    features, labels = choose_columns(names, wanted)
    used = sorted({*features, *labels})
    decimal = spec.decimal or decimal_mark(
        origin, [row[at] for row in sample for at in used if at < len(row)], separator
    )
    table = Table(names, features, labels, most_rows, (), "line", decimal)
    first_line = spec.skip_lines + data_line + 1
    return table._replace(blocks=_blocks(table, separator, head[data_line:], file, first_line))


def _blocks(
    table: Table, separator: str, head: list[str], file: IO[str], line: int
) -> Iterator[Block]:
    start, piece = 0, "".join(head)
    while piece := piece + file.read(_PIECE_CHARACTERS) + file.readline():
        worthwhile = start > 0 or len(piece) >= _WORTH_POLARS
        read = worthwhile and _read_quickly(table, separator, piece, start, line)
        block, lines = read or _read_carefully(table, separator, piece, file, start, line)
        if len(block.places):
            yield block
        start, line, piece = start + len(block.places), line + lines, ""


def _read_carefully(
    table: Table, separator: str, piece: str, rest: IO[str], start: int, line: int
) -> tuple[Block, int]:
    """The rows of a piece and the lines they took. A quoted cell may run on into `rest`."""
    lines = io.StringIO(piece).readlines()
    reader = csv.reader(chain(lines, rest), delimiter=separator, skipinitialspace=True, strict=True)
    origin, width = table.names.origin, len(table.names.all)
    rows: list[Sequence[str]] = []
    places = []
    while reader.line_num < len(lines):
        place = line + reader.line_num
        try:
            row = next(reader)
        except csv.Error as error:
            raise InputError(f"{origin}, line {place}: check the quotes ({error}).") from None
        if not any(map(str.strip, row)):
            continue
        if len(row) < width or any(map(str.strip, row[width:])):
            raise InputError(
                f"{origin}, line {place}: {separator.join(row)[:40]!r} has {len(row)} "
                f"field{'s' * (len(row) > 1)} where the table has {width} columns. Correct or "
                "remove the line; data.separator and data.skip_lines settle the layout."
            )
        rows.append(row[:width])
        places.append(place)
    grid = np.array(rows, dtype=object).reshape(-1, width)
    columns = {at: grid[:, at] for at in (*table.features, *table.labels)}
    return Block(start, np.array(places), columns), reader.line_num


def _read_quickly(
    table: Table, separator: str, piece: str, start: int, line: int
) -> tuple[Block, int] | None:
    """The same as `_read_carefully`, or None at any doubt."""
    import polars as pl

    content = piece.encode()
    if table.decimal == ",":
        # Polars would take 1.234 for a fraction. A byte that is no part of a number stands in.
        if b"\1" in content:
            return None
        content = content.replace(b".", b"\1")
    width = len(table.names.all)
    spare = max(0, piece.lstrip("\n").partition("\n")[0].count(separator) + 1 - width)
    features = set(table.features) - set(table.labels)
    schema = {str(at): pl.Float64 if at in features else pl.String for at in range(width + spare)}
    body = content.lstrip(b"\n")  # Polars takes the width from the first line
    try:
        frame = pl.read_csv(
            body,
            has_header=False,
            separator=separator,
            schema=schema,
            decimal_comma=table.decimal == ",",
        )
    except pl.exceptions.PolarsError:
        return None
    codes = np.frombuffer(body, np.uint8)
    lines = int(np.count_nonzero(codes == 10)) + (not body.endswith(b"\n"))
    if frame.height != lines:
        return None
    skipped = len(content) - len(body)
    places = np.arange(lines) + line + skipped
    if all(frame.null_count().row(0)):
        filled = frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
        frame, places = frame.filter(filled), places[filled.to_numpy()]
    nulls, series = frame.null_count().row(0), frame.get_columns()
    if (
        any(nulls[at] for at in (*features, *table.labels))
        or any(count < frame.height for count in nulls[width:])
        or (nulls[width - 1] and _has_short_row(piece, separator, width))
        or (separator == " " and any(nulls[:width]))
        or (b'"' in body and _has_stray_quote(piece, separator))
    ):
        return None
    columns = {at: series[at].to_numpy() for at in table.features if at in features}
    for at in table.labels:
        restored = series[at].str.replace_all("\1", ".") if table.decimal == "," else series[at]
        columns[at] = restored.to_numpy()
    return Block(start, places, columns), lines + skipped


def _has_short_row(piece: str, separator: str, width: int) -> bool:
    """Polars pads a short row, and so hides that its values have slipped by a column."""
    rows = csv.reader(io.StringIO(piece), delimiter=separator)
    return any(0 < len(row) < width for row in rows)


def _has_stray_quote(piece: str, separator: str) -> bool:
    """Whether any quote is other than one of a pair around a whole cell."""
    parts = f"\n{piece}\n".split('"')
    between = parts[::2]
    edges = {part[:1] for part in between} | {part[-1:] for part in between}
    return len(parts) % 2 == 0 or not edges <= {separator, "\n"}
