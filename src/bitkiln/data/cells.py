"""What the text of one cell means."""

import math
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitkiln.errors import InputError

_MISSING = frozenset(("", "na", "n/a", "nan", "null", "?", "-", "--", "<na>", "nat"))
_TRUTH = {"true": 1.0, "false": 0.0}
_TYPOGRAPHY = str.maketrans("−－．，", "--.,")
_FRACTION = re.compile(r"[-+−]?\d*([.,])\d+([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[-+−]?\d{1,3}([.,'’\s]\d{3})+([.,]\d+)?")
_DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?:\d\d")


def text(cell: Any) -> str:
    """A cell or a column name, in one Unicode form and without padding."""
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    return "" if cell is None else unicodedata.normalize("NFC", str(cell)).strip().strip("\0")


def folded(name: str) -> str:
    """A key under which sloppy spellings of one name meet."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def is_missing(cell: str) -> bool:
    """Empty, a usual marker, or a spreadsheet's error such as #DIV/0!."""
    return cell.lower() in _MISSING or bool(re.fullmatch(r"#(N/A|[A-Z/0]+[!?])", cell))


def number(cell: str, decimal: str = ".") -> float:
    """The value of a cell, or NaN."""
    if not cell.isascii():
        cell = cell.translate(_TYPOGRAPHY)
    if "_" in cell or (decimal == "," and "." in cell):
        return math.nan
    try:
        return float(cell.replace(decimal, "."))
    except ValueError:
        return math.nan


def is_number(cell: str) -> bool:
    """Whether a cell is a number with either decimal mark, or a truth value."""
    return not math.isnan(number(cell.replace(",", "."))) or cell.lower() in _TRUTH


def numbers(column: NDArray[Any], decimal: str) -> NDArray[Any]:
    """A column of features, with NaN for each cell that is not a number or a truth value."""
    if column.dtype.kind in "buif":
        return column
    if column.dtype.kind in "mM":
        return np.full(len(column), np.nan)
    cells = column.tolist()
    values = np.array(_plain(cells, decimal) or [number(str(cell), decimal) for cell in cells])
    for row in np.flatnonzero(np.isnan(values)):
        values[row] = _TRUTH.get(text(cells[row]).lower(), math.nan)
    return values


def _plain(cells: list[Any], decimal: str) -> list[float]:
    """The values, if `float` alone reads every cell as `number` would."""
    with suppress(TypeError, ValueError):
        if decimal == "." and "_" not in "".join(cells):
            return list(map(float, cells))
    return []


def decimal_mark(origin: str, cells: Sequence[str], separator: str) -> str:
    """The decimal mark that these cells show. Refuse where it could separate thousands."""
    certain = {".": 0, ",": 0}
    doubtful: dict[str, str] = {}
    commas = "," in "".join(cells)
    for cell in cells:
        if match := _FRACTION.fullmatch(cell):
            if _MAYBE_THOUSANDS.fullmatch(cell):
                doubtful.setdefault(match[1], cell)
            elif commas:
                certain[match[1]] += 1
            else:
                return "."
    if any(certain.values()):
        return "," if certain[","] > certain["."] else "."
    # Where the point groups thousands, spreadsheets separate with semicolons or tabs.
    if example := doubtful.get(",") or (separator in ";\t" and doubtful.get(".")):
        raise InputError(
            f"{origin} has numbers such as {example!r}, whose mark could start decimals or group "
            'thousands. Set data.decimal = "," or ".", and save without thousands separators.'
        )
    return "."


def complaint(cell: Any, decimal: str) -> str:
    """Why a cell is not a usable number, and what to do about it."""
    found = text(cell)
    shown = repr(found if len(found) <= 40 else f"{found[:40]}…")
    if is_missing(found):
        return f"the value is missing{f' ({shown})' * bool(found)}. Fill it in or remove the row."
    if not math.isnan(number(found, decimal)):
        return f"{shown} is too large. Correct it or remove the row."
    if _GROUPED.fullmatch(found):
        return f"{shown} seems to have a thousands separator. Save the numbers without one."
    if _FRACTION.fullmatch(found):
        return (
            f"{shown} does not have the decimal mark {decimal!r}. "
            "Use one mark throughout, and name it in data.decimal."
        )
    if _DATE.match(found) or isinstance(cell, np.datetime64 | np.timedelta64):
        return f"{shown} is a date or time. List the column in data.ignore, or make it a number."
    return f"{shown} is not a number. Correct it, or name the column in data.label or data.ignore."
