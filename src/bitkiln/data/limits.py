"""The largest data that bitkiln accepts."""

from bitkiln.errors import InputError

MAX_ROWS = 100_000_000
MAX_FEATURES = 1_000_000
MAX_CELLS = 2_000_000_000
MAX_CLASSES = 10_000
MAX_TEXT_BYTES = 20_000_000_000
MAX_MAGNITUDE = 1e150  # squares and their sums stay finite in float64


def check_size(origin: str, rows: int, columns: int) -> None:
    """Refuse a shape beyond the limits. Readers call this before they allocate."""
    for count, limit, unit in (
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_FEATURES, "columns"),
        (rows * columns, MAX_CELLS, "values"),
    ):
        if count > limit:
            raise InputError(
                f"{origin} has {count:,} {unit}, and the limit is {limit:,}. Use a part of it."
            )
