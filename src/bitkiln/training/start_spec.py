"""The `[start]` table: how the data was scaled when the starting weights were trained."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from bitkiln.errors import InputError
from bitkiln.schema import Spec

Offsets = Annotated[tuple[float, ...], Field(min_length=1)] | None
Divisors = Annotated[tuple[Annotated[float, Field(gt=0)], ...], Field(min_length=1)] | None


class StartSpec(Spec):
    """Inputs were `(raw - offset) / divisor`, with one number for all columns or one for each."""

    scaling: Literal["data", "none"] | None = None
    """In place of the numbers: as `[data]` scales the rows, or not at all."""
    offset: Offsets = None
    divisor: Divisors = None
    target_offset: Offsets = None
    target_divisor: Divisors = None

    @field_validator("offset", "divisor", "target_offset", "target_divisor", mode="before")
    @classmethod
    def _one_number_as_list(cls, value: Any) -> Any:
        return (value,) if isinstance(value, int | float) else value

    @property
    def given(self) -> bool:
        return bool(self.model_dump(exclude_none=True))

    @model_validator(mode="after")
    def _words_or_numbers(self) -> Self:
        if self.scaling and len(self.model_dump(exclude_none=True)) > 1:
            raise InputError("Give scaling, or offsets and divisors, but not both.")
        return self
