"""CSV that a spreadsheet opens as data."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl


def to_csv(frame: pl.DataFrame) -> str:
    """Text that would run as a formula gets a leading apostrophe, in the header too."""
    import polars as pl

    def defused(text: pl.Expr) -> pl.Expr:
        is_number = text.str.contains(r"^[+-][0-9.]+$")
        return pl.when(is_number).then(text).otherwise(text.str.replace(r"^([=+\-@\t\r])", "'$1"))

    header = pl.select(defused(pl.lit(pl.Series(frame.columns, dtype=pl.String)))).to_series()
    safe = frame.with_columns(defused(pl.col(pl.String)))
    return safe.rename(dict(zip(frame.columns, header, strict=True))).write_csv()
