"""The [data] table of an experiment."""

import os
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from bitkiln.schema import Spec

Task = Literal["classification", "regression", "unlabelled"]
ScalingMethod = Literal["auto", "none", "standard", "minmax", "peak"]

NAMED_SOURCES = ("digits", "mnist")


class DataSpec(Spec):
    """Where the rows come from, and how they are split and scaled."""

    source: str = Field(min_length=1)
    """The name "digits" or "mnist", a folder of IDX files, or a table or array file."""
    label: str | tuple[str, ...] | None = None
    """The label column or array; several columns for regression."""
    task: Literal["auto", "classification", "regression", "unlabelled"] = "auto"
    test: str | None = Field(default=None, min_length=1)
    """A file of test rows, laid out like the source."""
    test_fraction: float | None = Field(default=None, ge=0, lt=1)
    """Unset: the source's own test set, or else 0.3. Set: all rows are pooled and split."""
    validation_fraction: float = Field(default=0, ge=0, lt=1)
    """The share of the training rows to hold out."""
    split_seed: int = Field(default=0, ge=0, lt=2**32)
    scaling: ScalingMethod = "auto"
    rows: int | None = Field(default=None, ge=1)
    """Use only this many training rows."""
    ignore: tuple[str, ...] = ()
    """Columns that are neither features nor labels."""
    array: str | None = None
    """The array of features in an npz or MATLAB file."""
    separator: str | None = Field(default=None, min_length=1, max_length=1)
    decimal: Literal[".", ","] | None = None
    header: bool | None = None
    """Whether a text table has a row of column names."""
    skip_lines: int = Field(default=0, ge=0, lt=2**31)
    """Lines to pass over at the top of a text table."""
    encoding: str = "utf-8"

    @field_validator("source", "test", mode="before")
    @classmethod
    def _path_as_text(cls, value: object) -> object:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @field_validator("ignore", mode="before")
    @classmethod
    def _one_name_as_list(cls, value: object) -> object:
        return (value,) if isinstance(value, str) else value

    @field_validator("source", "test")
    @classmethod
    def _possible_path(cls, value: str | None) -> str | None:
        if value and "\0" in value:
            raise ValueError("a path cannot hold a NUL character")
        return value

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str) -> str:
        try:
            "a".encode(value)
        except LookupError:
            raise ValueError('unknown encoding; try "utf-8", "cp1252" or "utf-16"') from None
        return value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.test is not None and self.test_fraction is not None:
            raise ValueError("test and test_fraction both choose the test rows. Keep one of them")
        if self.task == "classification" and len(self.label_columns) > 1:
            raise ValueError("classification takes one label column; several are for regression")
        if self.separator is not None and self.separator not in ",;\t|: ":
            raise ValueError("separator must be a comma, semicolon, tab, bar, colon or space")
        return self

    @property
    def label_columns(self) -> tuple[str, ...]:
        return (self.label,) if isinstance(self.label, str) else self.label or ()
